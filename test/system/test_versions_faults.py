"""Commits that race, die or lose their answers."""

import duckdb
import pytest

from harness import ChildDied, rows, value
from harness.repo import MEDIA

pytestmark = pytest.mark.one_thread

IDS = "SELECT list(id ORDER BY id) FROM published.t"


@pytest.mark.parametrize("medium", ["folder", "s3", "minio-http"])
def test_one_of_eight_racing_commits_wins(repo):
    db = repo.start()
    racers = [repo.child(failpoints="repo.before_ref=1*return(stop)") for _ in range(8)]
    for id, racer in enumerate(racers, 10):
        checkout = repo.sql("checkout", repo.location, repo.folder / f"{id}.sqlite")
        racer.start(rows, f"{checkout}; INSERT INTO lake.t VALUES ({id}); {repo.sql('commit', 'lake', str(id))}")
    # Each has now seen the branch where it expects it.
    for racer in racers:
        racer.wait_frozen()
    for racer in racers:
        racer.thaw()

    winners, losers = [], {}
    for id, racer in enumerate(racers, 10):
        try:
            winners.append((id, racer.result()[0][0]))
        except duckdb.Error as error:
            losers[id] = racer, str(error)
    [(winner, version)] = winners
    assert repo.head() == repo.json("refs.json")["refs"]["refs/heads/main"] == version
    assert [row[4] for row in repo.call(db, "log")] == [str(winner), "first"]
    assert repo.published(db, IDS) == [([1, winner],)]

    for id, (racer, error) in losers.items():
        assert f"has moved to version {version}. Your work is intact" in error
        racer.start(rows, repo.sql("commit", "lake", "mine", branch=f"loser/{id}"))
    for id, (racer, _) in losers.items():
        racer.result()
        assert repo.published(db, IDS, f"loser/{id}") == [([1, id],)]
    assert len(repo.json("refs.json")["refs"]) == 8


STEPS = {
    "commit.after_freeze=return(kill)": False,
    "commit.before_part=return(kill)": False,
    "commit.before_part=1*off->return(kill)": False,
    "commit.before_part=2*off->return(kill)": False,
    "commit.after_version=return(kill)": False,
    "repo.before_ref=return(kill)": False,
    "commit.after_ref=return(kill)": True,
    "commit.before_state=return(kill)": True,
}


@pytest.mark.parametrize("medium", MEDIA)
def test_a_killed_commit_leaves_the_old_version_or_the_new(repo, medium):
    db = repo.start()
    attach_sql = repo.checkout(db)[1]
    steps = STEPS | ({"commit.after_upload=return(kill)": False} if medium == "http" else {})
    for seq, (failpoint, is_published) in enumerate(steps.items(), 2):
        rows(db, "INSERT INTO lake.t VALUES (?)", seq)
        victim = repo.child(failpoints=failpoint)
        rows(victim, f"{repo.stock_setup}; {attach_sql}")
        with pytest.raises(ChildDied):
            repo.commit(victim)
        assert repo.published(db, IDS) == [(list(range(1, seq + is_published)),)], failpoint
        assert repo.commit(db) == (repo.head(), seq, not is_published), failpoint
        assert repo.json("refs.json")["refs"] == {"refs/heads/main": repo.head()}
    assert repo.published(db, IDS) == [(list(range(1, len(steps) + 2)),)]


def test_a_killed_commit_is_recognised_under_later_ones(repo):
    db = repo.start()
    victim = repo.child(failpoints="commit.after_ref=return(kill)")
    mine = repo.folder / "mine.sqlite"
    repo.checkout(victim, mine)
    rows(victim, "INSERT INTO lake.t VALUES (2)")
    with pytest.raises(ChildDied):
        repo.commit(victim)
    repo.checkout(db)
    rows(db, "INSERT INTO lake.t VALUES (3)")
    newest = repo.commit(db)[0]
    assert repo.checkout(db, mine, name="mine")[0] == newest


@pytest.mark.parametrize("step", ["after_clear", "after_state"])
def test_a_killed_checkout_can_be_repeated(repo, step):
    db = repo.start()
    rows(db, "CALL lakefront_close('lake')")
    with pytest.raises(ChildDied):
        repo.checkout(repo.child(failpoints=f"checkout.{step}=return(kill)"))
    assert repo.checkout(db)[0] == repo.head()
    assert value(db, "FROM lake.t") == 1


def test_a_checkout_spares_work_that_is_done_while_it_runs(repo):
    db = repo.start()
    late = repo.child(failpoints="checkout.before_exclude=1*return(stop)")
    late.start(rows, repo.sql("checkout", repo.location, repo.work))
    late.wait_frozen()
    rows(db, "INSERT INTO lake.t VALUES (2); CALL lakefront_close('lake')")
    late.thaw()
    with pytest.raises(duckdb.Error, match="uncommitted work"):
        late.result()
    rows(db, "CALL lakefront_open('lake', catalog => ?)", f"sqlite:{repo.work}")
    assert value(db, "SELECT count(*) FROM lake.t") == 2


@pytest.mark.parametrize("medium", ["http"])
def test_a_commit_whose_answers_are_lost_reads_back_who_won(repo):
    db = repo.start()
    rows(db, "INSERT INTO lake.t VALUES (2)")
    # The write is made and the client sees an error, so it tries again and is told that the condition has failed.
    repo.server.answer = lambda method, path, status: (
        502 if (method, status) == ("PUT", 201) and "/data/" not in path else status
    )
    assert repo.commit(db) == (repo.head(), 2, True)

    rows(db, "INSERT INTO lake.t VALUES (3)")
    old = repo.read("refs/heads/main")
    repo.server.answer = lambda method, path, status: 502 if repo.read("refs/heads/main") != old else status
    with pytest.raises(duckdb.Error, match=r"it is unknown whether.*commit again"):
        repo.commit(db)
    repo.server.answer = lambda method, path, status: status
    assert repo.commit(db) == (repo.head(), 3, False)
