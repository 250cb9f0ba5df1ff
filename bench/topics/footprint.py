"""What lakefront costs its host: processor time when idle, and memory while writing. It reads /proc."""

import re
import time
from pathlib import Path

from bench.events import COLUMNS, NO_FLUSH, Inserter, attach_stock, check_rows, generated
from bench.run import Bench
from harness import CATALOGS, Connection, rows, value

MIB = 2**20
BATCH = 50_000
INSERT = {
    "lake": "SELECT lakefront_insert('lake', 'events', list(batch)) FROM ({}) batch",
    "stock": "INSERT INTO stock.events {}",
}


def run(bench: Bench) -> None:
    idle(bench)
    memory(bench)


def idle(bench: Bench) -> None:
    with bench.lake("duckdb") as duckdb, bench.lake("sqlite") as sqlite, bench.lake() as postgres:
        children = [lake.spawn() for lake in (duckdb, sqlite, postgres)]
        for child in children:
            child.start(rest, bench.size(12, 1))
        for kind, child in zip(CATALOGS, children, strict=True):
            share, snapshots = child.result()
            bench.report(f"Idle lake, {kind}: share of a core", 100 * share, "%", at_most=1)
            bench.report(f"Idle lake, {kind}: new snapshots", snapshots, "", at_most=0)


def rest(db: Connection, seconds: float) -> tuple[float, int]:
    rows(db, f"CREATE TABLE lake.events {COLUMNS}")
    Inserter(db, "lake")()
    check_rows(db, "lake", 1)
    time.sleep(seconds / 6)
    snapshot = "FROM ducklake_current_snapshot('lake')"
    before, used = value(db, snapshot), time.process_time()
    time.sleep(seconds)
    return (time.process_time() - used) / seconds, value(db, snapshot) - before


def memory(bench: Bench) -> None:
    """The peak of a writing process, less that of a stock one that inserts the same batches."""
    limit, batches = bench.size(256, 16) * MIB, bench.size(200, 12)
    with bench.lake() as theirs:
        stock = theirs.child(lakefront=False)
        attach_stock(stock, theirs)
        stock_peak = stock.call(write_batches, "stock", batches)
    for work, options in (("flusher running", {}), ("backlog at its limit", NO_FLUSH)):
        with bench.lake() as lake:
            lake.options = {"max_pending_bytes": limit, **options}
            writer = lake.spawn()
            rows(writer, f"CREATE TABLE lake.events {COLUMNS}")
            peak = writer.call(write_batches, "lake", batches)
            check_rows(writer, "lake", batches * BATCH)
        bench.report(
            f"Added memory over max_pending_bytes, {work}",
            (peak - stock_peak) / limit,
            at_most=2,
            ours_mib=peak / MIB,
            stock_mib=stock_peak / MIB,
        )


def write_batches(db: Connection, side: str, batches: int) -> int:
    """Returns the most memory that the process has had resident, in bytes."""
    for start in range(0, batches * BATCH, BATCH):
        rows(db, INSERT[side].format(generated(start, start + BATCH)))
    if side == "lake":
        rows(db, "CALL lakefront_flush('lake')")
    [peak] = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(peak)
