"""The trash in a bucket, judged by what the bucket itself holds and is asked."""

import signal
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.harness import recipes
from tests.harness.backends import Stores
from tests.harness.gleaner import HEADS_ONLY, LEASED, NO_GRACE, STOPPED, Exit, Gleaner
from tests.harness.http import Reply
from tests.harness.objects import JUST_NOW, LONG_AGO
from tests.harness.oracle import Oracle
from tests.harness.proxy import Proxy, Request, deletes_blobs, hang_up, s3_error, start_proxy
from tests.harness.recipes import DEV
from tests.harness.reports import NOTHING
from tests.harness.staging import RecordedBuild, leave_orphans
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING, filled, image_of
from tests.lance.datasets import Dataset
from tests.operator.ages import is_about, sleep_until
from tests.operator.commands import restore

pytestmark = pytest.mark.backends("s3", "versioned")

BRIEFLY = ("--undo", "2s")
FOR_AN_HOUR = ("--undo", "1h")


@pytest.fixture
def proxy(stores: Stores):
    with start_proxy(getattr(stores.servers, stores.backend.replace("versioned", "s3"))) as proxy:
        yield proxy


def dataset(stores: Stores, versions: int = 3) -> Dataset:
    written = Dataset(replace(stores, backend="disk").empty()).churn(versions)
    age = JUST_NOW if stores.backend == "azure" else LONG_AGO
    return Dataset(filled(stores.empty(), image_of(written.store), age))


def real_size(store: Store) -> int:
    """Of every version and every copy. gleaner's own records and hints are left out."""
    return sum(
        size
        for (key, _), size in store.objects.versions().items()
        if (".gleaner/" not in key and not key.endswith("hint.json")) or key.endswith(".trashed")
    )


def empty_the_trash(gleaner: Gleaner, store: Store, *options: str) -> None:
    gleaner.start_on(store, "trash", "--empty", "--yes", *options).expect(Exit.DONE)


def assert_no_trash_is_left(store: Store) -> None:
    """No copy, and no version or marker of a key that is not live."""
    assert not store.trash()
    left = {key for key in store.objects.versioned_keys() if ".gleaner/" not in key}
    assert left == store.keys


@pytest.mark.parametrize("kind", ["fluree", "lance"])
def test_reclaimed_is_what_the_bucket_shrinks_by(gleaner: Gleaner, stores: Stores, kind: str):
    store = stores.copy_of(recipes.one_fork) if kind == "fluree" else dataset(stores).store
    options, before = (*HEADS_ONLY, *NO_GRACE, *BRIEFLY), real_size(store)

    first = gleaner.collect(store, *options).ledger
    assert (first.reclaimed, real_size(store)) == (NOTHING, before)
    sleep_until(first.trash.until)
    second = gleaner.collect(store, *options).ledger

    assert second.reclaimed.bytes == before - real_size(store) == first.trash.amount.bytes > 0
    assert_no_trash_is_left(store)


@pytest.mark.backends("versioned")
def test_no_version_is_destroyed_before_the_purge_and_none_is_left_after_it(
    gleaner: Gleaner, stores: Stores
):
    table = dataset(stores)
    store, orphan = table.store, f"{table.folder}/data/orphan.lance"
    filled(store, {key: store.objects.read(key) for key in store.keys})
    store.objects.write(orphan, b"first")
    store.objects.delete(orphan)
    store.objects.write(orphan, b"second")
    before, keys = store.objects.versions(), store.keys

    for _ in range(2):
        gleaner.collect(store, *EVERYTHING, *FOR_AN_HOUR)
        assert before.keys() <= store.objects.versions().keys()
    assert store.keys < keys - {orphan}
    empty_the_trash(gleaner, store, *EVERYTHING)

    assert_no_trash_is_left(store)
    assert table.open().count_rows()


