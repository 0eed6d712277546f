"""What a race needs to know of a format."""

import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tests.benchmarks.copies import Copy, folder_store
from tests.benchmarks.timing import Timing
from tests.harness.programs import cached_install
from tests.harness.store import Store
from tests.harness.tables import AGES_AGO

Contender = Callable[[Copy], Timing]


class Workload(ABC):
    name: str
    """Of its folder in the cache, so a change to `write` needs a new one."""
    keep: int

    @abstractmethod
    def write(self, store: Store) -> None:
        """Have the real engine write the history."""

    @abstractmethod
    def read_back(self, store: Store) -> object:
        """What the real engine, with cold caches, reads from the versions that must stay."""

    @property
    @abstractmethod
    def peers(self) -> dict[str, Contender]:
        """The stock collector, by label. An entrant's targets are set against the first."""

    def url(self, store: Store) -> str:
        """What gleaner is given as STORE."""
        return store.url

    @cached_property
    def source(self) -> Path:
        """The history, written once and dated past every grace period."""
        return cached_install(f"bench-{self.name}", self._generate) / "source"

    @contextmanager
    def place(self) -> Iterator[Path]:
        """Where a copy on disk goes: beside the source, since a temporary folder may be memory."""
        with tempfile.TemporaryDirectory(dir=self.source.parent) as folder:
            yield Path(folder, "store")

    def _generate(self, _: str, prefix: Path) -> None:
        place = prefix / "store"
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir()
        self.write(folder_store(place))
        written = time.time() - AGES_AGO.total_seconds()
        for path in place.rglob("*"):
            os.utime(path, (written, written))
        place.rename(prefix / "source")
