"""DuckLake dates a delete too early if others commit during its transaction. Reads keep their rows all the same."""

from pathlib import Path

import duckdb
import pytest
from workloads import NEVER

from harness import rows, value

pytestmark = pytest.mark.catalogs("postgres")

CREATE = """CREATE TABLE lake.other (n INTEGER); CREATE TABLE lake.t AS SELECT range AS id, 0 AS n FROM range(100);
            CALL lakefront_set_key('lake', 't', ['id'])"""
BEFORE = [(id, 0) for id in range(20, 100)]
UPDATE = "UPDATE lake.t SET n = 1 WHERE id BETWEEN 40 AND 59"
KEYS = "[{id: 40}, {id: 99}]"


@pytest.fixture
def updater(lake):
    """Is within a transaction that updates a file with a delete file."""
    db = lake.open(flush_interval=NEVER, inlining_row_limit=0)
    rows(db, f"{CREATE}; DELETE FROM lake.t WHERE id < 20")
    rows(db, f"BEGIN; {UPDATE}")
    return db


def overtaken(reader, sql, updater):
    """The update commits after the reader has chosen its snapshot, and before it reads the lake."""
    reader.start(rows, sql)
    reader.wait_frozen()
    rows(updater, "COMMIT")
    reader.thaw()
    return reader.result()


@pytest.mark.parametrize(
    "rivals",
    ["INSERT INTO lake.other VALUES (1); INSERT INTO lake.other VALUES (2)", "CREATE TABLE lake.new (n INTEGER)"],
)
def test_a_live_read(lake, updater, rivals):
    rows(updater.cursor(), rivals)
    chosen = value(updater.cursor(), "FROM ducklake_current_snapshot('lake')")
    reader = lake.spawn(failpoints="live.after_pin=1*return(stop)", flusher=False)
    assert overtaken(reader, "FROM lake_live.t ORDER BY id", updater) == BEFORE
    assert value(updater, f"SELECT count(*) FROM lake.t AT (VERSION => {chosen})") == 60, (
        "the fault is gone from DuckLake"
    )
    assert value(reader, "SELECT [count(*), sum(n)] FROM lake_live.t") == [80, 20]


def begin_an_overtaken_flush(lake, db):
    rows(db, "CALL lakefront_update('lake', 't', {id: 1, n: 1})")
    flusher = lake.spawn(failpoints="flush.before_sync=1*return(stop)", flusher=False)
    flusher.start(rows, "CALL lakefront_flush('lake')")
    flusher.wait_frozen()
    rows(db, "INSERT INTO lake.other VALUES (1)")
    return flusher


def test_a_live_read_that_a_flush_overtakes(lake):
    db = lake.open(flush_interval=NEVER, inlining_row_limit=0)
    rows(db, CREATE)
    reader = lake.spawn(failpoints="live.after_pin=1*off->1*return(stop)", flusher=False)
    assert value(reader, "SELECT count(*) FROM lake_live.t") == 100
    rows(db, "CALL lakefront_delete('lake', 't', {id: 0}); CALL lakefront_flush('lake')")
    flusher = begin_an_overtaken_flush(lake, db)
    reader.start(rows, "SELECT count(*), sum(n) FROM lake_live.t")
    reader.wait_frozen()
    flusher.thaw()
    flusher.result()
    reader.thaw()
    assert reader.result() == [(99, 1)]


@pytest.mark.parametrize("earlier_gets", [0, 1], ids=["through DuckLake", "through the index"])
def test_a_get(lake, updater, earlier_gets):
    reader = lake.spawn(failpoints=f"get.before_lake={'1*off->' * earlier_gets}1*return(stop)", flusher=False)
    for _ in range(earlier_gets):
        assert rows(reader, "FROM lakefront_get('lake', 't', {id: 20})") == [(20, 0)]
    rows(updater.cursor(), "INSERT INTO lake.other VALUES (1)")
    assert overtaken(reader, f"FROM lakefront_get('lake', 't', {KEYS})", updater) == [(40, 0), (99, 0)]


def test_a_new_replica(lake, updater):
    rows(updater.cursor(), "INSERT INTO lake.other VALUES (1)")
    reader = lake.spawn(failpoints="replica.after_entries=1*return(stop)", flusher=False)
    overtaken(reader, "CALL lakefront_replicate('lake', 'copy', follow => false)", updater)
    assert rows(reader, "FROM copy.t ORDER BY id") == BEFORE


