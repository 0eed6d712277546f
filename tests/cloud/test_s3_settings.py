"""The settings that many S3 buckets need reach every request that they concern."""

import json
import os
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.cloud.test_copies import (
    CONTENTS,
    FOR_AN_HOUR,
    ORPHAN,
    SCALE,
    dataset,
    encrypt,
    is_encrypted,
    magnify,
)
from tests.cloud.test_entra_id import write_certificate
from tests.harness.aws import limited_to
from tests.harness.backends import Stores, unique_name
from tests.harness.cloud_rules import enforce_s3_rules
from tests.harness.gleaner import Exit, Gleaner
from tests.harness.google import GoogleBucket
from tests.harness.hosts import with_hosts
from tests.harness.http import LOOPBACK, Reply
from tests.harness.objects import JUST_NOW
from tests.harness.proxy import Proxy, Request, s3_error
from tests.harness.servers import KMS_KEY, S3_DOMAIN
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING, filled, image_of
from tests.operator.commands import restore

pytestmark = pytest.mark.backends("s3", "versioned")

KMS = {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms", "AWS_SSE_KMS_KEY_ID": KMS_KEY}
DENIED = s3_error(403, "AccessDenied")


def remove_restore_and_purge(gleaner: Gleaner, store: Store) -> None:
    """Between them, these make every kind of request but those of a copy in parts."""
    gleaner.collect(store, *FOR_AN_HOUR)
    assert ORPHAN not in store.keys
    pin = restore(gleaner, store, ledger="t")["pin"]["id"]
    assert store.objects.read(ORPHAN) == CONTENTS
    gleaner.start_at_gate(store, "release", pin).expect(Exit.DONE)
    gleaner.collect(store, *FOR_AN_HOUR)
    gleaner.start_on(store, "trash", "--empty", "--yes", *EVERYTHING).expect(Exit.DONE)
    assert ORPHAN not in store.objects.versioned_keys()
    assert not store.trash()


def refuse(proxy: Proxy, is_wrong: Callable[[Request], bool]) -> list[str]:
    """Gives the requests that were refused, since gleaner gets by without some."""
    refused = []

    def deny(request: Request) -> Reply:
        refused.append(f"{request.method} {request.target}")
        return DENIED(request)

    proxy.intercept(is_wrong, deny)
    return refused


def lacks_the_key(request: Request) -> bool:
    """S3 wants the headers on what makes an object, and refuses them on anything else."""
    makes_an_object = "uploads" in request.query or (
        request.method == "PUT" and "uploadId" not in request.query
    )
    names = ("x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id")
    algorithm, key = (request.headers.get(name, "") for name in names)
    if makes_an_object:
        return algorithm != "aws:kms" or not key.endswith(KMS_KEY)
    return bool(algorithm or key)


def lacks_the_payer(request: Request) -> bool:
    return request.headers.get("x-amz-request-payer") != "requester"


def under_policy(stores: Stores, store: Store, *statements: dict[str, object]) -> Store:
    """Everything is allowed that `statements` do not deny."""
    everything = {"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}
    denials = [{**everything, "Effect": "Deny", **statement} for statement in statements]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [everything, *denials]})
    return store.with_variables(**limited_to(policy, stores.servers.s3))


NO_PRESIGNING: dict[str, object] = {
    "Condition": {"StringEquals": {"s3:authType": "REST-QUERY-STRING"}}
}


