"""Upserts into a large table, and live reads of it."""

from bench.events import (
    COLUMNS,
    NO_FLUSH,
    SET_KEY,
    PreparedInserter,
    check_rows,
    generated,
    message,
    open_both,
    prepared_write,
    query,
    scattered,
)
from bench.run import Bench
from bench.timing import interleave
from harness import Connection, rows, value

UPSERT = "CALL lakefront_upsert('lake', 'events', {id: %d, status: 'delivered', amount: 1e0})"
MERGE = """MERGE INTO stock.events USING (VALUES (%d, 'delivered', 1e0)) new(id, status, amount) USING (id)
           WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"""


def run(bench: Bench) -> None:
    size = bench.size(10_000_000, 100_000)
    upserts(bench, size)
    reads(bench, size, keyed=False)
    reads(bench, size, keyed=True)


def upserts(bench: Bench, size: int) -> None:
    with bench.lake() as theirs, bench.lake() as lake:
        db = open_both(lake, theirs)
        rows(db, f"INSERT INTO lake.events {generated(0, size)}; {SET_KEY}; INSERT INTO stock.events FROM lake.events")
        our_ids, stock_ids, commits = scattered(size), scattered(size), PreparedInserter.commits

        def upsert_prepared() -> None:
            db.executemany(
                prepared_write("upsert"), [[message(our_ids(), "delivered")] for _ in range(commits)]
            ).fetchall()

        sides = query(db, UPSERT, our_ids), upsert_prepared, query(db, MERGE, stock_ids)
        text, prepared, stock = interleave(bench.size(6, 0.3), *sides)
        our_count = len(text.seconds) + 1 + commits * (len(prepared.seconds) + 1)
        for side, count in (("lake", our_count), ("stock", len(stock.seconds) + 1)):
            check_rows(db, side, size)
            assert value(db, f"SELECT count_if(status = 'delivered') FROM {side}.events") == count
    for form, ours in (("text", text.mean_ms), ("prepared", prepared.mean_ms / commits)):
        work = f"1-row upsert into {size:,} rows, {form}: speed over MERGE's"
        bench.report(work, stock.mean_ms / ours, at_least=20, ours_ms=ours, stock_ms=stock.mean_ms)


def reads(bench: Bench, size: int, *, keyed: bool) -> None:
    kind = "keyed" if keyed else "unkeyed"
    with bench.lake() as lake:
        db = lake.open("lake", **NO_FLUSH)
        rows(db, f"CREATE TABLE lake.events {COLUMNS}; INSERT INTO lake.events {generated(0, size)}")
        if keyed:
            rows(db, SET_KEY)
        pending = 0
        for wanted, has_targets in ((1000, True), (bench.size(100_000, 5000), False)):
            add_pending(db, size, range(pending, wanted), keyed=keyed)
            pending = wanted
            found = rows(db, "SELECT count(*), count_if(status = 'delivered') FROM lake_live.events")
            assert found == [(size if keyed else size + pending, pending)], found
            work = f"{kind}, {pending:,} pending"
            point, aggregate = (1.5, 2 if keyed else 1.2) if has_targets else (None, None)
            compare(bench, db, f"Point read, {work}", "FROM {}.events WHERE id = %d", size, point)
            compare(bench, db, f"Aggregate, {work}", "SELECT sum(amount) FROM {}.events", None, aggregate)
        if keyed:
            key_scan(bench, db)


def key_scan(bench: Bench, db: Connection) -> None:
    """The least that a keyed live aggregate can cost: it has to read the key too."""
    sides = [query(db, f"SELECT {sums} FROM lake.events") for sums in ("sum(amount), bit_xor(id)", "sum(amount)")]
    both, one = interleave(bench.size(1.5, 0.1), *sides)
    bench.report("Aggregate on the lake: with the key over without", both.median_ms / one.median_ms, ms=both.median_ms)


def add_pending(db: Connection, size: int, numbers: range, *, keyed: bool) -> None:
    """In a thousand calls, on keys from all over the table."""
    step = len(numbers) // 1000
    for start in numbers[::step]:
        rows(
            db,
            f"""SELECT lakefront_{"upsert" if keyed else "insert"}('lake', 'events',
                    list({{id: i * 2654435761 % {size}, status: 'delivered', amount: 1e0}}))
                FROM range({start}, {start + step}) t(i)""",
        )


def compare(bench: Bench, db: Connection, work: str, sql: str, ids: int | None, target: float | None) -> None:
    sides = [query(db, sql.format(place), scattered(ids) if ids else None) for place in ("lake_live", "lake")]
    live, lake = interleave(bench.size(1.5, 0.1), *sides)
    ratio = live.median_ms / lake.median_ms
    bench.report(f"{work}: live over lake", ratio, at_most=target, live_ms=live.median_ms, lake_ms=lake.median_ms)
