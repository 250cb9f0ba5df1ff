"""Servers that are set up in another way than the usual: poolers, old string literals, publications, languages."""

import duckdb
import pytest
from workloads import CREATE, before_and_after_a_flush, flush, write

from harness import rows, status, value, wait_until
from harness.pgbouncer import PgBouncer

pytestmark = [pytest.mark.catalogs("postgres"), pytest.mark.one_thread]


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1, "min_pool_size": 4},
        {"pool_mode": "transaction", "server_reset_query_always": 1},
        {"pool_mode": "statement", "default_pool_size": 1},
    ],
    ids=lambda settings: " ".join([settings["pool_mode"], *list(settings)[1:]]),
)
def test_a_pooler_that_shares_sessions_is_refused(lake, postgres, settings):
    with PgBouncer(postgres, **settings) as pooler:
        with pytest.raises(duckdb.Error, match="pooler in transaction mode"):
            lake.open(catalog=f"postgres:{pooler.dsn(lake.database)}")
        assert lake.wal("SELECT 1 FROM pg_namespace WHERE nspname = 'lakefront'") == []


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_pooler_serves_if_the_wal_has_a_session(lake, postgres, mode):
    with PgBouncer(postgres, pool_mode=mode) as pooler:
        wal = lake.catalog if mode == "transaction" else None
        db = lake.open(catalog=f"postgres:{pooler.dsn(lake.database)}", wal=wal)
        rows(db, CREATE)
        write(db, 0)
        assert before_and_after_a_flush(db) == [0]
        rows(db, "CALL lakefront_close('lake')")


@pytest.mark.parametrize("is_adopted", [False, True])
def test_backslashes_survive_a_server_that_takes_them_for_escapes(lake, postgres, is_adopted):
    postgres.sql(f"ALTER DATABASE {lake.database} SET standard_conforming_strings = off")
    lake.catalog += " options='-c work_mem=7MB'"
    db = lake.connect()
    if is_adopted:
        rows(db, lake.attach_sql())
    for _ in range(2):
        rows(db, "CALL lakefront_open('lake')" if is_adopted else lake.open_sql())
        rows(db, "CALL lakefront_close('lake')")
    rows(db, "CALL lakefront_open('lake')" if is_adopted else lake.open_sql())
    assert value(db, "FROM postgres_query('__ducklake_metadata_lake', 'SELECT current_setting(''work_mem'')')") == "7MB"

    table, texts = r'"a\b"', ["\\", "a\\nb", "it\\'s", "z\\\\"]
    rows(db, rf"""CREATE TABLE lake.{table} ("k\t" VARCHAR, b BLOB, d VARCHAR DEFAULT 'x\')""")
    rows(db, r"CALL lakefront_set_key('lake', ?, ['k\t'])", table)
    rows(db, f"INSERT INTO lake.{table} VALUES (?, ?, DEFAULT)", texts[0], b"\\\0")
    for text in texts[1:]:
        rows(db, "CALL lakefront_upsert('lake', ?, ?)", table, {"k\\t": text, "b": b"\\\0"})
        flush(db)
    expected = [(text, b"\\\0", "x\\") for text in texts]
    for _ in range(2):
        assert rows(db, f"FROM lake_live.{table} ORDER BY 1") == expected
        assert [rows(db, rf'FROM lake.{table} WHERE "k\t" = ?', text)[0] for text in texts] == expected
        rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds', grace => '0 seconds')")
    assert rows(db, "FROM lakefront_verify('lake')") == []
    rows(db, "CALL lakefront_close('lake')")


PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"


@pytest.mark.parametrize("published", ["first", "after stock made the lake", "while it is open"])
def test_a_lake_works_under_a_publication(lake, published):
    if published != "first":
        rows(stock := lake.stock(), CREATE)
        stock.close()
    if published != "while it is open":
        lake.wal(PUBLISH)
    db = lake.open(flusher=False)
    if published == "while it is open":
        lake.wal(PUBLISH)
    rows(db, f"{CREATE}; INSERT INTO lake.t VALUES (0, 0), (0, 1); CALL lakefront_set_key('lake', 't', ['n'])")
    rows(db, "CALL lakefront_delete('lake', 't', {n: 0}); CALL lakefront_upsert('lake', 't', {writer: 0, n: 2})")
    assert before_and_after_a_flush(db) == [1, 2]
    rows(db, "DELETE FROM lake.t WHERE n = 2")
    rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds', wal_retention => '0 seconds')")
    assert (before_and_after_a_flush(db), status(db)["last_error"]) == ([1], None)


def test_plain_sql_can_change_a_table_that_is_new_under_a_publication(lake):
    lake.wal(PUBLISH)
    db = lake.open()
    rows(db, f"{CREATE}; INSERT INTO lake.t VALUES (0, 0), (0, 1)")
    lacking = "SELECT 1 FROM pg_class WHERE relname ~ '^ducklake_inlined_data_[0-9]' AND relreplident = 'd'"
    wait_until(lambda: not lake.wal(lacking), "the new table to be seen")
    rows(db, "DELETE FROM lake.t WHERE n = 0")
    assert before_and_after_a_flush(db) == [1]


def refuse_commits(lake, count, message):
    """Not every Postgres is built with its translations, so a trigger speaks for it."""
    lake.wal(f"""
        CREATE SEQUENCE tries;
        CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') <= {count} THEN RAISE '{message}'; END IF;
            RETURN new;
        END $$;
        CREATE TRIGGER clash BEFORE INSERT ON lakefront.ducklake_snapshot FOR EACH ROW EXECUTE FUNCTION clash()""")


def test_a_conflict_is_known_by_its_constraint(lake):
    db = lake.open(flusher=False)
    rows(db, CREATE)
    write(db, 0)
    refuse_commits(lake, 2, 'ключ повторяется: "ducklake_snapshot_pkey"')
    assert before_and_after_a_flush(db) == [0]
    assert lake.wal("SELECT last_value FROM tries") == [(3,)]


def test_a_conflict_that_names_nothing_is_retried_where_errors_are_translated(lake):
    lake.wal(f"""
        CREATE FUNCTION pg_describe_object(oid, oid, integer) RETURNS text LANGUAGE sql AS $$ SELECT 'язык sql' $$;
        ALTER DATABASE {lake.database} SET search_path = public, pg_catalog""")
    db = lake.open(flusher=False)
    rows(db, CREATE)
    write(db, 0)
    refuse_commits(lake, 1, "не удалось сериализовать доступ")
    assert before_and_after_a_flush(db) == [0]
    # By this word DuckLake carries the commit over a rival's.
    assert value(db, "SELECT max(commit_extra_info) FROM ducklake_snapshots('lake')") == "concurrent"


def test_a_role_that_cannot_mend_published_tables_is_told_how(lake, postgres):
    lake.stock().close()
    role = f"role_{lake.database}"
    lake.wal(f"""
        {PUBLISH};
        CREATE ROLE {role} LOGIN PASSWORD 'guest-pw';
        GRANT ALL ON SCHEMA lakefront TO {role};
        GRANT ALL ON ALL TABLES IN SCHEMA lakefront TO {role}""")
    guest = f"postgres:{postgres.dsn(lake.database, user=role, password='guest-pw')}"
    with pytest.raises(duckdb.Error, match=r"REPLICA IDENTITY FULL.*ducklake_table_stats"):
        lake.open(catalog=guest)
    lake.open(catalog=guest, read_only=True)
