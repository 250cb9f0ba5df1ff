"""Debezium's real events, from test/debezium, must leave the tables as the source had them."""

import functools
import json
import lzma
from pathlib import Path

import duckdb
import pytest

from harness import rows, value
from harness.door import Door
from harness.package import open_lake

pytestmark = [pytest.mark.one_thread, pytest.mark.catalogs("sqlite")]

APPLY = "CALL lakefront_apply('lake', ?, ?, format => 'debezium'{})"
EVOLVE = ", evolve => true, key => ['id']"
ORDERS = """CREATE TABLE lake.orders (id BIGINT, status VARCHAR, due DATE, placed TIMESTAMPTZ, paid BOOLEAN,
                                      tags VARCHAR[], weight SMALLINT);
            CALL lakefront_set_key('lake', 'orders', ['id'])"""
# The values of which DuckDB does not read Postgres's text.
SPELLINGS = {
    "$12.34": "12.34",
    "\\x00ff5c27e282ac": "\\x00\\xFF\\x5C\\x27\\xE2\\x82\\xAC",
    "\\x" + "62" * 2500: "b" * 2500,
    "\\x": "",
    "12:00:00.5+02": "10:00:00.5+00",
}


@functools.cache
def recorded(setup):
    return json.loads(lzma.decompress((Path(__file__).parents[1] / "debezium" / f"{setup}.json.xz").read_bytes()))


def apply(db, setup, table, options=EVOLVE):
    return rows(db, APPLY.format(options), table, "\n".join(recorded(setup)[table]))


def types(db, table):
    return dict(rows(db, f"SELECT column_name, column_type FROM (DESCRIBE lake.{table})"))


def differences(db, table, catalog="lake_live"):
    """The columns in which the table differs from the source, whose text is cast to their types."""
    columns, found = types(db, table), set()
    source = sorted(recorded("source")[table], key=lambda row: int(row["id"]))
    for name, kind in columns.items():
        texts = [SPELLINGS.get(row[name], row[name]) for row in source]
        if kind.endswith("[]"):
            texts = [text and f"[{text[1:-1]}]" for text in texts]
        if kind.startswith(("DATE", "TIMESTAMP")):
            texts = [f"{text[:10]} (BC){text[10:-3]}" if text and text.endswith("BC") else text for text in texts]
        ours = f"SELECT list({name}::VARCHAR ORDER BY id) FROM {catalog}.{table}"
        if value(db, f"SELECT [TRY_CAST(text AS {kind})::VARCHAR FOR text IN ?::VARCHAR[]]", texts) != value(db, ours):
            found.add(name)
    return found


# These are checked by their values, as they are spelled otherwise than in Postgres.
RESPELLED = {"blobs", "docs", "free", "hundreds", "pairs", "some_bits", "span", "spot"}
# Debezium sends NULL for these when they are large and unchanged.
UNMARKED = {"floats", "frees", "instants", "prices", "stamps"}
# What else it alters under each set of settings, by table.
ALTERED = {
    "default": {},
    "text": {},
    "flat_deleted": {},
    "iso": {"edges": {"clock"}, "large": {"days"}},
    "connect": {"kinds": {"bytes", "clock", "stamp", "stamps"}, "large": {"bytes", "days"}},
    "nanos": {"kinds": {"bytes"}, "large": {"bytes"}},
}


@pytest.mark.parametrize("setup", ALTERED)
def test_with_a_schema_the_tables_become_the_sources(lake, setup):
    db = lake.open(flusher=False)
    # Its snapshot drops the era of one date.
    excused = {"kinds": RESPELLED, "edges": {"day"}, "large": RESPELLED | UNMARKED, "whole": set(), "orders": set()}
    for table in excused:
        apply(db, setup, table)
    rows(db, "CALL lakefront_flush('lake')")
    for table, columns in excused.items():
        assert differences(db, table) <= columns | ALTERED[setup].get(table, set()), table
    days = value(db, "SELECT list(day::VARCHAR ORDER BY id) FROM lake.edges WHERE id <> 3")
    ends, others = ["infinity", "-infinity"], ["12345-06-07", "1500-01-01"]
    assert days == [*ends, *others, *ends, "0044-03-15 (BC)", *others]


def test_the_default_events(lake):
    db = lake.open(flusher=False)
    for table in ("kinds", "large", "emptied"):
        apply(db, "default", table)
    assert differences(db, "emptied") == set()
    wanted = {
        "id": "INTEGER",
        "single": "FLOAT",
        "price": "DECIMAL(9,2)",
        "huge": "VARCHAR",
        "bytes": "BLOB",
        "clock": "TIME",
        "stamp_ms": "TIMESTAMP",
        "instant": "TIMESTAMP WITH TIME ZONE",
        "token": "UUID",
        "doc": "JSON",
        "days": "DATE[]",
    }
    assert types(db, "kinds").items() >= wanted.items()
    respelled = (
        "blobs, docs, free, hundreds::DOUBLE, pairs, ltrim(some_bits, '0'), span, spot.x, spot.y, doc->>'$.a[1]'"
    )
    pi, pairs = "3.1415926535897932384626433832795028841971693993751", '{"a":"1","b":null}'
    assert rows(db, f"SELECT DISTINCT {respelled} FROM lake_live.kinds WHERE id IN (1, 11)") == [
        ([b"\0\xff"], ['{"a": 1}'], pi, 1234500, pairs, "101", "3 days 04:05:06.789", 1.5, -2, "two")
    ]
    kept = rows(db, "SELECT version, blobs, docs[1]->>'$', pairs->>'a' FROM lake_live.large")
    assert kept == [(3, [b"b" * 2500], "j" * 2500, "h" * 2500)]

    for topic in ("heartbeat", "transaction", "message"):
        events = "\n".join(recorded("default")[topic])
        assert rows(db, APPLY.format(EVOLVE), "emptied", events) == [(None, 0, False)]
    assert types(db, "emptied") == {"id": "INTEGER"}


