"""The REST protocol, against Java Iceberg's catalog, and SeaweedFS's for table buckets.

Neither has tokens or vended credentials, so a proxy in front of them imitates those.
"""

import json
import re
import time
from dataclasses import replace
from email.utils import formatdate
from hashlib import sha256
from urllib.parse import parse_qs

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.types import StringType

from tests.harness.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit
from tests.harness.http import Reply
from tests.harness.proxy import everything, start_proxy
from tests.harness.tables import EVERYTHING
from tests.iceberg.by_hand import add_statistics
from tests.iceberg.lakes import SIGNED, as_flags, contents, overwrite
from tests.iceberg.services import TABLE_KEYS

SECRET = "hunter2"

in_a_table_bucket = pytest.mark.parametrize("kind", ["seaweed"])


@pytest.fixture
def kind():
    return "rest"


@pytest.fixture
def proxy(lake):
    with start_proxy(lake.catalog_port) as proxy:
        yield proxy


def reply(status, document):
    return Reply(status, json.dumps(document).encode())


def is_commit(request):
    return request.method == "POST" and "/tables/" in request.target


def is_load(request):
    return request.method == "GET" and "/tables/" in request.target


def commits(proxy):
    return [json.loads(request.body) for request in filter(is_commit, proxy.requests)]


def test_a_rollback_just_before_the_commit_is_a_conflict(gleaner, lake, proxy):
    table = lake.churned()
    first = table.snapshots()[0].snapshot_id

    def roll_back_first(request):
        table.manage_snapshots().set_current_snapshot(snapshot_id=first).commit()
        return proxy.forward(request)

    proxy.intercept(is_commit, roll_back_first, times=1)
    gleaner.collect(lake.through(proxy).store, *HEADS_ONLY)
    assert len(commits(proxy)) == 2
    assert contents(lake.load()) == {first: [1]}


def test_a_tag_made_after_the_journal_is_seen_by_the_last_look(gleaner, lake, proxy):
    table = lake.churned()
    first = table.snapshots()[0].snapshot_id

    def tag_first(request):
        table.manage_snapshots().create_tag(first, "late").commit()
        return proxy.forward(request)

    def is_the_last_look(request):
        return is_load(request) and any("/journals/" in key for key in lake.store.objects.sizes())

    proxy.intercept(is_the_last_look, tag_first, times=1)
    gleaner.collect(lake.through(proxy).store, *HEADS_ONLY)
    assert sorted(contents(lake.load()).values()) == [[1], [2]]


def test_what_a_catalog_did_not_remove_keeps_its_files(gleaner, lake, proxy):
    before = contents(lake.churned())
    proxy.intercept(is_commit, lambda _: reply(200, {}))
    assert gleaner.collect(lake.through(proxy).store, *HEADS_ONLY).reclaimed.objects == 0
    assert contents(lake.load()) == before


def test_schema_and_spec_are_asserted_only_when_metadata_is_cleaned(gleaner, lake, proxy):
    table = lake.churned()
    gleaner.collect(lake.through(proxy).store, *HEADS_ONLY)
    (plain,) = commits(proxy)
    usual = {"assert-table-uuid", "assert-ref-snapshot-id"}
    assert {requirement["type"] for requirement in plain["requirements"]} == usual

    with table.refresh().update_schema() as update:
        update.add_column("c", StringType())
    with table.update_spec() as update:
        update.add_identity("k")
    overwrite(table, 3)
    gleaner.collect(lake.through(proxy).store, *HEADS_ONLY)

    def evolve_first(request):
        with table.refresh().update_schema() as update:
            update.add_column("d", StringType())
        return proxy.forward(request)

    proxy.intercept(is_commit, evolve_first, times=1)
    gleaner.collect(lake.through(proxy).store, *HEADS_ONLY, *NO_GRACE, "--clean-metadata")
    *_, conflicting, _ = commits(proxy)
    assert len(commits(proxy)) == 4
    assert {requirement["type"] for requirement in conflicting["requirements"]} - usual == {
        "assert-current-schema-id",
        "assert-default-spec-id",
        "assert-last-assigned-partition-id",
    }
    assert lake.load().schemas().keys() == {1, 2}
    assert list(contents(lake.load()).values()) == [[3]]


