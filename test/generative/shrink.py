"""Making a failing script short."""

import time
from dataclasses import replace


def shrink(runner, outcome, seconds):
    """The smallest script that is found within that time to fail in the same way."""
    deadline = time.monotonic() + seconds

    def still_fails(steps, setup=None):
        nonlocal outcome
        if time.monotonic() > deadline:
            return False
        tried = runner.run(setup or outcome.setup, steps)
        if tried.gist != outcome.gist:
            return False
        outcome = tried
        return True

    def remove_steps(size):
        # From the end, as a step needs only those before it. The last one is the one that fails.
        end = len(outcome.steps) - 1
        while end > 0:
            start = max(0, end - size)
            still_fails(outcome.steps[:start] + outcome.steps[end:])
            end = min(start, len(outcome.steps) - 1)

    plainest = replace(outcome.setup, catalog="duckdb", threads=1)
    if plainest != outcome.setup:
        still_fails(outcome.steps, plainest)
    for size in (4, 1):
        remove_steps(size)
    at = 0
    while at < len(outcome.steps):
        steps = outcome.steps
        if not any(still_fails([*steps[:at], simpler, *steps[at + 1 :]]) for simpler in steps[at].simpler()):
            at += 1
    remove_steps(1)
    return outcome
