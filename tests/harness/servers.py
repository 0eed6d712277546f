"""The test servers, each started on a free loopback port when a test first needs it."""

import base64
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.harness.environment import ACCESS_KEY, REPOSITORY, SECRET_KEY, Variables
from tests.harness.fake_gcs import FAKE_GCS_OPTIONS, start_xml_adapter
from tests.harness.google import start_google
from tests.harness.http import LOOPBACK, exchange, free_port, url_of
from tests.harness.java import ICEBERG, ICEBERG_VERSION, QUICK_START, SLF4J, class_path, java
from tests.harness.process import start_process
from tests.harness.programs import find_program, path_with_node
from tests.harness.waiting import eventually

KMS_KEY = "dummy-key"
S3_DOMAIN = "s3.test"
"""MinIO takes BUCKET.s3.test in a `Host` header for a bucket's name."""
AZURE_ACCOUNT = "dummyaccount"
AZURE_KEY = base64.b64encode(SECRET_KEY.encode()).decode()
AZURITE_OPTIONS = (
    "--blobHost {host} --blobPort {port} --silent"
    " --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
)

_MEMORY = Path("/dev/shm")
_ICEBERG_REST_JARS = (
    *(ICEBERG, f"org.apache.iceberg:iceberg-aws-bundle:{ICEBERG_VERSION}"),
    *(SLF4J, "org.xerial:sqlite-jdbc:3.50.3.0"),
)


def azurite_variables() -> Variables:
    return {"PATH": path_with_node(), "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}


class Servers(ExitStack):
    """Each property is a server's port."""

    @cached_property
    def s3(self) -> int:
        variables = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_DOMAIN": S3_DOMAIN,
            "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}",
        }
        arguments = (
            f"server {self._scratch()} --certs-dir certs --quiet --address {{host}}:{{port}}"
        )
        return self._start(
            find_program("minio"), arguments, variables, ready="/minio/health/cluster"
        )

    @cached_property
    def dynamodb(self) -> int:
        arguments = "-m tests.harness.dynamodb_server {host} {port}"
        return self._start(Path(sys.executable), arguments, {"PYTHONPATH": str(REPOSITORY)})

    @cached_property
    def azure(self) -> int:
        return self._start(find_program("azurite-blob"), AZURITE_OPTIONS, azurite_variables())

    @cached_property
    def google(self) -> int:
        return self.enter_context(start_google(self.s3)).server_port

    @cached_property
    def fake_gcs(self) -> int:
        return self.enter_context(start_xml_adapter(self.fake_gcs_itself)).server_port

    @cached_property
    def fake_gcs_itself(self) -> int:
        return self._start(find_program("fake-gcs-server"), FAKE_GCS_OPTIONS, {})

    @cached_property
    def iceberg_rest(self) -> int:
        """Java Iceberg's REST catalog, for warehouses on `s3`."""
        options = f"-Xmx256M {' '.join(QUICK_START)} -Dsun.net.httpserver.nodelay=true"
        # The SQLite driver unpacks a library, and a JVM that is killed would leave it behind.
        options += " -Djava.io.tmpdir=."
        source = Path(__file__).with_name("IcebergRest.java")
        variables = {"CLASSPATH": class_path(*_ICEBERG_REST_JARS)}
        return self._start(java(), f"{options} {source} {{port}} {url_of(self.s3)}", variables)

    def _scratch(self) -> str:
        """A folder in memory if there is room: MinIO syncs every object that it writes."""
        is_roomy = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 4 << 30
        return self.enter_context(tempfile.TemporaryDirectory(dir=_MEMORY if is_roomy else None))

    def _start(
        self, program: Path, arguments: str, variables: Variables, ready: str = "/ready"
    ) -> int:
        port = free_port()
        command = [str(program), *arguments.format(host=LOOPBACK, port=port).split()]
        server = self.enter_context(start_process(command, variables))

        def answers() -> bool:
            server.assert_running()
            try:
                return exchange(port, "GET", ready).status < 500
            except OSError:
                return False

        eventually(answers, f"{program.name} to start", within=120)
        return port


class StrictServers(Servers):
    """S3 is versitygw, which refuses much that MinIO forgives."""

    @cached_property
    def folder(self) -> Path:
        """Each object is a file in `buckets`, and has that file's date."""
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        for name in ("buckets", "versions"):
            (folder / name).mkdir()
        return folder

    @cached_property
    def s3(self) -> int:
        arguments = (
            "--port {host}:{port} --quiet --keep-alive --health /ready"
            f" --virtual-domain {S3_DOMAIN}"
            f" posix --versioning-dir {self.folder}/versions {self.folder}/buckets"
        )
        keys = {"ROOT_ACCESS_KEY": ACCESS_KEY, "ROOT_SECRET_KEY": SECRET_KEY}
        return self._start(find_program("versitygw"), arguments, keys)
