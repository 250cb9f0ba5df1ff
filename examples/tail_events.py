"""Follows a file of JSON events, one a line, into a lake. Kill it at any time: no event is lost or doubled.

    python -m examples.tail_events events.jsonl events.ducklake

The producer's sequence is the number of bytes read, so the lake itself says where to go on.
"""

import argparse
import time
from pathlib import Path

from harness import Connection, connect

CREATE = "CREATE TABLE IF NOT EXISTS lake.events (id BIGINT, kind VARCHAR, stored_at TIMESTAMPTZ DEFAULT now())"
RESUME = "SELECT coalesce(max(sequence), 0) FROM lakefront_producers('lake') WHERE producer = ?"
INSERT = """CALL lakefront_insert('lake', 'events', ?, ignore_unknown => true,
                                  producer => ?, first_sequence => ?, sequence => ?)"""
BATCH_BYTES = 1 << 16


def tail(db: Connection, file: Path, *, follow: bool) -> None:
    producer = str(file.resolve())
    [(offset,)] = db.execute(RESUME, [producer]).fetchall()
    print(f"resuming at byte {offset}", flush=True)
    with file.open("rb") as events:
        while True:
            events.seek(offset)
            # The last line may be half written.
            batch = b"".join(line for line in events.readlines(BATCH_BYTES) if line.endswith(b"\n"))
            if batch:
                db.execute(INSERT, [batch, producer, offset + 1, offset + len(batch)])
                offset += len(batch)
                print(f"stored up to byte {offset}", flush=True)
            elif follow:
                time.sleep(0.1)
            else:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description="Follows a file of JSON events into a lake.")
    parser.add_argument("file", type=Path)
    parser.add_argument("catalog")
    parser.add_argument("--data-path", help="needed for a new lake on Postgres")
    parser.add_argument("--once", action="store_true", help="stop at the end of the file")
    arguments = parser.parse_args()
    with connect() as db:
        db.execute(
            "CALL lakefront_open('lake', catalog => ?, data_path => ?)", [arguments.catalog, arguments.data_path]
        )
        db.execute(CREATE)
        tail(db, arguments.file, follow=not arguments.once)
        db.execute("CALL lakefront_close('lake')")


if __name__ == "__main__":
    main()
