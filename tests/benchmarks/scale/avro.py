"""Writes Avro files like one that an engine wrote, quickly enough for millions of records."""

import io
import json
import zlib
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import fastavro
import zstandard

Record = dict[str, Any]

_RECORDS_IN_A_BLOCK = 400
_MARKER_BYTES = 16
_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "deflate": lambda block: zlib.compress(block, level=1, wbits=-zlib.MAX_WBITS),
    "zstandard": zstandard.compress,
}


class AvroFile:
    def __init__(self, contents: bytes) -> None:
        reader = fastavro.reader(io.BytesIO(contents))
        self.records: list[Any] = list(reader)
        self._schema = fastavro.parse_schema(json.loads(reader.metadata["avro.schema"]))
        self._compress = _CODECS[reader.codec]
        # The header and each block end with the same marker.
        self._marker = contents[-_MARKER_BYTES:]
        self._header = contents[: contents.index(self._marker) + _MARKER_BYTES]

    def with_records(self, records: Iterable[Record]) -> bytes:
        return self._with(_encode(self._schema, record) for record in records)

    def with_copies(self, record: Record, name: str, names: Iterable[str]) -> bytes:
        """One copy for each of `names`, which takes the place of the text `name`."""
        before, after = _encode(self._schema, record).split(_encode("string", name))
        lengths = [_encode("long", length) for length in range(1024)]
        return self._with(before + lengths[len(it)] + it.encode("ascii") + after for it in names)

    def _with(self, encoded: Iterable[bytes]) -> bytes:
        parts, rest = [self._header], iter(encoded)
        while block := list(islice(rest, _RECORDS_IN_A_BLOCK)):
            packed = self._compress(b"".join(block))
            parts += [_encode("long", len(block)), _encode("bytes", packed), self._marker]
        return b"".join(parts)


def _encode(schema: Any, value: object) -> bytes:
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()
