"""What tells one deployment from another without asking it: its address, its command and its files."""

import hashlib
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from pytest_shiftedx.endpoint.http.client import locate_api
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.records.study import Deployment, WeightsFile

# llama-server is a small program, and its build lies in these libraries.
_LIBRARIES = ("libllama*", "libggml*", "libmtmd*")
_BEFORE_AN_OUTPUT = re.compile(r"[0-9&]?>+|tee|-o|--?[\w-]*(log|pid|output)[\w-]*")


def programs_of(deployment: Deployment) -> list[WeightsFile]:
    """Return the files that the command names beside the weights, such as its program and a draft model."""
    paths = {path.absolute() for path in _named_files(deployment.command or "") if path.is_file()}
    return [WeightsFile.at(path) for path in sorted(paths - {file.path for file in deployment.files})]


def _named_files(command: str) -> Iterator[Path]:
    words = [part for word in shlex.split(command) for part in word.split("=", 1) if len(part) < 250]
    if program := words and shutil.which(words[0]):
        home = Path(program).resolve().parent
        yield Path(program)
        yield from (
            path for each in (home, home.parent / "lib") for name in _LIBRARIES for path in each.glob(name)
        )
    yield from (Path(word) for before, word in pairwise(words) if not _BEFORE_AN_OUTPUT.fullmatch(before))


def hash_of(file: WeightsFile, known: Iterable[WeightsFile]) -> str:
    """A file that has its size and its time of change is not read again."""
    same = (each.sha256 for each in known if each.model_copy(update={"sha256": None}) == file)
    if found := next(filter(None, same), None):
        return found
    with explained(file.path, "read"), file.path.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def differences(old: Deployment, new: Deployment) -> list[str]:
    """Both have their hashes. What the older did not record is not compared, nor a window that we grew."""
    has_grown = bool(old.window and new.window and old.window < new.window)
    before, after = _terms(old.resized(new.window) if has_grown else old), _terms(new)
    return [what for what, value in before.items() if what in after and after[what] != value]


def shows_its_build(deployment: Deployment) -> bool:
    """Whether its files say all there is to know. Any other command may start any program."""
    return deployment.programs is not None and str(deployment.command).startswith("llama-server ")


def _terms(deployment: Deployment) -> dict[str, Any]:
    command = deployment.command or ""
    for file in deployment.files:
        command = command.replace(shlex.quote(str(file.path)), "")
    # More workers, each with the same window, are no other deployment.
    command = re.sub(r" -c (\d+)", lambda window: f" -c {int(window[1]) // deployment.slots}", command)
    terms: dict[str, Any] = {
        "its URL": deployment.url and locate_api(deployment.url),
        "its model": deployment.model,
        "its weights": [file.sha256 for file in deployment.files],
        "its command": re.sub(r" -np \d+", "", command),
        "its window": deployment.ollama_tag and deployment.window,
        "its variant": deployment.variant,
    }
    if deployment.programs is not None:
        terms["its server's files"] = sorted(str(file.sha256) for file in deployment.programs)
        terms["the settings that it inherits"] = deployment.inherited
    return terms
