"""Kills and lost replies at each step of what commits besides a flush: the write path 'lake', keys and maintenance."""

import contextlib

import duckdb
import pytest

from harness import ChildDied, rows, value
from harness.proxy import Proxy

pytestmark = pytest.mark.one_thread

COMMIT_STEPS = ["before_sync", "before_commit", "after_commit"]
MAINTAIN = (
    "CALL lakefront_maintain('lake', retention => '0 seconds', wal_retention => '0 seconds', grace => '0 seconds')"
)


def die_at(lake, point, statement):
    """Before the sync it is a power cut: the files that were not synced come back empty."""
    before = set(lake.parquet_files())
    with pytest.raises(ChildDied):
        rows(lake.spawn(failpoints=f"{point}=return(kill)"), statement)
    if point.endswith("before_sync"):
        for file in set(lake.parquet_files()) - before:
            file.write_bytes(b"")


@contextlib.contextmanager
def reopened(lake):
    db = lake.open()
    yield db
    assert rows(db, "FROM lakefront_verify('lake')") == []
    rows(db, "CALL lakefront_close('lake')")


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_write_on_the_lake_path_is_whole_or_absent_and_its_producer_knows_which(lake):
    lake.options |= {"write_path": "lake", "inlining_row_limit": 0}
    with reopened(lake) as db:
        rows(db, "CREATE TABLE lake.a (n INTEGER); CREATE TABLE lake.b (n INTEGER)")
    for n, step in enumerate(COMMIT_STEPS, 1):
        batch = f"{{a: {{insert: [{{n: {n}}}]}}, b: {{insert: [{{n: {n}}}]}}}}"
        write = f"CALL lakefront_write('lake', {batch}, producer => 'p', sequence => {n})"
        die_at(lake, f"write.{step}", write)
        with reopened(lake) as db:
            [(_, _, duplicate)] = rows(db, write)
            assert duplicate == (step == "after_commit")
            assert rows(db, "FROM lake.a POSITIONAL JOIN lake.b") == [(i, i) for i in range(1, n + 1)]


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("point", ["key.after_barrier", "declare.before_commit", "declare.after_commit"])
def test_a_key_whose_declarer_died_holds_no_writer_up(lake, point):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (id INTEGER); CALL lakefront_insert('lake', 't', {id: 1})")
    die_at(lake, point, "CALL lakefront_set_key('lake', 't', ['id'])")
    verb = "upsert" if point == "declare.after_commit" else "insert"
    rows(db, f"CALL lakefront_{verb}('lake', 't', {{id: 2}})")
    assert rows(db, "FROM lake_live.t ORDER BY id") == [(1,), (2,)]


def make_work(db):
    """Inlined rows, small files, a file that is mostly deleted, and a pending write."""
    rows(
        db,
        """CREATE OR REPLACE TABLE lake.inlined AS FROM range(3);
           CREATE OR REPLACE TABLE lake.small AS FROM range(20);
           INSERT INTO lake.small FROM range(20, 40);
           CREATE OR REPLACE TABLE lake.wasteful AS FROM range(5000);
           DELETE FROM lake.wasteful WHERE range >= 50;
           CALL lakefront_insert('lake', 'small', {range: 40})""",
    )


def check_work(db, catalog="lake_live"):
    for table, count in {"inlined": 3, "small": 41, "wasteful": 50}.items():
        assert value(db, f"SELECT list(range ORDER BY range) FROM {catalog}.{table}") == list(range(count))


@pytest.mark.catalogs("sqlite")
def test_maintenance_goes_on_from_wherever_it_died(lake):
    lake.options |= {"flusher": False, "inlining_row_limit": 10}
    db = lake.open()
    make_work(db)
    points = [f"{commit}.{step}" for commit in ("flush_inlined", "merge", "rewrite") for step in COMMIT_STEPS]
    steps = rows(db, MAINTAIN.replace("'lake',", "'lake', dry_run => true,"))
    for point in ["maintain.flush_inlined", *points] + [f"maintain.{step}" for step, *_ in steps[-4:]]:
        die_at(lake, point, MAINTAIN)
        check_work(db)
    rows(db, MAINTAIN)
    assert rows(db, "FROM lakefront_verify('lake')") == []
    check_work(lake.stock(), "lake")
    assert all(file.stat().st_size for file in lake.parquet_files())


@pytest.mark.catalogs("postgres")
def test_maintenance_outlives_a_lost_reply_to_each_of_its_commits(lake):
    with Proxy(lake.server.port) as proxy:
        lake.catalog = f"postgres:{lake.server.dsn(lake.database, port=proxy.port)}"
        db = lake.open(flusher=False, inlining_row_limit=10)
        for message in (b"flush_inlined data", b"merge files", b"rewrite files"):
            make_work(db)
            proxy.lose_commit(after=b"'%s'" % message)
            with pytest.raises(duckdb.Error, match="unknown"):
                rows(db, "CALL lakefront_maintain('lake')")
            check_work(db, "lake")
            assert rows(db, "FROM lakefront_verify('lake')") == []
