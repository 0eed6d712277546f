"""The time and the memory of a plan for one very large table."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pyiceberg.table import StaticTable

from tests.benchmarks.copies import folder_store
from tests.benchmarks.imitation import Blob
from tests.benchmarks.markdown import MIB, Figure, judged, mebibytes
from tests.benchmarks.scale.generated_bucket import DATA_FILE_BYTES, GeneratedBucket, data_file_name
from tests.benchmarks.scale.large_tables import (
    FILES_IN_A_MANIFEST,
    ICEBERG_TABLE,
    WRITERS,
    check_iceberg,
    write_iceberg,
)
from tests.benchmarks.settings import Settings
from tests.benchmarks.timing import time_collect
from tests.benchmarks.venues import PREFIX, imitating
from tests.harness.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.harness.gleaner import HEADS_ONLY, STOPPED
from tests.harness.programs import cached_install
from tests.harness.store import Store
from tests.harness.tables import AGES_AGO, image_of

_TARGETS = {"Lance": 512, "Iceberg": 512, "Paimon": 512, "Delta": 256}
"""In MiB."""
_URL = f"s3://lake/{PREFIX}"
"""An imitated bucket answers to any name, and the cached manifests need a fixed one."""


def million_files(settings: Settings, files: int = 1_000_000) -> Iterator[Figure]:
    for format, target in _TARGETS.items():
        store = _cached(format, WRITERS[format], files)
        title = f"Planning {files:,} live files in one {format} table, on disk"
        yield title, _plan(settings, store, store.url, files, target)


def iceberg_objects(settings: Settings, objects: int = 10_000_000) -> Iterator[Figure]:
    """One in a hundred is an orphan. Each manifest's files are spread over the whole listing."""
    stride = objects // FILES_IN_A_MANIFEST
    manifests = [range(first, objects, stride) for first in range(stride - stride // 100)]
    live = sum(map(len, manifests))

    def write(store: Path, _: int) -> None:
        names = (list(map(data_file_name, numbers)) for numbers in manifests)
        (store.parent / "head").write_text(write_iceberg(store, _URL, names, DATA_FILE_BYTES))

    stored = _cached("Iceberg-bucket", write, objects)
    head, written = Path(stored.url).with_name("head"), time.time() - AGES_AGO.total_seconds()
    blobs = {f"{PREFIX}/{key}": Blob.of(it, written) for key, it in image_of(stored).items()}
    bucket = GeneratedBucket(blobs, f"{PREFIX}/{ICEBERG_TABLE}/data", objects, written)
    with imitating(bucket, round_trip=0) as copy:
        s3 = {"s3.endpoint": copy.store.variables["AWS_ENDPOINT_URL"], "s3.region": REGION}
        s3 |= {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
        check_iceberg(StaticTable.from_metadata(f"{_URL}/{head.read_text()}", s3), live)
        measured = _plan(settings, copy.store, _URL, live, 1024)
    yield f"Planning {objects:,} objects in one Iceberg table, in a generated bucket", measured


def _cached(name: str, write: Callable[[Path, int], None], files: int) -> Store:
    def install(_: str, cache: Path) -> None:
        shutil.rmtree(cache / "store", ignore_errors=True)
        (cache / "store").mkdir()
        write(cache / "store", files)

    return folder_store(cached_install(f"bench-large-{name}-{files}", install) / "store")


def _plan(settings: Settings, store: Store, url: str, live: int, target: int) -> str:
    timing = time_collect(settings.binary, store, url, (*HEADS_ONLY, *STOPPED), verb="plan")
    totals = json.loads(timing.output)["totals"]
    assert totals["live"]["objects"] >= live, totals
    assert totals["garbage"]["objects"], totals
    assert timing.peak_bytes is not None
    measured = f"{timing.seconds:.1f} s, {mebibytes(timing.peak_bytes)}"
    return judged(measured, f"{target:,} MiB", timing.peak_bytes <= target * MIB)
