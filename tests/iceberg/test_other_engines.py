"""Ordinary tables of other engines.

The archives are what ClickHouse and Java wrote. Other engines' traces are imitated with pyiceberg.
"""

import io
import tarfile
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable

from tests.harness.backends import Stores
from tests.harness.gleaner import HEADS_ONLY, NO_GRACE, Exit
from tests.harness.records import StoredRecords
from tests.iceberg import by_hand
from tests.iceberg.lakes import Lake, append, contents, rows, s3_properties
from tests.iceberg.test_no_catalog import HINT, numbered

ARCHIVES = Path(__file__).parent.parent / "fixtures/iceberg"
AT_ONCE = (*HEADS_ONLY, *NO_GRACE, "--undo", "0s")


class Unpacked(Lake):
    """An archive's table, at the location that it records."""

    def newest(self) -> str:
        return next(key for key in map(numbered, range(20, 0, -1)) if key in self.store.keys)

    def load(self, _table="t"):
        return StaticTable.from_metadata(self.url(self.newest()), s3_properties(self.store))

    def head(self):
        """The rows in the data files of the head."""
        files = sorted(k for k in self.named_by(by_hand.head_of(self.metadata())) if "/data/" in k)
        read = self.store.objects.read
        return [row for k in files for row in pq.read_table(io.BytesIO(read(k))).to_pylist()]


@pytest.fixture
def unpack(servers, tmp_path):
    def unpack(name):
        store = Stores("s3", servers, tmp_path).empty()
        bucket = replace(store.objects, name="lake", prefix=name)
        with suppress(bucket.client.exceptions.BucketAlreadyOwnedByYou):
            bucket.client.create_bucket(Bucket="lake")
        bucket.take(bucket.sizes())
        with tarfile.open(ARCHIVES / f"{name}.tar.xz") as tar:
            files = [entry for entry in tar if entry.isfile()]
            bucket.write_all({f.name.removeprefix("./"): tar.extractfile(f).read() for f in files})
        return Unpacked(replace(store, objects=bucket, records=StoredRecords(bucket)), None)

    return unpack


def assert_is_collected(gleaner, lake, *options, verified=Exit.DONE):
    def head():
        return lake.head() if isinstance(lake, Unpacked) else lake.load().scan().to_arrow()

    before = head()
    for _ in range(2):
        gleaner.collect(lake.store, *AT_ONCE, *options)
    assert (len(lake.snapshots()), len(before) > 0, head()) == (1, True, before)
    unnamed = lake.store.keys - lake.reachable() - {HINT}
    assert [key for key in unnamed if not key.endswith((".crc", ".metadata.json"))] == []
    gleaner.verify(lake.store, *options, expect=verified)


@pytest.mark.parametrize("name", ["clickhouse-after-a-pass", "java-added-twice"])
def test_a_gap_in_the_log_or_a_wrong_total_is_no_damage(gleaner, unpack, name):
    assert_is_collected(gleaner, unpack(name))


def test_doubled_lengths_stop_no_pass(gleaner, unpack):
    """The data files' sizes are doubled too, which `verify` does report."""
    assert_is_collected(gleaner, unpack("clickhouse-long-lengths"), verified=Exit.DAMAGED)


