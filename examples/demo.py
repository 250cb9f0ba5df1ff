"""Streams order events into an embedded lake, and sets the rate beside stock DuckLake's. Run it with `make demo`."""

import json
import os
import random
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Connection, connect, literal

FOLDER = Path("build/demo")
ORDERS = 1_000
STOCK_EVENTS = 150
STATUSES = ("placed", "packed", "en route", "delivered")
CITIES = ("Lisbon", "Nairobi", "Osaka", "Quito", "Tallinn")

CREATE = "CREATE TABLE lake.orders (id BIGINT, city VARCHAR, status VARCHAR, cents INTEGER)"
UPSERT = "CALL lakefront_upsert('lake', 'orders', $1)"
SERVE = "CALL lakefront_serve('lake', listen => '127.0.0.1:0')"
MERGE = """MERGE INTO lake.orders USING (SELECT unnest($1)) AS event USING (id)
           WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"""
SUMMARY = "SELECT status, count(*) AS orders, sum(cents) // 100 AS total FROM {} GROUP BY ALL ORDER BY orders"

Event = dict[str, int | str]


def order_events() -> Iterator[Event]:
    """Each order goes through the statuses in turn, a hundred orders behind the last. The newest are under way."""
    chance = random.Random(1)
    orders = [(chance.choice(CITIES), chance.randrange(500, 20_000)) for _ in range(ORDERS)]
    for newest in range(ORDERS):
        for step, status in enumerate(STATUSES):
            if (order := newest - 100 * step) >= 0:
                city, cents = orders[order]
                yield {"id": order, "city": city, "status": status, "cents": cents}


def stream(db: Connection, statement: str, events: list[Event]) -> float:
    """Commits each event by itself, and returns how many went in a second."""
    start = time.perf_counter()
    for event in events:
        db.execute(statement, [event]).fetchall()
    return len(events) / (time.perf_counter() - start)


def show(db: Connection, sql: str) -> None:
    print(f"D {sql};")
    if (result := db.sql(sql)) is not None:
        result.show(max_width=120)


def post_with_curl(db: Connection, event: Event) -> None:
    print(f"D {SERVE};")
    [(url, token)] = db.execute(SERVE).fetchall()
    command = ["curl", "-sSf", f"{url}/v1/tables/orders/upsert", "--oauth2-bearer", token, "-d", json.dumps(event)]
    print(f"$ {shlex.join(command)}")
    print(subprocess.check_output(command, env=os.environ | {"no_proxy": "*"}, text=True), end="")


def write_with_lakefront(catalog: Path, events: list[Event]) -> float:
    with connect() as db:
        print("1. Open a lake, and declare a key. The flusher is slowed down, to show rows that are still pending.\n")
        show(db, f"CALL lakefront_open('lake', catalog => {literal(catalog)}, flush_interval => '1 hour')")
        show(db, CREATE)
        show(db, "CALL lakefront_set_key('lake', 'orders', ['id'])")

        print(f"\n2. Send {len(events):,} events, one call each. Each is durable when its call returns.\n")
        print(f"D {UPSERT.replace('$1', literal(events[0]))};")
        rate = stream(db, UPSERT, events)

        print("\n   Any program can write over HTTP. The last event comes again, by curl.\n")
        post_with_curl(db, events[-1])

        print("\n3. The live view has them at once. The lake itself has none yet.\n")
        show(db, SUMMARY.format("lake_live.orders"))
        show(db, "SELECT count(*) FROM lake.orders")

        print("4. A flush folds them by key, and commits them as one snapshot.\n")
        show(db, "CALL lakefront_flush('lake')")
        show(db, "SELECT parse_filename(data_file) AS file FROM ducklake_list_files('lake', 'orders')")
        db.execute("CALL lakefront_close('lake')")
    return rate


def write_with_stock(catalog: Path, events: list[Event]) -> float:
    with connect(lakefront=False) as db:
        db.execute(f"ATTACH {literal(f'ducklake:{catalog}')} AS lake; {CREATE}")
        return stream(db, MERGE, events)


def read_with_stock(catalog: Path, events: list[Event]) -> None:
    expected = sorted({event["id"]: tuple(event.values()) for event in events}.values())
    with connect(lakefront=False) as db:
        show(db, f"ATTACH {literal(f'ducklake:{catalog}')} AS lake")
        show(db, SUMMARY.format("lake.orders"))
        found = db.sql("FROM lake.orders ORDER BY id").fetchall()
    if found != expected:
        raise SystemExit(
            f"Stock DuckDB read {len(found):,} orders, which are not the {len(expected):,} that were sent."
        )
    print(f"Stock DuckDB read all {len(found):,} orders, each as its last event left it.")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    events = list(order_events())
    ours = write_with_lakefront(FOLDER / "orders.ducklake", events)

    print(f"5. Send the first {STOCK_EVENTS} events to a stock DuckLake, one MERGE each.\n")
    stock = write_with_stock(FOLDER / "stock.ducklake", events[:STOCK_EVENTS])
    print(f"   stock DuckLake {stock:7,.0f} events a second")
    print(f"   lakefront      {ours:7,.0f} events a second, {ours / stock:.0f} times as many\n")

    print("6. Read lakefront's lake with stock DuckDB, without lakefront.\n")
    read_with_stock(FOLDER / "orders.ducklake", events)


if __name__ == "__main__":
    main()
