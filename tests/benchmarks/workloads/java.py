"""A workload whose stock collector runs in a JVM."""

import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path

from tests.benchmarks.copies import Copy, lay_out
from tests.benchmarks.timing import Timing, start_peer
from tests.benchmarks.workloads.workload import Contender, Workload
from tests.harness.http import LOOPBACK
from tests.harness.java import QUICK_START, java
from tests.harness.programs import cached_install, find_program

_WARM_UPS = 10


@dataclass(frozen=True)
class Program:
    name: str
    """A class in `peers/`."""
    class_path: str
    options: Sequence[str] = ()

    def command(self) -> list[str]:
        source = Path(__file__).parents[1] / "peers" / f"{self.name}.java"

        def compile_into(_: str, folder: Path) -> None:
            javac = [str(find_program("javac")), "-proc:none", "-cp", self.class_path]
            subprocess.run([*javac, "-d", folder, source], check=True)

        digest = sha256(source.read_bytes() + self.class_path.encode()).hexdigest()[:12]
        classes = cached_install(f"bench-{self.name}-{digest}", compile_into)
        # On two cores these flags favour Java: its optimising compiler costs more than it saves.
        options = [*QUICK_START, *self.options, "-cp", f"{classes}:{self.class_path}"]
        return [str(java()), *options, self.name]


class JavaWorkload(Workload):
    """The JVM's start is never counted. In a new JVM, loading the library's classes is."""

    library: str
    table_folder = "db.db/t"

    @abstractmethod
    def program(self) -> Program: ...

    @property
    def new_jvm(self) -> str:
        return f"{self.library}, new JVM"

    @property
    def warm_jvm(self) -> str:
        return f"{self.library}, warm JVM"

    @property
    def peers(self) -> dict[str, Contender]:
        return {
            self.new_jvm: partial(self.expire, self.program(), 0),
            self.warm_jvm: partial(self.expire, self.program(), _WARM_UPS),
        }

    def expire(self, program: Program, warm_ups: int, copy: Copy) -> Timing:
        job = f"{self.keep}\t{copy.store.path / self.table_folder}"
        with start_peer(program.command(), {"SPARK_LOCAL_IP": LOOPBACK}) as peer:
            for _ in range(warm_ups):
                peer.run(job)
                shutil.rmtree(copy.store.path)
                lay_out(self.source, copy.store.path)
            return peer.run(job)
