"""Cleanup and the orphan sweep go through a data path of any size, and delete only what nobody uses."""

from pathlib import Path

import duckdb
import pytest
from test_costs import peak_mebibytes
from test_maintenance import maintain, plant_orphan, two_files

from harness import rows, value

SIZES = "SELECT step, count, bytes FROM lakefront_maintain('lake', grace => '0 seconds') WHERE step IN {}"
REFUSED = "KEY_ID 'nobody', SECRET 'wrong', ENDPOINT '{}', URL_STYLE 'path', USE_SSL false"


@pytest.mark.catalogs("duckdb")
def test_memory_does_not_follow_the_number_of_files(lake):
    """A few tables that flush all day leave as many waiting for their `grace` to end."""
    child = lake.spawn(flusher=False)
    two_files(child)
    maintain(child)
    for n in range(50_000):
        Path(f"{lake.data_path}main/t/ducklake-{n}.parquet").touch()
    rows(
        child,
        """INSERT INTO __ducklake_metadata_lake.ducklake_files_scheduled_for_deletion
           SELECT 1000 + range, 'main/t/ducklake-' || range || '.parquet', true,
                  now() - to_days((range < 9)::INTEGER * 2)
           FROM range(50_000)""",
    )
    orphan, before = plant_orphan(lake), peak_mebibytes(child)
    done = maintain(child, "grace => '1 day'")
    assert (done["cleanup"], done["orphans"], orphan.exists()) == ((9, None), (1, None), False)
    assert peak_mebibytes(child) - before < 40


@pytest.mark.catalogs("duckdb", "sqlite", "postgres")
def test_orphans_go_whatever_their_names_and_what_is_scheduled_stays(lake):
    db = lake.open(flusher=False)
    two_files(db)
    maintain(db, "grace => '1 day'")
    needed, model = set(lake.parquet_files()), plant_orphan(lake)
    for name in ["it's", "a\\b", "{DATA_PATH}", "{ducklake_table}", "[*]?", "é", *range(1000)]:
        model.with_name(f"{name}.parquet").hardlink_to(model)
    assert maintain(db, "grace => '1 day'")["orphans"] == (1007, None)
    assert set(lake.parquet_files()) == needed
    assert maintain(db)["cleanup"] == (2, None)


@pytest.mark.catalogs("duckdb")
def test_a_data_path_is_no_pattern_and_its_links_are_not_followed(lake):
    db = lake.open(data_path=f"{lake.folder}/data[1]/", flusher=False)
    two_files(db)
    own, neighbours = lake.folder / "data[1]/old.parquet", lake.folder / "data1/old.parquet"
    neighbours.parent.mkdir()
    for file in own, neighbours:
        file.touch()
    (lake.folder / "data[1]/link").symlink_to(neighbours.parent)
    assert maintain(db)["orphans"] == (1, None)
    assert (own.exists(), neighbours.exists(), value(db, "SELECT count(id) FROM lake.t")) == (False, True, 40_000)


@pytest.mark.catalogs("duckdb")
@pytest.mark.parametrize("memory", [20_000, 1_000], ids=["a few parts", "the most parts"])
def test_an_object_store_is_listed_in_parts(lake, s3, memory):
    bucket = s3.bucket()
    db = lake.open(data_path=f"{bucket}/data/", s3=s3.option(), flusher=False, max_pending_bytes=memory)
    rows(db, "CREATE TABLE lake.t (id BIGINT);" + "INSERT INTO lake.t FROM range(20_000);" * 20)
    merged = value(db, f"SELECT sum(size) FROM read_blob('{bucket}/data/main/t/*')")
    names = [f"ducklake-{digit * 12}{kind}.parquet" for digit in "0123456789abcdefZ" for kind in ("", "-delete")]
    for name in names:
        rows(db, f"COPY (SELECT 'x'::BLOB) TO '{bucket}/data/main/t/{name}' (FORMAT blob)")
    assert rows(db, SIZES.format(("cleanup", "orphans"))) == [("cleanup", 20, merged), ("orphans", 34, 34)]
    assert value(db, f"SELECT count(*) FROM glob('{bucket}/data/**/*.parquet')") == 1
    assert value(db, "SELECT count(id) FROM lake.t") == 400_000


@pytest.mark.catalogs("duckdb")
def test_an_orphan_that_cannot_be_deleted_holds_up_nothing_else(lake, s3):
    bucket = s3.bucket()
    db = lake.open(data_path=f"{bucket}/data/", s3=s3.option(), flusher=False)
    two_files(db)
    rows(db, f"COPY (SELECT 1) TO '{bucket}/data/stuck/orphan.parquet'")
    rows(db, f"CREATE SECRET stuck (TYPE s3, SCOPE '{bucket}/data/stuck/', {REFUSED.format(s3.option()['endpoint'])})")
    with pytest.raises(duckdb.Error, match="step orphans"):
        maintain(db)
    assert rows(db, "FROM ducklake_cleanup_old_files('lake', cleanup_all => true)") == []


@pytest.mark.catalogs("duckdb", "sqlite", "postgres")
def test_a_sweep_that_dies_leaves_no_order_to_delete(lake):
    child = lake.spawn(failpoints="orphans.after_schedule=return(stop)", flusher=False)
    two_files(child)
    orphan = plant_orphan(lake)
    child.start(maintain, "grace => '1 day'")
    child.wait_frozen()
    child.kill()
    (Path(lake.data_path) / ".lakefront-lake-other").touch()
    assert maintain(lake.open(flusher=False))["cleanup"] == (2, None)
    assert orphan.exists()


@pytest.mark.catalogs("postgres")
def test_an_orphan_that_joins_a_table_during_the_sweep_stays(lake):
    child = lake.spawn(failpoints="orphans.before_schedule=return(stop)", flusher=False)
    two_files(child)
    orphan, stock = plant_orphan(lake), lake.stock()
    child.start(maintain, "grace => '1 day'")
    child.wait_frozen()
    rows(stock, f"CALL ducklake_add_data_files('lake', 't', '{orphan}')")
    child.thaw()
    child.result()
    assert value(stock, "SELECT count(id) FROM lake.t") == 60_000


@pytest.mark.catalogs("postgres")
def test_a_file_that_another_namespace_has_added_outlives_its_own_table(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t AS FROM range(20_000) r(id)")
    [file] = lake.parquet_files()
    other = lake.stock(metadata_schema="other", meta_schema="other", data_path=f"{lake.folder}/other/")
    rows(other, f"CREATE TABLE lake.t (id BIGINT); CALL ducklake_add_data_files('lake', 't', '{file}')")
    rows(db, "DELETE FROM lake.t")
    assert [maintain(db)["orphans"] for _ in range(2)] == [(0, None)] * 2
    assert value(other, "SELECT count(id) FROM lake.t") == 20_000
    rows(other, "DROP TABLE lake.t; CALL ducklake_expire_snapshots('lake', older_than => now())")
    assert maintain(db)["orphans"] == (1, None)
