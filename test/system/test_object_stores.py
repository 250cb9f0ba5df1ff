"""Data paths in object stores, reached by DuckDB's secrets alone."""

import duckdb
import pytest
from workloads import CREATE, before_and_after_a_flush, flush, write, written

from harness import literal, rows, value
from harness.azure import DataLake
from harness.lake import close_quietly

pytestmark = [pytest.mark.catalogs("sqlite"), pytest.mark.one_thread]


@pytest.fixture
def db(lake, tmp_path):
    """Its secrets can be persistent. DuckLake cleans up without the temporary ones, at the provider's own address."""
    db = lake.connect(secret_directory=tmp_path / "secrets")
    yield db
    close_quietly(db, "lake")


def secret(s3, kind="s3", key=None):
    login = f"KEY_ID '{s3.key_id}', SECRET '{key or s3.secret}', ENDPOINT '{s3.endpoint}'"
    return (
        f"LOAD httpfs; CREATE OR REPLACE PERSISTENT SECRET own (TYPE {kind}, {login}, USE_SSL false, URL_STYLE 'path')"
    )


def live_a_life(db, lake, replace):
    """`replace(path, change)` changes a file's bytes, or removes it if `change` is None."""
    rows(db, lake.open_sql(flusher=False))
    rows(db, "CREATE TABLE lake.t (n INTEGER, city VARCHAR); ALTER TABLE lake.t SET PARTITIONED BY (city)")
    rows(db, "CALL lakefront_set_key('lake', 't', ['n']); CALL lakefront_delete('lake', 't', {n: 9})")
    flush(db)
    damage = {"missing_file": None, "truncated_file": lambda old: old[:-9], "damaged_file": lambda old: bytes(len(old))}
    for n, (kind, change) in enumerate(damage.items()):
        rows(db, "CALL lakefront_upsert('lake', 't', ?)", {"n": n, "city": f"São/Paulo {n}%"})
        flush(db)
        assert rows(db, "FROM lakefront_verify('lake')") == []
        file = value(db, "SELECT filename FROM lake.t WHERE n = ?", n)
        replace(file, change)
        assert rows(db, "SELECT kind, object, mended FROM lakefront_repair('lake')") == [(kind, file, True)]
    assert rows(db, "FROM glob(?) WHERE suffix(file, '.parquet.backup')", f"{lake.data_path}**") == []
    steps = "lakefront_maintain('lake', retention => '0 seconds', grace => '0 seconds')"
    assert rows(db, f"SELECT step, note FROM {steps} WHERE note NOTNULL") == []
    assert rows(db, "FROM lakefront_verify('lake')") == []
    assert rows(db, "SELECT n FROM lake.t ORDER BY n") == [(0,), (1,), (2,)]


@pytest.mark.parametrize(("scheme", "kind"), [("s3", "s3"), ("s3a", "s3"), ("gs", "gcs"), ("r2", "r2")])
def test_flush_verify_and_repair_by_s3s_protocol(db, lake, s3, scheme, kind):
    def replace(path, change):
        files, key = s3.files(), path.split("://")[1]
        old = files.open_input_file(key).read()
        files.delete_file(key)
        if change:
            with files.open_output_stream(key) as file:
                file.write(change(old))

    lake.data_path = s3.bucket().replace("s3", scheme, 1) + "/data/"
    rows(db, secret(s3, kind))
    live_a_life(db, lake, replace)


@pytest.mark.catalogs("postgres")
def test_a_flush_backs_up_its_own_files_in_bounded_sizes_and_no_bulk_load(lake, s3):
    lake.data_path, lake.options = f"{s3.bucket()}/data/", {"s3": s3.option(), "flusher": False}
    stops = "flush.before_sync=1*return(stop);flush.before_commit=1*return(stop)"
    flusher, stock = lake.spawn(max_pending_bytes=48 << 20, failpoints=stops), lake.connect(lakefront=False)
    rows(stock, f"{s3.secret_sql()}; {lake.attach_sql()}; CALL lake.set_option('parquet_compression', 'uncompressed')")
    wide = "SELECT range AS n, 0 AS v, repeat(md5(range::VARCHAR), 128) AS body FROM range({})"
    rows(stock, f"CREATE TABLE lake.t AS {wide.format(5000)}")
    rows(flusher, "CALL lakefront_set_key('lake', 't', ['n'])")
    rows(flusher, "SELECT lakefront_update('lake', 't', list({n: range, v: 1})) FROM range(5000)")
    flusher.start(flush)
    flusher.wait_frozen()
    rows(stock, f"INSERT INTO lake.t {wide.format('5000, 9000')}")
    flusher.thaw()
    flusher.wait_frozen()
    large = "SELECT size >> 20 FROM read_blob(?) WHERE size > 1e6"
    assert rows(stock, large, f"{lake.data_path}.lakefront-backups/**") == [(9,), (9,)]
    flusher.thaw()
    flusher.result()
    assert rows(stock, "SELECT count(*), sum(v) FROM lake.t") == [(9000, 5000)]


