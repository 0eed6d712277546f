"""`status`, `hold`, `build` and `release`, through a daemon and at the gate itself."""

import json
import signal
from collections.abc import Callable
from functools import partial

import pytest

from tests.harness import recipes
from tests.harness.backends import EVERYWHERE, Stores
from tests.harness.gleaner import HEADS_ONLY, UNTIL_INPUT_ENDS, Exit, Gleaner
from tests.harness.http import refusing_url
from tests.harness.oracle import Oracle
from tests.harness.process import Process
from tests.harness.recipes import LEDGER, MAIN
from tests.harness.store import Store
from tests.harness.waiting import eventually, throughout

pytestmark = pytest.mark.backends("disk")

Client = Callable[..., Process]


@pytest.fixture
def store(stores: Stores) -> Store:
    return stores.copy_of(recipes.short_chain)


@pytest.fixture(params=["gate", "daemon"])
def client(request: pytest.FixtureRequest, gleaner: Gleaner, store: Store) -> Client:
    """Starts a command, with the option that says where the gate is."""
    if request.param == "gate":
        return partial(gleaner.start_at_gate, store)
    daemon = gleaner.serve(store)
    daemon.wait_for_report()
    return lambda command, *arguments: gleaner.start(command, "--server", daemon.url, *arguments)


def leases(client: Client) -> list[str]:
    (ledger,) = json.loads(client("status", "--json").expect(Exit.DONE).stdout)["ledgers"]
    return [lease["id"] for lease in ledger["gate"]["leases"]]


@pytest.mark.backends(*EVERYWHERE)
def test_a_hold_defers_collecting_until_it_is_released(
    gleaner: Gleaner, store: Store, client: Client
):
    before = Oracle(store)
    survivors = before.survivors()
    hold = client("hold", LEDGER).expect(Exit.DONE).stdout.strip()

    report = gleaner.collect(store, *HEADS_ONLY, expect=Exit.BUSY).ledger
    assert report.outcome == "deferred"
    assert hold in report.reason
    assert store.keys == before.keys

    client("release", hold).expect(Exit.DONE)
    gleaner.collect(store, *HEADS_ONLY)
    assert store.keys == survivors


def test_status_shows_ledgers_and_leases(client: Client):
    hold = client("hold", MAIN).expect(Exit.DONE).stdout.strip()

    table = client("status").expect(Exit.DONE).stdout

    assert LEDGER in table
    assert hold in table
    assert leases(client) == [hold]


@pytest.mark.parametrize("command", ["hold", "build"])
def test_a_command_runs_under_its_lease_and_its_status_is_passed_on(client: Client, command: str):
    wrapper = client(command, MAIN, "--", "sh", "-c", 'echo "$GLEANER_LEASE."; cat; exit 7')

    lease = wrapper.wait_for_output(r"^(\S+)\.\n")[1]
    assert leases(client) == [lease]
    wrapper.expect(7)
    assert leases(client) == []


def test_a_lease_is_renewed_while_its_command_runs(client: Client):
    build = client("build", MAIN, "--ttl", "2s", *UNTIL_INPUT_ENDS)
    lease = build.wait_for_output(r"leased as (\S+)")[1]

    assert throughout(3, lambda: leases(client) == [lease])
    build.expect(Exit.DONE)


def test_a_command_is_ended_when_its_lease_is_lost(client: Client):
    build = client("build", MAIN, "--ttl", "2s", *UNTIL_INPUT_ENDS)
    lease = build.wait_for_output(r"leased as (\S+)")[1]

    client("release", lease).expect(Exit.DONE)

    eventually(lambda: not build.running, "the command to be ended", within=20)
    assert build.wait() != Exit.DONE
    assert "lease" in build.stderr


def test_sigterm_reaches_the_command_and_frees_the_lease(client: Client):
    # Not under `timeout`, which would send the shell a second signal as it exits.
    for_a_minute = "for _ in $(seq 600); do sleep 0.1; done"
    script = f"trap 'echo terminated; exit 9' TERM; echo ready; {for_a_minute}"
    build = client("build", MAIN, "--", "sh", "-c", script)
    build.wait_for_output("ready")

    build.send(signal.SIGTERM)

    assert "terminated" in build.expect(9).stdout
    assert leases(client) == []


def test_a_command_that_cannot_start_leaves_no_lease(client: Client):
    build = client("build", MAIN, "--", "./no-such-program")

    assert build.wait() != Exit.DONE
    assert "no-such-program" in build.stderr
    assert leases(client) == []


def test_a_build_that_is_refused_runs_nothing(client: Client):
    hold = client("hold", LEDGER).expect(Exit.DONE).stdout.strip()

    build = client("build", MAIN, "--wait", "200ms", "--", "echo", "ran").expect(Exit.BUSY)

    assert build.stdout == ""
    assert leases(client) == [hold]


def test_a_build_inside_a_hold_takes_it_as_its_parent(gleaner: Gleaner, store: Store):
    build = [
        gleaner.binary,
        "build",
        MAIN,
        "--store",
        store.url,
        "--wait",
        "0s",
        "--",
        "echo",
        "ran",
    ]

    hold = gleaner.start_at_gate(store, "hold", LEDGER, "--quiesce", "--", *build)

    assert hold.expect(Exit.DONE).stdout == "ran\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hold nowhere", "nowhere"),
        (f"hold {LEDGER} --ttl 0s", "ttl"),
        (f"build {LEDGER} -- true", "branch"),
    ],
)
def test_a_wrong_request_is_refused(client: Client, arguments: str, cause: str):
    assert cause in client(*arguments.split()).expect(Exit.USAGE).stderr


def test_the_client_sends_its_token(gleaner: Gleaner, store: Store):
    token = {"GLEANER_TOKEN": "dummy-admin-token"}
    daemon = gleaner.serve(store.with_variables(**token))

    assert "token" in gleaner.start("status", "--server", daemon.url).expect(Exit.USAGE).stderr
    status = gleaner.start("status", "--server", daemon.url, variables=token)
    assert LEDGER in status.expect(Exit.DONE).stdout


def test_a_daemon_that_is_not_there_is_named(gleaner: Gleaner):
    with refusing_url() as url:
        assert url in gleaner.start("status", "--server", url).expect(Exit.FAILED).stderr
