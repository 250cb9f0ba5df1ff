"""Merge, revert and the changed rows, on whatever a lake can hold."""

import os

import duckdb
import golden
import pytest
from generative.merges import play
from test_versions_round_trip import RICH, portrait

from harness import ChildDied, rows, value
from harness.repo import MEDIA

pytestmark = pytest.mark.one_thread

KEYED = """CREATE TABLE lake.t AS SELECT range::INTEGER AS id, 'a' AS a, 0 AS n FROM range(4);
    CALL lakefront_set_key('lake', 't', ['id'])"""
ROWS = "FROM lake.t ORDER BY ALL"
COLUMNS = "SELECT column_name, column_type FROM (DESCRIBE lake.t)"
FIRST_TWO = "CREATE TABLE lake.t AS SELECT 1 AS id; CREATE TABLE lake.u AS SELECT 1 AS id"


def branch(repo, name, sql="SELECT 1"):
    """Commits `sql` to a new branch of main, and returns the database that has it checked out."""
    db = repo.connect()
    repo.checkout(db, repo.folder / f"{name}.sqlite", ref="main", branch=name)
    rows(db, sql)
    repo.commit(db, name)
    return db


def diverge(repo, first, ours, theirs):
    """Main's working catalog has run `ours`, and the branch draft has `theirs`."""
    db = repo.start(first)
    branch(repo, "draft", theirs)
    rows(db, ours)
    return db


def merge(repo, db, ref="draft", function="merge", **options):
    return rows(db, repo.sql(function, "lake", ref, **options))


def status(repo, db):
    return rows(db, repo.sql("working_status", "lake"))[0][1:]


def parents(repo, branch="main"):
    return repo.json(f"versions/{repo.head(branch)}/version.json")["parents"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("MERGE_SEEDS", "2"))))
def test_random_edits_merge_as_the_model_does(repo, seed):
    play(repo, seed, rounds=4)


@pytest.mark.parametrize("medium", [*MEDIA, "minio-http"])
def test_a_refused_commit_is_merged_and_committed(repo):
    db, other = repo.start(KEYED), repo.connect()
    first = repo.checkout(other, repo.folder / "other.sqlite")[0]
    rows(other, "UPDATE lake.t SET a = 'theirs' WHERE id = 1; DELETE FROM lake.t WHERE id = 2")
    second = repo.commit(other, "second")[0]
    rows(db, "CALL lakefront_upsert('lake', 't', [{id: 1, a: 'a', n: 5}, {id: 9, a: 'ours', n: 0}])")
    assert status(repo, db) == ("main", first, second, True, True, ["main.t: data_changed"], [])
    with pytest.raises(duckdb.Error, match="merge, then commit"):
        repo.commit(db)
    assert merge(repo, db, "main") == merge(repo, db, second[:-2].upper()) == []
    assert status(repo, db)[-1] == [second]
    assert rows(db, "FROM lakefront_get('lake', 't', {id: 1})") == [(1, "theirs", 5)]
    third, seq, _ = repo.commit(db, "third")
    assert (seq, parents(repo)) == (3, [second, first])
    assert status(repo, db) == ("main", third, third, False, False, [], [])
    assert repo.published(db, "FROM published.t ORDER BY id") == [
        (0, "a", 0),
        (1, "theirs", 5),
        (3, "a", 0),
        (9, "ours", 0),
    ]
    assert [row[4] for row in repo.call(db, "log")] == ["third", "second", "first"]
    assert repo.call(db, "changes", "t", "main~2", "main") == [
        ("update_preimage", 1, "a", 0),
        ("update_postimage", 1, "theirs", 5),
        ("delete", 2, "a", 0),
        ("insert", 9, "ours", 0),
    ]
    assert merge(repo, db, "main~1", "revert") == []
    assert rows(db, ROWS) == [(0, "a", 0), (1, "a", 5), (2, "a", 0), (3, "a", 0), (9, "ours", 0)]


