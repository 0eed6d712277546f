"""A Paimon table in which every third snapshot is an overwrite, and Java's expiry."""

from tests.benchmarks.workloads.java import JavaWorkload, Program
from tests.harness.store import Store
from tests.paimon.java import PAIMON_VERSION, class_path
from tests.paimon.table import Table, rows


class PaimonSnapshots(JavaWorkload):
    keep = 10
    library = f"Java Paimon {PAIMON_VERSION}"

    def __init__(self, snapshots: int) -> None:
        self.name, self._snapshots = f"paimon-{snapshots}", snapshots

    def write(self, store: Store) -> None:
        table = Table(store).create()
        for n in range(self._snapshots):
            table.stage(rows(n * 5), overwrite=n % 3 == 2)()

    def read_back(self, store: Store) -> object:
        table = Table(store)
        kept = table.snapshots()[-self.keep :]
        return {number: table.read(scan={"scan.snapshot-id": str(number)}) for number in kept}

    def program(self) -> Program:
        return Program("ExpirePaimon", class_path())
