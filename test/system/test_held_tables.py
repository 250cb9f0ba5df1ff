"""One table's trouble stops no other table's flush, live view or maintenance, and loses nothing."""

import shutil
from pathlib import Path

import duckdb
import pytest
from workloads import NEVER, flush

from harness import rows, status, value, wait_until

one_catalog = pytest.mark.catalogs("sqlite")

TABLES = """
    CREATE TABLE lake.bad (id INTEGER, v INTEGER); CALL lakefront_set_key('lake', 'bad', ['id']);
    CREATE TABLE lake.good (id INTEGER); CREATE TABLE lake.joined (id INTEGER);
    CALL lakefront_upsert('lake', 'bad', [{id: 1, v: 0}, {id: 2, v: 0}]); CALL lakefront_flush('lake')"""


def block(lake, table="bad"):
    """Puts a file where the table's folder was, and returns what undoes that."""
    folder, aside = Path(lake.data_path) / "main" / table, lake.folder / table
    folder.rename(aside)
    folder.touch()
    return lambda: (folder.unlink(), aside.rename(folder))


def ids(db, table):
    return [n for (n,) in rows(db, f"SELECT id FROM {table} ORDER BY id")]


def stored_format(db):
    return value(db, "SELECT value FROM lake._lakefront.settings WHERE name = 'format'")


def test_the_others_flush_and_the_table_catches_up(lake):
    db = lake.open(flusher=False)
    rows(db, f"{TABLES}; CALL lakefront_replicate('lake', 'copy', follow => false)")
    unblock = block(lake)
    floor = status(db)["last_lsn"]
    for n in range(2):
        rows(db, f"CALL lakefront_upsert('lake', 'bad', {{id: 1, v: {n + 1}}})")
        rows(db, f"CALL lakefront_insert('lake', 'joined', {{id: {2 * n}}})")
        batch = {"bad": {"upsert": [{"id": 3, "v": n}]}, "joined": {"insert": [{"id": 2 * n + 1}]}}
        rows(db, "CALL lakefront_write('lake', ?)", batch)
        rows(db, f"CALL lakefront_insert('lake', 'good', {{id: {n}}})")
        with pytest.raises(duckdb.Error, match=r"table bad.*wait in the WAL"):
            flush(db)
    assert ids(db, "lake.good") == ids(db, "lake_live.good") == [0, 1]
    # An entry reaches the lake whole, and a table's entries in order.
    assert ids(db, "lake.joined") == [0]
    assert ids(db, "lake_live.joined") == [0, 1, 2, 3]
    assert [status(db)[column] for column in ("flushed_lsn", "pending_rows", "dead_letters")] == [floor, 7, 0]
    assert rows(db, "SELECT pending_rows FROM lakefront_tables('lake')") == [(4,), (0,), (3,)]
    assert stored_format(db) == "2"

    notes = dict(rows(db, "SELECT step, note FROM lakefront_maintain('lake', wal_retention => '0 seconds')"))
    assert "table bad" in notes["flush"]
    assert value(db, "SELECT file_count FROM lakefront_tables('lake') WHERE table_name = 'good'") == 1
    rows(db, "CALL lakefront_set_key('lake', 'good', ['id'])")
    with pytest.raises(duckdb.Error, match="table bad"):
        rows(db, "CALL lakefront_set_key('lake', 'joined', ['id'])")

    unblock()
    rows(db, "CALL lakefront_sync('copy')")
    expected = {"bad": [(1, 2), (2, 0), (3, 1)], "good": [(0,), (1,)], "joined": [(0,), (1,), (2,), (3,)]}
    for places in (["lake_live", "copy"], ["lake_live", "copy", "lake"]):
        for place in places:
            assert {table: rows(db, f"FROM {place}.{table} ORDER BY id") for table in expected} == expected
        rows(db, "CALL lakefront_flush('lake'); CALL lakefront_sync('copy')")
    assert (stored_format(db), status(db)["pending_rows"]) == ("1", 0)
    assert rows(db, "FROM lakefront_verify('lake')") == []


@pytest.mark.catalogs("sqlite", "postgres")
def test_the_flusher_goes_around_the_table_and_comes_back_to_it(lake):
    flusher, db = lake.spawn(flush_interval="50 milliseconds"), lake.open(flusher=False)
    rows(db, TABLES)
    unblock = block(lake)
    for n in range(3):
        rows(db, f"CALL lakefront_upsert('lake', 'bad', {{id: {n}, v: 1}})")
        rows(db, f"CALL lakefront_insert('lake', 'good', {{id: {n}}})")
        wait_until(lambda n=n: n in ids(db, "lake.good"), "the other table's flush")
    wait_until(lambda: "table bad" in (status(flusher)["last_error"] or ""), "the error to show")
    flusher.kill()
    flusher = lake.spawn(flush_interval="50 milliseconds")
    unblock()
    assert rows(db, "FROM lake_live.bad ORDER BY id") == [(0, 1), (1, 1), (2, 1)]
    wait_until(lambda: status(db)["pending_rows"] == 0, "the table to catch up")
    assert rows(db, "FROM lake.bad ORDER BY id") == [(0, 1), (1, 1), (2, 1)]
    assert ids(db, "lake.good") == [0, 1, 2]


@one_catalog
def test_what_waits_for_the_table_takes_no_room_from_the_others(lake):
    db = lake.open(flush_interval=NEVER, max_pending_bytes=100_000)
    rows(db, TABLES)
    block(lake)
    many = "list({id: range}) FROM range(10000)".replace(" FROM", ") FROM")
    with pytest.raises(duckdb.Error, match="nothing was written: the table cannot be flushed"):  # noqa: PT012
        for _ in range(20):
            rows(db, f"SELECT lakefront_upsert('lake', 'bad', {many}")
    for _ in range(10):
        rows(db, f"SELECT lakefront_insert('lake', 'good', {many}")
    assert value(db, "SELECT count(*) FROM lake_live.good") == 100_000


