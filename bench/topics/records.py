"""Reads by key, conditional writes and idempotency keys, on a large table.

Where a baseline has several forms, all are timed and the fastest counts.
"""

import hashlib
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from bench.events import check_rows, scattered
from bench.keyed import Tables, keyed_tables
from bench.run import Bench
from bench.timing import Timings, interleave
from harness import Connection, rows, value

HOT_KEYS = 1000

Read = Callable[[Any], object]
"""Takes a key, and returns the key of the one row that it found."""
Write = Callable[[int, float], object]
"""Takes a key and its row's amount, and raises that by one."""


def run(bench: Bench) -> None:
    with keyed_tables(bench) as tables:
        db, unused_id = tables.lake.db, scattered(tables.size)

        def unused_ids() -> list[int]:
            return [unused_id() for _ in range(HOT_KEYS)]

        cold_gets(bench, db, "ordered keys", "events", unused_id)
        warm_gets(bench, tables, unused_ids())
        writes(bench, tables, unused_ids)

        by_uuid = "SELECT * REPLACE (md5(id::VARCHAR)::UUID AS id) FROM lake.events"
        rows(db, f"CREATE TABLE lake.by_uuid AS {by_uuid}; CALL lakefront_set_key('lake', 'by_uuid', ['id'])")
        cold_gets(bench, db, "random UUIDs", "by_uuid", lambda: uuid.UUID(hashlib.md5(b"%d" % unused_id()).hexdigest()))


def by_sql(db: Connection, template: str) -> Read:
    def read(key: object) -> object:
        [row] = db.execute(template % (key if isinstance(key, int) else f"'{key}'::UUID")).fetchall()
        return row[0]

    return read


def sql_reads(db: Connection, table: str) -> list[Read]:
    """`lakefront_get`, and then the forms of a point read of the lake."""
    rows(db, f"PREPARE read_{table} AS FROM lake.{table} WHERE id = $1")
    get = f"FROM lakefront_get('lake', '{table}', {{id: %s}})"
    return [by_sql(db, sql) for sql in (get, f"FROM lake.{table} WHERE id = %s", f"EXECUTE read_{table}(%s)")]


def checked(read: Read, next_key: Callable[[], object]) -> Callable[[], None]:
    def call() -> None:
        key = next_key()
        assert read(key) == key, f"the read of {key} gave another row"

    return call


def time_reads(bench: Bench, reads: Sequence[Read], next_key: Callable[[], object]) -> tuple[Timings, Timings]:
    """Of the first, and of the fastest of the others."""
    ours, *others = interleave(bench.size(3, 0.2), *(checked(read, next_key) for read in reads))
    return ours, min(others, key=lambda timings: timings.mean_ms)


def cold_gets(bench: Bench, db: Connection, kind: str, table: str, unused_key: Callable[[], object]) -> None:
    """No key is read twice. The first get of a table is reported apart, as it prepares for the later ones."""
    reads, first = sql_reads(db, table), Timings()
    first.time(checked(reads[0], unused_key))
    ours, lake = time_reads(bench, reads, unused_key)
    bench.report(
        f"Cold get, {kind}: speed over the lake's read",
        lake.mean_ms / ours.mean_ms,
        at_least=3,
        ours_ms=ours.mean_ms,
        lake_ms=lake.mean_ms,
        our_median_ms=ours.median_ms,
        first_ms=first.mean_ms,
    )


