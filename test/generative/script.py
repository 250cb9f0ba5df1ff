"""Drawing a script from a seed, and playing one."""

import random
from pathlib import Path

from generative import ddl, followers, plain, reads, streams, upkeep, writes
from generative.tables import Skip
from generative.world import Setup, World
from harness import CATALOGS

STEPS = 17
ALWAYS = {writes.Write: 10, reads.Read: 4, reads.Get: 3, upkeep.Flush: 4}
# A seed leaves some of these out, and so has more of the others than an even mix would give it.
SOMETIMES = {
    plain.Transaction: 12,
    ddl.Create: 1,
    ddl.SetKey: 1.5,
    ddl.DropKey: 0.5,
    writes.Decide: 8,
    streams.Truncate: 1.5,
    streams.Reject: 1.5,
    streams.Evolve: 1.5,
    ddl.AddColumn: 2,
    ddl.DropColumn: 1.5,
    ddl.Rename: 1.5,
    ddl.Retype: 3,
    ddl.ToggleNotNull: 1,
    ddl.Partition: 4,
    ddl.Sort: 2,
    upkeep.FlushAround: 2,
    upkeep.FlushInlined: 1.5,
    upkeep.Maintain: 2,
    upkeep.Reopen: 0.7,
    followers.Changes: 1,
    followers.Consume: 1.5,
    followers.ConsumeWal: 1,
    followers.ConsumeAll: 1,
    followers.Sync: 3,
}


def draw_setup(seed):
    """Any nine seeds in a row cover each catalog with each write path."""
    chance = random.Random(f"setup {seed}")
    write_path = "lake" if seed // len(CATALOGS) % 3 == 2 else "wal"
    limit, threads = chance.choice([0, 2, 6, 6, 10_000]), chance.choice([1] * 7 + [3])
    sizes = chance.choice([1 << 20, 256 << 20]), chance.choice([0, 8 << 10, 128 << 20, 128 << 20])
    return Setup(CATALOGS[seed % len(CATALOGS)], write_path, limit, threads, *sizes)


def draw_steps(seed, world):
    """Each step is drawn once the one before it has run."""
    chance = random.Random(seed)
    weights = ALWAYS | {kind: weight for kind, weight in SOMETIMES.items() if chance.random() < 0.6}
    early = [ddl.Partition, ddl.Sort, followers.Consume, followers.ConsumeWal, followers.ConsumeAll, followers.Sync]
    kinds = [ddl.Create, *(kind for kind in early if kind in weights and chance.random() < 0.35)]
    for kind in kinds + chance.choices(list(weights), list(weights.values()), k=STEPS):
        try:
            yield kind.draw(chance, world)
        except Skip:
            continue
    yield from (reads.Read("lake_live", reads.Query(id)) for id in world.tables)
    yield upkeep.Flush()
    yield from (reads.Get.of_all(table) for table in world.tables.values() if table.key)
    yield from list(world.followers.values())
    yield followers.Changes(world.some_table(chance).id)
    yield upkeep.Verify()
    if chance.random() < 0.3:
        yield upkeep.HandOver()
    for table in world.tables.values():
        yield reads.Read("lake", reads.Query(table.id))
        yield from (reads.Read("lake", reads.Query.draw(chance, table)) for _ in range(3))


def play(model_db, setup, place, script):
    """Runs a seed or a list of steps. Yields each step before it runs, and after it whether it made sense."""
    with Path(place.transcript).open("w") as transcript:
        world = World(setup, place, model_db, transcript)
        world.start()
        for step in draw_steps(script, world) if isinstance(script, int) else script:
            yield step
            yield world.run(step)
        world.finish()
