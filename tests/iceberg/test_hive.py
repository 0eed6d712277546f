"""A real Hive metastore, with pyiceberg as the writer."""

import signal

import pytest
from hive_metastore import ThriftHiveMetastore as calls
from hive_metastore import ttypes

from tests.harness.backends import Stores
from tests.harness.gleaner import HEADS_ONLY, OFTEN, RARELY, Exit
from tests.harness.http import refusing_url
from tests.harness.tables import EVERYTHING
from tests.harness.waiting import eventually
from tests.iceberg.hive import reply, start_metastore, start_thrift_proxy, thrift_uri
from tests.iceberg.lakes import append, as_flags, contents, has_committed, overwrite
from tests.operator.commands import restore

ALTER = "alter_table_with_environment_context"
_THROWN = ttypes.MetaException("cannot reach jdbc:mysql://db?password=hunter2")
REFUSAL = reply(ALTER, calls.alter_table_with_environment_context_result(o2=_THROWN))
_ON_DERBY = ttypes.MetaException("Root cause: ERROR 42818: Comparisons between 'CLOB (UCS_BASIC)'")
CANNOT_COMPARE = reply(ALTER, calls.alter_table_with_environment_context_result(o2=_ON_DERBY))
PATIENT = as_flags({"iceberg.hive.lock-timeout-ms": "200000"})


@pytest.fixture(scope="module", params=[2, pytest.param(4, marks=pytest.mark.engines)])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def metastore(version):
    with start_metastore(version) as metastore, pytest.MonkeyPatch.context() as patch:
        # pyiceberg knows only the call that Hive 4.0.1 removed.
        def get_table(client, dbname, tbl_name):
            return client.get_table_req(ttypes.GetTableRequest(dbname, tbl_name)).table

        if version == 4:
            patch.setattr(calls.Client, "get_table", get_table)
        yield metastore


@pytest.fixture
def lake(metastore, servers, tmp_path):
    with metastore.lake(Stores("disk", servers, tmp_path).empty()) as lake:
        yield lake
        assert metastore.locks(lake) == []


