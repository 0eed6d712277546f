"""Each kind of table that pypaimon writes."""

import pyarrow as pa

from tests.paimon.table import Table, rows

DELETION_VECTORS = dict.fromkeys(
    ["deletion-vectors.enabled", "row-tracking.enabled", "data-evolution.enabled"], "true"
)


def overwritten(table: Table):
    table.create().append(rows(0, "b")).churn()


def awkward_partitions(table: Table):
    table.create()
    for partition in ("a/b=c", "50% ü", " "):
        table.churn(2, partition=partition)
    table.append(pa.table({"id": [1], "p": pa.array([None], pa.string())}))


def own_folder_and_prefix(table: Table):
    options = {"data-file.path-directory": "data", "data-file.prefix": "part-"}
    table.create(options | {"file.format": "avro"}, partition_keys=[]).churn()


def changelogs(table: Table):
    table.create({"bucket": "2", "changelog-producer": "input"}, primary_keys=["id", "p"])
    table.append(rows(0)).append(rows(3)).open().create_tag("old", 1)
    table.append(rows(6))
    assert any("/changelog-" in key for key in table.keys)


def hash_indexes(table: Table):
    table.create({"bucket": "-1"}, primary_keys=["id", "p"]).append(rows(0)).append(rows(3))
    assert any("/index/" in key for key in table.keys)


def delete_row(table: Table, row: int) -> None:
    job = table.open().new_batch_write_builder()
    job.new_commit().commit(job.new_update().delete_by_row_id([row]))


def deletion_vectors(table: Table, options: dict | None = None, partition: object = "a"):
    data = rows(0, partition)
    table.create(DELETION_VECTORS | (options or {}), data).append(data)
    delete_row(table, 0)
    delete_row(table, 1)


def vectors_beside_data(table: Table):
    deletion_vectors(table, {"index-file-in-data-file-dir": "true"})


def blobs(table: Table):
    data = rows(0).append_column("picture", pa.array([b"."] * 5, pa.large_binary()))
    options = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}
    table.create(options, data).append(data).stage(data, overwrite=True)()
    assert any(key.endswith(".blob") for key in table.keys)


def global_indexes(table: Table):
    table.create({"row-tracking.enabled": "true", "data-evolution.enabled": "true"}).append(rows(0))
    table.open().create_global_index("id")
    table.open().drop_global_index("id")
    table.open().create_global_index("id")
    assert sum("/index/btree-global-index-" in key for key in table.keys) == 2


def branched(table: Table):
    """With the fork's tag gone, Paimon's own expiry would destroy the branch."""
    table.create().churn(2).open().create_tag("fork", 2)
    table.open().branch_manager().create_branch("dev", "fork")
    table.open().branch_manager().create_branch("empty")
    table.store.objects.take(key for key in table.keys if key.endswith("tag-fork"))
    table.append(rows(0), "dev").append(rows(5), "dev").churn(3).open().create_tag("kept", 4)


def fallback(table: Table):
    table.create().churn(2).open().branch_manager().create_branch("stream")
    table.churn(2, "stream", "b").set_options({"scan.fallback-branch": "stream"})


def rolled_back(table: Table):
    table.create().churn(4).open().rollback_to(2)
    table.append(rows(0))


KINDS = [
    overwritten,
    awkward_partitions,
    own_folder_and_prefix,
    changelogs,
    hash_indexes,
    deletion_vectors,
    vectors_beside_data,
    blobs,
    global_indexes,
    branched,
    fallback,
    rolled_back,
]