def test_every_write_and_copy_is_under_the_given_key(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = dataset(stores, versions=2).behind(proxy).with_variables(**KMS)
    for key in store.keys:
        encrypt(store, key)
    refused = refuse(proxy, lacks_the_key)

    remove_restore_and_purge(gleaner, store)

    assert not refused
    assert any(request.copies for request in proxy.requests)
    assert is_encrypted(store, "t.lance/.gleaner/gate.json")


@pytest.mark.backends("versioned")
def test_what_had_no_key_is_put_back_under_the_given_one(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = dataset(stores).behind(proxy).with_variables(**KMS)
    refuse(proxy, lacks_the_key)
    gleaner.collect(store, *FOR_AN_HOUR)

    restore(gleaner, store, ledger="t")

    assert is_encrypted(store, ORPHAN)


@pytest.mark.backends("versioned")
def test_a_copy_in_parts_has_the_key_and_the_payer(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    contents = os.urandom((5 << 30) // SCALE + 1)
    store = dataset(stores, contents=contents).behind(proxy)
    store = store.with_variables(**KMS, AWS_REQUEST_PAYER="requester")
    refused = refuse(proxy, lambda request: lacks_the_key(request) or lacks_the_payer(request))
    magnify(store, proxy, len(contents))
    gleaner.collect(store, *FOR_AN_HOUR)

    restore(gleaner, store, ledger="t")

    assert not refused
    assert any("partNumber" in request.query for request in proxy.requests)
    assert is_encrypted(store, ORPHAN)


def test_every_request_says_that_the_requester_pays(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = dataset(stores, versions=2).behind(proxy)
    refused = refuse(proxy, lacks_the_payer)
    enforce_s3_rules(proxy)
    assert "AWS_REQUEST_PAYER" in gleaner.refusal(store, expect=Exit.FAILED)
    refused.clear()

    spelling = "true" if stores.backend == "s3" else "requester"
    remove_restore_and_purge(gleaner, store.with_variables(AWS_REQUEST_PAYER=spelling))

    assert not refused


@pytest.mark.parametrize("names_the_bucket", [False, True])
@pytest.mark.backends("versioned")
def test_the_bucket_can_be_in_the_hosts_name(
    gleaner: Gleaner, stores: Stores, proxy: Proxy, tmp_path: Path, names_the_bucket: bool
):
    store, hosts = dataset(stores), tmp_path / "hosts"
    host = f"{store.objects.name}.{S3_DOMAIN}"
    hosts.write_text(f"{LOOPBACK} {host} {S3_DOMAIN}\n")
    store = with_hosts(store, hosts).with_variables(
        AWS_ENDPOINT_URL=f"http://{host if names_the_bucket else S3_DOMAIN}:{proxy.server_port}",
        AWS_VIRTUAL_HOSTED_STYLE_REQUEST="true",
    )

    remove_restore_and_purge(gleaner, store)

    assert {r.headers["host"] for r in proxy.requests} == {f"{host}:{proxy.server_port}"}


@pytest.mark.backends("versioned")
def test_an_endpoint_can_have_a_path(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = dataset(stores).with_variables(AWS_ENDPOINT_URL=f"{proxy.url}/base")
    GoogleBucket(store.objects.client, store.objects.name, "p").open_to_proxy()

    def without_the_path(request: Request) -> Reply:
        """That breaks the signature, so the request goes on without one."""
        return proxy.forward(Request(request.method, request.target.removeprefix("/base"), {}, b""))

    proxy.intercept(lambda request: request.method in {"GET", "HEAD"}, without_the_path)

    assert gleaner.plan(store, *EVERYTHING).keys
    assert any("versions" in request.query for request in proxy.requests)
    assert {tuple(r.path.split("/")[1:3]) for r in proxy.requests} == {("base", store.objects.name)}


@pytest.mark.backends("versioned")
def test_a_private_ca_is_trusted_by_ssl_cert_file(gleaner: Gleaner, stores: Stores, tmp_path: Path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    write_certificate(certificate, key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Proxy(stores.servers.s3) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        store = dataset(stores).with_variables(AWS_ENDPOINT_URL=proxy.url.replace("http", "https"))
        try:
            assert "Set SSL_CERT_FILE" in gleaner.refusal(store)
            remove_restore_and_purge(gleaner, store.with_variables(SSL_CERT_FILE=str(certificate)))
        finally:
            proxy.shutdown()


def test_a_policy_may_deny_presigned_requests(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = under_policy(stores, dataset(stores, versions=2), NO_PRESIGNING).behind(proxy)
    enforce_s3_rules(proxy)

    remove_restore_and_purge(gleaner, store)

    proxy.requests.clear()
    store.objects.write(ORPHAN, CONTENTS)
    gleaner.collect(store, *FOR_AN_HOUR)
    are_presigned = ["X-Amz-Signature" in r.query for r in proxy.requests if "delete" in r.query]
    assert set(are_presigned[are_presigned.index(False) + 1 :]) == {False}


@pytest.mark.backends("s3")
def test_a_delete_that_is_not_presigned_expires_too(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = under_policy(stores, dataset(stores), NO_PRESIGNING).behind(proxy)

    def deletes_by_header(request: Request) -> bool:
        return bool(request.deletes) and "authorization" in request.headers

    proxy.intercept(lambda r: deletes_by_header(r) and ORPHAN in r.deletes, DENIED)
    gleaner.collect(store, *FOR_AN_HOUR, expect=Exit.FAILED)
    *_, kept_back = filter(deletes_by_header, proxy.requests)
    age = datetime.now(UTC) - datetime.fromisoformat(kept_back.headers["x-amz-date"])
    assert age.total_seconds() > 15 * 60 - 6
    time.sleep(max(0, 15 * 60 + 1 - age.total_seconds()))

    proxy.forward(kept_back)
    assert ORPHAN in store.keys


@pytest.mark.backends("s3")
def test_a_server_that_dislikes_the_old_date_does_not_hide_the_denial(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    proxy.intercept(lambda request: "X-Amz-Signature" in request.query, DENIED)
    proxy.intercept(lambda request: request.deletes, s3_error(403, "RequestTimeTooSkewed"))

    report = gleaner.collect(dataset(stores).behind(proxy), *EVERYTHING, expect=Exit.FAILED)

    assert "It takes s3:DeleteObject" in report.ledger.reason


def locked(stores: Stores) -> Store:
    """In a bucket that retains every version for a day."""
    written = dataset(stores)
    bucket = replace(written.objects, name=unique_name())
    bucket.client.create_bucket(Bucket=bucket.name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    bucket.client.put_object_lock_configuration(
        Bucket=bucket.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    return filled(replace(written, objects=bucket), image_of(written), JUST_NOW)


def lacks_a_checksum(request: Request) -> bool:
    has_one = any(name.startswith(("x-amz-checksum-", "content-md5")) for name in request.headers)
    return request.method == "PUT" and not request.copies and not has_one


@pytest.mark.backends("versioned")
def test_under_object_lock_all_works_but_an_early_purge(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = locked(stores).behind(proxy)
    refused = refuse(proxy, lacks_a_checksum)
    for command in ("pause", "resume", "pause", "resume"):
        gleaner.start_on(store, command).expect(Exit.DONE)

    gleaner.collect(store, *FOR_AN_HOUR)
    assert ORPHAN not in store.keys
    purge = gleaner.start_on(store, "trash", "--empty", "--yes", *EVERYTHING).expect(Exit.FAILED)
    assert "Object Lock protects the version" in purge.stdout + purge.stderr
    assert ORPHAN not in store.keys
    restore(gleaner, store, ledger="t")

    assert store.objects.read(ORPHAN) == CONTENTS
    assert not refused


@pytest.mark.backends("s3")
def test_a_server_that_takes_no_checksums_gets_none(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = dataset(stores).behind(proxy)
    proxy.intercept(lambda r: "x-amz-checksum-sha256" in r.headers, s3_error(501, "NotImplemented"))
    assert "checksums" in gleaner.refusal(store)

    gleaner.collect(
        store.with_variables(AWS_REQUEST_CHECKSUM_CALCULATION="when_required"), *EVERYTHING
    )

    assert ORPHAN not in store.keys


@pytest.mark.backends("s3")
def test_what_is_not_supported_is_refused_before_any_request(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store, secret = stores.empty().behind(proxy), "c2VjcmV0"
    for variables, words in [
        ({"AWS_SSE_CUSTOMER_KEY_BASE64": secret}, "(SSE-C) is not supported"),
        ({"AWS_SERVER_SIDE_ENCRYPTION": secret}, "Set it to AES256, aws:kms or aws:kms:dsse"),
        ({**KMS, "AWS_SERVER_SIDE_ENCRYPTION": "AES256"}, "does not go with AES256"),
        ({"AWS_SSE_KMS_KEY_ID": f"{secret}\n"}, "AWS_SSE_KMS_KEY_ID holds a space"),
        ({"AWS_REQUEST_PAYER": "owner"}, "Set it to requester or false"),
        ({"AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "virtual"}, "Set it to true or false"),
    ]:
        refusal = gleaner.refusal(store.with_variables(**variables))
        assert words in refusal
        assert secret not in refusal
    directory = replace(store, objects=replace(store.objects, name="lake--use1-az4--x-s3"))
    assert "a directory bucket" in gleaner.refusal(directory)
    assert not proxy.requests
