"""Metadata files that the catalog does not know: failed commits, history, and another catalog's.

pyiceberg writes and reads through both catalogs. Unless a test says otherwise, settings are the
defaults and gleaner's clock is moved.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit
from tests.harness.tables import EVERYTHING
from tests.iceberg.by_hand import point_at
from tests.iceberg.lakes import append, contents, in_sqlite, overwrite
from tests.iceberg.test_moves import move
from tests.iceberg.trash import assert_all_garbage_goes, on_day, plant_orphan

HOUR_MS = 3_600_000
SHORT_LOG = {"write.metadata.previous-versions-max": "2"}
ENGINE_DELETES = {"write.metadata.delete-after-commit.enabled": "true"}
LOGS = {"long-log": {}, "short-log": SHORT_LOG, "engine-deletes": SHORT_LOG | ENGINE_DELETES}
each_log = pytest.mark.parametrize("properties", LOGS.values(), ids=LOGS)


@pytest.fixture
def register(lake, tmp_path):
    def register():
        second = in_sqlite(lake.store, tmp_path / "second.db")
        second.catalog.create_namespace("db")
        second.catalog.register_table("db.t", lake.load().metadata_location)
        return second

    return register


def redate(lake, hours):
    """As if the last commit had been made that much later."""
    with lake.editing() as metadata:
        metadata["last-updated-ms"] += hours * HOUR_MS


def move_far_on(lake):
    for value in range(10, 14):
        overwrite(lake.load(), value)


def fail_to_commit(lake):
    """Leaves all that a commit writes, and the catalog as it was. Gives the metadata file."""
    table = lake.load()
    base = table.metadata_location
    append(table, 99)
    point_at(lake, base)
    return lake.key(table.metadata_location)


def suspects(report):
    return [warning for warning in report.ledger.warnings if "another catalog" in warning]


def test_one_commit_of_another_catalog_stays_until_its_file_is_moved(gleaner, lake, register):
    lake.churned()
    second, orphan = register(), plant_orphan(lake)
    append(second.load(), 3)
    before, file = contents(second.load()), lake.key(second.load().metadata_location)

    for day in (4, 6, 10, 20):
        (warning,) = suspects(gleaner.collect(on_day(lake, day)))
        assert contents(second.load()) == before
    assert (file in warning, "move it out" in warning) == (True, True)
    assert (len(lake.snapshots()), orphan in lake.store.keys) == (1, False)
    explained = gleaner.start_on(lake.store, "explain", file).expect(Exit.DONE).stdout
    assert "another catalog's commit" in explained

    lake.store.objects.delete(file)
    assert_all_garbage_goes(gleaner, lake)


@each_log
@pytest.mark.parametrize("commits", ["one", "two", "no-snapshot"])
def test_they_stay_after_the_first_catalog_has_moved_far_on(
    gleaner, lake, register, properties, commits
):
    lake.churned(properties=properties)
    second = register()
    if commits == "no-snapshot":
        second.load().transaction().set_properties(owner="second").commit_transaction()
    else:
        append(second.load(), 3)
    if commits == "two":
        append(second.load(), 4)
    else:
        redate(second, 2)
    before = contents(second.load())
    move_far_on(lake)

    for day in (4, 6, 10, 20, 30):
        assert len(suspects(gleaner.collect(on_day(lake, day)))) == 1
        assert contents(second.load()) == before
    assert list(contents(lake.load()).values()) == [[13]]
    # The one more is the first catalog's own file of that number.
    others = lake.store.keys - lake.reachable() - second.reachable()
    assert (len(others) <= 1, all(key.endswith(".json") for key in others)) == (True, True)


def test_so_do_they_where_metadata_lies_outside_the_location(gleaner, lake, register):
    lake.churned(properties={"write.metadata.path": lake.url("pool")})
    append((second := register()).load(), 3)
    before = contents(second.load())
    assert gleaner.collect(on_day(lake, 6)).ledger.expired == 2
    assert contents(second.load()) == before


def test_and_in_a_location_that_the_first_catalogs_table_has_left(gleaner, lake, register):
    lake.churned()
    append((second := register()).load(), 3)
    redate(second, 2)
    before = contents(second.load())
    overwrite(move(lake), 4)
    for day in (6, 10, 20):
        gleaner.collect(on_day(lake, day))
    assert (contents(second.load()), len(lake.snapshots())) == (before, 1)


@pytest.mark.parametrize("first", ["gleaner", "the second catalog"])
def test_gleaners_own_commit_does_not_make_it_a_failed_one(gleaner, lake, register, first):
    lake.churned()
    second = register()
    if first == "gleaner":
        assert gleaner.collect(lake.store, *EVERYTHING).ledger.expired == 2
    head = append(second.load(), 3)
    for _ in range(3):
        gleaner.collect(lake.store, *EVERYTHING)
    assert len(lake.snapshots()) == 1
    assert sorted(second.load().scan(snapshot_id=head).to_arrow()["n"].to_pylist()) == [2, 3]


def test_each_of_two_catalogs_can_be_collected(gleaner, lake, register):
    lake.churned()
    append((second := register()).load(), 3)
    gleaner.collect(on_day(lake, 6))
    for day in (7, 11, 20):
        for each in (second, lake):
            gleaner.collect(on_day(each, day))
    assert [list(contents(each.load()).values()) for each in (lake, second)] == [[[2]], [[2, 3]]]
    assert lake.store.keys == lake.reachable() | second.reachable()


@pytest.mark.parametrize("kind", ["rest"])
def test_on_rest_a_commit_waits_until_it_cannot_be_taken_for_the_winner(gleaner, lake, register):
    lake.churned()
    append((second := register()).load(), 3)
    before = contents(second.load())

    report = gleaner.collect(lake.store, *HEADS_ONLY, expect=Exit.BUSY).ledger
    assert ("--writer-grace" in report.reason, len(lake.snapshots())) == (True, 3)

    for _ in range(2):
        gleaner.collect(lake.store, *HEADS_ONLY, *NO_GRACE)
    assert (contents(second.load()), len(lake.snapshots())) == (before, 1)


@each_log
def test_a_commit_that_lost_a_race_is_an_ordinary_orphan(gleaner, lake, properties):
    lake.churned(properties=properties)
    failed = fail_to_commit(lake)
    move_far_on(lake)

    young = gleaner.collect(on_day(lake, 2))
    assert (failed in lake.store.keys, suspects(young)) == (True, [])
    assert failed in gleaner.collect(on_day(lake, 4)).keys
    assert_all_garbage_goes(gleaner, lake)


def test_writer_grace_says_how_near_the_winner_must_be(gleaner, lake):
    lake.churned()
    failed = fail_to_commit(lake)
    append(lake.load(), 3)
    redate(lake, 2)
    assert failed not in gleaner.collect(on_day(lake, 4)).keys
    assert failed in gleaner.collect(on_day(lake, 4), "--writer-grace", "3h").keys


def test_a_file_that_gleaner_wrote_and_could_not_commit_is_an_orphan(gleaner, lake):
    lake.churned()
    before = lake.store.keys
    refuse = (
        "CREATE TRIGGER no BEFORE UPDATE ON iceberg_tables BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    with closing(sqlite3.connect(lake.catalog.engine.url.database)) as database:
        database.execute(refuse)
        gleaner.start_on(lake.store, "collect", *EVERYTHING).wait()
        database.execute("DROP TRIGGER no")
    assert (len(lake.store.keys - before), len(lake.snapshots())) == (1, 3)
    assert_all_garbage_goes(gleaner, lake)


@pytest.mark.parametrize("last", ["append", "properties"])
def test_history_beyond_a_gap_is_no_other_catalog(gleaner, lake, last):
    """The engine deletes only the files that drop off the log after it has been told to."""
    table = lake.churned(properties=SHORT_LOG)
    if last == "properties":
        table.transaction().set_properties(owner="first").commit_transaction()
    append(table, 3)
    append(table, 4)
    table.transaction().set_properties(ENGINE_DELETES).commit_transaction()
    move_far_on(lake)
    assert not suspects(gleaner.collect(on_day(lake, 4)))
    assert_all_garbage_goes(gleaner, lake)


def test_nor_is_a_file_that_a_writer_left_out_of_the_log(gleaner, lake):
    """As ClickHouse does, which logs each file in itself."""
    table = lake.churned()
    for value in (3, 4):
        append(table, value)
        with lake.editing() as metadata:
            metadata["metadata-log"][-1]["metadata-file"] = table.metadata_location
    assert not suspects(gleaner.collect(on_day(lake, 6)))
    assert_all_garbage_goes(gleaner, lake)


def test_nothing_goes_while_such_a_commit_cannot_be_read(gleaner, lake, register):
    lake.churned()
    append((second := register()).load(), 3)
    Path(lake.store.path, lake.key(second.load().current_snapshot().manifest_list)).write_text("x")
    before = lake.store.keys
    report = gleaner.collect(on_day(lake, 6), expect=Exit.DAMAGED).ledger
    assert ("another catalog" in report.reason, lake.store.keys) == (True, before)


def test_a_second_catalog_that_moves_the_table_keeps_what_it_names(gleaner, lake, register):
    lake.churned()
    second = register()
    move(second, "db/elsewhere")
    append(second.load(), 3)
    before = contents(second.load())
    move_far_on(lake)

    for day in (6, 10, 20):
        gleaner.collect(on_day(lake, day))

    assert (contents(second.load()), len(lake.snapshots())) == (before, 1)
