"""What earlier builds stored is still read, and what a later one stores is refused."""

import contextlib
import shutil
import sqlite3
import tarfile

import duckdb
import golden
import psycopg
import pytest

from harness import literal, rows, value, wait_until

pytestmark = [pytest.mark.catalogs("sqlite", "postgres"), pytest.mark.one_thread]

ORDERS = [(1, "paid", 10), (3, "new", 30)]
ORDER_BY = "CALL lakefront_set_key('lake', 'orders', ['id'], order_by => 'total')"
ADD = "SELECT duplicate FROM lakefront_add('lake', 'orders', {id: 1, total: 1}, idempotency_key => 'new')"

oldest_and_newest = pytest.mark.parametrize(
    "restore", [golden.ARCHIVES[0], golden.ARCHIVES[-1]], indirect=True, ids=["oldest", "newest"]
)


@pytest.fixture(params=golden.ARCHIVES, ids=lambda archive: archive.name.split(".")[0])
def restore(request, tmp_path):
    """Copies a folder of the archive to where a lake is, and returns a function that mends the paths in a text."""
    with tarfile.open(request.param) as archive:
        # Python has the filter from 3.11.4 on.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "archive")

    def restore(name, lake):
        shutil.copytree(tmp_path / "archive" / name, lake.folder, dirs_exist_ok=True)
        origin = (tmp_path / "archive" / golden.ORIGIN).read_text()
        return lambda text: text.replace(f"{origin}/{name}", str(lake.folder))

    return restore


def move_data_path(catalog, move):
    with contextlib.closing(sqlite3.connect(catalog, isolation_level=None)) as store:
        store.create_function("move", 1, move)
        store.execute("UPDATE ducklake_metadata SET value = move(value) WHERE key = 'data_path'")


@pytest.fixture
def old(lake, restore):
    move = restore(lake.kind, lake)
    if lake.kind == "postgres":
        lake.server.sql(move((lake.folder / "dump.sql").read_text()), lake.database)
    else:
        move_data_path(lake.catalog_file, move)
    lake.options["flusher"] = False
    return lake


def test_there_is_an_archive():
    assert golden.ARCHIVES


def test_the_wal_the_system_tables_and_a_replica(old):
    db = old.open()
    assert rows(db, "FROM lakefront_verify('lake')") == []
    assert rows(db, "SELECT id, status FROM lake.orders ORDER BY id") == [(1, "new"), (2, "new")]
    assert rows(db, "SELECT table_name, op FROM lakefront_dead_letters('lake')") == [("doomed", "insert")]
    assert rows(db, "SELECT producer, sequence FROM lakefront_producers('lake')") == [("till", 7)]
    changes = rows(db, "SELECT op, id FROM lakefront_poll('lake', 'audit')")
    assert changes == [("upsert", 1), ("upsert", 2), ("update", 1), ("delete", 2), ("upsert", 3)]

    path = literal(old.folder / "replica.duckdb")
    replicate = f"lakefront_replicate('lake', 'copy', path => {path}, tables => ['orders'], follow => false)"
    assert value(db, f"SELECT mode FROM {replicate}") == "incremental"
    assert rows(db, "FROM copy.orders ORDER BY id") == ORDERS

    every_type = rows(db, f"SELECT COLUMNS(*)::VARCHAR FROM ({golden.EVERY_TYPE})")
    for catalog in ("lake_live", "lake"):
        assert rows(db, f"FROM {catalog}.orders ORDER BY id") == ORDERS
        assert rows(db, f"SELECT COLUMNS(*)::VARCHAR FROM {catalog}.every_type") == every_type
        rows(db, "CALL lakefront_flush('lake')")
    rows(db, "CALL lakefront_upsert('lake', 'orders', {id: 3, status: 'sent'}); CALL lakefront_flush('lake')")
    assert value(db, "SELECT status FROM lake.orders WHERE id = 3") == "sent"

    rows(db, ORDER_BY)
    assert [value(db, ADD) for _ in range(2)] == [False, True]
    rows(db, "CALL lakefront_upsert('lake', 'orders', {id: 1, status: 'late', total: 10})")
    assert rows(db, "FROM lakefront_get('lake', 'orders', {id: 1})") == [(1, "paid", 11)]


