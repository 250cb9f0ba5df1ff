"""Records the fixtures anew from Debezium's engine. It needs Java 17, and `pip install pydbzengine psycopg duckdb`.

Run `python -m test.debezium.record` at the project's root. For each setup it writes the topics' messages as they were
emitted. `source` has the tables' final rows, with every value as Postgres's text.
"""

import json
import lzma
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydbzengine import BasePythonChangeHandler, DebeziumJsonEngine

from harness import wait_until
from harness.network import LOOPBACK
from harness.postgres import Postgres

HERE = Path(__file__).parent
BARE = {"converter.schemas.enable": "false"}
FLAT = {"transforms": "flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"}
MARKED = FLAT | {"transforms.flat.delete.tombstone.handling.mode": "rewrite"}
TEXT = {"decimal.handling.mode": "string", "interval.handling.mode": "string"}
SETUPS = {
    "default": {"provide.transaction.metadata": "true", "heartbeat.interval.ms": "5000"},
    "bare": BARE | {"provide.transaction.metadata": "true", "heartbeat.interval.ms": "5000"},
    "text": TEXT | {"hstore.handling.mode": "map", "converter.replace.null.with.default": "false"},
    "bare_text": BARE | TEXT | {"time.precision.mode": "isostring"},
    "iso": {"time.precision.mode": "isostring", "converter.decimal.format": "numeric"},
    "connect": {"time.precision.mode": "connect", "decimal.handling.mode": "double", "binary.handling.mode": "hex"},
    "nanos": {"time.precision.mode": "nanoseconds", "binary.handling.mode": "base64"},
    "flat": FLAT,
    "flat_deleted": MARKED,
    "flat_op": MARKED | BARE | {"transforms.flat.add.fields": "op,table,lsn,source.ts_ms"},
}


class Recorder(BasePythonChangeHandler):
    def __init__(self, name: str, server: Postgres) -> None:
        self.topics: dict[str, list[str]] = defaultdict(list)
        properties = {
            "name": name,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "database.hostname": LOOPBACK,
            "database.port": server.port,
            "database.user": server.user,
            "database.password": server.password,
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": name,
            "topic.prefix": name,
            "skipped.operations": "none",
        }
        self.engine = DebeziumJsonEngine(properties | SETUPS[name], self)
        self.engine.engine  # noqa: B018 (Java starts on the main thread.)
        threading.Thread(target=self.engine.run, daemon=True).start()

    def handleJsonBatch(self, records: list[Any]) -> None:
        for record in records:
            topic = str(record.destination())
            topic = "heartbeat" if "heartbeat" in topic else topic.rpartition(".")[2]
            self.topics[topic].append("null" if record.value() is None else str(record.value()))


def save(name: str, content: object) -> None:
    (HERE / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(content).encode()))


def final_rows(server: Postgres, table: str) -> list[object]:
    return [row for (row,) in server.sql(f"SELECT hstore_to_json(hstore(t)) FROM {table} t")]


def main() -> None:
    with Postgres(fsync=False) as server:
        access = f"host all all {LOOPBACK}/32 scram-sha-256"
        server.reconfigure(access, wal_level="logical", max_replication_slots=20, max_wal_senders=20, timezone="UTC")
        server.sql((HERE / "before.sql").read_text() + "CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        recorders = {}
        for name in SETUPS:
            recorders[name] = Recorder(name, server)
            following = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
            wait_until(lambda sql=following: server.sql(sql) == [(len(recorders),)], f"the snapshot of {name}")
        server.sql((HERE / "changes.sql").read_text())
        for name, recorder in recorders.items():
            last = recorder.topics["emptied"]
            wait_until(lambda last=last: any('"id":99' in event for event in last), f"the last event of {name}")
            recorder.engine.close()
            save(name, recorder.topics)
        tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        save("source", {table: final_rows(server, table) for (table,) in tables})


if __name__ == "__main__":
    main()
