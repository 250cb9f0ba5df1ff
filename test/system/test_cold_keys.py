"""Gets of keys that no cache has seen agree with the live view, and come from the index over the lake's files."""

import collections
import concurrent.futures
import contextlib
import itertools

import duckdb
import pytest

from harness import Lake, rows, value, wait_until
from harness.postgres import Postgres

ROUNDS = 600
SIZE = 10 * ROUNDS
NUMBERS = f"range({SIZE}) AS numbers(n)"
KEYS = {
    "dense": {"id": "({n} * 2)::INTEGER"},
    "uuid": {"id": "md5(({n})::VARCHAR)::UUID"},
    "shuffled": {"id": "(({n}) * 7 % 6007 - 3000)::SMALLINT"},
    "sparse": {"id": "({n})::BIGINT * 1000003"},
    "huge": {"id": "(9223372036854775000::UBIGINT + ({n})::UBIGINT)"},
    "text": {"id": "(chr(65 + 32 * (({n}) % 2)::INTEGER) || chr(0) || ({n}) // 2)"},
    "blob": {"id": "unhex(md5(({n})::VARCHAR))"},
    "pair": {"id": "(({n}) // 4)::BIGINT", "part": "(({n}) % 4 / 10)::FLOAT"},
}
one_catalog = pytest.mark.catalogs("duckdb")
pytestmark = pytest.mark.one_thread


class Probe:
    """A table whose column `n` determines its key. Each get is of ten new keys: one for each last digit of `n`."""

    def __init__(self, db, kind, cells="n::INTEGER AS v", options=()):
        self.db, self.key, self.rounds = db, KEYS[kind], itertools.count()
        self.cells = ", ".join(f"{sql.format(n='n')} AS {name}" for name, sql in self.key.items()) + f", n, {cells}"
        rows(db, "SET enable_external_file_cache = false; CALL enable_logging('QueryLog')")
        for option in ["'parquet_row_group_size', 2048", "'data_inlining_row_limit', 10", *options]:
            rows(db, f"CALL lake.set_option({option})")
        rows(db, f"CREATE TABLE lake.t AS SELECT {self.cells} FROM {NUMBERS} WHERE n % 10 < 9")
        rows(db, f"CALL lakefront_set_key('lake', 't', {list(self.key)})")

    def get(self, numbers, db=None):
        keys = [", ".join(f"{name}: {sql.format(n=n)}" for name, sql in self.key.items()) for n in numbers]
        keys = ", ".join(f"{{{key}}}" for key in keys)
        return sorted(rows(db or self.db, f"SELECT n, t::VARCHAR FROM lakefront_get('lake', 't', [{keys}]) AS t"))

    def next_numbers(self):
        # They are spread over the row groups.
        first = next(self.rounds) * 211 % ROUNDS * 10
        return range(first, first + 10)

    def check(self, *, indexed=True):
        """Compares gets with the live view: until one needs no query of DuckLake, or some that all do."""
        live = collections.defaultdict(list)
        for row in rows(self.db, "SELECT n, t::VARCHAR FROM lake_live.t AS t ORDER BY ALL"):
            live[row[0]].append(row)
        for _ in range(100 if indexed else 6):
            numbers = self.next_numbers()
            rows(self.db, "CALL truncate_duckdb_logs()")
            assert self.get(numbers) == [row for n in numbers for row in live[n]]
            asked = "SELECT count(*) FROM duckdb_logs WHERE message LIKE '%AT (VERSION%SEMI' || ' JOIN%'"
            if not value(self.db, asked):
                assert indexed, "the index answered"
                return
        assert not indexed, "the index never answered"

    def after(self, sql, **options):
        rows(self.db, sql)
        self.check(**options)

    def write(self, verb, digit, cells=""):
        key = ", ".join(f"{name}: {sql.format(n='n')}" for name, sql in self.key.items())
        call = f"lakefront_{verb}('lake', 't', list({{{key}{cells}}}))"
        rows(self.db, f"SELECT {call} FROM {NUMBERS} WHERE n % 10 = {digit}; CALL lakefront_flush('lake')")


def quiet(lake, **options):
    return lake.open(flusher=False, **options)


