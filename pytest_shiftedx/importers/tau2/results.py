"""Reads the parts of a tau2-bench results file that a row needs, in either layout."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, model_validator

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.files import load, read_json, validate
from pytest_shiftedx.text import excerpt

MAX_TRIALS = 10_000
MAX_TASK_DEPTH = 64


def _without_nulls(value: Any, depth: int = 0) -> Any:
    """Newer versions write more keys, as null, for the same task."""
    if depth > MAX_TASK_DEPTH:
        raise ValueError(f"is nested over {MAX_TASK_DEPTH} deep")
    if isinstance(value, dict):
        return {key: _without_nulls(part, depth + 1) for key, part in value.items() if part is not None}
    return [_without_nulls(part, depth + 1) for part in value] if isinstance(value, list) else value


class _Part(Record):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True, str_max_length=1 << 24)


class LoggedCall(_Part):
    pass


class Usage(_Part):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class ToolResult(_Part):
    requestor: str | None = None
    error: bool | None = None


class Message(ToolResult):
    role: Literal["system", "user", "assistant", "tool"]
    tool_calls: list[LoggedCall] | None = None
    tool_messages: list[ToolResult] | None = None
    timestamp: datetime | None = None
    usage: Usage | None = None


class Tick(_Part):
    """A voice run has these in place of messages."""

    agent_tool_calls: list[LoggedCall] = []
    agent_tool_results: list[ToolResult] = []


class Reward(_Part):
    reward: Annotated[float, Field(ge=0, le=1.000001, strict=True)] | None = None


class Simulation(_Part):
    id: str | None = None
    task_id: str
    trial: Annotated[int, Field(ge=0, lt=MAX_TRIALS)] | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    duration: NonNegativeFloat | None = None
    termination_reason: str | None = None
    reward_info: Reward | None = None
    messages: list[Message] | None = None
    ticks: list[Tick] | None = None


class Task(_Part):
    id: str
    user_scenario: Any = None
    initial_state: dict[str, Any] | None = None
    evaluation_criteria: Any = None

    @model_validator(mode="before")
    @classmethod
    def _same_in_every_version(cls, task: Any) -> Any:
        return _without_nulls(task)


class Speaker(_Part):
    implementation: str | None = None
    llm: str | None = None
    llm_args: dict[str, Any] | None = Field(default=None, repr=False)


class Environment(_Part):
    domain_name: str
    policy: str | None = None


class Info(_Part):
    git_commit: str | None = None
    num_trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    max_steps: int | None = None
    max_errors: int | None = None
    seed: int | None = None
    agent_info: Speaker = Field(default_factory=Speaker)
    user_info: Speaker = Field(default_factory=Speaker)
    environment_info: Environment


class IndexEntry(_Part):
    id: str


class Results(_Part):
    info: Info
    tasks: list[Task] | None = None
    simulations: list[Simulation] | None = None
    simulation_index: list[IndexEntry] | None = None


def read_results(path: Path) -> Results:
    """`path` is one JSON file, or results.json beside a simulations folder, or the folder that holds both."""
    path = path / "results.json" if path.is_dir() else path
    document = read_json(path)
    if not isinstance(document, dict) or "info" not in document:
        raise InputError(f"{path}: is not a tau2-bench results file, a JSON object with info and simulations")
    results = validate(Results, document, path)
    if not results.simulations:
        folder = path.parent / "simulations"
        files = {file.stem: file for file in sorted(folder.glob("*.json")) if not file.name.startswith(".")}
        if missing := [entry.id for entry in results.simulation_index or [] if entry.id not in files]:
            raise InputError(
                f"{path}: simulation_index lists {len(missing)} simulations that are not in {folder}, "
                f"such as {excerpt(missing[0], 80)}.json"
            )
        results.simulations = [load(Simulation, file) for file in files.values()]
    if not results.simulations:
        raise InputError(f"{path}: holds no simulations, and there are none in {path.parent / 'simulations'}")
    return results
