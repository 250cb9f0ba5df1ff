"""The change feed over random histories, with stock's maintenance and lakefront's among the changes."""

import random
from collections import Counter

import pytest

from harness import rows, value

STEPS = 24


def change(chance, step):
    low, modulus = chance.randrange(60), chance.choice([2, 7, 40])
    where = chance.choice([f"id % {modulus} = {low % modulus}", f"id BETWEEN {low} AND {low + 3}", f"v = {step - 1}"])
    first = step * 100
    return chance.choice(
        [
            f"INSERT INTO lake.t (id, v) SELECT range, {step} FROM range({first}, {first + chance.choice([2, 30])})",
            f"UPDATE lake.t SET v = {step} WHERE {where}",
            f"UPDATE lake.t SET v = v + 1 WHERE {where}",
            f"DELETE FROM lake.t WHERE {where}",
        ]
    )


def statement(chance, step):
    return chance.choice(
        [
            change(chance, step),
            change(chance, step),
            change(chance, step),
            f"BEGIN; {change(chance, step)}; {change(chance, step + 1000)}; COMMIT",
            chance.choice(
                [
                    "CALL lakefront_maintain('lake')",
                    "CALL lakefront_flush_inlined_data('lake')",
                    "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.01)",
                    f"ALTER TABLE lake.t ADD COLUMN c{step} INT",
                ]
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_replaying_the_feed_gives_each_snapshot(lake, seed):
    chance = random.Random(f"{lake.kind} {seed}")
    check_history(lake, chance)


def check_history(lake, chance):
    db = lake.open(flusher=False, inlining_row_limit=chance.choice([0, 10, 10]))
    rows(db, "CREATE TABLE lake.t AS SELECT range id, 0 v FROM range(60)")
    states, log = {}, []
    for step in range(1, STEPS):
        snapshot = value(db, "FROM lake.current_snapshot()")
        # Not by rowid alone: DuckLake numbers the rows that a transaction inserts and updates from 10^18, each time.
        states[snapshot] = Counter(rows(db, "SELECT rowid, id, v FROM lake.t"))
        log.append(statement(chance, step))
        rows(db, log[-1])
    ends = sorted(states)
    for before, hi in [(ends[0], ends[-1]), *(sorted(chance.sample(ends, 2)) for _ in range(2))]:
        table = states[before].copy()
        feed = rows(db, f"FROM lakefront_table_changes('lake', 't', {before + 1}, {hi})")
        for snapshot in range(before + 1, hi + 1):
            changes = [row[1:5] for row in feed if row[0] == snapshot]
            old = {rowid for rowid, kind, *_ in changes if kind in ("delete", "update_preimage")}
            new = {rowid for rowid, kind, *_ in changes if kind in ("insert", "update_postimage")}
            for rowid, kind, *cells in changes:
                assert kind.startswith("update") == (rowid in old & new), log
                is_removal = kind in ("delete", "update_preimage")
                assert table[rowid, *cells] == is_removal, log
                table[rowid, *cells] = int(not is_removal)
            assert table == states.get(snapshot, table), log
        assert [row[0] for row in feed] == sorted(row[0] for row in feed)


def merged_table(lake, *first):
    db = lake.open(flusher=False, inlining_row_limit=0)
    rows(db, "; ".join(["CREATE TABLE lake.t (id INT)", *first]))
    for start in range(0, 80, 20):
        rows(db, f"INSERT INTO lake.t FROM range({start}, {start + 20})")
    return db


@pytest.mark.parametrize("last", ["FROM lake.t", "ALTER TABLE lake.t ADD COLUMN v INT"])
def test_the_first_delete_from_a_merged_file_has_its_own_snapshot(lake, last):
    db = merged_table(lake)
    rows(db, "CALL ducklake_merge_adjacent_files('lake'); INSERT INTO lake.t FROM range(100, 120)")
    expected = []
    for id in (100, 5, 101):
        rows(db, f"DELETE FROM lake.t WHERE id = {id}")
        expected.append((value(db, "FROM lake.current_snapshot()"), id))
    rows(db, last)
    feed = f"lakefront_table_changes('lake', 't', 1, {value(db, 'FROM lake.current_snapshot()')})"
    assert rows(db, f"SELECT snapshot_id, id FROM {feed} WHERE change_type = 'delete'") == expected


def test_a_merge_of_sorted_files_keeps_the_ids_of_rows(lake):
    db = merged_table(lake, "ALTER TABLE lake.t SET SORTED BY (id DESC)")
    before = rows(db, "SELECT rowid, id FROM lake.t ORDER BY id")
    rows(db, "CALL lakefront_maintain('lake')")
    assert rows(db, "SELECT rowid, id FROM lake.t ORDER BY id") == before
    assert rows(db, "FROM lake.t") == [(id,) for id in reversed(range(80))]
    assert rows(db, "SELECT count(DISTINCT filename) FROM lake.t") == [(1,)]


@pytest.mark.catalogs("duckdb")
def test_a_feed_larger_than_memory_streams(lake):
    db = lake.stock()
    rows(db, "CALL lake.set_option('parquet_row_group_size', 10000)")
    rows(db, "CREATE TABLE lake.t AS SELECT range id, repeat('x', 200) || range AS text FROM range(400_000)")
    db.close()
    db = lake.connect()
    rows(db, f"{lake.attach_sql()}; SET memory_limit = '60MB'; SET temp_directory = ''; SET threads = 1")
    assert value(db, "SELECT sum(length(text)) FROM lakefront_table_changes('lake', 't', 1, 1)") > 80_000_000
