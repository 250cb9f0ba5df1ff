"""Steps that make tables and change their columns, keys, partitions and sort orders.

None may turn a pending write into a dead letter: such a step is skipped.
"""

from dataclasses import dataclass, replace

from generative.tables import Column, Table, need, quoted
from generative.values import SCALARS, Type, draw_key_type, draw_scalar_type, draw_type
from generative.world import Step, expect
from harness import literal


def draw_column(chance, world, column_type):
    has_default = not column_type.parts and chance.random() < 0.25
    default = chance.choice(SCALARS[column_type.name].plain) if has_default else None
    return Column(world.new_id("c"), column_type, default)


def draw_order_by(chance, columns, key, share):
    ids = [column.id for column in columns if column.type.can_be_key and column.id not in key]
    return chance.choice(ids) if ids and chance.random() < share else None


def definition(column):
    return f"{column.id} {column.type}" + (f" DEFAULT {literal(column.default)}" if column.default else "")


def alter(world, table, action, **options):
    world.sql(f"ALTER TABLE lake.{table.sql} {action}", **options)


@dataclass(frozen=True)
class Create(Step):
    table: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    order_by: str | None = None

    @classmethod
    def draw(cls, chance, world):
        need(len(world.tables) < 2)
        key = [draw_column(chance, world, draw_key_type(chance)) for _ in range(chance.choice([0, 1, 1, 1, 2, 3]))]
        count = chance.choice([0, 1, 2, 2, 3, 4]) if key else chance.randint(1, 4)
        columns = key + [draw_column(chance, world, draw_type(chance)) for _ in range(count)]
        chance.shuffle(columns)
        ids = tuple(column.id for column in key)
        return cls(world.new_id("t"), tuple(columns), ids, draw_order_by(chance, columns, ids, 0.3))

    def run(self, world):
        table = Table(self.table, self.table, {column.id: replace(column) for column in self.columns})
        world.model.create(table)
        world.sql(f"CREATE TABLE lake.{table.sql} ({', '.join(map(definition, self.columns))})")
        world.tables[table.id] = table
        world.history_from[table.id] = world.snapshot()
        if key := tuple(id for id in self.key if id in table.columns):
            SetKey(table.id, key, self.order_by if self.order_by in table.columns else None).run(world)

    def simpler(self):
        yield from self.with_fewer("columns")
        if self.key:
            yield replace(self, key=())


@dataclass(frozen=True)
class SetKey(Step):
    table: str
    key: tuple[str, ...]
    order_by: str | None = None

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        ids = [id for id, column in table.columns.items() if column.type.can_be_key]
        key = tuple(chance.sample(ids, min(len(ids), chance.randint(1, 3))))
        key = table.key if table.key and chance.random() < 0.5 else key
        return cls(table.id, key, draw_order_by(chance, table.columns.values(), key, 0.6))

    def run(self, world):
        table = world.table(self.table)
        need(self.key and (self.key, self.order_by) != (table.key, table.order_by))
        names = [table.column(id).name for id in self.key]
        order_by = f", order_by => {literal(table.column(self.order_by).name)}" if self.order_by else ""
        sql = f"CALL lakefront_set_key('lake', {literal(table.sql)}, {literal(names)}{order_by})"
        has_null = world.model.rows(f"FROM live.{table.id} WHERE {' OR '.join(f'{id} IS NULL' for id in self.key)}")
        if has_null or world.model.repeats(table, "live", self.key):
            world.refuses(sql, "NULL|repeat|more than")
        else:
            world.sql(sql)
            table.key, table.order_by = self.key, self.order_by
        world.flushed()


@dataclass(frozen=True)
class DropKey(Step):
    table: str

    @classmethod
    def draw(cls, chance, world):
        return cls(world.some_table(chance).id)

    def run(self, world):
        table = world.table(self.table)
        need(table.key)
        dropped = world.sql(f"SELECT key FROM lakefront_drop_key('lake', {literal(table.sql)})")
        expect("the key that is dropped", dropped[0][0], [table.columns[id].name for id in table.key], ordered=True)
        table.key, table.order_by = (), None
        world.flushed()


@dataclass(frozen=True)
class AddColumn(Step):
    table: str
    column: Column

    @classmethod
    def draw(cls, chance, world):
        return cls(world.some_table(chance).id, draw_column(chance, world, draw_type(chance)))

    def run(self, world):
        table = world.table(self.table)
        world.model.alter(table, f"ADD COLUMN {definition(self.column)}")
        alter(world, table, f"ADD COLUMN {definition(self.column)}")
        table.columns[self.column.id] = replace(self.column)


@dataclass(frozen=True)
class OnColumn(Step):
    table: str
    column: str

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        return cls(table.id, chance.choice(list(table.columns)))

    def find(self, world):
        return world.table(self.table), world.table(self.table).column(self.column)


class DropColumn(OnColumn):
    def run(self, world):
        table, column = self.find(world)
        need(len(table.columns) > 1 and all(id != column.id for _, id in table.partition + table.order))
        need(column.id not in table.key or not world.model.pending[table.id])
        world.model.alter(table, f"DROP COLUMN {column.id}")
        alter(world, table, f"DROP COLUMN {column.sql}")
        del table.columns[column.id]
        if column.id in (*table.key, table.order_by):
            table.order_by = None
        if column.id in table.key:
            table.key = ()


