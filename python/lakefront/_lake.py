"""An open lake."""

import decimal
import functools
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack

import duckdb

from lakefront import _direct
from lakefront._errors import Invalid, Unavailable
from lakefront._extension import load
from lakefront._rows import Rows, to_json
from lakefront._tables import from_pandas, is_from, is_table, readable

# docs/python.md gives the reason for each.
_LASTING = {
    "allow_unsigned_extensions": True,
    "disable_database_invalidation": True,
    "enable_external_file_cache": False,
}
# DuckDB does not know these until it runs.
_SET_LATE = ("timezone", "calendar")


class WriteOptions(TypedDict, total=False):
    """The options of a write, which are those of SQL."""

    producer: str | None
    """With `sequence`, makes a write safe to repeat."""
    sequence: int | None
    """One at or below the producer's last is not applied, and gives `duplicate`."""
    first_sequence: int | None
    """For rows that cover a range of sequences."""
    idempotency_key: str | None
    """Makes a write safe to repeat: a later one with this key is not applied, and gives `duplicate`."""
    at_least: int | float | decimal.Decimal | None
    """For `add` and `write`: a sum below this raises `ConditionFailed`."""
    evolve: bool | None
    """Creates a missing table, adds missing columns and fields, and widens numbers."""
    key: Sequence[str] | None
    """With `evolve`: the key of the table."""
    on_error: Literal["refuse", "dead_letter"] | None
    """With `dead_letter`, the good rows are stored and each bad one becomes a dead letter."""
    format: Literal["debezium"] | None
    """For `apply`: the rows are Debezium's events."""
    ignore_unknown: bool | None
    """Skips fields that are no column."""
    set_nulls: bool | None
    """Has no effect on dicts and JSON. With False, `update` refuses a table that holds a NULL."""
    op_column: str | None
    """For `apply` and `write`: the field to read instead of `op`."""


class _Written(NamedTuple):
    lsn: int | None
    """Its place in the log. None if it left no row to write, or went straight to the lake."""
    row_count: int
    """The rows that were sent, whether or not they matched any."""
    duplicate: bool
    """Whether it had been sent before, so that nothing was written now."""


class Written(_Written):
    """A write that is durable. It unpacks as `lsn, row_count, duplicate`."""

    rejected = 0
    """The bad rows that `on_error="dead_letter"` has stored as dead letters. They are not in `row_count`."""


def _written(row: list[Any]) -> Written:
    written = Written(row[0], row[1], row[2])
    if row[3]:
        written.rejected = row[3]
    return written


class Flushed(NamedTuple):
    """How far the lake has come."""

    flushed_lsn: int | None
    row_count: int
    snapshot_id: int | None


class Serving(NamedTuple):
    """Where writes are taken over HTTP, and the token that they need."""

    url: str
    token: str


def connect(
    catalog: str | os.PathLike[str], *, name: str = "lake", config: Mapping[str, Any] | None = None, **options: Any
) -> "Lake":
    """Opens a lake, creating it if need be, in a new DuckDB database that is set up to run for long.

    Args:
        catalog: `"shop.ducklake"` for one process, `"sqlite:shop.sqlite"` for one machine, or `"postgres:dbname=shop"`.
        name: What SQL calls the lake. Its live views are in `<name>_live`.
        config: DuckDB's settings.
        options: Those of `lakefront_open`, such as `data_path`. A duration is a `timedelta`, or like `"5 seconds"`.
    """
    settings = {**_LASTING, **{setting.lower(): value for setting, value in (config or {}).items()}}
    late = {setting: settings.pop(setting) for setting in _SET_LATE if setting in settings}
    is_locked = settings.pop("lock_configuration", False)
    try:
        db = duckdb.connect(config={setting: str(value) for setting, value in settings.items()})
        try:
            load(db)
            for setting, value in late.items():
                db.execute(f"SET GLOBAL {setting} = ?", [value])
            lake = Lake(db, name, {"catalog": catalog, **options})
            db.execute("SET GLOBAL lock_configuration = ?", [is_locked])
            return lake
        except BaseException:
            db.close()
            raise
    except duckdb.Error as error:
        raise Invalid(f"config: {error}") from error


