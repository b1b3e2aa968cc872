"""A workload: which cases to make, the request fields to ask them with, and where shipped ones are found."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Name, Record
from pytest_shiftedx.records.files import from_home, load

# Greedy, with room to think.
DEFAULT_REQUEST: dict[str, Any] = {"temperature": 0, "top_p": 1, "max_tokens": 4096}

_THINKING = {"enable_thinking": "the thinking setting", "reasoning_effort": "the reasoning effort setting"}
_SET_ELSEWHERE = _THINKING | {
    "model": "the model option",
    "messages": "each case",
    "tools": "each case",
    "n": "the trials option",
    "stream": "the stream option",
    "stream_options": "the stream option",
    "max_completion_tokens": "max_tokens",
}


class _Sampler(Record):
    model_config = ConfigDict(extra="allow", strict=True)

    temperature: float = Field(default=0, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = 0
    max_tokens: int = Field(default=1, gt=0)
    seed: int = 0
    chat_template_kwargs: dict[str, Any] = {}


def refuse_reserved(fields: dict[str, Any]) -> None:
    """Such a field would be overridden, or else make the manifest untrue."""
    nested = fields.get("chat_template_kwargs")
    switches = nested.keys() & _THINKING if isinstance(nested, dict) else ()
    for key in (*fields, *sorted(switches)):
        if key in _SET_ELSEWHERE:
            raise ValueError(f"{key} is set by {_SET_ELSEWHERE[key]}")


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    refuse_reserved(fields)
    for key in fields:
        # Most servers ignore a field that they do not know.
        if key != (usual := key.lower().replace("-", "_")) and usual in _Sampler.model_fields:
            raise ValueError(f"{key} is spelt {usual}")
    whole = {
        key: int(value)
        for key in ("top_k", "max_tokens", "seed")
        if isinstance(value := fields.get(key), float) and value.is_integer()  # as a spreadsheet writes 8192
    }
    _Sampler.model_validate(fields | whole)
    return fields | whole


RequestFields = Annotated[dict[str, Any], AfterValidator(_checked)]


_PACKAGE = Path(__file__).parent.parent


def shipped_folder(name: str) -> Path:
    """A wheel holds `cases` and `configs` inside the package; a checkout holds them beside it."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def find_config(name_or_path: str) -> Path:
    """Return the user's file, or else the shipped one meant by NAME, NAME.json or configs/NAME.json."""
    path = from_home(name_or_path)
    if path.is_file():
        return path
    if path.parent not in (Path(), Path("configs")):
        raise InputError(f"{path}: no such file")
    shipped = {config.stem: config for config in sorted(shipped_folder("configs").glob("*.json"))}
    name = path.name.lower().removesuffix(".json")
    if name in shipped:
        return shipped[name]
    nearest = get_close_matches(name, shipped, n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else f"those are {', '.join(shipped)}"
    raise InputError(f"{path}: no such file, and no shipped config of that name; {hint}")


class Workload(Record):
    schema_version: Literal[1] = 1
    name: str = "unnamed"
    description: str = ""
    seed: int = 0
    """Every case derives from this one number. It never appears in a case id or a row."""
    request: RequestFields = {}
    """Request fields, on top of the defaults."""
    lanes: dict[Name, dict[str, Any]]
    """The settings of each lane, which that lane validates."""
    leave_out: dict[Name, list[str]] = {}
    """The ids of cases that each lane leaves out, such as those that a pilot used."""


def load_workload(path: Path) -> Workload:
    """Read a workload. One that gives no name has its file's."""
    workload = load(Workload, path)
    if "name" not in workload.model_fields_set:
        workload.name = path.stem
    return workload
