"""Tables of very many empty files, whose entries are multiplied from one that the engine wrote.

Each has a few versions, and one file that only the old ones need. The engine opens the result.
"""

import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path

import lance
import pyarrow as pa  # type: ignore[import-untyped]
from lance.fragment import DataFile, FragmentMetadata

_ROW = pa.table({"id": [0], "p": [0]})


def _touch(folder: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        os.mknod(f"{folder}/{name}", 0o644)


def _lance(store: Path, files: int) -> None:
    uri = store / "t.lance"
    dataset = lance.write_dataset(_ROW, uri)
    (like,) = dataset.get_fragments()[0].data_files()
    layout = (like.fields, like.column_indices, like.file_major_version, like.file_minor_version)

    def append(dataset: lance.LanceDataset, count: int) -> lance.LanceDataset:
        bits = random.getrandbits
        names = [f"{bits(24):024b}{bits(104):026x}.lance" for _ in range(count)]
        _touch(uri / "data", names)
        # Lance refuses a size of 0, and would open each file to learn an absent one.
        added = (DataFile(name, *layout, like.file_size_bytes) for name in names)
        change = lance.LanceOperation.Append([FragmentMetadata(0, [file], 1) for file in added])
        return lance.LanceDataset.commit(uri, change, read_version=dataset.version)

    dataset = append(dataset, files - 1)
    first_goes = lance.LanceOperation.Delete([], [0], "id = 0")
    append(lance.LanceDataset.commit(uri, first_goes, read_version=dataset.version), 1)
    assert lance.dataset(uri).count_rows() == files


WRITERS: dict[str, Callable[[Path, int], None]] = {"Lance": _lance}
"""Each is given a store's folder, and the number of live files."""
