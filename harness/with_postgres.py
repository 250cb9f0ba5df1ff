"""Runs a command beside a throwaway Postgres server, whose connection string is in LAKEFRONT_TEST_POSTGRES."""

import os
import subprocess
import sys

from harness.postgres import Postgres

if __name__ == "__main__":
    with Postgres(fsync=False) as server:
        done = subprocess.run(sys.argv[1:], env={**os.environ, "LAKEFRONT_TEST_POSTGRES": server.dsn()})
    sys.exit(done.returncode)
