"""The torture run's processes without its faults and with the service's defaults: whatever they hold must level off."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Lake, rows
from harness.postgres import Postgres
from torture.run import Run
from torture.workload import STOCK

SAMPLES = 200
MOST_MIB_A_MINUTE = 1
"""What a process may gain in the second half of the run."""

WARM_UP = (
    """PREPARE tiny AS SELECT count(b.t) FROM range(300) a
             JOIN (SELECT range, repeat('x', 20) || range AS t FROM range(200)) b USING (range);"""
    + "EXECUTE tiny;" * 25_000
)
"""DuckDB keeps a trace of each buffer that it frees, up to some 50 MiB in all. Flushes take an hour to get there."""

# How much the last fifth of the run may lie above the middle one: a share, and an amount.
ALLOWED = {
    "threads": (0, 2),
    "open files": (0.1, 8),
    "Postgres connections": (0.1, 4),
    "WAL entries": (0.5, 100),
    "WAL, KiB": (0.5, 2048),
}


class Soak(Run):
    def child(self, **options):
        # With an arena for each thread, glibc could not give the flusher what the warm-up has freed.
        child = super().child(env={"MALLOC_ARENA_MAX": "1"}, **options)
        if options.get("lakefront"):
            rows(child, WARM_UP)
        return child


def folders(run):
    return {role: Path(f"/proc/{child.process.pid}") for role, child in run.processes.items() if role != STOCK}


def memory(run):
    """In MiB, by role. Mapped files are left out: the kernel drops their pages at will, which would hide a leak."""
    status = {role: (folder / "status").read_text() for role, folder in folders(run).items()}
    return {role: int(text.split("RssAnon:")[1].split()[0]) / 1024 for role, text in status.items()}


def counts(run):
    [(connections, entries, size)] = run.lake.wal(
        """SELECT (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()), count(*),
                  pg_total_relation_size('{wal}') + pg_total_relation_size('lakefront.lakefront_spares') FROM {wal}"""
    )
    held = [sum(len(list((folder / kind).iterdir())) for folder in folders(run).values()) for kind in ("task", "fd")]
    return dict(zip(ALLOWED, [*held, connections, entries, size // 1024], strict=True))


def show_fifths(name, series, remark=""):
    fifths = [statistics.median(series[start : start + SAMPLES // 5]) for start in range(0, SAMPLES, SAMPLES // 5)]
    print(f"{name:28}", *(f"{figure:8.0f}" for figure in fifths), remark)
    return fifths


parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--pause", type=float, default=0.05, help="seconds between a writer's calls")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Lake("postgres", Path(folder), postgres) as lake:
    run = Soak(lake, 0, pause=arguments.pause, maintain_interval="1 minute", retention="5 minutes")
    run.wait_for_progress()
    minutes, memories, samples = [], [], []
    for _ in range(SAMPLES):
        time.sleep(arguments.minutes * 60 / SAMPLES)
        run.check_reports()
        minutes.append(time.monotonic() / 60)
        memories.append(memory(run))
        samples.append(counts(run))
    print(f"{run.finish()} writes. The median in each fifth of the run:")

growing = []
for role in memories[0]:
    name, series = f"memory of process {role}, MiB", [sample[role] for sample in memories]
    gain = statistics.linear_regression(minutes[SAMPLES // 2 :], series[SAMPLES // 2 :]).slope
    show_fifths(name, series, f"{gain:+.2f} a minute in the second half")
    if gain >= MOST_MIB_A_MINUTE:
        growing.append(name)
for name, (share, amount) in ALLOWED.items():
    fifths = show_fifths(name, [sample[name] for sample in samples])
    if fifths[4] > fifths[2] * (1 + share) + amount:
        growing.append(name)
sys.exit(f"Still growing: {'; '.join(growing)}" if growing else 0)
