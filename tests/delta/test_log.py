"""Trimming the log."""

from datetime import timedelta

import pytest

from tests.delta import by_hand
from tests.delta.table import AT_ONCE, HINT, LOG, LOG_RETENTION, Table, ids
from tests.harness.gleaner import HEADS_ONLY, Exit, Gleaner
from tests.harness.proxy import Proxy, s3_error
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING, backdate

pytestmark = pytest.mark.backends("disk")

PAST_RETENTION = timedelta(days=32)


def history(table: Table, properties: dict[str, str] | None = None) -> Table:
    """Versions 0 to 5, with checkpoints at 2 and 4."""
    return table.create(properties).churn(5, checkpoints=(2, 4))


def later(table: Table) -> Store:
    return table.store.later(PAST_RETENTION)


@pytest.mark.backends("disk", "s3")
def test_the_log_is_cut_at_the_last_checkpoint_that_is_old_enough(gleaner, table: Table):
    history(table).open().compact_logs(1, 3)
    table.leave(f"{LOG}/{1:020}.crc", f"{LOG}/{4:020}.crc")
    backdate(table.store, PAST_RETENTION)
    table.churn(2, checkpoints=(7,))
    kept = {key for key in table.log if key >= table.log_key(4, "")}

    gleaner.collect(table.store, *EVERYTHING, "--no-orphans")

    assert (table.log, table.commits(), table.read()) == (kept, [4, 5, 6, 7], ids(70))
    table.churn(1)
    again = gleaner.collect(table.store, *AT_ONCE).ledger
    assert (again.keys, again.warnings) == (table.files(7), [])


def test_no_flag_shortens_the_logs_retention(gleaner: Gleaner, table: Table):
    log = history(table, {LOG_RETENTION: "interval 40 days"}).log

    gleaner.collect(later(table), *EVERYTHING)
    assert table.log == log

    gleaner.collect(table.store.later(timedelta(days=42)))
    assert table.commits() == [4, 5]


def test_a_table_can_turn_the_trim_off(gleaner: Gleaner, table: Table):
    log = history(table, {"delta.enableExpiredLogCleanup": "false"}).log

    assert len(gleaner.collect(later(table)).keys) == 5

    assert table.log == log


@pytest.mark.parametrize(("keep", "first"), [(2, 4), (3, 2), (5, 0)])
def test_a_kept_version_still_opens(gleaner: Gleaner, table: Table, keep: int, first: int):
    gleaner.collect(later(history(table)), "--keep", str(keep))

    assert table.commits() == list(range(first, 6))
    assert table.read(6 - keep) == ids((6 - keep) * 10)


def test_the_checkpoint_that_the_hint_names_stays(gleaner: Gleaner, table: Table):
    table.churn(3, checkpoints=(2,))
    hint = table.store.objects.read(key := table.key(HINT))
    table.churn(3, checkpoints=(4,)).store.objects.write(key, hint)

    gleaner.collect(later(table))

    assert (table.checkpoints(), table.commits()[0], table.read()) == ([2, 4], 2, ids(50))


@pytest.mark.parametrize("hint", [None, b"", b"{}"], ids=["absent", "empty", "no version"])
def test_a_log_with_no_hint_keeps_its_first_commit(gleaner: Gleaner, table: Table, hint):
    """Trino finds checkpoints only through the hint, and otherwise starts at commit 0."""
    history(table).store.objects.delete(table.key(HINT))
    if hint is not None:
        table.store.objects.write(table.key(HINT), hint)

    report = gleaner.collect(later(table)).ledger

    assert (table.commits()[0], table.data) == (0, table.files())
    assert "Have the engine write a checkpoint" in report.warnings[0]
    table.churn(1, checkpoints=(6,))
    assert (gleaner.collect(later(table)).ledger.warnings, table.commits()) == ([], [6])


def test_a_checkpoint_that_lacks_a_part_is_no_cut(gleaner: Gleaner, table: Table):
    table.store.objects.delete(by_hand.split(history(table), 4)[1])
    by_hand.hint_at(table, 4)

    gleaner.collect(later(table))

    by_hand.hint_at(table, 2)
    assert (table.commits()[0], table.read()) == (2, ids(50))


def test_a_checkpoint_that_cannot_be_read_is_no_cut(gleaner: Gleaner, table: Table):
    history(table).store.objects.write(table.log_key(2, "checkpoint.parquet"), b"PAR1, cut short")

    report = gleaner.collect(later(table), "--keep", "3").ledger

    assert table.commits()[0] == 0
    assert "version 2 would no longer open" in report.warnings[0]
    assert (
        "2.checkpoint"
        in gleaner.verify(later(table), "--keep", "3", expect=Exit.DAMAGED).ledger.reason
    )


def test_a_sidecar_goes_after_its_last_checkpoint(gleaner: Gleaner, table: Table):
    history(table)
    old, _ = by_hand.with_a_sidecar(table, 2), by_hand.with_a_sidecar(table, 4)
    by_hand.hint_at(table, 4)

    assert old not in gleaner.collect(later(table)).keys
    assert gleaner.collect(later(table)).keys == {old}

    assert (table.checkpoints(), table.read()) == ([4], ids(50))


@pytest.mark.parametrize(("keep", "first"), [(3, 4), (5, 0)])
def test_protected_checkpoints_go_together_or_not_at_all(gleaner, table: Table, keep, first):
    history(table).set_properties({"delta.requireCheckpointProtectionBeforeVersion": "4"})
    table.set_features("checkpointProtection")

    gleaner.collect(later(table), "--keep", str(keep))

    assert table.commits()[0] == first


@pytest.mark.backends("s3")
def test_a_refused_delete_leaves_no_gap(gleaner: Gleaner, table: Table, s3_proxy: Proxy):
    backdate(history(table).store, PAST_RETENTION)
    s3_proxy.intercept(lambda it: table.log_key(1) in it.deletes, s3_error(403, "AccessDenied"))

    gleaner.collect(table.store.through(s3_proxy), expect=Exit.FAILED)

    assert (table.commits(), table.checkpoints()) == ([1, 2, 3, 4, 5], [2, 4])
    assert table.data == table.files()
    gleaner.collect(table.store)
    assert (table.commits(), table.checkpoints()) == ([4, 5], [4])


def test_a_young_file_keeps_those_after_it(gleaner: Gleaner, table: Table):
    """Every version has expired, but one file of the log is within the writer grace."""
    backdate(history(table).store, PAST_RETENTION)
    key = table.log_key(2, "crc")
    table.store.objects.write(key, b"{}")

    report = gleaner.collect(table.store, *HEADS_ONLY).ledger

    assert (table.commits(), table.checkpoints()) == ([4, 5], [2, 4])
    assert report.waiting["writer-grace"].amount.objects == 2
