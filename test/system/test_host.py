"""lakefront is a good guest: it lets go of its host, and no panic or thread of its own gets out."""

import contextlib
import ctypes
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from workloads import CREATE, NEVER, before_and_after_a_flush, flush, write, written

from harness import Lake, connect, rows, shell_command, status, value, wait_until
from harness.wait import PATIENCE

ROUNDS = int(os.environ.get("ROUNDS", "15"))
"""For the tests that repeat a race. `make torture` asks for more."""


def reconnect(_, database, open_sql, times):
    """Closes the database with the lake still open, as a careless script does."""
    for n in range(times):
        with connect(database) as db:
            rows(db, f"{open_sql}; {CREATE}")
            write(db, n)
        yield n


@pytest.mark.catalogs("duckdb")
@pytest.mark.parametrize(("host", "times"), [("host.duckdb", ROUNDS), (":memory:", 10)])
def test_close_and_connect_again(lake, host, times):
    child = lake.child(lakefront=False)
    database = host if host == ":memory:" else lake.folder / host
    child.start(reconnect, database, lake.open_sql(flush_interval=NEVER), times)
    child.result()
    assert child.exit() == 0
    assert written(lake.stock(), "lake") == list(range(times))


def read_each(folder, read):
    """Leaves out the threads and files that end between the listing and the read."""
    found = []
    for item in folder.iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(read(item))
    return found


def holdings(_):
    """The names of lakefront's threads, and what the process has open."""
    threads = read_each(Path("/proc/self/task"), lambda task: (task / "comm").read_text())
    files = read_each(Path("/proc/self/fd"), os.readlink)
    return [name for name in threads if name.startswith("lakefront")], sorted(f for f in files if "/proc/" not in f)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_closed_database_leaves_no_thread_file_or_connection(lake):
    child = lake.child(lakefront=False)
    before = child.call(holdings)
    child.call(reconnect, lake.folder / "host.duckdb", lake.open_sql(flush_interval=NEVER), 2)
    wait_until(lambda: child.call(holdings) == before, "everything to be let go")
    assert written(lake.stock(), "lake") == [0, 1]
    if lake.kind == "postgres":
        clients = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ 'lakefront'"
        assert not lake.wal(clients)


@pytest.mark.catalogs("duckdb")
def test_an_open_waits_for_a_query_that_has_seen_the_closed_lake(lake):
    db = lake.open()
    other = db.cursor()
    rows(other, "BEGIN; FROM __ducklake_metadata_lake.ducklake_snapshot")
    rows(db, "CALL lakefront_close('lake')")
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(rows, db, lake.open_sql())
        time.sleep(0.3)
        rows(other, "COMMIT")
    assert opening.result()[0][0] == "lake"


def test_a_normal_exit_flushes(lake):
    child = lake.spawn(flush_interval=NEVER)
    rows(child, CREATE)
    write(child, 0)
    assert child.exit() == 0
    assert written(lake.stock(), "lake") == [0]


