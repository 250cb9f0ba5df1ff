"""A throwaway repository of versions, and the ways to reach it."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow.fs

from harness.child import Child
from harness.engine import Connection, connect, literal
from harness.lake import close_quietly
from harness.sql import Row, rows
from harness.web import DavServer

if TYPE_CHECKING:
    from harness.s3 import S3

MEDIA = ("folder", "s3", "http")
"""`minio-http` is a fourth: MinIO as a web server, which honours conditional writes and cannot list."""

Client = Connection | Child


class Repo:
    """A place for a repository that does not exist yet. Leaving its `with` block ends whatever it handed out."""

    def __init__(self, medium: str, folder: Path, s3: "S3 | None" = None) -> None:
        self._cleanup = contextlib.ExitStack()
        self.folder, self.work = folder, folder / "work.sqlite"
        self.location = self._root = str(folder / "served" / "repo")
        self._files = pyarrow.fs.LocalFileSystem()
        self.access: dict[str, object] = {}
        """Given to every call."""
        self.settings: dict[str, Any] = {}
        """DuckDB's, for every database and child."""
        self.stock_setup = "LOAD ducklake"
        if medium == "http":
            self.server = self._cleanup.enter_context(DavServer(folder / "served"))
            self.location = f"{self.server.url}/repo"
        elif medium != "folder":
            assert s3, "this repository has no S3 server"
            self.location = f"{s3.bucket() if medium == 's3' else s3.open_bucket()}/repo"
            self._files, self._root = s3.files(), "/".join(self.location.split("/")[-2:])
            if medium == "s3":
                self.access, self.stock_setup = {"s3": s3.option()}, s3.secret_sql()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def connect(self, **options: Any) -> Connection:
        return self._cleanup.enter_context(connect(**{**self.settings, **options}))

    def child(self, **options: Any) -> Child:
        child = Child(**{**self.settings, **options})
        self._cleanup.callback(child.kill)
        return child

    def stock(self, attach_sql: str) -> Connection:
        """A new database without lakefront, which has run `attach_sql`."""
        db = self.connect(lakefront=False)
        rows(db, f"{self.stock_setup}; {attach_sql}")
        return db

    def sql(self, function: str, *arguments: object, **options: object) -> str:
        named = [f'"{name}" => {literal(setting)}' for name, setting in {**self.access, **options}.items()]
        return f"CALL lakefront_{function}({', '.join([*map(literal, arguments), *named])})"

    def call(self, db: Client, function: str, *arguments: object, **options: object) -> list[Row]:
        """Runs `lakefront_repo_<function>` on this repository."""
        return rows(db, self.sql(f"repo_{function}", self.location, *arguments, **options))

    def checkout(self, db: Client, path: Path | None = None, **options: object) -> Row:
        if isinstance(db, Connection):
            self._cleanup.callback(close_quietly, db, str(options.get("name", "lake")))
        return rows(db, self.sql("checkout", self.location, path or self.work, **options))[0]

    def commit(self, db: Client, message: str = "change", lake: str = "lake", **options: object) -> Row:
        return rows(db, self.sql("commit", lake, message, **options))[0]

    def start(self, sql: str = "CREATE TABLE lake.t AS SELECT 1 AS id") -> Connection:
        """Makes the repository, with `sql` as its first version. Returns the database that has it checked out."""
        db = self.connect()
        self.call(db, "init")
        self.checkout(db)
        rows(db, sql)
        self.commit(db, "first")
        return db

    def published(self, db: Client, query: str, ref: str = "main") -> list[Row]:
        """What a client without lakefront gets from a version, attached as `published`."""
        [(_, attach_sql)] = self.call(db, "attach", "published", ref=ref)
        rows(db, "DETACH published")
        with self.stock(attach_sql) as reader:
            return rows(reader, query)

    # The repository's files, behind lakefront's back.

    def keys(self, prefix: str = "") -> list[str]:
        found = self._files.get_file_info(pyarrow.fs.FileSelector(self._root, recursive=True, allow_not_found=True))
        keys = (file.path.removeprefix(f"{self._root}/") for file in found if file.is_file)
        return sorted(key for key in keys if key.startswith(prefix) and ".lakefront-" not in key)

    def read(self, key: str) -> bytes:
        with self._files.open_input_stream(f"{self._root}/{key}") as file:
            return bytes(file.read())

    def json(self, key: str) -> Any:
        return json.loads(self.read(key))

    def write(self, key: str, content: bytes | dict[str, Any]) -> None:
        if isinstance(self._files, pyarrow.fs.LocalFileSystem):
            Path(self._root, key).parent.mkdir(parents=True, exist_ok=True)
        with self._files.open_output_stream(f"{self._root}/{key}") as file:
            file.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def delete(self, key: str) -> None:
        self._files.delete_file(f"{self._root}/{key}")

    def age(self, key: str, days: int = 30) -> None:
        """Makes a file on this machine look as if it was written long ago."""
        os.utime(Path(self._root, key), (time.time() - days * 86400,) * 2)

    def head(self, branch: str = "main") -> str:
        return self.read(f"refs/heads/{branch}").decode().strip()
