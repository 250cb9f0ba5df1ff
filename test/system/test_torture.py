"""The short torture run: each kind of fault once. TORTURE_SEED repeats one."""

import os
import random
import sys

import pytest
from torture.bank import TELLERS
from torture.faults import inflict
from torture.run import Run

from harness import wait_until
from harness.proxy import Proxy


@pytest.mark.catalogs("postgres")
@pytest.mark.skipif(sys.platform != "linux", reason="writes to disk are made to fail through prlimit")
def test_nothing_is_lost_or_doubled(lake):
    seed = int(os.environ.get("TORTURE_SEED", random.randrange(10**6)))
    with Proxy(lake.server.port) as proxy:
        assert inflict(Run(lake, seed, proxy=proxy), 15, print) > 0


class Blind(Run):
    def child(self, **options):
        return super().child(**options | {"failpoints": "append.before_decision=return"})


@pytest.mark.catalogs("postgres")
@pytest.mark.one_thread
def test_the_bank_is_found_wrong_if_its_tellers_are_blind_to_each_other(lake):
    run = Blind(lake, 0, roles=TELLERS, pause=0.005)
    with pytest.raises(AssertionError, match="the bank has the balances"):
        wait_until(run.check_reports)
