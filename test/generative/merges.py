"""Random edits on two branches, which merge each other and revert versions, against a model of the merge.

The model knows a column by a token that it never changes, and a row as a dict by token.
"""

import copy
import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass, field

import duckdb
import pytest

from harness import literal, rows

ID = "id"
BASE, OURS, THEIRS = range(3)
TYPES = {"INTEGER": int, "VARCHAR": str, "INTEGER[]": lambda n: [n]}
DDL = """
    CREATE TABLE lake.keyed (id INTEGER, a INTEGER, b VARCHAR); CALL lakefront_set_key('lake', 'keyed', ['id']);
    CREATE TABLE lake.plain (id INTEGER, a INTEGER, b VARCHAR)"""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    initial: object = None


@dataclass
class Table:
    name: str
    is_keyed: bool
    columns: dict
    rows: list = field(default_factory=list)

    def cells(self, row, tokens):
        return repr([row[token] for token in tokens])


def choose(base, ours, theirs):
    """The side that has changed a value, or None if both have."""
    return OURS if ours == theirs or base == theirs else THEIRS if base == ours else None


def is_needed(token, base, keeper, dropper):
    """Whether the values of a dropped column matter to what its keeper has done."""
    group = [ID] if base.is_keyed else [t for t in base.columns if t in keeper.columns and t in dropper.columns]
    old, new, other = (
        Counter((side.cells(row, group), repr(row.get(token))) for row in side.rows) for side in (base, keeper, dropper)
    )
    if {g for g, _ in new.keys() - old.keys()} & {g for g, _ in old - new}:
        return True
    before, ours, theirs = (Counter(g for g, _ in rows.elements()) for rows in (old, new, other))
    return any(sum(g == known for known, _ in old) > 1 for g in (before - ours) & (before - theirs))


def merge_table(sides, winner, reverts):
    """Returns the table, and its conflicts as (kind, key, column)."""
    conflicts = []

    def settle(values, *conflict):
        side = choose(*values)
        conflicts.extend([conflict] if side is None else [])
        return values[winner if side is None else side]

    base, ours, theirs = sides
    columns = {}
    for token in {**ours.columns, **theirs.columns}:
        own = [side.columns.get(token) for side in sides]
        if None not in own[OURS:]:
            columns[token] = settle(own, "column_name", None, own[OURS].name)
            continue
        keeper = OURS if own[OURS] else THEIRS
        if own[BASE]:
            if own[keeper] == own[BASE] and not is_needed(token, base, sides[keeper], sides[OURS + THEIRS - keeper]):
                continue
            conflicts.append(("column_dropped", None, own[keeper].name))
            if keeper != winner:
                continue
        columns[token] = own[keeper]
    merged = Table(settle([side.name for side in sides], "table_name", None, None), base.is_keyed, columns)
    common = [token for token in columns if all(token in side.columns for side in sides)]
    groups = {}
    for place, side in enumerate(sides):
        for row in side.rows:
            whole = {token: row.get(token, column.initial) for token, column in columns.items()}
            groups.setdefault(merged.cells(whole, [ID] if base.is_keyed else common), ([], [], []))[place].append(whole)

    def by_cell(three):
        def cell(token):
            if token not in ours.columns or token not in theirs.columns:
                return three[OURS if token in ours.columns else THEIRS][token]
            values = [row[token] if row else "no row" for row in three]
            return settle(values, "cell", three[OURS][ID] if base.is_keyed else None, columns[token].name)

        return {token: cell(token) for token in columns}

    def after_delete(b, o, t):
        """What stays of a row that one side has deleted."""
        side, [row] = (ours, o) if o else (theirs, t)
        seen = [
            token for token in columns if token in side.columns and not (reverts and t and token not in base.columns)
        ]
        if merged.cells(row, seen) == merged.cells(b[0], seen):
            return []
        conflicts.append(("row", row[ID], None))
        return (b, o, t)[winner]

    for b, o, t in groups.values():
        if not base.is_keyed:
            for at, row in enumerate(b):
                own = [o[at : at + 1], t[::-1][len(b) - at - 1 : len(b) - at]]
                if any(own):
                    merged.rows += [by_cell([row, *own[0], *own[1]])] if all(own) else after_delete([row], *own)
            merged.rows += o[len(b) :] + t[len(b) :]
        elif o and t:
            merged.rows.append(by_cell([b[0] if b else None, o[0], t[0]]))
        elif not b:
            merged.rows += o + t
        elif o or t:
            merged.rows += after_delete(b, o, t)
    return merged, conflicts


