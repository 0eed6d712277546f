"""pypaimon writes a table, gleaner collects it, and pypaimon reads and writes it again."""

import json
import uuid
from dataclasses import replace

import pyarrow as pa
import pytest
from pypaimon.consumer.consumer import Consumer

from tests.harness.backends import Stores
from tests.harness.checksums import checksum, checksum_key, has_right_checksum
from tests.harness.gleaner import HEADS_ONLY, STOPPED, Gleaner
from tests.harness.objects import JUST_NOW, Folder
from tests.harness.servers import AZURE_ACCOUNT
from tests.harness.tables import EVERYTHING, backdate, image_of
from tests.paimon import kinds
from tests.paimon.table import Table, rows

pytestmark = pytest.mark.backends("disk")


def check_collects(gleaner: Gleaner, table: Table, contents_of=Table.contents):
    contents, sizes = contents_of(table), table.store.sizes()
    heads = {root.branch: table.snapshots(root.branch)[-1] for root in contents}
    planned = gleaner.plan(table.store, *EVERYTHING).keys

    report = gleaner.collect(table.store, *EVERYTHING).ledgers["db.t"]

    assert contents_of(table) == {
        root: rows
        for root, rows in contents.items()
        if root.kind == "tag" or int(root.name) == heads[root.branch]
    }
    assert (table.missing(), table.collectable()) == (set(), set())
    gone = sizes.keys() - table.store.keys
    assert (report.format, report.keys, planned) == ("paimon", gone, gone)
    assert report.reclaimed == (len(gone), sum(sizes[key] for key in gone))
    assert table.json("snapshot/EARLIEST") == heads["main"]
    assert gleaner.verify(table.store, "--deep").ledger.outcome == "clean"
    assert gleaner.collect(table.store, *EVERYTHING).ledger.outcome == "clean"


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_each_kind_keeps_what_it_needs_and_no_more(gleaner: Gleaner, table: Table, kind):
    kind(table)

    check_collects(gleaner, table)

    before = table.read()
    schema = table.open().new_batch_write_builder().new_write().table_pyarrow_schema
    table.append(pa.Table.from_pylist([before[0] | {"id": 999}], schema))
    assert len(table.read()) == len(before) + 1


@pytest.mark.backends("s3", "versioned")
@pytest.mark.parametrize("kind", [kinds.branched, kinds.awkward_partitions])
def test_a_bucket_is_collected_like_a_folder(gleaner: Gleaner, table: Table, kind):
    kind(table)
    check_collects(gleaner, table)


def test_a_long_manifest_keeps_just_the_files_that_later_ones_leave(gleaner: Gleaner, table: Table):
    """A mark takes 128 lines at a time. The tag and the head each have some groups of their own."""
    many = pa.table({"id": range(300), "p": range(300)})
    table.create(like=many).append(many)
    table.stage(many.take([0, 127, 128]), overwrite=True)()
    table.open().create_tag("middle")
    table.stage(many.slice(256), overwrite=True)()

    check_collects(gleaner, table)

    assert len([key for key in table.keys if key.endswith(".parquet")]) == 300 + 44


def test_stock_defaults_keep_ten_and_an_hour(gleaner: Gleaner, table: Table):
    table.create().churn(13)
    for snapshot in (1, 2, 3):
        table.edit(f"snapshot/snapshot-{snapshot}", timeMillis=1000)

    report = gleaner.collect(table.store, *STOPPED).ledger

    # Snapshot 3 is old, but was the newest until a moment ago.
    assert (table.snapshots(), set(report.waiting)) == (list(range(3, 14)), {"min-age"})


def test_flags_outrank_the_tables_own_options(gleaner: Gleaner, table: Table):
    table.create({"snapshot.num-retained.min": "2", "snapshot.num-retained.max": "4"}).churn(6)

    def kept(*flags: str) -> int:
        return gleaner.plan(table.store, *STOPPED, *flags).ledger.kept

    assert (kept(), kept("--min-age", "0s"), kept("--keep", "5")) == (4, 2, 5)
    table.set_options({"snapshot.time-retained": "1 ms"})
    assert kept() == 2


