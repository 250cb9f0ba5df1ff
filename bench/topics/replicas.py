"""Replicas: point reads against the lake's, and the time from a write to a replica in another process.

That time counts from when Postgres received the write, which is a little before it is acknowledged.
"""

import bisect
import time
from collections.abc import Iterator

from bench.events import COLUMNS, ONE_THREAD, generated, query, scattered
from bench.run import Bench
from bench.timing import Timings, interleave
from harness import Child, Connection, Lake, literal, rows, value, wait_until

RATE = 1000
WRITERS = 2
# Each row is a commit of its own. A statement for each would take the cores that the replica has to share.
BURST = 10
UPSERTS = """SELECT lakefront_upsert('lake', 'events', {id: i * 2654435761 %% %d, status: 'delivered', amount: 1e0})
             FROM range(%d, %d) t(i)"""

Sighting = tuple[int, float]
"""An LSN, and a time of the machine's clock, which Postgres reads too."""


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


def write_steadily(db: Connection, writer: int, size: int, seconds: float) -> None:
    """Updates rows from all over the table. A writer that falls behind its schedule catches up."""
    start = time.monotonic()
    for first in range(writer * BURST, int(seconds * RATE), WRITERS * BURST):
        time.sleep(max(0, start + first / RATE - time.monotonic()))
        rows(db, UPSERTS % (size, first, first + BURST))


def watch(db: Connection) -> Iterator[Sighting]:
    """Each position that a reader of the replica sees. It commits with the rows."""
    last = None
    while True:
        lsn = value(db, "SELECT lsn FROM near._lakefront.position")
        if lsn != last:
            yield lsn, time.time()
        last = lsn
        time.sleep(0.003)


def lag(bench: Bench, lake: Lake, db: Connection, size: int) -> None:
    follower, writers = lake.spawn(flusher=False), [lake.spawn(flusher=False) for _ in range(WRITERS)]
    replicate(follower, lake)
    follower.start(watch)
    for number, writer in enumerate(writers):
        rows(writer, ONE_THREAD)
        writer.start(write_steadily, number, size, bench.size(20, 2))
    for writer in writers:
        writer.result()
    written: list[Sighting] = lake.wal("SELECT lsn, written_at / 1e6::FLOAT FROM {wal} ORDER BY lsn")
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
