"""Python's values, from the JSON that the extension gives. `src/functions/python_values.rs` is the other side."""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable
from typing import Any

from lakefront._errors import Invalid

_EPOCH = datetime.datetime(1970, 1, 1)
_INFINITE_DAYS, _INFINITE_MICROS = 2**31 - 1, 2**63 - 1


def _timestamp(micros: int) -> datetime.datetime:
    if abs(micros) == _INFINITE_MICROS:
        return datetime.datetime.max if micros > 0 else datetime.datetime.min
    return _EPOCH + datetime.timedelta(microseconds=micros)


def _date(days: int) -> datetime.date:
    if abs(days) == _INFINITE_DAYS:
        return datetime.date.max if days > 0 else datetime.date.min
    return _EPOCH.date() + datetime.timedelta(days)


def _time(micros: int, offset: int | None = None) -> datetime.time:
    if micros >= 86_400_000_000:
        raise OverflowError
    zone = None if offset is None else datetime.timezone(datetime.timedelta(seconds=offset))
    return _timestamp(micros).time().replace(tzinfo=zone)


def _map(entries: list[dict[str, Any]]) -> object:
    """A dict, unless its keys are lists or structs."""
    try:
        return {entry["key"]: entry["value"] for entry in entries}
    except TypeError:
        return entries


_BY_TAG: dict[str, Callable[[Any], object]] = {
    "int": int,
    "float": float,
    "decimal": decimal.Decimal,
    "json": json.loads,
    "uuid": uuid.UUID,
    "bytes": bytes.fromhex,
    "date": _date,
    "time": _time,
    "timetz": lambda parts: _time(*parts),
    "timestamp": _timestamp,
    "timestamptz": lambda micros: _timestamp(micros).replace(tzinfo=datetime.UTC),
    "interval": lambda parts: datetime.timedelta(days=parts[0], microseconds=parts[1]),
    "map": _map,
}


def from_object(members: dict[str, Any]) -> object:
    if "\0" not in members:
        return members
    tag, content = members["\0"]
    try:
        return _BY_TAG[tag](content)
    except (OverflowError, ValueError):
        raise Invalid(f"Python cannot hold the {tag} of one of these rows: read it by SQL") from None
