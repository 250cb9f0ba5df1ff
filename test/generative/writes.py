"""Steps that call the write functions."""

import json
from dataclasses import dataclass, replace

from generative.tables import need
from generative.world import Step, expect, fewer
from harness import literal

STREAM_OPS = {"upsert": ["c", "r", "u", "upsert"], "delete": ["d", "delete"], "insert": ["c", "insert"]}


@dataclass(frozen=True)
class Rows:
    """For one table, with one operation. On a table without a key, that is always an insert."""

    table: str
    op: str
    rows: tuple[dict, ...]

    @classmethod
    def draw(cls, chance, table, ops=("upsert", "upsert", "upsert", "update", "delete")):
        op = chance.choice(ops) if table.key else "upsert"
        if op == "upsert":
            return cls(table.id, op, table.draw_rows(chance, table.draw_ids(chance), known_keys=0.4))
        ids = [id for id in table.columns if id in table.key or (op == "update" and chance.random() < 0.6)]
        return cls(table.id, op, table.draw_rows(chance, ids, known_keys=0.85))

    def to_model(self, world):
        """Returns the table, the operation, and the columns that the rows name."""
        table = world.table(self.table)
        need(table.key or self.op == "upsert")
        op, named = self.op if table.key else "insert", table.named(self.rows)
        is_whole = op in ("insert", "upsert")
        for row in self.rows:
            need(all(row.get(id) is not None for id in table.key))
            need(not table.breaks_not_null(row if is_whole else dict.fromkeys(table.columns, "") | row))
            need(all(names_a_folder(table.columns[id], row.get(id)) for how, id in table.partition if how == "{}"))
        need(op != "update" or len(named) > len(table.key))
        defaults = {id: column.default if is_whole else None for id, column in table.columns.items()}
        values = [", ".join(literal(row.get(id, default)) for id, default in defaults.items()) for row in self.rows]
        world.model.write(table, op, [column.id for column in named], values)
        return table, op, named


def names_a_folder(column, value):
    """Whether a table can be partitioned by the value. lakefront refuses those that cannot."""
    return value is None or (len(value) < 100 and (column.type.name != "BLOB" or "\\" not in value))


def spell(form, named, rows, **extra):
    """The rows as SQL for a list of structs, or as Python's objects for JSON."""
    if form == "json":
        return [extra | {column.name: column.type.for_json(row[column.id]) for column in named} for row in rows]
    cell = (lambda column, text: column.type.sql(text)) if form == "typed" else (lambda _, text: literal(text))
    own = [f"{name}: {literal(text)}" for name, text in extra.items()]
    structs = [[*own, *(f"{literal(one.name)}: {cell(one, row[one.id])}" for one in named)] for row in rows]
    return "[" + ", ".join("{" + ", ".join(struct) + "}" for struct in structs) + "]"


def to_json(thing):
    return json.dumps(thing, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True)
class Write(Step):
    """One call: of `lakefront_write` or `lakefront_apply`, or of the function that is named after the operation."""

    function: str
    form: str
    parts: tuple[Rows, ...]
    producer: str | None = None
    """With one, the call is made twice, and the second must be found a duplicate."""
    signs_zeros: bool = False
    """Whether 0.0 is sent as -0.0, which must be stored without its sign."""
    door: str = "sql"
    """Or `http` or `python` for JSON, and `arrow` for structs."""

    @classmethod
    def draw(cls, chance, world):
        function = chance.choice(["call", "call", "call", "scalar", "write", "apply"])
        table, count = world.some_table(chance), chance.randint(1, 3)
        producer = world.new_id("p") if function != "scalar" and chance.random() < 0.05 else None
        if function == "write":
            parts = [Rows.draw(chance, world.some_table(chance)) for _ in range(count)]
        elif function == "apply":
            parts = [Rows.draw(chance, table, ("upsert", "upsert", "delete")) for _ in range(count)]
        else:
            parts = [Rows.draw(chance, table)]
        form = chance.choice(["typed", "typed", "text", "json"]) if len(parts) == 1 else "json"
        others = ["http", "python"] if form == "json" else [] if function == "write" else ["arrow"]
        door = "sql" if function == "scalar" else chance.choice(["sql", *others])
        return cls(function, form, tuple(parts), producer, chance.random() < 0.5, door)

    def run(self, world):
        steps = []
        for number, part in enumerate(self.parts):
            table, op, named = part.to_model(world)
            extra = {"op": STREAM_OPS[op][number % len(STREAM_OPS[op])]} if self.function == "apply" else {}
            steps.append((table.sql, op, spell(self.form, named, part.rows, **extra)))
        result = self.send(world, steps)
        if self.function != "scalar":
            expect("a write's result", [result[1:]], [(sum(len(part.rows) for part in self.parts), False)])
        if self.producer:
            expect("a repeated write's result", [self.send(world, steps)[2]], [True])
        if world.setup.write_path == "lake":
            world.flushed()

    def send(self, world, steps):
        table, op, body = steps[0]
        function = self.function if self.function in ("write", "apply") else op
        options = {"producer": self.producer, "sequence": 1} if self.producer else {}
        if op == "update" and self.form != "json" and self.function != "scalar":
            options["set_nulls"] = True
        if function == "write" and self.form == "json":
            body = to_json([{"table": table, op: rows} for table, op, rows in steps])
        elif function == "write":
            body = f"{{{literal(table)}: {{{literal(op)}: {body}}}}}"
        elif self.form == "json":
            body = to_json([row for _, _, rows in steps for row in rows])
        if self.signs_zeros:
            body = body.replace("'0.0'", "'-0.0'").replace('"0.0"', '"-0.0"')
        table = None if function == "write" else table
        if self.door != "sql":
            return world.send(self.door, function, table, body, options)
        arguments = ["'lake'", *[literal(table)] * bool(table), literal(body) if self.form == "json" else body]
        arguments += [f"{name} => {literal(value)}" for name, value in options.items()]
        verb = "SELECT" if self.function == "scalar" else "CALL"
        [result] = world.sql(f"{verb} lakefront_{function}({', '.join(arguments)})")
        return result

    def simpler(self):
        yield from self.with_fewer("parts")
        if len(self.parts) == 1 and (self.function, self.form, self.producer, self.door) != (
            "call",
            "text",
            None,
            "sql",
        ):
            yield Write("call", "text", self.parts)
        for at, part in enumerate(self.parts):
            for rows in fewer(part.rows):
                yield replace(self, parts=(*self.parts[:at], replace(part, rows=rows), *self.parts[at + 1 :]))
