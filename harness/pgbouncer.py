"""A throwaway PgBouncer on loopback, in front of a test server."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from harness.engine import BUILD
from harness.network import LOOPBACK, free_port, is_listening
from harness.postgres import Postgres
from harness.wait import wait_until


class PgBouncer:
    """Runs inside a `with` block, with these settings of its own, such as `pool_mode`."""

    def __init__(self, postgres: Postgres, **settings: object) -> None:
        self.port = free_port()
        self._postgres = postgres
        self._settings = settings
        self._folder = Path(tempfile.mkdtemp(prefix="lakefront-pgbouncer-"))

    def __enter__(self) -> Self:
        # PgBouncer refuses to run as root.
        owner = "nobody" if os.geteuid() == 0 else None
        if owner:
            shutil.chown(self._folder, owner)
        settings = {"listen_addr": LOOPBACK, "listen_port": self.port, "unix_socket_dir": "", **self._settings}
        settings |= {"auth_type": "scram-sha-256", "auth_file": "users"}
        lines = ["[databases]", f"* = host={LOOPBACK} port={self._postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {setting}" for name, setting in settings.items()]
        (self._folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self._folder / "users").write_text(f'"{self._postgres.user}" "{self._postgres.password}"\n')
        program, env = self._find_program()
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [program, "pgbouncer.ini"], cwd=self._folder, env=env, user=owner, stdout=log, stderr=log
            )
        wait_until(self._is_ready, "PgBouncer to start")
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def dsn(self, database: str) -> str:
        return self._postgres.dsn(database, port=self.port)

    def _find_program(self) -> tuple[str, dict[str, str]]:
        if program := shutil.which("pgbouncer"):
            return program, {}
        if not (BUILD / "pgbouncer").exists():
            raise FileNotFoundError("PgBouncer is neither on PATH nor in build/: run `make servers`")
        # The checkout may lie where only root can look.
        programs = shutil.copytree(BUILD / "pgbouncer" / "bin", self._folder / "programs")
        return str(programs / "pgbouncer"), {"LD_LIBRARY_PATH": str(programs)}

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"PgBouncer ended:\n{(self._folder / 'log').read_text()}")
        return is_listening(self.port)
