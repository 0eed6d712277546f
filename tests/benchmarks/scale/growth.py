"""How the CPU time and the memory of a plan grow with versions, files, orphans and tables."""

import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.benchmarks.copies import folder_store
from tests.benchmarks.markdown import Figure, judged, mebibytes
from tests.benchmarks.scale.daemons import cpu_clock, follow_a_commit, wait_for_logged_passes
from tests.benchmarks.scale.shapes import WRITERS, Shape
from tests.benchmarks.settings import Settings
from tests.harness.environment import child_environment
from tests.harness.gleaner import HEADS_ONLY, Gleaner
from tests.harness.programs import cache_folder, cached_install, find_program

_FILES = 20_000


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_bytes: int


def _cost(settings: Settings, format: str, shape: Shape) -> Cost:
    """The least of several runs, since other work on the machine only adds."""

    def write(_: str, folder: Path) -> None:
        for n in range(shape.tables):
            WRITERS[format](folder, f"t{n}", shape)

    name = f"bench-growth-{format}-{shape.files}-{shape.versions}-{shape.tables}-{shape.orphans}"
    store = cached_install(name, write)
    runs = [_plan(settings.binary, store) for _ in range(settings.runs or 3)]
    return Cost(min(run.cpu_seconds for run in runs), min(run.peak_bytes for run in runs))


def _plan(binary: Path, store: Path) -> Cost:
    with tempfile.NamedTemporaryFile("r") as usage:
        measured: list[str | Path] = [find_program("time"), "-f", "%M", "-o", usage.name]
        command = [*measured, binary, "plan", store, *HEADS_ONLY]
        before = _cpu_of_children()
        subprocess.run(command, env=child_environment({}), capture_output=True, check=True)
        return Cost(_cpu_of_children() - before, int(usage.read()) * 1024)


def _cpu_of_children() -> float:
    """GNU time gives only hundredths of a second, which is all that a small plan takes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cpu(small: Cost, large: Cost, target: float) -> str:
    ratio = large.cpu_seconds / small.cpu_seconds
    figure = f"{small.cpu_seconds:.2f} s to {large.cpu_seconds:.2f} s of CPU, {ratio:.1f} times"
    return judged(figure, f"{target:g}", ratio <= target)


def _memory(small: Cost, large: Cost, target: float) -> str:
    ratio = large.peak_bytes / small.peak_bytes
    figure = f"{mebibytes(small.peak_bytes)} to {mebibytes(large.peak_bytes)}, {ratio:.1f} times"
    return judged(figure, f"{target:g}", ratio <= target)


def growth(settings: Settings) -> Iterator[Figure]:
    for format in WRITERS:
        cost = partial(_cost, settings, format)
        usual, long = cost(Shape(_FILES)), cost(Shape(_FILES, versions=100))
        title = f"{format}, {_FILES:,} files, from 10 versions to 100"
        # Each Lance manifest repeats every fragment.
        yield title, _cpu(usual, long, 15 if format == "Lance" else 2)
        yield f"{title}: memory", _memory(usual, long, 1.5)
        yield f"{format}, ten times the files", _cpu(cost(Shape(_FILES // 10)), usual, 12)
        few, many = (cost(Shape(2, versions=3, tables=count)) for count in (30, 300))
        yield f"{format}, from 30 tables to 300", _cpu(few, many, 12)
    few, many = (_cost(settings, "Lance", Shape(2, orphans=count)) for count in (10_000, 100_000))
    yield "Lance, from 10,000 orphans in one folder to 100,000", _cpu(few, many, 12)


def _after_a_commit(settings: Settings, format: str) -> Iterator[Figure]:
    """Nothing expires."""
    with (
        tempfile.TemporaryDirectory(dir=cache_folder()) as folder,
        Gleaner(settings.binary) as gleaner,
    ):
        commit = WRITERS[format](Path(folder), "t", Shape(_FILES, versions=100))
        daemon = gleaner.serve(folder_store(Path(folder)), "--interval", "5s")
        clock = cpu_clock(daemon.process.pid)

        def least_cpu(work: Callable[[], object]) -> float:
            def once() -> float:
                before = time.clock_gettime(clock)
                work()
                return time.clock_gettime(clock) - before

            return min(once() for _ in range(settings.runs or 3))

        def request_a_pass(name: str) -> None:
            assert daemon.run_pass(ledger=name).expired == 0

        wait_for_logged_passes(daemon, 1)
        first = time.clock_gettime(clock)
        scheduled = least_cpu(lambda: follow_a_commit(daemon, commit))
        (table,) = daemon.get("/v1/ledgers").json
        assert not daemon.metric("gleaner_passes_total", outcome="collected")
        requested = least_cpu(lambda: request_a_pass(table["ledger"]))

    def share(seconds: float) -> str:
        return f"{seconds:.3f} s of CPU, {seconds / first:.0%} of the first pass's {first:.2f} s"

    title = f"{format}, 100 versions of {_FILES:,} files"
    is_met = scheduled / first <= 0.35
    yield f"{title}: the tick and the pass after a commit", judged(share(scheduled), "35%", is_met)
    yield f"{title}: a requested pass, which lists them", share(requested)


def after_a_commit(settings: Settings) -> Iterator[Figure]:
    for format in WRITERS:
        yield from _after_a_commit(settings, format)
