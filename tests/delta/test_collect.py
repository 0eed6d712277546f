"""Which data files go, and when."""

import json
import os
import time
from datetime import timedelta

import pyarrow as pa
import pytest

from tests.delta import by_hand
from tests.delta.table import AT_ONCE, FILE_RETENTION, LOG, Table, as_lines, ids, removal, rows
from tests.harness.gleaner import HEADS_ONLY, STOPPED, Exit, Gleaner
from tests.harness.proxy import Proxy
from tests.harness.tables import EVERYTHING, backdate
from tests.operator.commands import explain

pytestmark = pytest.mark.backends("disk")

KEEPING_THREE = ("--keep", "3", "--min-age", "0s", *STOPPED)


def days(count: int) -> timedelta:
    return timedelta(days=count)


@pytest.mark.backends("disk", "s3", "versioned")
def test_only_the_heads_files_and_the_log_stay(gleaner: Gleaner, table: Table):
    table.create(partition_by=["p"]).write(rows(5, "12:30 +é%")).write(rows(10, "b"))
    table.open().delete("id = 1 or id = 6")
    table.write(rows(15, "b")).open().optimize.compact()
    contents, log, dead = table.read(), table.log, table.data - table.files()

    planned = gleaner.plan(table.store, *AT_ONCE)
    report = gleaner.collect(table.store, *AT_ONCE).ledgers["t"]

    assert (len(dead), planned.keys, report.keys) == (4, dead, dead)
    assert (report.format, report.kept, report.expired) == ("delta", 1, 5)
    assert (table.data, table.log, table.read()) == (table.files(), log, contents)
    again = gleaner.collect(table.store, *AT_ONCE).ledger
    assert (again.outcome, again.expired, again.warnings) == ("clean", 0, [])
    gleaner.verify(table.store, "--deep")


def test_store_can_be_the_table_itself(gleaner: Gleaner, table: Table):
    table.churn()

    collect = gleaner.start("collect", table.uri, "--json", "--format", "delta", *AT_ONCE)

    assert json.loads(collect.expect(Exit.DONE).stdout)["ledgers"][0]["ledger"] == "t"
    assert table.data == table.files()
    assert gleaner.collect(table.store, *AT_ONCE).ledger.outcome == "clean"


def test_a_kept_version_has_the_files_that_it_shares_with_later_ones(gleaner, table: Table):
    table.churn(2).write(rows(100)).write(rows(200)).churn(1)

    assert gleaner.collect(table.store, *KEEPING_THREE).keys == table.files(0)

    assert table.read(2) == ids(10) + ids(100)


@pytest.mark.parametrize(
    ("retention", "age"), [(None, 7), ("INTERVAL 1 week 7 days", 14), ("48 hours", 2)]
)
def test_the_tables_own_retention_applies(gleaner: Gleaner, table: Table, retention, age: int):
    table.churn(2).set_properties({FILE_RETENTION: retention} if retention else {})

    early = gleaner.collect(table.store.later(days(age - 1))).ledger
    late = gleaner.collect(table.store.later(days(age + 1))).ledger

    assert (early.keys, early.waiting["min-age"].amount.objects) == (set(), 1)
    assert late.keys == table.files(0)


def test_a_version_waits_for_a_restore_that_may_be_running(gleaner: Gleaner, table: Table):
    report = gleaner.collect(table.churn(2).store, *HEADS_ONLY).ledger

    assert (report.keys, report.waiting.keys()) == (set(), {"writer-grace"})


def test_a_files_age_says_nothing_of_when_its_version_was_superseded(gleaner, table: Table):
    backdate(table.churn(1).store)

    assert not gleaner.collect(table.churn(1).store.later(days(1))).keys


@pytest.mark.parametrize(("is_enabled", "goes"), [("true", True), ("false", False)])
def test_in_commit_timestamps_date_a_copy(gleaner: Gleaner, table: Table, is_enabled, goes):
    table.churn(1).set_properties({"delta.enableInCommitTimestamps": is_enabled})
    backdate(table.store)
    last_month = int((time.time() - days(20).total_seconds()) * 1000)
    (add,) = table.actions(0, "add")
    table.commit({"commitInfo": {"inCommitTimestamp": last_month}}, removal(add))

    assert bool(gleaner.collect(table.store.later(days(1))).keys) == goes


def test_a_file_that_a_restore_adds_again_stays(gleaner: Gleaner, table: Table):
    table.churn().open().restore(0)

    gleaner.collect(table.store, *EVERYTHING)

    assert (table.read(), table.data) == (ids(0), table.files())


