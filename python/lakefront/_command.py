"""The command `lakefront`: its flags, and what they mean."""

import argparse
import importlib.metadata
import os
import re
import sys
from typing import Any

import duckdb

from lakefront import _service, _shell
from lakefront._errors import Error, Invalid
from lakefront._lake import connect

_DEFAULT_CATALOG = "sqlite:lake.sqlite"
# The options of `lakefront_open`, each with the name of its value and its help.
_OPTIONS = {
    "data_path": ("PATH", "a folder or an s3:// prefix for the data files (beside a file catalog)"),
    "namespace": ("SCHEMA", "the Postgres schema of the lake (lakefront)"),
    "inlining_row_limit": ("ROWS", "how many rows plain SQL keeps in the catalog (10000)"),
    "write_path": ("PATH", "wal, or lake to commit each write straight to DuckLake (wal)"),
    "wal": ("CONNECTION", "another connection string for the same Postgres database"),
    "flush_interval": ("DURATION", "the longest that a write waits for its flush (5 seconds)"),
    "flush_rows": ("ROWS", "so many pending rows start a flush (100000)"),
    "max_pending_bytes": ("BYTES", "past this backlog, writes are refused (268435456)"),
    "maintain_interval": ("DURATION", "how often maintenance runs; '0 seconds' turns it off (1 hour)"),
    "key_cache_bytes": ("BYTES", "the memory for reads by key and for conditions (134217728)"),
    "idempotency_retention": ("DURATION", "how long an idempotency key is remembered (24 hours)"),
    "retention": ("DURATION", "how long snapshots are kept (7 days)"),
    "wal_retention": ("DURATION", "how long flushed writes stay in the log (1 hour)"),
}
_SWITCHES = {
    "encrypted": "encrypt the Parquet files of a new lake",
    "read_only": "take no writes",
    "flusher": "whether this process may flush and maintain (it may)",
}
# By field of the option `s3`. A later variable wins.
_S3_VARIABLES = (
    ("key_id", "AWS_ACCESS_KEY_ID"),
    ("secret", "AWS_SECRET_ACCESS_KEY"),
    ("session_token", "AWS_SESSION_TOKEN"),
    ("region", "AWS_DEFAULT_REGION"),
    ("region", "AWS_REGION"),
    ("endpoint", "AWS_ENDPOINT_URL"),
    ("endpoint", "AWS_ENDPOINT_URL_S3"),
)
_SECRETS = """Secrets come from the environment: LAKEFRONT_TOKEN for HTTP, PGPASSWORD and the other PG* variables for
Postgres, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION and AWS_ENDPOINT_URL for S3."""


def main() -> None:
    arguments = _parser().parse_args()
    try:
        sys.exit(arguments.run(arguments))
    except (Error, duckdb.Error) as error:
        sys.exit(f"lakefront: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lakefront", description="Durable writes to a DuckLake in under a millisecond.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str, **defaults: object) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.", epilog=_SECRETS)
        added.set_defaults(**defaults)
        _add_lake_flags(added)
        return added

    serve = command("serve", "take writes over HTTP, flush and maintain, until SIGTERM", run=_serve)
    serve.add_argument("--listen", default="127.0.0.1:8470", metavar="ADDRESS", help="host and port (%(default)s)")
    serve.add_argument("--tls-cert", metavar="FILE", help="the certificate chain, in PEM")
    serve.add_argument("--tls-key", metavar="FILE", help="its private key, in PEM")
    serve.add_argument("--insecure", action="store_true", help="listen beyond loopback without TLS, behind a proxy")
    serve.add_argument("--init", metavar="SQL", help="run at each start, such as CREATE TABLE IF NOT EXISTS lake.t ...")
    about = "follow a Postgres database, such as shop='host=db dbname=shop'"
    serve.add_argument("--mirror", type=_pair, metavar="NAME=SOURCE", help=about)
    about = "the tables to mirror, such as public.orders,public.items (all)"
    serve.add_argument("--tables", action="extend", nargs="+", metavar="TABLES", help=about)
    shell = command("shell", "open a DuckDB shell, with the lake as `lake` and `lake_live`", run=_open_shell)
    about = "run this and exit, with 1 if it fails. It may repeat."
    shell.add_argument("-c", "--command", action="append", default=[], metavar="SQL", help=about)
    command("status", "show the backlog and the tables, changing nothing", run=_status)
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"lakefront {importlib.metadata.version('lakefront')}, on DuckDB {duckdb.__version__}")
        parser.exit()


def _add_lake_flags(parser: argparse.ArgumentParser) -> None:
    about = "shop.ducklake, sqlite:shop.sqlite or postgres:dbname=shop (%(default)s)"
    parser.add_argument("catalog", nargs="?", default=_DEFAULT_CATALOG, metavar="CATALOG", help=about)
    flags = parser.add_argument_group("options of the lake")
    for name, (value, about) in _OPTIONS.items():
        flags.add_argument(f"--{name.replace('_', '-')}", metavar=value, help=about)
    for name, about in _SWITCHES.items():
        flags.add_argument(f"--{name.replace('_', '-')}", action=argparse.BooleanOptionalAction, help=about)
    pairs = {"--s3": "a field of the option s3, such as region=eu-west-1", "--set": "a setting of DuckDB"}
    for flag, about in pairs.items():
        flags.add_argument(
            flag, action="append", default=[], type=_pair, metavar="NAME=VALUE", help=f"{about}; repeats"
        )


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected NAME=VALUE")
    return name, value


def _open_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: value for name in (*_OPTIONS, *_SWITCHES) if (value := getattr(arguments, name)) is not None}
    s3: dict[str, object] = {}
    # Without the flag, the lake may have an S3 path stored.
    if os.environ.get("AWS_ACCESS_KEY_ID") and options.get("data_path", "s3").startswith("s3"):
        s3 = {field: value for field, variable in _S3_VARIABLES if (value := os.environ.get(variable))}
    for field, value in arguments.s3:
        s3[field] = {"true": True, "false": False}.get(value, value) if field == "ssl" else value
    return {"catalog": arguments.catalog, **options, **({"s3": s3} if s3 else {})}


def _serve(arguments: argparse.Namespace) -> int:
    door = {name: getattr(arguments, name) for name in ("listen", "tls_cert", "tls_key", "insecure")}
    door["token"] = os.environ.get("LAKEFRONT_TOKEN")
    if arguments.tables and not arguments.mirror:
        raise Invalid("--tables needs --mirror NAME=SOURCE")
    tables = [table for given in arguments.tables or () for table in re.findall(r'(?:"[^"]*"|[^,\s])+', given)]
    mirror = arguments.mirror and _service.Mirror(arguments.mirror[0], arguments.mirror[1], tables or None)
    return _service.run(_open_options(arguments), dict(arguments.set), arguments.init, door, mirror)


def _open_shell(arguments: argparse.Namespace) -> int:
    return _shell.run(_open_options(arguments), dict(arguments.set), arguments.command)


def _status(arguments: argparse.Namespace) -> int:
    options: dict[str, Any] = _open_options(arguments) | {"read_only": True}
    with connect(config=dict(arguments.set), **options) as lake:
        # The other columns are about the process that asks.
        status = lake.db.sql(
            "SELECT COLUMNS(* EXCLUDE (name, is_flusher, last_error))::VARCHAR FROM lakefront_status()"
        )
        for column, value in zip(status.columns, status.fetchall()[0], strict=True):
            print(f"{column:20}{value or '-'}")
        lake.db.sql("FROM lakefront_tables('lake')").show(max_width=200, max_rows=10_000)
    return 0
