"""One large keyed table three times: in a lakefront lake, in a stock one and in Postgres itself."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import lakefront
from bench.events import COLUMNS, PLAIN_TABLE, attach_stock, generated
from bench.run import Bench
from harness import Lake, rows
from harness.package import open_lake


@dataclass
class Tables:
    size: int
    ours: Lake
    stock: Lake
    plain: Lake
    lake: lakefront.Lake
    """It is the flusher, and its `db` has the stock lake too."""


@contextlib.contextmanager
def keyed_tables(bench: Bench) -> Iterator[Tables]:
    """Amounts are whole numbers, so that their sums are exact."""
    size = bench.size(10_000_000, 100_000)
    ours, stock, plain = bench.lake(), bench.lake(), bench.lake()
    fill = f"INSERT INTO events SELECT i, 'placed', i % 10000 FROM generate_series(0, {size - 1}) i"
    for step in (PLAIN_TABLE, fill, "ALTER TABLE events ADD PRIMARY KEY (id)", "VACUUM ANALYZE events", "CHECKPOINT"):
        plain.server.sql(step, plain.database)
    # The package turns the file cache off, which would slow the lake's own reads.
    with open_lake(ours, {"enable_external_file_cache": True}) as lake:
        whole = f"SELECT * REPLACE (round(amount * 100) AS amount) FROM ({generated(0, size)})"
        rows(lake.db, f"CREATE TABLE lake.events {COLUMNS}; INSERT INTO lake.events {whole}")
        lake.set_key("events", ["id"])
        attach_stock(lake.db, stock)
        rows(lake.db, f"INSERT INTO stock.events {whole}")
        yield Tables(size, ours, stock, plain, lake)
