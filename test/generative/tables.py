"""What a script knows of a table, and the rows and conditions that it draws for one."""

from dataclasses import dataclass, field

from generative import stock_faults
from generative.values import Type

KEEPS_SEEN = 60


class Skip(Exception):
    """The step makes no sense in the present state, and has done nothing."""


def need(condition):
    if not condition:
        raise Skip


def quoted(name):
    return name if name.isalnum() and name.islower() else '"' + name.replace('"', '""') + '"'


@dataclass
class Column:
    id: str
    """Its name in the model, and at first in the lake."""
    type: Type
    default: str | None = None
    name: str = ""
    not_null: bool = False

    def __post_init__(self):
        self.name = self.name or self.id

    @property
    def sql(self):
        return quoted(self.name)


@dataclass
class Table:
    id: str
    name: str
    columns: dict[str, Column]
    key: tuple[str, ...] = ()
    order_by: str | None = None
    partition: tuple[tuple[str, str], ...] = ()
    """Pairs of a transform, as in `year({})`, and a column's id."""
    order: tuple[tuple[str, str], ...] = ()
    has_old_files: bool = False
    """Whether it may have rows from before its present partitioning, which maintenance has not yet written anew."""
    has_wrong_bounds: bool = False
    """Whether plain SQL may have left its statistics wrong since the last maintenance."""
    has_loose_bounds: bool = False
    """Whether its bounds may be the values of rows that it never had."""
    seen: list[dict] = field(default_factory=list)
    """Rows that were drawn before. Keys and constants are taken from them, so that they hit something."""

    @property
    def sql(self):
        return quoted(self.name)

    def column(self, id):
        need(id in self.columns)
        return self.columns[id]

    def has_key(self, row):
        """A condition for the model."""
        return " AND ".join(f"{id} = {self.columns[id].type.sql(row[id])}" for id in self.key)

    def some_column(self, chance):
        """Those by which DuckLake skips files are the likelier."""
        special = [*self.key, *(id for _, id in self.partition + self.order)]
        return self.columns[chance.choice([*self.columns, *special])]

    def some_value(self, chance, column):
        known = [row[column.id] for row in self.seen if row.get(column.id) is not None]
        return chance.choice(known) if known and chance.random() < 0.8 else column.type.draw(chance)

    def draw_rows(self, chance, ids, *, known_keys):
        """Rows with the columns `ids`. `known_keys` is the share of them that takes the key of an earlier row."""
        count = chance.choice([1, 1, 2, 3, 5, 8, 14, 25]) if chance.random() < 0.997 else 2500
        nulls = {id: chance.choice([0, 0, 0.2, 0.5, 1]) for id in ids}
        rows = []
        for _ in range(count):
            old = chance.choice(self.seen) if self.seen and chance.random() < known_keys else {}
            row = {}
            for id in ids:
                column = self.columns[id]
                if id in self.key:
                    row[id] = old.get(id) or column.type.draw(chance)
                else:
                    is_null = not column.not_null and id != self.order_by and chance.random() < nulls[id]
                    row[id] = None if is_null else column.type.draw(chance)
            rows.append(row)
        self.seen = (self.seen + rows)[-KEEPS_SEEN:]
        return tuple(rows)

    def draw_ids(self, chance):
        """The columns that a write of whole rows names."""
        if chance.random() < 0.8:
            return list(self.columns)
        needed = [id for id, column in self.columns.items() if id in (*self.key, self.order_by) or column.not_null]
        return [id for id in self.columns if id in needed or chance.random() < 0.5] or list(self.columns)

    def named(self, rows):
        """The columns that `rows` name and that still exist."""
        need(rows)
        columns = [column for id, column in self.columns.items() if id in rows[0]]
        need(columns)
        return columns

    def breaks_not_null(self, row):
        columns = [column for id, column in self.columns.items() if column.not_null or id in self.key]
        return any(row.get(column.id, column.default) is None for column in columns)


@dataclass(frozen=True)
class Condition:
    column: str
    template: str
    """`{0}` is the column, and the constants follow."""
    constants: tuple[str, ...] = ()
    field: str | None = None

    @classmethod
    def draw(cls, chance, table):
        column = table.some_column(chance)
        templates = ["{0} = {1}"] * 4 + ["{0} < {1}", "{0} >= {1}", "{0} > {1}", "{0} <> {1}", "{0} IN ({1}, {2})"]
        templates += ["{0} > {1} AND {0} <= {2}", "({0} <= {1} OR {0} IS NULL)", "{0} IS NULL", "{0} IS NOT NULL"]
        if column.type.name == "STRUCT":
            name, part = chance.choice(column.type.parts)
            return cls(column.id, chance.choice(templates), (part.draw(chance), part.draw(chance)), name)
        return cls(column.id, chance.choice(templates), tuple(table.some_value(chance, column) for _ in range(2)))

    def sql(self, table, source):
        """`source` is `model`, `lake` for plain SQL, or another database that has the table."""
        column = table.column(self.column)
        cell, cell_type = column.id if source == "model" else column.sql, column.type
        if source == "lake":
            need(stock_faults.can_filter(table))
            cell = f"TRY({cell})" if column.id in stock_faults.unprunable(table) else cell
        if self.field:
            need(self.field in dict(cell_type.parts))
            cell, cell_type = f"({cell}).{self.field}", dict(cell_type.parts)[self.field]
        # DuckDB makes a BETWEEN of two bounds, and has none for nested values.
        need(not cell_type.parts or " AND " not in self.template)
        return self.template.format(cell, *map(cell_type.sql, self.constants))
