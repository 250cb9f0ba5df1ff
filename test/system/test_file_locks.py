"""A process loses its POSIX locks on a file when it closes any descriptor of it. No lock of a lake may go so."""

import contextlib
import fcntl
import shutil
import sqlite3

import duckdb
import pytest
from workloads import CREATE, before_and_after_a_flush, flush, write, written

from harness import rows, value

SQLITE_WRITE_LOCK = 120
"""The byte of a `-shm` file that the one writer holds."""


def back_up(_, folder):
    shutil.copytree(folder, folder.with_name("backup"), dirs_exist_ok=True)


def read_blobs(db, folder):
    rows(db, f"SELECT sum(octet_length(content)) FROM read_blob('{folder}/**')")


def maintain(db, _):
    rows(db, "CALL lakefront_maintain('lake', grace => '0 seconds')")


def open_in_another_sqlite(_, folder):
    for file in folder.glob("*.sqlite"):
        with contextlib.closing(sqlite3.connect(file)) as other:
            other.execute("SELECT count(*) FROM sqlite_master")


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("touch", [back_up, read_blobs, maintain, open_in_another_sqlite])
def test_writes_survive_a_visitor_after_the_files_were_opened(lake, touch):
    lake.data_path = f"{lake.folder}/"
    service = lake.spawn(flusher=False)
    rows(service, CREATE)
    write(service, 0)
    flush(service)
    service.call(touch, lake.folder)
    rows(lake.open(flusher=False), "CALL lakefront_close('lake')")
    write(service, 1)
    flush(service)
    write(service, 2)
    service.kill()
    db = lake.open(flusher=False)
    assert written(db, "lake") == [0, 1]
    assert before_and_after_a_flush(db) == [0, 1, 2]


@pytest.mark.catalogs("sqlite")
def test_a_transaction_on_the_catalog_keeps_its_write_lock(lake):
    service = lake.spawn(flusher=False)
    rows(service, "BEGIN; CREATE TABLE __ducklake_metadata_lake.note AS SELECT 1 AS n")
    service.call(back_up, lake.folder)
    with (
        lake.catalog_file.with_name(f"{lake.catalog_file.name}-shm").open("r+b") as shm,
        pytest.raises(BlockingIOError),
    ):
        fcntl.lockf(shm, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, SQLITE_WRITE_LOCK)
    assert value(lake.stock(), "SELECT count(*) > 0 FROM lake.snapshots()")
    rows(service, "COMMIT")
    service.kill()
    assert value(lake.stock(), "FROM __ducklake_metadata_lake.note") == 1


@pytest.mark.catalogs("duckdb")
@pytest.mark.parametrize("touch", [back_up, maintain])
@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_duckdb_catalog_keeps_other_writers_out_until_it_is_detached(lake, touch, is_adopted):
    lake.data_path = f"{lake.folder}/"
    service = lake.child()
    rows(service, f"{lake.attach_sql()}; CALL lakefront_open('lake')" if is_adopted else lake.open_sql())
    rows(service, CREATE)
    write(service, 0)
    flush(service)
    service.call(touch, lake.folder)
    with pytest.raises(duckdb.Error, match="Could not set lock"):
        lake.stock()
    write(service, 1)
    rows(service, "CALL lakefront_close('lake')")
    if is_adopted:
        with pytest.raises(duckdb.Error, match="Could not set lock"):
            lake.stock()
        rows(service, "DETACH lake")
    assert written(lake.stock(), "lake") == [0, 1]
