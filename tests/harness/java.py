"""The JVM, and the jars that tests run in it."""

import json
import os
import ssl
import subprocess
import sys
import tarfile
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12
from cryptography.x509 import load_der_x509_certificate

from tests.harness.environment import child_environment
from tests.harness.http import LOOPBACK
from tests.harness.programs import (
    cache_folder,
    cached_install,
    conda_install,
    find_program,
    installing,
)

QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")

ICEBERG_VERSION = "1.12.0"
ICEBERG = f"org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:{ICEBERG_VERSION}"
"""All of Java Iceberg with its dependencies in one jar. Only its Spark classes need Spark."""
SLF4J = "org.slf4j:slf4j-api:2.0.17"

Dialogue = Callable[[str], Any]

_MAVEN_COPY = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy"


def java() -> Path:
    """A JDK's, which can run a source file."""
    return find_program("javac").resolve().with_name("java")


@contextmanager
def start_dialogue(arguments: Sequence[str | Path], folder: Path) -> Iterator[Dialogue]:
    """A JVM that answers each line of its input with `ok JSON` or `failed CAUSE`."""
    with subprocess.Popen(
        [java(), *arguments],
        cwd=folder,
        env=child_environment({"SPARK_LOCAL_IP": LOOPBACK}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def ask(question: str) -> Any:
            assert process.stdout is not None
            print(" ".join(question.splitlines()), file=process.stdin, flush=True)
            for line in process.stdout:
                assert not line.startswith("failed "), (question, line)
                if line.startswith("ok "):
                    return json.loads(line.removeprefix("ok "))
            raise AssertionError("Java has ended")

        try:
            yield ask
        finally:
            process.kill()


def from_maven(artifact: str) -> Path:
    """The file of `GROUP:NAME:VERSION[:TYPE:CLASSIFIER]`, without its dependencies."""

    def download(_: str, folder: Path) -> None:
        options = ["--quiet", "--batch-mode", f"-Dartifact={artifact}", "-DoutputDirectory=."]
        variables = {**os.environ, "JAVA_HOME": str(java().parents[1])}
        command = [str(find_program("mvn")), _MAVEN_COPY, *options, *_trust_options(folder)]
        subprocess.run(command, cwd=folder, env=variables, check=True)

    with installing(artifact):
        return next(cached_install("-".join(artifact.split(":")[1:]), download).glob("[!.]*"))


def _trust_options(folder: Path) -> list[str]:
    """conda-forge's JDK has its own root certificates. Behind a proxy it needs the machine's."""
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not roots or not java().is_relative_to(cache_folder().resolve()):
        return []
    with warnings.catch_warnings(action="ignore"):  # some roots have the serial number 0
        parsed = [load_der_x509_certificate(root) for root in roots]
    certificates = [pkcs12.PKCS12Certificate(certificate, None) for certificate in parsed]
    store = folder / ".roots.p12"
    store.write_bytes(pkcs12.serialize_java_truststore(certificates, NoEncryption()))
    return [f"-Djavax.net.ssl.trustStore={store}"]


def class_path(*artifacts: str) -> str:
    return os.pathsep.join(str(from_maven(artifact)) for artifact in artifacts)


def spark_jars() -> Path:
    """Spark 3.5, with Hadoop's client and Hive 2.3, from the source archive of pyspark."""

    def download(_: str, folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        with tempfile.TemporaryDirectory() as downloads:
            subprocess.run([*pip, "--no-deps", "--dest", downloads, "pyspark==3.5.3"], check=True)
            unpack(next(Path(downloads).iterdir()), folder, lambda it: it.parent.match("deps/jars"))

    with installing("Spark"):
        return cached_install("spark-jars-3.5.3", download)


def trino_home() -> Path:
    with installing("Trino"):
        return cached_install("trino-server ==434", conda_install) / "opt/trino-server"


def unpack(archive: Path, folder: Path, is_wanted: Callable[[Path], bool]) -> None:
    """The wanted files of a tar archive, without their folders."""
    with tarfile.open(archive) as members:
        for member in members:
            path = Path(member.name)
            if is_wanted(path) and (file := members.extractfile(member)):
                (folder / path.name).write_bytes(file.read())
