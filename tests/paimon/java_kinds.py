"""Each kind of table that Java Paimon writes. A kind gives parts of names that it must have."""

from tests.paimon.java import Java
from tests.paimon.table import Table

EVOLVING = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}
VECTORS = {"deletion-vectors.enabled": "true"}


def write(java: Java, table: Table, times: int = 3, **how: object) -> None:
    for n in range(times):
        java.run("write", table, first=n * 5, **how)


def file_indexes_and_statistics(java: Java, table: Table):
    options = {"file-index.bloom-filter.columns": "id", "file-index.in-manifest-threshold": "1 B"}
    java.run("create", table, options, partitioned=True)
    for _ in range(2):
        write(java, table, 2, overwrite=True)
        java.run("analyze", table)
    return ".index", "/statistics/"


def promoted_by_compaction(java: Java, table: Table):
    """The manifests delete the one data file at level 0, and add it again higher up."""
    java.run("create", table, keyed=True, bucket=1)
    write(java, table, 1, compact=True)
    assert (table.snapshots(), table.data_file(1)) == ([1, 2], table.data_file(2))
    return ()


def merged_manifests_and_changelogs(java: Java, table: Table):
    options = {"changelog-producer": "input", "manifest.merge-min-count": 2}
    java.run("create", table, options, keyed=True)
    write(java, table, 2, compact=True)
    write(java, table)
    return "/changelog-", "/index/"


def deletion_vectors(java: Java, table: Table):
    java.run("create", table, VECTORS, keyed=True, bucket=1)
    write(java, table, 4)
    return ("/index/",)


def unpartitioned_with_statistics(java: Java, table: Table):
    """Its writers have expired the first snapshots themselves."""
    java.run("create", table, {f"snapshot.num-retained.{end}": 4 for end in ("min", "max")})
    write(java, table)
    write(java, table, overwrite=True)
    java.run("analyze", table)
    assert table.snapshots()[0] > 1
    return ("/statistics/",)


def branched(java: Java, table: Table):
    java.run("create", table, partitioned=True)
    write(java, table, 2, overwrite=True)
    java.run("tag", table, name="fork")
    java.run("fork", table, name="dev", tag="fork")
    write(java, table, 2, branch="dev")
    for branch in ("main", "dev"):
        java.run("untag", table, name="fork", branch=branch)
    write(java, table, 2, overwrite=True)
    return ()


def manifest_sidecars(java: Java, table: Table):
    options = {"manifest.sidecar.enabled": "true", "manifest-sort.enabled": "true"}
    java.run("create", table, options, partitioned=True)
    write(java, table, overwrite=True)
    java.run("compact-manifests", table)
    write(java, table, 1)
    return (".avro.sidecar",)


def wide_vectors_beside_data(java: Java, table: Table):
    options = {"deletion-vectors.bitmap64": "true", "index-file-in-data-file-dir": "true"}
    java.run("create", table, VECTORS | options, keyed=True, bucket=1)
    write(java, table, 4)
    return ("/bucket-0/index-",)


def lookup_files(java: Java, table: Table):
    java.run(
        "create", table, VECTORS | {"lookup.remote-file.enabled": "true"}, keyed=True, bucket=1
    )
    write(java, table, 2, compact=True)
    write(java, table, 2)
    return (".lookup",)


def secondary_indexes(java: Java, table: Table):
    options = {"pk-btree.index.columns": "id", "pk-bitmap.index.columns": "p"}
    java.run("create", table, VECTORS | options, keyed=True, bucket=1)
    write(java, table, compact=True)
    return ("/index",)


def blobs(java: Java, table: Table):
    java.run("create", table, EVOLVING, blobs=True)
    write(java, table, 2, overwrite=True)
    write(java, table, 1)
    return (".blob",)


def row_sidecars(java: Java, table: Table):
    java.run("create", table, EVOLVING | {"data-evolution.row-sidecar.enabled": "true"})
    write(java, table, 2, overwrite=True)
    return (".row",)


def managed_blobs(java: Java, table: Table):
    java.run("create", table, keyed=True, blobs=True, bucket=1)
    write(java, table, compact=True)
    return ".managed.blob", ".blobref"


def own_names_and_folder(java: Java, table: Table):
    options = {"data-file.path-directory": "data", "file.suffix.include.compression": "true"}
    options |= {"data-file.prefix": "rows.", "changelog-file.prefix": "log."}
    options |= {"changelog-producer": "lookup", "changelog-file.format": "avro"}
    java.run("create", table, options, keyed=True, bucket=1)
    write(java, table, compact=True)
    return "/data/bucket-0/rows.", "/log."


def postponed(java: Java, table: Table):
    """No reader sees these files until a compaction has given their rows a bucket."""
    options = {"postpone.batch-write-fixed-bucket": "false"}
    java.run("create", table, options, keyed=True, bucket=-2)
    write(java, table)
    return ("/bucket-postpone/",)


def tagged_and_rolled_back(java: Java, table: Table):
    java.run("create", table, {"changelog-producer": "input"}, keyed=True, bucket=1)
    for name in ("first", "second"):
        write(java, table, 2, compact=True)
        java.run("tag", table, name=name)
    write(java, table, 2, compact=True)
    java.run("roll-back", table, tag="second")
    write(java, table, 1, compact=True)
    return ("/tag/tag-first",)


def _forked(java: Java, table: Table):
    """Paimon merges only branches that have every snapshot from the first."""
    java.run("create", table, partitioned=True)
    write(java, table, 1)
    java.run("tag", table, name="fork")
    java.run("fork", table, name="dev", tag="fork")
    write(java, table, 2, branch="dev")
    write(java, table, 1)


def merged_branch(java: Java, table: Table):
    _forked(java, table)
    java.run("merge", table, name="dev")
    java.run("drop-branch", table, name="dev")
    return ()


def fast_forwarded(java: Java, table: Table):
    _forked(java, table)
    java.run("fast-forward", table, name="dev")
    java.run("drop-branch", table, name="dev")
    return ()


KINDS = [
    file_indexes_and_statistics,
    promoted_by_compaction,
    merged_manifests_and_changelogs,
    deletion_vectors,
    unpartitioned_with_statistics,
    manifest_sidecars,
    wide_vectors_beside_data,
    lookup_files,
    secondary_indexes,
    blobs,
    row_sidecars,
    managed_blobs,
    own_names_and_folder,
    postponed,
    tagged_and_rolled_back,
    merged_branch,
    fast_forwarded,
]
"""All but `branched`, whose branch Paimon's own expiry destroys."""
