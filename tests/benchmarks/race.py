"""Runs gleaner, the peer and the floor, each on a fresh copy, and checks what they leave."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from tests.benchmarks.copies import folder_store
from tests.benchmarks.floors import time_floor
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import Timing, time_collect
from tests.benchmarks.traffic import Traffic, trace
from tests.benchmarks.venues import Venue, on_disk
from tests.benchmarks.workloads.workload import Contender, Workload

_COMPARABLE = 0.1
"""How far two collectors' counts may differ: they disagree on a few records and hints."""


@dataclass(frozen=True)
class Entrant:
    """One way to run gleaner, and what it should achieve."""

    label: str
    options: tuple[str, ...] = ()
    speedup: float | None = None
    most_delete_requests: int | None = None
    share_of_memory: float | None = None
    leaves_objects_in_place: bool = False
    """Until the purge, so the pass takes only the versions' own files out of the store."""


@dataclass(frozen=True)
class Race:
    title: str
    workload: Workload
    venue: Venue
    entrants: Sequence[Entrant]
    runs: int = 9
    speedups: Mapping[str, float] = field(default_factory=dict)
    """The first entrant's targets against the further peers, by their labels."""


@dataclass(frozen=True)
class Run:
    timing: Timing
    removed: set[str]
    traffic: Traffic | None


@dataclass
class Results:
    race: Race
    gleaner: dict[Entrant, list[Run]]
    peers: dict[str, list[Run]]
    floor: list[Run] = field(default_factory=list)
    plans: list[Run] = field(default_factory=list)
    """Of the first entrant's options. They show the time that is not spent on removing."""


@dataclass(frozen=True)
class Referee:
    race: Race
    settings: Settings

    def hold(self) -> Results:
        """The contenders take turns, so that a noisy spell falls on all of them."""
        peers = self.race.workload.peers if self.settings.peers else {}
        gleaner: dict[Entrant, list[Run]] = {entrant: [] for entrant in self.race.entrants}
        results = Results(self.race, gleaner, {label: [] for label in peers})
        for _ in range(self.settings.runs or self.race.runs):
            for entrant, runs in results.gleaner.items():
                runs.append(self._run_gleaner(entrant))
            results.plans.append(self._run_gleaner(self.race.entrants[0], "plan"))
            keys = results.gleaner[self.race.entrants[0]][-1].removed
            floor = self._run("floor", partial(time_floor, keys=sorted(keys)), read_back=False)
            assert floor.removed == keys, "the floor left some of its keys"
            results.floor.append(floor)
            for label, runs in results.peers.items():
                runs.append(self._run(label, peers[label]))
            taking = (r for e, r in results.gleaner.items() if not e.leaves_objects_in_place)
            for runs in (*taking, *results.peers.values()):
                count = len(runs[-1].removed)
                assert abs(count - len(keys)) <= _COMPARABLE * len(keys), (
                    f"one contender removed {count} objects and another {len(keys)}"
                )
        return results

    def _run_gleaner(self, entrant: Entrant, verb: str = "collect") -> Run:
        options = ("--keep", str(self.race.workload.keep), "--min-age", "0s", *entrant.options)
        binary, url = self.settings.binary, self.race.workload.url
        run = self._run(
            f"gleaner {verb}, {entrant.label}",
            lambda copy: time_collect(
                binary, copy.distant.with_trash(), url(copy.distant), options, verb
            ),
            read_back=verb == "collect",
        )
        if self.settings.trace and run.traffic:
            print("```", *trace(run.traffic, run.timing.began), "```", sep="\n")
        return run

    def _run(self, name: str, contender: Contender, read_back: bool = True) -> Run:
        workload, keys, contents = self.race.workload, self._keys, self._contents
        with self.race.venue(workload) as copy:
            timing = contender(copy)
            traffic = None if copy.traffic is None else list(copy.traffic)
            run = Run(timing, keys - copy.store.keys, traffic)
            summary = f"{timing.seconds:.2f} s, {len(run.removed):,} of {len(keys):,} objects"
            print(f"{self.race.title}: {name}: {summary}", file=sys.stderr)
            if read_back:
                assert workload.read_back(copy.store) == contents, f"{name} damaged the store"
        return run

    @cached_property
    def _keys(self) -> set[str]:
        return folder_store(self.race.workload.source).keys

    @cached_property
    def _contents(self) -> object:
        with on_disk(self.race.workload) as untouched:
            return self.race.workload.read_back(untouched.store)
