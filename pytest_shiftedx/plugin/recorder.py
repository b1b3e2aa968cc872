"""The one process that writes a run's rows: it takes each from its test report, and stops the run in time."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.plugin.collection import CASE
from pytest_shiftedx.plugin.command_line import Arguments
from pytest_shiftedx.plugin.runner import CaseRunner, needs_tokenizer
from pytest_shiftedx.records.decision import SequentialResult
from pytest_shiftedx.run.messages import REPORT_ATTRIBUTE, Assignment, CaseMessage, Selection
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.prefill import tokens_to_read
from pytest_shiftedx.run.progress import Progress
from pytest_shiftedx.run.session import Session
from pytest_shiftedx.text import printable_lines

if TYPE_CHECKING:
    from pytest_shiftedx.study.watch import Watch


class Recorder:
    """Records into a session that is open already. `Controller` opens and finishes one too."""

    def __init__(self, plan: Plan, arguments: Arguments, workers: int, run: Session | None = None) -> None:
        """`workers` is 0 if the cases run in this process."""
        self.plan, self.arguments, self.workers, self.run = plan, arguments, workers, run
        self.on_unreachable: Callable[[pytest.TestReport], bool] = lambda _: False
        self.on_stop: Callable[[str], None] = lambda _: None
        self.progress: Progress | None = None
        self.write_error: InputError | None = None
        self.stopped = False
        self._tests: pytest.Session | None = None
        self._watch: Watch | None = None

    def open(self, wants_tokenizer: bool) -> None:
        """Called before the first case."""
        if (
            self.run
            and self.run.baseline
            and self.run.manifest.limits.may_stop
            and not self.run.invocation.asks_all
        ):
            from pytest_shiftedx.study.watch import Watch

            self._watch = Watch(self.run)

    def assignment(self, replica: int, workers: int) -> Assignment:
        assert self.run
        return self.run.assignment(replica, workers, self._watch.draws_if_over() if self._watch else None)

    def evidence(self) -> SequentialResult | None:
        """Return where the sequential test stands, if there is one."""
        return self._watch.tests()[0].test.result() if self._watch else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._tests = session
        if not self.workers and any(CASE in item.stash for item in session.items):
            self._run_here(session)
        try:
            yield
        except (session.Failed, KeyboardInterrupt):
            # Under xdist a stop of ours, and -x, both arrive as an interruption.
            if not (self.stopped or session.shouldfail):
                self.finish(None)
                raise
        self.finish(session)
        return True

    def finish(self, session: pytest.Session | None) -> None:
        """Called after the last case, or with None after an interruption."""

    def _run_here(self, session: pytest.Session) -> None:
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            return
        self.open(needs_tokenizer(session.items))
        if run := self.run:
            CaseRunner(self.assignment(0, 1), run.replicas[0], run.tokenizer).start(session)
        else:
            session.items.clear()
            session.testscollected = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, since the terminal keeps every report until the end.
        sent = vars(report).pop(REPORT_ATTRIBUTE, None)
        if sent is None or self.run is None:
            return
        assert self._tests
        message = CaseMessage.model_validate_json(sent) if isinstance(sent, str) else sent
        if message.selection and self.progress is None:
            self.begin(message.selection)
        try:
            self.run.record(message)
        except InputError as error:
            self.write_error = self.write_error or error
            self._stop("the ledger cannot be written")
            return
        if message.row:
            assert self.progress
            self.progress.add(message.row)
            self._tests.config.hook.pytest_shiftedx_row(row=message.row)
        has_more = self.progress and self.progress.cases_left and not self.stopped
        if has_more and self._watch and (reason := self._watch.stop_reason()):
            self.run.manifest.stopped_early = self.run.manifest.limits.stop_early
            self._stop(reason)
        if has_more and message.row and self.run.keeps_failing:
            self._stop(f"the server keeps failing; resume with --shiftedx-output={self.run.shown_path}")
        if message.unreachable and not self.on_unreachable(report):
            report.longrepr = printable_lines(self.run.servers.with_log(report.longreprtext))
            self._stop(f"the server is down; resume with --shiftedx-output={self.run.shown_path}")

    def begin(self, selection: Selection) -> None:
        """Called once it is known which cases were selected."""
        assert self.run
        self.progress = Progress(tokens_to_read(selection, self.run.manifest), self.workers or 1)

    def _stop(self, reason: str) -> None:
        assert self._tests
        self.stopped = True
        self._tests.shouldfail = reason
        self.on_stop(reason)