@pytest.mark.catalogs("duckdb", "sqlite", "postgres")
def test_one_event_a_call_through_http_and_python(lake):
    with open_lake(lake, lake.settings) as opened, Door.open(opened.db) as door:
        for event in recorded("default")["orders"]:
            door.write("orders/apply", event, format="debezium", evolve="true", key="id")
        for event in recorded("default")["whole"]:
            opened.apply("whole", event.encode(), format="debezium", evolve=True, key=["id"])
        assert differences(opened.db, "orders") == differences(opened.db, "whole") == set()


@pytest.mark.parametrize("setup", ["bare", "bare_text", "flat_op"])
def test_without_a_schema_the_columns_say_how_to_read(lake, setup):
    db = lake.open(flusher=False)
    rows(db, ORDERS)
    apply(db, setup, "orders", options="")
    assert differences(db, "orders") == set()


def test_without_a_schema_what_is_ambiguous_is_refused(lake):
    db = lake.open(flusher=False)
    for kind, name, advice in [("DECIMAL(9,2)", "price", "base64"), ("TIMESTAMP", "stamp", "milliseconds")]:
        rows(db, f"CREATE OR REPLACE TABLE lake.kinds (id INTEGER, {name} {kind})")
        rows(db, "CALL lakefront_set_key('lake', 'kinds', ['id'])")
        with pytest.raises(duckdb.Error, match=f"column {name}.*{advice}.*schemas.enable=true"):
            apply(db, "bare", "kinds", options=", ignore_unknown => true")
    rows(db, "ALTER TABLE lake.kinds ADD bytes BLOB; ALTER TABLE lake.kinds ADD doc JSON")
    apply(db, "bare_text", "kinds", options=", ignore_unknown => true")
    assert differences(db, "kinds") == set()


def test_events_that_lack_what_is_needed_are_bad_rows(lake):
    db = lake.open(flusher=False)
    with pytest.raises(duckdb.Error, match=r"event 3.*REPLICA IDENTITY FULL"):
        apply(db, "default", "moved")
    with pytest.raises(duckdb.Error, match=r"flattened delete.*mode=rewrite"):
        apply(db, "flat", "orders")
    [(*_, rejected)] = apply(db, "default", "moved", options=f"{EVOLVE}, on_error => 'dead_letter'")
    assert rejected == 1
    letter = value(db, "SELECT rows FROM lakefront_dead_letters('lake')")
    rows(db, APPLY.format(""), "moved", letter.replace("__debezium_unavailable_value", "long " * 500))
    assert differences(db, "moved") == set()


def test_a_decimal_that_gets_more_digits_evolves(lake):
    db = lake.open(flusher=False)
    for id, (precision, scale, digits) in enumerate([(5, 2, "ew=="), (12, 4, "EtaH")]):
        price = {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
        price["parameters"] = {"scale": str(scale), "connect.decimal.precision": str(precision)}
        row = {"field": "after", "type": "struct", "fields": [{"field": "id", "type": "int32"}, price]}
        event = {
            "schema": {"type": "struct", "fields": [row]},
            "payload": {"op": "c", "after": {"id": id, "price": digits}},
        }
        rows(db, APPLY.format(EVOLVE), "t", json.dumps(event))
    assert rows(db, "SELECT price::VARCHAR FROM lake_live.t ORDER BY id") == [("1.2300",), ("123.4567",)]


def test_an_envelope_without_the_format_is_pointed_there(lake):
    db = lake.open(flusher=False)
    rows(db, ORDERS)
    for setup in ("default", "bare"):
        for call in ("apply", "upsert"):
            for options in ("", ", ignore_unknown => true", ", on_error => 'dead_letter'"):
                with pytest.raises(duckdb.Error, match="format => 'debezium'"):
                    rows(db, f"CALL lakefront_{call}('lake', 'orders', ?{options})", recorded(setup)["orders"][0])
        for table in ("orders", "missing"):
            with pytest.raises(duckdb.Error, match="format => 'debezium'"):
                rows(db, "CALL lakefront_apply('lake', ?, ?, evolve => true)", table, recorded(setup)["orders"][0])
    assert len(types(db, "orders")) == 7
    assert rows(db, "FROM lake_live.orders") == []
