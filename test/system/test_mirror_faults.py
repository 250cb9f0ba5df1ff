"""Mirrors through crashes, takeovers and lost slots, and on the oldest and the newest Postgres."""

import os
import random

import duckdb
import pytest
from generative.mirror import play
from test_mirror import ORDERS, copies, follow, states
from torture.mirror import kill_mirrors_under_load

import lakefront
from harness import ChildDied, rows, wait_until
from harness.package import Service, open_lake
from harness.postgres import Postgres
from harness.source import Source

EVENTS = "CREATE TABLE events (n int); INSERT INTO events VALUES (0)"
SEEDS = range(int(os.environ.get("MIRROR_SEEDS", "1")))


@pytest.fixture
def own_source(request):
    with Postgres(fsync=False, wal_level="logical", version=getattr(request, "param", None)) as server:
        yield Source(server)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes(source, lake, seed):
    play(source, lake, f"{lake.kind} {seed}", rounds=10)


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("own_source", [10, 18], indirect=True)
def test_other_versions(own_source, lake, seed):
    play(own_source, lake, seed, rounds=8)
    source, db = Source(own_source.server), lake.open()
    source.sql("""CREATE TABLE logs (day int, note text) PARTITION BY LIST (day);
        CREATE TABLE monday PARTITION OF logs FOR VALUES IN (1); INSERT INTO logs VALUES (1, 'copied')""")
    for change in [
        "CREATE TABLE tuesday PARTITION OF logs FOR VALUES IN (2)",
        "INSERT INTO logs VALUES (1), (2)",
        "TRUNCATE logs",
    ]:
        source.sql(change)
        rows(db, source.mirror_sql("logs"))
        source.check_same(db, "logs")


@pytest.mark.catalogs("duckdb")
@pytest.mark.parametrize("own_source", [18], indirect=True)
def test_generated_columns_never_make_the_sources_updates_fail(own_source, lake):
    own_source.sql("""CREATE TABLE a (i int PRIMARY KEY, g int GENERATED ALWAYS AS (i) VIRTUAL);
        ALTER TABLE a REPLICA IDENTITY FULL;
        CREATE TABLE b (i int, g int GENERATED ALWAYS AS (i) STORED PRIMARY KEY);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)""")
    db = lake.open()
    rows(db, own_source.mirror_sql())
    own_source.sql("UPDATE a SET i = 2; UPDATE b SET i = 2")
    wait_until(lambda: {state for state, _ in states(db).values()} == {"stopped"}, "both tables to stop")


@pytest.mark.catalogs("postgres")
def test_the_bank_adds_up_in_every_read(own_source, lake):
    seed = int(os.environ.get("TORTURE_SEED", random.randrange(10**6)))
    print("seed", seed)
    assert kill_mirrors_under_load(own_source, lake, seed, 5, print) > 0


@pytest.mark.catalogs("sqlite", "postgres")
@pytest.mark.parametrize("point", ["after_piece", "before_store", "before_confirm", "before_commit", "after_commit"])
def test_a_crash_loses_and_doubles_nothing(source, lake, point):
    source.sql(f"{ORDERS}; {EVENTS}")
    doomed = lake.spawn(failpoints=f"mirror.{point}=return(kill)")

    def copy_then_follow():
        for n in range(1, 3):
            rows(doomed, source.mirror_sql())
            source.sql(f"INSERT INTO events VALUES ({n}); UPDATE orders SET status = {n}")

    with pytest.raises(ChildDied):
        copy_then_follow()
    follow(source, lake.open(), "INSERT INTO events VALUES (9)", "orders", "events")


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_process_that_has_lost_the_lead_writes_no_more(source, lake):
    source.sql(f"{ORDERS}; {EVENTS}")
    frozen, db = lake.spawn(failpoints="mirror.before_store=1*return(stop)", flusher=False), lake.open()
    rows(frozen, source.mirror_sql())
    rows(db, source.mirror_sql())
    source.sql("INSERT INTO events VALUES (1); UPDATE orders SET status = 'stale'")
    frozen.wait_frozen()
    source.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = current_database()")
    follow(source, db, "UPDATE orders SET status = 'fresh'", "orders", "events")
    frozen.thaw()
    rows(db, source.mirror_sql(follow=False))
    source.sql("INSERT INTO events VALUES (2)")
    wait_until(lambda: rows(db, "FROM lake_live.events WHERE n = 2"), "the other process to take over")
    source.check_same(db, "orders", "events")
    rows(db, source.drop_sql())
    assert source.sql("SELECT FROM pg_replication_slots WHERE database = current_database()") == []


