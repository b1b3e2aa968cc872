"""The classes that define a lane: `Lane` and its `Case`."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel

from pytest_shiftedx.endpoint.messages import Message, Prompt, Reply
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.manifest import LaneTraits
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.summary import LaneFigures

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

SettingsT = TypeVar("SettingsT", bound=BaseModel)
# The grades of each case that is being attempted, by the case's identity.
_grades: dict[int, list[Grade]] = {}


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """A task and its key. A subclass adds a `grade` method, whose last result becomes the row."""

    id: str
    family: str
    critical: bool = False
    group: str | None = None
    """Cases that share a group are one observation, and are asked in turn by one worker."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Have `grade` report to `grades_of`, since a test only asserts its result."""
        super().__init_subclass__(**options)
        grade = inspect.getattr_static(cls, "grade", None)
        if inspect.isfunction(grade) and not hasattr(grade, "is_reported"):
            cls.grade = _reported(grade)  # type: ignore[attr-defined]

    @abstractmethod
    def task(self) -> Any:
        """Return the question and its key as a JSON value, whatever the tokenizer or thinking mode."""

    @cached_property
    def hash(self) -> str:
        return fingerprint(self.task())

    @property
    def tokens(self) -> int:
        """Roughly how many prompt tokens the case costs, for ordering and progress."""
        return 200

    @property
    def shared_tokens(self) -> int:
        """Roughly how many of its `tokens` are a prefix that all cases of its group share."""
        return 0

    @property
    def depth(self) -> int | None:
        """The tokens of its conversation, in a lane that is judged by depth."""
        return None

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What every row of the case records, whatever its outcome."""
        return {}

    def prompts(self) -> list[Prompt]:
        """Return what is sent, unless that takes a tokenizer or earlier replies. Several go at once."""
        return [prompt] if isinstance(prompt := getattr(self, "prompt", None), Prompt) else []

    def describe(self) -> str:
        """Return the question as a reader should see it: the text of `prompt`, if the case has one."""
        if not isinstance(prompt := getattr(self, "prompt", None), Prompt):
            return json.dumps(self.task(), ensure_ascii=False)
        tools = (
            [f"tools: {', '.join(tool['function']['name'] for tool in prompt.tools)}"] if prompt.tools else []
        )
        return "\n".join([*tools, *(f"{each['role']}: {text_of(each)}" for each in prompt.messages)])

    def regrade(self, reply: Reply, row: Row, sandbox: "Sandbox") -> Grade | None:
        """Grade a stored reply again, or return None if that takes more than the row holds.

        This serves any `grade` that needs only the reply, and perhaps a `sandbox`.
        """
        grade: Callable[..., Grade] | None = getattr(self, "grade", None)
        parameters = inspect.signature(grade).parameters.values() if grade else []
        needed = [each.name for each in parameters if each.default is each.empty]
        if grade is None or needed not in (["reply"], ["reply", "sandbox"]):
            return None
        return grade(*[reply, sandbox][: len(needed)])


def _reported(grade: Callable[..., Grade]) -> Callable[..., Grade]:
    @wraps(grade)
    def reported(case: Case, /, *args: Any, **kwargs: Any) -> Grade:
        result = grade(case, *args, **kwargs)
        _grades.get(id(case), []).append(result)
        return result

    reported.is_reported = True  # type: ignore[attr-defined]
    return reported


@contextmanager
def grades_of(case: Case, grades: list[Grade]) -> Iterator[None]:
    """Add each result of the case's `grade` to `grades`, whether the test calls it or the case itself."""
    _grades[id(case)] = grades
    try:
        yield
    finally:
        del _grades[id(case)]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = " ".join(part.get("text") or f"[{part.get('type')}]" for part in content)
    calls = [call["function"] for call in message.get("tool_calls") or []]
    return " ".join(filter(None, [content, *(f"{call['name']}({call['arguments']})" for call in calls)]))


def prefill_tokens(cases: Iterable[Case]) -> list[int]:
    """Return the tokens that a server which reuses prefixes reads for each case of a lane, in turn."""
    costs, asked = [], set[str | None]()
    for case in cases:
        costs.append(case.tokens - (case.shared_tokens if case.group and case.group in asked else 0))
        asked.add(case.group)
    return costs


@dataclass(frozen=True)
class Lane(Generic[SettingsT]):
    """A kind of case, scored apart from the others. Its test function takes the argument `NAME_case`."""

    name: str
    settings: type[SettingsT]
    """Validates the lane's section of a workload."""
    cases: Callable[[SettingsT, int], Iterable[Case]]
    """Makes the cases from the settings and the workload's seed, quickly and with no I/O."""
    module: Path | None = None
    """The file with the test function. The built-in lanes have theirs in `cases/`."""
    _: KW_ONLY
    title: str | None = None
    """What a model card calls the lane."""
    needs_tokenizer: bool = False
    needs_images: bool = False
    """Whether the text profile leaves the lane out."""
    expects_tool_calls: bool = False
    multi_turn: bool = False
    """Whether a case is an agent's task, which the agentic profile steers."""
    in_verdict: bool = True
    """False for a lane that checks the server and not the model."""
    scored: bool = True
    """False for a lane whose cases are measured, and have no right answer."""
    is_check: bool = False
    """Whether a sequential test asks all its cases first, and draws none. Such a lane can only reject."""
    by_depth: bool = False
    """Whether its cases are turns of conversations, which are judged at each depth and not as a whole."""
    generated: bool = False
    """Whether the cases come from a seed. If not, they and their critical marks are the user's."""
    request: dict[str, Any] = field(default_factory=dict)
    """Request fields that the lane's cases set, whatever the run's. Reports say so."""
    max_tokens: Callable[[Mapping[str, Any]], int] | None = None
    """Returns the output budget that the lane's cases set, if it depends on the lane's recorded settings."""
    options: Mapping[str, str] = field(default_factory=dict)
    """For each run option that overrides a setting of the lane, the name of that setting."""
    own_cases: str | None = None
    """The setting that receives the entries of the user's case file, if the lane uses their prompts."""
    private_settings: tuple[str, ...] = ()
    """Settings that the manifest leaves out, such as prompts. The workload's hash still covers them."""
    grader_version: int = 1
    """Raise it whenever a stored reply could get another grade."""
    figures: Callable[[Sequence[Row], Mapping[str, Any]], LaneFigures] | None = None
    """Makes the lane's own figures from one arm's rows and the lane's recorded settings."""

    @property
    def traits(self) -> LaneTraits:
        return LaneTraits(**{name: getattr(self, name) for name in LaneTraits.model_fields})

    def traits_under(self, settings: Mapping[str, Any]) -> LaneTraits:
        """Return the traits as a run with these recorded settings has them."""
        budget = {"max_tokens": self.max_tokens(settings)} if self.max_tokens else {}
        return self.traits.model_copy(update={"request": self.request | budget})
