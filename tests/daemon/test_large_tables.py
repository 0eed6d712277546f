"""After a commit, a daemon lists a large table only if something may go, and within an hour."""

from datetime import timedelta
from pathlib import Path

import pytest

from tests.cloud.idle_tables import FORMATS, data_folder, idle_tables
from tests.daemon.large_tables import LARGE, enlarge, last_report, report_after
from tests.harness import actions, recipes
from tests.harness.clock import SteppingClock
from tests.harness.daemon import Daemon
from tests.harness.gleaner import HEADS_ONLY, OFTEN
from tests.harness.objects import JUST_NOW
from tests.harness.store import Store
from tests.harness.tables import filled, image_of
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset, read, rows

pytestmark = pytest.mark.backends("disk")

NO_WRITER_GRACE = ("--writer-grace", "0s", "--force")


def large_dataset(store: Store) -> Dataset:
    dataset = Dataset(store).churn()
    enlarge(store, f"{dataset.folder}/data")
    return dataset


def report_after_append(daemon: Daemon, dataset: Dataset, branch: str | None = None) -> dict:
    return report_after(daemon, lambda: dataset.write(rows(0), "append", branch))


@pytest.mark.parametrize("files", [10, LARGE])
@pytest.mark.parametrize("format", FORMATS)
def test_only_a_small_table_is_listed_after_a_commit(gleaner, stores, format, files):
    store = stores.empty()
    tables = idle_tables(format, store.url)
    table = tables.files(0, tables.first)
    enlarge(filled(store, table, JUST_NOW), data_folder(table), files)
    daemon = gleaner.serve(store, *OFTEN)
    first = last_report(daemon)

    # The files that make the version visible are written last.
    commit = sorted(tables.files(0, tables.commit).items(), key=lambda it: is_a_head(it[0]))
    later = report_after(daemon, lambda: store.objects.write_all(dict(commit), JUST_NOW))

    assert (later["outcome"], later["versions"]) == ("clean", {"kept": 2, "expired": 0})
    assert ("listed_at" in later) == (later["live"] == first["live"]) == (files == LARGE)
    requested = daemon.post("/v1/passes", ledger=first["ledger"], wait="60s").json["report"]
    assert "listed_at" not in requested
    assert requested["live"]["bytes"] > first["live"]["bytes"]


def is_a_head(key: str) -> bool:
    return any(part in key for part in ("/_versions/", "/snapshot/", "/_delta_log/", "/v"))


def test_a_commit_that_expires_a_version_is_followed_by_its_removal(gleaner, stores):
    dataset = large_dataset(stores.empty())
    daemon = gleaner.serve(
        dataset.store, "--keep", "4", "--min-age", "0s", *NO_WRITER_GRACE, *OFTEN
    )
    assert "listed_at" in report_after_append(daemon, dataset)

    assert report_after_append(daemon, dataset)["versions"] == {"kept": 4, "expired": 1}

    assert len(dataset.open().versions()) == 4


def test_a_version_that_has_to_wait_goes_when_it_comes_of_age(gleaner, stores, tmp_path):
    dataset, clock = large_dataset(stores.empty()), SteppingClock(tmp_path / "clock", True)
    options = ("--keep", "3", "--min-age", "30m", *NO_WRITER_GRACE, *OFTEN)
    daemon = gleaner.serve(dataset.store.with_variables(**clock.variables), *options)
    assert "listed_at" in report_after_append(daemon, dataset)

    clock.set_ahead_by(timedelta(minutes=31))

    eventually(lambda: len(dataset.open().versions()) == 3, "the oldest version to go")


def test_damage_shows_within_an_hour_of_the_last_listing(gleaner, stores, tmp_path):
    dataset, clock = large_dataset(stores.empty()), SteppingClock(tmp_path / "clock", True)
    daemon = gleaner.serve(dataset.store.with_variables(**clock.variables), *OFTEN)
    last_report(daemon)
    lose_a_data_file(dataset)
    clock.set_ahead_by(timedelta(minutes=50))
    assert report_after_append(daemon, dataset)["outcome"] == "clean"

    clock.set_ahead_by(timedelta(minutes=61))

    daemon.wait_for_metric("gleaner_damaged", 1)


