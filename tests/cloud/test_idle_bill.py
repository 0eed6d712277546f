"""What a daemon sends to a bucket while nothing changes, and how soon it sees that something has.

Time is counted in ticks, so a slow machine changes no verdict.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from string import ascii_lowercase

import pytest

from tests.cloud.idle_tables import (
    DOLLARS_PER_THOUSAND,
    FORMATS,
    TICKS_A_DAY,
    Image,
    begins_a_tick,
    idle_tables,
)
from tests.harness.daemon import Daemon
from tests.harness.gleaner import HEADS_ONLY
from tests.harness.objects import JUST_NOW
from tests.harness.proxy import Proxy, Request, s3_error
from tests.harness.store import Store
from tests.harness.tables import backdate, filled
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset
from tests.paimon.table import Table

pytestmark = pytest.mark.backends("s3")

TABLES = 24
"""Enough to use up every allowance of a tick, so that a hundred cost no more."""


def kind_of(request: Request) -> str:
    return "LIST" if {"list-type", "versions"} & request.query.keys() else request.method


@dataclass(frozen=True)
class Watched:
    store: Store
    proxy: Proxy
    daemon: Daemon

    def is_tick(self, request: Request) -> bool:
        return begins_a_tick(request.method, request.path, self.store.url)

    def ticks_in(self, requests: Sequence[Request]) -> list[int]:
        return [at for at, request in enumerate(requests) if self.is_tick(request)]

    def next_ticks(self, count: int) -> list[Request]:
        first = len(self.proxy.requests)
        eventually(
            lambda: len(self.ticks_in(self.proxy.requests[first:])) > count, "ticks", within=300
        )
        requests = self.proxy.requests[first:]
        ticks = self.ticks_in(requests)
        return requests[ticks[0] : ticks[count]]

    def ticks_until(self, is_noticed: Callable[[Request], object], first: int) -> int:
        def noticed() -> list[int]:
            return [at for at, it in enumerate(self.proxy.requests[first:]) if is_noticed(it)]

        at = eventually(noticed, "the daemon to notice", within=300)[0]
        return len(self.ticks_in(self.proxy.requests[first : first + at]))

    @contextmanager
    def between_ticks(self) -> Iterator[None]:
        """Keeps a tick waiting, just after its walk."""
        with self.proxy.delaying(self.is_tick) as wait_for_arrival:
            wait_for_arrival()
            yield
        self.proxy.heal()


def quiet(gleaner, store: Store, proxy: Proxy, tables: int, *options: str) -> Watched:
    daemon = gleaner.serve(store.through(proxy), "--interval", "50ms", *options)
    eventually(
        lambda: daemon.metric("gleaner_passes_total") >= tables, "the first passes", within=300
    )
    watched = Watched(store, proxy, daemon)
    watched.next_ticks(10)
    return watched


@pytest.mark.parametrize("format", FORMATS)
def test_quiet_tables_cost_little_and_their_changes_are_noticed(gleaner, stores, s3_proxy, format):
    store = stores.empty()
    tables = idle_tables(format, store.url)
    watched = quiet(gleaner, filled(store, dict(tables.all_files(TABLES))), s3_proxy, TABLES)
    assert watched.daemon.metric("gleaner_passes_total", outcome="clean") == TABLES

    kinds = Counter(map(kind_of, watched.next_ticks(TABLES)))

    assert kinds.keys() == {"GET", "HEAD", "LIST"}
    price = sum(DOLLARS_PER_THOUSAND[kind] * count / 1000 for kind, count in kinds.items())
    assert price / TABLES * TICKS_A_DAY < 0.17, f"{dict(kinds)} in {TABLES} ticks"

    # The store is written while a tick waits, so that none passes uncounted.
    def ticks_until_listed(number: int, image: Image) -> int:
        folder = f"/{tables.folder(number)}/"
        with watched.between_ticks():
            store.objects.write_all(tables.files(number, image))
            first = len(s3_proxy.requests)
        return watched.ticks_until(lambda it: folder in it.query.get("prefix", ""), first)

    assert ticks_until_listed(1, tables.commit) <= 30
    watched.daemon.wait_for_metric("gleaner_passes_total", TABLES + 1, outcome="clean")
    assert ticks_until_listed(TABLES, tables.first) <= 100
    watched.daemon.wait_for_metric("gleaner_passes_total", TABLES + 2, outcome="clean")


@pytest.mark.parametrize("format", FORMATS)
def test_the_next_version_is_asked_for_by_the_engines_name(gleaner, stores, s3_proxy, format):
    store = stores.empty()
    tables = idle_tables(format, store.url)
    watched = quiet(gleaner, filled(store, dict(tables.all_files(8))), s3_proxy, 8)
    asked = {it.key for it in watched.next_ticks(8) if it.method == "HEAD"}

    new = tables.files(0, tables.commit).keys() - tables.files(0, tables.first).keys()
    assert len(asked & new) == 1


@pytest.mark.parametrize("is_store", [False, True])
def test_a_tick_lists_about_a_page_of_a_table_with_many_files_at_its_top(
    gleaner, stores, s3_proxy, is_store
):
    store = stores.empty()
    tables = idle_tables("delta", store.url)
    files = tables.first | {f"{n}.parquet": b"" for n in range(4_500)}
    filled(store, files if is_store else tables.files(0, files), JUST_NOW)
    top = store.objects.prefix + ("/" if is_store else f"/{tables.folder(0)}/")

    requests = quiet(gleaner, store, s3_proxy, 1).next_ticks(20)

    assert sum(it.query.get("prefix") == top for it in requests) == 20


def test_a_table_with_a_recent_removal_is_never_quiet(gleaner, stores, s3_proxy):
    store = stores.empty().with_trash()
    filled(store, dict(idle_tables("lance", store.url).all_files(5)))
    Dataset(store).churn()
    backdate(store)
    quiet(gleaner, store, s3_proxy, 6, *HEADS_ONLY)
    assert store.trash()

    def asked_by_name(table: str) -> int:
        versions = f"/{table}.lance/_versions/"
        return sum(it.method == "HEAD" and versions in it.path for it in s3_proxy.requests)

    s3_proxy.requests.clear()
    eventually(lambda: asked_by_name("t00000") >= 6, "three looks at a quiet table", within=300)

    assert not asked_by_name("t")
    assert any("/t.lance/_versions/" in it.query.get("prefix", "") for it in s3_proxy.requests)


def test_a_table_that_no_tick_has_seen_keeps_its_files_in_anothers_folder(
    gleaner, stores, s3_proxy
):
    store = stores.empty()
    host, guest = Table(store).create().churn(1), Table(store, "guest").create()
    guest.set_options({"data-file.external-paths": host.uri})
    moved = {f"z.db/{key.partition('/')[2]}": store.objects.read(key) for key in guest.keys}
    store.objects.take(guest.keys)
    filled(store, {f"{name}.db/notes.txt": b"" for name in ascii_lowercase})
    watched = quiet(gleaner, store, s3_proxy, 1)

    with watched.between_ticks():
        unpublished = f"{host.folder}/bucket-0/data-{uuid.uuid4()}-0.parquet"
        filled(store, {**moved, unpublished: b"rows"})
        report = watched.daemon.run_pass(ledger="db.t")

    assert unpublished in store.keys
    assert "shared-location" in report.waiting


def test_a_look_that_fails_once_leads_to_no_write(gleaner, stores, s3_proxy):
    store = stores.empty()
    filled(store, dict(idle_tables("lance", store.url).all_files(1)))
    watched = quiet(gleaner, store, s3_proxy, 1)

    s3_proxy.requests.clear()
    refusal = s3_error(403, "AccessDenied")
    s3_proxy.intercept(lambda it: "/_versions/" in it.query.get("prefix", ""), refusal, times=1)
    watched.daemon.wait_for_metric("gleaner_passes_total", 2, outcome="clean")

    assert "PUT" not in map(kind_of, s3_proxy.requests)


def test_a_brief_refusal_under_a_hold_ends_no_put_back(gleaner, stores, s3_proxy):
    dataset = Dataset(stores.empty().with_trash()).churn()
    store, first = dataset.store, dataset.manifests()[None, 1]
    dataset.open().tags.create("late", 1)
    tag = store.objects.take(["t.lance/_refs/tags/late.json"])
    backdate(store)
    assert gleaner.collect(store, *HEADS_ONLY).ledger.expired == 2
    filled(store, {f"t.lance/data/{'0' * 24}{'a' * 26}.lance": b"an orphan, for a pass to defer"})
    gleaner.hold(store, "t")
    daemon = gleaner.serve(store.through(s3_proxy), *HEADS_ONLY, "--interval", "200ms")
    assert daemon.wait_for_report("t").outcome == "deferred"

    s3_proxy.intercept(lambda it: "/t.lance/" in it.path, s3_error(403, "AccessDenied"))
    Watched(store, s3_proxy, daemon).next_ticks(3)
    s3_proxy.heal()
    store.objects.write_all(tag)

    eventually(lambda: first in dataset.keys, "the put-back", within=120)


def test_a_folder_that_becomes_another_formats_table_is_listed_again(gleaner, stores, s3_proxy):
    store = stores.empty()
    before, after = idle_tables("lance", store.url), idle_tables("paimon", store.url)
    watched = quiet(gleaner, filled(store, dict(before.all_files(TABLES))), s3_proxy, TABLES)
    folder = before.folder(0)

    with watched.between_ticks():
        store.objects.take(before.files(0, before.first))
        store.objects.write_all({f"{folder}/{key}": data for key, data in after.first.items()})
        assert watched.daemon.run_pass(ledger="t00000").outcome != "clean"
        first = len(s3_proxy.requests)

    assert watched.ticks_until(lambda it: f"/{folder}/schema/" in it.path, first) <= 1
