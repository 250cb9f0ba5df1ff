"""Live reads are fresh, and see one prefix of the log."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from workloads import CREATE, NEVER, before_and_after_a_flush, flush, keep_flushing, write, written

from harness import rows, status, value, wait_until

shared_catalogs = pytest.mark.catalogs("sqlite", "postgres")


@shared_catalogs
def test_a_read_sees_what_another_process_just_wrote(lake):
    writer, reader = lake.spawn(flush_interval="30 milliseconds"), lake.open(flusher=False)
    rows(writer, CREATE)
    write(writer, 0)
    wait_until(lambda: rows(reader, "FROM duckdb_views() WHERE view_name = 't'"), "the new table's view")
    for n in range(1, 40):
        write(writer, n)
        assert written(reader) == list(range(n + 1))


@shared_catalogs
def test_a_reader_follows_the_watermark_over_the_snapshots_that_it_missed(lake):
    writer = lake.open(flusher=False)
    rows(writer, CREATE)
    reader = lake.open(flusher=False)
    expire = "CALL lakefront_expire_snapshots('lake', older_than => now())"
    plain = "INSERT INTO lake.t VALUES (1, 0); DELETE FROM lake.t WHERE writer = 1"
    for turn, meanwhile in enumerate(["SELECT 1", plain, f"{plain}; {expire}", "CHECKPOINT lake", "SELECT 1"]):
        for n in (3 * turn, 3 * turn + 1):
            write(writer, n)
            flush(writer)
        rows(writer, meanwhile)
        write(writer, 3 * turn + 2)
        assert written(reader) == list(range(3 * turn + 3)), meanwhile
    rows(writer, "INSERT INTO lake._lakefront.watermark VALUES (1)")
    with pytest.raises(duckdb.Error, match="watermark has 2 rows"):
        written(reader)


@pytest.mark.catalogs("duckdb")
@pytest.mark.parametrize("call", ["insert('lake', 't', {colour: 1})", "set_key('lake', 't', ['colour'])"])
def test_a_refused_call_gives_its_table_a_view_too(lake, call):
    db = lake.open()
    rows(db, CREATE)
    with pytest.raises(duckdb.Error, match="colour"):
        rows(db, f"CALL lakefront_{call}")
    assert written(db) == []


def test_a_reader_counts_every_row_once_while_flushes_commit(lake):
    """Each step appends two rows in one call, and then moves both rows of a keyed table on to its number."""
    db = lake.open(flush_interval=NEVER)
    rows(db, f"{CREATE}; CREATE TABLE lake.pair AS SELECT i AS id, 0 AS step FROM range(2) t(i)")
    rows(db, "CALL lakefront_set_key('lake', 'pair', ['id'])")
    write(db, 0, writer=2)
    done, steps, flushes = threading.Event(), [0], []

    def write_steps(db):
        while not done.wait(0.002):
            step = steps[-1] + 1
            rows(db, "CALL lakefront_insert('lake', 't', ?)", [{"writer": i, "n": step} for i in range(2)])
            rows(db, "CALL lakefront_upsert('lake', 'pair', ?)", [{"id": i, "step": step} for i in range(2)])
            steps.append(step)

    def flush_again(db):
        for row_count in keep_flushing(db):
            flushes.append(row_count)
            if done.is_set():
                return

    read = """SELECT count(*), count(DISTINCT (writer, n)), max(n), (SELECT list(step) FROM lake_live.pair)
              FROM lake_live.t"""
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(job, db.cursor()) for job in (write_steps, flush_again)]
        try:
            reads = 0
            while (reads < 30 or sum(map(bool, flushes)) < 15) and not any(job.done() for job in jobs):
                acknowledged = steps[-1]
                [(count, distinct, step, pair)] = rows(db, read)
                assert count == distinct == 2 * step + 1
                assert pair in ([step] * 2, [step - 1] * 2)
                assert pair[0] >= acknowledged
                reads += 1
        finally:
            done.set()
        for job in jobs:
            job.result()


def test_a_transaction_keeps_its_deletes_when_a_flush_replaces_their_file(lake):
    db = lake.open(flusher=False)
    for table in "t", "u":
        rows(db, f"CREATE TABLE lake.{table} AS FROM range(20_000) r(id)")
        rows(db, f"CALL lakefront_set_key('lake', '{table}', ['id'])")
        rows(db, f"CALL lakefront_delete('lake', '{table}', {{id: 0}}); CALL lakefront_flush('lake')")
    reader = db.cursor()
    lowest = "SELECT min(id) FROM lake_live.t WHERE id % 1 = 0"
    assert value(reader, f"BEGIN; {lowest}") == 1
    rows(db, "CALL lakefront_delete('lake', 't', {id: 1}); CALL lakefront_flush('lake')")
    assert value(reader, lowest) == 1
    assert value(reader, f"COMMIT; {lowest}") == 2


def test_threads_share_a_lake(lake):
    db = lake.open(flush_interval="50 milliseconds")
    rows(db, CREATE)

    def write_some(db, writer):
        return [write(db, n, writer) for n in range(50)]

    with ThreadPoolExecutor(16) as pool:
        lsns = list(pool.map(write_some, [db.cursor() for _ in range(16)], range(16)))
    assert all(own == sorted(own) for own in lsns)
    assert len({lsn for own in lsns for lsn in own}) == 16 * 50
    assert before_and_after_a_flush(db, 15) == list(range(50))
    assert rows(db, "SELECT count(*), count(DISTINCT t) FROM lake.t") == [(800, 800)]


@pytest.mark.catalogs("duckdb", "postgres")
def test_a_long_transaction_keeps_its_rows_or_gets_an_error(lake):
    db = lake.open(flush_interval=NEVER, wal_retention="0 seconds")
    rows(db, f"{CREATE}; CREATE TABLE lake.other (id INTEGER)")
    write(db, 0)
    flush(db)
    write(db, 1)
    rows(db, "CALL lakefront_insert('lake', 'other', {id: 1})")
    pinned, late = db.cursor(), db.cursor()
    rows(pinned, "BEGIN; FROM lake_live.other")
    rows(late, "BEGIN; FROM lake.other")

    for n in range(2, 5):
        write(db, n)
        flush(db)
    wait_until(lambda: lake.wal("SELECT count(*) FROM {wal}") == [(0,)], "the WAL to be trimmed")
    assert written(db) == [0, 1, 2, 3, 4]

    # `late` began in the lake alone, and may see any prefix that holds the writes before it.
    for reader, allowed in ((pinned, [2]), (late, [2, 3, 4, 5])):
        try:
            assert written(reader) in [list(range(count)) for count in allowed]
        except duckdb.Error as error:
            assert "too old" in str(error)  # noqa: PT017
        rows(reader, "ROLLBACK")
        assert written(reader) == [0, 1, 2, 3, 4]


@pytest.mark.catalogs("postgres")
@pytest.mark.parametrize("commits", [True, False], ids=["commits", "aborts"])
def test_an_append_that_is_overtaken_is_not_skipped(lake, commits):
    db, slow, reader, flusher = lake.open(flusher=False), *(lake.spawn(flusher=False) for _ in range(3))
    rows(db, CREATE)
    for child in (slow, reader, flusher):
        rows(child, "CALL lakefront_insert('lake', 't', NULL)")
    # A call of two rows takes its LSN, and then waits at a gate before it can commit.
    lake.wal("""CREATE FUNCTION public.gate() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(42); RETURN NULL; END';
                CREATE TRIGGER gate AFTER INSERT ON {wal} FOR EACH ROW WHEN (NEW.row_count = 2)
                EXECUTE FUNCTION public.gate()""")
    with lake.server.connect(lake.database) as gate:
        gate.execute("SELECT pg_advisory_lock(42)")
        slow.start(rows, "CALL lakefront_insert('lake', 't', [{writer: 0, n: 0}, {writer: 0, n: 1}])")
        [(backend,)] = wait_until(lambda: lake.wal("SELECT pid FROM pg_locks WHERE objid = 42 AND NOT granted"))
        lsn = write(db, 2)
        reader.start(written)
        flusher.start(flush)
        time.sleep(1)
        if not commits:
            gate.execute("SELECT pg_cancel_backend(%s)", [backend])
            with pytest.raises(duckdb.Error):
                slow.result()

    if commits:
        assert slow.result()[0][0] < lsn
    expected = [0, 1, 2] if commits else [2]
    assert reader.result() == expected
    flusher.result()
    assert written(db, "lake") == written(db) == expected
    assert status(db)["flushed_lsn"] == lsn
    assert value(db, "SELECT lsn FROM lake_live._lakefront.position") == lsn
