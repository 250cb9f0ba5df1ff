"""Random writes, plain SQL, DDL, flushes, maintenance and restarts, beside a model. `SEEDS=100` runs more of them.

The live views, two replicas that sync at different moments, and tables rebuilt from the lake feed must agree with it.
"""

import json
import os
import random
from collections import Counter

import pytest

from harness import rows, value

pytestmark = pytest.mark.one_thread

STEPS = 60
KEYS = range(8)


class Model:
    """The lake's tables and the pending entries. `t` is keyed by `id`. A row is a dict, by column."""

    def __init__(self):
        self.columns = {"t": ["id", "a"], "log": ["id", "a"]}
        self.stored = {"t": [], "log": []}
        self.pending = []

    def live(self):
        tables = {name: [dict(row) for row in stored] for name, stored in self.stored.items()}
        for table, op, row in (step for entry in self.pending for step in entry):
            if op == "update":
                for old in tables[table]:
                    old.update(row if old["id"] == row["id"] else {})
                continue
            if op != "insert":
                tables[table] = [old for old in tables[table] if old["id"] != row["id"]]
            if op != "delete":
                tables[table].append(dict(row))
        return tables

    def flush(self):
        self.stored, self.pending = self.live(), []

    def rows_of(self, table):
        """Stored and pending."""
        return self.stored[table] + [row for entry in self.pending for name, _, row in entry if name == table]

    def drop(self, table):
        del self.columns[table], self.stored[table]
        self.pending = [entry for entry in self.pending if all(name != table for name, _, _ in entry)]

    def counted(self, table, found):
        return Counter(tuple(row.get(column) for column in self.columns[table]) for row in found)


