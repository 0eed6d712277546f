"""What gleaner and each format's own collector do with the same small tables, on disk.

    GLEANER_TEST_BINARY=target/debug/gleaner python -m tests.benchmarks.outcomes [FORMAT...]

Each run gets a new table of five versions, and keeps one. docs/comparison.md has the results.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from uuid import uuid4

import lance
import pyarrow.parquet  # type: ignore[import-untyped]
from deltalake import DeltaTable, write_deltalake

from tests.benchmarks import markdown
from tests.benchmarks.copies import Copy, folder_store
from tests.benchmarks.timing import python_peer, start_peer
from tests.benchmarks.workloads.iceberg import IcebergSnapshots
from tests.benchmarks.workloads.java import JavaWorkload
from tests.benchmarks.workloads.paimon import PaimonSnapshots
from tests.harness import actions
from tests.harness.engine import connection_document
from tests.harness.environment import child_environment
from tests.harness.oracle import LEAF, Oracle
from tests.harness.recipes import LEDGER, MAIN
from tests.harness.store import Store
from tests.iceberg.hadoop import HadoopCatalog
from tests.lance.datasets import rows
from tests.paimon.table import Table as PaimonTable

_VERSIONS = 5
_AGE = timedelta(days=20)
"""Past every format's default retention and orphan age."""
_FLUREE_SECONDS = 10
"""How long Fluree's collector gets, since nothing announces its end."""

Collector = Callable[[], object]


class Sample(ABC):
    """A table in which each version replaces the data of the one before."""

    name: str
    """As gleaner calls it."""
    old: list[Path]
    """The data files that only old versions use."""
    current: list[Path]

    def __init__(self, store: Store) -> None:
        self.store = store
        self.write()

    @abstractmethod
    def write(self) -> None: ...

    @abstractmethod
    def peers(self) -> dict[str, Collector]: ...

    def write_versions(self, overwrite: Callable[[int], object], pattern: str) -> None:
        for version in range(_VERSIONS):
            self.old = sorted(self.store.path.glob(pattern))
            overwrite(version)
        self.current = sorted(set(self.store.path.glob(pattern)) - set(self.old))

    def orphan_name(self) -> str:
        return f"data-{uuid4()}-0{self.current[0].suffix}"

    def lend(self) -> Callable[[], object] | None:
        """Has an Iceberg table import an old file. Answers with what reads that table."""
        schema = pyarrow.parquet.read_schema(self.old[0])
        plain = pyarrow.schema([(field.name, field.type) for field in schema])
        borrower = HadoopCatalog(self.store.url).create_table(("other", "borrower"), plain)
        borrower.add_files([str(self.old[0])])
        return lambda: borrower.scan().to_arrow()

    def gleaner(self, *arguments: str) -> None:
        command = [os.environ["GLEANER_TEST_BINARY"], *arguments, self.store.url]
        variables = child_environment(self.store.with_trash().later(_AGE).variables)
        done = subprocess.run(
            [*command, "--table", self.name], env=variables, capture_output=True, text=True
        )
        assert done.returncode in (0, 3), done.stderr

    def collectors(self) -> dict[str, Collector]:
        return {**self.peers(), "gleaner": partial(self.gleaner, "collect", "--keep=1", "--yes")}

    def expire_in_java(self, workload: JavaWorkload) -> None:
        workload.keep = 1
        workload.expire(workload.program(), 0, Copy(self.store, self.store))


class Fluree(Sample):
    name = LEDGER

    def write(self) -> None:
        with self.store.engine() as engine:
            engine.run(actions.create, LEDGER)
            engine.run(actions.build, MAIN, _VERSIONS)
        oracle, root = Oracle(self.store), self.store.path
        self.old = [root / key for key in sorted(oracle.garbage()) if key.endswith(".fli")]
        self.current = [root / key for key in oracle.head_needs(MAIN, LEAF)]

    def peers(self) -> dict[str, Collector]:
        return {"Fluree's collector": self._let_engine_collect}

    def _let_engine_collect(self) -> None:
        document = connection_document(self.store.storage, None, writes=True)
        document["@graph"][1]["defaults"]["indexing"] |= {"maxOldIndexes": 0, "gcMinTimeMins": 0}
        with start_peer(python_peer("fluree_collector"), {}) as peer:
            peer.run(json.dumps(document))
            time.sleep(_FLUREE_SECONDS)

    def orphan_name(self) -> str:
        return f"{hashlib.sha256(b'orphan').hexdigest()}.fli"

    def lend(self) -> None:
        return None


