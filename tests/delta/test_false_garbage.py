"""Logs that were left behind, other mounts, and checkpoints that only seem sound."""

import io
from datetime import timedelta
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import convert_to_deltalake, write_deltalake
from deltalake.exceptions import DeltaError

from tests.delta import by_hand
from tests.delta.table import AT_ONCE, HINT, Table, as_lines, ids, rows
from tests.harness.gleaner import RARELY, Exit, Gleaner
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING, backdate, mounted
from tests.iceberg.lakes import in_sqlite
from tests.paimon.table import Table as PaimonTable

pytestmark = pytest.mark.backends("disk")

NEW = timedelta(0)


def by_default(gleaner: Gleaner, store: Store, days=(8, 12)) -> str:
    """Passes with the default settings, the last after the undo period. Answers with warnings."""
    reports = [gleaner.collect(store.with_trash().later(timedelta(days=day))) for day in days]
    return " ".join(text for it in reports[0].ledgers.values() for text in it.warnings)


def read_plainly(folder: Path) -> list[int]:
    return sorted(ds.dataset(folder).to_table()["id"].to_pylist())


def write_plainly(folder: Path, first: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows(first), folder / f"part-{first:05}.snappy.parquet")


def test_a_stray_log_at_the_lakes_top_spares_plain_tables(gleaner: Gleaner, table: Table):
    sales = table.store.path / "warehouse/sales.db/orders"
    write_plainly(sales / "day=1", 100)
    (sales / "_SUCCESS").touch()
    write_deltalake(table.store.url, rows(0))

    by_default(gleaner, table.store)

    assert read_plainly(sales) == ids(100)


@pytest.mark.parametrize("sign", [None, "_spark_metadata/0"])
def test_a_converted_folder_that_is_still_written_as_parquet(gleaner, table: Table, sign):
    folder = Path(table.uri)
    write_plainly(folder, 0)
    convert_to_deltalake(table.uri)
    write_plainly(folder, 5)
    if sign:
        table.leave(sign)
    assert read_plainly(folder) == ids(0, 10)

    assert (sign or "plain Parquet").removesuffix("0") in by_default(gleaner, table.store)

    assert read_plainly(folder) == ids(0, 10)


def test_a_trim_does_not_forget_that_a_folder_was_only_converted(gleaner: Gleaner, table: Table):
    folder = Path(table.uri)
    write_plainly(folder, 0)
    convert_to_deltalake(table.uri)
    write_plainly(folder, 5)
    table.set_properties({"owner": "me"}).open().create_checkpoint()

    warnings = by_default(gleaner, table.store, days=(32, 33, 37))

    assert read_plainly(folder) == ids(0, 10)
    assert "the log stays until Delta next writes" in warnings


@pytest.mark.parametrize(
    ("marker", "stays"),
    [
        ("_SUCCESS", True),
        ("month=1/_SUCCESS", True),
        ("_common_metadata", True),
        ("exports/all/_SUCCESS", False),
    ],
)
def test_a_monthly_job_beside_a_leftover_log_keeps_its_files(gleaner, table: Table, marker, stays):
    table.create()
    batch, _ = table.leave("month=1/0.parquet", age=NEW), table.leave(marker, age=NEW)

    warnings = by_default(gleaner, table.store)

    assert (batch < table.data, "by a job that has finished" in warnings) == (stays, stays)


@pytest.mark.backends("s3")
def test_a_jobs_marker_from_before_the_head_keeps_nothing(gleaner: Gleaner, table: Table):
    backdate(table.create().store, timedelta(days=20))
    table.leave("_SUCCESS", age=timedelta(days=21))
    crashed = table.leave("0.parquet", age=timedelta(days=10))

    assert gleaner.collect(table.store).keys == crashed


def test_a_converted_table_loses_its_orphans_once_delta_writes_to_it(gleaner, table: Table):
    write_plainly(Path(table.uri), 0)
    convert_to_deltalake(table.uri)
    table.write(rows(5))
    write_plainly(Path(table.uri), 10)

    by_default(gleaner, table.store)

    assert table.data == table.files()


@pytest.mark.backends("s3")
@pytest.mark.parametrize(
    ("hours", "goes"),
    [((240, 239), True), ((240, 200), False), ((170, 166), False)],
    ids=["one burst", "far apart", "one is young"],
)
def test_only_a_crashed_write_goes_from_a_quiet_table(gleaner, table: Table, hours, goes):
    backdate(table.create().store, timedelta(days=20))
    for age in hours:
        table.leave(f"{age}.parquet", age=timedelta(hours=age))
    before = table.data

    gleaner.collect(table.store)

    assert table.data == (table.files() if goes else before)