class Run:
    def __init__(self, lake, write_path, seed):
        self.lake, self.write_path = lake, write_path
        self.random, self.model = random.Random(seed), Model()
        self.names = (f"n{number}" for number in range(10**6))
        self.fed = Counter()
        self.start()
        self.sql("CREATE TABLE lake.t (id INTEGER, a INTEGER); CREATE TABLE lake.log (id INTEGER, a INTEGER)")
        self.sql("CALL lakefront_set_key('lake', 't', ['id']); CALL lakefront_subscribe('lake', 'c', 't')")

    def sql(self, sql, *parameters):
        print(sql, *parameters)
        return rows(self.db, sql, *parameters)

    def start(self):
        inlining = self.random.choice([0, 10])
        self.db = self.lake.open(flusher=False, write_path=self.write_path, inlining_row_limit=inlining)
        for name, follow in (("eager", True), ("lazy", False)):
            path = self.lake.folder / f"{name}.duckdb"
            self.sql(f"CALL lakefront_replicate('lake', '{name}', path => '{path}', follow => {follow})")

    def some_table(self):
        return self.random.choice(list(self.model.columns))

    def some_row(self, table):
        cells = {column: self.random.choice([None, 1, 2]) for column in self.model.columns[table][1:]}
        return {"id": self.random.choice(KEYS), **cells}

    def write(self):
        entry = []
        for table in (self.some_table() for _ in range(self.random.randint(1, 4))):
            op = self.random.choice(["upsert", "upsert", "update", "delete"]) if table == "t" else "insert"
            row = self.some_row(table)
            entry.append((table, op, dict(list(row.items())[:2]) if op == "update" else row))
        self.sql("CALL lakefront_write('lake', ?)", json.dumps([{"table": name, op: [row]} for name, op, row in entry]))
        self.model.pending.append(entry)
        if self.write_path == "lake":
            self.model.flush()

    def plain_sql(self):
        table = self.some_table()
        row, stored, column = self.some_row(table), self.model.stored[table], self.model.columns[table][1]
        kind = self.random.choice(["insert", "update", "delete"])
        if kind == "insert" and (table != "t" or all(old["id"] != row["id"] for old in stored)):
            self.sql(f"INSERT INTO lake.{table} VALUES ({', '.join('?' * len(row))})", *row.values())
            stored.append(row)
        elif kind == "delete":
            self.sql(f"DELETE FROM lake.{table} WHERE id = {row['id']}")
            stored[:] = [old for old in stored if old["id"] != row["id"]]
        else:
            self.sql(f"UPDATE lake.{table} SET {column} = ? WHERE id >= {row['id']}", row[column])
            for old in stored:
                old.update({column: row[column]} if old["id"] >= row["id"] else {})

    def alter_column(self):
        table, name = self.some_table(), next(self.names)
        columns = self.model.columns[table]
        kind = self.random.choice(["add", "rename", "drop"] if len(columns) > 2 else ["add", "rename"])
        old = None if kind == "add" else columns.pop()
        action = {"add": f"ADD {name} INTEGER", "rename": f"RENAME {old} TO {name}", "drop": f"DROP {old}"}[kind]
        self.sql(f"ALTER TABLE lake.{table} {action}")
        if kind != "drop":
            columns.append(name)
        for row in self.model.rows_of(table):
            if old in row:
                cell = row.pop(old)
                row.update({name: cell} if kind == "rename" else {})
        if table == "t":
            # What the consumer has built so far gets the same change.
            built = [
                row[:-1] if kind == "drop" else (*row, None) if kind == "add" else row for row in self.fed.elements()
            ]
            self.fed = Counter(built)

    def create_or_drop(self):
        if "extra" in self.model.columns:
            self.sql("DROP TABLE lake.extra")
            self.model.drop("extra")
        else:
            self.sql("CREATE TABLE lake.extra (id INTEGER, a INTEGER)")
            self.model.columns["extra"], self.model.stored["extra"] = ["id", "a"], []

    def flush(self):
        self.sql("CALL lakefront_flush('lake')")
        self.model.flush()

    def maintain(self):
        keep = self.random.choice(["0 seconds", "1 hour"])
        self.sql(f"CALL lakefront_maintain('lake', retention => '{keep}', wal_retention => '{keep}')")
        self.model.flush()

    def restart(self):
        self.sql("CALL lakefront_close('lake')")
        self.model.flush()
        self.db.close()
        self.start()

    def consume(self):
        while changes := self.sql("FROM lakefront_poll('lake', 'c', max_rows => 5)"):
            for _, _, change, *cells in changes:
                self.fed[tuple(cells)] += 1 if change in ("insert", "update_postimage") else -1
                assert self.fed[tuple(cells)] >= 0
            self.sql("CALL lakefront_ack('lake', 'c', ?)", changes[-1][0])
        assert +self.fed == self.model.counted("t", self.model.stored["t"])

    def compare(self):
        for replica in ("eager", "lazy"):
            print(self.sql(f"CALL lakefront_sync('{replica}')"))
            listed = "SELECT list(table_name) FROM duckdb_tables() WHERE database_name = ? AND schema_name = 'main'"
            assert set(value(self.db, listed, replica)) == set(self.model.columns)
        for table, expected in self.model.live().items():
            for place in ("lake_live", "eager", "lazy"):
                found = self.db.execute(f"FROM {place}.{table}")
                assert [column[0] for column in found.description] == self.model.columns[table]
                assert Counter(found.fetchall()) == self.model.counted(table, expected), f"{place}.{table}"


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))
@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_replicas_feed_and_live_views_agree_with_a_model(lake, write_path, seed):
    run = Run(lake, write_path, f"{lake.kind} {write_path} {seed}")
    weights = {
        run.write: 20,
        run.plain_sql: 10,
        run.flush: 5,
        run.compare: 7,
        run.consume: 3,
        run.alter_column: 2,
        run.create_or_drop: 2,
        run.maintain: 1,
        run.restart: 1,
    }
    for step in run.random.choices(list(weights), list(weights.values()), k=STEPS):
        step()
    run.compare()
    run.flush()
    run.consume()
    run.compare()
