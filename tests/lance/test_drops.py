"""A record that is written after its table was dropped would make LanceDB list a ghost."""

import shutil
import time
from collections.abc import Callable

import pytest

from tests.harness.gleaner import HEADS_ONLY, Gleaner
from tests.harness.http import Reply
from tests.harness.proxy import Match, Proxy, Request
from tests.harness.store import Store
from tests.harness.tables import backdate
from tests.lance.datasets import Dataset
from tests.lance.steps import looks_so_far, wait_for_memory, wait_for_record, writes

pytestmark = pytest.mark.backends("s3")


@pytest.mark.parametrize("has_a_memory", [False, True])
def test_a_table_that_is_dropped_during_a_look_gets_no_record(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy, has_a_memory
):
    store = dataset.churn().store
    if has_a_memory:
        gleaner.collect(store, "--keep", "9")
        dataset.churn(1)
    backdate(store)

    def looks_for_clones_again(request: Request) -> bool:
        is_search = "delimiter" in request.target and "t.lance" not in request.target
        return is_search and looks_so_far(s3_proxy) > 1

    with gleaner.stalled_at(
        looks_for_clones_again, s3_proxy, store, "collect", *HEADS_ONLY
    ) as collect:
        # These are written meanwhile, and nothing can stop a write that is on its way.
        wait_for_memory(dataset)
        wait_for_record(store, "gate.json", "releasing")
        store.objects.take(store.objects.sizes())
    collect.wait()

    assert not store.objects.sizes()


def drop_during_a_pass(
    gleaner: Gleaner, store: Store, proxy: Proxy, match: Match, wait: Callable[[], None]
):
    """As `match` is answered. MinIO then takes a conditional write of a record that has gone."""

    def drop(request: Request) -> Reply:
        reply = proxy.forward(request)
        wait()
        store.objects.take(store.objects.sizes())
        return reply

    proxy.intercept(match, drop, times=1)
    gleaner.start_on(store.through(proxy), "collect", *HEADS_ONLY).wait()


def test_a_table_that_is_dropped_just_before_a_window_gets_no_gate(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    backdate(store)

    def looks_for_a_pause(request: Request) -> bool:
        return request.path.endswith("t.lance/.gleaner/pause.json")

    def until_the_gates_reading_is_old() -> None:
        wait_for_memory(dataset)
        time.sleep(0.1)

    drop_during_a_pass(gleaner, store, s3_proxy, looks_for_a_pause, until_the_gates_reading_is_old)

    assert not store.objects.sizes()


def test_a_table_that_is_dropped_while_conditions_are_probed_gets_no_gate(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    gleaner.collect(store, "--keep", "9")

    def ends_the_probe(request: Request) -> bool:
        return request.method == "DELETE" and "probe" in request.path

    drop_during_a_pass(gleaner, store, s3_proxy, ends_the_probe, lambda: None)

    assert not store.objects.sizes()


def test_a_table_that_is_dropped_after_its_plan_gets_no_memory(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    gleaner.collect(store, "--keep", "9")
    dataset.churn(1)

    # The plan is made meanwhile.
    drop_during_a_pass(gleaner, store, s3_proxy, writes("gate.json"), lambda: time.sleep(1))

    assert not store.objects.sizes()


@pytest.mark.backends("disk")
def test_a_daemon_does_not_bring_a_dropped_table_back(gleaner: Gleaner, dataset: Dataset):
    daemon = gleaner.serve(dataset.churn().store, *HEADS_ONLY, "--interval", "1h")
    daemon.wait_for_report("t")
    shutil.rmtree(dataset.uri)

    assert daemon.run_pass(ledger="t").outcome == "skipped"
    assert daemon.ask("holds", ledger="t").status == 404
    assert not list(dataset.store.path.iterdir())