class Lance(Sample):
    name = "t"

    def write(self) -> None:
        self._uri = f"{self.store.url}/t.lance"
        self.write_versions(
            lambda n: lance.write_dataset(rows(n), self._uri, mode="overwrite" if n else "create"),
            "t.lance/data/*",
        )

    def peers(self) -> dict[str, Collector]:
        return {"pylance": lambda: lance.dataset(self._uri).cleanup_old_versions(timedelta(0))}

    def lend(self) -> Callable[[], object]:
        clone = f"{self.store.url}/clone.lance"
        lance.dataset(self._uri).shallow_clone(clone, 1)
        return lambda: lance.dataset(clone).to_table()


class Iceberg(Sample):
    name = "db.t"

    def write(self) -> None:
        self._table = HadoopCatalog(self.store.url).create_table(("db", "t"), rows(0).schema)
        self.write_versions(
            lambda n: (self._table.overwrite if n else self._table.append)(rows(n)), "db/t/data/*"
        )

    def peers(self) -> dict[str, Collector]:
        expiry = self._table.maintenance.expire_snapshots
        return {
            "pyiceberg": lambda: expiry().older_than(datetime.now(UTC)).commit(),
            "Java Iceberg": partial(self.expire_in_java, IcebergSnapshots(0)),
        }


class Paimon(Sample):
    name = "db.t"

    def write(self) -> None:
        table = PaimonTable(self.store).create(like=rows(0), partition_keys=[])
        self.write_versions(
            lambda n: table.stage(rows(n), overwrite=True)(), "db.db/t/bucket-0/*.parquet"
        )

    def peers(self) -> dict[str, Collector]:
        return {"Java Paimon": partial(self.expire_in_java, PaimonSnapshots(0))}


class Delta(Sample):
    name = "t"

    def write(self) -> None:
        self._uri = f"{self.store.url}/t"
        self.write_versions(
            lambda n: write_deltalake(self._uri, rows(n), mode="overwrite"), "t/*.parquet"
        )

    def peers(self) -> dict[str, Collector]:
        return {"deltalake": self._vacuum}

    def _vacuum(self) -> None:
        DeltaTable(self._uri).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def _removed(sample: Sample) -> str:
    return f"{sum(not file.exists() for file in sample.old)} of {len(sample.old)} removed"


def old_files_and_undo(sample: Sample, collector: str) -> list[str]:
    sample.collectors()[collector]()
    removed = _removed(sample)
    if collector == "gleaner":
        sample.gleaner("restore")
    return [removed, f"{sum(file.exists() for file in sample.old)} there"]


def orphan(sample: Sample, collector: str) -> list[str]:
    file = sample.current[0].with_name(sample.orphan_name())
    file.write_bytes(b"orphan")
    os.utime(file, (time.time() - _AGE.total_seconds(),) * 2)
    sample.collectors()[collector]()
    return ["stays" if file.exists() else "removed"]


def borrower(sample: Sample, collector: str) -> list[str]:
    if (read := sample.lend()) is None:
        return ["does not apply"]
    read()
    sample.collectors()[collector]()
    with suppress(OSError, pyarrow.ArrowException):
        read()
        return [f"reads, {_removed(sample)}"]
    return ["fails"]


def damage(sample: Sample, collector: str) -> list[str]:
    sample.current[0].unlink()
    sample.collectors()[collector]()
    return [_removed(sample)]


def _rows_of(kind: type[Sample], folder: Path) -> list[list[str]]:
    def fresh() -> Sample:
        return kind(folder_store(Path(tempfile.mkdtemp(dir=folder))))

    cases = (old_files_and_undo, orphan, borrower, damage)
    return [
        [kind.__name__, name, *(cell for case in cases for cell in case(fresh(), name))]
        for name in fresh().collectors()
    ]


def main(names: list[str]) -> None:
    kinds = [kind for kind in Sample.__subclasses__() if not names or kind.__name__ in names]
    cases = ["Old data files", "After an undo", "An orphan", "A borrower", "A damaged head"]
    with tempfile.TemporaryDirectory() as folder:
        lines = [line for kind in kinds for line in _rows_of(kind, Path(folder))]
    print(markdown.table(["Format", "Collector", *cases], lines))


if __name__ == "__main__":
    main(sys.argv[1:])