def test_java_takes_the_removal_of_statistics_schemas_and_specs(gleaner, lake):
    """Java drops a snapshot's statistics with it, also those that gleaner would keep listed."""
    table = lake.churned()
    for snapshot in table.snapshots()[:2]:
        add_statistics(lake, snapshot.snapshot_id)
    with table.refresh().update_schema() as update:
        update.add_column("c", StringType())
    with table.update_spec() as update:
        update.add_identity("k")
    overwrite(table, 3)
    gleaner.collect(lake.store, *EVERYTHING)
    head = overwrite(table.refresh(), 4)

    gleaner.collect(lake.store, *EVERYTHING, "--clean-metadata")

    after = lake.metadata()
    assert (after["statistics"], after["partition-statistics"]) == ([], [])
    assert (len(after["schemas"]), len(after["partition-specs"])) == (1, 1)
    assert contents(lake.load()) == {head: [4]}
    assert lake.store.keys == lake.reachable()


def test_a_bearer_token_is_sent_and_never_shown(gleaner, lake, proxy):
    lake.churned()

    def check(request):
        given = request.headers.get("authorization")
        refusal = {"error": {"type": "NotAuthorizedException", "message": f"bad {given}"}}
        return proxy.forward(request) if given == f"Bearer {SECRET}" else reply(401, refusal)

    proxy.intercept(everything, check)
    for token, status, words in [
        (f"{SECRET}-stale", Exit.FAILED, "401 NotAuthorizedException"),
        (f"{SECRET}\nx: y", Exit.USAGE, "cannot be sent"),
        (SECRET, Exit.DONE, "collected"),
    ]:
        options = (*EVERYTHING, "--log", "trace", *as_flags({"token": token}))
        process = gleaner.start_on(lake.through(proxy).store, "collect", *options).expect(status)
        assert words in process.stdout + process.stderr
        assert SECRET not in process.stdout + process.stderr
    assert len(lake.snapshots()) == 1


def test_client_credentials_are_exchanged_again_when_a_token_is_refused(gleaner, lake, proxy):
    lake.churned()
    forms, valid = [], set()

    def issue(request):
        forms.append(parse_qs(request.body.decode()))
        valid.add(f"Bearer token-{len(forms)}")
        return reply(200, {"access_token": f"token-{len(forms)}", "expires_in": 3600})

    def check(request):
        if is_commit(request) and len(forms) == 1:
            valid.clear()
        return (
            proxy.forward(request) if request.headers["authorization"] in valid else reply(401, {})
        )

    proxy.intercept(lambda request: request.path == "/v1/oauth/tokens", issue)
    proxy.intercept(everything, check)
    flags = as_flags({"credential": f"me:{SECRET}&x=:y", "scope": "PRINCIPAL_ROLE:ALL"})
    assert gleaner.collect(lake.through(proxy).store, *EVERYTHING, *flags).ledger.expired == 2
    form = {
        "grant_type": ["client_credentials"],
        "client_id": ["me"],
        "client_secret": [f"{SECRET}&x=:y"],
        "scope": ["PRINCIPAL_ROLE:ALL"],
    }
    assert forms == [form, form]


def test_requests_are_signed_as_botocore_signs_them(gleaner, lake, proxy):
    lake.churned()
    keys = SIGNED | {"client.access-key-id": "me", "client.secret-access-key": SECRET}
    gleaner.collect(lake.through(proxy).store, *EVERYTHING, *as_flags(keys))
    assert commits(proxy)
    signer = SigV4Auth(Credentials("me", SECRET), "s3", REGION)
    for request in proxy.requests:
        given = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", request.headers["authorization"])
        headers = {name: request.headers[name] for name in given[1].split(";")}
        again = AWSRequest(request.method, proxy.url + request.target, headers, request.body)
        again.context["timestamp"] = headers["x-amz-date"]
        assert headers["x-amz-content-sha256"] == sha256(request.body).hexdigest()
        text = signer.string_to_sign(again, signer.canonical_request(again))
        assert signer.signature(text, again) == given[2]


def test_pages_nested_namespaces_odd_names_and_the_servers_prefix(gleaner, lake, proxy):
    """The server gives one entry to a page."""
    odd = "a/b c+?#%é"
    nested = replace(lake, namespace=f"outer.{odd}")
    lake.catalog.create_namespace(nested.namespace)
    for name, folder in [("t", "first"), (odd, "second")]:
        nested.churned(name, location=lake.url(folder))

    report = gleaner.collect(lake.through(proxy).store, *EVERYTHING)

    assert report.ledgers.keys() == {nested.name("t"), nested.name(odd)}
    assert sum(request.query.get("pageToken") == "1" for request in proxy.requests) >= 2
    assert lake.store.keys == nested.reachable("t", odd)
    assert (len(nested.snapshots()), len(nested.snapshots(odd))) == (1, 1)


