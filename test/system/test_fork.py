"""A forked child works or is refused, never hangs, and does its parent no harm."""

import os
import select
import signal
import sys
import threading

import pytest
from workloads import CREATE, before_and_after_a_flush, flush, keep_writing, write, written

from harness import connect, rows, wait_until
from harness.wait import PATIENCE


def in_fork(work, end=sys.exit):
    """What `work` returns or raises in a child, as text. The child then calls `end`."""
    answers, answer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            outcome = work()
        except Exception as error:
            outcome = error
        os.write(answer, str(outcome).encode())
        end(0)
    os.close(answer)
    with os.fdopen(answers) as pipe:
        if not select.select([pipe], [], [], PATIENCE)[0]:
            os.kill(child, signal.SIGKILL)
        outcome = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, outcome
    return outcome


def open_and_write(db, open_sql, n):
    rows(db, f"{open_sql}; {CREATE}")
    write(db, n, writer=1)
    rows(db, "CALL lakefront_close('lake')")
    return "written"


def fork_and_open(db, open_sql, inherits, n):
    """Ends as `multiprocessing` does. At a normal exit, DuckDB would join threads that only the parent has."""
    return in_fork(lambda: open_and_write(db if inherits else connect(), open_sql, n), os._exit)


def fork_while_busy(db, times):
    """Returns what the children were told, and how many writes the parent made meanwhile."""
    acknowledged, is_over = [], threading.Event()

    def writer(cursor):
        for n in keep_writing(cursor):
            acknowledged.append(n)
            if is_over.wait(0.02):
                break

    thread = threading.Thread(target=writer, args=[db.cursor()])
    thread.start()
    calls = [lambda: write(db, 0, writer=1), lambda: written(db), lambda: rows(db, "CALL lakefront_close('lake')")]
    told = [in_fork(calls[turn % len(calls)]) for turn in range(times)]
    is_over.set()
    thread.join()
    return told, len(acknowledged)


def fork_an_idler(_):
    if (child := os.fork()) == 0:
        os.closerange(0, 3)
        signal.alarm(int(2 * PATIENCE))
        signal.pause()
    return child


def test_an_inherited_connection_is_refused_and_the_parent_goes_on(lake):
    parent = lake.spawn(flush_interval="20 milliseconds")
    rows(parent, CREATE)
    flush(parent)  # The live view exists from here on.
    told, count = parent.call(fork_while_busy, 12)
    assert [outcome for outcome in told if "inherited through fork" not in outcome] == []
    assert before_and_after_a_flush(parent) == list(range(count))
    assert written(parent, writer=1) == []
    assert rows(parent, "FROM lakefront_verify('lake')") == []


def test_a_new_connection_works_on_postgres_and_is_refused_a_file(lake):
    parent = lake.spawn()
    rows(parent, CREATE)
    outcome = parent.call(fork_and_open, lake.open_sql(), False, 0)
    write(parent, 0)
    assert before_and_after_a_flush(parent) == [0]
    if lake.kind == "postgres":
        assert (outcome, written(parent, writer=1)) == ("written", [0])
    else:
        assert "this process was forked" in outcome


def test_a_child_works_if_no_lake_was_open(lake):
    parent = lake.child()
    assert parent.call(fork_and_open, lake.open_sql(), False, 0) == "written"
    assert parent.call(fork_and_open, lake.open_sql(), True, 1) == "written"
    rows(parent, f"{lake.open_sql()}; CALL lakefront_close('lake')")
    assert parent.call(fork_and_open, lake.open_sql(), False, 2) == "written"
    assert written(lake.stock(), "lake", writer=1) == [0, 1, 2]


@pytest.mark.parametrize("dies", [False, True])
def test_an_idle_child_holds_none_of_its_parents_locks(lake, dies):
    parent = lake.spawn(flusher=False)
    rows(parent, CREATE)
    write(parent, 0)
    flush(parent)
    idler = parent.call(fork_an_idler)
    try:
        if dies:
            parent.process.kill()
            parent.process.wait()
        else:
            rows(parent, "CALL lakefront_close('lake')")
        if lake.kind == "postgres":
            ours = "JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()"
            wait_until(lambda: not lake.wal(f"SELECT 1 FROM pg_locks {ours}"), "the locks to end")
        # Only a lake's sole user can change its write path.
        assert written(lake.open(write_path="lake"), "lake") == [0]
    finally:
        os.kill(idler, signal.SIGKILL)
