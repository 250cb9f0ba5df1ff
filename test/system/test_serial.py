"""The guarantee Serial: what several processes were told must be explained by one order of their calls."""

import json
import queue
import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import duckdb
import pytest
from workloads import flush

from harness import ChildDied, literal, rows, value, wait_until
from harness.door import Door
from harness.proxy import Proxy

pytestmark = [pytest.mark.catalogs("sqlite", "postgres"), pytest.mark.one_thread]
on_postgres = pytest.mark.catalogs("postgres")

TABLES = """CREATE TABLE lake.t (id INTEGER, n BIGINT); CALL lakefront_set_key('lake', 't', ['id'])"""
SECOND_TABLE = TABLES.replace("lake.t", "lake.u").replace("'t'", "'u'")
CELLS = [("t", 1), ("t", 2), ("u", 1)]


class Call(NamedTuple):
    steps: list
    """Each is a verb, a cell and a number. Those of a get have the number that it found, or None."""
    held: bool
    began: int
    ended: int


def replay(state, call):
    """The state after the call, or None if it would have had another outcome in this one."""
    cells = dict(state)
    for verb, cell, n in call.steps:
        if verb == "add":
            n += cells.get(cell, 0)
        if (verb in ("get", "expect", "expect_absent") and cells.get(cell) != n) or (verb == "add" and n < 0):
            return None if call.held else state
        if verb in ("add", "upsert"):
            cells[cell] = n
        elif verb == "delete":
            cells.pop(cell, None)
    return frozenset(cells.items()) if call.held else None


def is_linearizable(histories):
    """Each history is one client's calls. Searches for an order in which none comes before one that had ended."""
    start = ((0,) * len(histories), frozenset())
    stack, seen = [start], {start}
    while stack:
        places, state = stack.pop()
        heads = {at: calls[places[at]] for at, calls in enumerate(histories) if places[at] < len(calls)}
        if not heads:
            return True
        first_end = min(call.ended for call in heads.values())
        for at, call in heads.items():
            if call.began <= first_end and (after := replay(state, call)) is not None:
                node = ((*places[:at], places[at] + 1, *places[at + 1 :]), after)
                if node not in seen:
                    seen.add(node)
                    stack.append(node)
    return False


def draw(dice, known):
    """`known` is what this client last read, so that a condition often holds."""
    (one, other), fresh = dice.sample(CELLS, 2), dice.randrange(1000) * 1000 + dice.randrange(4)
    as_read = lambda cell: ("expect_absent" if known.get(cell) is None else "expect", cell, known.get(cell))  # noqa: E731
    return dice.choice(
        [
            *[[("get", cell, None) for cell in CELLS if cell[0] == one[0]]] * 4,
            *[[as_read(one), ("upsert", one, fresh)]] * 2,
            [as_read(one), ("upsert", other, fresh)],
            [("add", one, dice.choice([1, 7, -1, -500_000]))],
            [("add", one, -300_000), ("add", other, 300_000)],
            [dice.choice([("upsert", one, fresh), ("delete", one, None)])],
        ]
    )


def get(client, table, keys):
    if isinstance(client, Door):
        return {row["id"]: row["n"] for row in client.write(f"{table}/get", keys)}
    return dict(rows(client, f"FROM lakefront_get('lake', '{table}', {literal(keys)})"))


def write(client, steps):
    """Returns whether its conditions held. No rival may make it fail in another way."""
    body = [{"table": table, verb: {"id": id} | ({} if n is None else {"n": n})} for verb, (table, id), n in steps]
    if isinstance(client, Door):
        reply = client.post("write", body, at_least=0)
        assert reply.status in (200, 409), reply.text
        return reply.status == 200
    try:
        return bool(rows(client, f"CALL lakefront_write('lake', {literal(json.dumps(body))}, at_least => 0)"))
    except duckdb.Error as error:
        if "condition failed" not in str(error):
            raise
        return False


