"""Clones, nested tables, and other formats' views of a table's files."""

import json
from datetime import timedelta

import pytest

from tests.delta.table import AT_ONCE, Table, as_lines, ids, removal, rows
from tests.harness.gleaner import Gleaner
from tests.harness.http import Reply
from tests.harness.proxy import everything, s3_error, start_proxy
from tests.harness.tables import EVERYTHING, backdate
from tests.iceberg.lakes import as_flags, in_sqlite
from tests.lance.datasets import Dataset

pytestmark = pytest.mark.backends("disk")


def shallow_clone(source: Table, version: int, name: str = "clone") -> Table:
    """As Spark writes one. deltalake cannot."""
    clone = Table(source.store, name)
    root = source.uri.replace("s3://", "s3a://") if source.options else f"file:{source.uri}"
    header = [{kind: source.actions(0, kind)[0]} for kind in ("protocol", "metaData")]
    adds = (add | {"path": f"{root}/{add['path']}"} for add in source.actions(version, "add"))
    clone.store.objects.write(clone.log_key(0), as_lines(*header, *({"add": it} for it in adds)))
    return clone


@pytest.mark.backends("disk", "s3")
def test_a_clone_keeps_its_sources_files(gleaner: Gleaner, table: Table):
    shallow_clone(table.create(partition_by=["p"]).write(rows(5, "a b")).churn(1), 1)

    report = gleaner.collect(table.store, *EVERYTHING)

    assert report.keys == table.files(0)
    assert "clone/ names files" in report.ledgers["t"].warnings[0]


def test_collecting_a_clone_takes_nothing_from_its_source(gleaner: Gleaner, table: Table):
    clone = shallow_clone(table.churn(1), 0)
    clone.commit(*map(removal, clone.actions(0, "add")))

    assert gleaner.collect(table.store, *EVERYTHING).ledgers["clone"].expired == 1

    assert table.read() == ids(0)


def test_a_clone_that_comes_late_gets_its_files_back(gleaner: Gleaner, table: Table):
    store = table.churn(2).store.with_trash()
    gleaner.collect(store, *AT_ONCE)
    shallow_clone(table, 0)

    assert gleaner.collect(store, *AT_ONCE).ledgers["t"].restored == 1

    assert table.read(0) == ids(0)


def test_the_files_go_some_time_after_the_clone(gleaner: Gleaner, table: Table):
    clone = shallow_clone(table.churn(2), 0)
    gleaner.collect(table.store.later(timedelta(days=8)))
    table.store.objects.take(clone.keys)

    assert not gleaner.collect(table.store.later(timedelta(days=9))).keys
    assert gleaner.collect(table.store.later(timedelta(days=17))).keys == table.files(0)


def test_a_clone_with_a_damaged_commit_keeps_what_its_others_name(gleaner: Gleaner, table: Table):
    clone = shallow_clone(table.churn(), 0)
    table.store.objects.write(clone.log_key(1), b"{")

    report = gleaner.collect(table.store, *EVERYTHING, "--table", "t").ledger

    assert report.keys == table.files(1)
    assert any("cannot be read in full" in warning for warning in report.warnings)


def is_the_clones_log(request) -> bool:
    return "/clone/_delta_log/" in request.path


def lists_the_clone(request) -> bool:
    return request.query.get("prefix") == "p/clone/"


@pytest.mark.backends("s3")
@pytest.mark.parametrize(
    ("request_for", "flags"),
    [
        (is_the_clones_log, as_flags({"vended-credentials-enabled": "false"})),
        (is_the_clones_log, ("--catalog-namespace", "db")),
        (lists_the_clone, ()),
    ],
    ids=["log", "log-and-namespace", "folder"],
)
def test_a_rest_catalog_does_not_excuse_a_clone_that_cannot_be_read(
    gleaner: Gleaner, table: Table, s3_proxy, request_for, flags
):
    """The catalog is an imitation, with one empty namespace."""
    shallow_clone(table.churn(2), 0)
    backdate(table.store, timedelta(days=8))
    s3_proxy.intercept(request_for, s3_error(403, "AccessDenied"))
    store = table.store.through(s3_proxy).with_trash()
    with start_proxy(0) as rest:
        rest.intercept(everything, lambda _: Reply(200, b'{"namespaces": [["db"]]}'))
        process = gleaner.start_on(
            store, "collect", "--json", "--table=t", "--catalog", rest.url, *flags
        )
        process.wait()

    reports = {report["ledger"]: report for report in json.loads(process.stdout)["ledgers"]}
    assert table.files(0) <= table.data
    assert "cannot be read" in " ".join(reports["t"]["warnings"])


def test_nested_tables_keep_all_their_files(gleaner: Gleaner, table: Table):
    table.churn(2)
    before = table.keys
    inner = Table(table.store, "t/backup/inner").churn(2, checkpoints=(1,))
    inner.leave("uncommitted.parquet")
    Dataset(table.store, "t/vectors.lance").churn(2)
    nested = table.keys - before

    assert gleaner.collect(table.store, *EVERYTHING).keys == table.files(0)

    assert nested < table.keys


def test_a_clone_inside_its_source_keeps_its_files(gleaner: Gleaner, table: Table):
    shallow_clone(table.churn(), 0, "t/at=yesterday")

    assert gleaner.collect(table.store, *EVERYTHING).keys == table.files(1)


def iceberg_view(table: Table, version: int, tmp_path):
    """As UniForm and XTable keep one, in the table's own folder. Its catalog is not gleaner's."""
    catalog = in_sqlite(table.store, tmp_path / "catalog.db").catalog
    catalog.create_namespace("db")
    view = catalog.create_table("db.view", rows(0).schema, location=table.uri)
    view.add_files([f"{table.store.url}/{key}" for key in table.files(version)])
    return view


def test_an_iceberg_view_that_lags_keeps_its_files(gleaner: Gleaner, table: Table, tmp_path):
    view = iceberg_view(table.churn(), 1, tmp_path)
    table.leave("metadata/partition-stats-1.parquet")

    report = gleaner.collect(table.store, *EVERYTHING).ledger

    assert (report.format, report.keys) == ("delta", table.files(0))
    assert view.scan().to_arrow()["id"].to_pylist() == ids(10)


def test_an_iceberg_view_that_cannot_be_read_keeps_every_file(gleaner, table: Table, tmp_path):
    iceberg_view(table.churn(), 1, tmp_path)
    (manifest,) = (key for key in table.keys if key.endswith("-m0.avro"))
    table.store.objects.write(manifest, b"not Avro")
    before = table.keys

    gleaner.collect(table.store, *EVERYTHING)

    assert table.keys == before


def test_a_hudi_view_keeps_every_data_file(gleaner: Gleaner, table: Table):
    table.churn().leave(".hoodie/hoodie.properties", "written-by-hudi.parquet")
    before = table.keys

    for days in (8, 20):
        report = gleaner.collect(table.store.later(timedelta(days=days))).ledger

    assert (table.keys, "Hudi" in " ".join(report.warnings)) == (before, True)
