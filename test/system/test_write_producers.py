"""A producer's messages are applied once, across processes, restarts and trimming."""

import json
import subprocess
import sys

import duckdb
import pytest

from harness import rows, value, wait_until
from harness.engine import ROOT

SEND = "CALL lakefront_insert('lake', 't', {n: $1}, producer => 'p', sequence => $1)"
both_paths = pytest.mark.parametrize("path", ["wal", "lake"])


def send(db, numbers):
    """The numbers that were not duplicates."""
    return [number for number in numbers if not rows(db, SEND, number)[0][2]]


@both_paths
@pytest.mark.catalogs("sqlite", "postgres")
def test_two_processes_send_the_same_messages(lake, path):
    rivals = [lake.spawn(write_path=path), lake.spawn()]
    rows(rivals[0], "CREATE TABLE lake.t (n INTEGER)")
    numbers = list(range(200 if path == "wal" else 15))
    for rival in rivals:
        rival.start(send, numbers)
    assert sorted(number for rival in rivals for number in rival.result()) == numbers
    assert value(rivals[1], "SELECT list(n ORDER BY n) FROM lake_live.t") == numbers


@both_paths
def test_a_retry_after_a_crash_with_an_unknown_outcome(lake, path):
    point = "append.after_commit" if path == "wal" else "write.after_commit"
    writer = lake.spawn(write_path=path, failpoints=f"{point}=2*off->return(kill)")
    rows(writer, "CREATE TABLE lake.t (n INTEGER)")
    writer.start(send, range(5))
    writer.wait()
    db = lake.open()
    assert rows(db, "SELECT producer, sequence FROM lakefront_producers('lake')") == [("p", 2)]
    assert send(db, range(5)) == [3, 4]
    assert value(db, "SELECT list(n ORDER BY n) FROM lake_live.t") == [0, 1, 2, 3, 4]


@pytest.mark.catalogs("sqlite", "postgres")
def test_a_producer_outlives_its_entries_and_the_write_path(lake):
    db = lake.open(wal_retention="0 seconds")
    rows(db, "CREATE TABLE lake.t (n INTEGER)")
    send(db, range(3))
    rows(db, "CALL lakefront_flush('lake')")
    wait_until(lambda: not lake.wal("SELECT lsn FROM {wal}"), "the WAL to be trimmed")
    for path, last in [("wal", 3), ("lake", 4), ("wal", 5)]:
        rows(db, "CALL lakefront_close('lake')")
        rows(db, lake.open_sql(write_path=path))
        with pytest.raises(duckdb.Error, match=f"is at sequence {last - 1}"):
            rows(db, "CALL lakefront_insert('lake', 't', {n: 9}, producer => 'p', first_sequence => 0, sequence => 9)")
        assert send(db, range(last + 1)) == [last]
    assert value(db, "SELECT list(n ORDER BY n) FROM lake_live.t") == list(range(6))


def test_the_example_resumes_after_it_is_killed(lake, tmp_path):
    file, count = tmp_path / "events.jsonl", 20_000
    text = "".join(json.dumps({"id": n, "kind": "click", "page": "/"}) + "\n" for n in range(count))
    command = [sys.executable, "-m", "examples.tail_events", file, lake.catalog, "--data-path", lake.data_path]
    # It ends in the middle of a line.
    file.write_text(text[: len(text) // 2 + 7])
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as tail:
        said = [tail.stdout.readline() for _ in range(3)]
        tail.kill()
    assert said[0] == "resuming at byte 0\n"
    file.write_text(text)
    resumed = subprocess.run([*command, "--once"], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=120)
    assert int(said[2].split()[-1]) <= int(resumed.stdout.split()[3]) < len(text)
    assert rows(lake.stock(), "SELECT count(*), count(DISTINCT id) FROM lake.events") == [(count, count)]
