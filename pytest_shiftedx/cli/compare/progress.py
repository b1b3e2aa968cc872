"""Runs the plugin for `compare` with pytest's output in a log, and shows how the study is going."""

import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pytest_shiftedx.cli.front import run_plugin
from pytest_shiftedx.hookspecs import hookimpl
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.run.progress import INTERVAL_S, duration
from pytest_shiftedx.study.serving import SessionResult
from pytest_shiftedx.text import printable

INTERRUPTED = 2


class TerminalFront:
    """On a terminal, progress is one line that changes. Elsewhere it is a line now and then."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._console = Console(file=sys.stderr, markup=False, highlight=False, soft_wrap=True)
        self.display = Progress(
            TimeElapsedColumn(),
            BarColumn(12),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self.display.add_task("", total=None)
        self.has_asked = self._is_interrupted = False
        self._heading = ""
        self._config: Any = None
        self._findings: list[str] = []
        self._rows = 0
        self._started = self._shown = self._printed = time.monotonic()

    def interrupt(self, *_: object) -> NoReturn:
        """Handle a signal. It is remembered, since a run that is already stopping swallows it."""
        self._is_interrupted = True
        raise KeyboardInterrupt

    def say(self, label: str, doing: str) -> None:
        self._heading = printable(f"{label}: {doing}")
        self.display.update(self._task, description=self._heading, completed=0, total=1)
        if not self._console.is_terminal:
            self._console.print(self._heading)

    def run(self, options: Mapping[str, Any], log: Path) -> SessionResult:
        self._findings, self._rows, self.has_asked = [], 0, True
        self._started = self._printed = time.monotonic()
        workers = [f"--numprocesses={self._workers}"] * (self._workers > 1)
        with explained(log, "written"):
            log.parent.mkdir(parents=True, exist_ok=True)
            file = log.open("a+", encoding="utf-8", errors="backslashreplace")
        with file:
            start = file.tell()
            with redirect_stdout(file), redirect_stderr(file):
                status = run_plugin(options, ["--quiet", "--capture=no", "--color=no", *workers], [self])
            file.seek(start)
            _, is_usage, complaint = file.read().partition("ERROR: ")
        if status == INTERRUPTED or self._is_interrupted:
            raise KeyboardInterrupt
        return SessionResult(
            status, "\n".join(self._findings) or (complaint.strip() if is_usage else f"see {log}")
        )

    @hookimpl
    def pytest_configure(self, config: Any) -> None:
        self._config = config

    @hookimpl
    def pytest_runtest_logreport(self, report: Any) -> None:
        if (
            report.failed
            and report.nodeid.startswith("cases::")
            and not report.nodeid.startswith("cases::gate")
        ):
            self._findings.append(report.longreprtext)

    @hookimpl
    def pytest_shiftedx_row(self, row: Row) -> None:
        self._rows += 1
        now = time.monotonic()
        if now - self._shown < 1:
            return
        self._shown = now
        controller = self._config.pluginmanager.get_plugin("shiftedx-controller")
        pace, left = (now - self._started) / self._rows, controller.cases_left
        line = f"{self._heading}, {self._rows:,} done, about {duration(pace * left)} left of this block"
        if (test := controller.run.evidence()) and test.ci:
            # The baseline has to answer whatever lies beyond this block too.
            needed = min(test.pairs_left or 0, test.available - test.drawn)
            rest = f", about {duration(pace * (needed + max(needed - left, 0)))} left" if needed else ""
            found = f"{n.points(test.delta)} points ({n.span(test.ci, n.points)}) over {test.pairs:,} pairs"
            line = f"{self._heading}, {found}{rest}"
        self.display.update(self._task, description=line, completed=self._rows, total=self._rows + left)
        if not self._console.is_terminal and now - self._printed > INTERVAL_S:
            self._printed = now
            self._console.print(line)
