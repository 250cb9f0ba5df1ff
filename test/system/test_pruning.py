"""Where DuckLake's pruning and statistics go wrong, lakefront is right, and leaves stock's reads right too."""

import pytest

from harness import literal, rows, value

pytestmark = [pytest.mark.catalogs("duckdb"), pytest.mark.one_thread]
everywhere = pytest.mark.catalogs("duckdb", "sqlite", "postgres")
both_paths = pytest.mark.parametrize("write_path", ["wal", "lake"])

KEYS = {
    "BIGINT": "i",
    "UINTEGER": "i",
    "HUGEINT": "i",
    "DECIMAL(30,2)": "i / 4",
    "UUID": "md5(i::VARCHAR)",
    "VARCHAR": "'k' || i",
    "BLOB": "unhex(md5(i::VARCHAR))",
    "DOUBLE": "i / 7",
    "DATE": "DATE '2020-01-01' + i::INT",
}


def open_lake(lake, **options):
    return lake.open(flusher=False, **{"inlining_row_limit": 0, **options})


def write(db, verb, query):
    """To the lake's table t, and to the native one."""
    rows(db, f"SELECT lakefront_{verb}('lake', 't', list(r)) FROM ({query}) r")
    if verb in ("upsert", "delete"):
        rows(db, f"DELETE FROM native WHERE id IN (SELECT id FROM ({query}))")
    if verb == "update":
        rows(db, f"UPDATE native SET v = r.v FROM ({query}) r WHERE native.id = r.id")
    elif verb != "delete":
        rows(db, f"INSERT INTO native BY NAME {query}")


def both(db, statement):
    rows(db, "; ".join(statement.replace("{t}", table) for table in ["lake.t", "native"]))


def flush(db):
    rows(db, "CALL lakefront_flush('lake')")


def problems(db):
    return sorted({kind for (kind,) in rows(db, "SELECT kind FROM lakefront_verify('lake')")})


