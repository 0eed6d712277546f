"""pypaimon at work while gleaner is."""

from itertools import count
from threading import Lock

import pytest

from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, OFTEN, Exit, Gleaner
from tests.harness.http import Reply
from tests.harness.proxy import Proxy, Request, s3_error
from tests.harness.tables import backdate, repeating
from tests.harness.waiting import eventually
from tests.paimon.steps import hides
from tests.paimon.table import Table, rows

pytestmark = pytest.mark.backends("s3")


def test_a_rival_that_expires_every_listed_snapshot_leaves_no_orphans(
    gleaner: Gleaner, table: Table, s3_proxy: Proxy
):
    """Before each read of the head, a writer commits and expires it, as Java does."""
    backdate(table.create().churn(1).store)
    one_writer, snapshots = Lock(), "/p/" + table.key("snapshot/snapshot-")

    def overtake(request: Request) -> Reply:
        with one_writer:
            (head,) = table.snapshots()
            table.append(rows(head * 5))
            table.store.objects.delete(table.key(f"snapshot/snapshot-{head}"))
        return s3_proxy.forward(request)

    s3_proxy.intercept(lambda r: r.method == "GET" and snapshots in r.path, overtake)

    gleaner.start_on(table.store.through(s3_proxy), "collect").expect(Exit.BUSY)

    assert not table.missing()


def test_a_refused_delete_leaves_no_gap(gleaner: Gleaner, table: Table, s3_proxy: Proxy):
    backdate(table.create().churn(4).store)
    s3_proxy.intercept(hides(2), s3_error(403, "AccessDenied"))

    gleaner.collect(table.store.through(s3_proxy), *HEADS_ONLY, expect=Exit.FAILED)

    assert (table.snapshots(), table.missing()) == ([2, 3, 4], set())
    assert table.json("snapshot/EARLIEST") == 2


@pytest.mark.backends("disk")
def test_a_daemon_does_not_mistake_an_id_that_is_used_again(gleaner: Gleaner, table: Table):
    flags = ("--keep", "3", "--min-age", "0s", *NO_GRACE, "--interval", "1h")
    daemon = gleaner.serve(table.create().churn().store, *flags)
    daemon.wait_for_report("db.t")
    table.open().rollback_to(1)
    contents = table.append(rows(0)).append(rows(5)).contents()

    assert daemon.run_pass(ledger="db.t", orphans=True).outcome == "collected"

    assert (table.contents(), table.collectable()) == (contents, set())


@pytest.mark.backends("disk", "s3")
def test_pypaimon_writes_and_tags_beside_a_daemon(gleaner: Gleaner, table: Table):
    flags = (*HEADS_ONLY, "--writer-grace", "5s", "--force", *OFTEN)
    daemon = gleaner.serve(table.create().churn(1).store, *flags)
    steps, tags = count(), {}

    def write() -> None:
        n = next(steps)
        table.stage(rows(n * 5), overwrite=n % 3 == 0)()
        if n % 10 == 1:
            table.open().create_tag(f"t{n}")
            tags[f"t{n}"] = table.read()

    with repeating(write):
        eventually(lambda: daemon.metric("gleaner_passes_total", outcome="collected") > 2, "passes")
    daemon.stop()

    assert tags
    assert {name: table.read("main", {"scan.tag-name": name}) for name in tags} == tags
    assert table.snapshots() == list(range(table.snapshots()[0], next(steps) + 2))
    gleaner.verify(table.store)


def test_a_table_that_is_dropped_during_a_pass_gets_no_hint(
    gleaner: Gleaner, table: Table, s3_proxy: Proxy
):
    store = table.create().churn().store
    backdate(store)

    def reads_the_hint_after_hiding(request: Request) -> bool:
        return request.path.endswith("EARLIEST") and any(map(hides(1), s3_proxy.requests))

    with gleaner.stalled_at(
        reads_the_hint_after_hiding, s3_proxy, store, "collect", *HEADS_ONLY
    ) as collect:
        store.objects.take(store.objects.sizes())
    collect.wait()

    assert not store.objects.sizes()
