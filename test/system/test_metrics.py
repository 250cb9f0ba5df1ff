"""`lakefront_metrics()`, /metrics, and what background duties write to DuckDB's log."""

import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

from harness import rows, wait_until
from harness.door import Door
from harness.engine import BUILD


def metrics(db):
    found = rows(db, "SELECT name, labels, value FROM lakefront_metrics() WHERE lake = 'lake'")
    return {" ".join([name.removeprefix("lakefront_"), *labels.values()]): value for name, labels, value in found}


def test_they_count_every_door(lake):
    rows(
        db := lake.open(flush_interval="1 hour"), "CREATE TABLE lake.t (id BIGINT); CREATE TABLE lake.gone (id BIGINT)"
    )
    door = Door.open(db)
    rows(db, "CALL lakefront_insert('lake', 't', [{id: 1}, {id: 2}]); SELECT lakefront_insert('lake', 'gone', {id: 3})")
    for _ in range(2):
        door.write("t/insert", {"id": 4}, producer="p", sequence=1)
    door.post("t/insert", "nonsense")
    with pytest.raises(duckdb.Error):
        rows(db, "CALL lakefront_insert('lake', 't', {id: 'x'})")
    rows(db, "DROP TABLE lake.gone; CALL lakefront_pause('lake', '1 hour')")
    counts = {"writes_total": 4, "duplicates_total": 1, "written_rows_total": 4, "refusals_total invalid": 2}
    counts |= {"write_seconds_count": 4, "write_seconds_bucket +Inf": 4, "dead_letters": 1, "is_flusher": 1}
    found = metrics(db)
    assert found.items() >= (counts | {"pending_rows": 4, "flushes_total": 0, "reachable": 1}).items()
    assert found["pending_bytes"] >= found["written_bytes_total"] > 0
    assert (found["flush_lag_seconds"] > 0, 3000 < found["pause_seconds"] <= 3600) == (True, True)
    rows(db, "CALL lakefront_pause('lake', '0 seconds'); CALL lakefront_flush('lake')")
    assert metrics(db).items() >= (counts | {"pending_rows": 0, "flushes_total": 1, "pause_seconds": 0}).items()


@pytest.mark.catalogs("sqlite")
def test_prometheus_accepts_them(lake):
    db = lake.open(name := 'a "lake" \\ here')
    [(url, token)] = rows(db, "CALL lakefront_serve(?, listen => '127.0.0.1:0')", name)
    text = Door(url, token).request("GET", "/metrics").text
    assert 'lakefront_is_flusher{lake="a \\"lake\\" \\\\ here"} 1\n' in text
    assert len([line for line in text.splitlines() if line[0] != "#"]) == len(rows(db, "FROM lakefront_metrics()"))
    command = [shutil.which("promtool") or BUILD / "prometheus/bin/promtool", "check", "metrics"]
    checked = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


@pytest.mark.catalogs("sqlite")
def test_a_duty_that_fails_and_recovers_is_logged(lake):
    db = lake.open(flush_interval="100 milliseconds")
    rows(db, "CALL enable_logging(); CREATE TABLE lake.t (id BIGINT)")
    (obstacle := Path(lake.data_path, "main", "t")).parent.mkdir(parents=True, exist_ok=True)
    obstacle.touch()
    rows(db, "CALL lakefront_insert('lake', 't', {id: 1})")
    wait_until(lambda: metrics(db)["flush_failures_total"] >= 2)
    assert metrics(db)["duty_failing flush"] == 1
    obstacle.unlink()
    news = "SELECT log_level, message FROM duckdb_logs WHERE type = 'lakefront' AND message LIKE '%''flush''%'"
    wait_until(lambda: len(rows(db, news)) > 1)
    (failed, cause), recovered = rows(db, news)
    assert (failed, str(obstacle) in cause) == ("ERROR", True)
    assert recovered == ("INFO", "lake 'lake': the duty 'flush' works again")
