"""The Python package."""

import collections
import datetime
import decimal
import enum
import math
import uuid
import zoneinfo
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pytest

import lakefront
from harness import Lake, rows, value
from harness.door import Door
from harness.package import open_lake
from harness.proxy import Proxy

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
Colour = enum.Enum("Colour", {"RED": "red"})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Lake("duckdb", tmp_path_factory.mktemp("lake")) as place, open_lake(place, {"TimeZone": "Asia/Tokyo"}) as lake:
        yield lake


def new_table(lake, columns):
    rows(lake.db, f"CREATE TABLE lake.{(name := f't{uuid.uuid4().hex}')} ({columns})")
    return name


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_every_verb(lake, write_path):
    with open_lake(lake, write_path=write_path, flush_interval=datetime.timedelta(hours=1)) as opened:
        rows(opened.db, "CREATE TABLE lake.orders (id BIGINT, status VARCHAR DEFAULT 'placed', total INTEGER)")
        assert opened.insert("orders", {"id": 0}) == (1 if write_path == "wal" else None, 1, False)
        opened.set_key("orders", ("id",))
        assert opened.upsert("orders", [{"id": 1, "total": 5}, {"id": 2, "status": None}, {"id": 3}]).row_count == 3
        opened.update("orders", [{"id": 1, "status": "paid"}, {"id": 2, "total": 7}])
        opened.delete("orders", '{"id": 3}')
        opened.apply(
            "orders", [{"do": "d", "id": 0}, {"do": "c", "id": 4, "x": 0}], op_column="do", ignore_unknown=True
        )
        steps = {"orders": {"upsert": [{"id": 5}], "delete": {"id": 4}}}
        assert [opened.write(steps, producer="p", sequence=1).duplicate for _ in range(2)] == [False, True]
        assert opened.flush().snapshot_id == value(opened.db, "FROM lake.current_snapshot()")
        opened.upsert("orders", ({"id": id} for id in [6]), producer=None)
    expected = [(1, "paid", 5), (2, None, 7), (5, "placed", None), (6, "placed", None)]
    assert rows(lake.stock(), "FROM lake.orders ORDER BY id") == expected


@pytest.mark.parametrize(
    ("type", "sent"),
    [
        ("DECIMAL(38,20)", decimal.Decimal("123456789012345678.12345678901234567891")),
        ("DECIMAL(18,9)", decimal.Decimal("7E-9")),
        ("UBIGINT", 2**64 - 1),
        ("DOUBLE[]", [0.1, 5e-324, math.inf, -math.inf, None]),
        ("TIMESTAMP", datetime.datetime(1, 2, 3, 4, 5, 6, 7)),
        ("TIMESTAMPTZ", datetime.datetime(2026, 7, 1, 2, 30, 0, 1, BERLIN)),
        ("TIMESTAMPTZ", datetime.datetime(1850, 1, 1, tzinfo=BERLIN)),
        ("DATE", datetime.date(2024, 2, 29)),
        ("TIME", datetime.time(1, 2, 3, 4)),
        ("INTERVAL", datetime.timedelta(days=400, seconds=5, milliseconds=6)),
        ("UUID", uuid.UUID(int=2**127 + 5)),
        ("BLOB", bytes(range(256)) + rb"\x41"),
        ("VARCHAR", "it's \0 \\ \" 🦆 NaN"),
        ("STRUCT(key BLOB, value DATE[])", {"key": b"", "value": [datetime.date.min]}),
        ("MAP(UUID, DECIMAL(4,1))", {uuid.UUID(int=1): decimal.Decimal("0.5")}),
        ("MAP(VARCHAR, INTEGER)", {}),
    ],
    ids=lambda given: given if isinstance(given, str) and given.isupper() else "",
)
def test_a_value_is_kept(shared, type, sent):
    table = new_table(shared, f"value {type}, key DOUBLE")
    shared.insert(table, {"value": sent})
    shared.insert(table, {"value": sent, "key": math.nan})
    for catalog in ("lake_live", "lake"):
        assert rows(shared.db, f"SELECT value, isnan(key) FROM {catalog}.{table}") == [(sent, None), (sent, True)]
        shared.flush()


