"""Tables of a given size in each format, on disk."""

import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import lance
import pyarrow as pa  # type: ignore[import-untyped]

from tests.benchmarks.copies import folder_store
from tests.delta import table as delta
from tests.iceberg.by_hand import data_file
from tests.iceberg.hadoop import HadoopCatalog
from tests.paimon.table import Table

Commit = Callable[[], None]
"""Adds a version, which changes one file."""


@dataclass(frozen=True)
class Shape:
    files: int
    versions: int = 10
    tables: int = 1
    orphans: int = 0


def _rows(first: int, count: int) -> pa.Table:
    ids = list(range(first, first + count))
    return pa.table({"id": ids, "p": ids})


def _repeated(commit: Commit, times: int) -> Commit:
    for _ in range(times):
        commit()
    return commit


def _lance(folder: Path, name: str, shape: Shape) -> Commit:
    uri, ids = folder / f"{name}.lance", itertools.cycle(range(shape.files))
    dataset = lance.write_dataset(_rows(0, shape.files), uri, max_rows_per_file=1)
    index = uri / "_indices" / str(uuid.uuid4())
    index.mkdir(parents=True)
    for n in range(shape.orphans):
        (index / f"part_{n}.lance").touch()

    def commit() -> None:
        dataset.update({"p": "0"}, f"id = {next(ids)}")

    return _repeated(commit, shape.versions - 1)


def _paimon(folder: Path, name: str, shape: Shape) -> Commit:
    """Each file has a partition of its own."""
    table = Table(folder_store(folder), name).create(like=_rows(0, 1))
    table.append(_rows(0, shape.files))
    ids = itertools.cycle(range(shape.files))

    def commit() -> None:
        table.stage(_rows(next(ids), 1), overwrite=True)()

    return _repeated(commit, shape.versions - 1)


def _iceberg(folder: Path, name: str, shape: Shape) -> Commit:
    """The data files are empty, since no plan opens one."""
    table = HadoopCatalog(str(folder)).create_table(("db", name), _rows(0, 1).schema)
    data = Path(table.location(), "data")
    data.mkdir()

    def commit(count: int = 1) -> None:
        with table.transaction() as change, change.update_snapshot().fast_append() as append:
            for path in (data / f"{uuid.uuid4()}.parquet" for _ in range(count)):
                path.touch()
                append.append_data_file(data_file(str(path), records=1, size=0))

    commit(shape.files)
    return _repeated(commit, shape.versions - 1)


def _delta(folder: Path, name: str, shape: Shape) -> Commit:
    """The data files are empty, and are committed by hand."""
    table = delta.Table(folder_store(folder), name).create()
    (like,) = table.actions(0, "add")
    versions = itertools.count(1)

    def add() -> dict[str, object]:
        path = f"part-00000-{uuid.uuid4()}-c000.snappy.parquet"
        Path(table.uri, path).touch()
        return {"add": like | {"path": path, "size": 0}}

    def write(*actions: dict[str, object]) -> None:
        table.store.objects.write(table.log_key(next(versions)), delta.as_lines(*actions))

    adds = [add() for _ in range(shape.files)]
    write(*adds)
    return _repeated(lambda: write(delta.removal(adds.pop(0)["add"]), add()), shape.versions - 2)


WRITERS: dict[str, Callable[[Path, str, Shape], Commit]] = {
    "Lance": _lance,
    "Iceberg": _iceberg,
    "Paimon": _paimon,
    "Delta": _delta,
}
