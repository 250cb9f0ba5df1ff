"""Writers and checks that several system tests share. Each row is `(writer, n)`, and a writer counts up from 0."""

import itertools

from harness import rows, value

CREATE = "CREATE TABLE IF NOT EXISTS lake.t (writer INTEGER, n INTEGER)"
NEVER = "1 hour"
"""A flush interval that no test outlasts."""


def write(db, n, writer=0):
    """Returns the LSN."""
    return value(db, f"CALL lakefront_insert('lake', 't', {{writer: {writer}, n: {n}}})")


def keep_writing(db, writer=0):
    """Yields each `n` once it is acknowledged."""
    for n in itertools.count():
        write(db, n, writer)
        yield n


def written(db, place="lake_live", writer=0):
    return [n for (n,) in rows(db, f"SELECT n FROM {place}.t WHERE writer = {writer} ORDER BY n")]


def flush(db):
    return rows(db, "CALL lakefront_flush('lake')")


def keep_flushing(db):
    """Yields the number of rows that each flush moved."""
    while True:
        yield flush(db)[0][1]


def before_and_after_a_flush(db, writer=0):
    """What the writer wrote, on which the live view and the flushed lake must agree."""
    live = written(db, writer=writer)
    flush(db)
    assert written(db, "lake", writer) == live
    assert written(db, writer=writer) == live
    return live
