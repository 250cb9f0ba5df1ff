"""A write that returned survives a crash or a power cut, and reaches the lake once."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import pytest
from workloads import CREATE, NEVER, before_and_after_a_flush, flush, keep_flushing, keep_writing, write, written

from harness import ChildDied, rows, status, wait_until

FLUSH_STEPS = ["flush.after_read", "flush.before_sync", "flush.before_commit", "flush.after_commit"]


@pytest.mark.parametrize(("step", "survivors"), [("append.before_commit", 3), ("append.after_commit", 4)])
def test_a_kill_during_an_append_leaves_the_call_whole_or_absent(lake, step, survivors):
    writer = lake.spawn(failpoints=f"{step}=3*off->return(kill)", flusher=False)
    rows(writer, CREATE)
    for n in range(3):
        write(writer, n)
    with pytest.raises(ChildDied):
        rows(writer, "CALL lakefront_insert('lake', 't', [{writer: 0, n: 3}, {writer: 1, n: 3}])")

    db = lake.open()
    assert before_and_after_a_flush(db) == list(range(survivors))
    assert written(db, writer=1) == list(range(3, survivors))


@pytest.mark.parametrize("step", FLUSH_STEPS)
def test_a_kill_during_a_flush_loses_and_repeats_nothing(lake, step):
    flusher = lake.spawn(failpoints=f"{step}=return(kill)", flush_interval=NEVER)
    rows(flusher, f"{CREATE}; CREATE TABLE lake.keyed AS SELECT i AS id, 'old' AS state FROM range(3) t(i)")
    rows(flusher, "CALL lakefront_set_key('lake', 'keyed', ['id'])")
    for n in range(3):
        write(flusher, n)
    rows(flusher, "CALL lakefront_upsert('lake', 'keyed', [{id: 0, state: 'new'}, {id: 3, state: 'new'}])")
    rows(flusher, "CALL lakefront_delete('lake', 'keyed', {id: 1})")
    with pytest.raises(ChildDied):
        flush(flusher)

    db = lake.open(flush_interval=NEVER)
    assert written(db, "lake") == ([0, 1, 2] if step == "flush.after_commit" else [])
    write(db, 3)
    assert before_and_after_a_flush(db) == [0, 1, 2, 3]
    assert rows(db, "FROM lake.keyed ORDER BY id") == [(0, "new"), (2, "old"), (3, "new")]


@pytest.mark.catalogs("sqlite", "postgres")
@pytest.mark.parametrize("step", FLUSH_STEPS)
def test_a_flush_that_fails_is_tried_again(lake, step):
    db = lake.spawn(failpoints=f"{step}=2*return", flush_interval="50 milliseconds")
    rows(db, CREATE)
    for n in range(3):
        write(db, n)
        wait_until(lambda: not status(db)["pending_rows"], "the flusher to recover")
    assert written(db, "lake") == [0, 1, 2]
    assert status(db)["dead_letters"] == 0


def test_a_failed_append_wrote_nothing(lake):
    db = lake.spawn(failpoints="append.before_commit=1*off->1*return")
    rows(db, CREATE)
    write(db, 0)
    with pytest.raises(duckdb.Error, match="fail point"):
        write(db, 1)
    write(db, 2)
    assert before_and_after_a_flush(db) == [0, 2]


def keep_writing_and_flushing(db, writer):
    threading.Thread(target=sum, args=[keep_flushing(db.cursor())], daemon=True).start()
    yield from keep_writing(db, writer)


def test_kills_at_any_moment(lake):
    acknowledged = []
    for number in range(3):
        writer = lake.spawn()
        rows(writer, CREATE)
        writer.start(keep_writing_and_flushing, number)
        wait_until(lambda: len(writer.yielded) > 70 * (number + 1), "writes")  # noqa: B023
        writer.kill()
        acknowledged.append(writer.yielded)

    db = lake.open()
    for number, sure in enumerate(acknowledged):
        # The call that was under way may have committed.
        assert before_and_after_a_flush(db, number) in (sure, [*sure, len(sure)])


@pytest.mark.catalogs("duckdb", "postgres")
@pytest.mark.parametrize("step", ["trim.before_delete", "trim.after_delete"])
def test_a_kill_during_a_trim_never_reuses_an_lsn(lake, step):
    flusher = lake.spawn(failpoints=f"{step}=return(kill)", flush_interval=NEVER, wal_retention="0 seconds")
    rows(flusher, CREATE)
    lsn = write(flusher, 0)
    flusher.start(flush)
    assert flusher.wait() == -signal.SIGKILL

    db = lake.open()
    assert write(db, 1) > lsn
    assert before_and_after_a_flush(db) == [0, 1]


@pytest.mark.catalogs("duckdb", "sqlite")
def test_the_wal_of_a_deleted_lake_is_not_replayed(lake):
    first = lake.spawn(flusher=False)
    rows(first, CREATE)
    write(first, 7)
    first.kill()
    [leftover] = lake.wal_files()
    for file in lake.folder.glob(f"{lake.catalog_file.name}*"):
        if "lakefront" not in file.name:
            file.unlink()

    second = lake.spawn()
    rows(second, CREATE)
    write(second, 0)
    assert before_and_after_a_flush(second) == [0]
    second.exit()

    # Nor is it when it stands in the place of the new lake's.
    [own] = set(lake.wal_files()) - {leftover}
    for suffix in ("", "-wal", "-shm"):
        Path(f"{own}{suffix}").unlink(missing_ok=True)
        Path(f"{leftover}{suffix}").rename(f"{own}{suffix}")
    with pytest.raises(duckdb.Error, match="another lake"):
        lake.open()


@pytest.mark.catalogs("postgres")
def test_the_wal_of_a_dropped_catalog_is_not_replayed(lake):
    for n in range(3):
        writer = lake.spawn(flusher=False)
        rows(writer, CREATE)
        write(writer, n)
        assert written(writer) == [n]
        writer.kill()
        catalog = lake.wal("SELECT tablename FROM pg_tables WHERE tablename ~ '^ducklake_'")
        lake.wal(f"SET search_path = lakefront; DROP TABLE {', '.join(name for (name,) in catalog)}")


class SyncLog:
    """The paths that a child process has synced, in order."""

    def __init__(self, library, file):
        self.file = file
        self.slowly = file.with_suffix(".slowly")
        self.env = {"LD_PRELOAD": str(library), "SYNC_LOG": str(file), "SYNC_SLOWLY": str(self.slowly)}

    def take(self):
        paths = [Path(line) for line in self.file.read_text().splitlines()] if self.file.exists() else []
        self.file.write_text("")
        return paths


@pytest.fixture
def syncs(tmp_path):
    if sys.platform != "linux":
        pytest.skip("syncs are watched through LD_PRELOAD and /proc")
    library = tmp_path / "log_syncs.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("log_syncs.c")], check=True)
    return SyncLog(library, tmp_path / "syncs")


def new_files_and_their_folders(lake):
    files = lake.parquet_files()
    assert files
    return {*files, *(folder for file in files for folder in file.parents if folder.is_relative_to(lake.data_path))}


@pytest.mark.catalogs("duckdb", "sqlite")
def test_each_write_is_synced_before_it_returns(lake, syncs):
    writer = lake.spawn(env=syncs.env, flusher=False)
    rows(writer, CREATE)
    [wal] = lake.wal_files()
    for n in range(5):
        syncs.take()
        write(writer, n)
        assert Path(f"{wal}-wal") in syncs.take()


@pytest.mark.catalogs("duckdb", "postgres")
def test_parquet_files_are_synced_before_the_wal_is_trimmed(lake, syncs):
    options = {"flush_interval": NEVER, "wal_retention": "0 seconds", "inlining_row_limit": 0}
    flusher = lake.spawn(env=syncs.env, failpoints="trim.before_delete=return(kill)", **options)
    rows(flusher, f"{CREATE}; ALTER TABLE lake.t SET PARTITIONED BY (writer)")
    write(flusher, 0, writer=0)
    write(flusher, 0, writer=1)
    flusher.start(flush)
    assert flusher.wait() == -signal.SIGKILL
    assert new_files_and_their_folders(lake) <= set(syncs.take())


def test_the_lake_path_syncs_its_files_before_it_returns(lake, syncs):
    writer = lake.spawn(env=syncs.env, write_path="lake", inlining_row_limit=0)
    rows(writer, CREATE)
    write(writer, 0)
    assert new_files_and_their_folders(lake) <= set(syncs.take())


@pytest.mark.catalogs("sqlite")
def test_a_write_after_a_slow_commit_goes_to_the_new_table(lake, syncs):
    writer = lake.spawn(env=syncs.env)
    rows(writer, CREATE)
    # A reader keeps SQLite from changing the catalog's files again after the commit.
    rows(lake.child(lakefront=False), f"{lake.attach_sql()}; BEGIN; FROM lake.t")
    syncs.slowly.touch()
    rows(writer, CREATE.replace("CREATE TABLE IF NOT EXISTS", "CREATE OR REPLACE TABLE"))
    syncs.slowly.unlink()
    write(writer, 0)
    assert before_and_after_a_flush(writer) == [0]


def test_files_that_a_power_cut_emptied_are_written_again(lake):
    flusher = lake.spawn(failpoints="flush.before_sync=return(kill)", flush_interval=NEVER, inlining_row_limit=0)
    rows(flusher, CREATE)
    write(flusher, 0)
    with pytest.raises(ChildDied):
        flush(flusher)
    assert lake.parquet_files()
    for file in lake.parquet_files():
        file.write_bytes(b"")

    assert before_and_after_a_flush(lake.open()) == [0]