def test_an_id_is_not_freed_under_a_stalled_writer(gleaner: Gleaner, table: Table):
    table.create({"snapshot.num-retained.min": "1", "snapshot.num-retained.max": "1"}).churn()

    report = gleaner.collect(table.store).ledger

    assert (table.snapshots(), set(report.waiting)) == ([1, 2, 3], {"writer-grace"})


def test_a_consumer_holds_its_snapshots(gleaner: Gleaner, table: Table):
    consumers = table.create().churn(5).open().consumer_manager()
    consumers.reset_consumer("ahead", Consumer(6))
    consumers.reset_consumer("slow", Consumer(3))

    gleaner.collect(table.store, *EVERYTHING, "--max-keep", "1")

    assert (table.snapshots(), table.missing()) == ([3, 4, 5], set())
    explanation = gleaner.start_on(table.store, "explain", table.data_file(3)).expect(0).stdout
    assert "consumer slow" in explanation


def test_nothing_goes_at_or_above_a_lagging_latest(gleaner: Gleaner, table: Table):
    table.create().churn(5).store.objects.write(table.key("snapshot/LATEST"), b"3")

    gleaner.collect(table.store, *EVERYTHING)

    assert (table.snapshots(), table.json("snapshot/LATEST")) == ([3, 4, 5], 3)


def test_a_pin_leaves_no_gap_above_it(gleaner: Gleaner, table: Table):
    daemon = gleaner.serve(table.create().churn(5).store, "--interval", "1h")
    daemon.take("pins", ledger="db.t", branch="main", version="2")
    daemon.stop()

    gleaner.collect(table.store, *EVERYTHING)

    assert table.snapshots() == [2, 3, 4, 5]


def test_a_gap_stops_expiry_and_is_reported(gleaner: Gleaner, table: Table):
    table.create().churn(5).store.objects.delete(table.key("snapshot/snapshot-3"))

    (warning,) = gleaner.collect(table.store, *EVERYTHING).ledger.warnings

    assert (table.snapshots(), table.missing()) == ([1, 2, 4, 5], set())
    assert "gap at snapshot 3" in warning


@pytest.mark.backends("disk", "s3")
def test_an_uncommitted_write_still_commits(gleaner: Gleaner, table: Table):
    backdate(table.create().churn().store)
    commit = table.stage(rows(0))

    report = gleaner.collect(table.store, *HEADS_ONLY).ledger

    assert (report.expired, report.waiting["orphan-age"].amount.objects) == (2, 1)
    commit()
    assert len(table.read()) == 10


def test_orphans_go_and_other_files_stay(gleaner: Gleaner, table: Table):
    name = uuid.uuid4()
    orphans = [f"p=z/bucket-0/data-{name}.orc", f"snapshot/.snapshot-9.{name}.tmp"]
    others = ["p=a/_SUCCESS", "p=a/bucket-0/README"]
    others += [f"p=a/bucket-0/part-00000-{name}-c000.parquet", f"p=a/old/bucket-0/data-{name}"]
    others += [f"metadata/{name}.avro", "tag/tag-success-file/a_SUCCESS"]
    pack = f"p=a/bucket-0/{name}.managed.blob"
    table.create().churn(2)
    others.append(table.data_file(1).replace(table.folder, "backup"))
    table.store.objects.write_all({table.key(path): b"." for path in (*orphans, *others, pack)})

    gleaner.collect(table.store, *EVERYTHING)

    assert table.collectable() == set(map(table.key, others))
    assert table.key(pack) in table.keys


def test_a_table_with_no_snapshot_is_not_all_garbage(gleaner: Gleaner, table: Table):
    table.create().churn(1).store.objects.take(key for key in table.keys if "/snapshot/" in key)

    report = gleaner.collect(table.store, *EVERYTHING).ledger

    assert (report.outcome, set(report.waiting)) == ("clean", {"no-record"})


def external(uri: str) -> dict[str, str]:
    option = "data-file.external-paths"
    return {option: f"file://{uri}", f"{option}.strategy": "round-robin"}


def without_options(table: Table) -> bytes:
    return json.dumps(table.json("schema/schema-0") | {"id": 1, "options": {}}).encode()


