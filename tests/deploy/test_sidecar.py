"""The sidecar and the reindex Job, with the Python engine and an imitation as the server."""

import json
import os
import re
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.deploy.files import DASHBOARD, REINDEX_JOB, SIDECAR, documents, of_kind
from tests.deploy.helm import render, sidecar_values
from tests.deploy.pods import EAGER, Pod, pod_template, store_of
from tests.deploy.tools import find_tool, libraries_of
from tests.fluree.processes import Imitation, state_of
from tests.harness import actions, recipes
from tests.harness.daemon import Daemon
from tests.harness.gleaner import Gleaner
from tests.harness.hosts import with_hosts
from tests.harness.http import LOOPBACK
from tests.harness.oracle import Oracle
from tests.harness.store import Store
from tests.harness.waiting import eventually


@pytest.fixture
def server(imitate) -> Imitation:
    return imitate({})


@pytest.fixture
def pod(gleaner: Gleaner, server: Imitation, tmp_path: Path) -> Pod:
    manifests = documents(SIDECAR)
    (port,) = pod_template(manifests)["spec"]["containers"][0]["ports"]
    addresses = {f"http://127.0.0.1:{port['containerPort']}": server.url}
    return Pod(manifests, gleaner, tmp_path / "fluree-0", addresses=addresses)


@pytest.fixture
def sidecar(pod: Pod) -> Daemon:
    """Started on an empty volume, before Fluree."""
    pod.start("make-store").expect(0)
    return pod.serve({"GLEANER_INTERVAL": "200ms"})


@pytest.fixture
def store(pod: Pod, sidecar: Daemon) -> Store:
    store = store_of(pod)
    store.run(recipes.short_chain)
    return store


def test_neither_damage_nor_a_lost_volume_fails_the_probe(pod: Pod, sidecar: Daemon, store: Store):
    eventually(lambda: sidecar.metric("gleaner_live_bytes") > 0, "a pass over Fluree's store")
    store.objects.delete(Oracle(store).head(recipes.MAIN))
    assert sidecar.run_pass().outcome == "damaged"
    assert pod.probe(sidecar) == {"livenessProbe": 200}

    store.path.rename(store.path.with_name("gone"))
    sidecar.wait_for_metric("gleaner_store_up", 0)
    assert pod.probe(sidecar) == {"livenessProbe": 200}


def outrun(pod: Pod, server: Imitation) -> set[str]:
    """Leaves the server two builds behind, and gives the keys that must then stay."""
    pod.start("make-store").expect(0)
    store = store_of(pod)
    store.run(recipes.short_chain)
    server.state, root = state_of(store), Oracle(store).head(recipes.MAIN)
    store.run(actions.build, recipes.MAIN, 2)
    oracle = Oracle(store)
    return oracle.survivors() | oracle.needed_by(recipes.MAIN, root)


def test_it_waits_for_its_server_to_start_and_keeps_the_root_served(pod: Pod, server: Imitation):
    kept, store = outrun(pod, server), store_of(pod)
    before, server.fault = store.keys, (503, b"")
    assert kept < before

    sidecar = pod.serve(EAGER | {"GLEANER_ORPHAN_AGE": "0s"})
    assert (sidecar.wait_for_report().outcome, store.keys) == ("deferred", before)
    assert pod.probe(sidecar) == {"livenessProbe": 200}
    server.fault = None

    eventually(lambda: store.keys == kept, "a pass")


def test_the_headless_service_in_its_comment_finds_another_pod(
    pod: Pod, server: Imitation, imitate, tmp_path: Path
):
    ((name, port),) = re.findall(r"# http://([\w-]+):(\d+)", SIDECAR.read_text())
    (service,) = (m["spec"] for m in pod.manifests if m["metadata"]["name"] == name)
    assert service == {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": pod_template(pod.manifests)["metadata"]["labels"],
        "ports": [{"name": "http", "port": int(port)}],
    }
    kept, store = outrun(pod, imitate({}, "127.0.0.2", server.server_port)), store_of(pod)
    server.state = state_of(store)
    (hosts := tmp_path / "hosts").write_text(f"127.0.0.1 {name}\n127.0.0.2 {name}\n")
    served_by = {"GLEANER_SERVED_BY": f"http://{name}:{server.server_port}"}

    pod.serve(
        EAGER | served_by | {"GLEANER_ORPHAN_AGE": "0s", **with_hosts(store, hosts).variables}
    )

    eventually(lambda: store.keys == kept, "a pass")


