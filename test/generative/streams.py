"""Writes as a stream makes them: with truncates, patches, bad rows and new fields."""

from dataclasses import dataclass, replace

from generative.tables import Column, need
from generative.values import Type
from generative.world import Step, expect
from generative.writes import Rows, Write, spell, to_json
from harness import literal

BAD_LINES = ['{"op": "c", "stranger": 1}', '{"op": "none"}', "not JSON", '{"cut": "sh', "7"]
NEW_TYPES = ["BOOLEAN", "INTEGER", "BIGINT", "DOUBLE", "VARCHAR", "DATE", "TIMESTAMPTZ", "UUID"]


class Truncate(Write):
    """Alone, or among other writes of one call."""

    @classmethod
    def draw(cls, chance, world):
        table, function = world.some_table(chance), chance.choice(["call", "write", "apply"])
        parts = [Rows.draw(chance, table) for _ in range(0 if function == "call" else chance.randint(0, 3))]
        parts.insert(chance.randint(0, len(parts)), Rows(table.id, "truncate", ({},)))
        return cls.draw_call(chance, function, "json", parts, None)


@dataclass(frozen=True)
class Reject(Step):
    """Lines of which some are bad. Those become dead letters, once."""

    part: Rows
    bad: tuple[tuple[int, str], ...]

    @classmethod
    def draw(cls, chance, world):
        part = Rows.draw(chance, world.some_table(chance))
        count = chance.randint(1, 3)
        return cls(part, tuple((chance.randint(0, len(part.rows)), chance.choice(BAD_LINES)) for _ in range(count)))

    def run(self, world):
        table, op, named = self.part.resolve(world)
        lines = [to_json(row) for row in spell("json", named, self.part.rows, op={"update": "patch"}.get(op, op))]
        for at, line in self.bad:
            lines.insert(at, line)
        self.part.to_model(world, None)
        count = "SELECT count(*) FROM lakefront_dead_letters('lake')"
        [(before,)] = world.sql(count)
        options = f"on_error => 'dead_letter', producer => '{world.new_id('p')}', sequence => 1"
        arguments = f"'lake', {literal(table.sql)}, {literal(chr(10).join(lines))}, {options}"
        call = f"SELECT row_count, duplicate, rejected FROM lakefront_apply({arguments})"
        expect("a write with bad rows", world.sql(call), [(len(self.part.rows), False, len(self.bad))])
        expect("its repeat", [world.sql(call)[0][1]], [True])
        expect("the number of dead letters", world.sql(count), [(before + len(self.bad),)])
        if world.setup.write_path == "lake":
            world.flushed()


@dataclass(frozen=True)
class Evolve(Step):
    """An upsert whose rows have one more field than their table."""

    part: Rows
    column: Column

    @classmethod
    def draw(cls, chance, world):
        part = Rows.draw(chance, world.some_table(chance), ["upsert"])
        column = Column(world.new_id("c"), Type(chance.choice(NEW_TYPES)))
        rows = tuple(row | {column.id: column.type.draw(chance)} for row in part.rows)
        return cls(replace(part, rows=rows), column)

    def run(self, world):
        table, op, named = self.part.resolve(world)
        need(self.column.id not in table.columns)
        rows = spell("typed", [*named, self.column], self.part.rows)
        world.model.rows(f"SELECT {rows}")
        world.model.alter(table, f"ADD COLUMN {self.column.id} {self.column.type}")
        table.columns[self.column.id] = replace(self.column)
        self.part.to_model(world, None)
        world.sql(f"CALL lakefront_{op}('lake', {literal(table.sql)}, {rows}, evolve => true)")
        if world.setup.write_path == "lake":
            world.flushed()
