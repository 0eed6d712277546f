"""A table of any format or catalog keeps the files that it uses in another's folder."""

from dataclasses import dataclass
from datetime import timedelta

import lance
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, OFTEN
from tests.harness.proxy import s3_error
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING, mounted
from tests.harness.waiting import eventually
from tests.iceberg.by_hand import data_file, write_parquet
from tests.iceberg.hadoop import HadoopCatalog
from tests.iceberg.lakes import in_sqlite, overwrite
from tests.iceberg.lakes import rows as iceberg_rows
from tests.paimon.table import Table, rows
from tests.paimon.test_collect import external
from tests.trash.test_daemon import settle

pytestmark = pytest.mark.backends("disk")
in_a_bucket = pytest.mark.backends("s3")
either_lender = pytest.mark.parametrize("lender", ["iceberg", "paimon"], indirect=True)
of_iceberg = pytest.mark.parametrize("lender", ["iceberg"], indirect=True)

WEEKS = timedelta(days=20)
SHORT_LOG = {"write.metadata.previous-versions-max": "2"}


@dataclass
class Lender:
    """`db.t`, with two files that only old versions have."""

    store: Store
    wanted: str
    garbage: str
    data: pa.Table

    def url(self, key: str) -> str:
        return f"{self.store.url}/{key}"


@pytest.fixture
def lender(request, stores, tmp_path) -> Lender:
    store = stores.empty().with_trash().with_orphan_age()
    if request.param == "paimon":
        table = Table(store).create().churn(12)
        return Lender(store, table.data_file(1), table.data_file(2), rows(100))
    lake = in_sqlite(store, tmp_path / "own.db")
    lake.catalog.create_namespace("db")
    table, files = lake.create(), []
    for value in range(3):
        overwrite(table, value)
        files += [lake.key(task.file.file_path) for task in table.scan().plan_files()]
    return Lender(lake.store, files[0], files[1], iceberg_rows(0))


def other_table(lender: Lender, tmp_path, kind="another catalog", **options):
    """An Iceberg table that no catalog given to gleaner has, unless `kind` says so."""
    if kind == "no catalog":
        catalog = HadoopCatalog(lender.store.url)
    else:
        database = "own.db" if kind == "the same catalog" else "other.db"
        catalog = in_sqlite(lender.store, tmp_path / database).catalog
    catalog.create_namespace("other")
    return catalog.create_table("other.u", lender.data.schema, **options)


