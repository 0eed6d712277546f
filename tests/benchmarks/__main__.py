"""Times gleaner beside each format's stock collector, and at scale. Prints Markdown."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.benchmarks.markdown import Figure, table
from tests.benchmarks.race import Referee
from tests.benchmarks.races import races
from tests.benchmarks.scale.billion import billion
from tests.benchmarks.scale.bills import BILLS
from tests.benchmarks.scale.growth import after_a_commit, growth
from tests.benchmarks.scale.idle import idle_sidecar
from tests.benchmarks.scale.large import iceberg_objects, million_files
from tests.benchmarks.scale.leases import leases
from tests.benchmarks.scale.shards import shards
from tests.benchmarks.scale.waiting import WAITING
from tests.benchmarks.scoreboard import scoreboard
from tests.benchmarks.settings import Settings
from tests.benchmarks.venues import Minio
from tests.harness.environment import REPOSITORY, confine_this_process

SCALE: dict[str, Callable[[Settings], Iterator[Figure]]] = {
    "idle-sidecar": idle_sidecar,
    **BILLS,
    "million-files": million_files,
    "leases": leases,
    "shards": shards,
    "billion": billion,
    "growth": growth,
    "iceberg-objects": iceberg_objects,
    "after-commit": after_a_commit,
    **WAITING,
}
SIMULATED = ("objects", "windows")
"""Rows of the `scale` program."""
ONLY_WHEN_NAMED = ("iceberg-objects", *SIMULATED)


def main() -> None:
    confine_this_process()
    with Minio(in_memory=False) as minio, Minio(in_memory=True) as minio_in_memory:
        known = races(minio, minio_in_memory)
        rows, settings = _parse_arguments([*known, *SCALE])
        if results := [Referee(known[row], settings).hold() for row in rows if row in known]:
            print(scoreboard(results), flush=True)
    if figures := [figure for row in rows if row in SCALE for figure in SCALE[row](settings)]:
        print(table(("At scale", "Measured"), figures), flush=True)
    for row in rows:
        if row in SIMULATED:
            scale = ["cargo", "run", "--release", "--locked", "-p", "gleaner-sim", "--bin", "scale"]
            subprocess.run([*scale, "--", row], cwd=REPOSITORY, check=True)


def _parse_arguments(known: list[str]) -> tuple[list[str], Settings]:
    usual = [row for row in known if row not in ONLY_WHEN_NAMED]
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    about_rows = f"{', '.join(usual)} (all of these by default); {', '.join(ONLY_WHEN_NAMED)}"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=about_rows)
    parser.add_argument("--runs", type=int, help="of each contender (default: 9, or fewer if slow)")
    parser.add_argument("--trace", action="store_true", help="print gleaner's requests to S3")
    parser.add_argument("--no-peers", action="store_true", help="time only gleaner and the floor")
    given = parser.parse_args()
    if unknown := [row for row in given.rows if row not in (*usual, *ONLY_WHEN_NAMED)]:
        parser.error(f"no row is called {unknown[0]}. There are {about_rows}")
    if given.runs is not None and given.runs < 1:
        parser.error("--runs must be at least 1")
    rows = given.rows or usual
    binary = _binary() if set(rows) - set(SIMULATED) else Path()
    return rows, Settings(binary, given.runs, given.trace, peers=not given.no_peers)


def _binary() -> Path:
    if given := os.environ.get("GLEANER_TEST_BINARY"):
        return Path(given).resolve(strict=True)
    build = ["cargo", "build", "--release", "--locked", "-p", "gleaner", "--message-format"]
    built = subprocess.check_output([*build, "json-render-diagnostics"], cwd=REPOSITORY)
    messages = map(json.loads, built.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


if __name__ == "__main__":
    main()