@pytest.mark.parametrize("medium", ["folder", "http"])
def test_all_that_a_catalog_holds_is_merged_and_reverted(repo):
    db = repo.start()
    expected = portrait(branch(repo, "draft", RICH), "lake")
    rows(db, "CREATE TABLE lake.ours AS SELECT 2 AS id")
    assert merge(repo, db) == []
    rows(db, "DROP TABLE lake.ours")
    assert portrait(db, "lake") == expected
    repo.commit(db)
    assert {row[1] for row in repo.call(db, "diff", "main", "draft")} == {"data_changed"}
    assert repo.call(db, "changes", "sales", "main", "draft") == []
    assert rows(db, "FROM lakefront_verify('lake')") == []
    merge(repo, db, "main", "revert")
    repo.commit(db)
    assert repo.call(db, "diff", "main~2", "main") == []
    merge(repo, db, "main", "revert")
    assert portrait(db, "lake") == expected


def test_values_of_every_type_stay_as_they_are(repo):
    odd = "-0.0::DOUBLE AS zero, INTERVAL 30 DAY AS month, 1::VARIANT AS anything, 'POINT (1 2)'::GEOMETRY AS place"
    table = f"SELECT range AS filename, 0 AS rowid, 0 AS change_type, {odd}, e.* FROM range(3), ({golden.EVERY_TYPE}) e"
    change = "SET zero = 0.0, month = INTERVAL 1 MONTH, anything = '1'::VARIANT WHERE filename = 1"
    both = "UPDATE lake.t {0}; UPDATE lake.u {0}".format
    first = f"CREATE TABLE lake.t AS {table}; CREATE TABLE lake.u AS {table};"
    first += "CALL lakefront_set_key('lake', 't', ['filename'])"
    db = diverge(
        repo, first, "DELETE FROM lake.t WHERE filename = 2; DELETE FROM lake.u WHERE filename = 2", both(change)
    )
    assert merge(repo, db) == []
    repo.call(db, "attach", "draft", ref="draft")
    for name in "tu":
        query = f"SELECT t::VARCHAR, variant_typeof(anything) FROM {{}}.{name} t WHERE filename < 2 ORDER BY filename"
        assert rows(db, query.format("lake")) == rows(db, query.format("draft"))
    changes = repo.sql("repo_changes", repo.location, "u", "main", "draft").removeprefix("CALL")
    assert rows(db, f"SELECT change_type, change_type_1, month::VARCHAR FROM {changes} ORDER BY 1") == [
        ("delete", 0, "30 days"),
        ("insert", 0, "1 month"),
    ]


def test_parts_of_nested_columns_merge(repo):
    db = diverge(
        repo,
        """CREATE TABLE lake.t AS SELECT range AS id, {a: 1, b: [{c: 2}], m: MAP {'k': {d: 3}}} AS s FROM range(2);
           CALL lakefront_set_key('lake', 't', ['id'])""",
        "ALTER TABLE lake.t RENAME s.a TO z; ALTER TABLE lake.t ADD s.b.element.x INTEGER",
        """ALTER TABLE lake.t ADD s.b.element.y INTEGER; ALTER TABLE lake.t ADD s.m.value.e INTEGER;
           UPDATE lake.t SET s = {a: 5, b: [{c: 6, y: 7}], m: MAP {'k': {d: 8, e: 9}}} WHERE id = 1""",
    )
    assert merge(repo, db) == []
    assert rows(db, "SELECT s FROM lake.t ORDER BY id") == [
        ({"z": 1, "b": [{"c": 2, "x": None, "y": None}], "m": {"k": {"d": 3, "e": None}}},),
        ({"z": 5, "b": [{"c": 6, "x": None, "y": 7}], "m": {"k": {"d": 8, "e": 9}}},),
    ]


