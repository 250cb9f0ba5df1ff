"""Conditions, sums, idempotency keys and reads by key, through HTTP and Python."""

import datetime
import decimal
import math
import uuid

import golden
import pyarrow
import pytest
from bodies import ARROW, stream

import lakefront
from harness import rows
from harness.door import Door
from harness.package import open_lake

pytestmark = pytest.mark.one_thread

STOCK = "CREATE TABLE lake.stock (sku VARCHAR, qty INTEGER, price DECIMAL(6,2), seen INTEGER)"
EVERY_VALUE = {
    "flag": True,
    "i8": -8,
    "u16": 16,
    "i32": -32,
    "u64": 2**64 - 1,
    "i128": -128,
    "f32": 0.5,
    "f64": -0.25,
    "small": decimal.Decimal("1.25"),
    "large": decimal.Decimal("1.5"),
    "text": "grüß",
    "bytes": b"\0\xff",
    "document": {"a": 1},
    "day": datetime.date(2024, 2, 29),
    "clock": datetime.time(1, 2, 3, 456_000),
    "nanos": datetime.datetime(2024, 2, 29, 1, 2, 3, 123_456),
    "instant": datetime.datetime(2024, 2, 28, 20, 2, 3, tzinfo=datetime.UTC),
    "span": datetime.timedelta(days=32, seconds=3),
    "id": uuid.UUID("01234567-89ab-cdef-0123-456789abcdef"),
    "list": [1, None],
    "record": {"a": 1, "b": ["x"]},
    "map": {"k": 1},
    "nothing": None,
}


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_through_http_and_python(lake, write_path):
    with open_lake(lake, lake.settings, write_path=write_path) as opened, Door.open(opened.db) as door:
        rows(opened.db, STOCK)
        opened.set_key("stock", ["sku"], order_by="seen")
        by_http(door)
        by_python(opened)


def by_http(door):
    first = door.write("stock/add", {"sku": "a", "qty": 2, "price": 0.1}, {"Idempotency-Key": "a b&c"})
    assert (first["row_count"], first["duplicate"]) == (1, False)
    for _ in range(2):
        repeat = door.write("stock/add", {"sku": "a", "qty": -9}, idempotency_key="a b&c", at_least=0)
        assert repeat == first | {"duplicate": True}

    for route, body, options in [
        ("stock/add", {"sku": "a", "qty": -3}, {"at_least": 0}),
        ("write", [{"table": "stock", "delete": {"sku": "a"}, "expect": {"sku": "a"}}], {}),
        ("write", [{"table": "stock", "expect_absent": {"sku": "a"}}], {}),
    ]:
        reply = door.post(route, body, {"Idempotency-Key": "unused"}, **options)
        assert (reply.status, reply.json["kind"]) == (409, "condition_failed")
        assert "table stock, key (sku = 'a')" in reply.json["message"]
    amounts = stream(pyarrow.table({"sku": ["a", "b"], "qty": [-2, 1]}))
    assert not door.write("stock/add", amounts, {**ARROW, "Idempotency-Key": "unused"}, at_least=0)["duplicate"]

    found = door.write("stock/get", '{"sku": "b"}\n{"sku": "none"}\n{"sku": "a"}', {"Idempotency-Key": "unused"})
    assert [(row["sku"], row["qty"], row["seen"]) for row in found] == [("b", 1, None), ("a", 0, None)]
    assert door.write("write", [{"table": "stock", "expect": found}])["row_count"] == 0
    assert door.write("stock/get", stream(pyarrow.table({"sku": ["none"]})), ARROW) == door.write("stock/get", []) == []

    for route, headers, options, status in [
        ("stock/get", {"Authorization": "Bearer wrong"}, {}, 401),
        ("nowhere/get", {}, {}, 404),
        ("stock/expect", {}, {}, 404),
        ("stock/get", {}, {"idempotency_key": "k"}, 400),
        ("stock/delete", {}, {"at_least": 0}, 400),
        ("stock/delete", {"Idempotency-Key": ""}, {}, 400),
        ("stock/delete", {"Idempotency-Key": "one"}, {"idempotency_key": "two"}, 400),
        ("stock/add", {}, {"at_least": "none"}, 400),
    ]:
        with door.another() as client:
            reply = client.post(route, {"sku": "a", "qty": 1}, headers, **options)
        assert reply.status == status, (route, headers, options)
    assert door.post("stock/get", {"qty": 1}).status == 400


