"""A warehouse with its catalog, as pyiceberg and as gleaner reach it."""

import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import boto3
import fastavro
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, ValidationException
from pyiceberg.table import Table

from tests.harness.aws import s3_client
from tests.harness.backends import Stores, unique_name
from tests.harness.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.harness.http import url_of
from tests.harness.objects import Bucket
from tests.harness.proxy import Proxy
from tests.harness.records import StoredRecords
from tests.harness.servers import Servers
from tests.harness.store import Store
from tests.iceberg.hadoop import HadoopCatalog
from tests.iceberg.services import Services, postgres_uri, run_sql

KINDS = ("sqlite", "hadoop", "postgres", "glue", "rest", "seaweed")
SIGNED = {"rest.sigv4-enabled": "true", "rest.signing-name": "s3", "rest.signing-region": REGION}

Json = dict[str, Any]


def rows(*values: int, k: str = "a") -> pa.Table:
    return pa.table({"n": pa.array(values, pa.int64()), "k": [k] * len(values)})


def overwrite(table: Table, *values: int, **options: Any) -> int:
    """Two snapshots, unless the table was empty. Gives the id of the last."""
    (table.overwrite if table.current_snapshot() else table.append)(rows(*values), **options)
    return table.metadata.snapshots[-1].snapshot_id


def append(table: Table, *values: int, **options: Any) -> int:
    table.append(rows(*values), **options)
    return table.metadata.snapshots[-1].snapshot_id


def contents(table: Table) -> dict[int, list[int]]:
    """What pyiceberg reads at each snapshot."""
    ids = [snapshot.snapshot_id for snapshot in table.snapshots()]
    return {id: sorted(table.scan(snapshot_id=id).to_arrow()["n"].to_pylist()) for id in ids}


def has_committed(step: Callable[[Table], object], lake: "Lake") -> bool:
    try:
        step(lake.load())
    except (CommitFailedException, ValidationException):
        return False
    return True


def as_flags(properties: dict[str, str]) -> list[str]:
    return [f"--catalog-property={key}={value}" for key, value in properties.items()]


@dataclass(frozen=True)
class Lake:
    """Its answers about files come from the raw JSON and Avro, and share nothing with gleaner."""

    store: Store
    catalog: Catalog
    namespace: str = "db"

    def name(self, table: str = "t") -> str:
        return f"{self.namespace}.{table}"

    def create(self, table: str = "t", **options: Any) -> Table:
        return self.catalog.create_table(self._identifier(table), rows(0).schema, **options)

    def churned(self, name: str = "t", **options: Any) -> Table:
        """Three snapshots and one dead data file."""
        table = self.create(name, **options)
        overwrite(table, 1)
        overwrite(table, 2)
        return table

    def load(self, table: str = "t") -> Table:
        return self.catalog.load_table(self._identifier(table))

    def _identifier(self, table: str) -> tuple[str, ...]:
        return (*self.namespace.split("."), table)

    def snapshots(self, table: str = "t") -> set[int]:
        return {snapshot["snapshot-id"] for snapshot in self.metadata(table)["snapshots"]}

    def key(self, path: str) -> str:
        """What lies outside the store stays absolute."""
        plain = re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:/+", "/", path))
        return plain.removeprefix(self.store.url.rstrip("/") + "/")

    def url(self, key: str) -> str:
        return f"{self.store.url.rstrip('/')}/{key}"

    def metadata(self, table: str = "t") -> Json:
        raw = self.store.objects.read(self.key(self.load(table).metadata_location))
        return json.loads(gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw)

    @contextmanager
    def editing(self, table: str = "t") -> Iterator[Json]:
        """The current metadata file, rewritten in place."""
        key, metadata = self.key(self.load(table).metadata_location), self.metadata(table)
        yield metadata
        self.store.objects.write(key, json.dumps(metadata).encode())

    def backdate(self, ages: dict[int, timedelta], table: str = "t") -> None:
        with self.editing(table) as metadata:
            for entry in metadata["snapshots"] + metadata["snapshot-log"]:
                age = ages.get(entry["snapshot-id"], timedelta())
                entry["timestamp-ms"] -= age // timedelta(milliseconds=1)

    def records(self, path: str) -> list[Json]:
        return list(fastavro.reader(io.BytesIO(self.store.objects.read(self.key(path)))))

    def named_by(self, snapshot: Json) -> set[str]:
        paths = [snapshot["manifest-list"]] if "manifest-list" in snapshot else []
        listed = [entry["manifest_path"] for path in paths for entry in self.records(path)]
        for manifest in snapshot.get("manifests", listed):
            kept = [entry for entry in self.records(manifest) if entry["status"] != 2]
            paths += [manifest, *(entry["data_file"]["file_path"] for entry in kept)]
        return set(map(self.key, paths))

    def reachable(self, *tables: str) -> set[str]:
        keys = set()
        for table in tables or ("t",):
            metadata = self.metadata(table)
            statistics = metadata.get("statistics", []) + metadata.get("partition-statistics", [])
            paths = [entry["statistics-path"] for entry in statistics]
            paths += [entry["metadata-file"] for entry in metadata.get("metadata-log", [])]
            keys |= set(map(self.key, [*paths, self.load(table).metadata_location]))
            keys = keys.union(*map(self.named_by, metadata["snapshots"]))
            keys |= {
                self.key(f"{metadata['location']}/metadata/version-hint.text")
            } & self.store.keys
        return keys

    @property
    def catalog_port(self) -> int:
        variables = self.store.variables
        return urlsplit(variables.get("AWS_ENDPOINT_URL_GLUE") or variables["GLEANER_CATALOG"]).port

    def through(self, proxy: Proxy) -> Self:
        """gleaner's requests to the catalog pass the proxy. pyiceberg's do not."""
        if isinstance(self.catalog, GlueCatalog):
            return replace(self, store=self.store.with_variables(AWS_ENDPOINT_URL_GLUE=proxy.url))
        return replace(self, store=self.store.with_variables(GLEANER_CATALOG=proxy.url))