def test_a_commit_does_not_clear_damage_that_a_dry_run_found(gleaner, stores):
    dataset = large_dataset(stores.empty())
    daemon = gleaner.serve(dataset.store, *OFTEN)
    last_report(daemon)
    lose_a_data_file(dataset)
    assert daemon.run_pass(ledger="t", dry_run=True).outcome == "damaged"

    assert report_after_append(daemon, dataset)["outcome"] == "damaged"


def lose_a_data_file(dataset: Dataset) -> None:
    next(Path(dataset.uri, "data").glob("*.lance")).unlink()


def test_what_a_commit_needs_is_put_back_in_the_same_tick(gleaner, stores, tmp_path):
    store, clock = stores.empty().with_trash(), SteppingClock(tmp_path / "clock", True)
    dataset = large_dataset(store)
    before, first = image_of(store), dataset.open(version=1)
    contents = read(first)
    first.restore()
    late_commit = store.objects.take(store.keys - before.keys())
    filled(store, before)
    assert gleaner.collect(store, *HEADS_ONLY).ledger.expired == 2
    options = ("--keep", "9", *NO_WRITER_GRACE, "--interval", "10m")
    daemon = gleaner.serve(store.with_variables(**clock.variables), *options)

    def commit_and_tick() -> None:
        store.objects.write_all(late_commit, JUST_NOW)
        clock.set_ahead_by(timedelta(minutes=11))

    assert "listed_at" in report_after(daemon, commit_and_tick)

    daemon.wait_for_metric("gleaner_restored_objects_total", 1)
    assert read(dataset.open()) == contents


def test_damage_that_a_put_back_cannot_mend_is_reported_at_once(gleaner, stores):
    dataset = large_dataset(stores.empty().with_trash())
    slow_write = dataset.stage(rows(500))
    assert gleaner.collect(
        dataset.store.with_no_orphan_age(), *NO_WRITER_GRACE
    ).ledger.removed.objects
    daemon = gleaner.serve(dataset.store, *NO_WRITER_GRACE, *OFTEN)
    last_report(daemon)
    for file in Path(dataset.uri).rglob("*.trashed"):
        file.unlink()

    dataset.commit(slow_write)

    daemon.wait_for_metric("gleaner_damaged", 1)


def test_old_findings_are_dated_on_the_page_and_not_logged_again(gleaner, stores, browser):
    dataset = large_dataset(stores.empty())
    gleaner.collect(dataset.store)
    dataset.store.objects.delete(dataset.manifests()[None, 1])
    daemon = gleaner.serve(dataset.store, *OFTEN)

    (warning,) = report_after_append(daemon, dataset)["warnings"]

    assert daemon.process.stderr.count(warning) == 1
    browser.visit(daemon.url)
    browser.wait_for("body", "files last listed")


def test_a_new_fork_and_its_commits_are_listed(gleaner, stores):
    dataset = large_dataset(stores.empty())
    dataset.open().create_branch("dev")
    daemon = gleaner.serve(dataset.store, *OFTEN)
    assert "listed_at" in report_after_append(daemon, dataset)

    assert "listed_at" not in report_after_append(daemon, dataset, "dev")
    assert "listed_at" not in report_after(daemon, lambda: dataset.open().create_branch("new"))


def test_a_head_that_moves_without_its_lease_is_noticed(gleaner, stores):
    dataset = large_dataset(stores.empty())
    daemon = gleaner.serve(dataset.store, "--writers", "leased", *OFTEN)

    report_after_append(daemon, dataset)

    assert daemon.metric("gleaner_writers_distrusted") == 1


def test_a_large_fluree_ledger_is_not_listed_after_a_build(gleaner, stores):
    store = stores.copy_of(recipes.short_chain)
    enlarge(store, f"{recipes.LEDGER}/main/commit")
    daemon = gleaner.serve(store, "--keep", "100", *OFTEN)

    later = report_after(daemon, lambda: store.run(actions.build, recipes.MAIN))

    assert (later["outcome"], "listed_at" in later) == ("clean", True)
