"""What DDL, plain SQL and other lakes cost a table that has no part in them."""

import contextlib
import itertools
import time
from collections.abc import Iterator

import duckdb

from bench.events import COLUMNS, NO_FLUSH, SET_KEY, check_rows, generated
from bench.run import Bench
from bench.timing import Timings
from harness import CATALOGS, Connection, rows, value, wait_until

BATCH = 10_000


def run(bench: Bench) -> None:
    for tables in bench.size((100, 1000), (3,)):
        beside_ddl(bench, tables)
    for kind, size in itertools.product(CATALOGS[1:], bench.size((100_000, 1_000_000), (1000,))):
        beside_updates(bench, kind, size)
    for lakes in bench.size((4, 40), (2,)):
        connections(bench, lakes)


def keep_altering(db: Connection) -> Iterator[int]:
    for number in itertools.count():
        next_turn = time.monotonic() + 1
        rows(db, f"ALTER TABLE lake.other_1 ADD COLUMN added_{number} INTEGER")
        yield number
        time.sleep(max(0, next_turn - time.monotonic()))


def keep_updating(db: Connection) -> Iterator[int]:
    for number in itertools.count():
        with contextlib.suppress(duckdb.TransactionException):
            rows(db, "UPDATE lake.events SET amount = amount + 1 WHERE id = 0")
            yield number


def stream(db: Connection, seconds: float, first: int) -> tuple[Timings, int]:
    """Writes and flushes batches of new rows. Returns the flushes' times, and the next id."""
    flushes, end = Timings(), time.monotonic() + seconds
    while time.monotonic() < end:
        rows(db, f"SELECT lakefront_upsert('lake', 'events', list(r)) FROM ({generated(first, first + BATCH)}) r")
        flushes.time(lambda: rows(db, "CALL lakefront_flush('lake')"))
        first += BATCH
    return flushes, first


def beside_ddl(bench: Bench, tables: int) -> None:
    with bench.lake() as lake:
        db = lake.open("lake", **NO_FLUSH)
        others = "".join(f"CREATE TABLE lake.other_{number} {COLUMNS};" for number in range(1, tables))
        rows(db, f"BEGIN; CREATE TABLE lake.events {COLUMNS}; {others} COMMIT; {SET_KEY}")
        quiet, count = stream(db, bench.size(10, 0.3), 0)
        stock = lake.child(lakefront=False)
        rows(stock, lake.attach_sql())
        stock.start(keep_altering)
        busy, count = stream(db, bench.size(20, 1.5), count)
        stock.stop()
        check_rows(db, "lake", count)
    work = f"{tables:,} tables and an ALTER a second"
    bench.report(
        f"{work}: flush over a quiet one", busy.mean_ms / quiet.mean_ms, busy_ms=busy.mean_ms, quiet_ms=quiet.mean_ms
    )
    bench.report(f"{work}: longest flush", max(busy.seconds), "s", at_most=5)


def beside_updates(bench: Bench, kind: str, size: int) -> None:
    """Both tables have pending writes, and plain SQL updates one of them without a break."""
    with bench.lake(kind) as lake:
        db = lake.open("lake", flush_interval="1 second")
        rows(db, f"CREATE TABLE lake.events AS {generated(0, size)}; {SET_KEY}; CREATE TABLE lake.other {COLUMNS}")
        stock = lake.child(lakefront=False)
        rows(stock, lake.attach_sql())
        stock.start(keep_updating)
        lags = Timings()
        for count in range(1, bench.size(10, 2) + 1):
            rows(db, f"CALL lakefront_upsert('lake', 'events', {{id: {size // count - 1}, status: 'delivered'}})")
            rows(db, f"CALL lakefront_insert('lake', 'other', {{id: {count}}})")
            lags.time(lambda count=count: wait_until(lambda: value(db, "SELECT count(*) FROM lake.other") == count))  # type: ignore[misc]
        updates = len(stock.stop())
        check_rows(db, "lake", size)
    work = f"Plain updates of {size:,} rows, {kind}: another table's longest lag"
    bench.report(work, max(lags.seconds), "s", at_most=5, median_ms=lags.median_ms, updates=updates)


def connections(bench: Bench, count: int) -> None:
    with bench.lake() as lake:
        db = lake.connect()
        names = [f"lake_{number}" for number in range(count)]
        for name in names:
            rows(db, lake.open_sql(name, namespace=name, data_path=f"{lake.data_path}{name}/"))
            rows(db, f"CREATE TABLE {name}.events {COLUMNS}")
        for name in names:
            rows(db, f"CALL lakefront_insert('{name}', 'events', {{id: 1}}); CALL lakefront_flush('{name}')")
        clients = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{lake.database}' AND client_port IS NOT NULL"
        for state, seconds in (("in use", 0), ("idle", bench.size(110, 0))):
            time.sleep(seconds)
            [(found,)] = lake.server.sql(clients)
            bench.report(f"{count} lakes, {state}: Postgres connections", found, "")
        for name in names:
            rows(db, "CALL lakefront_close(?)", name)
