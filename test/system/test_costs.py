"""What a flush costs follows the change: its memory, its listings, its bytes and its connections."""

import itertools
import time
from pathlib import Path

import pytest
from workloads import NEVER, flush

from harness import rows, status, value, wait_until

pytestmark = [pytest.mark.catalogs("duckdb"), pytest.mark.one_thread]

KEY = "CALL lakefront_set_key('lake', 't', ['id'])"
WIDE = f"CREATE TABLE lake.t (id BIGINT, {', '.join(f'c{n} BIGINT' for n in range(400))}); {KEY}"
MEBIBYTE = "SELECT lakefront_insert('lake', 't', list({text: repeat('x', 1024)})) FROM range(1024)"


def peak_mebibytes(child):
    lines = Path(f"/proc/{child.process.pid}/status").read_text()
    return int(lines.partition("VmHWM:")[2].split()[0]) >> 10


def test_a_large_backlog_drains_in_bounded_memory(lake):
    writer = lake.spawn(flusher=False)
    rows(writer, "CREATE TABLE lake.t (text VARCHAR)")
    for _ in range(128):
        rows(writer, MEBIBYTE)
    writer.kill()
    flusher = lake.spawn(flusher=False, max_pending_bytes=16 << 20)
    before = peak_mebibytes(flusher)
    assert flush(flusher)[0][1] == 128 * 1024
    assert peak_mebibytes(flusher) - before < 80


def test_a_wide_tables_deletes_count_and_stay_small(lake):
    """They are stored in under 1 MiB. Each column of NULLs would take as much, in each copy."""
    child = lake.spawn(flusher=False, max_pending_bytes=1 << 30)
    rows(child, f"{WIDE}; INSERT INTO lake.t (id) VALUES (1), (-1)")
    before = peak_mebibytes(child)
    rows(child, "SELECT lakefront_delete('lake', 't', list({id: range})) FROM range(100_000)")
    assert status(child)["pending_bytes"] > 400 * 8 * 100_000
    assert rows(child, "SELECT id FROM lake_live.t") == [(-1,)]
    flush(child)
    assert rows(child, "SELECT id FROM lake.t") == [(-1,)]
    assert peak_mebibytes(child) - before < 100


@pytest.mark.parametrize("calls", [1, 6])
def test_a_flush_that_meets_the_memory_limit_takes_less_at_a_time(lake, calls):
    lake.settings |= {"threads": 1, "temp_directory": ""}
    db, each = lake.open(flusher=False), 48_000 // calls
    rows(db, f"CREATE TABLE lake.t (id BIGINT, body VARCHAR); {KEY}")
    for start in range(0, 48_000, each):
        row = "{id: range, body: repeat(md5(range::VARCHAR), 16)}"
        rows(db, f"SELECT lakefront_upsert('lake', 't', list({row})) FROM range({start}, {start + each})")
    rows(db, "SET memory_limit = '40MB'")
    assert flush(db)[0][1] == 48_000
    assert len(lake.parquet_files()) > 1
    assert rows(db, "SELECT count(*), count(DISTINCT id) FROM lake.t") == [(48_000, 48_000)]


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_a_commit_lists_only_the_partitions_that_it_writes_to(lake, write_path):
    db = lake.open(flusher=False, inlining_row_limit=0, write_path=write_path)
    rows(db, f"CREATE TABLE lake.t (id BIGINT, city VARCHAR, day DATE); {KEY}")
    rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (year(day), city, bucket(4, id))")
    rows(db, "INSERT INTO lake.t VALUES (1, 'Oslo', '2020-01-01'), (2, 'Oslo', '2020-01-01')")
    # No listing gets past this.
    loop = lake.parquet_files()[0].parent / "loop"
    loop.symlink_to(loop.parent)
    new = "[{id: 1, city: 'São/Paulo', day: '2020-02-02'}, {id: 3, city: NULL, day: NULL}]"
    rows(db, f"CALL lakefront_upsert('lake', 't', {new})")
    flush(db)
    assert rows(db, "SELECT id, city FROM lake.t ORDER BY id") == [(1, "São/Paulo"), (2, "Oslo"), (3, None)]


def delete_bytes(db):
    return value(db, "SELECT coalesce(sum(delete_file_size_bytes), 0) FROM ducklake_list_files('lake', 't')")


