"""The user's settings do not change what lakefront does. One that makes its work impossible is refused."""

import threading

import duckdb
import pytest
from settings import CLASSIFIED, ODD, REFUSED
from workloads import CREATE, before_and_after_a_flush, flush, write, written

from harness import CATALOGS, Lake, connect, rows, status, value, wait_until
from harness.engine import extension_file, literal

EXTENSIONS = "LOAD ducklake; LOAD postgres; LOAD sqlite; LOAD httpfs; LOAD parquet; LOAD json; LOAD icu"
LOCK = "SET lock_configuration = true"
MOMENTS = ("before LOAD", "before the open", "while open")
NOON_IN_TOKYO = 1_767_236_400


def set_all(settings, scope="GLOBAL"):
    return "; ".join(f"SET {scope} {name} = {literal(setting)}" for name, setting in settings.items())


def load_lakefront(db):
    db.load_extension(str(extension_file()))


def life_cycle(db, lake, after_first_flush="SELECT 1", zone_is_tokyo=False):
    """The keys differ only by case or accent, and a file's least and greatest swap places under a collation."""
    model = {}

    def call(function, *arguments):
        return rows(db, f"CALL lakefront_{function}({', '.join([literal('lake'), *arguments])})")

    def upsert(**numbers):
        noon = "2026-01-01 12:00:00" + ("" if zone_is_tokyo else "+09")
        new = [{"Key": key, "n": n, "at": noon, "bytes": "ab", "part": {"X": n}} for key, n in numbers.items()]
        call("upsert", "'Orders'", literal(new))
        model.update(numbers)

    def check(*places):
        for place in places:
            found = rows(db, f'SELECT "Key", n, epoch("at"), bytes, part."X" IS NULL FROM {place}."Orders"')
            assert sorted(found) == sorted((key, n, NOON_IN_TOKYO, b"ab", False) for key, n in model.items()), place

    def flush_and_check():
        check("lake_live")
        flush(db)
        check("lake_live", "lake")

    rows(db, lake.open_sql(flusher=False))
    columns = '"Key" VARCHAR, n INTEGER, "at" TIMESTAMPTZ, bytes BLOB, part STRUCT("X" INTEGER)'
    rows(db, f'CREATE TABLE lake."Orders" ({columns})')
    call("set_key", "'Orders'", "['Key']")
    first = value(db, "SELECT position FROM lakefront_subscribe('lake', 'reader', 'Orders')")
    upsert(a=1, B=2)
    flush(db)
    rows(db, after_first_flush)
    call("replicate", "'near'", f"path => '{lake.folder}/near.duckdb'", "follow => false")
    upsert(a=3)
    flush_and_check()
    upsert(A=4, b=5, á=6)
    flush_and_check()
    call("update", "'Orders'", "{Key: 'b', n: 7}")
    call("delete", "'Orders'", "{Key: 'B'}")
    model["b"] = 7
    del model["B"]
    with pytest.raises(duckdb.Error, match=r"column n.*Could not convert string"):
        call("upsert", "'Orders'", "{Key: 'c', n: 'many'}")
    rows(db, "ALTER TABLE lake.\"Orders\" ADD COLUMN since DATE DEFAULT '2026-01-01'")
    flush_and_check()
    rows(db, "CALL lakefront_sync('near')")
    check("near")

    replayed = {}
    for change, key, n in rows(db, "SELECT change_type, \"Key\", n FROM lakefront_poll('lake', 'reader')"):
        if change in ("delete", "update_preimage"):
            assert replayed.pop(key) == n
        else:
            assert replayed.setdefault(key, n) == n
    assert replayed == model
    assert [lsn for (lsn,) in rows(db, "SELECT lsn FROM lakefront_wal('lake', NULL)")] == [1, 1, 2, 3, 3, 3, 4, 5]
    call("unsubscribe", "'reader'")

    for n in range(3):
        upsert(**{f"z{n}": n})
        flush(db)
    files = "SELECT count(*) FROM lakefront_list_files('lake', 'Orders')"
    before = value(db, files)
    assert call("expire_snapshots", "older_than => to_timestamp(1e9)") == []
    call("maintain", "retention => '0 seconds'", "grace => '0 seconds'")
    assert value(db, files) < before
    assert value(db, f"SELECT expired FROM lakefront_snapshot_bounds('lake', after => {first})")
    check("lake_live", "lake")
    assert call("verify") == []
    upsert(A=8)
    assert status(db)["last_error"] is None
    rows(db, "CALL lakefront_close('near'); CALL lakefront_close('lake')")
    assert dict(rows(lake.stock(), 'SELECT "Key", n FROM lake."Orders"')) == model


