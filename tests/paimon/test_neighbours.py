"""Other tables that keep files in this one's folder, point into its blobs, or own it."""

import uuid
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pypaimon.table.row.blob import BlobDescriptor, VideoFrameDescriptor

from tests.harness.gleaner import NO_GRACE, Gleaner
from tests.harness.objects import Folder
from tests.harness.proxy import Proxy, s3_error
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING
from tests.harness.waiting import eventually
from tests.paimon.table import Table, rows
from tests.paimon.test_collect import external

pytestmark = pytest.mark.backends("disk")

DAYS = timedelta(days=4)
BLOBS = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}


def only(store: Store, folder: str) -> Store:
    """The folder as STORE."""
    if isinstance(store.objects, Folder):
        return replace(store, objects=Folder(store.path / folder))
    return replace(store, objects=replace(store.objects, prefix=f"{store.objects.prefix}/{folder}"))


def abandoned_file(table: Table) -> str:
    before = table.keys
    table.stage(rows(0))
    (key,) = table.keys - before
    return key


@pytest.mark.parametrize(
    ("database", "store"), [("db", "db.db/t"), ("other", "db.db/t"), ("other", "db.db")]
)
def test_an_external_path_counts_from_outside_store(
    gleaner: Gleaner, table: Table, database: str, store: str
):
    table.create().churn(12)
    guest = Table(table.store, "guest", database).create(external(table.uri)).append(rows(0))

    report = gleaner.collect(only(table.store, store).later(DAYS)).ledgers["db.t"]

    assert guest.read() == rows(0).to_pylist()
    assert (report.expired, report.waiting["shared-location"].amount.objects) == (2, 1)


@pytest.mark.parametrize("store", ["", "db.db/t"])
def test_a_path_that_only_a_writer_gave_keeps_its_files(gleaner: Gleaner, table: Table, store):
    orphan = abandoned_file(table.create().churn(1))
    guest = Table(table.store, "guest").create()
    guest.stage(rows(0), options=external(table.uri))()
    assert not any(key.endswith(".parquet") for key in guest.keys)

    report = gleaner.collect(only(table.store, store).later(DAYS)).ledgers["db.t"]

    assert guest.read() == rows(0).to_pylist()
    assert orphan not in table.keys
    assert set(report.waiting) == ({"shared-location"} if store else set())


def test_a_daemon_sees_what_a_guest_commits_later(gleaner: Gleaner, table: Table):
    first = abandoned_file(table.create().churn(1))
    guest = Table(table.store, "guest").create().append(rows(0))
    daemon = gleaner.serve(table.store, *NO_GRACE, "--interval", "1h", "--ledger", "db.t")
    eventually(lambda: first not in table.keys, "the first pass")
    daemon.wait_for_report("db.t")
    guest.stage(rows(5), options=external(table.uri))()
    second = abandoned_file(table)

    daemon.run_pass(ledger="db.t", orphans=True)

    assert (len(guest.read()), second in table.keys) == (10, False)


@pytest.mark.backends("s3")
@pytest.mark.parametrize(("store", "stays"), [("", True), ("db.db/t", False)])
def test_a_neighbour_that_cannot_be_read_is_reported(
    gleaner: Gleaner, table: Table, s3_proxy: Proxy, store: str, stays: bool
):
    """Outside STORE, a refusal is what credentials for one table always meet."""
    orphan = abandoned_file(table.create().churn(1))
    Table(table.store, "guest").create().append(rows(0))
    s3_proxy.intercept(lambda r: "/guest/manifest/" in r.path, s3_error(403, "AccessDenied"))
    store = only(table.store, store) if store else table.store

    report = gleaner.collect(store.through(s3_proxy), *EVERYTHING, "--ledger", "db.t").ledger

    (warning,) = report.warnings
    assert "read" in warning
    assert "db.db/guest" in warning
    assert (orphan in table.keys, "unread-neighbour" in report.waiting) == (stays, stays)


def with_pictures(*pictures: bytes) -> pa.Table:
    return rows(0, count=len(pictures)).append_column(
        "picture", pa.array(pictures, pa.large_binary())
    )


def overwritten_blob(table: Table) -> bytes:
    """The descriptor of a blob that only an old snapshot has."""
    data = with_pictures(b"a cat")
    table.create(BLOBS, data).append(data)
    (row,) = table.read(scan={"blob-as-descriptor": "true"})
    for _ in range(11):
        table.stage(with_pictures(b"a dog"), overwrite=True)()
    return row["picture"]


