"""Chooses a study's baseline and its candidates from the deployments that were named, and orders them."""

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import from_home, load
from pytest_shiftedx.records.study import Deployment, Preference
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.records.workload import find_config
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.study import memory
from pytest_shiftedx.study.deployments import (
    UNQUANTISED,
    DeploymentReader,
    as_started_today,
    as_variants,
    distinct,
)
from pytest_shiftedx.study.folder import OWN_FILES
from pytest_shiftedx.study.settings import StudySettings
from pytest_shiftedx.study.stored_baseline import StoredBaseline


class Choice:
    """The baseline, and the candidates with the most wanted first."""

    def __init__(
        self, settings: StudySettings, reader: DeploymentReader, stored: StoredBaseline | None
    ) -> None:
        self._settings = settings
        self.why_baseline: str | None = None
        self.min_speedup: float | None = None
        self.baseline, *candidates = self._deployments(reader, stored)
        reader.align_names(self.baseline, candidates)
        self.prefer, self.candidates = self._in_order(candidates)

    def _deployments(self, reader: DeploymentReader, stored: StoredBaseline | None) -> list[Deployment]:
        settings = self._settings
        entries = reader.listed(from_home(settings.listed)) if settings.listed else []
        listed, found = {each.label: each for each in entries}, list[Deployment]()
        for text in settings.named:
            if stored and not found:
                first = as_started_today(stored.deployment, reader.key)
                found.append(first.resized(max(reader.window, first.window or 0), settings.workers))
            else:
                found += (
                    [listed[text]] if text in listed else self._chosen(reader.typed(text), is_first=not found)
                )
        found += [] if listed.keys() & settings.named[1:] else listed.values()
        if settings.variants:
            if len(found) != 1:
                raise InputError("--variants compares the variants of one server: name that one alone")
            variants = load(VariantSet, find_config(settings.variants))
            found = as_variants(found[0], variants)
            self.min_speedup = variants.min_speedup
        if len(found := distinct(found)) < 2:
            raise InputError("name the baseline and then at least one candidate that differs from it")
        if taken := next((each for each in found if each.label.lower() in OWN_FILES), None):
            raise InputError(f"the label {taken.label} names one of the study's own files; choose another")
        if not (stored or found[0].shape) and str(found[0].command).startswith("llama-server "):
            file = found[0].files[0].path if found[0].files else found[0].hub[0]
            raise InputError(f"{file}: is not a GGUF file, or its header is damaged")
        if settings.fit and (
            url := next((each for each in found[1:] if each.url and not each.ollama_tag), None)
        ):
            raise InputError(
                f"--fit: {url.label} is a URL, whose memory cannot be measured; name its file or its tag"
            )
        return found

    def _chosen(self, models: list[Deployment], is_first: bool) -> list[Deployment]:
        """Of a whole repository, return the quants. If it is named first, a baseline comes before them."""
        if len(models) < 2 or not models[0].hub:
            return models
        if is_first:
            room, repo = memory.of_this_machine(), models[0].hub[0].repo
            # Weights that are larger than the memory need no estimate.
            small = (each for each in models if (each.size_bytes or 0) < room)
            if not (first := next((each for each in small if (memory.estimate(each) or 0) <= room), None)):
                raise InputError(
                    f"{repo}: none of its files fits the {n.size(room)} that this machine has for a model"
                )
            models = models[models.index(first) :]
            self.why_baseline = (
                f"The baseline {first.label} is the most precise file of {repo} that fits this machine."
            )
        return [
            each
            for each in models
            if each.declared.get("quant") not in UNQUANTISED or (is_first and each is models[0])
        ]

    def _in_order(self, candidates: list[Deployment]) -> tuple[Preference, list[Deployment]]:
        unknown = next((each for each in candidates if not each.size_bytes), None)
        prefer = self._settings.prefer or (
            "order" if unknown else "largest" if self._settings.fit else "size"
        )
        if prefer not in ("size", "largest"):
            return prefer, candidates
        if unknown:
            raise InputError(
                f"--prefer {prefer}: the size of {unknown.label} is not known; prefer order or speed"
            )
        return prefer, sorted(candidates, key=lambda each: each.size_bytes or 0, reverse=prefer == "largest")
