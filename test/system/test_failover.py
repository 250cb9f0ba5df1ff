"""The log moves backwards, under processes that stay open: a failover to a lagging standby, a restore, a migration."""

import contextlib
import shutil
import sqlite3

import duckdb
import pytest
from workloads import CREATE, NEVER, before_and_after_a_flush, flush, write, written

from harness import Lake, rows, status, value, wait_until
from harness.postgres import Postgres
from harness.proxy import Proxy

on_postgres = pytest.mark.catalogs("postgres")


@pytest.fixture(scope="module")
def own_server():
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture
def lagging(own_server, tmp_path):
    """A lake on a server that can lose its latest commits."""
    with Lake("postgres", tmp_path / "lake", own_server) as lake:
        yield lake


def lasting(lake, **options):
    db = lake.connect(disable_database_invalidation=True)
    rows(db, lake.open_sql(flush_interval=NEVER, **options))
    return db


def once_back(call):
    """DuckLake finds its old connections dead one by one."""

    def attempt():
        with contextlib.suppress(duckdb.Error):
            return [call()]

    return wait_until(attempt, "the call to succeed")[0]


@pytest.mark.parametrize("lost", ["writes", "flushes", "tables"])
def test_writes_after_a_failover_survive(lagging, lost):
    db, reader = lasting(lagging), lasting(lagging, read_only=True, data_path=None)
    rows(db, CREATE)
    write(db, 0)
    flush(db)
    rows(reader, "CALL lakefront_replicate('lake', 'copy', follow => false)")
    with lagging.server.losing_commits():
        if lost == "tables":
            rows(db, "CREATE TABLE lake.gone (x DATE); ALTER TABLE lake.t ADD COLUMN note VARCHAR")
        for n in range(100, 110):
            last_lost = write(db, n)
            if lost != "writes" and n % 3 == 0:
                flush(db)
            for one in (db, reader):
                assert written(one)[-1] == n
        rows(reader, "CALL lakefront_sync('copy')")

    once_back(lambda: flush(db))
    if lost == "tables":
        rows(db, "CREATE TABLE lake.fresh (y INTEGER); ALTER TABLE lake.t ADD COLUMN note VARCHAR")
        rows(db, "CALL lakefront_insert('lake', 'fresh', {y: 1})")
    for n in range(1, 16):
        assert write(db, n) > last_lost
        if n % 3 == 0 and n < 15:
            flush(db)
            assert value(db, f"SELECT count(*) FROM lake_live.t WHERE n = {n}") == 1
    assert once_back(lambda: written(reader)) == list(range(16))
    assert value(reader, "SELECT mode FROM lakefront_sync('copy')") == "rebuild"
    assert written(reader, "copy") == list(range(16))
    assert before_and_after_a_flush(db) == list(range(16))
    assert rows(db, "FROM lakefront_verify('lake')") == []
    assert written(lagging.stock(), "lake") == list(range(16))
    if lost == "tables":
        assert rows(reader, "SELECT table_name FROM lakefront_tables('lake')") == [("fresh",), ("t",)]
        assert rows(reader, "FROM lake_live.fresh") == [(1,)]
        assert value(reader, "SELECT count(*) FROM duckdb_views() WHERE view_name = 'gone'") == 0


def test_a_layout_that_the_failover_lost_is_stored_again(lagging):
    db = lasting(lagging)
    rows(db, CREATE)
    with lagging.server.losing_commits():
        write(db, 100)
    once_back(lambda: write(db, 0))
    assert written(lagging.open()) == [0]


def test_rows_and_idempotency_keys_that_the_failover_lost_are_forgotten(lagging):
    add = "SELECT duplicate FROM lakefront_add('lake', 't', {{writer: 0, n: {0}}}, idempotency_key => '{0}')".format
    get = "SELECT n FROM lakefront_get('lake', 't', {writer: 0})"
    db, reader = lasting(lagging), lasting(lagging, read_only=True, data_path=None)
    rows(db, f"{CREATE}; CALL lakefront_set_key('lake', 't', ['writer']); {add(1)}; {get}")
    with lagging.server.losing_commits():
        rows(db, add(10))
        assert value(db, get) == value(reader, get) == 11
    # A process that has seen nothing gives the lost LSN to another entry.
    rows(lasting(lagging), add(100))
    assert once_back(lambda: value(reader, get)) == 101
    assert [once_back(lambda n=n: value(db, add(n))) for n in (1000, 1, 10)] == [False, True, False]
    assert value(db, get) == value(reader, get) == 1111


