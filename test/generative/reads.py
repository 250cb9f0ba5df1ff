"""Steps that run one query on the lake and on the model."""

from dataclasses import dataclass

from generative import stock_faults
from generative.tables import Condition, need
from generative.world import Step, expect
from generative.writes import spell, to_json
from harness import literal

# `{c}` is a column.
SHAPES = {
    "rows": "FROM {table}",
    "count": "SELECT count(*) FROM {table}",
    "bounds": "SELECT min({c}), max({c}), count({c}), count(*) FROM {table}",
    "most": "SELECT max({c}) FROM {table}",
    "groups": "SELECT {c}, count(*) FROM {table} GROUP BY 1",
    "sorted": "SELECT {c} FROM {table} ORDER BY {c}",
    "first": "SELECT {c} FROM {table} ORDER BY {c} NULLS FIRST LIMIT 2",
    "last": "SELECT {c} FROM {table} ORDER BY {c} DESC LIMIT 3",
}
ORDERED = ("sorted", "first", "last")
MODEL_SCHEMAS = {"lake_live": "live", "lake": "stored", "replica": "live"}


@dataclass(frozen=True)
class Query:
    table: str
    shape: str = "rows"
    column: str | None = None
    where: tuple[Condition, ...] = ()

    @classmethod
    def draw(cls, chance, table):
        column, shape = table.some_column(chance), chance.choice(["rows"] * 6 + list(SHAPES))
        count = chance.choice([1, 1, 1, 2] if shape in ("rows", "count") else [0, 0, 1])
        return cls(table.id, shape, column.id, tuple(Condition.draw(chance, table) for _ in range(count)))

    def check(self, world, source):
        table = world.table(self.table)
        column = table.column(self.column) if "{c}" in SHAPES[self.shape] else None
        need(source != "lake" or not column or stock_faults.can_filter(table))
        need(source != "lake" or self.shape not in ("bounds", "most") or not table.has_loose_bounds)

        def sql(name, database):
            where = " AND ".join(condition.sql(table, database) for condition in self.where)
            cell = column and (column.id if database == "model" else column.sql)
            return SHAPES[self.shape].format(table=f"{name} WHERE {where}" if where else name, c=cell)

        expected = world.model.texts(sql(f"{MODEL_SCHEMAS[source]}.{table.id}", "model"))
        found = world.texts(sql(f"{source}.{table.sql}", source))
        is_whole = self.shape == "rows" and not self.where
        expect(source if is_whole else f"a query of {source}", found, expected, ordered=self.shape in ORDERED)


@dataclass(frozen=True)
class Read(Step):
    source: str
    query: Query

    @classmethod
    def draw(cls, chance, world):
        return cls(chance.choice(["lake_live", "lake_live", "lake"]), Query.draw(chance, world.some_table(chance)))

    def run(self, world):
        self.query.check(world, self.source)


@dataclass(frozen=True)
class Get(Step):
    table: str
    keys: tuple[dict, ...]
    form: str = "typed"

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        need(table.key)
        if chance.random() < 0.5:
            return cls.of_all(table)
        return cls(table.id, table.draw_rows(chance, table.key, known_keys=0.8), chance.choice(["text", "json"]))

    @classmethod
    def of_all(cls, table):
        """The keys that were drawn before, which an earlier get has likely left in the cache."""
        return cls(table.id, tuple(row for row in table.seen if all(row.get(id) is not None for id in table.key)))

    def run(self, world):
        table = world.table(self.table)
        need(table.key and self.keys and all(row.get(id) is not None for row in self.keys for id in table.key))
        columns, key = [table.columns[id] for id in table.key], ", ".join(table.key)
        cells = (", ".join(column.type.sql(row[column.id]) for column in columns) for row in self.keys)
        values = ", ".join(f"({n}, {row})" for n, row in enumerate(cells))
        wanted = f"SELECT min(n) AS n, {key} FROM (VALUES {values}) t(n, {key}) GROUP BY ALL"
        expected = world.model.texts(f"SELECT t.* FROM live.{table.id} t JOIN ({wanted}) USING ({key}) ORDER BY n")
        keys = spell(self.form, columns, self.keys)
        keys = literal(to_json(keys)) if self.form == "json" else keys
        found = world.texts(f"FROM lakefront_get('lake', {literal(table.sql)}, {keys})")
        expect("lakefront_get", found, expected, ordered=True)

    def simpler(self):
        return self.with_fewer("keys")
