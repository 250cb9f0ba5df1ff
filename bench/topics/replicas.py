"""Replicas: point reads against the lake's, and the time from a write's return to a replica in another process."""

import bisect
import time
from collections.abc import Iterator

from bench.events import COLUMNS, generated, query, scattered
from bench.run import Bench
from bench.timing import Timings, interleave
from harness import Child, Connection, Lake, literal, rows, value, wait_until

RATE = 1000
WRITERS = 2
UPSERT = "CALL lakefront_upsert('lake', 'events', {id: %d, status: 'delivered', amount: 1e0})"

Sighting = tuple[int, float]
"""An LSN, and a time of the monotonic clock, which processes share."""


def run(bench: Bench) -> None:
    size = bench.size(1_000_000, 50_000)
    with bench.lake() as lake:
        db = lake.open("lake")
        rows(db, f"CREATE TABLE lake.events {COLUMNS}; INSERT INTO lake.events {generated(0, size)}")
        rows(db, "CALL lakefront_set_key('lake', 'events', ['id'])")
        point_reads(bench, lake, db, size)
        lag(bench, lake, db, size)


def replicate(db: Connection | Child, lake: Lake) -> None:
    rows(db, f"CALL lakefront_replicate('lake', 'near', path => {literal(lake.folder / 'near.duckdb')})")


def point_reads(bench: Bench, lake: Lake, db: Connection, size: int) -> None:
    replicate(db, lake)
    sides = [query(db, f"FROM {place}.events WHERE id = %d", scattered(size)) for place in ("near", "lake")]
    near, far = interleave(bench.size(3, 0.2), *sides)
    rows(db, "CALL lakefront_close('near')")
    bench.report(
        f"Point read in {size:,} rows: speed over the lake's",
        far.median_ms / near.median_ms,
        at_least=15,
        replica_ms=near.median_ms,
        lake_ms=far.median_ms,
    )


def write_steadily(db: Connection, writer: int, size: int, seconds: float) -> list[Sighting]:
    """Updates rows from all over the table. A writer that falls behind its schedule catches up."""
    start, acknowledged = time.monotonic(), []
    for number in range(writer, int(seconds * RATE), WRITERS):
        time.sleep(max(0, start + number / RATE - time.monotonic()))
        lsn = db.execute(UPSERT % (number * 2_654_435_761 % size)).fetchall()[0][0]
        acknowledged.append((lsn, time.monotonic()))
    return acknowledged


def watch(db: Connection) -> Iterator[Sighting]:
    """Each position that a reader of the replica sees. It commits with the rows."""
    last = None
    while True:
        lsn = value(db, "SELECT lsn FROM near._lakefront.position")
        if lsn != last:
            yield lsn, time.monotonic()
        last = lsn
        time.sleep(0.003)


def lag(bench: Bench, lake: Lake, db: Connection, size: int) -> None:
    follower, writers = lake.spawn(flusher=False), [lake.spawn(flusher=False) for _ in range(WRITERS)]
    replicate(follower, lake)
    follower.start(watch)
    for number, writer in enumerate(writers):
        writer.start(write_steadily, number, size, bench.size(20, 2))
    written: list[Sighting] = sorted(write for writer in writers for write in writer.result())
    wait_until(lambda: follower.yielded and follower.yielded[-1][0] >= written[-1][0], "the replica to catch up")
    seen = list(follower.yielded)
    follower.kill()

    delivered = "SELECT count(*) FROM {}.events WHERE status = 'delivered'"
    replicate(db, lake)
    assert value(db, delivered.format("near")) == value(db, delivered.format("lake_live")) == len(written)
    lags = Timings([seen[bisect.bisect_left(seen, (lsn, 0))][1] - at for lsn, at in written])
    bench.report(
        f"Write to replica at {RATE:,} a second: p99",
        lags.p99_ms,
        " ms",
        at_most=100,
        median_ms=lags.median_ms,
        writes_per_s=len(written) / (max(at for _, at in written) - written[0][1]),
    )