# Our statement and theirs, the conflict, a query, and what it gives after 'ours' and after 'theirs'.
CONFLICTS = {
    "table_dropped": (
        "DROP TABLE lake.t",
        "DELETE FROM lake.t WHERE id = 1",
        "SHOW TABLES FROM lake.main",
        [],
        [("t",)],
    ),
    "table_added": (
        "CREATE TABLE lake.x AS SELECT 1",
        "CREATE TABLE lake.x AS SELECT 2",
        "FROM lake.x",
        [(1,)],
        [(2,)],
    ),
    "name_taken": (
        "CREATE VIEW lake.x AS SELECT 9",
        "ALTER TABLE lake.t RENAME TO x",
        "SELECT count(*) FROM lake.x",
        [(1,)],
        [(4,)],
    ),
    "view": ("CREATE VIEW lake.v AS SELECT 1", "CREATE VIEW lake.v AS SELECT 2", "FROM lake.v", [(1,)], [(2,)]),
    "macro": ("CREATE MACRO lake.m() AS 1", "CREATE MACRO lake.m() AS 2", "SELECT lake.m()", [(1,)], [(2,)]),
    "column_added": (
        "ALTER TABLE lake.t ADD c INTEGER DEFAULT 1",
        "ALTER TABLE lake.t ADD c INTEGER DEFAULT 2",
        "SELECT DISTINCT c FROM lake.t",
        [(1,)],
        [(2,)],
    ),
    "column_type": (
        "ALTER TABLE lake.t ALTER n TYPE BIGINT",
        "ALTER TABLE lake.t ALTER n TYPE DOUBLE",
        "SELECT DISTINCT typeof(n) FROM lake.t",
        [("BIGINT",)],
        [("DOUBLE",)],
    ),
    "default": (
        "ALTER TABLE lake.t ALTER n SET DEFAULT 1",
        "ALTER TABLE lake.t ALTER n SET DEFAULT 1 + 1",
        "INSERT INTO lake.t (id) VALUES (9); SELECT n FROM lake.t WHERE id = 9",
        [(1,)],
        [(2,)],
    ),
    "not_null": (
        "INSERT INTO lake.t (id) VALUES (9)",
        "ALTER TABLE lake.t ALTER n SET NOT NULL",
        "SELECT id FROM lake.t WHERE n IS NULL",
        [(9,)],
        [(9,)],
    ),
    "key": (
        "INSERT INTO lake.t VALUES (9, 'a', 1)",
        "UPDATE lake.t SET n = id; CALL lakefront_set_key('lake', 't', ['n'])",
        "SELECT count(*), (SELECT key FROM lakefront_drop_key('lake', 't')) FROM lake.t",
        [(5, [])],
        [(5, [])],
    ),
    "partitioning": (
        "ALTER TABLE lake.t DROP a",
        "ALTER TABLE lake.t SET PARTITIONED BY (a)",
        "INSERT INTO lake.t VALUES (9, 9)",
        [(1,)],
        [(1,)],
    ),
    "row": (
        "INSERT INTO lake.t VALUES (1, 'twice', 0)",
        "UPDATE lake.t SET a = 'theirs'",
        "SELECT a FROM lake.t WHERE id = 1 ORDER BY a",
        [("a",), ("twice",)],
        [("theirs",)],
    ),
}


@pytest.mark.parametrize("kind", CONFLICTS)
def test_a_conflict_is_listed_refused_and_settled(repo, kind):
    ours, theirs, query, *outcomes = CONFLICTS[kind]
    db = diverge(repo, KEYED, ours, theirs)
    repo.commit(db)
    files = repo.keys()
    assert {row[1] for row in merge(repo, db, dry_run=True)} == {kind}
    with pytest.raises(duckdb.Error, match=f"lake is unchanged.*{kind} at main"):
        merge(repo, db)
    assert (status(repo, db)[4:], repo.keys()) == ((False, [], []), files)
    for policy, expected in zip(["ours", "theirs"], outcomes, strict=True):
        repo.checkout(db, force=True)
        assert merge(repo, db, on_conflict=policy)
        assert rows(db, query) == expected


def test_a_table_that_is_replaced_whole_merges_by_name(repo):
    replace = "CREATE OR REPLACE TABLE lake.t AS SELECT n::VARCHAR AS n, id, if(id = 0, 'new', a) AS a FROM lake.t"
    db = diverge(repo, KEYED, "UPDATE lake.t SET n = 7 WHERE id = 0; DELETE FROM lake.t WHERE id > 1", replace)
    assert merge(repo, db) == []
    assert rows(db, ROWS) == [("0", 1, "a"), ("7", 0, "new")]


def test_revert_brings_back_a_column_and_a_narrower_type(repo):
    db = repo.start(KEYED)
    for sql in [
        "ALTER TABLE lake.t DROP a; ALTER TABLE lake.t ALTER n TYPE DOUBLE",
        "INSERT INTO lake.t VALUES (8, 8)",
    ]:
        rows(db, sql)
        repo.commit(db)
    rows(db, "INSERT INTO lake.t VALUES (9, 0.5)")
    [conflict] = merge(repo, db, "main~1", "revert", dry_run=True)
    assert conflict[1:4] == ("column_type", "a row has 0.5", "n")
    rows(db, "DELETE FROM lake.t WHERE id = 9")
    assert merge(repo, db, "main~1", "revert") == []
    assert rows(db, COLUMNS) == [("id", "INTEGER"), ("a", "VARCHAR"), ("n", "INTEGER")]
    assert rows(db, ROWS)[-2:] == [(3, "a", 0), (8, None, 8)]
    repo.commit(db)
    assert len(parents(repo)) == 1


