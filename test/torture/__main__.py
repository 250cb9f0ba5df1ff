"""The long torture run: Postgres with a folder, Postgres with S3, SQLite, two HTTP servers, and a mirror."""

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
from harness.source import Source
from torture.faults import inflict
from torture.mirror import kill_mirrors_under_load
from torture.run import Run
from torture.servers import kill_servers_under_load

SHARES = {"postgres": 0.5, "s3": 0.15, "sqlite": 0.15, "servers": 0.1, "mirror": 0.1}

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
        count = round(arguments.faults * SHARES[name])
        if name == "servers":
            written = kill_servers_under_load(lake, arguments.seed, count, log)
        elif name == "mirror":
            source = Source(stack.enter_context(Postgres(fsync=False, wal_level="logical")))
            written = kill_mirrors_under_load(source, lake, arguments.seed, count, log)
        else:
            written = inflict(Run(lake, arguments.seed, proxy=proxy, s3=s3, pause=arguments.pause), count, log)
        log(f"passed, with {written} writes")
    shutil.rmtree(folder)
