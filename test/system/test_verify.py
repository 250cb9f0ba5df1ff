"""Each kind of damage is planted, found by lakefront_verify, and mended or explained by lakefront_repair."""

import duckdb
import pytest

from harness import ChildDied, literal, rows, value, wait_until

pytestmark = [pytest.mark.catalogs("duckdb"), pytest.mark.one_thread]
everywhere = pytest.mark.catalogs("duckdb", "sqlite", "postgres")


def fill(db, *, keyed=True):
    """Rows of plain SQL, in a file and inlined, and then two flushes."""
    rows(db, "CREATE TABLE lake.t AS SELECT i AS id, 0 AS v FROM range(100) r(i); INSERT INTO lake.t VALUES (-1, 0)")
    if keyed:
        rows(db, "CALL lakefront_set_key('lake', 't', ['id'])")
    verb = "upsert" if keyed else "insert"
    rows(db, f"SELECT lakefront_{verb}('lake', 't', list({{id: i, v: 1}})) FROM range(90, 150) r(i)")
    rows(db, "CALL lakefront_flush('lake')")
    rows(db, f"CALL lakefront_{verb}('lake', 't', {{id: 200, v: 2}})")
    if keyed:
        rows(db, "CALL lakefront_update('lake', 't', {id: 3, v: 3}); CALL lakefront_delete('lake', 't', {id: 120})")
    rows(db, "CALL lakefront_flush('lake')")
    return content(db)


def open_lake(lake, **options):
    return lake.open(flusher=False, inlining_row_limit=10, **options)


def content(db):
    return rows(db, "FROM lake.t ORDER BY ALL")


def problems(db):
    return rows(db, "SELECT kind, object FROM lakefront_verify('lake')")


def repair(db, dry_run=False):
    found = rows(db, "CALL lakefront_repair('lake', dry_run => ?)", dry_run)
    assert all(row[5] == dry_run for row in found)
    return [row[3:5] for row in found]


def data_files(lake):
    """Oldest first."""
    return [file for file in lake.parquet_files() if "delete" not in file.name]


def catalog(lake, table):
    return f"__ducklake_metadata_lake.{lake.namespace if lake.kind == 'postgres' else 'main'}.ducklake_{table}"


