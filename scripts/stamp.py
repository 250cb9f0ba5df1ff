"""Turns the crate's shared library into a DuckDB extension, by adding the footer that LOAD reads."""

import argparse
import os
import platform
import tomllib
from pathlib import Path

FILE_NAME = "lakefront.duckdb_extension"
ABI = "C_STRUCT"
API_VERSION = "v1.2.0"
# INSTALL looks in a folder named after the engine, so the one binary is filed under each that it is known to load in.
ENGINES = ("v1.5.5", "v1.5.6", "v2.0.1")


def this_platform() -> str:
    system = {"Linux": "linux", "Darwin": "osx", "Windows": "windows"}[platform.system()]
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine().lower())
    return f"{system}_{machine}"


def crate_version() -> str:
    manifest = tomllib.loads((Path(__file__).parents[1] / "Cargo.toml").read_text())
    return f"v{manifest['package']['version']}"


def footer(target: str) -> bytes:
    """A WebAssembly section header, eight fields of 32 bytes, and room for DuckDB's signature."""
    fields = ("", "", "", ABI, crate_version(), API_VERSION, target, "4")
    header = b"\x00\x93\x04\x10duckdb_signature\x80\x04"
    return header + b"".join(field.encode().ljust(32, b"\0") for field in fields) + bytes(256)


def replace(path: Path, content: bytes) -> None:
    """Writes by rename: a running process may have the old file mapped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    draft.write_bytes(content)
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--repository", type=Path, help="also file it here, for INSTALL lakefront FROM '<folder>'")
    parser.add_argument("--platform", help="DuckDB's name for the target, such as linux_amd64")
    arguments = parser.parse_args()

    target = arguments.platform or this_platform()
    extension = arguments.library.read_bytes() + footer(target)
    if arguments.repository:
        for engine in ENGINES:
            replace(arguments.repository / engine / target / FILE_NAME, extension)
    replace(arguments.output, extension)


if __name__ == "__main__":
    main()
