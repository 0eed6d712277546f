"""The rows that set gleaner against each format's stock collector, with their targets."""

from tests.benchmarks.race import Entrant, Race
from tests.benchmarks.venues import Minio, in_memory, on_disk
from tests.benchmarks.workloads.fluree import FlureeBuilds
from tests.benchmarks.workloads.iceberg import IcebergSnapshots
from tests.benchmarks.workloads.lance import LanceVersions
from tests.benchmarks.workloads.paimon import PaimonSnapshots
from tests.harness.gleaner import LEASED

UNKNOWN = "unknown writers"
_EXPIRY_ONLY = ("--no-orphans",)
"""Java leaves orphans to another job."""


def races(minio: Minio, minio_in_memory: Minio) -> dict[str, Race]:
    fluree = FlureeBuilds(300)

    def leased(speedup: float) -> Entrant:
        return Entrant("leased writers", LEASED, speedup)

    return {
        "fluree-disk": Race(
            "Fluree, 300 builds, on disk",
            fluree,
            on_disk,
            [leased(1.2), Entrant(UNKNOWN, speedup=1.2)],
        ),
        # One run of each of these two takes about a minute.
        "fluree-minio": Race(
            "Fluree, 300 builds, MinIO at 20 ms",
            fluree,
            minio.plain,
            [leased(2), Entrant(UNKNOWN)],
            runs=1,
        ),
        "fluree-versioned": Race(
            "Fluree, 300 builds, versioned MinIO at 20 ms",
            fluree,
            minio.versioned,
            [Entrant(UNKNOWN, speedup=2)],
            runs=1,
        ),
        "fluree-memory": Race(
            "Fluree, 300 builds, imitated S3 at 20 ms", fluree, in_memory, [leased(5)], runs=3
        ),
        "lance-disk": Race(
            "Lance, 1,000 versions, on disk",
            LanceVersions(1000),
            on_disk,
            [Entrant(UNKNOWN, speedup=1.1)],
        ),
        "lance-minio": Race(
            "Lance, 500 versions, MinIO at 20 ms",
            LanceVersions(500),
            minio.plain,
            [Entrant(UNKNOWN, speedup=1.2, most_delete_requests=15)],
        ),
        "lance-minio-memory": Race(
            "Lance, 500 versions, MinIO in memory at 20 ms",
            LanceVersions(500),
            minio_in_memory.plain,
            [Entrant(UNKNOWN)],
        ),
        "iceberg": Race(
            "Iceberg, 300 snapshots, on disk",
            IcebergSnapshots(300),
            on_disk,
            [Entrant(UNKNOWN, _EXPIRY_ONLY, speedup=5, share_of_memory=0.25)],
        ),
        "paimon": Race(
            "Paimon, 300 snapshots, on disk",
            PaimonSnapshots(300),
            on_disk,
            [Entrant(UNKNOWN, _EXPIRY_ONLY, speedup=8, share_of_memory=0.25)],
        ),
    }
