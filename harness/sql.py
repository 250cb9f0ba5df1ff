"""Running SQL and reading its result, on a connection or in a child process."""

from collections.abc import Mapping
from typing import Any

from harness.child import Child
from harness.engine import Connection

Row = tuple[Any, ...]


def rows(db: Connection | Child, sql: str, *parameters: object) -> list[Row]:
    """Every row of the last statement in `sql`."""
    if isinstance(db, Child):
        return db.call(rows, sql, *parameters)
    return db.execute(sql, parameters).fetchall()


def value(db: Connection | Child, sql: str, *parameters: object) -> Any:
    """The first column of the only row."""
    [row] = rows(db, sql, *parameters)
    return row[0]


def status(db: Connection | Child, name: str = "lake") -> Mapping[str, Any]:
    """A lake's row of `lakefront_status()`, by column."""
    row: Mapping[str, Any] = value(db, "SELECT s FROM lakefront_status() s WHERE name = ?", name)
    return row
