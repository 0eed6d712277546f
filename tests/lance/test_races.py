"""pylance at work while gleaner is."""

import time
from datetime import timedelta
from itertools import count

import pytest

from tests.harness.gleaner import HEADS_ONLY, OFTEN, Exit, Gleaner, report_of
from tests.harness.http import Reply
from tests.harness.proxy import Proxy, Request, s3_error
from tests.harness.tables import backdate, repeating
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset, read, rows
from tests.lance.steps import hides, wait_for_record

pytestmark = pytest.mark.backends("s3")

BRIEF_GRACE = ("--writer-grace", "3s", "--force")


def tag(dataset: Dataset):
    dataset.open().tags.create("late", 1)
    return lambda: dataset.open().checkout_version("late")


def branch(dataset: Dataset):
    dataset.open().create_branch("late", 1)
    return lambda: dataset.open("late")


def restore(dataset: Dataset):
    dataset.open(None, 1).restore()
    return dataset.open


def clone(dataset: Dataset):
    late = Dataset(dataset.store, "late.lance")
    dataset.open().shallow_clone(late.uri, 1, storage_options=late.options)
    return late.open


@pytest.mark.parametrize("refer", [tag, branch, restore, clone])
def test_a_version_that_is_wanted_as_it_is_hidden_stays_whole(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy, refer
):
    backdate(dataset.churn().store)
    contents, unwanted = read(dataset.open(None, 1)), dataset.needs(None, 2)

    with gleaner.stalled_at(hides, s3_proxy, dataset.store, "collect", *HEADS_ONLY) as collect:
        reopen = refer(dataset)
    collect.expect(0)

    assert read(reopen()) == contents
    assert not unwanted & dataset.keys


@pytest.mark.parametrize("halt", [("pause",), ("hold", "t:main")], ids=["pause", "hold"])
def test_a_version_that_is_tagged_as_it_is_hidden_is_put_back_when_the_pass_is_halted(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy, halt
):
    store = dataset.churn().store
    backdate(store)
    contents = read(dataset.open(None, 1))

    def land_and_ask_for_a_retry(request: Request) -> Reply:
        tag(dataset)
        if halt == ("pause",):
            gleaner.start_on(store, *halt)
            eventually(lambda: ".gleaner/pause.json" in store.objects.sizes(), "the pause")
        else:
            gleaner.start_at_gate(store, *halt)
            wait_for_record(store, "gate.json", '"hold"')
        s3_proxy.forward(request)
        return s3_error(503, "SlowDown")(request)

    s3_proxy.intercept(hides, land_and_ask_for_a_retry, times=1)
    gleaner.collect(store.through(s3_proxy), *HEADS_ONLY, expect=Exit.BUSY)

    assert read(dataset.open().checkout_version("late")) == contents


def test_manifests_that_vanish_under_a_pass_are_no_failure(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    backdate(dataset.churn(4).store)

    with s3_proxy.delaying(lambda request: request.path.endswith(".manifest")) as wait_for_read:
        proxied = dataset.store.through(s3_proxy)
        collect = gleaner.start_on(proxied, "collect", "--json", *HEADS_ONLY)
        wait_for_read()
        dataset.churn(1).open().cleanup_old_versions(timedelta(0))

    assert not report_of(collect).ledger.missing
    assert (set(dataset.contents()), dataset.collectable()) == ({(None, 5)}, set())


@pytest.mark.backends("disk", "s3")
def test_pylance_appends_tags_and_branches_beside_a_daemon(gleaner: Gleaner, dataset: Dataset):
    daemon = gleaner.serve(dataset.churn(1).store, *HEADS_ONLY, *BRIEF_GRACE, *OFTEN)
    steps, tags, branches = count(), {}, {}

    def write() -> None:
        n = next(steps)
        head = dataset.write(rows(n * 20), "overwrite" if n % 3 == 0 else "append")
        if n % 10 == 1:
            head.tags.create(f"t{n}", head.version)
            tags[f"t{n}"] = head.to_table()
        if n % 25 == 2:
            head.create_branch(f"b{n}")
            branches[f"b{n}"] = dataset.write(rows(-20), "append", f"b{n}").to_table()

    with repeating(write):
        eventually(lambda: daemon.metric("gleaner_passes_total", outcome="collected") > 2, "passes")
    daemon.stop()

    assert tags
    assert branches
    assert {name: dataset.open().checkout_version(name).to_table() for name in tags} == tags
    assert {name: dataset.open(name).to_table() for name in branches} == branches
    gleaner.verify(dataset.store, "--min-age", "30d")


def test_a_clone_that_lands_while_the_last_look_reads_the_refs_stays_whole(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    """By then a tag may have gone that kept its version until it was there."""
    store = dataset.churn().store
    backdate(store)
    contents, reopen = read(dataset.open(None, 1)), clone(dataset)
    late = store.objects.take([key for key in store.keys if key.startswith("late.lance/")])

    def reads_refs_after_hiding(request: Request) -> bool:
        return "_refs" in request.target and any(map(hides, s3_proxy.requests))

    with gleaner.stalled_at(
        reads_refs_after_hiding, s3_proxy, store, "collect", *HEADS_ONLY
    ) as collect:
        # Long enough for an early search to have ended, and too short for a second window.
        time.sleep(0.1)
        store.objects.write_all(late)
    collect.expect(0)

    assert read(reopen()) == contents
