"""A mirror of pgbench's bank: its first copy and a backlog against Postgres's own subscriber, and its lag under load.

The subscriber and the lake's catalog are on a second server. The two sides of a comparison run one after the other.
"""

import bisect
import re
import subprocess
import time
from collections.abc import Callable, Iterator

from bench.run import Bench
from bench.timing import Timings
from harness import Child, Connection, literal, rows, value, wait_until
from harness.postgres import Postgres
from harness.source import BANK_SUMS, Source

CLIENTS = "--client=4"
BEAT = 0.02


def seconds(work: Callable[[], object]) -> float:
    timings = Timings()
    timings.time(work)
    return timings.seconds[0]


def run_bank(source: Source, *flags: str) -> None:
    with source.run_bank(CLIENTS, *flags) as pgbench:
        output = pgbench.communicate()[0]
        assert pgbench.returncode == 0, output


def run(bench: Bench) -> None:
    with Postgres(wal_level="logical", max_wal_size="8GB") as server:
        source, scale = Source(server), bench.size(50, 1)
        source.open_bank(scale)
        source.sql("CREATE TABLE beats (n int); CREATE PUBLICATION theirs FOR ALL TABLES; CHECKPOINT")
        # Otherwise a subscription that is enabled may wait five seconds to start.
        bench.postgres.sql("ALTER SYSTEM SET wal_retrieve_retry_interval = '10ms'")
        bench.postgres.sql("SELECT pg_reload_conf()")
        subscriber, mirror = Source(bench.postgres), bench.lake().spawn()
        dump = [str(server.program("pg_dump")), "--schema-only", "--no-publications", source.dsn]
        schema = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
        subscriber.sql(re.sub(r"(?m)^\\.*", "", schema))

        def compare(work: str, count: int, start: str, is_done: str) -> None:
            def subscribe() -> None:
                subscriber.sql(start)
                with subscriber.server.connect(subscriber.name) as connection:
                    wait_until(lambda: connection.execute(is_done.encode()).fetchall(), "the subscriber", 1200)

            theirs = seconds(subscribe)
            subscriber.sql("ALTER SUBSCRIPTION theirs DISABLE; CHECKPOINT")
            ours = seconds(lambda: rows(mirror, f"{source.mirror_sql(follow=False)}; CALL lakefront_flush('lake')"))
            sums = source.sql(BANK_SUMS.format(""))
            assert rows(mirror, BANK_SUMS.format("lake.")) == subscriber.sql(BANK_SUMS.format("")) == sums
            assert value(mirror, "SELECT count(*) FROM lake.pgbench_accounts") == scale * 100_000
            bench.report(
                f"{work % f'{count:,}'}: speed over the subscriber's",
                theirs / ours,
                at_least=1,
                ours_s=ours,
                theirs_s=theirs,
            )

        create = f"CREATE SUBSCRIPTION theirs CONNECTION {literal(source.dsn)} PUBLICATION theirs"
        compare(
            "First copy of %s rows",
            scale * 100_000,
            create,
            "SELECT FROM pg_subscription_rel HAVING bool_and(srsubstate IN ('s', 'r'))",
        )
        backlog = bench.size(200_000, 2000)
        run_bank(source, f"--transactions={backlog // 4}")
        source.sql("INSERT INTO beats VALUES (-1); CHECKPOINT")
        compare("A backlog of %s transactions", backlog, "ALTER SUBSCRIPTION theirs ENABLE", "SELECT FROM beats")
        subscriber.sql("DROP SUBSCRIPTION theirs")
        lag(bench, source, mirror)
        mirror.kill()


def watch(db: Connection) -> Iterator[tuple[int, float]]:
    """The newest beat in the live view, and when the read returned."""
    while True:
        yield value(db, "SELECT max(n) FROM lake_live.beats"), time.time()
        time.sleep(0.005)


def lag(bench: Bench, source: Source, mirror: Child) -> None:
    """Beside pgbench, a row is committed 50 times a second, and looked for in the lake."""
    rows(mirror, source.mirror_sql())
    mirror.start(watch)
    sent: list[float] = []
    with (
        source.run_bank(CLIENTS, f"--time={bench.size(30, 2)}") as pgbench,
        source.server.connect(source.name) as connection,
    ):
        while pgbench.poll() is None:
            connection.execute("INSERT INTO beats VALUES (%s)", [len(sent)])
            sent.append(time.time())
            time.sleep(BEAT)
        rate = re.search(r"tps = ([\d.]+)", output := pgbench.communicate()[0])
        assert rate, output
    wait_until(lambda: mirror.yielded[-1][0] == len(sent) - 1, "the mirror to catch up")
    seen = mirror.stop()
    rows(mirror, source.mirror_sql())
    assert rows(mirror, BANK_SUMS.format("lake_live.")) == source.sql(BANK_SUMS.format(""))
    lags = Timings([seen[bisect.bisect_left(seen, (n, 0))][1] - at for n, at in enumerate(sent)])
    bench.report(
        "Commit to live view under pgbench: p99",
        lags.p99_ms,
        " ms",
        at_most=200,
        median_ms=lags.median_ms,
        pgbench_per_s=float(rate[1]),
    )