@pytest.mark.backends("s3")
def test_a_young_orphan_stays_if_store_is_the_table(gleaner: Gleaner, table: Table):
    backdate(table.create().store, timedelta(days=20))
    young = table.leave("p=a/0.parquet", age=timedelta(days=1))

    gleaner.start("collect", table.uri, variables=table.store.variables).expect(Exit.DONE)

    assert young < table.data


@pytest.mark.parametrize("is_on", [False, True])
def test_a_short_folder_is_swept_only_with_random_prefixes(gleaner, table: Table, is_on: bool):
    table.create().set_properties({"delta.randomizeFilePrefixes": str(is_on)})
    orphans, _ = table.leave("aB/0.parquet"), table.leave("db/t1/0.parquet", "abc/0.parquet")

    assert gleaner.collect(table.store, *EVERYTHING).keys == (orphans if is_on else set())


def migrated_to_iceberg(table: Table, root: Path, tmp_path: Path):
    """In place, so the Delta log is left behind. Then Iceberg gets the rows from 5 on."""
    table.create()
    catalog = in_sqlite(table.store, tmp_path / "catalog.db").catalog
    catalog.create_namespace("db")
    iceberg = catalog.create_table("db.t", rows(0).schema, location=f"file://{root}/t")
    iceberg.add_files([f"file://{root}/{key}" for key in table.files()])
    iceberg.append(rows(5))
    assert scanned(iceberg) == ids(0, 10)
    return iceberg


def scanned(iceberg) -> list[int]:
    return sorted(iceberg.scan().to_arrow()["id"].to_pylist())


def test_iceberg_with_a_leftover_log(gleaner: Gleaner, table: Table, tmp_path):
    iceberg = migrated_to_iceberg(table, table.store.path, tmp_path)

    by_default(gleaner, table.store)

    assert scanned(iceberg) == ids(0, 10)


def test_iceberg_with_a_leftover_log_under_another_mount(gleaner, table: Table, tmp_path):
    with mounted(table.store, tmp_path / "mnt") as root:
        iceberg = migrated_to_iceberg(table, root, tmp_path)

    by_default(gleaner, table.store)

    with mounted(table.store, root):
        assert scanned(iceberg) == ids(0, 10)


def test_a_view_that_imports_by_another_mount(gleaner: Gleaner, table: Table, tmp_path):
    """Its location is in the store, and only `add_files` went through a mount."""
    catalog = in_sqlite(table.create().store, tmp_path / "catalog.db").catalog
    catalog.create_namespace("db")
    iceberg = catalog.create_table("db.t", rows(0).schema, location=f"file://{table.uri}")
    with mounted(table.store, tmp_path / "mnt") as root:
        iceberg.add_files([f"file://{root}/{key}" for key in table.files()])
    garbage = table.churn(2).files(1)

    by_default(gleaner, table.store)

    with mounted(table.store, root):
        assert (scanned(iceberg), garbage & table.data) == (ids(0), set())


def test_a_view_whose_mount_seems_to_lead_into_the_store(gleaner, table: Table, tmp_path):
    """The engine has the host's /data/lake as /data, and STORE is the host's /data."""
    top = table.store.path
    migrated_to_iceberg(table, top, tmp_path)
    table.churn(1)
    (top / "lake").mkdir()
    (top / "t").rename(top / "lake/t")
    before = (moved := Table(table.store, "lake/t")).data

    by_default(gleaner, table.store)

    assert moved.data == before


def test_a_clone_whose_mount_seems_to_lead_into_the_store(gleaner: Gleaner, table: Table):
    """As above."""
    store = table.store
    source, clone = Table(store, "lake/t").churn(3), Table(store, "lake/clone")
    header = [{kind: source.actions(0, kind)[0]} for kind in ("protocol", "metaData")]
    adds = [it | {"path": f"file:{store.path}/t/{it['path']}"} for it in source.actions(0, "add")]
    store.objects.write(clone.log_key(0), as_lines(*header, *({"add": it} for it in adds)))

    by_default(gleaner, store)

    assert source.data == source.files(0) | source.files()


def test_iceberg_whose_newest_metadata_cannot_be_read(gleaner: Gleaner, table: Table, tmp_path):
    iceberg = migrated_to_iceberg(table, table.store.path, tmp_path)
    newest = Path(iceberg.metadata_location.removeprefix("file://"))
    newest.write_bytes(newest.read_bytes()[:-10])

    by_default(gleaner, table.store)

    assert scanned(iceberg) == ids(0, 10)


