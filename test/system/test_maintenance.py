"""Maintenance beside other processes, other lakes, and time."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import duckdb
import pytest

from harness import Lake, rows, status, value, wait_until

AT_ONCE = "retention => '0 seconds', wal_retention => '0 seconds', grace => '0 seconds'"
SHARED = pytest.mark.catalogs("sqlite", "postgres")


def maintain(db, options=AT_ONCE):
    """Each step's count and note."""
    return {row[0]: (row[1], row[4]) for row in rows(db, f"CALL lakefront_maintain('lake', {options})")}


def two_files(db):
    rows(db, "CREATE TABLE lake.t AS FROM range(20_000) r(id); INSERT INTO lake.t FROM range(20_000, 40_000)")


@pytest.mark.catalogs("sqlite")
def test_the_tick_runs_and_its_schedule_outlives_a_process(lake):
    db = lake.open(maintain_interval="1 second")
    rows(db, "CREATE TABLE lake.t AS SELECT 1 id")
    wait_until(lambda: value(db, "SELECT file_count FROM lakefront_tables('lake')"), "the inlined row to be flushed")
    snapshot, first = value(db, "FROM lake.current_snapshot()"), wait_until(lambda: status(db)["last_maintained_at"])
    wait_until(lambda: status(db)["last_maintained_at"] > first, "another tick")
    assert (value(db, "FROM lake.current_snapshot()"), status(db)["last_error"]) == (snapshot, None)
    rows(db, "CALL lakefront_close('lake')")

    lake.wal("UPDATE control SET last_maintained_at = 1000000")
    db = lake.open()
    wait_until(lambda: status(db)["last_maintained_at"] > first, "the overdue tick")


@pytest.mark.catalogs("duckdb", "postgres")
def test_small_files_are_merged_before_the_tick(lake):
    db = lake.open()
    rows(db, "CREATE TABLE lake.plain (id INT); CREATE TABLE lake.keyed (id INT, v INT)")
    rows(db, "CALL lakefront_set_key('lake', 'keyed', ['id'])")
    for n in range(9):
        batch = f"{{plain: {{insert: [{{id: {n}}}]}}, keyed: {{upsert: [{{id: {n}, v: 0}}, {{id: -1, v: {n}}}]}}}}"
        rows(db, f"CALL lakefront_write('lake', {batch}); CALL lakefront_flush('lake')")
    wait_until(lambda: value(db, "SELECT max(file_count) FROM lakefront_tables('lake')") < 8, "the merges")
    assert rows(db, "SELECT count(*), sum(v), (SELECT sum(id) FROM lake.plain) FROM lake.keyed") == [(10, 8, 36)]
    assert (status(db)["last_maintained_at"], status(db)["last_error"]) == (None, None)


@pytest.mark.catalogs("duckdb")
def test_old_watermarks_go_although_their_snapshots_stay(lake):
    db = lake.open(write_path="lake", maintain_interval="0 seconds")
    rows(db, "CREATE TABLE lake.t (id INT)")
    metadata = "__ducklake_metadata_lake"
    store = value(
        db,
        f"""SELECT i.table_name FROM {metadata}.ducklake_inlined_data_tables i
            JOIN {metadata}.ducklake_table t USING (table_id) WHERE t.table_name = 'watermark'""",
    )
    # What 1,000 flushes leave behind.
    rows(
        db,
        f"""INSERT INTO {metadata}.ducklake_snapshot SELECT s.* REPLACE (range AS snapshot_id)
                FROM (FROM {metadata}.ducklake_snapshot ORDER BY 1 DESC LIMIT 1) s, range(10, 1011);
            INSERT INTO {metadata}.{store} SELECT 0, range, range + 1, 0 FROM range(10, 1010)""",
    )
    wait_until(lambda: value(db, f"SELECT count(*) FROM {metadata}.{store}") <= 257, "the purge")
    assert rows(db, "FROM lake._lakefront.watermark") == [(0,)]


@SHARED
def test_flushing_an_altered_table_breaks_no_other_process(lake):
    db, stock = lake.open(flusher=False), lake.child(lakefront=False)
    rows(stock, lake.attach_sql())
    for table in "tu":
        rows(db, f"CREATE TABLE lake.{table} (v INT); INSERT INTO lake.{table} SELECT 1 WHERE '{table}' = 't'")
        rows(db, f"ALTER TABLE lake.{table} ADD COLUMN note VARCHAR; INSERT INTO lake.{table} VALUES (2, 'x')")
    total = "SELECT sum(v) FROM (FROM lake.t UNION ALL FROM lake.u)"
    live = total.replace("lake.", "lake_live.")
    rows(db, "CALL lakefront_flush('lake')")
    assert value(stock, total) == value(db, total) == value(db, live) == 5
    # An open reader holds the locks that a DROP would wait for.
    rows(stock, f"BEGIN; {total}")
    assert maintain(db)["flush_inlined"] == (3, None)
    rows(stock, "COMMIT")
    assert value(stock, total) == value(db, total) == value(db, live) == 5
    rows(stock, "INSERT INTO lake.t VALUES (4, 'y'); CALL ducklake_flush_inlined_data('lake')")
    assert value(db, live) == 9


