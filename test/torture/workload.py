"""What the processes do. Each is a generator, so that the run knows how far it got before it was killed.

Write `n` of a writer follows from the seed. It adds the row `(writer, n)` to `events`, by which the run learns at the
end which writes were applied, and so what every other table must hold.
"""

import itertools
import json
import random
import time

import duckdb

from harness import literal, rows, value

STOCK = -1
ORDERED_WRITERS = (0, 1)
"""They name a producer, and repeat a write until it is acknowledged."""
PLAIN_WRITER = 2
"""It never repeats one."""
BALANCE = 1000

SCHEMA = f"""
    CREATE TABLE lake.events (writer INTEGER, n INTEGER);
    CREATE TABLE lake.items (writer INTEGER, id INTEGER, a INTEGER, b INTEGER);
    CREATE TABLE lake.checking AS
        SELECT w AS writer, {BALANCE} AS amount, 0 AS n FROM unnest({list(ORDERED_WRITERS)}) t(w);
    CREATE TABLE lake.savings AS SELECT writer, 0 AS amount FROM lake.checking;
    CALL lakefront_set_key('lake', 'items', ['writer', 'id']);
    CALL lakefront_set_key('lake', 'checking', ['writer']);
    CALL lakefront_set_key('lake', 'savings', ['writer'])"""

# For each ordered writer: its total, and four ways to count its writes.
AUDIT = """
    SELECT c.amount + s.amount, c.n, count(e.n), count(DISTINCT e.n), coalesce(max(e.n), 0)
    FROM {0}.checking c JOIN {0}.savings s USING (writer) LEFT JOIN {0}.events e USING (writer)
    GROUP BY writer, c.amount, s.amount, c.n"""


def steps(seed, writer, n):
    event = {"table": "events", "insert": [{"writer": writer, "n": n}]}
    if writer not in ORDERED_WRITERS:
        return [event]
    dice = random.Random(f"{seed} {writer} {n}")
    saved = dice.randrange(BALANCE)
    verb = dice.choice(["upsert", "upsert", "update", "delete"])
    cells = {"upsert": {"a": n, "b": n}, "update": {"b": -n}, "delete": {}}[verb]
    return [
        event,
        {"table": "items", verb: [{"writer": writer, "id": key, **cells} for key in dice.sample(range(40), 3)]},
        {"table": "checking", "upsert": [{"writer": writer, "amount": BALANCE - saved, "n": n}]},
        {"table": "savings", "update": [{"writer": writer, "amount": saved}]},
    ]


def expected_items(seed, writer, count):
    items = {}
    for n in range(1, count + 1):
        step = steps(seed, writer, n)[1]
        for row in step.get("upsert", []):
            items[row["id"]] = row
        for row in step.get("update", []):
            items.get(row["id"], {}).update(row)
        for row in step.get("delete", []):
            items.pop(row["id"], None)
    return sorted(tuple(row.values()) for row in items.values())


def attempt(db, sql):
    """The rows, or the error."""
    try:
        return rows(db, sql)
    except duckdb.Error as error:
        return error


def start(db, setup):
    while isinstance(outcome := attempt(db, setup), Exception):
        yield "error", str(outcome)
        time.sleep(0.2)


def write(db, setup, seed, writer, first, pause):
    yield from start(db, setup)
    for n in itertools.count(first):
        producer = f", producer => 'w{writer}', sequence => {n}" if writer in ORDERED_WRITERS else ""
        call = f"CALL lakefront_write('lake', {literal(json.dumps(steps(seed, writer, n)))}{producer})"
        while isinstance(outcome := attempt(db, call), Exception) and producer:
            yield "error", str(outcome)
            time.sleep(0.1)
        if isinstance(outcome, Exception):
            yield "unknown" if "unknown" in str(outcome) else "refused", n
        else:
            yield "done", n
            if n % 25 == 0:
                seen = attempt(db, f"SELECT count(*) FROM lake_live.events WHERE writer = {writer} AND n = {n}")
                if not isinstance(seen, Exception) and seen != [(1,)]:
                    yield "wrong", f"write {n} of writer {writer} returned, and is then seen {seen} times"
        time.sleep(pause)


def audit(db, catalog):
    found = attempt(db, AUDIT.format(catalog))
    if isinstance(found, Exception):
        return "error", str(found)
    is_sound = all(total == BALANCE and len(set(counts)) == 1 for total, *counts in found)
    if is_sound and len(found) == len(ORDERED_WRITERS):
        return "done", sum(row[1] for row in found)
    return "wrong", f"{catalog} shows {found}"


def read(db, setup, pause):
    yield from start(db, setup)
    for catalog in itertools.cycle(["lake_live", "lake_live", "lake"]):
        yield audit(db, catalog)
        time.sleep(10 * pause)


def write_as_stock(db, setup, first, pause):
    """Its rows are inlined: a stock client that wrote files would lose them to a lost reply."""
    yield from start(db, setup)
    for n in itertools.count(first):
        outcome = attempt(db, f"INSERT INTO lake.events VALUES ({STOCK}, {n})")
        yield "unknown" if isinstance(outcome, Exception) else "done", n
        if n % 3 == 0 and (verdict := audit(db, "lake"))[0] != "done":
            yield verdict
        time.sleep(20 * pause)


def applied(db, writer):
    return value(db, f"SELECT coalesce(list(n ORDER BY n), []) FROM lake.events WHERE writer = {writer}")
