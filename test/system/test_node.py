"""Node holds a database with no connection open, which otherwise tells lakefront to let go of it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from workloads import CREATE, NEVER, written

from harness import literal
from harness.engine import BUILD, extension_directory, extension_file
from harness.wait import PATIENCE

WRITE = "CALL lakefront_insert('lake', 't', $1)"


def node(lake, settings, *requests):
    """The answer to each request: its rows, or its error's text."""
    setup = f"LOAD {literal(extension_file())}; {settings} {lake.open_sql(flush_interval=NEVER)}; {CREATE};"
    setup += "FROM lakefront_insert('lake', 't', {writer: 0, n: 0}) SELECT row_count"
    job = {"extensions": str(extension_directory()), "setup": setup, "requests": requests}
    env = {"NODE_PATH": str(BUILD / "node/node_modules"), "PATH": f"{os.environ['PATH']}:{BUILD / 'nodejs/bin'}"}
    command = ["node", Path(__file__).with_name("node_host.js"), json.dumps(job)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    first, *answers = json.loads(done.stdout)
    assert first == [["1"]]
    return answers


def test_with_keep_alive_connections_come_and_go(lake):
    writes = [[WRITE, {"writer": 0, "n": n}] for n in (1, 2)]
    answers = node(lake, "SET lakefront_keep_alive = true;", *writes, ["SELECT n FROM lake_live.t ORDER BY n"])
    assert answers[-1] == [[0], [1], [2]]
    assert written(lake.open()) == [0, 1, 2]


@pytest.mark.catalogs("duckdb")
def test_without_it_the_error_names_the_setting_and_nothing_is_lost(lake):
    answers = node(lake, "", *[["CALL lakefront_flush('lake')"]] * 4)
    assert "lakefront_keep_alive" in answers[-1]
    assert written(lake.stock(), "lake") == [0]
