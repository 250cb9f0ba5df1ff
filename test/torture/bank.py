"""A bank whose balances never go below zero, and always sum to the same. Its tellers move money between any accounts.

Transfer `n` of a teller follows from the seed, and adds a row to `events` as every write of the workload does.
"""

import itertools
import json
import random
import time

from harness import literal
from torture.workload import attempt, start

TELLERS = (3, 4)
"""They repeat a transfer, under its idempotency key, until it is acknowledged or declined."""
ACCOUNTS, OPENING = range(4), 100

SCHEMA = f"""
    CREATE TABLE lake.accounts AS SELECT id, {OPENING} AS balance FROM unnest({list(ACCOUNTS)}) t(id);
    CALL lakefront_set_key('lake', 'accounts', ['id'])"""
SOURCES = [
    "lake_live.accounts",
    f"lakefront_get('lake', 'accounts', {literal([{'id': id} for id in ACCOUNTS])})",
    "lake.accounts",
]


def transfer(seed, teller, n):
    dice = random.Random(f"{seed} {teller} {n}")
    (payer, payee), amount = dice.sample(ACCOUNTS, 2), dice.randint(1, OPENING)
    return [{"id": payee, "balance": amount}, {"id": payer, "balance": -amount}]


def expected_accounts(seed, applied):
    """`applied` has the numbers of each teller's transfers."""
    changes = [row for teller, numbers in applied.items() for n in numbers for row in transfer(seed, teller, n)]
    return [(id, OPENING + sum(row["balance"] for row in changes if row["id"] == id)) for id in ACCOUNTS]


def audit(db, source):
    found = attempt(db, f"SELECT balance FROM {source}")
    if isinstance(found, Exception):
        yield "error", str(found)
    elif len(found) != len(ACCOUNTS) or min(found) < (0,) or sum(n for (n,) in found) != OPENING * len(ACCOUNTS):
        yield "wrong", f"the bank has the balances {found} in {source}"


def send(db, seed, teller, n):
    """Returns whether it is a duplicate, or None if it is declined."""
    steps = {"events": {"insert": {"writer": teller, "n": n}}, "accounts": {"add": transfer(seed, teller, n)}}
    options = f"at_least => 0, idempotency_key => '{teller} {n}'"
    call = f"SELECT duplicate FROM lakefront_write('lake', {literal(json.dumps(steps))}, {options})"
    while isinstance(outcome := attempt(db, call), Exception):
        if "condition failed" in str(outcome):
            return None
        yield "error", str(outcome)
        time.sleep(0.1)
    return outcome[0][0]


def work(db, setup, seed, teller, first, pause):
    yield from start(db, setup)
    done, sources = [], itertools.cycle(SOURCES)
    for n in itertools.count(first):
        # A transfer keeps other appends out. The tellers rest together, so that those can still overtake each other.
        if (phase := time.monotonic() % 2) > 1:
            time.sleep(2 - phase)
        if (yield from send(db, seed, teller, n)) is None:
            yield "refused", n
        else:
            done.append(n)
            yield "done", n
        if n % 5 == 0:
            yield from audit(db, next(sources))
            if done and not (yield from send(db, seed, teller, old := random.choice(done))):
                yield "wrong", f"the bank does not know transfer {old} of teller {teller} again"
        time.sleep(pause)
