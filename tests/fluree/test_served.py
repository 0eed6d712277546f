"""Roots that processes serve. The engine writes the store, and the servers are imitations."""

import json
from datetime import timedelta

import pytest

from tests.fluree.processes import INFO, state_of
from tests.harness import actions, recipes
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, OFTEN, Exit
from tests.harness.hosts import with_hosts
from tests.harness.http import refusing_url
from tests.harness.oracle import Oracle
from tests.harness.recipes import DEV, LEDGER, MAIN
from tests.harness.waiting import eventually

pytestmark = pytest.mark.backends("disk")

NOW = (*HEADS_ONLY, *NO_GRACE)
AFTER_MIN_AGE = ("--keep=1", *NO_GRACE)


class Outrun:
    """A server that serves the root which was the head two builds ago."""

    def __init__(self, store, imitate):
        self.server, self.root = imitate(state_of(store)), Oracle(store).head(MAIN)
        store.run(actions.build, MAIN, 2)
        self.oracle, self.unserved = Oracle(store), store
        self.store = store.with_options("--served-by", self.server.url)

    def keeps_it(self):
        needed = self.oracle.needed_by(MAIN, self.root)
        return self.store.keys == self.oracle.survivors() | needed

    def has_let_it_go(self):
        return self.store.keys == self.oracle.survivors()


@pytest.fixture
def outrun(stores, imitate):
    return Outrun(stores.copy_of(recipes.short_chain), imitate)


def at(store, minutes):
    return store.later(timedelta(minutes=minutes))


@pytest.mark.backends("disk", "s3")
def test_the_served_root_stays_and_those_before_and_after_it_go(gleaner, outrun):
    report = gleaner.collect(outrun.store, *NOW).ledger

    assert outrun.keeps_it()
    assert (report.expired, report.waiting.keys()) == (3, {"served"})
    why = gleaner.start_on(outrun.store, "explain", outrun.root, "--json", *NOW).expect(Exit.DONE)
    assert outrun.server.url in json.dumps(json.loads(why.stdout))


def test_a_real_engine_that_holds_an_old_root_goes_on_reading(gleaner, stores, imitate):
    store = stores.copy_of(recipes.short_chain)
    with store.engine(writes=False) as reader:
        reader.run(actions.load, MAIN)
        outrun = Outrun(store, imitate)

        gleaner.collect(outrun.store, *NOW)

        assert reader.run(actions.count_rows, MAIN) > 0


def test_min_age_counts_from_when_the_server_moved_on(gleaner, outrun):
    gleaner.collect(at(outrun.store, 60), *AFTER_MIN_AGE)
    outrun.server.state = state_of(outrun.store)

    for minutes in (120, 149):
        report = gleaner.collect(at(outrun.store, minutes), *AFTER_MIN_AGE).ledger
        assert (outrun.keeps_it(), report.waiting.keys()) == (True, {"min-age"})
    gleaner.collect(at(outrun.store, 151), *AFTER_MIN_AGE)

    assert outrun.has_let_it_go()


def test_a_server_is_asked_only_about_a_branch_on_which_a_root_expires(gleaner, stores, imitate):
    store = stores.copy_of(recipes.one_fork)
    server = imitate(state_of(store))
    store = store.with_options("--served-by", server.url)

    gleaner.collect(store)
    gleaner.verify(store, *NOW)
    assert server.asked == []

    gleaner.collect(store, "--keep=2", "--min-age=0s", *NO_GRACE)
    assert server.asked == [INFO + MAIN]


def test_a_dropped_branch_that_no_server_opens_is_collected(gleaner, stores, imitate):
    store = stores.copy_of(recipes.dropped_forks)
    survivors, server = Oracle(store).survivors(), imitate(state_of(store))

    gleaner.collect(store, *NOW, "--served-by", server.url)

    assert store.keys == survivors


@pytest.mark.parametrize(
    "fault",
    [(404, b"{}"), (200, b"[]"), (200, b'{"status": "ok"}'), (200, b'{"indexId": "b"}'), None],
)
def test_a_server_that_has_never_answered_defers(gleaner, outrun, fault):
    before, outrun.server.fault = outrun.store.keys, fault

    with refusing_url() as down:
        more = () if fault else ("--served-by", down)
        for run in (gleaner.plan, gleaner.collect):
            report = run(outrun.store, *NOW, *more, expect=Exit.BUSY).ledger
            assert (report.outcome, "has never said" in report.reason) == ("deferred", True)

    assert outrun.store.keys == before


