"""What the user typed after `compare`."""

from dataclasses import dataclass
from typing import Any

from pytest_shiftedx.records.study import Preference


@dataclass(frozen=True)
class StudySettings:
    named: list[str]
    """The deployments, as [LABEL=]WHAT."""
    listed: str | None
    """A file of further ones."""
    serve: str | None
    server_args: str
    workers: int
    prefer: Preference | None
    try_all: bool
    fit: int | None
    declare: list[str]
    model: str | None
    config: str | None
    variants: str | None
    output: str | None
    margin: str | None
    options: dict[str, Any]
    """The run options that every deployment gets."""
    command: str
