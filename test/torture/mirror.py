"""pgbench's bank, mirrored by two processes that are killed or frozen at random, while either server may restart."""

import contextlib
import random
import time

from harness import rows, wait_until
from harness.source import BANK_SUMS
from torture.run import SERVICE_SETTINGS
from torture.workload import attempt, start

TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"]
PROGRESS = "SELECT count(*) FROM lake_live.pgbench_history"
# Past `wal_sender_timeout`, by which the source takes the lead from a frozen process.
FREEZE = 4


def mirror(db, setup, call):
    yield from start(db, setup)
    while isinstance(error := attempt(db, call), Exception):
        yield "error", str(error)
        time.sleep(0.1)


def audit(db, setup):
    yield from start(db, setup)
    while True:
        found = attempt(db, f"{BANK_SUMS.format('lake_live.')}, ({PROGRESS})")
        if isinstance(found, Exception):
            yield "error", str(found)
        else:
            [(*sums, count)] = found
            yield ("done", count) if len(set(sums)) == 1 else ("wrong", f"the sums are {sums}")
        time.sleep(0.05)


class Bank:
    def __init__(self, source, lake):
        self.source, self.lake = source, lake
        self.setup = lake.open_sql(flush_interval="1 second")
        self.mirrors = [self.start_mirror() for _ in range(2)]
        self.reader = lake.child(**SERVICE_SETTINGS)
        self.pgbench = None

    def start_mirror(self):
        child = self.lake.child(**SERVICE_SETTINGS)
        child.start(mirror, self.setup, self.source.mirror_sql())
        return child

    def keep_busy(self):
        if not self.pgbench or self.pgbench.poll() is not None:
            self.rest()
            self.pgbench = self.source.run_bank("--client=2", "--rate=300", "--time=100000")

    def rest(self):
        if self.pgbench:
            self.pgbench.kill()
            self.pgbench.communicate()

    def wait_for_progress(self):
        [(count,)] = self.source.sql("SELECT count(*) FROM pgbench_history")

        def has_more():
            self.keep_busy()
            reports = list(self.reader.yielded)
            assert not (wrong := [detail for kind, detail in reports if kind == "wrong"]), wrong[:3]
            return any(kind == "done" and detail > count for kind, detail in reports[-5:])

        wait_until(has_more, "the mirror to go on")


def kill_mirrors_under_load(source, lake, seed, count, log=lambda text: None):
    """The lake's catalog is on another server than the source, or in a file. Returns the number of transfers."""
    dice = random.Random(seed)
    source.open_bank()
    source.sql(f"ALTER DATABASE {source.name} SET wal_sender_timeout = '{FREEZE - 1}s'")
    bank = Bank(source, lake)

    def kill():
        for victim in dice.choice([[0], [1], [0, 1]]):
            bank.mirrors[victim].kill()
            bank.mirrors[victim] = bank.start_mirror()

    def freeze():
        (victim := dice.choice(bank.mirrors)).freeze()
        time.sleep(FREEZE)
        victim.thaw()

    def restart_source():
        source.server.restart(dice.choice(["fast", "immediate"]))

    def crash_catalog():
        lake.server.restart("immediate")

    faults = {kill: 8, freeze: 1, restart_source: 2} | ({crash_catalog: 2} if lake.postgres else {})
    plan = [*faults, *dice.choices(list(faults), list(faults.values()), k=max(count - len(faults), 0))]
    with contextlib.ExitStack() as stack:
        stack.callback(bank.rest)
        bank.keep_busy()
        # The first copy is cut short too.
        time.sleep(dice.uniform(0.5, 2.5))
        kill()
        for child in bank.mirrors:
            child.result()
        bank.reader.start(audit, bank.setup)
        for number, fault in enumerate(plan, 1):
            bank.wait_for_progress()
            log(f"{number} {fault.__name__}")
            time.sleep(dice.uniform(0, 0.5))
            fault()
        bank.wait_for_progress()
    wait_until(lambda: not source.sql("SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'"))
    db = lake.open()
    rows(db, f"{source.mirror_sql(follow=False)}; CALL lakefront_flush('lake')")
    source.check_same(db, *TABLES, database="lake")
    assert rows(db, "FROM lakefront_verify('lake')") == []
    return rows(db, PROGRESS)[0][0]
