"""What a client can make the HTTP server hold is bounded, and others are served meanwhile."""

import contextlib
import gzip
import resource

import pyarrow
import pytest
from bodies import ARROW, stream, zstd

from harness import rows, value, wait_until
from harness.door import Door

pytestmark = pytest.mark.catalogs("sqlite")

MIB = 1 << 20


@pytest.fixture
def db(lake):
    rows(db := lake.spawn(), "CREATE TABLE lake.t (id BIGINT, word VARCHAR)")
    return db


def test_a_body_counts_as_sent_and_as_decoded(db):
    door, spaces = Door.open(db), b" " * (64 * MIB - 2)
    assert door.write("t/insert", zstd(spaces + b"{}"), {"Content-Encoding": "zstd"})["row_count"] == 1
    repeats = pyarrow.DictionaryArray.from_arrays([0] * 10_000, ["x" * MIB])
    for body, headers in [
        (zstd(spaces + b" {}"), {"Content-Encoding": "zstd"}),
        (gzip.compress(b" " * MIB) * 10_000, {"Content-Encoding": "gzip"}),
        (stream(pyarrow.table({"word": repeats})), ARROW),
        (stream(pyarrow.table({"id": pyarrow.nulls(10**9)})), ARROW),
        ([spaces, b" {}"], {}),
    ]:
        with door.another() as own:
            reply = own.request("POST", "/v1/tables/t/insert", body, headers)
        assert (reply.status, "64 MiB" in reply.text) == (413, True)
    with door.socket() as client:
        client.sendall(door.head("t/insert", 10**12))
        assert b" 413 " in client.recv(999)
    assert value(db, "SELECT count(*) FROM lake_live.t") == 1


def test_a_small_body_cannot_stand_for_much_memory(db):
    columns = ", ".join(f"c{number} INT" for number in range(100))
    rows(db, f"CREATE TABLE lake.wide ({columns}); CREATE TABLE lake.deep (l STRUCT({columns})[])")
    door = Door.open(db)
    for path, body, words in [
        ("/v1/write", b"{}" * 10_001, "10000 steps"),
        ("/v1/tables/wide/insert", b"{}" * 160_001, "16000000 cells"),
        ("/v1/write", b'{"wide": {"insert": [%s{}]}}' % (b"{}," * 100_000) * 2, "16000000 cells"),
        ("/v1/tables/deep/insert", b'{"l": [%s{}]}' % (b"{}," * 700_000), "64 MiB"),
    ]:
        reply = door.request("POST", path, body)
        assert (reply.status, words in reply.text) == (413, True), reply.text


def test_a_large_head_is_refused(db):
    door = Door.open(db)
    assert door.post("t/insert", {}, {"X-Padding": "x" * 200_000}).status == 431
    assert door.write("t/insert", {}, {"X-Padding": "x" * 30_000})["lsn"] == 1


def test_bytes_in_flight(db):
    door = Door.open(db)
    with contextlib.ExitStack() as clients:
        for _ in range(4):
            clients.enter_context(door.socket()).sendall(door.head("t/insert", 64 * MIB))
        wait_until(lambda: door.another().post("t/insert", "[]").status == 429)
    wait_until(lambda: door.another().post("t/insert", "[]").status == 200)


def test_slow_clients_are_cut_off(db):
    door = Door.open(db)
    with door.socket() as silent, door.socket() as in_head, door.socket() as in_body:
        in_head.sendall(door.head("t/insert", 2)[:-9])
        in_body.sendall(door.head("t/insert", 99) + b'{"id": 1}')
        door.write("t/insert", {"id": 2})
        assert (silent.recv(999), in_head.recv(999)) == (b"", b"")
        assert b" 408 " in in_body.recv(999)
    door.write("t/insert", {"id": 3})
    assert rows(db, "SELECT id FROM lake_live.t") == [(2,), (3,)]


def test_a_body_that_is_cut_short_writes_nothing(db):
    door = Door.open(db)
    with door.socket() as client:
        client.sendall(door.head("t/insert", 99) + b'{"id": 1}\n')
        client.shutdown(1)
        assert b" 400 " in client.recv(999)
    assert rows(db, "FROM lake_live.t") == []


def limit_files(_, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def test_connections_leave_descriptors_for_the_lake(db):
    db.call(limit_files, 200)
    door = Door.open(db)
    door.write("t/insert", {"id": 1})
    with contextlib.ExitStack() as clients:
        for _ in range(110):
            clients.enter_context(door.socket())
        reply = door.another().post("t/insert", {"id": 0})
        assert (reply.status, "100 connections" in reply.text) == (503, True)
        for _ in range(200):
            clients.enter_context(door.socket())
        door.write("t/insert", {"id": 2})
        rows(db, "CALL lakefront_flush('lake')")
    wait_until(lambda: door.health() == 200)
    assert rows(db, "SELECT id FROM lake.t") == [(1,), (2,)]
