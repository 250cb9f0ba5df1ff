"""A minute of ingest at full speed, with the default flush settings."""

import time

from bench.events import COLUMNS, ONE_THREAD, check_rows, insert_until
from bench.run import Bench
from harness import rows, status

WRITERS, ROWS_A_CALL = 4, 10


def run(bench: Bench) -> None:
    lake = bench.lake()
    db = lake.open(flush_interval=bench.size(None, "300 milliseconds"))
    rows(db, f"CREATE TABLE lake.events {COLUMNS}")
    writers = [lake.spawn(flusher=False) for _ in range(WRITERS)]
    seconds, start = bench.size(60, 3), time.monotonic()
    for number, writer in enumerate(writers):
        rows(writer, ONE_THREAD)
        writer.start(insert_until, "lake", ROWS_A_CALL, number * 10**9, start, start + seconds)
    lags, backlogs = [], []
    while time.monotonic() < start + seconds:
        time.sleep(seconds / 300)
        now = status(db)
        lags.append(now["flush_lag"].total_seconds() if now["flush_lag"] else 0)
        backlogs.append(now["pending_rows"])
    sent = sum(writer.result()[1] for writer in writers)
    check_rows(db, "lake", sent)

    bench.report(f"{WRITERS} writers, {ROWS_A_CALL} rows a call, {seconds} s: rows a second", sent / seconds, "")
    first, last = max(lags[: len(lags) // 3]), max(lags[-len(lags) // 3 :])
    bench.report(
        "Longest flush lag: last third over first third",
        last / first,
        at_most=1.25,
        first_s=first,
        last_s=last,
        most_pending_rows=max(backlogs),
    )