@one_catalog
@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_each_kind(lake, kind):
    table = Probe(quiet(lake), kind)
    table.check()
    table.write("upsert", 1, ", n: n, v: -1")
    table.write("delete", 2)
    for _ in range(3):
        table.check()


def test_changes_of_rows_and_files(lake):
    table = Probe(quiet(lake), "uuid" if lake.kind == "sqlite" else "dense")
    table.check()
    for verb, digit, cells in [("upsert", 1, ", n: n, v: -1"), ("delete", 2, ""), ("update", 1, ", v: -2")]:
        table.write(verb, digit, cells)
        table.check()
    table.after("CREATE TABLE lake.other AS FROM range(20)")
    table.after(f"INSERT INTO lake.t SELECT {table.cells} FROM {NUMBERS} WHERE n % 10 IN (2, 3, 9)")
    table.after("DELETE FROM lake.t WHERE n % 10 = 4")
    table.after("CALL lakefront_maintain('lake')")
    table.after("UPDATE lake.t SET v = 7 WHERE n % 10 = 3")
    table.after("CALL ducklake_rewrite_data_files('lake', 't', delete_threshold => 0)")
    table.after(
        """CALL ducklake_merge_adjacent_files('lake', 't');
           CALL lakefront_expire_snapshots('lake', older_than => now());
           CALL ducklake_cleanup_old_files('lake', cleanup_all => true)"""
    )
    table.after("DELETE FROM lake.t")


@pytest.mark.catalogs("sqlite", "postgres")
def test_inlined_rows_and_deletes(lake):
    table = Probe(quiet(lake), "dense")
    table.check()
    rows(table.db, "DELETE FROM lake.t WHERE n IN (11, 21, 31); UPDATE lake.t SET v = -1 WHERE n IN (12, 22, 32)")
    rows(table.db, "INSERT INTO lake.t VALUES (26, 13, -1), (46, 23, -1), (66, 33, -1)")
    assert value(table.db, "SELECT inlined_rows FROM lakefront_tables('lake')") == 6
    steps = {10: "SELECT 1", 20: "CALL lakefront_delete('lake', 't', {id: 0}); CALL lakefront_flush('lake')"}
    for first, step in {**steps, 30: "CALL lakefront_flush_inlined_data('lake')"}.items():
        table.after(step)
        for n in range(first + 1, first + 4):
            assert table.get([n]) == rows(table.db, f"SELECT n, t::VARCHAR FROM lake_live.t WHERE n = {n} ORDER BY ALL")


@one_catalog
def test_changes_of_schema(lake):
    table = Probe(quiet(lake), "dense", "n::INTEGER AS v, (n / 10)::FLOAT AS f, {a: n::INTEGER, b: [n], c: 1} AS s")
    table.check()
    for change in [
        "ADD COLUMN file_row_number VARCHAR DEFAULT 'it''s'",
        "RENAME v TO w",
        "ADD COLUMN v DECIMAL(9, 2) DEFAULT 1.5",
        "DROP COLUMN w",
        "ADD COLUMN w INTEGER[]",
        "ALTER f TYPE DOUBLE",
        "ALTER id TYPE BIGINT",
        "ALTER s TYPE STRUCT(a BIGINT, b BIGINT[], c INTEGER)",
        "DROP COLUMN s.c",
        "SET PARTITIONED BY (bucket(2, id))",
    ]:
        table.after(f"ALTER TABLE lake.t {change}")
    table.after("ALTER TABLE lake.t ADD COLUMN s.c INTEGER", indexed=False)
    table.after("UPDATE lake.t SET v = 2")
    table.after("ALTER TABLE lake.t RENAME s.a TO z", indexed=False)


@one_catalog
def test_values_of_each_type(lake):
    cells = """n % 2 = 0, n::UBIGINT, n::HUGEINT, n::UHUGEINT, (n / 8)::DECIMAL(30, 3), 'nan'::DOUBLE, -0.0::FLOAT,
        DATE '2020-01-01' + n::INTEGER, TIME '01:02:03.4', TIMETZ '01:02:03+00', to_timestamp(n), to_days(n::INTEGER),
        make_timestamp(n * 1000000)::TIMESTAMP_S, make_timestamp(n * 1000)::TIMESTAMP_MS, make_timestamp_ns(n),
        to_json([n]), encode('é' || n), NULL::UUID, MAP {n: [{"it's": n}, NULL]}, 'POINT (1 2)'::GEOMETRY"""
    Probe(quiet(lake), "uuid", cells).check()