def test_whoever_has_read_lost_writes_gets_an_error(lagging):
    db = lasting(lagging)
    rows(db, f"{CREATE}; CALL lakefront_subscribe('lake', 'audit', 't', source => 'wal')")
    kept = write(db, 0)
    with lagging.server.losing_commits():
        lost = write(db, 100)
        assert value(db, "SELECT max(lsn) FROM lakefront_poll('lake', 'audit')") == lost
    once_back(lambda: write(db, 1))
    for call in (f"lakefront_wal('lake', 't', after => {lost})", f"lakefront_ack('lake', 'audit', {lost})"):
        with pytest.raises(duckdb.Error, match="the WAL has lost"):
            rows(db, f"FROM {call}")
    assert rows(db, f"SELECT n FROM lakefront_wal('lake', 't', after => {kept})") == [(1,)]
    assert rows(db, "SELECT n FROM lakefront_poll('lake', 'audit')") == [(0,), (1,)]


@on_postgres
@pytest.mark.parametrize("is_open", [True, False])
@pytest.mark.parametrize("is_trimmed", [True, False])
def test_a_sequence_that_starts_again_is_moved_on(lake, is_open, is_trimmed):
    db = lake.open(flusher=False)
    rows(db, CREATE)
    lsns = [write(db, n) for n in range(5)]
    rows(
        db,
        "CALL lakefront_maintain('lake', wal_retention => '0 seconds')"
        if is_trimmed
        else "CALL lakefront_flush('lake')",
    )
    lsns.append(write(db, 5))
    lake.wal("ALTER SEQUENCE lakefront.lakefront_lsn RESTART")
    db = db if is_open else lake.open(flusher=False)
    lsns += [write(db, n) for n in range(6, 9)]
    assert lsns == sorted(set(lsns))
    assert before_and_after_a_flush(db) == list(range(9))


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_log_that_is_restored_under_an_open_lake_goes_on_above_the_watermark(lake):
    db = lake.open(flusher=False)
    rows(db, CREATE)
    flushed = [write(db, n) for n in range(5)][-1]
    flush(db)
    prefix = "lakefront.lakefront_" if lake.kind == "postgres" else ""
    for statement in ("DELETE FROM {wal}", f"DELETE FROM {prefix}layouts", f"UPDATE {prefix}control SET flushed = 0"):
        lake.wal(statement)
    if lake.kind == "postgres":
        lake.wal("ALTER SEQUENCE lakefront.lakefront_lsn RESTART")
    assert once_back(lambda: write(db, 5)) > flushed
    assert written(lake.spawn()) == before_and_after_a_flush(db) == list(range(6))


@pytest.mark.catalogs("sqlite")
def test_a_consumer_that_is_ahead_of_a_restored_catalog_is_cut_off(lake, tmp_path):
    child = lake.spawn()
    rows(child, f"{CREATE}; CALL lakefront_subscribe('lake', 'search', 't')")
    with contextlib.closing(sqlite3.connect(lake.catalog_file)) as catalog:
        catalog.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
    rows(child, "INSERT INTO lake.t VALUES (0, 0)")
    rows(child, "CALL lakefront_ack('lake', 'search', ?)", value(child, "FROM ducklake_current_snapshot('lake')"))
    rows(child, "CALL lakefront_close('lake')")
    child.exit()
    shutil.copy(tmp_path / "backup", lake.catalog_file)

    db = lake.open()
    rows(db, "INSERT INTO lake.t VALUES (0, 1); INSERT INTO lake.t VALUES (0, 2)")
    assert rows(db, "SELECT position, expired FROM lakefront_consumers('lake')") == [(None, True)]
    with pytest.raises(duckdb.Error, match="the lake has lost"):
        rows(db, "FROM lakefront_poll('lake', 'search')")
    rows(db, "CALL lakefront_unsubscribe('lake', 'search'); CALL lakefront_subscribe('lake', 'search', 't')")
    assert rows(db, "FROM lakefront_poll('lake', 'search')") == []


@on_postgres
@pytest.mark.parametrize(("old", "new"), [("wal", "lake"), ("lake", "wal")])
def test_a_writer_that_missed_a_change_of_the_write_path_is_refused(lake, postgres, old, new):
    with Proxy(postgres.port) as proxy:
        away = lake.spawn(wal=postgres.dsn(lake.database, port=proxy.port), write_path=old)
        rows(away, CREATE)
        write(away, 0)
        flush(away)
        away.freeze()
        proxy.cut()
        db = lake.open(write_path=new)
        away.thaw()
        for call in (lambda: write(away, 100), lambda: written(away)):
            with pytest.raises(duckdb.Error, match=f"write_path was changed to '{new}'"):
                call()
        write(db, 1)
        assert before_and_after_a_flush(db) == [0, 1]
        assert status(db)["pending_rows"] == 0
