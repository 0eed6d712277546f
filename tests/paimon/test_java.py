"""Java Paimon writes a table, gleaner collects it, and Java reads and writes it again."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable

from tests.harness.backends import Stores
from tests.harness.gleaner import HEADS_ONLY, OFTEN, Exit, Gleaner
from tests.harness.tables import EVERYTHING, filled, image_of
from tests.harness.waiting import eventually
from tests.paimon import java_kinds
from tests.paimon.java import Java, start_java
from tests.paimon.java_kinds import write
from tests.paimon.table import Table
from tests.paimon.test_collect import check_collects

pytestmark = pytest.mark.backends("disk")

ARCHIVE = Path(__file__).parents[1] / "fixtures/paimon/java-0.9.tar.xz"


@pytest.fixture(scope="module")
def java(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Java]:
    with start_java(tmp_path_factory.mktemp("java")) as java:
        yield java


def check_writes_again(java: Java, table: Table):
    before = java.run("read", table)
    java.run("write", table, first=1000)
    assert java.run("read", table) == [*before, *range(1000, 1010)]


def unpack(table: Table, name: str) -> Table:
    """One of the tables that Java Paimon 0.9 wrote."""
    with tarfile.open(ARCHIVE) as archive:
        for entry in archive:
            folder, _, path = entry.name.removeprefix("db.db/").partition("/")
            if entry.isfile() and folder == name:
                table.store.objects.write(table.key(path), archive.extractfile(entry).read())
    return table


@pytest.mark.parametrize("kind", java_kinds.KINDS)
def test_each_kind_loses_what_paimons_own_expiry_and_orphan_clean_remove(
    gleaner: Gleaner, java: Java, table: Table, stores: Stores, kind
):
    side_files = kind(java, table)
    java.run("write", table, first=500, abandon=True)
    twin = Table(filled(stores.empty(), image_of(table.store)))
    java.run("clean", twin)

    check_collects(gleaner, table, java.contents)

    assert table.keys == twin.keys
    assert [part for part in side_files if not any(part in key for key in table.keys)] == []
    if kind is not java_kinds.postponed:
        check_writes_again(java, table)


def test_a_branch_outlives_the_tag_of_its_fork(gleaner: Gleaner, java: Java, table: Table):
    java_kinds.branched(java, table)
    check_collects(gleaner, table, java.contents)
    check_writes_again(java, table)


@pytest.mark.parametrize(
    "name",
    [
        "file_indexes_and_statistics",
        "merged_manifests_and_changelogs",
        "deletion_vectors",
        "branched",
    ],
)
def test_a_table_of_an_old_release_is_collected_before_and_after_an_upgrade(
    gleaner: Gleaner, java: Java, table: Table, name: str
):
    unpack(table, name)
    for _ in range(2):
        check_collects(gleaner, table, java.contents)
        java.run("write", table, first=1000)


def test_java_writes_and_compacts_beside_a_daemon(gleaner: Gleaner, java: Java, table: Table):
    java.run("create", table, java_kinds.VECTORS, keyed=True, bucket=1)
    write(java, table, 1)
    daemon = gleaner.serve(table.store, *HEADS_ONLY, *OFTEN, "--writer-grace", "1s", "--force")
    written = 1

    def write_and_look():
        nonlocal written
        java.run("write", table, first=written * 5, compact=True)
        written += 1
        return table.snapshots()[0] > 10

    eventually(write_and_look, "snapshots to expire between the commits", within=120)
    daemon.stop()
    assert java.run("read", table) == list(range(written * 5 + 5))
    check_collects(gleaner, table, java.contents)


@pytest.mark.parametrize("storage", ["table-location", "hadoop-catalog"])
def test_paimons_iceberg_view_stays_readable(
    gleaner: Gleaner, java: Java, table: Table, storage: str
):
    # pyiceberg needs a further package for Paimon's default, which is snappy.
    options = {"storage": storage, "manifest-compression": "zstd"}
    java.run("create", table, {f"metadata.iceberg.{key}": it for key, it in options.items()})
    write(java, table, overwrite=True)
    (hint,) = table.store.path.rglob("version-hint.text")
    file = hint.with_name(f"v{hint.read_text()}.metadata.json")

    def through_iceberg():
        view = StaticTable.from_metadata(str(file))
        scans = (view.scan(snapshot_id=it.snapshot_id) for it in view.snapshots())
        return [scan.to_arrow()["id"].to_pylist() for scan in scans]

    before = through_iceberg()
    report = gleaner.collect(table.store, *EVERYTHING)

    assert report.ledgers["db.t"].expired == 2
    assert through_iceberg() == before
    assert before[-1] == list(range(10, 20))
    check_writes_again(java, table)


@pytest.mark.parametrize("producer", ["input", "none"])
def test_long_lived_changelogs_keep_their_files(
    gleaner: Gleaner, java: Java, table: Table, producer: str
):
    options = {f"snapshot.num-retained.{end}": 2 for end in ("min", "max")}
    options |= {"changelog.num-retained.max": 50, "changelog-producer": producer}
    java.run("create", table, options, keyed=True, bucket=1)
    write(java, table, compact=True)
    keys = table.keys
    assert any(root.kind == "changelog" for root in table.roots())

    (warning,) = gleaner.collect(table.store, *EVERYTHING).ledger.warnings

    assert "left to Paimon" in warning
    assert table.keys == keys


def test_a_legacy_binary_partition_is_collected_and_reported(
    gleaner: Gleaner, java: Java, table: Table
):
    java.run("create", table, partitioned=True, binary=True)
    write(java, table)
    live = {key for key in table.keys if "%5BB@" in key}
    assert len({key.rpartition("/")[0] for key in live}) == 3

    for options in ({}, {"partition.legacy-name": "false"}):
        table.set_options(options)
        gleaner.collect(table.store, *EVERYTHING)
        reason = gleaner.verify(table.store, expect=Exit.DAMAGED).ledger.reason

        assert (table.snapshots(), table.missing(), table.collectable()) == ([3], set(), set())
        for words in ("%5BB@", "p=0xcafe", "partition.legacy-name", "moves no file"):
            assert words in reason


@pytest.mark.parametrize(("option", "name"), [("orc", "ORC"), ("parquet", "Parquet")])
def test_manifests_of_another_format_are_refused_by_name(
    gleaner: Gleaner, table: Table, option: str, name: str
):
    keys = unpack(table, option).keys

    assert name in gleaner.collect(table.store, *EVERYTHING, expect=Exit.DAMAGED).ledger.reason
    assert table.keys == keys
