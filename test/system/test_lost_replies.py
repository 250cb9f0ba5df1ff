"""Postgres commits, the reply is lost, and DuckLake deletes the files that its snapshot names."""

import time
from pathlib import Path

import duckdb
import pytest

from harness import ChildDied, connect, literal, rows, value, wait_until
from harness.proxy import Proxy
from harness.wait import PATIENCE

pytestmark = pytest.mark.catalogs("postgres")

UPSERT = "SELECT lakefront_upsert('lake', 't', list({id: i, v: 1})) FROM range(50, 150) r(i)"
WRITES = {
    "append": ("SELECT lakefront_insert('lake', 't', list({id: i, v: 1})) FROM range(100, 150) r(i)", (150, 50)),
    "upsert": (UPSERT, (150, 100)),
    "delete": ("SELECT lakefront_delete('lake', 't', list({id: i})) FROM range(30) r(i)", (70, 0)),
}
TOTALS = "SELECT count(id), sum(v) FROM lake.t"


@pytest.fixture
def proxy(lake):
    with Proxy(lake.server.port) as proxy:
        lake.catalog = f"postgres:{lake.server.dsn(lake.database, port=proxy.port)}"
        lake.options |= {"flusher": False, "inlining_row_limit": 0}
        yield proxy


def fill(db, *, keyed=True, partitioned=False):
    rows(db, "CREATE TABLE lake.t (id BIGINT, v INTEGER)")
    if partitioned:
        rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (v)")
    rows(db, "INSERT INTO lake.t SELECT i, 0 FROM range(100) r(i)")
    if keyed:
        rows(db, "CALL lakefront_set_key('lake', 't', ['id'])")


def spare_count(lake):
    return lake.wal("SELECT count(*) FROM lakefront.lakefront_spares")[0][0]


def backup_files(lake):
    return list(Path(lake.data_path).glob(".lakefront-backups/*/*"))


def is_readable(db):
    try:
        return rows(db, TOTALS)
    except duckdb.Error:
        return False


@pytest.mark.parametrize("kind", WRITES)
@pytest.mark.parametrize("delivers", [True, False], ids=["reply", "request"])
def test_a_flush_whose_commit_is_lost_lands_once(lake, proxy, kind, delivers):
    db = lake.open()
    fill(db, keyed=kind != "append")
    write, totals = WRITES[kind]
    rows(db, write)
    proxy.lose_commit(delivers=delivers)
    with pytest.raises(duckdb.Error, match="outcome of the commit is unknown"):
        rows(db, "CALL lakefront_flush('lake')")
    stock = lake.stock()
    assert rows(stock, TOTALS) == [totals if delivers else (100, 0)]
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(stock, TOTALS) == [totals]


def test_the_write_path_lake_says_unknown_and_does_not_repeat(lake, proxy):
    db = lake.open(write_path="lake")
    fill(db, keyed=False)
    # With this, DuckLake words every error as if it had met conflicts.
    rows(db, "SET GLOBAL ducklake_max_retry_count = 1")
    proxy.lose_commit()
    with pytest.raises(duckdb.Error, match="unknown"):
        rows(db, WRITES["append"][0])
    assert rows(lake.stock(), TOTALS) == [(150, 50)]


@pytest.mark.parametrize("healer", ["opens later", "is running"])
def test_another_process_puts_back_what_a_dead_one_lost(lake, proxy, healer):
    doomed = lake.spawn(failpoints="flush.before_put_back=return(stop)")
    fill(doomed)
    rows(doomed, UPSERT)
    stock, files = lake.stock(), lake.parquet_files()
    other = lake.spawn() if healer == "is running" else None
    if other:
        other.freeze()
    proxy.lose_commit()
    doomed.start(rows, "CALL lakefront_flush('lake')")
    doomed.wait_frozen()
    doomed.kill()
    assert lake.parquet_files() == files
    assert not is_readable(stock)
    other.thaw() if other else lake.open()
    assert wait_until(lambda: is_readable(stock), "the files to come back") == [(150, 100)]


