"""What a topic is given: sizes, throwaway lakes and servers, and a place for its figures."""

import contextlib
import dataclasses
import functools
import json
import os
import platform
import re
import tempfile
import time
from pathlib import Path
from typing import Self, TypeVar

import duckdb

from harness import Lake
from harness.engine import BUILD
from harness.postgres import Postgres
from harness.s3 import S3

T = TypeVar("T")

OUTPUT = BUILD / "bench"


@dataclasses.dataclass
class Figure:
    work: str
    value: float
    unit: str
    at_least: float | None
    at_most: float | None
    measured: dict[str, float]

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        target = "".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        measured = ", ".join(f"{name} {rounded(amount)}" for name, amount in self.measured.items())
        return f"  {self.work:58} {rounded(self.value):>7}{self.unit:3} {target:7} {verdict:6}  {measured}".rstrip()


class Bench:
    """One topic's run. Leaving its `with` block saves the figures, and ends the lakes and servers."""

    def __init__(self, topic: str, *, quick: bool) -> None:
        self.topic = topic
        self.quick = quick
        self.figures: list[Figure] = []
        self._cleanup = contextlib.ExitStack()
        self._started = time.monotonic()
        OUTPUT.mkdir(parents=True, exist_ok=True)
        # Beside Postgres's files, so that both sync to the same disk.
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lakefront-bench-")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if not failure:
            figures = [dataclasses.asdict(figure) | {"met": figure.met} for figure in self.figures]
            run = {"quick": self.quick, "seconds": round(time.monotonic() - self._started), "machine": machine()}
            self.output("json").write_text(json.dumps(run | {"figures": figures}, indent=2) + "\n")

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @functools.cached_property
    def postgres(self) -> Postgres:
        """A server that syncs its commits."""
        return self._cleanup.enter_context(Postgres())

    @functools.cached_property
    def s3(self) -> S3:
        return self._cleanup.enter_context(S3())

    def lake(self, kind: str = "postgres") -> Lake:
        """A place for a new lake. It lasts as long as the topic, or as a `with` block of its own."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return self._cleanup.enter_context(Lake(kind, folder, self.postgres if kind == "postgres" else None))

    def report(
        self,
        work: str,
        value: float,
        unit: str = "x",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        **measured: float,
    ) -> None:
        """Records a figure, with its target and the measurements behind it, whose names end in their units."""
        self.figures.append(Figure(work, value, unit, at_least, at_most, measured))
        print(self.figures[-1], flush=True)

    def output(self, extension: str) -> Path:
        """A quick run leaves the files of a full one alone."""
        return OUTPUT / f"{self.topic}{'.quick' if self.quick else ''}.{extension}"


def rounded(amount: float) -> str:
    return f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"


def machine() -> dict[str, object]:
    cpus = Path("/proc/cpuinfo")
    model = cpus.exists() and re.search(r"model name\s*: (.*)", cpus.read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "system": platform.system(),
        "duckdb": duckdb.__version__,
        "load": round(os.getloadavg()[0], 1),
    }
