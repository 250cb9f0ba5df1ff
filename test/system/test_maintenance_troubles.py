"""Where stock's maintenance fails on a table, the rest is done, and the step's note says so."""

import pytest

from harness import literal, rows, value

pytestmark = [pytest.mark.catalogs("duckdb"), pytest.mark.one_thread]
everywhere = pytest.mark.catalogs("duckdb", "sqlite", "postgres")


def maintain(db):
    """The notes, by step."""
    return {row[0]: row[4] for row in rows(db, "CALL lakefront_maintain('lake')") if row[4]}


def files(db, table):
    return [path for (path,) in rows(db, "SELECT data_file FROM lakefront_list_files('lake', ?)", table)]


@pytest.mark.catalogs("duckdb", "postgres")
def test_a_partition_with_an_added_file_is_merged_like_the_others(lake):
    db, outside = lake.open(flusher=False), lake.folder / "outside"
    rows(db, f"COPY (SELECT 1 AS v, 'a' AS p) TO {literal(outside)} (FORMAT PARQUET, PARTITION_BY (p))")
    rows(db, "CREATE TABLE lake.t (v INT, p VARCHAR); ALTER TABLE lake.t SET PARTITIONED BY (p)")
    rows(db, f"CALL ducklake_add_data_files('lake', 't', {literal(outside / '*/*.parquet')})")
    for _ in range(2):
        rows(db, "CALL lakefront_insert('lake', 't', [{v: 2, p: 'a'}, {v: 3, p: 'b'}]); CALL lakefront_flush('lake')")
    assert maintain(db) == {}
    assert len(files(db, "t")) == 2
    assert rows(db, "SELECT p, sum(v) FROM lake.t GROUP BY p ORDER BY p") == [("a", 5), ("b", 6)]
    assert len(list(outside.rglob("*.parquet"))) == 1


def test_a_damaged_table_keeps_no_other_from_its_maintenance(lake):
    db = lake.open(flusher=False, inlining_row_limit=10)
    for table in ["bad", "good"]:
        rows(db, f"CREATE TABLE lake.{table} AS FROM range(50); INSERT INTO lake.{table} FROM range(50)")
        rows(db, f"INSERT INTO lake.{table} VALUES (-1)")
    rows(db, "SET enable_external_file_cache = false")
    min(lake.parquet_files()).write_bytes(b"spoilt")
    notes = maintain(db)
    assert list(notes) == ["merge"]
    assert "bad failed" in notes["merge"]
    assert "good" not in notes["merge"].split("failed")[0]
    assert len(files(db, "good")) == 1
    assert value(db, "SELECT sum(inlined_rows) FROM lakefront_tables('lake')") == 0


@everywhere
@pytest.mark.parametrize(
    "layout",
    [
        "PARTITIONED BY (bucket(4, u))",
        "PARTITIONED BY (bucket(4, d))",
        "PARTITIONED BY (year(d))",
        "SORTED BY (n)",
    ],
)
def test_inlined_rows_that_were_deleted_stay_deleted(lake, layout):
    db = lake.open(flusher=False, inlining_row_limit=10)
    rows(db, f"CREATE TABLE lake.t (n UBIGINT, u UUID, d DATE); ALTER TABLE lake.t SET {layout}")
    rows(db, "INSERT INTO lake.t SELECT i, md5(i::VARCHAR), DATE '2020-12-20' + i::INT FROM range(6, 14) r(i)")
    rows(db, "DELETE FROM lake.t WHERE n IN (7, 12)")
    assert "failed" not in str(maintain(db))
    assert rows(db, "SELECT list(n ORDER BY n) FROM lake.t") == [([6, 8, 9, 10, 11, 13],)]
    assert value(db, "SELECT inlined_rows FROM lakefront_tables('lake')") == 0
    assert rows(db, "FROM lakefront_verify('lake')") == []


def test_inlined_rows_are_moved_although_the_table_is_sorted_by_a_later_column(lake):
    db = lake.open(flusher=False, inlining_row_limit=10)
    rows(db, "CREATE TABLE lake.t AS SELECT 1 AS a; ALTER TABLE lake.t ADD b INT; ALTER TABLE lake.t SET SORTED BY (b)")
    assert "failed" not in str(maintain(db))
    assert (len(files(db, "t")), rows(db, "FROM lake.t")) == (1, [(1, None)])


def test_maintenance_leaves_a_table_as_stock_reads_it_rightly(lake):
    db = lake.open(flusher=False, inlining_row_limit=10)
    rows(db, "CREATE TABLE lake.t AS SELECT i::INT AS id, i::INT AS v FROM range(50) r(i)")
    rows(db, "INSERT INTO lake.t VALUES (50, 50)")
    rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (bucket(4, id)); ALTER TABLE lake.t ALTER v TYPE DOUBLE")
    assert maintain(db) == {}
    assert rows(db, "SELECT count(*) FROM lake.t WHERE id IN (49, 50) AND v > 48.5") == [(2,)]
    snapshot = value(db, "FROM lake.current_snapshot()")
    assert (maintain(db), value(db, "FROM lake.current_snapshot()")) == ({}, snapshot)
