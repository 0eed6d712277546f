"""Java Paimon, through its API. `Driver.java` has the verbs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.harness.java import QUICK_START, Dialogue, from_maven, spark_jars, start_dialogue
from tests.paimon.table import Table

PAIMON_VERSION = "2.1.1"

_FROM_SPARK = (
    *("hadoop-client", "log4j-api", "log4j-core", "slf4j-api"),
    *("commons-io", "commons-logging"),
)


def class_path() -> str:
    """Paimon leaves these libraries to its host, and needs Hadoop's even for a local folder."""
    others = (jar for jar in spark_jars().iterdir() if jar.name.startswith(_FROM_SPARK))
    bundle = from_maven(f"org.apache.paimon:paimon-bundle:{PAIMON_VERSION}")
    return os.pathsep.join(map(str, [bundle, *sorted(others)]))


@dataclass(frozen=True)
class Java:
    _ask: Dialogue

    def run(self, verb: str, table: Table, options: dict | None = None, **arguments: object):
        pairs = (f"{name}={value}" for name, value in ((options or {}) | arguments).items())
        return self._ask("\t".join([verb, table.uri, *pairs]))

    def contents(self, table: Table) -> dict:
        return {
            root: self.run("read", table, root.scan, branch=root.branch)
            for root in table.roots()
            if root.scan
        }


@contextmanager
def start_java(folder: Path) -> Iterator[Java]:
    driver = Path(__file__).with_name("Driver.java")
    options = [*QUICK_START, "-Xmx768M", f"-Djava.io.tmpdir={folder}", "-cp", class_path()]
    with start_dialogue([*options, driver], folder) as ask:
        yield Java(ask)
