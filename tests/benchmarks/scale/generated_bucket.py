"""A bucket with millions of data files, each of which is computed from its number when listed."""

import bisect
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from tests.benchmarks.imitation import Blob, ImitatedBucket

DATA_FILE_BYTES = 64 << 20


def data_file_name(number: int) -> str:
    """As Spark names Iceberg's files, with a UUID for each. They sort as their numbers do."""
    task, digits = (number >> 16) + 1, hashlib.md5(b"%d" % number).hexdigest()
    uuid = f"{number & 0xFFFF:04x}{digits[:4]}-{digits[4:8]}-{digits[8:12]}-{digits[12:16]}"
    return f"{task:05}-{task + 1000}-{uuid}-{digits[16:28]}-0-00001.parquet"


class _Keys(Sequence[str]):
    """The `stored` keys, with `count` generated ones in their place among them."""

    def __init__(self, stored: Sequence[str], folder: str, count: int) -> None:
        self._stored, self._folder, self._count = stored, folder, count
        self._first = bisect.bisect(stored, folder + data_file_name(0))
        assert self._first == bisect.bisect(stored, folder + data_file_name(count - 1))

    def __len__(self) -> int:
        return len(self._stored) + self._count

    def __getitem__(self, at: Any) -> Any:
        if 0 <= (number := at - self._first) < self._count:
            return self._folder + data_file_name(number)
        return self._stored[at if number < 0 else at - self._count]


class GeneratedBucket(ImitatedBucket):
    """The generated files can only be listed, which is all that a plan does with them."""

    def __init__(self, blobs: Mapping[str, Blob], folder: str, count: int, written: float) -> None:
        super().__init__(blobs)
        self._folder, self._count = f"{folder}/", count
        self._data_file = Blob.of(bytes(DATA_FILE_BYTES), written)

    def _keys_to_list(self) -> Sequence[str]:
        return _Keys(super()._keys_to_list(), self._folder, self._count)

    def _listed(self, key: str) -> Blob | None:
        return self.blobs.get(key, self._data_file)