def test_clickhouse_is_collected_also_with_a_hint_that_lags_and_short_lengths(gleaner, unpack):
    """One test, since the archive has one location."""
    assert_is_collected(gleaner, unpack("clickhouse"))

    (lake := unpack("clickhouse")).store.objects.write(HINT, b"2")
    assert_is_collected(gleaner, lake)

    by_hand.misstate_lengths(lake := unpack("clickhouse"), lambda length: length // 2)
    assert_is_collected(gleaner, lake)


def test_a_hint_that_is_a_path_names_the_newest_file_as_one(gleaner, unpack):
    lake = unpack("clickhouse-hint-is-a-path")
    before = lake.store.objects.read(HINT)
    assert_is_collected(gleaner, lake)
    assert b"/" in before
    assert lake.store.objects.read(HINT) == before.replace(b"v4.", b"v5.") != before


def test_numbered_files_with_no_hint_are_collected_once_the_user_says_hadoop(gleaner, unpack):
    lake = unpack("clickhouse-no-hint")
    before = lake.store.objects.sizes()
    refused = gleaner.collect(lake.store, *AT_ONCE, expect=Exit.USAGE).ledger
    assert "--catalog hadoop" in refused.reason
    assert lake.store.objects.sizes() == before

    assert_is_collected(gleaner, lake, "--catalog", "hadoop")
    assert HINT not in lake.store.keys


def test_saying_hadoop_does_not_make_a_catalogs_table_one(gleaner, lake):
    lake.churned()
    store, before = lake.store.with_variables(GLEANER_CATALOG="hadoop"), lake.store.objects.sizes()
    assert "a catalog's" in gleaner.collect(store, *AT_ONCE, expect=Exit.USAGE).ledger.reason
    assert "--table" in gleaner.refusal(store, "--catalog-namespace", "db")
    assert lake.store.objects.sizes() == before


def test_kafka_connect_still_reaches_its_last_commit_from_the_head(gleaner, unpack):
    lake = unpack("kafka-connect-offsets")
    with lake.editing() as metadata:
        shift = int(time.time() * 1000) - 3_600_000 - metadata["last-updated-ms"]
        metadata["last-updated-ms"] += shift
        for entry in metadata["snapshots"] + metadata["snapshot-log"] + metadata["metadata-log"]:
            entry["timestamp-ms"] += shift
    before = lake.head()
    for _ in range(2):
        gleaner.collect(lake.store, *AT_ONCE)
    assert (lake.metadata()["snapshots"], lake.head()) == (metadata["snapshots"][1:], before)


@pytest.mark.parametrize("kind", ["hadoop"])
class TestImitated:
    def test_a_bigquery_export_is_left_alone(self, gleaner, lake):
        lake.churned(properties={"bigquery-table-id": "p.d.t"})
        lake.store.objects.write("db/t/data/written-since-the-export.parquet", b"PAR1")
        before = lake.store.objects.sizes()
        assert "BigQuery" in gleaner.collect(lake.store, *AT_ONCE).ledger.reason
        assert lake.store.objects.sizes() == before

    def test_flink_jobs_that_have_finished_keep_nothing(self, gleaner, lake):
        table, end = lake.create(), {"flink.max-committed-checkpoint-id": str(2**63 - 1)}
        for job in range(4):
            ids = {"flink.job-id": f"job{job}", "flink.operator-id": f"sink{job // 2}"}
            append(table, job, snapshot_properties=ids | end)
        assert_is_collected(gleaner, lake)

    @pytest.mark.parametrize(
        ("live", "dead"),
        [
            ("2b44-7ba1_19_data.0.parq", "3549-141d_50_data.0.parq"),
            ("00000-1.parquet", "delete-ca41-632c_11_data.0.parq"),
            ("part-0.pq", "other.pq"),
            ("000000_0", "000007_1"),
        ],
        ids=["impala", "impala-compacted-by-spark", "another-extension", "hive"],
    )
    def test_an_orphan_that_is_named_as_live_files_are_goes(self, gleaner, lake, live, dead):
        folder = lake.store.path / "db/t/data"
        lake.create().add_files([by_hand.write_parquet(folder / live, rows(1))])
        others = {"README", "notes.txt", f"_{dead}", f"{dead}.bak"}
        for name in (dead, *others):
            by_hand.write_parquet(folder / name, rows(2))

        assert not gleaner.collect(lake.store).keys
        assert gleaner.collect(lake.store.later(timedelta(days=4))).keys == {f"db/t/data/{dead}"}
        assert list(contents(lake.load()).values()) == [[1]]

    def test_the_statistics_of_the_head_stay(self, gleaner, lake):
        statistics = by_hand.add_statistics(lake, lake.churned().current_snapshot().snapshot_id)
        assert_is_collected(gleaner, lake)
        assert statistics <= lake.store.keys
