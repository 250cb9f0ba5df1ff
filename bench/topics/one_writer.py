"""One writer, against stock DuckLake and against the floor.

The floor is an empty DuckDB statement plus a bare, synced insert into the store that holds the WAL.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator

from bench.events import Inserter, check_rows, generated, open_both, query
from bench.run import Bench
from bench.timing import interleave
from harness import CATALOGS, Lake, rows

ENTRY = bytes(200)


def run(bench: Bench) -> None:
    for kind in reversed(CATALOGS):
        one_row(bench, kind)
    ten_rows(bench)
    frames(bench)


def one_row(bench: Bench, kind: str) -> None:
    with bench.lake(kind) as theirs, bench.lake(kind) as lake, bare_insert(lake) as bare:
        db = open_both(lake, theirs)
        insert, stock_insert, empty = Inserter(db, "lake"), Inserter(db, "stock"), query(db, "SELECT 1")
        ours, stock, floor = interleave(bench.size(4, 0.3), insert, stock_insert, lambda: (empty(), bare()))
        check_rows(db, "lake", insert.sent)
        check_rows(db, "stock", stock_insert.sent)
    has_targets = kind != "sqlite"
    bench.report(
        f"1 row a call, {kind}: speed over stock's",
        stock.mean_ms / ours.mean_ms,
        at_least=10 if has_targets else None,
        ours_ms=ours.mean_ms,
        stock_ms=stock.mean_ms,
    )
    bench.report(
        f"1 row a call, {kind}: time over the floor's",
        ours.mean_ms / floor.mean_ms,
        at_most=1.5 if has_targets else None,
        floor_ms=floor.mean_ms,
    )


@contextlib.contextmanager
def bare_insert(lake: Lake) -> Iterator[Callable[[], object]]:
    if lake.kind == "postgres":
        with lake.server.connect(lake.database) as server:
            server.execute("CREATE TABLE floor (lsn bigserial PRIMARY KEY, entry bytea)")
            # libpq's own calls: psycopg's would raise the floor.
            server.pgconn.prepare(b"append", b"INSERT INTO floor (entry) VALUES ($1) RETURNING lsn")
            yield lambda: server.pgconn.exec_prepared(b"append", [ENTRY], [1])
    else:
        with contextlib.closing(sqlite3.connect(lake.folder / "floor.sqlite", isolation_level=None)) as file:
            file.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE floor (entry)")
            yield lambda: file.execute("INSERT INTO floor VALUES (?)", [ENTRY])


def ten_rows(bench: Bench) -> None:
    with bench.lake() as theirs, bench.lake() as lake:
        db = open_both(lake, theirs)
        insert, stock_insert = Inserter(db, "lake", 10), Inserter(db, "stock", 10)
        ours, stock = interleave(bench.size(4, 0.3), insert, stock_insert)
        check_rows(db, "lake", insert.sent)
        check_rows(db, "stock", stock_insert.sent)
    ratio = stock.mean_ms / ours.mean_ms
    bench.report("10 rows a call: speed over stock's", ratio, at_least=8, ours_ms=ours.mean_ms, stock_ms=stock.mean_ms)


def frames(bench: Bench) -> None:
    size = bench.size(100_000, 10_000)
    with bench.lake() as theirs, bench.lake() as lake:
        db = open_both(lake, theirs)
        db.register("frame", db.sql(generated(0, size)).df())
        write = query(db, "SELECT lakefront_insert('lake', 'events', list(frame)) FROM frame")
        ours, stock = interleave(bench.size(4, 0.3), write, query(db, "INSERT INTO stock.events FROM frame"))
        rows(db, "CALL lakefront_flush('lake')")
        for side, timings in (("lake", ours), ("stock", stock)):
            copies = rows(db, f"SELECT n, count(*) FROM (SELECT count(*) n FROM {side}.events GROUP BY id) GROUP BY n")
            assert copies == [(len(timings.seconds) + 1, size)], f"{side} lacks rows: {copies}"
    bench.report(
        f"{size:,}-row frames: speed over stock's INSERT",
        stock.mean_ms / ours.mean_ms,
        at_least=0.334,
        ours_ms=ours.mean_ms,
        stock_ms=stock.mean_ms,
    )
