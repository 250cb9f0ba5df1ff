"""What a step acts on: the lake, the model, and the tables that both have."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import duckdb

from generative.model import Model, as_text
from generative.tables import Skip, need
from harness import connect
from harness.door import Door
from harness.package import lakefront  # It then uses the build at hand.


class Wrong(Exception):
    """The lake did not do what it should. Failures with the same first line count as the same."""


@dataclass(frozen=True)
class Setup:
    catalog: str
    write_path: str
    inlining_row_limit: int
    threads: int
    max_pending_bytes: int
    """Under a low one, live views fold a few rows into each layer."""
    key_cache_bytes: int


@dataclass(frozen=True)
class Place:
    """Where one run has its lake."""

    folder: str
    open_sql: str
    attach_sql: str
    transcript: str
    """A file that gets each statement before it runs, so that a crash leaves the script behind."""


class Step:
    """A frozen dataclass, with a class method `draw(chance, world)` and a method `run(world)`. Both may raise Skip."""

    def simpler(self):
        """Smaller steps to try in its place."""
        return ()

    def with_fewer(self, name):
        return (replace(self, **{name: items}) for items in fewer(getattr(self, name)))


def fewer(items):
    """`items` without a half, and then without one."""
    if len(items) > 3:
        yield from (items[: len(items) // 2], items[len(items) // 2 :])
    if 1 < len(items) <= 8:
        yield from (items[:at] + items[at + 1 :] for at in range(len(items)))


class World:
    def __init__(self, setup, place, model_db, transcript):
        self.setup, self.place, self.transcript = setup, place, transcript
        self.model = Model(model_db)
        self.tables = {}
        self.followers = {}
        """By the name of a consumer or replica, a step that brings it up to date."""
        self.cursors = {}
        """By the name of a consumer, how far in the model it has come."""
        self.history_from = {}
        """By table, the snapshot whose rows the model has as `history`."""
        self.idempotency_keys = {}
        """The LSN of each that is used up."""
        self.ids = 0
        self.db = None

    def start(self):
        self.db = connect(threads=self.setup.threads)
        self.sql(f"SET threads = {self.setup.threads}; SET GLOBAL TimeZone = 'UTC'")
        self.sql(self.place.open_sql)

    def finish(self):
        if self.db.execute("FROM duckdb_databases() WHERE database_name = 'lake_live'").fetchall():
            self.sql("CALL lakefront_close('lake')")
        self.db.close()

    def new_id(self, prefix):
        self.ids += 1
        return f"{prefix}{self.ids}"

    def table(self, id):
        need(id in self.tables)
        return self.tables[id]

    def some_table(self, chance):
        need(self.tables)
        return chance.choice(list(self.tables.values()))

    def run(self, step):
        """Returns whether the step made sense. One that did not leaves the model as it was."""
        lists = self.model.parts.copy(), self.model.pending.copy()
        self.model.db.begin()
        try:
            step.run(self)
        except Skip:
            self.model.db.rollback()
            self.model.parts, self.model.pending = lists
            return False
        self.model.db.commit()
        return True

    def flushed(self):
        self.model.flush(self.tables.values())

    def note(self, line):
        print(line, file=self.transcript, flush=True)

    def sql(self, sql, *, may_refuse=None):
        """An error that matches `may_refuse` skips the step."""
        self.note(f"{sql};")
        try:
            return self.db.execute(sql).fetchall()
        except duckdb.Error as error:
            raise self.refusal(str(error), may_refuse) from None

    def send(self, door, function, table, body, options, *, may_refuse=None):
        """A write that is no SQL. `body` is JSON, or for the door `arrow` a list of structs. Returns the result."""
        self.note(f"-- by {door}: {function} {table or ''} {body} {options}")
        if door == "http":
            with Door.open(self.db) as client:
                reply = client.post(f"{table}/{function}" if table else function, body, **options)
            if reply.status != 200:
                raise self.refusal(reply.text, may_refuse)
            return tuple(reply.json.values())
        rows = self.db.sql(f"SELECT unnest(row) FROM unnest({body}) t(row)") if door == "arrow" else body
        arguments = [table] if function == "truncate" else [table, rows] if table else [rows]
        try:
            return getattr(lakefront.Lake(self.db, "lake", {}), function)(*arguments, **options)
        except lakefront.Error as error:
            raise self.refusal(str(error), may_refuse) from None

    def refusal(self, message, may_refuse):
        if may_refuse and re.search(may_refuse, message):
            self.note("-- is refused")
            return Skip()
        return failure(message)

    def refuses(self, sql, pattern):
        try:
            self.sql(sql, may_refuse=pattern)
        except Skip:
            return
        raise Wrong("a bad call was accepted")

    def texts(self, query):
        return self.sql(as_text(query))

    def snapshot(self):
        return self.sql("FROM lake.current_snapshot()")[0][0]


def failure(message):
    gist = re.sub(r"\d+|'[^']*'|\"[^\"]*\"", "_", message.splitlines()[0])
    return Wrong(f"{gist[:150]}\n{message.partition('Stack Trace')[0].strip()[:1200]}")


def expect(what, found, expected, *, ordered=False):
    found, expected = list(found), list(expected)
    missing, extra = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
    if missing or extra:
        lines = [
            f"{label} {counted.total()}: {list(counted.elements())[:4]}"[:700]
            for label, counted in (("missing", missing), ("extra", extra))
        ]
        raise Wrong("\n".join([f"wrong rows in {what}", *lines]))
    if ordered and found != expected:
        raise Wrong(f"wrong order in {what}\nfound {found[:8]}\nexpected {expected[:8]}")
