"""Spark 3.5 with Iceberg 1.12, whose commits to a Hive metastore or a folder are Java's own."""

import shutil

import pytest

from tests.harness.backends import Stores, unique_name
from tests.harness.checksums import has_right_checksum
from tests.harness.gleaner import HEADS_ONLY, OFTEN
from tests.harness.tables import AGES_AGO, EVERYTHING, filled, image_of
from tests.harness.waiting import eventually
from tests.iceberg.engines import start_spark
from tests.iceberg.hive import start_metastore, thrift_uri
from tests.iceberg.test_no_catalog import HINT

pytestmark = pytest.mark.timeout(900)

MERGE_ON_READ = ", ".join(
    f"'write.{kind}.mode' = 'merge-on-read'" for kind in ("delete", "update", "merge")
)


@pytest.fixture(scope="module")
def metastore():
    with start_metastore(2) as metastore:
        yield metastore


@pytest.fixture(scope="module")
def spark(metastore, tmp_path_factory):
    with start_spark(thrift_uri(metastore.port), tmp_path_factory.mktemp("spark")) as spark:
        yield spark


@pytest.fixture
def lake(metastore, servers, tmp_path):
    with metastore.lake(Stores("disk", servers, tmp_path).empty()) as lake:
        yield lake


def create(spark, lake, version):
    spark(f"""CREATE TABLE {lake.name()} (n bigint, k string) USING iceberg PARTITIONED BY (k)
              TBLPROPERTIES ('format-version' = '{version}', {MERGE_ON_READ})""")
    return lake.name()


def values(spark, table):
    return [n for (n,) in spark(f"SELECT n FROM {table} ORDER BY n")]


def files(lake):
    """Without Hadoop's checksums."""
    return {key for key in lake.store.keys if not key.endswith(".crc")}


def metadata_file(metastore, lake):
    return metastore.definition(lake).parameters["metadata_location"]


def test_deletion_vectors_survive_and_spark_writes_again(gleaner, lake, spark, metastore):
    t = create(spark, lake, 3)
    spark(f"INSERT INTO {t} VALUES (1, 'a'), (2, 'a'), (3, 'a')")
    spark(f"DELETE FROM {t} WHERE n = 1")
    spark(f"DELETE FROM {t} WHERE n = 2")

    report = gleaner.collect(lake.store, *EVERYTHING).ledger

    assert report.expired == 2
    assert sum(key.endswith(".puffin") for key in report.keys) == 1
    assert metastore.definition(lake).parameters["snapshot-count"] == "1"
    spark(f"INSERT INTO {t} VALUES (4, 'a')")
    assert spark(f"SELECT n, _row_id FROM {t} ORDER BY n") == [[3, 2], [4, 3]]
    gleaner.verify(lake.store, "--deep")


@pytest.fixture
def hadoop(spark, servers, tmp_path):
    """A store, and the name of its table `db.t` in a Hadoop catalog."""
    store, catalog = Stores("disk", servers, tmp_path).empty(), unique_name().replace("-", "_")
    settings = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "hadoop"}
    for key, value in (settings | {".warehouse": store.url, ".cache-enabled": "false"}).items():
        spark(f"SET `spark.sql.catalog.{catalog}{key}`={value}")
    spark(f"CREATE TABLE {catalog}.db.t (n bigint) USING iceberg")
    return store, f"{catalog}.db.t"


def test_a_hadoop_table_goes_on_from_gleaners_commit(gleaner, spark, hadoop):
    store, t = hadoop
    for n in (1, 2):
        spark(f"INSERT OVERWRITE {t} VALUES ({n})")

    report = gleaner.collect(store, *EVERYTHING).ledger

    assert (report.expired, sum(key.endswith(".parquet") for key in report.keys)) == (1, 1)
    assert store.objects.read(HINT) == b"4"
    # A checksum goes one pass after its file.
    gleaner.collect(store, *EVERYTHING)
    covered = {key.replace("/.", "/")[:-4] for key in store.keys if key.endswith(".crc")}
    assert HINT in covered
    assert all(has_right_checksum(store, key) for key in covered)
    spark(f"INSERT INTO {t} VALUES (3)")
    assert (values(spark, t), store.objects.read(HINT)) == ([2, 3], b"5")


@pytest.mark.engines
@pytest.mark.parametrize("collector", ["gleaner", "spark"])
def test_a_streaming_job_finds_its_last_commit_after_a_crash(
    gleaner, lake, spark, tmp_path, collector
):
    """After Spark's own expiry it does not, and appends its last batch a second time."""
    t, checkpoint = create(spark, lake, 2), lake.store.path / "db/t/checkpoint"
    (source := tmp_path / "source").mkdir()
    (source / "batch.json").write_text('{"n": 1, "k": "a"}')
    spark(f"INSERT INTO {t} VALUES (0, 'a')")
    spark(f"STREAM {source} {t} {checkpoint}")
    # The job has committed to the table, and not yet to its checkpoint.
    shutil.rmtree(checkpoint / "commits")
    spark(f"INSERT INTO {t} VALUES (2, 'a')")
    kept = set(checkpoint.rglob("*"))

    if collector == "gleaner":
        assert gleaner.collect(lake.store, *EVERYTHING).ledger.expired == 1
    else:
        spark(f"CALL system.expire_snapshots('{t}', TIMESTAMP '2999-01-01 00:00:00', 1)")

    assert set(checkpoint.rglob("*")) == kept
    spark(f"STREAM {source} {t} {checkpoint}")
    assert values(spark, t) == ([0, 1, 2] if collector == "gleaner" else [0, 1, 1, 2])


