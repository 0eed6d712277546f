"""What the rows of a daemon have in common."""

import ctypes
import re
import signal
import time
from collections.abc import Callable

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


def wait_for_logged_passes(daemon: Daemon, count: int) -> None:
    """Asks the daemon nothing, so that its CPU time is all its own."""
    eventually(lambda: _logged_passes(daemon) >= count, "a pass", within=600)


def _logged_passes(daemon: Daemon) -> int:
    return daemon.process.stderr.count("pass ended")


def follow_a_commit(daemon: Daemon, commit: Callable[[], object]) -> None:
    """Returns after the tick that notices `commit`, and its pass. No tick runs during `commit`."""
    passes = _logged_passes(daemon)
    daemon.process.send(signal.SIGSTOP)
    commit()
    daemon.process.send(signal.SIGCONT)
    wait_for_logged_passes(daemon, passes + 1)
    # A look at the trash follows the pass.
    time.sleep(0.2)


def cpu_clock(pid: int) -> int:
    """Counts nanoseconds, where /proc counts hundredths of a second."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return clock.value
