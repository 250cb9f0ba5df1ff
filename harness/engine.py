"""The pinned DuckDB with its stock extensions, and lakefront as `make` built it. Nothing is downloaded."""

import functools
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PACKAGES = Path(sysconfig.get_path("platlib"))
SHELL = PACKAGES / "duckdb_cli" / "duckdb"
STOCK_EXTENSIONS = ("ducklake", "httpfs", "postgres_scanner", "sqlite_scanner")


def literal(thing: object) -> str:
    """A Python value as SQL: a dict is a struct, and what has no literal of its own is text."""
    match thing:
        case None:
            return "NULL"
        case bool() | int() | float():
            return str(thing)
        case list() | tuple():
            return f"[{', '.join(map(literal, thing))}]"
        case Mapping():
            return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in thing.items()) + "}"
        case _:
            return "'" + str(thing).replace("'", "''") + "'"


def extension_file(build: str | None = None) -> Path:
    """The `release` or `debug` build. LAKEFRONT_BUILD chooses, unless the caller does."""
    build = build or os.environ.get("LAKEFRONT_BUILD", "release")
    path = BUILD / build / "extension" / "lakefront" / "lakefront.duckdb_extension"
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make {build}`")
    return path


@functools.cache
def extension_directory(names: tuple[str, ...] = STOCK_EXTENSIONS) -> Path:
    """A folder in which these stock extensions are installed, from their Python packages."""
    directory, engine = BUILD / "extensions", f"v{duckdb.__version__}"
    for name in names:
        file = f"{name}.duckdb_extension"
        if not any(directory.glob(f"{engine}/*/{file}")):
            with duckdb.connect(config={"extension_directory": str(directory)}) as db:
                db.install_extension(str(PACKAGES / f"duckdb_extension_{name}" / "extensions" / engine / file))
    return directory


def node_environment() -> dict[str, str]:
    """The variables under which `node` runs, and finds DuckDB's client."""
    return {"NODE_PATH": str(BUILD / "node/node_modules"), "PATH": f"{os.environ['PATH']}:{BUILD / 'nodejs/bin'}"}


def spare_busy_cores() -> None:
    if sys.platform == "linux":
        # DuckDB's caller spins while another thread has its task. On busy cores that doubles the cost of a test. Under
        # this policy, which children inherit, a thread that wakes up does not push the caller aside to take the task.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _offline_settings() -> dict[str, object]:
    return {"extension_directory": extension_directory(), "autoinstall_known_extensions": False}


def connect(
    database: str | Path = ":memory:", *, lakefront: bool = True, build: str | None = None, **settings: object
) -> Connection:
    """A database with lakefront loaded or, given `lakefront=False`, a stock one."""
    settings = {**_offline_settings(), "allow_unsigned_extensions": True, **settings}
    db = duckdb.connect(database, config={name: str(setting) for name, setting in settings.items()})
    db.execute("SET enable_progress_bar = false")
    if lakefront:
        db.load_extension(str(extension_file(build)))
    return db


def shell_command(*arguments: str, lakefront: bool = True, build: str | None = None, shell: Path = SHELL) -> list[str]:
    """The command line of a DuckDB shell that is set up as `connect` does it."""
    setup = [f"SET {name} = {literal(setting)}" for name, setting in _offline_settings().items()]
    if lakefront:
        setup.append(f"LOAD {literal(extension_file(build))}")
    return [str(shell), "-unsigned", "-no-init", "-cmd", "; ".join(setup), *arguments]
