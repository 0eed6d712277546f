"""The same work through each kind of catalog."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from pyiceberg.types import StringType

from tests.harness.gleaner import HEADS_ONLY, OFTEN, Exit
from tests.harness.http import Reply
from tests.harness.proxy import hang_up, start_proxy
from tests.harness.tables import EVERYTHING
from tests.harness.waiting import eventually
from tests.iceberg.lakes import KINDS, append, contents, has_committed, in_sqlite, overwrite
from tests.iceberg.services import PASSWORD, postgres_uri

OVER_HTTP = ("glue", "rest")


def is_commit(request):
    return request.operation == "UpdateTable" or (
        request.method == "POST" and not request.operation
    )


@pytest.mark.parametrize("kind", KINDS)
def test_all_but_the_refs_goes_and_the_table_lives_on(gleaner, lake):
    table = lake.create()
    overwrite(table, 1)
    tagged = overwrite(table, 2)
    table.manage_snapshots().create_tag(tagged, "v1").commit()
    table.manage_snapshots().create_branch(overwrite(table, 3), "dev").commit()
    dev = append(table, 4, branch="dev")
    head = overwrite(table, 5)
    before = lake.store.keys

    planned = gleaner.plan(lake.store, *EVERYTHING).ledgers[lake.name()]
    assert lake.store.keys == before
    report = gleaner.collect(lake.store, *EVERYTHING).ledgers[lake.name()]

    assert (report.format, report.outcome, report.kept, report.expired) == (
        "iceberg",
        "collected",
        3,
        5,
    )
    assert report.keys == planned.keys == before - lake.store.keys
    assert lake.store.keys == lake.reachable()
    table = lake.load()
    assert contents(table) == {tagged: [2], dev: [3, 4], head: [5]}
    assert table.refs().keys() == {"main", "dev", "v1"}
    assert gleaner.collect(lake.store, *EVERYTHING).ledgers[lake.name()].outcome == "clean"
    newest = append(table, 6)
    assert contents(lake.load())[newest] == [5, 6]
    gleaner.verify(lake.store, "--deep")


@pytest.mark.parametrize("kind", ["sqlite", "hadoop", "postgres", "rest"])
def test_a_writer_appends_and_evolves_the_schema_beside_a_daemon(gleaner, lake):
    """Not on SeaweedFS, which can lose a metadata file when two commits arrive at once."""
    lake.churned()
    daemon = gleaner.serve(lake.store, *HEADS_ONLY, *OFTEN, "--clean-metadata")
    written, commits_between = [2], 0

    def add_column(table):
        with table.update_schema() as update:
            update.add_column(f"c{len(written)}", StringType())

    def write_and_look():
        nonlocal commits_between
        snapshots = lake.snapshots()
        for step in (add_column, lambda table: append(table, len(written) + 2)):
            eventually(lambda step=step: has_committed(step, lake), "a commit to land")
            # A writer that never rests can win every race, so it slows down round by round.
            time.sleep(len(written) / 20)
        written.append(len(written) + 2)
        commits_between += not snapshots <= lake.snapshots()
        return commits_between >= 2 and len(written) > 8

    eventually(write_and_look, "the daemon to commit between the writer's steps", within=120)
    eventually(lambda: len(lake.snapshots()) == 1, "the last snapshot to expire")
    daemon.stop()

    # The first commit can push a file off a full log, and the second pass takes that.
    for _ in range(2):
        gleaner.collect(lake.store, *EVERYTHING, "--clean-metadata")
    assert list(contents(lake.load()).values()) == [written]
    assert len(lake.metadata()["schemas"]) == 1
    assert lake.store.keys == lake.reachable()


@pytest.mark.parametrize("kind", OVER_HTTP)
@pytest.mark.parametrize("lands", [True, False], ids=["landed", "lost"])
def test_nothing_goes_while_a_commits_outcome_is_unknown(gleaner, lake, lands):
    lake.churned()
    before = lake.store.keys
    with start_proxy(lake.catalog_port) as proxy:

        def lose_the_reply(request):
            if lands:
                proxy.forward(request).expect(200)
            return hang_up(request)

        proxy.intercept(is_commit, lose_the_reply)
        report = gleaner.collect(lake.through(proxy).store, *HEADS_ONLY, expect=Exit.FAILED)
        assert len(list(filter(is_commit, proxy.requests))) == 1

    assert report.ledgers[lake.name()].outcome == "failed"
    assert before <= lake.store.keys
    assert len(contents(lake.load())) == (1 if lands else 3)

    # The journal spares the files a wait as orphans.
    gleaner.collect(lake.store, *HEADS_ONLY)
    assert list(contents(lake.load()).values()) == [[2]]
    assert all(key.endswith(".metadata.json") for key in lake.store.keys - lake.reachable())


@pytest.mark.parametrize("kind", ["sqlite", "hadoop"])
def test_a_tag_made_after_the_plan_keeps_its_snapshot(gleaner, lake):
    table = lake.churned()
    first = table.snapshots()[0].snapshot_id
    with gleaner.building(lake.store, "db.t:main"):
        collect = gleaner.start_collecting_behind_build(lake.store, *HEADS_ONLY)
        table.manage_snapshots().create_tag(first, "late").commit()
    collect.expect(Exit.DONE)
    assert sorted(contents(lake.load()).values()) == [[1], [2]]
    assert lake.store.keys == lake.reachable()


def test_a_pointer_that_moved_is_a_conflict(gleaner, lake):
    """The writer's commit is held in a transaction, so that gleaner reads the old pointer."""
    table = lake.churned()
    old, first = table.metadata_location, table.snapshots()[0].snapshot_id
    table.manage_snapshots().create_tag(first, "late").commit()
    tagged = lake.store.objects.take([lake.key(table.metadata_location)])
    point_at = "UPDATE iceberg_tables SET metadata_location = ?"
    with closing(sqlite3.connect(lake.catalog.engine.url.database)) as writer:
        writer.execute(point_at, [old])
        writer.commit()
        writer.execute(point_at, [table.metadata_location])
        before = lake.store.keys
        collect = gleaner.start_on(lake.store, "collect", *HEADS_ONLY)
        eventually(lambda: any(k.endswith(".json") for k in lake.store.keys - before), "its file")
        lake.store.objects.write_all(tagged)
        writer.commit()
    collect.expect(Exit.DONE)
    assert lake.load().refs()["late"].snapshot_id == first
    assert sorted(contents(lake.load()).values()) == [[1], [2]]


