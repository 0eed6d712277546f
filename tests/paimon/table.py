"""A table in a store, as pypaimon writes and reads it. No answer here comes from gleaner."""

import io
import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import NamedTuple

import fastavro
import pyarrow as pa
from pypaimon import CatalogFactory, Schema

from tests.harness.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.harness.store import Store

_ROOT = r"(?:branch/branch-([^/]+)/)?(snapshot|tag|changelog)/\2-([^/]+)"
_NEVER_DELETED = re.compile(r"/(schema/|consumer/|snapshot/(EARLIEST|LATEST)$)|\.managed\.blob$")


class Root(NamedTuple):
    branch: str
    kind: str
    name: str

    @property
    def scan(self) -> dict[str, str]:
        option = {"snapshot": "scan.snapshot-id", "tag": "scan.tag-name"}.get(self.kind)
        return {option: self.name} if option else {}


def rows(first: int, partition: object = "a", count: int = 5) -> pa.Table:
    return pa.table({"id": list(range(first, first + count)), "p": [partition] * count})


@dataclass(frozen=True)
class Table:
    store: Store
    name: str = "t"
    database: str = "db"

    @property
    def folder(self) -> str:
        return f"{self.database}.db/{self.name}"

    @property
    def uri(self) -> str:
        return f"{self.store.url}/{self.folder}"

    @property
    def catalog(self):
        s3 = {"accessKeyId": ACCESS_KEY, "accessKeySecret": SECRET_KEY, "region": REGION}
        s3["endpoint"] = self.store.variables.get("AWS_ENDPOINT_URL")
        options = {f"fs.s3.{name}": value for name, value in s3.items() if s3["endpoint"]}
        return CatalogFactory.create({"warehouse": self.store.url, **options})

    def create(self, options: dict | None = None, like: pa.Table | None = None, **keys):
        columns, keys = (like or rows(0)).schema, {"partition_keys": ["p"], **keys}
        self.catalog.create_database(self.database, True)
        schema = Schema.from_pyarrow_schema(columns, options=options or {}, **keys)
        self.catalog.create_table(f"{self.database}.{self.name}", schema, False)
        return self

    def open(self, branch: str = "main"):
        suffix = "" if branch == "main" else f"$branch_{branch}"
        return self.catalog.get_table(f"{self.database}.{self.name}{suffix}")

    def stage(
        self,
        data: pa.Table,
        branch: str = "main",
        overwrite: bool = False,
        options: dict | None = None,
    ):
        """Writes the files, and answers with what commits them. `options` are the writer's own."""
        table = self.open(branch)
        job = (table.copy(options) if options else table).new_batch_write_builder()
        job = job.overwrite({}) if overwrite else job
        writer = job.new_write()
        writer.write_arrow(data)
        messages = writer.prepare_commit()
        return lambda: job.new_commit().commit(messages)

    def append(self, data: pa.Table, branch: str = "main"):
        self.stage(data, branch)()
        return self

    def churn(self, times: int = 3, branch: str = "main", partition: object = "a"):
        """Each snapshot leaves the last one's data file dead."""
        for n in range(times):
            self.stage(rows(100 + n * 5, partition), branch, overwrite=True)()
        return self

    def read(self, branch: str = "main", scan: dict | None = None) -> list[dict]:
        read = self.open(branch).copy(scan or {}).new_read_builder()
        table = read.new_read().to_arrow(read.new_scan().plan().splits())
        return table.sort_by("id").to_pylist()

    def contents(self) -> dict[Root, list[dict]]:
        return {root: self.read(root.branch, root.scan) for root in self.roots() if root.scan}

    @property
    def keys(self) -> set[str]:
        """Less the markers that stand for folders in a bucket."""
        keys = (key for key in self.store.keys if not key.endswith("/"))
        return {key for key in keys if key.startswith(f"{self.folder}/")}

    def key(self, path: str) -> str:
        return f"{self.folder}/{path}"

    def json(self, path: str) -> dict:
        return json.loads(self.store.objects.read(self.key(path)))

    def edit(self, path: str, **fields: object) -> None:
        self.store.objects.write(self.key(path), json.dumps(self.json(path) | fields).encode())

    def set_options(self, options: dict) -> None:
        """Past the checks that a catalog would make."""
        self.edit("schema/schema-0", options=self.json("schema/schema-0")["options"] | options)

    def rewrite(self, key: str, change: Callable[[dict], object], without: Container[str] = ()):
        """Changes each entry of a manifest in place, and leaves out the fields `without`."""

        def thinned(schema: object) -> object:
            if not isinstance(schema, dict) or "fields" not in schema:
                return schema
            fields = (field for field in schema["fields"] if field["name"] not in without)
            return schema | {"fields": [f | {"type": thinned(f["type"])} for f in fields]}

        def read(key: str) -> tuple[dict, list[dict]]:
            reader = fastavro.reader(io.BytesIO(self.store.objects.read(key)))
            return json.loads(reader.metadata["avro.schema"]), list(reader)

        def write(key: str, schema: dict, entries: list[dict]) -> int:
            fastavro.writer(written := io.BytesIO(), schema, entries)
            self.store.objects.write(key, written.getvalue())
            return written.tell()

        schema, entries = read(key)
        for entry in entries:
            change(entry)
        size = write(key, thinned(schema), entries)
        for list_key in (key for key in self.keys if "/manifest-list-" in key):
            schema, entries = read(list_key)
            for entry in entries:
                if key.endswith(entry["_FILE_NAME"]):
                    entry["_FILE_SIZE"] = size
            write(list_key, schema, entries)
        # A list's size is optional, and has just changed.
        for root in self.roots().values():
            fields = json.loads(self.store.objects.read(root)).items()
            kept = {name: value for name, value in fields if not name.endswith("ListSize")}
            self.store.objects.write(root, json.dumps(kept).encode())

    def manifests(self) -> list[str]:
        return sorted(key for key in self.keys if re.search("/manifest/manifest-(?!list)", key))

    def roots(self) -> dict[Root, str]:
        matches = (re.fullmatch(f"{self.folder}/{_ROOT}", key) for key in self.keys)
        return {Root(m[1] or "main", m[2], m[3]): m[0] for m in matches if m}

    def snapshots(self, branch: str = "main") -> list[int]:
        return sorted(int(root.name) for root in self.roots() if root[:2] == (branch, "snapshot"))

    def names(self, root: Root) -> set[str]:
        """Of all that a root needs, a full read's files and the others."""
        snapshot = json.loads(self.store.objects.read(self.roots()[root]))
        names, live = set(), set()

        def lines(name: str | None) -> list[dict]:
            if not name:
                return []
            names.add(name)
            return list(
                fastavro.reader(io.BytesIO(self.store.objects.read(self.key(f"manifest/{name}"))))
            )

        lists = ["baseManifestList", "deltaManifestList"] * (root.kind != "changelog")
        for field in lists + ["changelogManifestList"] * (root.kind != "tag"):
            for manifest in lines(snapshot.get(field)):
                names.update(manifest.get("_EXTRA_FILES") or [])
                for entry in lines(manifest["_FILE_NAME"]):
                    file = entry["_FILE"]
                    identity = (file["_LEVEL"], file["_FILE_NAME"], *file["_EXTRA_FILES"])
                    live = live - {identity} if entry["_KIND"] else live | {identity}
        if root.kind != "changelog":
            names.update([entry["_FILE_NAME"] for entry in lines(snapshot.get("indexManifest"))])
            names |= {snapshot.get("statistics")} - {None}
        return names.union(*(identity[1:] for identity in live))

    def needs(self, root: Root) -> set[str]:
        names = self.names(root)
        return {key for key in self.keys if key.rpartition("/")[2] in names}

    def _all_names(self) -> set[str]:
        return set().union(*map(self.names, self.roots()))

    def missing(self) -> set[str]:
        return self._all_names() - {key.rpartition("/")[2] for key in self.keys}

    def collectable(self) -> set[str]:
        names, keys = self._all_names(), self.keys - set(self.roots().values())
        unnamed = (key for key in keys if key.rpartition("/")[2] not in names)
        return {key for key in unnamed if not _NEVER_DELETED.search(key)}

    def data_file(self, snapshot: int) -> str:
        """Its only one."""
        needs = self.needs(Root("main", "snapshot", str(snapshot)))
        (key,) = (key for key in needs if key.rpartition("/")[2].startswith("data-"))
        return key
