"""`--table` in a large store: the other tables are read only if something could go."""

import pytest

from tests.cloud.idle_tables import FORMATS, idle_tables
from tests.harness.gleaner import RARELY
from tests.harness.tables import AGES_AGO, EVERYTHING, filled
from tests.iceberg.lakes import Lake, contents, in_sqlite

pytestmark = pytest.mark.backends("s3")

OTHERS = 17
"""The fewest that a command leaves unread."""


def targets(proxy) -> list[str]:
    return [request.path + request.query.get("prefix", "") for request in proxy.requests]


@pytest.fixture
def lake(stores, tmp_path) -> Lake:
    lake = in_sqlite(stores.empty(), tmp_path / "catalog.db")
    lake.catalog.create_namespace("db")
    for number in range(OTHERS):
        lake.create(f"u{number}")
    return lake


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("command", ["plan", "collect"])
def test_a_table_with_nothing_to_remove_is_read_alone(gleaner, stores, s3_proxy, format, command):
    store = stores.empty()
    tables = idle_tables(format, store.url)
    filled(store, dict(tables.all_files(OTHERS + 1)))
    name = min(gleaner.plan(store).ledgers)

    report = getattr(gleaner, command)(store.through(s3_proxy), "--table", name)

    assert report.ledgers[name].outcome == "clean"
    assert any(tables.folder(0) in target for target in targets(s3_proxy))
    assert not any(tables.folder(1) in target for target in targets(s3_proxy))


def test_other_databases_are_not_listed(gleaner, stores, s3_proxy):
    store = stores.empty()
    filled(store, dict(idle_tables("paimon", store.url).all_files(1)))
    filled(store, {f"u{number}.db/notes.txt": b"" for number in range(OTHERS)})

    report = gleaner.collect(store.through(s3_proxy), "--table", "db.t00000")

    assert report.ledger.outcome == "clean"
    assert not any("/u1.db/" in target for target in targets(s3_proxy))


def test_a_catalogs_other_tables_are_not_loaded(gleaner, lake, s3_proxy):
    lake.create()

    report = gleaner.collect(lake.store.through(s3_proxy), "--table", "db.t")

    assert report.ledger.outcome == "clean"
    assert not any("/db/u" in target for target in targets(s3_proxy))


def test_a_removal_knows_of_every_neighbour(gleaner, lake):
    lake.churned()
    lake.churned("other", location=lake.url("db/t"))
    unpublished = "db/t/data/unpublished.parquet"
    lake.store.objects.write_all({unpublished: b"x"}, AGES_AGO)

    report = gleaner.collect(lake.store, *EVERYTHING, "--table", "db.t").ledger

    assert report.expired == 2
    assert any("overlaps a folder of table db.other" in it for it in report.warnings)
    assert unpublished in lake.store.keys
    assert list(contents(lake.load("other")).values()) == [[1], [], [2]]


def test_a_table_that_is_registered_twice_is_still_refused(gleaner, lake):
    lake.catalog.register_table("db.other", lake.churned().metadata_location)

    report = gleaner.collect(lake.store, *EVERYTHING, "--table", "db.t").ledger

    assert report.outcome == "skipped"
    assert len(lake.snapshots()) == 3


def test_both_tables_of_one_name_are_collected(gleaner, lake):
    lake.create("t00000")
    image = dict(idle_tables("paimon", lake.store.url).all_files(1))
    filled(lake.store, {f"warehouse/{key}": data for key, data in image.items()})
    filled(lake.store, {f"u{number}/notes.txt": b"" for number in range(OTHERS)})

    report = gleaner.collect(lake.store, "--table", "db.t00000")

    assert set(report.ledgers) == {"db.t00000@iceberg", "db.t00000@paimon"}


def test_a_table_under_a_folder_that_its_name_does_not_show_is_found(gleaner, stores):
    store = stores.empty()
    image = dict(idle_tables("paimon", store.url).all_files(1))
    filled(store, {f"warehouse/{key}": data for key, data in image.items()})
    filled(store, {f"u{number}/notes.txt": b"" for number in range(OTHERS)})

    assert gleaner.plan(store, "--table", "db.t00000@paimon").ledger.outcome == "clean"
    assert "of the store's 1 tables" in gleaner.refusal(store, "--table", "db.t1")


@pytest.mark.parametrize("format", FORMATS)
def test_a_daemons_pass_after_a_commit_reads_no_other_table(gleaner, stores, s3_proxy, format):
    store = stores.empty()
    tables = idle_tables(format, store.url)
    filled(store, dict(tables.all_files(2)))
    name = min(gleaner.plan(store).ledgers)
    daemon = gleaner.serve(store.through(s3_proxy), *RARELY)
    daemon.wait_for_metric("gleaner_passes_total", 2, outcome="clean")
    store.objects.write_all(tables.files(0, tables.commit))
    s3_proxy.requests.clear()

    assert daemon.run_pass(ledger=name).outcome == "clean"

    assert all(tables.folder(0) in target for target in targets(s3_proxy))
