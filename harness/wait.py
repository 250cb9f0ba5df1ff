"""Waiting for a condition, so that nothing depends on how fast the machine is."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 60.0
"""Seconds after which something that should be prompt counts as hung."""


def wait_until(condition: Callable[[], T | None], what: str = "the condition", timeout: float = PATIENCE) -> T:
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.05)
    return result
