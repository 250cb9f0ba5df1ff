"""Finding the extensions' files, and loading them."""

import functools
import importlib.util
import os
from pathlib import Path

import duckdb

from lakefront._errors import Invalid

_STOCK = ("ducklake", "sqlite_scanner", "postgres_scanner", "httpfs")


@functools.cache
def ours() -> Path:
    """The variable lets the package run from a checkout."""
    return Path(os.environ.get("LAKEFRONT_EXTENSION", Path(__file__).with_name("lakefront.duckdb_extension"))).resolve()


def files() -> list[Path]:
    """The stock extensions that the extra `offline` has brought, and then ours. DuckDB downloads any other."""
    stock = [
        Path(folder, "extensions", f"v{duckdb.__version__}", f"{name}.duckdb_extension")
        for name in _STOCK
        if (package := importlib.util.find_spec(f"duckdb_extension_{name}"))
        for folder in package.submodule_search_locations or ()
    ]
    return [*filter(Path.exists, stock), ours()]


def load(connection: duckdb.DuckDBPyConnection) -> None:
    """Loads lakefront into a connection of yours, for use from SQL.

    Make the connection with `duckdb.connect(config={"allow_unsigned_extensions": True})`.
    """
    try:
        if connection.execute("SELECT current_setting('allow_unsigned_extensions')").fetchone() != (True,):
            raise Invalid('lakefront is unsigned: use duckdb.connect(config={"allow_unsigned_extensions": True})')
        for file in files():
            connection.load_extension(str(file))
    except duckdb.Error as error:
        raise Invalid(f"cannot load lakefront: {error}") from error