def warm_gets(bench: Bench, tables: Tables, ids: list[int]) -> None:
    lake, next_id = tables.lake, itertools.cycle(ids).__next__
    assert [row["id"] for row in lake.get("events", [{"id": id} for id in ids])] == ids
    ours, theirs = time_reads(bench, sql_reads(lake.db, "events"), next_id)
    work = "Warm get, SQL: speed over the lake's read"
    bench.report(work, theirs.mean_ms / ours.mean_ms, at_least=10, ours_ms=ours.mean_ms, lake_ms=theirs.mean_ms)

    with tables.plain.server.connect(tables.plain.database) as server:

        def by_psycopg(*, binary: bool) -> Read:
            execute = server.cursor(binary=binary).execute
            return lambda id: execute("SELECT * FROM events WHERE id = %s", (id,), prepare=True).fetchall()[0][0]

        reads: list[Read] = [lambda id: lake.get("events", {"id": id})[0]["id"]]
        ours, theirs = time_reads(bench, [*reads, by_psycopg(binary=False), by_psycopg(binary=True)], next_id)
    work = "Warm get, Python: time over psycopg's SELECT"
    bench.report(work, ours.mean_ms / theirs.mean_ms, at_most=2, ours_ms=ours.mean_ms, psycopg_ms=theirs.mean_ms)


class Raiser:
    """A call that raises the amount of each of its own rows in turn, and knows what they must then hold."""

    def __init__(self, db: Connection, side: str, ids: list[int], write: Write) -> None:
        self._db, self._write, self._ids = db, write, itertools.cycle(ids)
        self._query = f"SELECT id, amount FROM {side}.events WHERE id IN {tuple(ids)}"
        self._amounts: dict[int, float] = dict(rows(db, self._query))

    def __call__(self) -> None:
        id = next(self._ids)
        self._write(id, self._amounts[id])
        self._amounts[id] += 1

    def check(self) -> None:
        assert sorted(rows(self._db, self._query)) == sorted(self._amounts.items()), "a write was lost or doubled"


def writes(bench: Bench, tables: Tables, unused_ids: Callable[[], list[int]]) -> None:
    lake, db = tables.lake, tables.lake.db

    def row(id: int, amount: float) -> dict[str, object]:
        return {"id": id, "status": "packed", "amount": amount + 1}

    def conditional(id: int, amount: float) -> dict[str, object]:
        return {"events": {"expect": {"id": id, "amount": amount}, "upsert": row(id, amount)}}

    def by_stock(id: int, amount: float) -> None:
        """One statement is the shortest transaction that tests and sets."""
        changes = f"status = 'packed', amount = {amount + 1}"
        assert value(db, f"UPDATE stock.events SET {changes} WHERE id = {id} AND amount = {amount}") == 1

    ours: dict[str, Write] = {
        "upsert, Python": lambda *old: lake.upsert("events", row(*old)),
        "condition, Python": lambda *old: lake.write(conditional(*old)),
        "upsert, SQL": lambda *old: rows(db, f"CALL lakefront_upsert('lake', 'events', {row(*old)})"),
        "condition, SQL": lambda *old: rows(db, f"CALL lakefront_write('lake', {conditional(*old)})"),
        "idempotent": lambda *old: lake.upsert("events", row(*old), idempotency_key=uuid.uuid4().hex),
    }
    sides = {"stock": Raiser(db, "stock", unused_ids(), by_stock)}
    for name, write in ours.items():
        ids = unused_ids()
        lake.get("events", [{"id": id} for id in ids])
        sides[name] = Raiser(db, "lake", ids, write)
    timings = interleave(bench.size(6, 0.3), *sides.values())
    ms = {name: side.mean_ms for name, side in zip(sides, timings, strict=True)}
    for lake_name in ("lake", "stock"):
        check_rows(db, lake_name, tables.size)
    for side in sides.values():
        side.check()

    for door in ("Python", "SQL"):
        work, ours_ms, plain_ms = f"Conditional write, {door}:", ms[f"condition, {door}"], ms[f"upsert, {door}"]
        bench.report(f"{work} time over an upsert's", ours_ms / plain_ms, at_most=2.5, ms=ours_ms, upsert_ms=plain_ms)
        bench.report(f"{work} speed over stock's", ms["stock"] / ours_ms, at_least=10, stock_ms=ms["stock"])
    work, plain_ms = "Upsert, Python: time with an idempotency key over without", ms["upsert, Python"]
    bench.report(work, ms["idempotent"] / plain_ms, with_ms=ms["idempotent"], without_ms=plain_ms)
