"""What other engines write and deltalake only reads, made from what it does write."""

import io
import json
import uuid

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.delta.table import HINT, LOG, Table, as_lines


def as_parquet(rows: pa.Table, **options: object) -> bytes:
    pq.write_table(rows, file := io.BytesIO(), **options)
    return file.getvalue()


def take_checkpoint(table: Table, version: int) -> pa.Table:
    """Removes the classic checkpoint, and the hint that describes it."""
    key = table.log_key(version, "checkpoint.parquet")
    taken = table.store.objects.take({key, table.key(HINT)} & table.log)
    return pq.read_table(io.BytesIO(taken[key]))


def hint_at(table: Table, version: int) -> None:
    table.store.objects.write(table.key(HINT), json.dumps({"version": version, "size": 1}).encode())


def rewrite(table: Table, version: int, **options: object) -> None:
    contents = as_parquet(take_checkpoint(table, version), **options)
    table.store.objects.write(table.log_key(version, "checkpoint.parquet"), contents)


def split(table: Table, version: int) -> list[str]:
    """Into two parts, whose keys it answers with."""
    rows = take_checkpoint(table, version)
    keys = [table.log_key(version, f"checkpoint.{part:010}.{2:010}.parquet") for part in (1, 2)]
    for key, half in zip(keys, (rows[: len(rows) // 2], rows[len(rows) // 2 :]), strict=True):
        table.store.objects.write(key, as_parquet(half))
    return keys


def with_a_sidecar(table: Table, version: int) -> str:
    """Makes it a v2 checkpoint in JSON, and answers with the sidecar's key."""
    rows = take_checkpoint(table, version)
    files = rows.filter(pc.or_(rows["add"].is_valid(), rows["remove"].is_valid()))
    name, contents = f"{uuid.uuid4()}.parquet", as_parquet(files.select(["add", "remove"]))
    table.store.objects.write(sidecar := table.key(f"{LOG}/_sidecars/{name}"), contents)
    (protocol,) = rows["protocol"].drop_null().to_pylist()
    checkpoint = as_lines(
        {"checkpointMetadata": {"version": version}},
        {"protocol": protocol},
        {"metaData": table.actions(0, "metaData")[0]},
        {"sidecar": {"path": name, "sizeInBytes": len(contents), "modificationTime": 1}},
    )
    table.store.objects.write(table.log_key(version, f"checkpoint.{uuid.uuid4()}.json"), checkpoint)
    return sidecar


def trim(table: Table, below: int) -> None:
    """As a writer's own cleanup does."""
    table.store.objects.take(table.log_key(n) for n in table.commits() if n < below)
