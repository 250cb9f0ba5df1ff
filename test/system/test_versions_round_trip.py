"""What goes into a version comes out of it: for readers, for the next checkout, and in a copy elsewhere."""

import hashlib
import re
import shutil

import duckdb
import pytest

from harness import rows, value
from harness.repo import MEDIA
from harness.web import StaticServer

pytestmark = pytest.mark.one_thread

RICH = """
    CREATE SCHEMA lake."odd ""schema"" x";
    CREATE TABLE lake."odd ""schema"" x"."it's {db}" AS
        SELECT {a: [1, NULL], b: {c: 'é''x'}} AS nested, MAP {'k': [1.5]} AS map, 'nan'::DOUBLE AS nan, '' AS empty,
            '\\x00\\xFF'::BLOB AS bytes, 'a' || chr(0) || 'b' AS nul,
            TIMESTAMPTZ '2020-01-02 03:04:05.678+02' AS moment;
    CREATE TABLE lake.old_name (id BIGINT NOT NULL, gone TEXT, region TEXT, note TEXT DEFAULT 'none', n INTEGER);
    INSERT INTO lake.old_name SELECT i, 'x', 'north east', 'n', i FROM range(10) t(i);
    ALTER TABLE lake.old_name RENAME TO sales;
    ALTER TABLE lake.sales DROP COLUMN gone;
    ALTER TABLE lake.sales RENAME note TO remark;
    ALTER TABLE lake.sales ALTER n TYPE BIGINT;
    ALTER TABLE lake.sales ADD COLUMN amount DECIMAL(9, 2) DEFAULT 7;
    ALTER TABLE lake.sales SET PARTITIONED BY (region);
    ALTER TABLE lake.sales SET SORTED BY (id DESC);
    INSERT INTO lake.sales SELECT i, ['north east', 'a/b%'][i % 2 + 1], 'm', i << 40, i FROM range(10, 30) t(i);
    DELETE FROM lake.sales WHERE id IN (3, 12);
    UPDATE lake.sales SET amount = 0 WHERE id = 20;
    COMMENT ON TABLE lake.sales IS 'All sales';
    COMMENT ON COLUMN lake.sales.amount IS 'In €';
    CREATE VIEW lake.big AS SELECT count(*) AS n FROM sales WHERE amount > 10;
    CREATE MACRO lake.twice(x) AS 2 * x;
    CREATE TABLE lake.dropped AS SELECT 'not for readers' AS secret;
    DROP TABLE lake.dropped;
    CALL lake.set_option('parquet_compression', 'zstd', table_name => 'sales');
"""

PORTRAIT = [
    'SELECT t::VARCHAR FROM LAKE."odd ""schema"" x"."it\'s {db}" t',
    "FROM LAKE.sales ORDER BY id",
    "SELECT id FROM LAKE.sales WHERE region = 'a/b%' ORDER BY id",
    "FROM LAKE.big",
    "SELECT LAKE.twice(4)",
    "SELECT table_name, comment FROM duckdb_tables() WHERE database_name = 'LAKE' ORDER BY ALL",
    "SELECT table_name, column_name, data_type, is_nullable, column_default, comment FROM duckdb_columns() "
    "WHERE database_name = 'LAKE' ORDER BY ALL",
    "SELECT value, scope_entry FROM LAKE.options() WHERE option_name = 'parquet_compression'",
]


def portrait(db, name):
    return [rows(db, query.replace("LAKE", name)) for query in PORTRAIT]


