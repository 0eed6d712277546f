"""Format versions, kinds of file, and what a rewrite keeps and removes."""

import gzip
import json
from datetime import timedelta

import pytest
from pyiceberg.types import StringType

from tests.daemon.large_tables import enlarge, report_after
from tests.harness.gleaner import OFTEN, STOPPED, Exit
from tests.harness.tables import EVERYTHING
from tests.iceberg import by_hand
from tests.iceberg.lakes import append, contents, overwrite, rows

CLEAN = "--clean-metadata"


def ids_in(lake):
    table = lake.load()
    return set(table.schemas()), set(table.specs())


def evolve(table, column):
    with table.update_schema() as update:
        update.add_column(column, StringType())
    with table.update_spec() as update:
        update.add_identity("k" if table.spec().is_unpartitioned() else "n")


def test_version_1_keeps_its_tags_and_may_list_manifests_inline(gleaner, lake):
    table = lake.churned(properties={"format-version": "1"})
    first, _, head = (snapshot.snapshot_id for snapshot in table.snapshots())
    table.manage_snapshots().create_tag(first, "v1").commit()
    named = lake.named_by(lake.metadata()["snapshots"][0])
    with lake.editing() as metadata:
        original = dict(metadata["snapshots"][0])
        listed = lake.records(metadata["snapshots"][0].pop("manifest-list"))
        metadata["snapshots"][0]["manifests"] = [entry["manifest_path"] for entry in listed]
    unused_list = lake.store.objects.take([lake.key(original["manifest-list"])])

    assert gleaner.collect(lake.store, *EVERYTHING).ledger.expired == 1
    assert named - unused_list.keys() <= lake.store.keys
    # pyiceberg cannot load inline manifests, so the list is put back for it.
    newest = max(lake.store.path.glob("db/t/metadata/*.json"))
    metadata = json.loads(newest.read_text())
    metadata["snapshots"][0] = original
    newest.write_text(json.dumps(metadata))
    lake.store.objects.write_all(unused_list)
    assert contents(lake.load()) == {first: [1], head: [2]}
    assert lake.store.keys == lake.reachable()


@pytest.mark.parametrize("version", [2, 3])
def test_delete_files_and_vectors_go_with_their_last_snapshot(gleaner, lake, version):
    table = lake.create()
    append(table, 1, 2)
    append(table, 3, 4)
    dead = by_hand.delete_first_rows(lake, as_vectors=version == 3)
    with lake.editing() as metadata:
        # As a compaction would, the next snapshot starts afresh.
        del metadata["current-snapshot-id"], metadata["refs"]["main"]
    append(lake.load(), 5, 6)
    head = append(lake.load(), 7, 8)
    live = by_hand.delete_first_rows(lake, as_vectors=version == 3)
    with lake.editing() as metadata:
        metadata |= {"format-version": 3, "next-row-id": 8} if version == 3 else {}

    assert dead in gleaner.collect(lake.store, *EVERYTHING).keys
    assert live in lake.store.keys
    assert contents(lake.load()) == {head: [6, 8]}
    assert lake.store.keys == lake.reachable()
    gleaner.verify(lake.store, "--deep")


def test_older_statistics_go_with_their_snapshot_and_the_newest_outlive_it(gleaner, lake):
    first, middle, _ = (snapshot.snapshot_id for snapshot in lake.churned().snapshots())
    dead, newest = by_hand.add_statistics(lake, first), by_hand.add_statistics(lake, middle)
    assert dead <= gleaner.collect(lake.store, *EVERYTHING).keys
    append(lake.load(), 3)
    gleaner.collect(lake.store, *EVERYTHING)
    assert [entry.snapshot_id for entry in lake.load().metadata.statistics] == [middle]
    assert list(contents(lake.load()).values()) == [[2, 3]]
    assert newest <= lake.store.keys == lake.reachable()

    newer = by_hand.add_statistics(lake, *lake.snapshots())
    upkeep = gleaner.start_on(lake.store, "plan", "--json").expect(0).stdout
    assert json.loads(upkeep)["ledgers"][0]["upkeep"] == [f"statistics of snapshot {middle}"]
    for _ in range(2):
        gleaner.collect(lake.store, *EVERYTHING)
    assert not newest & lake.store.keys
    assert newer <= lake.store.keys == lake.reachable()


def test_verify_reports_a_missing_statistics_file_and_passes_go_on(gleaner, lake):
    lost = min(by_hand.add_statistics(lake, lake.churned().current_snapshot().snapshot_id))
    gleaner.verify(lake.store)
    lake.store.objects.delete(lost)
    assert lost in gleaner.verify(lake.store, expect=Exit.DAMAGED).ledger.reason
    assert gleaner.collect(lake.store, *EVERYTHING).ledger.expired == 2


@pytest.mark.parametrize("codec", ["null", "snappy", "zstandard"])
def test_manifests_are_read_in_each_codec(gleaner, lake, codec):
    lake.churned()
    by_hand.respell_data_files(lake, str, codec=codec)
    gleaner.collect(lake.store, *EVERYTHING)
    assert lake.store.keys == lake.reachable()