def test_external_paths_are_never_swept(gleaner: Gleaner, table: Table):
    """One leads to a folder of its own, and one used to lead into another table."""
    host, shared = Table(table.store, "host").create().churn(), f"{table.store.url}/shared"
    guest = Table(table.store, "guest").create(external(host.uri)).churn()
    guest.store.objects.write(guest.key("schema/schema-1"), without_options(guest))
    table.create(external(shared)).churn()
    outside = {key for key in table.store.keys if key.startswith("shared/")}

    report = gleaner.collect(table.store, *EVERYTHING)

    assert {ledger.expired for ledger in report.ledgers.values()} == {2}
    assert table.read() == guest.read() == host.read() == rows(110).to_pylist()
    assert len(outside & table.store.keys) == 3


@pytest.mark.parametrize(("account", "stays"), [(AZURE_ACCOUNT, True), ("another", False)])
def test_an_external_path_in_azure_leads_only_into_its_own_account(
    gleaner: Gleaner, table: Table, stores: Stores, account: str, stays: bool
):
    container = replace(stores, backend="azure").empty()
    path = container.url.removeprefix("az://").replace("/", f"@{account}.dfs.core.windows.net/", 1)
    table.create().churn(1)
    guest = Table(table.store, "guest").create()
    guest.set_options({"data-file.external-paths": f"abfss://{path}/{table.folder}"})
    guests_file = table.key(f"p=a/bucket-0/data-{uuid.uuid4()}-0.parquet")
    container.objects.write_all(image_of(table.store) | {guests_file: b"PAR1"}, JUST_NOW)

    gleaner.collect(container, *EVERYTHING)

    assert (guests_file in container.keys) == stays


def test_store_may_be_the_table_but_not_one_of_its_branches(gleaner: Gleaner, table: Table):
    kinds.branched(table)
    itself, branch = (
        replace(table.store, objects=Folder(table.store.path / table.key(path)))
        for path in ("", "branch/branch-dev")
    )

    assert gleaner.collect(branch, *EVERYTHING).ledger.outcome == "skipped"
    assert gleaner.collect(itself, *EVERYTHING).ledgers["db.t"].expired == 6


def test_a_table_may_be_called_schema(gleaner: Gleaner, table: Table):
    Table(table.create().store, "schema").create()

    assert set(gleaner.plan(table.store).ledgers) == {"db.schema", "db.t"}


def test_a_snapshot_that_came_back_from_a_tag_may_lack_its_changelog(
    gleaner: Gleaner, table: Table
):
    kinds.changelogs(table)
    gleaner.collect(table.store, *EVERYTHING)
    table.open().rollback_to("old")

    report = gleaner.collect(table.store, *EVERYTHING).ledger

    assert (report.outcome, table.read()) == ("collected", rows(0).to_pylist())
    assert "lost its changelog" in report.warnings[0]


def test_a_table_of_another_type_is_skipped(gleaner: Gleaner, stores: Stores):
    table = Table(stores.empty()).create().churn()
    table.set_options({"type": "format-table"})
    keys = table.store.objects.sizes()

    assert gleaner.collect(table.store, *EVERYTHING).ledger.outcome == "skipped"
    assert table.store.objects.sizes() == keys


def test_undo_brings_snapshots_back_but_does_not_undo_a_rollback(gleaner: Gleaner, table: Table):
    table.create().churn(4).open().create_tag("good", 2)
    contents = table.contents()
    gleaner.collect(table.store, *EVERYTHING, "--undo", "1h")
    assert table.snapshots() == [4]
    table.open().rollback_to("good")

    gleaner.start_on(table.store, "restore", "--ledger", "db.t").wait()

    assert table.contents() == {r: contents[r] for r in contents if r.name in {"1", "2", "good"}}
    assert table.json("snapshot/EARLIEST") == 1


def test_hadoops_checksum_of_the_hint_follows_the_hint(gleaner: Gleaner, table: Table):
    kinds.overwritten(table)
    hint = table.key("snapshot/EARLIEST")
    table.store.objects.write_all({hint: b"1", checksum_key(hint): checksum(b"1")})

    gleaner.collect(table.store, *EVERYTHING)

    assert table.json("snapshot/EARLIEST") > 1
    assert has_right_checksum(table.store, hint)
