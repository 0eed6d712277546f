"""The table of the races. Every figure is a median of the runs."""

from collections.abc import Iterator, Sequence
from statistics import median, median_low

from tests.benchmarks.markdown import judged, mebibytes, table
from tests.benchmarks.race import Entrant, Results, Run
from tests.benchmarks.traffic import by_kind

FLOOR_TARGET = 1.3

_HEADINGS = (
    *("Work", "Collector", "Time (range)", "Removed", "Requests", "Delete requests"),
    *("Peak memory", "Speed ÷ peer's", "Time ÷ floor"),
)
_NONE = "-"


def scoreboard(races: Sequence[Results]) -> str:
    return table(_HEADINGS, (line for results in races for line in _lines(results)))


def _lines(results: Results) -> Iterator[list[str]]:
    title = results.race.title
    for entrant, runs in results.gleaner.items():
        yield [title, f"gleaner, {entrant.label}", *_judged_cells(entrant, runs, results)]
        title = ""
    first = results.gleaner[results.race.entrants[0]]
    for label, runs in results.peers.items():
        target = results.race.speedups.get(label)
        speed = f"gleaner's is {_speedup(first, runs, target)}" if target else _NONE
        yield ["", label, *_cells(runs), speed, f"{_seconds(runs) / _seconds(results.floor):.2f}"]
    yield ["", "gleaner's plan alone", *_cells(results.plans), _NONE, _NONE]
    yield ["", "The floor", *_cells(results.floor), _NONE, _NONE]


def _cells(runs: Sequence[Run]) -> list[str]:
    times = sorted(run.timing.seconds for run in runs)
    spread = f"{times[0]:.2f} to {times[-1]:.2f}" if len(runs) > 1 else "one run"
    requests = [len(run.traffic) for run in runs if run.traffic is not None]
    return [
        f"{_seconds(runs):.2f} s ({spread})",
        f"{median_low(len(run.removed) for run in runs):,}",
        f"{median_low(requests):,}" if requests else _NONE,
        f"{_delete_requests(runs):,}" if requests else _NONE,
        mebibytes(_peak(runs)) if _peak(runs) else _NONE,
    ]


def _judged_cells(entrant: Entrant, runs: Sequence[Run], results: Results) -> list[str]:
    time, removed, requests, deletes, memory = _cells(runs)
    if most := entrant.most_delete_requests:
        deletes = judged(deletes, f"≤ {most}", _delete_requests(runs) <= most)
    speed = _NONE
    if peer := next(iter(results.peers.values()), None):
        speed = _speedup(runs, peer, entrant.speedup)
        if share := entrant.share_of_memory:
            allowed = share * _peak(peer)
            memory = judged(memory, f"≤ {mebibytes(allowed)}", _peak(runs) <= allowed)
    ratio = _seconds(runs) / _seconds(results.floor)
    floor = f"{ratio:.2f}"
    # The floor only deletes, which is not the work of a pass that fills the trash.
    if "--undo" in entrant.options:
        floor = judged(floor, f"≤ {FLOOR_TARGET}", ratio <= FLOOR_TARGET)
    return [time, removed, requests, deletes, memory, speed, floor]


def _speedup(runs: Sequence[Run], peer: Sequence[Run], target: float | None) -> str:
    speedup = _seconds(peer) / _seconds(runs)
    figure = f"{speedup:.2f}"
    return judged(figure, f"≥ {target}", speedup >= target) if target else figure


def _seconds(runs: Sequence[Run]) -> float:
    return median(run.timing.seconds for run in runs)


def _peak(runs: Sequence[Run]) -> float:
    return median(run.timing.peak_bytes or 0 for run in runs)


def _delete_requests(runs: Sequence[Run]) -> int:
    return median_low(by_kind(run.traffic or [])["DELETE"] for run in runs)
