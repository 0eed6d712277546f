"""A store of many tables: one that the engine wrote, repeated under other names."""

from collections.abc import Iterator

from tests.benchmarks.imitation import Blob, ImitatedBucket
from tests.benchmarks.venues import PREFIX, blobs_of
from tests.benchmarks.workloads.fluree import FlureeBuilds
from tests.cloud.idle_tables import idle_tables
from tests.harness.recipes import LEDGER


class Fleet:
    """Of Fluree ledgers."""

    def __init__(self, ledgers: int, builds: int) -> None:
        self.names = [f"org/db{number:05}" for number in range(ledgers)]
        self.template = FlureeBuilds(builds)

    def in_bucket(self) -> ImitatedBucket:
        return ImitatedBucket(dict(self._blobs()))

    def image(self) -> dict[str, bytes]:
        return {key.removeprefix(f"{PREFIX}/"): blob.contents for key, blob in self._blobs()}

    def _blobs(self) -> Iterator[tuple[str, Blob]]:
        for key, blob in blobs_of(self.template).items():
            if key.endswith((".lock", ".jsonl")):  # the engine's on disk only, and only to write
                continue
            is_record = "/ns@v2/" in key
            for name in self.names:
                if is_record:
                    record = blob.contents.replace(LEDGER.encode(), name.encode())
                    yield key.replace(LEDGER, name), Blob.of(record, blob.written)
                else:
                    yield key.replace(LEDGER, name), blob


def idle_files(format: str, tables: int, url: str, versions: int) -> dict[str, bytes]:
    if format == "fluree":
        return Fleet(tables, builds=versions).image()
    return dict(idle_tables(format, url, versions).all_files(tables))
