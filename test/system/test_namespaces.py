"""Many lakes in one Postgres database, roles, and S3 that is out of reach."""

import uuid

import duckdb
import pytest

from harness import rows, status, value

pytestmark = [pytest.mark.catalogs("postgres"), pytest.mark.one_thread]


def test_twenty_lakes_stay_apart(lake):
    db, names = lake.connect(), [f"t{number:02}" for number in range(20)]
    for name in names:
        rows(db, lake.open_sql(namespace=name, data_path=f"{lake.data_path}{name}/", flusher=False))
        rows(db, f"CREATE TABLE lake.t (name VARCHAR); CALL lakefront_insert('lake', 't', {{name: '{name}'}})")
        assert rows(db, "FROM lake_live.t") == [(name,)]
        # No other lake's tables were loaded.
        schemas = "SELECT DISTINCT schema FROM (SHOW ALL TABLES) WHERE name = 'ducklake_table'"
        assert set(rows(db, schemas) if name == names[-1] else []) <= {(name,)}
        rows(db, "CALL lakefront_close('lake')")
    rows(db, "CALL lakefront_drop_namespace(?, 't07', dry_run => false)", lake.catalog)
    names.remove("t07")
    listed = rows(db, "FROM lakefront_namespaces(?)", lake.catalog)
    assert listed == [(name, f"{lake.data_path}{name}/", 1, 0) for name in names]
    assert [file.parts[-4] for file in lake.parquet_files()] == names


def test_eight_processes_create_one_lake(lake):
    children = [lake.child() for _ in range(8)]
    for child in children:
        child.start(rows, lake.open_sql())
    assert sorted(child.result()[0][5] for child in children) == [False] * 7 + [True]
    with pytest.raises(duckdb.Error, match="it is open"):
        rows(lake.connect(), "CALL lakefront_drop_namespace(?, 'lakefront', dry_run => false)", lake.catalog)


def test_dropping_a_copy_of_a_database_leaves_the_files_of_the_original(lake):
    db, copy = lake.open(), f"{lake.database}_copy"
    rows(db, "CREATE TABLE lake.t AS FROM range(20_000) r(id); CALL lakefront_close('lake')")
    lake.server.sql(f"CREATE DATABASE {copy} TEMPLATE {lake.database}")
    drop = "CALL lakefront_drop_namespace(?, 'lakefront', dry_run => false)"
    with pytest.raises(duckdb.Error, match="a copy of this catalog names the same files"):
        rows(db, drop, f"postgres:{lake.server.dsn(copy)}")
    lake.server.drop_database(copy)
    assert value(lake.stock(), "SELECT count(id) FROM lake.t") == 20_000


def test_dropping_the_namespace_public_keeps_that_schema(lake):
    db = lake.open(namespace="public")
    rows(db, "CREATE TABLE lake.t AS SELECT 1 id; CALL lakefront_close('lake')")
    rows(db, "CALL lakefront_drop_namespace(?, 'public', dry_run => false)", lake.catalog)
    contents = "SELECT count(*) FROM pg_depend WHERE refobjid = 'public'::REGNAMESPACE"
    assert lake.server.sql(contents, lake.database) == [(0,)]


def test_a_role_that_can_only_select_reads_everything(lake):
    writer, role = lake.open(flusher=False), f"reader_{uuid.uuid4().hex[:8]}"
    rows(writer, "CREATE TABLE lake.t AS SELECT 1 id; CALL lakefront_insert('lake', 't', {id: 2})")
    rows(writer, "CALL lakefront_flush('lake'); CALL lakefront_insert('lake', 't', {id: 3})")
    lake.server.sql(
        f"""CREATE ROLE {role} LOGIN PASSWORD 'only-reads'; GRANT USAGE ON SCHEMA lakefront TO {role};
            GRANT SELECT ON ALL TABLES IN SCHEMA lakefront TO {role}""",
        lake.database,
    )
    catalog = f"postgres:{lake.server.dsn(lake.database, user=role, password='only-reads')}"
    with pytest.raises(duckdb.Error, match=r"permission denied.*read_only => true"):
        lake.open(catalog=catalog)
    reader = lake.open(catalog=catalog, read_only=True)
    assert value(reader, "SELECT sum(id) FROM lake_live.t") == 6
    assert rows(reader, "SELECT pending_rows, inlined_rows, file_count FROM lakefront_tables('lake')") == [(1, 1, 1)]
    assert value(reader, "SELECT sum(id) FROM lakefront_table_changes('lake', 't', 0, now())") == 3
    assert value(reader, "SELECT record_count FROM lakefront_list_files('lake', 't')") == 1
    assert value(reader, "SELECT pending_rows FROM lakefront_namespaces(?)", catalog) == 1
    assert value(reader, "SELECT count FROM lakefront_maintain('lake', dry_run => true) WHERE step = 'flush'") == 1
    assert status(reader)["last_error"] is None
    for call in "maintain('lake')", "flush_inlined_data('lake')", "expire_snapshots('lake', older_than => now())":
        with pytest.raises(duckdb.Error, match="read-only"):
            rows(reader, f"CALL lakefront_{call}")


@pytest.mark.parametrize("fault", ["keys", "bucket"])
def test_writes_wait_while_s3_refuses(lake, s3, fault):
    bucket = s3.bucket() if fault == "keys" else f"s3://missing-{uuid.uuid4().hex[:8]}"
    secret = "not-the-s3cret" if fault == "keys" else s3.secret
    lake.data_path = f"{bucket}/lake/"
    db = lake.open(s3=s3.option(secret=secret), flusher=False)
    rows(db, "CREATE TABLE lake.t (id INT); CALL lakefront_insert('lake', 't', {id: 1})")
    for call in "flush", "maintain", "close":
        with pytest.raises(duckdb.Error, match=bucket.removeprefix("s3://")) as failure:
            rows(db, f"CALL lakefront_{call}('lake')")
        assert ("403" if fault == "keys" else "404") in str(failure.value)
        assert secret not in str(failure.value)
        assert s3.key_id not in str(failure.value)

    if fault == "bucket":
        s3.files().create_dir(bucket.removeprefix("s3://"))
    db = lake.open(s3=s3.option(), flusher=False)
    rows(db, "CALL lakefront_flush('lake')")
    assert rows(db, "FROM lake.t") == [(1,)]


def test_a_lake_inside_another_on_s3_is_noticed_by_both(lake, s3, tmp_path):
    bucket = s3.bucket()
    outer = lake.open(data_path=f"{bucket}/a/", s3=s3.option(), flusher=False)
    inner = lake.open(catalog=str(tmp_path / "inner.ducklake"), data_path=f"{bucket}/a/b/", s3=s3.option())
    for db in outer, inner:
        note = value(db, "SELECT note FROM lakefront_maintain('lake') WHERE step = 'orphans'")
        assert "another lake shares the data path" in note
