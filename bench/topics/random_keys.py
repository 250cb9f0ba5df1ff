"""A long stream of upserts of random UUID keys, 100 to a flush: bytes and time for each row, compaction included."""

import contextlib
import os
import time

from bench.events import NO_FLUSH, SET_KEY
from bench.run import Bench
from harness import Connection, Lake, rows, value

BATCH = 100


def run(bench: Bench) -> None:
    for size in bench.size((1_000_000, 10_000_000), (200_000,)):
        with bench.lake() as lake:
            ours, flushes = one_cycle(lake, size, BATCH * bench.size(1, 30))
        with bench.lake() as lake:
            plain = without_early_rewrites(lake, size, BATCH * bench.size(1, 30))
        bench.report(
            f"{size:,} keys: bytes of rewriting at a quarter, over ours",
            plain[0] / ours[0],
            at_least=10 if size == 10_000_000 else None,
            ours_bytes=ours[0],
            plain_bytes=plain[0],
            flushes=flushes,
        )
        bench.report(f"{size:,} keys: its time over ours", plain[1] / ours[1], ours_ms=ours[1], plain_ms=plain[1])


class Stream:
    """Counts the bytes of each file that it sees appear."""

    def __init__(self, lake: Lake, size: int) -> None:
        self.db: Connection = lake.open("lake", **NO_FLUSH)
        self.size, self.sent, self.folder = size, 0, f"{lake.data_path}main/events"
        rows(self.db, f"CREATE TABLE lake.events (id UUID, amount BIGINT); {SET_KEY}")
        rows(self.db, f"INSERT INTO lake.events SELECT md5(range::VARCHAR)::UUID, range FROM range({size})")
        self.seen: dict[str, int] = {}
        self.first_files = self.files()

    def files(self) -> set[str]:
        return {name for (name,) in rows(self.db, "SELECT data_file FROM ducklake_list_files('lake', 'events')")}

    def written(self) -> int:
        for file in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                self.seen[file.name] = file.stat().st_size
        return sum(self.seen.values())

    def flush(self, count: int) -> None:
        row = f"{{id: md5((hash(range) % {self.size})::VARCHAR)::UUID, amount: -range}}"
        rows(
            self.db,
            f"SELECT lakefront_upsert('lake', 'events', list({row})) FROM range({self.sent}, {self.sent + count})",
        )
        rows(self.db, "CALL lakefront_flush('lake')")
        self.sent += count
        self.written()

    def check(self) -> None:
        assert value(self.db, "SELECT [count(*), count(DISTINCT id)] FROM lake.events") == [self.size, self.size]


def one_cycle(lake: Lake, size: int, batch: int) -> tuple[tuple[float, float], int]:
    """Until the flusher has written the whole table anew. Returns bytes and milliseconds a row, and the flushes."""
    stream = Stream(lake, size)
    before, start = stream.written(), time.perf_counter()
    while stream.files() & stream.first_files:
        stream.flush(batch)
        # Flushes come without a break here, and the flusher needs its turn.
        time.sleep(0.02)
    flushes = stream.sent // batch
    seconds = time.perf_counter() - start - 0.02 * flushes
    stream.check()
    return ((stream.written() - before) / stream.sent, 1000 * seconds / stream.sent), flushes


def without_early_rewrites(lake: Lake, size: int, batch: int) -> tuple[float, float]:
    """Such a cycle ends once a quarter of the rows are replaced, and would take hours. Its cost grows evenly, so this
    takes a few flushes from its middle, and leaves the rewrite out.
    """
    lake.options["maintain_interval"] = "0 seconds"
    stream, flushes = Stream(lake, size), 5
    for _ in range(10):
        stream.flush(size // 80)
    before, start = stream.written(), time.perf_counter()
    for _ in range(flushes):
        stream.flush(batch)
    seconds = time.perf_counter() - start
    stream.check()
    return (stream.written() - before) / (flushes * batch), 1000 * seconds / (flushes * batch)