def test_once_it_has_answered_its_silence_stops_no_pass_and_its_root_stays(gleaner, outrun):
    gleaner.collect(outrun.store, *NOW)
    outrun.server.fault = (503, b"")
    outrun.store.run(actions.build, MAIN)
    outrun.oracle = Oracle(outrun.store)

    report = gleaner.collect(at(outrun.store, 60 * 24), *NOW).ledger

    assert (report.expired, outrun.keeps_it()) == (1, True)
    assert any("is silent" in warning for warning in report.warnings)


def test_a_branch_that_a_silent_server_never_spoke_of_keeps_its_roots(gleaner, outrun):
    gleaner.collect(outrun.store, *NOW)
    outrun.server.fault = (503, b"")
    outrun.store.run(actions.fork, MAIN, "dev")
    for branch in (DEV, MAIN):
        outrun.store.run(actions.build, branch)
    roots = Oracle(outrun.store).roots(DEV)

    assert gleaner.collect(outrun.store, *NOW).ledger.expired == 1

    assert (len(roots), roots <= outrun.store.keys) == (2, True)


def test_a_failure_on_one_branch_spares_the_answer_about_another(gleaner, outrun):
    gleaner.collect(outrun.store, *NOW)
    outrun.server.state, served = state_of(outrun.store), Oracle(outrun.store).head(MAIN)
    outrun.store.run(actions.fork, MAIN, "dev")
    for branch in (DEV, MAIN):
        outrun.store.run(actions.build, branch)

    gleaner.collect(outrun.store, *NOW)

    assert (served in outrun.store.keys, outrun.root in outrun.store.keys) == (True, False)


def test_a_server_on_another_hosts_loopback_is_not_taken_for_ones_own(gleaner, outrun, tmp_path):
    (hosts := tmp_path / "hosts").write_text("")

    def collect(host, minutes):
        store = with_hosts(at(outrun.store, minutes), hosts)
        gleaner.collect(store.with_variables(NSS_WRAPPER_HOSTNAME=host), *AFTER_MIN_AGE)

    collect("a", 60)
    outrun.server.state = state_of(outrun.store)
    for minutes in (61, 125):
        collect("b", minutes)
    assert outrun.keeps_it()

    collect("b", 212)
    assert outrun.has_let_it_go()


def test_a_server_that_has_left_the_settings_holds_nothing_after_min_age(gleaner, outrun):
    gleaner.collect(at(outrun.store, 60), *AFTER_MIN_AGE)

    gleaner.collect(at(outrun.unserved, 120), *AFTER_MIN_AGE)
    assert outrun.keeps_it()
    outrun.server.fault = (503, b"")
    gleaner.collect(at(outrun.store, 200), *AFTER_MIN_AGE)
    assert outrun.keeps_it()

    for minutes in (300, 331):
        gleaner.collect(at(outrun.unserved, minutes), *AFTER_MIN_AGE)
    assert outrun.has_let_it_go()


def test_each_address_of_a_name_is_asked_until_it_leaves_dns(gleaner, outrun, imitate, tmp_path):
    port, hosts = outrun.server.server_port, tmp_path / "hosts"
    current = imitate(state_of(outrun.store), "127.0.0.2", port)
    hosts.write_text("127.0.0.2 fluree.test\n127.0.0.1 fluree.test\n")

    def collect(minutes):
        store = with_hosts(at(outrun.unserved, minutes), hosts)
        gleaner.collect(store, *AFTER_MIN_AGE, f"--served-by=http://fluree.test:{port}")

    collect(60)
    assert (outrun.keeps_it(), current.asked) == (True, [INFO + MAIN])
    hosts.write_text("127.0.0.2 fluree.test\n")
    collect(120)
    assert outrun.keeps_it()
    collect(151)
    assert outrun.has_let_it_go()


def test_a_served_root_that_is_in_the_trash_comes_back(gleaner, outrun):
    gleaner.collect(outrun.unserved.with_trash(), *NOW)
    outrun.store.run(actions.build, MAIN)
    outrun.oracle = Oracle(outrun.store)
    assert outrun.root not in outrun.store.keys

    assert gleaner.collect(outrun.store.with_trash(), *NOW).ledger.restored > 0

    assert not Oracle(outrun.store).missing(keep=None)
    assert outrun.root in outrun.store.keys


def test_a_daemon_sends_the_token_and_reports_a_server_that_hangs(gleaner, outrun, tmp_path):
    (token := tmp_path / "token").write_text("secret")
    outrun.server.token, process = "secret", f"server {outrun.server.url}"
    daemon = gleaner.serve(outrun.store, *NOW, *OFTEN, "--fluree-token-file", token)
    eventually(outrun.keeps_it, "the first pass")
    daemon.wait_for_metric("gleaner_process_up", 1, process=process)

    outrun.server.reachable.clear()

    assert daemon.run_pass(ledger=LEDGER).outcome == "clean"
    assert daemon.metric("gleaner_process_up", process=process) == 0
    assert outrun.keeps_it()
