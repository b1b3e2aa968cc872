"""A baseline that has answered already: a run's folder, a study's folder or a pack."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import from_home, load
from pytest_shiftedx.records.pack import PACK_SUFFIX, load_pack
from pytest_shiftedx.records.runs import Run, load_run
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.study import Deployment, Study, WeightsFile
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.study import packs
from pytest_shiftedx.study.deployments import as_label
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.hub import Hub, hub_name
from pytest_shiftedx.study.identity import hash_of

# llama-server rounds its window up to this.
WINDOW_STEP = 256


@dataclass(frozen=True)
class StoredBaseline:
    run: Run
    deployment: Deployment
    """It is served again only if it must be."""
    answered_by: Deployment
    study: Study | None = None
    """The one that it answered in, with that study's workload."""
    workload: Workload | None = None
    setup: Setup = field(default_factory=Setup)

    @property
    def run_id(self) -> str:
        return self.run.rows[0].run_id

    def options(self) -> dict[str, str | list[str] | bool]:
        """Return how it was asked. That a study left conversations out is no reason to do so again."""
        if self.study:
            return {
                key: value for key, value in self.study.options.items() if (key, value) != ("context", "0")
            }
        return (
            {"limit": str(self.run.manifest.limit)} if self.run.manifest and self.run.manifest.limit else {}
        )

    def window_needed(self, context: int | None) -> int:
        """Return the window in which a candidate has room for this one's answers, up to that depth."""
        rows = (row for row in self.run.rows if context is None or row.metadata.get("depth", 0) <= context)
        lengths = (
            (row.telemetry.prompt_tokens or 0) + 2 * (row.telemetry.completion_tokens or 0) for row in rows
        )
        needed = (math.ceil(max(lengths, default=0) / WINDOW_STEP) + 1) * WINDOW_STEP
        return min(needed, (self.run.manifest and self.run.manifest.server.context_window) or needed)


def read_stored(text: str, hub: Hub) -> StoredBaseline | None:
    """Read [LABEL=]WHAT, if it is stored answers."""
    label, _, what = ("", "", text) if from_home(text).exists() or "=" not in text else text.partition("=")
    path, label = from_home(what).absolute(), label and as_label(label)
    if not path.exists() and (name := hub_name(what)) and name.is_pack:
        path = hub.pack(name)
    if path.suffix.lower() == PACK_SUFFIX:
        run, study = packs.unpack(pack := load_pack(path), path)
        named = study.baseline.model_copy(update={"label": label or study.baseline.label})
        return StoredBaseline(run, named, study.baseline, study, pack.workload, pack.setup)
    if what and (whole := StudyFolder(path).study()):
        path = StudyFolder(path).run_folder(whole.baseline.label)
    return _from_folder(path, label, text) if what and (path / "manifest.json").is_file() else None


def _from_folder(path: Path, label: str, text: str) -> StoredBaseline:
    run, folder = load_run(path), StudyFolder(path.parent)
    manifest, study = run.manifest, folder.study()
    assert manifest
    if manifest.diagnostic or manifest.source != "pytest" or len(manifest.variants.variants) > 1:
        raise InputError(f"{text}: a rerun, an import or a run of several variants cannot be the baseline")
    everyone = [study.baseline, *study.candidates, *study.earlier] if study else []
    known = next((each for each in everyone if each.label == manifest.label), None)
    old = known or Deployment(label=as_label(manifest.label), declared=manifest.declared)
    now = as_served_now(old).model_copy(update={"label": label or old.label})
    answered_by = folder.answered_by(manifest.label) or old
    if not known:
        return StoredBaseline(run, now, answered_by)
    return StoredBaseline(
        run, now, answered_by, study, load(Workload, folder.workload_file), folder.setup(old.label)
    )


def as_served_now(old: Deployment) -> Deployment:
    """Return a deployment of an earlier command, yet to be checked. Without its files it cannot answer."""
    is_there = all(
        each.path.is_file() and hash_of(WeightsFile.at(each.path), [each]) == each.sha256
        for each in old.files
    )
    update = {
        "failure": None,
        "refusal": None,
        "programs": None,
        "command": old.command if is_there else None,
    }
    return old.model_copy(update=update | {"unchecked": old.can_answer and is_there})
