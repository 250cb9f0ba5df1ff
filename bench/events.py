"""The table that the topics write to, in a lakefront lake named `lake` and in a stock one named `stock`."""

import itertools
import time
from collections.abc import Callable

from harness import Child, Connection, Lake, rows, value

COLUMNS = "(id BIGINT, status VARCHAR, amount DOUBLE)"
PLAIN_TABLE = "CREATE TABLE events (id BIGINT, status TEXT, amount DOUBLE PRECISION)"
"""The same in Postgres itself."""
SET_KEY = "CALL lakefront_set_key('lake', 'events', ['id'])"
NO_FLUSH = {"flush_interval": "1 hour", "flush_rows": 10**9}
ONE_THREAD = "SET threads = 1"
"""For a process that only writes. While another thread of DuckDB runs a call, the caller's spins."""

# Inlining is on, as by default. With the default ten retries, rival writers fail. Of the waits that were tried with
# eight writers (0 to 300 ms, level or growing), this one gave the most commits a second.
STOCK_SETTINGS = """SET SESSION ducklake_max_retry_count = 100000; SET SESSION ducklake_retry_wait_ms = 300;
                    SET SESSION ducklake_retry_backoff = 1"""


def generated(start: int, end: int) -> str:
    """A query for the rows with those ids."""
    return f"""SELECT i AS id, ['placed', 'packed', 'en route'][i % 3 + 1] AS status, (hash(i) % 10000) / 100 AS amount
               FROM range({start}, {end}) t(i)"""


def attach_stock(db: Connection | Child, place: Lake) -> None:
    rows(db, f"{place.attach_sql('stock')}; {STOCK_SETTINGS}; CREATE TABLE IF NOT EXISTS stock.events {COLUMNS}")


def open_both(ours: Lake, stock: Lake, **options: object) -> Connection:
    """One client for both sides."""
    db = ours.open("lake", **options)
    rows(db, f"CREATE TABLE lake.events {COLUMNS}")
    attach_stock(db, stock)
    return db


class Inserter:
    """A call that commits `size` new rows to one side, and counts them. Its values are in the SQL text."""

    form, commits = "text", 1

    def __init__(self, db: Connection, side: str, size: int = 1, first_id: int = 0) -> None:
        self.db, self.size = db, size
        self.sent = 0
        self._ids = itertools.count(first_id)
        if side == "stock":
            self._row, self._statement = "(%d, 'placed', 9.5e0)", "INSERT INTO stock.events VALUES %s"
        else:
            self._row = "{id: %d, status: 'placed', amount: 9.5e0}"
            self._statement = f"CALL lakefront_insert('lake', 'events', {'%s' if size == 1 else '[%s]'})"

    def __call__(self) -> None:
        values = ", ".join([self._row % next(self._ids) for _ in range(self.size)])
        self.db.execute(self._statement % values).fetchall()
        self.sent += self.size


class PreparedInserter(Inserter):
    """Makes several such commits with one prepared statement. Python keeps one only within `executemany`."""

    form, commits = "prepared", 50

    def __init__(self, db: Connection, side: str, size: int = 1, first_id: int = 0) -> None:
        super().__init__(db, side, size, first_id)
        self._is_stock = side == "stock"
        stock = f"INSERT INTO stock.events VALUES {', '.join(['(?, ?, ?)'] * size)}"
        self._statement = stock if self._is_stock else prepared_write("insert")
        # Fewer, so that a turn among rival writers ends in time. DuckDB binds each of stock's anew in any case.
        self.commits = 5 if self._is_stock else self.commits

    def __call__(self) -> None:
        self.db.executemany(self._statement, [self._parameters() for _ in range(self.commits)]).fetchall()
        self.sent += self.size * self.commits

    def _parameters(self) -> list[object]:
        ids = list(itertools.islice(self._ids, self.size))
        if self._is_stock:
            return [cell for number in ids for cell in (number, "placed", 9.5)]
        return ["\n".join([message(number, "placed") for number in ids])]


FORMS = (Inserter, PreparedInserter)


def prepared_write(operation: str) -> str:
    return f"SELECT lakefront_{operation}('lake', 'events', ?::VARCHAR)"


def message(number: int, status: str) -> str:
    return f'{{"id": {number}, "status": "{status}", "amount": 9.5}}'


def query(db: Connection, sql: str, ids: Callable[[], int] | None = None) -> Callable[[], object]:
    """A call that runs `sql`, with the next id in place of `%d`."""
    return lambda: db.execute(sql % ids() if ids else sql).fetchall()


def scattered(count: int) -> Callable[[], int]:
    """Ids below `count`, far apart and, for `count` calls, all different."""
    steps = itertools.count(1)
    return lambda: next(steps) * 2_654_435_761 % count


def check_rows(db: Connection | Child, side: str, expected: int) -> None:
    """A figure counts only if every row arrived, once."""
    if side == "lake":
        rows(db, "CALL lakefront_flush('lake')")
    found = value(db, f"SELECT [count(*), count(DISTINCT id)] FROM {side}.events")
    assert found == [expected, expected], f"{side} was sent {expected} rows, and has {found[0]} with {found[1]} ids"


def insert_until(
    db: Connection, side: str, size: int, first_id: int, start: float, end: float, form: type[Inserter] = Inserter
) -> tuple[list[float], int]:
    """Inserts between two times of the monotonic clock, which processes share.

    Returns the calls' boundaries, and the number of rows.
    """
    insert = form(db, side, size, first_id)
    time.sleep(max(0, start - time.monotonic()))
    times = [time.monotonic()]
    while times[-1] < end:
        insert()
        times.append(time.monotonic())
    return times, insert.sent
