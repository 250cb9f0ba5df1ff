"""Writes an archive with the build at hand."""

import contextlib
import sys
import tarfile
import tempfile
from pathlib import Path

import duckdb

from golden import EVERY_TYPE, ORIGIN
from harness import Lake, literal, rows
from harness.postgres import Postgres
from harness.source import Source

FLUSHED = f"""
    CREATE TABLE lake.orders (id BIGINT, status VARCHAR, total INTEGER);
    CREATE TABLE lake.doomed (id BIGINT);
    CREATE TABLE lake.every_type AS FROM ({EVERY_TYPE}) LIMIT 0;
    CALL lakefront_set_key('lake', 'orders', ['id']);
    CALL lakefront_subscribe('lake', 'audit', 'orders', source => 'wal');
    CALL lakefront_upsert('lake', 'orders', [{{id: 1, status: 'new', total: 10}}, {{id: 2, status: 'new', total: 20}}]);
    CALL lakefront_insert('lake', 'doomed', {{id: 9}});
    DROP TABLE lake.doomed;
    CALL lakefront_flush('lake')"""
PENDING = f"""
    CALL lakefront_write('lake', {{orders: {{"update": [{{id: 1, status: 'paid'}}], "delete": [{{id: 2}}]}}}});
    CALL lakefront_upsert('lake', 'orders', {{id: 3, status: 'new', total: 30}}, producer => 'till', sequence => 7);
    SELECT lakefront_insert('lake', 'every_type', list(t)) FROM ({EVERY_TYPE}) t"""
RECORD = """
    CREATE TABLE lake.stock (sku VARCHAR, qty INTEGER, seen INTEGER);
    CALL lakefront_set_key('lake', 'stock', ['sku'], order_by => 'seen');
    CALL lakefront_upsert('lake', 'stock', {sku: 'a', qty: 5, seen: 2}, idempotency_key => 'delivery');
    CALL lakefront_add('lake', 'stock', {sku: 'a', qty: -1}, idempotency_key => 'sale');
    CALL lakefront_write('lake', {stock: {expect: {sku: 'a'}}}, idempotency_key => 'look')"""
STREAM = """
    CALL lakefront_insert('lake', 'stream', '{"n": 1} {"n": 2}', evolve => true);
    CALL lakefront_insert('lake', 'stream', '{"n": "flushed"}', on_error => 'dead_letter');
    CALL lakefront_flush('lake');
    CALL lakefront_apply('lake', 'stream', '{"op": "t"} {"op": "c", "n": 3} {"op": "c", "n": "pending"}',
                         on_error => 'dead_letter')"""
FOR_GOOD = "365000 days"


def hold_a_table(lake, child):
    """A file where its folder would be keeps the table from being flushed."""
    rows(child, "CREATE TABLE lake.behind (id BIGINT); CREATE TABLE lake.ahead (id BIGINT)")
    obstacle = Path(lake.data_path) / "main" / "behind"
    obstacle.touch()
    rows(child, "CALL lakefront_insert('lake', 'behind', {id: 1}); CALL lakefront_insert('lake', 'ahead', {id: 2})")
    with contextlib.suppress(duckdb.Error):
        rows(child, "CALL lakefront_flush('lake')")
    obstacle.unlink()


def write_lake(lake):
    """The process is killed, so that the last writes stay pending."""
    child = lake.spawn(flusher=False, retention="10 days", idempotency_retention=FOR_GOOD)
    rows(child, f"{FLUSHED}; {RECORD}")
    hold_a_table(lake, child)
    path = literal(lake.folder / "replica.duckdb")
    rows(child, f"CALL lakefront_replicate('lake', 'copy', path => {path}, tables => ['orders'], follow => false)")
    rows(child, "CALL lakefront_close('copy')")
    rows(child, PENDING)
    child.kill()


def write_past_the_log(lake):
    """Its last idempotency key is in the lake, and the others are in the log's store."""
    child = lake.spawn(write_path="lake", idempotency_retention=FOR_GOOD)
    rows(child, f"{RECORD}; CALL lakefront_close('lake')")


def write_stream(lake):
    child = lake.spawn(flusher=False)
    rows(child, STREAM)
    child.kill()


def write_mirror(lake, source):
    source.sql("""CREATE TABLE orders (id int PRIMARY KEY, tags text[]); INSERT INTO orders VALUES (1, '{a}');
                  ALTER TABLE orders ADD status text DEFAULT 'new'; CREATE TABLE notes (note text)""")
    child = lake.spawn(flusher=False)
    rows(child, source.mirror_sql())
    source.sql("INSERT INTO orders VALUES (2); DROP TABLE notes")
    rows(child, source.mirror_sql(tables=["orders"]))
    child.kill()


def write_repository(lake):
    child, repository = lake.child(), literal(lake.folder / "repository")
    rows(
        child,
        f"""CALL lakefront_repo_init({repository});
            CALL lakefront_checkout({repository}, {literal(lake.folder / "work.sqlite")});
            CREATE TABLE lake.towns AS SELECT 'Alder' AS name;
            CALL lakefront_commit('lake', 'First');
            CALL lakefront_repo_tag({repository}, 'v1');
            INSERT INTO lake.towns VALUES ('Birch');
            CALL lakefront_commit('lake', 'Second');
            INSERT INTO lake.towns VALUES ('Cedar');
            CALL lakefront_close('lake')""",
    )


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


with tempfile.TemporaryDirectory() as name, Postgres(fsync=False, wal_level="logical") as postgres:
    root = Path(name)
    (root / ORIGIN).write_text(name)
    with Lake("sqlite", root / "sqlite") as lake:
        write_lake(lake)
    with Lake("postgres", root / "postgres", postgres) as lake:
        write_lake(lake)
        (lake.folder / "dump.sql").write_text(postgres.dump(lake.database))
    with Lake("sqlite", root / "direct") as lake:
        write_past_the_log(lake)
    with Lake("sqlite", root / "stream") as lake:
        write_stream(lake)
    with Lake("sqlite", root / "mirror") as lake:
        write_mirror(lake, Source(postgres))
    with Lake("sqlite", root / "versions") as lake:
        write_repository(lake)
    with tarfile.open(Path(__file__).with_name(f"format-{sys.argv[1]}.tar.gz"), "x:gz") as archive:
        archive.add(root, ".", filter=anonymous)
