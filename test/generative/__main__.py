"""Runs many seeds of the generative test, and prints a short script for each kind of failure."""

import argparse
import contextlib
import itertools
import os
import random
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from generative.runner import Runner
from generative.script import draw_setup
from generative.shrink import shrink
from harness import CATALOGS
from harness.engine import extension_directory, spare_busy_cores
from harness.postgres import Postgres


def parse():
    parser = argparse.ArgumentParser(prog="make explore ARGS=", description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="how many seeds (2000)")
    parser.add_argument("--first", type=int, default=random.randrange(10**6, 10**9), help="the first (a fresh one)")
    parser.add_argument("--seed", type=int, nargs="+", help="only these, each printed as a script")
    parser.add_argument("--catalog", choices=CATALOGS, help="only the seeds that have this catalog")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="how many at once (one for each core)")
    parser.add_argument("--shrink", type=float, default=120, metavar="SECONDS", help="for each kind of failure (120)")
    return parser.parse_args()


def main():
    options = parse()
    wanted = (seed for seed in itertools.count(options.first) if options.catalog in (None, draw_setup(seed).catalog))
    seeds = options.seed or list(itertools.islice(wanted, options.count))
    print(f"{len(seeds)} seeds, from {seeds[0]} to {seeds[-1]}", flush=True)
    left, lock, started = seeds[::-1], threading.Lock(), time.monotonic()
    failures, steps, done = defaultdict(list), Counter(), itertools.count(1)

    def work(postgres):
        with Runner(postgres) as runner:
            while True:
                with lock:
                    if not left:
                        return
                    seed = left.pop()
                outcome = runner.run(draw_setup(seed), seed)
                with lock:
                    steps.update(type(step).__name__ for step in outcome.steps)
                    is_new = outcome.failure and outcome.gist not in failures
                    if outcome.failure:
                        failures[outcome.gist].append(seed)
                        print(f"seed {seed} FAILED: {outcome.gist}", flush=True)
                    if (count := next(done)) % 100 == 0:
                        print(f"{count} seeds in {time.monotonic() - started:.0f} s", flush=True)
                if is_new or options.seed:
                    outcome = shrink(runner, outcome, options.shrink) if outcome.failure else outcome
                    print(f"\n-- seed {seed}\n{outcome}\n", flush=True)

    # So that the Postgres server is stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    spare_busy_cores()
    extension_directory()
    needs_server = any(draw_setup(seed).catalog == "postgres" for seed in seeds)
    server = Postgres(fsync=False) if needs_server else contextlib.nullcontext()
    with server as postgres, ThreadPoolExecutor(options.processes) as threads:
        try:
            list(threads.map(work, [postgres] * options.processes))
        finally:
            left.clear()
    print("Steps:", ", ".join(f"{count} {name}" for name, count in steps.most_common()))
    for gist, failed in failures.items():
        print(f"{gist}: --seed {' '.join(map(str, failed))}")
    print(f"{sum(map(len, failures.values()))} of {len(seeds)} seeds failed, in {time.monotonic() - started:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