def test_its_monitoring_finds_its_service_and_runs_no_pod(pod: Pod, sidecar: Daemon):
    manifests = render(**sidecar_values(), fullnameOverride="gleaner-sidecar")
    assert sorted(m["kind"] for m in manifests) == ["ConfigMap", "PrometheusRule", "ServiceMonitor"]
    monitor = of_kind(manifests, "ServiceMonitor")
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    (service,) = (
        m for m in documents(SIDECAR) if wanted <= m["metadata"].get("labels", {}).items()
    )

    assert b"gleaner_passes_total" in pod.scrape(sidecar, monitor, service).expect(200).body
    (group,) = of_kind(manifests, "PrometheusRule")["spec"]["groups"]
    ours = f'job="{service["metadata"]["name"]}", namespace="data"'
    assert all(ours in rule["expr"] for rule in group["rules"])
    assert (
        sidecar_values()["replicas"]
        == of_kind(documents(SIDECAR), "StatefulSet")["spec"]["replicas"]
    )
    assert of_kind(manifests, "ConfigMap")["data"] == {"gleaner.json": DASHBOARD.read_text()}


def test_a_wrong_setting_fails_no_probe(pod: Pod):
    pod.start("make-store").expect(0)
    assert pod.probe(pod.serve({"GLEANER_KEEP": "six"})) == {"livenessProbe": 200}


def test_gleaners_memory_is_limited_and_the_pod_pauses_before_it_stops(pod: Pod):
    assert "memory" in pod.container("gleaner")["resources"]["limits"]
    assert "preStop" in pod.container("fluree")["lifecycle"]


@pytest.mark.parametrize("answer", [200, 504, None], ids=["done", "proxy-gave-up", "hung-up"])
def test_the_job_reindexes_under_a_hold(
    gleaner: Gleaner, sidecar: Daemon, store: Store, tmp_path: Path, answer: int | None
):
    requests = []

    class Fluree(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            store.run(actions.reindex, body["ledger"])
            holds = [(hold["branch"], hold["reason"]) for hold in sidecar.listed("holds")]
            requests.append((self.path, body, holds))
            if answer:
                self.send_response(answer)
                self.end_headers()

    curl = find_tool("curl")
    with HTTPServer((LOOPBACK, 0), Fluree) as server:
        ports = {"fluree:8090": server.server_port, "gleaner:9477": sidecar.port}
        services = [m for m in documents(SIDECAR) if m["kind"] == "Service"]
        assert ports.keys() <= {
            f"{s['metadata']['name']}:{s['spec']['ports'][0]['port']}" for s in services
        }
        addresses = {name: f"{LOOPBACK}:{port}" for name, port in ports.items()}
        job = Pod(documents(REINDEX_JOB), gleaner, tmp_path / "job", addresses=addresses)
        job.start("copy-gleaner").expect(0)
        path = f"{curl.parent}{os.pathsep}{os.environ['PATH']}"
        reindex = job.start("reindex", {"PATH": path, **libraries_of(curl)})
        server.timeout = 30
        server.handle_request()

    assert (reindex.wait() == 0) == (answer == 200), reindex.stderr
    assert requests == [("/v1/fluree/reindex", {"ledger": recipes.MAIN}, [("main", "reindex")])]
    in_five_hours = datetime.now(UTC) + timedelta(hours=5)
    ends = [datetime.fromisoformat(hold["expires_at"]) for hold in sidecar.listed("holds")]
    assert [end > in_five_hours for end in ends] == ([] if answer == 200 else [True])
