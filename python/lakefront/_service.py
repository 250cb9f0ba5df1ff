"""`lakefront serve`: a lake that is served until a signal comes, and its log."""

import logging
import signal
import time
from collections.abc import Mapping
from typing import Any

import duckdb

from lakefront._errors import Error
from lakefront._lake import connect

_log = logging.getLogger("lakefront")

_LOG_OUR_DUTIES = """SET enabled_log_types = 'lakefront'; SET logging_mode = 'ENABLE_SELECTED';
                     SET logging_level = 'info'; SET enable_logging = true"""
_MOST_LINES_KEPT = 10_000


def run(options: Mapping[str, Any], config: Mapping[str, str], init: str | None, door: Mapping[str, Any]) -> int:
    """Returns the exit status. `door` has the options of `Lake.serve`."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", datefmt="%FT%T%z")
    received: list[int] = []
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: received.append(number))
    try:
        with connect(config=config, **options) as lake:
            lake.db.execute(_LOG_OUR_DUTIES)
            if init:
                lake.db.execute(init)
            url, token = lake.serve(**door)
            if door["token"] is None:
                _log.warning("LAKEFRONT_TOKEN is not set, so the token until the next start is %s", token)
            _log.info("serving at %s", url)
            passed_on = 0
            while not received:
                time.sleep(0.25)
                passed_on = _pass_on_log(lake.db, passed_on)
            _log.info("%s: finishing the requests under way, and flushing", signal.Signals(received[0]).name)
    except (Error, duckdb.Error) as error:
        _log.error("%s", error)
        return 1
    _log.info("stopped")
    return 0


def _pass_on_log(db: duckdb.DuckDBPyConnection, earlier: int) -> int:
    """Logs what DuckDB's log has beyond its first `earlier` lines. Returns how many it has now."""
    try:
        lines = db.execute(f"SELECT log_level, message FROM duckdb_logs OFFSET {earlier}").fetchall()
        for level, message in lines:
            _log.log(logging.ERROR if level == "ERROR" else logging.INFO, "%s", message)
        if earlier + len(lines) < _MOST_LINES_KEPT:
            return earlier + len(lines)
        db.execute("CALL truncate_duckdb_logs()")
        return 0
    except duckdb.Error as error:
        # DuckDB may be out of memory for a moment, which must not end the service.
        _log.warning("cannot read DuckDB's log: %s", error)
        return earlier
