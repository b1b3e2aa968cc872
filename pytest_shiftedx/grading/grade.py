"""A grade: what became of one case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_shiftedx.records.row import Outcome


@dataclass(frozen=True)
class Grade:
    """The result of one case. It is true if the case passed or was measured, so a test can assert it."""

    outcome: Outcome
    reason: str | None = None
    expected: str | None = None
    got: str | None = None
    confidence: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.outcome in ("pass", "measured")
