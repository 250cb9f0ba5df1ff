"""The torture run's processes without its faults, for ten minutes: whatever they hold must level off."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Lake
from harness.postgres import Postgres
from torture.run import Run
from torture.workload import STOCK

# How much the last fifth of the run may lie above the middle one: a share, and an amount.
ALLOWED = {
    "memory, MiB": (0.1, 20),
    "threads": (0, 2),
    "open files": (0.1, 8),
    "Postgres connections": (0.1, 4),
    "WAL entries": (0.5, 100),
    "WAL, KiB": (0.5, 2048),
}


def measure(run):
    processes = [Path(f"/proc/{child.process.pid}") for role, child in run.processes.items() if role != STOCK]
    [(connections, entries, size)] = run.lake.wal(
        """SELECT (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()), count(*),
                  pg_total_relation_size('{wal}') + pg_total_relation_size('lakefront.lakefront_spares') FROM {wal}"""
    )
    return [
        sum(int((process / "status").read_text().split("VmRSS:")[1].split()[0]) for process in processes) // 1024,
        sum(len(list((process / "task").iterdir())) for process in processes),
        sum(len(list((process / "fd").iterdir())) for process in processes),
        connections,
        entries,
        size // 1024,
    ]


parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--pause", type=float, default=0.05, help="seconds between a writer's calls")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Lake("postgres", Path(folder), postgres) as lake:
    run = Run(lake, 0, pause=arguments.pause, maintain_interval="1 minute", retention="5 minutes")
    run.wait_for_progress()
    samples = []
    for _ in range(100):
        time.sleep(arguments.minutes * 0.6)
        run.check_reports()
        samples.append(measure(run))
    print(f"{run.finish()} writes. The median in each fifth of the run, over four processes:")

growing = []
for (name, (share, amount)), series in zip(ALLOWED.items(), zip(*samples, strict=True), strict=True):
    fifths = [statistics.median(series[start : start + 20]) for start in range(0, 100, 20)]
    print(f"{name:22}", *(f"{figure:8.0f}" for figure in fifths))
    if fifths[4] > fifths[2] * (1 + share) + amount:
        growing.append(name)
sys.exit(f"Still growing: {', '.join(growing)}" if growing else 0)
