"""What checkout and commit refuse, and that a refusal writes and loses nothing."""

import hashlib
import shutil

import duckdb
import pytest

from harness import rows, value
from harness.repo import MEDIA
from harness.web import DavServer

pytestmark = pytest.mark.one_thread

OTHER_ID = "01900000-0000-7000-8000-000000000000"


def refused(repo, db, message):
    before = repo.keys()
    with pytest.raises(duckdb.Error, match=message):
        repo.commit(db)
    assert repo.keys() == before


@pytest.mark.parametrize("medium", MEDIA)
def test_a_missing_or_truncated_file_stops_a_commit(repo):
    db = repo.start()
    [key] = repo.keys("data/main/")
    content = repo.read(key)
    repo.checkout(db)
    rows(db, "INSERT INTO lake.t VALUES (2)")
    repo.write(key, content[:-1])
    refused(repo, db, f"{key} has {len(content) - 1} bytes instead of {len(content)}.*restore it")
    repo.delete(key)
    refused(repo, db, f"{key} is missing.*restore it")
    repo.write(key, content)
    assert repo.commit(db)[1:] == (2, True)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE c.ducklake_metadata SET value = 'true' WHERE key = 'encrypted'",
        "UPDATE c.ducklake_data_file SET encryption_key = 'c2VjcmV0'",
        "UPDATE c.ducklake_delete_file SET encryption_key = 'c2VjcmV0'",
    ],
)
def test_encryption_keys_are_not_published(repo, change):
    db = repo.start("CREATE TABLE lake.t AS FROM range(3)")
    rows(db, f"DELETE FROM lake.t WHERE range = 0; ATTACH 'sqlite:{repo.work}' AS c; {change}")
    refused(repo, db, "would publish its encryption keys")


def test_a_working_catalog_is_tied_to_its_state_and_its_repository(repo):
    db = repo.start()
    rows(db, f"ATTACH 'ducklake:sqlite:{repo.folder}/own.sqlite' AS own (DATA_PATH '{repo.folder}/own', ENCRYPTED)")
    with pytest.raises(duckdb.Error, match="own is not a working catalog"):
        repo.commit(db, lake="own")
    shutil.copy(f"{repo.work}.fdl.json", repo.folder / "own.sqlite.fdl.json")
    with pytest.raises(duckdb.Error, match="of another catalog"):
        repo.commit(db, lake="own")

    rows(db, "INSERT INTO lake.t VALUES (2)")
    repo.write("fdl.json", repo.json("fdl.json") | {"id": OTHER_ID})
    refused(repo, db, "no longer the repository")
    state = repo.folder / "work.sqlite.fdl.json"
    state.write_text(state.read_text().replace('"format": 1', '"format": 2'))
    refused(repo, db, "format 2.*upgrade lakefront")


def test_a_working_catalog_that_is_open_elsewhere_is_not_replaced(repo):
    db = repo.start()
    with pytest.raises(duckdb.Error, match="is open elsewhere"):
        repo.checkout(repo.child(), force=True)
    rows(db, "INSERT INTO lake.t VALUES (2)")
    assert repo.commit(db)[1:] == (2, True)


def edit_version(**changes):
    def edit(repo, folder):
        repo.write(f"{folder}/version.json", repo.json(f"{folder}/version.json") | changes)

    return edit