@pytest.mark.parametrize("medium", [*MEDIA, "minio-http"])
def test_the_round_trip_loses_nothing(repo):
    db = repo.start(RICH)
    expected = portrait(db, "lake")
    files = {key: repo.read(key) for key in repo.keys("data/")}

    [(version, attach_sql)] = repo.call(db, "attach", "reader")
    assert portrait(db, "reader") == expected
    stock = repo.stock(attach_sql)
    assert portrait(stock, "reader") == expected
    assert value(stock, "SELECT count(*) FROM reader.snapshots()") == 1
    assert b"not for readers" not in repo.read(f"versions/{version}/metadata.db")
    with pytest.raises(duckdb.Error, match="read-only"):
        rows(db, "DELETE FROM reader.sales")

    other = repo.connect()
    assert repo.checkout(other, repo.folder / "second.sqlite")[0] == version
    assert portrait(other, "lake") == expected
    assert repo.commit(other) == (version, 1, False)
    assert {key: repo.read(key) for key in repo.keys("data/")} == files

    # New files follow the partitions and the sort order, and old ones can be deleted from and compacted.
    rows(other, "INSERT INTO lake.sales (id, region) VALUES (100, 'p'), (102, 'p'), (101, 'q')")
    assert rows(
        other, "SELECT list(id ORDER BY file_row_number) FROM lake.sales WHERE id >= 100 GROUP BY filename ORDER BY 1"
    ) == [
        ([101],),
        ([102, 100],),
    ]
    rows(other, "DELETE FROM lake.sales WHERE id IN (4, 13); ALTER TABLE lake.sales ADD COLUMN added INTEGER")
    expected = portrait(other, "lake")
    rows(other, "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.01)")
    second = repo.commit(other)
    assert second[1:] == (2, True)
    repo.call(db, "attach", "newer")
    assert portrait(db, "newer") == expected
    assert len(repo.published(db, "FROM published.sales", ref=version)) == 28


@pytest.mark.parametrize("medium", ["folder", "http"])
def test_files_of_earlier_schemas_merge_after_a_checkout(repo):
    db = repo.start(
        "CREATE TABLE lake.t (id INTEGER, gone TEXT); INSERT INTO lake.t VALUES (1, 'a');"
        "INSERT INTO lake.t VALUES (2, 'b'); ALTER TABLE lake.t DROP gone;"
        "INSERT INTO lake.t VALUES (3); INSERT INTO lake.t VALUES (4)"
    )
    repo.checkout(db)
    rows(db, "ALTER TABLE lake.t ADD fresh TEXT; CALL ducklake_merge_adjacent_files('lake')")
    version = repo.commit(db)[0]
    assert len(repo.json(f"versions/{version}/tables.json")["tables"]["main.t"]["files"]) == 2
    assert repo.published(db, "FROM published.t ORDER BY id") == [(id, None) for id in (1, 2, 3, 4)]


def test_keys_pass_from_version_to_version(repo):
    db = repo.start("CREATE TABLE lake.t (id INTEGER, name TEXT); CALL lakefront_set_key('lake', 't', ['id'])")
    rows(db, "CALL lakefront_upsert('lake', 't', {id: 1, name: 'old'}, producer => 'p', sequence => 1)")
    version = repo.commit(db)[0]
    assert repo.json(f"versions/{version}/tables.json")["tables"]["main.t"]["primary_key"] == ["id"]

    other = repo.connect()
    repo.checkout(other, repo.folder / "second.sqlite")
    assert repo.commit(other) == (version, 2, False)
    upsert = "CALL lakefront_upsert('lake', 't', {id: 1, name: 'new'}, producer => 'p', sequence => ?)"
    assert [rows(other, upsert, sequence)[0] for sequence in (1, 2)] == [(None, 1, True), (None, 1, False)]
    repo.commit(other)
    assert repo.published(db, "FROM published.t") == [(1, "new")]


@pytest.mark.parametrize("medium", MEDIA)
def test_a_stock_client_writes_and_a_later_process_commits(repo):
    db = repo.start()
    version, attach_sql = repo.checkout(db)
    rows(db, "CALL lakefront_close('lake')")
    with repo.stock(attach_sql) as stock:
        rows(stock, "INSERT INTO lake.t VALUES (2); DELETE FROM lake.t WHERE id = 1")

    attaches = [attach_sql, f"ATTACH 'ducklake:sqlite:{repo.work}' AS lake"]
    attaches.append(repo.sql("open", "lake", catalog=f"sqlite:{repo.work}"))
    for step, attach in enumerate(attaches):
        with repo.connect() as later:
            rows(later, f"{repo.stock_setup}; {attach}")
            if step:
                assert repo.commit(later) == (version, step + 1, False)
                rows(later, "INSERT INTO lake.t VALUES (?)", step + 2)
            version, seq, changed = repo.commit(later)
            assert (seq, changed) == (step + 2, True)
    assert repo.published(db, "FROM published.t ORDER BY id") == [(2,), (3,), (4,)]


