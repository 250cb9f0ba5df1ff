"""`evolve`: tables that follow their rows."""

import datetime
import decimal
import json

import duckdb
import pyarrow
import pytest

import lakefront
from harness import rows, value, wait_until
from harness.door import Door
from harness.package import open_lake

pytestmark = pytest.mark.one_thread


def types(db, table="t"):
    return dict(rows(db, f"SELECT column_name, column_type FROM (DESCRIBE lake.{table})"))


def send(db, *objects, verb="insert", table="t", options=""):
    lines = "\n".join(one if isinstance(one, str) else json.dumps(one) for one in objects)
    return rows(db, f"CALL lakefront_{verb}('lake', ?, ?, evolve => true{options})", table, lines)


def both(db, query):
    """The same before and after a flush."""
    live = rows(db, query.format("lake_live"))
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, query.format("lake")) == live
    return live


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_from_nothing_and_on_through_drift(lake, write_path):
    db = lake.open(write_path=write_path, flusher=False)
    first = {"id": 1, "ok": True, "at": "2026-05-01T12:00:00+02:00", "local": "2026-05-01T12:00:00", "n": 10}
    first |= {"user": {"name": "a", "later": None}, "tags": ["x"], "mixed": [1, "a"], "none": None, "empty": [{}]}
    send(db, first, verb="upsert", table="new.t", options=", key => ['id']")
    assert types(db, "new.t") == {
        "id": "BIGINT",
        "ok": "BOOLEAN",
        "at": "TIMESTAMP WITH TIME ZONE",
        "local": "VARCHAR",
        "n": "BIGINT",
        "user": 'STRUCT("name" VARCHAR)',
        "tags": "VARCHAR[]",
        "mixed": "JSON[]",
    }
    second = {"id": 2, "N": 10.5, "user": {"later": {"deep": 1}}, "none": 0.5, "empty": [{"a": 1}]}
    send(db, second, verb="upsert", table="new.t")
    send(db, {"id": 1, "empty": [{"b": "x"}], "extra": "e"}, verb="update", table="new.t")
    assert both(db, 'SELECT id, n, "user", none, empty, extra FROM {}.new.t ORDER BY id') == [
        (1, 10.0, {"name": "a", "later": None}, None, [{"a": None, "b": "x"}], "e"),
        (2, 10.5, {"name": None, "later": {"deep": 1}}, 0.5, [{"a": 1, "b": None}], None),
    ]
    assert value(db, "SELECT key FROM lakefront_tables('lake')") == ["id"]
    assert rows(db, "FROM lakefront_verify('lake')") == rows(db, "FROM lakefront_dead_letters('lake')") == []