@pytest.mark.parametrize("is_elsewhere", [False, True], ids=["same", "mount"])
def test_a_clone_made_under_another_mount(gleaner, table: Table, tmp_path, is_elsewhere):
    table.churn(2)
    root = tmp_path / "mnt" if is_elsewhere else table.store.path
    clone = Table(table.store, "clone")
    header = [{kind: table.actions(0, kind)[0]} for kind in ("protocol", "metaData")]
    adds = [add | {"path": f"file:{root}/t/{add['path']}"} for add in table.actions(0, "add")]
    clone.store.objects.write(clone.log_key(0), as_lines(*header, *({"add": it} for it in adds)))
    with mounted(table.store, tmp_path / "mnt"):
        assert clone.read() == ids(0)

    by_default(gleaner, table.store)

    with mounted(table.store, tmp_path / "mnt"):
        assert clone.read() == ids(0)


@pytest.mark.parametrize("options", [(), ("--format", "delta")], ids=["default", "delta"])
def test_paimon_with_a_leftover_log(gleaner: Gleaner, table: Table, options):
    paimon = PaimonTable(table.store).create({"file.format": "parquet"})
    paimon.stage(rows(50))()
    Table(table.store, paimon.folder).create()
    before = table.store.keys

    gleaner.start_on(table.store.later(timedelta(days=8)), "collect", *options).wait()

    assert table.store.keys == before


def checkpoint_without_the_first_file(table: Table, version: int) -> bytes:
    """Leaves the table with no checkpoint."""
    table.open(version).create_checkpoint()
    (first,), whole = table.actions(0, "add"), by_hand.take_checkpoint(table, version)
    is_it = pc.fill_null(pc.equal(pc.struct_field(whole["add"], "path"), first["path"]), False)
    return by_hand.as_parquet(whole.filter(pc.invert(is_it)))


def test_a_file_that_the_checkpoint_lacks_outlives_the_trim(gleaner: Gleaner, table: Table):
    live = table.create().write(rows(5)).write(rows(10)).files()
    short = checkpoint_without_the_first_file(table, 2)
    table.store.objects.write(table.log_key(2, "checkpoint.parquet"), short)
    by_hand.hint_at(table, 2)

    assert "other files than the commits" in by_default(gleaner, table.store, days=(32, 33, 37))

    assert (table.data, table.commits()) == (live, [0, 1, 2])


def test_a_daemon_allows_for_a_checkpoint_that_comes_after_its_commit(gleaner, table: Table):
    """The checkpoint has a file that no commit names, and readers go by the checkpoint."""
    table.create().write(rows(5))
    commit, live = table.store.objects.read(table.log_key(1)), table.files()
    table.open().create_checkpoint()
    checkpoint = by_hand.as_parquet(by_hand.take_checkpoint(table, 1))
    hidden = table.store.objects.take(live - table.files(0))
    table.store.objects.write(table.log_key(1), commit.replace(b'{"add":', b'{"other":'))
    daemon = gleaner.serve(table.store, *AT_ONCE, "--orphan-age", "0s", *RARELY)
    daemon.wait_for_report("t")

    table.store.objects.write(table.log_key(1, "checkpoint.parquet"), checkpoint)
    table.store.objects.write_all(hidden)
    daemon.run_pass(ledger="t", orphans=True)

    assert table.read() == ids(0, 10)


def test_a_checkpoint_that_is_damaged_in_another_column_is_no_cut(gleaner, table: Table):
    table.churn(3, checkpoints=(2,))
    key = table.log_key(2, "checkpoint.parquet")
    contents = bytearray(table.store.objects.read(key))
    group = pq.read_metadata(io.BytesIO(contents)).row_group(0)
    columns = map(group.column, range(group.num_columns))
    (schema,) = (it for it in columns if it.path_in_schema == "metaData.schemaString")
    start = schema.dictionary_page_offset or schema.data_page_offset
    size = schema.total_compressed_size
    contents[start : start + size] = bytes(size)
    table.store.objects.write(key, bytes(contents))
    with pytest.raises(DeltaError):
        table.read()

    by_default(gleaner, table.store, days=(32, 36))

    table.store.objects.take({key, table.key(HINT)})
    assert table.read() == ids(20)


def test_a_copy_of_a_checkpoint_under_another_name_is_no_cut(gleaner: Gleaner, table: Table):
    table.churn(3, checkpoints=(2,))
    contents = by_hand.as_parquet(by_hand.take_checkpoint(table, 2))
    table.store.objects.write(table.log_key(2, "checkpoint.bak.parquet"), contents)
    assert table.read() == ids(20)
    by_hand.hint_at(table, 2)

    by_default(gleaner, table.store, days=(32, 36))

    table.store.objects.delete(table.key(HINT))
    assert table.read() == ids(20)
