"""Replicas: following another process, losing or mistaking a file, and crashes."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from harness import Lake, rows, value, wait_until
from harness.child import ChildDied

SHARED = pytest.mark.catalogs("sqlite", "postgres")
ONE = pytest.mark.catalogs("sqlite")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replicas" / "near.duckdb"


def open_with_tables(lake, size=1000, **options):
    db = lake.open(**{"flusher": False, **options})
    rows(db, f"CREATE TABLE lake.t AS SELECT i AS id, md5(i::VARCHAR) AS text FROM range({size}) r(i)")
    rows(db, "CREATE TABLE lake.log (id BIGINT); CALL lakefront_set_key('lake', 't', ['id'])")
    return db


def write(db, number):
    batch = {"t": {"upsert": {"id": number, "text": "written"}}, "log": {"insert": {"id": number}}}
    rows(db, "CALL lakefront_write('lake', ?)", batch)


def write_on(db):
    for number in range(10**9):
        write(db, number)
        yield number


def replicate(db, path, *, follow=False):
    return value(db, "SELECT mode FROM lakefront_replicate('lake', 'near', path => ?, follow => ?)", str(path), follow)


def sync(db):
    return value(db, "SELECT mode FROM lakefront_sync('near')")


def content(db, name):
    digest = "SELECT count(*), sum(hash(r)) FROM {}.{} r"
    return [rows(db, digest.format(name, table)) for table in ("t", "log")]


def is_current(db):
    return content(db, "near") == content(db, "lake_live")


@SHARED
@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_a_follower_shows_whole_writes_of_another_process(lake, path, write_path):
    db = open_with_tables(lake, write_path=write_path)
    replicate(db, path, follow=True)
    writer = lake.spawn(flush_interval="200 milliseconds")
    writer.start(write_on)
    states = set()

    def has_seen_many_states():
        [(written, logged)] = rows(db, "SELECT count_if(text = 'written'), (SELECT count(*) FROM near.log) FROM near.t")
        assert written == logged
        states.add(logged)
        return len(states) > 8

    wait_until(has_seen_many_states, "the replica to follow")
    writer.stop()
    rows(writer, "CALL lakefront_flush('lake'); DELETE FROM lake.t WHERE id % 2 = 0")
    wait_until(lambda: is_current(db), "the replica to catch up")
    assert value(db, "SELECT last_error FROM lakefront_replicas()") is None


def cut(path, size):
    os.truncate(path, size)


def garble(path):
    with path.open("r+b") as file:
        for block in range(12288, path.stat().st_size, 262144):
            file.seek(block + 100)
            file.write(b"garbage")


DAMAGE = {
    "deleted": os.remove,
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "emptied": lambda path: cut(path, 0),
    "cut in the header": lambda path: cut(path, 100),
    "cut in half": lambda path: cut(path, path.stat().st_size // 2),
    "cut at the end": lambda path: cut(path, path.stat().st_size - 5000),
}


@ONE
def test_a_closed_file_is_rebuilt_after_any_damage(lake, path):
    db = open_with_tables(lake, 50_000)
    replicate(db, path)
    for number, damage in enumerate([*DAMAGE.values(), garble, lambda path: path.write_bytes(b"junk" * 9999)]):
        rows(db, "CALL lakefront_close('near')")
        damage(path)
        write(db, number)
        assert (number, replicate(db, path), is_current(db)) == (number, "rebuild", True)


@ONE
def test_damage_in_any_one_block_is_found(lake, path):
    db = open_with_tables(lake, 30_000)
    replicate(db, path)
    rows(db, "CALL lakefront_close('near')")
    sound = path.read_bytes()
    for block in range(12288, len(sound), 262144):
        path.write_bytes(sound[: block + 100] + b"garbage" + sound[block + 107 :])
        replicate(db, path)
        write(db, -block)
        sync(db)
        assert is_current(db)
        assert value(db, "SELECT text FROM near.t WHERE id = 29999") == value(db, "SELECT md5('29999')")
        rows(db, "CALL lakefront_close('near')")


@ONE
def test_an_open_file_is_rebuilt_after_any_damage(lake, path):
    db = open_with_tables(lake, 50_000)
    replicate(db, path)
    for number, (name, damage) in enumerate(DAMAGE.items()):
        write(db, number)
        sync(db)
        damage(path)
        assert (name, sync(db), is_current(db)) == (name, "rebuild", True)
    rows(db, "CALL lakefront_close('near')")
    assert replicate(db, path) == "none"
    assert not list(path.parent.glob("*-new-*"))


@ONE
def test_readers_keep_a_whole_state_while_a_deleted_file_is_rebuilt(lake, path):
    db = open_with_tables(lake)
    replicate(db, path, follow=True)
    old, reader = content(db, "near"), db.cursor()
    rows(reader, "BEGIN; FROM near.t")
    path.unlink()
    write(db, 1)
    wait_until(lambda: value(db, "SELECT count(*) FROM near.log"), "the write to arrive")
    wait_until(lambda: value(db, "SELECT path FROM duckdb_databases() WHERE database_name = 'near'") != str(path), "it")
    write(db, 2)
    wait_until(lambda: is_current(db), "the new file to follow")
    assert content(reader, "near") == old
    rows(reader, "COMMIT")

    def is_home():
        assert is_current(db)
        return path.exists() and not list(path.parent.glob("*-new-*"))

    wait_until(is_home, "the replica to get its path back")


def read_during_sync(db):
    with ThreadPoolExecutor() as threads:
        syncing, seen = threads.submit(sync, db.cursor()), set()
        while not syncing.done():
            seen.update(rows(db, "SELECT count(*), (SELECT count(*) FROM near.log) FROM near.t"))
        return syncing.result(), seen


@ONE
def test_a_replica_behind_the_horizon_shows_its_old_state_until_it_is_rebuilt(lake, path):
    db = open_with_tables(lake)
    follower = lake.spawn(flusher=False, failpoints="replica.after_table=sleep(200)")
    replicate(follower, path)
    write(db, -1)
    rows(db, "CALL lakefront_maintain('lake', wal_retention => '0 seconds')")
    mode, seen = follower.call(read_during_sync)
    assert (mode, seen - {(1001, 1)}, is_current(follower)) == ("rebuild", {(1000, 0)}, True)
    rows(db, "DELETE FROM lake.t WHERE id = 1; DELETE FROM lake.t WHERE id = 2")
    rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds')")
    assert (sync(follower), is_current(follower)) == ("rebuild", True)


@ONE
def test_another_lake_s_replica_is_rebuilt(lake, path, tmp_path):
    with Lake("sqlite", tmp_path / "other") as other:
        db = open_with_tables(other, 5)
        rows(db, "CREATE TABLE lake.extra (id INTEGER)")
        replicate(db, path)
    db = open_with_tables(lake)
    assert (replicate(db, path), is_current(db)) == ("rebuild", True)
    assert rows(db, "FROM duckdb_tables() WHERE table_name = 'extra'") == []


@ONE
@pytest.mark.parametrize(
    "change", ["INSERT INTO lake.log VALUES ({})", "CALL lakefront_insert('lake', 'log', {{id: {}}})"]
)
def test_a_replica_of_a_history_that_a_restore_undid_is_rebuilt(lake, path, tmp_path, change):
    rows(open_with_tables(lake), "CALL lakefront_close('lake')")
    shutil.copytree(lake.folder, tmp_path / "backup")
    for number in (1, 2):
        db = lake.spawn(flusher=False)
        rows(db, change.format(number))
        assert (replicate(db, path), rows(db, "FROM near.log")) == ("rebuild", [(number,)])
        db.kill()
        shutil.rmtree(lake.folder)
        shutil.copytree(tmp_path / "backup", lake.folder)


@ONE
def test_a_file_that_is_no_replica_is_left_alone(lake, path):
    db = open_with_tables(lake)
    path.parent.mkdir()
    notes, mine = path.with_name("notes.txt"), path.with_name("mine.duckdb")
    notes.write_text("dear diary\n" * 2000)
    rows(db, f"ATTACH '{mine}' AS mine; CREATE TABLE mine.t AS SELECT 1; DETACH mine")
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for file in (notes, mine, lake.catalog_file, *lake.wal_files()):
        with pytest.raises(duckdb.Error, match="is not a replica"):
            replicate(db, file)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before

    # Not even where a replica used to be.
    replicate(db, path)
    rows(db, "CALL lakefront_close('near')")
    shutil.copy(mine, path)
    with pytest.raises(duckdb.Error, match="is not a replica"):
        replicate(db, path)
    shutil.copy(notes, path)
    replicate(db, path)
    assert [file.read_bytes() for file in path.parent.glob("*.damaged-*")] == [before[notes]]


@ONE
def test_a_file_in_use_or_of_a_newer_format_is_refused(lake, path):
    db = open_with_tables(lake)
    replicate(db, path)
    with pytest.raises(duckdb.Error, match="in use by another replica"):
        replicate(lake.open(flusher=False), path)
    rows(db, "UPDATE near._lakefront.replica SET format = 2; CALL lakefront_close('near')")
    with pytest.raises(duckdb.Error, match="format 2, from a newer lakefront"):
        replicate(db, path)


@ONE
@pytest.mark.parametrize("point", ["after_entries", "after_table", "before_commit", "after_commit"])
def test_a_crash_in_a_sync_leaves_the_old_state_or_the_new(lake, path, point):
    db = open_with_tables(lake)
    replicate(db, path)
    old = content(db, "near")
    rows(db, "CALL lakefront_close('near')")
    write(db, 1)
    rows(db, "CALL lakefront_flush('lake'); DELETE FROM lake.t WHERE id < 5")
    write(db, 2)
    with pytest.raises(ChildDied):
        replicate(lake.spawn(flusher=False, failpoints=f"replica.{point}=return(kill)"), path)
    for suffix in ("", ".wal"):
        shutil.copy(f"{path}{suffix}", f"{path}.copy{suffix}")
    rows(db, f"ATTACH '{path}.copy' AS left_behind")
    assert content(db, "left_behind") == (content(db, "lake_live") if point == "after_commit" else old)
    assert (replicate(db, path), is_current(db)) == ("none" if point == "after_commit" else "incremental", True)


@ONE
@pytest.mark.parametrize("point", ["after_table", "after_build", "before_rename", "after_rename"])
def test_a_crash_in_a_build_leaves_nothing_in_the_way(lake, path, point):
    db = open_with_tables(lake)
    write(db, 1)
    with pytest.raises(ChildDied):
        replicate(lake.spawn(flusher=False, failpoints=f"replica.{point}=return(kill)"), path)
    assert (replicate(db, path), is_current(db)) == ("none" if point == "after_rename" else "rebuild", True)
    assert not list(path.parent.glob("*-new-*"))


@ONE
@pytest.mark.parametrize("point", ["before_commit", "after_commit"])
def test_a_failed_sync_applies_nothing_twice(lake, path, point):
    db = open_with_tables(lake)
    follower = lake.spawn(flusher=False, failpoints=f"replica.{point}=1*off->1*return")
    replicate(follower, path)
    write(db, 1)
    with pytest.raises(duckdb.Error, match="fail point"):
        sync(follower)
    assert "fail point" in value(follower, "SELECT last_error FROM lakefront_replicas()")
    assert (sync(follower) != "rebuild", is_current(follower)) == (True, True)


@pytest.mark.catalogs("postgres")
def test_a_follower_serves_reads_while_postgres_is_down_and_then_goes_on(lake, path):
    db = open_with_tables(lake)
    replicate(db, path, follow=True)
    lake.server.stop()
    try:
        wait_until(lambda: value(db, "SELECT last_error FROM lakefront_replicas()"), "the follower to notice")
        assert value(db, "SELECT count(*) FROM near.t") == 1000
    finally:
        lake.server.start()
    write(lake.open(flusher=False), 1)
    wait_until(lambda: value(db, "SELECT count(*) FROM near.log"), "the follower to go on")


@ONE
def test_a_follower_ends_with_its_database_and_frees_its_file(lake, path):
    db = open_with_tables(lake)
    follower = lake.spawn(flusher=False)
    replicate(follower, path, follow=True)
    assert follower.exit() == 0
    assert replicate(db, path, follow=True) == "none"
    db.close()
    db = lake.open(flusher=False)
    assert replicate(db, path, follow=True) == "none"
    rows(db, "DETACH near")
    wait_until(lambda: not rows(db, "FROM lakefront_replicas()"), "the replica to be forgotten")
    assert replicate(db, path) == "none"


@ONE
def test_deleted_rows_do_not_pile_up(lake, path):
    db = open_with_tables(lake, 150_000)
    replicate(db, path)
    rows(db, "DELETE FROM lake.t WHERE id % 100 > 0")
    sync(db)
    write(db, 1)
    sync(db)
    assert value(db, "SELECT max(estimated_size) FROM duckdb_tables() WHERE database_name = 'near'") < 2000
    assert is_current(db)