@pytest.mark.parametrize(
    ("narrow", "exact", "wide"),
    [
        ("INTEGER", "123456789", "FLOAT"),
        ("BIGINT", "9007199254740993", "DOUBLE"),
        ("DECIMAL(30,10)", "12345678901.0123456789", "DOUBLE"),
    ],
)
def test_reverting_a_type_that_rounds_brings_back_the_exact_values(repo, narrow, exact, wide):
    db = repo.start(f"CREATE TABLE lake.t AS SELECT unnest(['{exact}', '2'])::{narrow} AS n")
    for sql in [f"ALTER TABLE lake.t ALTER n TYPE {wide}", "INSERT INTO lake.t VALUES (3)"]:
        rows(db, sql)
        repo.commit(db)
    assert merge(repo, db, "main~1", "revert") == []
    assert rows(db, COLUMNS) == [("n", narrow)]
    assert rows(db, ROWS) == rows(db, f"SELECT unnest(['2', '3', '{exact}'])::{narrow}")


NESTED = "CREATE TABLE lake.t AS SELECT 1 AS id, {p: 1, q: 1} AS s, [MAP {'k': {p: 1, q: 1}}] AS l"
KEYLESS = "CREATE TABLE lake.t AS FROM (VALUES (1, 'x'), (1, 'y'), (2, 'z')) t(id, v)"
DELETE_X = "DELETE FROM lake.t WHERE v = 'x'"


@pytest.mark.parametrize(
    ("first", "ours", "theirs", "found"),
    [
        (KEYLESS, "UPDATE lake.t SET v = 'new' WHERE id = 2", "ALTER TABLE lake.t DROP v", "column_dropped v"),
        (KEYLESS, "INSERT INTO lake.t VALUES (2, 'new')", "ALTER TABLE lake.t DROP v", ""),
        (KEYLESS, DELETE_X, f"{DELETE_X}; ALTER TABLE lake.t DROP v", "column_dropped v, row"),
        (KEYLESS, DELETE_X, "ALTER TABLE lake.t ADD w INTEGER; UPDATE lake.t SET w = 7", "row"),
        (KEYLESS, DELETE_X, "ALTER TABLE lake.t ADD w INTEGER DEFAULT 7", ""),
        (NESTED, "UPDATE lake.t SET s = {p: 1, q: 2}", "ALTER TABLE lake.t DROP s.q", "column_dropped s.q"),
        (NESTED, "UPDATE lake.t SET s = {p: 2, q: 1}", "ALTER TABLE lake.t DROP s.q", ""),
        (
            NESTED,
            "UPDATE lake.t SET l = [MAP {'k': {p: 1, q: 2}}]",
            "ALTER TABLE lake.t DROP l.element.value.q",
            "column_dropped l.element.value.q",
        ),
    ],
)
def test_no_changed_value_goes_without_a_conflict(repo, first, ours, theirs, found):
    conflicts = merge(repo, diverge(repo, first, ours, theirs), dry_run=True)
    assert ", ".join(f"{row[1]} {row[3] or ''}".strip() for row in conflicts) == found


def test_a_key_on_a_column_that_both_have_added_is_checked(repo):
    sql = """ALTER TABLE lake.t ADD k INTEGER; UPDATE lake.t SET k = 1; INSERT INTO lake.t VALUES ({}, 2);
        CALL lakefront_set_key('lake', 't', ['k'])""".format
    [conflict] = merge(repo, diverge(repo, FIRST_TWO, sql(5), sql(6)), dry_run=True)
    assert conflict[1:3] == ("key", "2 rows have (2)")


def test_a_variant_of_another_type_is_a_change(repo):
    first = "CREATE TABLE lake.t AS SELECT '2020-01-01'::VARIANT AS v"
    db = diverge(repo, first, "SELECT 1", "UPDATE lake.t SET v = DATE '2020-01-01'::VARIANT")
    merge(repo, db)
    assert value(db, "SELECT variant_typeof(v) FROM lake.t") == "DATE"


