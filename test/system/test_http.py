"""Writes over HTTP: the routes, their bodies, and their errors."""

import datetime
import decimal
import gzip
import json
import os
import ssl
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import duckdb
import golden
import polars
import pyarrow
import pytest
from bodies import ARROW, stream, zstd

from harness import Lake, rows, value, wait_until
from harness.door import Door
from harness.engine import BUILD
from harness.network import is_listening
from harness.proxy import Proxy
from harness.wait import PATIENCE

TABLES = """CREATE TABLE lake.events (id BIGINT, kind VARCHAR DEFAULT 'click');
            CREATE TABLE lake.orders (id BIGINT, status VARCHAR DEFAULT 'placed', total DECIMAL(9,2));
            CALL lakefront_set_key('lake', 'orders', ['id'])"""


def serve(lake, **options):
    rows(db := lake.open(**options), TABLES)
    return db, Door.open(db)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Lake("sqlite", tmp_path_factory.mktemp("lake")) as lake:
        yield serve(lake, flusher=False)


@pytest.fixture
def door(shared):
    with shared[1].another() as door:
        yield door


@pytest.fixture
def db(shared):
    return shared[0]


def new_table(db, columns):
    rows(db, f"CREATE TABLE lake.{(name := f't{uuid.uuid4().hex}')} {columns}")
    return name


@pytest.mark.parametrize("write_path", ["wal", "lake"])
def test_every_verb(lake, write_path):
    db, door = serve(lake, write_path=write_path)
    first = door.write("events/insert", {"id": 1})
    assert first == {"lsn": 1 if write_path == "wal" else None, "row_count": 1, "duplicate": False}
    assert door.write("main.Orders/upsert", [{"id": n, "total": "1.10"} for n in range(4)])["row_count"] == 4
    door.write("orders/update", '{"id": 0, "total": null}\n{"id": 1, "status": "paid"}')
    door.write("orders/delete", {"id": 2})
    door.write(
        "orders/apply", [{"do": "d", "id": 3}, {"do": "c", "id": 4, "x": 1}], op_column="do", ignore_unknown=True
    )
    steps = [{"table": "events", "insert": [{"id": 2, "kind": "order"}]}, {"table": "orders", "upsert": {"id": 5}}]
    repeats = [door.write("write", steps, producer="a b&c=é", sequence=7)["duplicate"] for _ in range(2)]
    assert repeats == [False, True]
    assert value(db, "FROM lakefront_producers('lake')") == "a b&c=é"
    for catalog in ("lake_live", "lake"):
        assert rows(db, f"FROM {catalog}.events ORDER BY id") == [(1, "click"), (2, "order")]
        orders = [(0, "placed", None), (1, "paid", decimal.Decimal("1.10")), (4, "placed", None), (5, "placed", None)]
        assert rows(db, f"FROM {catalog}.orders ORDER BY id") == orders
        rows(db, "CALL lakefront_flush('lake')")


def test_a_change_of_schema_is_seen_by_the_next_request(lake):
    db, door = serve(lake)
    for number in range(3):
        for _ in range(2):
            door.write("events/insert", {"id": number})
        assert door.post("events/insert", {f"c{number}": 1}).status == 400
        rows(db, f"ALTER TABLE lake.events ADD c{number} INTEGER DEFAULT 7")
        door.write("events/insert", {"id": -1, f"c{number}": 1})
    rows(db, "DROP TABLE lake.orders")
    assert door.post("orders/upsert", {"id": 1}).status == 404
    assert rows(db, "SELECT c0, c1, c2 FROM lake_live.events WHERE id = -1 ORDER BY ALL") == [
        (1, 7, 7),
        (7, 1, 7),
        (7, 7, 1),
    ]


