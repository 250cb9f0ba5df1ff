"""The steps of a write that depend on the rows that they find: `expect`, `expect_absent` and `add`."""

import math
import struct
from decimal import Decimal, localcontext

from generative.tables import need
from generative.values import SCALARS
from harness import literal

CONDITIONS = ("expect", "expect_absent")
FAILED = "condition failed"
FLOATS = ("FLOAT", "DOUBLE")


def is_number(column):
    return column.type.name.endswith(("INT", "INTEGER", *FLOATS)) or column.type.name.startswith("DECIMAL")


def draw_condition(chance, world, table, op, *, nested):
    """Mostly one that holds. `nested` says whether it may name such columns, whose text JSON cannot carry."""
    live = [dict(zip(table.columns, row, strict=True)) for row in world.model.texts(f"FROM live.{table.id}")]
    if op == "expect_absent" or not live:
        return table.draw_rows(chance, table.key, known_keys=0.15)[:2]
    others = [id for id, column in table.columns.items() if id not in table.key and (nested or not column.type.parts)]
    ids = [*table.key, *(id for id in others if chance.random() < 0.8)]
    rows = [{id: row[id] for id in ids} for row in chance.choices(sorted(live, key=str), k=chance.randint(1, 4))]
    if chance.random() < 0.3:
        id = chance.choice(ids)
        rows[-1][id] = None if id not in table.key and chance.random() < 0.3 else table.columns[id].type.draw(chance)
    return tuple(rows)


def draw_amounts(chance, table):
    def amount(column):
        if chance.random() < 0.15:
            return None
        if column.type.name in FLOATS:
            return str(chance.randint(-20, 40) / 8)
        return column.type.draw(chance) if chance.random() < 0.15 else str(chance.randint(-2, 5))

    summed = [column for id, column in table.columns.items() if id not in table.key and is_number(column)]
    summed = [column for column in summed if chance.random() < 0.8]
    keys = table.draw_rows(chance, table.key, known_keys=0.8)[:3]
    return tuple(key | {column.id: amount(column) for column in summed} for key in keys)


def check(world, table, op, rows):
    """Returns part of the error, if the condition does not hold."""
    for row in rows:
        found = world.model.texts(f"FROM live.{table.id} WHERE {table.has_key(row)}")
        named = [id for id in table.columns if id in row]
        [wanted] = world.model.texts(
            f"SELECT {', '.join(f'{table.columns[id].type.sql(row[id])} {id}' for id in named)}"
        )
        cells = [tuple(cell for id, cell in zip(table.columns, one, strict=True) if id in row) for one in found]
        if cells != ([wanted] if op == "expect" else []):
            return FAILED
    return None


def add(world, table, rows, at_least):
    """Writes the sums to the model, as the log gets them. Returns part of the error, if there is to be one."""
    for row in rows:
        found = world.model.texts(f"FROM live.{table.id} WHERE {table.has_key(row)}")
        defaults = {id: column.default for id, column in table.columns.items()}
        old, new = dict(zip(table.columns, found[0], strict=True)) if found else defaults, {}
        for id, column in table.columns.items():
            if id in table.key:
                new[id] = row[id]
            elif row.get(id) is not None:
                total = plus(column.type.name, old[id], row[id])
                if at_least is not None and total < at_least:
                    return FAILED
                if not holds(column.type.name, total):
                    return "overflow"
                new[id] = str(as_float(total) if column.type.name == "FLOAT" else total)
        cells = (dict.fromkeys(table.columns) if found else defaults) | new
        if not found and table.breaks_not_null(cells):
            return "NOT NULL"
        world.model.write(
            table, "update" if found else "upsert", new, [", ".join(map(literal, cells.values()))], may_be_late=False
        )
    return None


def as_float(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def plus(type_name, cell, amount):
    if type_name in FLOATS:
        return (as_float if type_name == "FLOAT" else float)(float(cell or 0)) + float(amount)
    with localcontext(prec=80):
        return Decimal(cell or 0) + Decimal(amount)


def holds(type_name, total):
    if type_name in FLOATS:
        return math.isfinite(total)
    low, high = sorted(map(Decimal, SCALARS[type_name].edges[:2]))
    need(type_name != "HUGEINT" or low <= total <= high)
    return low <= total <= high
