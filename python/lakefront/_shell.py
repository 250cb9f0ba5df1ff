"""`lakefront shell`: DuckDB's own shell, with the lake open."""

import importlib.metadata
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lakefront import _extension


def run(options: Mapping[str, Any], config: Mapping[str, str], commands: Sequence[str]) -> int:
    """Returns the shell's exit status. It runs the commands up to the first that fails, or else reads its input."""
    statements = [
        "SET enable_external_file_cache = false",
        *(f"LOAD {_literal(file)}" for file in _extension.files()),
        *(f"SET GLOBAL {_name(setting)} = {_literal(value)}" for setting, value in config.items()),
        # Unlike CALL, this prints nothing.
        f"SET VARIABLE lake = (SELECT name FROM lakefront_open('lake', {_named(options, ' => ')}))",
    ]
    shell = str(importlib.metadata.distribution("duckdb-cli").locate_file("duckdb_cli/duckdb"))
    # Ctrl-C is meant for the shell's query.
    signal.signal(signal.SIGINT, lambda *_: None)
    # The statements hold secrets, and anyone on the machine can read a command line.
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "open.sql")
        lines = [".bail on", *(f"{statement};" for statement in statements), "" if commands else ".bail off"]
        script.write_text("\n".join(lines) + "\n")
        flags = [part for command in commands for part in ("-c", command)]
        return subprocess.call([shell, "-unsigned", "-init", script, *flags])


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _named(values: Mapping[str, Any], separator: str) -> str:
    return ", ".join(f"{_name(name)}{separator}{_literal(value)}" for name, value in values.items())


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{_named(value, ': ')}}}"
    return str(value) if isinstance(value, bool) else "'" + str(value).replace("'", "''") + "'"