def versions(db, folder):
    repo = literal(folder / "repo")
    rows(db, f"CALL lakefront_repo_init({repo}); CALL lakefront_checkout({repo}, '{folder}/work.sqlite')")
    rows(db, "CREATE TABLE lake.t (k VARCHAR, n INTEGER); CALL lakefront_set_key('lake', 't', ['k'])")
    for n, key in enumerate("aAa"):
        rows(
            db, f"CALL lakefront_upsert('lake', 't', {{k: '{key}', n: {n}}}); CALL lakefront_commit('lake', 'Set {n}')"
        )
    rows(db, f"CALL lakefront_close('lake'); CALL lakefront_repo_attach({repo}, 'published')")
    assert sorted(rows(db, "FROM published.t")) == [("A", 1), ("a", 2)]
    assert [message for (message,) in rows(db, f"SELECT message FROM lakefront_repo_log({repo})")][:3] == [
        f"Set {n}" for n in (2, 1, 0)
    ]
    rows(db, "DETACH published")


def test_every_setting_is_classified():
    with connect() as db:
        rows(db, EXTENSIONS)
        assert {name for (name,) in rows(db, "SELECT name FROM duckdb_settings()")} == CLASSIFIED


# Each catalog gets each set of settings and each moment, and each set gets each moment.
@pytest.mark.parametrize("turn", range(len(MOMENTS)))
def test_a_life_cycle_under_odd_settings(lake, turn):
    odd, moment = (turn + CATALOGS.index(lake.kind)) % len(ODD), MOMENTS[turn]
    db, statements = lake.connect(lakefront=False), set_all(ODD[odd])
    rows(db, EXTENSIONS)
    if moment == "before LOAD":
        rows(db, statements)
    load_lakefront(db)
    if moment == "before the open":
        rows(db, f"SET GLOBAL sqlite_disable_multithreaded_scans = true; {statements}; {LOCK}")
    life_cycle(db, lake, statements if moment == "while open" else "SELECT 1")
    if lake.kind == "duckdb" and moment != "before LOAD":
        versions(db, lake.folder)


@pytest.mark.catalogs("postgres")
def test_a_life_cycle_under_another_calendar(lake):
    db = lake.connect()
    rows(db, "SET GLOBAL Calendar = 'hebrew'")
    life_cycle(db, lake)


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("zone", ["UTC", "Etc/GMT+12"])
def test_nothing_is_expired_or_deleted_early_in_any_zone(lake, zone):
    db = lake.connect()
    rows(db, set_all({"TimeZone": zone}))
    rows(db, f"{lake.open_sql(flusher=False)}; {CREATE}; CALL lake.set_option('expire_older_than', '1 minute')")
    write(db, 0)
    flush(db)
    rows(db, "DROP TABLE lake.t")
    assert rows(db, "CALL lakefront_expire_snapshots('lake', older_than => now() - INTERVAL 1 MINUTE)") == []
    assert rows(db, "CALL lakefront_expire_snapshots('lake')") == []
    rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds', grace => '1 minute')")
    assert len(lake.parquet_files()) == 1
    rows(db, "CALL lakefront_maintain('lake', grace => '0 seconds')")
    assert lake.parquet_files() == []


@pytest.mark.catalogs("sqlite")
def test_live_views_hold_under_the_readers_own_settings(lake):
    db = lake.connect()
    own = {"default_collation": "nocase", "default_order": "desc", "Calendar": "hebrew", "sqlite_all_varchar": True}
    life_cycle(db, lake, set_all(own | {"preserve_identifier_case": False, "integer_division": True}, "SESSION"))


def test_a_life_cycle_in_the_callers_zone_under_a_locked_configuration(lake):
    moment = "while open" if lake.kind == "postgres" else "before LOAD"
    db = lake.connect(lakefront=False)
    rows(db, "SET GLOBAL TimeZone = 'Europe/Berlin'; SET SESSION TimeZone = 'Asia/Tokyo'")
    if moment == "before LOAD":
        rows(db, LOCK)
    load_lakefront(db)
    life_cycle(db, lake, LOCK if moment == "while open" else "SELECT 1", zone_is_tokyo=True)
    if lake.kind == "duckdb":
        versions(db, lake.folder)


@pytest.mark.parametrize("step", ["flush", "merge"])
def test_a_locked_configuration_lets_no_delete_slip_past_a_commit(lake, step):
    """DuckLake would carry either commit over the inlined delete, and the row would come back."""
    child = lake.spawn(failpoints=f"{step}.before_commit=sleep(1500)", flusher=False)
    rows(child, "CREATE TABLE lake.t AS FROM range(20000) t(n); INSERT INTO lake.t FROM range(20000, 40000)")
    rows(child, f"CALL lakefront_set_key('lake', 't', ['n']); {LOCK}")
    if step == "flush":
        rows(child, "CALL lakefront_delete('lake', 't', [{n: 1}, {n: 2}])")
    child.call(delete_during, "CALL lakefront_flush('lake')" if step == "flush" else "CALL lakefront_maintain('lake')")
    expected = [(0,), (3,)] if step == "flush" else [(0,), (2,), (3,)]
    assert rows(child, "FROM lake.t WHERE n < 4 ORDER BY n") == expected
    assert rows(child, "FROM lakefront_verify('lake')") == []
    fences = "SELECT count(*) FROM __ducklake_metadata_lake.{}.ducklake_snapshot_changes WHERE snapshot_id > 1e9"
    assert value(child, fences.format("lakefront" if lake.kind == "postgres" else "main")) == 0


