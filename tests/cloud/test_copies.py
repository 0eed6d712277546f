"""How a bucket's copies are made, and when an object stays in place for want of one."""

import json
import os
import re
import time
from dataclasses import replace
from threading import Event

import pytest

from tests.harness import recipes
from tests.harness.backends import Stores
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit, Gleaner
from tests.harness.google import GoogleBucket
from tests.harness.http import Reply
from tests.harness.objects import JUST_NOW
from tests.harness.oracle import Oracle
from tests.harness.proxy import Proxy, Request, everything, s3_error
from tests.harness.servers import KMS_KEY
from tests.harness.store import Store
from tests.harness.tables import EVERYTHING, filled, image_of
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset
from tests.operator.ages import sleep_until
from tests.operator.commands import restore

pytestmark = pytest.mark.backends("s3")

FOR_AN_HOUR = (*EVERYTHING, "--undo", "1h")
ORPHAN = "t.lance/data/orphan.lance"
IN_THE_TRASH = ORPHAN.removeprefix("t.lance/")
CONTENTS = b"the bytes of an orphan"
SCALE = 64
"""How many times larger than it is an object is made to appear."""


def dataset(stores: Stores, versions: int = 1, contents: bytes = CONTENTS) -> Store:
    """With one version, its only garbage is `ORPHAN`."""
    written = Dataset(replace(stores, backend="disk").empty()).churn(versions)
    return filled(stores.empty(), image_of(written.store) | {ORPHAN: contents}, JUST_NOW)


def write_again(store: Store, key: str, **settings: str) -> None:
    bucket = store.objects
    bucket.client.put_object(Bucket=bucket.name, Key=f"p/{key}", Body=bucket.read(key), **settings)


def encrypt(store: Store, key: str) -> None:
    write_again(store, key, ServerSideEncryption="aws:kms", SSEKMSKeyId=KMS_KEY)


def is_encrypted(store: Store, key: str) -> bool:
    head = store.objects.client.head_object(Bucket=store.objects.name, Key=f"p/{key}")
    return head.get("SSEKMSKeyId", "").endswith(KMS_KEY)


def stays_and_then_goes(gleaner: Gleaner, store: Store, key: str) -> set[str]:
    """Gives what the trash held meanwhile."""
    options = (*EVERYTHING, "--undo", "2s")
    report = gleaner.collect(store, *options).ledger
    held = set(store.trash())
    assert key in store.keys
    assert key.removeprefix("t.lance/") not in held
    sleep_until(report.trash.until)
    assert gleaner.collect(store, *options).reclaimed == report.trash.amount
    assert key not in store.keys
    return held


