"""In a bucket a pass takes some steps side by side, and must be as safe as if it did not."""

import threading
import time

import pytest

from tests.harness.gleaner import HEADS_ONLY, LEASED, Exit, Gleaner
from tests.harness.http import Reply
from tests.harness.proxy import Proxy, Request, s3_error
from tests.harness.tables import backdate
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset, rows
from tests.lance.steps import looks_so_far, opens_a_window, wait_for_record, writes

pytestmark = pytest.mark.backends("s3")


def test_a_version_that_is_tagged_while_its_window_is_slow_to_open_is_never_hidden(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    backdate(dataset.churn().store)

    with gleaner.stalled_at(
        opens_a_window, s3_proxy, dataset.store, "collect", *HEADS_ONLY
    ) as collect:
        # The heads are read meanwhile.
        time.sleep(0.5)
        dataset.open().tags.create("late", 1)
        time.sleep(0.2)
    collect.expect(0)

    deleted = {key for request in s3_proxy.requests for key in request.deletes}
    assert deleted
    assert deleted.isdisjoint(dataset.keys)


def test_heads_that_were_read_before_a_leased_write_are_read_again_in_the_window(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    """The write's files are orphans to the plan, and no second look follows for those."""
    write = dataset.churn(1).stage(rows(0))
    backdate(store := dataset.store)
    has_listed = threading.Event()

    def lists_versions_again(request: Request) -> bool:
        return looks_so_far(s3_proxy) > 1 and "_versions" in request.target

    def answer_in_the_window(request: Request) -> Reply:
        reply = s3_proxy.forward(request)
        has_listed.set()
        eventually(lambda: any(map(opens_a_window, s3_proxy.requests)), "the window")
        return reply

    s3_proxy.intercept(lists_versions_again, answer_in_the_window, times=1)
    with s3_proxy.delaying(lambda request: request.path.endswith("pause.json")):
        collect = gleaner.start_on(store.through(s3_proxy), "collect", *LEASED)
        assert has_listed.wait(60)
        with gleaner.building(store, "t:main"):
            dataset.commit(write)
    collect.expect(0)

    assert len(dataset.open().to_table()) == 40


def test_nothing_is_hidden_unless_the_plans_memory_was_saved(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    backdate(store)
    before = store.keys

    def refuse_in_the_window(request: Request) -> Reply:
        wait_for_record(store, "gate.json", "releasing")
        return s3_error(403, "AccessDenied")(request)

    s3_proxy.intercept(writes("memory.json"), refuse_in_the_window)
    collect = gleaner.start_on(store.through(s3_proxy), "collect", *HEADS_ONLY)

    assert "memory.json" in collect.expect(Exit.FAILED).stdout
    assert store.keys == before
    assert not any(map(writes("journals"), s3_proxy.requests))
    assert gleaner.collect(store, *HEADS_ONLY).ledger.outcome == "collected"


def test_a_pass_that_cannot_save_its_memory_does_not_wait_for_a_build(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    backdate(store)

    def refuse_once_wanted(request: Request) -> Reply:
        wait_for_record(store, "gate.json", "wanted")
        return s3_error(403, "AccessDenied")(request)

    s3_proxy.intercept(writes("memory.json"), refuse_once_wanted)
    with gleaner.building(store, "t:main"):
        collect = gleaner.start_on(store.through(s3_proxy), "collect", *HEADS_ONLY)
        collect.expect(Exit.FAILED, within=20)
        assert gleaner.gate(store)["window"] is None


def test_a_pass_that_is_refused_its_window_still_saves_its_memory(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    backdate(store)
    gleaner.start_on(store, "pause").expect(0)

    def answer_late(request: Request) -> Reply:
        time.sleep(0.2)
        return s3_proxy.forward(request)

    s3_proxy.intercept(lambda request: "delimiter" in request.target, answer_late)
    gleaner.start_on(store.through(s3_proxy), "collect", *HEADS_ONLY).wait()

    assert "t.lance/.gleaner/memory.json" in store.objects.sizes()
    assert not any(map(opens_a_window, s3_proxy.requests))


def test_manifests_that_are_read_ahead_are_not_read_again(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    backdate(dataset.churn(6).store)
    _head, *older = sorted(key for key in dataset.keys if key.endswith(".manifest"))

    def reads_an_older_one(request: Request) -> bool:
        return request.method == "GET" and request.path.endswith(tuple(older))

    def reads_the_gate(request: Request) -> bool:
        return request.path.endswith("gate.json")

    with s3_proxy.delaying(reads_an_older_one) as wait_for_reading:
        with s3_proxy.delaying(reads_the_gate):
            collect = gleaner.start_on(dataset.store.through(s3_proxy), "collect", *HEADS_ONLY)
            wait_for_reading()
        eventually(lambda: any("_indices" in r.target for r in s3_proxy.requests), "the plan")
    collect.expect(0)

    assert sorted(r.key for r in s3_proxy.requests if reads_an_older_one(r)) == older


def test_a_plan_that_began_before_another_pass_is_not_used(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    """It has seen no journal, so the files of the hidden versions would look like orphans."""
    backdate(dataset.churn().store)
    before = dataset.contents()
    gleaner.collect(dataset.store, "--keep", "9")

    with (
        s3_proxy.delaying(lambda request: request.method == "PUT") as wait_for_locking,
        s3_proxy.delaying(lambda request: "_refs" in request.target) as wait_for_planning,
    ):
        late = gleaner.start_on(dataset.store.through(s3_proxy), "collect", *HEADS_ONLY)
        wait_for_locking()
        wait_for_planning()
        gleaner.collect(dataset.store, *HEADS_ONLY, "--undo", "1h")
    late.expect(0)

    gleaner.start_on(dataset.store, "restore", "--ledger", "t").expect(0)
    assert dataset.contents() == before