@pytest.mark.catalogs("postgres")
def test_a_lake_that_has_lost_confirmed_commits_is_copied_again(own_source, lake):
    own_source.sql(EVENTS)
    db = lake.open()
    rows(db, own_source.mirror_sql(follow=False))
    with lake.server.losing_commits():
        own_source.sql("INSERT INTO events VALUES (1)")
        rows(db, f"{own_source.mirror_sql(follow=False)}; CALL lakefront_close('lake')")
    follow(own_source, db := lake.open(), "INSERT INTO events VALUES (2)", "events")
    assert copies(db) == 2


@pytest.mark.parametrize("loss", ["SELECT pg_drop_replication_slot('{}')", "DROP PUBLICATION {}"])
def test_a_lost_slot_says_what_to_run(source, lake, loss):
    source.sql(ORDERS)
    db, slots = lake.open(), "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
    rows(db, source.mirror_sql(follow=False))
    [(slot,)] = wait_until(lambda: source.sql(f"{slots} AND NOT active AND NOT temporary"))
    source.sql(loss.format(slot))
    source.sql("DELETE FROM orders WHERE id = 1")
    with pytest.raises(duckdb.Error, match=r"run CALL lakefront_drop_mirror\('lake', 'shop'"):
        rows(db, source.mirror_sql())
    assert states(db)["orders"][0] == "waiting"
    assert "lakefront_drop_mirror" in states(db)["orders"][1]
    rows(db, source.drop_sql())
    follow(source, db, "INSERT INTO orders VALUES (3)", "orders")


@pytest.mark.catalogs("duckdb")
def test_the_wrong_wal_level_says_what_to_run(lake):
    with Postgres(fsync=False) as server, open_lake(lake) as python:
        (source := Source(server)).sql(ORDERS)
        with pytest.raises(lakefront.Invalid, match="ALTER SYSTEM SET wal_level = logical"):
            python.mirror("shop", source.dsn)
        source.sql("ALTER SYSTEM SET wal_level = logical")
        server.restart()
        python.mirror("shop", source.dsn, tables=["public.orders"])
        source.check_same(python.db, "orders")
        python.drop_mirror("shop", source.dsn)
        assert source.sql("SELECT FROM pg_replication_slots") == []


@pytest.mark.catalogs("sqlite")
def test_the_service_runs_one(source, lake):
    source.sql(f"{ORDERS}; {EVENTS}; CREATE TABLE other (i int)")
    with Service(lake, "--mirror", f"shop={source.dsn}", "--tables", "nowhere") as service:
        assert service.process.wait(60) == 1
        assert "has no table nowhere" in service.log
    with Service(lake, "--mirror", f"shop={source.dsn}", "--tables", "public.orders,events") as service:
        wait_until(lambda: "has caught up" in service.log, "the mirror")
        source.sql("UPDATE orders SET status = 'paid'; UPDATE events SET n = 1")
        wait_until(lambda: "has stopped the table public.events" in service.log, "the log")
        db = lake.open()
        wait_until(lambda: rows(db, "FROM lake_live.orders WHERE status = 'paid'"), "the change")
        assert sorted(states(db)) == ["events", "orders"]
        assert service.stop() == 0
        assert source.server.password not in service.log
