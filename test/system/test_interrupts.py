"""An interrupt ends a call's wait, and does not hide that the call wrote."""

import threading

import duckdb
import pytest
from workloads import CREATE, before_and_after_a_flush, write, written

from harness import rows, value

pytestmark = pytest.mark.catalogs("sqlite")


def interrupted(db, sql):
    """The error of a call that is interrupted after half a second."""
    timer = threading.Timer(0.5, db.interrupt)
    timer.start()
    with pytest.raises(duckdb.Error) as raised:
        rows(db, sql)
    timer.join()
    return str(raised.value)


def test_an_interrupt_ends_a_poll(lake):
    db = lake.open()
    rows(db, f"{CREATE}; CALL lakefront_subscribe('lake', 'c', 't', source => 'wal')")
    assert "call was interrupted" in interrupted(db, "FROM lakefront_poll('lake', 'c', wait => '25 seconds')")
    write(db, 0)
    assert rows(db, "SELECT n FROM lakefront_poll('lake', 'c')") == [(0,)]


@pytest.mark.parametrize("verb", ["CALL", "SELECT"])
def test_a_write_that_is_interrupted_while_it_waits_for_room_writes_nothing(lake, verb):
    db = lake.open(max_pending_bytes=1 << 20, flusher=False)
    rows(db, f"{CREATE}; SELECT lakefront_insert('lake', 't', list({{writer: 1, n: range}})) FROM range(200000)")
    error = interrupted(db, f"{verb} lakefront_insert('lake', 't', {{writer: 0, n: 0}})")
    assert "call was interrupted" in error
    assert "unknown" not in error
    assert before_and_after_a_flush(db) == []


@pytest.mark.parametrize("verb", ["CALL", "SELECT"])
def test_a_write_that_is_interrupted_too_late_says_so(lake, verb):
    child = lake.spawn(failpoints="append.before_commit=sleep(1500)")
    rows(child, CREATE)
    error = child.call(interrupted, f"{verb} lakefront_insert('lake', 't', {{writer: 0, n: 0}})")
    assert "outcome of this statement is unknown" in error
    assert written(child) == [0]


def test_a_query_that_writes_row_by_row_stops_and_says_that_it_wrote(lake):
    child = lake.spawn(failpoints="append.before_commit=sleep(100)")
    rows(child, CREATE)
    error = child.call(interrupted, "SELECT lakefront_insert('lake', 't', {writer: 0, n: range}) FROM range(500)")
    assert "outcome of this statement is unknown" in error
    assert 0 < value(child, "SELECT count(*) FROM lake_live.t") < 500
