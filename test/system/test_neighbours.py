"""DDL and plain SQL on one table hold up that table at most."""

import contextlib
import itertools

import duckdb
import pytest
from workloads import flush

from harness import rows, status, value, wait_until

TABLES = """
    CREATE TABLE lake.t (id INTEGER, v INTEGER); CREATE TABLE lake.other (id INTEGER, v INTEGER);
    CALL lakefront_set_key('lake', 't', ['id']); CALL lakefront_set_key('lake', 'other', ['id'])"""
SWAP = "ALTER TABLE lake.t RENAME TO x; ALTER TABLE lake.other RENAME TO t; ALTER TABLE lake.x RENAME TO other"


@pytest.mark.catalogs("postgres")
def test_a_flush_starts_again_only_for_ddl_on_its_own_tables(lake):
    flusher = lake.spawn(
        flusher=False, failpoints="flush.before_sync=" + "->".join(["1*return(stop)"] * 2 + ["1*off", "1*return(stop)"])
    )
    rows(flusher, TABLES)
    stock = lake.stock()
    others = "ALTER TABLE lake.other ADD w INTEGER; CREATE TABLE lake.new AS SELECT 1 AS a; DROP TABLE lake.new"
    for key, (ddl, is_kept) in enumerate([(others, True), ("ALTER TABLE lake.t ADD w INTEGER", False), (SWAP, False)]):
        before = set(lake.parquet_files())
        rows(flusher, f"CALL lakefront_upsert('lake', 't', {{id: {key}}})")
        flusher.start(flush)
        flusher.wait_frozen()
        [file] = set(lake.parquet_files()) - before
        rows(stock, ddl)
        flusher.thaw()
        assert flusher.result()[0][1] == 1
        assert file.exists() == is_kept
    assert rows(stock, "SELECT id FROM lake.other ORDER BY id") == [(0,), (1,), (2,)]
    assert rows(stock, "FROM lake.t") == []


@pytest.mark.catalogs("sqlite")
def test_ddl_leaves_the_pending_rows_of_other_tables_in_memory(lake):
    db = lake.open(flusher=False)
    rows(db, f"{TABLES}; CREATE TABLE lake.linked (id INTEGER)")
    rows(db, "CALL lakefront_upsert('lake', 't', {id: 1})")
    rows(db, "CALL lakefront_write('lake', {other: {upsert: [{id: 2}]}, linked: {insert: [{id: 3}]}})")
    ids = "SELECT list(id ORDER BY id) FROM (SELECT id FROM lake_live.{} UNION ALL SELECT id FROM lake_live.linked)"
    assert value(db, ids.format("t")) == [1, 3]
    # The write to both tables no longer fits, and then it does again.
    rows(db, "INSERT INTO lake.other VALUES (9, 9); ALTER TABLE lake.other ALTER v SET NOT NULL")
    assert value(db, ids.format("t")) == [1]
    rows(db, "ALTER TABLE lake.other ALTER v DROP NOT NULL")
    assert value(db, ids.format("other")) == [2, 3, 9]
    # From here on, no entry could be read again.
    lake.wal("UPDATE {wal} SET entry = x'00'")
    rows(db, "ALTER TABLE lake.other ADD w INTEGER")
    assert rows(db, "SELECT id FROM lake_live.t") == [(1,)]


def keep_updating(db):
    for number in itertools.count():
        with contextlib.suppress(duckdb.TransactionException):
            rows(db, "UPDATE lake.t SET v = v + 1 WHERE id = 0")
            yield number


@pytest.mark.catalogs("sqlite", "postgres")
def test_plain_sql_that_keeps_updating_a_table_holds_up_no_other(lake):
    """Each flush of the busy table lasts long enough for an update to come first."""
    flusher = lake.spawn(flush_interval="100 ms", failpoints="flush.before_sync=sleep(300)")
    rows(flusher, f"{TABLES}; INSERT INTO lake.t VALUES (0, 0)")
    stock = lake.child(lakefront=False)
    rows(stock, lake.attach_sql())
    stock.start(keep_updating)
    wait_until(lambda: stock.yielded, "the first update")
    rows(flusher, "CALL lakefront_upsert('lake', 't', {id: 1, v: 1})")
    for count in (1, 2):
        rows(flusher, f"CALL lakefront_upsert('lake', 'other', {{id: {count}}})")
        wait_until(lambda: value(flusher, "SELECT count(*) FROM lake.other") == count, "the flush", 120)  # noqa: B023
    assert rows(flusher, "SELECT v FROM lake_live.t WHERE id = 1") == [(1,)]
    updates = len(stock.stop())
    wait_until(lambda: status(flusher)["pending_rows"] == 0, "the busy table's flush")
    assert rows(flusher, "FROM lake.t ORDER BY id") == [(0, updates), (1, 1)]
