"""Joins a command's study with the one that its folder holds, and tells what makes two studies one."""

import re
from typing import Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import AGAINST_A_BASELINE, Deployment, Study
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.stored_baseline import StoredBaseline

# Options that a later command in the same folder may change.
_FREE = ("timeout", "api_key_env", "allow_unisolated", "limit", "tokenizer", "cases", "context")


def join(study: Study, folder: StudyFolder, stored: StoredBaseline | None) -> None:
    """Carry over what the folder's study has learnt, and refuse a change that would mix two studies."""
    earlier = folder.study()
    if earlier is None:
        taken = [folder.workload_file, folder.path / "summary.json", folder.path / "report.html"]
        taken += [folder.run_folder(each.label) for each in (study.baseline, *study.candidates)]
        if used := next((path for path in taken if path.exists()), None):
            raise InputError(f"{used}: is in the way; name another --output")
        return
    if not folder.has_answers(earlier.baseline.label):
        folder.workload_file.unlink(missing_ok=True)
        return  # nothing was answered, as when the first command had a mistake
    if stored and _run_id(folder.run(earlier.baseline.label)) != stored.run_id:
        raise InputError(f"{folder.path} has another run as its baseline; name another --output")
    if changed := _changes(_terms(earlier), _terms(study)):
        raise InputError(
            "\n  ".join([f"{folder.path} holds another comparison; name another --output", *changed])
        )
    study.mix, study.notes = earlier.mix, list(dict.fromkeys([*earlier.notes, *study.notes]))
    study.undrawn = earlier.undrawn
    known = {each.label: each for each in (earlier.baseline, *earlier.candidates, *earlier.earlier)}
    for each in (study.baseline, *study.candidates):
        old = known.pop(each.label, None)
        if old and _memory_terms(old) == _memory_terms(each):
            each.measured_bytes, each.estimated_bytes = old.measured_bytes, old.estimated_bytes
        if old and folder.has_answers(each.label):
            each.unchecked = each.can_answer
            if not folder.identity_file(each.label).exists():
                write_record(folder.identity_file(each.label), old)
    study.earlier = list(known.values())


def require_baselines_options(study: Study, stored: StoredBaseline, named: str) -> None:
    """A baseline that may be asked more must be asked as it was. So must a pack's candidates."""
    if not ((earlier := stored.study) and (study.baseline.can_answer or study.from_pack)):
        return
    if study.from_pack and "min_speedup" in study.options:
        raise InputError("--min-speedup: a pack holds no timings; name the baseline's model instead")
    if changed := _changes(_how_asked(earlier), _how_asked(study)):
        heading = f"{named}: was asked otherwise; name the baseline's model instead"
        raise InputError("\n  ".join([heading, *changed]))


def _memory_terms(deployment: Deployment) -> list[object]:
    files = [] if deployment.hub else [(each.size, each.modified_ns) for each in deployment.files]
    return [deployment.command, deployment.window, deployment.listed_bytes, deployment.inherited, files]


def _run_id(run: Run | None) -> str | None:
    return run.manifest.run_id if run and run.manifest else None


def source_of(deployment: Deployment) -> list[Any]:
    """What names a study's default folder. Another port, window, or number of threads or slots does not."""
    command = re.sub(r" (-np|--parallel|-c|--ctx-size|-t|--threads) \d+", "", deployment.command or "")
    for file in deployment.hub:  # nor does a later revision
        command = command.replace(file.revision, "")
    return [
        deployment.label,
        command,
        deployment.model,
        deployment.declared,
        [str(file.path) for file in deployment.files],
    ]


def fixed_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in _FREE}


def _terms(study: Study) -> dict[str, Any]:
    own = {"baseline": study.baseline.label, "workload": study.workload, "margin": study.margin}
    own["hash of the workload"] = study.config_sha256 and study.config_sha256[:12]
    return (
        own
        | _how_asked(study)
        | {key: study.options.get(key, "unset") for key in fixed_options(dict.fromkeys(AGAINST_A_BASELINE))}
    )


def _how_asked(study: Study) -> dict[str, Any]:
    """A default is the same whether or not it was typed."""
    settings = make_settings(study.options | {"baseline": "-"})
    options = settings.model_dump(include=set(fixed_options(study.options)), exclude_defaults=True)
    return {"own cases": "some" if "cases" in study.options else "none"} | options


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return [f"{key}: {before.get(key, 'unset')} against {after.get(key, 'unset')}" for key in changed]
