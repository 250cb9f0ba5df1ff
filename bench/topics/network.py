"""Postgres a millisecond away, and the round trips that each call makes to it."""

import statistics
from collections.abc import Callable

from bench.events import COLUMNS, Inserter, check_rows, open_both, query, scattered
from bench.relay import Relay
from bench.run import Bench
from bench.timing import interleave
from harness import rows

WRITES = {
    "upsert": "CALL lakefront_upsert('lake', 'keyed', {id: %d, status: 'placed', amount: 1e0})",
    "update": "CALL lakefront_update('lake', 'keyed', {id: %d, status: 'packed'})",
    "delete": "CALL lakefront_delete('lake', 'keyed', {id: %d})",
    "write of two steps": "CALL lakefront_write('lake', {keyed: {delete: [{id: 0}], upsert: [{id: %d}]}})",
    "upsert by a producer": "CALL lakefront_upsert('lake', 'keyed', {id: 0}, producer => 'p', sequence => %d)",
}


def run(bench: Bench) -> None:
    with Relay(bench.postgres.port, delay=0.001) as relay, bench.lake() as theirs, bench.lake() as lake:
        for place in (lake, theirs):
            place.catalog = f"postgres:{bench.postgres.dsn(place.database, port=relay.port)}"
        db = open_both(lake, theirs)
        rows(db, f"CREATE TABLE lake.keyed {COLUMNS}; CALL lakefront_set_key('lake', 'keyed', ['id'])")
        insert, stock_insert = Inserter(db, "lake"), Inserter(db, "stock")
        ours, stock = interleave(bench.size(3, 0.2), insert, stock_insert)
        ratio = stock.mean_ms / ours.mean_ms
        bench.report("1 row a call: speed over stock's", ratio, ours_ms=ours.mean_ms, stock_ms=stock.mean_ms)

        def count(work: str, call: Callable[[], object], at_most: int | None = None) -> None:
            """The median leaves out the trips of the background worker."""
            trips = []
            for _ in range(bench.size(21, 7)):
                before = relay.round_trips
                call()
                trips.append(relay.round_trips - before)
            bench.report(f"Round trips: {work}", statistics.median(trips), "", at_most=at_most)

        count("stock INSERT", stock_insert)
        count("insert", insert, 1)
        for work, sql in WRITES.items():
            count(work, query(db, sql, iter(range(1, 100)).__next__), 1)
        for name in ("lake", "lake_live"):
            count(f"point read of {name}", query(db, f"FROM {name}.events WHERE id = %d", scattered(100)))
        count("status", query(db, "FROM lakefront_status()"))
        count("delete, then flush", query(db, f"{WRITES['delete'] % 0}; CALL lakefront_flush('lake')"))
        check_rows(db, "lake", insert.sent)
        check_rows(db, "stock", stock_insert.sent)
