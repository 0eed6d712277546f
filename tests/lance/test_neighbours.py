"""Shallow clones outside STORE, and other tables inside a dataset's folders."""

import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tests.harness.backends import Stores
from tests.harness.gleaner import HEADS_ONLY, RARELY, Exit, Gleaner
from tests.harness.objects import Folder
from tests.harness.proxy import Proxy, Request, s3_error
from tests.harness.store import Store
from tests.harness.tables import AGES_AGO, EVERYTHING
from tests.iceberg.lakes import in_sqlite
from tests.lance import kinds
from tests.lance.datasets import Dataset, rows
from tests.paimon import table as paimon

pytestmark = pytest.mark.backends("disk")


def narrowed(store: Store, folder: str) -> Store:
    """A store that is one folder of `store`."""
    objects = store.objects
    if isinstance(objects, Folder):
        return replace(store, objects=Folder(objects.root / folder))
    return replace(store, objects=replace(objects, prefix=f"{objects.prefix}/{folder}"))


def clone_and_move_on(source: Dataset, clone: Dataset) -> Dataset:
    """The clone borrows the first of four versions."""
    source.churn(1).open().shallow_clone(clone.uri, 1, storage_options=clone.options)
    source.churn()
    return clone


def data_files(dataset: Dataset) -> int:
    return sum("/data/" in key for key in dataset.keys)


@pytest.mark.parametrize("folder", ["clone.lance", "clones/a"])
@pytest.mark.parametrize(("source", "store"), [("t.lance", "t.lance"), ("db/t.lance", "db")])
def test_a_clone_beside_the_store_keeps_what_it_borrows_by_default(
    gleaner: Gleaner, stores: Stores, source: str, store: str, folder: str
):
    dataset = Dataset(stores.empty(), source)
    clone = clone_and_move_on(dataset, Dataset(dataset.store, folder))
    inner, keys = narrowed(dataset.store, store).with_trash(), clone.keys

    for days in (15, 30):
        assert not gleaner.collect(inner.later(timedelta(days))).ledger.warnings
        assert clone.open().to_table() == rows(1000)

    assert (data_files(dataset), dataset.store.trash(), clone.keys) == (2, {}, keys)


@pytest.mark.backends("s3", "azure")
def test_a_clone_beside_a_prefix_keeps_what_it_borrows(gleaner: Gleaner, dataset: Dataset):
    clone = clone_and_move_on(dataset, Dataset(dataset.store, "clone.lance"))

    report = gleaner.collect(narrowed(dataset.store, "t.lance"), *EVERYTHING).ledger

    assert (report.warnings, data_files(dataset)) == ([], 2)
    assert clone.open().to_table() == rows(1000)


@pytest.mark.parametrize(
    ("link", "target"),
    [("db/link", "far/away/clone"), ("db/team/link", "far"), ("link", "far/away")],
)
def test_a_clone_behind_a_link_keeps_what_it_borrows(
    gleaner: Gleaner, stores: Stores, link: str, target: str
):
    dataset = Dataset(stores.empty(), "db/t.lance")
    clone = clone_and_move_on(dataset, Dataset(stores.empty(), "far/away/clone"))
    (dataset.store.path / "db/team").mkdir()
    (dataset.store.path / link).symlink_to(clone.store.path / target)
    (clone.store.path / "far/loop").symlink_to(clone.store.path / "far")
    image = clone.store.objects.sizes()

    report = gleaner.collect(narrowed(dataset.store, "db").later(AGES_AGO)).ledger

    assert (report.warnings, data_files(dataset), clone.store.objects.sizes()) == ([], 2, image)
    assert clone.open().to_table() == rows(1000)


def test_a_daemon_sees_a_clone_that_is_made_beside_its_store(gleaner: Gleaner, dataset: Dataset):
    itself = narrowed(dataset.churn(1).store, "t.lance")
    daemon = gleaner.serve(itself, *HEADS_ONLY, "--writer-grace", "0s", "--force", *RARELY)
    daemon.wait_for_report("t")
    clone = clone_and_move_on(dataset, Dataset(dataset.store, "clone"))

    daemon.run_pass(ledger="t")

    assert (data_files(dataset), clone.open().to_table()) == (2, rows(1000))


def test_a_huge_parent_is_searched_in_part_and_named(gleaner: Gleaner, dataset: Dataset):
    clone = clone_and_move_on(dataset, Dataset(dataset.store, "zzz.lance"))
    for number in range(5_100):
        (dataset.store.path / str(number)).mkdir()

    report = gleaner.collect(narrowed(dataset.store, "t.lance"), *EVERYTHING).ledger

    (warning,) = report.warnings
    assert f"could not look for shallow clones in {dataset.store.url} (not all" in warning
    assert (data_files(dataset), clone.open().to_table()) == (2, rows(1000))


def test_a_broken_link_and_a_torn_neighbour_are_named_and_stop_nothing(
    gleaner: Gleaner, dataset: Dataset, stores: Stores
):
    (dataset.churn().store.path / "unmounted").symlink_to(stores.folder / "absent")
    (dataset.store.path / "file").symlink_to(__file__)
    torn = Dataset(stores.empty()).churn(1)
    torn.store.objects.write(torn.manifests()[None, 1], b"torn")

    (warning,) = gleaner.collect(dataset.store, *EVERYTHING).ledger.warnings

    assert f"{dataset.store.url}/unmounted (" in warning
    assert f"{torn.uri} (" in warning
    assert f"{dataset.store.url}/file" not in warning
    assert not dataset.collectable()


