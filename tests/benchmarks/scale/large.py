"""The time and the memory of a plan for one very large table."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tests.benchmarks.copies import folder_store
from tests.benchmarks.markdown import MIB, Figure, judged, mebibytes
from tests.benchmarks.scale.large_tables import WRITERS
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import time_collect
from tests.harness.gleaner import HEADS_ONLY
from tests.harness.programs import cached_install
from tests.harness.store import Store

_FILES = 1_000_000
_OPTIONS = (*HEADS_ONLY, "--writers", "stopped")
_TARGETS = {"Lance": 512}
"""In MiB."""


def million_files(settings: Settings) -> Iterator[Figure]:
    for format, target in _TARGETS.items():
        title = f"Planning {_FILES:,} live files in one {format} table, on disk"
        yield title, _plan(settings, on_disk(format, _FILES), target)


def on_disk(format: str, files: int) -> Store:
    def write(_: str, cache: Path) -> None:
        shutil.rmtree(cache / "store", ignore_errors=True)
        (cache / "store").mkdir()
        WRITERS[format](cache / "store", files)

    return folder_store(cached_install(f"bench-large-{format}-{files}", write) / "store")


def _plan(settings: Settings, store: Store, target: int) -> str:
    timing = time_collect(settings.binary, store, store.url, _OPTIONS, verb="plan")
    assert timing.peak_bytes is not None
    measured = f"{timing.seconds:.1f} s, {mebibytes(timing.peak_bytes)}"
    return judged(measured, f"{target:,} MiB", timing.peak_bytes <= target * MIB)
