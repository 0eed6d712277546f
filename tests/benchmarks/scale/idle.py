"""What a daemon costs when there is nothing to do."""

import time
from collections.abc import Iterator

from tests.benchmarks.imitation import ImitatedBucket
from tests.benchmarks.markdown import MIB, Figure, judged, mebibytes
from tests.benchmarks.scale.daemons import cpu_clock, wait_for_passes
from tests.benchmarks.scale.fleet import Fleet
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import memory
from tests.benchmarks.traffic import by_kind, trace
from tests.benchmarks.venues import imitating, on_disk
from tests.benchmarks.workloads.fluree import FlureeBuilds
from tests.harness.gleaner import Gleaner
from tests.harness.ticks import next_tick

_LEDGERS = 10_000
_INTERVAL = 5
"""Seconds. The default would make the rows slow, and a shorter one flatters nothing."""


def idle_ledgers(settings: Settings) -> Iterator[Figure]:
    return idle(settings, Fleet(_LEDGERS, builds=1).in_bucket(), _LEDGERS, "ledgers")


def idle(settings: Settings, bucket: ImitatedBucket, ledgers: int, kind: str) -> Iterator[Figure]:
    with imitating(bucket, round_trip=0) as copy, Gleaner(settings.binary) as gleaner:
        assert copy.traffic is not None
        began = time.time()
        daemon = gleaner.serve(copy.distant, "--interval", f"{_INTERVAL}s")
        wait_for_passes(daemon, ledgers)
        start_up = f"{time.time() - began:.0f} s, {len(copy.traffic):,} requests"
        tick = next_tick(copy.traffic, lambda exchange: exchange.began, _INTERVAL)
        resident, peak = (memory(daemon.process.pid, field) for field in ("VmRSS", "VmHWM"))
    if settings.trace:
        print("```", *trace(tick, tick[0].began), "```", sep="\n")
    kinds, title = by_kind(tick), f"{ledgers:,} idle {kind}"
    writes = kinds["PUT"] + kinds["DELETE"]
    sizes = f"{mebibytes(resident)}, at most {mebibytes(peak)}"
    # A tick also lists the ledgers and reads a few gates, for which 1% is allowed.
    each = round(len(tick) / ledgers, 2)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    yield f"{title}: memory", judged(sizes, "< 150 MiB", peak < 150 * MIB)
    yield f"{title}: a tick", judged(f"{each} requests a branch, {counts}", "≤ 1", each <= 1.01)
    yield f"{title}: writes in a tick", judged(f"{writes}", "none", not writes)
    yield f"{title}: the passes at start-up", start_up


def idle_sidecar(settings: Settings) -> Iterator[Figure]:
    with on_disk(FlureeBuilds(12)) as copy, Gleaner(settings.binary) as gleaner:
        daemon = gleaner.serve(copy.store, "--interval", f"{_INTERVAL}s", "--min-age", "0s")
        wait_for_passes(daemon, 1)
        clock, span = cpu_clock(daemon.process.pid), 2 * _INTERVAL
        before = time.clock_gettime(clock)
        time.sleep(span)
        share = (time.clock_gettime(clock) - before) / span
        resident = memory(daemon.process.pid, "VmRSS")
    title = "An idle sidecar"
    yield f"{title}: memory", judged(mebibytes(resident), "< 30 MiB", resident < 30 * MIB)
    yield f"{title}: CPU", judged(f"{share:.3%} of a core", "< 0.1%", share < 0.001)
