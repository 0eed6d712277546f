"""Keys that are as narrow and as short-lived as Polaris's and Lakekeeper's, and ETags.

MinIO issues the keys and enforces their policy. Proxies add them and the ETags to the answers of
Java's catalog, and imitate the 403 that S3 gives for an absent key to a caller who may list only a
prefix.
"""

import json
import re
import time
from dataclasses import dataclass, field
from hashlib import sha256

import pytest

from tests.harness.aws import limited_to
from tests.harness.backends import Stores
from tests.harness.environment import ACCESS_KEY
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, RARELY, Exit
from tests.harness.http import Reply
from tests.harness.proxy import everything, s3_error, start_proxy
from tests.harness.tables import EVERYTHING
from tests.harness.waiting import eventually
from tests.iceberg.lakes import Lake, as_flags, behind_rest, contents
from tests.iceberg.test_rest import is_load

DENIED = s3_error(403, "AccessDenied")


@dataclass
class Catalog:
    """What Polaris adds to a load of a table of `db`."""

    lake: Lake
    s3: int
    lifetime: float = 3600
    expiries: dict[str, float] = field(default_factory=dict)
    """Of each key that was vended."""
    loads: list[int] = field(default_factory=list)
    """The status of each."""

    def load(self, request, table):
        etag = f'W/"{sha256(table["metadata-location"].encode()).hexdigest()}"'
        if request.headers.get("if-none-match") == etag:
            reply = Reply(304)
        else:
            keys = self.vend(request.path.rpartition("/")[2])
            reply = Reply(200, json.dumps(table | {"config": keys}).encode(), {"etag": etag})
        self.loads.append(reply.status)
        return reply

    def vend(self, name):
        bucket, files = f"arn:aws:s3:::{self.lake.store.objects.name}", f"p/db/{name}/*"
        objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
        within = {"StringLike": {"s3:prefix": files}}
        statements = [
            {"Effect": "Allow", "Action": objects, "Resource": f"{bucket}/{files}"},
            {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": bucket, "Condition": within},
        ]
        keys = limited_to(json.dumps({"Version": "2012-10-17", "Statement": statements}), self.s3)
        expiry = self.expiries[keys["AWS_ACCESS_KEY_ID"]] = time.time() + self.lifetime
        return {
            "s3.access-key-id": keys["AWS_ACCESS_KEY_ID"],
            "s3.secret-access-key": keys["AWS_SECRET_ACCESS_KEY"],
            "s3.session-token": keys["AWS_SESSION_TOKEN"],
            "s3.session-token-expires-at-ms": str(int(expiry * 1000)),
        }


def key_of(request):
    signature = request.headers.get("authorization") or request.query["X-Amz-Credential"]
    return re.search(r"([\w-]+)/\d{8}/", signature)[1]


@pytest.fixture(params=["s3"])
def lake(request, servers, tmp_path):
    lake = behind_rest(Stores(request.param, servers, tmp_path).empty(), servers)
    lake.catalog.create_namespace("db")
    lake.churned()
    return lake


@pytest.fixture
def catalog(lake, servers):
    return Catalog(lake, servers.s3)


@pytest.fixture
def rest(lake, catalog):
    with start_proxy(lake.catalog_port) as proxy:
        proxy.intercept(is_load, lambda request: catalog.load(request, proxy.forward(request).json))
        yield proxy


@pytest.fixture
def store(lake, rest, s3_proxy):
    return lake.through(rest).store.through(s3_proxy)


def hide_absence(proxy):
    def answer(request):
        reply = proxy.forward(request)
        return DENIED(request) if reply.status == 404 else reply

    proxy.intercept(everything, answer)


def without_own_keys(store):
    return store.with_variables(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)


def test_a_pass_and_a_purge_work_where_an_absent_key_is_denied(gleaner, lake, store, s3_proxy):
    hide_absence(s3_proxy)
    store = without_own_keys(store).with_trash()

    assert gleaner.collect(store, *HEADS_ONLY).ledger.expired == 2
    assert lake.store.trash()
    gleaner.start_on(store, "trash", "--empty", "--yes", *HEADS_ONLY, *NO_GRACE).expect(Exit.DONE)

    assert not lake.store.trash()
    assert lake.store.keys == lake.reachable()
    assert list(contents(lake.load()).values()) == [[2]]


@pytest.mark.parametrize("can_list", [True, False])
def test_a_hold_that_is_denied_is_not_taken_for_absent(gleaner, lake, store, s3_proxy, can_list):
    gleaner.hold(store, "db.t")
    s3_proxy.intercept(lambda r: r.method == "GET" and r.path.endswith("gate.json"), DENIED)
    if not can_list:
        s3_proxy.intercept(lambda r: r.query.get("prefix", "").endswith("gate.json"), DENIED)

    status = gleaner.start_at_gate(store, "status").expect(Exit.DONE)

    assert "403 AccessDenied" in status.stdout
    assert "403" in gleaner.collect(store, *EVERYTHING, expect=Exit.FAILED).ledger.reason
    assert len(contents(lake.load())) == 3


@pytest.mark.parametrize(
    ("folder", "failure", "waits"),
    [
        ("p/", DENIED, False),
        ("p/", s3_error(503, "SlowDown"), True),
        ("p/other/", DENIED, True),
    ],
    ids=["store-denied", "store-throttled", "folder-denied"],
)
def test_vended_keys_excuse_no_failure_to_look_for_borrowers(
    gleaner, lake, store, s3_proxy, folder, failure, waits
):
    lake.store.objects.write("other/file", b"")
    lake.store.objects.write(orphan := "db/t/data/orphan.parquet", b"PAR1")
    s3_proxy.intercept(lambda request: request.query.get("prefix") == folder, failure)

    report = gleaner.collect(store, *EVERYTHING, "--format=iceberg").ledger

    assert (orphan in lake.store.keys, "unread-neighbour" in report.waiting) == (waits, waits)


def test_a_dropped_tables_expired_keys_hold_nothing_back(gleaner, lake, store, s3_proxy):
    lake.churned("gone")
    daemon = gleaner.serve(store, *HEADS_ONLY, *NO_GRACE, *RARELY, "--table=db.t")
    daemon.wait_for_report("db.t")
    lake.catalog.drop_table("db.gone")
    s3_proxy.intercept(lambda request: request.query.get("prefix") == "p/db/gone/", DENIED)
    lake.store.objects.write(orphan := "db/t/data/orphan.parquet", b"PAR1")

    def has_gone():
        daemon.run_pass(ledger="db.t")
        return orphan not in lake.store.keys

    eventually(has_gone, "the orphan to go")
    daemon.stop()


@pytest.mark.parametrize("lake", ["versioned"], indirect=True)
def test_keys_that_cannot_see_versions_make_copies_whatever_gleaners_own_can(gleaner, lake, store):
    report = gleaner.collect(store.with_trash(), *HEADS_ONLY).ledger
    assert report.keys == set(map("db/t/{}".format, lake.store.trash())) != set()


def test_keys_are_renewed_in_the_middle_of_a_plan(gleaner, catalog, store, s3_proxy):
    """A manifest list's reply waits until the first keys have expired. The manifests come next."""
    catalog.lifetime, short_lived = 1, []

    def outlast_the_keys(request):
        catalog.lifetime = 3600
        short_lived.append(set(catalog.expiries))
        time.sleep(1.1)
        return s3_proxy.forward(request)

    s3_proxy.intercept(lambda request: "/snap-" in request.path, outlast_the_keys)
    signed = as_flags({"rest.sigv4-enabled": "true"})
    assert gleaner.plan(store, *EVERYTHING, *signed).ledger.expired == 2

    manifests = [request for request in s3_proxy.requests if request.path.endswith("-m0.avro")]
    assert key_of(manifests[-1]) in catalog.expiries.keys() - short_lived[0]


@pytest.mark.parametrize(
    "switch", [{"vended-credentials-enabled": "false"}, {"header.X-Iceberg-Access-Delegation": ""}]
)
def test_gleaners_own_keys_can_be_chosen(gleaner, rest, store, s3_proxy, switch):
    assert gleaner.collect(store, *EVERYTHING, *as_flags(switch)).ledger.expired == 2
    assert set(map(key_of, s3_proxy.requests)) == {ACCESS_KEY}
    assert not any("x-iceberg-access-delegation" in request.headers for request in rest.requests)


def test_a_pass_fetches_each_state_of_the_table_once(gleaner, lake, catalog, store):
    assert gleaner.collect(store, *EVERYTHING).ledger.expired == 2
    assert (catalog.loads.count(200), set(catalog.loads)) == (2, {200, 304})
    assert lake.store.keys == lake.reachable()
