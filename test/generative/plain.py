"""Plain SQL on the lake, alone and in transactions. A seed's inlining limit lies below, among or above their sizes."""

from dataclasses import dataclass, replace

from generative import stock_faults
from generative.tables import Condition, need
from generative.world import Step
from generative.writes import names_a_folder
from harness import literal


@dataclass(frozen=True)
class Insert(Step):
    table: str
    rows: tuple[dict, ...]

    @classmethod
    def draw(cls, chance, table):
        return cls(table.id, table.draw_rows(chance, table.draw_ids(chance), known_keys=0.2))

    def to_model(self, world):
        table = world.table(self.table)
        named = table.named(self.rows)
        rows = [row for row in self.rows if not table.breaks_not_null(row) and fits(world, table, row)]
        need(rows and all(table.column(id) in named for id in table.key))
        if table.key:
            rows = self._with_new_keys(world, table, rows)
        cells = [[row.get(id, column.default) for id, column in table.columns.items()] for row in rows]
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in cells)
        world.model.rows(f"INSERT INTO stored.{table.id} VALUES {values}")
        values = ", ".join(f"({', '.join(literal(row[column.id]) for column in named)})" for row in rows)
        return f"INSERT INTO lake.{table.sql} ({', '.join(column.sql for column in named)}) VALUES {values}"

    @staticmethod
    def _with_new_keys(world, table, rows):
        """Plain SQL does not keep a key unique by itself."""
        key = ", ".join(table.key)
        keys = [", ".join(table.columns[id].type.sql(row[id]) for id in table.key) for row in rows]
        values = ", ".join(f"({n}, {cells})" for n, cells in enumerate(keys))
        new = f"(VALUES {values}) new(n, {key}) ANTI JOIN stored.{table.id} USING ({key})"
        found = world.model.rows(f"SELECT min(n) FROM {new} GROUP BY {key} ORDER BY 1")
        need(found)
        return [rows[n] for (n,) in found]

    def simpler(self):
        return self.with_fewer("rows")


@dataclass(frozen=True)
class Update(Step):
    table: str
    column: str
    value: str | None
    where: Condition

    @classmethod
    def draw(cls, chance, table):
        column = chance.choice(list(table.columns.values()))
        value = None if chance.random() < 0.2 else column.type.draw(chance)
        return cls(table.id, column.id, value, Condition.draw(chance, table))

    def to_model(self, world):
        table = world.table(self.table)
        column = table.column(self.column)
        need(column.id not in table.key and (self.value is not None or not column.not_null))
        need(fits(world, table, {column.id: self.value}) and stock_faults.can_update(table))
        value = column.type.sql(self.value)
        # The other cells are written again too.
        hit = world.model.texts(f"FROM stored.{table.id} WHERE {self.where.sql(table, 'model')}")
        need(all(fits(world, table, dict(zip(table.columns, row, strict=True))) for row in hit))
        world.model.rows(f"SELECT {value}")
        cell = f"if({self.where.sql(table, 'model')}, {value}, {column.id}) AS {column.id}"
        world.model.replace(table, "stored", f"SELECT * REPLACE ({cell}) FROM stored.{table.id}")
        return f"UPDATE lake.{table.sql} SET {column.sql} = {value} WHERE {self.where.sql(table, 'lake')}"


@dataclass(frozen=True)
class Delete(Step):
    table: str
    where: Condition | None

    @classmethod
    def draw(cls, chance, table):
        return cls(table.id, Condition.draw(chance, table) if chance.random() < 0.9 else None)

    def to_model(self, world):
        table = world.table(self.table)
        in_model, in_lake = (self.where.sql(table, it) if self.where else "true" for it in ("model", "lake"))
        world.model.rows(f"DELETE FROM stored.{table.id} WHERE {in_model}")
        return f"DELETE FROM lake.{table.sql} WHERE {in_lake}"


def fits(world, table, row):
    """Whether plain SQL can write the row, which lakefront does not check."""
    if not all(stock_faults.keeps_digits(world.setup, column, row.get(id)) for id, column in table.columns.items()):
        return False
    return all(names_a_folder(table.columns[id], row.get(id)) for how, id in table.partition if how == "{}")


@dataclass(frozen=True)
class Transaction(Step):
    statements: tuple[Insert | Update | Delete, ...]

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        kinds = chance.choices([Insert, Update, Delete], k=chance.choice([1, 1, 2, 3]))
        if len(kinds) > 1 and chance.random() < 0.6:
            kinds[0] = Insert
        tables = [table if chance.random() < 0.9 else world.some_table(chance) for _ in kinds]
        return cls(tuple(kind.draw(chance, table) for kind, table in zip(kinds, tables, strict=True)))

    def run(self, world):
        for statement in self.statements:
            need(isinstance(statement, Delete) or stock_faults.can_write(world.setup, world.table(statement.table)))
        empty = [id for id in world.tables if not world.model.rows(f"FROM stored.{id} LIMIT 1")]
        statements = [statement.to_model(world) for statement in self.statements]
        for id in dict.fromkeys(statement.table for statement in self.statements):
            table = world.tables[id]
            table.has_wrong_bounds |= stock_faults.forgets_bounds(table, id in empty, statements)
            table.has_loose_bounds |= stock_faults.loosens_bounds(world.setup, statements)
            world.model.rebase(table)
        for sql in statements if len(statements) == 1 else ["BEGIN", *statements, "COMMIT"]:
            world.sql(sql)

    def simpler(self):
        yield from self.with_fewer("statements")
        for at, statement in enumerate(self.statements):
            for simpler in statement.simpler():
                yield replace(self, statements=(*self.statements[:at], simpler, *self.statements[at + 1 :]))
