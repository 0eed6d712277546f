"""Delta tables that are large."""

import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from tests.benchmarks.copies import folder_store
from tests.benchmarks.markdown import MIB, Figure, judged, mebibytes
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import time_collect
from tests.delta.table import Table, as_lines
from tests.harness.programs import cached_install

_SIZES = (100_000, 1_000_000)
_FILES_IN_A_COMMIT = 10_000


def delta_files(settings: Settings) -> Iterator[Figure]:
    for files in _SIZES:
        store = folder_store(cached_install(f"bench-delta-files-{files}", _write_table) / "store")
        timing = time_collect(settings.binary, store, store.url, (), verb="plan")
        assert timing.peak_bytes is not None
        measured = f"{timing.seconds:.1f} s, {mebibytes(timing.peak_bytes)}"
        title = f"Planning a Delta table of {files:,} live files, on disk"
        yield title, judged(measured, "256 MiB", timing.peak_bytes <= 256 * MIB)


def _write_table(name: str, prefix: Path) -> None:
    """The files are empty, and are committed by hand. deltalake writes the checkpoint."""
    shutil.rmtree(prefix / "store", ignore_errors=True)
    table = Table(folder_store(prefix / "store")).create(partition_by=["p"])
    (add,) = table.actions(0, "add")
    commits = int(name.rpartition("-")[2]) // _FILES_IN_A_COMMIT
    for version in range(1, commits + 1):
        folder = f"p={version}"
        Path(table.uri, folder).mkdir()
        names = (
            f"part-00000-{uuid.uuid4()}-c000.snappy.parquet" for _ in range(_FILES_IN_A_COMMIT)
        )
        paths = [f"{folder}/{name}" for name in names]
        for path in paths:
            Path(table.uri, path).touch()
        same = add | {"partitionValues": {"p": str(version)}, "size": 0}
        commit = as_lines(*({"add": same | {"path": path}} for path in paths))
        table.store.objects.write(table.log_key(version), commit)
    table.open().create_checkpoint()
