"""Delta tables that are many."""

from collections.abc import Iterator

from tests.benchmarks.imitation import ImitatedBucket
from tests.benchmarks.markdown import Figure
from tests.benchmarks.scale.idle import idle
from tests.benchmarks.settings import Settings
from tests.benchmarks.venues import blobs_of
from tests.benchmarks.workloads.workload import Contender, Workload
from tests.delta.table import Table
from tests.harness.store import Store

_IDLE_TABLES = 1_000


class _OneCommit(Workload):
    name, keep = "delta-one-commit", 1

    def write(self, store: Store) -> None:
        Table(store).create()

    def read_back(self, store: Store) -> object:
        return Table(store).read()

    @property
    def peers(self) -> dict[str, Contender]:
        return {}


def idle_delta_tables(settings: Settings) -> Iterator[Figure]:
    blobs = blobs_of(_OneCommit()).items()
    tables = (f"/t{number:04}/" for number in range(_IDLE_TABLES))
    bucket = ImitatedBucket({key.replace("/t/", t): blob for t in tables for key, blob in blobs})
    return idle(settings, bucket, _IDLE_TABLES, "Delta tables")