def test_a_rewrite_changes_only_what_it_must(gleaner, lake):
    table = lake.churned(properties={"write.metadata.compression-codec": "gzip"})
    with lake.editing() as before:
        before["from-the-future"] = {"big": 2**70, "list": [None]}
        before["snapshots"][-1]["new-field"] = True
        before["refs"]["main"]["new-field"] = 1
    file = lake.store.path / lake.key(table.metadata_location)
    file.write_bytes(gzip.compress(file.read_bytes()))

    gleaner.collect(lake.store, *EVERYTHING)
    name, after = lake.load().metadata_location.rpartition("/")[2], lake.metadata()
    assert (name[:6], name.partition(".")[2]) == ("00003-", "gz.metadata.json")
    assert after["last-updated-ms"] > before["last-updated-ms"]
    logged = {"metadata-file": table.metadata_location, "timestamp-ms": before["last-updated-ms"]}
    assert after == before | {
        "snapshots": before["snapshots"][-1:],
        "snapshot-log": before["snapshot-log"][-1:],
        "metadata-log": [*before["metadata-log"], logged],
        "last-updated-ms": after["last-updated-ms"],
    }


def test_schemas_and_specs_go_only_when_asked_and_when_unused(gleaner, lake):
    table = lake.create()
    overwrite(table, 1)
    evolve(table, "c")
    overwrite(table, 2)
    append(table, 3)
    evolve(table, "d")
    gleaner.collect(lake.store, *EVERYTHING)
    assert ids_in(lake) == ({0, 1, 2}, {0, 1, 2})
    before = lake.metadata()

    planned = gleaner.start_on(lake.store, "plan", "--json", CLEAN, *STOPPED).expect(0)
    assert json.loads(planned.stdout)["ledgers"][0]["upkeep"] == ["schema 0", "partition spec 0"]
    report = gleaner.collect(lake.store, CLEAN, *STOPPED).ledger
    assert (report.outcome, report.expired) == ("collected", 0)
    assert ids_in(lake) == ({1, 2}, {1, 2})
    for field in ("last-column-id", "last-partition-id", "sort-orders"):
        assert lake.metadata()[field] == before[field]
    assert gleaner.collect(lake.store, CLEAN).ledger.outcome == "clean"
    head = append(lake.load(), 4)
    assert contents(lake.load())[head] == [2, 3, 4]


def test_a_spec_and_a_schema_stay_while_a_write_begun_under_them_may_commit(gleaner, lake):
    write = lake.create().transaction()
    write.append(rows(1))
    evolve(lake.load(), "c")

    report = gleaner.collect(lake.store.later(timedelta(days=2)), CLEAN).ledger
    write.commit_transaction()

    assert list(contents(lake.load()).values()) == [[1]]
    assert ids_in(lake) == ({0, 1}, {0, 1})
    assert any("schema 0, partition spec 0" in warning for warning in report.warnings)


def test_the_wait_for_a_spec_runs_from_when_it_was_last_the_default(gleaner, lake):
    table = lake.create()
    evolve(table, "c")
    evolve(table, "d")
    append(table, 1)
    # The first change was four days ago, and the second just now.
    with lake.editing() as metadata:
        for entry in metadata["metadata-log"][:3]:
            entry["timestamp-ms"] -= 4 * 86_400_000

    gleaner.collect(lake.store, CLEAN)
    assert ids_in(lake) == ({1, 2}, {1, 2})
    gleaner.collect(lake.store.later(timedelta(days=4)), CLEAN)
    assert ids_in(lake) == ({2}, {2})


@pytest.mark.parametrize(("commits", "left"), [(1, {1}), (2, {0, 1})])
def test_a_short_log_lets_a_spec_go_only_if_passes_have_seen_all_of_it(
    gleaner, lake, commits, left
):
    table = lake.create(properties={"write.metadata.previous-versions-max": "1"})
    evolve(table, "c")
    for day, ids in [(0, {0, 1}), (2, {0, 1}), (4, left)]:
        for value in range(commits):
            append(lake.load(), value)
        gleaner.collect(lake.store.later(timedelta(days=day)), CLEAN)
        assert ids_in(lake) == (ids, ids)


def test_a_kept_snapshot_without_a_schema_id_keeps_every_schema(gleaner, lake):
    table = lake.create()
    evolve(table, "c")
    append(table, 1)
    with lake.editing() as metadata:
        del metadata["snapshots"][0]["schema-id"]
    gleaner.collect(lake.store, CLEAN, *STOPPED)
    assert ids_in(lake) == ({0, 1}, {1})


def test_a_large_table_is_listed_after_each_commit_while_a_spec_waits(gleaner, lake):
    table = lake.create()
    evolve(table, "c")
    append(table, 1)
    enlarge(lake.store, f"{lake.key(table.location())}/data")
    daemon = gleaner.serve(lake.store, CLEAN, *OFTEN)

    assert "listed_at" not in report_after(daemon, lambda: append(lake.load(), 2))
