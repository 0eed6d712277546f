"""What a daemon's requests cost at S3's prices. These rows count, so any build gives the same."""

import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from tests.benchmarks.copies import folder_store
from tests.benchmarks.imitation import Blob, ImitatedBucket
from tests.benchmarks.markdown import MIB, Figure, judged, mebibytes
from tests.benchmarks.scale.daemons import follow_a_commit, wait_for_passes
from tests.benchmarks.scale.fleet import idle_files
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import memory
from tests.benchmarks.traffic import Exchange, Traffic, by_kind, trace
from tests.benchmarks.venues import PREFIX, imitating
from tests.cloud.idle_tables import (
    DOLLARS_PER_THOUSAND,
    FORMATS,
    TICKS_A_DAY,
    begins_a_tick,
    data_folder,
    idle_tables,
)
from tests.harness import actions
from tests.harness.clock import SteppingClock
from tests.harness.daemon import Daemon
from tests.harness.gleaner import RARELY, Gleaner
from tests.harness.recipes import LEDGER, MAIN
from tests.harness.tables import AGES_AGO, image_of
from tests.harness.waiting import eventually

_TARGETS = {100: 0.25, 10_000: 5.0}
"""Dollars a day, by the number of tables."""
_TICKS = 25
"""One round of looks at the quiet tables."""
_PARTITIONS = 200
_LARGE = 100_000

Files = Callable[[str], Mapping[str, bytes]]
"""Gives a store's files, for its URL."""


@dataclass(frozen=True)
class _Served:
    daemon: Daemon
    bucket: ImitatedBucket
    traffic: Traffic
    url: str
    clock: SteppingClock

    def tick_starts(self, traffic: Traffic) -> list[int]:
        def is_start(exchange: Exchange) -> bool:
            return begins_a_tick(exchange.method, unquote(exchange.target), self.url)

        return [at for at, exchange in enumerate(traffic) if is_start(exchange)]

    def next_ticks(self, count: int) -> Traffic:
        self.traffic.clear()
        eventually(lambda: len(self.tick_starts(self.traffic)) > count, "ticks", within=1800)
        starts = self.tick_starts(self.traffic)
        return self.traffic[starts[0] : starts[count]]

    def pass_an_hour(self) -> Traffic:
        """Gives the requests until two whole ticks have gone by with no plan."""
        self.traffic.clear()
        # A daemon that saw one clock move before the other would record a jump in every gate.
        os.kill(self.daemon.process.pid, signal.SIGSTOP)
        self.bucket.ahead += 3600
        self.clock.set_ahead_by(timedelta(seconds=self.bucket.ahead))
        os.kill(self.daemon.process.pid, signal.SIGCONT)

        def has_settled() -> bool:
            time.sleep(0.2)
            starts = self.tick_starts(self.traffic)
            return len(starts) > 3 and not _plans(self.traffic[starts[-3] :])

        eventually(has_settled, "the sweeps to end", within=1800)
        return list(self.traffic)


def _plans(traffic: Traffic) -> int:
    return sum(it.method == "GET" and "memory.json" in it.target for it in traffic)


def _blobs(files: Mapping[str, bytes], written: float) -> dict[str, Blob]:
    return {f"{PREFIX}/{key}": Blob.of(contents, written) for key, contents in files.items()}


@contextmanager
def _serving(
    settings: Settings, files: Files, tables: int, *options: str, steps_clock: bool = False
) -> Iterator[_Served]:
    """A clock that can be stepped makes the daemon several times slower."""
    bucket = ImitatedBucket({})
    with (
        imitating(bucket, round_trip=0) as copy,
        tempfile.TemporaryDirectory() as folder,
        Gleaner(settings.binary) as gleaner,
    ):
        assert copy.traffic is not None
        url, clock = copy.store.url, SteppingClock(Path(folder, "clock"), passes_time=True)
        bucket.add(_blobs(files(url), time.time() - AGES_AGO.total_seconds()))
        variables = clock.variables if steps_clock else {}
        daemon = gleaner.serve(copy.distant.with_variables(**variables), *options)
        wait_for_passes(daemon, tables)
        yield _Served(daemon, bucket, copy.traffic, url, clock)