@pytest.mark.parametrize("partitioned", [False, True], ids=["flat", "partitioned"])
def test_files_come_back_on_s3_with_the_users_own_secret(lake, proxy, s3, partitioned):
    lake.data_path = f"{s3.bucket()}/data/"
    # DuckLake deletes without the temporary secrets, so it needs the keys as settings too.
    settings = {"endpoint": s3.endpoint, "access_key_id": s3.key_id, "secret_access_key": s3.secret}
    settings |= {"use_ssl": False, "url_style": "path", "region": s3.region}
    keys = s3.secret_sql() + "".join(f"; SET GLOBAL s3_{name} = {literal(item)}" for name, item in settings.items())
    doomed, stock, healer = lake.child(failpoints="flush.before_put_back=return(kill)"), lake.connect(), lake.connect()
    for db in (doomed, stock, healer):
        rows(db, keys)
    rows(doomed, lake.open_sql())
    fill(doomed, partitioned=partitioned)
    rows(doomed, UPSERT)
    proxy.lose_commit()
    with pytest.raises(ChildDied):
        rows(doomed, "CALL lakefront_flush('lake')")
    rows(stock, lake.attach_sql())
    assert not is_readable(stock)
    rows(healer, lake.open_sql())
    assert rows(stock, TOTALS) == [(150, 100)]

    rows(healer, "CALL lakefront_upsert('lake', 't', {id: 0, v: 7})")
    proxy.lose_commit()
    with pytest.raises(duckdb.Error, match="unknown"):
        rows(healer, "CALL lakefront_flush('lake')")
    assert rows(stock, TOTALS) == [(150, 107)]


def test_spares_go_with_a_known_outcome_and_expire_otherwise(lake, proxy):
    db = lake.open()
    fill(db)
    rows(db, UPSERT)
    rows(db, "CALL lakefront_flush('lake')")
    assert (spare_count(lake), backup_files(lake)) == (0, [])
    rows(db, UPSERT)
    proxy.lose_commit()
    with pytest.raises(duckdb.Error, match="unknown"):
        rows(db, "CALL lakefront_flush('lake')")
    assert spare_count(lake) == len(backup_files(lake)) > 0
    assert all(file.stat().st_nlink == 2 for file in backup_files(lake))
    assert lake.wal("SELECT sum(length(bytes)) FROM lakefront.lakefront_spares") == [(0,)]
    lake.wal("UPDATE lakefront.lakefront_spares SET kept_at = 0")
    wait_until(lambda: spare_count(lake) == 0, "the spares to expire")
    assert backup_files(lake) == []
    assert rows(db, TOTALS) == [(150, 100)]


def test_a_backup_that_is_kept_in_the_wal_is_put_back(lake):
    db = lake.open(flusher=False, inlining_row_limit=0)
    fill(db)
    [file] = lake.parquet_files()
    content = file.read_bytes()
    file.unlink()
    for part, piece in enumerate([content[:100], content[100:]]):
        spare = f"'o', {literal(file)}, {part}, {len(content)}, {time.time_ns() // 1000}, '\\x{piece.hex()}'"
        lake.wal(f"INSERT INTO lakefront.lakefront_spares VALUES ({spare})")
    wait_until(file.exists, "the file to come back")
    assert rows(db, TOTALS) == [(100, 0)]


def test_maintenance_removes_old_backups_that_have_lost_their_record(lake):
    db = lake.open()
    old, young = (
        Path(lake.data_path, ".lakefront-backups", f"{at:x}-1", "a.backup") for at in (1, time.time_ns() // 1000)
    )
    for file in (old, young):
        file.parent.mkdir(parents=True)
        file.touch()
    rows(db, "CALL lakefront_maintain('lake')")
    assert backup_files(lake) == [young]


@pytest.mark.parametrize(
    ("partitions", "option"),
    [("ts, b", ""), ("month(ts), month(day), day", ""), ("f, bucket(3, id)", ""), ("b", "hive_file_pattern")],
)
def test_files_come_back_whatever_their_folders_are_called(lake, proxy, partitions, option):
    db = lake.open()
    rows(db, "SET GLOBAL TimeZone = 'Asia/Tokyo'")
    rows(db, "CREATE TABLE lake.t (id BIGINT, v INTEGER, ts TIMESTAMPTZ, day DATE, b VARCHAR, f DOUBLE)")
    rows(db, f"ALTER TABLE lake.t SET PARTITIONED BY ({partitions})")
    if option:
        rows(db, f"CALL lake.set_option('{option}', false)")
    cells = "id: i, v: 1, ts: to_timestamp(2_678_000 * i), day: [DATE '2020-01-31'][i], b: 'ü =/%', f: 1e20 * i"
    rows(db, f"SELECT lakefront_insert('lake', 't', list({{{cells}}})) FROM range(3) r(i)")
    proxy.lose_commit()
    with pytest.raises(duckdb.Error, match="unknown"):
        rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, TOTALS) == [(3, 3)]


