"""The forms in which rows arrive: JSON text, Python's own values, and data frames."""

import datetime
import decimal
import json
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from harness import rows, value

pytestmark = pytest.mark.catalogs("duckdb")

INSERT = "CALL lakefront_insert('lake', 't', ?)"


@pytest.fixture(params=["wal", "lake"])
def db(lake, request):
    db = lake.open(write_path=request.param, flusher=False)
    rows(db, "SET SESSION TimeZone = 'UTC'")
    return db


def take(db):
    """The table's rows as text, from the live view and the lake alike. Leaves it empty."""
    live = rows(db, "SELECT COLUMNS(*)::VARCHAR FROM lake_live.t ORDER BY ALL")
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, "SELECT COLUMNS(*)::VARCHAR FROM lake.t ORDER BY ALL") == live
    rows(db, "DELETE FROM lake.t")
    return live


ORDERS = """CREATE TABLE lake.t (
    id BIGINT, total DECIMAL(30,2), seen TIMESTAMPTZ, city VARCHAR DEFAULT 'unknown',
    ship STRUCT(zip INTEGER, tags VARCHAR[]), counts MAP(INTEGER, BOOLEAN), extra JSON)"""
FIRST = """{"id": 9007199254740993, "total": 1234567890123456789012.34, "seen": "2024-05-01T10:00:00Z",
    "city": "Zürich 😀", "ship": {"zip": 8000, "tags": ["a", null]}, "counts": {"1": true},
    "extra": {"any":[1.0]}}""".replace("\n", "")
SECOND, THIRD = '{"id": 2}', '{"id": 3, "city": null}'
STORED = [
    ("2", None, None, "unknown", None, None, None),
    ("3", None, None, None, None, None, None),
    (
        *("9007199254740993", "1234567890123456789012.34", "2024-05-01 10:00:00+00", "Zürich 😀"),
        *("{'zip': 8000, 'tags': [a, NULL]}", "{1=true}", '{"any":[1.0]}'),
    ),
]
RESPELLED = """{"EXTRA": {"any":[1.0]}, "Counts": {"1": "true"}, "ship": {"TAGS": ["a", null], "Zip": "8000"},
    "\\u0063ity": "Z\\u00fcrich \\ud83d\\ude00", "seen": "2024-05-01T12:00:00.000+02:00",
    "total": "1234567890123456789012.34", "id": "9007199254740993"}"""


def test_json_as_people_write_it(db):
    rows(db, ORDERS)
    lines = f"{FIRST}\n{SECOND}\n{THIRD}"
    for given in [
        f"[{FIRST}, {SECOND}, {THIRD}]",
        lines,
        f"\ufeff\r\n{FIRST}\r\n\r\n  {SECOND}\r\n{THIRD}\r\n",
        f'[{RESPELLED}]\n[{{"id": 2.0}}, {{"id": 3e0, "city": null}}]',
        lines.encode(),
        [FIRST, SECOND, THIRD],
        [FIRST.encode(), SECOND.encode(), THIRD.encode()],
    ]:
        assert rows(db, INSERT, given)[0][1] == 3
        assert take(db) == STORED, given


BAD_JSON = {
    '{"id": 1}\n{"id": 2,}': "not JSON.*line 2",
    '{"id": 1},\n{"id": 2}': "not JSON.*line 1.*one object a line",
    '{"id": 1}\n{"id": ': "cut short",
    "{'id': 1}": "double quotes",
    '{"total": NaN}': "Write null",
    '{"total": -Infinity}': "Write null",
    '{"id": 1}\n{"id": 2, "ID": 3}': "row 2: column ID is given twice",
    '{"id": 1}\n{"colour": 1}': "row 2: there is no column colour",
    '[{"id": 1}, null]': "row 2: expected an object",
    '"{\\"id\\": 1}"': "row 1: expected an object",
    '{"id": 1}\n{"id": 9223372036854775808}': "row 2, column id",
    '{"id": ""}': "row 1, column id",
    '{"seen": 1714557600}': "row 1, column seen",
    '{}\n{"ship": {"tags": "a"}}': "row 2, column ship: field tags: expected an array",
    '{"ship": {"street": 1}}': "no field street",
    '{"counts": {"1": true}}\n{"counts": {"2": true, "x": true}}': "row 2, column counts",
    '{"city": "\\ud83d"}': "column city: the string is not Unicode",
    '{"extra": ["\\ud83d"]}': "column extra: the value is not valid JSON",
    '{"extra": ' + "[" * 1_000_000: "nested more than 100 deep",
    b"\xff\xfe{\x00}\x00": "not JSON in UTF-8",
}


