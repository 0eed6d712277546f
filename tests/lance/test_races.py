"""pylance at work while gleaner is."""

import shutil
from datetime import timedelta
from itertools import count

import pytest

from tests.harness.gleaner import HEADS_ONLY, OFTEN, Gleaner, report_of
from tests.harness.proxy import Proxy, Request
from tests.harness.tables import backdate, repeating
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset, read, rows

pytestmark = pytest.mark.backends("s3")

BRIEF_GRACE = ("--writer-grace", "3s", "--force")


def hides(request: Request) -> bool:
    return any(key.endswith(".manifest") for key in request.deletes)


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

    with s3_proxy.delaying(hides) as wait_for_hiding:
        collect = gleaner.start_on(dataset.store.through(s3_proxy), "collect", *HEADS_ONLY)
        wait_for_hiding()
        reopen = refer(dataset)
    collect.expect(0)

    assert read(reopen()) == contents
    assert not unwanted & dataset.keys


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


def test_a_table_that_is_dropped_during_a_look_gets_no_journal(
    gleaner: Gleaner, dataset: Dataset, s3_proxy: Proxy
):
    store = dataset.churn().store
    backdate(store)

    def looks_for_clones_in_a_window(request: Request) -> bool:
        is_open = any(b'"releasing"' in earlier.body for earlier in s3_proxy.requests)
        return is_open and "delimiter" in request.target

    with s3_proxy.delaying(looks_for_clones_in_a_window) as wait_for_look:
        collect = gleaner.start_on(store.through(s3_proxy), "collect", *HEADS_ONLY)
        wait_for_look()
        store.objects.take(store.objects.sizes())
    collect.wait()

    assert not store.objects.sizes()


@pytest.mark.backends("disk")
def test_a_daemon_does_not_bring_a_dropped_table_back(gleaner: Gleaner, dataset: Dataset):
    daemon = gleaner.serve(dataset.churn().store, *HEADS_ONLY, "--interval", "1h")
    daemon.wait_for_report("t")
    shutil.rmtree(dataset.uri)

    assert daemon.run_pass(ledger="t").outcome == "skipped"
    assert daemon.ask("holds", ledger="t").status == 404
    assert not list(dataset.store.path.iterdir())