def lists_the_parent(request: Request) -> bool:
    return request.query.get("prefix") == "p/"


@pytest.mark.backends("s3")
def test_a_parent_that_may_not_be_listed_is_named_and_holds_nothing_back(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    dataset.churn().stage(rows(0))
    s3_proxy.intercept(lists_the_parent, s3_error(403, "AccessDenied"))

    itself = narrowed(dataset.store, "t.lance").through(s3_proxy)
    (warning,) = gleaner.collect(itself, *EVERYTHING).ledger.warnings

    assert f"{dataset.store.url} (access is denied)" in warning
    assert (dataset.collectable(), dataset.store.trash()) == (set(), {})


@pytest.mark.backends("s3")
def test_an_outage_is_not_taken_for_a_parent_with_no_clone(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    keys = dataset.churn().keys
    s3_proxy.intercept(lists_the_parent, s3_error(500, "InternalError"))

    itself = narrowed(dataset.store, "t.lance").through(s3_proxy)
    gleaner.collect(itself, *EVERYTHING, expect=Exit.FAILED)

    assert dataset.keys == keys


@pytest.mark.backends("s3")
def test_a_neighbour_that_is_no_clone_costs_two_reads(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    Dataset(dataset.churn().store, "other.lance").churn(6)

    gleaner.collect(narrowed(dataset.store, "t.lance").through(s3_proxy), *EVERYTHING)

    assert sum("other.lance" in request.path for request in s3_proxy.requests) == 2


def paimon_table(dataset: Dataset, folder: Path):
    folder.mkdir(exist_ok=True)
    table = paimon.Table(replace(dataset.store, objects=Folder(folder)))
    return table.create({"file.format": "lance"}, partition_keys=[]).churn(2).contents


def iceberg_table(dataset: Dataset, folder: Path):
    catalog = SqlCatalog("c", uri="sqlite:///:memory:")
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", rows(0).schema, location=folder.as_uri())
    table.append(rows(0))
    return table.scan().to_arrow


def lance_dataset(dataset: Dataset, folder: Path):
    return Dataset(dataset.store, str(folder.relative_to(dataset.store.path))).churn().contents


@pytest.mark.parametrize("folder", ["data", "data/guest"])
@pytest.mark.parametrize("lodge", [paimon_table, iceberg_table, lance_dataset])
def test_a_table_inside_the_data_folder_keeps_its_files(
    gleaner: Gleaner, dataset: Dataset, lodge, folder: str
):
    own = dataset.churn().keys
    read = lodge(dataset, Path(dataset.uri, folder))
    theirs, contents = dataset.keys - own, read()

    report = gleaner.collect(dataset.store.later(AGES_AGO)).ledger

    assert (report.expired, read()) == (2, contents)
    assert dataset.collectable() <= theirs <= dataset.keys


@pytest.mark.parametrize("folder", ["t.lance/data", "t.lance/data/backup"])
def test_a_backup_inside_the_data_folder_keeps_a_namesake_of_an_expired_file(
    gleaner: Gleaner, dataset: Dataset, stores: Stores, folder: str
):
    """A borrowed file is looked for by its name alone."""
    source, backup = Dataset(stores.empty()).churn(1), Dataset(dataset.store, folder)
    source.open().shallow_clone(dataset.uri, 1)
    shutil.copytree(source.uri, backup.uri)

    assert gleaner.collect(dataset.churn(1).store.later(AGES_AGO)).ledger.expired == 1

    assert backup.open().to_table() == rows(1000)


def collect_on_days(gleaner: Gleaner, dataset: Dataset, *days: int) -> None:
    store = dataset.store.with_trash().with_orphan_age()
    for day in days:
        gleaner.collect(store.later(timedelta(day)), "--table", "t")


def drop_folder(store: Store, folder: str) -> None:
    store.objects.take([key for key in store.keys if key.startswith(folder)])


def test_a_users_blob_file_outlives_a_clone_with_managed_blobs(gleaner: Gleaner, dataset: Dataset):
    own, clone = "t.lance/data/originals/scan.blob", Dataset(dataset.store, "clone.lance")
    dataset.write(kinds.blob_rows(b"a"), "create", data_storage_version="2.2")
    dataset.store.objects.write(own, b"the user's")
    dataset.open().shallow_clone(clone.uri, 1)
    clone.open().update_schema_metadata(managed := {"lance.blob.managed": "true"})
    clone.write(kinds.blob_rows(b"b", **managed), "append")
    collect_on_days(gleaner, dataset, 1)

    drop_folder(dataset.store, "clone.lance/")
    collect_on_days(gleaner, dataset, 2, 30, 60)

    assert own in dataset.keys


def test_a_users_file_outlives_its_importer_beside_a_clone(
    gleaner: Gleaner, dataset: Dataset, tmp_path: Path
):
    own = "t.lance/data/source.parquet"
    dataset.churn(1).open().shallow_clone(Dataset(dataset.store, "clone.lance").uri, 1)
    pq.write_table(rows(0), dataset.store.path / own)
    catalog = in_sqlite(dataset.store, tmp_path / "catalog.db").catalog
    catalog.create_namespace("other")
    catalog.create_table("other.u", rows(0).schema).add_files([f"{dataset.store.url}/{own}"])
    collect_on_days(gleaner, dataset, 1)

    drop_folder(dataset.store, "other/")
    collect_on_days(gleaner, dataset, 2, 30, 60)

    assert own in dataset.keys
