"""An exception for each kind of error."""

from typing import ClassVar


class Error(Exception):
    """Any error of lakefront's. `kind` is the name that it has over HTTP."""

    kind: ClassVar[str]


class Invalid(Error):
    """The input is wrong. Nothing was written, and the same call will fail again."""

    kind = "invalid"


class ConditionFailed(Error):
    """A condition of the write does not hold. Nothing was written."""

    kind = "condition_failed"


class Conflict(Error):
    """Someone else got there first. Nothing was written, and a retry may work."""

    kind = "conflict"


class Unavailable(Error):
    """A server, a disk, a lock or room in the backlog cannot be had, or the lake is closed. Nothing was written."""

    kind = "unavailable"


class UnknownOutcome(Error):
    """The write was sent, and no answer came. Repeat it only if it has an `idempotency_key` or a `producer`."""

    kind = "unknown_outcome"


class Corrupt(Error):
    """Stored data is damaged or gone. `lakefront_verify` says what, and `lakefront_repair` may mend it."""

    kind = "corrupt"


class Internal(Error):
    """A bug in lakefront."""

    kind = "internal"


BY_KIND = {error.kind: error for error in Error.__subclasses__()}
