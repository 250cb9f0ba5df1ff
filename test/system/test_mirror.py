"""Mirrors of Postgres: what arrives, and what stops a table. The source is the judge."""

import datetime

import duckdb
import pytest

from harness import rows, value, wait_until
from harness.postgres import Postgres
from harness.source import Source

ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (1, 'new'), (2, NULL)"
LARGE = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 400) i)"


def states(db):
    return {
        table: (state, error)
        for table, state, error in rows(db, "SELECT table_name, state, last_error FROM lakefront_mirrors('lake')")
    }


def copies(db):
    return value(db, "SELECT count(*) FROM lake.snapshots() WHERE commit_message = 'prepare a mirror''s table'")


def wait_for_stop(db, table):
    wait_until(lambda: states(db)[table][0] == "stopped", f"{table} to stop")
    return states(db)[table][1]


def follow(source, db, sql, *tables):
    source.sql(sql)
    rows(db, source.mirror_sql())
    source.check_same(db, *tables)


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_copy_follow_resume_and_drop(source, lake, write_path):
    source.sql(f"""{ORDERS}; CREATE TABLE events (note text); CREATE TABLE other (i int); CREATE SCHEMA "Odd 'one";
        CREATE TABLE "Odd 'one"."a.{{b}}" ("x""y" int, "Z" text, n int, PRIMARY KEY ("Z", "x""y"))""")
    odd, db = '"Odd \'one"."a.{b}"', lake.open(write_path=write_path)
    called = rows(db, source.mirror_sql(tables=["orders", "public.events", odd]))
    assert [(*row[:3], *row[5:]) for row in called] == [
        ("shop", 'Odd \'one."a.{b}"', "following", None, 0),
        ("shop", "events", "following", None, 0),
        ("shop", "orders", "following", None, 2),
    ]
    source.sql(f"""INSERT INTO {odd} VALUES (1, 'a', 1), (1, 'A', 2), (2, E'\\\\\\n', 3);
        UPDATE {odd} SET "x""y" = 7 WHERE n = 1;
        INSERT INTO events VALUES ('twice'), ('twice'), (NULL);
        UPDATE orders SET status = 'paid'; DELETE FROM orders WHERE id = 1""")
    wait_until(lambda: rows(db, "FROM lake_live.orders") == [(2, "paid")], "the change")
    source.check_same(db, odd, "events")
    assert rows(db, "FROM lakefront_get('lake', 'orders', {id: 2})") == [(2, "paid")]
    db.execute("CALL lakefront_close('lake')").close()

    source.sql("TRUNCATE events; INSERT INTO events VALUES ('after'); INSERT INTO other VALUES (1)")
    db = lake.open()
    assert {state for state, _ in states(db).values()} == {"waiting"}
    rows(db, source.mirror_sql(follow=False))
    source.check_same(db, "orders", "events", odd)
    assert {state for state, _ in states(db).values()} == {"waiting"}
    rows(db, source.mirror_sql(tables=["other"]))
    follow(source, db, "INSERT INTO other VALUES (2); INSERT INTO events VALUES ('last')", "other", "events")
    assert copies(db) == 4

    assert [value(db, source.drop_sql()) for _ in range(2)] == [True, False]
    slots = f"SELECT slot_name FROM pg_replication_slots WHERE database = '{source.name}'"
    assert (
        source.sql(f"{slots} UNION SELECT pubname FROM pg_publication")
        == []
        == rows(db, "FROM lakefront_mirrors('lake')")
    )
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, "FROM lakefront_verify('lake')") == []
    db.execute("CALL lakefront_close('lake')").close()
    source.check_same(lake.stock(), "orders", "events", "other", odd, database="lake")
    stored = b"".join(file.read_bytes() for file in lake.folder.rglob("*") if file.is_file())
    assert source.server.password.encode() not in stored + (
        lake.server.dump(lake.database).encode() if lake.postgres else b""
    )