def scatter(db, start, count):
    row = "{id: range * 7919 % 200_000, v: -1}"
    rows(db, f"SELECT lakefront_upsert('lake', 't', list({row})) FROM range({start}, {start + count})")
    flush(db)


def with_a_dear_delete_file(db):
    """An eighth of the rows are replaced, which is well below the quarter at which any file is written anew."""
    rows(db, f"CREATE TABLE lake.t AS SELECT range AS id, 0 AS v FROM range(200_000); {KEY}")
    scatter(db, 0, 25_000)
    assert delete_bytes(db) > 64 << 10


def test_maintenance_rewrites_a_file_whose_deletes_are_dear(lake):
    db = lake.open(flusher=False)
    with_a_dear_delete_file(db)
    rows(db, "CALL lakefront_maintain('lake')")
    assert delete_bytes(db) == 0
    assert rows(db, "SELECT count(*), sum(v) FROM lake.t") == [(200_000, -25_000)]


@pytest.mark.parametrize("encrypted", [False, True])
def test_the_flusher_rewrites_it_once_the_deletes_have_cost_as_much(lake, encrypted):
    db = lake.open(flush_interval=NEVER, encrypted=encrypted)
    rows(db, "LOAD httpfs")
    with_a_dear_delete_file(db)
    scatter(db, 25_000, 1)
    time.sleep(6)
    assert delete_bytes(db) > 64 << 10
    for start in range(25_001, 25_017):
        scatter(db, start, 1)
    wait_until(lambda: delete_bytes(db) < 10_000, "the rewrite")
    assert rows(db, "SELECT count(*), sum(v) FROM lake.t") == [(200_000, -25_017)]


def test_flushes_wait_for_a_slow_rewrite_and_do_not_spoil_it(lake):
    db = lake.spawn(flush_interval=NEVER, failpoints="rewrite.before_sync=sleep(4000)")
    with_a_dear_delete_file(db)
    sent = itertools.count(25_000)
    wait_until(lambda: scatter(db, next(sent), 1) or delete_bytes(db) < 10_000, "the rewrite", timeout=200)
    assert rows(db, "SELECT count(*), -sum(v) FROM lake.t") == [(200_000, next(sent))]


@pytest.mark.parametrize("flush_interval", [None, "5 seconds"])
def test_dear_flushes_come_less_often_unless_the_interval_is_given(lake, flush_interval):
    db = lake.open(flush_interval=flush_interval, maintain_interval="0 seconds")
    rows(db, f"CREATE TABLE lake.t AS SELECT range AS id FROM range(600_000); {KEY}")
    rows(db, "DELETE FROM lake.t WHERE id % 2 = 0; CALL lakefront_delete('lake', 't', {id: 1})")
    flush(db)
    assert delete_bytes(db) > 1 << 20
    rows(db, "CALL lakefront_delete('lake', 't', {id: 3})")
    if flush_interval:
        wait_until(lambda: status(db)["pending_rows"] == 0, "the flush", timeout=30)
    else:
        time.sleep(7)
        assert status(db)["pending_rows"] == 1


@pytest.mark.catalogs("postgres")
def test_lakes_of_one_database_share_their_second_connection(lake):
    db, names = lake.connect(), ["a", "b", "c"]
    for name in names:
        rows(db, lake.open_sql(name, namespace=name, data_path=f"{lake.data_path}{name}/", flusher=False))
        rows(db, f"CREATE TABLE {name}.t (n INTEGER); CALL lakefront_insert('{name}', 't', {{n: 1}})")
        assert rows(db, f"FROM {name}_live.t") == [(1,)]
    ours = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'lakefront'"
    assert lake.wal(ours) == [(4,)]
    rows(db, "CALL lakefront_close('a'); CALL lakefront_close('b')")
    assert rows(db, "SELECT row_count FROM lakefront_flush('c')") == [(1,)]
    rows(db, "CALL lakefront_close('c')")
    wait_until(lambda: lake.wal(ours) == [(0,)], "the connections to end")


def test_expiry_frees_the_statistics_that_flushes_have_cached(lake):
    db = lake.open(flusher=False)
    rows(db, f"CREATE TABLE lake.t (id BIGINT); {KEY}")

    def cached_after(flushes):
        rows(db, "CALL lakefront_upsert('lake', 't', {id: 1}); CALL lakefront_flush('lake');" * flushes)
        rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds')")
        return value(db, "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'OBJECT_CACHE'")

    _, settled, later = map(cached_after, (2, 2, 10))
    assert 0 < later <= settled
