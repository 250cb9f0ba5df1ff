"""Which branch a commit lands on, and the ways to name a version."""

import resource

import duckdb
import pytest
from test_merge import merge, parents, status

from harness import rows, value

pytestmark = pytest.mark.one_thread


def grow(repo, db, **options):
    rows(db, "INSERT INTO lake.t VALUES (2)")
    return repo.commit(db, **options)[0]


def test_a_commit_without_changes_makes_or_advances_its_branch(repo):
    db = repo.start()
    first = repo.head()
    assert repo.commit(db, branch="draft") == (first, 1, False)
    assert repo.head("draft") == first
    second = grow(repo, db)
    assert (repo.head(), repo.head("draft")) == (first, second)
    assert repo.commit(db, branch="main") == (second, 2, False)
    assert repo.head() == repo.json("refs.json")["refs"]["refs/heads/main"] == second
    third = grow(repo, db)
    assert (repo.head(), repo.head("draft")) == (third, second)
    assert grow(repo, db, branch="draft") == repo.head("draft")


def test_a_commit_drops_no_version_and_restores_none(repo):
    db, other = repo.start(), repo.connect()
    first = repo.checkout(other, repo.folder / "other.sqlite")[0]
    grow(repo, other, branch="draft")
    second = grow(repo, db)
    with pytest.raises(duckdb.Error, match="merge, then commit"):
        repo.commit(other, branch="main")
    assert (repo.head(), status(repo, other)[0]) == (second, "draft")
    assert repo.call(db, "branch", "main", ref="main~1", force=True, previous=True) == [("main", first, second)]
    with pytest.raises(duckdb.Error, match="has moved"):
        grow(repo, db)
    merge(repo, db, "main")
    repo.commit(db)
    assert parents(repo) == [first, second]


def test_a_branch_moves_forward_without_force(repo):
    db = repo.start()
    second = grow(repo, db, branch="draft")
    assert repo.call(db, "branch", "main", ref="draft") == [("main", second)]
    with pytest.raises(duckdb.Error, match="force => true"):
        repo.call(db, "branch", "main", ref="main~")
    assert repo.call(db, "branch", "new", previous=True) == [("new", second, None)]


def test_a_tag_or_a_version_is_checked_out(repo):
    db = repo.start()
    [(_, first)] = repo.call(db, "tag", "v1")
    second = grow(repo, db)
    for options in [{"ref": "v1"}, {"ref": first}, {"ref": "main~1"}, {"branch": "v1"}]:
        assert repo.checkout(db, **options)[0] == first
        assert status(repo, db)[:4] == (None, first, None, False)
    with pytest.raises(duckdb.Error, match="on no branch"):
        grow(repo, db)
    repo.commit(db, branch="fix")
    assert parents(repo, "fix") == [first]
    with pytest.raises(duckdb.Error, match="the branch main exists"):
        repo.checkout(db, ref="v1", branch="main")
    repo.checkout(db, ref="v1", branch="other")
    assert repo.head("other") == first
    assert grow(repo, db) == repo.head("other")
    assert repo.head() == second


@pytest.mark.parametrize("medium", ["folder", "minio-http"])
def test_the_spellings_of_a_ref(repo):
    db = repo.start()
    ids = [repo.head(), grow(repo, db), grow(repo, db)]
    for ref, place in {
        "main~0": 2,
        "main~": 1,
        "main~~": 0,
        "main~2": 0,
        ids[1][:20]: 1,
        f"{ids[2][:20]}~1": 1,
    }.items():
        assert repo.call(db, "log", ref=ref)[0][0] == ids[place]
    refusals = {
        "main~3": "before the first",
        "main~x": "a number follows",
        ids[0][:4]: "3 versions begin",
        "ffff": "no branch",
    }
    for ref, message in refusals.items():
        with pytest.raises(duckdb.Error, match=message):
            repo.call(db, "log", ref=ref)
    repo.call(db, "tag", ids[0][:4], ref="main~1")
    assert repo.call(db, "log", ref=ids[0][:4])[0][0] == ids[1]


def test_the_diff_shows_every_definition(repo):
    db = repo.start(
        "CREATE TABLE lake.t (id INTEGER, n INTEGER); CREATE VIEW lake.v AS SELECT 1; CREATE MACRO lake.m(x) AS x"
    )
    rows(
        db,
        """CREATE OR REPLACE VIEW lake.v AS SELECT id FROM lake.t; CREATE VIEW lake.w AS SELECT 2; DROP MACRO lake.m;
        CALL lakefront_set_key('lake', 't', ['id'], order_by => 'n'); ALTER TABLE lake.t ALTER n SET DEFAULT 5;
        ALTER TABLE lake.t SET PARTITIONED BY (id); ALTER TABLE lake.t SET SORTED BY (n);
        COMMENT ON TABLE lake.t IS 'Hi'; CREATE SCHEMA lake.s;
        CALL lake.set_option('parquet_compression', 'zstd')""",
    )
    repo.commit(db)
    assert [row[:5] for row in repo.call(db, "diff", "main~1", "main")] == [
        (None, "option_changed", "parquet_compression", None, "zstd"),
        ("main.m", "macro_dropped", None, "(x) AS x", None),
        ("main.t", "column_default_changed", "n", None, "5"),
        ("main.t", "key_changed", None, None, "id order by n"),
        ("main.t", "partitioning_changed", None, None, "id"),
        ("main.t", "sort_order_changed", None, None, "n ASC NULLS_LAST"),
        ("main.t", "comment_changed", None, None, "Hi"),
        ("main.v", "view_changed", None, "SELECT 1", "SELECT id FROM t"),
        ("main.w", "view_added", None, None, "SELECT 2"),
        ("s", "schema_added", None, None, None),
    ]


def memory_gained(db, sql):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rows(db, sql)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024


@pytest.mark.parametrize("medium", ["http", "minio-http"])
def test_an_upload_is_not_held_in_memory(repo):
    db = repo.start()
    rows(db, "CREATE TABLE lake.large AS SELECT hash(range) AS a FROM range(15_000_000)")
    uploader = repo.child()
    rows(uploader, "CALL lakefront_open('lake', catalog => ?)", f"sqlite:{repo.work}")
    uploader.start(memory_gained, repo.sql("commit", "lake", "large"))
    assert uploader.result() < 80e6
    [file] = repo.keys("data/main/large/")
    assert repo.read(file) == (repo.folder / "work.sqlite.fdl.data" / file.removeprefix("data/")).read_bytes()
    assert value(db, "SELECT sum(data_file_size_bytes) FROM ducklake_list_files('lake', 'large')") > 120e6