def edit_catalog(sql):
    """With a hash that fits, as a stranger would publish it."""

    def edit(repo, folder):
        with duckdb.connect(f"{repo.location}/{folder}/metadata.db") as catalog:
            catalog.execute(sql)
        content = repo.read(f"{folder}/metadata.db")
        part = {"path": "metadata.db", "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        edit_version(metadata=part)(repo, folder)

    return edit


def edit_file(key, change):
    return lambda repo, folder: repo.write(key.format(folder), change(repo.read(key.format(folder))))


OUTSIDE = "outside its table's place"
DAMAGE = {
    "hash": (edit_file("{}/metadata.db", lambda content: content[:-1] + b"x"), "SHA-256"),
    "longer": (edit_file("{}/metadata.db", lambda content: content + b"x"), "longer than"),
    "no catalog": (lambda repo, folder: repo.delete(f"{folder}/metadata.db"), "is missing"),
    "newer repository": (edit_file("fdl.json", lambda _: b'{"fdl": "0.2"}'), "format '0.2'.*upgrade"),
    "data folder": (edit_file("fdl.json", lambda content: content.replace(b"data/", b"../")), "data_dir"),
    "newer version": (edit_version(fdl="1.0"), "format '1.0'.*upgrade"),
    "cut short": (edit_file("{}/version.json", lambda content: content[:50]), "version.json: it is damaged"),
    "id": (edit_version(id=OTHER_ID), "unlike its folder"),
    "parent": (edit_version(parents=["../x"]), "not a version id"),
    "catalog path": (edit_version(metadata={"path": "../../fdl.json", "bytes": 1, "sha256": ""}), "version's own"),
    "ref": (edit_file("refs/heads/main", lambda _: b"../../x\n"), "refs/heads/main is damaged"),
    "file climbs": (edit_catalog("UPDATE ducklake_data_file SET path = '../../../x.parquet'"), OUTSIDE),
    "absolute file": (edit_catalog("UPDATE ducklake_data_file SET path = '/x', path_is_relative = false"), OUTSIDE),
    "table climbs": (edit_catalog("UPDATE ducklake_table SET path = '../../'"), OUTSIDE),
    "absolute schema": (edit_catalog("UPDATE ducklake_schema SET path_is_relative = false"), OUTSIDE),
    "view": (
        edit_catalog("ALTER TABLE ducklake_table RENAME TO x; CREATE VIEW ducklake_table AS FROM x"),
        "ducklake_table is not an? table",
    ),
}
CHECKOUT_DAMAGE = {
    "index": (edit_file("{}/tables.json", lambda content: content.replace(b"main", b"MAIN")), "SHA-256"),
    "newer DuckLake": (edit_catalog("UPDATE ducklake_metadata SET value = '9.0' WHERE key = 'version'"), "format 9.0"),
    "inlined": (
        edit_catalog(
            "CREATE TABLE ducklake_inlined_delete_99 AS SELECT data_file_id AS file_id FROM ducklake_data_file;"
            "UPDATE ducklake_table SET table_id = 99 WHERE table_name = 't'; "
            "UPDATE ducklake_data_file SET table_id = 99 WHERE table_id NOT IN (SELECT table_id FROM ducklake_table)"
        ),
        "inlined deletes",
    ),
}


@pytest.mark.parametrize("kind", DAMAGE | CHECKOUT_DAMAGE)
def test_a_damaged_repository_is_refused(repo, kind):
    db = repo.start()
    rows(db, "INSERT INTO lake.t VALUES (2)")
    damage, message = (DAMAGE | CHECKOUT_DAMAGE)[kind]
    damage(repo, f"versions/{repo.head()}")
    before = repo.keys()

    with pytest.raises(duckdb.Error, match=message):
        repo.checkout(db, repo.folder / "new" / "work.sqlite", name="new")
    with pytest.raises(duckdb.Error, match=message):
        repo.checkout(db, force=True)
    if kind in DAMAGE:
        with pytest.raises(duckdb.Error, match=message):
            repo.call(db, "attach", "reader")
        with pytest.raises(duckdb.Error, match=message):
            repo.call(db, "gc", grace="0 seconds", dry_run=False)
    assert not (repo.folder / "new").exists()
    assert repo.keys() == before
    assert value(db, "SELECT count(*) FROM lake.t") == 2
    assert value(db, "SELECT count(*) FROM duckdb_databases() WHERE database_name LIKE '__lakefront%'") == 0


def test_a_cycle_in_the_history_ends(repo):
    db = repo.start()
    edit_version(parents=[repo.head()], seq=5)(repo, f"versions/{repo.head()}")
    with pytest.raises(duckdb.Error, match="does not follow its parent's"):
        repo.call(db, "log")


@pytest.mark.parametrize("medium", ["http"])
@pytest.mark.parametrize("honoured", [[], ["If-Match"], ["If-None-Match"]], ids=str)
def test_a_server_that_ignores_a_condition_is_refused(repo, honoured):
    db = repo.start()
    rows(db, "INSERT INTO lake.t VALUES (2)")
    repo.server.conditions = honoured
    refused(repo, db, "ignores conditional writes")
    with pytest.raises(duckdb.Error, match="ignores conditional writes"):
        repo.call(db, "tag", "v1")
    repo.location += "2"
    with pytest.raises(duckdb.Error, match="ignores conditional writes"):
        repo.call(db, "init")


@pytest.mark.parametrize("medium", ["http"])
def test_a_token_goes_to_the_repository_only(repo, tmp_path):
    repo.server.token = repo.access["token"] = "t0ken-of-the-test"
    db = repo.start()
    reader = repo.connect()
    [(_, attach_sql)] = repo.call(reader, "attach", "reader")
    assert "t0ken" not in attach_sql + repo.checkout(reader, tmp_path / "other.sqlite")[1]
    assert "t0ken" not in (tmp_path / "other.sqlite.fdl.json").read_text()
    assert rows(reader, "FROM reader.t UNION ALL FROM lake.t") == [(1,), (1,)]
    with pytest.raises(duckdb.Error, match="access was denied") as refusal:
        repo.call(db, "log", token="wr0ng-t0ken")
    assert "t0ken" not in str(refusal.value)

    with DavServer(repo.server.folder) as mirror:
        repo.server.redirect = mirror.url
        assert len(repo.call(db, "log")) == 1
        assert {authorization for *_, authorization in mirror.requests} == {None}


def test_https_needs_a_trusted_certificate(repo, tmp_path):
    server = DavServer(tmp_path / "served")
    certificate = server.use_tls(tmp_path)
    with server:
        repo.location = f"{server.url}/repo"
        with pytest.raises(duckdb.Error, match="certificate"):
            repo.call(repo.connect(), "init")
        assert server.requests == []

        db = repo.child(env={"SSL_CERT_FILE": str(certificate)})
        rows(db, f"LOAD httpfs; SET GLOBAL ca_cert_file = '{certificate}'")
        repo.call(db, "init")
        repo.checkout(db)
        rows(db, "CREATE TABLE lake.t AS SELECT 1 AS id")
        repo.commit(db)
        repo.call(db, "attach", "reader")
        assert value(db, "FROM reader.t") == 1


@pytest.mark.parametrize("medium", ["s3"])
def test_s3_credentials_come_from_the_call_the_checkout_or_the_environment(repo, s3):
    db = repo.start()
    repo.access = {}
    rows(db, "INSERT INTO lake.t VALUES (2)")
    assert repo.commit(db)[1:] == (2, True)
    with pytest.raises(duckdb.Error, match="no credentials"):
        repo.call(db, "log")
    with pytest.raises(duckdb.Error, match="access was denied") as refusal:
        repo.call(db, "log", s3=s3.option(secret="wr0ng-s3cret"))
    assert "wr0ng" not in str(refusal.value)

    keys = {"AWS_ACCESS_KEY_ID": s3.key_id, "AWS_SECRET_ACCESS_KEY": s3.secret}
    child = repo.child(env=keys | {"AWS_ENDPOINT_URL": f"http://{s3.endpoint}"})
    repo.checkout(child, repo.folder / "other.sqlite")
    rows(child, "INSERT INTO lake.t SELECT max(id) + 1 FROM lake.t")
    assert repo.commit(child)[1:] == (3, True)


@pytest.mark.parametrize("medium", ["http"])
def test_an_upload_reports_progress_and_sends_each_file_once(repo, capfd):
    db = repo.start("CREATE TABLE lake.t (id INTEGER); ALTER TABLE lake.t SET PARTITIONED BY (id)")
    written = []

    def note(method, path, status):
        if (method, status) == ("PUT", 201):
            written.append(path)
        return status

    repo.server.answer = note
    for _ in range(2):
        rows(db, "INSERT INTO lake.t FROM range(20)")
        repo.commit(db, progress=True)
        lines = capfd.readouterr().err.splitlines()
        assert lines[0].startswith("lakefront: uploaded 0 of 20 files, 0.0 of")
        assert lines[-1].startswith("lakefront: uploaded 20 of 20 files")
    assert sum("/data/main/" in path for path in written) == 40
