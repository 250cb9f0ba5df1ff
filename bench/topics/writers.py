"""Many writers on Postgres, one row a call. It draws the chart of throughput and p99.

Any failed call fails the topic.
"""

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bench.chart import chart
from bench.events import Inserter, attach_stock, check_rows, insert_until, open_both
from bench.run import Bench
from bench.timing import Timings
from harness import Child, Connection

FIRST_IDS = itertools.count(step=10**7)
TURNS = 2


@dataclass
class Load:
    """All the calls of some writers, over several turns."""

    timings: Timings = field(default_factory=Timings)
    elapsed: float = 0

    def add(self, writers: list[list[float]]) -> None:
        self.timings.seconds += [end - start for times in writers for start, end in itertools.pairwise(times)]
        self.elapsed += max(times[-1] for times in writers) - min(times[0] for times in writers)

    @property
    def rate(self) -> float:
        return len(self.timings.seconds) / self.elapsed


def run(bench: Bench) -> None:
    seconds, counts = bench.size(3, 0.3), bench.size([1, 2, 4, 8, 16, 32], [1, 2, 4])
    some, most = bench.size(8, 2), counts[-1]
    theirs, lake = bench.lake(), bench.lake()
    db = open_both(lake, theirs)
    children: list[Child] = []
    ours, stock = ({count: Load() for count in counts} for _ in range(2))
    for count in counts:
        while len(children) < count:
            children.append(lake.spawn())
            attach_stock(children[-1], theirs)
            for side in ("lake", "stock"):
                children[-1].call(warm_up, side, next(FIRST_IDS))
        for _ in range(TURNS):
            ours[count].add(in_processes(children, "lake", seconds))
            stock[count].add(in_processes(children, "stock", seconds))
        compare(bench, count, ours[count], stock[count])

    crowds = {(kind, count): Load() for kind in ("processes", "threads") for count in (some, most)}
    for _ in range(TURNS):
        for count in (some, most):
            crowds["processes", count].add(in_processes(children[:count], "lake", seconds))
            crowds["threads", count].add(in_threads(db, count, seconds))
    for kind in ("processes", "threads"):
        few, many = crowds[kind, some].rate, crowds[kind, most].rate
        work = f"{most} writer {kind}: our throughput over ours at {some}"
        bench.report(work, many / few, at_least=0.9, few_per_s=few, many_per_s=many)

    for side, loads in (("lake", [*ours.values(), *crowds.values()]), ("stock", list(stock.values()))):
        check_rows(db, side, len(children) + sum(len(load.timings.seconds) for load in loads))
    draw(bench, counts, {"lakefront": list(ours.values()), "DuckLake": list(stock.values())})


def warm_up(db: Connection, side: str, first_id: int) -> None:
    Inserter(db, side, first_id=first_id)()


def in_processes(children: list[Child], side: str, seconds: float) -> list[list[float]]:
    start = time.monotonic() + 0.1
    for child in children:
        child.start(insert_until, side, 1, next(FIRST_IDS), start, start + seconds)
    return [child.result() for child in children]


def in_threads(db: Connection, count: int, seconds: float) -> list[list[float]]:
    start = time.monotonic() + 0.1
    with ThreadPoolExecutor(count) as pool:
        turn = (start, start + seconds)
        jobs = [pool.submit(insert_until, db.cursor(), "lake", 1, next(FIRST_IDS), *turn) for _ in range(count)]
    return [job.result() for job in jobs]


def compare(bench: Bench, count: int, ours: Load, stock: Load) -> None:
    work = f"{count} writer process{'es' if count > 1 else ''}"
    bench.report(
        f"{work}: throughput over stock's",
        ours.rate / stock.rate,
        at_least=40 if count == 8 else None,
        ours_per_s=ours.rate,
        stock_per_s=stock.rate,
    )
    bench.report(
        f"{work}: stock's p99 over ours",
        stock.timings.p99_ms / ours.timings.p99_ms,
        at_least=50 if count == 8 else None,
        ours_ms=ours.timings.p99_ms,
        stock_ms=stock.timings.p99_ms,
    )


def draw(bench: Bench, counts: Sequence[int], sides: dict[str, list[Load]]) -> None:
    panels = {
        "One-row commits a second": {name: [load.rate for load in loads] for name, loads in sides.items()},
        "p99 latency in ms": {name: [load.timings.p99_ms for load in loads] for name, loads in sides.items()},
    }
    bench.output("svg").write_text(chart("writer processes", counts, panels))
