"""Many idle tables of one format: one that the engine wrote, repeated under other names."""

import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.delta import table as delta
from tests.harness.objects import Folder
from tests.harness.records import StoredRecords
from tests.harness.store import Store
from tests.harness.tables import image_of
from tests.iceberg.hadoop import HadoopCatalog
from tests.lance import datasets as lance
from tests.paimon import table as paimon

Image = dict[str, bytes]

TICKS_A_DAY = 24 * 60 * 2
"""At the default interval."""

DOLLARS_PER_THOUSAND = {"GET": 0.0004, "HEAD": 0.0004, "PUT": 0.005, "LIST": 0.005, "DELETE": 0}
"""An assumption: S3 Standard in us-east-1."""


@dataclass(frozen=True)
class IdleTables:
    folder: Callable[[int], str]
    """Of the table with this number."""
    first: Image
    """A table. Keys are relative to its folder."""
    commit: Image
    """What one more version adds or changes."""
    adapt: Callable[[bytes, int], bytes] = lambda contents, _: contents

    def files(self, number: int, image: Image) -> Image:
        folder = self.folder(number)
        return {f"{folder}/{key}": self.adapt(data, number) for key, data in image.items()}

    def all_files(self, count: int) -> Iterator[tuple[str, bytes]]:
        for number in range(count):
            yield from self.files(number, self.first).items()


def _around_a_commit(
    table: Path, versions: int, write: Callable[[], object]
) -> tuple[Image, Image]:
    store = _folder_store(table)
    for _ in range(versions):
        write()
    first = image_of(store)
    write()
    return first, {key: data for key, data in image_of(store).items() if first.get(key) != data}


def _folder_store(path: Path) -> Store:
    folder = Folder(path)
    return Store(folder, StoredRecords(folder), {"filePath": folder.url})


def _lance(place: Path, _: str, versions: int) -> IdleTables:
    dataset = lance.Dataset(_folder_store(place), "t.lance")
    images = _around_a_commit(
        place / "t.lance", versions, lambda: dataset.write(lance.rows(0), "append")
    )
    return IdleTables("t{:05}.lance".format, *images)


def _paimon(place: Path, _: str, versions: int) -> IdleTables:
    table = paimon.Table(_folder_store(place)).create()
    images = _around_a_commit(place / table.folder, versions, lambda: table.append(paimon.rows(0)))
    return IdleTables("db.db/t{:05}".format, *images)


def _delta(place: Path, _: str, versions: int) -> IdleTables:
    table = delta.Table(_folder_store(place))
    images = _around_a_commit(place / table.name, versions, lambda: table.write(delta.rows(0)))
    return IdleTables("t{:05}".format, *images)


def _iceberg(place: Path, url: str, versions: int) -> IdleTables:
    """Iceberg's paths are absolute. Names are padded, so that a replaced path keeps its length."""
    width = max(len(str(place)), len(url)) + len("t00000")
    name, data = "t".ljust(width - len(str(place)), "_"), lance.rows(0)
    properties = {"write.avro.compression-codec": "null"}
    table = HadoopCatalog(str(place)).create_table(("db", name), data.schema, properties=properties)
    location, table_id = table.location().encode(), str(table.metadata.table_uuid).encode()

    def folder(number: int) -> str:
        return "db/" + f"t{number:05}".ljust(width - len(url), "_")

    def adapt(contents: bytes, number: int) -> bytes:
        moved = contents.replace(location, f"{url}/{folder(number)}".encode())
        return moved.replace(table_id, str(uuid.UUID(int=number, version=4)).encode())

    first, commit = _around_a_commit(place / "db" / name, versions, lambda: table.append(data))
    return IdleTables(folder, first, commit, adapt)


_WRITERS = {"lance": _lance, "paimon": _paimon, "iceberg": _iceberg, "delta": _delta}
FORMATS = tuple(_WRITERS)


@cache
def idle_tables(format: str, url: str, versions: int = 1) -> IdleTables:
    """For the store at `url`. It is cached, so that a commit fits the tables that were given."""
    with tempfile.TemporaryDirectory() as place:
        return _WRITERS[format](Path(place).resolve(), url, versions)


def data_folder(keys: Iterable[str]) -> str:
    return next(key for key in keys if key.endswith((".parquet", ".lance"))).rpartition("/")[0]


def begins_a_tick(method: str, path: str, url: str) -> bool:
    """Each tick looks for a pause of the store once, and so does only a pass that deletes."""
    return method == "GET" and path == f"{url.removeprefix('s3:/')}/.gleaner/pause.json"
