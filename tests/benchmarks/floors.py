"""The floor of a race: nothing but the deletes, side by side, with all else done beforehand."""

import base64
import hashlib
import html
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import ceil
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.benchmarks.copies import Copy
from tests.benchmarks.timing import Timing
from tests.harness.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.harness.http import Reply, exchange
from tests.harness.objects import Bucket

T = TypeVar("T")

_UNLINKERS = 48
"""More than there are cores, since an unlink may wait for the disk."""
_KEYS_PER_REQUEST = 1000
_FEWEST_REQUESTS = 4
"""So that a small job still keeps the server's cores busy."""


def time_floor(copy: Copy, keys: Sequence[str]) -> Timing:
    if isinstance(bucket := copy.store.objects, Bucket):
        return _delete_in_batches(bucket, str(copy.distant.storage["s3Endpoint"]), keys)
    return _unlink([copy.store.path / key for key in keys])


def _shares(items: Sequence[T], count: int) -> list[Sequence[T]]:
    size = ceil(len(items) / count)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _unlink(paths: Sequence[Path]) -> Timing:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("unlinker.py"))]
    # Neighbours at the same time, so that the device can merge the requests.
    by_inode = sorted(paths, key=lambda path: path.stat().st_ino)
    with ExitStack() as stack:
        workers = []
        for share in (by_inode[first::_UNLINKERS] for first in range(_UNLINKERS)):
            worker = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            assert worker.stdin is not None
            assert worker.stdout is not None
            print(*share, "", sep="\n", file=worker.stdin, flush=True)
            workers.append((worker.stdin, worker.stdout))
        for _, answers in workers:
            assert answers.readline() == "ready\n"
        began = time.time()
        for orders, _ in workers:
            print("go", file=orders, flush=True)
        return Timing(began, max(float(answers.readline()) for _, answers in workers))


def _delete_in_batches(bucket: Bucket, endpoint: str, keys: Sequence[str]) -> Timing:
    versions = _version_ids(bucket)
    entries = [
        f"<Object><Key>{html.escape(path)}</Key>{versions.get(path, '')}</Object>"
        for path in (f"{bucket.prefix}/{key}" for key in keys)
    ]
    batches = _shares(entries, max(ceil(len(entries) / _KEYS_PER_REQUEST), _FEWEST_REQUESTS))
    target, port = f"/{bucket.name}?delete", urlsplit(endpoint).port or 0
    requests = [_signed(endpoint + target, batch) for batch in batches]

    def send(request: tuple[bytes, dict[str, str]]) -> Reply:
        return exchange(port, "POST", target, *request)

    with ThreadPoolExecutor(len(requests)) as pool:
        began = time.time()
        replies = list(pool.map(send, requests))
        ended = time.time()
    for reply in replies:
        reply.expect(200)
    return Timing(began, ended)


def _version_ids(bucket: Bucket) -> dict[str, str]:
    """In a versioned bucket only a delete that names the version frees its space."""
    if bucket.client.get_bucket_versioning(Bucket=bucket.name).get("Status") != "Enabled":
        return {}
    pages = bucket.client.get_paginator("list_object_versions").paginate(Bucket=bucket.name)
    return {
        version["Key"]: f"<VersionId>{version['VersionId']}</VersionId>"
        for page in pages
        for version in page.get("Versions", [])
    }


def _signed(url: str, entries: Sequence[str]) -> tuple[bytes, dict[str, str]]:
    body = f"<Delete><Quiet>true</Quiet>{''.join(entries)}</Delete>".encode()
    checksum = base64.b64encode(hashlib.md5(body).digest()).decode()
    request = AWSRequest("POST", url, {"Content-MD5": checksum}, body)
    S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(request)
    return body, dict(request.headers.items())
