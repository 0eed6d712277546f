"""The rows that set gleaner against each format's stock collector, with their targets."""

from typing import Any

from tests.benchmarks.race import Entrant, Race
from tests.benchmarks.venues import Minio, in_memory, on_disk
from tests.benchmarks.workloads.delta import DeltaCommits
from tests.benchmarks.workloads.fluree import FlureeBuilds
from tests.benchmarks.workloads.iceberg import IcebergSnapshots
from tests.benchmarks.workloads.lance import LanceVersions
from tests.benchmarks.workloads.paimon import PaimonSnapshots
from tests.harness.gleaner import LEASED

DEFAULTS = "default settings"
_AT_ONCE = ("--undo", "0s")
_EXPIRY_ONLY = ("--no-orphans",)
"""Java leaves orphans to another job."""


def races(minio: Minio, minio_in_memory: Minio) -> dict[str, Race]:
    fluree, iceberg, paimon = FlureeBuilds(300), IcebergSnapshots(300), PaimonSnapshots(300)

    def leased(speedup: float) -> Entrant:
        return Entrant("leased writers, `--undo 0s`", (*LEASED, *_AT_ONCE), speedup)

    def at_once(*options: str, **targets: Any) -> Entrant:
        return Entrant("unknown writers, `--undo 0s`", (*options, *_AT_ONCE), **targets)

    defaults = Entrant(DEFAULTS)

    return {
        "fluree-disk": Race(
            "Fluree, 300 builds, on disk",
            fluree,
            on_disk,
            [leased(2), at_once(speedup=2), defaults],
        ),
        # One run of each of these two takes about a minute.
        "fluree-minio": Race(
            "Fluree, 300 builds, MinIO at 20 ms",
            fluree,
            minio.plain,
            [leased(2), Entrant(DEFAULTS, speedup=1.2)],
            runs=1,
        ),
        "fluree-versioned": Race(
            "Fluree, 300 builds, versioned MinIO at 20 ms",
            fluree,
            minio.versioned,
            [at_once(speedup=2), Entrant(DEFAULTS, leaves_objects_in_place=True)],
            runs=1,
        ),
        "fluree-memory": Race(
            "Fluree, 300 builds, imitated S3 at 20 ms",
            fluree,
            in_memory,
            [leased(5), defaults],
            runs=3,
        ),
        "lance-disk": Race(
            "Lance, 1,000 versions, on disk",
            LanceVersions(1000),
            on_disk,
            [at_once(speedup=2), defaults],
        ),
        "lance-minio": Race(
            "Lance, 500 versions, MinIO at 20 ms",
            LanceVersions(500),
            minio.plain,
            [at_once(speedup=1, most_delete_requests=15), defaults],
        ),
        "lance-versioned": Race(
            "Lance, 500 versions, versioned MinIO at 20 ms",
            LanceVersions(500),
            minio.versioned,
            [at_once(), defaults],
        ),
        "lance-minio-memory": Race(
            "Lance, 500 versions, MinIO in memory at 20 ms",
            LanceVersions(500),
            minio_in_memory.plain,
            [at_once()],
        ),
        "iceberg": Race(
            "Iceberg, 300 snapshots, on disk",
            iceberg,
            on_disk,
            [
                at_once(*_EXPIRY_ONLY, speedup=5, share_of_memory=0.25),
                Entrant(DEFAULTS, _EXPIRY_ONLY),
            ],
            runs=5,
            speedups={iceberg.warm_jvm: 2, iceberg.new_spark: 20, iceberg.warm_spark: 20},
        ),
        "paimon": Race(
            "Paimon, 300 snapshots, on disk",
            paimon,
            on_disk,
            [
                at_once(*_EXPIRY_ONLY, speedup=8, share_of_memory=0.25),
                Entrant(DEFAULTS, _EXPIRY_ONLY),
            ],
            runs=5,
            speedups={paimon.warm_jvm: 2},
        ),
        "delta-disk": Race(
            "Delta, 300 commits of 100 files, on disk",
            DeltaCommits(300),
            on_disk,
            [at_once(speedup=2), defaults],
        ),
        "delta-minio": Race(
            "Delta, 300 commits of 100 files, MinIO at 20 ms",
            DeltaCommits(300),
            minio.plain,
            [at_once(speedup=2), defaults],
            runs=3,
        ),
    }
