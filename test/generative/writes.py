"""Steps that call the write functions."""

import json
from dataclasses import dataclass, replace

from generative import rules
from generative.tables import Skip, need
from generative.world import Step, Wrong, expect, fewer
from harness import literal

STREAM_OPS = {"upsert": ["c", "r", "u", "upsert"], "delete": ["d", "delete"], "insert": ["c", "insert"]}
STREAM_OPS |= {"update": ["patch"], "truncate": ["t", "truncate"]}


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
        others = table.columns if op == "update" else [table.order_by]
        ids = [id for id in table.columns if id in table.key or (id in others and chance.random() < 0.6)]
        return cls(table.id, op, table.draw_rows(chance, ids, known_keys=0.85))

    def resolve(self, world):
        """Returns the table, the operation, and the columns that the rows name."""
        table = world.table(self.table)
        if self.op == "truncate":
            return table, self.op, []
        need(table.key or self.op == "upsert")
        op, named = self.op if table.key else "insert", table.named(self.rows)
        is_whole = op in ("insert", "upsert")
        for row in self.rows:
            need(all(row.get(id) is not None for id in table.key))
            if op in ("insert", "upsert", "update"):
                cells = row if is_whole else dict.fromkeys(table.columns, "") | row
                need(not table.breaks_not_null(cells))
                need(not table.order_by or cells.get(table.order_by) is not None)
            need(all(names_a_folder(table.columns[id], row.get(id)) for how, id in table.partition if how == "{}"))
        need(op != "update" or len(named) > len(table.key))
        need(op != "add" or all(column.id in table.key or rules.is_number(column) for column in named))
        return table, op, named

    def to_model(self, world, at_least):
        """Returns part of the error, if the call must fail."""
        table, op, named = self.resolve(world)
        if op in rules.CONDITIONS:
            return rules.check(world, table, op, self.rows)
        if op == "add":
            return rules.add(world, table, self.rows, at_least)
        defaults = {id: column.default if op in ("insert", "upsert") else None for id, column in table.columns.items()}
        values = [", ".join(literal(row.get(id, default)) for id, default in defaults.items()) for row in self.rows]
        world.model.write(table, op, [column.id for column in named], values)
        return None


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
    idempotency_key: str | None = None
    at_least: int | None = None

    @classmethod
    def draw(cls, chance, world):
        function = chance.choice(["call", "call", "call", "scalar", "write", "apply"])
        table, count = world.some_table(chance), chance.randint(1, 3)
        producer = world.new_id("p") if function != "scalar" and chance.random() < 0.05 else None
        if function == "write":
            parts = [Rows.draw(chance, world.some_table(chance)) for _ in range(count)]
        elif function == "apply":
            parts = [Rows.draw(chance, table) for _ in range(count)]
        else:
            parts = [Rows.draw(chance, table)]
        form = chance.choice(["typed", "typed", "text", "json"]) if len(parts) == 1 else "json"
        return cls.draw_call(chance, function, form, parts, producer)

    @classmethod
    def draw_call(cls, chance, function, form, parts, producer):
        others = ["http", "python"] if form == "json" else [] if function == "write" else ["arrow"]
        door = "sql" if function == "scalar" else chance.choice(["sql", *others])
        key = chance.choice("abc") if function != "scalar" and chance.random() < 0.2 else None
        return cls(function, form, tuple(parts), producer, chance.random() < 0.5, door, key)

    def run(self, world):
        steps = []
        for number, part in enumerate(self.parts):
            table, op, named = part.resolve(world)
            extra = {"op": STREAM_OPS[op][number % len(STREAM_OPS[op])]} if self.function == "apply" else {}
            steps.append((table.sql, op, spell(self.form, named, part.rows, **extra)))
        before = world.model.rows_written()
        refusals = [part.to_model(world, self.at_least) for part in self.parts]
        if self.idempotency_key in world.idempotency_keys:
            first = world.idempotency_keys[self.idempotency_key]
            expect("the result for a used key", [self.send(world, steps)[::2]], [(first, True)])
            raise Skip
        if refusal := next(filter(None, refusals), None):
            self.send(world, steps, may_refuse=refusal)
            raise Wrong(f"a call that should fail was accepted: {refusal}")
        result = self.send(world, steps)
        if self.function != "scalar":
            row_count = sum(len(part.rows) for part in self.parts if part.op not in rules.CONDITIONS)
            has_lsn = world.setup.write_path == "wal" and world.model.rows_written() > before
            expect("a write's result", [(result[0] is not None, *result[1:])], [(has_lsn, row_count, False)])
        if self.idempotency_key:
            world.idempotency_keys[self.idempotency_key] = result[0]
        if self.producer:
            expect("a repeated write's result", [self.send(world, steps)[2]], [True])
        if world.setup.write_path == "lake":
            world.flushed()

    def send(self, world, steps, may_refuse=None):
        table, op, body = steps[0]
        function = self.function if self.function in ("write", "apply") else op
        options = {"producer": self.producer, "sequence": 1} if self.producer else {}
        given = {"idempotency_key": self.idempotency_key, "at_least": self.at_least}
        options |= {name: value for name, value in given.items() if value is not None}
        if function == "write":
            steps = [(table, op, True if op == "truncate" else rows) for table, op, rows in steps]
        if op in ("update", "expect") and self.form != "json" and self.function != "scalar":
            options["set_nulls"] = True
        if function == "write" and self.form == "json":
            body = to_json([{"table": table, op: rows} for table, op, rows in steps])
        elif function == "write":
            body = f"{{{literal(table)}: {{{literal(op)}: {body}}}}}"
        elif self.form == "json":
            body = to_json([row for _, _, rows in steps for row in rows])
        if self.signs_zeros:
            body = body.replace("'0.0'", "'-0.0'").replace('"0.0"', '"-0.0"')
        table, body = None if function == "write" else table, "" if function == "truncate" else body
        if self.door != "sql":
            return world.send(self.door, function, table, body, options, may_refuse=may_refuse)
        arguments = ["'lake'", *[literal(table)] * bool(table), literal(body) if self.form == "json" else body]
        arguments = arguments[:2] if function == "truncate" else arguments
        arguments += [f"{name} => {literal(value)}" for name, value in options.items()]
        verb = "SELECT" if self.function == "scalar" else "CALL"
        [result] = world.sql(f"{verb} lakefront_{function}({', '.join(arguments)})", may_refuse=may_refuse)
        return result

    def simpler(self):
        yield from self.with_fewer("parts")
        function = "write" if self.parts[0].op in rules.CONDITIONS else "call"
        plainest = type(self)(function, "text", self.parts, at_least=self.at_least)
        if len(self.parts) == 1 and self != plainest and self.parts[0].op != "truncate":
            yield plainest
        for at, part in enumerate(self.parts):
            for rows in fewer(part.rows):
                yield replace(self, parts=(*self.parts[:at], replace(part, rows=rows), *self.parts[at + 1 :]))


