"""The protocol file: which rules are in force, what they say, and the values that they check."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Name, Record, Timestamp
from pytest_shiftedx.records.files import read_json, validate
from pytest_shiftedx.records.manifest import Declaration
from pytest_shiftedx.records.workload import find_config, shipped_folder

DEFAULT_PROTOCOL = "protocol-v1"
MAX_EXTENSIONS = 16

Word = Annotated[str, Field(pattern=r"\S", max_length=200)]
Scalar = bool | int | float | str | None
Words = Annotated[list[Word], Field(max_length=1000)]


class RuleEntry(Record):
    """A rule's wording and settings in a protocol."""

    description: str
    way_out: str
    in_force: bool = True
    per_row: bool = False
    """The rule is checked as each case runs, and a row that breaks it is `invalid`."""
    voids: bool = False
    """Whether a violation takes away the score of the lane that it is about."""
    parameters: dict[str, Scalar | list[Scalar]] = {}
    """For a plugin's rule. The built-in ones read the protocol's own sections."""

    @model_validator(mode="after")
    def _invalid_rows_always_surface(self) -> Self:
        if self.per_row and not self.in_force:
            raise ValueError("cannot be switched off, since an invalid row is never counted")
        return self


class Required(Record):
    row_fields: list[Literal["started_at", "ended_at", "request_hash", "nodeid", "family", "response"]] = []
    tool_call_lanes: list[Name] = []
    """Lanes whose mean may stand only beside `tool_call_messages`."""
    declarations: list[Declaration] = []


class Comparisons(Record):
    factors: dict[Name, list[str]] = {}
    """The things that may vary, each with the facts that tell it: `declared.KEY`, `request.FIELD`,
    `request.*` for every other field, `settings.KEY` of a lane, `thinking`, `reasoning_effort` or
    `agentic_profile`."""
    follows: dict[str, Name] = {}
    """Facts that change with another factor, and are then not a second thing."""

    @model_validator(mode="after")
    def _facts_exist(self) -> Self:
        plain = [f"declared.{key}" for key in get_args(Declaration)]
        plain += ["thinking", "reasoning_effort", "agentic_profile"]
        for fact in [*(fact for facts in self.factors.values() for fact in facts), *self.follows]:
            if fact not in plain and not fact.startswith(("request.", "settings.")):
                nearest = get_close_matches(fact, plain, n=1, cutoff=0)[0]
                raise ValueError(f"{fact!r} is not a fact of a run; did you mean {nearest}?")
        for factor in self.follows.values():
            if factor not in self.factors:
                raise ValueError(f"follows names {factor}, which is not one of the factors")
        return self


class TaskPin(Record):
    """What a workload must be. What is left out may be anything."""

    task_ids: Annotated[list[str], Field(max_length=100_000)] | None = None
    seed: int | None = None
    """The seed of a tau2-bench run. A native workload's seed is covered by `sha256`."""
    sha256: str | None = None
    """The manifest's `workload.sha256`."""

    @field_validator("task_ids", mode="before")
    @classmethod
    def _numbers_are_ids(cls, ids: Any) -> Any:
        return [str(task) if type(task) is int else task for task in ids] if isinstance(ids, list) else ids


class AnchorWorkload(Record):
    workload: str | None = None
    """The workload's name in a manifest. Null lets any workload anchor a build."""
    declared: dict[Declaration, str] = {}
    sitting_hours: PositiveFloat = 4
    """The longest time from the start of one run of the pair to the end of the other."""


class Anchor(Record):
    """The measured difference between two builds, on the anchor workload."""

    old: Word
    new: Word
    measured_at: Timestamp
    hours: NonNegativeFloat
    pairs: PositiveInt
    delta: float = Field(ge=-1, le=1)
    """Accuracy on the new build, less that on the old."""
    speed_ratio: PositiveFloat | None = None
    wall_ratio: PositiveFloat | None = None
    """Both are new over old, of speed: above 1, the new build is faster."""


class Protocol(Record):
    schema_version: Literal[1] = 1
    name: str = "unnamed"
    description: str = ""
    extends: str | None = DEFAULT_PROTOCOL
    """The protocol that this one amends: a shipped name, a path from this file's folder, or null for none.
    Objects are merged key by key; anything else is replaced."""
    rules: dict[Name, RuleEntry] = {}

    required: Required = Field(default_factory=Required)
    comparisons: Comparisons = Field(default_factory=Comparisons)
    surfaces: Words = []
    quants: Words = []
    builds: Words = []
    """Pinned runtime commits, oldest first. Each after the first needs an anchor pair."""
    minimum_builds: dict[Word, Word] = {}
    """The oldest usable pinned build, by declared `model` or `hf_repo`, or by served id."""
    anchor_workload: AnchorWorkload = Field(default_factory=AnchorWorkload)
    anchors: Annotated[list[Anchor], Field(max_length=1000)] = []
    task_pins: dict[str, TaskPin] = {}
    """By workload name."""

    @model_validator(mode="after")
    def _minimum_builds_are_pinned(self) -> Self:
        for model, build in self.minimum_builds.items():
            if not any(same_build(build, pinned) for pinned in self.builds):
                raise ValueError(f"minimum_builds.{model}: {build} is not one of the pinned builds")
        return self


def same_build(one: str, other: str) -> bool:
    """A commit is the same as its abbreviation of seven or more hexadecimal digits."""
    short, long = sorted((one.strip().lower(), other.strip().lower()), key=len)
    is_commit = len(short) >= 7 and not long.strip("0123456789abcdef")
    return long.startswith(short) if is_commit else short == long


def load_protocol(name_or_path: str | Path = DEFAULT_PROTOCOL) -> Protocol:
    """Return the protocol with everything that it extends merged in."""
    path = find_config(str(name_or_path))
    return validate(Protocol, _flattened(path, ()), path)


def _flattened(path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in heirs or len(heirs) > MAX_EXTENSIONS:
        raise InputError(f"{path}: extends: goes round in a circle, or through over {MAX_EXTENSIONS} files")
    own = read_json(path)
    if not isinstance(own, dict):
        raise InputError(f"{path}: is not a protocol, which is a JSON object")
    parent = own.get("extends", DEFAULT_PROTOCOL)
    if parent is None:
        return own
    if not isinstance(parent, str) or len(parent) > 250:
        raise InputError(f"{path}: extends: must be the name or path of a protocol, or null")
    parent_path = _find_parent(parent, path)
    base = _flattened(parent_path, (*heirs, path.resolve()))
    validate(Protocol, base, parent_path)
    _refuse_misspelt_rules(own.get("rules"), base.get("rules", {}), path)
    return _merged(base, {"name": path.stem, "description": "", **own, "extends": None})


def _find_parent(name: str, heir: Path) -> Path:
    """A path is read from the heir's folder, wherever the command is run."""
    for path in (heir.parent / name, shipped_folder("configs") / f"{name}.json"):
        if path.is_file():
            return path
    try:
        return find_config(name)
    except InputError as error:
        raise InputError(f"{heir}: extends: {error}") from None


def _refuse_misspelt_rules(rules: Any, known: dict[str, Any], path: Path) -> None:
    for name, entry in rules.items() if isinstance(rules, dict) else ():
        is_new = name not in known and isinstance(entry, dict) and "description" not in entry
        if is_new and (nearest := get_close_matches(name.lower(), known, n=1)):
            raise InputError(f"{path}: rules.{name}: no such rule; did you mean {nearest[0]}?")


def _merged(base: dict[str, Any], amendment: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in amendment.items():
        both_objects = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_objects else value
    return merged