TYPES = {
    "boolean": ("BOOLEAN", "true", "false"),
    "smallint": ("SMALLINT", "-32768", "1"),
    "int": ("INTEGER", "2147483647", "0"),
    "bigint": ("BIGINT", "-9223372036854775808", "9007199254740993"),
    "real": ("FLOAT", "0.1", "-Infinity"),
    "float8": ("DOUBLE", "0.30000000000000004", "NaN"),
    "numeric(38, 10)": ("DECIMAL(38,10)", "-1234567890123456789012345678.0123456789", "0.5"),
    "text": ("VARCHAR", "tab\t line\n back\\ \\N \b\f\r\v é 🦆", ""),
    "char(3)": ("VARCHAR", "a  ", "abc"),
    "bytea": ("BLOB", b"\x00\xff\\", b""),
    "uuid": ("UUID", "ffffffff-89ab-cdef-0123-456789abcdef", "01234567-89ab-cdef-0123-456789abcdef"),
    "date": ("DATE", "2024-02-29", "infinity"),
    "time": ("TIME", "01:02:03.456789", "24:00:00"),
    "timestamp": ("TIMESTAMP", "1999-12-31 23:59:59.999999", "-infinity"),
    "timestamptz": ("TIMESTAMP WITH TIME ZONE", "2024-02-29 01:02:03+05", "1883-01-01 00:00:00+00"),
    "jsonb": ("JSON", '{"a": [1, "\\"", null]}', '"text"'),
    "int[]": ("INTEGER[]", [1, None], []),
    "text[]": ("VARCHAR[]", ["a,b", "NULL", None, '"{\\'], [""]),
    "positive": ("INTEGER", "1", "2"),
    "numeric": ("VARCHAR", "1" * 50 + ".50", "NaN"),
    "interval": ("VARCHAR", "-1 mons +2 days", "00:00:00.000001"),
    "timetz": ("VARCHAR", "01:02:03+05:30", "24:00:00-12"),
    "int[][]": ("VARCHAR", "{{1,2},{3,4}}", "[0:0]={1}"),
    "mood": ("VARCHAR", "glad", "sad"),
    "inet": ("VARCHAR", "10.0.0.0/8", "::1"),
    "int4range": ("VARCHAR", "[1,5)", "empty"),
    "point": ("VARCHAR", "(1,2.5)", "(0,0)"),
    "bit(3)": ("VARCHAR", "010", "111"),
}


def test_every_type_arrives_alike_by_copy_and_by_stream(source, lake):
    columns = ", ".join(f"c{at} {ty}" for at, ty in enumerate(TYPES))
    source.sql(f"""CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TABLE t (id serial PRIMARY KEY, {columns}, twice int GENERATED ALWAYS AS (id * 2) STORED);
        ALTER DATABASE {source.name} SET DateStyle = 'German';
        ALTER DATABASE {source.name} SET TimeZone = 'Asia/Kolkata';
        ALTER DATABASE {source.name} SET bytea_output = 'escape';
        ALTER DATABASE {source.name} SET extra_float_digits = 0""")
    samples = [*zip(*(samples for _, *samples in TYPES.values()), strict=True), [None] * len(TYPES)]
    db = lake.open()
    rows(db, "SET GLOBAL TimeZone = 'America/Lima'")
    for _ in range(2):
        with source.server.connect(source.name) as connection:
            insert = f"INSERT INTO t VALUES (DEFAULT, {', '.join(f'%s::{ty}' for ty in TYPES)})"
            connection.cursor().executemany(insert, samples)
        rows(db, source.mirror_sql())
    assert [row[1] for row in rows(db, "DESCRIBE lake.t")] == ["INTEGER", *(ty for ty, *_ in TYPES.values())]
    for _ in range(2):
        for number, row in enumerate(samples * 2, 1):
            same = ", ".join(f"c{at} IS NOT DISTINCT FROM ?::{ty}" for at, (ty, *_) in enumerate(TYPES.values()))
            [found] = rows(db, f"SELECT {same} FROM lake_live.t WHERE id = {number}", *row)
            assert [ty for ty, is_same in zip(TYPES, found, strict=True) if not is_same] == []
        rows(db, "CALL lakefront_flush('lake')")


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "USING INDEX by_code"])
def test_large_values_survive_updates_and_new_keys(source, lake, identity):
    source.sql(f"""CREATE TABLE docs (id int PRIMARY KEY, code text NOT NULL, n int, body text);
        CREATE UNIQUE INDEX by_code ON docs (code); ALTER TABLE docs REPLICA IDENTITY {identity};
        INSERT INTO docs SELECT i, i, 0, i || {LARGE} FROM generate_series(1, 3) i""")
    db, move = lake.open(), "UPDATE docs SET id = id + 10, code = code || '+'"
    for change in [
        "SELECT",
        "UPDATE docs SET n = 1",
        move,
        f"INSERT INTO docs VALUES (4, '4', 0, {LARGE}); UPDATE docs SET n = 2; {move}; {move} WHERE id > 22",
        f"TRUNCATE docs; INSERT INTO docs VALUES (5, '5', 0, {LARGE}); {move}; UPDATE docs SET n = 3",
    ]:
        follow(source, db, change, "docs")
    assert copies(db) == 1


