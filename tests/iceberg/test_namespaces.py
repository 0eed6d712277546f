"""Namespaces and tables that a catalog will not show. A proxy imitates its refusals."""

import json

import pytest

from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, OFTEN, Exit
from tests.harness.http import Reply
from tests.harness.proxy import start_proxy
from tests.harness.tables import EVERYTHING
from tests.harness.waiting import eventually
from tests.iceberg.lakes import Lake, contents, overwrite
from tests.iceberg.trash import plant_orphan
from tests.operator.ages import sleep_until


def error(status, kind):
    return Reply(status, json.dumps({"error": {"type": kind, "code": status}}).encode())


FORBIDDEN = error(403, "ForbiddenException")
DENIED = Reply(400, b'{"__type": "AccessDeniedException"}')
RATE_EXCEEDED = Reply(400, b'{"message": "Rate exceeded"}')


def tables_of(namespace):
    return lambda request: (
        request.path.endswith(f"/namespaces/{namespace}/tables")
        or (request.operation == "GetTables" and namespace.encode() in request.body)
    )


def nested_in(namespace):
    return lambda request: f"parent={namespace}&" in request.target


def a_table_of(namespace):
    return lambda request: f"/namespaces/{namespace}/tables/" in request.path


@pytest.fixture
def kind():
    return "rest"


@pytest.fixture
def proxy(lake):
    with start_proxy(lake.catalog_port) as proxy:
        yield proxy


@pytest.fixture
def closed(lake):
    """A second namespace of the catalog."""
    closed = Lake(lake.store, lake.catalog, f"{lake.namespace}_closed".replace("-", "_"))
    lake.catalog.create_namespace(closed.namespace)
    return closed


def files_of(table):
    return [task.file.file_path for task in table.scan().plan_files()]


def lend_a_dead_file(lake, closed):
    """Gives the keys of a dead file that nobody has imported, and of an orphan."""
    owner = lake.create()
    overwrite(owner, 1)
    closed.create().add_files(files_of(owner))
    overwrite(owner, 2)
    dead = lake.key(*files_of(owner))
    overwrite(owner, 3)
    orphan = f"{dead.rpartition('/')[0]}/orphan.parquet"
    lake.store.objects.write(orphan, b"PAR1")
    return {dead, orphan}


@pytest.mark.parametrize(
    ("kind", "request_for", "refusal"),
    [
        ("rest", tables_of, FORBIDDEN),
        ("rest", tables_of, error(400, "ThrottlingException")),
        ("rest", tables_of, error(404, "NoSuchNamespaceException")),
        ("rest", nested_in, RATE_EXCEEDED),
        ("rest", a_table_of, FORBIDDEN),
        ("rest", a_table_of, error(404, "NoSuchTableException")),
        ("glue", tables_of, DENIED),
    ],
    ids=["forbidden", "throttled", "hidden", "nested", "table", "hidden-table", "glue"],
)
def test_what_a_refused_namespace_may_have_imported_waits(
    gleaner, lake, closed, proxy, request_for, refusal
):
    garbage = lend_a_dead_file(lake, closed)
    proxy.intercept(request_for(closed.namespace), lambda _: refusal)
    store = lake.through(proxy).store
    options = (*HEADS_ONLY, *NO_GRACE, "--undo", "1ms", "--table", lake.name())

    first = gleaner.collect(store, *options).ledger
    sleep_until(first.trash.until)
    second = gleaner.collect(store, *options).ledger

    assert (first.expired, len(lake.snapshots()), second.keys) == (4, 1, set())
    assert garbage <= store.keys
    assert any(closed.namespace in warning for warning in first.warnings)
    assert "unread-neighbour" in second.waiting

    proxy.heal()
    gleaner.collect(store, *options)
    assert not {key for key in garbage if not key.endswith("orphan.parquet")} & store.keys
    assert list(contents(closed.load()).values()) == [[1]]


def test_with_no_undo_period_only_orphans_wait_for_it(gleaner, lake, closed, proxy):
    garbage = lend_a_dead_file(lake, closed)
    proxy.intercept(tables_of(closed.namespace), lambda _: FORBIDDEN)

    report = gleaner.collect(lake.through(proxy).store, *EVERYTHING, "--undo", "0s").ledger

    assert {key.rpartition("/")[2] for key in garbage & lake.store.keys} == {"orphan.parquet"}
    assert report.waiting["unread-neighbour"].amount.objects == 1


def test_a_catalog_with_no_nested_namespaces_holds_nothing_back(gleaner, lake, proxy):
    lake.churned()
    proxy.intercept(nested_in("db"), lambda _: error(400, "BadRequestException"))
    gleaner.collect(lake.through(proxy).store, *EVERYTHING)
    assert lake.store.keys == lake.reachable()


@pytest.mark.parametrize(("kind", "refusal"), [("rest", FORBIDDEN), ("glue", DENIED)])
def test_only_the_namespaces_that_are_named_count(gleaner, lake, closed, proxy, refusal):
    lake.churned()
    plant_orphan(lake)
    proxy.intercept(tables_of(closed.namespace), lambda _: refusal)
    store, ours = lake.through(proxy).store, ("--catalog-namespace", lake.namespace)

    both = (*ours, "--catalog-namespace", closed.namespace)
    assert "unread-neighbour" in gleaner.collect(store, *EVERYTHING, *both).ledger.waiting
    assert "misspelt" in gleaner.refusal(store, *ours, "--catalog-namespace", "misspelt")

    assert gleaner.collect(store, *EVERYTHING, *ours).ledger.warnings == []
    assert lake.store.keys == lake.reachable()


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_namespace_that_does_not_count_keeps_what_it_is_seen_to_import(gleaner, lake, closed):
    garbage = lend_a_dead_file(lake, closed)
    report = gleaner.collect(lake.store, *EVERYTHING, "--catalog-namespace", "db")
    assert (report.ledgers.keys(), garbage <= report.keys) == ({"db.t"}, True)
    assert list(contents(closed.load()).values()) == [[1]]


def test_a_pattern_for_a_refused_namespace_is_not_taken_for_misspelt(gleaner, lake, closed, proxy):
    lake.churned()
    proxy.intercept(tables_of(closed.namespace), lambda _: FORBIDDEN)
    store = lake.through(proxy).store

    collect = gleaner.start_on(store, "collect", "--exclude", closed.name("*")).expect(Exit.DONE)

    assert closed.namespace in collect.stderr
    assert "matches none" in gleaner.refusal(store, "--exclude", "bd.*")


def test_a_daemon_goes_on_with_a_table_whose_namespace_closes(gleaner, lake, proxy):
    lake.churned()
    daemon = gleaner.serve(lake.through(proxy).store, *HEADS_ONLY, *OFTEN)
    eventually(lambda: len(lake.snapshots()) == 1, "the first pass")
    proxy.intercept(tables_of("db"), lambda _: FORBIDDEN)
    daemon.process.wait_for_output("refuses to list")

    overwrite(lake.load(), 3)

    eventually(lambda: len(lake.snapshots()) == 1, "a pass after the refusal")
    daemon.stop()