@pytest.mark.parametrize(
    ("type", "sent", "text"),
    [
        ("TIMESTAMPTZ", datetime.datetime(2026, 1, 1), "2026-01-01 00:00:00+09"),
        ("TIMESTAMP", datetime.datetime(2026, 1, 1, tzinfo=BERLIN), "2025-12-31 23:00:00"),
        ("TIMESTAMP_NS", pandas.Timestamp(1), "1970-01-01 00:00:00.000000001"),
        ("TIMESTAMP_NS[]", numpy.array([1, "NaT"], "datetime64[ns]"), "['1970-01-01 00:00:00.000000001', NULL]"),
        ("INTERVAL", numpy.timedelta64(10**9, "ns"), "00:00:01"),
        ("FLOAT[]", numpy.array([0.5, "nan"], "float32"), "[0.5, nan]"),
        ("BIGINT[]", (numpy.int64(1), pandas.NA, pandas.NaT), "[1, NULL, NULL]"),
        ("VARCHAR", Colour.RED, "red"),
        ("JSON", collections.UserDict({"é": [1, None]}), '{"é":[1,null]}'),
    ],
)
def test_a_value_is_cast(shared, type, sent, text):
    shared.insert(table := new_table(shared, f"value {type}"), {"value": sent})
    assert value(shared.db, f"SELECT value::VARCHAR FROM lake_live.{table}") == text


FRAME = {
    "id": [1, 2],
    "word": ["a" * 20, None],
    "total": [decimal.Decimal("1.5"), decimal.Decimal("0.25")],
    "seen": [datetime.datetime(2026, 1, 1, tzinfo=BERLIN), None],
    "tags": [["x"], []],
    "nothing": [None, None],
    "empty": [[], []],
}
FRAMES = {
    "pandas": lambda _: pandas.DataFrame(FRAME, index=["x", "y"]).astype({"word": "category"}),
    "polars": lambda _: polars.DataFrame(FRAME),
    "polars categories": lambda _: polars.DataFrame(FRAME).cast({"word": polars.Categorical}),
    "arrow": lambda _: pyarrow.table(FRAME),
    "arrow batch": lambda _: pyarrow.record_batch(FRAME),
    "arrow reader": lambda _: pyarrow.table(FRAME).to_reader(1),
    "duckdb": lambda db: db.from_arrow(pyarrow.table(FRAME)),
}


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_table(shared, make):
    columns = "id INTEGER, word VARCHAR, total DECIMAL(9,2), seen TIMESTAMPTZ, tags VARCHAR[], nothing DATE"
    table = new_table(shared, f"{columns}, empty DATE[], other INTEGER DEFAULT 7")
    assert shared.insert(table, make(shared.db)).row_count == 2
    assert rows(shared.db, f"FROM lake_live.{table}") == list(zip(*FRAME.values(), [7, 7], strict=True))


def test_a_late_row_of_a_data_frame_is_not_rounded(shared):
    table, last = new_table(shared, "total DECIMAL(9,4)"), decimal.Decimal("0.0001")
    shared.insert(table, pandas.DataFrame({"total": [decimal.Decimal(0)] * 9998 + [last]}))
    assert value(shared.db, f"SELECT sum(total) FROM lake_live.{table}") == last


def test_rows_that_can_be_read_once_are_all_written(shared):
    table = new_table(shared, "v DOUBLE, tags VARCHAR[]")
    shared.insert(table, {"tags": map(str, [1, 2]), "v": math.inf})
    shared.write({table: {"insert": ({"v": v} for v in [1.0, -math.inf])}})
    assert rows(shared.db, f"FROM lake_live.{table} ORDER BY v") == [
        (-math.inf, None),
        (1, None),
        (math.inf, ["1", "2"]),
    ]


@pytest.mark.parametrize("library", ["arrow", "polars", "pandas", "duckdb"])
def test_a_table_as_a_step(shared, library):
    table = new_table(shared, "id BIGINT, seen TIMESTAMP_NS, tags VARCHAR[], v DOUBLE")
    query = "SELECT 1 AS id, TIMESTAMP_NS '2026-01-02 03:04:05.123456789' AS seen, ['a'] AS tags, 0.1e0 AS v"
    source = duckdb.sql(query)
    made = {"arrow": source.to_arrow_table, "polars": source.pl, "pandas": source.df, "duckdb": lambda: source}
    assert shared.write({table: {"insert": made[library]()}}).row_count == 1
    assert rows(shared.db, f"FROM lake_live.{table} INTERSECT {query}") != []


def test_a_relation_does_not_drop_the_offset_of_a_time(shared):
    table = new_table(shared, "t TIMETZ")
    shared.insert(table, duckdb.sql("SELECT '07:00:00+00'::TIMETZ AS t"))
    with pytest.raises(lakefront.Invalid, match="column t"):
        shared.insert(table, duckdb.sql("SELECT '12:00:00+05'::TIMETZ AS t"))
    assert rows(shared.db, f"SELECT t::VARCHAR FROM lake_live.{table}") == [("07:00:00+00",)]


