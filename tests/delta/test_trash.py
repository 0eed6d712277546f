"""Restores by the engine and by gleaner, pins, and a daemon beside a writer."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from tests.delta.table import AT_ONCE, LOG, Table, ids, removal, rows
from tests.harness.backends import Stores
from tests.harness.gleaner import NO_GRACE, OFTEN, RARELY, Exit, Gleaner
from tests.harness.proxy import Proxy, Request
from tests.harness.tables import backdate, filled, image_of, repeating
from tests.harness.waiting import eventually
from tests.operator.commands import restore
from tests.operator.volume import mount_volume

pytestmark = pytest.mark.backends("disk")


def commit_a_restore(table: Table, version: int) -> None:
    """The second half of a RESTORE, which has already seen that the files are there."""
    (head,), (old,) = table.actions(table.commits()[-1], "add"), table.actions(version, "add")
    table.commit(removal(head), {"add": old})


def pin(gleaner: Gleaner, table: Table, version: int, expect: Exit = Exit.DONE) -> str:
    process = gleaner.start_at_gate(table.store, "pin", "t:main", "--version", str(version))
    return process.expect(expect).stderr


@pytest.mark.backends("disk", "s3", "versioned")
def test_restore_brings_back_versions_and_their_log(gleaner: Gleaner, table: Table, stores: Stores):
    original = Table(replace(stores, backend="disk").empty()).churn(4, checkpoints=(2,))
    filled(table.store, image_of(original.store), timedelta(days=32))
    store, before = table.store.with_trash(), table.keys
    gleaner.collect(store, *AT_ONCE)
    assert (table.commits(), table.data) == ([2, 3], table.files())

    restored = restore(gleaner, store, ledger="t")

    assert [version["id"] for version in restored["versions"]] == ["0", "1", "2"]
    assert (gleaner.collect(store, *AT_ONCE).ledger.kept, table.keys) == (4, before)
    assert table.read(0) == ids(0)


def test_restore_brings_back_a_log_that_went_in_two_passes(gleaner: Gleaner, table: Table):
    table.churn(6, checkpoints=(2, 4)).leave(f"{LOG}/.{0:020}.json.crc")
    store, before = table.store.with_trash().later(timedelta(days=32)), table.keys
    gleaner.collect(store, "--keep", "3")
    gleaner.collect(store)
    assert table.commits() == [4, 5]

    restore(gleaner, store, ledger="t")

    assert table.keys == before


@pytest.mark.parametrize("commits", [1, 4, 6])
def test_restore_puts_no_old_log_into_a_table_that_was_made_anew(gleaner, table: Table, commits):
    """Checksums go a pass later. Hadoop refuses to read a commit that lies beside another's."""
    table.churn(6, checkpoints=(2, 4)).leave(f"{LOG}/.{0:020}.json.crc")
    store = table.store.with_trash().later(timedelta(days=32))
    gleaner.collect(store)
    assert gleaner.collect(store).keys == {table.key(f"{LOG}/.{0:020}.json.crc")}
    table.store.objects.take(table.keys)  # As `rm -r t/*` does, which leaves `.gleaner`.
    for version in range(commits):
        table.write(rows(500 + 5 * version))
    log = table.log

    process = gleaner.start_on(store, "restore", "--ledger", "t")
    process.wait()

    assert (table.log, table.read()) == (log, ids(500, 5 * commits))
    assert "stays in the trash" in process.stderr


def test_a_pass_mends_no_new_log_with_an_old_commit(gleaner: Gleaner, table: Table):
    store = table.churn(6, checkpoints=(4,)).store.with_trash().later(timedelta(days=32))
    gleaner.collect(store)
    table.store.objects.take(table.keys)
    table.create().write(rows(5)).write(rows(10)).store.objects.delete(table.log_key(1))

    gleaner.start_on(store, "collect").wait()

    assert table.commits() == [0, 2]


def test_restore_stops_at_a_version_that_is_not_whole(gleaner: Gleaner, table: Table):
    store = table.churn(4).store.with_trash()
    table.store.objects.take(table.files(1))
    gleaner.collect(store, *AT_ONCE)

    restored = restore(gleaner, store, ledger="t", expect=Exit.DAMAGED)

    assert [version["id"] for version in restored["versions"]] == ["2"]
    assert gleaner.collect(store, *AT_ONCE).ledger.kept == 2