@pytest.mark.backends("versioned")
@pytest.mark.parametrize("neighbours", [0, 3])
def test_a_history_that_spans_pages_is_purged_whole(
    gleaner: Gleaner, stores: Stores, neighbours: int
):
    store = dataset(stores, versions=1).store
    orphans = [f"t.lance/data/{n}.lance" for n in range(neighbours + 1)]
    filled(store, dict.fromkeys(orphans, b"orphan"))
    for _ in range(1010):
        store.objects.write(orphans[neighbours // 2], b"again")

    assert gleaner.collect(store, *EVERYTHING, *FOR_AN_HOUR).ledger.removed.objects == len(orphans)
    empty_the_trash(gleaner, store, *EVERYTHING)

    assert_no_trash_is_left(store)


def test_a_purge_spares_what_was_put_back(gleaner: Gleaner, stores: Stores):
    table = dataset(stores)
    store, first = table.store, table.open(version=1).to_table()
    gleaner.collect(store, *EVERYTHING, *FOR_AN_HOUR)
    restore(gleaner, store, "--ttl", "2s", ledger="t")
    table.open().tags.create("kept", 1)
    before = store.keys

    time.sleep(3)  # until the restore's own pin has lapsed
    empty_the_trash(gleaner, store, *EVERYTHING)

    assert store.keys == before
    assert table.open(version=1).to_table() == first


def test_a_purge_spares_what_was_spared_in_the_window(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    """A tag is made after the bin was recorded, just as its version is hidden."""
    table = dataset(stores)
    store, first, dead = table.store, table.open(version=1).to_table(), table.needs(None, 2)
    spared = table.needs(None, 1) - {table.manifests()[None, 1]}

    def tag_first(request: Request) -> Reply:
        table.open().tags.create("kept", 1)
        return proxy.forward(request)

    proxy.intercept(lambda request: request.deletes, tag_first, times=1)
    gleaner.collect(store.through(proxy), *EVERYTHING, *FOR_AN_HOUR)
    removed = {key for request in proxy.requests for key in request.deletes}
    assert not spared & removed, "it was removed and put back, which is another case"
    empty_the_trash(gleaner, store, *EVERYTHING)

    assert table.open(version=1).to_table() == first
    assert not dead & store.objects.versioned_keys()
    assert_no_trash_is_left(store)


def test_a_purge_spares_what_a_killed_pass_never_reached(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    """A build then revives some of it. In a versioned bucket that is live under the recorded id."""
    store = stores.copy_of(recipes.revivable)
    revival = RecordedBuild.on(stores.copy_of(recipes.revivable), DEV, recipes.revive)
    garbage = Oracle(store).garbage()

    def kill(request: Request) -> Reply:
        collect.send(signal.SIGKILL)
        return hang_up(request)

    proxy.intercept(deletes_blobs, kill)
    collect = gleaner.start_on(store.through(proxy), "collect", *EVERYTHING, *FOR_AN_HOUR)
    assert collect.wait() == -signal.SIGKILL
    # As good as a lock that has lapsed, and twenty seconds sooner.
    store.objects.take([k for k in store.objects.sizes() if k.endswith("/gate.json")])
    new = {key: blob for key, blob in revival.blobs.items() if key not in store.keys}
    replace(revival, blobs=new).upload(store)
    revival.publish(store)
    before, needed = store.keys, Oracle(store).needed()
    assert garbage & needed, "nothing was revived"

    empty_the_trash(gleaner, store, *EVERYTHING)

    assert store.keys == before
    assert not store.trash()
    assert DEV in store.read_back()


@pytest.mark.backends("s3", "versioned", "azure", "google")
@pytest.mark.parametrize("writers", [STOPPED, NO_GRACE], ids=["stopped", "unknown"])
def test_a_pass_that_is_tried_again_makes_no_second_copy(
    gleaner: Gleaner, stores: Stores, proxy: Proxy, writers: tuple[str, ...]
):
    """With stopped writers the first copies are purged first. Otherwise they are still there."""
    options = (*HEADS_ONLY, *writers, *FOR_AN_HOUR)
    store = stores.copy_of(recipes.short_chain, age=JUST_NOW)
    before, garbage = Oracle(store), Oracle(store).garbage()

    def deletes_a_root(request: Request) -> bool:
        return (
            request.method in {"POST", "DELETE"}
            and not request.copies
            and ".fir6" in (f"{request.path} {request.body!r}")
        )

    proxy.intercept(deletes_a_root, s3_error(403, "AccessDenied"))
    gleaner.collect(store.behind(proxy), *options, expect=Exit.FAILED)
    assert stores.backend == "versioned" or store.trash().keys() == garbage
    report = gleaner.collect(store, *options).ledger

    assert report.trash.amount == before.amount(garbage)
    copies = [key for key in store.objects.sizes() if key.endswith(".trashed")]
    assert len(copies) == (0 if stores.backend == "versioned" else len(garbage))
    empty_the_trash(gleaner, store, *EVERYTHING)
    assert not store.trash()
    assert store.keys == before.survivors()


@pytest.mark.backends("s3", "google")
def test_the_trash_adds_a_copy_for_each_object_and_on_s3_a_head(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    def requests(*options: str) -> tuple[int, int]:
        store = stores.copy_of(recipes.one_fork).with_trash()
        leave_orphans(store, 300)
        proxy.requests.clear()
        report = gleaner.collect(store.behind(proxy), *HEADS_ONLY, *options).ledger
        # How often the lock is renewed, and a request sent again, depends on the machine's load.
        sent = {(r.method, r.target, r.body) for r in proxy.requests if "gate.json" not in r.path}
        return report.removed.objects, len(sent)

    (objects, without), (copied, with_trash) = requests(*LEASED, "--undo", "0s"), requests()

    assert copied == objects > 300
    each = 2 if stores.backend == "s3" else 1
    assert each * objects <= with_trash - without <= (each + 0.1) * objects


def test_a_purge_asks_about_no_single_object(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = stores.copy_of(recipes.short_chain)
    leave_orphans(store, 300)
    gleaner.collect(store, *STOPPED, *FOR_AN_HOUR)

    empty_the_trash(gleaner, store.through(proxy), *STOPPED)

    assert_no_trash_is_left(store)
    assert len(proxy.requests) < 150


@pytest.mark.backends("s3")
def test_a_purge_does_without_listings_that_are_refused(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = stores.copy_of(recipes.short_chain)
    gleaner.collect(store, *EVERYTHING, *FOR_AN_HOUR)
    proxy.intercept(lambda request: "start-after" in request.query, s3_error(501, "NotImplemented"))

    empty_the_trash(gleaner, store.through(proxy), *EVERYTHING)

    assert any("start-after" in request.query for request in proxy.requests)
    assert not store.trash()


@pytest.mark.backends("s3")
def test_with_no_undo_a_copy_that_a_build_could_need_outlasts_emptying(
    gleaner: Gleaner, stores: Stores
):
    store = stores.copy_of(recipes.short_chain)
    garbage, options = (
        Oracle(store).garbage(),
        (*HEADS_ONLY, "--writer-grace", "3h", "--undo", "0s"),
    )

    report = gleaner.collect(store, *options).ledger
    assert (report.safety, report.reclaimed) == ("recoverable", NOTHING)
    assert is_about(report.trash.until, timedelta(hours=6))
    gleaner.start_on(store, "trash", "--empty", "--yes", *options).wait()

    assert store.trash().keys() == garbage
    assert not garbage & store.keys


@pytest.mark.backends("s3")
def test_with_no_undo_such_a_copy_goes_after_twice_the_grace(gleaner: Gleaner, stores: Stores):
    store = stores.copy_of(recipes.short_chain)
    options = (*HEADS_ONLY, "--writer-grace", "2s", "--force", "--undo", "0s")
    first = gleaner.collect(store, *options).ledger
    assert store.trash()

    sleep_until(first.trash.until)

    assert gleaner.collect(store, *options).reclaimed == first.trash.amount
    assert not store.trash()


@pytest.mark.backends("versioned")
@pytest.mark.parametrize("when", ["before the removal", "after the removal"])
@pytest.mark.parametrize("then", ["restore", "purge"])
def test_versioning_may_be_suspended(gleaner: Gleaner, stores: Stores, when: str, then: str):
    table = dataset(stores)
    store, contents, bucket = table.store, table.contents(), table.store.objects
    suspended = {"Bucket": bucket.name, "VersioningConfiguration": {"Status": "Suspended"}}

    if when == "before the removal":
        bucket.client.put_bucket_versioning(**suspended)
    size = real_size(store)
    report = gleaner.collect(store, *EVERYTHING, *FOR_AN_HOUR).ledger
    assert (len(table.manifests()), real_size(store)) == (1, size)
    bucket.client.put_bucket_versioning(**suspended)

    if then == "restore":
        restore(gleaner, store, ledger="t")
        assert table.contents() == contents
    else:
        empty_the_trash(gleaner, store, *EVERYTHING)
        assert real_size(store) == size - report.trash.amount.bytes < size
        assert not [key for key in bucket.versioned_keys() if key.endswith(".trashed")]
        assert_no_trash_is_left(store)