@pytest.mark.parametrize("kind", ["glue"])
def test_glue_keeps_the_definition_and_a_stale_version_plans_again(gleaner, lake, services):
    """moto accepts any version, so the proxy imitates Glue's check."""
    table = lake.churned()
    first = table.snapshots()[0].snapshot_id
    glue, which = lake.catalog.glue, {"DatabaseName": lake.namespace, "Name": "t"}
    definitions = []

    def tag_and_check_the_version(request):
        if not definitions:
            table.manage_snapshots().create_tag(first, "late").commit()
        definitions.append(glue.get_table(**which)["Table"])
        if json.loads(request.body).get("VersionId") in (None, definitions[-1]["VersionId"]):
            return proxy.forward(request)
        return Reply(400, b'{"__type": "ConcurrentModificationException"}')

    with start_proxy(services.glue) as proxy:
        proxy.intercept(is_commit, tag_and_check_the_version)
        gleaner.collect(lake.through(proxy).store, *HEADS_ONLY)

    assert sorted(contents(lake.load()).values()) == [[1], [2]]
    (_, before), after = definitions, glue.get_table(**which)["Table"]
    assert after["StorageDescriptor"] == before["StorageDescriptor"]
    assert after["Parameters"] == before["Parameters"] | {
        "metadata_location": lake.load().metadata_location,
        "previous_metadata_location": before["Parameters"]["metadata_location"],
    }


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "glue", "rest"])
def test_a_name_is_only_ever_data(gleaner, lake):
    name = "x'; drop table iceberg_tables; -- $1 é"
    lake.churned(name, location=lake.url("odd"))
    assert gleaner.collect(lake.store, *EVERYTHING).ledgers[lake.name(name)].expired == 2
    assert list(contents(lake.load(name)).values()) == [[2]]


def test_a_catalog_from_before_views_lacks_a_column(gleaner, lake):
    lake.churned()
    with closing(sqlite3.connect(lake.catalog.engine.url.database)) as database:
        database.execute("ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
    assert gleaner.collect(lake.store, *EVERYTHING).ledger.expired == 2


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_password_reaches_no_log(gleaner, lake, services):
    lake.churned()
    for uri, status in [
        (lake.store.variables["GLEANER_CATALOG"], Exit.DONE),
        (postgres_uri(services.postgres, "postgres", f"wrong-{PASSWORD}"), Exit.FAILED),
        (postgres_uri(services.postgres, "postgres"), Exit.USAGE),
        (postgres_uri(services.postgres, f"postgres&password={PASSWORD}"), Exit.USAGE),
        (postgres_uri(services.postgres, "postgres") + "?sslmode=nonsense", Exit.USAGE),
    ]:
        store = lake.store.with_variables(GLEANER_CATALOG=uri)
        process = gleaner.start_on(store, "collect", "--log", "trace", *EVERYTHING).expect(status)
        assert PASSWORD not in process.stdout + process.stderr


@pytest.mark.parametrize("kind", ["hadoop"])
def test_a_hadoop_table_is_found_past_a_hint_that_lags_behind_a_gap(gleaner, lake):
    lake.churned()
    hint = "db/t/metadata/version-hint.text"
    lake.store.objects.write(hint, b"1")
    lake.store.objects.delete("db/t/metadata/v2.metadata.json")
    gleaner.collect(lake.store, *EVERYTHING)
    assert list(contents(lake.load()).values()) == [[2]]
    assert lake.store.objects.read(hint) == b"4"


def test_a_daemon_follows_a_name_to_another_table(gleaner, lake, tmp_path):
    """As when a table is dropped and made again between two ticks."""
    lake.churned()
    daemon = gleaner.serve(lake.store, *HEADS_ONLY, *OFTEN)
    eventually(lambda: len(lake.snapshots()) == 1, "the first table to be collected")
    apart = in_sqlite(lake.store, tmp_path / "apart.db")
    apart.catalog.create_namespace("db")
    file = apart.churned(location=lake.url("elsewhere")).metadata_location
    with closing(sqlite3.connect(lake.catalog.engine.url.database)) as database, database:
        database.execute("UPDATE iceberg_tables SET metadata_location = ?", [file])
    eventually(lambda: len(lake.snapshots()) == 1, "the second table to be collected")
    daemon.stop()
    assert any(key.startswith("elsewhere/.gleaner/") for key in lake.store.objects.sizes())
