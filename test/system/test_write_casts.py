"""Casts and defaults give what `INSERT` gives in the caller's session, whether lakefront or DuckDB makes them."""

import random
import uuid

import duckdb
import pytest

from harness import literal, rows, value, wait_until

pytestmark = [pytest.mark.catalogs("duckdb"), pytest.mark.one_thread]

NUMBERS = ["TINYINT", "BIGINT", "UBIGINT", "FLOAT", "DOUBLE", "DECIMAL(4,2)", "DECIMAL(18,6)", "DECIMAL(38,10)"]
TIMES = ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS"]
OTHERS = ["BOOLEAN", "UUID", "JSON", "VARCHAR"]
ID = str(uuid.UUID(int=2**127 + 5))

NUMBER_TEXTS = [
    *["0", "-0", "+5", "007", "127", "128", "-129", "1.5", "2.5", "-0.005", ".5", "5.", "-.5", "+.5", "1e2", "1E-2"],
    *["1e", "1_000", "0x10", " 1", "1 ", "", "-", "+", ".", "--1", "1.-5", "1.+5", "99.99", "99.995", "100"],
    *["9223372036854775807", "9223372036854775808", "9007199254740993", "16777217", "1e39", "1e400", "1e-400", "inf"],
    *["-Infinity", "NaN", "1,5", "true"],
]
TIME_TEXTS = [
    *["2024-02-29", "2023-02-29", "2024-2-9", "1582-10-10", "0001-01-01", "9999-12-31", "2024-02-29 ", "epoch"],
    *["infinity", "2024-03-10 02:30:00", "2024-02-29T23:59:59", "2024-02-29t23:59:59", "2024-02-29T23:59:60"],
    *["2024-02-29T24:00:00", "2024-02-29T23:59", "2024-02-29T01:02:03.", "2024-02-29T01:02:03.5"],
    *["2024-02-29T01:02:03.123456", "2024-02-29T01:02:03.1234567", "2024-02-29T01:02:03.9999999Z"],
    *["2024-02-29T01:02:03Z", "2024-02-29T01:02:03z", "2024-02-29T01:02:03 Z", "2024-02-29T01:02:03ZZ", "2024-02-29Z"],
    *["2024-02-29T01:02:03+00:00", "2024-02-29T01:02:03.25+05:45", "2024-02-29 01:02:03-00:30"],
    *["2024-02-29T01:02:03-19:59", "2024-02-29T01:02:03+0200", "2024-02-29T01:02:03+02", "2024-02-29T01:02:03 +02:00"],
    *["2024-02-29T01:02:03+02:60", "1600-01-01T00:00:00+14:00", "2024-02-29 01:02:03 Europe/Paris", "1709168523"],
]
OTHER_TEXTS = [
    *["true", "TRUE", "t", "yes", "1", "2", " true", ""],
    *[ID, ID.upper(), ID.replace("-", ""), f"{{{ID}}}", f"urn:uuid:{ID}", ID[:-1] + "g"],
    *[' {"a": 1} ', "[1,]", "NaN", '"\\ud800"', '"\\u0000"', "1e999", "{a: 1}", "1 2"],
]
TYPED_NUMBERS = [
    *["127", "128", "-1", "16777217", "9007199254740993", "9223372036854775807", "18446744073709551615::UBIGINT"],
    *["1.5", "2.5", "-0.005", "99.995", "0.1", "0.1234567", "999999.9", "123456789.012345", "0.9999999999999999"],
    *[
        f"'{number}'::DOUBLE"
        for number in ("0.125", "-0.005", "1.005", "99.995", "1e12", "1e39", "1e-50", "nan", "inf")
    ],
    *["0.1::FLOAT", "true"],
]
TYPED_TIMES = [
    f"{ty} '{time}'"
    for ty in ("TIMESTAMP", "TIMESTAMPTZ", "DATE")
    for time in ("2024-03-10 02:30:00.5", "1500-01-01", "infinity")
]
CASES = [
    *[(literal(text), ty) for text in NUMBER_TEXTS for ty in NUMBERS],
    *[(literal(text), ty) for text in TIME_TEXTS for ty in TIMES],
    *[(literal(text), ty) for text in OTHER_TEXTS for ty in OTHERS],
    *[(item, ty) for item in TYPED_NUMBERS for ty in [*NUMBERS, "BOOLEAN", "VARCHAR"]],
    *[(item, ty) for item in TYPED_TIMES for ty in [*TIMES, "VARCHAR"]],
    ("{a: 1, b: [true]}", "JSON"),
    ("'\"a\"'::JSON", "VARCHAR"),
    ("'b'::ENUM('a', 'b')", "VARCHAR"),
]


def create(db):
    columns = ", ".join(f'"{ty}" {ty}' for ty in NUMBERS + TIMES + OTHERS)
    rows(db, f"CREATE TABLE lake.t (id BIGINT, {columns})")