def check_order_by_and_idempotency_keys(db, lsns):
    repeat = "SELECT lsn, duplicate FROM lakefront_delete('lake', 'stock', {sku: 'a'}, idempotency_key => ?)"
    assert [rows(db, repeat, key) for key in ("look", "sale", "delivery")] == [[(lsn, True)] for lsn in lsns]
    rows(db, "CALL lakefront_upsert('lake', 'stock', {sku: 'a', qty: 0, seen: 1}); CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.stock") == [("a", 4, 2)]
    assert value(db, "SELECT value FROM lake._lakefront.settings WHERE name = 'format'") == "3"


@pytest.mark.parametrize("restore", [golden.ARCHIVES[3]], indirect=True, ids=["format-4"])
def test_order_by_and_idempotency_keys(old):
    check_order_by_and_idempotency_keys(old.open(), [None, 4, 3])


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("restore", [golden.ARCHIVES[3]], indirect=True, ids=["format-4"])
def test_order_by_and_idempotency_keys_of_the_write_path_lake(lake, restore):
    move = restore("direct", lake)
    move_data_path(lake.catalog_file, move)
    check_order_by_and_idempotency_keys(lake.open(), [None] * 3)


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("restore", [golden.ARCHIVES[4]], indirect=True, ids=["format-5"])
def test_a_truncate_and_rejected_rows(lake, restore):
    move_data_path(lake.catalog_file, restore("stream", lake))
    db = lake.open(flusher=False)
    for catalog in ("lake_live", "lake"):
        assert rows(db, f"FROM {catalog}.stream") == [(3,)]
        assert rows(db, "SELECT rows->>'$[0].n' FROM lakefront_dead_letters('lake')") == [("flushed",), ("pending",)]
        rows(db, "CALL lakefront_flush('lake')")


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("restore", [golden.ARCHIVES[5]], indirect=True, ids=["format-6"])
def test_a_mirror(source, lake, restore):
    move_data_path(lake.catalog_file, restore("mirror", lake))
    db, listed = lake.open(), "SELECT table_name, state FROM lakefront_mirrors('lake')"
    assert rows(db, listed) == [("notes", "stopped"), ("orders", "waiting")]
    assert rows(db, "FROM lake_live.orders ORDER BY id") == [(1, ["a"], "new"), (2, None, "new")]
    source.sql("CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (3, 'other')")
    rows(db, f"{source.drop_sql()}; {source.mirror_sql(tables=['orders'], follow=False)}")
    source.check_same(db, "orders")
    rows(db, "UPDATE lake._lakefront.mirrors SET format = 99")
    with pytest.raises(duckdb.Error, match="from a newer lakefront"):
        rows(db, listed)


