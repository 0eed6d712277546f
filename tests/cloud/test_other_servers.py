"""A short run on versitygw and fake-gcs-server. `--other-servers` runs any test on them."""

from collections.abc import Iterator

import pytest

from tests.cloud.test_copies import CONTENTS, FOR_AN_HOUR, ORPHAN, dataset
from tests.harness.backends import Stores
from tests.harness.doctor import doctor, failures
from tests.harness.gleaner import Exit, Gleaner
from tests.harness.programs import find_program
from tests.harness.proxy import Proxy, s3_error
from tests.harness.servers import Servers, StrictServers
from tests.harness.tables import EVERYTHING
from tests.lance.datasets import Dataset
from tests.operator.commands import restore


@pytest.fixture(scope="module")
def servers() -> Iterator[Servers]:
    # Their first build takes minutes, which must not count against a test's time.
    find_program("versitygw")
    find_program("fake-gcs-server")
    with StrictServers() as servers:
        yield servers


@pytest.mark.backends("s3", "fake_gcs")
def test_a_removal_a_put_back_and_a_purge(gleaner: Gleaner, stores: Stores):
    store = dataset(stores, versions=3)
    before = store.keys

    gleaner.collect(store, *FOR_AN_HOUR)
    kept = store.keys
    assert kept < before - {ORPHAN}
    pin = restore(gleaner, store, ledger="t")["pin"]["id"]
    assert (store.keys, store.objects.read(ORPHAN)) == (before, CONTENTS)
    gleaner.start_at_gate(store, "release", pin).expect(Exit.DONE)
    gleaner.collect(store, *FOR_AN_HOUR)
    gleaner.start_on(store, "trash", "--empty", "--yes", *EVERYTHING).expect(Exit.DONE)

    assert store.keys == kept
    assert not store.trash()


@pytest.mark.backends("versioned")
def test_versions_come_back_over_their_markers(gleaner: Gleaner, stores: Stores):
    store = dataset(stores, versions=3)
    before = {key: store.objects.read(key) for key in store.keys}
    gleaner.collect(store, *FOR_AN_HOUR)
    assert len(Dataset(store).manifests()) == 1

    restore(gleaner, store, ledger="t")

    assert {key: store.objects.read(key) for key in store.keys} == before


@pytest.mark.backends("versioned")
def test_a_purge_leaves_no_version_and_no_marker(gleaner: Gleaner, stores: Stores):
    store = dataset(stores, versions=3)
    before = store.keys

    gleaner.collect(store, *FOR_AN_HOUR)
    gleaner.start_on(store, "trash", "--empty", "--yes", *EVERYTHING).expect(Exit.DONE)

    assert store.objects.versioned_keys() & before == store.keys < before


@pytest.mark.backends("versioned")
def test_the_doctor_finds_a_server_that_takes_no_write_over_a_marker(
    gleaner: Gleaner, stores: Stores, proxy: Proxy
):
    """versitygw refuses If-None-Match there, and the proxy refuses If-Match too."""
    proxy.intercept(
        lambda request: b"safe to delete" in request.body and "if-match" in request.headers,
        s3_error(412, "PreconditionFailed"),
    )

    checks = doctor(gleaner, dataset(stores).behind(proxy), expect=Exit.USAGE)

    assert list(failures(checks)) == ["put-back"]


@pytest.mark.backends("s3", "versioned", "fake_gcs")
def test_the_doctor_finds_where_they_differ_from_the_clouds(gleaner: Gleaner, stores: Stores):
    """fake-gcs-server checks no signature."""
    faults = ["expiring-delete"] if stores.backend == "fake_gcs" else []

    checks = doctor(gleaner, dataset(stores), expect=Exit.USAGE if faults else Exit.DONE)

    assert list(failures(checks)) == faults
