"""What a `compare` folder holds beside its runs: the deployments, and what was settled about the cases."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from pytest_shiftedx.records.base import Name, Record, Timestamp
from pytest_shiftedx.records.conversation import REQUESTS_AT_ONCE, SHALLOWEST, depths_up_to
from pytest_shiftedx.records.decision import MixPart
from pytest_shiftedx.records.manifest import Declaration
from pytest_shiftedx.records.secrets import Command
from pytest_shiftedx.records.variants import VariantSet

STUDY_FILE, DEPLOYMENT_FILE = "compare.json", "deployment.json"
# The options that judge a candidate, and change nothing in how a deployment is asked.
AGAINST_A_BASELINE = ("min_speedup", "max_drift", "min_accuracy", "context")
Preference = Literal["size", "speed", "order", "largest"]
Hexadecimal = Annotated[str, Field(pattern="^[0-9a-f]{7,64}$")]
# A model's architecture, blocks and width, which all its quants share whatever they are called.
Shape = tuple[str | int | None, ...]


class HubFile(Record):
    """One file of a repository on the Hugging Face hub, at one revision."""

    repo: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    revision: Hexadecimal
    name: str
    size: NonNegativeInt
    blob: Hexadecimal | None = None
    """Its name in the cache, which is its SHA-256 unless it is small."""

    @field_validator("name")
    @classmethod
    def _stays_in_the_cache(cls, name: str) -> str:
        if {"", ".."} & set(name.split("/")) or not name.isprintable():
            raise ValueError("is no path within a repository")
        return name

    @property
    def sha256(self) -> str | None:
        return self.blob if len(self.blob or "") == 64 else None

    def __str__(self) -> str:
        return f"{self.repo}/{self.name}"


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
    hub: list[HubFile] = []
    """Where its files come from. Until it is first served, `files` is then empty."""
    ollama_tag: str | None = None
    """The tag that `model` is a second name for."""
    listed_bytes: int | None = None
    """The size of that tag."""
    shape: Shape = ()
    window: PositiveInt | None = None
    """Each worker's context window, if we chose it."""
    estimated_bytes: int | None = None
    """The memory that llama.cpp expects it to take."""
    measured_bytes: int | None = None
    """The most memory that its server was seen to take."""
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
        return sum(file.size for file in self.files or self.hub) or self.listed_bytes

    @property
    def memory_bytes(self) -> int | None:
        return self.measured_bytes or self.estimated_bytes

    @property
    def slots(self) -> int:
        """How many requests its command serves at once, each with a window of its own."""
        return max(int(found[1]), 1) if (found := re.search(r" -np (\d+)", self.command or "")) else 1

    def resized(self, window: int | None, workers: int | None = None) -> "Deployment":
        """Return it with another window and number of slots, each if we chose the one in its command."""
        window = (self.window and window) or self.window
        slots = (self.may_split and workers) or self.slots
        if not self.command or (window, slots) == (self.window, self.slots):
            return self
        growth = (window or 1) / (self.window or 1) * slots / self.slots
        command = re.sub(
            r" -c (\d+)", lambda found: f" -c {round(int(found[1]) * growth)}", self._with_slots(slots)
        )
        return self.model_copy(
            update={"command": command, "window": window, "measured_bytes": None, "estimated_bytes": None}
        )

    def command_for(self, at_once: bool) -> str | None:
        """For requests at once, a window is split among more slots, which takes no more memory."""
        if self.command and at_once and self.may_split:
            return self._with_slots(max(self.slots, REQUESTS_AT_ONCE))
        return self.command

    def _with_slots(self, slots: int) -> str:
        return f" -np {slots} ".join(str(self.command).rsplit(f" -np {self.slots} ", 1))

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
    workers: PositiveInt = 1
    fit: PositiveInt | None = None
    """The bytes of memory that a candidate may take."""
    pinned: list[HubFile] = []
    """The files of the repositories that were named. Later commands keep to their revisions."""
    why_baseline: str | None = None
    """How the baseline was chosen, where only a repository was named."""
    from_pack: bool = False
    """Whether the baseline's answers came in a pack."""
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
    stored_depths: list[PositiveInt] = []
    """The depths of a pack's conversations."""
    command: Command = ""
    """The command line that goes on."""
    started_at: Timestamp | None = None
    """When the last command began."""
    notes: list[str] = []

    def note(self, text: str) -> None:
        """A note about one deployment begins with its label."""
        if text not in self.notes:
            self.notes.append(text)

    @property
    def current_notes(self) -> list[str]:
        """The notes, less those about candidates that this command does not name. Like ones are joined."""
        absent = {each.label for each in self.earlier}
        present = {each.label for each in (self.baseline, *self.candidates)}
        about: dict[str, list[str]] = {}
        for note in self.notes:
            label, _, said = note.partition(" ")
            if label in present:
                about.setdefault(said, []).append(label)
            elif label not in absent:
                about[note] = []
        return [
            f"{'Each of ' * (len(labels) > 1)}{', '.join(labels)} {said}".lstrip()
            for said, labels in about.items()
        ]

    @property
    def needed_context(self) -> int | None:
        """What the user gave as --context."""
        return int(str(self.options["context"])) if self.options.get("context") else None

    @property
    def caches_differ(self) -> bool:
        return len({each.declared.get("kv_cache") for each in (self.baseline, *self.candidates)} - {None}) > 1

    @property
    def shares(self) -> int:
        tried = (
            each.measured_bytes or each.unchecked or not self.is_too_large(each)
            for each in (*self.candidates, *self.earlier)
        )
        return max(sum(map(bool, tried)), 1)

    def is_too_large(self, deployment: Deployment) -> bool:
        return bool(self.fit and (deployment.memory_bytes or 0) > self.fit)

    @property
    def open_limits(self) -> dict[str, Any]:
        """The limits that may change from one command to the next."""
        # Until the depths are chosen, one stands for them all, so that no candidate is cleared without.
        context = SHALLOWEST * self.baseline.can_answer if self.context is None else self.context
        return {
            "candidates": self.shares,
            "context": self.needed_context,
            "depths": [each for each in self.stored_depths or depths_up_to(context) if each <= context],
            "repeats": self.baseline.can_answer,
        }
