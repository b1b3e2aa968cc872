"""What a `compare` folder holds beside its runs: the deployments, and what was settled about the cases."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeInt

from pytest_shiftedx.records.base import Name, Record, Timestamp
from pytest_shiftedx.records.conversation import SHALLOWEST, depths_up_to
from pytest_shiftedx.records.decision import MixPart
from pytest_shiftedx.records.manifest import Declaration
from pytest_shiftedx.records.secrets import Command
from pytest_shiftedx.records.variants import VariantSet

STUDY_FILE = "compare.json"
# The options that judge a candidate, and change nothing in how a deployment is asked.
AGAINST_A_BASELINE = ("min_speedup", "max_drift", "min_accuracy", "context")
Preference = Literal["size", "speed", "order"]


class WeightsFile(Record):
    path: Path
    size: int
    modified_ns: int
    sha256: str | None = None
    """Null until the deployment is first served."""

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path=path, size=path.stat().st_size, modified_ns=path.stat().st_mtime_ns)


class Deployment(Record):
    """One deployment of a study: how to reach it, and what is known of it."""

    label: Name
    url: str | None = None
    command: Command | None = None
    """Starts its server, with {port} still to be filled in."""
    may_split: bool = False
    """Whether we chose the command's slots, and so may divide its window among more of them."""
    model: str | None = None
    """The id to ask for, where the server lists several."""
    variant: VariantSet | None = None
    """Its one variant, if it is a variant of a server."""
    declared: dict[Declaration, str] = {}
    files: list[WeightsFile] = []
    inherited: dict[str, str] = {}
    """The settings that its server takes from the environment and from files."""
    programs: list[WeightsFile] | None = None
    """The other files that its command reads. Null until it is first served."""
    unchecked: bool = False
    """Whether it has stored answers that this command has yet to find to be its own."""
    failure: str | None = None
    """Why it would not start or answer, the last time that it was tried."""
    refusal: str | None = None
    """Why the protocol let no run of it start."""

    @property
    def size_bytes(self) -> int | None:
        return sum(file.size for file in self.files) or None

    def is_copy_of(self, other: "Deployment") -> bool:
        """Whether the two differ only in where their files lie."""
        terms = [
            (
                [file.sha256 for file in each.files],
                str(each.command).replace(str(each.files[0].path), ""),
                each.variant,
                each.declared,
            )
            for each in (self, other)
            if each.files and each.files[0].sha256
        ]
        return len(terms) == 2 and terms[0] == terms[1]

    @property
    def fault(self) -> str | None:
        return self.refusal or self.failure

    @property
    def can_answer(self) -> bool:
        """False for a stored run that stands in as a baseline."""
        return bool(self.url or self.command)


class Study(Record):
    schema_version: Literal[1] = 1
    baseline: Deployment
    candidates: list[Deployment]
    """The most wanted first."""
    earlier: list[Deployment] = []
    """Candidates of earlier commands in this folder. They still count towards the 5%."""
    baseline_is_stored: bool = False
    """Whether the baseline was named as a folder. Its answers then stand, whatever is served today."""
    margin: float
    prefer: Preference = "order"
    try_all: bool = False
    workload: str = ""
    """The name of the workload that the test draws from, or "none"."""
    config_sha256: str | None = None
    """Of that workload as it was read, unless the cases came with an ordinary run."""
    options: dict[str, str | list[str] | bool] = {}
    """The run options that every deployment gets, as on a command line."""
    mix: list[MixPart] = []
    undrawn: NonNegativeInt = 0
    """How many more cases of each family the pool can add to the folder's workload."""
    context: NonNegativeInt | None = 0
    """The deepest conversation that is tested. It is 0 if none is, and null until it is chosen."""
    command: Command = ""
    """The command line that goes on."""
    started_at: Timestamp | None = None
    """When the last command began."""
    notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @property
    def needed_context(self) -> int | None:
        """What the user gave as --context."""
        return int(str(self.options["context"])) if self.options.get("context") else None

    @property
    def caches_differ(self) -> bool:
        return len({each.declared.get("kv_cache") for each in (self.baseline, *self.candidates)} - {None}) > 1

    @property
    def shares(self) -> int:
        return len(self.candidates) + len(self.earlier)

    @property
    def open_limits(self) -> dict[str, Any]:
        """The limits that may change from one command to the next."""
        # Until the depths are chosen, one stands for them all, so that no candidate is cleared without.
        context = SHALLOWEST * self.baseline.can_answer if self.context is None else self.context
        return {
            "candidates": self.shares,
            "context": self.needed_context,
            "depths": depths_up_to(context),
            "repeats": self.baseline.can_answer,
        }
