"""`gleaner restore` of an Iceberg table. pyiceberg writes, reads and rolls back."""

import json
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable
from pyiceberg.types import StringType

from tests.harness.backends import Stores
from tests.harness.environment import ACCESS_KEY, SECRET_KEY
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit
from tests.harness.objects import Folder
from tests.harness.proxy import start_proxy
from tests.harness.reports import NOTHING
from tests.iceberg.by_hand import add_statistics
from tests.iceberg.conftest import kind, lake, lakes, services
from tests.iceberg.lakes import as_flags, contents, in_sqlite, overwrite, s3_properties
from tests.iceberg.services import TABLE_KEYS
from tests.iceberg.test_rest import is_commit, is_load, proxy, reply
from tests.iceberg.trash import BRIEFLY, assert_all_garbage_goes, on_day
from tests.operator.commands import restore

__all__ = ["kind", "lake", "lakes", "proxy", "services"]

ENGINE_DELETES_METADATA = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "1",
}


def expire(gleaner, lake, *options, day=6):
    """All but the heads. Gives the store as later commands reach it, and the report."""
    if isinstance(lake.store.objects, Folder):
        store = on_day(lake, day)
    else:
        store = lake.store.with_variables(GLEANER_UNDO="1s")
        options = (*HEADS_ONLY, *options)
    return store, gleaner.collect(store, "--table", lake.name(), *options).ledger


def ids(versions):
    return {int(version["id"]) for version in versions}


def release(gleaner, store, restored):
    gleaner.start_at_gate(store, "release", restored["pin"]["id"]).expect(Exit.DONE)
    if store.url.startswith("s3:"):
        # What was restored in place stays for the pin's time to live, and no clock moves here.
        gleaner.start_on(store, "trash", "--empty", "--yes", "--table", restored["ledger"]).wait()


def touch(table, times=3):
    for time in range(times):
        table.refresh().transaction().set_properties(touched=str(time)).commit_transaction()


def read_static(lake, key):
    return contents(StaticTable.from_metadata(lake.url(key), s3_properties(lake.store)))


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "glue", "hadoop"])
def test_restored_snapshots_can_be_travelled_and_rolled_back_to(gleaner, lake):
    table = lake.churned()
    before, metadata, first = contents(table), lake.metadata(), table.snapshots()[0]
    store, report = expire(gleaner, lake)
    assert (report.expired, report.reclaimed, len(lake.snapshots())) == (2, NOTHING, 1)

    restored = restore(gleaner, store, ledger=lake.name())

    assert ids(restored["versions"]) == before.keys() - {metadata["current-snapshot-id"]}
    for field in ("snapshots", "snapshot-log", "refs", "current-snapshot-id"):
        assert lake.metadata()[field] == metadata[field]
    assert expire(gleaner, lake)[1].removed == NOTHING
    table = lake.load()
    assert contents(table) == before
    assert table.snapshot_as_of_timestamp(first.timestamp_ms) == first
    table.manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()
    release(gleaner, store, restored)
    assert_all_garbage_goes(gleaner, lake)
    assert contents(lake.load()) == {first.snapshot_id: [1]}


@pytest.mark.backends("versioned")
def test_they_come_back_from_under_delete_markers(gleaner, stores: Stores, tmp_path):
    lake = in_sqlite(stores.empty(), tmp_path / "catalog.db")
    lake.catalog.create_namespace(lake.namespace)
    before = contents(lake.churned())
    store, report = expire(gleaner, lake)
    assert not report.keys & store.keys

    restored = restore(gleaner, store, ledger="db.t")

    assert contents(lake.load()) == before
    release(gleaner, store, restored)
    assert_all_garbage_goes(gleaner, lake)


def test_several_passes_are_undone_although_the_engine_deleted_their_metadata(gleaner, lake):
    table = lake.churned(properties=ENGINE_DELETES_METADATA)
    before, log, listing = contents(table), lake.metadata()["snapshot-log"], table.metadata_location
    expire(gleaner, lake)
    overwrite(lake.load(), 3)
    before |= contents(lake.load())
    log += lake.metadata()["snapshot-log"][1:]
    store, _ = expire(gleaner, lake, day=7)
    touch(table)
    assert not any(key.endswith(Path(listing).name) for key in [*store.keys, *store.trash()])

    restore(gleaner, store, ledger="db.t")

    assert contents(lake.load()) == before
    assert lake.metadata()["snapshot-log"] == log
    assert_all_garbage_goes(gleaner, lake)


def evolve(table):
    with table.update_schema() as update:
        update.add_column("c", StringType())
    with table.update_spec() as update:
        update.add_identity("k")
    overwrite(table, 3)