def act(client, seed, stop, report):
    dice, known = random.Random(seed), {}
    while not stop.exists():
        steps, began, held = draw(dice, known), time.monotonic_ns(), True
        if steps[0][0] == "get":
            found = get(client, steps[0][1][0], [{"id": id} for _, (_, id), _ in steps])
            steps = [("get", cell, found.get(cell[1])) for _, cell, _ in steps]
            known |= {cell: n for _, cell, n in steps}
        else:
            held = write(client, steps)
        report((seed, Call(steps, held, began, time.monotonic_ns())))
        # All clients rest at the same times, which saves work and leaves them rivals.
        if (phase := time.monotonic() % 0.2) > 0.04:
            time.sleep(0.2 - phase)


def two_clients(db, seed, stop):
    """One by SQL and one by HTTP, whose writes may share a commit."""
    calls, clients = queue.SimpleQueue(), [db.cursor(), Door.open(db)]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(act, client, f"{seed} {at}", stop, calls.put) for at, client in enumerate(clients)]
        for job in jobs:
            job.add_done_callback(lambda _: calls.put(None))
        for _ in jobs:
            yield from iter(calls.get, None)
            stop.touch()
        for job in jobs:
            job.result()


def record(lake, chores, calls_between, *, caches, failpoints=None):
    """The histories of the clients of a process for each size of cache, while one more runs the chores."""
    lake.options["flusher"] = False
    db, stop = lake.open(), lake.folder / "stop"
    rows(db, f"{TABLES}; {SECOND_TABLE}")
    children = [lake.spawn(failpoints=failpoints, key_cache_bytes=size) for size in caches]
    for child in children if failpoints else []:
        # A blind process cannot learn a table's layout from the log, and would wait for ever to follow its rivals.
        write(child, [("upsert", (table, 9), 0) for table in "tu"])
    for child in children:
        child.start(two_clients, random.randrange(10**6), stop)
    for chore in [*chores, "SELECT 1"]:
        for child, count in [(child, len(child.yielded) + calls_between) for child in children]:
            wait_until(lambda child=child, count=count: len(child.yielded) >= count or stop.exists(), "calls")
        rows(db, chore)
    stop.touch()
    histories = {}
    for child in children:
        child.result()
        for client, call in child.yielded:
            histories.setdefault(client, []).append(call)
    flush(db)
    stored = [("get", (table, id), dict(rows(db, f"FROM lake.{table}")).get(id)) for table, id in CELLS]
    return [*histories.values(), [Call(stored, True, time.monotonic_ns(), time.monotonic_ns())]]


def test_calls_are_linearizable_across_flushes_compaction_and_ddl(lake):
    chores = ["CALL lakefront_flush('lake')"] * 2 + ["CALL lakefront_maintain('lake', wal_retention => '0 seconds')"]
    chores += ["ALTER TABLE lake.u SET SORTED BY (id)", "CALL lakefront_flush('lake')"]
    histories = record(lake, chores, 15, caches=[None, None, 0])
    assert is_linearizable(histories)
    assert {call.held for calls in histories for call in calls if call.steps[0][0] == "expect"} == {True, False}


def test_calls_are_linearizable_on_the_write_path_lake(lake):
    lake.options["write_path"] = "lake"
    assert is_linearizable(record(lake, [], 20, caches=[None, None]))


@on_postgres
@pytest.mark.parametrize("guard", ["append.before_decision", "get.after_latest"])
def test_the_check_fails_for_calls_that_are_blind_to_their_rivals(lake, guard):
    assert not is_linearizable(record(lake, [], 80, caches=[None, None], failpoints=f"{guard}=return"))


def add(db, amount, key=None):
    """Returns the LSN, and whether it is a duplicate."""
    options = f"at_least => 0, idempotency_key => {literal(key)}" if key else "at_least => 0"
    return rows(db, f"SELECT lsn, duplicate FROM lakefront_add('lake', 't', {{id: 1, n: {amount}}}, {options})")[0]


def count(db):
    return value(db, "SELECT n FROM lakefront_get('lake', 't', {id: 1})")


def race(db, keys):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda key: (key, *add(db.cursor(), 1, key)), [key for key in keys for _ in range(3)]))


