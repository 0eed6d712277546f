"""An Iceberg table that is appended to and overwritten in turn, and Java's and Spark's expiry."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.benchmarks.copies import Copy
from tests.benchmarks.timing import Timing
from tests.benchmarks.workloads.java import JavaWorkload, Program
from tests.benchmarks.workloads.workload import Contender
from tests.harness.java import ICEBERG, ICEBERG_VERSION, SLF4J, class_path
from tests.harness.store import Store
from tests.iceberg.engines import spark_class_path, spark_options
from tests.iceberg.hadoop import HadoopCatalog
from tests.lance.datasets import rows

_TABLE = ("db", "t")
_SPARK_WARM_UPS = 2


class IcebergSnapshots(JavaWorkload):
    keep = 10
    library = f"Java Iceberg {ICEBERG_VERSION}"
    new_spark = "Spark's `expire_snapshots`, new session"
    warm_spark = "Spark's `expire_snapshots`, warm session"
    table_folder = "/".join(_TABLE)

    def __init__(self, snapshots: int) -> None:
        self.name, self._snapshots = f"iceberg-{snapshots}", snapshots

    def write(self, store: Store) -> None:
        table = HadoopCatalog(store.url).create_table(_TABLE, rows(0).schema)
        while (written := len(table.snapshots())) < self._snapshots:
            # An overwrite makes two snapshots.
            (table.overwrite if written % 3 else table.append)(rows(written * 20))

    def read_back(self, store: Store) -> object:
        table = HadoopCatalog(store.url).load_table(_TABLE)
        snapshots = sorted(table.snapshots(), key=lambda snapshot: snapshot.sequence_number)
        scans = (table.scan(snapshot_id=kept.snapshot_id) for kept in snapshots[-self.keep :])
        return {scan.snapshot_id: sorted(scan.to_arrow()["id"].to_pylist()) for scan in scans}

    def program(self) -> Program:
        return Program("ExpireIceberg", class_path(ICEBERG, SLF4J))

    @property
    def peers(self) -> dict[str, Contender]:
        return super().peers | {
            self.new_spark: partial(self._expire_in_spark, 0),
            self.warm_spark: partial(self._expire_in_spark, _SPARK_WARM_UPS),
        }

    def _expire_in_spark(self, warm_ups: int, copy: Copy) -> Timing:
        """The session's start is not counted."""
        with tempfile.TemporaryDirectory() as scratch:
            options = spark_options({"type": "hadoop", "warehouse": copy.store.url}, Path(scratch))
            return self.expire(
                Program("ExpireInSpark", spark_class_path(), options), warm_ups, copy
            )

    @contextmanager
    def place(self) -> Iterator[Path]:
        """Iceberg's paths are absolute, so copies take turns where the history was written."""
        with self.source.with_name("turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            place = self.source.with_name("store")
            shutil.rmtree(place, ignore_errors=True)
            yield place
