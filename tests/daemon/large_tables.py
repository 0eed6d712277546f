"""Makes a table large with files of no known kind, and follows a daemon's passes over it."""

from collections.abc import Callable

from tests.harness.daemon import Daemon
from tests.harness.store import Store
from tests.harness.waiting import eventually

LARGE = 5_000


def enlarge(store: Store, folder: str, files: int = LARGE) -> None:
    store.objects.write_all({f"{folder}/notes-{n}.txt": b"x" for n in range(files)})


def last_report(daemon: Daemon) -> dict:
    def of_the_only_table() -> dict | None:
        return next((it["last_report"] for it in daemon.get("/v1/ledgers").json), None)

    return eventually(of_the_only_table, "a pass")


def report_after(daemon: Daemon, change: Callable[[], object]) -> dict:
    before = last_report(daemon)
    change()
    return eventually(lambda: (now := last_report(daemon)) != before and now, "another pass")