def test_bad_json_names_its_cause(db):
    rows(db, ORDERS)
    for given, cause in BAD_JSON.items():
        with pytest.raises(duckdb.Error, match=f"lake 'lake': table t: .*{cause}"):
            rows(db, INSERT, given)
    assert take(db) == []
    rows(db, "CALL lakefront_insert('lake', 't', ?, ignore_unknown => true)", '{"x": 1, "ship": {"zip": 1, "x": 1}}')
    assert value(db, "SELECT ship.zip FROM lake_live.t") == 1


def test_a_call_that_is_too_large_is_refused(db):
    rows(db, f"CREATE TABLE lake.t (n INTEGER, text VARCHAR DEFAULT '{'x' * 10_000}')")
    for call in [
        "CALL lakefront_insert('lake', 't', {text: repeat('x', 70_000_000)})",
        "SELECT lakefront_insert('lake', 't', list({text: repeat('x', 1_000_000)})) FROM range(70)",
        "SELECT lakefront_insert('lake', 't', list({n: 1})) FROM range(1_000_000)",
    ]:
        with pytest.raises(duckdb.Error, match=r"64 MiB.*plain INSERT"):
            rows(db, call)
    assert take(db) == []


def test_python_values(db):
    columns = """id UUID, n UBIGINT, price DECIMAL(9,2), seen TIMESTAMPTZ, day DATE, took INTERVAL, raw BLOB,
        tags VARCHAR[], ship STRUCT(zip INTEGER, city VARCHAR), counts MAP(VARCHAR, INTEGER), extra JSON,
        note VARCHAR DEFAULT 'none'"""
    rows(db, f"CREATE TABLE lake.t ({columns})")
    zone = datetime.timezone(datetime.timedelta(hours=2))
    full = {
        "note": None,
        "ID": uuid.UUID(int=1),
        "n": 2**64 - 1,
        "price": decimal.Decimal("1.5"),
        "seen": datetime.datetime(2024, 5, 1, 12, tzinfo=zone),
        "day": datetime.date(2024, 5, 1),
        "took": datetime.timedelta(days=1, milliseconds=5),
        "raw": b"\0\xff",
        "tags": ["a", None],
        "ship": {"city": "Quito", "zip": "17"},
        "counts": {"a": 1},
        "extra": {"a": [1, 2]},
    }
    stored = (
        *(str(uuid.UUID(int=1)), str(2**64 - 1), "1.50", "2024-05-01 10:00:00+00", "2024-05-01", "1 day 00:00:00.005"),
        *("\\x00\\xFF", "[a, NULL]", "{'zip': 17, 'city': Quito}", "{a=1}", '{"a":[1,2]}', None),
    )
    rows(db, INSERT, full)
    rows(db, INSERT, [full, dict(reversed(full.items()))])
    assert take(db) == [stored] * 3
    rows(db, INSERT, {"price": 0.1, "tags": [], "ship": {"zip": None}, "counts": {}, "extra": {}})
    assert take(db) == [(None, None, "0.10", *[None] * 4, "[]", "{'zip': NULL, 'city': NULL}", "{}", "{}", "none")]