class ToggleNotNull(OnColumn):
    def run(self, world):
        table, column = self.find(world)
        if not column.not_null:
            pending = [part for part in world.model.pending[table.id] if part.op != "delete"]
            numbers = [part.number for part in pending if part.op != "update" or column.id in part.named]
            written = f"written.{table.id} WHERE list_contains({numbers}, part) AND"
            for source in (f"stored.{table.id} WHERE", written):
                need(not world.model.rows(f"FROM {source} {column.id} IS NULL"))
        # DuckLake goes by the column's statistics, which may be missing, or count rows that are gone.
        action = f"ALTER {column.sql} {'DROP' if column.not_null else 'SET'} NOT NULL"
        alter(world, table, action, may_refuse="Cannot SET NOT NULL")
        column.not_null = not column.not_null


@dataclass(frozen=True)
class Rename(Step):
    table: str
    column: str | None
    name: str

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        name = chance.choice(["{}", "{}", "Up{}", "two words {}", "it's {}"]).format(world.new_id("n"))
        return cls(table.id, chance.choice([None, *table.columns]), name)

    def run(self, world):
        table = world.table(self.table)
        renamed = table.column(self.column) if self.column else table
        alter(world, table, f"RENAME {renamed.sql if self.column else ''} TO {quoted(self.name)}")
        renamed.name = self.name


@dataclass(frozen=True)
class Retype(Step):
    """Widens a column or a part of it, or adds or drops a struct's field."""

    table: str
    column: str
    old: Type
    new: Type

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        choices = [(column, new) for column in table.columns.values() for new in changes(chance, world, column.type)]
        need(choices)
        column, new = chance.choice(choices)
        return cls(table.id, column.id, column.type, new)

    def run(self, world):
        table = world.table(self.table)
        column = table.column(self.column)
        need(column.type == self.old)
        world.model.alter(table, f"ALTER {column.id} TYPE {self.new}")
        if column.id in table.key and self.new.name == "DOUBLE" and self.old.name == "BIGINT":
            # Keys that differ only in their last digits would become one.
            need(not world.model.has_ever(table, f"abs({column.id}) >= {2**53}"))
        alter(world, table, f"ALTER {column.sql} TYPE {self.new}")
        column.type, table.has_wrong_bounds = self.new, True


def changes(chance, world, old):
    """The types that differ from `old` in one place."""
    if not old.parts:
        yield from map(Type, SCALARS[old.name].wider)
    for at, (name, part) in enumerate(old.parts):
        for new in changes(chance, world, part) if name != "key" else ():
            yield Type(old.name, (*old.parts[:at], (name, new), *old.parts[at + 1 :]))
    if old.name == "STRUCT":
        yield Type(old.name, (*old.parts, (world.new_id("f"), draw_scalar_type(chance))))
        if len(old.parts) > 1:
            yield Type(old.name, old.parts[1:])


@dataclass(frozen=True)
class Partition(Step):
    table: str
    by: tuple[tuple[str, str], ...]

    @classmethod
    def draw(cls, chance, world):
        table, by = world.some_table(chance), []
        for column in (table.some_column(chance) for _ in range(chance.choice([0, 1, 1, 1, 1, 2]))):
            transforms = ["{}", f"bucket({chance.choice([2, 3, 8])}, {{}})"]
            if column.type.name.startswith(("DATE", "TIMESTAMP")):
                transforms += ["year({})", "month({})", "day({})", "hour({})"]
            if not column.type.parts:
                by.append((chance.choice(transforms), column.id))
        return cls(table.id, tuple(dict.fromkeys(by)))

    def run(self, world):
        table = world.table(self.table)
        need(self.by or table.partition)
        by = ", ".join(transform.format(table.column(id).sql) for transform, id in self.by)
        for column in (table.column(id) for transform, id in self.by if transform == "{}"):
            # As `writes.names_a_folder`, for the rows that are there.
            unfit = f"length({column.id}::VARCHAR) >= 100"
            unfit += f" OR contains({column.id}::VARCHAR, '\\')" if column.type.name == "BLOB" else ""
            need(not world.model.has_ever(table, unfit))
        alter(world, table, f"SET PARTITIONED BY ({by})" if by else "RESET PARTITIONED BY")
        table.partition, table.has_old_files = self.by, table.id in world.model.was_stored

    def simpler(self):
        return self.with_fewer("by")


@dataclass(frozen=True)
class Sort(Step):
    table: str
    by: tuple[tuple[str, str], ...]

    @classmethod
    def draw(cls, chance, world):
        table = world.some_table(chance)
        ids = dict.fromkeys(table.some_column(chance).id for _ in range(chance.choice([0, 1, 1, 1, 2])))
        orders = ["{}", "{} DESC", "{} ASC NULLS FIRST", "{} DESC NULLS LAST", "({}::VARCHAR) DESC"]
        return cls(table.id, tuple((chance.choice(orders), id) for id in ids))

    def run(self, world):
        table = world.table(self.table)
        need(self.by or table.order)
        by = ", ".join(order.format(table.column(id).sql) for order, id in self.by)
        alter(world, table, f"SET SORTED BY ({by})" if by else "RESET SORTED BY")
        table.order = self.by

    def simpler(self):
        return self.with_fewer("by")