@one_catalog
def test_the_two_zeros_are_one_key_and_so_are_all_nans(lake):
    table = Probe(quiet(lake), "pair")
    odd = "(-1, '-0.0'::FLOAT), (-2, '0.0'::FLOAT), (-3, '-nan'::FLOAT)"
    table.after(
        f"INSERT INTO lake.t SELECT *, -1, 0 FROM (VALUES {odd}) UNION ALL SELECT -4, NULL, -1, 0 FROM range(20)"
    )
    keys = "[{id: -1, part: '0.0'::FLOAT}, {id: -2, part: '-0.0'::FLOAT}, {id: -3, part: 'nan'::FLOAT}]"
    assert rows(table.db, f"SELECT id FROM lakefront_get('lake', 't', {keys}) ORDER BY id") == [(-3,), (-2,), (-1,)]


@one_catalog
@pytest.mark.parametrize("oddity", ["encrypted", "added", "vectors", "no memory", "little memory"])
def test_ducklake_answers_what_the_index_cannot(lake, oddity, tmp_path):
    db = lake.connect()
    if oddity == "encrypted":
        rows(db, f"LOAD httpfs; {lake.attach_sql(encrypted=True)}; DETACH lake")
    rows(db, lake.open_sql(flusher=False, key_cache_bytes={"no memory": 0, "little memory": 2000}.get(oddity)))
    table = Probe(db, "uuid", options=["'write_deletion_vectors', true"] * (oddity == "vectors"))
    if oddity == "added":
        rows(db, f"COPY (SELECT {table.cells} FROM {NUMBERS} WHERE n % 10 = 9) TO '{tmp_path}/added.parquet'")
        rows(db, f"CALL ducklake_add_data_files('lake', 't', '{tmp_path}/added.parquet')")
    table.after("DELETE FROM lake.t WHERE n % 10 = 4", indexed=False)


@one_catalog
def test_a_file_without_the_key_is_not_read(lake):
    table = Probe(quiet(lake), "uuid")
    [first] = lake.parquet_files()
    rows(table.db, f"INSERT INTO lake.t SELECT {table.cells} FROM {NUMBERS} WHERE n % 10 = 9")
    hidden, numbers = first.with_suffix(".hidden"), iter(range(9, SIZE, 10))

    def get_without_it():
        table.get([next(numbers)])
        first.rename(hidden)
        try:
            with contextlib.suppress(duckdb.Error):
                return table.get([next(numbers)])
        finally:
            hidden.rename(first)

    assert len(wait_until(get_without_it, "a get that needs only the second file")) == 1


@pytest.mark.catalogs("postgres")
def test_threads_see_each_key_once_while_its_row_moves(lake):
    table = Probe(quiet(lake), "dense")

    def read(db):
        while not writer.done():
            numbers = table.next_numbers()
            assert [n for n, _ in table.get(numbers, db)] == list(numbers[:9])

    def write():
        for step in range(4):
            table.write("update", step % 3, f", v: {step}")
            if step == 2:
                rows(table.db, "CALL lakefront_maintain('lake')")

    cursors = [table.db.cursor() for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        list(pool.map(read, cursors))
        writer.result()
    table.check()


def test_snapshots_that_a_failover_lost_are_forgotten(tmp_path):
    def flush():
        with contextlib.suppress(duckdb.Error):
            return rows(
                db, "CALL lakefront_flush('lake'); SELECT count(*) FROM lake.t; SELECT count(*) FROM lake_live.t"
            )

    with Postgres(fsync=False) as server, Lake("postgres", tmp_path, server) as lake:
        db = lake.connect(disable_database_invalidation=True)
        rows(db, lake.open_sql(flusher=False))
        table = Probe(db, "dense")
        with server.losing_commits():
            table.write("delete", 1)
            table.check()
        wait_until(flush, "the lake to be back")
        table.write("delete", 2)
        table.check()
