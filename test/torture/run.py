"""One lake, its processes, and the checks of what they saw."""

import collections
import contextlib
import random

from harness import literal, rows, value, wait_until
from torture import bank, workload
from torture.bank import TELLERS
from torture.workload import ORDERED_WRITERS, PLAIN_WRITER, STOCK

READER = "reader"
REPEATING_WRITERS = (*ORDERED_WRITERS, *TELLERS)
WRITERS = (*REPEATING_WRITERS, PLAIN_WRITER)
ROLES = (*WRITERS, READER, STOCK)

# What the Python package and the service set by default, and only a host can.
SERVICE_SETTINGS = {"disable_database_invalidation": True, "enable_external_file_cache": False}

# LSNs commit out of order far more often than they would by themselves.
SLOW_APPENDS = """
    CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_sleep(2) WHERE random() < 0.05; RETURN NEW; END';
    CREATE TRIGGER dawdle BEFORE INSERT ON {wal} FOR EACH ROW EXECUTE FUNCTION dawdle()"""


class Run:
    """`proxy` stands between lakefront's processes and Postgres. `pause` is a writer's rest after each write."""

    def __init__(self, lake, seed, *, proxy=None, s3=None, pause=0.05, roles=ROLES, **options):
        self.lake, self.seed, self.proxy, self.s3, self.pause = lake, seed, proxy, s3, pause
        self.dice = random.Random(seed)
        self.processes = {}
        self._past = collections.defaultdict(list)
        self._first = dict.fromkeys([*WRITERS, STOCK], 1)
        self._keys = "SELECT 1"
        lake.options |= {"flush_interval": "1 second", "wal_retention": "5 seconds", **options}
        if s3:
            lake.data_path = f"{s3.bucket()}/data/"
            lake.options["s3"] = s3.option()
            # The keys as settings are what lets DuckLake delete files after an error.
            settings = {"access_key_id": s3.key_id, "secret_access_key": s3.secret, "url_style": "path"}
            settings = "; ".join(f"SET GLOBAL s3_{name} = {literal(item)}" for name, item in settings.items())
            self._keys = f"{s3.secret_sql()}; {settings}"
        self.stock_sql = f"{self._keys}; {lake.attach_sql()}"
        self._direct_sql = self.open_sql()
        with self.guest() as db:
            rows(db, f"{workload.SCHEMA}; {bank.SCHEMA}")
        if proxy:
            lake.wal(SLOW_APPENDS)
            lake.catalog = f"postgres:{lake.server.dsn(lake.database, port=proxy.port)}"
        for role in roles:
            self.start(role)

    def open_sql(self, **options):
        return f"{self._keys}; {self.lake.open_sql(**options)}"

    def child(self, **options):
        return self.lake.child(**SERVICE_SETTINGS, **options)

    @contextlib.contextmanager
    def guest(self, *, failpoints=None):
        """A process that has the lake open for a while, without the proxy. It never takes the lease."""
        child = self.child(failpoints=failpoints)
        try:
            rows(child, f"{self._direct_sql.removesuffix(')')}, flusher => false)")
            yield child
        finally:
            child.kill()

    def start(self, role):
        child = self.processes[role] = self.child(lakefront=role != STOCK)
        if role == READER:
            child.start(workload.read, self.open_sql(), self.pause)
        elif role == STOCK:
            child.start(workload.write_as_stock, self.stock_sql, self._first[role], self.pause)
        else:
            work = bank.work if role in TELLERS else workload.write
            child.start(work, self.open_sql(), self.seed, role, self._first[role], self.pause)

    def end(self, role, *, kill):
        child = self.processes.pop(role)
        if not kill:
            child.stop()
        child.kill()
        self._past[role] += child.yielded
        if role != READER:
            numbers = [n for outcome, n in child.yielded if outcome in ("done", "unknown", "refused")]
            self._first[role] = max(numbers, default=self._first[role] - 1) + 1
            if role not in REPEATING_WRITERS:
                self._past[role].append(("unknown", self._first[role]))
                self._first[role] += 1

    def reports(self, role, outcome):
        present = self.processes[role].yielded if role in self.processes else []
        return [detail for kind, detail in self._past[role] + present if kind == outcome]

    def check_reports(self):
        for role in ROLES:
            assert not self.reports(role, "wrong"), self.reports(role, "wrong")[:3]
        for role, child in self.processes.items():
            with contextlib.suppress(TimeoutError):
                raise AssertionError(f"process {role} has ended by itself: {child.result(timeout=0)}")

    def wait_for_progress(self):
        """Everything resumes by itself."""
        for role, count in {role: len(self.reports(role, "done")) for role in self.processes}.items():
            try:
                wait_until(lambda role=role, count=count: len(self.reports(role, "done")) > count, f"process {role}")
            except TimeoutError as error:
                error.add_note(f"Its last errors: {self.reports(role, 'error')[-2:]}")
                raise
            finally:
                self.check_reports()

    def finish(self):
        """Compares the lake, as a stock client reads it, with what the writers were told. Returns the rows' number."""
        self.wait_for_progress()
        for writer in (*WRITERS, STOCK):
            self.end(writer, kill=False)
        with self.guest() as db:
            wait_until(lambda: value(db, "SELECT pending_rows FROM lakefront_status()") == 0, "a flush by the worker")
            self.end(READER, kill=True)
            self.check_reports()
            assert rows(db, "FROM lakefront_dead_letters('lake')") == []
            assert (problems := rows(db, "FROM lakefront_verify('lake')")) == [], problems
        stock = self.lake.child(lakefront=False)
        rows(stock, self.stock_sql)
        assert (verdict := stock.call(workload.audit, "lake"))[0] == "done", verdict
        for writer in (*WRITERS, STOCK):
            applied, done = stock.call(workload.applied, writer), set(self.reports(writer, "done"))
            in_doubt = {self._first[writer]} if writer in REPEATING_WRITERS else set(self.reports(writer, "unknown"))
            assert len(applied) == len(set(applied)), f"writes of writer {writer} are doubled"
            assert done <= set(applied), f"writer {writer} has lost {sorted(done - set(applied))}"
            assert set(applied) <= done | in_doubt, f"refused, yet applied: {set(applied) - done - in_doubt}"
            if writer in ORDERED_WRITERS:
                items = rows(stock, f"FROM lake.items WHERE writer = {writer} ORDER BY ALL")
                assert items == workload.expected_items(self.seed, writer, len(applied)), f"items of writer {writer}"
        transfers = {teller: stock.call(workload.applied, teller) for teller in TELLERS}
        accounts = rows(stock, "FROM lake.accounts ORDER BY id")
        assert accounts == bank.expected_accounts(self.seed, transfers), f"the bank has the accounts {accounts}"
        assert min(balance for _, balance in accounts) >= 0, f"the bank has the accounts {accounts}"
        return value(stock, "SELECT count(*) FROM lake.events")
