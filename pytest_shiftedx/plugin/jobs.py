"""Asks the cases of one step of a study, as a pytest run that neither opens nor finishes anything."""

import os
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from pytest_shiftedx import plugin
from pytest_shiftedx.hooks import register_extensions
from pytest_shiftedx.plugin.activation import register
from pytest_shiftedx.plugin.command_line import Arguments
from pytest_shiftedx.plugin.recorder import Recorder
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.run.session import Session

# Parts of pytest that would cost time at each step, and that no case of a study uses.
_NEEDLESS = """
    doctest faulthandler junitxml legacypath logging pastebin recwarn setuponly setupplan stepwise subtests
    threadexception unittest unraisableexception warnings
"""


def isolated_arguments() -> list[str]:
    """Return the arguments that shut out the pytest settings of the folder that we happen to be in."""
    shut_out = [
        f"--config-file={os.devnull}",
        f"--rootdir={Path.cwd()}",
        "--noconftest",
        "-pno:cacheprovider",
    ]
    # The command has already imported httpcore, and with it anyio, which has a pytest plugin.
    return [*shut_out, "-Wignore::pytest.PytestAssertRewriteWarning"]


class _Job:
    def __init__(self, recorder: Recorder, on_row: Callable[[Recorder], None]) -> None:
        self._recorder, self._on_row = recorder, on_row

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        register_extensions(config.pluginmanager)
        config.args = []
        register(config, self._recorder)

    def pytest_shiftedx_row(self) -> None:
        self._on_row(self._recorder)


def ask_cases(session: Session, log: Path, on_row: Callable[[Recorder], None]) -> None:
    """Ask the cases of an open session. pytest's output goes to `log`, for people to read."""
    workers = session.invocation.workers if session.invocation.workers > 1 else 0
    recorder = Recorder(session.plan, Arguments([], []), workers, session)
    arguments = [*isolated_arguments(), "--quiet", "--capture=no", "--color=no", "--disable-plugin-autoload"]
    arguments += [f"-pno:{name}" for name in _NEEDLESS.split()]
    arguments += ["-pxdist.plugin", f"-p{plugin.__name__}", f"-n{workers}"] if workers else []
    with explained(log, "written"):
        file = log.open("a", encoding="utf-8", errors="backslashreplace")
    with file, redirect_stdout(file), redirect_stderr(file):
        status = pytest.main(arguments, [*([] if workers else [plugin]), _Job(recorder, on_row)])
    if recorder.write_error:
        raise recorder.write_error
    if status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
