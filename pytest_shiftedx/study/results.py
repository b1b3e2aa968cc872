"""Summarises stored runs from Python, as `shiftedx-bench summarize` does."""

import os
from collections.abc import Iterable
from pathlib import Path

from pytest_shiftedx.analysis import summary
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.runs import Run, load_runs
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.run.regrade import with_one_grader
from pytest_shiftedx.study.folder import StudyFolder

Source = Run | str | os.PathLike[str]


def summarize(*runs: Source | Iterable[Source], baseline: str | None = None) -> Summary:
    """Score runs, given as paths or as `load_run` returns them, and compare them with a baseline.

    `baseline` is a label, a variant or a run id. It defaults to the run that the others were made against.
    """
    given = [each for run in runs for each in ([run] if isinstance(run, Run | str | os.PathLike) else run)]
    paths = [Path(each) for each in given if not isinstance(each, Run)]
    hooks = standalone_hooks()
    if len(given) == len(paths) == 1 and not baseline and (study := StudyFolder(paths[0]).study()):
        return StudyFolder(paths[0]).summary(study, hooks)[0]
    loaded = [*(each for each in given if isinstance(each, Run)), *(load_runs(paths) if paths else [])]
    return summary.summarize(with_one_grader(loaded, hooks), hooks=hooks, baseline=baseline)
