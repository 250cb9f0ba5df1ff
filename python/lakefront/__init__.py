"""Durable writes to a DuckLake in under a millisecond.

with lakefront.connect("shop.ducklake") as lake:
    lake.db.execute("CREATE TABLE lake.orders (id BIGINT, status VARCHAR)")
    lake.set_key("orders", ["id"])
    lake.upsert("orders", {"id": 1, "status": "placed"})
    print(lake.db.sql("FROM lake_live.orders"))
"""

from lakefront._errors import ConditionFailed, Conflict, Corrupt, Error, Internal, Invalid, Unavailable, UnknownOutcome
from lakefront._extension import load
from lakefront._lake import Flushed, Lake, Serving, WriteOptions, Written, connect
from lakefront._rows import Rows

__all__ = [
    "ConditionFailed",
    "Conflict",
    "Corrupt",
    "Error",
    "Flushed",
    "Internal",
    "Invalid",
    "Lake",
    "Rows",
    "Serving",
    "Unavailable",
    "UnknownOutcome",
    "WriteOptions",
    "Written",
    "connect",
    "load",
]