@pytest.fixture
def proxy(metastore):
    with start_thrift_proxy(metastore.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(lake, proxy):
    return lake.store.with_variables(GLEANER_CATALOG=proxy.uri)


def held_back_tag(metastore, lake):
    """A commit that tags the first snapshot, as a function that lands it without a lock."""
    table = lake.load()
    old, first = table.metadata_location, table.snapshots()[0].snapshot_id
    table.manage_snapshots().create_tag(first, "late").commit()
    metastore.point(lake, old)
    file = lake.store.objects.take([lake.key(table.metadata_location)])

    def land():
        lake.store.objects.write_all(file)
        metastore.point(lake, table.metadata_location)

    return land


def as_on_derby(proxy):
    """Fails each conditional update, with words from Hive 4.0.1's answer there."""
    return lambda call: CANNOT_COMPARE if b"expected_" in call else proxy.forward(call)


def test_a_commit_changes_three_parameters_and_the_table_lives_on(gleaner, lake, metastore):
    table = lake.churned(properties={"snapshot-count": "3", "comment": "naïve"})
    table.manage_snapshots().create_tag(tagged := overwrite(table, 3), "v1").commit()
    head = overwrite(table, 4)
    before = metastore.definition(lake)

    report = gleaner.collect(lake.store, *EVERYTHING).ledger

    assert (report.outcome, report.kept, report.expired) == ("collected", 2, 5)
    assert lake.store.keys == lake.reachable()
    assert contents(lake.load()) == {tagged: [3], head: [4]}
    before.parameters |= {
        "metadata_location": lake.load().metadata_location,
        "previous_metadata_location": before.parameters["metadata_location"],
        "snapshot-count": "2",
    }
    assert metastore.definition(lake) == before
    newest = append(lake.load(), 5)
    assert contents(lake.load())[newest] == [4, 5]
    gleaner.verify(lake.store, "--deep")


def test_restore_lists_the_snapshots_again(gleaner, lake, metastore):
    before = contents(lake.churned(properties={"snapshot-count": "3"}))
    gleaner.collect(lake.store.with_trash(), *HEADS_ONLY)
    assert len(lake.snapshots()) == 1

    restore(gleaner, lake.store.with_trash(), ledger=lake.name())

    assert contents(lake.load()) == before
    assert metastore.definition(lake).parameters["snapshot-count"] == "3"


def test_pyiceberg_appends_beside_a_daemon(gleaner, lake):
    lake.churned()
    daemon = gleaner.serve(lake.store, *HEADS_ONLY, *OFTEN)
    for n in range(3, 9):
        eventually(lambda n=n: has_committed(lambda t: append(t, n), lake), "a commit", within=120)
    eventually(lambda: len(lake.snapshots()) == 1, "the snapshots to expire", within=120)
    daemon.stop()
    assert list(contents(lake.load()).values()) == [list(range(2, 9))]


def test_it_waits_for_a_writers_lock_and_then_sees_its_commit(gleaner, lake, metastore):
    lake.churned()
    land = held_back_tag(metastore, lake)
    with metastore.locked(lake):
        collect = gleaner.start_on(lake.store, "collect", *HEADS_ONLY, *PATIENT)
        eventually(lambda: len(metastore.locks(lake)) == 2, "gleaner to ask for the lock")
        land()

    collect.expect(Exit.DONE)
    assert sorted(contents(lake.load()).values()) == [[1], [2]]


def test_a_lock_that_stays_defers_the_pass(gleaner, lake, metastore):
    lake.churned()
    impatient = as_flags({"iceberg.hive.lock-timeout-ms": "100"})
    with metastore.locked(lake):
        report = gleaner.collect(lake.store, *HEADS_ONLY, *impatient, expect=Exit.BUSY).ledger
    assert "lock in the metastore" in report.reason
    assert len(contents(lake.load())) == 3


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_lock_that_expires_around_the_update_lets_nothing_go(
    gleaner, lake, metastore, proxy, proxied, when
):
    lake.churned()
    land, before = held_back_tag(metastore, lake), lake.store.keys

    def expire_and_commit(call):
        answer = proxy.forward(call)
        for lock in metastore.locks(lake):
            metastore.unlock(lock.lockid)
            land()
        return answer

    proxy.handlers["get_table_req" if when == "before" else ALTER] = expire_and_commit
    report = gleaner.collect(proxied, *HEADS_ONLY, expect=Exit.FAILED).ledger

    assert "keep the table's lock" in report.reason
    assert before <= lake.store.keys
    assert "late" in lake.load().refs()


def test_an_update_whose_reply_is_lost_is_found_to_have_landed(gleaner, lake, proxy, proxied):
    lake.churned()
    proxy.handlers[ALTER] = lambda call: proxy.forward(call) and None

    assert gleaner.collect(proxied, *EVERYTHING).ledger.expired == 2

    assert proxy.methods.count(ALTER) == 1
    assert lake.store.keys == lake.reachable()


def test_the_lock_is_kept_while_an_update_whose_connection_broke_may_land(
    gleaner, lake, metastore, proxy, proxied
):
    """A load balancer hangs up while the metastore is slow."""
    lake.churned()
    slow = []
    proxy.handlers[ALTER] = slow.append
    collect = gleaner.start_on(proxied, "collect", *EVERYTHING)
    eventually(lambda: slow, "the update")

    def has_waited():
        collect.assert_running()
        return proxy.methods[proxy.methods.index(ALTER) :].count("heartbeat") >= 2

    eventually(has_waited, "two heartbeats")
    assert [lock.user for lock in metastore.locks(lake)] == ["gleaner"]
    proxy.forward(slow[0])

    collect.expect(Exit.DONE)
    assert (len(lake.snapshots()), lake.store.keys) == (1, lake.reachable())


def test_a_signal_does_not_free_the_lock_of_an_update_that_may_land(
    gleaner, lake, metastore, proxy, proxied
):
    lake.churned()
    proxy.handlers[ALTER] = lambda _: None
    collect = gleaner.start_on(proxied, "collect", *HEADS_ONLY)
    eventually(lambda: ALTER in proxy.methods, "the update")

    collect.send(signal.SIGTERM)

    assert "the table stays locked" in collect.expect(Exit.FAILED).stderr
    (lock,) = metastore.locks(lake)
    metastore.unlock(lock.lockid)


@pytest.mark.parametrize("command", ["doctor", "collect", "restore", "serve"])
def test_a_signal_in_the_wait_for_a_lock_leaves_none(gleaner, lake, metastore, command):
    lake.churned()
    store = lake.store.with_trash()
    if command == "restore":
        gleaner.collect(store, *HEADS_ONLY)
    options = {"doctor": (), "restore": ("--ledger", lake.name())}.get(command, HEADS_ONLY)

    with metastore.locked(lake):
        if command == "serve":
            process = gleaner.serve(store, *options, *PATIENT).process
        else:
            process = gleaner.start_on(store, command, *options, *PATIENT)
        eventually(lambda: len(metastore.locks(lake)) == 2, "gleaner to ask for the lock")
        process.send(signal.SIGTERM)
        status = process.wait()

        assert len(metastore.locks(lake)) == 1
    assert status == (Exit.DONE if command == "serve" else Exit.BUSY)
    assert not [key for key in store.objects.sizes() if "doctor-" in key]


@pytest.mark.parametrize("how", ["lost", "refused"])
def test_nothing_goes_after_an_update_that_is_not_seen_to_land(gleaner, lake, proxy, proxied, how):
    lake.churned()
    before = lake.store.keys
    proxy.handlers[ALTER] = lambda _: REFUSAL if how == "refused" else None
    options = (*HEADS_ONLY, "--log=trace", *as_flags({"hive.alter-timeout-ms": "2000"}))

    collect = gleaner.start_on(proxied, "collect", *options).expect(Exit.FAILED)

    assert "hunter2" not in collect.stdout + collect.stderr
    assert proxy.methods.count(ALTER) == 1
    assert before <= lake.store.keys
    assert len(contents(lake.load())) == 3


@pytest.mark.parametrize(("has_locks", "status"), [("true", Exit.DONE), ("false", Exit.FAILED)])
def test_only_a_lock_stands_in_for_a_condition_that_the_metastore_cannot_check(
    gleaner, lake, proxy, proxied, has_locks, status
):
    lake.churned(properties={"engine.hive.lock-enabled": has_locks})
    proxy.handlers[ALTER] = as_on_derby(proxy)

    gleaner.collect(proxied, *HEADS_ONLY, expect=status)

    assert len(lake.snapshots()) == (1 if status == Exit.DONE else 3)


def test_each_commit_is_conditional_whatever_befell_the_last(gleaner, lake, proxy, proxied):
    lake.churned()
    proxy.handlers[ALTER] = as_on_derby(proxy)
    daemon = gleaner.serve(proxied, *HEADS_ONLY, *RARELY)
    assert daemon.wait_for_report(lake.name()).expired == 2
    updates = []
    proxy.handlers[ALTER] = lambda call: updates.append(call) or proxy.forward(call)
    append(lake.load(), 3)

    daemon.run_pass(ledger=lake.name())

    daemon.stop()
    assert [b"expected_" in update for update in updates] == [True]


def test_a_lock_whose_reply_is_lost_is_found_and_released(gleaner, lake, metastore, proxy, proxied):
    lake.churned()
    proxy.handlers["lock"] = lambda call: proxy.forward(call) and None

    gleaner.collect(proxied, *HEADS_ONLY, expect=Exit.FAILED)

    assert (metastore.locks(lake), ALTER in proxy.methods) == ([], False)


@pytest.mark.parametrize(
    ("in_table", "in_catalog", "locks"),
    [("false", "false", False), (None, "false", False), ("true", "false", True)],
)
def test_locks_can_be_turned_off(gleaner, lake, proxy, proxied, in_table, in_catalog, locks):
    lake.churned(properties={"engine.hive.lock-enabled": in_table} if in_table else {})
    flags = as_flags({"iceberg.engine.hive.lock-enabled": in_catalog})

    assert gleaner.collect(proxied, *HEADS_ONLY, *flags).ledger.expired == 2

    assert ("lock" in proxy.methods) == locks


def test_a_writer_that_locks_is_waited_for_where_the_table_says_no_locks(gleaner, lake, metastore):
    """pyiceberg ignores the property."""
    lake.churned(properties={"engine.hive.lock-enabled": "false"})
    impatient = as_flags({"iceberg.hive.lock-timeout-ms": "100"})
    with metastore.locked(lake):
        gleaner.collect(lake.store, *HEADS_ONLY, *impatient, expect=Exit.BUSY)
    assert len(contents(lake.load())) == 3


@pytest.mark.engines
@pytest.mark.parametrize("has_locks", ["true", "false"])
def test_hive_4_refuses_to_undo_a_writer_that_takes_no_lock(
    gleaner, lake, metastore, proxy, proxied, version, has_locks
):
    if version < 4:
        pytest.skip("Hive 2.3.9 cannot compare and swap")
    lake.churned(properties={"engine.hive.lock-enabled": has_locks})
    land = held_back_tag(metastore, lake)
    proxy.once(ALTER, lambda call: land() or proxy.forward(call))

    gleaner.collect(proxied, *HEADS_ONLY)

    assert proxy.methods.count(ALTER) == 2
    assert sorted(contents(lake.load()).values()) == [[1], [2]]


def test_an_old_metastore_gets_the_old_calls(gleaner, lake, proxy, proxied, version):
    """The proxy garbles the newer calls' names, so that the server does not know them."""
    if version > 2:
        pytest.skip("Hive 4 has no such calls")
    lake.churned()

    def garble(call):
        return proxy.forward(call.replace(b"_req", b"_xxx", 1)).replace(b"_xxx", b"_req", 1)

    proxy.handlers |= {"get_table_req": garble, "get_table_objects_by_name_req": garble}
    assert gleaner.collect(proxied, *EVERYTHING).ledger.expired == 2


def test_only_iceberg_tables_are_listed_and_a_second_server_stands_in(gleaner, lake, metastore):
    lake.churned()
    for name, kind in [("plain", {}), ("a_view", {"table_type": "ICEBERG-VIEW"})]:
        other = metastore.definition(lake)
        other.tableName, other.id = name, None
        del other.parameters["table_type"]
        other.parameters |= kind
        with metastore.client() as client:
            client.create_table(other)
    with refusing_url() as down:
        uris = f"{down.replace('http', 'thrift')},{thrift_uri(metastore.port)}"
        store = lake.store.with_variables(GLEANER_CATALOG=uris)
        report = gleaner.collect(store, *HEADS_ONLY, *as_flags({"ugi": "me:staff"}))
    assert {name: line.expired for name, line in report.ledgers.items()} == {lake.name(): 2}


def test_a_database_that_cannot_be_listed_holds_orphans_back(gleaner, lake, proxy, proxied):
    lake.churned()
    lake.store.objects.write("db/t/data/orphan.parquet", b"PAR1")
    denial = calls.get_all_tables_result(o1=ttypes.MetaException("Permission denied: user=me"))
    proxy.handlers["get_all_tables"] = lambda call: (
        reply("get_all_tables", denial) if b"default" in call else proxy.forward(call)
    )

    report = gleaner.collect(proxied, *EVERYTHING).ledger

    assert report.waiting["unread-neighbour"].amount.objects == 1
    assert any("default cannot be listed (access is denied)" in line for line in report.warnings)


def test_kerberos_is_refused_by_name(gleaner, lake, metastore):
    asked = as_flags({"hive.kerberos-authentication": "true"})
    assert "gleaner has no Kerberos" in gleaner.refusal(lake.store, *asked)
    if metastore.sasl_port:
        store = lake.store.with_variables(GLEANER_CATALOG=thrift_uri(metastore.sasl_port))
        plan = gleaner.start_on(store, "plan").expect(Exit.USAGE)
        assert "gleaner has no Kerberos" in plan.stdout + plan.stderr


HEADER = b"\x80\x01\0\x02\0\0\0\x11get_all_databases\0\0\0\0"


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", Exit.USAGE, "Check the port"),
        (HEADER + b"\x0f\0\0\x0b\x7f\xff\xff\xff", Exit.FAILED, "too large"),
        (HEADER + b"\x0c" * 300, Exit.FAILED, "nested too deeply"),
        (HEADER + b"\0", Exit.FAILED, "not what a Hive metastore gives"),
    ],
    ids=["http", "long", "deep", "empty"],
)
def test_a_strange_answer_is_an_error(gleaner, proxy, proxied, answer, status, words):
    proxy.handlers["get_all_databases"] = lambda _: answer
    plan = gleaner.start_on(proxied, "plan").expect(status)
    assert words in plan.stdout + plan.stderr
