"""The steps of a pass over a dataset in a bucket, as a proxy or a bystander can tell them."""

from tests.harness.proxy import Match, Proxy, Request
from tests.harness.store import Store
from tests.harness.waiting import eventually
from tests.lance.datasets import Dataset


def hides(request: Request) -> bool:
    return any(key.endswith(".manifest") for key in request.deletes)


def looks_so_far(proxy: Proxy) -> int:
    return sum("_refs" in request.target for request in proxy.requests)


def writes(record: str) -> Match:
    return lambda request: request.method == "PUT" and f"/.gleaner/{record}" in request.path


def opens_a_window(request: Request) -> bool:
    return writes("gate.json")(request) and b'"releasing"' in request.body


def wait_for_record(store: Store, name: str, holding: str) -> None:
    key = f"t.lance/.gleaner/{name}"
    eventually(
        lambda: key in store.objects.sizes() and holding.encode() in store.objects.read(key), name
    )


def wait_for_memory(dataset: Dataset) -> None:
    wait_for_record(dataset.store, "memory.json", f'"main":"{dataset.open().version}"')