def test_a_bad_request_fails_none_that_shares_its_commit(lake):
    db, door = serve(lake, flush_interval="200 milliseconds")
    door.write("events/insert", {"id": -1}, producer="p", sequence=5)

    def client(number):
        with door.another() as own:
            for id in range(number * 100, number * 100 + 30):
                if number % 4 == 0:
                    assert own.post("events/insert", {"id": "x"}).status == 400
                    assert (
                        own.post("events/insert", {"id": id}, producer="p", first_sequence=1, sequence=9).status == 400
                    )
                yield own.write("events/insert", {"id": id})["lsn"], id

    with ThreadPoolExecutor(16) as pool:
        answers = [answer for some in pool.map(lambda number: list(client(number)), range(16)) for answer in some]
    assert rows(db, "SELECT lsn, id FROM lakefront_wal('lake', 'events') WHERE id >= 0") == sorted(answers)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'[{"id": 1}, {"id": 2}]', {"Content-Type": "application/x-www-form-urlencoded"}),
        (b'\xef\xbb\xbf{"id": 1}\r\n\r\n{"id": 2}\r\n', {"Content-Type": "text/plain"}),
        (gzip.compress(b'{"id": 1}\n') + gzip.compress(b'{"id": 2}'), {"Content-Encoding": "GZIP"}),
        (zstd(b'{"id": 1}\n') + zstd(b'{"id": 2}'), {"Content-Encoding": "zstd"}),
        (stream(pyarrow.table({"id": [1]}), pyarrow.table({"id": [2]})), ARROW),
        (zstd(stream(pyarrow.table({"ID": ["1", "2"]}))), ARROW | {"Content-Encoding": "zstd"}),
        (polars.DataFrame({"id": [1, 2]}).write_ipc_stream(None).getvalue(), ARROW),
        ([b'{"id": 1}{"i', b'd": 2}'], {}),
    ],
    ids=["form", "lines", "gzip", "zstd", "arrow", "arrow in zstd", "polars", "chunked"],
)
def test_a_body(db, door, body, headers):
    table = new_table(db, "(id BIGINT)")
    assert door.request("POST", f"/v1/tables/{table}/insert", body, headers).status == 200
    assert rows(db, f"FROM lake_live.{table}") == [(1,), (2,)]


def test_no_rows_write_nothing(door):
    for body, headers in [("", {}), ("[]", {}), (stream(pyarrow.table({"id": [1]})[:0]), ARROW)]:
        assert door.write("events/insert", body, headers) == {"lsn": None, "row_count": 0, "duplicate": False}


def test_arrow_keeps_every_type(db, door):
    table = new_table(db, f"AS FROM ({golden.EVERY_TYPE}) LIMIT 0")
    door.write(f"{table}/insert", stream(db.sql(golden.EVERY_TYPE).to_arrow_table()), ARROW)
    texts = "SELECT COLUMNS(*)::VARCHAR FROM "
    assert rows(db, f"{texts} lake_live.{table}") == rows(db, f"{texts} ({golden.EVERY_TYPE})")


def test_arrow_types_that_duckdb_does_not_make(db, door):
    table = new_table(db, "(word VARCHAR, pair INTEGER[], span INTERVAL, instant TIMESTAMPTZ, id UUID)")
    instant, id = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), uuid.uuid4()
    sent = {
        "word": pyarrow.array(["x", "a", None]).dictionary_encode(),
        "pair": pyarrow.array([[0, 0], [1, 2], None], pyarrow.list_(pyarrow.int8(), 2)),
        "span": pyarrow.array([0, 90_000, None], pyarrow.duration("s")),
        "instant": pyarrow.array([None, instant, None], pyarrow.timestamp("ns", "Asia/Tokyo")),
        "id": pyarrow.array([None, id.bytes, None], pyarrow.uuid()),
    }
    door.write(f"{table}/insert", stream(pyarrow.table(sent)[1:]), ARROW)
    assert rows(db, f"FROM lake_live.{table}") == [
        ("a", [1, 2], datetime.timedelta(hours=25), instant, id),
        (None,) * 5,
    ]


def test_a_damaged_arrow_stream_is_refused_or_read(db, door):
    table = new_table(db, "(id BIGINT, words VARCHAR[])")
    whole = stream(pyarrow.table({"id": [1, None], "words": [["a", None], None]}))
    for at in range(len(whole)):
        reply = door.post(f"{table}/insert", whole[:at] + b"\xf3" + whole[at + 1 :], ARROW)
        assert reply.status in (200, 400, 413), (at, reply.text)
    assert rows(db, "FROM lakefront_verify('lake')") == []


