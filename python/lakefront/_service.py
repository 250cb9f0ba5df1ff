"""`lakefront serve`: a lake that is served until a signal comes, and its log."""

import logging
import signal
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import duckdb

from lakefront._errors import Error, Invalid
from lakefront._lake import Lake, connect

_log = logging.getLogger("lakefront")

_LOG_OUR_DUTIES = """SET enabled_log_types = 'lakefront'; SET logging_mode = 'ENABLE_SELECTED';
                     SET logging_level = 'info'; SET enable_logging = true"""
_MOST_LINES_KEPT = 10_000


class Mirror(NamedTuple):
    name: str
    source: str
    tables: list[str] | None


def run(
    options: Mapping[str, Any],
    config: Mapping[str, str],
    init: str | None,
    door: Mapping[str, Any],
    mirror: Mirror | None,
) -> int:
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
            passed_on, refusals = 0, list[Error]()
            if mirror:
                threading.Thread(target=_start_mirror, args=(lake, mirror, received, refusals), daemon=True).start()
            while not received:
                time.sleep(0.25)
                passed_on = _pass_on_log(lake.db, passed_on)
                if mirror and refusals:
                    _check_runs(lake, mirror, refusals.pop())
            _log.info("%s: finishing the requests under way, and flushing", signal.Signals(received[0]).name)
    except (Error, duckdb.Error) as error:
        _log.error("%s", error)
        return 1
    _log.info("stopped")
    return 0


def _start_mirror(lake: Lake, mirror: Mirror, received: list[int], refusals: list[Error]) -> None:
    """Waits for a source that is out of reach. Once it has begun, a mirror does that by itself."""
    while not received:
        try:
            lake.mirror(mirror.name, mirror.source, tables=mirror.tables)
        except Invalid as error:
            refusals.append(error)
        except Error as error:
            if not received:
                _log.error("%s", error)
            time.sleep(3)
            continue
        else:
            _log.info("the mirror '%s' has caught up", mirror.name)
        return


def _check_runs(lake: Lake, mirror: Mirror, refusal: Error) -> None:
    """A mirror that cannot start ends the service. A stopped table among others does not."""
    running = "FROM lakefront_mirrors('lake') WHERE name = ? AND state IN ('copying', 'following')"
    if not lake.db.execute(running, [mirror.name]).fetchall():
        raise refusal
    _log.error("%s", refusal)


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
