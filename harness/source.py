"""A Postgres database to mirror, with pgbench's bank if wanted."""

import subprocess
import uuid
from collections import Counter

from harness.child import Child
from harness.engine import Connection, literal
from harness.postgres import Postgres
from harness.sql import Row, rows

BANK_SUMS = """
    SELECT (SELECT sum(abalance) FROM {0}pgbench_accounts), (SELECT sum(tbalance) FROM {0}pgbench_tellers),
           (SELECT sum(bbalance) FROM {0}pgbench_branches), (SELECT coalesce(sum(delta), 0) FROM {0}pgbench_history)"""
"""They are equal after each of pgbench's commits."""


class Source:
    """A new database, unless `name` is given. Its server needs `wal_level="logical"`."""

    def __init__(self, server: Postgres, name: str | None = None) -> None:
        self.server = server
        self.name = name or f"source_{uuid.uuid4().hex[:12]}"
        self.dsn = server.dsn(self.name)
        if not name:
            server.create_database(self.name)

    def sql(self, sql: str) -> list[Row]:
        return self.server.sql(sql, self.name)

    def mirror_sql(self, name: str = "shop", **options: object) -> str:
        named = "".join(f", {option} => {literal(setting)}" for option, setting in options.items())
        return f"CALL lakefront_mirror('lake', {literal(name)}, {literal(self.dsn)}{named})"

    def drop_sql(self, name: str = "shop") -> str:
        return f"CALL lakefront_drop_mirror('lake', {literal(name)}, {literal(self.dsn)})"

    def check_same(self, db: Connection | Child, *tables: str, database: str = "lake_live") -> None:
        for table in tables:
            ours, theirs = rows(db, f"FROM {database}.{table}"), self.sql(f"SELECT * FROM {table}")
            have, want = Counter(map(repr, ours)), Counter(map(repr, theirs))
            lacking, extra = sorted(want - have)[:3], sorted(have - want)[:3]
            assert have == want, f"{table} lacks {lacking!s:.600}, and has {extra!s:.600}"

    def open_bank(self, scale: int = 1) -> None:
        """It has 100,000 accounts for each unit of `scale`."""
        command = [str(self.server.program("pgbench")), "--initialize", "--quiet", f"--scale={scale}", self.dsn]
        subprocess.run(command, check=True, capture_output=True)

    def run_bank(self, *flags: str) -> "subprocess.Popen[str]":
        """Starts pgbench's transfers."""
        command = [str(self.server.program("pgbench")), "--no-vacuum", "--protocol=prepared", *flags, self.dsn]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
