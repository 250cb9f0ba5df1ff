"""Clients that keep a server busy, and what they measure: wrk, pgbench, and Python processes."""

import itertools
import json
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.timing import Timings
from harness import Child, Lake
from harness.door import Door
from harness.engine import BUILD

FIRST_IDS = itertools.count(10**11, step=10**7)
"""Each leaves room for a client's turn, and all have as many digits."""

_WRK_REPORT = """
    function done(run, latency)
        local errors = run.errors
        print(string.format("[%d, %d, %d, %d, %d]", run.requests, run.duration, latency:percentile(99), errors.status,
                            errors.connect + errors.read + errors.write + errors.timeout))
    end"""


@dataclass
class Turn:
    """What some clients did in a few seconds."""

    calls: int
    seconds: float
    p99_ms: float
    refused: int = 0
    fewest_calls: int = 0
    """Those of the slowest client, where the clients are processes."""


@dataclass
class Turns:
    """Those of one side of a comparison."""

    take: Callable[[], Turn]
    taken: list[Turn] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return sum(turn.calls for turn in self.taken)

    @property
    def rate(self) -> float:
        return self.calls / sum(turn.seconds for turn in self.taken)

    @property
    def p99_ms(self) -> float:
        """The median of the turns'."""
        return sorted(turn.p99_ms for turn in self.taken)[len(self.taken) // 2]


def wrk(door: Door, script: str, connections: int, seconds: int, folder: Path, verb: str = "insert") -> Turn:
    """`script` is Lua that defines `request`. Writes that are under way at the end are not counted."""
    (file := folder / "wrk.lua").write_text(script + _WRK_REPORT)
    options = [f"-c{connections}", f"-d{seconds}", "-t1", "--timeout=30", f"-HAuthorization: Bearer {door.token}"]
    command = [str(BUILD / "wrk/bin/wrk"), *options, f"-s{file}", f"{door.url}/v1/tables/events/{verb}"]
    answers, micros, p99, refused, failed = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert not failed, f"{failed} requests got no answer"
    return Turn(answers - refused, micros / 1e6, p99 / 1000, refused)


def pgbench(place: Lake, script: str, clients: int, threads: int, seconds: int) -> Turn:
    """A prepared statement. One call in twenty is timed, which costs pgbench next to nothing."""
    (file := place.folder / "pgbench.sql").write_text(script)
    # Its time limit counts the time to connect, and its rate does not.
    seconds += clients // 50
    options = f"--no-vacuum --protocol=prepared -c{clients} -j{threads} -T{seconds} --log --sampling-rate=0.05".split()
    command = [str(place.server.program("pgbench")), *options, f"-f{file}", place.server.dsn(place.database)]
    report = subprocess.check_output(command, cwd=place.folder, text=True)
    [calls], [rate] = re.findall(r"actually processed: (\d+)", report), re.findall(r"tps = ([\d.]+)", report)
    timings = Timings()
    for log in place.folder.glob("pgbench_log.*"):
        timings.seconds += [int(line.split()[2]) / 1e6 for line in log.read_text().splitlines()]
        log.unlink()
    return Turn(int(calls), int(calls) / float(rate), timings.p99_ms)


def repeat(call: Callable[[int], object], first_id: int, start: float, end: float) -> list[float]:
    """Between two times of the monotonic clock, which processes share. Returns the calls' boundaries."""
    time.sleep(max(0, start - time.monotonic()))
    times, ids = [time.monotonic()], itertools.count(first_id)
    while times[-1] < end:
        call(next(ids))
        times.append(time.monotonic())
    return times


def in_processes(children: Sequence[Child], work: Callable[..., list[float]], seconds: float) -> Turn:
    """`work(db, first_id, start, end)` runs in each, and returns what `repeat` does."""
    start = time.monotonic() + 0.1
    for child in children:
        child.start(work, next(FIRST_IDS), start, start + seconds)
    writers = [child.result() for child in children]
    timings = Timings([end - start for times in writers for start, end in itertools.pairwise(times)])
    elapsed, fewest = max(times[-1] for times in writers) - start, min(len(times) - 1 for times in writers)
    return Turn(len(timings.seconds), elapsed, timings.p99_ms, fewest_calls=fewest)


def metric(door: Door, name: str) -> float:
    with door.another() as own:
        [value] = re.findall(rf"^lakefront_{name}\S* (\S+)$", own.request("GET", "/metrics").text, re.MULTILINE)
    return float(value)


def peak_memory_mib(pid: int) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024
