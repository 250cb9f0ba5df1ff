"""Opening a lake that shares its Postgres database with nineteen others, against one that has a database to itself."""

from bench.events import COLUMNS, query
from bench.run import Bench
from bench.timing import Timings
from harness import Connection, Lake, rows

TABLES = 10


def run(bench: Bench) -> None:
    count = bench.size(20, 3)
    with bench.lake() as alone, bench.lake() as shared:
        db = alone.connect()
        fill(db, alone, 1)
        fill(db, shared, count)
        sides = {alone: Timings(), shared: Timings()}
        for _ in range(bench.size(11, 2)):
            for lake, timings in sides.items():
                timings.time(query(db, open_sql(lake, 0)))
                rows(db, "CALL lakefront_close('lake')")
    bench.report(
        f"Open among {count} lakes: time over one alone",
        sides[shared].median_ms / sides[alone].median_ms,
        at_most=1.2,
        alone_ms=sides[alone].median_ms,
        shared_ms=sides[shared].median_ms,
    )


def open_sql(lake: Lake, number: int) -> str:
    return lake.open_sql(namespace=f"tenant_{number}", data_path=f"{lake.data_path}{number}/")


def fill(db: Connection, lake: Lake, count: int) -> None:
    tables = "".join(f"CREATE TABLE lake.t{table} {COLUMNS};" for table in range(TABLES))
    for number in range(count):
        rows(db, f"{open_sql(lake, number)}; BEGIN; {tables} COMMIT; CALL lakefront_close('lake')")
