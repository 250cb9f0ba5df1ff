"""Drifting JSON and bad rows, in batches of 1,000, against clean writes and against dlt's DuckLake destination."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock
from urllib.parse import quote

import dlt
from dlt.destinations.impl.ducklake.configuration import DuckLakeCredentials

from bench.run import Bench
from bench.timing import Timings, interleave
from harness import rows, value
from harness.engine import extension_directory
from harness.network import LOOPBACK
from harness.package import open_lake

BATCH = 1000
Event = dict[str, Any]


def event(number: int) -> Event:
    return {
        "id": number,
        "carrier": ["UA", "AA", "B6", "DL"][number % 4],
        "departed": f"2026-05-{number % 28 + 1:02}T{number % 24:02}:{number % 60:02}:00+00:00",
        "delay": number % 90 - 10,
        "distance": number % 4000 + 0.5,
        "is_cancelled": number % 97 == 0,
        "route": {"origin": f"O{number % 50}", "destination": f"D{number % 70}"},
    }


def drifting() -> Iterator[list[Event]]:
    """Every tenth batch brings a new field, which then stays. A fifth of the rows repeat earlier keys."""
    for batch in itertools.count():
        new = {f"field_{age}": batch for age in range(batch // 10)}
        yield [event(batch * BATCH * 4 // 5 + row) | new for row in range(BATCH)]


def run(bench: Bench) -> None:
    options(bench)
    # dlt's DuckDB looks for its extensions in the home folder.
    (bench.folder / ".duckdb").mkdir()
    (bench.folder / ".duckdb" / "extensions").symlink_to(extension_directory())
    with mock.patch.dict(os.environ, HOME=str(bench.folder), RUNTIME__DLTHUB_TELEMETRY="false"):
        against_dlt(bench)


def options(bench: Bench) -> None:
    clean = [event(number) for number in range(BATCH)]
    spoiled = [row | {"delay": "NA"} if row["id"] % 100 == 0 else row for row in clean]
    with open_lake(bench.lake()) as lake:
        lake.insert("events", clean, evolve=True)
        stored, rejected = [BATCH], [0]

        def writer(events: list[Event], **given: Any) -> Callable[[], None]:
            body = "\n".join(map(json.dumps, events))

            def write() -> None:
                written = lake.insert("events", body, **given)
                stored.append(written.row_count)
                rejected.append(written.rejected)

            return write

        plain, evolving, lenient, bad = interleave(
            bench.size(8, 0.3),
            writer(clean),
            writer(clean, evolve=True),
            writer(clean, on_error="dead_letter"),
            writer(spoiled, on_error="dead_letter"),
            turns=bench.size(80, 2),
        )
        lake.flush()
        assert value(lake.db, "SELECT count(*) FROM lake.events") == sum(stored), "rows were lost"
        assert value(lake.db, "SELECT dead_letters FROM lakefront_status()") == sum(rejected) > 0, "letters were lost"
    for work, side, most in [("evolve", evolving, 1.1), ("on_error", lenient, 1.1), ("1% bad rows", bad, 2)]:
        ratio, measured = side.mean_ms / plain.mean_ms, {"ms": side.mean_ms, "clean_ms": plain.mean_ms}
        bench.report(f"With {work}: time over a clean batch's", ratio, "x", at_least=None, at_most=most, **measured)


def against_dlt(bench: Bench) -> None:
    """Both get lists of dicts, on a Postgres catalog. Our time includes the last flush."""
    count = bench.size(40, 3)
    for mode, verb, key in [("append", "insert", None), ("merge", "upsert", ["id"])]:
        place, batches = bench.lake(), list(itertools.islice(drifting(), count))
        server = place.server
        catalog = (
            f"postgresql://{server.user}:{quote(server.password, safe='')}@{LOOPBACK}:{server.port}/{place.database}"
        )
        credentials = DuckLakeCredentials("theirs", catalog=catalog, storage=f"file://{place.data_path}")
        destination = dlt.destinations.ducklake(credentials)
        pipeline = dlt.pipeline(mode, str(bench.folder / mode), destination=destination, dataset_name="events")
        with open_lake(bench.lake()) as lake:
            ours, theirs = Timings(), Timings()
            for batch in batches:
                ours.time(functools.partial(getattr(lake, verb), "events", batch, evolve=True, key=key))
                load = functools.partial(pipeline.run, table_name="events", write_disposition=mode, primary_key=key)
                theirs.time(functools.partial(load, batch))
            ours.time(lake.flush)
            total = "SELECT count(*), sum(delay) FROM "
            with pipeline.sql_client() as client:
                assert rows(lake.db, f"{total} lake.events") == client.execute_sql(f"{total} events"), "they differ"
        rates = {"ours_per_s": count * BATCH / sum(ours.seconds), "dlt_per_s": count * BATCH / sum(theirs.seconds)}
        ratio = sum(theirs.seconds) / sum(ours.seconds)
        bench.report(f"Drifting events, {mode}: rate over dlt's", ratio, "x", at_least=10, at_most=None, **rates)
