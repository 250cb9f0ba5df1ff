"""What the lake should hold, in native DuckDB tables of another database.

Each table of the lake has one in each of these schemas, and DDL changes them all:

    stored   the rows that the lake has
    live     those, with the pending writes applied
    written  every row that a write function has left in the log
    fed      the rows that the table's consumer has so far
    history  the rows at the oldest snapshot that is sure to be kept

None is ever changed by UPDATE, with which DuckDB keeps the old value if the new one compares equal to it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import duckdb

from generative.tables import Skip

SCHEMAS = {"stored": "", "live": "", "written": "part INT, n INT,", "fed": "", "history": ""}


@dataclass(frozen=True)
class Part:
    """Some rows of `written` with one operation."""

    number: int
    op: str
    named: frozenset[str]
    """The columns that an update sets, and the key."""
    key: tuple[str, ...]
    row_count: int


def as_text(query):
    """Text tells apart what compares equal, and keeps digits that Python's types would lose."""
    return f"SELECT COLUMNS(*)::VARCHAR FROM ({query})"


class Model:
    def __init__(self, db):
        self.db = db
        self.parts = defaultdict(tuple)
        self.pending = defaultdict(tuple)
        self.alterations = Counter()
        self.was_stored = set()
        """The tables that have ever had a row in the lake."""
        for schema in SCHEMAS:
            db.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")

    def rows(self, sql):
        try:
            return self.db.execute(sql).fetchall()
        except (duckdb.ConversionException, duckdb.InvalidTypeException) as error:
            # A value that was drawn for a type which the column does not have now, or a range of nested values.
            raise Skip from error

    def value(self, sql):
        return self.rows(sql)[0][0]

    def texts(self, query):
        return self.rows(as_text(query))

    def create(self, table):
        columns = ", ".join(f"{id} {column.type}" for id, column in table.columns.items())
        for schema, own in SCHEMAS.items():
            self.rows(f"CREATE TABLE {schema}.{table.id} ({own} {columns})")

    def alter(self, table, action):
        for schema in SCHEMAS:
            self.rows(f"ALTER TABLE {schema}.{table.id} {action}")
        self.alterations[table.id] += 1

    def copy(self, table, source, target):
        self.rows(f"CREATE OR REPLACE TABLE {target}.{table.id} AS FROM {source}.{table.id}")

    def replace(self, table, schema, query):
        self.rows(f"CREATE OR REPLACE TABLE {schema}.{table.id} AS {query}")

    def repeats(self, table, schema, cells):
        groups = f"SELECT 1 FROM {schema}.{table.id} GROUP BY {', '.join(cells)} HAVING count(*) > 1"
        return bool(self.rows(groups))

    def has_ever(self, table, condition):
        """Whether a row that is stored, or that a write function was given, meets the condition."""
        return any(self.rows(f"FROM {schema}.{table.id} WHERE {condition}") for schema in ("stored", "written"))

    def write(self, table, op, named, values, *, may_be_late=True):
        """`values` has a row of SQL for each row, with every column."""
        number, row_count = len(self.parts[table.id]), len(values)
        numbered = ", ".join(f"({number}, {n}, {row})" for n, row in enumerate(values))
        self.rows(f"INSERT INTO written.{table.id} VALUES {numbered}")
        if may_be_late and table.order_by and (op == "upsert" or table.order_by in named):
            row_count -= self._pass_over(table, op, number)
        if row_count:
            part = Part(number, op, frozenset(table.key if op == "delete" else named), table.key, row_count)
            self.parts[table.id] += (part,)
            self.pending[table.id] += (part,)
            self._apply(table, part)

    def _pass_over(self, table, op, number):
        """Removes the rows of a part that come too late, and returns how many."""
        given, key, order = f"written.{table.id} WHERE part = {number}", ", ".join(table.key), table.order_by
        both = f"SELECT n, {key}, {order} FROM {given} UNION ALL SELECT -1, {key}, {order} FROM live.{table.id}"
        ranks = f"dense_rank() OVER (ORDER BY {key}), dense_rank() OVER (ORDER BY {order} NULLS FIRST)"
        stored, late = {}, []
        for n, is_null, key, rank in self.rows(f"SELECT n, {order} IS NULL, {ranks} FROM ({both}) ORDER BY n"):
            if n >= 0 and not is_null and rank < stored.get(key, 0):
                late.append(n)
            elif n < 0 or op == "upsert" or (op == "update" and key in stored):
                stored[key] = rank
            else:
                stored.pop(key, None)
        self.rows(f"DELETE FROM {given} AND list_contains({late}, n)")
        return len(late)

    def rows_written(self):
        return sum(part.row_count for parts in self.parts.values() for part in parts)

    def flush(self, tables):
        for table in tables:
            if self.pending.pop(table.id, None):
                self.copy(table, "live", "stored")
                self.was_stored.add(table.id)

    def rebase(self, table):
        """Plain SQL counts as earlier than whatever is pending."""
        self.copy(table, "stored", "live")
        self.was_stored.add(table.id)
        for part in self.pending[table.id]:
            self._apply(table, part)

    def _apply(self, table, part):
        live, given = f"live.{table.id}", f"FROM written.{table.id} WHERE part = {part.number}"
        if part.op == "truncate":
            self.rows(f"DELETE FROM {live}")
        if part.op != "insert":
            given += f" QUALIFY n = max(n) OVER (PARTITION BY {', '.join(table.key)})"
        same_key = " AND ".join(f"old.{id} = new.{id}" for id in table.key)
        if part.op == "update":
            is_set = [id for id in table.columns if id in part.named and id not in table.key]
            cells = [
                f"if(n IS NULL, old.{id}, new.{id}) AS {id}" if id in is_set else f"old.{id}" for id in table.columns
            ]
            self.replace(
                table, "live", f"SELECT {', '.join(cells)} FROM {live} old LEFT JOIN ({given}) new ON {same_key}"
            )
        if part.op in ("upsert", "delete"):
            self.rows(f"DELETE FROM {live} old USING ({given}) new WHERE {same_key}")
        if part.op in ("insert", "upsert"):
            self.rows(f"INSERT INTO {live} SELECT * EXCLUDE (part, n) {given}")
