"""Each kind of dataset. A recipe answers with the versions that outlast `--keep 1`."""

import lance
import pyarrow as pa
from lance import LanceOperation
from lance.file import LanceFileSession
from lance.fragment import DataFile, DeletionFile

from tests.lance.datasets import Dataset, rows


def head(dataset: Dataset, branch=None):
    return branch, dataset.open(branch).version


def overwritten(dataset: Dataset):
    return {head(dataset.churn())}


def many_fragments(dataset: Dataset):
    """Enough for several groups, of which each version shares some with the next."""
    dataset.write(rows(0, 2400), max_rows_per_file=2)
    dataset.open().create_branch("fork", 1)
    dataset.open().delete("id < 100 or id % 800 = 1")
    dataset.open().delete("id > 2000")
    dataset.open("fork").delete("id > 1000 and id < 1400")
    return {(None, 1), head(dataset), head(dataset, "fork")}


def v1_names(dataset: Dataset):
    """Eleven versions, since these names do not sort as their numbers do."""
    return {head(dataset.churn(11, enable_v2_manifest_paths=False))}


def deletions(dataset: Dataset):
    """Few deleted rows are listed in Arrow, and many in a bitmap."""
    dataset.write(rows(0, 12_000), max_rows_per_file=11_000)
    for predicate in ("id < 6000", "id % 1000 = 1", "id % 1000 = 2"):
        dataset.open().delete(predicate)
    assert {key.rpartition(".")[2] for key in dataset.keys} >= {"arrow", "bin"}
    return {head(dataset)}


def indices(dataset: Dataset):
    vectors = pa.array([[float(n)] * 4 for n in range(300)], pa.list_(pa.float32(), 4))
    dataset.write(rows(0, 300).append_column("vector", vectors))
    for _ in range(2):
        dataset.open().create_scalar_index("id", "BTREE", replace=True)
        dataset.open().create_scalar_index("text", "INVERTED", replace=True)
        dataset.open().create_index("vector", "IVF_FLAT", num_partitions=1, replace=True)
    return {head(dataset)}


def compacted(dataset: Dataset, **more):
    dataset.write(rows(0, 60), max_rows_per_file=20, **more)
    dataset.open().create_scalar_index("id", "BTREE")
    dataset.open().update({"text": "'changed'"}, "id = 5")
    dataset.open().add_columns({"twice": "id * 2"})
    dataset.open().optimize.compact_files(defer_index_remap=not more)
    return {head(dataset)}


def stable_row_ids(dataset: Dataset):
    return compacted(dataset, enable_stable_row_ids=True)


def restored(dataset: Dataset):
    """The head names the oldest files."""
    dataset.churn().open(None, 1).restore()
    return {head(dataset)}


def detached(dataset: Dataset):
    version = dataset.churn().commit(dataset.stage(rows(50)), detached=True).version
    return {head(dataset.churn()), (None, version)}


def overlaid(dataset: Dataset):
    dataset.churn(data_storage_version="2.2")
    session = LanceFileSession(f"{dataset.uri}/data", dataset.options)
    with session.open_writer("overlay.lance", version="2.2") as writer:
        writer.write_batch(pa.table({"text": ["overlaid"]}))
    overlay = LanceOperation.DataOverlayFile(DataFile.create(dataset.open(), "overlay.lance"), [1])
    fragment = dataset.open().get_fragments()[0].fragment_id
    dataset.commit(
        LanceOperation.DataOverlay([LanceOperation.DataOverlayGroup(fragment, [overlay])])
    )
    assert dataset.open().to_table()["text"][1].as_py() == "overlaid"
    return {head(dataset)}


def inline_deletions(dataset: Dataset):
    dataset.churn().open().update_config({"lance.deletions.inline_max_bytes": "1000"})
    dataset.open().delete("id % 2 = 0")
    assert dataset.open().get_fragments()[0].metadata.deletion_file.inline
    return {head(dataset)}


def deletions_at_a_path(dataset: Dataset):
    dataset.churn().open().delete("id % 2 = 0")
    (key,) = (key for key in dataset.keys if "/_deletions/" in key)
    # Shaped like a name that Lance derives, so that it could be taken for an orphan.
    path = "_deletions/7-7-7.arrow"
    dataset.store.objects.write(f"{dataset.folder}/{path}", dataset.store.objects.read(key))
    fragment = dataset.open().get_fragments()[0].metadata
    fragment.deletion_file = DeletionFile(0, 0, "array", 10, path=path)
    dataset.commit(LanceOperation.Delete([fragment], [], "false"))
    return {head(dataset)}


def blob_rows(payload: bytes, **metadata: str) -> pa.Table:
    field = lance.blob_field("blob", inline_size_threshold=1, dedicated_size_threshold=100)
    schema = pa.schema([pa.field("id", pa.int64()), field], metadata)
    return pa.table([[1, 2], lance.blob_array([payload * 10, payload * 200])], schema=schema)


def blobs(dataset: Dataset):
    for payload in (b"a", b"b"):
        dataset.write(blob_rows(payload), data_storage_version="2.2")
    assert any(key.endswith(".blob") for key in dataset.keys)
    return {head(dataset)}


def branched(dataset: Dataset):
    """`team/a/x` lies inside `team/a`, and `ídle` has nothing of its own."""
    dataset.churn(2).open().create_scalar_index("id", "BTREE")
    dataset.open().delete("id % 7 = 0")
    dataset.open().tags.create("old", 2)
    dataset.open().create_branch("ídle")
    dataset.open().create_branch("team/a")
    for first in (100, 200, 300):
        dataset.write(rows(first), "append", "team/a")
    dataset.open("team/a").create_branch("team/a/x", ("team/a", 6))
    dataset.churn(3, "team/a/x").open().tags.create("deep", ("team/a/x", 7))
    dataset.churn()
    heads = {head(dataset, branch) for branch in (None, "ídle", "team/a", "team/a/x")}
    return heads | {(None, 2), (None, 4), ("team/a", 6), ("team/a/x", 7)}


KINDS = [
    overwritten,
    many_fragments,
    v1_names,
    deletions,
    indices,
    compacted,
    stable_row_ids,
    restored,
    detached,
    overlaid,
    inline_deletions,
    deletions_at_a_path,
    blobs,
    branched,
]