def test_a_copy_reads_in_another_folder_and_from_a_static_server(repo, tmp_path):
    db = repo.start(RICH)
    expected = portrait(db, "lake")
    repo.call(db, "tag", "v1")
    shutil.move(repo.location, tmp_path / "web" / "a copy")

    with StaticServer(tmp_path / "web") as server:
        for name, repo.location in {"folder": f"{server.folder}/a copy", "web": f"{server.url}/a%20copy/"}.items():
            [(version, attach_sql)] = repo.call(db, "attach", name, ref="v1")
            assert portrait(repo.stock(attach_sql), name) == expected
            assert repo.call(db, "refs") == [("main", "branch", version), ("v1", "tag", version)]
            assert [row[0] for row in repo.call(db, "log")] == [version]
            assert repo.call(db, "diff", "v1", "main") == []

        repo.checkout(db, tmp_path / "from-web.sqlite", name="work")
        rows(db, "DELETE FROM work.sales WHERE id = 0")
        with pytest.raises(duckdb.Error, match=r"work was not committed.*ignores conditional writes"):
            repo.commit(db, lake="work")
        for function, options in (("gc", {}), ("expire", {"keep": 1})):
            with pytest.raises(duckdb.Error, match="cannot be listed"):
                repo.call(db, function, **options)
        (server.folder / "a copy" / "refs.json").write_text('{"refs": {},}')
        with pytest.raises(duckdb.Error, match=r"refs\.json: it is damaged"):
            repo.call(db, "refs")


