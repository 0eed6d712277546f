"""How the chart finds Fluree's processes. Those are imitations, and the engine writes the store."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.deploy.files import Document
from tests.deploy.helm import render
from tests.deploy.pods import FLUREE_TOKEN, Pod, served_by
from tests.fluree.processes import INFO, SNAPSHOT, state_of
from tests.harness import actions, recipes
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit
from tests.harness.hosts import with_hosts
from tests.harness.oracle import Oracle
from tests.harness.recipes import MAIN

pytestmark = pytest.mark.backends("disk")
NODES = ["http://node-0:8090", "http://node-1:8090"]
ONE_RUN = {"mode": "cronjob", "args": [*HEADS_ONLY, *NO_GRACE]}
TOKEN = {"flureeToken": {"secret": "fluree-token", "key": "jwt"}}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, None),
        ({"servedBy": NODES[0]}, NODES[0]),
        ({"servedBy": NODES, "nameservice": "dynamodb://table"}, ",".join(NODES)),
        ({"nameservice": NODES}, ",".join(NODES)),
        ({"nameservice": NODES, "config": "# served-by = []"}, ",".join(NODES)),
        ({"nameservice": NODES, "servedBy": "none"}, None),
        ({"nameservice": "dynamodb://table", "servedBy": "none"}, None),
        ({"nameservice": "dynamodb://table", "config": 'served-by = ["http://db"]'}, None),
        ({"nameservice": "dynamodb://table", "args": ["--served-by=http://db"]}, None),
        ({"flureePods": {"labels": {"app": "db"}}}, "http://gleaner-servers.data.svc:8090"),
    ],
)
def test_which_servers_are_asked(values: Document, expected: str | None):
    assert served_by(render(**values)) == expected


def test_each_pod_behind_the_charts_service_keeps_its_root(
    gleaner, stores, imitate, tmp_path: Path
):
    store = stores.copy_of(recipes.short_chain)
    stale, root = imitate(state_of(store)), Oracle(store).head(MAIN)
    store.run(actions.build, MAIN, 2)
    current, oracle = imitate(state_of(store), "127.0.0.2", stale.server_port), Oracle(store)
    stale.token = current.token = FLUREE_TOKEN
    pods = {"labels": {"app": "db"}, "port": stale.server_port}
    manifests = render(store=store.url, flureePods=pods, **ONE_RUN, **TOKEN)
    (service,) = (manifest for manifest in manifests if manifest["kind"] == "Service")
    name = "{name}.{namespace}.svc".format(**service["metadata"])
    assert urlsplit(served_by(manifests)).hostname == name
    assert service["spec"] == {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"app": "db"},
        "ports": [{"name": "fluree", "port": stale.server_port}],
    }
    (hosts := tmp_path / "hosts").write_text(f"127.0.0.1 {name}\n127.0.0.2 {name}\n")

    job = Pod(manifests, gleaner, tmp_path / "pod")
    job.start("gleaner", with_hosts(store, hosts).variables).expect(Exit.DONE)

    assert stale.asked == current.asked == [INFO + MAIN]
    assert store.keys == oracle.survivors() | oracle.needed_by(MAIN, root)


def test_a_raft_cluster_needs_only_its_nodes_and_a_token(gleaner, stores, imitate, tmp_path: Path):
    store = stores.copy_of(recipes.short_chain)
    nodes, survivors = [imitate(state_of(store)) for _ in range(2)], Oracle(store).survivors()
    assert survivors < store.keys
    for node in nodes:
        node.token = FLUREE_TOKEN
    values = {"store": store.url, "nameservice": [node.url for node in nodes], **ONE_RUN}

    Pod(render(**values), gleaner, tmp_path / "no-token").start("gleaner").expect(Exit.BUSY)
    Pod(render(**values, **TOKEN), gleaner, tmp_path / "pod").start("gleaner").expect(Exit.DONE)

    assert [set(node.asked) for node in nodes] == [{SNAPSHOT, INFO + MAIN}] * 2
    assert store.keys == survivors