@pytest.mark.catalogs("postgres")
@pytest.mark.parametrize("failpoints", [None, "merge.after_commit=return(kill)"])
def test_a_small_delete_that_a_merge_overtakes_conflicts(lake, failpoints):
    merger, stock = lake.spawn(flusher=False, failpoints=failpoints), lake.stock()
    two_files(merger)
    rows(stock, "BEGIN; DELETE FROM lake.t WHERE id = 42")
    if failpoints:
        merger.start(rows, "CALL lakefront_maintain('lake')")
        merger.wait()
    else:
        assert maintain(merger, "grace => '1 day'")["merge"] == (2, None)
    with pytest.raises(duckdb.Error, match="conflict"):
        rows(stock, "COMMIT")

    # The next run clears up, and an overtaken delete passes again.
    other = lake.open(flusher=False)
    maintain(other)
    rows(stock, "BEGIN; DELETE FROM lake.t WHERE id = 42")
    rows(other, "CREATE TABLE lake.u (id INT)")
    rows(stock, "COMMIT")
    assert value(other, "SELECT count(id) FROM lake_live.t") == 39_999


@pytest.mark.catalogs("postgres")
@pytest.mark.parametrize("step", ["merge", "rewrite", "flush_inlined"])
def test_a_small_delete_just_before_maintenance_commits_stays_deleted(lake, step):
    db, stock = lake.spawn(flusher=False, failpoints=f"{step}.before_commit=1*return(stop)"), lake.stock()
    two_files(db)
    deleted = {"merge": 0, "rewrite": 15_000, "flush_inlined": 3}[step]
    rows(db, f"DELETE FROM lake.t WHERE id < {deleted}")
    db.start(rows, "CALL lakefront_maintain('lake')")
    db.wait_frozen()
    rows(stock, "DELETE FROM lake.t WHERE id = 16000")
    db.thaw()
    db.result()
    rows(stock, "DELETE FROM lake.t WHERE id = 17000")
    assert rows(stock, "SELECT count(id), count(*) FILTER (id IN (16000, 17000)) FROM lake.t") == [
        (39_998 - deleted, 0)
    ]
    assert rows(db, "FROM lakefront_verify('lake')") == []


@pytest.mark.catalogs("postgres")
def test_a_merge_lets_an_open_insert_commit(lake):
    db, stock = lake.open(flusher=False), lake.stock()
    two_files(db)
    rows(stock, "BEGIN; INSERT INTO lake.t FROM range(100)")
    assert maintain(db, "grace => '1 day'")["merge"] == (2, None)
    rows(stock, "COMMIT")
    assert value(db, "SELECT count(id) FROM lake.t") == 40_100


@SHARED
def test_a_frozen_flush_keeps_its_snapshots_and_its_files(lake):
    frozen = lake.spawn(flusher=False, failpoints="flush.before_commit=1*return(stop)")
    rows(frozen, "CREATE TABLE lake.t (id INT); CALL lakefront_insert('lake', 't', {id: 1})")
    base = value(frozen, "FROM lake.current_snapshot()")
    frozen.start(rows, "CALL lakefront_flush('lake')")
    frozen.wait_frozen()
    [uncommitted] = lake.parquet_files()

    db = lake.open(flusher=False)
    done = maintain(db)
    assert "spared for an open commit" in done["expire"][1]
    assert "a commit is under way" in done["orphans"][1]
    assert uncommitted.exists()
    rows(db, "CREATE TABLE lake.u (id INT)")
    # So does a process that has the lake only attached.
    attached = lake.child()
    rows(attached, lake.attach_sql())
    assert rows(attached, "CALL lakefront_expire_snapshots('lake', older_than => now())") == []
    assert value(db, "SELECT min(snapshot_id) FROM lake.snapshots()") == base
    frozen.thaw()
    frozen.result()
    assert rows(db, "FROM lake.t") == [(1,)]