class Decide(Write):
    """A call with conditions or sums. One that fails as it should has changed nothing, and counts as skipped."""

    @classmethod
    def draw(cls, chance, world):
        count, parts = chance.choice([1, 1, 2, 3, 4]), []
        form = chance.choice(["typed", "text", "json"]) if count == 1 else "json"
        for _ in range(count):
            table = world.some_table(chance)
            op = chance.choice(["add", "add", "expect", "expect", "expect_absent", *["other"] * (count - 1)])
            if op == "other" or not table.key:
                parts.append(Rows.draw(chance, table))
            elif op == "add":
                parts.append(Rows(table.id, op, rules.draw_amounts(chance, table)))
                # A column's own type may not hold a negative amount.
                form = "text" if form == "typed" else form
            else:
                parts.append(Rows(table.id, op, rules.draw_condition(chance, world, table, op, nested=form != "json")))
        is_add = [part.op for part in parts] == ["add"]
        function = chance.choice(["call", "call", "scalar", "write"]) if is_add else "write"
        producer = world.new_id("p") if function != "scalar" and chance.random() < 0.15 else None
        at_least = chance.choice([None, None, 0, 0, -5, 2]) if function != "scalar" else None
        return replace(cls.draw_call(chance, function, form, parts, producer), at_least=at_least)