DAMAGE = {
    "missing_file": lambda file: file.unlink(),
    "truncated_file": lambda file: file.write_bytes(file.read_bytes()[:-20]),
    "damaged_file": lambda file: file.write_bytes(bytes(file.stat().st_size)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_flushed_file_is_written_anew(lake, kind):
    db = open_lake(lake)
    expected = fill(db, keyed=False)
    assert problems(db) == repair(db) == []
    file = data_files(lake)[1]
    DAMAGE[kind](file)
    assert problems(db) == [(kind, str(file))]
    assert [mended for mended, _ in repair(db, dry_run=True)] == [True]
    assert problems(db) == [(kind, str(file))]
    assert [mended for mended, _ in repair(db)] == [True]
    assert (problems(db), content(db)) == ([], expected)


@everywhere
def test_a_repair_makes_replicas_rebuild_and_consumers_start_again(lake):
    db = open_lake(lake)
    expected = fill(db)
    rows(db, "CREATE TABLE lake.other (id INTEGER); CALL lakefront_subscribe('lake', 'unharmed', 'other')")
    rows(db, "CALL lakefront_subscribe('lake', 'one', 't'); CALL lakefront_subscribe('lake', 'all', NULL)")
    before = value(db, "SELECT snapshot_id FROM lakefront_replicate('lake', 'near', follow => false)")
    data_files(lake)[1].unlink()
    assert [mended for mended, _ in repair(db)] == [True]

    assert value(db, "SELECT mode FROM lakefront_sync('near')") == "rebuild"
    assert rows(db, "FROM near.t ORDER BY ALL") == expected
    assert value(db, "SELECT expired FROM lakefront_snapshot_bounds('lake', after => ?)", before)
    assert rows(db, "SELECT consumer FROM lakefront_consumers('lake') WHERE NOT expired") == [("unharmed",)]
    assert rows(db, "FROM lakefront_poll('lake', 'unharmed')") == []
    for call in "poll('lake', 'one')", "poll('lake', 'all')", f"table_changes('lake', 't', {before}, now())":
        with pytest.raises(duckdb.Error, match=r"repaired.* read the table (itself|AT)"):
            rows(db, f"FROM lakefront_{call}")

    rows(db, "CALL lakefront_unsubscribe('lake', 'one'); CALL lakefront_subscribe('lake', 'one', 't')")
    rows(db, "CALL lakefront_delete('lake', 't', {id: 5}); CALL lakefront_flush('lake')")
    assert rows(db, "SELECT change_type, id FROM lakefront_poll('lake', 'one')") == [("delete", 5)]


@everywhere
def test_upserts_updates_and_deletes_are_replayed_and_pending_writes_follow(lake):
    db = open_lake(lake)
    expected = fill(db)
    rows(db, "CALL lakefront_upsert('lake', 't', {id: 300, v: 4})")
    for file in set(lake.parquet_files()) - {data_files(lake)[0]}:
        file.unlink()
    assert {mended for mended, _ in repair(db)} == {True}
    assert (problems(db), content(db)) == ([], expected)
    rows(db, "CALL lakefront_close('lake')")
    assert content(lake.stock()) == [*expected, (300, 4)]


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("step", ["before_commit", "before_retire"])
def test_a_repair_that_died_is_repeated(lake, step):
    doomed = lake.spawn(failpoints=f"repair.{step}=return(kill)", flusher=False, inlining_row_limit=10)
    expected = fill(doomed)
    data_files(lake)[-1].unlink()
    with pytest.raises(ChildDied):
        repair(doomed)
    db = open_lake(lake)
    assert {mended for mended, _ in repair(db)} == {True}
    assert (problems(db), content(db)) == ([], expected)


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("step", ["before_sync", "before_retire"])
def test_a_repair_keeps_a_pause_that_is_set_meanwhile(lake, step):
    slow = lake.spawn(failpoints=f"repair.{step}=1*return(stop)", flusher=False, inlining_row_limit=10)
    fill(slow)
    data_files(lake)[-1].unlink()
    db = lake.spawn(flusher=False)
    slow.start(repair)
    slow.wait_frozen()
    db.start(rows, "CALL lakefront_pause('lake', '1 hour')")
    left = "SELECT expires_at / 1e6 - strftime('%s') FROM holds WHERE name = 'pause'"
    wait_until(lambda: lake.wal(left)[0][0] > 600, "the pause")
    slow.thaw()
    assert {mended for mended, _ in slow.result()} == {True}
    db.result()
    rows(db, "CALL lakefront_delete('lake', 't', {id: 1})")
    with pytest.raises(duckdb.Error, match="paused"):
        rows(db, "CALL lakefront_flush('lake')")


@pytest.mark.parametrize(
    ("position", "meanwhile", "reason"),
    [
        (0, "SELECT 1", "did not come from the WAL"),
        (1, "INSERT INTO lake.t VALUES (-2, 0)", "did not come from the WAL"),
        (1, "CALL ducklake_expire_snapshots('lake', older_than => now())", "has expired"),
        (1, None, "no longer has"),
    ],
    ids=["plain file", "plain insert", "expired", "trimmed"],
)
def test_what_the_wal_cannot_explain_is_left_alone(lake, position, meanwhile, reason):
    db = open_lake(lake)
    fill(db, keyed=False)
    file = data_files(lake)[position]
    if meanwhile:
        rows(db, meanwhile)
    else:
        lake.wal("UPDATE control SET trimmed = 1")
    file.unlink()
    [(mended, action)] = repair(db)
    assert not mended
    assert reason in action
    assert problems(db) == [("missing_file", str(file))]


def test_a_row_count_unlike_the_catalogs(lake):
    db = open_lake(lake)
    fill(db, keyed=False)
    rows(db, f"UPDATE {catalog(lake, 'data_file')} SET record_count = 61 WHERE record_count = 60")
    assert problems(db) == [("wrong_row_count", str(data_files(lake)[1]))]


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_damaged_pending_entry_stops_the_flush_until_it_is_given_up(lake):
    db = open_lake(lake)
    rows(db, "CREATE TABLE lake.t (id INTEGER)")
    lsns = [value(db, "CALL lakefront_insert('lake', 't', ?)", {"id": n}) for n in range(3)]
    lake.wal(f"UPDATE {{wal}} SET entry = substr(entry, 1, length(entry) - 9) WHERE lsn = {lsns[1]}")
    for statement in ("FROM lake_live.t", "CALL lakefront_flush('lake')"):
        with pytest.raises(duckdb.Error, match=f"WAL entry {lsns[1]} is damaged"):
            rows(db, statement)
    assert problems(db) == [("damaged_wal_entry", f"LSN {lsns[1]}")]
    [(_, action)] = repair(db)
    assert "rows are lost" in action
    assert rows(db, "FROM lake_live.t ORDER BY id") == [(0,), (2,)]
    assert rows(db, "SELECT lsn FROM lakefront_dead_letters('lake')") == [(lsns[1],)]
    assert problems(db) == []


@pytest.mark.catalogs("sqlite")
def test_a_damaged_flushed_entry_is_trimmed(lake):
    db = open_lake(lake)
    expected = fill(db)
    lake.wal("UPDATE {wal} SET entry = zeroblob(size) WHERE lsn = 2")
    assert problems(db) == [("damaged_wal_entry", "LSN 2")]
    assert [mended for mended, _ in repair(db)] == [True]
    assert (problems(db), content(db), rows(db, "FROM lakefront_dead_letters('lake')")) == ([], expected, [])


def test_a_repeated_key_and_a_second_watermark_are_reported(lake):
    db = open_lake(lake)
    fill(db)
    rows(db, "INSERT INTO lake.t VALUES (7, 7); INSERT INTO lake._lakefront.watermark VALUES (1)")
    assert [kind for kind, _ in problems(db)] == ["bad_watermark", "repeated_key"]
    assert "(7)" in value(db, "SELECT detail FROM lakefront_verify('lake') WHERE kind = 'repeated_key'")
    assert [mended for mended, _ in repair(db)] == [False, False]


@pytest.mark.catalogs("postgres")
def test_a_stock_delete_that_commits_over_a_flush_is_mended(lake):
    db = open_lake(lake)
    fill(db)
    stock = lake.stock()
    rows(stock, "BEGIN; DELETE FROM lake.t WHERE id = 20")
    rows(db, "SELECT lakefront_delete('lake', 't', list({id: i})) FROM range(20, 60) r(i)")
    rows(db, "CALL lakefront_flush('lake')")
    rows(stock, "COMMIT")
    assert "double_delete" in dict(problems(db))
    repair(db)
    assert problems(db) == []
    assert value(stock, "SELECT count(id) FROM lake.t WHERE id BETWEEN 20 AND 59") == 0


@pytest.mark.catalogs("postgres")
def test_a_stock_delete_that_commits_over_a_merge_is_reported(lake):
    db = open_lake(lake)
    fill(db, keyed=False)
    stock = lake.stock()
    rows(stock, "BEGIN; DELETE FROM lake.t WHERE id = 20")
    rows(db, "CALL ducklake_merge_adjacent_files('lake')")
    rows(stock, "COMMIT")
    assert [kind for kind, _ in problems(db)] == ["stray_delete"]


def test_a_delete_file_whose_data_file_is_gone(lake):
    db = open_lake(lake)
    fill(db)
    rows(db, f"UPDATE {catalog(lake, 'delete_file')} SET data_file_id = 999 WHERE delete_count = 1")
    assert "stray_delete" in dict(problems(db))


def test_an_encrypted_lake_with_partitions_is_sound(lake):
    db = open_lake(lake, encrypted=True)
    rows(db, "CREATE TABLE lake.p (city VARCHAR, n INTEGER); ALTER TABLE lake.p SET PARTITIONED BY (city)")
    rows(db, "CALL lakefront_insert('lake', 'p', [{city: 'São/Paulo 1%', n: 1}, {city: NULL, n: 2}])")
    fill(db)
    assert problems(db) == []


def test_on_s3(lake, s3):
    lake.data_path = f"{s3.bucket()}/data/"
    db = lake.connect()
    rows(db, s3.secret_sql())
    rows(db, lake.open_sql(flusher=False, inlining_row_limit=10))
    rows(db, "CREATE TABLE lake.p (city VARCHAR, n INTEGER); ALTER TABLE lake.p SET PARTITIONED BY (city)")
    rows(db, "CALL lakefront_insert('lake', 'p', {city: 'São/Paulo 1%', n: 1})")
    expected = fill(db)
    assert problems(db) == []
    with pytest.raises(duckdb.Error, match="403"):
        rows(db, f"FROM lakefront_verify('lake', s3 => {literal(s3.option(secret='wrong-key'))})")
    file = value(db, "SELECT max(data_file) FROM ducklake_list_files('lake', 't')")
    s3.files().delete_file(file.removeprefix("s3://"))
    arguments = f"'lake', s3 => {literal(s3.option())}"
    assert rows(db, f"SELECT kind, object, mended FROM lakefront_repair({arguments})") == [("missing_file", file, True)]
    assert (rows(db, f"FROM lakefront_verify({arguments})"), content(db)) == ([], expected)