def attempt(db, sql):
    try:
        return rows(db, sql)
    except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException):
        return None


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_each_cast_is_duckdbs(lake, zone):
    db = lake.open(flusher=False)
    create(db)
    rows(db, f"SET SESSION TimeZone = '{zone}'")
    cases = [case for case in CASES if zone == "UTC" or case[1] in TIMES]
    expected = {}
    for number, (item, ty) in enumerate(cases):
        expected[item, ty] = attempt(db, f"SELECT CAST(s.v AS {ty})::VARCHAR FROM (SELECT {{v: {item}}} AS s)")
        if expected[item, ty] == [("-0.0",)]:
            expected[item, ty] = [("0.0",)]  # The lake keeps no sign on a zero.
        attempt(db, f"CALL lakefront_insert('lake', 't', {{id: {number}, \"{ty}\": {item}}})")
    found = rows(db, "SELECT id, coalesce(*COLUMNS(* EXCLUDE id)) FROM (SELECT COLUMNS(*)::VARCHAR FROM lake_live.t)")
    assert dict.fromkeys(cases) | {cases[int(number)]: [(cell,)] for number, cell in found} == expected


def test_random_numbers_are_cast_as_duckdb_casts_them(lake):
    db = lake.open(flusher=False)
    create(db)
    chance = random.Random(4)
    digits = [f"{chance.uniform(-99, 99):.{chance.randrange(7)}f}" for _ in range(3000)]
    rows(db, "CREATE TABLE numbers AS SELECT unnest(?) AS text, generate_subscripts(?, 1) AS id", digits, digits)
    sources = ["VARCHAR", "DOUBLE", "DECIMAL(7,5)", "DECIMAL(15,13)"]
    for turn, source in enumerate(sources):
        fields = ", ".join(f'"{ty}": text::{source}' for ty in NUMBERS[3:])
        rows(db, f"SELECT lakefront_insert('lake', 't', list({{id: id + {turn * 10_000}, {fields}}})) FROM numbers")
        unlike = " OR ".join(f'"{ty}" IS DISTINCT FROM text::{source}::{ty}' for ty in NUMBERS[3:])
        joined = f"numbers JOIN lake_live.t ON t.id = numbers.id + {turn * 10_000}"
        assert rows(db, f"SELECT count(*), list(text) FILTER ({unlike}) FROM {joined}") == [(3000, None)], source


def test_each_caller_has_its_own_time_zone(lake):
    db = lake.open(flusher=False)
    rows(db, "CREATE TABLE lake.t (id INTEGER, seen TIMESTAMPTZ, zone INTEGER DEFAULT date_part('timezone', now()))")
    hours = {"Asia/Tokyo": 9, "America/Lima": -5, "UTC": 0, "Africa/Nairobi": 3}
    for zone, offset in hours.items():
        session = db.cursor()
        rows(session, f"SET SESSION TimeZone = '{zone}'")
        rows(session, f"CALL lakefront_insert('lake', 't', {{id: {offset}, seen: '1970-01-01 00:00:00'}})")
        rows(session, f"SELECT lakefront_insert('lake', 't', {{id: {offset}, seen: TIMESTAMP '1970-01-01'}})")
    found = rows(db, "SELECT DISTINCT id, -epoch(seen) / 3600, zone / 3600 FROM lake_live.t ORDER BY id")
    assert found == [(offset,) * 3 for offset in sorted(hours.values())]


@pytest.mark.parametrize("path", ["wal", "lake"])
def test_defaults_are_fixed_at_the_write(lake, path):
    db = lake.open(write_path=path, flusher=False)
    rows(
        db,
        """CREATE TABLE lake.t (
            id INTEGER, made TIMESTAMPTZ DEFAULT now(), changed TIMESTAMP DEFAULT current_timestamp,
            due TIMESTAMPTZ DEFAULT now() + INTERVAL 1 HOUR, token UUID DEFAULT uuid(),
            yes BOOLEAN DEFAULT true, no BOOLEAN DEFAULT false, n INTEGER DEFAULT -1,
            day DATE DEFAULT DATE '2020-01-01')""",
    )
    rows(db, "SET SESSION TimeZone = 'Asia/Tokyo'")
    for turn in range(2):
        before = value(db, "SELECT now()")
        rows(db, "CALL lakefront_insert('lake', 't', ?)", f'{{"id": {turn}}} {{"id": {turn}, "n": null}}')
        within = (
            "made BETWEEN $1 AND now() AND due - INTERVAL 1 HOUR BETWEEN $1 AND now() AND changed = made::TIMESTAMP"
        )
        assert value(db, f"SELECT count(*) FROM lake_live.t WHERE id = {turn} AND {within}", before) == 2
        wait_until(lambda: value(db, "SELECT now() > max(due) - INTERVAL 1 HOUR FROM lake_live.t"), "the clock")
    summary = "SELECT count(DISTINCT token), bool_and(yes), bool_or(no), sum(n), min(day)::VARCHAR FROM lake_live.t"
    assert rows(db, summary) == [(4, True, False, -2, "2020-01-01")]
    live = rows(db, "FROM lake_live.t ORDER BY token")
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t ORDER BY token") == live