def test_a_transaction_far_larger_than_an_entry_shows_whole(source, lake):
    source.sql(f"{ORDERS}; CREATE TABLE wide (id int PRIMARY KEY, n int, body text)")
    db = lake.open()
    rows(db, source.mirror_sql())
    source.sql("""UPDATE orders SET status = 'first';
        INSERT INTO wide SELECT i, 0, repeat(md5(i::text), 300) FROM generate_series(1, 8000) i;
        UPDATE wide SET n = 1 WHERE id % 3 = 0; DELETE FROM wide WHERE id % 5 = 0;
        UPDATE wide SET id = -id WHERE id < 50;
        UPDATE orders SET status = 'last'""")
    seen = set()
    state = "SELECT (SELECT max(status) FROM lake_live.orders), count(*) FROM lake_live.wide"
    wait_until(lambda: seen.update(rows(db, state)) or ("last", 6400) in seen, "the transaction")
    assert seen <= {("new", 0), ("last", 6400)}
    digest = "SELECT id, n, md5(body) FROM {}wide ORDER BY id"
    assert rows(db, digest.format("lake_live.")) == source.sql(digest.format(""))


@pytest.mark.parametrize("follows", [True, False], ids=["following", "behind"])
def test_columns_change_without_a_copy_unless_rows_are_rewritten(source, lake, follows):
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, a text, n numeric(5, 2), r real); INSERT INTO t VALUES (0, 'a', 1, 0.5)"
    )
    db = lake.open()
    rows(db, source.mirror_sql(follow=follows))
    changes = [
        (
            "ADD b int, ADD c boolean NOT NULL DEFAULT true, ADD d text DEFAULT 'x y', ADD e date DEFAULT '2020-02-02'",
            1,
        ),
        ("RENAME a TO aa", 1),
        ("DROP b, ALTER n TYPE numeric(12, 2)", 1),
        ("ALTER id TYPE bigint, ALTER r TYPE float8", 2),
        ("ADD f float8 DEFAULT random()", 3),
        ("ALTER n TYPE text USING 'is ' || n", 4),
        ("DROP d, ADD d int", 5),
        ("DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (c, id)", 6),
    ]
    for number, (change, copied) in enumerate(changes, 1):
        for sql in [
            f"INSERT INTO t (id) VALUES ({number})",
            f"ALTER TABLE t {change}; INSERT INTO t (id) VALUES (-{number})",
        ]:
            source.sql(sql)
        rows(db, source.mirror_sql(follow=follows))
        source.check_same(db, "t")
        assert copies(db) == copied, change
    assert [row[0] for row in rows(db, "DESCRIBE lake_live.t")] == ["id", "aa", "n", "r", "c", "e", "f", "d"]