@pytest.mark.catalogs("sqlite")
def test_a_consumer_keeps_its_snapshots(lake):
    db = lake.open(flusher=False)
    two_files(db)
    rows(db, "CALL lakefront_subscribe('lake', 'c', 't', source => 'lake'); DELETE FROM lake.t WHERE id < 30000")
    assert "spared for a consumer" in maintain(db)["expire"][1]
    assert rows(db, "SELECT change_type, count(*) FROM lakefront_poll('lake', 'c') GROUP BY 1") == [("delete", 30_000)]


@SHARED
@pytest.mark.parametrize(
    "tidy", ["lakefront_maintain('lake')", "ducklake_rewrite_data_files('lake', delete_threshold => 0.1)"]
)
def test_a_rewrite_gives_an_open_live_read_no_wrong_rows(lake, tidy):
    db, other = lake.open(flusher=False, inlining_row_limit=0), lake.spawn(flusher=False, inlining_row_limit=0)
    rows(db, "CREATE TABLE lake.t AS FROM (VALUES (1), (2)) v(x); INSERT INTO lake.t VALUES (1000), (NULL), (3)")
    rows(db, "CALL lakefront_flush('lake'); BEGIN; FROM lake_live._lakefront.position")
    rows(other, f"DELETE FROM lake.t WHERE x IS NULL OR x = 1000; CALL {tidy}")
    assert rows(db.cursor(), "FROM lake_live.t WHERE x = 1000") == []
    query = "FROM lake_live.t WHERE x IS NULL OR x = 1000 ORDER BY x"
    if tidy.startswith("lakefront"):
        assert rows(db, query) == [(1000,), (None,)]
    else:
        with pytest.raises(duckdb.Error, match="too old"):
            rows(db, query)


def plant_orphan(lake, folder="main/t"):
    orphan = lake.folder / lake.data_path / folder / "ducklake-00000000-0000-7000-8000-000000000000.parquet"
    orphan.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(lake.parquet_files()[0], orphan)
    os.utime(orphan, (0, 0))
    return orphan


@pytest.mark.catalogs("duckdb")
@pytest.mark.parametrize("path", ["", "inner/", "../link/"])
def test_lakes_with_one_data_path_survive_each_other(lake, tmp_path, path):
    db = lake.open(flusher=False)
    (lake.folder / "link").symlink_to(lake.data_path)
    with Lake("duckdb", tmp_path / "other") as neighbour:
        other = neighbour.open(data_path=lake.data_path + path, flusher=False)
        for side in db, other:
            two_files(side)
        for side in db, other:
            assert "another lake shares the data path" in maintain(side)["orphans"][1]
        assert [value(side, "SELECT count(id) FROM lake.t") for side in (db, other)] == [40_000] * 2


@pytest.mark.catalogs("postgres")
def test_stock_neighbours_are_noticed(lake, tmp_path):
    db = lake.open(flusher=False)
    two_files(db)
    orphan = plant_orphan(lake)
    assert maintain(db, "grace => '1 day'")["orphans"] == (1, None)
    assert not orphan.exists()

    with Lake("duckdb", tmp_path / "other") as neighbour:
        two_files(neighbour.stock(data_path=f"{lake.data_path}inner/"))
        assert "is of no table of this one" in maintain(db)["orphans"][1]
    two_files(lake.stock(metadata_schema="other", meta_schema="other"))
    assert "namespace other uses" in maintain(db)["orphans"][1]
    assert len(lake.parquet_files()) == 5


@pytest.mark.catalogs("duckdb")
def test_a_copy_of_a_catalog_leaves_the_files_of_the_original(lake):
    db = lake.open(flusher=False)
    two_files(db)
    rows(db, "CALL lakefront_close('lake')")
    copy = lake.open(catalog=shutil.copy(lake.catalog_file, lake.folder / "copy.ducklake"), flusher=False)
    count, note = maintain(copy)["cleanup"]
    assert (count, note.startswith("skipped: a copy of this catalog")) == (0, True)
    assert value(lake.stock(), "SELECT count(id) FROM lake.t") == 40_000
    Path(note.split(" remove ")[1]).unlink()
    assert maintain(copy)["cleanup"] == (2, None)


@pytest.mark.catalogs("duckdb")
def test_files_may_vanish_while_the_data_path_is_listed(lake):
    db = lake.open(flusher=False)
    two_files(db)
    others = [Path(lake.data_path) / f"{n}.tmp" for n in range(2000)]
    for file in others:
        file.touch()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(maintain, db)
        while others and not wait([run], timeout=0.001).done:
            others.pop().unlink()
    assert run.result()["cleanup"] == (2, None)