@pytest.mark.parametrize("store", ["", "db.db/t"])
def test_no_blob_goes_while_rows_may_point_into_it(gleaner: Gleaner, table: Table, store: str):
    descriptor = overwritten_blob(table)
    data, before = with_pictures(descriptor), table.keys
    album = Table(table.store, "album").create(BLOBS | {"blob-descriptor-field": "picture"}, data)
    album.append(data)
    later = only(table.store, store).later(DAYS)

    reports = [gleaner.collect(later).ledgers["db.t"] for _ in range(2)]

    assert [row["picture"] for row in album.read()] == [b"a cat"]
    assert {key.rpartition(".")[2] for key in before - table.keys if "/bucket-" in key} == {
        "parquet"
    }
    for report in reports:
        (warning,) = report.warnings
        assert "db.db/album" in warning
    gleaner.verify(later)

    album.catalog.drop_table("db.album")
    gleaner.collect(later)
    assert not any(BlobDescriptor.deserialize(descriptor).uri.endswith(key) for key in table.keys)


@pytest.mark.parametrize("store", ["", "db.db/t"])
def test_no_video_goes_while_rows_may_point_into_it(
    gleaner: Gleaner, table: Table, tmp_path, store: str
):
    (film := tmp_path / "film").write_bytes(b"a cat")
    data = with_pictures(VideoFrameDescriptor(str(film), 0, 5, 0, -1, 0).serialize())
    table.create(BLOBS | {"video-frame-field": "picture"}, data).append(data)
    (row,) = table.read(scan={"blob-as-descriptor": "true"})
    video = BlobDescriptor.deserialize(row["picture"])
    assert video.uri.endswith(".video")
    table.stage(data, overwrite=True)()
    data = with_pictures(BlobDescriptor(video.uri, video.offset, video.length).serialize())
    album = Table(table.store, "album").create(BLOBS | {"blob-descriptor-field": "picture"}, data)
    album.append(data)

    assert gleaner.collect(only(table.store, store), *EVERYTHING).ledgers["db.t"].expired == 1

    assert [row["picture"] for row in album.read()] == [b"a cat"]


@pytest.mark.parametrize("option", ["blob-view-field", "blob.stored-descriptor-fields"])
def test_every_option_that_points_into_blobs_counts(gleaner: Gleaner, table: Table, option: str):
    overwritten_blob(table)
    Table(table.store, "album").create().set_options({option: "picture"})

    report = gleaner.collect(table.store.later(DAYS)).ledgers["db.t"]

    assert (report.expired, sum(key.endswith(".blob") for key in table.keys)) == (2, 12)


def test_an_iceberg_table_in_a_bucket_folder_keeps_its_files(
    gleaner: Gleaner, table: Table, tmp_path
):
    orphan = abandoned_file(table.create().churn(1))
    folder = f"file://{table.uri}/p=z/bucket-0"
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=folder)
    catalog.create_namespace("db")
    lodger = catalog.create_table(
        "db.u", rows(0).schema, folder, properties={"write.data.path": folder}
    )
    lodger.append(rows(0))

    report = gleaner.collect(table.store.later(DAYS)).ledger

    assert lodger.scan().to_arrow().to_pylist() == rows(0).to_pylist()
    assert (orphan in table.keys, set(report.waiting)) == (False, set())


def test_a_paimon_table_in_a_partition_folder_keeps_its_files(gleaner: Gleaner, table: Table):
    orphan = abandoned_file(table.create().churn(1))
    lodger = Table(table.store, "lodger").create().append(rows(0))
    home, inside = (table.store.path / key for key in (lodger.folder, table.key("p=z")))
    home.rename(inside)

    gleaner.collect(table.store.later(DAYS))

    inside.rename(home)
    assert (lodger.read(), orphan in table.keys) == (rows(0).to_pylist(), False)


@pytest.mark.parametrize(
    "sign", ["_delta_log/0.json", ".hoodie/hoodie.properties", "_versions/1.manifest"]
)
def test_the_signs_of_other_formats_count_too(gleaner: Gleaner, table: Table, sign: str):
    """These are imitated, by a sign and a file beside it."""
    orphan = abandoned_file(table.create().churn(1))
    theirs = [table.key(f"p=z/bucket-0/{name}") for name in (sign, f"{uuid.uuid4()}.parquet")]
    for key in theirs:
        table.store.objects.write(key, b".")

    gleaner.collect(table.store.later(DAYS))

    assert ({*theirs, orphan} & table.keys) == set(theirs)


@pytest.mark.parametrize(
    ("option", "value", "other"),
    [
        ("table-expire.enabled", "false", "true"),
        ("lakekeeper.history.expire.enabled", "FALSE", "true"),
        ("query-auth.enabled", "true", "false"),
    ],
)
def test_a_table_with_another_owner_is_skipped(
    gleaner: Gleaner, table: Table, option: str, value: str, other: str
):
    table.create().churn(12).set_options({option: value})
    Table(table.store, "ours").create().churn(12).set_options({option: other})
    keys = table.keys

    report = gleaner.collect(table.store.later(DAYS)).ledgers

    assert (report["db.t"].outcome, table.keys, report["db.ours"].expired) == ("skipped", keys, 2)
    assert option in report["db.t"].reason