class Branch:
    """A working catalog, and what the model expects of it."""

    def __init__(self, game, name):
        self.game, self.name, self.db = game, name, game.repo.connect()
        game.repo.checkout(self.db, game.repo.folder / f"{name}.sqlite", branch=name)
        self.version = game.repo.head(name)
        self.parents = [self.version]
        self.tables = copy.deepcopy(game.states[self.version])

    def run(self, sql):
        self.game.script.append(f"{self.name}: {sql}")
        return rows(self.db, sql)

    def edit(self):
        dice, fresh = self.game.dice, next(self.game.numbers)
        table = dice.choice(self.tables)
        path, token = f"lake.{table.name}", dice.choice([*table.columns])
        column, remainder = table.columns[token], dice.randrange(step := dice.choice([2, 5, 9]))
        where, chosen = f"id % {step} = {remainder}", [row for row in table.rows if row[ID] % step == remainder]

        def draw(ty):
            return TYPES[ty](dice.randrange(3) if table.is_keyed else fresh)

        weights = {"insert": 8, "update": 6, "delete": 3, "add": 2, "drop": 1, "rename": 1, "move": 0.5, "compact": 2}
        match dice.choices([*weights], [*weights.values()])[0]:
            case "insert":
                ids = dice.sample(range(20), 3) if table.is_keyed else [fresh] * dice.randint(1, 2)
                cells = {token: draw(column.type) for token, column in table.columns.items()}
                new = [cells | {ID: id} for id in ids if all(row[ID] != id for row in table.rows)]
                table.rows += new
                if new:
                    named = [{table.columns[token].name: cell for token, cell in row.items()} for row in new]
                    self.run(f"INSERT INTO {path} BY NAME SELECT unnest({literal(named)}, max_depth := 2)")
            case "update" if token != ID:
                cell = draw(column.type)
                self.run(f"UPDATE {path} SET {column.name} = {literal(cell)} WHERE {where}")
                for row in chosen:
                    row[token] = cell
            case "delete":
                self.run(f"DELETE FROM {path} WHERE {where}")
                table.rows = [row for row in table.rows if row not in chosen]
            case "add":
                ty = dice.choice([*TYPES])
                column = Column(f"c{fresh}", ty, None if "[" in ty else dice.choice([None, draw(ty)]))
                default = "" if column.initial is None else f"DEFAULT {literal(column.initial)}"
                self.run(f"ALTER TABLE {path} ADD {column.name} {ty} {default}")
                table.columns[column.name] = column
                table.rows = [row | {column.name: column.initial} for row in table.rows]
            case "drop" if token != ID:
                self.run(f"ALTER TABLE {path} DROP {column.name}")
                del table.columns[token]
                table.rows = [{kept: row[kept] for kept in table.columns} for row in table.rows]
            case "rename" if token != ID:
                self.run(f"ALTER TABLE {path} RENAME {column.name} TO r{fresh}")
                table.columns[token] = Column(f"r{fresh}", column.type, column.initial)
            case "move":
                self.run(f"ALTER TABLE {path} RENAME TO t{fresh}")
                table.name = f"t{fresh}"
            case "compact":
                self.run("CALL lakefront_maintain('lake')")

    def commit(self):
        [(self.version, _, changed)] = self.run(self.game.repo.sql("commit", "lake", "edits"))
        if changed:
            self.game.states[self.version] = copy.deepcopy(self.tables)
            self.game.parents[self.version] = self.parents
        self.parents = [self.version]

    def bring_in(self, function, ref, base, theirs):
        game, winner = self.game, self.game.dice.choice([OURS, THEIRS])
        sides = zip(game.states[base], self.tables, game.states[theirs], strict=True)
        merged, conflicts = zip(*(merge_table(three, winner, function == "revert") for three in sides), strict=True)
        policy = ["ours", "theirs"][winner - OURS]
        found = self.run(game.repo.sql(function, "lake", ref, on_conflict=policy, dry_run=True))
        listed = Counter((kind, key and json.loads(key)[ID], column) for _, kind, key, column, *_ in found)
        assert listed == Counter(itertools.chain(*conflicts))
        if found:
            # Whether a dropped column stays decides which rows conflict, and a refusal counts as 'ours' does.
            with pytest.raises(duckdb.Error, match=f"is unchanged.* {len(found) if winner == OURS else '.*'} conflict"):
                self.run(game.repo.sql(function, "lake", ref))
        self.check()
        assert self.run(game.repo.sql(function, "lake", ref, on_conflict=policy if found else "fail")) == found
        self.tables = copy.deepcopy(list(merged))
        self.check()

    def merge(self, other):
        known = self.game.ancestors(self.parents)
        if other.version not in known:
            base = max(known & self.game.ancestors([other.version]))
            self.bring_in("merge", other.name, base, other.version)
            self.parents.append(other.version)

    def revert(self):
        if versions := sorted(id for id in self.game.ancestors(self.parents) if self.game.parents[id]):
            version = self.game.dice.choice(versions)
            self.bring_in("revert", version, version, self.game.parents[version][0])

    def check(self):
        for table in self.tables:
            names = [column.name for column in table.columns.values()]
            described = rows(self.db, f"SELECT column_name FROM (DESCRIBE lake.{table.name})")
            assert sorted(described) == sorted((name,) for name in names)
            stored = rows(self.db, f"SELECT {', '.join(names)} FROM lake.{table.name}")
            assert Counter(repr(list(row)) for row in stored) == Counter(
                table.cells(row, table.columns) for row in table.rows
            )

    def check_changes(self):
        """Between any two versions, the changes lead from the rows of one to those of the other."""
        game = self.game
        versions = [game.dice.choice(sorted(game.states)) for _ in range(2)]
        for old, new in zip(*(game.states[id] for id in versions), strict=True):
            tokens = list(new.columns)
            before = Counter(
                new.cells({t: row.get(t, new.columns[t].initial) for t in tokens}, tokens) for row in old.rows
            )
            after = Counter(new.cells(row, tokens) for row in new.rows)
            call = game.repo.sql("repo_changes", game.repo.location, new.name, *versions).removeprefix("CALL")
            changes = self.run(f"SELECT change_type, {', '.join(new.columns[t].name for t in tokens)} FROM {call}")
            for kinds, expected in [
                ("delete update_preimage", before - after),
                ("insert update_postimage", after - before),
            ]:
                assert Counter(repr(cells) for kind, *cells in changes if kind in kinds.split()) == expected