def test_a_conflict_that_two_branches_have_settled_apart_is_one_again(repo):
    change = "CREATE OR REPLACE VIEW lake.v AS SELECT {0}; ALTER TABLE lake.u ADD c INTEGER DEFAULT {0}".format
    main = repo.start(f"{FIRST_TWO}; CREATE VIEW lake.v AS SELECT 0")
    draft = branch(repo, "draft", f"DROP TABLE lake.t; {change(1)}")
    rows(main, f"INSERT INTO lake.t VALUES (2); {change(2)}")
    repo.commit(main)
    first = merge(repo, main, "draft", on_conflict="ours")
    merge(repo, draft, "main", on_conflict="ours")
    for db in (main, draft):
        repo.commit(db)
    assert sorted(row[1] for row in first) == ["column_added", "table_dropped", "view"]
    assert merge(repo, main, "draft", dry_run=True) == first


def test_bucketed_rows_are_found_after_a_merge(repo):
    db = diverge(
        repo,
        """CREATE TABLE lake.t (id UUID, n INTEGER); ALTER TABLE lake.t SET PARTITIONED BY (bucket(4, id));
           CALL lakefront_set_key('lake', 't', ['id'])""",
        "ALTER TABLE lake.t ALTER n TYPE BIGINT",
        "SELECT lakefront_upsert('lake', 't', list({id: uuid(), n: range})) FROM range(3000)",
    )
    merge(repo, db)
    assert value(db, "SELECT count(*) FROM lake.t") == 3000
    assert rows(db, "FROM lakefront_verify('lake')") == []


def test_producers_go_with_their_rows(repo):
    insert = "SELECT duplicate FROM lakefront_insert('lake', 't', {id: 2}, producer => 'p', sequence => 1)"
    reject = """CALL lakefront_insert('lake', 't', '{"id": "x"}', on_error => 'dead_letter')"""
    db = diverge(repo, FIRST_TWO, "SELECT 1", f"{insert}; {reject}")
    merge(repo, db)
    assert value(db, insert)
    assert value(db, "SELECT count(*) FROM lakefront_dead_letters('lake')") == 1


def test_branches_that_have_merged_each_other_count_nothing_twice(repo):
    main = repo.start()
    draft = branch(repo, "draft", "INSERT INTO lake.t VALUES (2)")
    rows(main, "INSERT INTO lake.t VALUES (3)")
    repo.commit(main)
    merge(repo, main, "draft")
    merge(repo, draft, "main")
    for id, db in enumerate([main, draft], 4):
        rows(db, "INSERT INTO lake.t VALUES (?)", id)
        repo.commit(db)
    merge(repo, main, "draft")
    assert rows(main, ROWS) == [(1,), (2,), (3,), (4,), (5,)]


def test_first_versions_merge_without_an_ancestor(repo):
    db, other = repo.connect(), repo.connect()
    repo.call(db, "init")
    for name, client in {"t": db, "u": other}.items():
        repo.checkout(client, repo.folder / f"{name}.sqlite")
        rows(client, f"CREATE TABLE lake.{name} AS SELECT 1; CREATE TABLE lake.same AS SELECT 1")
    first = repo.commit(other)[0]
    assert merge(repo, db, "main") == []
    repo.commit(db)
    assert parents(repo) == [first]
    assert rows(db, "FROM lake.t, lake.u, lake.same") == [(1, 1, 1)]


def test_only_the_files_that_differ_are_read(repo):
    db = repo.start(f"{KEYED}; INSERT INTO lake.t VALUES (10, 'a', 0), (11, 'a', 0)")
    shared = min(repo.keys("data/main/t/"))
    branch(repo, "draft", "UPDATE lake.t SET n = 1 WHERE id = 10; INSERT INTO lake.t VALUES (12, 'a', 0)")
    rows(db, "UPDATE lake.t SET a = 'b' WHERE id = 10")
    content = repo.read(shared)
    repo.write(shared, b"unreadable")
    assert len(repo.call(db, "changes", "t", "main", "draft")) == 3
    assert merge(repo, db) == []
    repo.write(shared, content)
    assert rows(db, ROWS)[3:] == [(3, "a", 0), (10, "b", 1), (11, "a", 0), (12, "a", 0)]
    assert rows(db, "SELECT min(id), max(id), count(*) FROM lake.t") == [(0, 12, 7)]


