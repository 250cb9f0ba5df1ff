"""Python's values as the extension reads them: JSON, in which a string is cast to its column's type."""

import datetime
import decimal
import enum
import json
import math
import os
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

from lakefront._errors import Invalid
from lakefront._tables import ArrowTable, is_table, to_dicts

Rows: TypeAlias = Mapping[str, Any] | Iterable[Mapping[str, Any]] | str | bytes | ArrowTable
"""A dict, dicts, JSON or JSON Lines, or a table."""

# As DuckDB spells a BLOB.
_BYTES = [chr(byte) if 32 <= byte < 127 and byte not in b"\\'\"" else f"\\x{byte:02X}" for byte in range(256)]


def to_json(thing: object) -> bytes:
    """Text and bytes are JSON already."""
    try:
        if isinstance(thing, str):
            return thing.encode()
        if isinstance(thing, bytes | bytearray | memoryview):
            return bytes(thing)
        if not isinstance(thing, dict | list):
            thing = _plain(thing)
        try:
            return _encode(thing).encode()
        except (TypeError, ValueError):
            # The encoder does not ask about a NaN or a key. Few rows have such a one, and the walk is slow.
            return _encode(_walk(thing)).encode()
    except UnicodeEncodeError as error:
        raise Invalid(f"a text is not Unicode: {error}") from None
    except (ValueError, OverflowError) as error:
        raise Invalid(f"a value cannot be written: {error}") from None
    except RecursionError:
        raise Invalid("a value is nested too deep, or holds itself") from None


def _plain(value: Any) -> object:
    """What stands in JSON for a value that has no place there."""
    match value:
        case _ if value is None or type(value).__name__ in ("NaTType", "NAType"):
            return None
        case datetime.datetime() if value.utcoffset() is not None:
            return value.astimezone(datetime.UTC).isoformat().replace("+00:00", "Z")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
        case decimal.Decimal() | uuid.UUID() | os.PathLike():
            return str(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value).decode("latin-1").translate(_BYTES)
        case enum.Enum():
            return value.value
        case Mapping():
            return dict(value)
        case _ if type(value).__module__ == "numpy":
            return _from_numpy(value)
        case _ if is_table(value):
            return to_dicts(value)
        case Iterable():
            return list(value)
    raise Invalid(f"lakefront cannot write a {type(value).__name__}: rows are dicts of plain values, JSON, or a table")


def _plain_if_lasting(value: object) -> object:
    """What can be read only once is left to the walk, which would otherwise find it empty."""
    if is_table(value) or (isinstance(value, Iterable) and not isinstance(value, Collection)):
        raise TypeError
    return _plain(value)


def _from_numpy(value: Any) -> object:
    """`tolist` would turn a time in nanoseconds into a bare number."""
    if value.dtype.kind in "mM" and value.ndim:
        return list(value)
    if value.dtype.kind == "M":
        return None if value != value else str(value)
    return (value.astype("timedelta64[us]") if value.dtype.kind == "m" else value).tolist()


def _walk(value: object) -> object:
    match value:
        case float() if not math.isfinite(value):
            return str(float(value))
        case None | str() | int() | float():
            return value
        case dict():
            return {_key(key): _walk(item) for key, item in value.items()}
        case list():
            return [_walk(item) for item in value]
    return _walk(_plain(value))


def _key(key: object) -> object:
    if isinstance(plain := _walk(key), list | dict) or plain is None:
        raise Invalid(f"the key of a dict cannot be a {type(key).__name__}")
    return plain


_encode = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"), default=_plain_if_lasting
).encode
