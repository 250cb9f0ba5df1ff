"""A value reads the same in the live view, in the lake and after maintenance, or its write is refused."""

import itertools
import random
import struct
import uuid

import duckdb
import pytest

from harness import literal, rows, value

pytestmark = pytest.mark.one_thread

both_paths = pytest.mark.parametrize("path", ["wal", "lake"])


def texts(*items):
    return [literal(item) for item in items]


LATE_PLACEHOLDER = "repeat('a', 300) || '{DATA_PATH}{SNAPSHOT_ID}'"
FLAT = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "BIGINT": texts(-(2**63), 2**63 - 1),
    "UINTEGER": texts(2**32 - 1),
    "UBIGINT": texts(2**64 - 1),
    "HUGEINT": texts(-(2**53), 2**53),
    "UHUGEINT": texts(2**53),
    "FLOAT": texts("nan", "-inf", "0.0", "0.1", "3.4028235e38", "1e-45"),
    "DOUBLE": texts("nan", "inf", "0.0", "0.9999999999999999", "1.7976931348623157e308", "5e-324"),
    "DECIMAL(4,4)": texts("-0.9999"),
    "DECIMAL(18,3)": texts("999999999999999.999"),
    "DECIMAL(38,10)": texts("-" + "9" * 28 + "." + "9" * 10, "0.0000000001"),
    "DATE": texts("infinity", "-infinity", "0044-03-15 (BC)", "5881580-07-10"),
    "TIME": texts("24:00:00", "23:59:59.999999"),
    "TIMETZ": texts("23:59:59.999999+00"),
    "TIMESTAMP": texts("-infinity", "290309-12-22 (BC) 00:00:00", "294247-01-10 04:00:54.775806"),
    "TIMESTAMPTZ": texts("infinity", "0044-03-15 (BC) 00:00:00+00", "2020-01-01 00:00:00.5+02"),
    "TIMESTAMP_S": texts("290309-12-22 (BC) 00:00:00", "294247-01-10 04:00:54"),
    "TIMESTAMP_MS": texts("infinity", "-infinity", "294247-01-10 04:00:54.775"),
    "TIMESTAMP_NS": texts("infinity", "1677-09-22", "2262-04-11 23:47:16.854775806", "1969-12-31 23:59:59.999999999"),
    "INTERVAL": texts("178956970 years 7 months 2147483647 days", "1193 hours", "0 days"),
    "UUID": texts(uuid.UUID(int=2**128 - 1), uuid.UUID(int=0)),
    "VARCHAR": [*texts("", "NULL", 'it\'s \\ "x" %s $1 😀'), "'a' || chr(0)", "repeat('é', 500000)", LATE_PLACEHOLDER],
    "JSON": texts('{"a":  [1.0, 1e2]}', "null"),
    "BLOB": texts("", "\\x00\\xFF\\x27\\x5C", "{DATA_PATH}"),
}
NESTED = {
    "GEOMETRY": texts("POINT ZM (1 2 3 4)", "POINT EMPTY", "POLYGON ((0 0, 1 0, 1 1, 0 0))"),
    "INTEGER[]": ["[]", "[NULL]", "range(5000)"],
    "VARCHAR[][]": ["[[], NULL, [NULL, '', 'NULL', '[a, b]']]"],
    "STRUCT(seen TIMESTAMP, who VARCHAR)": ["{seen: NULL, who: NULL}", "{seen: '2026-01-02 03:04:05', who: 'x'}"],
    "STRUCT(a STRUCT(b DOUBLE[]))[]": ["[NULL, {a: NULL}, {a: {b: NULL}}, {a: {b: ['nan'::DOUBLE, NULL]}}]"],
    "MAP(VARCHAR, DECIMAL(9,2)[])": ["MAP {}", "MAP {'': NULL, 'b': [1.5, NULL]}"],
    "MAP(DATE, BLOB)": ["MAP {'infinity': '\\x00'}"],
}


