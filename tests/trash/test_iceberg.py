"""What a pass over an Iceberg table puts back unasked, and what it keeps in the trash.

pyiceberg writes and reads. On disk every setting is the default, and gleaner's clock is moved.
"""

import pytest

from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit
from tests.harness.proxy import start_proxy
from tests.harness.reports import NOTHING
from tests.harness.tables import EVERYTHING
from tests.iceberg.by_hand import point_at
from tests.iceberg.conftest import kind, lake, lakes, services
from tests.iceberg.lakes import append, overwrite, rows
from tests.iceberg.test_namespaces import (
    DENIED,
    FORBIDDEN,
    closed,
    files_of,
    lend_a_dead_file,
    tables_of,
)
from tests.iceberg.trash import BRIEFLY, assert_all_garbage_goes, on_day, plant_orphan
from tests.operator.ages import sleep_until

__all__ = ["closed", "kind", "lake", "lakes", "services"]


def head(table):
    return sorted(table.scan().to_arrow()["n"].to_pylist())


def begin_append(table, value):
    """Its data file, manifest and list are written."""
    write = table.transaction()
    write.append(rows(value))
    return write


@pytest.mark.parametrize("kind", ["sqlite", "hadoop"])
def test_a_write_that_commits_two_days_after_orphan_age_is_mended(gleaner, lake):
    append(lake.create(), 1)
    orphan, write = plant_orphan(lake), begin_append(lake.load(), 2)
    assert gleaner.collect(on_day(lake, 3.01)).ledger.removed.objects == 4

    write.commit_transaction()
    with pytest.raises(FileNotFoundError):
        head(lake.load())
    report = gleaner.collect(on_day(lake, 5)).ledger

    assert (report.restored, head(lake.load())) == (3, [1, 2])
    assert orphan.removeprefix("db/t/") in lake.store.trash()
    assert_all_garbage_goes(gleaner, lake)
    assert head(lake.load()) == [1, 2]


def test_one_that_stalls_between_its_metadata_file_and_the_catalog_loses_nothing(
    gleaner, lake, monkeypatch
):
    append(lake.create(), 1)
    orphan, write_metadata = plant_orphan(lake), lake.catalog._write_metadata

    def stall(**arguments):
        write_metadata(**arguments)
        assert gleaner.collect(on_day(lake, 3.01)).keys == {orphan}

    monkeypatch.setattr(lake.catalog, "_write_metadata", stall)
    append(lake.load(), 2)

    assert head(lake.load()) == [1, 2]
    assert_all_garbage_goes(gleaner, lake)


def test_a_failed_commit_comes_back_when_the_catalog_is_pointed_at_it(gleaner, lake):
    append(table := lake.create(), 1)
    base = table.metadata_location
    append(table, 2)
    point_at(lake, base)
    append(lake.load(), 3)
    assert gleaner.collect(on_day(lake, 3.01)).ledger.removed.objects == 4

    point_at(lake, table.metadata_location)
    with pytest.raises(FileNotFoundError):
        lake.load()

    assert gleaner.collect(on_day(lake, 5)).ledger.restored == 4
    assert head(lake.load()) == [1, 2]
    assert_all_garbage_goes(gleaner, lake)


@pytest.mark.parametrize("damage", ["manifest", "property"])
def test_a_late_write_is_mended_while_another_part_cannot_be_read(gleaner, lake, damage):
    append(lake.create(), 1)
    (manifest,) = (key for key in lake.store.keys if key.endswith("-m0.avro"))
    whole, write = lake.store.objects.read(manifest), begin_append(lake.load(), 2)
    plant_orphan(lake)
    gleaner.collect(on_day(lake, 3.01))
    write.commit_transaction()
    age = "history.expire.max-snapshot-age-ms"
    if damage == "manifest":
        lake.store.objects.write(manifest, whole[:-20])
    else:
        lake.load().transaction().set_properties({age: "soon"}).commit_transaction()

    assert gleaner.collect(on_day(lake, 5), expect=Exit.DAMAGED).ledger.restored == 3

    lake.store.objects.write(manifest, whole)
    assert head(lake.load()) == [1, 2]
    lake.load().transaction().set_properties({age: "1000"}).commit_transaction()
    assert_all_garbage_goes(gleaner, lake)