def end_in_a_late_exit_handler(db):
    """Stands for a static object that DuckDB makes after the open, and that a flush needs."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, None, None)
    # A connection that is never closed, so that only the exit can cause a flush.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(db.cursor()))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems run exit handlers in their usual order")
@pytest.mark.catalogs("sqlite")
def test_the_last_flush_comes_before_every_other_exit_handler(lake):
    child = lake.spawn(flush_interval=NEVER)
    rows(child, CREATE)
    write(child, 0)
    child.call(end_in_a_late_exit_handler)
    assert child.exit() == 0
    assert written(lake.stock(), "lake") == [0]


def linger_in_finalization(db):
    """Keeps a connection, and Python, half alive for some seconds after its `atexit` functions have run."""

    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(4)

    sys.modules["slow"] = Slow()
    sys.modules["slow"].connection = db.cursor()


@pytest.mark.catalogs("duckdb")
def test_python_ends_during_a_flush(lake):
    child = lake.spawn(failpoints="flush.after_read=sleep(1500)", flush_interval="20 milliseconds")
    child.call(linger_in_finalization)
    rows(child, "CREATE TABLE lake.t AS FROM range(20000) t(n); CALL lakefront_set_key('lake', 't', ['n'])")
    rows(child, "CALL lakefront_delete('lake', 't', {n: 0})")
    assert child.exit() == 0
    assert value(lake.stock(), "SELECT min(n) FROM lake.t") == 1


@pytest.mark.catalogs("sqlite")
def test_an_exit_does_not_wait_for_a_stuck_flush(lake):
    child = lake.spawn(failpoints="flush.after_read=sleep(600000)", flush_interval=NEVER)
    rows(child, CREATE)
    write(child, 0)
    assert child.exit() == 0
    assert before_and_after_a_flush(lake.open()) == [0]


@pytest.mark.timeout(900)
def test_shells_exit_while_the_worker_is_busy(tmp_path, postgres):
    """`make torture` runs more of them."""

    def run_shells(kind, times):
        with Lake(kind, tmp_path / kind, postgres) as lake:
            for shell in range(times):
                writes = [f"CALL lakefront_insert('lake', 't', {{writer: {shell}, n: {n}}})" for n in range(5)]
                script = [lake.open_sql(flush_interval="1 millisecond", flush_rows=1), CREATE, *writes]
                command = shell_command("-bail", "-c", "; ".join(script))
                done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
                assert (done.returncode, done.stderr) == (0, ""), f"shell {shell} on {kind}, after:\n{done.stdout}"
            return rows(lake.spawn(), "SELECT count(*), count(DISTINCT t) FROM lake_live.t")

    shares = dict.fromkeys(["duckdb", "sqlite", "postgres"], ROUNDS)
    with ThreadPoolExecutor() as pool:
        counts = list(pool.map(run_shells, shares, shares.values()))
    assert counts == [[(5 * times, 5 * times)] for times in shares.values()]


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_panic_in_a_call_is_an_error(lake):
    db = lake.spawn(failpoints="append.before_commit=1*panic;flush.before_commit=2*panic", flusher=False)
    rows(db, CREATE)
    with pytest.raises(duckdb.Error, match="has a bug"):
        write(db, 0)
    write(db, 1)
    # A flush tries twice.
    with pytest.raises(duckdb.Error, match="has a bug"):
        flush(db)
    assert before_and_after_a_flush(db) == [1]


@pytest.mark.catalogs("sqlite")
def test_the_worker_reports_a_panic_and_goes_on(lake):
    db = lake.spawn(failpoints="flush.after_read=3*panic", flush_interval="200 milliseconds")
    rows(db, CREATE)
    write(db, 0)
    assert "has a bug" in wait_until(lambda: status(db)["last_error"], "the error")
    wait_until(lambda: written(db, "lake") == [0], "a flush")


@pytest.mark.catalogs("duckdb")
def test_two_databases_of_one_process_share_no_state(lake, tmp_path):
    with Lake("duckdb", tmp_path / "other") as other:
        first, second = lake.open(), other.open()
        for n, db in enumerate((first, second)):
            rows(db, CREATE)
            write(db, n)
        rows(first, "CALL lakefront_close('lake')")
        assert before_and_after_a_flush(second) == [1]


def test_a_host_with_one_thread_and_the_lake_as_its_default(lake):
    db = lake.connect(threads=1)
    rows(db, f"{lake.open_sql()}; {CREATE}; USE lake")
    write(db, 0)
    assert before_and_after_a_flush(db) == [0]
    rows(db, "USE memory; CALL lakefront_close('lake')")
    assert value(db, "SELECT count(*) FROM lakefront_status()") == 0


@pytest.mark.catalogs("duckdb")
def test_the_users_settings_stay_as_they_were(lake):
    db = lake.connect()
    rows(db, "LOAD ducklake; LOAD icu; SET TimeZone = 'Asia/Tokyo'")
    settings = "SELECT name, value FROM duckdb_settings()"
    before = set(rows(db, settings))
    rows(db, f"{lake.open_sql()}; {CREATE}")
    write(db, 0)
    flush(db)
    assert before <= set(rows(db, settings))
    rows(db, "CALL lakefront_close('lake')")
