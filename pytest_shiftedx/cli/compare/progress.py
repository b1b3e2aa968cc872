"""Asks a study's cases through the plugin, and shows how the study is going."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pytest_shiftedx.plugin.jobs import ask_cases
from pytest_shiftedx.plugin.recorder import Recorder
from pytest_shiftedx.records.conversation import FIRST_DRAWS
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.run.progress import INTERVAL_S, duration, time_ratio
from pytest_shiftedx.run.session import Session
from pytest_shiftedx.text import printable

# The end of a budget is kept for stopping the server and writing the results.
RESERVE_S, RESERVE_SHARE = 10, 0.25


class TerminalFront:
    """On a terminal, progress is one line that changes. Elsewhere it is a line now and then."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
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
        self.is_interrupted = False
        """Whether Ctrl-C or the end of the budget has come."""
        self.is_out_of_time = False
        self._heading = ""
        self._shown = self._printed = time.monotonic()

    def interrupt(self, *_: object) -> NoReturn:
        """Handle a signal. It is remembered, since a run that is already stopping swallows it."""
        self.is_interrupted = True
        raise KeyboardInterrupt

    def say(self, label: str, doing: str) -> None:
        self._heading = printable(f"{label}: {doing}")
        self.display.update(self._task, description=self._heading, completed=0, total=1)
        if not self._console.is_terminal:
            self._console.print(self._heading)

    def advance(self, done: int, total: int) -> None:
        self._update(f"{self._heading}, {n.size(done)} of {n.size(total)}", done, total)

    def ask(self, session: Session, log: Path) -> None:
        self._printed = time.monotonic()
        ask_cases(session, log, self._show)
        if self.is_interrupted:
            raise KeyboardInterrupt

    def _show(self, recorder: Recorder) -> None:
        now = time.monotonic()
        if now - self._shown < 1 or not (recorder.progress and recorder.progress.cases_done):
            return
        self._shown = now
        done, left = recorder.progress.cases_done, recorder.progress.cases_left
        pace, rest = recorder.progress.pace(now), duration(recorder.progress.seconds_left(now))
        line = f"{self._heading}, {done:,} done" + (f", about {rest} left of this block" if left else "")
        is_deep = any(
            lane.lane.by_depth and recorder.plan.to_ask(lane) for lane in recorder.plan.lanes.values()
        )
        test = None if is_deep else recorder.evidence()
        if test and not test.ci:  # it may stop long before the end of its block
            line = f"{self._heading}, {done:,} done"
        elif test and test.ci:
            # The first few pairs say too little of how many will be needed.
            needed = test.pairs_left or 0 if test.pairs >= FIRST_DRAWS else 0
            # The baseline has to answer whatever lies beyond this block too, at its own pace.
            assert recorder.run and recorder.run.baseline
            beyond = max(needed - left, 0) * time_ratio(recorder.run.baseline.rows, recorder.run.writer.rows)
            rest = f", about {duration(pace * (needed + beyond))} left" if needed else ""
            found = f"{n.span(test.ci, n.points)} points over {test.pairs:,} pairs"
            line = f"{self._heading}, {found}{rest}"
        self._update(line, done, done + left)

    def _update(self, line: str, done: int, total: int) -> None:
        self.display.update(self._task, description=line, completed=done, total=total)
        if not self._console.is_terminal and time.monotonic() - self._printed > INTERVAL_S:
            self._printed = time.monotonic()
            self._console.print(line)


@contextmanager
def within(started: float, budget: float | None, front: TerminalFront) -> Iterator[None]:
    """Show progress, and end the block at Ctrl-C or when the budget is spent, even within a request."""
    deadline = budget and started + budget - min(RESERVE_S, RESERVE_SHARE * budget)
    try:
        with front.display, ExitStack() as undo:
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, front.interrupt))
            if deadline:
                undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, front.interrupt))
                undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001))
            yield
    except (KeyboardInterrupt, Exception) as error:
        # A library may wrap an interruption in an error of its own.
        if not (front.is_interrupted or isinstance(error, KeyboardInterrupt)):
            raise
        front.is_interrupted, front.is_out_of_time = True, bool(deadline and time.monotonic() >= deadline)
    else:
        front.is_interrupted = False
