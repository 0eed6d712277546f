"""Has a process look names up in a file of the test's, by Debian's nss_wrapper."""

import subprocess
from pathlib import Path

from tests.harness.programs import cached_install, unpack_from_debian
from tests.harness.store import Store


def _compile(name: str, prefix: Path) -> None:
    source = Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", prefix / "lib.so", source, "-ldl"], check=True)


def lookups_in(hosts: Path, earlier_preload: str | None = None) -> dict[str, str]:
    """The process's variables."""
    (wrapper,) = cached_install("libnss-wrapper", unpack_from_debian).rglob("libnss_wrapper.so")
    libraries = [earlier_preload, cached_install("serial_lookups", _compile) / "lib.so", wrapper]
    preload = " ".join(str(library) for library in libraries if library)
    return {"LD_PRELOAD": preload, "NSS_WRAPPER_HOSTS": str(hosts)}


def with_hosts(store: Store, hosts: Path) -> Store:
    return store.with_variables(**lookups_in(hosts, store.variables.get("LD_PRELOAD")))
