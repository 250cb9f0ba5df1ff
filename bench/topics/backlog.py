"""Live reads of a keyed table of 10 million rows, with a backlog and a write before each read."""

from bench.events import COLUMNS, NO_FLUSH, SET_KEY, generated, query, scattered
from bench.run import Bench
from bench.timing import Timings
from harness import Connection, rows, value

WRITES = {
    "upsert": "CALL lakefront_upsert('lake', 'events', {id: %d, status: 'delivered', amount: 1e0})",
    "update": "CALL lakefront_update('lake', 'events', {id: %d, status: 'delivered'})",
}


def run(bench: Bench) -> None:
    size, usual = bench.size((10_000_000, 90_000), (100_000, 2000))
    with bench.lake() as lake:
        db = lake.open("lake", **NO_FLUSH, max_pending_bytes=1 << 30)
        rows(db, f"CREATE TABLE lake.events {COLUMNS}; INSERT INTO lake.events {generated(0, size)}; {SET_KEY}")
        pending = 0
        for wanted in (usual, 10 * usual):
            row = f"{{id: i * 2654435761 % {size}, status: 'delivered', amount: 1e0}}"
            for start in range(pending, wanted, 1000):
                rows(
                    db,
                    f"SELECT lakefront_upsert('lake', 'events', list({row})) FROM range({start}, {start + 1000}) t(i)",
                )
            pending, is_usual = wanted, wanted == usual
            for verb in WRITES:
                point = "FROM {}.events WHERE id = %d"
                compare(bench, db, f"Point read, {pending:,} pending, after an {verb}", verb, point, size, is_usual)
            compare(
                bench,
                db,
                f"Sum, {pending:,} pending, after an upsert",
                "upsert",
                "SELECT sum(amount) FROM {}.events",
                size,
                False,
            )
            assert value(db, "SELECT count_if(status = 'delivered') FROM lake_live.events") == pending
            assert value(db, "SELECT count_if(status = 'delivered') FROM lake.events") == 0


def compare(bench: Bench, db: Connection, work: str, verb: str, sql: str, size: int, has_target: bool) -> None:
    """The writes go to keys that are pending already, and are not timed."""
    write, live, lake = query(db, WRITES[verb], scattered(size)), Timings(), Timings()
    ids = scattered(size) if "%d" in sql else None
    for _ in range(bench.size(100 if ids else 20, 3)):
        for place, timings in (("lake_live", live), ("lake", lake)):
            write()
            timings.time(query(db, sql.format(place), ids))
    ratio, target = live.median_ms / lake.median_ms, 1.5 if has_target else None
    bench.report(f"{work}: live over lake", ratio, at_most=target, live_ms=live.median_ms, lake_ms=lake.median_ms)
