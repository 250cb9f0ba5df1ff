"""Each kind of JSON value in each type of column: the right value, or a refusal."""

import decimal
import random

import duckdb
import pytest

from harness import rows, value

pytestmark = [pytest.mark.catalogs("duckdb"), pytest.mark.one_thread]

EXACT = {
    "TINYINT": 0,
    "BIGINT": 0,
    "UBIGINT": 0,
    "HUGEINT": 0,
    "DECIMAL(4,2)": 2,
    "DECIMAL(12,2)": 2,
    "DECIMAL(38,10)": 10,
}
NOT_NUMBERS = ["DATE", "TIME", "TIMETZ", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMPTZ"]
NOT_NUMBERS += ["INTERVAL", "UUID", "BLOB"]
NESTED = ["INTEGER[]", "STRUCT(a INTEGER)", "MAP(VARCHAR, INTEGER)"]
SAMPLES = {
    "boolean": ["true", "false"],
    "number": ["1", "1000000", "20240101", "1.5", "12345678901234567890123456789012"],
    "array": ["[1]"],
    "object": ['{"a": 1}'],
}


@pytest.fixture
def db(lake):
    return lake.open(flusher=False)


def insert(db, *values):
    text = " ".join(f'{{"n": {n}, "v": {item}}}' for n, item in enumerate(values))
    rows(db, "CALL lakefront_insert('lake', 't', ?)", text)


def stored(db, expression="v::VARCHAR"):
    """The same before and after a flush."""
    query = f"SELECT list({expression} ORDER BY n) FROM {{}}.t"
    live = value(db, query.format("lake_live"))
    rows(db, "CALL lakefront_flush('lake')")
    assert value(db, query.format("lake")) == live
    return live


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_number_is_rounded_by_its_own_digits(db, quote):
    dice = random.Random(0)
    numbers = ["7e-05", "5.551115123125783e-17", "5e-3", "4.99e-3", "0.00000000001e11", "1E+1", "0e50", "1e-400"]
    numbers += [f"{dice.randrange(10)}.{dice.randrange(10**17)}e{dice.randint(-20, 0)}" for _ in range(300)]
    numbers += [f"{dice.randrange(10**size)}e-{size - 1}" for size in range(1, 38)]
    numbers += [f"0.{'0' * size}{dice.randrange(10**9)}E+{size + 1}" for size in range(50)]
    for kind, scale in EXACT.items():
        given = numbers if kind == "UBIGINT" else numbers + [f"-{number}" for number in numbers]
        rows(db, f"CREATE OR REPLACE TABLE lake.t (n INTEGER, v {kind})")
        insert(db, *(f"{quote}{number}{quote}" for number in given))
        with decimal.localcontext(prec=100, rounding=decimal.ROUND_HALF_UP):
            assert stored(db, "v") == [round(decimal.Decimal(number), scale) for number in given], kind


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        ("FLOAT", "1e39"),
        ("DOUBLE", "-1e400"),
        ("DOUBLE", '"1e400"'),
        ("DECIMAL(4,2)", "1e2"),
        ("BIGINT", "1e999999999"),
    ],
)
def test_a_number_that_is_too_large_is_refused(db, kind, number):
    rows(db, f"CREATE TABLE lake.t (n INTEGER, v {kind})")
    with pytest.raises(duckdb.Error, match="row 2, column v"):
        insert(db, "1", number)


def test_a_value_of_another_kind_is_refused(db):
    refused = {kind: list(SAMPLES) for kind in NOT_NUMBERS}
    refused |= {kind: ["boolean", "array", "object"] for kind in [*EXACT, "FLOAT", "DOUBLE"]}
    refused |= {kind: ["boolean", "number", "object" if kind.endswith("[]") else "array"] for kind in NESTED}
    refused["BOOLEAN"] = ["array", "object"]
    for kind, kinds in refused.items():
        rows(db, f"CREATE OR REPLACE TABLE lake.t (n INTEGER, v {kind}, inside STRUCT(v {kind})[])")
        for sample in (sample for name in kinds for sample in SAMPLES[name]):
            with pytest.raises(duckdb.Error, match="row 1, column v: expected"):
                insert(db, sample)
            with pytest.raises(duckdb.Error, match="row 1, column inside: field v: expected"):
                insert(db, f'null, "inside": [{{"v": {sample}}}]')
    assert value(db, "SELECT last_lsn FROM lakefront_status()") == 0


@pytest.mark.parametrize("kind", ["VARCHAR", "JSON"])
def test_text_keeps_any_value(db, kind):
    samples = [sample for samples in SAMPLES.values() for sample in samples] + ["7e-05", "-0.0"]
    rows(db, f"CREATE TABLE lake.t (n INTEGER, v {kind})")
    insert(db, *samples, '"1"')
    assert stored(db) == [*samples, "1" if kind == "VARCHAR" else '"1"']


@pytest.mark.parametrize("write_path", ["wal", "lake"])
@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE"])
def test_zeros_and_nans_have_no_sign(lake, kind, write_path):
    db = lake.open(flusher=False, write_path=write_path)
    rows(db, f"CREATE TABLE lake.t (n INTEGER, v STRUCT(one {kind}, many {kind}[], named MAP(VARCHAR, {kind})))")
    numbers = ["-0.0", "0.0", '"-nan"', '"nan"'] * 20
    insert(db, *(f'{{"one": {x}, "many": [{x}], "named": {{"k": {x}}}}}' for x in numbers))
    assert (
        stored(db, "concat_ws(' ', v.one, v.many[1], v.named['k'])") == (["0.0 0.0 0.0"] * 2 + ["nan nan nan"] * 2) * 20
    )