@pytest.mark.backends("s3", "versioned", "azure", "google")
def test_no_bytes_of_an_object_pass_through_gleaner(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store, bodies = dataset(stores).behind(proxy), []

    def note(request: Request) -> Reply:
        reply = proxy.forward(request)
        bodies.extend([request.body, reply.body])
        return reply

    proxy.intercept(everything, note)
    gleaner.collect(store, *FOR_AN_HOUR)
    assert ORPHAN not in store.keys
    restore(gleaner, store, ledger="t")

    assert store.objects.read(ORPHAN) == CONTENTS
    assert not [body for body in bodies if CONTENTS in body]


@pytest.mark.backends("s3", "azure", "google")
def test_an_object_in_another_storage_class_stays_and_the_others_move(
    gleaner: Gleaner, stores: Stores
):
    store = dataset(stores, versions=3)
    # The last one shows the key of the bucket's copies, and is asked about in any case.
    store.objects.write("t.lance/data/z.lance", CONTENTS)
    if stores.backend == "azure":
        store.objects.client.get_blob_client(f"p/{ORPHAN}").set_standard_blob_tier("Cool")
    else:
        write_again(store, ORPHAN, StorageClass="REDUCED_REDUNDANCY")

    assert "data/z.lance" in stays_and_then_goes(gleaner, store, ORPHAN)


def test_a_bin_whose_copies_would_be_under_another_key_stays(gleaner: Gleaner, stores: Stores):
    store = dataset(stores, versions=3)
    for key in store.keys:
        encrypt(store, key)

    assert not stays_and_then_goes(gleaner, store, ORPHAN)


def test_one_object_under_its_own_key_stays_and_the_others_move(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = dataset(stores).behind(proxy)
    store.objects.write("t.lance/data/z.lance", CONTENTS)
    encrypt(store, ORPHAN)

    assert stays_and_then_goes(gleaner, store, ORPHAN) == {"data/z.lance"}

    assert not [
        request for request in proxy.requests if request.copies and "orphan" in request.path
    ]


@pytest.mark.backends("azure", "google")
def test_so_does_one_that_is_listed_with_a_key(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    """Neither server has keys, so the proxy gives one to `ORPHAN`, where the real ones show it."""
    store = dataset(stores).behind(proxy)
    for name in "az":
        store.objects.write(f"t.lance/data/{name}.lance", CONTENTS)

    def with_a_key(request: Request) -> Reply:
        reply, key = proxy.forward(request), b'"kmsKeyName": "own", '
        body, headers = reply.body, dict(reply.headers)
        if request.method == "HEAD" and request.path.endswith(ORPHAN):
            headers["x-ms-encryption-scope"] = "own"
        elif request.query.get("comp") == "list":
            scope = rb"\g<0><EncryptionScope>own</EncryptionScope>"
            body = re.sub(rb"orphan.lance</Name><Properties>", scope, body)
        elif "kmsKeyName" in request.query.get("fields", ""):
            name = f'"name": "p/{ORPHAN}"'.encode()
            is_it = request.path.endswith(ORPHAN)
            body = body.replace(b"{", b"{" + key, 1) if is_it else body.replace(name, key + name)
        return replace(reply, body=body, headers=headers)

    proxy.intercept(everything, with_a_key)

    assert stays_and_then_goes(gleaner, store, ORPHAN) == {"data/a.lance", "data/z.lance"}
    assert not [
        request
        for request in proxy.requests
        if request.path.endswith("/a.lance") and request.method != "DELETE"
    ]


@pytest.mark.backends("versioned")
def test_a_put_back_keeps_the_key(gleaner: Gleaner, stores: Stores):
    store = dataset(stores)
    encrypt(store, ORPHAN)
    gleaner.collect(store, *FOR_AN_HOUR)
    assert ORPHAN not in store.keys

    restore(gleaner, store, ledger="t")

    assert is_encrypted(store, ORPHAN)


def test_what_a_build_could_revive_is_copied_under_its_own_key(gleaner: Gleaner, stores: Stores):
    store = stores.copy_of(recipes.short_chain)
    garbage = Oracle(store).garbage()
    for key in garbage:
        encrypt(store, key)

    gleaner.collect(store, *HEADS_ONLY, *NO_GRACE, "--undo", "1h")

    copies = [key for key in store.objects.sizes() if key.endswith(".trashed")]
    assert not garbage & store.keys
    assert [is_encrypted(store, copy) for copy in copies] == [True] * len(garbage)


@pytest.mark.backends("s3", "azure", "google")
def test_an_object_whose_copy_is_denied_stays_and_still_goes(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = dataset(stores, versions=3).behind(proxy)
    proxy.intercept(lambda request: request.copies, s3_error(403, "AccessDenied"))

    assert not stays_and_then_goes(gleaner, store, ORPHAN)

    assert sum(request.copies for request in proxy.requests) == 1
    assert len(Dataset(store).manifests()) == 1


@pytest.mark.backends("s3", "azure")
def test_a_key_that_is_too_long_for_the_trash_stays_and_still_goes(
    gleaner: Gleaner, stores: Stores
):
    written = Dataset(replace(stores, backend="disk").empty()).churn(1)
    store, key = stores.empty(prefix="/".join(["d" * 199] * 4)), f"t.lance/data/{'n' * 195}.lance"
    filled(store, image_of(written.store) | {ORPHAN: CONTENTS, key: CONTENTS}, JUST_NOW)

    assert stays_and_then_goes(gleaner, store, key) == {IN_THE_TRASH}


def test_so_does_a_name_that_is_too_long_for_minio(gleaner: Gleaner, stores: Stores):
    store, key = dataset(stores), f"t.lance/data/{'n' * 245}.lance"
    store.objects.write(key, CONTENTS)

    assert stays_and_then_goes(gleaner, store, key) == {IN_THE_TRASH}


@pytest.mark.parametrize(
    "body", [b"<Error><Code>InternalError</Code></Error>", b"  "], ids=["error", "nothing"]
)
def test_a_200_without_a_result_is_no_copy(
    gleaner: Gleaner, stores: Stores, proxy: Proxy, body: bytes
):
    store = dataset(stores, versions=3)
    store.objects.write("t.lance/data/z.lance", CONTENTS)
    before = store.keys
    proxy.intercept(lambda r: r.copies and "orphan" in r.path, lambda _: Reply(200, body))

    gleaner.collect(store.behind(proxy), *FOR_AN_HOUR, expect=Exit.FAILED)

    assert store.keys == before


def test_a_large_copy_that_is_slow_is_not_sent_twice(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    store = dataset(stores, contents=bytes(2 << 20))

    def slowly(request: Request) -> Reply:
        time.sleep(6)
        return proxy.forward(request)

    proxy.intercept(lambda request: request.copies, slowly)
    gleaner.collect(store.behind(proxy), *FOR_AN_HOUR)

    assert store.trash().keys() == {IN_THE_TRASH}
    assert sum(request.copies for request in proxy.requests) == 1


def magnify(store: Store, proxy: Proxy, size: int) -> None:
    """gleaner sees an object of `size` bytes as `SCALE` times that. Ranges are scaled back."""
    GoogleBucket(store.objects.client, store.objects.name, "p").open_to_proxy()

    def copy_part(request: Request) -> Reply:
        first, last = map(int, re.findall(r"\d+", request.headers["x-amz-copy-source-range"]))
        unsigned = {name: value for name, value in request.headers.items() if "-copy-" in name}
        unsigned["x-amz-copy-source-range"] = f"bytes={first // SCALE}-{last // SCALE}"
        return proxy.forward(replace(request, headers=unsigned))

    def enlarge(request: Request) -> Reply:
        reply = proxy.forward(request)
        if request.method == "HEAD" and reply.headers.get("content-length") == str(size):
            return replace(reply, headers={**reply.headers, "content-length": str(size * SCALE)})
        stated, larger = (f"<Size>{n}<".encode() for n in (size, size * SCALE))
        return replace(reply, body=reply.body.replace(stated, larger))

    proxy.intercept(lambda request: request.copies and "uploadId" in request.query, copy_part)
    proxy.intercept(lambda request: request.copies, s3_error(400, "InvalidRequest"))
    proxy.intercept(everything, enlarge)


@pytest.mark.backends("s3", "versioned")
def test_an_object_above_5_gib_is_copied_in_parts(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    contents = os.urandom((5 << 30) // SCALE + 1)
    store = dataset(stores, contents=contents).behind(proxy)
    magnify(store, proxy, len(contents))

    gleaner.collect(store, *FOR_AN_HOUR)
    assert ORPHAN not in store.keys
    restore(gleaner, store, ledger="t")

    assert store.objects.read(ORPHAN) == contents


def test_a_copy_in_parts_that_fails_is_aborted(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    contents = bytes((5 << 30) // SCALE + 1)
    store = dataset(stores, contents=contents).behind(proxy)
    proxy.intercept(lambda r: r.query.get("partNumber") == "2", s3_error(200, "InternalError"))
    magnify(store, proxy, len(contents))

    gleaner.collect(store, *FOR_AN_HOUR, expect=Exit.FAILED)

    assert ORPHAN in store.keys
    assert not store.trash()
    begun = next(request for request in proxy.requests if "uploads" in request.query)
    uploads = store.objects.client.list_multipart_uploads
    assert not uploads(Bucket=store.objects.name, Prefix=f"p/{begun.key}").get("Uploads")


@pytest.mark.backends("azure")
@pytest.mark.parametrize("end", ["success", "failed"])
def test_a_copy_that_is_pending_is_not_made(
    gleaner: Gleaner, stores: Stores, proxy: Proxy, end: str
):
    store, has_ended = dataset(stores), Event()

    def with_status(request: Request) -> Reply:
        reply, status = proxy.forward(request), end if has_ended.is_set() else "pending"
        return replace(reply, headers={**reply.headers, "x-ms-copy-status": status})

    def polls() -> int:
        return sum(r.method == "HEAD" and r.path.endswith(".trashed") for r in proxy.requests)

    proxy.intercept(lambda request: request.path.endswith(".trashed"), with_status)
    collect = gleaner.start_on(store.behind(proxy), "collect", *FOR_AN_HOUR)
    eventually(lambda: polls() >= 3, "gleaner to ask how the copy is going")
    assert ORPHAN in store.keys
    has_ended.set()

    collect.expect(Exit.DONE if end == "success" else Exit.FAILED)
    assert (ORPHAN in store.keys, IN_THE_TRASH in store.trash()) == (
        end == "failed",
        end != "failed",
    )


@pytest.mark.backends("azure")
def test_a_copy_that_arrives_late_replaces_nothing(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = dataset(stores)
    proxy.ignore_once(lambda request: request.copies)
    gleaner.collect(store.behind(proxy), *FOR_AN_HOUR)
    store.objects.write(ORPHAN, b"other bytes")

    late = proxy.forward(next(request for request in proxy.requests if request.copies))

    assert late.status in {409, 412}
    assert store.trash() == {IN_THE_TRASH: len(CONTENTS)}


@pytest.mark.backends("google")
def test_a_rewrite_goes_on_until_it_is_done(gleaner: Gleaner, stores: Stores, proxy: Proxy):
    store = dataset(stores)

    def not_yet(request: Request) -> Reply:
        token = request.query.get("rewriteToken", "") + "+"
        return Reply(200, json.dumps({"done": False, "rewriteToken": token}).encode())

    proxy.intercept(lambda r: r.copies and r.query.get("rewriteToken") != "++", not_yet)
    gleaner.collect(store.behind(proxy), *FOR_AN_HOUR)

    assert store.trash() == {IN_THE_TRASH: len(CONTENTS)}
    assert sum(request.copies for request in proxy.requests) == 3