def test_a_slice_of_nested_structs(shared):
    table = new_table(shared, "s STRUCT(a STRUCT(b BIGINT))")
    shared.insert(table, pyarrow.table({"s": [{"a": {"b": 1}}, {"a": {"b": 2}}]}).slice(1))
    assert rows(shared.db, f"SELECT s.a.b FROM lake_live.{table}") == [(2,)]


def failing_stream():
    yield pyarrow.record_batch({"id": [1]})
    raise ValueError("the source broke")


def holding_itself():
    row = {}
    row["id"] = row
    return row


@pytest.mark.parametrize(
    ("sent", "options", "words"),
    [
        ([{"id": 1}, {"id": "x"}], {}, "row 2, column id"),
        ({"id": object()}, {}, "cannot write a object"),
        (5, {}, "cannot write a int"),
        ({"id": "\ud800"}, {}, "not Unicode"),
        ({"id": {(1, 2): 3}}, {}, "key of a dict"),
        (holding_itself(), {}, "holds itself"),
        ({"id": 1}, {"sequnce": 1}, "no option sequnce"),
        ({"id": 1}, {"producer": "p", "sequence": 1.5}, "option sequence"),
        (pyarrow.chunked_array([[1]]), {}, "Arrow"),
        (pyarrow.RecordBatchReader.from_batches(pyarrow.schema({"id": "int64"}), failing_stream()), {}, "source broke"),
        (pandas.DataFrame({"id": [1j]}), {}, "table cannot be read"),
        (b" " * (65 << 20), {}, "64 MiB"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_bad_rows_are_refused(shared, sent, options, words):
    table = new_table(shared, "id BIGINT")
    with pytest.raises(lakefront.Invalid, match=words) as refusal:
        shared.insert(table, sent, **options)
    assert (refusal.value.kind, rows(shared.db, f"FROM lake_live.{table}")) == ("invalid", [])


@pytest.mark.catalogs("sqlite")
def test_connecting_and_closing(lake):
    for config, options, words in [
        ({}, {"flush_intervall": "1 second"}, "no option flush_intervall"),
        ({}, {"flush_interval": 5}, "flush_interval"),
        ({"threads": "many"}, {}, "config"),
    ]:
        with pytest.raises(lakefront.Invalid, match=words):
            open_lake(lake, config, **options)
    opened = open_lake(lake, {"lock_configuration": True, "threads": 1}, name="shop")
    settings = "SELECT current_setting('disable_database_invalidation'), current_setting('enable_external_file_cache')"
    assert rows(opened.db, f"CREATE TABLE shop.t (id BIGINT); {settings}") == [(True, False)]
    Door(*opened.serve("127.0.0.1:0")).write("t/insert", {"id": 1})
    for _ in range(2):
        opened.close()
    with pytest.raises(lakefront.Unavailable, match="closed"):
        opened.insert("t", {"id": 2})
    assert rows(lake.stock(), "FROM lake.t") == [(1,)]


def test_load():
    with duckdb.connect(config={"allow_unsigned_extensions": True}) as db:
        lakefront.load(db)
        assert rows(db, "FROM lakefront_status()") == []
    with duckdb.connect() as db, pytest.raises(lakefront.Error, match="allow_unsigned_extensions"):
        lakefront.load(db)


def test_threads_share_a_lake(lake):
    with open_lake(lake, flush_interval="100 milliseconds") as opened, ThreadPoolExecutor(8) as pool:
        table = new_table(opened, "id BIGINT")
        write = lambda id: opened.insert(table, {"id": id} if id % 10 else pandas.DataFrame({"id": [id]}))  # noqa: E731
        assert len({written.lsn for written in pool.map(write, range(400))}) == 400
        assert value(opened.db, f"SELECT list(id ORDER BY id) FROM lake_live.{table}") == list(range(400))


@pytest.mark.catalogs("postgres")
def test_a_lost_reply_is_an_unknown_outcome(lake):
    with Proxy(lake.server.port) as proxy:
        lake.catalog = f"postgres:{lake.server.dsn(lake.database, port=proxy.port)}"
        with open_lake(lake, flusher=False) as opened:
            table = new_table(opened, "id BIGINT")
            proxy.lose_append()
            with pytest.raises(lakefront.UnknownOutcome):
                opened.insert(table, {"id": 1}, producer="p", sequence=1)
            assert opened.insert(table, {"id": 1}, producer="p", sequence=1).duplicate