def test_in_a_list_of_dicts_a_missing_key_is_null(db):
    rows(db, "CREATE TABLE lake.t (id INTEGER, note VARCHAR DEFAULT 'none')")
    given = [{"id": 1, "note": "given"}, {"id": 2}]
    rows(db, INSERT, given)
    assert take(db) == [("1", "given"), ("2", None)]
    rows(db, INSERT, json.dumps(given))
    assert take(db) == [("1", "given"), ("2", "none")]


def test_a_dict_that_python_takes_for_a_map_is_not_dropped(db):
    rows(db, "CREATE TABLE lake.t (key VARCHAR, value VARCHAR)")
    for given in [{"key": "a", "value": None}, [{"key": "a", "value": None}], {}]:
        with pytest.raises(duckdb.Error, match="send those as JSON"):
            rows(db, INSERT, given)
    rows(db, INSERT, json.dumps({"key": "a", "value": None}))
    assert take(db) == [("a", None)]


def arrow_table(size=5000):
    return pa.table(
        {
            "ID": pa.array(range(size), pa.uint32()),
            "city": pa.array(
                ["Quito", None, "a city with a long name"][n % 3] for n in range(size)
            ).dictionary_encode(),
            "ratio": pa.array(None if n % 7 == 0 else n / 4 for n in range(size)),
            "seen": pa.array(range(0, size * 1000, 1000), pa.timestamp("ns", "Europe/Paris")),
            "price": pa.array((decimal.Decimal(n) / 100 for n in range(size)), pa.decimal128(9, 2)),
            "point": pa.array(([n, -n] for n in range(size)), pa.list_(pa.int32(), 2)),
            "ship": pa.array(None if n % 5 == 0 else {"zip": n, "tags": ["a"] * (n % 3)} for n in range(size)),
        }
    ).slice(3)


@pytest.mark.parametrize("convert", [pa.table, pa.Table.to_pandas, pl.DataFrame], ids=["arrow", "pandas", "polars"])
def test_a_data_frame_goes_in_as_insert_takes_it(db, convert):
    columns = """id BIGINT, ship STRUCT(tags VARCHAR[], zip INTEGER), city VARCHAR, ratio FLOAT, seen TIMESTAMPTZ,
        price DECIMAL(12,3), point DOUBLE[], note VARCHAR DEFAULT 'none'"""
    rows(db, f"CREATE TABLE lake.t ({columns}); CREATE TABLE expected ({columns})")
    db.register("df", convert(arrow_table()))
    rows(db, "SELECT lakefront_insert('lake', 't', list(df)) FROM df")
    rows(db, "INSERT INTO expected BY NAME FROM df")
    assert take(db) == rows(db, "SELECT COLUMNS(*)::VARCHAR FROM expected ORDER BY ALL")


def test_scalar_forms(db):
    rows(db, "CREATE TABLE lake.t (id INTEGER, n INTEGER); CALL lakefront_set_key('lake', 't', ['id'])")
    db.register("df", pd.DataFrame({"id": [1, 2, 1, 3], "n": pd.array([10, 20, 30, None], dtype="Int64")}))
    rows(db, "SELECT lakefront_upsert('lake', 't', list(df ORDER BY n DESC)) FROM df")
    assert value(db, "SELECT lakefront_delete('lake', 't', list(df)) FROM df WHERE id > 9") is None
    rows(db, "SELECT lakefront_update('lake', 't', list({id: id, n: nullif(n + 1, 21)})) FROM lake_live.t")
    lsns = rows(db, "SELECT lakefront_upsert('lake', 't', list({id: i, n: 0})) FROM range(10, 14) r(i) GROUP BY i // 2")
    assert sorted(lsns, key=str) in ([(3,), (4,)], [(None,), (None,)])
    rows(db, "SELECT lakefront_delete('lake', 't', list(t)) FROM lake_live.t WHERE id > 10")
    assert take(db) == [("1", "11"), ("10", "0"), ("2", None), ("3", None)]
