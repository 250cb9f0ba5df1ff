"""Feeds between processes: long polls, shared cursors, and what a consumer holds back."""

import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from harness import rows, value, wait_until

SHARED = pytest.mark.catalogs("sqlite", "postgres")
POSITION = {"wal": "lsn", "lake": "snapshot_id"}
CLEAN_UP = "CALL lakefront_maintain('lake', retention => '0 seconds', wal_retention => '0 seconds')"


def open_with_table(lake, **options):
    db = lake.open(**{"flusher": False, **options})
    rows(db, "CREATE TABLE lake.t (id INTEGER)")
    return db


def insert_and_flush(db, *ids):
    for number in ids:
        rows(db, "CALL lakefront_insert('lake', 't', ?)", {"id": number})
        rows(db, "CALL lakefront_flush('lake')")


def long_poll(db, sql):
    yield "waiting"
    yield rows(db, sql)


def insert_many(db, first, count):
    for number in range(first, first + count):
        rows(db, "CALL lakefront_insert('lake', 't', ?)", {"id": number})


@SHARED
@pytest.mark.parametrize("source", POSITION)
def test_a_long_poll_ends_with_another_process_s_write(lake, source):
    db = open_with_table(lake)
    rows(db, "CREATE TABLE lake.other (id INTEGER)")
    rows(db, "CALL lakefront_subscribe('lake', 'c', 't', source => ?)", source)
    reader = lake.spawn(flusher=False)
    reader.start(long_poll, "SELECT id FROM lakefront_poll('lake', 'c', wait => '10 minutes')")
    wait_until(lambda: reader.yielded, "the poll to begin")
    rows(db, "CALL lakefront_insert('lake', 'other', {id: 0}); CALL lakefront_flush('lake')")
    insert_and_flush(db, 1)
    reader.result()
    assert reader.yielded[-1] == [(1,)]
    # Its cursor outlives it, and is everyone's.
    reader.kill()
    [(position, number)] = rows(db, f"SELECT {POSITION[source]}, id FROM lakefront_poll('lake', 'c')")
    rows(db, "CALL lakefront_ack('lake', 'c', ?)", position)
    assert (number, rows(db, "FROM lakefront_poll('lake', 'c')")) == (1, [])


@pytest.mark.catalogs("sqlite")
def test_closing_the_lake_ends_a_long_poll(lake):
    db = open_with_table(lake)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(rows, db.cursor(), "FROM lakefront_wal('lake', 't', wait => '2 minutes')")
        time.sleep(0.3)
        rows(db, "CALL lakefront_close('lake')")
        with pytest.raises(duckdb.Error, match=r"closed|no lake named"):
            waiting.result(60)


@SHARED
def test_a_consumer_misses_nothing_of_rival_writers(lake):
    db = open_with_table(lake, flusher=True, flush_interval="200 milliseconds")
    rows(db, "CALL lakefront_subscribe('lake', 'c', 't', source => 'wal')")
    writers = [lake.spawn(flusher=False) for _ in range(3)]
    for index, writer in enumerate(writers):
        writer.start(insert_many, 200 * index, 200)
    seen = []
    while len(seen) < 600:
        batch = rows(db, "SELECT lsn, id FROM lakefront_poll('lake', 'c', wait => '30 seconds', max_rows => 50)")
        assert 0 < len(batch) <= 50
        rows(db, "CALL lakefront_ack('lake', 'c', ?)", batch[-1][0])
        seen += batch
    assert seen == sorted(seen)
    assert sorted(number for _, number in seen) == list(range(600))


@pytest.mark.catalogs("postgres")
def test_the_feed_waits_for_an_lsn_that_commits_late(lake):
    db = open_with_table(lake)
    insert_many(db, 0, 1)
    append = """
        SELECT answer FROM lakefront.lakefront_control, lakefront.lakefront_wal, lakefront.lakefront_append(
            ARRAY[(SELECT max(schema_version) FROM lakefront.ducklake_snapshot)], ARRAY[epoch],
            '{1}', '{NULL}', '{NULL}', '{NULL}', ARRAY[entry]
        ) WHERE lsn = 1"""
    with lake.server.connect(lake.database) as slow, ThreadPoolExecutor() as threads:
        slow.execute("BEGIN")
        assert slow.execute(append).fetchall() == [(2,)]
        insert_many(db, 1, 1)
        reading = threads.submit(value, db.cursor(), "SELECT list(lsn) FROM lakefront_wal('lake', 't', after => 1)")
        wait_until(lambda: lake.wal("SELECT 1 FROM pg_locks WHERE NOT granted"), "the reader to wait")
        slow.execute("COMMIT")
        assert reading.result(60) == [2, 3]


@SHARED
@pytest.mark.parametrize("source", POSITION)
def test_a_consumer_holds_changes_back_up_to_its_max_lag(lake, source):
    db = open_with_table(lake)
    subscribe = "CALL lakefront_subscribe('lake', 'c', 't', source => ?, max_lag => ?)"
    rows(db, subscribe, source, "1 hour")
    insert_and_flush(db, 1, 2, 3)
    rows(db, CLEAN_UP)
    polled = rows(db, f"SELECT {POSITION[source]}, id FROM lakefront_poll('lake', 'c')")
    assert [number for _, number in polled] == [1, 2, 3]
    rows(db, "CALL lakefront_ack('lake', 'c', ?)", polled[0][0])
    rows(db, CLEAN_UP)
    assert rows(db, "SELECT id FROM lakefront_poll('lake', 'c')") == [(2,), (3,)]
    if source == "wal":
        assert value(db, "SELECT list(id) FROM lakefront_wal('lake', 't')") == [2, 3]
        with pytest.raises(duckdb.Error, match="trimmed"):
            rows(db, "FROM lakefront_wal('lake', 't', after => 0)")

    rows(db, subscribe, source, "1 millisecond")
    rows(db, CLEAN_UP)
    with pytest.raises(duckdb.Error, match=r"consumer 'c'.*are gone\. To start again"):
        rows(db, "FROM lakefront_poll('lake', 'c')")
    assert value(db, "SELECT expired FROM lakefront_consumers('lake')")
    rows(db, "CALL lakefront_unsubscribe('lake', 'c')")
    rows(db, subscribe, source, "1 hour")
    insert_and_flush(db, 4)
    assert rows(db, "SELECT id FROM lakefront_poll('lake', 'c')") == [(4,)]


@pytest.mark.catalogs("sqlite")
def test_a_feed_of_many_pages_comes_whole_and_in_order(lake):
    db = open_with_table(lake)
    rows(db, "ALTER TABLE lake.t ADD filler VARCHAR; CALL lakefront_subscribe('lake', 'c', 't')")
    for first in range(0, 300_000, 50_000):
        given = f"list({{id: i, filler: repeat('x', 50)}} ORDER BY i)) FROM range({first}, {first + 50_000}) r(i)"
        rows(db, f"SELECT lakefront_insert('lake', 't', {given}; CALL lakefront_flush('lake')")
    for feed in ("lakefront_wal('lake', 't')", "lakefront_poll('lake', 'c')"):
        assert value(db, f"SELECT list(id) = range(300000) FROM {feed}")