class Lake:
    """What `connect` returns. Threads may share it, and leaving its `with` block closes it.

    Each write commits by itself, whole or not at all. It is durable when it returns, and shows in `lake_live` at once.
    """

    db: duckdb.DuckDBPyConnection
    """An ordinary connection, for DDL and queries. Give each thread a `db.cursor()` of its own."""
    name: str

    def __init__(self, db: duckdb.DuckDBPyConnection, name: str, options: Mapping[str, Any]) -> None:
        self.db, self.name, self._is_closed = db, name, False
        [(self._database,)] = db.execute("SELECT __lakefront_database()").fetchall()
        self._call("open", {"name": name, **options})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def set_key(self, table: str, columns: Sequence[str], *, order_by: str | None = None) -> None:
        """Declares or replaces the key. A write whose `order_by` is below the stored row's is then passed over."""
        self._call("set_key", {"lake": self.name, "table": table, "columns": columns, "order_by": order_by})

    def drop_key(self, table: str) -> None:
        """Removes the key, so that the table takes inserts and nothing else."""
        self._call("drop_key", {"lake": self.name, "table": table})

    def get(self, table: str, keys: Rows, *, ignore_unknown: bool | None = None) -> list[dict[str, Any]]:
        """The rows that have these keys, in their order, with every write that has returned in any process."""
        return self._send("get", table, keys, {"ignore_unknown": True} if ignore_unknown else {})

    def insert(self, table: str, rows: Rows, **options: Unpack[WriteOptions]) -> Written:
        """Appends to a table without a key. A column that a row leaves out takes its default."""
        return self._write("insert", table, rows, options)

    def upsert(self, table: str, rows: Rows, **options: Unpack[WriteOptions]) -> Written:
        """Replaces or adds whole rows by key. The last one for a key wins."""
        return self._write("upsert", table, rows, options)

    def update(self, table: str, rows: Rows, **options: Unpack[WriteOptions]) -> Written:
        """Sets the columns that each row names, in the row that has its key, if there is one."""
        return self._write("update", table, rows, options)

    def delete(self, table: str, rows: Rows, **options: Unpack[WriteOptions]) -> Written:
        """Removes rows by key."""
        return self._write("delete", table, rows, options)

    def apply(self, table: str, rows: Rows, **options: Unpack[WriteOptions]) -> Written:
        """Applies rows in order, each by its field `op`: the name of a write, `patch`, or `c`, `r`, `u` or `d`."""
        return self._write("apply", table, rows, options)

    def truncate(self, table: str, **options: Unpack[WriteOptions]) -> Written:
        """Empties a table, at its place among the writes."""
        return self._write("truncate", table, b"", options)

    def add(self, table: str, rows: Rows, **options: Unpack[WriteOptions]) -> Written:
        """Adds each named number to its cell. NULL counts as 0, and a missing row starts from its defaults."""
        return self._write("add", table, rows, options)

    def write(
        self, steps: Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | bytes, **options: Unpack[WriteOptions]
    ) -> Written:
        """Makes several writes as one: `{"orders": {"upsert": [...]}}`, or `[{"table": "orders", "upsert": [...]}]`.

        A step `expect` or `expect_absent` that does not hold raises `ConditionFailed`, and nothing is written.
        """
        return _written(self._call("write", {**options, "lake": self.name}, to_json(steps)))

    def flush(self) -> Flushed:
        """Returns once all earlier writes are in the lake. That also happens by itself, every few seconds."""
        return Flushed(*self._call("flush", {"lake": self.name}))

    def mirror(self, name: str, source: str, *, tables: Sequence[str] | None = None, follow: bool = True) -> None:
        """Copies tables of a Postgres database, and returns once the lake has all that was committed there before.

        With `follow`, later changes keep arriving until the lake is closed. `lakefront_mirrors` shows how it stands.
        """
        self._check_open()
        arguments = {"lake": self.name, "name": name, "source": source, "tables": tables, "follow": follow}
        request, outcome = self._request("mirror", arguments), Future[object]()

        def call() -> None:
            try:
                outcome.set_result(_direct.call(request))
            except Exception as error:
                outcome.set_exception(error)

        # A copy may take hours, and only a wait in Python hears Ctrl-C.
        threading.Thread(target=call, daemon=True).start()
        outcome.result()

    def drop_mirror(self, name: str, source: str) -> None:
        """Ends a mirror, and drops its slot and publications in the source. The lake keeps the tables."""
        self._call("drop_mirror", {"lake": self.name, "name": name, "source": source})

    def serve(
        self,
        listen: str = "127.0.0.1:8470",
        *,
        token: str | None = None,
        tls_cert: str | os.PathLike[str] | None = None,
        tls_key: str | os.PathLike[str] | None = None,
        insecure: bool = False,
    ) -> Serving:
        """Starts to take writes over HTTP, and returns at once. Without a token, a random one is made.

        An address that is not loopback needs the two PEM files, or `insecure` behind a proxy that has TLS.
        """
        options = {"listen": listen, "token": token, "tls_cert": tls_cert, "tls_key": tls_key, "insecure": insecure}
        return Serving(*self._call("serve", {"lake": self.name, **options}))

    def stop_serving(self) -> None:
        """Finishes the requests under way, and stops listening."""
        self._call("stop_serving", {"lake": self.name})

    def close(self) -> None:
        """Stops serving, flushes, and closes the lake and `db`. What cannot be flushed waits for the next open."""
        if not self._is_closed:
            self._is_closed = True
            try:
                _direct.call(self._request("close", {"name": self.name}))
            finally:
                self.db.close()

    def _write(self, verb: str, table: str, rows: Rows, options: WriteOptions) -> Written:
        return _written(self._send(verb, table, rows, options)[0])

    def _send(self, verb: str, table: str, rows: Rows, options: WriteOptions) -> list[Any]:
        self._check_open()
        if options or not isinstance(table, str):
            request = self._request(verb, {**options, "lake": self.name, "table": table})
        else:
            request = _plain_write(self._database, self.name, verb, table)
        if not is_table(rows):
            return _direct.call(request, to_json(rows))
        try:
            if not is_from("pandas", rows):
                return _direct.call(request, readable(rows))
            with self.db.cursor() as cursor:
                return _direct.call(request, readable(from_pandas(cursor, rows)))
        except duckdb.Error as error:
            raise Invalid(f"the table cannot be read: {error}") from error

    def _call(self, function: str, arguments: Mapping[str, Any], rows: bytes = b"") -> list[Any]:
        self._check_open()
        [row] = _direct.call(self._request(function, arguments), rows)
        return list(row)

    def _request(self, function: str, arguments: Mapping[str, Any]) -> bytes:
        return _request(self._database, function, arguments)

    def _check_open(self) -> None:
        if self._is_closed:
            raise Unavailable(f"lake '{self.name}' is closed: connect again")


def _request(database: int, function: str, arguments: Mapping[str, Any]) -> bytes:
    return to_json({"database": database, "function": function, "arguments": arguments})


@functools.lru_cache(maxsize=1024)
def _plain_write(database: int, lake: str, verb: str, table: str) -> bytes:
    """The request for a write or a read without options."""
    return _request(database, verb, {"lake": lake, "table": table})