def test_a_file_that_another_table_imports_once_it_is_in_the_trash_comes_back(gleaner, lake):
    owner = lake.create()
    overwrite(owner, 1)
    importing = lake.create("u").transaction()
    importing.add_files(files_of(owner))
    overwrite(owner, 2)
    gleaner.collect(on_day(lake, 6), "--table", "db.t")
    importing.commit_transaction()
    with pytest.raises(FileNotFoundError):
        head(lake.load("u"))

    # The first pass since the import comes after the trash's deadline.
    assert gleaner.collect(on_day(lake, 10)).ledgers["db.t"].restored == 1

    assert_all_garbage_goes(gleaner, lake, "t", "u")
    assert head(lake.load("u")) == [1]


@pytest.mark.parametrize("kind", ["sqlite", "hadoop"])
def test_nothing_in_the_trash_is_taken_for_a_table_or_its_files(gleaner, lake):
    overwrite(lake.churned(properties={"write.metadata.previous-versions-max": "1"}), 3)
    # The first pass's commit takes one more metadata file off the log.
    for _ in range(2):
        gleaner.collect(on_day(lake, 6))
    trash = lake.store.trash()
    assert any(key.endswith(".metadata.json") for key in trash)

    report = gleaner.collect(on_day(lake, 7), *NO_GRACE)

    assert report.ledgers.keys() == {"db.t"}
    assert (report.ledger.outcome, report.ledger.waiting) == ("clean", {})
    assert (report.ledger.warnings, lake.store.trash()) == ([], trash)
    assert_all_garbage_goes(gleaner, lake)


@pytest.mark.parametrize(("kind", "refusal"), [("rest", FORBIDDEN), ("glue", DENIED)])
@pytest.mark.parametrize("ending", ["read", "left out"])
def test_expired_files_stay_overdue_while_a_namespace_is_unread(
    gleaner, lake, closed, refusal, ending
):
    garbage = lend_a_dead_file(lake, closed)
    (orphan,) = (key for key in garbage if key.endswith("orphan.parquet"))
    options = (*HEADS_ONLY, *NO_GRACE, *BRIEFLY, "--table", lake.name())
    with start_proxy(lake.catalog_port) as proxy:
        proxy.intercept(tables_of(closed.namespace), lambda _: refusal)
        store = lake.through(proxy).store
        first = gleaner.collect(store, *options).ledger
        sleep_until(first.trash.until)

        overdue = gleaner.collect(store, *options).ledger

        assert (overdue.overdue_trash, overdue.reclaimed) == (first.trash.amount, NOTHING)
        assert overdue.waiting["unread-neighbour"].amount.objects == 1
        assert garbage <= store.keys
        assert head(closed.load()) == [1]

        if ending == "read":
            proxy.heal()
        else:
            options = (*options, "--catalog-namespace", lake.namespace)
        last = gleaner.collect(store, *options).ledger

    assert (last.overdue_trash, last.keys) == (NOTHING, {orphan})
    assert not (garbage - {orphan}) & store.keys
    if ending == "read":
        assert head(closed.load()) == [1]


@pytest.mark.parametrize("command", [["trash"], ["audit"], ["audit", "--summary"]])
def test_without_its_catalog_a_table_is_not_shown_as_empty(gleaner, lake, command):
    lake.churned()
    gleaner.collect(lake.store.with_trash(), *EVERYTHING)

    asked = gleaner.start_on(lake.store.with_variables(GLEANER_CATALOG=None), *command)

    assert "--catalog" in asked.expect(Exit.USAGE).stderr
    assert "empty" not in asked.stdout
