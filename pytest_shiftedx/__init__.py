"""Qualify a local language-model deployment, with every benchmark case as a pytest test.

The names in `__all__` are the whole public interface of the package. Each is imported at first use,
since this module loads into every pytest run. shiftedx-bench imports it before pytest starts, hence:
PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_shiftedx.analysis.rules.rule import Breach as Breach
    from pytest_shiftedx.analysis.rules.rule import Evidence as Evidence
    from pytest_shiftedx.analysis.rules.rule import Rule as Rule
    from pytest_shiftedx.endpoint.chat import Endpoint as Endpoint
    from pytest_shiftedx.endpoint.dialect import Dialect as Dialect
    from pytest_shiftedx.endpoint.messages import Prompt as Prompt
    from pytest_shiftedx.endpoint.messages import Reply as Reply
    from pytest_shiftedx.endpoint.tokenizer import Tokenizer as Tokenizer
    from pytest_shiftedx.errors import EndpointError as EndpointError
    from pytest_shiftedx.errors import InputError as InputError
    from pytest_shiftedx.errors import Invalid as Invalid
    from pytest_shiftedx.errors import Skipped as Skipped
    from pytest_shiftedx.grading.grade import Grade as Grade
    from pytest_shiftedx.hookspecs import hookimpl as hookimpl
    from pytest_shiftedx.lanes.agentic.case import AgenticCase as AgenticCase
    from pytest_shiftedx.lanes.agentic.loop import play as play
    from pytest_shiftedx.lanes.boundary import BoundaryCase as BoundaryCase
    from pytest_shiftedx.lanes.case import Case as Case
    from pytest_shiftedx.lanes.case import Lane as Lane
    from pytest_shiftedx.lanes.context.case import ContextCase as ContextCase
    from pytest_shiftedx.lanes.custom import UserCase as UserCase
    from pytest_shiftedx.lanes.dice import Dice as Dice
    from pytest_shiftedx.lanes.drift import DriftCase as DriftCase
    from pytest_shiftedx.lanes.drift import ForcedCase as ForcedCase
    from pytest_shiftedx.lanes.quality.case import QualityCase as QualityCase
    from pytest_shiftedx.lanes.recall import RecallCase as RecallCase
    from pytest_shiftedx.lanes.tools.case import ToolsCase as ToolsCase
    from pytest_shiftedx.lanes.vision import VisionCase as VisionCase
    from pytest_shiftedx.records.protocol import RuleEntry as RuleEntry
    from pytest_shiftedx.records.row import Row as Row
    from pytest_shiftedx.records.runs import Run as Run
    from pytest_shiftedx.records.runs import load_run as load_run
    from pytest_shiftedx.records.summary import LaneFigures as LaneFigures
    from pytest_shiftedx.records.summary import Summary as Summary
    from pytest_shiftedx.records.summary import Violation as Violation
    from pytest_shiftedx.records.variants import Variant as Variant
    from pytest_shiftedx.sandbox import Call as Call
    from pytest_shiftedx.sandbox import Sandbox as Sandbox
    from pytest_shiftedx.study.results import summarize as summarize

__version__ = "0.1.0"

_NAMES = {
    "analysis.rules.rule": ["Breach", "Evidence", "Rule"],
    "endpoint.chat": ["Endpoint"],
    "endpoint.dialect": ["Dialect"],
    "endpoint.messages": ["Prompt", "Reply"],
    "endpoint.tokenizer": ["Tokenizer"],
    "errors": ["EndpointError", "InputError", "Invalid", "Skipped"],
    "grading.grade": ["Grade"],
    "hookspecs": ["hookimpl"],
    "lanes.agentic.case": ["AgenticCase"],
    "lanes.agentic.loop": ["play"],
    "lanes.boundary": ["BoundaryCase"],
    "lanes.case": ["Case", "Lane"],
    "lanes.context.case": ["ContextCase"],
    "lanes.custom": ["UserCase"],
    "lanes.dice": ["Dice"],
    "lanes.drift": ["DriftCase", "ForcedCase"],
    "lanes.quality.case": ["QualityCase"],
    "lanes.recall": ["RecallCase"],
    "lanes.tools.case": ["ToolsCase"],
    "lanes.vision": ["VisionCase"],
    "records.protocol": ["RuleEntry"],
    "records.row": ["Row"],
    "records.runs": ["Run", "load_run"],
    "records.summary": ["LaneFigures", "Summary", "Violation"],
    "records.variants": ["Variant"],
    "sandbox": ["Call", "Sandbox"],
    "study.results": ["summarize"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
# A type checker cannot read a computed list, and goes by the imports above.
if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
