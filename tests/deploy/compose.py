"""Runs the compose file's services as plain processes. Only paths and addresses are changed.

Services that share an alias listen on one port, each at a loopback address of its own, and
nss_wrapper gives the alias those addresses as Docker's DNS would.
"""

import json
import re
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.deploy.files import DEPLOY, Document, relocate
from tests.deploy.tools import find_tool
from tests.harness.environment import REPOSITORY
from tests.harness.hosts import lookups_in
from tests.harness.http import LOOPBACK, free_port
from tests.harness.process import Process, start_process
from tests.harness.programs import find_program
from tests.harness.waiting import eventually

_GLEANERS_IMAGE = "deploy/Dockerfile"


def read_services(scratch: Path) -> dict[str, Document]:
    """As docker-compose itself understands them."""
    arguments = [
        f"--file={REPOSITORY / 'docker-compose.yml'}",
        "--profile=*",
        "config",
        "--format=json",
    ]
    no_engine = {"DOCKER_HOST": f"tcp://{LOOPBACK}:0", "DOCKER_CONFIG": str(scratch)}
    with start_process([find_tool("docker-compose"), *arguments], no_engine) as process:
        assert process.expect(0).stderr == ""
        return dict(json.loads(process.stdout)["services"])


class Stack(ExitStack):
    def __init__(self, gleaner: Path, folder: Path) -> None:
        super().__init__()
        self.services = read_services(folder)
        self.processes: dict[str, Process] = {}
        self.ports = {name: free_port() for name in self.services if self._own_port(name)}
        self._gleaner, self._folder = gleaner, folder
        self._hosts = dict.fromkeys(self.ports, LOOPBACK)
        self._aliases: dict[str, list[str]] = {}
        for name, service in self.services.items():
            for alias in (service["networks"]["default"] or {}).get("aliases", []):
                members = self._aliases.setdefault(alias, [])
                members.append(name)
                self._hosts[name] = f"127.0.0.{len(members)}"
                self.ports[name] = self.ports[members[0]]
        lines = [f"{self._hosts[n]} {a}\n" for a, names in self._aliases.items() for n in names]
        (folder / "hosts").write_text("".join(lines))
        _copy_scripts_of_demo_image(folder / "demo")

    def up(self, name: str) -> Process:
        """Start a service after those that it depends on."""
        if name in self.processes:
            return self.processes[name]
        needs = self.services[name].get("depends_on", {})
        processes = {other: self.up(other) for other in needs}
        for other, need in needs.items():
            if need["condition"] == "service_healthy":
                self._wait_until_healthy(other)
            elif need["condition"] == "service_completed_successfully":
                processes[other].expect(0)
        self.processes[name] = self.run(name, self._command(name))
        return self.processes[name]

    def restart(self, name: str) -> None:
        """As `docker compose up --wait --force-recreate` would."""
        if name in self.processes:
            self.stop(name)
        self.up(name)
        self._wait_until_healthy(name)

    def stop(self, name: str) -> None:
        process = self.processes.pop(name)
        process.send(signal.SIGTERM)
        process.expect(0, within=10)

    def run(self, name: str, command: list[str]) -> Process:
        """As `docker compose exec` would."""
        moves = self._moves(name)
        program, *arguments = (relocate(word, moves) for word in command)
        given = self.services[name].get("environment", {})
        variables = {key: relocate(value, moves) for key, value in given.items()}
        variables["TMPDIR"] = str(self._folder)
        if any(f"//{alias}:" in value for alias in self._aliases for value in given.values()):
            variables |= lookups_in(Path(self._folder, "hosts"))
        return self.enter_context(start_process([self._find(program), *arguments], variables))

    def url(self, in_network: str) -> str:
        """Where a URL that one service uses for another really is."""
        return relocate(in_network, self._addresses())

    def _command(self, name: str) -> list[str]:
        service = self.services[name]
        if service.get("image", "").startswith("prom/prometheus:"):
            return ["prometheus", *service["command"]]
        is_gleaner = service["build"]["dockerfile"] == _GLEANERS_IMAGE
        return [*(["gleaner"] if is_gleaner else []), *service["command"]]

    def _find(self, program: str) -> Path:
        match program:
            case "gleaner":
                return self._gleaner
            case "python":
                return Path(sys.executable)
            case "minio":
                return find_program(program)
        return find_tool(program)

    def _wait_until_healthy(self, name: str) -> None:
        _, *check = self.services[name]["healthcheck"]["test"]

        def is_healthy() -> bool:
            self.processes[name].assert_running()
            return self.run(name, check).wait() == 0

        eventually(is_healthy, f"{name} to be healthy")

    def _own_port(self, name: str) -> str:
        service = self.services[name]
        published = (port["target"] for port in service.get("ports", []))
        return str(next(iter([*service.get("expose", []), *published]), ""))

    def _addresses(self) -> dict[str, str]:
        own = {
            f"{name}:{self._own_port(name)}": f"{self._hosts[name]}:{port}"
            for name, port in self.ports.items()
        }
        return own | {
            f"{alias}:{self._own_port(first)}": f"{alias}:{self.ports[first]}"
            for alias, (first, *_) in self._aliases.items()
        }

    def _moves(self, name: str) -> dict[str, str]:
        moves = {**self._addresses(), "/demo": f"{self._folder}/demo", "0.0.0.0": LOOPBACK}
        if name in self.ports:
            moves[f"0.0.0.0:{self._own_port(name)}"] = f"{self._hosts[name]}:{self.ports[name]}"
            moves[self._own_port(name)] = str(self.ports[name])
        volumes = self.services[name].get("volumes", [])
        moves |= {v["target"]: f"{self._folder / name}{v['target']}" for v in volumes}
        for volume in volumes:
            local = Path(moves[volume["target"]])
            if volume["type"] != "bind":
                local.mkdir(parents=True, exist_ok=True)
            elif not local.exists():
                local.parent.mkdir(parents=True, exist_ok=True)
                local.write_text(relocate(Path(volume["source"]).read_text(), moves))
        return moves


def _copy_scripts_of_demo_image(folder: Path) -> None:
    dockerfile = (DEPLOY / "demo/Dockerfile").read_text()
    for sources, inner in re.findall(r"^COPY (.+) /demo/(\S*)$", dockerfile, re.M):
        (folder / inner).mkdir(parents=True, exist_ok=True)
        for source in sources.split():
            shutil.copy(REPOSITORY / source, folder / inner)
