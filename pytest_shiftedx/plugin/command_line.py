"""Reads pytest's command line and ini file: the options, and the paths and node ids that were typed.

With an endpoint, `cases` always means the benchmark. --deselect applies to its cases, and --ignore does not.
After a gated run --lf runs everything, since misses are xfail.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_shiftedx.errors import DiskFull, InputError
from pytest_shiftedx.options import OPTIONS, SERVER_OPTIONS, Option
from pytest_shiftedx.records.files import from_home
from pytest_shiftedx.run.settings import Settings, make_settings
from pytest_shiftedx.text import printable_lines

ROOT = "cases"


@dataclass(frozen=True)
class Arguments:
    """The paths and node ids that the user typed."""

    selectors: list[str]
    other_paths: list[str]

    @property
    def want_lanes(self) -> bool:
        return bool(self.selectors) or not self.other_paths

    @property
    def pick_by_id(self) -> bool:
        picked = (
            selector for selector in self.selectors if "[" in selector or selector.startswith(f"{ROOT}::")
        )
        return any(picked) or any("::" in path for path in self.other_paths)

    @property
    def chosen_lanes(self) -> list[str] | None:
        """The lanes whose files were named, if nothing else was."""
        named = [re.fullmatch(rf"{ROOT}/test_([^/:]+)\.py", selector) for selector in self.selectors]
        lanes = [found[1] for found in named if found]
        return lanes if lanes and len(lanes) == len(named) and not self.other_paths else None


def take_arguments(config: pytest.Config) -> Arguments:
    """Leave pytest only the user's own paths. Those from the host's testpaths or addopts are dropped."""
    typed = {str(argument) for argument in config.invocation_params.args}
    inherited = {*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))} - typed
    given = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
    found = {path: _as_selector(path, config) for path in given if path not in inherited}
    config.args = [path for path, selector in found.items() if not selector]
    return Arguments([selector for selector in found.values() if selector], config.args)


def _as_selector(argument: str, config: pytest.Config) -> str | None:
    path, colons, rest = argument.partition("::")
    # From a subfolder, pytest prints the ids as ../cases/...
    for spelling in (path, os.path.relpath(config.invocation_params.dir / path, config.rootpath)):
        parts = Path(spelling).parts
        if parts[:1] == (ROOT,):
            return "/".join(parts) + colons + rest
    return None


def read_settings(config: pytest.Config) -> Settings:
    """A typed option outranks its ini key, and a typed server outranks all three server keys."""
    values = {option.key: config.getoption(option.ini_key) for option in OPTIONS}
    typed_server = any(values[option.key] for option in SERVER_OPTIONS)
    for option in OPTIONS:
        if values[option.key] in (None, False) and not (typed_server and option in SERVER_OPTIONS):
            values[option.key] = _from_ini(config, option) or None
    return make_settings(values)


def _from_ini(config: pytest.Config, option: Option) -> Any:
    try:
        value = config.getini(option.ini_key)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option.ini_key}: {error}") from None
    if isinstance(value, list) and option.kind != "list":
        raise InputError(f"{config.inipath}: {option.ini_key} takes one value, not a list")
    if value and option.kind == "path" and config.inipath:
        beside = config.inipath.parent / from_home(value)
        # Anything else may be the name of a shipped config or a hub model.
        return str(beside) if option.name == "output" or beside.exists() else value
    return value


@contextmanager
def usage_errors(where: str = "") -> Iterator[None]:
    """End pytest with a message and status 4, and no traceback, if the user's input is at fault."""
    try:
        yield
    except DiskFull:
        raise
    # Merely asking whether a path exists can fail, as in a folder that may not be entered.
    except (InputError, OSError) as error:
        raise pytest.UsageError(printable_lines(f"{where}{error}")) from None
