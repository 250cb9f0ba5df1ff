"""Bodies of 1,000 JSON lines over HTTP for a minute, against Postgres's COPY of as many rows a commit."""

import functools
import json
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import psycopg

from bench.clients import Turn, in_processes, metric, peak_memory_mib, repeat, wrk
from bench.events import COLUMNS, PLAIN_TABLE, generated
from bench.run import Bench
from harness import Connection, Lake, rows
from harness.package import Service

SIZE, BATCHES, CONNECTIONS = 1000, 500, 8
LONG_COPY = 100
"""Bodies a commit, for a second baseline. The first 1,000 rows of a COPY cost Postgres more than later ones."""
WRK = """
    local requests, sent = {}, 0
    function init()
        for line in io.lines(%s) do
            requests[#requests + 1] = wrk.format("POST", nil, nil, (line:gsub("\\t", "\\n")))
        end
    end
    function request()
        sent = sent + 1
        return requests[sent %% #requests + 1]
    end"""


@functools.cache
def batches() -> list[list[tuple[int, str, float]]]:
    """Both sides send these again and again, encoded beforehand."""
    all_rows = duckdb.sql(generated(0, SIZE * BATCHES)).fetchall()
    return [all_rows[start : start + SIZE] for start in range(0, len(all_rows), SIZE)]


def run(bench: Bench) -> None:
    seconds, ours = bench.size(60, 3), bench.lake()
    copying = {clients: copy_turn(bench, clients, bench.size(5, 0.5)) for clients in (1, 2, 4, 8)}
    clients = max(copying, key=lambda count: copying[count].calls / copying[count].seconds)
    theirs = copy_turn(bench, clients, seconds)
    long = copy_turn(bench, 2, seconds / 3, bodies=LONG_COPY)

    names = ("id", "status", "amount")
    lines = ["\t".join(json.dumps(dict(zip(names, row, strict=True))) for row in batch) for batch in batches()]
    (bodies := bench.folder / "bodies").write_text("\n".join(lines))
    with Service(ours, "--init", f"CREATE TABLE lake.events {COLUMNS}") as service, ThreadPoolExecutor() as pool:
        door, lags = service.door(), []
        load = pool.submit(wrk, door, WRK % json.dumps(str(bodies)), CONNECTIONS, seconds, bench.folder)
        while not load.done():
            time.sleep(0.5)
            lags.append(metric(door, "flush_lag_seconds"))
        turn, memory = load.result(), peak_memory_mib(service.process.pid)
        written = int(metric(door, "written_rows_total"))
        assert service.stop() == 0, service.log
    check(ours, turn.calls, written)

    our_rate, their_rate = (SIZE * one.calls / one.seconds for one in (turn, theirs))
    bench.report(
        f"Rows a second over those of binary COPY, {clients} at once",
        our_rate / their_rate,
        at_least=1,
        ours_per_s=our_rate,
        copy_per_s=their_rate,
        our_p99_ms=turn.p99_ms,
        copy_p99_ms=theirs.p99_ms,
        refused=turn.refused,
    )
    long_rate = SIZE * LONG_COPY * long.calls / long.seconds
    bench.report(
        f"The same, over COPY of {SIZE * LONG_COPY:,} rows a commit", our_rate / long_rate, copy_per_s=long_rate
    )
    early, late = max(lags[: len(lags) // 3]), max(lags[-len(lags) // 3 :])
    bench.report("Longest flush lag, last third less first", late - early, "s", at_most=1, early_s=early, late_s=late)
    bench.report("The server's peak memory", memory, "MiB")


def check(place: Lake, answered: int, written: int) -> None:
    """Each body is there whole, as often as it was sent."""
    copies = "SELECT id, count(*) AS n FROM lake.events GROUP BY id"
    bodies = rows(place.stock(), f"SELECT sum(n), count(*), min(n) = max(n) FROM ({copies}) GROUP BY id // {SIZE}")
    assert {body[1:] for body in bodies} == {(SIZE, True)}, "a body is there in part"
    assert answered * SIZE <= written == sum(body[0] for body in bodies), "the lake has other rows than were written"


def copy_turn(bench: Bench, clients: int, seconds: float, bodies: int = 1) -> Turn:
    with bench.lake() as place:
        place.server.sql(PLAIN_TABLE, place.database)
        children = [place.child(lakefront=False) for _ in range(clients)]
        for child in children:
            child.call(_encode)
        return in_processes(children, functools.partial(_copy, place.server.dsn(place.database), bodies), seconds)


@functools.cache
def _encoded() -> list[bytes]:
    def row(id: int, status: str, amount: float) -> bytes:
        return struct.pack(f"!hiqi{len(status)}sid", 3, 8, id, len(status), status.encode(), 8, amount)

    return [b"".join(row(*one) for one in batch) for batch in batches()]


def _encode(_: Connection) -> None:
    _encoded()


def _copy(dsn: str, bodies: int, _: Connection, first_id: int, start: float, end: float) -> list[float]:
    with psycopg.connect(dsn, autocommit=True) as server, server.cursor() as cursor:

        def send(number: int) -> None:
            with cursor.copy("COPY events FROM STDIN (FORMAT binary)") as copy:
                first = number * bodies % BATCHES
                copy.write(
                    b"".join([b"PGCOPY\n\xff\r\n\0", bytes(8), *_encoded()[first : first + bodies], b"\xff\xff"])
                )

        return repeat(send, first_id, start, end)
