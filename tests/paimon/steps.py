"""The steps of a pass over a table in a bucket, as a proxy can tell them."""

from tests.harness.proxy import Request


def hides(snapshot: int):
    def match(request: Request) -> bool:
        return any(key.endswith(f"/snapshot-{snapshot}") for key in request.deletes)

    return match