@pytest.mark.catalogs("postgres")
@pytest.mark.parametrize("restore", [golden.ARCHIVES[2]], indirect=True, ids=["format-3"])
def test_a_role_that_owns_nothing_gets_idempotency_keys_once_the_owner_has_opened(old):
    role = f"role_{old.database}"
    old.wal(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'guest-pw'; GRANT ALL ON SCHEMA lakefront TO {role};
        GRANT ALL ON ALL TABLES IN SCHEMA lakefront TO {role};
        GRANT ALL ON ALL SEQUENCES IN SCHEMA lakefront TO {role}""")
    guest = old.open(catalog=f"postgres:{old.server.dsn(old.database, user=role, password='guest-pw')}")
    rows(guest, "CALL lakefront_add('lake', 'orders', {id: 1, total: 5}, at_least => 0)")
    with pytest.raises(duckdb.Error, match="idempotency_key needs the WAL to be migrated"):
        rows(guest, ADD)
    owner = old.open()
    assert [value(db, ADD) for db in (guest, owner, guest)] == [False, True, True]
    assert value(guest, "SELECT total FROM lakefront_get('lake', 'orders', {id: 1})") == 16


@pytest.mark.parametrize("restore", [golden.ARCHIVES[1]], indirect=True, ids=["format-2"])
def test_a_table_that_is_held_back(old):
    db = old.open()
    tables = "SELECT (SELECT list(id) FROM {0}.behind), (SELECT list(id) FROM {0}.ahead)"
    assert (rows(db, tables.format("lake")), rows(db, tables.format("lake_live"))) == ([(None, [2])], [([1], [2])])
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, tables.format("lake")) == [([1], [2])]


@pytest.mark.catalogs("postgres")
def test_the_append_function_is_renewed(old):
    db = old.open()
    old.wal("ALTER SEQUENCE lakefront.lakefront_lsn RESTART")
    last = value(db, "SELECT last_lsn FROM lakefront_status()")
    assert value(db, "CALL lakefront_upsert('lake', 'orders', {id: 4})") > last


def control(lake):
    return "lakefront.lakefront_control" if lake.kind == "postgres" else "control"


def repeat_the_last_entry(lake):
    """Returns a function that appends it again as the first release does, with statements prepared once."""
    if lake.kind == "sqlite":
        sql = "INSERT INTO wal SELECT lsn + 1, written_at, row_count, size, entry FROM wal ORDER BY lsn DESC LIMIT 1"
        return lambda: lake.wal(sql)
    [(entry,)] = lake.wal("SELECT entry FROM {wal} ORDER BY lsn DESC LIMIT 1")
    [(version,)] = lake.wal("SELECT max(schema_version) FROM lakefront.ducklake_snapshot")
    connection = lake.server.connect(lake.database)

    def append():
        read = f"SELECT lake_id, epoch, keying, trimmed, flushed FROM {control(lake)}"
        [(_, epoch, *_)] = connection.execute(read, prepare=True)
        sql = """SELECT outcome, answer FROM lakefront.lakefront_append(
                     ARRAY[%s::BIGINT], ARRAY[%s::BIGINT], '{1}', '{NULL}', '{NULL}', '{NULL}', ARRAY[%s::BYTEA])"""
        [(outcome, _)] = connection.execute(sql, [version, epoch, entry], prepare=True)
        assert outcome == 0

    return append


def test_the_wal_is_migrated_under_a_writer_of_the_first_release(old):
    append = repeat_the_last_entry(old)
    append()
    db = old.spawn()
    assert old.wal(f"SELECT format, revision FROM {control(old)}") == [(2, 3)]
    append()
    rows(db, "CALL lakefront_flush('lake')")
    assert value(db, "SELECT count(*) FROM lake.every_type") == 3


@pytest.mark.parametrize("restore", [golden.ARCHIVES[0]], indirect=True, ids=["format-1"])
def test_the_wal_keeps_its_format_while_another_has_it_open(old):
    def write_and_look():
        rows(old.spawn(), "CALL lakefront_upsert('lake', 'orders', {id: 4}); CALL lakefront_close('lake')")
        [(entry,)] = old.wal("SELECT entry FROM {wal} ORDER BY lsn DESC LIMIT 1")
        return old.wal(f"SELECT format FROM {control(old)}"), entry[:3]

    other = old.spawn(read_only=True)
    assert write_and_look() == ([(1,)], b"LF\1")
    writer = old.spawn()
    for call in (ORDER_BY, ADD, "CALL lakefront_truncate('lake', 'orders')"):
        with pytest.raises(duckdb.Error, match="needs the WAL to be migrated"):
            rows(writer, call)
    rows(writer, "CALL lakefront_close('lake')")
    rows(other, "CALL lakefront_close('lake')")
    assert write_and_look() == ([(2,)], b"LF\2")


@pytest.mark.catalogs("postgres")
@pytest.mark.parametrize("restore", [golden.ARCHIVES[0]], indirect=True, ids=["format-1"])
def test_a_flusher_of_the_first_release_that_was_cut_off_gets_no_lease(old):
    take = """INSERT INTO lakefront.lakefront_holds VALUES ('lease', 'old', 9e18)
              ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at"""
    old.wal(take)
    db = old.spawn(flusher=True)
    wait_until(lambda: value(db, "SELECT is_flusher FROM lakefront_status()"))
    with pytest.raises(psycopg.Error, match="needs_a_newer_lakefront"):
        old.wal(take)


@oldest_and_newest
def test_a_reader_migrates_nothing(old):
    before = old.wal(f"SELECT * FROM {control(old)}")
    assert rows(old.spawn(read_only=True), "FROM lake_live.orders ORDER BY id") == ORDERS
    assert old.wal(f"SELECT * FROM {control(old)}") == before


@pytest.mark.catalogs("postgres")
@oldest_and_newest
def test_a_busy_wal_is_migrated_by_a_later_open(old):
    columns = f"SELECT count(*) FROM {control(old)} AS control WHERE to_jsonb(control) ? 'revision'"
    rows(old.spawn(), "CALL lakefront_close('lake')")
    old.wal(f"ALTER TABLE {control(old)} DROP COLUMN revision")
    with old.server.connect(old.database) as backup:
        backup.execute(f"BEGIN; LOCK {control(old)} IN ACCESS SHARE MODE")
        rows(old.spawn(), "CALL lakefront_upsert('lake', 'orders', {id: 4})")
        assert old.wal(columns) == [(0,)]
    assert value(old.spawn(), "SELECT count(*) FROM lake_live.orders") == 3
    assert old.wal(columns) == [(1,)]


@pytest.mark.catalogs("postgres")
@oldest_and_newest
def test_the_function_of_a_later_release_is_left_alone(old):
    source = "SELECT prosrc FROM pg_proc WHERE proname = 'lakefront_append'"
    before = old.wal(source)
    old.wal(f"ALTER TABLE {control(old)} ADD COLUMN IF NOT EXISTS revision BIGINT")
    old.wal(f"UPDATE {control(old)} SET revision = 1000")
    rows(old.open(), "CALL lakefront_upsert('lake', 'orders', {id: 4})")
    assert old.wal(source) == before


@oldest_and_newest
def test_a_newer_wal_is_refused(old):
    old.wal(f"UPDATE {control(old)} SET format = 1000")
    with pytest.raises(duckdb.Error, match=r"WAL has format 1000.*upgrade"):
        old.open()


@pytest.mark.catalogs("sqlite")
@oldest_and_newest
def test_newer_system_tables_are_refused(old):
    rows(old.stock(), "UPDATE lake._lakefront.settings SET value = '1000' WHERE name = 'format'")
    with pytest.raises(duckdb.Error, match=r"_lakefront has format 1000.*upgrade"):
        old.open()


@pytest.mark.catalogs("sqlite")
def test_a_repository_and_its_working_catalog(lake, restore):
    move = restore("versions", lake)
    work, state = lake.folder / "work.sqlite", lake.folder / "work.sqlite.fdl.json"
    state.write_text(move(state.read_text()))
    move_data_path(work, move)
    db, repository = lake.connect(), literal(lake.folder / "repository")
    rows(db, f"CALL lakefront_open('lake', catalog => {literal(f'sqlite:{work}')})")
    rows(db, "CALL lakefront_commit('lake', 'Third'); CALL lakefront_close('lake')")
    assert rows(db, f"SELECT list(message ORDER BY seq) FROM lakefront_repo_log({repository})") == [
        (["First", "Second", "Third"],)
    ]
    for ref, towns in {"v1": ["Alder"], "main": ["Alder", "Birch", "Cedar"]}.items():
        rows(db, f"CALL lakefront_repo_attach({repository}, 'at_{ref}', ref => '{ref}')")
        assert value(db, f"SELECT list(name ORDER BY name) FROM at_{ref}.towns") == towns
