"""What a flush takes besides time: memory, room in the WAL, and listings. It reads /proc."""

import re
import statistics
from pathlib import Path

from bench.events import COLUMNS, NO_FLUSH, SET_KEY, generated
from bench.run import Bench
from bench.timing import interleave
from harness import Child, Connection, Lake, rows, value

MIB = 2**20
PENDING_MIB, DUCKDB_MIB = 64, 256
FLUSH = "CALL lakefront_flush('lake')"
WIDE = ", ".join(f"c{number} BIGINT" for number in range(300))

# The columns beside the key, the rows in the lake, the write of the rows `range(%d, %d)`, and how many are usual.
SHAPES = {
    "updates of 4 KiB rows": (
        "seen BOOLEAN, body VARCHAR",
        "SELECT range AS id, repeat(md5(range::VARCHAR), 128) AS body",
        "SELECT lakefront_update('lake', 'events', list({id: range, seen: true})) FROM range(%d, %d)",
        30_000,
    ),
    "deletes from 300 columns": (
        WIDE,
        "SELECT range AS id",
        "SELECT lakefront_delete('lake', 'events', list({id: range})) FROM range(%d, %d)",
        30_000,
    ),
    "one-row calls to 300 columns": (
        WIDE,
        "SELECT range AS id",
        "SELECT lakefront_upsert('lake', 'events', {id: range, c1: 1}) FROM range(%d, %d)",
        3000,
    ),
}


def run(bench: Bench) -> None:
    for shape in SHAPES:
        for scale in bench.size((1, 10), (0.1,)):
            memory(bench, shape, int(scale * SHAPES[shape][-1]))
    for count in bench.size((100_000, 1_000_000), (10_000,)):
        log_bytes(bench, count)
    listing(bench, bench.size(300, 3))
    lasting(bench, bench.size(200, 2))


def resident_mib(child: Child, figure: str) -> float:
    [kib] = re.findall(rf"{figure}:\s*(\d+) kB", Path(f"/proc/{child.process.pid}/status").read_text())
    return int(kib) / 1024


def memory(bench: Bench, shape: str, count: int) -> None:
    """The backlog is written by a process with a higher limit, so that it can pass the flusher's."""
    columns, stored, write, _ = SHAPES[shape]
    with bench.lake() as lake:
        db = lake.open("lake", flusher=False, max_pending_bytes=2**40, inlining_row_limit=0)
        # With larger row groups DuckDB could not even read the table within its limit.
        rows(db, "CALL lake.set_option('parquet_row_group_size', 4096)")
        rows(db, "CALL lake.set_option('parquet_compression', 'uncompressed')")
        rows(db, f"CREATE TABLE lake.events (id BIGINT, {columns}); {SET_KEY}")
        rows(db, f"INSERT INTO lake.events BY NAME {stored} FROM range({count})")
        for part in range(10):
            rows(db, write % (count * part // 10, count * (part + 1) // 10))
        flusher = lake.child(memory_limit=f"{DUCKDB_MIB}MiB")
        rows(flusher, lake.open_sql(flusher=False, max_pending_bytes=PENDING_MIB * MIB))
        before = resident_mib(flusher, "VmRSS")
        assert rows(flusher, FLUSH)[0][1] == count
        gained = resident_mib(flusher, "VmHWM") - before
    work = f"{count:,} {shape}: memory gained, over the bound"
    bench.report(work, gained / (DUCKDB_MIB + 2 * PENDING_MIB), at_most=1, gained_mib=gained)


def log_bytes(bench: Bench, count: int) -> None:
    """By Postgres's own log, which also has DuckLake's commit."""
    with bench.lake() as lake:
        db = lake.open("lake", **NO_FLUSH)
        rows(db, f"CREATE TABLE lake.events {COLUMNS}")
        rows(db, f"SELECT lakefront_insert('lake', 'events', list(r)) FROM ({generated(0, count)}) r")
        position = "SELECT (pg_current_wal_lsn() - '0/0')::BIGINT"
        [(before,)] = lake.wal(position)
        rows(db, FLUSH)
        added, written = lake.wal(position)[0][0] - before, sum(file.stat().st_size for file in lake.parquet_files())
    work = f"Flush of {count:,} rows: bytes to Postgres over its files'"
    bench.report(work, added / written, at_most=0.1, postgres_kib=added / 1024, files_kib=written / 1024)


def partitioned(lake: Lake, partitions: int) -> Connection:
    db = lake.open("lake", **NO_FLUSH, maintain_interval="0 seconds", inlining_row_limit=0)
    rows(db, f"CREATE TABLE lake.events {COLUMNS}; ALTER TABLE lake.events SET PARTITIONED BY (id)")
    rows(db, f"INSERT INTO lake.events {generated(0, partitions)}")
    return db


def listing(bench: Bench, usual: int) -> None:
    with bench.lake() as small, bench.lake() as large:
        for lake in (small, large):
            lake.data_path, lake.options["s3"] = f"{bench.s3.bucket()}/data/", bench.s3.option()
        write = f"CALL lakefront_insert('lake', 'events', {{id: 1}}); {FLUSH}"
        one, other = partitioned(small, usual), partitioned(large, 10 * usual)
        few, many = interleave(bench.size(2, 0.1), lambda: rows(one, write), lambda: rows(other, write))
    work = f"Flush to one of {10 * usual:,} partitions on S3, over {usual:,}"
    bench.report(work, many.median_ms / few.median_ms, at_most=1.5, usual_ms=few.median_ms, large_ms=many.median_ms)


def lasting(bench: Bench, usual: int) -> None:
    """With DuckDB's defaults. A flush a second would gain 1 MiB a minute at 17 KiB each."""
    with bench.lake() as lake:
        flusher, resident = lake.spawn(), []
        rows(flusher, f"CREATE TABLE lake.events AS {generated(0, 1000)}; {SET_KEY}")
        for number in range(10 * usual):
            rows(flusher, f"CALL lakefront_upsert('lake', 'events', {{id: {number % 1000}}}); {FLUSH}")
            resident.append(resident_mib(flusher, "VmRSS"))
        assert value(flusher, "SELECT count(*) FROM lake.events") == 1000
    for count, target in ((usual, None), (10 * usual, 17)):
        half = resident[count // 2 : count + 1]
        gain = 1024 * statistics.linear_regression(range(len(half)), half).slope
        bench.report(f"Memory gained by each of flushes {count // 2:,} to {count:,}", gain, "KiB", at_most=target)