def check(db, table, column, also=()):
    """Sorts, extremes, and filters by a few of the column's values, against the native table."""
    kind = value(db, f"SELECT any_value(typeof({column})) FROM native")
    values = rows(db, f"SELECT DISTINCT {column}::VARCHAR FROM native WHERE {column} NOTNULL ORDER BY 1")
    probes = [text for (text,) in values[:: max(len(values) // 4, 1)] + values[-1:]] + list(also)
    queries = [
        f"SELECT {column}::VARCHAR FROM {{t}} t ORDER BY t.{column}",
        f"SELECT {column}::VARCHAR FROM {{t}} t ORDER BY t.{column} DESC LIMIT 1",
        f"SELECT min({column})::VARCHAR, max({column})::VARCHAR FROM {{t}}",
        *(
            f"SELECT count(*) FROM {{t}} WHERE {column} {op} CAST($${text}$$ AS {kind})"
            for text in probes
            for op in "=>"
        ),
    ]
    for query in queries:
        assert rows(db, query.replace("{t}", table)) == rows(db, query.replace("{t}", "native")), f"{table}: {query}"


def check_all(db, *columns, also=()):
    """Live while writes are pending, and then as a stock client reads it."""
    for column in columns:
        check(db, "lake_live.t", column, also)
    flush(db)
    assert rows(db, "SELECT t::VARCHAR FROM lake.t t ORDER BY 1") == rows(
        db, "SELECT t::VARCHAR FROM native t ORDER BY 1"
    )
    for column in columns:
        check(db, "lake_live.t", column, also)
    assert problems(db) == []


def change_some(db, kind, key="i"):
    numbered = f"SELECT ({key})::{kind} AS id{{}} FROM range({{}}) r(i)"
    write(db, "upsert", numbered.format(", 1 AS v", "0, 60, 3"))
    write(db, "update", numbered.format(", 2 AS v", "1, 60, 5"))
    write(db, "delete", numbered.format("", "2, 60, 7"))


def keyed(db, kind, key="i", partitions=None):
    both(db, f"CREATE TABLE {{t}} (id {kind}, v INTEGER)")
    rows(db, "CALL lakefront_set_key('lake', 't', ['id'])")
    if partitions:
        rows(db, f"ALTER TABLE lake.t SET PARTITIONED BY ({partitions})")
    write(db, "upsert", f"SELECT ({key})::{kind} AS id, 0 AS v FROM range(0, 40, 2) r(i)")
    flush(db)


@everywhere
@both_paths
def test_buckets_that_change_under_rows(lake, write_path):
    db = open_lake(lake, write_path=write_path)
    keyed(db, "BIGINT")
    for partitions in ["bucket(4, id)", "bucket(3, id)", "bucket(3, v), bucket(3, id)"]:
        rows(db, f"ALTER TABLE lake.t SET PARTITIONED BY ({partitions})")
        check(db, "lake_live.t", "id")
        assert problems(db) == ["wrong_bucket"]
        change_some(db, "BIGINT")
        check_all(db, "id")
        check(db, "lake.t", "id")


def test_a_table_that_may_not_be_compacted_is_still_read_and_written_rightly(lake):
    db = open_lake(lake)
    keyed(db, "BIGINT")
    rows(db, "CALL lake.set_option('auto_compact', false); ALTER TABLE lake.t SET PARTITIONED BY (bucket(4, id))")
    for _ in range(2):
        change_some(db, "BIGINT")
        flush(db)
        check(db, "lake_live.t", "id")
    assert problems(db) == ["wrong_bucket"]


@pytest.mark.parametrize("kind", KEYS)
def test_buckets_of_each_key_type(lake, kind):
    db = open_lake(lake)
    keyed(db, kind, KEYS[kind], "bucket(4, id)")
    change_some(db, kind, KEYS[kind])
    check_all(db, "id")
    rows(db, "CALL lakefront_maintain('lake')")
    check_all(db, "id")


@everywhere
@both_paths
def test_a_partition_that_is_all_null(lake, write_path):
    db = open_lake(lake, write_path=write_path)
    columns = {
        "n": "i * 100",
        "d": "(i / 4)::DECIMAL(4,2)",
        "f": "(i / 4)::FLOAT",
        "b": "i > 1",
        "ns": "make_timestamp_ns(i * 1000000000000)",
        "s": "{x: i::UTINYINT, l: [DATE '2020-01-01' + i::INT], m: map([i], [md5(i::VARCHAR)::UUID])}",
    }
    cells = ", ".join(f"CASE WHEN i > 0 THEN {cell} END AS {name}" for name, cell in columns.items())
    both(db, f"CREATE TABLE {{t}} AS SELECT 0 AS p, {cells} FROM range(0) r(i)")
    rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (p)")
    for numbers in ["(0), (1), (9)", "(5)"]:
        write(db, "insert", f"SELECT i::INT AS p, {cells} FROM (VALUES {numbers}) r(i)")
        flush(db)
    check_all(db, "n", "s.x")
    for column in ["n", "d", "f", "b", "ns", "s.x", "s.l[1]"]:
        check(db, "lake.t", column)


@everywhere
@pytest.mark.parametrize("later", ["", "; INSERT INTO {t} SELECT i, 5000 + i FROM range(20) r(i)"])
def test_inlined_rows_beside_a_file_that_is_all_null(lake, later):
    db = open_lake(lake, inlining_row_limit=10)
    both(db, "CREATE TABLE {t} (id INTEGER, n INTEGER)")
    for table in ["lake.t", "native"]:
        inserts = f"INSERT INTO {table} VALUES (0, 10); INSERT INTO {table} SELECT i, NULL FROM range(20) r(i)"
        rows(db, f"BEGIN; {inserts}; COMMIT" + later.replace("{t}", table))
    rows(db, "ALTER TABLE lake.t SET SORTED BY (id)")
    write(db, "insert", "SELECT i::INT AS id, (900 + i)::INT AS n FROM range(20) r(i)")
    check_all(db, "n")
    rows(db, "CALL lakefront_flush_inlined_data('lake')")
    check(db, "lake.t", "n")


@pytest.mark.parametrize(
    ("old", "new", "key", "between"),
    [
        ("INTEGER", "BIGINT", "i", "5000000000"),
        ("INTEGER", "HUGEINT", "i", "7"),
        ("INTEGER", "DOUBLE", "i", "3.5"),
        ("INTEGER", "DECIMAL(18,2)", "i", "3.5"),
        ("FLOAT", "DOUBLE", "(i / 10)::FLOAT", "0.4"),
        ("DECIMAL(6,1)", "DECIMAL(20,3)", "i / 10", "0.375"),
        ("DATE", "TIMESTAMP", "DATE '2020-01-01' + i::INT", "2020-01-05 12:00:00"),
    ],
)
@pytest.mark.parametrize("partitions", [None, "bucket(4, id)"])
def test_a_widened_key(lake, old, new, key, between, partitions):
    db = open_lake(lake)
    keyed(db, old, key, partitions)
    check(db, "lake_live.t", "id")
    both(db, f"ALTER TABLE {{t}} ALTER id TYPE {new}")
    change_some(db, new, key)
    write(db, "upsert", f"SELECT {literal(between)}::{new} AS id, 9 AS v")
    check_all(db, "id", also=[between])
    check(db, "lake.t", "id", also=[between])


def test_a_widened_field_and_an_added_column(lake):
    db = open_lake(lake, inlining_row_limit=10)
    both(db, "CREATE TABLE {t} AS SELECT {x: i::INT} AS s FROM range(20) r(i); INSERT INTO {t} VALUES ({x: 50})")
    flush(db)
    check(db, "lake_live.t", "s.x")
    both(db, "ALTER TABLE {t} ALTER s TYPE STRUCT(x DOUBLE); ALTER TABLE {t} ADD COLUMN a INTEGER DEFAULT 7")
    for number in (1, 2):
        write(db, "insert", f"SELECT {{x: {number}.5::DOUBLE}} AS s, {number} AS a")
        check_all(db, "s.x", "a", also=["49.5"])


def test_floats_that_filters_would_miss(lake):
    db = open_lake(lake)
    both(db, "CREATE TABLE {t} (f DOUBLE)")
    for numbers in ["'1', 'nan'", "5, 6", "0.1::DOUBLE + 0.2", "'nan'", "123456.78901234567e0"]:
        write(db, "insert", f"SELECT unnest([{numbers}]::DOUBLE[]) AS f")
        flush(db)
    check_all(db, "f", also=["0.30000000000000004", "123456.78901234567"])


def test_a_nan_in_an_early_row_group_is_not_forgotten(lake):
    db = open_lake(lake)
    both(db, "CREATE TABLE {t} (f DOUBLE)")
    write(db, "insert", "SELECT CASE WHEN i = 0 THEN 'nan'::DOUBLE ELSE i % 5 END AS f FROM range(130000) r(i)")
    flush(db)
    assert value(db, "SELECT count(*) FROM lake.t WHERE f > 1e9") == 1
    assert problems(db) == []


@everywhere
def test_a_file_whose_lists_are_mostly_null_counts_for_the_bounds(lake):
    db = open_lake(lake)
    both(db, "CREATE TABLE {t} (l STRUCT(x INTEGER)[])")
    for query in [
        "SELECT [{x: 1}] AS l",
        "SELECT CASE i WHEN 0 THEN [{x: 500}] WHEN 1 THEN [] END AS l FROM range(9) r(i)",
    ]:
        write(db, "insert", query)
        flush(db)
    assert problems(db) == []
    check(db, "lake.t", "l[1].x")


def test_a_flush_skips_the_files_that_cannot_hold_its_keys(lake):
    db = open_lake(lake)
    keyed(db, "INTEGER")
    [first] = lake.parquet_files()
    both(db, "ALTER TABLE {t} ALTER id TYPE BIGINT")
    rows(db, "SET enable_external_file_cache = false")
    first.write_bytes(b"spoilt")
    for number in (1, 2):
        write(db, "upsert", f"SELECT 100 AS id, {number} AS v")
        flush(db)
    assert value(db, "SELECT v FROM lake_live.t WHERE id = 100") == 2


def spoil_bounds(db):
    both(db, "CREATE TABLE {t} (id INTEGER, v INTEGER)")
    rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (id)")
    both(db, "INSERT INTO {t} VALUES (1, NULL), (2, 500), (3, -7); INSERT INTO {t} VALUES (4, 10)")
    flush(db)


@everywhere
@pytest.mark.parametrize("encrypted", [False, True])
def test_bounds_that_plain_sql_has_spoilt_are_read_around_found_and_mended(lake, encrypted):
    db = open_lake(lake, encrypted=encrypted)
    spoil_bounds(db)
    assert value(db, "SELECT max(v) FROM lake.t") == 10
    check(db, "lake_live.t", "v")
    rows(db, "CALL lakefront_repair('lake', dry_run => true)")
    assert problems(db) == ["wrong_statistics"]
    assert rows(db, "SELECT mended FROM lakefront_repair('lake')") == [(True,)]
    assert problems(db) == []
    check(db, "lake.t", "v")


def test_a_key_is_checked_whatever_the_statistics_say(lake):
    db = open_lake(lake)
    spoil_bounds(db)
    rows(db, "DELETE FROM lake.t WHERE id = 1; CALL lakefront_set_key('lake', 't', ['v'])")
    rows(db, "INSERT INTO lake.t VALUES (5, 500)")
    catalog = "__ducklake_metadata_lake.ducklake_table"
    rows(
        db,
        f"""UPDATE {catalog}_column_stats SET min_value = '10', max_value = '10'
            WHERE column_id = 2 AND table_id = (SELECT table_id FROM {catalog} WHERE table_name = 't')""",
    )
    assert problems(db) == ["repeated_key", "wrong_statistics"]


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("wrong_statistics", "file_column_stats SET max_value = min_value"),
        ("wrong_bucket", "file_partition_value SET partition_value = '0'"),
    ],
)
def test_what_the_catalog_says_of_a_file_is_held_against_its_rows(lake, kind, damage, encrypted):
    db = open_lake(lake, encrypted=encrypted)
    keyed(db, "UUID", KEYS["UUID"], "bucket(2, id)")
    rows(db, f"UPDATE __ducklake_metadata_lake.ducklake_{damage}")
    assert problems(db) == [kind]
    change_some(db, "UUID", KEYS["UUID"])
    check(db, "lake_live.t", "id")
    assert set(rows(db, "SELECT mended FROM lakefront_repair('lake')")) == {(True,)}
    check_all(db, "id")
    check(db, "lake.t", "id")
