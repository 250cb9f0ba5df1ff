"""Node holds a database by a handle, and has no connection to it between requests."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import duckdb
import pytest
from workloads import CREATE, NEVER, written

from harness import literal, wait_until
from harness.engine import extension_directory, extension_file, node_environment
from harness.wait import PATIENCE

WRITE = "CALL lakefront_insert('lake', 't', $1)"


@contextlib.contextmanager
def node(lake, settings, *requests, closes=False):
    """The answer to each request: its rows, or its error's text."""
    setup = [
        f"LOAD {literal(extension_file())}; {settings}",
        f"{lake.open_sql(flush_interval=NEVER)}; {CREATE}; CALL lakefront_insert('lake', 't', {{writer: 0, n: 0}})",
    ]
    job = {"extensions": str(extension_directory()), "requests": [[sql] for sql in setup] + [*requests]}
    command = ["node", Path(__file__).with_name("node_host.js"), json.dumps(job | {"closes": closes})]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | node_environment(), text=True, **pipes) as host:
        _, first, *answers = json.loads(host.stdout.readline())
        assert first == [["1", "1", False]]
        yield answers
        assert (host.communicate(timeout=PATIENCE), host.returncode) == (("", ""), 0)


@pytest.mark.parametrize("settings", ["", "SET lakefront_keep_alive = true"])
def test_connections_come_and_go(lake, settings):
    writes = [[WRITE, {"writer": 0, "n": n}] for n in (1, 2)]
    with node(lake, settings, *writes, ["SELECT n FROM lake_live.t ORDER BY n"]) as answers:
        assert answers[-1] == [[0], [1], [2]]
    assert written(lake.open()) == [0, 1, 2]


@pytest.mark.catalogs("duckdb")
def test_closing_the_database_flushes_and_frees_the_lake(lake):
    def is_free():
        with contextlib.suppress(duckdb.IOException):
            return written(lake.stock(), "lake") == [0]

    with node(lake, "", closes=True):
        wait_until(is_free, "the catalog to be free")
