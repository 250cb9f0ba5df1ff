"""The same work on a lake of the usual size and on one that is ten times as large in one respect.

A write may cost no more. Opening, flushing and reading may take ten times as long where their work is ten times as
much. The other bounds leave room for noise.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from bench.events import COLUMNS, NO_FLUSH, generated, query, scattered
from bench.run import Bench
from bench.timing import Timings, interleave
from harness import Connection, Lake, rows, value

SAME, TENFOLD = 1.5, 10
USUAL_ROWS, USUAL_PENDING = 100_000, 1000
UPSERT = "CALL lakefront_upsert('lake', 'events', {id: %d, status: 'delivered', amount: 1e0})"


class Subject:
    """An open lake with a keyed table."""

    def __init__(self, lake: Lake, row_count: int = USUAL_ROWS, pending: int = USUAL_PENDING) -> None:
        self.lake, self.row_count, self.pending = lake, row_count, pending
        self.db = lake.open("lake", **NO_FLUSH, max_pending_bytes=1 << 30)
        rows(self.db, f"CREATE TABLE lake.events {COLUMNS}; CALL lakefront_set_key('lake', 'events', ['id'])")
        rows(self.db, f"INSERT INTO lake.events {generated(0, row_count)}")

    def flush(self) -> None:
        rows(self.db, "CALL lakefront_flush('lake')")

    def add_pending(self) -> None:
        row = f"{{id: i * 2654435761 % {self.row_count}, status: 'delivered', amount: 1e0}}"
        rows(self.db, f"SELECT lakefront_upsert('lake', 'events', list({row})) FROM range({self.pending}) t(i)")

    def time_open(self) -> float:
        """In a process that is then killed, since closing would flush."""
        child = self.lake.child()
        seconds = child.call(time_sql, self.lake.open_sql(flusher=False))
        child.kill()
        return seconds


def time_sql(db: Connection, sql: str) -> float:
    rows(db, "LOAD ducklake; LOAD postgres_scanner")
    timings = Timings()
    timings.time(query(db, sql))
    return timings.seconds[0]


def with_rows(lake: Lake, count: int) -> Subject:
    return Subject(lake, row_count=count)


def with_pending(lake: Lake, count: int) -> Subject:
    return Subject(lake, row_count=10 * USUAL_ROWS, pending=count)


def with_retained_entries(lake: Lake, count: int) -> Subject:
    subject = Subject(lake)
    row = f"{{id: i % {USUAL_ROWS}, status: 'packed', amount: 1e0}}"
    rows(subject.db, f"SELECT lakefront_upsert('lake', 'events', {row}) FROM range({count}) t(i)")
    subject.flush()
    assert lake.wal("SELECT count(*) FROM {wal}")[0][0] >= count
    return subject


def with_tables(lake: Lake, count: int) -> Subject:
    subject = Subject(lake)
    tables = "".join(f"CREATE TABLE lake.other_{number} {COLUMNS};" for number in range(1, count))
    rows(subject.db, f"BEGIN; {tables} COMMIT; CALL lakefront_insert('lake', 'other_1', {{id: 1}})")
    return subject


def with_snapshots(lake: Lake, count: int) -> Subject:
    """Copies of the last snapshot, made in the catalog: a hundred thousand real commits take a quarter of an hour."""
    subject = Subject(lake)
    lake.wal(f"""SET search_path = {lake.namespace};
        WITH copies AS (
            INSERT INTO ducklake_snapshot
            SELECT snapshot_id + n, snapshot_time, schema_version, next_catalog_id, next_file_id
            FROM (SELECT * FROM ducklake_snapshot ORDER BY snapshot_id DESC LIMIT 1) last, generate_series(1, {count}) n
            RETURNING snapshot_id)
        INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made) SELECT snapshot_id, '' FROM copies;
        ANALYZE""")
    return subject


@dataclass
class Respect:
    name: str
    build: Callable[[Lake, int], Subject]
    usual: int
    quick: int
    more_work: tuple[str, ...]


RESPECTS = [
    Respect("rows", with_rows, 10_000_000, 10_000, ("flush",)),
    Respect("pending rows", with_pending, 100_000, 1000, ("flush", "live point read")),
    Respect("retained entries", with_retained_entries, 10_000, 50, ()),
    Respect("tables", with_tables, 100, 3, ("open",)),
    Respect("snapshots", with_snapshots, 10_000, 100, ()),
]


def run(bench: Bench) -> None:
    for respect in RESPECTS:
        usual = bench.size(respect.usual, respect.quick)
        with contextlib.ExitStack() as lakes:
            subjects = [respect.build(lakes.enter_context(bench.lake()), size) for size in (usual, 10 * usual)]
            for work, (small, large) in measure(bench, subjects).items():
                bench.report(
                    f"{10 * usual:,} {respect.name} over {usual:,}: {work}",
                    large.median_ms / small.median_ms,
                    at_most=TENFOLD if work in respect.more_work else SAME,
                    usual_ms=small.median_ms,
                    large_ms=large.median_ms,
                )


def measure(bench: Bench, subjects: list[Subject]) -> dict[str, list[Timings]]:
    def repeat(sql: str) -> list[Timings]:
        return interleave(bench.size(1, 0.1), *(query(each.db, sql, scattered(each.row_count)) for each in subjects))

    for subject in subjects:
        subject.add_pending()
    reads, writes = repeat("FROM lake_live.events WHERE id = %d"), repeat(UPSERT)
    opens, flushes = [Timings(), Timings()], [Timings(), Timings()]
    for subject in subjects:
        subject.flush()
    for _ in range(bench.size(3, 1)):
        for subject, opening, flushing in zip(subjects, opens, flushes, strict=True):
            subject.add_pending()
            opening.seconds.append(subject.time_open())
            flushing.time(subject.flush)
    for subject in subjects:
        assert value(subject.db, "SELECT count(*) FROM lake.events") == subject.row_count
    return {"write": writes, "live point read": reads, "flush": flushes, "open": opens}