def test_the_change_feed_holds_from_the_second_kept_version(gleaner: Gleaner, table: Table):
    table.create({"delta.enableChangeDataFeed": "true"})
    for id in range(4):
        table.open().update({"p": "'changed'"}, predicate=f"id = {id}")
    table.open().create_checkpoint()

    def feed() -> list[dict]:
        changes = pa.table(table.open().load_cdf(starting_version=3).read_all())
        return sorted(changes.select(["id", "_change_type"]).to_pylist(), key=str)

    changes = feed()

    gleaner.collect(table.store, *KEEPING_THREE)

    assert (len(changes), feed()) == (4, changes)
    left = {key for key in table.data if "_change_data" in key}
    assert left == {table.key(cdc["path"]) for n in (2, 3, 4) for cdc in table.actions(n, "cdc")}


def test_column_mapping_puts_files_in_folders_of_any_name(gleaner: Gleaner, table: Table):
    table.create({"delta.columnMapping.mode": "name"}, partition_by=["p"]).churn(2)

    assert len(gleaner.collect(table.store, *EVERYTHING).keys) == 2

    assert (table.read(), table.data) == (ids(20), table.files())


@pytest.mark.parametrize("spelling", ["{uri}/{}", "file://{uri}/{}", "file:{uri}/{}", "./{}"])
def test_a_file_is_found_under_any_spelling(gleaner: Gleaner, table: Table, spelling: str):
    table.churn(2)
    live, (dead,), (add,) = table.files(1), table.actions(0, "add"), table.actions(1, "add")
    respelt = [it | {"path": spelling.format(it["path"], uri=table.uri)} for it in (dead, add)]
    table.commit(removal(add), *({"add": it} for it in respelt)).commit(removal(respelt[0]))

    gleaner.collect(table.store, *EVERYTHING)

    assert table.data == live


def test_a_path_through_a_link_keeps_its_file(gleaner: Gleaner, table: Table, tmp_path):
    (add,), live = table.churn(1).actions(0, "add"), table.files()
    (tmp_path / "link").symlink_to(table.uri)
    table.commit(removal(add), {"add": add | {"path": f"file://{tmp_path}/link/{add['path']}"}})

    gleaner.collect(table.store, *EVERYTHING)

    assert table.data == live


def test_a_remove_in_another_spelling_leaves_the_file_to_readers(gleaner: Gleaner, table: Table):
    (add,) = table.create(partition_by=["p"]).actions(0, "add")
    table.commit(removal(add, path=add["path"].replace("=", "%3D")))

    gleaner.collect(table.store, *EVERYTHING)

    assert table.read() == ids(0)


KINDS_OF_CHECKPOINT = {
    "classic": lambda *_: None,
    "parts": by_hand.split,
    "sidecar": by_hand.with_a_sidecar,
    "zstd": lambda *it: by_hand.rewrite(*it, compression="zstd", row_group_size=2),
    "gzip": lambda *it: by_hand.rewrite(*it, compression="gzip", data_page_version="2.0"),
    "lz4": lambda *it: by_hand.rewrite(*it, compression="lz4", use_compliant_nested_type=False),
}


@pytest.mark.parametrize("reshape", KINDS_OF_CHECKPOINT.values(), ids=KINDS_OF_CHECKPOINT)
def test_a_log_can_start_at_any_kind_of_checkpoint(gleaner: Gleaner, table: Table, reshape):
    table.create({FILE_RETENTION: "interval 20 days"}).churn(1).write(rows(100))
    table.open().create_checkpoint()
    table.write(rows(200))
    dead = table.files(0)
    reshape(table, 2)
    by_hand.trim(table, below=2)
    log = table.log

    # Only the checkpoint has the table's retention, and the tombstone of the dead file.
    assert gleaner.collect(table.store.later(days(19))).ledger.waiting.keys() == {"min-age"}
    assert gleaner.collect(table.store.later(days(21))).keys == dead
    assert (table.read(), table.log) == (ids(10) + ids(100) + ids(200), log)


@pytest.mark.backends("s3", "versioned")
def test_a_bucket_lists_many_files_in_ranges(gleaner, table: Table, s3_proxy: Proxy):
    table.create(partition_by=["p"])
    (add,) = table.actions(0, "add")
    adds = [add | {"path": f"p={n % 7}/{n}.parquet"} for n in range(2_000)]
    table.store.objects.write_all({table.key(it["path"]): b"rows" for it in adds})
    table.commit(*({"add": it} for it in adds)).commit(*map(removal, adds[::50]))

    report = gleaner.collect(table.store.behind(s3_proxy), *AT_ONCE)

    assert report.keys == {table.key(it["path"]) for it in adds[::50]}
    scans = [it.query for it in s3_proxy.requests if it.query.get("prefix", "").endswith("/t/")]
    assert len({it.get("start-after") or it.get("key-marker") for it in scans} - {None}) >= 2


