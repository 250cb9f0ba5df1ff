"""The Python package in a process that is interrupted, or forks."""

import os
import signal
import threading

import pytest

import lakefront
from harness import Lake, rows
from harness.package import open_lake

pytestmark = pytest.mark.catalogs("sqlite")


def interrupt_a_wait(_, kind, folder):
    with open_lake(Lake(kind, folder), max_pending_bytes=1) as opened:
        rows(opened.db, "CREATE TABLE lake.t (id BIGINT)")
        rows(opened.db, "CALL lakefront_pause('lake', '1 hour')")
        opened.insert("t", {"id": 1})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt) as interrupt:
            opened.insert("t", {"id": 2})
        return interrupt.value.__notes__, rows(opened.db, "FROM lake_live.t")


def test_ctrl_c_ends_a_wait(lake):
    [note], found = lake.child().call(interrupt_a_wait, lake.kind, lake.folder)
    assert ("interrupted" in note, found) == (True, [(1,)])


def write_in_a_fork(_, kind, folder):
    with open_lake(Lake(kind, folder)) as opened:
        rows(opened.db, "CREATE TABLE lake.t (id BIGINT)")
        if (child := os.fork()) == 0:
            try:
                opened.insert("t", {"id": 1})
            except lakefront.Error as error:
                os._exit(7 if "fork" in str(error) else 1)
            os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), opened.insert("t", {"id": 2}).lsn


def test_a_forked_child_is_refused_the_lake_of_its_parent(lake):
    assert lake.child().call(write_in_a_fork, lake.kind, lake.folder) == (7, 1)
