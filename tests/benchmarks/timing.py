"""Times gleaner and the peers, and takes their peak memory."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.harness.environment import REPOSITORY, Variables, child_environment
from tests.harness.programs import find_program
from tests.harness.store import Store


@dataclass(frozen=True)
class Timing:
    began: float
    ended: float
    peak_bytes: int | None = None
    output: str = ""

    @property
    def seconds(self) -> float:
        return self.ended - self.began


def time_collect(
    binary: Path, store: Store, url: str, options: Sequence[str], verb: str = "collect"
) -> Timing:
    """The whole process, from its start to its exit."""
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child of this process would inherit its high-water mark. GNU time's own is tiny.
        measured: list[str | Path] = [find_program("time"), "-f", "%M", "-o", peak.name]
        command = [*measured, binary, verb, url, "--json", *store.options, *options]
        environment = child_environment(store.variables)
        began = time.time()
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        ended = time.time()
        assert done.returncode == 0, f"exit {done.returncode}\n{done.stderr}\n{done.stdout[:2000]}"
        return Timing(began, ended, int(peak.read()) * 1024, done.stdout)


def memory(pid: int, field: str) -> int:
    """In bytes: `VmRSS` is what is resident now, and `VmHWM` the most that has been."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found, f"process {pid} has ended"
    return int(found[1]) * 1024


@dataclass(frozen=True)
class Peer:
    """A program that takes a job on each line, and answers `timed BEGAN ENDED` in Unix seconds.

    It reads the clock itself, so its start and its imports are not counted.
    """

    _process: subprocess.Popen[str]

    def run(self, job: str) -> Timing:
        assert self._process.stdout is not None
        print(job, file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("timed "):
                began, ended = map(float, line.split()[1:])
                return Timing(began, ended, self.peak_bytes)
        raise AssertionError("the peer has ended")

    @property
    def peak_bytes(self) -> int:
        return memory(self._process.pid, "VmHWM")


def python_peer(name: str) -> list[str]:
    return [sys.executable, "-m", f"tests.benchmarks.peers.{name}"]


@contextmanager
def start_peer(command: Sequence[str | Path], variables: Variables) -> Iterator[Peer]:
    with (
        tempfile.TemporaryDirectory() as cold_cache,
        subprocess.Popen(
            command,
            cwd=REPOSITORY,
            env=child_environment({**variables, "TMPDIR": cold_cache}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        try:
            yield Peer(process)
        finally:
            process.kill()
