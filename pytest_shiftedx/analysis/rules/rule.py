"""What a protocol rule is given, and what it finds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.protocol import Protocol, RuleEntry


@dataclass(frozen=True)
class Evidence:
    """What a protocol rule checks. Before a run, its arms have a manifest and no rows."""

    arms: Sequence[Arm]
    pairs: Sequence[tuple[Arm, Arm]]
    """The baseline and the candidate of each comparison."""
    protocol: Protocol
    limits: Limits


@dataclass(frozen=True)
class Breach:
    """One way in which an arm breaks a protocol rule."""

    evidence: str
    arm: Arm
    lane: str | None = None
    """The lane that loses its score, if the protocol says that the rule voids one."""
    baseline: Arm | None = None
    """Set when the fault lies in comparing `arm` with this one."""
    way_out: str | None = None
    """Advice that fits this evidence better than the protocol's."""


@dataclass(frozen=True)
class Rule:
    """A protocol rule: its name, and the check that yields its breaches."""

    name: str
    check: Callable[[Evidence], Iterable[Breach]]
    default: RuleEntry | None = None
    """A plugin's wording, for protocols that do not list the rule. Without it, such a rule is off."""
