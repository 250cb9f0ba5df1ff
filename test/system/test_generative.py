"""Fixed seeds of the generative test. `make explore` runs fresh ones."""

import os
import signal

import pytest
from generative.runner import Runner
from generative.script import draw_setup
from generative.shrink import shrink
from generative.upkeep import Flush, Verify
from generative.world import Step, expect

SEEDS_A_CASE = 9


@pytest.mark.parametrize("first", range(0, 10 * SEEDS_A_CASE, SEEDS_A_CASE))
def test_the_lake_agrees_with_native_tables(postgres, first):
    with Runner(postgres) as runner:
        for seed in range(first, first + SEEDS_A_CASE):
            outcome = runner.run(draw_setup(seed), seed)
            assert not outcome.failure, f"make explore ARGS='--seed {seed}'\n{shrink(runner, outcome, 60)}"


class Arm(Step):
    def run(self, world):
        world.sql("SET VARIABLE armed = true")


class Crash(Step):
    def run(self, world):
        if world.sql("SELECT getvariable('armed')") == [(True,)]:
            os.kill(os.getpid(), signal.SIGKILL)


class Disagree(Step):
    def run(self, world):
        expect("one", world.sql("SELECT 1"), [(2,)])


def test_a_failure_is_reported_and_shrunk_even_if_the_process_dies():
    with Runner(None) as runner:
        assert runner.run(draw_setup(0), [Disagree()]).gist == "wrong rows in one"
        outcome = shrink(runner, runner.run(draw_setup(0), [Flush(), Arm(), Verify(), Crash(), Flush()]), 200)
    assert outcome.gist == "the process ended with status -9"
    assert [type(step) for step in outcome.steps] == [Arm, Crash]
    assert outcome.sql.endswith("SET VARIABLE armed = true;\nSELECT getvariable('armed');\n")