class Game:
    def __init__(self, repo, seed):
        self.repo, self.dice, self.script, self.numbers = repo, random.Random(seed), [], itertools.count(100)
        columns = {ID: Column(ID, "INTEGER"), "a": Column("a", "INTEGER"), "b": Column("b", "VARCHAR")}
        start = [{ID: id, "a": 0, "b": "0"} for id in range(12)]
        fill = [
            f"INSERT INTO lake.{name} SELECT range, 0, '0' FROM range({n}, {n + 4})"
            for name in ["keyed", "plain"]
            for n in [0, 4, 8]
        ]
        db = repo.start("; ".join([DDL, *fill]))
        repo.call(db, "branch", "draft")
        tables = [Table(name, name == "keyed", dict(columns), copy.deepcopy(start)) for name in ["keyed", "plain"]]
        self.states, self.parents = {repo.head(): tables}, {repo.head(): []}

    def ancestors(self, heads):
        return set(heads).union(*(self.ancestors(self.parents[head]) for head in heads))


def play(repo, seed, rounds):
    """Fails with the statements so far."""
    game = Game(repo, seed)
    branches = [Branch(game, "main"), Branch(game, "draft")]
    try:
        for _ in range(rounds):
            game.dice.shuffle(branches)
            ours, theirs = branches
            for branch in game.dice.choices(branches, k=game.dice.randint(2, 10)):
                branch.edit()
            theirs.commit()
            if game.dice.random() < 0.5:
                ours.commit()
            ours.merge(theirs)
            if game.dice.random() < 0.3:
                ours.revert()
            ours.commit()
        ours.check_changes()
        assert [ours.run("FROM lakefront_verify('lake')") for ours in branches] == [[], []]
    except BaseException as error:
        error.add_note(f"Seed {seed}, after:\n" + ";\n".join(game.script))
        raise
