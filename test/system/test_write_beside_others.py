"""Writes beside another process's DDL, a pause, and a flusher that has stalled."""

import itertools
import json
import threading

import duckdb
import pytest

from harness import rows, status, value, wait_until

shared_catalogs = pytest.mark.catalogs("sqlite", "postgres")


@shared_catalogs
@pytest.mark.parametrize("path", ["wal", "lake"])
def test_a_write_is_checked_against_ddl_that_has_returned(lake, path):
    db, stock = lake.open(write_path=path, flusher=False), lake.child(lakefront=False)
    rows(stock, lake.attach_sql())
    rows(stock, "CREATE TABLE lake.t (id INTEGER, a TINYINT DEFAULT 0); INSERT INTO lake.t VALUES (0, 0)")
    for ddl, taken, refused in [
        ("ALTER TABLE lake.t ALTER a SET NOT NULL", {"a": 1}, {"a": None}),
        ("ALTER TABLE lake.t ALTER a TYPE INTEGER", {"a": 1000}, {"a": 2**40}),
        ("ALTER TABLE lake.t RENAME a TO b", {"b": 1}, {"a": 1}),
        ("ALTER TABLE lake.t ADD c VARCHAR", {"c": "x"}, {"d": "x"}),
        ("ALTER TABLE lake.t DROP c", {"b": 1}, {"c": "x"}),
        ("CREATE OR REPLACE TABLE lake.t (id INTEGER, z INTEGER)", {"z": 1}, {"b": 1}),
    ]:
        if "REPLACE" in ddl:
            assert rows(db, "SELECT count(*), sum(b) FROM lake_live.t") == [(6, 1003)]
        rows(stock, ddl)
        with pytest.raises(duckdb.InvalidInputException, match=f"column {next(iter(refused))}"):
            rows(db, "CALL lakefront_insert('lake', 't', ?)", refused)
        rows(db, "CALL lakefront_insert('lake', 't', ?)", taken)
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(stock, "FROM lake.t") == [(None, 1)]
    assert value(db, "SELECT count(*) FROM lakefront_dead_letters('lake')") == (5 if path == "wal" else 0)


def write_pairs(db):
    """Yields the ids that were acknowledged."""
    for number in itertools.count():
        batch = {"t": {"insert": {"id": number}}, "twin": {"insert": {"id": number}}}
        rows(db, "CALL lakefront_write('lake', ?)", batch)
        yield number


@shared_catalogs
def test_no_row_disappears_without_a_dead_letter(lake):
    db = lake.open(flush_interval="100 milliseconds")
    rows(db, "CREATE TABLE lake.t (id INTEGER, a INTEGER); CREATE TABLE lake.twin (id INTEGER)")
    rows(db, "CALL lakefront_flush('lake')")
    writer = lake.spawn(flusher=False)
    writer.start(write_pairs)

    def alter(change):
        try:
            return rows(db, change) is not None
        except duckdb.TransactionException:
            return False

    for change in [
        "ALTER TABLE lake.t ADD b INTEGER DEFAULT 1",
        "ALTER TABLE lake.t ALTER id TYPE BIGINT",
        "ALTER TABLE lake.t RENAME a TO c",
        "ALTER TABLE lake.t DROP c",
    ]:
        goal = len(writer.yielded) + 20
        wait_until(lambda goal=goal: len(writer.yielded) > goal, "more writes")
        wait_until(lambda change=change: alter(change), "the DDL to commit")
        assert value(db, "SELECT (SELECT count(*) FROM lake_live.t WHERE b = 1) - count(*) FROM lake_live.twin") == 0
    rows(db, "CALL lakefront_pause('lake', '1 minute')")
    goal = len(writer.yielded) + 20
    wait_until(lambda: len(writer.yielded) > goal, "writes that stay pending")
    rows(db, "CREATE OR REPLACE TABLE lake.t (id INTEGER); CALL lakefront_pause('lake', '0 seconds')")
    sent = writer.stop()
    rows(db, "CALL lakefront_flush('lake')")
    letters = rows(db, "SELECT rows FROM lakefront_dead_letters('lake') WHERE table_name = 'twin'")
    dead = [row["id"] for (letter,) in letters for row in json.loads(letter)]
    assert len(dead) >= 20
    assert sorted(dead + value(db, "SELECT list(id) FROM lake.twin")) == sent


@shared_catalogs
def test_a_pause_holds_the_flusher_of_another_process(lake):
    flusher = lake.spawn(flush_interval="50 milliseconds")
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (id INTEGER, v VARCHAR); CALL lakefront_set_key('lake', 't', ['id'])")
    rows(
        db,
        "CALL lakefront_pause('lake', INTERVAL 5 MINUTES); CALL lakefront_upsert('lake', 't', {id: 1, v: 'pending'})",
    )
    rows(db, "BEGIN; INSERT INTO lake.t SELECT i, 'loaded' FROM range(3) r(i)")
    wait_until(lambda: status(flusher)["flush_lag"].total_seconds() > 1, "the write to be overdue")
    with pytest.raises(duckdb.Error, match="paused"):
        rows(flusher, "CALL lakefront_flush('lake')")
    rows(db, "COMMIT; CALL lakefront_pause('lake', '0 seconds')")
    wait_until(
        lambda: value(db, "SELECT list(v ORDER BY id) FROM lake.t") == ["loaded", "pending", "loaded"], "a flush"
    )


MEBIBYTE = "SELECT lakefront_insert('lake', 't', list({text: repeat(md5(i::VARCHAR), 32)})) FROM range(1024) r(i)"


@pytest.mark.catalogs("postgres")
def test_writers_wait_for_a_stalled_flusher_and_then_go_on(lake):
    db = lake.open(max_pending_bytes=4 << 20)
    rows(db, "CREATE TABLE lake.t (text VARCHAR); CALL lakefront_pause('lake', '5 minutes')")
    for _ in range(4):
        rows(db, MEBIBYTE)
    with pytest.raises(duckdb.Error, match=r"nothing was written.*max_pending_bytes"):
        rows(db, MEBIBYTE)
    assert status(db)["pending_bytes"] < 5 << 20
    resume = threading.Timer(0.5, rows, [db.cursor(), "CALL lakefront_pause('lake', '0 seconds')"])
    resume.start()
    rows(db, MEBIBYTE)
    resume.join()
    assert value(db, "SELECT count(*) FROM lake_live.t") == 5 * 1024
