"""Qualify a local language-model deployment, with every benchmark case as a pytest test.

The names in `__all__` are the whole public interface of the package. Each is imported at first use,
since this module loads into every pytest run. shiftedx-bench imports it before pytest starts, hence:
PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_shiftedx.analysis.rules import Breach, Evidence, Rule, RuleEntry
    from pytest_shiftedx.endpoint.chat import Endpoint
    from pytest_shiftedx.endpoint.dialect import Dialect
    from pytest_shiftedx.endpoint.messages import Prompt, Reply
    from pytest_shiftedx.endpoint.tokenizer import Tokenizer
    from pytest_shiftedx.errors import EndpointError, InputError, Invalid, Skipped
    from pytest_shiftedx.grading.grade import Grade
    from pytest_shiftedx.hookspecs import hookimpl
    from pytest_shiftedx.lanes.agentic import AgenticCase, play
    from pytest_shiftedx.lanes.boundary import BoundaryCase
    from pytest_shiftedx.lanes.case import Case, Lane
    from pytest_shiftedx.lanes.context import ContextCase
    from pytest_shiftedx.lanes.custom import UserCase
    from pytest_shiftedx.lanes.dice import Dice
    from pytest_shiftedx.lanes.drift import DriftCase, ForcedCase
    from pytest_shiftedx.lanes.quality.case import QualityCase
    from pytest_shiftedx.lanes.recall import RecallCase
    from pytest_shiftedx.lanes.tools.case import ToolsCase
    from pytest_shiftedx.lanes.vision import VisionCase
    from pytest_shiftedx.records.row import Row
    from pytest_shiftedx.records.runs import Run, load_run
    from pytest_shiftedx.records.summary import LaneFigures, Summary, Violation
    from pytest_shiftedx.records.variants import Variant
    from pytest_shiftedx.sandbox import Call, Sandbox
    from pytest_shiftedx.study.results import summarize

__version__ = "0.1.0"
__all__ = [
    "AgenticCase",
    "BoundaryCase",
    "Breach",
    "Call",
    "Case",
    "ContextCase",
    "Dialect",
    "Dice",
    "DriftCase",
    "Endpoint",
    "EndpointError",
    "Evidence",
    "ForcedCase",
    "Grade",
    "InputError",
    "Invalid",
    "Lane",
    "LaneFigures",
    "Prompt",
    "QualityCase",
    "RecallCase",
    "Reply",
    "Row",
    "Rule",
    "RuleEntry",
    "Run",
    "Sandbox",
    "Skipped",
    "Summary",
    "Tokenizer",
    "ToolsCase",
    "UserCase",
    "Variant",
    "Violation",
    "VisionCase",
    "hookimpl",
    "load_run",
    "play",
    "summarize",
]

_HOMES = {
    "AgenticCase": "lanes.agentic",
    "BoundaryCase": "lanes.boundary",
    "Breach": "analysis.rules",
    "Call": "sandbox",
    "Case": "lanes.case",
    "ContextCase": "lanes.context",
    "Dialect": "endpoint.dialect",
    "Dice": "lanes.dice",
    "DriftCase": "lanes.drift",
    "Endpoint": "endpoint.chat",
    "EndpointError": "errors",
    "Evidence": "analysis.rules",
    "ForcedCase": "lanes.drift",
    "Grade": "grading.grade",
    "InputError": "errors",
    "Invalid": "errors",
    "Lane": "lanes.case",
    "LaneFigures": "records.summary",
    "Prompt": "endpoint.messages",
    "QualityCase": "lanes.quality.case",
    "RecallCase": "lanes.recall",
    "Reply": "endpoint.messages",
    "Row": "records.row",
    "Rule": "analysis.rules",
    "RuleEntry": "analysis.rules",
    "Run": "records.runs",
    "Sandbox": "sandbox",
    "Skipped": "errors",
    "Summary": "records.summary",
    "Tokenizer": "endpoint.tokenizer",
    "ToolsCase": "lanes.tools.case",
    "UserCase": "lanes.custom",
    "Variant": "records.variants",
    "Violation": "records.summary",
    "VisionCase": "lanes.vision",
    "hookimpl": "hookspecs",
    "load_run": "records.runs",
    "play": "lanes.agentic",
    "summarize": "study.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