def overlap_two_deletes(updater, before="SELECT 1"):
    """The one that began first has yet to commit."""
    rows(updater, f"ROLLBACK; INSERT INTO lake.t SELECT range, 0 FROM range(100, 200); {before}")
    rows(updater, "BEGIN; DELETE FROM lake.t WHERE id BETWEEN 40 AND 59")
    rows(updater.cursor(), "DELETE FROM lake.t WHERE id >= 150")


def test_a_read_that_has_no_intact_snapshot_is_refused(lake, updater):
    overlap_two_deletes(updater)
    reader = lake.spawn(failpoints="live.after_pin=1*return(stop)", flusher=False)
    with pytest.raises(duckdb.Error, match="two deletes from the table have overlapped"):
        overtaken(reader, "FROM lake_live.t", updater)
    assert value(reader, "SELECT count(*) FROM lake_live.t") == 110


INLINE = "CALL lake.set_option('data_inlining_row_limit', 10); DELETE FROM lake.t WHERE id = 100"
AGAIN = "DELETE FROM lake.t WHERE id BETWEEN 60 AND 79"
BEFORE_AND_AFTER = {
    "alone": ("SELECT 1", "", 110),
    "beside an inlined delete": (INLINE, "", 109),
    "after a flush of inlined deletes": (f"{INLINE}; CALL lakefront_flush_inlined_data('lake')", "", 109),
    "the file is deleted from again": ("SELECT 1", AGAIN, 90),
}


@pytest.mark.parametrize(("before", "after", "left"), BEFORE_AND_AFTER.values(), ids=BEFORE_AND_AFTER)
def test_followers_that_stood_between_two_deletes_do_not_miss_the_second(lake, updater, before, after, left):
    overlap_two_deletes(updater, before)
    db = updater.cursor()
    rows(db, "CALL lakefront_replicate('lake', 'near', follow => false); CALL lakefront_subscribe('lake', 'one', 't')")
    rows(updater, f"COMMIT; {after}; CALL lakefront_sync('near')")
    assert value(db, "SELECT count(*) FROM near.t") == left
    with pytest.raises(duckdb.Error, match="has overlapped with snapshot"):
        rows(db, "FROM lakefront_poll('lake', 'one')")


@pytest.mark.catalogs("duckdb", "sqlite", "postgres")
@pytest.mark.parametrize("prefix", ["lakefront", "ducklake"])
def test_a_flush_of_inlined_deletes_is_not_taken_for_an_overlap(lake, prefix):
    db = lake.open(flush_interval=NEVER, inlining_row_limit=10)
    rows(db, f"{CREATE}; DELETE FROM lake.t WHERE id < 20; DELETE FROM lake.t WHERE id = 20")
    rows(db, "CALL lakefront_subscribe('lake', 'one', 't')")
    reader, count = db.cursor(), "SELECT count(*) FROM lake_live.t"
    assert value(reader, f"BEGIN; {count}") == 79
    rows(db, f"CALL {prefix}_flush_inlined_data('lake')")
    assert value(reader, count) == 79
    rows(db, "DELETE FROM lake.t WHERE id = 21")
    assert rows(db, "SELECT change_type, id FROM lakefront_poll('lake', 'one')") == [("delete", 21)]


@pytest.mark.catalogs("duckdb", "sqlite", "postgres")
@pytest.mark.parametrize("oddity", ["none", "encrypted", "the replaced files are gone"])
def test_deletes_that_follow_each_other_are_not_taken_for_an_overlap(lake, oddity):
    db = lake.open(flush_interval=NEVER, inlining_row_limit=0, encrypted=oddity == "encrypted")
    rows(db, f"{CREATE}; DELETE FROM lake.t WHERE id = 0; CALL lakefront_subscribe('lake', 'one', 't')")
    rows(db, "".join(f"DELETE FROM lake.t WHERE id = {id};" for id in (1, 2, 3)))
    if oddity == "the replaced files are gone":
        for (path,) in rows(db, "FROM ducklake_cleanup_old_files('lake', cleanup_all => true, dry_run => true)"):
            Path(path).unlink()
    assert rows(db, "SELECT id FROM lakefront_poll('lake', 'one')") == [(1,), (2,), (3,)]


def test_a_repair_replays_a_flush_that_was_overtaken(lake):
    db = lake.open(flush_interval=NEVER, inlining_row_limit=0)
    rows(db, f"{CREATE}; DELETE FROM lake.t WHERE id = 0")
    flusher = begin_an_overtaken_flush(lake, db)
    flusher.thaw()
    flusher.result()
    Path(value(db, "SELECT filename FROM lake.t WHERE id = 1")).unlink()
    rows(db, "CALL lakefront_repair('lake')")
    assert rows(db, "SELECT count(*), sum(n) FROM lake.t") == [(99, 1)]
