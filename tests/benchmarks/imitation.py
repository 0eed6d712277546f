"""An imitation of one unversioned S3 bucket, in memory, that costs next to no CPU.

MinIO spends a millisecond on each key and moto more, which hides the client's own speed. This has
only what collectors use. It honours conditional writes, and checks no signature or expiry.
"""

import bisect
import hashlib
import html
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import formatdate
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from tests.harness.http import Reply

_PAGE = 1000
_PAST_EVERY_KEY = "\U0010ffff"


class Blob(NamedTuple):
    contents: bytes
    written: float
    etag: str
    http_date: str
    iso_date: str

    @classmethod
    def of(cls, contents: bytes, written: float) -> Self:
        etag = f'"{hashlib.md5(contents).hexdigest()}"'
        iso_date = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(written))
        return cls(contents, written, etag, formatdate(written, usegmt=True), iso_date)


class ImitatedBucket:
    def __init__(self, blobs: Mapping[str, Blob]) -> None:
        self.ahead = 0.0
        """By how many seconds the bucket's clock has been moved."""
        self.blobs = dict(blobs)
        self._sorted = sorted(blobs)
        """May still hold deleted keys, so that a delete moves nothing."""

    def now(self) -> float:
        return time.time() + self.ahead

    def add(self, blobs: Mapping[str, Blob]) -> None:
        self.blobs |= blobs
        self._sorted = sorted(self.blobs)

    def answer(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply:
        path, _, raw_query = target.partition("?")
        key = _key_in(path)
        if not key:
            return self._about_bucket(dict(parse_qsl(raw_query, keep_blank_values=True)), body)
        if method == "PUT":
            return self._put(key, headers, body)
        if method == "DELETE":
            self.blobs.pop(key, None)
            return Reply(204)
        return self._get(key, headers)

    def _about_bucket(self, query: Mapping[str, str], body: bytes) -> Reply:
        if "list-type" in query:
            return self._list(query)
        if "delete" in query:
            return self._delete_batch(body.decode())
        if "versioning" in query:
            return _document("VersioningConfiguration", "")
        return _error(501, "NotImplemented") if query else Reply(200)

    def _get(self, key: str, headers: Mapping[str, str]) -> Reply:
        if not (blob := self.blobs.get(key)):
            return _error(404, "NoSuchKey")
        about = {"etag": blob.etag, "last-modified": blob.http_date}
        if headers.get("if-match", blob.etag) != blob.etag:
            return _error(412, "PreconditionFailed")
        if headers.get("if-none-match") == blob.etag:
            return Reply(304, b"", about)
        if "range" not in headers:
            return Reply(200, blob.contents, about)
        size = len(blob.contents)
        first, last = headers["range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(size - int(last), 0)
        end = min(int(last) + 1, size) if first and last else size
        about["content-range"] = f"bytes {start}-{end - 1}/{size}"
        return Reply(206, blob.contents[start:end], about)

    def _put(self, key: str, headers: Mapping[str, str], body: bytes) -> Reply:
        present = self.blobs.get(key)
        if "if-match" in headers and not present:
            return _error(404, "NoSuchKey")
        if present and (
            "if-none-match" in headers or headers.get("if-match", present.etag) != present.etag
        ):
            return _error(412, "PreconditionFailed")
        if source := headers.get("x-amz-copy-source"):
            if not (original := self.blobs.get(_key_in(unquote(source)))):
                return _error(404, "NoSuchKey")
            body = original.contents
        blob = self.blobs[key] = Blob.of(body, self.now())
        at = bisect.bisect_left(self._sorted, key)
        if self._sorted[at : at + 1] != [key]:
            self._sorted.insert(at, key)
        result = f"<CopyObjectResult><ETag>{blob.etag}</ETag></CopyObjectResult>" if source else ""
        return Reply(200, result.encode(), {"etag": blob.etag})

    def _delete_batch(self, request: str) -> Reply:
        keys = re.findall("<Key>(.*?)</Key>", request)
        for key in keys:
            self.blobs.pop(html.unescape(key), None)
        reported = [] if "<Quiet>true" in request else keys
        lines = (f"<Deleted><Key>{key}</Key></Deleted>" for key in reported)
        return _document("DeleteResult", "".join(lines))

    def _keys_to_list(self) -> Sequence[str]:
        return self._sorted

    def _listed(self, key: str) -> Blob | None:
        return self.blobs.get(key)

    def _list(self, query: Mapping[str, str]) -> Reply:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        after = bytes.fromhex(query.get("continuation-token", "")).decode()
        after = after or query.get("start-after", "")
        keys, most = self._keys_to_list(), min(int(query.get("max-keys", _PAGE)), _PAGE)
        at = max(bisect.bisect_left(keys, prefix), bisect.bisect_right(keys, after))
        end = bisect.bisect_left(keys, prefix + _PAST_EVERY_KEY)
        objects: list[str] = []
        folders: list[str] = []
        while at < end and len(objects) + len(folders) < most:
            after = key = keys[at]
            at += 1
            if not (blob := self._listed(key)):
                continue
            if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
                folder = key[: cut + len(delimiter)]
                folders.append(
                    f"<CommonPrefixes><Prefix>{html.escape(folder)}</Prefix></CommonPrefixes>"
                )
                after = folder + _PAST_EVERY_KEY
                at = bisect.bisect_right(keys, after)
            else:
                objects.append(
                    f"<Contents><Key>{html.escape(key)}</Key><Size>{len(blob.contents)}</Size>"
                    f"<LastModified>{blob.iso_date}</LastModified><ETag>{blob.etag}</ETag>"
                    "</Contents>"
                )
        more = f"<IsTruncated>{str(at < end).lower()}</IsTruncated>"
        if at < end:
            more += f"<NextContinuationToken>{after.encode().hex()}</NextContinuationToken>"
        return _document("ListBucketResult", "".join([more, *objects, *folders]))


def _key_in(path: str) -> str:
    return unquote(path).lstrip("/").partition("/")[2]


def _document(root: str, inside: str, status: int = 200) -> Reply:
    return Reply(status, f"<{root}>{inside}</{root}>".encode())


def _error(status: int, code: str) -> Reply:
    return _document("Error", f"<Code>{code}</Code>", status)