def test_of_rivals_with_one_idempotency_key_one_is_applied(lake):
    children, keys = [lake.spawn(flusher=False) for _ in range(2)], [f"key {n}" for n in range(30)]
    rows(children[0], TABLES)
    for child in children:
        child.start(race, keys)
    answers = [answer for child in children for answer in child.result()]
    assert sorted(key for key, _, duplicate in answers if not duplicate) == sorted(keys)
    assert len({(key, lsn) for key, lsn, _ in answers}) == len(keys) == count(children[1])


def test_plain_sql_of_a_stock_client_counts_at_once(lake):
    db = lake.open(flusher=False)
    rows(db, f"{TABLES}; INSERT INTO lake.t VALUES (1, 0)")
    stock = lake.child(lakefront=False)
    rows(stock, lake.attach_sql())
    with Door.open(db) as door:
        for n, client in enumerate([db, door] * 2):
            # By then a file's time is old enough to be trusted.
            time.sleep(0.3)
            assert get(client, "t", {"id": 1}) == {1: n}
            rows(stock, "UPDATE lake.t SET n = n + 1")
            assert write(client, [("expect", ("t", 1), n + 1)]) if n < 2 else get(client, "t", {"id": 1}) == {1: n + 1}


@on_postgres
def test_a_process_that_freezes_as_it_decides_lets_others_go_on_and_sells_nothing_twice(lake):
    db = lake.open(flusher=False)
    rows(db, f"{TABLES}; INSERT INTO lake.t VALUES (1, 1)")
    frozen = lake.spawn(failpoints="append.before_decision=1*return(stop)", flusher=False)
    frozen.start(add, -1, "frozen")
    frozen.wait_frozen()
    add(db, -1)
    frozen.thaw()
    with pytest.raises(duckdb.Error, match=r"condition failed|unknown|nothing was written"):
        frozen.result()
    with pytest.raises(duckdb.Error, match="condition failed"):
        add(frozen, -1, "frozen")
    assert count(frozen) == count(db) == 0


def test_a_write_with_a_key_applies_once_if_its_process_is_killed(lake):
    db = lake.open(flusher=False)
    rows(db, TABLES)
    for total, point in enumerate(["before_decision", "after_commit"], 1):
        with pytest.raises(ChildDied):
            add(lake.spawn(failpoints=f"append.{point}=return(kill)", flusher=False), 1, point)
        assert (add(db, 1, point)[1], count(db)) == (point == "after_commit", total)


@on_postgres
@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_a_write_with_a_key_applies_once_if_its_commit_or_the_reply_is_lost(lake, write_path):
    with Proxy(lake.server.port) as proxy:
        db = lake.open(catalog=f"postgres:{lake.server.dsn(lake.database, port=proxy.port)}", write_path=write_path)
        rows(db, f"{TABLES}; CALL lakefront_pause('lake', '1 hour')" if write_path == "wal" else TABLES)
        add(db, 1, "first")
        for total, delivers in enumerate([True, False], 2):
            (proxy.lose_append if write_path == "wal" else proxy.lose_commit)(delivers=delivers)
            with pytest.raises(duckdb.Error, match="unknown"):
                add(db, 1, f"key {total}")
            assert (add(db, 1, f"key {total}")[1], count(db)) == (delivers, total)
        rows(db, "CALL lakefront_close('lake')")


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_an_idempotency_key_is_forgotten_after_the_retention_of_its_writer(lake, write_path):
    lake.options |= {"write_path": write_path, "flusher": False}
    db = lake.open()
    rows(db, TABLES)
    add(db, 1, "kept")
    rows(db, f"CALL lakefront_close('lake'); {lake.open_sql(idempotency_retention='200 milliseconds')}")
    for key in ("brief", "other", "other too"):
        add(db, 1, key)
    time.sleep(0.25)
    assert [add(db, 1, key)[1] for key in ("other too", "kept", "brief")] == [False, True, False]
    assert count(db) == 6
    time.sleep(0.25)
    rows(db, "CALL lakefront_maintain('lake')")
    table = "lakefront.lakefront_idempotency" if lake.kind == "postgres" else "idempotency"
    assert lake.wal(f"SELECT count(*) FROM {table}") == [(1,)]