def _files(format: str, tables: int, url: str) -> Mapping[str, bytes]:
    return idle_files(format, tables, url, versions=1)


def _price(kinds: Mapping[str, float]) -> float:
    return sum(DOLLARS_PER_THOUSAND[kind] * count / 1000 for kind, count in kinds.items())


def _day(format: str, tables: int, settings: Settings) -> Iterator[Figure]:
    """A day is its ticks, by the mean of a round of them, and what 24 steps of an hour add."""
    interval = "10ms" if tables < 1000 else "1s"
    files = partial(_files, format, tables)
    with _serving(settings, files, tables, "--interval", interval, steps_clock=True) as served:
        served.next_ticks(10)
        hours = [exchange for _ in range(24) for exchange in served.pass_an_hour()]
        ticks = served.next_ticks(_TICKS)
        other_ticks = TICKS_A_DAY - len(served.tick_starts(hours))
        peak = memory(served.daemon.process.pid, "VmHWM")
    if settings.trace:
        print("```", *trace(ticks[: 2 * len(ticks) // _TICKS], ticks[0].began), "```", sep="\n")
    kinds = by_kind(hours)
    kinds += Counter({kind: n * other_ticks // _TICKS for kind, n in by_kind(ticks).items()})
    title, price, target = f"{tables:,} idle tables, {format}", _price(kinds), _TARGETS[tables]
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    bill = f"${price:.2f}: {counts}, with {_plans(hours):,} sweeps"
    yield f"{title}: a day", judged(bill, f"${target:.2f}", price <= target)
    writes = kinds["PUT"] + kinds["DELETE"]
    yield (
        f"{title}: a tick",
        ", ".join(f"{n / _TICKS:.1f} {kind}" for kind, n in by_kind(ticks).items()),
    )
    yield f"{title}: writes", judged(f"{writes}", "none", not writes)
    if tables > 1000:
        yield f"{title}: memory", judged(mebibytes(peak), "150 MiB", peak <= 150 * MIB)


def _memory(format: str, settings: Settings) -> Iterator[Figure]:
    files = partial(idle_files, format, 10_000, versions=10)
    options = ("--keep", "10", "--no-orphans", "--interval", "1s")
    with _serving(settings, files, 10_000, *options) as served:
        assert not served.daemon.metric("gleaner_trash_bytes"), "a table with a removal is not idle"
        served.next_ticks(_TICKS)
        peak = memory(served.daemon.process.pid, "VmHWM")
    title = f"10,000 idle tables of ten versions, {format}: memory"
    yield title, judged(mebibytes(peak), "150 MiB", peak <= 150 * MIB)


def _three_formats(settings: Settings) -> Iterator[Figure]:
    """The partitions are a Parquet table's, which no format claims, so the walk goes into each."""

    formats = ("lance", "paimon", "iceberg")

    def files(url: str) -> Mapping[str, bytes]:
        tables = {key: data for it in formats for key, data in _files(it, 1, url).items()}
        return tables | {f"events/day={day}/0.parquet": b"" for day in range(_PARTITIONS)}

    with _serving(settings, files, len(formats), "--interval", "100ms") as served:
        served.next_ticks(10)
        each = len(served.next_ticks(_TICKS)) / _TICKS
    title = f"A tick over three formats' tables, beside {_PARTITIONS} partitions"
    yield title, judged(f"{each:.0f} requests", "40", each <= 40)


def _requests_after_a_build(settings: Settings, branches: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        store = folder_store(Path(folder))
        store.run(actions.fan_out, LEDGER, branches)
        before = image_of(store)
        store.run(actions.build, MAIN)
        built = {key: data for key, data in image_of(store).items() if before.get(key) != data}
    options = ("--keep", "2", "--min-age", "0s", *RARELY)
    with _serving(settings, lambda _: before, 1, *options) as served:
        served.bucket.add(_blobs(built, time.time() - AGES_AGO.total_seconds() / 2))
        served.traffic.clear()
        assert served.daemon.run_pass(ledger=LEDGER).expired == 1
        return _count(served.traffic, settings)


def _branches(settings: Settings) -> Iterator[Figure]:
    few, many = (_requests_after_a_build(settings, branches) for branches in (10, 100))
    each = (many - few) / 90
    counts = f"{few} requests, then {many}: {each:.1f} for each branch"
    yield "A pass after one Fluree build, from 10 branches to 100", judged(counts, "2", each <= 2)


def _count(traffic: Traffic, settings: Settings) -> int:
    if settings.trace:
        print("```", *trace(traffic, traffic[0].began), "```", sep="\n")
    return len(traffic)


def _one_commit(settings: Settings) -> Iterator[Figure]:
    """A small table's pass lists it, as a requested one does."""
    for format in FORMATS:
        with _serving(settings, partial(_files, format, 10), 10, *RARELY) as served:
            tables = idle_tables(format, served.url, 1)
            first = served.daemon.get("/v1/ledgers").json[0]["ledger"]
            served.bucket.add(_blobs(tables.files(0, tables.commit), time.time()))
            served.traffic.clear()
            assert served.daemon.run_pass(ledger=first).expired == 0
            count = _count(served.traffic, settings)
        title = f"A daemon's pass after one commit, among 10 small tables, {format}"
        yield title, judged(f"{count} requests", "40", count <= 40)
        count = _requests_after_a_large_tables_commit(settings, format)
        title = f"The tick and the pass after one commit, with {_LARGE:,} objects, {format}"
        yield title, judged(f"{count} requests", "40", count <= 40)


def _requests_after_a_large_tables_commit(settings: Settings, format: str) -> int:
    """Files of no known kind make it large."""

    def files(url: str) -> Mapping[str, bytes]:
        table = _files(format, 1, url)
        return {**table, **{f"{data_folder(table)}/notes-{n}.txt": b"" for n in range(_LARGE)}}

    with _serving(settings, files, 1, "--interval", "5s") as served:
        tables = idle_tables(format, served.url, 1)

        def commit() -> None:
            served.bucket.add(_blobs(tables.files(0, tables.commit), time.time()))
            served.traffic.clear()

        follow_a_commit(served.daemon, commit)
        return _count(served.traffic, settings)


def _requests_for_one_table(settings: Settings, format: str, tables: int) -> int:
    bucket = ImitatedBucket({})
    with imitating(bucket, round_trip=0) as copy, Gleaner(settings.binary) as gleaner:
        assert copy.traffic is not None
        files = _files(format, tables, copy.store.url)
        bucket.add(_blobs(files, time.time() - AGES_AGO.total_seconds()))
        name = min(gleaner.plan(copy.store).ledgers)
        gleaner.collect(copy.distant, "--table", name)
        return _count(copy.traffic, settings)


def _one_table(settings: Settings) -> Iterator[Figure]:
    for format in ("fluree", *FORMATS):
        few, many = (_requests_for_one_table(settings, format, count) for count in (30, 300))
        counts = f"{few} requests, then {many}: {many / few:.1f} times"
        title = f"`--table` with nothing to remove, from 30 tables to 300, {format}"
        yield title, judged(counts, "2", many <= 2 * few)


BILLS: dict[str, Callable[[Settings], Iterator[Figure]]] = {
    **{
        f"day-{format}-{tables}": partial(_day, format, tables)
        for tables in _TARGETS
        for format in ("fluree", *FORMATS)
    },
    **{f"memory-{format}": partial(_memory, format) for format in ("fluree", *FORMATS)},
    "three-formats": _three_formats,
    "branches": _branches,
    "one-commit": _one_commit,
    "one-table": _one_table,
}