@one_catalog
def test_a_repair_or_a_drop_ends_the_trouble(lake):
    db = lake.open(flusher=False)
    rows(db, TABLES)
    for mend in ("CALL lakefront_repair('lake')", "DROP TABLE lake.bad"):
        shutil.rmtree(Path(lake.data_path) / "main" / "bad")
        rows(db, "CALL lakefront_update('lake', 'bad', {id: 1, v: 1}); CALL lakefront_insert('lake', 'good', {id: 1})")
        with pytest.raises(duckdb.Error, match="table bad"):
            flush(db)
        rows(db, mend)
        flush(db)
        if "repair" in mend:
            assert rows(db, "FROM lake.bad ORDER BY id") == [(1, 1), (2, 0)]
    assert ids(db, "lake.good") == [1, 1]
    assert rows(db, "SELECT table_name, op FROM lakefront_dead_letters('lake')") == [("bad", "update")]


@one_catalog
@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_a_table_is_sorted_by_a_macro_of_the_lake(lake, write_path):
    db = lake.open(flusher=False, write_path=write_path, inlining_row_limit=0)
    rows(db, "CREATE TABLE lake.t (a VARCHAR); CREATE MACRO lake.backwards(x) AS reverse(x)")
    rows(db, "USE lake; ALTER TABLE t SET SORTED BY (backwards(a)); USE memory")
    for batch in ("[{a: 'ad'}, {a: 'zb'}]", "[{a: 'bc'}, {a: 'ya'}]"):
        rows(db, f"CALL lakefront_insert('lake', 't', {batch}); CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t") == [("zb",), ("ad",), ("ya",), ("bc",)]
    rows(db, "CALL lakefront_maintain('lake')")
    assert rows(db, "FROM lake.t") == [("ya",), ("zb",), ("bc",), ("ad",)]


@one_catalog
@pytest.mark.parametrize("order", ["a::INTEGER", "no_such_function(a)"])
def test_rows_that_cannot_be_sorted_are_flushed_as_they_are(lake, order):
    db = lake.open(flusher=False)
    rows(db, f"CREATE TABLE lake.t (a VARCHAR); ALTER TABLE lake.t SET SORTED BY ({order})")
    rows(db, "CALL lakefront_insert('lake', 't', [{a: 'x'}, {a: '1'}]); CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t") == [("x",), ("1",)]
    rows(db, "ALTER TABLE lake.t SET SORTED BY (a)")
    rows(db, "CALL lakefront_insert('lake', 't', [{a: 'z'}, {a: 'y'}]); CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t OFFSET 2") == [("y",), ("z",)]


@one_catalog
def test_what_could_never_be_flushed_is_refused(lake):
    db = lake.open(flusher=False)
    for table, column, partition, cause in [
        ("a", "d", "year(d)", r"year\(d\), which the type INTEGER does not have"),
        ("b", "d", "d, d", "d twice"),
        ("c", "d" * 250, "d" * 250, "its value names a folder"),
        ("e" * 256, "d", "d", "more than 255 bytes"),
    ]:
        rows(
            db,
            f"CREATE TABLE lake.{table} ({column} INTEGER); ALTER TABLE lake.{table} SET PARTITIONED BY ({partition})",
        )
        with pytest.raises(duckdb.Error, match=cause):
            rows(db, f"CALL lakefront_insert('lake', '{table}', {{{column}: 123456}})")
    rows(db, "ALTER TABLE lake.a RESET PARTITIONED BY; CALL lakefront_insert('lake', 'a', {d: 1})")
    assert flush(db)[0][:2] == (1, 1)


@one_catalog
@pytest.mark.parametrize("schema", ["pg_catalog", "information_schema"])
def test_a_table_that_can_have_no_view_leaves_the_others_theirs(lake, schema):
    db = lake.open()
    rows(
        db, f"CREATE SCHEMA lake.{schema}; CREATE TABLE lake.{schema}.x (id INTEGER); CREATE TABLE lake.t (id INTEGER)"
    )
    rows(db, f"CALL lakefront_insert('lake', 't', {{id: 1}}); CALL lakefront_insert('lake', '{schema}.x', {{id: 2}})")
    assert ids(db, "lake_live.t") == [1]
    rows(db, f"CALL lakefront_close('lake'); {lake.open_sql()}")
    assert (ids(db, "lake_live.t"), ids(db, f"lake.{schema}.x")) == ([1], [2])
    wait_until(lambda: f"{schema}.x has no live view" in (status(db)["last_error"] or ""), "the error to show")
    rows(db, f"DROP TABLE lake.{schema}.x")
    wait_until(lambda: status(db)["last_error"] is None, "the error to go")


@one_catalog
def test_a_pending_write_that_no_longer_fits_counts_as_dead_at_once(lake):
    db = lake.open(flusher=False)
    rows(
        db,
        "CREATE TABLE lake.t (id INTEGER); CALL lakefront_insert('lake', 't', {id: 0}); CALL lakefront_flush('lake')",
    )
    rows(db, "CALL lakefront_insert('lake', 't', {id: NULL}); CALL lakefront_insert('lake', 't', {id: 1})")
    rows(db, "ALTER TABLE lake.t ALTER id SET NOT NULL")
    for _ in range(2):
        assert (ids(db, "lake_live.t"), status(db)["dead_letters"]) == ([0, 1], 1)
        assert rows(db, "SELECT lsn, rows FROM lakefront_dead_letters('lake')") == [(2, '[{"id":null}]')]
        flush(db)
