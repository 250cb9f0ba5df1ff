"""Many clients that add to one key of a large table, against stock DuckLake and a plain Postgres table.

Any failed call of lakefront's fails the topic. Stock's are repeated until they commit.
"""

import contextlib
import functools
from typing import Any

import duckdb

import lakefront
from bench.clients import Turns, in_processes, metric, pgbench, repeat, wrk
from bench.events import ONE_THREAD, attach_stock, check_rows
from bench.keyed import Tables, keyed_tables
from bench.run import Bench
from harness import Child, Connection, rows, value
from harness.package import Service

KEY = 54_321
UPDATE = f"UPDATE {{}} SET amount = amount + 1 WHERE id = {KEY}"
READ = f"SELECT amount FROM {{}} WHERE id = {KEY}"
WRK = f"""wrk.method, wrk.body = "POST", '{{"id": {KEY}, "amount": 1}}'"""
PROCESSES = 8

_opened: dict[str, Any] = {}
"""What a child process writes through."""


def run(bench: Bench) -> None:
    with keyed_tables(bench) as tables:
        db = tables.lake.db
        before = value(db, READ.format("lake.events"))
        added = over_http(bench, tables) + from_processes(bench, tables)
        check_rows(db, "lake", tables.size)
        assert value(db, READ.format("lake.events")) == before + added, "a sum was lost or doubled"


def take_turns(bench: Bench, *sides: Turns) -> None:
    for _ in range(bench.size(3, 1)):
        for side in sides:
            side.taken.append(side.take())


def over_http(bench: Bench, tables: Tables) -> int:
    """Returns how much the server added, which includes the requests that were under way as wrk ended."""
    seconds, plain, answered = bench.size(2, 1), tables.plain, 0
    with Service(tables.ours) as service:
        door = service.door()
        door.write("events/get", {"id": KEY})
        for count in bench.size((1, 8, 64), (1, 64)):
            http = Turns(functools.partial(wrk, door, WRK, count, seconds, bench.folder, "add"))
            by_threads = [
                Turns(functools.partial(pgbench, plain, UPDATE.format("events"), count, threads, seconds))
                for threads in {1, min(count, 2)}
            ]
            [(before,)] = plain.server.sql(READ.format("events"), plain.database)
            take_turns(bench, http, *by_threads)
            wanted = before + sum(side.calls for side in by_threads)
            assert plain.server.sql(READ.format("events"), plain.database) == [(wanted,)]
            assert not any(turn.refused for turn in http.taken), "sums were refused"
            answered += http.calls
            theirs = max(by_threads, key=lambda side: side.rate)
            bench.report(
                f"HTTP, {count} at once: throughput over pgbench's",
                http.rate / theirs.rate,
                ours_per_s=http.rate,
                theirs_per_s=theirs.rate,
                our_p99_ms=http.p99_ms,
                their_p99_ms=theirs.p99_ms,
            )
        # It commits after the requests that wrk has left behind.
        door.write("events/add", {"id": KEY, "amount": 1})
        added = int(metric(door, "writes_total"))
        assert service.stop() == 0, service.log
    assert answered < added, "more sums were answered than counted"
    return added


def from_processes(bench: Bench, tables: Tables) -> int:
    """Returns how much ours added."""
    db, seconds = tables.lake.db, bench.size(3, 0.5)
    children = [connect_to_both(tables) for _ in range(PROCESSES)]
    before = value(db, READ.format("stock.events"))
    ours = Turns(functools.partial(in_processes, children, by_package, seconds))
    # Rivals mostly undo each other's work, so stock is at its fastest when they take turns, as one process does.
    rivals, alone = (
        Turns(functools.partial(in_processes, some, by_stock, seconds)) for some in (children, children[:1])
    )
    take_turns(bench, ours, rivals, alone)
    assert rows(db, READ.format("stock.events")) == [(before + rivals.calls + alone.calls,)], "stock lost count"

    work = f"{PROCESSES} processes:"
    bench.report(
        f"{work} throughput over stock's best",
        ours.rate / max(rivals.rate, alone.rate),
        at_least=10,
        ours_per_s=ours.rate,
        stock_per_s=rivals.rate,
        stock_alone_per_s=alone.rate,
    )
    bench.report(
        f"{work} the slowest one's calls over the mean",
        slowest_share(ours),
        at_least=0.5,
        stock_x=slowest_share(rivals),
        our_p99_ms=ours.p99_ms,
        stock_p99_ms=rivals.p99_ms,
    )
    return ours.calls


def slowest_share(side: Turns) -> float:
    """In the turn where it was least."""
    return min(turn.fewest_calls * PROCESSES / turn.calls for turn in side.taken)


def connect_to_both(tables: Tables) -> Child:
    child = tables.ours.child()
    rows(child, ONE_THREAD)
    attach_stock(child, tables.stock)
    child.call(_connect, tables.ours.catalog)
    return child


def _connect(_: Connection, catalog: str) -> None:
    _opened["lake"] = lakefront.connect(catalog, config={"autoinstall_known_extensions": False})
    _opened["lake"].get("events", {"id": KEY})


def by_package(_: Connection, first_id: int, start: float, end: float) -> list[float]:
    add = _opened["lake"].add
    return repeat(lambda _: add("events", {"id": KEY, "amount": 1}), first_id, start, end)


def by_stock(db: Connection, first_id: int, start: float, end: float) -> list[float]:
    def add(_: int) -> None:
        while True:
            with contextlib.suppress(duckdb.TransactionException):
                db.execute(UPDATE.format("stock.events"))
                return

    return repeat(add, first_id, start, end)