@pytest.mark.backends("disk", "s3")
def test_large_files_of_the_log_are_read_in_part(gleaner, table: Table, s3_proxy: Proxy):
    """Statistics make up most of both."""
    table.churn(1)
    (add,) = table.actions(0, "add")
    contents = table.store.objects.read(table.key(add["path"]))
    copies = [
        add | {"path": f"{n}.parquet", "tags": {"noise": os.urandom(500_000).hex()}}
        for n in range(12)
    ]
    table.store.objects.write_all({table.key(copy["path"]): contents for copy in copies})
    table.commit(removal(add), *({"add": copy} for copy in copies))
    assert gleaner.plan(table.store, *EVERYTHING).keys == table.files(0)
    table.open().create_checkpoint()
    dead = table.files(0)
    by_hand.trim(table, below=2)

    assert gleaner.collect(table.store.behind(s3_proxy), *EVERYTHING).keys == dead

    reads = [r for r in s3_proxy.requests if r.path.endswith("checkpoint.parquet")]
    ranges = (map(int, r.headers["range"].removeprefix("bytes=").split("-")) for r in reads)
    assert sum(last - first for first, last in ranges) < 1_000_000
    assert len(table.read()) == 5 * len(copies)


def test_orphans_go_at_their_age_and_foreign_files_never(gleaner: Gleaner, table: Table):
    table.churn(1)
    orphans = table.leave(
        "part-0.snappy.parquet",
        "_p=1/part-1.parquet",
        "_change_data/p=1/cdc-0.parquet",
        "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin",
        "20240102_030405_00006_abcde_d2c639aa-8816-431a-aaf6-d3fe2512ff61",
        f"{LOG}/_sidecars/unnamed.parquet",
        ".gone.parquet.crc",
    )
    (live,) = table.files()
    foreign = table.leave(
        "README.md",
        "_checkpoints/0.parquet",
        ".hidden/0.parquet",
        "_0.parquet",
        f".{live.removeprefix('t/')}.crc",
        f"{LOG}/notes.parquet",
        f"{LOG}/_staged_commits/{0:020}.json",
    )

    assert not gleaner.collect(table.store.later(days(6))).keys
    assert gleaner.collect(table.store.later(days(8))).keys == orphans

    assert foreign < table.keys
    assert not (table.store.path / "t/_p=1").exists()
    assert explain(gleaner, table.store, "t/README.md")["state"] == "foreign"


def test_a_longer_retention_is_also_the_orphan_age(gleaner: Gleaner, table: Table):
    orphans = table.create({FILE_RETENTION: "interval 2 weeks"}).leave("part-0.parquet")

    assert not gleaner.plan(table.store.later(days(13))).keys
    assert gleaner.plan(table.store.later(days(13)), "--orphan-age", "12d").keys == orphans
    assert gleaner.plan(table.store.later(days(15))).keys == orphans


def test_a_commit_that_dynamodb_may_have_accepted_keeps_its_files(gleaner, table: Table):
    (add,) = table.churn(1).actions(0, "add")
    published, _ = table.leave("0.parquet"), table.leave("1.parquet")
    for version in (0, 1):
        staged = table.key(f"{LOG}/.tmp/{version:020}.json.a-uuid")
        table.store.objects.write(staged, as_lines({"add": add | {"path": f"{version}.parquet"}}))

    assert gleaner.collect(table.store, *EVERYTHING).keys == published


def test_explain_says_what_keeps_each_file(gleaner: Gleaner, table: Table):
    table.churn(2)

    def about(keys: set[str], *options: str) -> tuple:
        answer = explain(gleaner, table.store, min(keys), *options)
        return answer["state"], answer["reason"], answer["version"]

    assert about(table.files(1)) == ("live", "head", "1")
    assert about(table.files(0)) == ("waiting", "min-age", "0")
    assert about(table.files(0), *AT_ONCE) == ("garbage", None, "0")
    assert "logRetentionDuration" in explain(gleaner, table.store, table.log_key(0))["detail"]
    gleaner.collect(table.store, *AT_ONCE)
    assert about(table.files(0)) == ("reclaimed", None, "0")


def test_a_table_that_is_made_anew_inherits_no_floor(gleaner: Gleaner, table: Table):
    backdate(table.churn(4).store)
    gleaner.collect(table.store, *EVERYTHING)
    table.store.objects.take(table.keys)

    report = gleaner.collect(table.churn(2).store, "--writers", "stopped").ledger

    assert (report.kept, table.read(0)) == (2, ids(0))
