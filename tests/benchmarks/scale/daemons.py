"""What the rows of a daemon have in common."""

import ctypes
import re
import time

from tests.harness.daemon import Daemon
from tests.harness.waiting import eventually


def wait_for_passes(daemon: Daemon, count: int) -> None:
    """Looks seldom and parses little, since the daemon's server may be in this process."""

    def have_ended() -> bool:
        time.sleep(0.5)
        metrics = daemon.get("/metrics").expect(200).body.decode()
        found = re.findall(r'^gleaner_passes_total\{outcome="(\w+)"\} (\d+)', metrics, re.MULTILINE)
        passes = {outcome: int(number) for outcome, number in found if int(number)}
        assert passes.keys() <= {"clean", "collected"}, f"{passes}\n{daemon.process.stderr[-2000:]}"
        return sum(passes.values()) >= count

    eventually(have_ended, "the passes at start-up", within=1800)


def cpu_clock(pid: int) -> int:
    """Counts nanoseconds, where /proc counts hundredths of a second."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return clock.value