def imports(table, lender: Lender, url: str | None = None):
    """As `add_files` does, which refuses a file whose field ids are not the table's."""
    file = data_file(url or lender.url(lender.wanted), len(lender.data), size=1)
    mapping = {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
    with table.transaction() as change:
        change.set_properties(mapping)
        with change.update_snapshot().fast_append() as append:
            append.append_data_file(file)
    return table


def collect(gleaner, store: Store, *options: str):
    return gleaner.collect(store, "--table", "db.t", *options).ledger


def collect_and_purge(gleaner, store: Store, *options: str):
    """Under the default settings, weeks apart."""
    report = collect(gleaner, store.later(WEEKS), *options)
    collect(gleaner, store.later(WEEKS * 2), *options)
    return report


@either_lender
@pytest.mark.parametrize("kind", ["another catalog", "no catalog"])
def test_an_import_stays_until_its_table_lets_go(gleaner, lender, tmp_path, kind):
    borrower = imports(other_table(lender, tmp_path, kind), lender)

    report = collect_and_purge(gleaner, lender.store)

    assert len(borrower.scan().to_arrow()) == len(lender.data)
    assert lender.garbage not in lender.store.keys
    assert [warning for warning in report.warnings if "names files in this table's" in warning]

    lender.store.objects.take(key for key in lender.store.keys if key.startswith("other/"))
    collect(gleaner, lender.store.later(WEEKS * 3))
    assert lender.wanted in lender.store.keys, "a query on the borrower may still be running"
    collect(gleaner, lender.store.later(WEEKS * 4))
    assert lender.wanted not in lender.store.keys


@pytest.mark.parametrize("lender", ["paimon"], indirect=True)
@pytest.mark.parametrize("option", ["--format=paimon", "--catalog=sqlite:///{}/own.db"])
def test_a_borrower_counts_whatever_the_run_collects(gleaner, lender, tmp_path, option):
    imports(other_table(lender, tmp_path, "the same catalog"), lender)

    collect_and_purge(gleaner, lender.store, option.format(tmp_path))

    assert {lender.wanted, lender.garbage} & lender.store.keys == {lender.wanted}


@either_lender
def test_a_table_that_writes_into_the_folder_keeps_its_files(gleaner, lender, tmp_path):
    folder = lender.url(lender.wanted).rpartition("/")[0]
    guest = other_table(lender, tmp_path, properties={"write.data.path": folder})
    guest.append(lender.data)

    collect_and_purge(gleaner, lender.store)

    assert guest.scan().to_arrow().to_pylist() == lender.data.to_pylist()
    assert lender.garbage not in lender.store.keys


@of_iceberg
@pytest.mark.parametrize("given_by", ["schema", "writer"])
def test_a_paimon_table_that_writes_into_an_iceberg_folder(gleaner, lender, given_by):
    path = external(lender.url("db/t/data"))
    guest = Table(lender.store, "guest", "other").create(path if given_by == "schema" else {})
    guest.stage(rows(0), options=path)()

    collect_and_purge(gleaner, lender.store)

    assert guest.read() == rows(0).to_pylist()
    assert lender.garbage not in lender.store.keys


@pytest.mark.parametrize("lender", ["paimon"], indirect=True)
def test_a_lance_dataset_with_a_base_in_a_paimon_folder(gleaner, lender):
    """Older writers named their files by a UUID, as Paimon does, so one such is imitated."""
    folder = "db.db/t/p=z/bucket-0"
    base = lance.DatasetBasePath(lender.url(folder), name="cold")
    lance.write_dataset(rows(0), lender.url("d.lance"), initial_bases=[base], target_bases=["cold"])
    theirs = f"{folder}/0b5e1f4c-aaaa-4bcd-8123-0123456789ab.lance"
    lender.store.objects.write(theirs, b".")

    collect_and_purge(gleaner, lender.store)

    assert {theirs, lender.garbage} & lender.store.keys == {theirs}


@of_iceberg
@pytest.mark.parametrize("format", ["paimon", "hudi"])
def test_a_lodger_in_an_iceberg_data_folder_keeps_its_files(gleaner, lender, format):
    """Hudi's is imitated, by its sign and a file beside it."""
    data = lender.store.path / "db/t/data"
    orphan = write_parquet(data / "orphan.parquet", rows(0))
    if format == "paimon":
        lodger = Table(lender.store, "lodger", "other").create().append(rows(0))
        (lender.store.path / lodger.folder).rename(data / "lodger")
    else:
        write_parquet(data / "lodger/p=a/0.parquet", rows(0))
        lender.store.objects.write("db/t/data/lodger/.hoodie/hoodie.properties", b".")
    theirs = {key for key in lender.store.keys if "/lodger/" in key}

    collect_and_purge(gleaner, lender.store)

    assert theirs <= lender.store.keys
    assert not [key for key in lender.store.keys if orphan.endswith(key)]


@either_lender
def test_a_lodger_keeps_what_it_imports_from_its_host(gleaner, lender, tmp_path):
    folder = lender.url(lender.wanted).rpartition("/")[0]
    imports(other_table(lender, tmp_path, location=f"{folder}/lodger"), lender)

    collect_and_purge(gleaner, lender.store)

    assert {lender.wanted, lender.garbage} & lender.store.keys == {lender.wanted}


@in_a_bucket
@pytest.mark.parametrize(
    ("lender", "kind"),
    [
        ("iceberg", "the same catalog"),
        ("iceberg", "another catalog"),
        ("paimon", "another catalog"),
    ],
    indirect=["lender"],
)
def test_an_import_between_the_plan_and_the_window_stays(gleaner, lender, s3_proxy, tmp_path, kind):
    options = (*EVERYTHING, "--table", "db.t")

    with gleaner.stalled_at(lambda r: r.copies, s3_proxy, lender.store, "collect", *options) as run:
        imports(other_table(lender, tmp_path, kind), lender)
    run.wait()

    assert {lender.wanted, lender.garbage} & lender.store.keys == {lender.wanted}
    assert not [r for r in s3_proxy.requests if any(lender.wanted in key for key in r.deletes)]


@either_lender
def test_a_daemon_puts_back_what_a_later_borrower_names(gleaner, lender, tmp_path):
    collect(gleaner, lender.store, *EVERYTHING)
    assert lender.wanted not in lender.store.keys
    settle(gleaner.serve(lender.store, *OFTEN, "--table", "db.t"))

    borrower = imports(other_table(lender, tmp_path), lender)

    eventually(lambda: lender.wanted in lender.store.keys, "the file to come back")
    assert len(borrower.scan().to_arrow()) == len(lender.data)
    assert lender.garbage not in lender.store.keys


@in_a_bucket
@either_lender
def test_data_files_wait_for_a_borrower_that_cannot_be_read(gleaner, lender, s3_proxy, tmp_path):
    imports(other_table(lender, tmp_path), lender)
    s3_proxy.intercept(lambda r: "/other/u/metadata/" in r.path, s3_error(403, "AccessDenied"))

    report = collect(gleaner, lender.store.through(s3_proxy), *EVERYTHING)

    assert report.expired > 0
    assert {lender.wanted, lender.garbage} <= lender.store.keys
    assert [warning for warning in report.warnings if "other/u/ cannot be read" in warning]

    collect(gleaner, lender.store, *EVERYTHING, "--undo", "0s")
    gleaner.start_on(lender.store, "trash", "--empty", "--yes", "--table", "db.t").wait()
    assert {lender.wanted, lender.garbage} & lender.store.keys == {lender.wanted}


def left(lender) -> set[str]:
    return {lender.wanted, lender.garbage} & lender.store.keys


def third_table(lender, tmp_path, name, properties):
    catalog = in_sqlite(lender.store, tmp_path / "third.db").catalog
    catalog.create_namespace("other")
    return catalog.create_table(f"other.{name}", lender.data.schema, properties=properties)


@of_iceberg
def test_a_borrower_below_a_folder_that_is_named_like_a_hash(gleaner, lender, tmp_path):
    imports(other_table(lender, tmp_path, location=lender.url("tenants/0001/u")), lender)
    collect_and_purge(gleaner, lender.store)
    assert left(lender) == {lender.wanted}


@of_iceberg
def test_a_borrower_below_some_tables_data_path(gleaner, lender, tmp_path):
    own = in_sqlite(lender.store, tmp_path / "own.db")
    overwrite(own.create("third", properties={"write.data.path": lender.url("other")}), 1)
    imports(other_table(lender, tmp_path), lender)
    collect_and_purge(gleaner, lender.store)
    assert left(lender) == {lender.wanted}


@of_iceberg
def test_a_borrower_in_a_folder_called_data_beside_pooled_metadata(gleaner, lender, tmp_path):
    third_table(lender, tmp_path, "v", {"write.metadata.path": lender.url("metadata")})
    imports(other_table(lender, tmp_path, location=lender.url("data/u")), lender)
    collect_and_purge(gleaner, lender.store)
    assert left(lender) == {lender.wanted}


@pytest.mark.parametrize("shared", ["location", "metadata path"])
@of_iceberg
def test_a_borrower_beside_the_metadata_of_a_busier_table(gleaner, lender, tmp_path, shared):
    pooled = {} if shared == "location" else {"write.metadata.path": lender.url("pool")}
    imports(other_table(lender, tmp_path, properties=pooled), lender)
    busy = third_table(lender, tmp_path, "u", pooled | SHORT_LOG)
    for _ in range(6):
        busy.append(lender.data)
    collect_and_purge(gleaner, lender.store)
    assert left(lender) == {lender.wanted}


@of_iceberg
def test_a_borrower_that_has_lost_a_manifest(gleaner, lender, tmp_path):
    imports(other_table(lender, tmp_path), lender)
    collect_and_purge(gleaner, lender.store)
    keys = lender.store.keys
    lender.store.objects.take(k for k in keys if k.startswith("other/") and k.endswith("-m0.avro"))

    for weeks in (3, 4, 5):
        (warning,) = collect(gleaner, lender.store.later(WEEKS * weeks)).warnings

    assert (left(lender), "cannot be read in full" in warning) == ({lender.wanted}, True)


@of_iceberg
def test_a_borrower_with_relative_paths(gleaner, lender, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir(lender.store.path)
        catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/other.db", warehouse="warehouse")
        catalog.create_namespace("other")
        imports(catalog.create_table("other.u", lender.data.schema), lender)

    (warning,) = collect_and_purge(gleaner, lender.store).warnings

    assert (lender.wanted in left(lender), "relative path" in warning) == (True, True)


@in_a_bucket
@of_iceberg
def test_a_closed_namespace_that_does_not_count(gleaner, lender, s3_proxy, tmp_path):
    other_table(lender, tmp_path, "the same catalog").append(lender.data)
    s3_proxy.intercept(lambda r: "/other/u/" in r.path, s3_error(403, "AccessDenied"))
    collect(gleaner, lender.store.through(s3_proxy), *EVERYTHING, "--catalog-namespace=db")
    assert left(lender) == set()


@in_a_bucket
@of_iceberg
def test_other_programs_metadata_files_are_not_read(gleaner, lender, s3_proxy):
    lender.store.objects.write("docs/1.pdf.metadata.json", b"{}")
    collect(gleaner, lender.store.through(s3_proxy), *EVERYTHING)
    assert (left(lender), [r for r in s3_proxy.requests if ".pdf" in r.path]) == (set(), [])


@either_lender
@pytest.mark.parametrize("kind", ["the same catalog", "another catalog", "all of it mounted"])
def test_an_import_by_another_mounts_path(gleaner, lender, tmp_path, kind):
    with mounted(lender.store, tmp_path / "mnt") as root:
        options = {"location": f"file://{root}/other/u"} if kind == "all of it mounted" else {}
        borrower = other_table(lender, tmp_path, kind, **options)
        imports(borrower, lender, f"file://{root}/{lender.wanted}")

    collect_and_purge(gleaner, lender.store)

    assert left(lender) == {lender.wanted}


@of_iceberg
def test_a_paimon_table_that_writes_by_another_mounts_path(gleaner, lender, tmp_path):
    with mounted(lender.store, tmp_path / "mnt") as root:
        guest = Table(lender.store, "guest", "other").create(external(f"{root}/db/t/data"))
        guest.stage(rows(0))()

    collect_and_purge(gleaner, lender.store)

    with mounted(lender.store, root):
        assert (guest.read(), left(lender)) == (rows(0).to_pylist(), set())


@of_iceberg
def test_a_daemon_matches_a_mounts_paths_with_a_table_that_comes_later(gleaner, lender, tmp_path):
    """It has read the borrower by then, and kept none of its paths."""
    late = Table(lender.store, "late").create().churn(12)
    wanted, garbage = late.data_file(1), late.data_file(2)
    imports(other_table(lender, tmp_path), lender, f"file://{tmp_path}/mnt/{wanted}")
    (folder := lender.store.path / late.folder).rename(tmp_path / "aside")
    daemon = gleaner.serve(lender.store, *HEADS_ONLY, *NO_GRACE, *OFTEN)
    eventually(lambda: not left(lender), "a pass that reads the borrower")

    (tmp_path / "aside").rename(folder)

    eventually(lambda: garbage not in lender.store.keys, "a pass over the new table")
    daemon.wait_for_report("db.late")
    assert wanted in lender.store.keys