def random_values(seed):
    chance = random.Random(seed)

    def bits(kind):
        return literal(repr(struct.unpack(kind, chance.randbytes(struct.calcsize(kind)))[0]).lstrip("-"))

    return {
        "FLOAT": [bits("f"), literal(repr(chance.random()))],
        "DOUBLE": [bits("d"), literal(repr(chance.random()))],
        "DECIMAL(38,10)": [literal(f"{chance.randrange(10**28)}.{chance.randrange(10**10)}")],
        "TIMESTAMP_NS": [f"make_timestamp_ns({chance.randrange(-(2**62), 2**62)})"],
        "TIMESTAMPTZ": [f"make_timestamptz({chance.randrange(-(2**62), 2**62)})"],
        "VARCHAR": [literal("".join(chance.choices("a'\"\\{}%;\n é\u00a0😀", k=40)))],
        "BLOB": [f"from_hex('{chance.randbytes(300).hex()}')"],
    }


def differences(db, table, expected):
    found, wanted = (f"(SELECT COLUMNS(*)::VARCHAR FROM {name})" for name in (table, expected))
    both = f"({found} EXCEPT ALL {wanted}) UNION ALL ({wanted} EXCEPT ALL {found})"
    return [[cell[:80] for cell in row if cell is not None] for row in rows(db, both)]


@both_paths
@pytest.mark.parametrize("shape", ["flat", "nested"])
def test_extremes_read_back(lake, path, shape):
    db = lake.open(write_path=path, flusher=False)
    extra = random_values(f"{lake.kind} {path}")
    samples = {ty: items + extra.get(ty, []) for ty, items in (FLAT if shape == "flat" else NESTED).items()}
    columns = ", ".join(f'"{ty}" {ty}' for ty in samples)
    for table in ("lake.t", "expected"):
        rows(db, f"CREATE TABLE {table} (id INTEGER, mark INTEGER, {columns})")
    rows(db, "CALL lakefront_set_key('lake', 't', ['id'])")
    ids = itertools.count()
    # One value of each type in a file, so that it is the least and the greatest. What can keep a row from being
    # inlined has a row of its own.
    for turn in itertools.zip_longest(*samples.values()):
        cells = {ty: f'"{ty}": CAST({item} AS {ty})' for ty, item in zip(samples, turn, strict=True) if item}
        alone = [cells.pop(ty) for ty in ("FLOAT", "DOUBLE", "VARCHAR", "BLOB") if ty in cells]
        for fields in filter(None, [", ".join(cells.values()), *alone]):
            row = f"{{id: {next(ids)}, {fields}}}"
            rows(db, f"CALL lakefront_upsert('lake', 't', {row})")
            rows(db, f"INSERT INTO expected BY NAME SELECT s.* FROM (SELECT {row} AS s)")
        assert differences(db, "lake_live.t", "expected") == []
        rows(db, "CALL lakefront_flush('lake')")
    assert_filters_find(db, samples)
    # An update writes a row's other cells again. The last sample of a type may be one that cannot be inlined.
    for ty in samples.keys() & {"DOUBLE", "VARCHAR", "BLOB"}:
        for item in {FLAT[ty][-1], "'0.9999999999999999'"}:
            chosen = f'FROM expected WHERE "{ty}" = CAST({item} AS {ty})'
            rows(db, f"SELECT lakefront_update('lake', 't', list({{id: id, mark: 1}})) {chosen}")
    rows(db, "SELECT lakefront_update('lake', 't', list({id: id, mark: 2})) FROM expected")
    rows(db, "UPDATE expected SET mark = 2")
    assert differences(db, "lake_live.t", "expected") == []
    rows(db, "CALL lakefront_maintain('lake')")
    assert value(db, "SELECT inlined_rows FROM lakefront_tables('lake')") == 0
    rows(db, "CALL lakefront_close('lake')")
    db = lake.stock()
    found = rows(db, "SELECT list(COLUMNS(* EXCLUDE (id, mark))::VARCHAR) FROM lake.t")
    for (ty, items), cells in zip(samples.items(), *found, strict=True):
        [given] = rows(db, f"SELECT {', '.join(f'CAST({item} AS {ty})::VARCHAR' for item in items)}")
        assert sorted(cell for cell in cells if cell is not None) == sorted(given), ty


def assert_filters_find(db, samples):
    """The first sample of each type through the files' statistics, and as the manual advises, a later one."""
    for ty, items in samples.items():
        later = [f'["{ty}"] = [CAST({items[-2]} AS {ty})]'] if ty in ("VARCHAR", "BLOB") else []
        for condition in [f'"{ty}" = CAST({items[0]} AS {ty})', *later]:
            assert value(db, f"SELECT count(*) FROM lake_live.t WHERE {condition}") == 1, condition


