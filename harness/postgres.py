"""A throwaway Postgres server on loopback, with passwords and TLS."""

import base64
import contextlib
import hashlib
import hmac
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import psycopg
from psycopg.conninfo import make_conninfo

from harness.engine import BUILD
from harness.network import LOOPBACK, free_port
from harness.sql import Row
from harness.wait import wait_until


def quick_verifier(password: str) -> str:
    """What Postgres stores of a password for SCRAM, with one round of hashing. The usual 4,096 slow every login."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client, server = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (base64.b64encode(part).decode() for part in (salt, hashlib.sha256(client).digest(), server))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


class Postgres:
    """Runs inside a `with` block. Without `fsync` it survives its own crash but not the machine's.

    `version` is one that `make servers` installs. `settings` are for `postgresql.conf`.
    """

    user = "lake_owner"
    password = "pg-s3cret-pw"

    def __init__(self, *, fsync: bool = True, version: int | None = None, **settings: object) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="lakefront-postgres-"))
        self.root_certificate = self.folder / "ca.crt"
        self.log = self.folder / "log"
        self._data = self.folder / "data"
        self._settings = {"fsync": fsync, **settings}
        self._version = version
        # Postgres refuses to run as root.
        self._owner = "nobody" if os.geteuid() == 0 else None

    def __enter__(self) -> Self:
        if self._owner:
            shutil.chown(self.folder, self._owner)
        self._programs = self._find_programs()
        self._make_certificates()
        self._initialise()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self) -> None:
        """Returns once the server takes connections. Harmless if it runs."""
        if not self._is_running():
            self._run(self._programs / "pg_ctl", "start", "--wait", "-D", self._data, "--log", self.log)

    def stop(self, mode: str = "fast") -> None:
        """`immediate` is a crash: the next start recovers from Postgres's own log."""
        if self._is_running():
            self._run(self._programs / "pg_ctl", "stop", "--wait", "-D", self._data, "--mode", mode)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def reconfigure(self, access: str, **settings: object) -> None:
        """Restarts with `access` as its only line of `pg_hba.conf`, and with these settings too."""
        (self._data / "pg_hba.conf").write_text(f"{access}\n")
        self._configure(settings)
        self.restart()

    @contextlib.contextmanager
    def losing_commits(self) -> Iterator[None]:
        """What commits within the block is lost at its end, when a lagging standby takes the server's place."""
        standby = self.folder / "standby"
        self._run(self._programs / "pg_basebackup", "--no-sync", "--checkpoint=fast", "-D", standby, "-d", self.dsn())
        yield
        self.stop("immediate")
        shutil.rmtree(self._data)
        standby.rename(self._data)
        self.start()

    def dsn(self, database: str = "postgres", **overrides: str | int | None) -> str:
        """A libpq connection string, without TLS unless `sslmode` is given. A key that is None is left out."""
        keys = {"host": LOOPBACK, "port": self.port, "user": self.user, "password": self.password, "sslmode": "disable"}
        usual = " ".join(f"{key}={setting}" for key, setting in keys.items() if key not in overrides)
        return make_conninfo(usual, dbname=database, **overrides)

    def connect(self, database: str = "postgres") -> psycopg.Connection[Row]:
        return psycopg.connect(self.dsn(database), autocommit=True)

    def sql(self, sql: str, database: str = "postgres") -> list[Row]:
        with self.connect(database) as connection:
            cursor = connection.execute(sql.encode())
            return cursor.fetchall() if cursor.description is not None else []

    def create_database(self, name: str) -> None:
        self.sql(f"CREATE DATABASE {name}")

    def drop_database(self, name: str) -> None:
        self.start()
        # A slot that is in use keeps its database, even against FORCE.
        users = (
            f"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = '{name}' AND active"
        )
        wait_until(lambda: not self.sql(users), "the database's slots to be free")
        self.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def program(self, name: str) -> Path:
        return self._programs / name

    def dump(self, database: str) -> str:
        """A script for `sql` that makes the database's contents again."""
        command = [str(self._programs / "pg_dump"), "--inserts", "--no-owner", self.dsn(database)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith("\\"))

    def _is_running(self) -> bool:
        return (self._data / "postmaster.pid").exists()

    def _run(self, *command: str | Path) -> None:
        done = subprocess.run(command, cwd=self.folder, user=self._owner, capture_output=True, text=True, timeout=120)
        if done.returncode:
            log = self.log.read_text()[-2000:] if self.log.exists() else ""
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}{log}")

    def _find_programs(self) -> Path:
        if not self._version and (initdb := shutil.which("initdb")):
            return Path(initdb).resolve().parent
        prefix = BUILD / (f"postgres-{self._version}" if self._version else "postgres")
        if not prefix.exists():
            raise FileNotFoundError("Postgres is neither on PATH nor in build/: run `make servers`")
        if self._owner:
            # The checkout may lie where only root can look.
            prefix = shutil.copytree(prefix, self.folder / "programs", symlinks=True)
        return prefix / "bin"

    def _make_certificates(self) -> None:
        (self.folder / "server.ext").write_text(f"subjectAltName = DNS:localhost, IP:{LOOPBACK}\n")
        for command in (
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=test-ca -keyout ca.key -out ca.crt",
            "req -newkey rsa:2048 -nodes -subj /CN=localhost -keyout server.key -out server.csr",
            "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -set_serial 1 -extfile server.ext -out server.crt",
        ):
            self._run("openssl", *command.split())
        (self.folder / "server.key").chmod(0o600)

    def _initialise(self) -> None:
        # Version 10 reads too few characters of this file for a verifier.
        (self.folder / "password").write_text(self.password if self._version == 10 else quick_verifier(self.password))
        (self.folder / "password").chmod(0o644)
        options = "--auth=scram-sha-256 --pwfile=password --encoding=UTF8 --locale=C --no-sync"
        self._run(self._programs / "initdb", "-D", self._data, "--username", self.user, *options.split())
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": self.folder,
            "max_connections": 400,
            "ssl": True,
            "ssl_cert_file": self.folder / "server.crt",
            "ssl_key_file": self.folder / "server.key",
            "ssl_ca_file": self.root_certificate,
        }
        self._configure(settings | self._settings)

    def _configure(self, settings: dict[str, object]) -> None:
        with (self._data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{setting}'\n" for name, setting in settings.items())
