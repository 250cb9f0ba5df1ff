"""The background flusher, its lease, and its rivals: other flushers and stock clients."""

import time

import duckdb
import pytest
from workloads import CREATE, NEVER, before_and_after_a_flush, flush, keep_flushing, keep_writing, write, written

from harness import rows, status, value, wait_until

shared_catalogs = pytest.mark.catalogs("sqlite", "postgres")


def snapshot(db):
    return value(db, "FROM ducklake_current_snapshot('lake')")


def test_the_flusher_acts_on_its_interval_and_leaves_an_idle_lake_alone(lake):
    db = lake.open(flush_interval="50 milliseconds")
    rows(db, CREATE)
    write(db, 0)
    wait_until(lambda: written(db, "lake") == [0], "a flush")
    flushed = snapshot(db)
    time.sleep(1)
    assert snapshot(db) == flushed


def test_the_flusher_acts_on_enough_rows(lake):
    db = lake.open(flush_interval=NEVER, flush_rows=3)
    rows(db, CREATE)
    write(db, 0)
    write(db, 1)
    time.sleep(0.5)
    assert written(db, "lake") == []
    write(db, 2)
    wait_until(lambda: written(db, "lake") == [0, 1, 2], "a flush")


@shared_catalogs
def test_one_process_holds_the_lease_and_another_takes_over(lake):
    first = lake.spawn(flush_interval=NEVER)
    wait_until(lambda: status(first)["is_flusher"], "the lease")
    bystander, second = lake.spawn(flusher=False), lake.spawn(flush_interval="50 milliseconds")
    rows(bystander, CREATE)
    write(bystander, 0)
    flush(bystander)
    write(bystander, 1)
    assert written(bystander, "lake") == [0]
    assert not status(second)["is_flusher"]

    first.kill()
    wait_until(lambda: written(bystander, "lake") == [0, 1], "the second process to flush")
    assert status(second)["is_flusher"]
    assert not status(bystander)["is_flusher"]


@shared_catalogs
def test_racing_flushers_apply_each_write_once_and_in_order(lake):
    db = lake.open(flusher=False)
    rows(db, CREATE)
    flushers = [lake.spawn(flush_interval="10 milliseconds") for _ in range(2)]
    writers = [lake.spawn(flusher=False) for _ in range(2)]
    for number, (writer, flusher) in enumerate(zip(writers, flushers, strict=True)):
        writer.start(keep_writing, number)
        flusher.start(keep_flushing)
    wait_until(lambda: all(len(child.yielded) >= 8 for child in flushers + writers), "flushes by both")
    acknowledged = [writer.stop() for writer in writers]
    for flusher in flushers:
        flusher.stop()

    for number, sure in enumerate(acknowledged):
        assert before_and_after_a_flush(db, number) == sure
        assert value(db, "SELECT list(n ORDER BY rowid) FROM lake.t WHERE writer = ?", number) == sure


@shared_catalogs
@pytest.mark.parametrize("step", ["flush.after_read", "flush.before_commit"])
def test_a_flusher_that_was_overtaken_commits_nothing(lake, step):
    frozen = lake.spawn(failpoints=f"{step}=1*return(stop)", flush_interval=NEVER)
    rows(frozen, CREATE)
    write(frozen, 0)
    frozen.start(flush)
    frozen.wait_frozen()

    rival = lake.open(flush_interval=NEVER)
    write(rival, 1)
    assert before_and_after_a_flush(rival) == [0, 1]
    frozen.thaw()
    frozen.result()
    write(frozen, 2)
    assert before_and_after_a_flush(rival) == [0, 1, 2]


def write_plainly(db, n):
    """Inserts a row and updates another, in one transaction. Like any DuckLake writer, it retries on a conflict."""
    while True:
        try:
            rows(db, f"BEGIN; INSERT INTO lake.t VALUES (1, {n}); UPDATE lake.count SET n = {n} WHERE id = 1; COMMIT")
            return
        except duckdb.Error as error:
            assert "conflict" in str(error) or "locked" in str(error), error  # noqa: PT017


@shared_catalogs
def test_a_stock_client_reads_and_writes_beside_the_flusher(lake):
    db = lake.open(flush_interval=NEVER)
    rows(db, f"{CREATE}; CREATE TABLE lake.count AS SELECT i AS id, -1 AS n FROM range(2) t(i)")
    rows(db, "CALL lakefront_set_key('lake', 'count', ['id'])")
    stock = lake.child(lakefront=False)
    rows(stock, lake.attach_sql())
    for n in range(8):
        write(db, n)
        rows(db, "CALL lakefront_upsert('lake', 'count', ?)", {"id": 0, "n": n})
        stock.start(write_plainly, n)
        flush(db)
        stock.result()
        assert rows(stock, "FROM lake.count ORDER BY id") == [(0, n), (1, n)]

    assert written(stock, "lake", writer=0) == written(db, writer=1) == list(range(8))
    assert status(db)["dead_letters"] == 0
