"""An imitation of a Fluree server's two routes, since no server can be installed.

It is written from descriptions of those routes, and has not been compared with a real server.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from tests.harness.http import LOOPBACK
from tests.harness.store import Store

SNAPSHOT = "/v1/fluree/nameservice/snapshot"
INFO = "/v1/fluree/info/"

State = dict[str, dict[str, Any]]
"""By `ledger:branch`, its record as a Raft node gives it."""


def state_of(store: Store) -> State:
    """What a process that is up to date would know, from the records that the engine wrote."""

    def record(branch: str, source: str | None, head: str | None) -> dict[str, Any]:
        commit = store.records.get(branch, "commit")
        index_t = store.records.get(branch, "index")["f:ledgerIndex"]["f:t"] if head else 0
        name, _, own = branch.partition(":")
        return {
            "ledger_id": branch,
            "name": name,
            "branch": own,
            "commit_head_id": commit.get("f:commitCid"),
            "commit_t": commit["f:t"],
            "index_head_id": head,
            "index_t": index_t,
            "retracted": commit["f:status"] == "retracted",
        } | ({"source_branch": source} if source else {})

    return {b.id: record(b.id, b.source, b.head) for b in store.records.branches()}


class Imitation(ThreadingHTTPServer):
    """It answers from `state`, which only the test moves on."""

    def __init__(self, state: State, address: str, port: int) -> None:
        super().__init__((address, port), _Connection)
        self.url = f"http://{address}:{self.server_port}"
        self.state = state
        self.graph_sources: list[dict[str, str]] = []
        self.token: str | None = None
        self.asked: list[str] = []
        self.fault: tuple[int, bytes] | None = None
        self.reachable = threading.Event()
        self.reachable.set()

    def answer(self, path: str, authorization: str | None) -> tuple[int, bytes]:
        self.asked.append(path)
        self.reachable.wait()
        record = self.state.get(path.removeprefix(INFO))
        if self.fault:
            return self.fault
        if self.token and authorization != f"Bearer {self.token}":
            return 401, f"{authorization} is not valid".encode()
        if path == SNAPSHOT:
            lists = {"ledgers": list(self.state.values()), "graph_sources": self.graph_sources}
            return 200, json.dumps(lists).encode()
        if record is None or record["retracted"]:
            return 404, b"{}"
        served = {"indexId": record["index_head_id"]} if record["index_head_id"] else {}
        return 200, json.dumps({"index": {"t": record["index_t"]}} | served).encode()


class _Connection(BaseHTTPRequestHandler):
    server: Imitation

    def do_GET(self) -> None:
        status, body = self.server.answer(unquote(self.path), self.headers.get("authorization"))
        with suppress(ConnectionError):  # gleaner may have given up
            self.send_response_only(status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def start_imitation(state: State, address: str = LOOPBACK, port: int = 0) -> Iterator[Imitation]:
    with Imitation(state, address, port) as process:
        threading.Thread(target=process.serve_forever, args=(0.02,)).start()
        try:
            yield process
        finally:
            process.reachable.set()
            process.shutdown()
