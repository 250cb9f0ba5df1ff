"""One row a call over HTTP and from Python, against a plain Postgres table. It draws the chart.

Each side has the same three columns, and no index.
"""

import functools
from collections.abc import Callable
from typing import Any

import psycopg

import lakefront
from bench.chart import chart
from bench.clients import FIRST_IDS, Turn, Turns, in_processes, metric, peak_memory_mib, pgbench, repeat, wrk
from bench.events import COLUMNS, ONE_THREAD, PLAIN_TABLE, attach_stock, check_rows
from bench.run import Bench
from harness import Child, Connection, Lake, rows
from harness.package import Service

PGBENCH = "\\set id random(1, 1000000000)\nINSERT INTO events VALUES (:id, 'placed', 9.5)"
WRK = """
    local id, head = %d
    function request()
        id = id + 1
        local body = '{"id": ' .. id .. ', "status": "placed", "amount": 9.5}'
        head = head or wrk.format("POST", nil, nil, body):sub(1, -#body - 1)
        return head .. body
    end"""

Sides = dict[tuple[str, int], Turns]

_opened: dict[str, Any] = {}
"""What a child process writes through."""


def run(bench: Bench) -> None:
    seconds, counts = bench.size(3, 1), bench.size([1, 8, 32, 64, 128, 256], [1, 8, 64])
    ours, plain, stock = bench.lake(), bench.lake(), bench.lake()
    plain.server.sql(PLAIN_TABLE, plain.database)
    sides: Sides = {}
    with Service(ours, "--init", f"CREATE TABLE lake.events {COLUMNS}") as service:
        door = service.door()

        def post(connections: int) -> Turn:
            return wrk(door, WRK % next(FIRST_IDS), connections, seconds, bench.folder)

        for count in counts:
            sides["HTTP", count] = Turns(functools.partial(post, count))
            for threads in {1, min(count, 2)}:
                take = functools.partial(pgbench, plain, PGBENCH, count, threads, seconds)
                sides[f"pgbench -j{threads}", count] = Turns(take)
        take_turns(bench, sides)
        written, memory = int(metric(door, "written_rows_total")), peak_memory_mib(service.process.pid)
        assert service.stop() == 0, service.log
    answered = [turn for (name, _), side in sides.items() if name == "HTTP" for turn in side.taken]
    assert sum(turn.calls for turn in answered) <= written, "more writes were answered than counted"
    assert not any(turn.refused for turn in answered), "writes were refused"
    for count in counts:
        by_threads = [side for (name, clients), side in sides.items() if "pgbench" in name and clients == count]
        sides["pgbench", count] = max(by_threads, key=lambda side: side.rate)

    children = [connect_everywhere(ours, plain, stock) for _ in range(8)]
    works: dict[str, Callable[..., list[float]]] = {"Python": by_package, "psycopg": by_psycopg, "stock": by_stock}
    in_python = {
        (name, count): Turns(functools.partial(in_processes, children[:count], work, seconds))
        for count in (1, 8)
        for name, work in works.items()
    }
    take_turns(bench, in_python)
    sides |= in_python
    check_rows(children[0], "stock", sides["stock", 1].calls + sides["stock", 8].calls)
    check_rows(ours.open(), "lake", written + sides["Python", 1].calls + sides["Python", 8].calls)
    report(bench, sides, counts)
    bench.report("The server's peak memory", memory, "MiB")
    draw(bench, sides, counts)


def take_turns(bench: Bench, sides: Sides) -> None:
    for _ in range(bench.size(3, 1)):
        for side in sides.values():
            side.taken.append(side.take())


def connect_everywhere(ours: Lake, plain: Lake, stock: Lake) -> Child:
    child = ours.child()
    rows(child, ONE_THREAD)
    attach_stock(child, stock)
    child.call(_connect, ours.catalog, plain.server.dsn(plain.database))
    return child


def _connect(_: Connection, catalog: str, dsn: str) -> None:
    _opened["lake"] = lakefront.connect(catalog, config={"autoinstall_known_extensions": False})
    _opened["cursor"] = psycopg.connect(dsn, autocommit=True).cursor()


def by_package(_: Connection, first_id: int, start: float, end: float) -> list[float]:
    insert = _opened["lake"].insert
    return repeat(lambda id: insert("events", {"id": id, "status": "placed", "amount": 9.5}), first_id, start, end)


def by_psycopg(_: Connection, first_id: int, start: float, end: float) -> list[float]:
    execute, insert = _opened["cursor"].execute, "INSERT INTO events VALUES (%s, %s, %s)"
    return repeat(lambda id: execute(insert, (id, "placed", 9.5), prepare=True), first_id, start, end)


def by_stock(db: Connection, first_id: int, start: float, end: float) -> list[float]:
    return repeat(
        lambda id: db.execute(f"INSERT INTO stock.events VALUES ({id}, 'placed', 9.5e0)"), first_id, start, end
    )


def report(bench: Bench, sides: Sides, counts: list[int]) -> None:
    def compare(work: str, ours: Turns, theirs: Turns, at_least: float | None) -> None:
        measured = {"ours_per_s": ours.rate, "theirs_per_s": theirs.rate}
        measured |= {"our_p99_ms": ours.p99_ms, "their_p99_ms": theirs.p99_ms}
        bench.report(work, ours.rate / theirs.rate, "x", at_least=at_least, at_most=None, **measured)

    best = max(counts, key=lambda count: sides["pgbench", count].rate)
    stock = max(sides["stock", 1], sides["stock", 8], key=lambda side: side.rate)
    for count in counts:
        http, work = sides["HTTP", count], f"HTTP, {count} at once: throughput over"
        if count < 64:
            compare(f"{work} pgbench's", http, sides["pgbench", count], 0.7 if count <= 8 else None)
        else:
            compare(f"{work} pgbench's best, at {best}", http, sides["pgbench", best], 1)
            compare(f"{work} stock's best", http, stock, 100)
    for count in (1, 8):
        python, work = sides["Python", count], f"Python, {count} at once: throughput over"
        compare(f"{work} psycopg's", python, sides["psycopg", count], 0.7)
        compare(f"{work} stock's", python, sides["stock", count], 40 if count == 8 else None)


def draw(bench: Bench, sides: Sides, counts: list[int]) -> None:
    names = {"lakefront": "HTTP", "Postgres": "pgbench", "DuckLake": "stock"}
    lines = {title: [sides[name, n] for n in counts if (name, n) in sides] for title, name in names.items()}
    panels = {
        "One-row commits a second": {title: [side.rate for side in line] for title, line in lines.items()},
        "p99 latency in ms": {title: [side.p99_ms for side in line] for title, line in lines.items()},
    }
    bench.output("svg").write_text(chart("clients", counts, panels))