def test_names_stay_names(db, door):
    name = """a/b?c#d e+%41'; DROP TABLE lake.events; --é"""
    rows(db, f'CREATE TABLE lake."{name}" (id BIGINT)')
    door.write(f'"{name}"/insert', {"id": 1})
    assert rows(db, f'FROM lake_live."{name}"') == [(1,)]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "words"),
    [
        ("tables/events/insert", b'{"id": 1}{"id": "x"}', {}, 400, "row 2, column id"),
        ("tables/events/insert", b'{"id": 1', {}, 400, "cut short"),
        ("tables/events/insert", b'{"id": 1, "kind": "\xff"}', {}, 400, "UTF-8"),
        ("tables/events/insert", b'{"idd": 1}', {}, 400, "no column idd"),
        ("tables/events/insert", b"[" * 100_000, {}, 400, "nested"),
        ("tables/events/upsert", b'{"id": 1}', {}, 400, "no key"),
        ("tables/events/insert?sequnce=1", b"{}", {}, 400, "no option sequnce"),
        ("tables/events/insert?op_column=x", b"{}", {}, 400, "no option op_column"),
        ("tables/events/insert?producer=p&sequence=x", b"{}", {}, 400, "option sequence"),
        ("tables/events/insert?producer=p&producer=q", b"{}", {}, 400, "twice"),
        ("tables/events/insert?sequence=1", b"{}", {}, 400, "producer"),
        ("tables/events/insert?producer=%00&sequence=1", b"{}", {}, 400, "producer"),
        ("tables/%FF/insert", b"{}", {}, 400, "UTF-8"),
        ("tables/events/insert", b"{}", {"Idempotency-Key": ""}, 400, "idempotency_key has 1 to"),
        ("tables/events/insert", b"{}", {"Content-Encoding": "br"}, 400, "gzip or zstd"),
        ("tables/events/insert", b"{}", {"Content-Encoding": "gzip"}, 400, "not gzip"),
        ("tables/events/insert", gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, 400, "not gzip"),
        ("tables/events/insert", zstd(b"{}" * 99)[:-2], {"Content-Encoding": "zstd"}, 400, "not zstd"),
        ("tables/events/insert", b'{"id": 1}', ARROW, 400, "Arrow"),
        ("tables/events/insert", stream(pyarrow.table({"id": [1, 2]}))[:-12], ARROW, 400, "Arrow"),
        ("write", b'[{"table": "events", "insert": {}}, {"table": "nowhere", "insert": {}}]', {}, 404, "nowhere"),
        ("tables/nowhere/insert", b"{}", {}, 404, "nowhere"),
        ("tables/events/merge", b"{}", {}, 404, "no route"),
        ("tables/events/insert", b"{}", {"Authorization": ""}, 401, "Bearer"),
        ("tables/events/insert", b"{}", {"Authorization": "Bearer wrong"}, 401, "Bearer"),
        ("tables/nowhere/insert", b"{}", {"Authorization": "Bearer"}, 401, "Bearer"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_refusal(db, door, path, body, headers, status, words):
    reply = door.request("POST", f"/v1/{path}", body, headers)
    assert (reply.status, list(reply.json), reply.json["kind"]) == (status, ["kind", "message"], "invalid")
    assert words in reply.json["message"]
    assert rows(db, "FROM lake_live.events") == []


def test_only_health_needs_no_token(door):
    assert door.health() == 200
    assert door.request("GET", "/metrics", headers={"Authorization": ""}).status == 401
    reply = door.request("GET", "/v1/tables/events/insert")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")


def test_a_full_backlog_is_429(lake):
    db, door = serve(lake, max_pending_bytes=2000)
    rows(db, "CALL lakefront_pause('lake', '1 hour')")
    replies = [door.post("events/insert", {"id": id, "kind": "x" * 500}) for id in range(10)]
    assert (replies[-1].status, replies[-1].json["kind"], replies[-1].headers["Retry-After"]) == (
        429,
        "unavailable",
        "1",
    )
    assert door.health() == 503
    rows(db, "CALL lakefront_pause('lake', '0 seconds')")
    wait_until(lambda: door.post("events/insert", {"id": 10}).status == 200)
    written = [id for id, reply in enumerate(replies) if reply.status == 200]
    assert value(db, "SELECT list(id ORDER BY id) FROM lake_live.events") == [*written, 10]


@pytest.mark.catalogs("postgres")
def test_a_lost_reply_is_an_unknown_outcome(lake):
    with Proxy(lake.server.port) as proxy:
        lake.catalog = f"postgres:{lake.server.dsn(lake.database, port=proxy.port)}"
        db, door = serve(lake, flusher=False)
        door.write("events/insert", {"id": 1})
        proxy.lose_append()
        reply = door.post("events/insert", {"id": 2}, producer="p", sequence=1)
        assert (reply.status, reply.json["kind"]) == (503, "unknown_outcome")
        assert door.write("events/insert", {"id": 2}, producer="p", sequence=1)["duplicate"]
        assert rows(db, "SELECT id FROM lake_live.events") == [(1,), (2,)]
        rows(db, "CALL lakefront_close('lake')")


@pytest.mark.catalogs("sqlite")
@pytest.mark.parametrize("call", ["lakefront_stop_serving", "lakefront_close"])
def test_stopping_finishes_the_requests_under_way(lake, call):
    db, door = serve(lake)
    door.write("events/insert", {"id": 1})
    with door.socket() as slow, ThreadPoolExecutor() as pool:
        slow.sendall(door.head("events/insert", 9).replace(b"\r\n", b"\r\nExpect: 100-continue\r\n", 1))
        assert b"100 Continue" in slow.recv(999)
        stopping = pool.submit(rows, db.cursor(), f"CALL {call}('lake')")
        wait_until(lambda: not is_listening(door.port))
        slow.sendall(b'{"id": 2}')
        assert b"200 OK" in slow.recv(999)
        stopping.result()
    if call == "lakefront_close":
        assert rows(lake.stock(), "SELECT id FROM lake.events") == [(1,), (2,)]
    else:
        assert value(db, "CALL lakefront_stop_serving('lake')") is False
        assert Door.open(db, listen=f"127.0.0.1:{door.port}").write("events/insert", {})["lsn"] == 3


@pytest.mark.catalogs("sqlite")
def test_bad_settings_are_refused(lake, door):
    db = lake.open()
    for options, words in [
        ({"listen": "0.0.0.0:0"}, "tls_cert and tls_key, or insecure"),
        ({"listen": "127.0.0.1"}, "an address like"),
        ({"listen": f"127.0.0.1:{door.port}"}, "cannot listen"),
        ({"token": ""}, "a token has"),
        ({"tls_cert": "only.pem"}, "go together"),
        ({"tls_cert": "no.pem", "tls_key": "no.pem"}, "tls_cert is not"),
    ]:
        with pytest.raises(duckdb.Error, match=words):
            Door.open(db, **options)
    first, again = Door.open(db), Door.open(db)
    assert (first.url, first.token) == (again.url, again.token) != (again.url, door.token)
    with pytest.raises(duckdb.Error, match="lakefront_stop_serving"):
        Door.open(db, token="another")


@pytest.mark.catalogs("sqlite")
def test_a_read_only_lake_takes_no_writes(lake):
    rows(lake.open(), TABLES)
    door = Door.open(lake.open(read_only=True))
    assert "read" in door.post("events/insert", {}).json["message"]
    assert door.health() == 503


@pytest.mark.catalogs("sqlite")
def test_tls(lake, postgres):
    rows(db := lake.open(), TABLES)
    files = {"tls_cert": postgres.folder / "server.crt", "tls_key": postgres.folder / "server.key"}
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(postgres.root_certificate)
    door = Door.open(db, trusting, **files)
    assert door.url.startswith("https://")
    with door.socket() as plain:
        plain.sendall(door.head("events/insert", 2) + b"{}")
        assert b"HTTP" not in plain.recv(999)
    assert door.write("events/insert", {"id": 1})["lsn"] == 1


def test_curl_and_node(db, door, tmp_path):
    table = new_table(db, "(id BIGINT)")
    url, header = f"{door.url}/v1/tables/{table}/insert", f"Bearer {door.token}"
    # Above a megabyte, curl asks for leave before it sends the body.
    (tmp_path / "rows").write_text("".join(f'{{"id": {id}}}\n' for id in range(100_000)))
    request = {"method": "POST", "headers": {"authorization": header}, "body": '{"id": -1}'}
    fetch = f"""fetch({json.dumps(url)}, {json.dumps(request)})
                .then(reply => reply.text()).then(console.log)"""
    curl = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        "-H",
        f"Authorization: {header}",
        "--data-binary",
        f"@{tmp_path}/rows",
        url,
    ]
    env = {"PATH": f"{os.environ['PATH']}:{BUILD}/nodejs/bin"}
    for command, count in [(curl, 100_000), (["node", "-e", fetch], 1)]:
        assert json.loads(subprocess.check_output(command, env=env, timeout=PATIENCE))["row_count"] == count
    assert value(db, f"SELECT count(DISTINCT id) FROM lake_live.{table}") == 100_001