def test_the_files_are_as_the_format_says(repo):
    db = repo.start("CREATE TABLE lake.t AS SELECT range AS id FROM range(3)")
    first = repo.head()
    rows(db, "DELETE FROM lake.t WHERE id = 0")
    second = repo.commit(db, "Drop a row", author="Ada L <ada@example.org>")[0]

    assert re.fullmatch(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}", second)
    assert repo.json("fdl.json") | {"id": ""} == {"fdl": "0.1", "id": "", "data_dir": "data/"}
    assert repo.read("HEAD") == b"ref: refs/heads/main\n"
    assert repo.read("refs/heads/main") == f"{second}\n".encode()
    assert repo.json("refs.json") == {"head": "refs/heads/main", "refs": {"refs/heads/main": second}}

    version = repo.json(f"versions/{second}/version.json")
    assert [version[key] for key in ("fdl", "id", "seq", "parents", "message")] == [
        "0.1",
        second,
        2,
        [first],
        "Drop a row",
    ]
    assert version["author"] == {"name": "Ada L", "email": "ada@example.org"}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", version["created_at"])
    snapshot = value(db, "SELECT max(snapshot_id) FROM lake.snapshots()")
    assert version["ducklake"] == {"format": "1.0", "snapshot_id": snapshot, "snapshots": [snapshot, snapshot]}
    for part in (version["metadata"], version["tables"]):
        content = repo.read(f"versions/{second}/{part['path']}")
        assert (part["bytes"], part["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())

    rows(db, f"ATTACH '{repo.location}/versions/{second}/metadata.db' AS frozen (READ_ONLY)")
    assert value(db, "SELECT block_size FROM pragma_database_size() WHERE database_name = 'frozen'") == 16384
    assert (
        value(db, "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'frozen'") == "v1.5.0+"
    )

    [(name, table)] = repo.json(f"versions/{second}/tables.json")["tables"].items()
    assert (name, table["columns"]) == ("main.t", [{"id": 1, "name": "id", "type": "int64", "nullable": True}])
    [file] = table["files"]
    assert (file["rows"], file["deletes"]["rows"]) == (3, 1)
    assert [len(repo.read(f"data/{each['path']}")) for each in (file, file["deletes"])] == [
        file["bytes"],
        file["deletes"]["bytes"],
    ]


def test_the_earlier_layout_is_read_and_unknown_keys_are_carried_forward(repo):
    db = repo.start()
    folder = f"versions/{repo.head()}"
    version, index = repo.json(f"{folder}/version.json"), repo.json(f"{folder}/tables.json")
    repo.write(f"{folder}/ducklake.duckdb", repo.read(f"{folder}/metadata.db"))
    repo.delete(f"{folder}/metadata.db")
    table = index["tables"]["main.t"]
    index["title"], table["title"], table["columns"][0]["unit"], table["primary_key"] = "Set", "Table", "kg", ["id"]
    repo.write(f"{folder}/tables.json", index)
    content = repo.read(f"{folder}/tables.json")
    version["tables"] |= {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    version |= {"catalog": version.pop("metadata") | {"path": "ducklake.duckdb"}, "inputs": []}
    del version["lakefront"]
    repo.write(f"{folder}/version.json", version)

    assert repo.published(db, "FROM published.t") == [(1,)]
    repo.checkout(db)
    rows(db, "INSERT INTO lake.t VALUES (2)")
    index = repo.json(f"versions/{repo.commit(db)[0]}/tables.json")
    table = index["tables"]["main.t"]
    assert (index["title"], table["title"], table["columns"][0]["unit"]) == ("Set", "Table", "kg")
    assert (table["primary_key"], len(table["files"])) == (["id"], 2)


def test_a_commit_is_one_state_of_a_lake_that_is_being_written(repo):
    db = repo.start("CREATE TABLE lake.a (id INTEGER); CREATE TABLE lake.b (id INTEGER)")
    writer = repo.child(lakefront=False)
    rows(writer, repo.checkout(db)[1])
    writer.start(write_pairs)
    versions = {repo.commit(db)[0] for _ in range(8)}
    writer.stop()
    repo.commit(db)
    for version in versions:
        index = repo.json(f"versions/{version}/tables.json")["tables"]
        counts = repo.published(
            db, "SELECT (SELECT count(id) FROM published.a), (SELECT count(id) FROM published.b)", version
        )
        assert counts == [(len(index["main.a"]["files"]),) * 2]
    assert len(repo.published(db, "FROM published.b")) == len(writer.yielded)


def write_pairs(db):
    while True:
        rows(db, "BEGIN; INSERT INTO lake.a VALUES (1); INSERT INTO lake.b VALUES (1); COMMIT")
        yield


def test_maintenance_on_a_working_catalog_spares_the_files_of_other_versions(repo):
    db = repo.start("CREATE TABLE lake.t AS SELECT 1 AS id; CALL lake.set_option('delete_older_than', '0 seconds')")
    first = repo.head()
    rows(db, "CREATE OR REPLACE TABLE lake.t AS SELECT 2 AS id; INSERT INTO lake.t VALUES (3)")
    second = repo.commit(db)[0]
    attach_sql = repo.checkout(db)[1]
    for key in repo.keys("data/"):
        repo.age(key)

    files, snapshots = repo.keys("data/"), rows(db, "SELECT snapshot_id FROM lake.snapshots()")
    rows(db, "CALL lakefront_maintain('lake', retention => '0 seconds', grace => '0 seconds')")
    assert set(files) <= set(repo.keys("data/"))
    assert set(snapshots) <= set(rows(db, "SELECT snapshot_id FROM lake.snapshots()"))
    with pytest.raises(duckdb.Error, match="working catalog"):
        rows(db, "CALL lakefront_expire_snapshots('lake', older_than => now())")

    with repo.stock(attach_sql) as stock:
        rows(stock, "CALL lake.set_option('expire_older_than', '0 seconds'); CHECKPOINT lake; CHECKPOINT lake")
        assert value(stock, "SELECT count(*) FROM ducklake_list_files('lake', 't')") == 1
    assert repo.published(db, "FROM published.t", first) == [(1,)]
    assert repo.published(db, "FROM published.t ORDER BY id", second) == [(2,), (3,)]
