"""Trino and Spark, each as a function from a statement to its rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tests.harness.http import LOOPBACK, exchange, free_port, url_of
from tests.harness.java import (
    ICEBERG,
    QUICK_START,
    from_maven,
    java,
    spark_jars,
    start_dialogue,
    trino_home,
)
from tests.harness.waiting import eventually
from tests.iceberg.services import Services

Sql = Callable[[str], list[list[Any]]]

_OPENED_TO_SPARK = (
    *("java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util"),
    *("sun.nio.ch", "sun.security.action", "sun.util.calendar"),
)


@contextmanager
def start_trino(catalog: Mapping[str, str]) -> Iterator[Sql]:
    """`catalog` has the settings of its one catalog, which is called `lake`."""
    port = free_port()

    def attempt(statement: str) -> tuple[dict[str, Any], list[list[Any]]] | None:
        headers, rows = {"X-Trino-User": "test", "X-Trino-Catalog": "lake"}, []
        page = exchange(port, "POST", "/v1/statement", statement.encode(), headers).expect(200).json
        while "nextUri" in page:
            page = exchange(port, "GET", urlsplit(page["nextUri"]).path).expect(200).json
            rows += page.get("data", [])
        # The server announces itself as a node only after it has started, and late under load.
        error = page.get("error", {})
        return None if error.get("errorName") == "NO_NODES_AVAILABLE" else (error, rows)

    def run(statement: str) -> list[list[Any]]:
        error, rows = eventually(lambda: attempt(statement), "a node of Trino", within=120)
        assert not error, (statement, error["message"])
        return rows

    def is_ready() -> None:
        info = exchange(port, "GET", "/v1/info")
        if info.status != 200 or info.json["starting"]:
            raise ConnectionError

    with Services() as services:
        folder = services.folder()
        (folder / "plugins").mkdir()
        (folder / "plugins/iceberg").symlink_to(trino_home() / "plugin/iceberg")
        _write_properties(
            folder / "catalogs/lake.properties", {"connector.name": "iceberg", **catalog}
        )
        node = {
            "coordinator": "true",
            "node.environment": "test",
            "node.bind-ip": LOOPBACK,
            "node.internal-address": LOOPBACK,
            "http-server.http.port": port,
            "discovery.uri": url_of(port),
            "plugin.dir": folder / "plugins",
            "catalog.config-dir": folder / "catalogs",
        }
        _write_properties(folder / "config.properties", node)
        options = ["-Djdk.attach.allowAttachSelf=true", f"-Dconfig={folder}/config.properties"]
        main = ["-cp", f"{trino_home()}/lib/*", "io.trino.server.TrinoServer"]
        services.start([str(java()), "-Xmx2G", *QUICK_START, *options, *main], is_ready, within=900)
        yield run


def _write_properties(file: Path, settings: Mapping[str, object]) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))


@contextmanager
def start_spark(metastore: str, folder: Path) -> Iterator[Sql]:
    """Its catalog is the Hive metastore at the URI `metastore`."""
    options = [
        "-Xmx1500M",
        *QUICK_START,
        *spark_options({"type": "hive", "uri": metastore}, folder),
    ]
    program = ["-cp", spark_class_path(), Path(__file__).with_name("java") / "Spark.java"]
    with start_dialogue([*options, *program], folder) as ask:
        ask("SHOW NAMESPACES")
        yield lambda statement: [list(row.values()) for row in ask(statement)]


def spark_class_path() -> str:
    return f"{spark_jars()}/*:{from_maven(ICEBERG)}"


def spark_options(catalog: Mapping[str, str], folder: Path) -> list[str]:
    """For the JVM. `catalog` has the settings of Spark's one catalog, which is called `lake`."""
    settings = {
        "master": "local[2]",
        "app.name": "test",
        "ui.enabled": "false",
        "driver.host": LOOPBACK,
        "driver.bindAddress": LOOPBACK,
        "local.dir": folder,
        "sql.shuffle.partitions": "1",
        "sql.codegen.wholeStage": "false",
        "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "sql.defaultCatalog": "lake",
        "sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "sql.catalog.lake.cache-enabled": "false",
        **{f"sql.catalog.lake.{key}": value for key, value in catalog.items()},
    }
    return [
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_TO_SPARK),
        *(f"-Dspark.{key}={value}" for key, value in settings.items()),
    ]