def test_partitions(source, lake):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1, 'low');
        CREATE TABLE odd (note text, id int NOT NULL); INSERT INTO odd VALUES ('brought along', 25)""")
    db = lake.open()
    rows(db, source.mirror_sql(tables=["t"]))
    for change, copied in [
        ("CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)", 1),
        ("INSERT INTO t VALUES (2, 'a'), (12, 'b'); UPDATE t SET id = 11 WHERE id = 1", 1),
        ("ALTER TABLE t ATTACH PARTITION odd FOR VALUES FROM (20) TO (30)", 2),
        ("UPDATE t SET note = 'all'", 2),
        ("TRUNCATE low", 3),
        ("ALTER TABLE t DETACH PARTITION high", 4),
        ("TRUNCATE t; INSERT INTO t VALUES (22, 'again')", 5),
    ]:
        follow(source, db, change, "t")
        assert copies(db) == copied, change


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("(i int)", "UPDATE t SET i = 2", "no key"),
        ("(i int); ALTER TABLE t REPLICA IDENTITY FULL", "DELETE FROM t", "no key"),
        ("(i int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING", "UPDATE t SET i = 2", "no key"),
        ("(i numeric(5, 2))", "INSERT INTO t VALUES ('NaN')", "column i, a DECIMAL"),
        ("(i int, a int[])", "INSERT INTO t VALUES (2, '{{1},{2}}')", "one dimension"),
        (
            "(i numeric(5, 2) PRIMARY KEY, body text DEFAULT repeat(md5(''), 400));"
            "ALTER TABLE t ALTER body SET STORAGE EXTERNAL",
            "UPDATE t SET i = 'NaN'",
            "column i, a DECIMAL",
        ),
        ("(i int)", "ALTER TABLE t RENAME TO u", "dropped or renamed"),
        ("(i int)", 'ALTER TABLE t ADD "I" int', "cannot tell the columns i and I apart"),
    ],
)
def test_a_change_that_cannot_be_followed_stops_its_table_alone(source, lake, table, change, cause):
    source.sql(f"{ORDERS}; CREATE TABLE t {table}; INSERT INTO t VALUES (1)")
    db = lake.open()
    rows(db, source.mirror_sql())
    source.sql(f"{change}; UPDATE orders SET status = 'paid'")
    assert cause in wait_for_stop(db, "t")
    rows(db, source.mirror_sql(tables=["orders"]))
    source.check_same(db, "orders")
    assert rows(db, "SELECT i::INTEGER FROM lake_live.t") == [(1,)]
    assert source.sql("SELECT tablename FROM pg_publication_tables") == [("orders",)]


@pytest.mark.catalogs("sqlite")
def test_changes_that_are_undone_before_the_mirror_looks(source, lake):
    tables = ["reattached", "unlogged", "identity", "enum", "composite", "parent", "parent_low"]
    for name in ("reattached", "unlogged", "parent"):
        source.sql(f"""CREATE TABLE {name} (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (0) TO (10); INSERT INTO {name} VALUES (1)""")
    source.sql("""CREATE TYPE e AS ENUM ('a'); CREATE TABLE enum (v e);
        CREATE TYPE c AS (a int, b int); CREATE TABLE composite AS SELECT (1, 2)::c;
        CREATE TABLE identity (id int PRIMARY KEY, n int NOT NULL UNIQUE); INSERT INTO identity VALUES (1, 1)""")
    db = lake.open()
    rows(db, source.mirror_sql(tables=tables, follow=False))
    for statement in [
        "\n        ALTER TABLE reattached DETACH PARTITION reattached_low",
        " UPDATE reattached_low SET id = 2",
        "\n        ALTER TABLE reattached ATTACH PARTITION reattached_low FOR VALUES FROM (0) TO (10)",
        "\n        ALTER TABLE unlogged_low SET UNLOGGED",
        " INSERT INTO unlogged VALUES (2)",
        " ALTER TABLE unlogged_low SET LOGGED",
        "\n        ALTER TABLE identity REPLICA IDENTITY USING INDEX identity_n_key",
        " UPDATE identity SET id = 2",
        "\n        ALTER TABLE identity REPLICA IDENTITY DEFAULT",
        "\n        ALTER TYPE e ADD VALUE 'typo'",
        " INSERT INTO enum VALUES ('typo')",
        " ALTER TYPE e RENAME VALUE 'typo' TO 'b'",
        "\n        ALTER TYPE c DROP ATTRIBUTE a",
        " UPDATE parent SET id = 2",
    ]:
        source.sql(statement)
    rows(db, source.mirror_sql())
    source.check_same(db, *tables)
    before = copies(db)
    source.sql("ALTER TYPE e ADD VALUE 'c'")
    follow(source, db, "INSERT INTO enum VALUES ('c')", "enum")
    assert copies(db) == before


@pytest.mark.catalogs("sqlite")
def test_a_table_that_cannot_be_copied_waits_to_be_mended(source, lake):
    source.sql(f"{ORDERS}; CREATE TABLE bare (); CREATE TABLE gone (); CREATE TABLE nan AS SELECT 'NaN'::numeric(5, 2)")
    db = lake.open()
    with pytest.raises(duckdb.Error, match="bare is stopped, and the others go on: it has no column"):
        rows(db, source.mirror_sql())
    assert "cannot hold" in states(db)["nan"][1]
    source.check_same(db, "orders")
    follow(source, db, "ALTER TABLE bare ADD i int; DROP TABLE gone; DELETE FROM nan", "bare", "nan")
    assert states(db) == dict.fromkeys(["bare", "nan", "orders"], ("following", None))


@pytest.mark.catalogs("sqlite")
def test_a_byte_that_is_no_text_stops_its_table_alone(source, lake):
    source.sql(f"CREATE DATABASE {source.name}_bytes ENCODING SQL_ASCII TEMPLATE template0")
    source, db = Source(source.server, f"{source.name}_bytes"), lake.open()
    source.sql(f"{ORDERS}; CREATE TABLE t (v text)")
    rows(db, source.mirror_sql())
    source.sql(r"INSERT INTO t VALUES (E'caf\xe9'); DELETE FROM orders")
    assert "not UTF-8" in wait_for_stop(db, "t")
    follow(source, db, "DELETE FROM t", "t", "orders")
    assert value(db, source.drop_sql())


@pytest.mark.catalogs("sqlite")
def test_a_drop_at_the_wrong_server_can_be_made_again(source, lake):
    source.sql(ORDERS)
    db = lake.open()
    rows(db, source.mirror_sql())
    with Postgres(fsync=False) as other:
        rows(db, Source(other).drop_sql())
    assert [value(db, source.drop_sql()) for _ in range(2)] == [True, False]
    assert source.sql("SELECT FROM pg_replication_slots WHERE database = current_database()") == []


def test_a_stopped_table_is_copied_again_by_the_next_call(source, lake):
    source.sql(f"{ORDERS}; CREATE TABLE t (i int); INSERT INTO t VALUES (1)")
    db = lake.open()
    rows(db, f"{source.mirror_sql()}; DROP TABLE lake.orders")
    source.sql("UPDATE t SET i = 2; INSERT INTO orders VALUES (3)")
    assert "dropped, renamed or replaced" in wait_for_stop(db, "orders")
    wait_for_stop(db, "t")
    source.sql("ALTER TABLE t ADD PRIMARY KEY (i)")
    rows(db, source.mirror_sql(tables=["t", "orders"]))
    follow(source, db, "UPDATE t SET i = 3", "t", "orders")


def test_a_table_that_the_user_has_made_keeps_its_shape(source, lake):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, n numeric, day date); INSERT INTO t VALUES (1, 1.5, '2026-01-02')")
    db = lake.open()
    rows(
        db, "CREATE TABLE lake.t (own INTEGER, N DECIMAL(9, 2), id BIGINT); ALTER TABLE lake.t SET PARTITIONED BY (id)"
    )
    rows(db, "CALL lakefront_insert('lake', 't', {id: 9})")
    with pytest.raises(duckdb.Error, match="has rows already"):
        rows(db, source.mirror_sql())
    assert source.sql("SELECT FROM pg_publication") == []
    rows(db, f"CALL lakefront_truncate('lake', 't'); {source.mirror_sql()}")
    assert rows(db, "FROM lake_live.t") == [(None, 1.5, 1, datetime.date(2026, 1, 2))]
    source.sql("ALTER TABLE t ALTER day TYPE text")
    rows(db, source.mirror_sql())
    assert rows(db, "SELECT typeof(n), typeof(day) FROM lake_live.t") == [("DECIMAL(9,2)", "VARCHAR")]
    source.sql("UPDATE t SET n = 1.555")
    assert "cannot hold" in wait_for_stop(db, "t")


@pytest.mark.catalogs("postgres")
def test_a_source_in_the_catalogs_own_database_moves_on_while_idle(lake):
    source, db = Source(lake.server, lake.database), lake.open()
    source.sql(ORDERS)
    assert [row[1] for row in rows(db, source.mirror_sql())] == ["orders"]
    follow(source, db, "UPDATE orders SET status = 'paid'", "orders")
    source.sql("CREATE TABLE noise AS SELECT generate_series(1, 10000)")
    snapshots, [(end,)] = "SELECT count(*) FROM lake.snapshots()", source.sql("SELECT pg_current_wal_lsn()")
    rows(db, "CALL lakefront_flush('lake')")
    before = value(db, snapshots)
    wait_until(
        lambda: source.sql(
            f"SELECT FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn >= '{end}'"
        )
    )
    assert value(db, snapshots) == before
    [(lag, retained)] = rows(db, "SELECT lag, retained_bytes FROM lakefront_mirrors('lake')")
    assert lag < datetime.timedelta(seconds=30)
    assert retained >= 0


@pytest.mark.catalogs("duckdb")
def test_refusals_store_nothing(source, lake):
    source.sql(
        f"""{ORDERS}; CREATE VIEW v AS SELECT 1; CREATE UNLOGGED TABLE u (i int);
        CREATE SCHEMA main; CREATE TABLE main.orders (i int)"""
    )
    db = lake.open()
    for call, cause in [
        (source.mirror_sql(tables=["nowhere"]), "has no table nowhere"),
        (source.mirror_sql(tables=["orders; DROP TABLE orders"]), "has no table"),
        (source.mirror_sql(tables=["v"]), "not a table"),
        (source.mirror_sql(tables=["u"]), "SET LOGGED"),
        (source.mirror_sql(tables=[]), "no table to mirror"),
        (source.mirror_sql(tables=["orders", "main.orders"]), "has public.orders already"),
        (source.mirror_sql(""), "name has 1 to"),
        (source.mirror_sql().replace(source.server.password, "wrong-pw"), "authentication failed"),
        ("CALL lakefront_mirror('lake', 'shop', 'password=hunter2 nonsense')", "argument source"),
    ]:
        with pytest.raises(duckdb.Error, match=cause) as refusal:
            rows(db, call)
        assert not any(secret in str(refusal.value) for secret in ("wrong-pw", "hunter2"))
    assert rows(db, "FROM lakefront_mirrors('lake')") == source.sql("SELECT FROM pg_publication") == []
    rows(db, "SET enable_external_access = false")
    with pytest.raises(duckdb.Error, match="enable_external_access"):
        rows(db, source.mirror_sql())


@pytest.mark.catalogs("duckdb")
def test_each_missing_right_is_answered_with_what_to_run(source, lake):
    role, db = f"{source.name}_role", lake.open()
    source.sql(f"""CREATE ROLE {role}_owner; CREATE ROLE {role} LOGIN PASSWORD 'role-pw';
        CREATE SCHEMA s; CREATE TABLE s.t (i int); INSERT INTO s.t VALUES (1);
        ALTER TABLE s.t OWNER TO {role}_owner, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    source.dsn, advice = source.server.dsn(source.name, user=role, password="role-pw"), []
    while len(advice) < 6:
        try:
            rows(db, source.mirror_sql(tables=["s.t"]))
            break
        except duckdb.Error as error:
            advice.append(str(error).split("run: ")[1].split(" (")[0].split("\n")[0])
            source.sql(advice[-1])
    assert len(advice) == 5, advice
    source.check_same(db, "s.t")
