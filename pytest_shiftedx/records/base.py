"""What every record shares: strict validation, timestamps, content hashes and grouping."""

import hashlib
import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer

Item = TypeVar("Item")
Key = TypeVar("Key")
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


class Record(BaseModel):
    """A misspelt key is an error. Validators are built at first use, to keep start-up short."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class OpenRecord(Record):
    """A record that others write too, whose unknown keys are passed over."""

    model_config = ConfigDict(extra="ignore")


def _in_utc(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _plausible(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9000:
        raise ValueError(f"the year {moment.year} cannot be right")
    return moment


Timestamp = Annotated[
    AwareDatetime, AfterValidator(_plausible), PlainSerializer(_in_utc, return_type=str, when_used="json")
]
Share = Annotated[float, Field(ge=0, le=1)]
# Lane and variant names go into file names and node ids.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*$", max_length=64)]


def now() -> datetime:
    """Return the time to the millisecond, as files hold it."""
    moment = datetime.now(UTC)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


def fingerprint(value: Any) -> str:
    """Return the SHA-256 of a JSON value, written with sorted keys, no spaces and ASCII escapes."""
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
