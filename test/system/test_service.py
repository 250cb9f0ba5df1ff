"""The command `lakefront`."""

import subprocess
from pathlib import Path

import pytest
from torture.servers import kill_servers_under_load

from harness import Lake, rows, wait_until
from harness.network import is_listening
from harness.package import Service, command, environment
from harness.postgres import Postgres
from harness.wait import PATIENCE

INIT = ("--init", "CREATE TABLE IF NOT EXISTS lake.t (id BIGINT)")


def run(*arguments, stdin=""):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run(command(*arguments), env=environment(), input=stdin, **options)


def test_sigterm_drains_and_flushes(lake):
    with Service(lake, *INIT, "--flush-interval", "1 hour") as service:
        (door := service.door()).write("t/insert", {"id": 1})
        with door.socket() as slow:
            slow.sendall(door.head("t/insert", 9).replace(b"\r\n", b"\r\nExpect: 100-continue\r\n", 1))
            assert b"100 Continue" in slow.recv(999)
            service.process.terminate()
            wait_until(lambda: not is_listening(door.port))
            slow.sendall(b'{"id": 2}')
            assert b"200 OK" in slow.recv(999)
        assert service.process.wait(PATIENCE) == 0
    assert rows(lake.stock(), "FROM lake.t") == [(1,), (2,)]
    assert (service.token in service.log, Postgres.password in service.log) == (False, False)


def test_it_outlives_restarts_of_postgres(tmp_path):
    with Postgres(fsync=False) as postgres, Lake("postgres", tmp_path, postgres) as lake:
        with Service(lake, *INIT, "--flush-interval", "100 milliseconds") as service:
            door = service.door()
            for id, mode in enumerate(["fast", "immediate"]):
                door.write("t/insert", {"id": id})
                postgres.stop(mode)
                wait_until(lambda: door.health() == 503)
                reply = door.post("t/insert", {"id": -1})
                assert (reply.status, reply.json["kind"]) == (503, "unavailable")
                assert 'lakefront_reachable{lake="lake"} 0' in door.request("GET", "/metrics").text
                wait_until(lambda id=id: service.log.count("'lease' fails") > id)
                postgres.start()
                wait_until(lambda id=id: service.log.count("'lease' works again") > id)
                assert door.health() == 200
            door.write("t/insert", {"id": 2})
            stock = lake.stock()
            wait_until(lambda: rows(stock, "FROM lake.t ORDER BY id") == [(0,), (1,), (2,)])
            assert service.stop() == 0
        assert postgres.password not in service.log


@pytest.mark.catalogs("postgres")
def test_secrets_come_from_the_environment(lake, s3):
    lake.data_path, with_password = f"{s3.bucket()}/data/", lake.catalog
    lake.catalog = f"postgres:{lake.server.dsn(lake.database, password=None)}"
    env = {"PGPASSWORD": lake.server.password, "AWS_ACCESS_KEY_ID": s3.key_id, "AWS_SECRET_ACCESS_KEY": s3.secret}
    env |= {"AWS_REGION": s3.region, "AWS_ENDPOINT_URL": f"http://{s3.endpoint}"}
    with Service(lake, *INIT, env=env) as service:
        service.door().write("t/insert", {"id": 1})
        assert service.stop() == 0, service.log
    lake.catalog = with_password
    assert rows(lake.open(s3=s3.option()), "FROM lake.t") == [(1,)]


@pytest.mark.catalogs("sqlite")
def test_a_last_flush_that_fails_is_reported(lake):
    with Service(lake, *INIT) as service:
        door = service.door()
        (obstacle := Path(lake.data_path, "main", "t")).parent.mkdir(parents=True, exist_ok=True)
        obstacle.touch()
        door.write("t/insert", {"id": 1})
        assert (service.stop(), "wait for the next open" in service.log) == (1, True)
    obstacle.unlink()
    assert rows(lake.open(), "FROM lake_live.t") == [(1,)]


@pytest.mark.catalogs("sqlite")
def test_shell_and_status_beside_the_service(lake):
    with Service(lake, *INIT, "--no-flusher") as service:
        service.door().write("t/insert", [{"id": 20}, {"id": 22}])
        assert "pending_rows        2\n" in run("status", lake.catalog).stdout
        shell = run("shell", lake.catalog, "-c", "SELECT 'sum ' || sum(id) FROM lake_live.t")
        assert (shell.returncode, "sum 42" in shell.stdout) == (0, True)
        assert run("shell", lake.catalog, stdin="CALL lakefront_insert('lake', 't', {id: 1});").returncode == 0
    assert rows(lake.open(), "SELECT sum(id) FROM lake_live.t") == [(43,)]


def test_the_shell_runs_its_commands_up_to_the_first_that_fails(tmp_path):
    commands = ["SELECT 'first'", "SELECT 'second'", "FROM nowhere", "SELECT 'last'"]
    done = run("shell", f"sqlite:{tmp_path}/lake.sqlite", *(part for sql in commands for part in ("-c", sql)))
    assert (done.returncode, "nowhere" in done.stderr) == (1, True)
    assert [word in done.stdout for word in ("first", "second", "last")] == [True, True, False]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "--flush-rows", "many"], "flush_rows"),
        (["serve", "--listen", "0.0.0.0:0"], "loopback"),
        (["serve", "--init", "CREATE TABLE"], "syntax error"),
        (["shell", "--write-path", "it's"], "write_path is"),
        (["status"], "cannot open"),
    ],
    ids=lambda given: " ".join(given) if isinstance(given, list) else "",
)
def test_a_mistake_is_named(tmp_path, arguments, words):
    done = run(*arguments, f"sqlite:{tmp_path}/lake.sqlite")
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr


@pytest.mark.catalogs("postgres")
def test_two_servers_lose_no_answered_write(lake):
    assert kill_servers_under_load(lake, seed=1, kills=2) > 0
