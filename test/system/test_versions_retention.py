"""Expiry and gc."""

import duckdb
import pytest

from harness import ChildDied, rows
from harness.repo import MEDIA

pytestmark = pytest.mark.one_thread


def replace(repo, db, id):
    rows(db, f"CREATE OR REPLACE TABLE lake.t AS SELECT {id} AS id")
    return repo.commit(db)[0]


def collect(repo, db, **options):
    return [row[0] for row in repo.call(db, "gc", **{"grace": "0 seconds", "dry_run": False} | options)]


def file_of(repo, version):
    [file] = repo.json(f"versions/{version}/tables.json")["tables"]["main.t"]["files"]
    return f"data/{file['path']}"


@pytest.mark.parametrize("medium", MEDIA)
def test_gc_removes_only_what_expired_versions_alone_named(repo):
    db = repo.start(
        "CREATE TABLE lake.t AS SELECT 1 AS id;"
        "CREATE TABLE lake.kept AS FROM range(2); DELETE FROM lake.kept WHERE range = 0"
    )
    versions = [repo.head(), *(replace(repo, db, id) for id in range(2, 6))]
    files = [file_of(repo, version) for version in versions]
    repo.call(db, "tag", "v2", ref=versions[1])
    repo.write("data/main/t/notes.parquet", b"mine")
    assert collect(repo, db) == []

    before = repo.keys()
    verdicts = [
        (5, False, "the branch main holds it"),
        (4, False, "it is among the newest 2 of the branch main"),
        (3, True, "no ref or rule keeps it"),
        (2, False, "the tag v2 holds it"),
        (1, True, "no ref or rule keeps it"),
    ]
    for dry_run in (True, False):
        assert repo.keys() == before
        result = repo.call(db, "expire", keep=2, dry_run=dry_run)
        assert [(row[1], *row[3:]) for row in result] == [(*verdict, dry_run) for verdict in verdicts]
    assert repo.keys(f"versions/{versions[0]}") == [
        f"versions/{versions[0]}/{name}.json" for name in ("expired", "version")
    ]
    assert [row[5] for row in repo.call(db, "log")] == [False, False, True, False, True]

    before = repo.keys()
    assert repo.call(db, "gc", dry_run=False) == []
    assert [(row[0], row[2]) for row in repo.call(db, "gc", grace="0 seconds")] == [(files[0], True), (files[2], True)]
    assert repo.keys() == before
    assert collect(repo, db) == [files[0], files[2]]
    assert repo.keys() == [key for key in before if key not in (files[0], files[2])]
    for id in (2, 4, 5):
        assert repo.published(db, "FROM published.t, published.kept", versions[id - 1]) == [(id, 1)]


def test_uncommitted_files_last_for_the_grace_period(repo):
    db = repo.start()
    committed = repo.keys("data/")
    rows(db, "INSERT INTO lake.t VALUES (2)")
    [fresh] = set(repo.keys("data/")) - set(committed)
    for key in committed:
        repo.age(key)
    repo.age(fresh, days=6)
    assert repo.call(db, "gc", dry_run=False) == []
    repo.age(fresh, days=8)
    assert [row[0] for row in repo.call(db, "gc", dry_run=False)] == [fresh]
    with pytest.raises(duckdb.Error, match="is missing"):
        repo.commit(db)


def test_gc_sees_a_commit_that_is_made_while_it_runs(repo):
    db = repo.start()
    rows(db, "INSERT INTO lake.t VALUES (2)")
    collector = repo.child(failpoints="gc.after_listing=return(stop)")
    collector.start(rows, repo.sql("repo_gc", repo.location, grace="0 seconds", dry_run=False))
    collector.wait_frozen()
    rows(db, "INSERT INTO lake.t VALUES (3)")
    repo.commit(db)
    collector.thaw()
    assert collector.result() == []


def test_retention_spares_a_commit_that_is_under_way(repo):
    db = repo.start()
    writer = repo.child(failpoints="repo.before_ref=return(stop)")
    repo.checkout(writer, repo.folder / "other.sqlite")
    writer.start(rows, f"INSERT INTO lake.t VALUES (2); {repo.sql('commit', 'lake', 'slow')}")
    writer.wait_frozen()
    assert [row[3:5] for row in repo.call(db, "expire", keep=0)] == [
        (False, "its commit may still be under way"),
        (False, "the branch main holds it"),
    ]
    assert collect(repo, db) == []
    writer.thaw()
    writer.result()
    assert repo.published(db, "FROM published.t ORDER BY id") == [(1,), (2,)]


def test_a_tag_and_an_expiry_that_race_never_both_succeed(repo):
    db = repo.start()
    old = repo.head()
    replace(repo, db, 2)
    expirer = repo.child(failpoints="expire.before_mark=return(stop)")
    expirer.start(rows, repo.sql("repo_expire", repo.location, keep=1))
    expirer.wait_frozen()
    repo.call(db, "tag", "first", ref=old)
    expirer.thaw()
    assert expirer.result()[1][3:5] == (False, "the tag first holds it")
    assert repo.published(db, "FROM published.t", "first") == [(1,)]

    repo.call(db, "tag", "first", delete=True)
    tagger = repo.child(failpoints="repo.before_ref=return(stop)")
    tagger.start(rows, repo.sql("repo_tag", repo.location, "late", ref=old))
    tagger.wait_frozen()
    repo.call(db, "expire", keep=1)
    tagger.thaw()
    with pytest.raises(duckdb.Error, match="expired meanwhile"):
        tagger.result()
    assert repo.keys("refs/") == ["refs/heads/main"]


def test_what_killed_calls_leave_is_cleared(repo):
    db = repo.start()
    old = file_of(repo, repo.head())
    replace(repo, db, 2)
    with pytest.raises(ChildDied):
        repo.call(repo.child(failpoints="expire.after_mark=return(kill)"), "expire", keep=1)
    assert collect(repo, db) == []
    assert [row[3] for row in repo.call(db, "expire", keep=1)] == [False, True]
    assert collect(repo, db) == [old]

    abandoned = "versions/01900000-0000-7000-8000-000000000000/metadata.db"
    repo.write(abandoned, b"half a commit")
    assert collect(repo, db) == []
    repo.age(abandoned, days=2)
    assert collect(repo, db) == [abandoned]


def test_a_lost_version_file_stops_retention(repo):
    db = repo.start()
    old = repo.head()
    replace(repo, db, 2)
    repo.delete(f"versions/{old}/version.json")
    with pytest.raises(duckdb.Error, match=f"nothing was deleted.*{old}/version.json is missing"):
        collect(repo, db)
    with pytest.raises(duckdb.Error, match="nothing was expired"):
        repo.call(db, "expire", keep=1)


@pytest.mark.parametrize("medium", ["http"])
def test_an_empty_listing_is_not_believed(repo):
    db = repo.start()
    repo.server.answer = lambda method, path, status: 404 if method == "PROPFIND" else status
    with pytest.raises(duckdb.Error, match="the listing leaves out refs/heads/main"):
        collect(repo, db)