@pytest.mark.backends("s3")
def test_a_restore_between_plan_and_window_keeps_its_files(gleaner, table: Table, s3_proxy: Proxy):
    def saves_its_state(request: Request) -> bool:
        return request.method == "PUT" and request.path.endswith("memory.json")

    store = table.churn().store
    with gleaner.stalled_at(saves_its_state, s3_proxy, store, "collect", *AT_ONCE) as collect:
        table.open().restore(0)
    collect.expect(Exit.DONE)

    assert table.read() == ids(0)
    assert not table.files(1) & table.data


@pytest.mark.backends("disk", "s3")
def test_a_restore_that_lands_too_late_is_mended_by_the_next_pass(gleaner, table: Table):
    store = table.churn().store.with_trash()
    gleaner.collect(store, *AT_ONCE)
    commit_a_restore(table, 0)

    assert gleaner.collect(store, *AT_ONCE).ledger.restored == 1

    assert (table.read(), table.data) == (ids(0), table.files())


def test_a_daemon_mends_it_at_its_next_look(gleaner: Gleaner, table: Table):
    daemon = gleaner.serve(table.churn().store.with_trash(), *AT_ONCE, *OFTEN)
    assert daemon.wait_for_report("t").removed.objects == 2

    commit_a_restore(table, 0)

    eventually(lambda: table.files() <= table.data, "the file to come back")
    assert table.read() == ids(0)


def test_a_pin_keeps_its_version_and_the_log_that_opens_it(gleaner: Gleaner, table: Table):
    backdate(table.churn(6, checkpoints=(2, 4)).store, timedelta(days=32))
    pin(gleaner, table, 3)

    gleaner.collect(table.store, *AT_ONCE)

    assert (table.commits()[0], table.read(3)) == (2, ids(30))


def test_an_expired_version_cannot_be_pinned(gleaner: Gleaner, table: Table):
    """Although it lacks nothing yet."""
    gleaner.collect(table.create().write(rows(5)).store, *AT_ONCE)

    assert "reclaimed" in pin(gleaner, table, 0, Exit.USAGE)


def test_a_vacuumed_version_cannot_be_pinned(gleaner: Gleaner, table: Table):
    table.create().write(rows(5)).churn(1)
    table.open().vacuum(0, dry_run=False, enforce_retention_duration=False)

    assert "reclaimed" in pin(gleaner, table, 0, Exit.USAGE)


@pytest.mark.backends("disk", "s3")
def test_deltalake_writes_beside_a_daemon(gleaner: Gleaner, table: Table):
    daemon = gleaner.serve(table.churn(1).store, *AT_ONCE, *OFTEN)

    with repeating(lambda: table.churn(1, checkpoints=tuple(range(0, 10_000, 5)))):
        eventually(lambda: daemon.metric("gleaner_passes_total", outcome="collected") > 2, "passes")
    eventually(lambda: table.data == table.files(), "the last garbage to go")

    assert table.read() == ids(table.commits()[-1] * 10)
    assert daemon.metric("gleaner_passes_total", outcome="damaged") == 0


def test_a_daemon_does_not_mistake_a_number_that_is_used_again(gleaner: Gleaner, table: Table):
    daemon = gleaner.serve(table.churn().store, *NO_GRACE, *RARELY)
    daemon.wait_for_report("t")
    table.store.objects.delete(table.log_key(2))
    table.write(rows(100))

    daemon.run_pass(ledger="t", orphans=True)

    assert (table.read(), table.data) == (ids(10) + ids(100), table.files() | table.files(0))


def test_a_full_disk_needs_no_room_for_the_floor(gleaner: Gleaner, table: Table, tmp_path: Path):
    live = table.churn().files()
    with mount_volume(tmp_path.resolve() / "volume") as volume:
        full = Table(filled(volume.new_store(), image_of(table.store), timedelta(days=1)))
        volume.fill(inodes=True)

        with Gleaner(volume.launcher_of(gleaner.binary)) as inside:
            inside.start_on(full.store, "collect", *AT_ONCE).wait()

        assert full.data == live
