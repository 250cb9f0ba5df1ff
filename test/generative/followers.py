"""Steps that follow the lake by its feeds, consumers and replicas. What they get must add up to the model's tables."""

import json
from collections import Counter
from dataclasses import dataclass

from generative.reads import Query
from generative.tables import need
from generative.world import Step, Wrong, expect
from harness import literal

SIGNS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}


def replay(what, rows, changes):
    """`changes` are pairs of a sign and a row. None may take away a row that is not there."""
    rows = Counter(rows)
    for sign, row in changes:
        rows[row] += sign
        if rows[row] < 0:
            raise Wrong(f"{what} deletes a row that is not there\n{row}")
    return rows.elements()


def strict_json(text):
    def refuse(word):
        raise Wrong(f"a feed gives a row that is not JSON\n{text}")

    return json.loads(text, parse_constant=refuse)


def drain(world, consumer, max_rows):
    """All that a consumer has not acknowledged, as text."""
    rows, limit = [], f", max_rows => {max_rows}" if max_rows else ""
    while page := world.texts(f"FROM lakefront_poll('lake', '{consumer}'{limit})"):
        rows += page
        world.sql(f"CALL lakefront_ack('lake', '{consumer}', {page[-1][0]})")
        if not limit:
            break
        limit = ""
    return rows


@dataclass(frozen=True)
class OnTable(Step):
    table: str
    max_rows: int | None = None

    @classmethod
    def draw(cls, chance, world):
        return cls(world.some_table(chance).id, chance.choice([None, None, 1, 10]))


class Changes(OnTable):
    """`lakefront_table_changes`, over all the history that is kept."""

    def run(self, world):
        table, lo, hi = world.table(self.table), world.history_from[self.table] + 1, world.snapshot()
        changes = world.texts(f"FROM lakefront_table_changes('lake', {literal(table.sql)}, {lo}, {hi})")
        signed = [(SIGNS[row[2]], row[3:]) for row in changes]
        found = replay("the change feed", world.model.texts(f"FROM history.{table.id}"), signed)
        expect("the change feed", found, world.model.texts(f"FROM stored.{table.id}"))


class Consume(OnTable):
    """A table's consumer of the source 'lake'. The first such step subscribes."""

    def run(self, world):
        table, model = world.table(self.table), world.model
        name = f"lake_{table.id}"
        if name not in world.followers:
            world.sql(f"CALL lakefront_subscribe('lake', '{name}', {literal(table.sql)})")
            model.copy(table, "stored", "fed")
            world.followers[name] = self
            return
        changes = [(SIGNS[row[2]], row[3:]) for row in drain(world, name, self.max_rows)]
        found = replay("a consumer", model.texts(f"FROM fed.{table.id}"), changes)
        expect("a consumer", found, model.texts(f"FROM stored.{table.id}"))
        model.copy(table, "stored", "fed")


class ConsumeWal(OnTable):
    """A table's consumer of the source 'wal', which must get each write as it was made."""

    def run(self, world):
        table, name = world.table(self.table), f"wal_{self.table}"
        need(world.setup.write_path == "wal")
        parts = world.model.parts[table.id]
        if name not in world.followers:
            world.sql(f"CALL lakefront_subscribe('lake', '{name}', {literal(table.sql)}, source => 'wal')")
        else:
            first = world.cursors[name]
            written = world.model.texts(f"FROM written.{table.id} WHERE part >= {first} ORDER BY part, n")
            found = drain(world, name, self.max_rows)
            expect("the WAL feed", [row[1] for row in found], [parts[int(row[0])].op for row in written], ordered=True)

            def named(cells, part):
                is_whole = part.op in ("insert", "upsert")
                return tuple(
                    cell for id, cell in zip(table.columns, cells, strict=True) if is_whole or id in part.named
                )

            of_row = [parts[int(row[0])] for row in written]
            found = map(named, (row[4:] for row in found), of_row)
            expect("the WAL feed", found, map(named, (row[2:] for row in written), of_row), ordered=True)
        world.followers[name], world.cursors[name] = self, len(parts)


@dataclass(frozen=True)
class ConsumeAll(Step):
    """The consumers of the whole lake, whose rows are JSON."""

    max_rows: int | None = None

    @classmethod
    def draw(cls, chance, world):
        return cls(chance.choice([None, None, 1, 10]))

    def run(self, world):
        has_wal = world.setup.write_path == "wal"
        written = world.model.rows_written()
        now = {id: as_json(world, table) for id, table in world.tables.items()}
        if "all" not in world.followers:
            world.sql("CALL lakefront_subscribe('lake', 'all', NULL)")
            if has_wal:
                world.sql("CALL lakefront_subscribe('lake', 'all_wal', NULL, source => 'wal')")
        else:
            before, written_before = world.cursors["all"]
            changes = [
                (row[3], SIGNS[row[2]], json.dumps(strict_json(row[4]))) for row in drain(world, "all", self.max_rows)
            ]
            growth = sum(len(rows) for _, rows in now.values()) - sum(len(rows) for _, rows in before.values())
            expect("the number of rows that the lake's feed adds", [sum(sign for _, sign, _ in changes)], [growth])
            for id, (layout, rows) in now.items():
                # Rows come in the columns of their own time, so they can be matched only while those stay.
                if id in before and before[id][0] == layout:
                    name = world.tables[id].name
                    own = [(sign, row) for table, sign, row in changes if table.strip('"').endswith(name)]
                    expect("the lake's feed", replay("the lake's feed", before[id][1], own), rows)
            if has_wal:
                rows = [strict_json(row[5]) for row in drain(world, "all_wal", self.max_rows)]
                expect("the number of rows in the lake's WAL feed", [len(rows)], [written - written_before])
        world.followers["all"], world.cursors["all"] = self, (now, written)


def as_json(world, table):
    """The table's layout, and its stored rows."""
    members = ", ".join(f"{literal(column.name)}, {id}" for id, column in table.columns.items())
    rows = world.model.rows(f"SELECT json_object({members}) FROM stored.{table.id}")
    layout = (table.name, world.model.alterations[table.id], members)
    return layout, [json.dumps(json.loads(row, parse_constant=str)) for (row,) in rows]


@dataclass(frozen=True)
class Sync(Step):
    """Brings the replica up to date, making or opening it if need be."""

    in_file: bool
    query: Query | None

    @classmethod
    def draw(cls, chance, world):
        return cls(chance.random() < 0.3, Query.draw(chance, world.some_table(chance)))

    def run(self, world):
        first = world.followers.setdefault("replica", Sync(self.in_file, None))
        path = f", path => '{world.place.folder}/replica.duckdb'" if first.in_file else ""
        world.sql(f"CALL lakefront_replicate('lake', 'replica'{path}, follow => false)")
        for id in world.tables:
            Query(id).check(world, "replica")
        if self.query:
            self.query.check(world, "replica")
