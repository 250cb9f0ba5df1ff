"""One writer and two followers, each a process of its own, on a throwaway Postgres. Run it with `make followers`.

The first follower serves point reads from a replica. The second is a job that gets every write through a consumer.
"""

import multiprocessing
import random
import tempfile
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path

from harness import Connection, connect, value
from harness.postgres import Postgres

ORDERS = 200
STATUSES = ("placed", "packed", "delivered")
PATIENCE = 60


def open_lake(catalog: str, folder: Path, *, flusher: bool) -> Connection:
    db = connect()
    db.execute(
        "CALL lakefront_open('lake', catalog => ?, data_path => ?, flusher => ?)",
        [catalog, str(folder / "data"), flusher],
    )
    return db


def serve(catalog: str, folder: Path, ready: Barrier) -> None:
    db = open_lake(catalog, folder, flusher=False)
    db.execute("CALL lakefront_replicate('lake', 'near', path => ?)", [str(folder / "near.duckdb")])
    ready.wait(PATIENCE)
    deadline = time.monotonic() + PATIENCE
    while (delivered := value(db, "SELECT count(*) FROM near.orders WHERE status = 'delivered'")) < ORDERS:
        if time.monotonic() > deadline:
            raise SystemExit(f"server:  only {delivered} deliveries have arrived")
        print(f"server:  {delivered} delivered, and order 7 is {db.sql('FROM near.orders WHERE id = 7').fetchone()}")
        time.sleep(0.5)
    print(f"server:  the replica shows all {delivered} orders as delivered")
    db.execute("CALL lakefront_close('lake')")


def bill(catalog: str, folder: Path, ready: Barrier) -> None:
    db = open_lake(catalog, folder, flusher=False)
    db.execute("CALL lakefront_subscribe('lake', 'billing', 'orders', source => 'wal')")
    ready.wait(PATIENCE)
    # A write may come twice, after a crash between the work and its acknowledgement. A set makes that harmless.
    billed: set[int] = set()
    while len(billed) < ORDERS:
        poll = "SELECT lsn, id, status FROM lakefront_poll('lake', 'billing', wait => '1 minute', max_rows => 500)"
        writes = db.execute(poll).fetchall()
        if not writes:
            raise SystemExit("billing: the writer has fallen silent")
        billed.update(order for _, order, status in writes if status == "delivered")
        db.execute("CALL lakefront_ack('lake', 'billing', ?)", [writes[-1][0]])
    print(f"billing: billed {len(billed)} orders")
    db.execute("CALL lakefront_close('lake')")


def write(db: Connection) -> None:
    for status in STATUSES:
        for order in random.sample(range(ORDERS), ORDERS):
            db.execute("CALL lakefront_upsert('lake', 'orders', ?)", [{"id": order, "status": status}])
            time.sleep(0.003)
        print(f"writer:  all {ORDERS} orders are {status}")


def main() -> None:
    with Postgres() as server, tempfile.TemporaryDirectory() as temporary:
        server.create_database("shop")
        catalog, folder = f"postgres:{server.dsn('shop')}", Path(temporary)
        db = open_lake(catalog, folder, flusher=True)
        db.execute("CREATE TABLE lake.orders (id BIGINT, status VARCHAR)")
        db.execute("CALL lakefront_set_key('lake', 'orders', ['id'])")

        processes = multiprocessing.get_context("spawn")
        ready = processes.Barrier(3)
        followers = [processes.Process(target=job, args=(catalog, folder, ready)) for job in (serve, bill)]
        for follower in followers:
            follower.start()
        ready.wait(PATIENCE)
        write(db)
        for follower in followers:
            follower.join()
        db.execute("CALL lakefront_close('lake')")
    if any(follower.exitcode for follower in followers):
        raise SystemExit("A follower failed.")


if __name__ == "__main__":
    main()