KEYS = {
    "FLOAT": texts("3.4028235e38", "nan"),
    "DOUBLE": texts("0.9999999999999999", "-inf"),
    "VARCHAR": ["'a' || chr(0)", LATE_PLACEHOLDER],
    "BLOB": texts("\\x00\\xFF", "{DATA_PATH}"),
    "DATE": texts("infinity", "0044-03-15 (BC)"),
    "DECIMAL(38,10)": texts("9" * 28 + "." + "9" * 10),
    "TIMESTAMP_NS": texts("1969-12-31 23:59:59.999999999"),
    "TIMESTAMPTZ": texts("2020-01-01 00:00:00.5+02"),
    "UUID": texts(uuid.UUID(int=2**128 - 1)),
}


@both_paths
@pytest.mark.catalogs("duckdb", "postgres")
def test_an_extreme_key_finds_its_row(lake, path):
    db = lake.open(write_path=path, flusher=False, inlining_row_limit=0)
    rows(db, "SET TimeZone = 'Asia/Kathmandu'")
    rows(db, ";".join(f'CREATE TABLE lake."{ty}" (k {ty}, v INTEGER)' for ty in KEYS))
    for ty in KEYS:
        rows(db, "CALL lakefront_set_key('lake', ?, ['k'])", ty)
    for turn in itertools.zip_longest(*KEYS.values()):
        keys = {ty: f"CAST({item} AS {ty})" for ty, item in zip(KEYS, turn, strict=True) if item}
        cells = " UNION ALL ".join(f'SELECT v FROM lake_live."{ty}"' for ty in keys)
        for op, cell, expected in [("upsert", 1, [(1,)]), ("upsert", 2, [(2,)]), ("delete", 0, [])]:
            steps = ", ".join(f'"{ty}": {{{op}: {{k: {key}, v: {cell}}}}}' for ty, key in keys.items())
            rows(db, f"CALL lakefront_write('lake', {{{steps}}})")
            assert rows(db, cells) == expected * len(keys), (keys, op)
            rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, " UNION ALL ".join(f'SELECT v FROM lake."{ty}"' for ty in KEYS)) == []


@pytest.mark.parametrize("writer", ["wal", "lake", "stock"])
def test_text_without_bounds_hides_no_earlier_row(lake, writer):
    db = lake.open(write_path="lake" if writer == "lake" else "wal", flusher=False, inlining_row_limit=0)
    rows(db, "CREATE TABLE lake.t (k VARCHAR, s STRUCT(v VARCHAR)); CALL lakefront_set_key('lake', 't', ['k'])")
    for text in ["b", "長" * 100, "x", "b"]:
        if writer == "stock" and len(text) > 1:
            rows(db, "INSERT INTO lake.t VALUES ($1, {v: $1})", text)
        else:
            rows(db, "CALL lakefront_upsert('lake', 't', {k: $1, s: {v: $1}})", text)
        rows(db, "CALL lakefront_flush('lake')")
    rows(db, "CALL lakefront_close('lake')")
    db = lake.stock()
    assert [value(db, f"SELECT count(*) FROM lake.t WHERE {cell} = 'b'") for cell in ("k", "s.v", "'b'")] == [1, 1, 3]