def test_flush_verify_repair_and_sweep_on_azures_data_lake(db, lake):
    def replace(path, change):
        old = azure.files.pop(key := path.removeprefix(f"{azure.url}/"))
        if change:
            azure.files[key], azure.written_at[key] = change(old), 0

    with DataLake() as azure:
        lake.data_path = f"{azure.url}/data/"
        rows(db, azure.secret_sql())
        live_a_life(db, lake, replace)
        azure.files["data/orphan.parquet"] = b"old"
        swept = value(db, "SELECT bytes FROM lakefront_maintain('lake') WHERE step = 'orphans'")
        assert (swept, "data/orphan.parquet" in azure.files) == (3, False)
        rows(db, "CALL lakefront_close('lake')")


def test_a_secret_of_ones_own_takes_over_from_keys_that_are_refused(db, lake, s3):
    lake.data_path = f"{s3.bucket()}/data/"
    rows(db, f"{secret(s3, key='wrong-too')}; {lake.open_sql(s3=s3.option(secret='expired'), flusher=False)}; {CREATE}")
    write(db, 0)
    with pytest.raises(duckdb.Error, match="403"):
        flush(db)
    assert value(db, "SELECT count(*) FROM duckdb_secrets()") == 2
    rows(db, secret(s3))
    assert before_and_after_a_flush(db) == [0]


@pytest.mark.parametrize("scheme", ["http", "ftp", "S3"])
def test_a_scheme_that_cannot_be_written_is_refused(lake, scheme):
    with pytest.raises(duckdb.Error, match=f"cannot write to {scheme}://"):
        lake.open(data_path=f"{scheme}://127.0.0.1:1/data/")
    assert not lake.catalog_file.exists()


def test_a_damaged_entry_is_given_up_while_the_files_cannot_be_reached(db, lake, s3):
    lake.data_path = f"{s3.bucket()}/data/"
    rows(db, f"{secret(s3)}; {lake.open_sql(flusher=False)}; {CREATE}")
    write(db, 0)
    flush(db)
    rows(db, secret(s3, key="an-expired-key"))
    with pytest.raises(duckdb.Error, match="403"):
        rows(db, "FROM lakefront_verify('lake')")
    damaged = write(db, 1)
    write(db, 2)
    lake.wal(f"UPDATE {{wal}} SET entry = substr(entry, 1, length(entry) - 9) WHERE lsn = {damaged}")
    repair = "SELECT kind, mended FROM lakefront_repair('lake') ORDER BY 1"
    assert rows(db, repair) == [("damaged_wal_entry", True), ("unchecked_files", False)]
    # The files were not seen, so the entries that could rebuild them stay.
    assert lake.wal("SELECT count(*) FROM {wal}") == [(3,)]

    rows(db, secret(s3))
    assert before_and_after_a_flush(db) == [0, 2]
    assert rows(db, repair) == [("damaged_wal_entry", True)]
    assert rows(db, "FROM lakefront_verify('lake')") == []
    assert rows(db, "SELECT lsn FROM lakefront_dead_letters('lake')") == [(damaged,)]


@pytest.mark.parametrize("way", ["secret", "whole call", "option alone"])
def test_keys_are_replaced_while_the_lake_is_open(db, lake, s3, way):
    def use(key):
        option = s3.option(secret=key)
        alone = f"CALL lakefront_open('lake', s3 => {literal(option)})"
        rows(db, {"secret": secret(s3, key=key), "whole call": lake.open_sql(s3=option), "option alone": alone}[way])

    lake.data_path, lake.options = f"{s3.bucket()}/data/", {"flusher": False}
    if way == "secret":
        use(s3.secret)
    rows(db, f"{lake.open_sql(s3=None if way == 'secret' else s3.option())}; {CREATE}")
    maintain = "SELECT note FROM lakefront_maintain('lake', retention => '0 seconds', grace => '0 seconds')"
    rows(db, maintain)
    write(db, 0)
    use("an-expired-key")
    with pytest.raises(duckdb.Error, match="403"):
        flush(db)
    use(s3.secret)
    write(db, 1)
    assert set(rows(db, maintain)) == {(None,)}
    assert (written(db, "lake"), rows(db, "FROM lakefront_verify('lake')")) == ([0, 1], [])