def delete_during(db, call):
    delete = threading.Timer(1, rows, [db.cursor(), "DELETE FROM lake.t WHERE n = 1"])
    delete.start()
    rows(db, call)
    delete.join()


@pytest.mark.parametrize(
    ("name", "catalog_kind"), [(name, kind) for name, (_, kinds) in REFUSED.items() for kind in kinds]
)
def test_a_setting_that_breaks_ducklake_is_refused_until_it_is_put_back(name, catalog_kind, tmp_path, postgres):
    with Lake(catalog_kind, tmp_path, postgres) as lake:
        db = lake.open(flusher=False)
        rows(db, CREATE)
        write(db, 0)
        good = value(db, f"SELECT current_setting('{name}')") or False
        rows(db, set_all({name: REFUSED[name][0]}))
        for refused in (lambda: write(db, 1), lambda: flush(db), lambda: written(db)):
            with pytest.raises(duckdb.Error, match=f"global setting {name} is"):
                refused()
        rows(db, set_all({name: good}))
        assert before_and_after_a_flush(db) == [0]
        rows(db, f"{set_all({name: REFUSED[name][0]})}; {LOCK}")
        with pytest.raises(duckdb.Error, match=f"is closed.*{name}"):
            rows(db, "CALL lakefront_close('lake')")
        with pytest.raises(duckdb.Error, match=f"global setting {name} is"):
            rows(db, lake.open_sql())


@pytest.mark.catalogs("duckdb")
def test_a_collation_that_was_locked_before_load_is_refused_unless_it_may_change(lake):
    db = lake.connect(lakefront=False, default_collation="nocase")
    rows(db, LOCK)
    load_lakefront(db)
    with pytest.raises(duckdb.Error, match="add default_collation to allowed_configs"):
        rows(db, lake.open_sql())
    db = lake.connect(lakefront=False, default_collation="nocase")
    rows(db, f"SET allowed_configs = ['default_collation']; {LOCK}")
    load_lakefront(db)
    life_cycle(db, lake)


@pytest.mark.catalogs("duckdb")
def test_inlined_rows_of_a_sorted_table_survive_a_collation(lake):
    """DuckLake would sort the file by bytes, and number its deleted rows by the collation."""
    db = lake.open()
    rows(db, "CREATE TABLE lake.t (k VARCHAR); ALTER TABLE lake.t SET SORTED BY (k)")
    rows(db, "INSERT INTO lake.t VALUES ('a'), ('B'); DELETE FROM lake.t WHERE k = 'a'; SET default_collation = nocase")
    rows(db, "CALL lakefront_flush_inlined_data('lake')")
    assert rows(db, "SELECT inlined_rows, file_count FROM lakefront_tables('lake')") == [(0, 1)]
    assert rows(db, "FROM lake.t") == [("B",)]


@pytest.mark.catalogs("sqlite")
def test_a_sandbox_that_holds_the_lake_changes_nothing(lake):
    db = lake.connect()
    life_cycle(db, lake, f"SET allowed_directories = ['{lake.folder}']; SET enable_external_access = false; {LOCK}")


@pytest.mark.catalogs("sqlite")
def test_a_flusher_that_is_shut_out_of_the_data_path_takes_no_write(lake):
    db = lake.open()
    rows(db, f"{CREATE}; SET enable_external_access = false")
    with pytest.raises(duckdb.Error, match=r"nothing was written.*allowed_directories"):
        write(db, 0)
    db = lake.open()
    rows(db, "SET disabled_filesystems = 'LocalFileSystem'")
    wait_until(lambda: "disabled_filesystems" in (status(db)["last_error"] or ""), "the worker to notice")
    with pytest.raises(duckdb.Error, match=r"nothing was written.*disabled_filesystems"):
        write(db, 0)
    assert written(lake.open()) == []


@pytest.mark.catalogs("sqlite")
def test_a_read_only_host_reads_and_refuses_writes(lake):
    writer = lake.open(flusher=False)
    rows(writer, CREATE)
    write(writer, 0)
    lake.connect(lake.folder / "host.duckdb", lakefront=False).close()
    db = lake.connect(lake.folder / "host.duckdb", access_mode="read_only")
    rows(db, lake.open_sql())
    assert written(db) == [0]
    with pytest.raises(duckdb.Error, match="read-only"):
        write(db, 1)
