"""What a daemon costs when there is nothing to do."""

import time
from collections.abc import Iterator

from tests.benchmarks.markdown import MIB, Figure, judged, mebibytes
from tests.benchmarks.scale.daemons import cpu_clock, wait_for_passes
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import memory
from tests.benchmarks.venues import on_disk
from tests.benchmarks.workloads.fluree import FlureeBuilds
from tests.harness.gleaner import Gleaner

_INTERVAL = 5
"""Seconds. The default would make the row slow, and a shorter one flatters nothing."""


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
