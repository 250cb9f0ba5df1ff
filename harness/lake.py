"""A throwaway lake, and the ways to reach it."""

import contextlib
import sqlite3
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from harness.child import Child
from harness.engine import Connection, connect, literal
from harness.sql import Row, rows

if TYPE_CHECKING:
    from harness.postgres import Postgres

CATALOGS = ("duckdb", "sqlite", "postgres")


class Lake:
    """A place for a lake that does not exist yet. Leaving its `with` block ends whatever it handed out.

    A DuckDB catalog can be open in one database at a time: close one connection before making the next.
    """

    def __init__(self, kind: str, folder: Path, postgres: "Postgres | None" = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.kind = kind
        self.folder = folder
        self.postgres = postgres
        self.data_path = f"{folder / 'data'}/"
        self.namespace = "lakefront"
        self.database = f"lake_{uuid.uuid4().hex[:12]}"
        self.catalog_file = folder / f"catalog.{'sqlite' if kind == 'sqlite' else 'ducklake'}"
        self.catalog = f"sqlite:{self.catalog_file}" if kind == "sqlite" else str(self.catalog_file)
        self.options: dict[str, object] = {}
        """Given to every `lakefront_open`."""
        self.settings: dict[str, object] = {}
        """DuckDB's, for every database and child."""
        self._cleanup = contextlib.ExitStack()
        self._sqlite_client: Child | None = None
        if kind == "postgres":
            self.server.create_database(self.database)
            self._cleanup.callback(self.server.drop_database, self.database)
            self.catalog = f"postgres:{self.server.dsn(self.database)}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def server(self) -> "Postgres":
        assert self.postgres, "this lake has no Postgres server"
        return self.postgres

    def open_sql(self, name: str = "lake", **options: object) -> str:
        """The `lakefront_open` call. An option that is None is left out."""
        options = {"catalog": self.catalog, "data_path": self.data_path, **self.options, **options}
        named = [f"{option} => {literal(setting)}" for option, setting in options.items() if setting is not None]
        return f"CALL lakefront_open({', '.join([literal(name), *named])})"

    def attach_sql(self, name: str = "lake", **options: object) -> str:
        """The `ATTACH` of a stock client."""
        by_kind: dict[str, dict[str, object]] = {
            "postgres": {"metadata_schema": self.namespace, "meta_schema": self.namespace},
            "sqlite": {"meta_journal_mode": "WAL", "meta_busy_timeout": 30_000},
        }
        options = {"data_path": self.data_path, **by_kind.get(self.kind, {}), **options}
        named = [f"{option} {literal(setting)}" for option, setting in options.items() if setting is not None]
        return f"ATTACH {literal(f'ducklake:{self.catalog}')} AS {name} ({', '.join(named)})"

    def connect(self, database: str | Path = ":memory:", **options: Any) -> Connection:
        """A new database with lakefront loaded and nothing open."""
        return self._cleanup.enter_context(connect(database, **{**self.settings, **options}))

    def open(self, name: str = "lake", **options: object) -> Connection:
        """A new database with the lake open."""
        db = self.connect()
        rows(db, self.open_sql(name, **options))
        self._cleanup.callback(close_quietly, db, name)
        return db

    def stock(self, name: str = "lake", **options: object) -> Connection:
        """A new database without lakefront, with the lake attached."""
        db = self.connect(lakefront=False)
        rows(db, self.attach_sql(name, **options))
        return db

    def child(self, **options: Any) -> Child:
        """Another process with nothing open."""
        child = Child(**{**self.settings, **options})
        self._cleanup.callback(child.kill)
        return child

    def spawn(self, *, failpoints: str | None = None, env: Mapping[str, str] | None = None, **options: Any) -> Child:
        """Another process with the lake open."""
        child = self.child(failpoints=failpoints, env=env)
        rows(child, self.open_sql(**options))
        return child

    def parquet_files(self) -> list[Path]:
        return sorted(Path(self.data_path).rglob("*.parquet"))

    def wal_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.catalog_file.name}.lakefront-*.sqlite"))

    def wal(self, sql: str) -> list[Row]:
        """Runs SQL in the WAL's own store, behind lakefront's back. `{wal}` stands for the table of entries."""
        if self.kind == "postgres":
            return self.server.sql(sql.replace("{wal}", f"{self.namespace}.lakefront_wal"), self.database)
        # A second copy of SQLite in this process would release the locks of the first.
        self._sqlite_client = self._sqlite_client or self.child(lakefront=False)
        [file] = self.wal_files()
        return self._sqlite_client.call(_run_in_sqlite, file, sql.replace("{wal}", "wal"))


def _run_in_sqlite(_: Connection, file: Path, sql: str) -> list[Row]:
    with contextlib.closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as store:
        return store.execute(sql).fetchall()


def close_quietly(db: Connection, name: str) -> None:
    """Stops the worker before its files and database go. The lake may be closed or broken by now."""
    with contextlib.suppress(Exception):
        db.execute("CALL lakefront_close(?)", [name])