def test_statistics_schemas_and_specs_come_back_with_their_snapshots(gleaner, lake):
    table = lake.churned()
    statistics = add_statistics(lake, table.snapshots()[0].snapshot_id)
    evolve(table.refresh())
    add_statistics(lake, table.current_snapshot().snapshot_id)
    table.refresh()
    before, metadata = contents(table), lake.metadata()
    store, _ = expire(gleaner, lake, "--clean-metadata")
    assert (len(lake.load().schemas()), len(lake.load().specs())) == (1, 1)
    assert not statistics & store.keys

    restore(gleaner, store, ledger="db.t")

    for field in ("statistics", "partition-statistics", "schemas", "partition-specs"):
        assert lake.metadata()[field] == metadata[field]
    assert (contents(lake.load()), statistics <= store.keys) == (before, True)
    gleaner.verify(store)
    assert_all_garbage_goes(gleaner, lake)


def test_a_snapshot_whose_spec_id_has_gone_to_another_spec_stays_out(gleaner, lake):
    table = lake.churned()
    old = lake.snapshots()
    evolve(table)
    store, _ = expire(gleaner, lake, "--clean-metadata")
    with lake.editing() as metadata:
        field = {"source-id": 1, "field-id": 1001, "name": "n", "transform": "identity"}
        metadata["partition-specs"].append({"spec-id": 0, "fields": [field]})

    restored = restore(gleaner, store, ledger="db.t", expect=Exit.DAMAGED)

    assert old <= ids(restored["incomplete"])
    assert not old & lake.snapshots()


def test_a_snapshot_that_lacks_a_file_stays_out_and_leaves_no_hole_in_the_log(gleaner, lake):
    table = lake.churned()
    (lost,) = (task.file.file_path for task in table.scan().plan_files())
    overwrite(table, 3)
    before, (*_, lacking, later, last) = contents(table), [s.snapshot_id for s in table.snapshots()]
    store, _ = expire(gleaner, lake)
    (trashed,) = store.path.rglob(f"{Path(lost).name}.trashed")
    trashed.unlink()

    restored = restore(gleaner, store, ledger="db.t", expect=Exit.DAMAGED)

    assert ids(restored["incomplete"]) == {lacking}
    del before[lacking]
    assert contents(lake.load()) == before
    assert [entry.snapshot_id for entry in lake.load().history()] == [later, last]
    assert_all_garbage_goes(gleaner, lake)


def test_an_undo_period_of_format_version_1_is_restored_from_its_metadata_file(gleaner, lake):
    before = contents(lake.churned())
    present = {key: lake.store.objects.read(key) for key in lake.store.keys}
    store, report = expire(gleaner, lake)
    (record,) = store.path.rglob("journals/*.json")
    stored = json.loads(record.read_text())
    for trashed in list(store.path.rglob("*.trashed")):
        original = str(trashed).split("/trash/")[1].removesuffix(".trashed")
        trashed.rename(store.path / "db/t" / original)
    assert present.keys() <= store.keys
    needs = [entry for group in stored["candidates"] for entry in group["objects"]]
    undo = {"until": report.trash.until.isoformat(), "needs": needs, "metadata": stored["metadata"]}
    same = ("ledger", "table_folder", "id", "at", "safety", "policy", "versions")
    journal = {field: stored[field] for field in same} | {"candidates": [], "undo": undo}
    record.write_text(json.dumps({"format_version": 1, **journal}))
    (record.parent.parent / "memory.json").unlink()

    restore(gleaner, store, ledger="db.t")

    assert contents(lake.load()) == before
    assert_all_garbage_goes(gleaner, lake)


def test_a_table_that_a_second_catalog_registered_and_only_reads_is_restorable(
    gleaner, lake, tmp_path
):
    table, reader = lake.churned(), in_sqlite(lake.store, tmp_path / "reader.db")
    reader.catalog.create_namespace("db")
    before = contents(reader.catalog.register_table("db.t", table.metadata_location))
    table.transaction().set_properties(
        {"write.metadata.previous-versions-max": "1"}
    ).commit_transaction()
    overwrite(table, 3)
    expire(gleaner, lake)
    with pytest.raises(FileNotFoundError):
        reader.load()

    restore(gleaner, on_day(lake, 8.9), ledger="db.t")

    assert contents(reader.load()) == before
    gleaner.collect(on_day(lake, 9.1))
    assert contents(reader.load()) == before
    assert_all_garbage_goes(gleaner, lake)


