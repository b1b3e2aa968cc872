"""What can go wrong, and the exit status that it leads to.

InputError              bad usage or a bad file                        exit 4
    DiskFull            no room to write                               exit 11
    OtherDeployment     the stored answers are another's
Ungraded                a case ends without a grade
    Skipped             it cannot apply here
    Invalid             its premise did not hold                       exit 10
    EndpointError       transport, server, memory or deadline          exit 11
        DeadlinePassed  the reply did not come in time
        Unreachable     nothing answers at the address: the run stops
"""

import re
from enum import IntEnum
from typing import Any

# Bad request, too large, unsupported media, unprocessable, not implemented.
_REFUSAL_STATUSES = (400, 413, 415, 422, 501)
_UNSUPPORTED = r"(?i)n[o']t support|unsupported|only .?text|no vision|mmproj|multimodal|--jinja"


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    INTERRUPTED = 2
    USAGE = 4
    VIOLATION = 10
    INCOMPLETE = 11


class InputError(Exception):
    """Bad usage or a bad input file. The message names the file or option, the place and the cause."""

    exit_status = ExitStatus.USAGE


class DiskFull(InputError):
    """Nothing is wrong with the command: it can be given again once there is room."""

    exit_status = ExitStatus.INCOMPLETE


class OtherDeployment(InputError):
    """What answers now is not what gave a run's stored answers."""

    def __init__(self, differences: list[str], run: object = "the output") -> None:
        self.differences = differences
        lines = [f"{run} holds a run that this one cannot resume:", *(f"  {each}" for each in differences)]
        super().__init__("\n".join([*lines, "Name another output."]))


class Ungraded(Exception):
    """The message becomes the row's reason, and `metadata` joins the row's."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.metadata: dict[str, Any] = {}


class Skipped(Ungraded):
    """The case cannot apply here, for the reason given."""


class Invalid(Ungraded):
    """A premise of the case did not hold, which breaks the protocol rule `rule`."""

    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(reason)
        self.rule = rule


class EndpointError(Ungraded):
    """The server failed, which makes the case an `error`.

    `status` is the HTTP status, or the code of an error sent under HTTP 200, where there was one.
    """

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the server will never take this request, as against failing at it this once."""
        if self.status in _REFUSAL_STATUSES:
            return True
        # llama-server answers 500 to what it does not support, and mlx-lm 404.
        return self.status in (None, 404, 500) and bool(re.search(_UNSUPPORTED, str(self)))


class DeadlinePassed(EndpointError):
    pass


class Unreachable(EndpointError):
    pass