def by_python(opened):
    cent = decimal.Decimal("0.01")
    assert opened.add("stock", {"sku": "a", "qty": 1}, idempotency_key="a b&c").duplicate
    assert opened.add("stock", {"sku": "a", "price": -9 * cent}, at_least=cent).row_count == 1
    with pytest.raises(lakefront.ConditionFailed, match=r"found price = 0\.01"):
        opened.add("stock", {"sku": "a", "price": -0.01}, at_least=0.01)
    with pytest.raises(lakefront.ConditionFailed, match="expected qty = 2, and found 1"):
        opened.write({"stock": {"expect": {"sku": "b", "qty": 2}, "delete": {"sku": "b"}}})
    with pytest.raises(lakefront.Invalid, match="column qty"):
        opened.add("stock", {"sku": "a", "qty": math.nan})
    opened.upsert("stock", {"sku": "b", "seen": 2})
    assert opened.upsert("stock", {"sku": "b", "seen": 1}) == (None, 1, False)
    assert opened.get("stock", pyarrow.table({"sku": ["b", "none", "a"]})) == [
        {"sku": "b", "qty": None, "price": None, "seen": 2},
        {"sku": "a", "qty": 0, "price": cent, "seen": None},
    ]
    opened.drop_key("stock")
    with pytest.raises(lakefront.Invalid, match="no key"):
        opened.get("stock", {"sku": "a"})


def test_what_was_read_can_be_expected_and_nothing_less(lake):
    with open_lake(lake, lake.settings) as opened:
        rows(opened.db, "CREATE TABLE lake.t (id INTEGER, doc JSON)")
        opened.set_key("t", ["id"])
        rows(opened.db, """CALL lakefront_upsert('lake', 't', [{id: 1, doc: '{"a":  1.10}'}, {id: 2, doc: 'null'}])""")
        opened.write({"t": {"expect": opened.get("t", [{"id": 1}, {"id": 2}])}})
        with pytest.raises(lakefront.ConditionFailed):
            opened.write({"t": {"expect": {"id": 1, "doc": {"a": 1.2}}}})
        with pytest.raises(lakefront.Invalid, match="no column dog"):
            opened.write({"t": {"expect": {"id": 1, "dog": 1}}}, ignore_unknown=True)


def test_a_get_gives_the_values_of_every_type(lake):
    with open_lake(lake, lake.settings, key_cache_bytes=0, flusher=False) as opened, Door.open(opened.db) as door:
        rows(opened.db, f"CREATE TABLE lake.t AS FROM ({golden.EVERY_TYPE}) LIMIT 0")
        opened.set_key("t", ["id"])
        rows(opened.db, f"SELECT lakefront_upsert('lake', 't', list(t)) FROM ({golden.EVERY_TYPE}) t")
        edges = {"id": uuid.UUID(int=2**128 - 1), "f64": -math.inf, "list": [], "map": {}, "text": "\0"}
        opened.upsert("t", edges | {"day": "infinity", "instant": "-infinity"})
        edges |= {"day": datetime.date.max, "instant": datetime.datetime.min.replace(tzinfo=datetime.UTC)}
        keys = [{"id": str(row["id"])} for row in (EVERY_VALUE, edges)]
        for _ in ("pending", "flushed"):
            found = opened.get("t", keys)
            assert found == [EVERY_VALUE, dict.fromkeys(EVERY_VALUE) | edges]
            assert [(name, type(cell)) for name, cell in found[0].items()] == [
                (name, type(cell)) for name, cell in EVERY_VALUE.items()
            ]
            # What HTTP gives is exact, so it can be sent back as a condition.
            door.write("write", f'{{"t": {{"expect": {door.post("t/get", keys).text}}}}}')
            opened.flush()
        opened.update("t", keys[0] | {"day": "20000-01-01"})
        with pytest.raises(lakefront.Invalid, match="Python cannot hold the date"):
            opened.get("t", keys)
