"""A table in a store, as deltalake writes and reads it. No answer here comes from gleaner."""

import json
import re
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable, PostCommitHookProperties, write_deltalake

from tests.harness.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.harness.gleaner import HEADS_ONLY
from tests.harness.store import Store

LOG = "_delta_log"
HINT = f"{LOG}/_last_checkpoint"
FILE_RETENTION = "delta.deletedFileRetentionDuration"
LOG_RETENTION = "delta.logRetentionDuration"
AT_ONCE = (*HEADS_ONLY, "--writer-grace", "0s", "--force")
"""Every version but the head expires. Orphans still wait."""
NO_UPKEEP = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)


def rows(first: int, partition: str = "a", count: int = 5) -> pa.Table:
    return pa.table({"id": list(range(first, first + count)), "p": [partition] * count})


def ids(first: int, count: int = 5) -> list[int]:
    return list(range(first, first + count))


@dataclass(frozen=True)
class Table:
    store: Store
    name: str = "t"

    @property
    def uri(self) -> str:
        return f"{self.store.url}/{self.name}"

    @property
    def options(self) -> dict[str, str] | None:
        if not (endpoint := self.store.variables.get("AWS_ENDPOINT_URL")):
            return None
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        return {**keys, "aws_region": REGION, "aws_endpoint_url": endpoint, "allow_http": "true"}

    def open(self, version: int | None = None) -> DeltaTable:
        return DeltaTable(self.uri, version, storage_options=self.options)

    def write(self, data: pa.Table, mode: str = "append", **arguments) -> "Table":
        fixed = {"storage_options": self.options, "post_commithook_properties": NO_UPKEEP}
        write_deltalake(self.uri, data, mode=mode, **fixed, **arguments)
        return self

    def create(self, properties: dict[str, str] | None = None, **arguments) -> "Table":
        """Version 0, with the rows from 0 on."""
        return self.write(rows(0), "error", configuration=properties, **arguments)

    def churn(self, versions: int = 3, checkpoints: tuple[int, ...] = ()) -> "Table":
        """Each version N replaces all rows by those from 10 N on."""
        first = max(self.commits(), default=-1) + 1
        for version in range(first, first + versions):
            self.write(rows(version * 10), "overwrite")
            if version in checkpoints:
                self.open().create_checkpoint()
        return self

    def read(self, version: int | None = None) -> list[int]:
        return sorted(pa.table(self.open(version).scan())["id"].to_pylist())

    def files(self, version: int | None = None) -> set[str]:
        """The keys of a version's data files."""
        paths = pa.table(self.open(version).get_add_actions())["path"].to_pylist()
        return {self.key(unquote(path)) for path in paths}

    def key(self, path: str) -> str:
        return f"{self.name}/{path}"

    def log_key(self, version: int, suffix: str = "json") -> str:
        return self.key(f"{LOG}/{version:020}.{suffix}")

    @property
    def keys(self) -> set[str]:
        return {key for key in self.store.keys if key.startswith(self.key(""))}

    @property
    def log(self) -> set[str]:
        return {key for key in self.keys if key.startswith(self.key(f"{LOG}/"))}

    @property
    def data(self) -> set[str]:
        return self.keys - self.log

    def commits(self) -> list[int]:
        return self._numbers(r"json")

    def checkpoints(self) -> list[int]:
        return self._numbers(r"checkpoint\..*")

    def actions(self, version: int, kind: str) -> list[dict]:
        lines = map(json.loads, self.store.objects.read(self.log_key(version)).splitlines())
        return [line[kind] for line in lines if kind in line]

    def commit(self, *actions: dict) -> "Table":
        """Writes the next commit by hand, as a writer that deltalake is not would have."""
        self.store.objects.write(self.log_key(self.commits()[-1] + 1), as_lines(*actions))
        return self

    def set_properties(self, properties: dict[str, str]) -> "Table":
        (metadata,) = self.actions(0, "metaData")
        return self.commit({"metaData": metadata | {"configuration": properties}})

    def set_features(self, *features: str, for_readers: tuple[str, ...] = ()) -> "Table":
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        names = {"readerFeatures": for_readers, "writerFeatures": [*features, *for_readers]}
        return self.commit({"protocol": versions | names})

    def leave(self, *paths: str, age: timedelta = timedelta(days=30)) -> set[str]:
        """Writes files that no version names, and answers with their keys."""
        files = {self.key(path): b"left" for path in paths}
        self.store.objects.write_all(files, age)
        return set(files)

    def _numbers(self, suffix: str) -> list[int]:
        found = (re.fullmatch(rf".*/{LOG}/(\d{{20}})\.{suffix}", key) for key in self.log)
        return sorted({int(match[1]) for match in found if match})


def as_lines(*actions: dict) -> bytes:
    return "".join(json.dumps(action) + "\n" for action in actions).encode()


def removal(add: dict, **changes: object) -> dict:
    return {"remove": {"path": add["path"], "dataChange": True, **changes}}
