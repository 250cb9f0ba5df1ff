"""An hour's worth of 5-second flushes: scans of the table as it stands, against a compacted copy."""

import time

from bench.events import COLUMNS, NO_FLUSH, generated
from bench.run import Bench
from bench.timing import interleave
from harness import Connection, rows, value, wait_until

ROWS_A_FLUSH = 1000
SCAN = "SELECT count(id), sum(amount), max(status) FROM lake.{}"
# The flusher looks at the files every 5 s. The flushes come faster here, so they wait for it at this many small files.
CROWD = 12


def run(bench: Bench) -> None:
    for is_keyed in False, True:
        with bench.lake() as lake:
            measure(bench, lake.open("lake", **NO_FLUSH), is_keyed=is_keyed)


def measure(bench: Bench, db: Connection, *, is_keyed: bool) -> None:
    flushes, size = bench.size((720, 1_000_000), (14, 20_000))
    rows(db, f"CREATE TABLE lake.events {COLUMNS}; INSERT INTO lake.events {generated(0, size)}")
    if is_keyed:
        rows(db, "CALL lakefront_set_key('lake', 'events', ['id'])")
    for flush in range(flushes):
        batch = generated(size + flush * ROWS_A_FLUSH, size + (flush + 1) * ROWS_A_FLUSH)
        if is_keyed:
            batch = f"SELECT * REPLACE ((hash(id) % {size})::BIGINT AS id) FROM ({batch})"
        rows(db, f"SELECT lakefront_{'upsert' if is_keyed else 'insert'}('lake', 'events', list(r)) FROM ({batch}) r")
        rows(db, "CALL lakefront_flush('lake')")
        wait_until(lambda: small_files(db) < CROWD, "the flusher to merge")

    rows(db, "CALL lakefront_pause('lake', '1 hour'); CREATE TABLE lake.compacted AS FROM lake.events")
    ours, compacted = interleave(
        bench.size(3, 0.2), lambda: rows(db, SCAN.format("events")), lambda: rows(db, SCAN.format("compacted"))
    )
    work = f"{flushes} flushes of {'upserts' if is_keyed else 'inserts'}"
    bench.report(
        f"{work}: scan over a compacted table's",
        ours.median_ms / compacted.median_ms,
        at_most=2,
        ours_ms=ours.median_ms,
        compacted_ms=compacted.median_ms,
        small_files=small_files(db),
    )

    rows(db, "CALL lakefront_pause('lake', '0 seconds')")
    start = time.perf_counter()
    rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds', grace => '0 seconds')")
    bench.report(f"{work}: lakefront_maintain", time.perf_counter() - start, "s")
    if value(db, "SELECT count(*) FROM (FROM lake.events EXCEPT ALL FROM lake.compacted)"):
        raise AssertionError("maintenance changed the rows")


def small_files(db: Connection) -> int:
    return int(value(db, "SELECT small_file_count FROM lakefront_tables('lake') WHERE table_name = 'events'"))
