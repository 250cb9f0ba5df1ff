"""A reader's terminal, in which the manual's `console` examples are typed."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from harness import wait_until
from harness.engine import BUILD, ROOT, node_environment
from harness.network import LOOPBACK, is_listening

END = "the command has ended with"
# A command goes on over lines that are indented. What it prints is not.
COMMAND = re.compile(r"^\$ (.*\n(?: .*\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)
LAKEFRONT = """verb=$1; shift
[ "$verb" = serve ] && set -- --listen {address} "$@"
exec {python} -m lakefront "$verb" --set autoinstall_known_extensions=false "$@"
"""


class Terminal:
    """`lakefront serve` listens on `port` in it."""

    def __init__(self, folder: Path, port: int):
        self.port, self.errors = port, folder / "errors"
        python = shlex.quote(sys.executable)
        programs = {
            "lakefront": LAKEFRONT.format(python=python, address=f"{LOOPBACK}:{port}"),
            "python": f'exec {python} "$@"',
            "dbt": f'DO_NOT_TRACK=1 exec {shlex.quote(str(BUILD / "dbt/bin/dbt"))} "$@"',
        }
        for name, script in programs.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}")
            (folder / name).chmod(0o755)
        variables = os.environ | node_environment() | {"PYTHONPATH": str(ROOT / "python")}
        variables["PATH"] = f"{folder}:{variables['PATH']}"
        with self.errors.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.bash = subprocess.Popen(["bash"], env=variables, text=True, start_new_session=True, **pipes)

    def type(self, example: str):
        """Each command must succeed, and print the lines that follow it."""
        for command, wanted in COMMAND.findall(example):
            print(f"{{ {command} }} </dev/null; echo {END} $?", file=self.bash.stdin, flush=True)
            printed = ""
            while END not in printed:
                printed += self.bash.stdout.readline() or END
            report = f"$ {command}{printed}{self.errors.read_text()}"
            assert printed.endswith(f"{END} 0\n"), report
            assert all(line in printed for line in wanted.splitlines()), report
            if command.endswith("&\n"):
                wait_until(lambda: is_listening(self.port), "the service to listen")

    def close(self):
        os.killpg(self.bash.pid, signal.SIGKILL)
        self.bash.communicate()
