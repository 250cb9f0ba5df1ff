"""Many writers on Postgres, one row a call, through SQL.

A writer process gives DuckDB one thread, on both sides, unless stated. Any failed call fails the topic.
"""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bench.clients import FIRST_IDS
from bench.events import ONE_THREAD, Inserter, PreparedInserter, attach_stock, check_rows, insert_until, open_both
from bench.run import Bench
from bench.timing import Timings
from harness import Child, Connection, rows

TURNS = 3

Turn = list[tuple[list[float], int]]
"""What `insert_until` returned to each writer."""


@dataclass
class Load:
    """All the calls of some writers, over several turns."""

    timings: Timings = field(default_factory=Timings)
    elapsed: float = 0
    sent: int = 0

    def add(self, turn: Turn) -> None:
        writers = [times for times, _ in turn]
        self.sent += sum(sent for _, sent in turn)
        self.timings.seconds += [end - start for times in writers for start, end in itertools.pairwise(times)]
        self.elapsed += max(times[-1] for times in writers) - min(times[0] for times in writers)

    @property
    def rate(self) -> float:
        return self.sent / self.elapsed


def run(bench: Bench) -> None:
    seconds, counts = bench.size(3, 0.3), bench.size([1, 8, 32], [1, 2, 4])
    some, most = bench.size(8, 2), counts[-1]
    theirs, lake = bench.lake(), bench.lake()
    db = open_both(lake, theirs)
    children: list[Child] = []
    ours: dict[int, Load] = {}
    stock: dict[int, Load] = {}
    others: list[tuple[Load, Load]] = []
    for count in counts:
        while len(children) < count:
            children.append(lake.spawn())
            rows(children[-1], ONE_THREAD)
            attach_stock(children[-1], theirs)
            for side in ("lake", "stock"):
                children[-1].call(warm_up, side, next(FIRST_IDS))
        work, has_targets = f"{count} writer process{'es' if count > 1 else ''}", count == some
        ours[count], stock[count] = compare_rates(bench, work, children, seconds, Inserter, has_target=has_targets)
        compare_p99(bench, work, ours[count], stock[count], has_target=has_targets)
        if has_targets:
            others = compare_other_clients(bench, work, children, seconds, stock[count].rate)

    crowds = {(kind, count): Load() for kind in ("processes", "threads") for count in (some, most)}
    for _ in range(TURNS):
        for count in (some, most):
            crowds["processes", count].add(in_processes(children[:count], "lake", seconds))
            crowds["threads", count].add(in_threads(db, count, seconds))
    for kind in ("processes", "threads"):
        few, many = crowds[kind, some].rate, crowds[kind, most].rate
        work = f"{most} writer {kind}: our throughput over ours at {some}"
        bench.report(work, many / few, at_least=0.9, few_per_s=few, many_per_s=many)

    our_loads = [*ours.values(), *crowds.values(), *(pair[0] for pair in others)]
    for side, loads in (("lake", our_loads), ("stock", [*stock.values(), *(pair[1] for pair in others)])):
        check_rows(db, side, len(children) + sum(load.sent for load in loads))


def warm_up(db: Connection, side: str, first_id: int) -> None:
    """DuckDB's client imports pandas when it first binds a parameter."""
    rows(db, "SELECT ?", "")
    Inserter(db, side, first_id=first_id)()


def in_processes(children: list[Child], side: str, seconds: float, form: type[Inserter] = Inserter) -> Turn:
    start = time.monotonic() + 0.1
    for child in children:
        child.start(insert_until, side, 1, next(FIRST_IDS), start, start + seconds, form)
    return [child.result() for child in children]


def in_threads(db: Connection, count: int, seconds: float) -> Turn:
    start = time.monotonic() + 0.1
    with ThreadPoolExecutor(count) as pool:
        turn = (start, start + seconds)
        jobs = [pool.submit(insert_until, db.cursor(), "lake", 1, next(FIRST_IDS), *turn) for _ in range(count)]
    return [job.result() for job in jobs]


def compare_rates(
    bench: Bench,
    work: str,
    children: list[Child],
    seconds: float,
    form: type[Inserter],
    *,
    has_target: bool,
    stock_as_text: float = 0,
) -> tuple[Load, Load]:
    """Against the faster of stock's rate in this form, and `stock_as_text`."""
    ours, stock = Load(), Load()
    for _ in range(TURNS):
        ours.add(in_processes(children, "lake", seconds, form))
        stock.add(in_processes(children, "stock", seconds, form))
    bench.report(
        f"{work}, {form.form}: throughput over stock's",
        ours.rate / max(stock.rate, stock_as_text),
        at_least=20 if has_target else None,
        ours_per_s=ours.rate,
        stock_per_s=stock.rate,
    )
    return ours, stock


def compare_p99(bench: Bench, work: str, ours: Load, stock: Load, *, has_target: bool) -> None:
    bench.report(
        f"{work}: stock's p99 over ours",
        stock.timings.p99_ms / ours.timings.p99_ms,
        at_least=50 if has_target else None,
        ours_ms=ours.timings.p99_ms,
        stock_ms=stock.timings.p99_ms,
    )


def compare_other_clients(
    bench: Bench, work: str, children: list[Child], seconds: float, stock_as_text: float
) -> list[tuple[Load, Load]]:
    prepared = compare_rates(
        bench, work, children, seconds, PreparedInserter, has_target=True, stock_as_text=stock_as_text
    )
    for child in children:
        rows(child, "RESET threads")
    by_default = compare_rates(bench, f"{work}, default threads", children, seconds, Inserter, has_target=False)
    for child in children:
        rows(child, ONE_THREAD)
    return [prepared, by_default]