@pytest.mark.catalogs("duckdb")
def test_a_binary_key_is_found_behind_a_bloom_filter(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (k BLOB, n INTEGER); CALL lakefront_set_key('lake', 't', ['k', 'n'])")
    for count in (50, 1):
        rows(db, "CALL lakefront_upsert('lake', 't', ?)", [{"k": b"\xff", "n": n} for n in range(count)])
        assert value(db, "SELECT count(*) FROM lake_live.t") == 50
        rows(db, "CALL lakefront_flush('lake')")
    assert value(db, "SELECT count(*) FROM lake.t") == 50


@both_paths
@pytest.mark.catalogs("sqlite")
def test_equal_floats_are_one_key(lake, path):
    db = lake.open(write_path=path, flusher=False)
    rows(db, "CREATE TABLE lake.t (k DOUBLE, v INTEGER); CALL lakefront_set_key('lake', 't', ['k'])")
    for cell, keys in enumerate([("0.0", "nan"), ("-0.0", "-nan", "0.0", "-0.0")]):
        rows(db, "CALL lakefront_upsert('lake', 't', ?)", [{"k": key, "v": cell} for key in keys])
        assert rows(db, "SELECT v FROM lake_live.t") == [(cell,)] * 2
        rows(db, "CALL lakefront_flush('lake')")
        assert rows(db, "SELECT v FROM lake.t") == [(cell,)] * 2


REFUSED = [
    ("HUGEINT", "9007199254740993", "DECIMAL"),
    ("UHUGEINT", "9007199254740993", "DECIMAL"),
    ("HUGEINT[]", "[1, -9007199254740993]", "DECIMAL"),
    ("INTERVAL", "'1500 microseconds'", "milliseconds"),
    ("INTERVAL", "'-1 day'", "negative"),
    ("INTERVAL", "'1194 hours'", "hours"),
    ("TIMETZ", "'12:00:00+02'", "UTC"),
    ("TIMETZ", "'24:00:00+00'", "24:00"),
    ("TIMESTAMP_S", "'infinity'", "far off"),
    ("TIMESTAMP_NS", "make_timestamp_ns(-9223372036854775806)", "far off"),
    ("TIMESTAMP", "make_timestamp(-9223372036854775806)", "far off"),
    ("VARCHAR", "'see {DATA_PATH} here'", "placeholder"),
    ("VARCHAR", "repeat('a', 248) || '{AUTHOR|upper}'", "placeholder"),
    ("VARCHAR", "'Dear {AUTHOR|' || repeat('é', 200)", "placeholder"),
    ("JSON", "'\"{SNAPSHOT_ID}\"'", "placeholder"),
    ("STRUCT(a MAP(VARCHAR, INTEGER))", "{a: MAP {'{AUTHOR}': 1}}", "field a.*placeholder"),
    ("MAP(INTEGER, INTEGER)", "MAP {'1': 1, '01': 2}", "keys must differ"),
    ("VARIANT", "42", "plain INSERT"),
]


@both_paths
@pytest.mark.catalogs("duckdb")
def test_what_the_lake_would_alter_is_refused(lake, path):
    db = lake.open(write_path=path, flusher=False)
    rows(db, f"CREATE TABLE lake.t ({', '.join(f'c{n} {ty}' for n, (ty, _, _) in enumerate(REFUSED))})")
    for n, (_, item, reason) in enumerate(REFUSED):
        with pytest.raises(duckdb.Error, match=f"lake 'lake': table t: row 2, column c{n}: .*{reason}"):
            rows(db, f"CALL lakefront_insert('lake', 't', [{{c{n}: NULL}}, {{c{n}: {item}}}])")
    rows(db, "CALL lakefront_insert('lake', 't', '{}'); CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t") == [(None,) * len(REFUSED)]


@pytest.mark.catalogs("duckdb")
def test_a_table_that_ducklake_cannot_write_takes_no_rows(lake):
    db = lake.open(flusher=False)
    for n, ty in enumerate(["TIME_NS", "TIME_NS[]", "STRUCT(v VARIANT)", "INTEGER" + "[]" * 33]):
        rows(db, f"CREATE TABLE lake.t{n} (id INTEGER); CALL lakefront_insert('lake', 't{n}', {{id: 1}})")
        rows(db, f"ALTER TABLE lake.t{n} ADD COLUMN odd {ty}")
        with pytest.raises(duckdb.Error, match=r"column odd: .*: use "):
            rows(db, f"CALL lakefront_insert('lake', 't{n}', {{id: 2}})")
    rows(db, "CALL lakefront_flush('lake')")
    assert value(db, "SELECT count(*) FROM lakefront_dead_letters('lake') WHERE error LIKE '%column odd%'") == 4


@both_paths
@pytest.mark.catalogs("duckdb", "postgres")
def test_a_variant_is_kept_when_its_row_is_updated(lake, path):
    db = lake.open(write_path=path, flusher=False)
    rows(
        db, "CREATE TABLE lake.t (id INTEGER, n INTEGER, v VARIANT); INSERT INTO lake.t VALUES (1, 0, {a: 42}::VARIANT)"
    )
    rows(db, "CALL lakefront_set_key('lake', 't', ['id']); CALL lakefront_update('lake', 't', {id: 1, n: 1})")
    rows(db, "CALL lakefront_upsert('lake', 't', {id: 2, n: 2})")
    for place in ("lake_live", "lake"):
        assert rows(db, f"SELECT n, v.a::INTEGER FROM {place}.t ORDER BY id") == [(1, 42), (2, None)]
        rows(db, "CALL lakefront_flush('lake')")


@both_paths
@pytest.mark.catalogs("sqlite", "postgres")
def test_partition_values(lake, path):
    db = lake.open(write_path=path, flusher=False)
    columns = "id INTEGER, city VARCHAR, tag BLOB, day DATE, seen TIMESTAMPTZ, ratio DOUBLE"
    rows(db, f"CREATE TABLE lake.t ({columns}); CREATE TABLE expected ({columns})")
    rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (city, tag, day, year(seen), ratio)")
    rows(db, "ALTER TABLE lake.t SET SORTED BY (seen DESC); CALL lakefront_set_key('lake', 't', ['id'])")
    cities = ["", "NULL", None, "__HIVE_DEFAULT_PARTITION__", "../a=b/%2F", "x" * 250, "é" * 41]
    times = ["infinity", "0044-03-15 (BC)", None, "2020-01-01"]
    # The second turn moves each row to another partition.
    for turn in range(2):
        batch = [
            {
                "id": (n + turn) % 7,
                "city": city,
                "tag": "a b",
                "day": times[n % 4],
                "seen": times[n % 3],
                "ratio": "nan",
            }
            for n, city in enumerate(cities)
        ]
        rows(db, "CALL lakefront_upsert('lake', 't', ?)", batch)
        rows(db, "DELETE FROM expected; INSERT INTO expected SELECT unnest(?, recursive := true)", batch)
        assert differences(db, "lake_live.t", "expected") == []
        rows(db, "CALL lakefront_flush('lake')")
        assert differences(db, "lake.t", "expected") == []
    for cell in [{"city": "x" * 251}, {"city": "é" * 42}, {"city": "a\0"}, {"tag": b"\xff"}, {"tag": b"{AUTHOR}"}]:
        with pytest.raises(duckdb.Error, match=f"row 1, column {next(iter(cell))}: .*(partitioned|placeholder)"):
            rows(db, "CALL lakefront_update('lake', 't', ?)", {"id": 1, **cell})


@pytest.mark.catalogs("postgres")
def test_partitioning_beside_a_pending_value_that_cannot_name_a_folder(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (city VARCHAR, n INTEGER)")
    for city in ("x" * 300, "Quito"):
        rows(db, "CALL lakefront_insert('lake', 't', ?)", {"city": city})
    rows(db, "ALTER TABLE lake.t SET PARTITIONED BY (city); CALL lakefront_flush('lake')")
    assert rows(db, "SELECT city FROM lake.t") == [("Quito",)]
    assert value(db, "SELECT rows ->> '$[0].city' FROM lakefront_dead_letters('lake')") == "x" * 300


def test_a_dead_letter_can_be_written_again(lake):
    db = lake.open(flusher=False)
    samples = {**FLAT, **NESTED, "JSON": texts('{"a":[1.5,"NaN \\"Infinity\\\\"]}')}
    columns = ", ".join(f'"{ty}" {ty}' for ty in samples)
    rows(db, f"CREATE TABLE lake.t ({columns}); CREATE TABLE expected ({columns})")
    for turn in itertools.zip_longest(*samples.values(), fillvalue="NULL"):
        cells = ", ".join(f"CAST({item} AS {ty})" for ty, item in zip(samples, turn, strict=True))
        rows(db, f"INSERT INTO expected VALUES ({cells})")
    rows(db, "SELECT lakefront_insert('lake', 't', list(expected)) FROM expected")
    rows(db, f"CREATE OR REPLACE TABLE lake.t ({columns}); CALL lakefront_flush('lake')")
    rows(db, "CALL lakefront_insert('lake', 't', ?)", value(db, "SELECT rows FROM lakefront_dead_letters('lake')"))
    assert differences(db, "lake_live.t", "expected") == []
