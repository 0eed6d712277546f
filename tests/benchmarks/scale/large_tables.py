"""Tables of very many sparse files, whose entries are multiplied from one that the engine wrote.

Each has a few versions, and one file that only the old ones need. The engine opens the result.
"""

import json
import os
import random
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import lance
import pyarrow as pa  # type: ignore[import-untyped]
from lance.fragment import DataFile, FragmentMetadata
from pyiceberg.table import StaticTable

from tests.benchmarks.copies import folder_store
from tests.benchmarks.scale.avro import AvroFile
from tests.delta import table as delta
from tests.iceberg.hadoop import HadoopCatalog
from tests.paimon import table as paimon

ICEBERG_TABLE = "db/t"
FILES_IN_A_MANIFEST = 10_000
"""Also in one of Delta's commits, and in a partition."""
_FILE_BYTES = 1000
"""The metadata must agree, or a plan remembers each file as one of the wrong size."""


def _row(number: int) -> pa.Table:
    return pa.table({"id": [number], "p": [number]})


def _touch(folder: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        file = os.open(f"{folder}/{name}", os.O_CREAT | os.O_WRONLY, 0o644)
        os.ftruncate(file, _FILE_BYTES)
        os.close(file)


def _random_names(pattern: str) -> list[str]:
    return [pattern.format(uuid.uuid4()) for _ in range(FILES_IN_A_MANIFEST)]


def _lance(store: Path, files: int) -> None:
    uri = store / "t.lance"
    dataset = lance.write_dataset(_row(0), uri)
    (like,) = dataset.get_fragments()[0].data_files()
    layout = (like.fields, like.column_indices, like.file_major_version, like.file_minor_version)

    def append(dataset: lance.LanceDataset, count: int) -> lance.LanceDataset:
        bits = random.getrandbits
        names = [f"{bits(24):024b}{bits(104):026x}.lance" for _ in range(count)]
        _touch(uri / "data", names)
        added = (DataFile(name, *layout, _FILE_BYTES) for name in names)
        change = lance.LanceOperation.Append([FragmentMetadata(0, [file], 1) for file in added])
        return lance.LanceDataset.commit(uri, change, read_version=dataset.version)

    dataset = append(dataset, files - 1)
    first_goes = lance.LanceOperation.Delete([], [0], "id = 0")
    append(lance.LanceDataset.commit(uri, first_goes, read_version=dataset.version), 1)
    assert lance.dataset(uri).count_rows() == files


def _iceberg(store: Path, files: int) -> None:
    """It has no partitions, so that all of its files lie in one folder."""

    def names() -> Sequence[str]:
        names = _random_names("00000-0-{}.parquet")
        _touch(store / ICEBERG_TABLE / "data", names)
        return names

    manifests = (names() for _ in range(files // FILES_IN_A_MANIFEST))
    head = write_iceberg(store, str(store), manifests, _FILE_BYTES)
    check_iceberg(StaticTable.from_metadata(f"{store}/{head}"), files)


def write_iceberg(store: Path, url: str, manifests: Iterable[Sequence[str]], size: int) -> str:
    """Writes a table for the store at `url`, and gives the key of its metadata.

    Every snapshot gains `manifests`, each given as the names of its files. Those are not written,
    and should have `size` bytes.
    """
    table = HadoopCatalog(str(store)).create_table(tuple(ICEBERG_TABLE.split("/")), _row(0).schema)
    for number in range(3):
        table.append(_row(number))
    table.delete("id = 1")
    folder, location = store / ICEBERG_TABLE / "metadata", f"{url}/{ICEBERG_TABLE}"

    def moved(path: str) -> str:
        return path.replace(table.location(), location)

    for path in folder.glob("*-m*.avro"):
        manifest = AvroFile(path.read_bytes())
        for entry in manifest.records:
            entry["data_file"]["file_path"] = moved(entry["data_file"]["file_path"])
        path.write_bytes(manifest.with_records(manifest.records))

    (listed,) = AvroFile(Path(table.snapshots()[0].manifest_list).read_bytes()).records
    template = AvroFile(Path(listed["manifest_path"]).read_bytes())
    (entry,), added, files = template.records, [], 0
    entry["data_file"]["file_size_in_bytes"] = size
    for names in manifests:
        path, paths = folder / f"{uuid.uuid4()}-m0.avro", (f"{location}/data/{it}" for it in names)
        path.write_bytes(template.with_copies(entry, entry["data_file"]["file_path"], paths))
        counts = {"added_files_count": len(names), "added_rows_count": len(names)}
        added.append(listed | counts | {"manifest_path": str(path)})
        files += len(names)

    for path in folder.glob("snap-*.avro"):
        manifest_list = AvroFile(path.read_bytes())
        path.write_bytes(
            manifest_list.with_records(
                line
                | {"manifest_path": moved(line["manifest_path"])}
                | {"manifest_length": Path(line["manifest_path"]).stat().st_size}
                for line in manifest_list.records + added
            )
        )
    for path in folder.glob("*.metadata.json"):
        metadata = json.loads(moved(path.read_text()))
        for summary in (snapshot["summary"] for snapshot in metadata["snapshots"]):
            for total in ("total-data-files", "total-records"):
                summary[total] = str(int(summary[total]) + files)
        path.write_text(json.dumps(metadata))
    return str(Path(table.metadata_location).relative_to(store))


def check_iceberg(table: StaticTable, files: int) -> None:
    """pyiceberg takes minutes to plan so many files, so it reads the list and one manifest."""
    head = table.current_snapshot()
    assert head is not None
    manifests = head.manifests(table.io)
    assert sum(manifest.added_files_count or 0 for manifest in manifests) >= files
    assert len(manifests[-1].fetch_manifest_entry(table.io)) == manifests[-1].added_files_count


def _paimon(store: Path, files: int) -> None:
    """Every snapshot's base gains a manifest for each new partition."""
    table = paimon.Table(folder_store(store)).create(like=_row(0)).append(_row(0))
    top = store / table.folder
    folder = top / "manifest"
    first_delta = folder / table.json("snapshot/snapshot-1")["deltaManifestList"]
    lists = AvroFile(first_delta.read_bytes())
    (listed,) = lists.records
    template = AvroFile((folder / listed["_FILE_NAME"]).read_bytes())
    (entry,), added = template.records, []
    entry["_FILE"]["_FILE_SIZE"] = _FILE_BYTES
    table.churn(1, partition=0).append(_row(0))

    partitions = range(1, files // FILES_IN_A_MANIFEST + 1)
    for number in partitions:
        names = _random_names("data-{}-0.parquet")
        _touch(top / f"p={number}/bucket-0", names)
        row = entry["_PARTITION"][:-8] + number.to_bytes(8, "little")
        path, name = folder / f"manifest-{uuid.uuid4()}-0", entry["_FILE"]["_FILE_NAME"]
        size = path.write_bytes(template.with_copies(entry | {"_PARTITION": row}, name, names))
        stats = listed["_PARTITION_STATS"] | {"_MIN_VALUES": row, "_MAX_VALUES": row}
        line = {"_FILE_NAME": path.name, "_FILE_SIZE": size, "_NUM_ADDED_FILES": len(names)}
        added.append(listed | line | {"_PARTITION_STATS": stats})

    for path in (f"snapshot/snapshot-{number}" for number in table.snapshots()):
        snapshot = table.json(path)
        base = folder / snapshot["baseManifestList"]
        size = base.write_bytes(lists.with_records(added + AvroFile(base.read_bytes()).records))
        rows = snapshot["totalRecordCount"] + files
        table.edit(path, baseManifestListSize=size, totalRecordCount=rows)

    # pypaimon takes minutes to plan so many files, so it plans one partition.
    read = table.open().new_read_builder()
    read = read.with_filter(read.new_predicate_builder().equal("p", partitions[-1]))
    assert sum(len(split.files) for split in read.new_scan().plan().splits()) == FILES_IN_A_MANIFEST


def _delta(store: Path, files: int) -> None:
    """The files are committed by hand. deltalake writes the checkpoint."""
    no_retention = {delta.FILE_RETENTION: "interval 0 seconds"}
    table = delta.Table(folder_store(store)).create(no_retention, partition_by=["p"])
    (add,) = table.actions(0, "add")
    for version in range(1, files // FILES_IN_A_MANIFEST + 1):
        names = _random_names("part-00000-{}-c000.snappy.parquet")
        _touch(Path(table.uri, f"p={version}"), names)
        same = add | {"partitionValues": {"p": str(version)}, "size": _FILE_BYTES}
        adds = ({"add": same | {"path": f"p={version}/{name}"}} for name in names)
        table.store.objects.write(table.log_key(version), delta.as_lines(*adds))
    table.open().create_checkpoint()
    first_goes = delta.as_lines(delta.removal(add))
    table.store.objects.write(table.log_key(table.open().version() + 1), first_goes)
    assert len(table.open().file_uris()) == files


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "Lance": _lance,
    "Iceberg": _iceberg,
    "Paimon": _paimon,
    "Delta": _delta,
}
"""Each is given a store's folder, and about how many live files to write."""
