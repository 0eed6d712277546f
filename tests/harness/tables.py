"""What the tests of all table formats do to a store."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from threading import Event

from tests.harness.gleaner import HEADS_ONLY, STOPPED
from tests.harness.store import Store

EVERYTHING = (*HEADS_ONLY, *STOPPED)
"""All that is not protected goes at once, orphans included."""

AGES_AGO = timedelta(days=30)
"""Past every format's default orphan age."""


def image_of(store: Store) -> dict[str, bytes]:
    """Less the markers that some writers put in a bucket for folders."""
    return {key: store.objects.read(key) for key in store.keys if key.rpartition("/")[2]}


def filled(store: Store, image: Mapping[str, bytes], age: timedelta = AGES_AGO) -> Store:
    store.objects.write_all(image, age)
    return store


def backdate(store: Store, age: timedelta = AGES_AGO) -> None:
    filled(store, image_of(store), age)


@contextmanager
def repeating(step: Callable[[], object]) -> Iterator[None]:
    """Run `step` again and again beside the block, and raise what it raises."""
    ended = Event()

    def repeat() -> None:
        while not ended.is_set():
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            ended.set()
        running.result()


@contextmanager
def mounted(store: Store, at: Path) -> Iterator[Path]:
    """The engine's name for the store, which does not exist where gleaner runs."""
    at.symlink_to(store.path)
    yield at
    at.unlink()
