"""Prints a command's summary, and keeps its files off those that cannot be made again."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import refuse_overwrite
from pytest_shiftedx.records.summary import Summary

_RUN_FILES = (".jsonl", "manifest.json", "manifest.public.json", "stored-workload.json")


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Every ledger and manifest counts as an input, read or not. None is an option that was not given."""
    files = list(filter(None, outputs))
    refuse_overwrite(files, map(Path, filter(None, inputs)))
    for path in files:
        if path.is_dir():
            raise InputError(f"{path}: is a folder; name a file")
        if path.resolve().name.lower().endswith(_RUN_FILES):
            raise InputError(f"{path}: is named like a run's ledger or manifest; name another file")


def print_summary(summary: Summary) -> None:
    from pytest_shiftedx.report.terminal import render_terminal

    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(render_terminal(summary, width=shutil.get_terminal_size((120, 24)).columns, colour=colour).rstrip())
