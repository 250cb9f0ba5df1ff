"""One writer, against stock DuckLake and against the floor.

The floor is an empty DuckDB statement plus a bare, synced insert into the store that holds the WAL.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator

from bench.events import FORMS, Inserter, check_rows, generated, open_both, query
from bench.run import Bench
from bench.timing import interleave
from harness import CATALOGS, Connection, Lake, rows

ENTRY = bytes(200)


def run(bench: Bench) -> None:
    for form in FORMS:
        for kind in reversed(CATALOGS):
            one_row(bench, kind, form)
        ten_rows(bench, form)
    frames(bench)


def one_row(bench: Bench, kind: str, form: type[Inserter]) -> None:
    with bench.lake(kind) as theirs, bench.lake(kind) as lake, bare_insert(lake) as bare:
        db = open_both(lake, theirs)
        ours, stock, floor = compare(bench, db, form, 1, floor_call(db, form.commits, bare))
    has_targets, work = kind != "sqlite", f"1 row a call, {form.form}, {kind}"
    bench.report(
        f"{work}: speed over stock's", stock / ours, at_least=10 if has_targets else None, ours_ms=ours, stock_ms=stock
    )
    bench.report(f"{work}: time over the floor's", ours / floor, at_most=1.5 if has_targets else None, floor_ms=floor)


def compare(
    bench: Bench, db: Connection, form: type[Inserter], size: int, *others: Callable[[], object]
) -> list[float]:
    """The milliseconds of a commit: ours, stock's, and the others', which make as many a call as ours."""
    ours, stock = form(db, "lake", size), form(db, "stock", size)
    timings = interleave(bench.size(4, 0.3), ours, stock, *others)
    check_rows(db, "lake", ours.sent)
    check_rows(db, "stock", stock.sent)
    return [side.mean_ms / (stock if place == 1 else ours).commits for place, side in enumerate(timings)]


def floor_call(db: Connection, commits: int, bare: Callable[[], object]) -> Callable[[], object]:
    def call() -> None:
        (db.execute("SELECT 1") if commits == 1 else db.executemany("SELECT ?::VARCHAR", [[""]] * commits)).fetchall()
        for _ in range(commits):
            bare()

    return call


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


def ten_rows(bench: Bench, form: type[Inserter]) -> None:
    with bench.lake() as theirs, bench.lake() as lake:
        ours, stock = compare(bench, open_both(lake, theirs), form, 10)
    work = f"10 rows a call, {form.form}: speed over stock's"
    bench.report(work, stock / ours, at_least=8, ours_ms=ours, stock_ms=stock)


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