def test_files_in_a_data_path_outside_the_location_stay_in_place(gleaner, lake):
    paths = {f"write.{kind}.path": lake.url(f"elsewhere/{kind}") for kind in ("data", "metadata")}
    before = contents(lake.churned(properties=paths))
    (lake.store.path / "db/t").mkdir(parents=True)
    store, report = expire(gleaner, lake)
    # The home, and so the trash, lies beside the metadata.
    assert (report.trash.amount.objects, len(store.trash())) == (5, 4)
    assert [key.split("/")[1] for key in report.keys & store.keys] == ["data"]

    restore(gleaner, store, ledger="db.t")

    assert contents(lake.load()) == before
    assert_all_garbage_goes(gleaner, lake)


on_java = pytest.mark.parametrize("kind", ["rest"])


class TestRest:
    @pytest.mark.parametrize("kind", ["rest", "seaweed"])
    def test_the_named_file_is_whole_until_the_pin_ends(self, gleaner, lake, kind):
        """SeaweedFS's table bucket refuses copies, so the trash stays in place."""
        table = lake.churned(properties={"write.metadata.previous-versions-max": "1"})
        before, listing = contents(table), lake.key(table.metadata_location)
        store, report = expire(gleaner, lake)
        assert (report.trash.amount.objects, report.reclaimed) == (5, NOTHING)
        assert report.keys & store.keys == (report.keys if kind == "seaweed" else set())

        restored = restore(gleaner, store, ledger="db.t")

        assert (restored["versions"], len(lake.snapshots())) == ([], 1)
        assert [file["key"] for file in restored["metadata"]] == [listing]
        overwrite(lake.load(), 3)
        touch(table)
        for _ in range(2):
            gleaner.collect(store, *HEADS_ONLY, *NO_GRACE, "--undo", "0s")
        # The file also lists the snapshot that has just expired, whose files are in a later bin.
        gleaner.start_on(store, "trash", "--empty", "--yes").wait()
        assert read_static(lake, listing) == before
        release(gleaner, store, restored)
        assert_all_garbage_goes(gleaner, lake)

    @on_java
    def test_the_named_file_is_written_again_if_it_was_deleted(self, gleaner, lake):
        table = lake.churned()
        before, listing = contents(table), lake.key(table.metadata_location)
        store, _ = expire(gleaner, lake)
        store.objects.delete(listing)

        advice = gleaner.start_on(store, "restore", "--ledger", "db.t").expect(Exit.DONE).stdout

        assert all(words in advice for words in (listing, "StaticTable", "Never register"))
        del before[table.current_snapshot().snapshot_id]
        assert read_static(lake, listing) == before

    @on_java
    def test_a_tag_that_the_commit_drops_is_named(self, gleaner, lake, proxy):
        table = lake.churned()
        first = table.snapshots()[0].snapshot_id

        def tag_first(request):
            table.manage_snapshots().create_tag(first, "late").commit()
            return proxy.forward(request)

        proxy.intercept(is_commit, tag_first, times=1)
        store, report = expire(gleaner, lake.through(proxy))

        assert "late" not in lake.load().refs()
        (warning,) = report.warnings
        assert all(words in warning for words in ("tag late", str(first), "gleaner restore"))
        restored = restore(gleaner, store, ledger="db.t")
        assert read_static(lake, restored["metadata"][0]["key"])[first] == [1]
        release(gleaner, store, restored)
        assert_all_garbage_goes(gleaner, lake)

    @on_java
    def test_a_tag_that_survives_the_commit_is_not(self, gleaner, lake, proxy):
        table = lake.churned()

        def tag_first(request):
            head = table.current_snapshot().snapshot_id
            table.manage_snapshots().create_tag(head, "late").commit()
            return proxy.forward(request)

        proxy.intercept(is_commit, tag_first, times=1)
        _, report = expire(gleaner, lake.through(proxy))

        assert (report.expired, report.warnings, "late" in lake.load().refs()) == (2, [], True)

    @pytest.mark.parametrize("kind", ["seaweed"])
    def test_vended_credentials_are_enough(self, gleaner, lake, proxy, services):
        before = contents(lake.churned())
        key, secret = next(iter(TABLE_KEYS.items()))
        config = {"config": {"s3.access-key-id": key, "s3.secret-access-key": secret}}
        proxy.intercept(is_load, lambda request: reply(200, proxy.forward(request).json | config))
        signer = {"client.access-key-id": ACCESS_KEY, "client.secret-access-key": SECRET_KEY}
        with start_proxy(services.seaweed.s3) as s3:
            store = lake.through(proxy).store.through(s3).with_options(*as_flags(signer))
            store = store.with_variables(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
            gleaner.collect(store, *HEADS_ONLY, *BRIEFLY)

            restored = restore(gleaner, store, ledger="db.t")

            assert read_static(lake, restored["metadata"][0]["key"]) == before
            release(gleaner, store, restored)
            assert_all_garbage_goes(gleaner, type(lake)(store, lake.catalog))
