"""Steps that must change no row: flushes, maintenance, and closing and opening."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from generative.reads import Query
from generative.tables import Skip, need
from generative.world import Step, expect
from harness import connect, literal


class Plain(Step):
    @classmethod
    def draw(cls, chance, world):
        return cls()


class Flush(Plain):
    def run(self, world):
        world.sql("CALL lakefront_flush('lake')")
        world.flushed()


@dataclass(frozen=True)
class FlushAround(Step):
    """A flush while one table's folder cannot be written. The table is held back, and must catch up afterwards."""

    table: str

    @classmethod
    def draw(cls, chance, world):
        return cls(world.some_table(chance).id)

    def run(self, world):
        table = world.table(self.table)
        need(world.model.pending[table.id])
        files = world.sql(f"SELECT data_file FROM ducklake_list_files('lake', {literal(table.name)}) LIMIT 1")
        need(files)
        # Below the lake's folder come the data path, the schema and the table.
        folder = Path(world.place.folder, *Path(files[0][0]).relative_to(world.place.folder).parts[:3])
        world.note(f"-- with a file in place of {folder}:")
        aside = folder.rename(Path(world.place.folder, "aside"))
        folder.touch()
        with suppress(Skip):
            world.sql("CALL lakefront_flush('lake')", may_refuse="wait in the WAL")
        folder.unlink()
        aside.rename(folder)
        world.note("-- with the folder back:")
        for id in world.tables:
            Query(id).check(world, "lake_live")
        if replica := world.followers.get("replica"):
            replica.run(world)
        Flush().run(world)


class FlushInlined(Plain):
    def run(self, world):
        world.sql("CALL lakefront_flush_inlined_data('lake')")
        world.flushed()


class Verify(Plain):
    def run(self, world):
        problems = world.sql("FROM lakefront_verify('lake')")
        # What plain SQL has left wrong for stock readers is a problem until maintenance mends it.
        is_excused = any(table.has_old_files or table.has_wrong_bounds for table in world.tables.values())
        if is_excused and problems and all(kind in ("wrong_bucket", "wrong_statistics") for kind, _, _ in problems):
            Maintain(keeps_history=True).run(world)
            problems = world.sql("FROM lakefront_verify('lake')")
        expect("lakefront_verify", problems, [])


@dataclass(frozen=True)
class Maintain(Step):
    keeps_history: bool

    @classmethod
    def draw(cls, chance, world):
        return cls(chance.random() < 0.6)

    def run(self, world):
        options = "".join(f", {name} => '0 seconds'" for name in ("retention", "wal_retention", "grace"))
        notes = world.sql(f"SELECT note FROM lakefront_maintain('lake'{'' if self.keeps_history else options})")
        expect("maintenance's failures", [note for (note,) in notes if " failed: " in (note or "")], [])
        world.flushed()
        for table in world.tables.values():
            table.has_old_files = table.has_wrong_bounds = False
        if not self.keeps_history:
            world.history_from = dict.fromkeys(world.tables, world.snapshot())
            for table in world.tables.values():
                world.model.copy(table, "stored", "history")


@dataclass(frozen=True)
class Reopen(Step):
    """In a new database, which has nothing cached."""

    keeps_pending: bool

    @classmethod
    def draw(cls, chance, world):
        return cls(chance.random() < 0.5)

    def run(self, world):
        if self.keeps_pending:
            world.sql("CALL lakefront_pause('lake', '1 hour')")
        else:
            world.flushed()
        close(world)
        world.start()
        if self.keeps_pending:
            world.sql("CALL lakefront_pause('lake', '0 seconds')")


class HandOver(Plain):
    """To a stock client without lakefront. Only reads of `lake` can follow."""

    def run(self, world):
        close(world)
        world.flushed()
        world.db = connect(lakefront=False, threads=world.setup.threads)
        world.sql(f"SET TimeZone = 'UTC'; {world.place.attach_sql}")


def close(world):
    world.sql("CALL lakefront_close('lake')")
    world.db.close()
    world.note("-- in a new database:")
