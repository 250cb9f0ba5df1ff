"""The short torture run: each kind of fault once. TORTURE_SEED repeats one."""

import os
import random
import sys

import pytest
from torture.faults import inflict
from torture.run import Run

from harness.proxy import Proxy


@pytest.mark.catalogs("postgres")
@pytest.mark.skipif(sys.platform != "linux", reason="writes to disk are made to fail through prlimit")
def test_nothing_is_lost_or_doubled(lake):
    seed = int(os.environ.get("TORTURE_SEED", random.randrange(10**6)))
    with Proxy(lake.server.port) as proxy:
        assert inflict(Run(lake, seed, proxy=proxy), 15, print) > 0