@pytest.mark.parametrize("delivers", [True, False], ids=["reply", "request"])
def test_a_lost_append_is_unknown_and_a_producer_makes_its_retry_safe(lake, proxy, delivers):
    db = lake.open()
    fill(db, keyed=False)
    write = "CALL lakefront_insert('lake', 't', {id: 100, v: 1}, producer => 'p', sequence => 1)"
    proxy.lose_append(delivers=delivers)
    with pytest.raises(duckdb.Error, match="outcome of this write is unknown"):
        rows(db, write)
    [(_, _, duplicate)] = rows(db, write)
    assert duplicate == delivers
    assert value(db, "SELECT sum(v) FROM lake_live.t") == 1


def test_a_stock_delete_under_an_open_flush_brings_no_row_back(lake):
    flusher = lake.spawn(flusher=False, failpoints="flush.before_sync=1*return(stop)")
    fill(flusher)
    rows(flusher, WRITES["delete"][0])
    flusher.start(rows, "CALL lakefront_flush('lake')")
    flusher.wait_frozen()
    stock = lake.stock()
    rows(stock, "DELETE FROM lake.t WHERE id = 5")
    flusher.thaw()
    flusher.result()
    assert rows(stock, "SELECT min(id), count(id) FROM lake.t") == [(30, 70)]


@pytest.mark.parametrize("is_hardened", [False, True])
def test_a_connection_that_ends_as_inlined_rows_are_read(lake, proxy, is_hardened):
    """DuckLake raises an internal error, after which DuckDB runs nothing more unless it was told otherwise."""
    host = lake.child(failpoints="flush.after_read=1*return(stop)", disable_database_invalidation=is_hardened)
    rows(host, lake.open_sql())
    fill(host)
    rows(host, UPSERT)
    host.start(rows, "CALL lakefront_flush('lake')")
    host.wait_frozen()
    trap = proxy.lose_inlined_read()
    host.thaw()
    if is_hardened:
        assert host.result()[0][1] > 0, "the flush tries again"
    else:
        with pytest.raises(duckdb.Error, match=r"index 0|invalidated|has been closed"):
            host.result()
    assert trap.sprung.is_set()
    assert host.exit() == 0
    assert rows(lake.open(), TOTALS.replace("lake.", "lake_live.")) == [(150, 100)]


@pytest.mark.parametrize("adopts", [False, True], ids=["attached", "adopted"])
def test_a_database_closes_after_a_commit_has_failed(lake, proxy, tmp_path, adopts):
    host, file = lake.child(lakefront=False), tmp_path / "host.duckdb"
    setup = f"{lake.attach_sql()}; CALL lakefront_open('lake', flusher => false)" if adopts else lake.open_sql()
    host.call(_connect, file, setup)
    proxy.lose_commit()
    host.start(_fail_a_flush_and_connect_again, file)
    assert host.result(timeout=PATIENCE) == 1


_HOST = []


def _connect(_, file, setup):
    _HOST.append(connect(file))
    rows(_HOST[0], setup)
    fill(_HOST[0])
    rows(_HOST[0], UPSERT)


def _fail_a_flush_and_connect_again(_, file):
    with _HOST.pop() as db:
        with pytest.raises(duckdb.Error, match="unknown"):
            rows(db, "CALL lakefront_flush('lake')")
        # Some turns of the monitor, which must not take the leaked connection for the user's or the other way round.
        time.sleep(0.5)
        assert rows(db, TOTALS) == [(150, 100)]
    return value(connect(file), "SELECT 1")