def test_retention_follows_both_parents(repo):
    db = diverge(repo, FIRST_TWO, "INSERT INTO lake.t VALUES (2)", "INSERT INTO lake.u VALUES (2)")
    branch(repo, "old", "INSERT INTO lake.u VALUES (3)")
    ours, theirs = repo.commit(db, "ours")[0], repo.head("draft")
    merge(repo, db)
    repo.commit(db, "merged")
    assert parents(repo) == [ours, theirs]
    repo.call(db, "branch", "draft", delete=True)
    repo.call(db, "expire", keep=1, since="1 hour")
    assert [row[4] for row in repo.call(db, "log")] == ["merged", "ours", "draft", "first"]
    old = repo.head("old")
    repo.call(db, "tag", "kept", ref="old")
    repo.call(db, "branch", "old", delete=True)
    assert [row[3] for row in repo.call(db, "expire", keep=3) if row[0] in (ours, theirs, old)] == [False] * 3
    repo.call(db, "gc", grace="0 seconds", dry_run=False)
    assert repo.published(db, "SELECT count(*) FROM published.u", theirs) == [(2,)]
    with pytest.raises(duckdb.Error, match=r"the common ancestor, \S+, has expired"):
        merge(repo, db, "kept")
    with pytest.raises(duckdb.Error, match=r"the version before it, \S+, has expired"):
        merge(repo, db, theirs, "revert")
    with pytest.raises(duckdb.Error, match="not in its history"):
        merge(repo, db, "kept", "revert")


@pytest.mark.parametrize("point", ["after_table", "before_splice", "before_commit"])
def test_a_killed_merge_changes_nothing(repo, point):
    db = diverge(repo, FIRST_TWO, "SELECT 1", "INSERT INTO lake.t VALUES (2); ALTER TABLE lake.u ADD n INTEGER")
    victim = repo.child(failpoints=f"merge.{point}=return(kill)")
    rows(victim, "CALL lakefront_open('lake', catalog => ?)", f"sqlite:{repo.work}")
    with pytest.raises(ChildDied):
        merge(repo, victim)
    assert status(repo, db)[4:] == (False, [], [])
    merge(repo, db)
    assert rows(db, "FROM lake.t, lake.u ORDER BY ALL") == [(1, 1, None), (2, 1, None)]


def test_a_write_during_a_merge_is_kept(repo):
    db = diverge(repo, FIRST_TWO, "SELECT 1", "INSERT INTO lake.t VALUES (2)")
    slow = repo.child(failpoints="merge.before_splice=1*return(stop)")
    rows(slow, "CALL lakefront_open('lake', catalog => ?)", f"sqlite:{repo.work}")
    slow.start(rows, repo.sql("merge", "lake", "draft"))
    slow.wait_frozen()
    rows(db, "INSERT INTO lake.t VALUES (3)")
    slow.thaw()
    with pytest.raises(duckdb.Error, match="written to it meanwhile"):
        slow.result()
    merge(repo, slow)
    assert rows(db, ROWS) == [(1,), (2,), (3,)]


def test_inlined_rows_are_refused_until_they_are_flushed(repo):
    inline = "CALL lake.set_option('data_inlining_row_limit', 10); INSERT INTO lake.t VALUES (2)"
    db = diverge(repo, FIRST_TWO, inline, "ALTER TABLE lake.t ADD n INTEGER")
    assert status(repo, db)[5] == ["t: inlined rows (1)"]
    with pytest.raises(duckdb.Error, match="ducklake_flush_inlined_data"):
        merge(repo, db)
    rows(db, "CALL ducklake_flush_inlined_data('lake')")
    merge(repo, db)
    rows(db, "INSERT INTO lake.t VALUES (3, 3)")
    assert rows(db, ROWS) == [(1, None), (2, None), (3, 3)]


def test_nothing_is_left_attached(repo):
    db = diverge(repo, KEYED, "UPDATE lake.t SET n = 1", "UPDATE lake.t SET n = 2")
    databases = rows(db, "SELECT database_name FROM duckdb_databases() ORDER BY 1")
    with pytest.raises(duckdb.Error, match="4 conflicts"):
        merge(repo, db)
    assert merge(repo, db, on_conflict="theirs")[0] == ("main.t", "cell", '{"id":0}', "n", "0", "1", "2")
    repo.call(db, "changes", "t", "main", "draft")
    assert rows(db, "SELECT database_name FROM duckdb_databases() ORDER BY 1") == databases