@pytest.mark.engines
def test_spark_appends_to_a_hadoop_table_beside_a_daemon(gleaner, spark, hadoop):
    store, t = hadoop
    spark(f"ALTER TABLE {t} SET TBLPROPERTIES ('commit.retry.num-retries' = '20')")
    daemon = gleaner.serve(store.with_trash(), *HEADS_ONLY, *OFTEN)
    for n in range(20):
        spark(f"INSERT INTO {t} VALUES ({n})")

    def has_one_snapshot():
        return spark(f"SELECT count(*) FROM {t}.snapshots") == [[1]]

    eventually(has_one_snapshot, "the snapshots to expire", within=120)
    daemon.stop()
    assert values(spark, t) == list(range(20))


@pytest.mark.engines
@pytest.mark.parametrize("version", [2, 3])
def test_the_plan_is_what_sparks_own_procedures_remove(gleaner, lake, spark, metastore, version):
    t = create(spark, lake, version)
    for statement in [
        f"INSERT INTO {t} VALUES (1, 'a'), (2, 'a'), (3, 'b c/%'), (4, 'b c/%')",
        f"DELETE FROM {t} WHERE n = 1",
        f"CALL system.compute_table_stats('{t}')",
        f"""MERGE INTO {t} t USING (SELECT explode(array(2, 7)) AS n) s ON t.n = s.n WHEN MATCHED
            THEN UPDATE SET n = 20 WHEN NOT MATCHED THEN INSERT (n, k) VALUES (s.n, 'a')""",
        f"CALL system.rewrite_data_files(table => '{t}', options => map('rewrite-all', 'true'))",
        f"ALTER TABLE {t} CREATE TAG v1",
        f"ALTER TABLE {t} CREATE BRANCH dev",
        f"DELETE FROM {t}.branch_dev WHERE n = 3",
        f"UPDATE {t}.branch_dev SET n = 40 WHERE n = 4",
        f"DELETE FROM {t} WHERE n = 7",
        f"CALL system.rewrite_manifests('{t}')",
        f"CALL system.compute_table_stats('{t}')",
        f"CALL system.compute_partition_stats('{t}')",
    ]:
        spark(statement)
    lake.store.objects.write_all({"db/t/data/k=a/orphan.parquet": b"PAR1"}, AGES_AGO)

    def refs():
        return [values(spark, f"{t} VERSION AS OF '{ref}'") for ref in ("main", "dev", "v1")]

    expected, image, file = refs(), image_of(lake.store), metadata_file(metastore, lake)
    before = files(lake)
    spark(f"CALL system.expire_snapshots('{t}', TIMESTAMP '2999-01-01 00:00:00', 1)")
    spark(f"CALL system.remove_orphan_files('{t}')")
    by_spark, left_by_spark = before - files(lake), spark(f"SELECT snapshot_id FROM {t}.snapshots")
    lake.store.objects.take(lake.store.keys)
    filled(lake.store, image)
    metastore.point(lake, file)

    gleaner.collect(lake.store, *EVERYTHING)

    assert before - files(lake) == by_spark
    assert {key.rpartition(".")[2] for key in by_spark} >= {"parquet", "avro", "stats"}
    assert spark(f"SELECT snapshot_id FROM {t}.snapshots") == left_by_spark
    assert refs() == expected == [[3, 4, 20], [7, 20, 40], [3, 4, 7, 20]]
    spark(f"UPDATE {t} SET n = 30 WHERE n = 3")
    assert values(spark, t) == [4, 20, 30]
    gleaner.verify(lake.store, "--deep")


@pytest.mark.engines
def test_spark_appends_beside_a_daemon(gleaner, lake, spark, metastore):
    t = create(spark, lake, 2)
    spark(f"ALTER TABLE {t} SET TBLPROPERTIES ('commit.retry.num-retries' = '20')")
    daemon = gleaner.serve(lake.store, *HEADS_ONLY, *OFTEN)
    for n in range(20):
        spark(f"INSERT INTO {t} VALUES ({n}, 'a')")

    def has_one_snapshot():
        return metastore.definition(lake).parameters["snapshot-count"] == "1"

    eventually(has_one_snapshot, "the snapshots to expire", within=120)
    daemon.stop()
    assert values(spark, t) == list(range(20))
