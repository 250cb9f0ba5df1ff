"""The long torture run: Postgres with a folder, Postgres with S3, and SQLite, one after the other."""

import argparse
import contextlib
import random
import shutil
import tempfile
import time
from pathlib import Path

from harness import Lake
from harness.postgres import Postgres
from harness.proxy import Proxy
from harness.s3 import S3
from torture.faults import inflict
from torture.run import Run

SHARES = {"postgres": 0.6, "s3": 0.25, "sqlite": 0.15}

parser = argparse.ArgumentParser(prog="make torture ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(10**6))
parser.add_argument("--faults", type=int, default=500)
parser.add_argument("--pause", type=float, default=0.05, help="seconds between a writer's calls")
parser.add_argument("--only", choices=SHARES, help="has the same faults as that part of a whole run")
arguments = parser.parse_args()
started = time.monotonic()

for name in [arguments.only] if arguments.only else SHARES:

    def log(text, name=name):
        print(f"{time.monotonic() - started:5.0f} s  {name}: {text}", flush=True)

    folder = Path(tempfile.mkdtemp(prefix="lakefront-torture-"))
    log(f"seed {arguments.seed}, in {folder}")
    with contextlib.ExitStack() as stack:
        postgres = None if name == "sqlite" else stack.enter_context(Postgres(fsync=False))
        proxy = postgres and stack.enter_context(Proxy(postgres.port))
        s3 = stack.enter_context(S3()) if name == "s3" else None
        lake = stack.enter_context(Lake("postgres" if postgres else "sqlite", folder, postgres))
        run = Run(lake, arguments.seed, proxy=proxy, s3=s3, pause=arguments.pause)
        log(f"passed, with {inflict(run, round(arguments.faults * SHARES[name]), log)} writes")
    shutil.rmtree(folder)
