"""Checkout, commit, diff and merge in a folder, as the bytes of a lake grow, and as its files do.

Each commit adds one row. The cost is to follow the catalog: the same for 100 times the bytes, and at most tenfold for
ten times the files. The bounds leave room for noise.
"""

import contextlib
import tempfile
from pathlib import Path

from bench.run import Bench
from bench.timing import Timings
from harness import rows, value
from harness.repo import Repo
from harness.sql import Row

FILES_AT_ONCE = 100


class Subject:
    """A repository with one table, and its working catalog."""

    def __init__(self, repo: Repo, files: int, rows_per_file: int) -> None:
        self.repo, self.row_count = repo, files * rows_per_file
        self.checkouts, self.commits = Timings(), Timings()
        self.db = repo.start(
            "CREATE TABLE lake.t (part INTEGER, a UBIGINT, b UBIGINT); ALTER TABLE lake.t SET PARTITIONED BY (part)"
        )
        for first in range(0, files, FILES_AT_ONCE):
            count = min(FILES_AT_ONCE, files - first)
            generated = f"SELECT {first} + i % {count}, hash(i), hash(-i) FROM range({count * rows_per_file}) t(i)"
            rows(self.db, f"INSERT INTO lake.t {generated}")
        repo.commit(self.db)
        self.files, size = rows(
            self.db, "SELECT count(*), sum(data_file_size_bytes) FROM ducklake_list_files('lake', 't')"
        )[0]
        self.megabytes = size / 1e6

    def turn(self) -> None:
        self.checkouts.time(lambda: self.repo.checkout(self.db))
        rows(self.db, "INSERT INTO lake.t VALUES (0, 0, 0)")
        self.commits.time(lambda: self.repo.commit(self.db))
        self.row_count += 1

    def check(self) -> None:
        self.repo.call(self.db, "attach", "published")
        assert value(self.db, "SELECT count(*) FROM published.t") == self.row_count


def compare(bench: Bench, growth: str, shapes: list[tuple[int, int]], bound: float) -> None:
    with contextlib.ExitStack() as stack:
        repos = [stack.enter_context(Repo("folder", Path(tempfile.mkdtemp(dir=bench.folder)))) for _ in shapes]
        small, large = (Subject(repo, *shape) for repo, shape in zip(repos, shapes, strict=True))
        for _ in range(bench.size(7, quick=2)):
            small.turn()
            large.turn()
        small.check()
        large.check()
    sizes = {
        "small_files": small.files,
        "large_files": large.files,
        "small_mb": small.megabytes,
        "large_mb": large.megabytes,
    }
    for call, sides in {
        "Checkout": (small.checkouts, large.checkouts),
        "Commit": (small.commits, large.commits),
    }.items():
        before, after = (side.median_ms for side in sides)
        bench.report(f"{call}, {growth}", after / before, at_most=bound, small_ms=before, large_ms=after, **sizes)


class Diverged:
    """A keyed table of many files, and a branch that has changed 1,000 rows in ten of them."""

    def __init__(self, repo: Repo, files: int, rows_per_file: int) -> None:
        self.repo, self.diffs, self.merges = repo, Timings(), Timings()
        self.db = repo.start(
            """CREATE TABLE lake.t (id BIGINT, part INTEGER, a UBIGINT, b UBIGINT);
               ALTER TABLE lake.t SET PARTITIONED BY (part); CALL lakefront_set_key('lake', 't', ['id'])"""
        )
        for first in range(0, files, FILES_AT_ONCE):
            ids = f"range({first * rows_per_file}, {min(first + FILES_AT_ONCE, files) * rows_per_file}) t(i)"
            rows(self.db, f"INSERT INTO lake.t SELECT i, i // {rows_per_file}, i + 1, hash(i + 1) FROM {ids}")
        repo.commit(self.db)
        self.changed = f"part < 10 AND id % {rows_per_file} < 100"
        rows(self.db, f"UPDATE lake.t SET a = 0 WHERE {self.changed}")
        repo.commit(self.db, branch="draft")

    def turn(self) -> None:
        self.repo.checkout(self.db, force=True)
        rows(self.db, f"UPDATE lake.t SET b = 0 WHERE {self.changed}")
        changes: list[Row] = []
        self.diffs.time(lambda: changes.extend(self.repo.call(self.db, "changes", "t", "main", "draft")))
        self.merges.time(lambda: rows(self.db, self.repo.sql("merge", "lake", "draft")))
        assert len(changes) == 2000
        assert value(self.db, "SELECT count(*) FROM lake.t WHERE part < 10 AND a = 0 AND b = 0") == 1000


def compare_merges(bench: Bench, files: int) -> None:
    with contextlib.ExitStack() as stack:
        repos = [stack.enter_context(Repo("folder", Path(tempfile.mkdtemp(dir=bench.folder)))) for _ in range(2)]
        small, large = (Diverged(repo, count, 1000) for repo, count in zip(repos, [files, 10 * files], strict=True))
        for _ in range(bench.size(5, quick=1)):
            small.turn()
            large.turn()
    for call, sides in {"Diff": (small.diffs, large.diffs), "Merge": (small.merges, large.merges)}.items():
        before, after = (side.median_ms for side in sides)
        work = f"{call} of 1,000 rows, {10 * files:,} files over {files:,}"
        bench.report(work, after / before, at_most=2, small_ms=before, large_ms=after)


def run(bench: Bench) -> None:
    rows_per_file, files = bench.size(20_000, quick=200), bench.size(1000, quick=20)
    compare(bench, "100 times the bytes", [(10, rows_per_file), (10, 100 * rows_per_file)], 1.5)
    compare(bench, "10 times the files", [(files, 1), (10 * files, 1)], 10)
    for count in (files // 10, files):
        compare_merges(bench, max(count, 10))
