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

WITH_SCHEMA = ["default", "text", "iso", "connect", "nanos", "flat_deleted"]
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


@pytest.mark.parametrize("setup", WITH_SCHEMA)
def test_with_a_schema_the_tables_become_the_sources(lake, setup):
    db = lake.open(flusher=False)
    for table in ("kinds", "edges", "large", "whole", "orders", "emptied", "odd", "unmarked", "moved"):
        try:
            apply(db, setup, table)
            print(setup, table, differences(db, table))
        except duckdb.Error as error:
            print(setup, table, error)
    assert 0