@dataclass(frozen=True)
class Lakes:
    servers: Servers
    services: Services
    folder: Path

    def make(self, kind: str) -> Lake:
        lake: Lake = getattr(self, f"_{kind}")()
        lake.catalog.create_namespace(lake.namespace)
        return lake

    def _store(self, backend: str) -> Store:
        return Stores(backend, self.servers, self.folder).empty()

    def _sqlite(self) -> Lake:
        return in_sqlite(self._store("disk"), self.folder / f"{unique_name()}.db")

    def _hadoop(self) -> Lake:
        store = self._store("disk")
        return Lake(store, HadoopCatalog(store.url))

    def _postgres(self) -> Lake:
        store, database = self._store("disk"), unique_name()
        run_sql(self.services.postgres, f'CREATE DATABASE "{database}"')
        uri = postgres_uri(self.services.postgres, database).replace("://", "+psycopg2://")
        catalog = SqlCatalog("lake", uri=uri, warehouse=f"file://{store.url}")
        return Lake(store.with_variables(GLEANER_CATALOG=uri), catalog)

    def _glue(self) -> Lake:
        """All tests share the one catalog, as several stores may."""
        store, endpoint = self._store("s3"), url_of(self.services.glue)
        client = boto3.client("glue", endpoint_url=endpoint, region_name=REGION)
        catalog = GlueCatalog("lake", client=client, warehouse=store.url, **s3_properties(store))
        store = store.with_variables(GLEANER_CATALOG="glue", AWS_ENDPOINT_URL_GLUE=endpoint)
        return Lake(store, catalog, unique_name())

    def _rest(self) -> Lake:
        return behind_rest(self._store("s3"), self.servers)

    def _seaweed(self) -> Lake:
        """SeaweedFS takes only Iceberg's own files into a table bucket, hence `--state`."""
        seaweed, name = self.services.seaweed, unique_name()
        s3, uri = url_of(seaweed.s3), url_of(seaweed.catalog)
        boto3.client("s3tables", endpoint_url=s3, region_name=REGION).create_table_bucket(name=name)
        bucket = Bucket(s3_client(seaweed.s3), name, "")
        properties = {"warehouse": f"s3://{name}", "prefix": name, **SIGNED}
        store = Store(
            bucket,
            StoredRecords(bucket),
            storage={},
            options=("--state", str(self.folder / f"{name}-state"), *as_flags(properties)),
            variables={"AWS_ENDPOINT_URL": s3, "GLEANER_CATALOG": uri},
        )
        return Lake(store, RestCatalog("lake", uri=uri, **properties, **s3_properties(store)))


def in_sqlite(store: Store, database: Path, name: str = "lake") -> Lake:
    uri = f"sqlite:///{database}"
    warehouse = store.url if "://" in store.url else f"file://{store.url}"
    catalog = SqlCatalog(name, uri=uri, warehouse=warehouse, **s3_properties(store))
    return Lake(store.with_variables(GLEANER_CATALOG=uri), catalog)


def behind_rest(store: Store, servers: Servers) -> Lake:
    uri, warehouse = url_of(servers.iceberg_rest), {"warehouse": store.url}
    catalog = RestCatalog("lake", uri=uri, **warehouse, **s3_properties(store))
    store = store.with_options(*as_flags(warehouse))
    return Lake(store.with_variables(GLEANER_CATALOG=uri), catalog)


def s3_properties(store: Store) -> dict[str, str]:
    return {
        "s3.endpoint": store.variables.get("AWS_ENDPOINT_URL") or url_of(0),
        "s3.region": REGION,
        "s3.access-key-id": ACCESS_KEY,
        "s3.secret-access-key": SECRET_KEY,
    }