@pytest.mark.catalogs("sqlite")
def test_no_value_is_rounded_or_cut(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (i INTEGER, d DECIMAL(4,2), f FLOAT, day DATE, at_ TIMESTAMP, big BIGINT)")
    send(db, {"i": 1, "d": 1.25, "f": 0.5, "big": 2**53 + 1})
    for bad in [
        {"day": "2026-05-01 12:00"},
        {"at_": "2026-05-01T12:00:00+02:00"},
        {"at_": "2026-05-01 12:00:00.1234567"},
        {"i": "NA"},
        {"i": "1.5"},
        {"big": 0.5},  # The pending row would be altered.
    ]:
        with pytest.raises(duckdb.Error, match=f"row 1.*column {next(iter(bad))}"):
            send(db, bad)
    send(db, {"i": 2**40, "d": 1.125, "f": 0.123456789012, "big": 2**70})
    assert both(db, "SELECT i, d, f, big FROM {}.t ORDER BY i") == [
        (1, 1.25, 0.5, 2**53 + 1),
        (2**40, 1.125, 0.123456789012, 2**70),
    ]

    send(db, {"n": 0.5, "mixed": 0.5}, {"mixed": 2**53 + 1}, table="u")
    with pytest.raises(duckdb.Error, match="rounded"):
        send(db, {"n": 2**53 + 1}, table="u")
    assert both(db, "SELECT mixed::VARCHAR FROM {}.u ORDER BY ALL") == [("0.5",), (str(2**53 + 1),)]


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_value_that_comes_while_a_column_is_widened_is_not_rounded(lake):
    db = lake.open(flusher=False)
    send(db, {"n": 1})
    widener = lake.spawn(flusher=False, failpoints="evolve.after_plan=sleep(1000)")
    widener.start(send, {"n": 0.5})
    wait_until(lambda: value(db, "SELECT count(*) FROM lake.t"), "the widener to flush")
    with pytest.raises(duckdb.Error, match="rounded"):
        send(db, {"n": 2**53 + 1})
    widener.result()
    assert both(db, "FROM {}.t ORDER BY n") == [(0.5,), (1.0,)]


def drift(db, writer):
    for step in range(6):
        row = {"id": writer * 100 + step, f"own_{writer}_{step % 3}": step, f"shared_{step}": "s", "n": step / 2 or 1}
        send(db, row | {"nest": {f"f{writer}": step}}, verb="upsert", options=", key => ['id']")


@pytest.mark.catalogs("sqlite", "postgres")
def test_writers_that_evolve_one_table_at_once_all_succeed(lake):
    writers = [lake.spawn(flush_interval="200 ms") for _ in range(3)]
    for number, writer in enumerate(writers):
        writer.start(drift, number)
    for writer in writers:
        writer.result()
    db = writers[0]
    assert len(types(db)) == 3 + 9 + 6
    query = "SELECT count(*), sum(n), sum(own_2_1), sum(nest.f1), count(shared_5) FROM {}.t"
    assert both(db, query) == [(18, 25.5, 5, 15, 3)]
    assert rows(db, "FROM lakefront_dead_letters('lake')") == []


NAMES = [
    'a"b',
    "x'); DROP TABLE t; --",
    "a.b",
    "with space",
    "日本",
    "select",
    "$1",
    "?",
    "%s",
    "a\\b",
    "{x}",
    "l" * 200,
]


def test_names_stay_text(lake):
    db = lake.open(flusher=False)
    send(db, {"id": 0, "nest": {"id": 0}})
    row = {name: number for number, name in enumerate(NAMES)}
    send(db, {"id": 1, "nest": {"id": 1} | row} | row)
    assert list(types(db)) == ["id", "nest", *NAMES]
    assert both(db, "FROM {}.t WHERE id = 1") == [(1, {"id": 1} | row, *row.values())]
    rows(db, "INSERT INTO lake.t (id) VALUES (2)")
    for name in ["", "nul\0", "{DATA_PATH}"]:
        with pytest.raises(duckdb.Error, match="there is no column"):
            send(db, {"id": 3, name: 1})
    with pytest.raises(duckdb.Error, match="given twice"):
        send(db, {"id": 3, "ID": 4})
    send(db, {"ID": 3, "odd": {"": 1}})
    assert both(db, "SELECT id, odd FROM {}.t WHERE id > 1 ORDER BY id") == [(2, None), (3, '{"": 1}')]


@pytest.mark.catalogs("sqlite")
def test_objects_whose_keys_are_data(lake):
    db = lake.open(flusher=False)
    send(db, {"id": 1})
    row = {"id": 2, "scores": {f"user{number}": number for number in range(1000)}}
    with pytest.raises(duckdb.Error, match=r"more than 1000 columns and fields.*MAP or JSON"):
        send(db, row)
    assert types(db) == {"id": "BIGINT"}
    rows(db, "ALTER TABLE lake.t ADD COLUMN scores MAP(VARCHAR, BIGINT)")
    send(db, row)
    assert both(db, "SELECT scores['user999'] FROM {}.t WHERE id = 2") == [(999,)]


@pytest.mark.catalogs("sqlite")
def test_what_is_refused(lake):
    db = lake.open(flusher=False)
    for row, verb, options, message in [
        ({"id": 1}, "upsert", "", "pass key"),
        ({"id": 1}, "insert", ", key => ['id']", "use lakefront_upsert"),
        ({"id": 1}, "upsert", ", key => ['other']", "no row has a value for other"),
        ({"id": None}, "insert", "", "no field has a value"),
        ("{", "insert", "", "not JSON"),
    ]:
        with pytest.raises(duckdb.Error, match=message):
            send(db, row, verb=verb, options=options)
    with pytest.raises(duckdb.Error, match="no table of that name"):
        send(db, {"id": 1}, table="_lakefront.mine")
    assert rows(db, "FROM lakefront_tables('lake')") == []
    send(db, {"id": 1, "v": 1}, verb="upsert", options=", key => ['id']")
    with pytest.raises(duckdb.Error, match=r"its key is \(id\)"):
        send(db, {"id": 1, "v": 1}, verb="upsert", options=", key => ['v']")
    with pytest.raises(duckdb.Error, match="key is for evolve"):
        rows(db, "CALL lakefront_upsert('lake', 't', {id: 1}, key => ['id'])")


def test_a_name_that_ducklake_reserves_makes_a_bad_row(lake):
    db = lake.open(flusher=False)
    names = ["row_id", "End_Snapshot", "_ducklake_internal_row_id", *["xmin", "ctid"] * bool(lake.postgres)]
    for id in (1, 2):
        good = {"id": id, "nest": dict.fromkeys(names, 1)}
        [result] = send(db, good, *({"id": 0, name: 1} for name in names), options=", on_error => 'dead_letter'")
        assert result[1:] == (1, False, len(names))
    assert both(db, "SELECT id, nest.row_id FROM {}.t ORDER BY id") == [(1, 1), (2, 1)]
    assert value(db, "SELECT bool_and(error LIKE '%rename the field') FROM lakefront_dead_letters('lake')")
    with pytest.raises(duckdb.Error, match=r"no column row_id.*rename the field"):
        send(db, {"id": 3, "row_id": 1})


@pytest.mark.catalogs("sqlite")
def test_keys_and_decimals_stay_what_they_are(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (id FLOAT, d DECIMAL(5,2))")
    with pytest.raises(duckdb.Error, match="use lakefront_upsert"):
        send(db, {"id": 1}, options=", key => ['id']")
    assert value(db, "SELECT key FROM lakefront_tables('lake')") is None
    send(db, {"id": 0.1, "d": 12345.678}, verb="upsert", options=", key => ['id']")
    with pytest.raises(duckdb.Error, match="rounded"):
        send(db, {"id": 0.123456789}, verb="upsert")
    assert types(db) == {"id": "FLOAT", "d": "DECIMAL(8,3)"}


@pytest.mark.catalogs("sqlite")
def test_no_rows_need_no_table(lake):
    db, truncate = lake.open(flusher=False), {"op": "t", "source": {}}
    assert send(db, "[]") == [(None, 0, False)]
    assert send(db, {"ts_ms": 1}, "null", truncate, verb="apply", options=", format => 'debezium'") == [
        (None, 0, False)
    ]
    assert rows(db, "FROM lakefront_tables('lake')") == []


def test_through_http_and_python(lake):
    with open_lake(lake, lake.settings) as opened, Door.open(opened.db) as door:
        door.write("t/upsert", {"a": 1, "b": 1, "v": "x"}, evolve="true", key="a,b")
        door.write("write", [{"table": "t", "add": {"a": 1, "b": 1, "n": 2}}, {"u": {"insert": {"z": 1}}}], evolve=1)
        day, price = datetime.date(2026, 5, 1), decimal.Decimal("1.25")
        table = pyarrow.table({"a": [2], "b": [2], "day": [day], "price": [price], "nothing": [None]})
        opened.upsert("t", table, evolve=True, key=["a", "b"])
        opened.apply("t", {"op": "patch", "a": 2, "b": 2, "flag": True}, evolve=True)
        with pytest.raises(lakefront.Invalid, match="evolve => true"):
            opened.upsert("t", {"a": 3, "b": 3, "new": 1})
        assert list(types(opened.db).values())[3:] == ["BIGINT", "DATE", "DECIMAL(3,2)", "BOOLEAN"]
        assert both(opened.db, "FROM {0}.t, {0}.u ORDER BY a") == [
            (1, 1, "x", 2, None, None, None, 1),
            (2, 2, None, None, day, price, True, 1),
        ]
