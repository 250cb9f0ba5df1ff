"""Reaching Postgres: connection strings, TLS, and connections that break."""

import contextlib
import subprocess

import duckdb
import pytest
from workloads import CREATE, NEVER, before_and_after_a_flush, write, written

from harness import rows, status, wait_until
from harness.network import LOOPBACK

pytestmark = [pytest.mark.catalogs("postgres"), pytest.mark.one_thread]

OTHER_CLIENTS = (
    "pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL AND pid <> pg_backend_pid()"
)


def round_trip(db):
    rows(db, CREATE)
    write(db, 0)
    assert before_and_after_a_flush(db) == [0]


def uses_tls(lake):
    return lake.wal(f"SELECT DISTINCT ssl FROM pg_stat_ssl NATURAL JOIN {OTHER_CLIENTS}")


@pytest.mark.parametrize("mode", ["disable", None, "require", "verify-ca", "verify-full"])
def test_sslmode_holds_for_every_connection(lake, postgres, mode):
    authority = str(postgres.root_certificate) if mode in ("verify-ca", "verify-full") else None
    round_trip(lake.open(catalog=f"postgres:{postgres.dsn(lake.database, sslmode=mode, sslrootcert=authority)}"))
    assert uses_tls(lake) == [(mode != "disable",)]


@pytest.mark.parametrize("mode", ["require", "verify-ca", "verify-full"])
def test_the_wal_refuses_a_server_that_another_authority_signed(lake, postgres, tmp_path, mode):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other-ca -keyout other.key -out other.crt"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(duckdb.Error, match="certificate") as refusal:
        lake.open(wal=postgres.dsn(lake.database, sslmode=mode, sslrootcert=str(tmp_path / "other.crt")))
    assert postgres.password not in str(refusal.value)


def test_a_url(lake, postgres):
    address = f"{postgres.user}:{postgres.password}@{LOOPBACK}:{postgres.port}"
    round_trip(lake.open(catalog=f"postgresql://{address}/{lake.database}?sslmode=require"))
    assert uses_tls(lake) == [(True,)]


def test_a_unix_socket(lake, postgres):
    round_trip(lake.open(catalog=f"postgres:{postgres.dsn(lake.database, host=str(postgres.folder))}"))
    assert lake.wal(f"SELECT DISTINCT client_addr FROM {OTHER_CLIENTS}") == [(None,)]


def test_the_usual_variables_and_a_password_file(lake, postgres, tmp_path):
    passwords = tmp_path / "pgpass"
    passwords.write_text(f"{LOOPBACK}:{postgres.port}:*:{postgres.user}:{postgres.password}\n")
    passwords.chmod(0o600)
    env = {"PGHOST": LOOPBACK, "PGPORT": str(postgres.port), "PGUSER": postgres.user, "PGPASSFILE": str(passwords)}
    env |= {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": str(postgres.root_certificate)}
    round_trip(lake.spawn(catalog=f"postgres:dbname={lake.database}", env=env))
    assert uses_tls(lake) == [(True,)]


@pytest.mark.parametrize("option", ["catalog", "wal"])
def test_a_wrong_password_is_not_shown(lake, postgres, option):
    with pytest.raises(duckdb.Error, match="password authentication failed") as refusal:
        lake.open(**{option: f"postgres:{postgres.dsn(lake.database, password='wr0ng-secret')}"})
    assert "wr0ng-secret" not in str(refusal.value)


def test_the_wal_cannot_be_in_another_database(lake, postgres):
    with pytest.raises(duckdb.Error, match="database"):
        lake.open(wal=postgres.dsn("postgres"))
    assert postgres.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'lakefront'") == []


def succeeds(call, *arguments):
    """DuckDB's own pool finds a dead connection only by using it."""
    with contextlib.suppress(duckdb.Error):
        return call(*arguments)
    return None


@pytest.mark.parametrize("outage", ["connections cut", "server restarted"])
def test_writes_reads_and_flushes_go_on_after_an_outage(lake, postgres, outage):
    # The cut may come while DuckLake reads its catalog.
    db = lake.connect(disable_database_invalidation=True)
    rows(db, lake.open_sql(flush_interval="100 milliseconds"))
    rows(db, CREATE)
    write(db, 0)
    if outage == "connections cut":
        lake.wal(f"SELECT pg_terminate_backend(pid, 10000) FROM {OTHER_CLIENTS}")
    else:
        postgres.restart()

    write(db, 1)
    wait_until(lambda: succeeds(written, db, "lake") == [0, 1], "the flusher to resume")
    wait_until(lambda: status(db)["is_flusher"], "the lease")
    assert written(db) == [0, 1]


def test_a_write_fails_cleanly_while_the_server_is_down(lake, postgres):
    db = lake.open(flush_interval=NEVER)
    rows(db, CREATE)
    write(db, 0)
    postgres.stop()
    with pytest.raises(duckdb.Error, match="lake") as failure:
        write(db, 1)
    assert postgres.password not in str(failure.value)

    postgres.start()
    write(db, 2)
    assert wait_until(lambda: succeeds(before_and_after_a_flush, db), "a flush") == [0, 2]


def test_writes_outlive_a_crash_of_a_server_that_commits_lazily(lake, postgres):
    writer = lake.spawn(flusher=False)
    rows(writer, CREATE)
    writer.exit()
    postgres.sql(f"ALTER DATABASE {lake.database} SET synchronous_commit = off")
    writer = lake.spawn(flusher=False)
    for n in range(20):
        write(writer, n)
    postgres.restart("immediate")
    writer.kill()
    assert before_and_after_a_flush(lake.open()) == list(range(20))


def test_closing_leaves_no_connection(lake):
    db = lake.open()
    round_trip(db)
    rows(db, "CALL lakefront_close('lake')")
    wait_until(lambda: not lake.wal(f"SELECT pid FROM {OTHER_CLIENTS}"), "the connections to end")
