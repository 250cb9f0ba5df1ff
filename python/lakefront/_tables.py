"""Tables of Arrow, Polars, pandas and DuckDB, made fit to be read."""

import re
import sys
from typing import Any, Protocol

import duckdb

from lakefront._errors import Invalid

# DuckDB leaves out an offset, or gives raw bytes, when it hands these to Arrow.
_ALTERED_BY_ARROW = re.compile(r"\b(TIME WITH TIME ZONE|BIT|UHUGEINT|BIGNUM)\b")
# Python's own types lack infinity, nanoseconds and months.
_ALTERED_BY_PYTHON = re.compile(r"\b(DATE|TIME|TIME_NS|TIMESTAMP\w*|INTERVAL)\b")


class ArrowTable(Protocol):
    """A table of Arrow, Polars, pandas or DuckDB, or anything else that offers Arrow's stream interface."""

    def __arrow_c_stream__(self) -> object: ...


def is_table(rows: object) -> bool:
    return hasattr(rows, "__arrow_c_stream__")


def is_from(library: str, table: object, name: str = "DataFrame") -> bool:
    """Whether it is of that class of a library, which is slow to import and may be missing."""
    return isinstance(table, getattr(sys.modules.get(library), name, ()))


def readable(table: Any) -> Any:
    """The same rows, as Arrow data that keeps their values and that the extension can import."""
    if isinstance(table, duckdb.DuckDBPyRelation):
        return _as_text(table, _ALTERED_BY_ARROW)
    if is_from("polars", table):
        # Polars exports its type Null with a buffer that Arrow does not allow. NULL text is cast to any type too.
        return table.cast({name: _text_for_null(dtype) for name, dtype in table.schema.items()})
    is_arrow = is_from("pyarrow", table, "Table") or is_from("pyarrow", table, "RecordBatch")
    if is_arrow and any(str(column).count("struct<") > 1 for column in table.schema.types):
        # The import fails on a slice of a struct in a struct. This makes a copy, which is no slice.
        return table.take(sys.modules["pyarrow"].array(range(len(table)), "int64"))
    return table


def from_pandas(db: duckdb.DuckDBPyConnection, frame: Any) -> duckdb.DuckDBPyRelation:
    """pandas's own export needs pyarrow, and makes a column of the index."""
    # DuckDB would choose the type of a column of objects by a sample, and round the others to it.
    db.execute(f"SET SESSION pandas_analyze_sample = {2**62}")
    return db.from_df(frame)


def to_dicts(table: Any) -> list[dict[str, Any]]:
    try:
        with duckdb.connect() as db:
            if is_from("pandas", table):
                table = from_pandas(db, table)
            elif not isinstance(table, duckdb.DuckDBPyRelation):
                table = db.from_arrow(readable(table).__arrow_c_stream__())
            return [
                dict(zip(table.columns, row, strict=True)) for row in _as_text(table, _ALTERED_BY_PYTHON).fetchall()
            ]
    except duckdb.Error as error:
        raise Invalid(f"the table cannot be read: {error}") from error


def _as_text(relation: duckdb.DuckDBPyRelation, types: re.Pattern[str]) -> duckdb.DuckDBPyRelation:
    """With the columns that hold one of these types as text, which is cast back."""
    casts = ["::VARCHAR" if types.search(str(one)) else "" for one in relation.types]
    names = [name.replace('"', '""') for name in relation.columns]
    cells = (f'"{name}"{cast} AS "{name}"' for name, cast in zip(names, casts, strict=True))
    return relation.project(", ".join(cells)) if any(casts) else relation


def _text_for_null(dtype: Any) -> Any:
    polars = sys.modules["polars"]
    match dtype:
        case polars.Null():
            return polars.String
        case polars.List():
            return polars.List(_text_for_null(dtype.inner))
        case polars.Array():
            return polars.Array(_text_for_null(dtype.inner), dtype.size)
        case polars.Struct():
            return polars.Struct({field.name: _text_for_null(field.dtype) for field in dtype.fields})
    return dtype