def test_a_page_token_is_only_ever_data(gleaner, lake, proxy):
    lake.churned()

    def paged(request):
        if request.query["pageToken"] == "2&x":
            return proxy.forward(replace(request, target=request.path))
        return reply(200, {"next-page-token": "2&x"})

    proxy.intercept(lambda request: request.path.endswith("/tables"), paged)
    assert gleaner.collect(lake.through(proxy).store, *EVERYTHING).ledger.expired == 2


@in_a_table_bucket
def test_each_table_is_reached_with_the_credentials_vended_for_it(gleaner, lake, proxy, services):
    key_of = dict(zip("tu", TABLE_KEYS, strict=True))
    for name in key_of:
        lake.churned(name)

    def vend(request):
        assert request.headers["x-iceberg-access-delegation"] == "vended-credentials"
        name = request.path.rpartition("/")[2]
        config = {
            "s3.access-key-id": key_of[name],
            "s3.secret-access-key": TABLE_KEYS[key_of[name]],
        }
        newer = {"storage-credentials": [{"prefix": "s3://", "config": config}]}
        return reply(
            200, proxy.forward(request).json | (newer if name == "t" else {"config": config})
        )

    proxy.intercept(is_load, vend)
    signer = {"client.access-key-id": ACCESS_KEY, "client.secret-access-key": SECRET_KEY}
    with start_proxy(services.seaweed.s3) as s3:
        store = lake.through(proxy).store.through(s3)
        store = store.with_variables(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
        options = (*EVERYTHING, *as_flags(signer), "--log", "trace")
        process = gleaner.start_on(store, "collect", *options).expect(Exit.DONE)

    assert not any(secret in process.stdout + process.stderr for secret in TABLE_KEYS.values())
    assert lake.store.keys == lake.reachable("t", "u")
    seen = set()
    for request in s3.requests:
        text = f"{request.target} {request.headers} {request.body}".replace("%2F", "/")
        if table := re.search(r"db/([tu])\b", text):
            assert re.search(r"Credential=([\w-]+)", text)[1] == key_of[table[1]]
            seen.add((table[1], request.method))
    assert seen >= {(name, method) for name in "tu" for method in ("GET", "POST")}


@in_a_table_bucket
def test_a_pause_binds_although_the_bucket_takes_no_record(gleaner, lake):
    lake.churned()
    gleaner.start_on(lake.store, "pause").expect(Exit.DONE)
    assert "paused" in gleaner.collect(lake.store, *EVERYTHING, expect=Exit.BUSY).ledger.reason
    assert len(lake.snapshots()) == 3
    gleaner.start_on(lake.store, "resume").expect(Exit.DONE)
    assert gleaner.collect(lake.store, *EVERYTHING).ledger.expired == 2


@in_a_table_bucket
def test_its_tables_are_not_taken_for_hadoop_tables(gleaner, lake):
    lake.churned()
    before = lake.store.keys
    store = replace(lake.store, options=()).with_variables(GLEANER_CATALOG=None)
    assert "--catalog" in gleaner.collect(store, *EVERYTHING, expect=Exit.USAGE).ledger.reason
    assert lake.store.keys == before


@pytest.mark.parametrize(("asked", "waited"), [("2", 2), ("date", 2), ("3600", 5)])
def test_a_throttled_read_waits_as_long_as_it_is_asked_to_within_a_bound(
    gleaner, lake, proxy, asked, waited
):
    lake.churned()
    times = []

    def throttle_once(request):
        times.append(time.monotonic())
        if len(times) > 1:
            return proxy.forward(request)
        after = formatdate(time.time() + 3, usegmt=True) if asked == "date" else asked
        return Reply(429, headers={"retry-after": after})

    proxy.intercept(is_load, throttle_once)

    assert gleaner.collect(lake.through(proxy).store, *HEADS_ONLY).ledger.expired == 2
    assert waited <= times[1] - times[0] < 20


def test_a_throttled_commit_is_not_sent_again(gleaner, lake, proxy):
    lake.churned()
    proxy.intercept(is_commit, lambda _: Reply(503, headers={"retry-after": "0"}))

    gleaner.collect(lake.through(proxy).store, *HEADS_ONLY, expect=Exit.FAILED)

    assert len(commits(proxy)) == 1
