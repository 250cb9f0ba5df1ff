"""Mirrors a bank from a throwaway Postgres while pgbench moves money in it. Run it with `make mirror`."""

import tempfile
import time
from pathlib import Path

from harness import connect, rows
from harness.postgres import Postgres
from harness.source import BANK_SUMS, Source

SECONDS = 6


def main() -> None:
    with Postgres(wal_level="logical") as server, tempfile.TemporaryDirectory() as folder, connect() as db:
        bank = Source(server)
        bank.open_bank()
        db.execute("CALL lakefront_open('lake', catalog => ?)", [str(Path(folder) / "bank.ducklake")])
        db.sql("FROM lakefront_mirror('lake', 'bank', ?)", params=[bank.dsn]).show()

        print("Each transfer changes four tables. Their sums agree in every read of the lake:")
        with bank.run_bank("--client=2", f"--time={SECONDS}") as pgbench:
            while pgbench.poll() is None:
                [sums] = rows(db, BANK_SUMS.format("lake_live."))
                [(lag,)] = rows(db, "SELECT max(lag) FROM lakefront_mirrors('lake')")
                print(*(f"{total:10,}" for total in sums), f"   lag {1000 * lag.total_seconds():.0f} ms")
                if len(set(sums)) > 1:
                    raise SystemExit("The sums differ.")
                time.sleep(0.5)

        db.execute("CALL lakefront_mirror('lake', 'bank', ?)", [bank.dsn])
        bank.check_same(db, "pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history")
        [(transfers,)] = rows(db, "SELECT count(*) FROM lake_live.pgbench_history")
        print(f"After {transfers:,} transfers, the lake equals the source.")
        db.execute("CALL lakefront_drop_mirror('lake', 'bank', ?)", [bank.dsn])
        db.execute("CALL lakefront_close('lake')")


if __name__ == "__main__":
    main()
