"""DuckLake dates a delete too early if others commit during its transaction. Reads keep their rows all the same."""

import pytest
from workloads import NEVER

from harness import rows, value

pytestmark = pytest.mark.catalogs("postgres")

BEFORE = [(id, 0) for id in range(20, 100)]
UPDATE = "UPDATE lake.t SET n = 1 WHERE id BETWEEN 40 AND 59"
KEYS = "[{id: 40}, {id: 99}]"


@pytest.fixture
def updater(lake):
    """Is within a transaction that updates a file with a delete file."""
    db = lake.open(flush_interval=NEVER, inlining_row_limit=0)
    rows(
        db,
        """CREATE TABLE lake.other (n INTEGER); CREATE TABLE lake.t AS SELECT range AS id, 0 AS n FROM range(100);
           CALL lakefront_set_key('lake', 't', ['id']); DELETE FROM lake.t WHERE id < 20""",
    )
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


def test_a_live_read_that_a_flush_overtakes(lake):
    db = lake.open(flush_interval=NEVER, inlining_row_limit=0)
    rows(
        db,
        """CREATE TABLE lake.other (n INTEGER); CREATE TABLE lake.t AS SELECT range AS id, 0 AS n FROM range(100);
           CALL lakefront_set_key('lake', 't', ['id'])""",
    )
    reader = lake.spawn(failpoints="live.after_pin=1*off->1*return(stop)", flusher=False)
    assert value(reader, "SELECT count(*) FROM lake_live.t") == 100
    rows(db, "CALL lakefront_delete('lake', 't', {id: 0}); CALL lakefront_flush('lake')")
    rows(db, "CALL lakefront_update('lake', 't', {id: 1, n: 1})")
    flusher = lake.spawn(failpoints="flush.before_sync=1*return(stop)", flusher=False)
    flusher.start(rows, "CALL lakefront_flush('lake')")
    flusher.wait_frozen()
    rows(db, "INSERT INTO lake.other VALUES (1)")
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


def test_a_read_that_has_no_intact_snapshot_is_refused(lake, updater):
    rows(updater, "ROLLBACK; INSERT INTO lake.t SELECT range, 0 FROM range(100, 200)")
    rows(updater, "BEGIN; DELETE FROM lake.t WHERE id BETWEEN 40 AND 59")
    rows(updater.cursor(), "DELETE FROM lake.t WHERE id >= 150")
    reader = lake.spawn(failpoints="live.after_pin=1*return(stop)", flusher=False)
    with pytest.raises(Exception, match="two deletes from the table have overlapped"):
        overtaken(reader, "FROM lake_live.t", updater)
    assert value(reader, "SELECT count(*) FROM lake_live.t") == 110
