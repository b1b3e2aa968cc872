"""The options of a run, checked and typed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import from_json

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.options import OPTIONS, SERVER_OPTIONS
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.custom_cases import CustomCase, MatchName
from pytest_shiftedx.records.files import from_home
from pytest_shiftedx.records.manifest import (
    AgenticProfile,
    AgenticSet,
    Declaration,
    Limits,
    Profile,
    read_declarations,
    read_pairs,
)
from pytest_shiftedx.records.workload import RequestFields

Switch = Literal["auto", "on", "off"]
SWITCH_STATE: dict[Switch, bool | None] = {"auto": None, "on": True, "off": False}
_CHOICES = ("profile", "thinking", "stream", "agentic_set", "agentic_profile", "dialect", "reasoning_effort")


class Settings(Record):
    endpoint: list[str] = []
    serve: str | None = None
    local: str | None = None
    model: str | None = None
    expect_model: str | None = None
    dialect: str | None = None
    tokenizer: str | None = None
    config: str | None = None
    cases: Path | None = None
    match: MatchName | None = None
    column: dict[str, str] = {}
    profile: Profile = "auto"
    variants: str | None = None
    trials: int = Field(default=1, ge=1, le=1000)
    limit: PositiveInt | None = None
    label: str | None = Field(default=None, max_length=200)
    declare: dict[Declaration, str] = {}
    output: Path | None = None
    thinking: Switch = "auto"
    reasoning_effort: str | None = None
    request: RequestFields = {}
    stream: Switch = "auto"
    timeout: PositiveFloat | None = None
    api_key_env: str | None = None
    agentic_set: AgenticSet = "core"
    agentic_profile: AgenticProfile = "baseline"
    allow_unisolated: bool = False
    protocol: str = "protocol-v1"
    baseline: Path | None = None
    limits: Limits
    rerun_options: list[str]

    @field_validator(*_CHOICES, mode="before")
    @classmethod
    def _in_any_case(cls, choice: str) -> str:
        return choice.lower()

    @field_validator("cases", "output", "baseline")
    @classmethod
    def _from_home(cls, path: Path) -> Path:
        return from_home(path)

    @field_validator("request", mode="before")
    @classmethod
    def _request_values(cls, entries: list[str]) -> dict[str, Any]:
        return {key: _json_or_text(value) for key, value in read_pairs(entries).items()}

    @field_validator("declare", mode="before")
    @classmethod
    def _declarations(cls, entries: list[str]) -> dict[str, str]:
        return read_declarations(entries)

    @field_validator("column", mode="before")
    @classmethod
    def _columns(cls, entries: list[str]) -> dict[str, str]:
        columns = {field.lower(): name for field, name in read_pairs(entries).items()}
        if unknown := columns.keys() - CustomCase.model_fields.keys():
            raise ValueError(
                f"there is no field {min(unknown)!r}; choose from {', '.join(CustomCase.model_fields)}"
            )
        return columns

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if sum(map(bool, (self.endpoint, self.serve, self.local))) > 1:
            raise ValueError(f"give only one of {', '.join(option.flag for option in SERVER_OPTIONS)}")
        if not self.cases and (given := {"match", "column"} & self.model_fields_set):
            raise ValueError(f"{flag(min(given))} needs --shiftedx-cases")
        if self.thinking == "off" and self.reasoning_effort:
            raise ValueError("--shiftedx-reasoning-effort has no effect with --shiftedx-thinking=off")
        for key in ("stop_early", "sequential"):
            if getattr(self.limits, key) and not self.baseline:
                raise ValueError(f"{flag(key)} needs --shiftedx-baseline")
        if self.limits.stop_early and self.limits.sequential:
            raise ValueError("--shiftedx-sequential stops early by itself; leave out --shiftedx-stop-early")
        for key in ("gate", "min_speedup", "max_drift"):
            if key in self.limits.model_fields_set and not (self.baseline or self.variants):
                raise ValueError(f"{flag(key)} needs --shiftedx-baseline or --shiftedx-variants")
        return self

    @property
    def gated(self) -> bool:
        """Whether a gate decides the run, so that a miss is no failure in itself."""
        return self.baseline is not None or bool({"min_accuracy", "gate"} & self.limits.model_fields_set)


def flag(key: str) -> str:
    return f"--shiftedx-{key.replace('_', '-')}"


def make_settings(options: Mapping[str, Any]) -> Settings:
    """Check option values, given as on a command line and keyed like `min_accuracy`. Other keys are ignored.

    A value is text, a list of texts for an option that repeats, or a boolean for a flag.
    """
    for option in OPTIONS:
        if isinstance(value := options.get(option.key), str) and not value.strip():
            raise InputError(f"{option.flag}: is empty")
    given = {option: value for option in OPTIONS if (value := options.get(option.key))}
    values = {option.key: value for option, value in given.items()}
    limits = {
        key: values.pop(key).lower() if key == "gate" else values.pop(key)
        for key in values.keys() & Limits.model_fields
    }
    if "gate" in limits:
        limits["gate_named"] = True
    rerun = [
        argument for option, value in given.items() if option.asks for argument in option.arguments(value)
    ]
    for argument in rerun:
        if re.search("[\ud800-\udfff]", argument):  # how Python holds bytes that it could not decode
            raise InputError(f"{argument.partition('=')[0]}: is not UTF-8 text")
    try:
        return Settings.model_validate(values | {"limits": limits, "rerun_options": rerun})
    except ValidationError as error:
        raise InputError("\n".join(map(_describe, error.errors()))) from None


def _describe(fault: Any) -> str:
    place = [str(part) for part in fault["loc"] if part != "limits"]
    cause: str = fault["msg"].removeprefix("Value error, ")
    if fault["type"] != "value_error":
        cause += f", not {fault['input']!r}"
    return ": ".join([flag(place[0]), *place[1:], cause]) if place else cause


def _json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return from_json(text.lower() if text.lower() in ("true", "false") else text, allow_inf_nan=False)
    return text
