"""The one process that writes a run: it opens it, records each row, and finishes it."""

from collections.abc import Callable, Generator
from contextlib import ExitStack

import pytest

from pytest_shiftedx.errors import DiskFull, EndpointError, ExitStatus, InputError
from pytest_shiftedx.plugin.collection import CASE
from pytest_shiftedx.plugin.command_line import ROOT, Arguments, usage_errors
from pytest_shiftedx.plugin.runner import CaseRunner, needs_tokenizer
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report.terminal import render_terminal
from pytest_shiftedx.run.finish import RunReport, finish, violation_reports, worst
from pytest_shiftedx.run.messages import REPORT_ATTRIBUTE, CaseMessage
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.prefill import cost_notice, tokens_to_read
from pytest_shiftedx.run.progress import Progress
from pytest_shiftedx.run.servers import Servers
from pytest_shiftedx.run.session import Invocation, ProtocolError, Session, open_session
from pytest_shiftedx.run.settings import Settings
from pytest_shiftedx.text import printable, printable_lines

_BY_PAST_FAILURES = ("lf", "stepwise", "stepwise_skip")


class Controller:
    def __init__(
        self, config: pytest.Config, settings: Settings, plan: Plan, arguments: Arguments, workers: int
    ) -> None:
        """`workers` is 0 if the cases run in this process."""
        if max(workers, 1) < (replicas := len(settings.endpoint)):
            raise InputError(f"{replicas} endpoints need a worker each: add -n {replicas}")
        self.config, self.settings, self.plan, self.arguments = config, settings, plan, arguments
        self.distributed = workers > 0
        self.invocation = Invocation(
            picked_by_id=arguments.pick_by_id,
            last_failed=any(config.getoption(name, False) for name in _BY_PAST_FAILURES),
            chosen_lanes=arguments.chosen_lanes,
            workers=max(workers, 1),
            folder=config.invocation_params.dir,
        )
        self.run: Session | None = None
        self.on_unreachable: Callable[[pytest.TestReport], bool] = lambda _: False
        self.on_stop: Callable[[str], None] = lambda _: None
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        self._servers = Servers(settings, self._cleanup, self._say)
        self._tests: pytest.Session | None = None
        self._progress: Progress | None = None
        self._reports: list[RunReport] = []
        self._summary: Summary | None = None
        self._status: ExitStatus | None = None
        self._stopped = self._error_shown = False

    @property
    def cases_left(self) -> int:
        return self._progress.cases_left if self._progress else 0

    def open(self, wants_tokenizer: bool) -> None:
        try:
            with usage_errors():
                self.run = open_session(
                    self.settings,
                    self.plan,
                    self.invocation,
                    wants_tokenizer=wants_tokenizer,
                    servers=self._servers,
                    hooks=self.config.hook,
                    cleanup=self._cleanup,
                )
        except EndpointError as error:
            self._reports = [RunReport("endpoint", ExitStatus.INCOMPLETE, self._servers.with_log(str(error)))]
        except DiskFull as error:
            self._reports = [RunReport("ledger", ExitStatus.INCOMPLETE, str(error))]
        except ProtocolError as error:
            self._reports = violation_reports(error.violations)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._tests = session
        if not self.distributed and any(CASE in item.stash for item in session.items):
            self._run_here(session)
        try:
            yield
        except (session.Failed, KeyboardInterrupt):
            # Under xdist a stop of ours, and -x, both arrive as an interruption.
            if not (self._stopped or session.shouldfail):
                if self.run and self.run.writer.rows:
                    self._summarize(self.run)
                raise
        self._finish(session)
        return True

    def _run_here(self, session: pytest.Session) -> None:
        if session.testsfailed and not self.config.option.continue_on_collection_errors:
            return
        self.open(needs_tokenizer(session.items))
        if run := self.run:
            CaseRunner(run.assignment(0, 1), run.replicas[0], run.tokenizer).start(session)
        else:
            session.items.clear()
            session.testscollected = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, since the terminal keeps every report until the end.
        text = vars(report).pop(REPORT_ATTRIBUTE, None)
        if text is None or self.run is None:
            return
        message = CaseMessage.model_validate_json(text)
        if message.selection and self._progress is None:
            self._progress = Progress(tokens_to_read(message.selection, self.run.manifest))
            self.config.pluginmanager.register(self._progress, "shiftedx-progress")
            for notice in self.plan.spec.notices:
                self._say(f"shiftedx: {notice}")
            self._say(cost_notice(message.selection, self.run.manifest))
        try:
            self.run.record(message)
        except InputError as error:
            if not self._stopped:
                advice = "The rows so far are safe; mend that, and name the same output to resume."
                self._reports.append(RunReport("ledger", ExitStatus.INCOMPLETE, f"{error}\n{advice}"))
            self._stop("the ledger cannot be written")
            return
        if message.row:
            self._error_shown |= message.row.outcome == "error"
            self.config.hook.pytest_shiftedx_row(row=message.row)
        if self.run.stop_reason:
            self._stop(self.run.stop_reason)
        if message.unreachable and not self.on_unreachable(report):
            report.longrepr = printable_lines(self._servers.with_log(report.longreprtext))
            self._stop(f"the server is down; resume with --shiftedx-output={self._shown_path()}")

    def pytest_runtest_logfinish(self) -> None:
        self._say(self._progress.line_if_due() if self._progress else None)

    def _say(self, line: str | None) -> None:
        if line and (terminal := self.config.pluginmanager.get_plugin("terminalreporter")):
            terminal.write(f"  {line}\n", flush=True)

    def _stop(self, reason: str) -> None:
        assert self._tests
        self._stopped = True
        self._tests.shouldfail = reason
        self.on_stop(reason)

    def _summarize(self, run: Session) -> None:
        with usage_errors():
            self._summary, reports = finish(run)
        self._reports += reports

    def _finish(self, session: pytest.Session) -> None:
        is_decided = self.run and self.settings.in_draws and self.run.writer.rows
        if not (session.testscollected or self._reports or is_decided):
            return  # pytest's own status says that nothing was selected
        if self.run and self.run.writer.rows:
            self._summarize(self.run)
        elif not self._reports:
            message = "no case ran: a test is a case if it takes the shiftedx_endpoint fixture"
            self._reports.append(RunReport("graded", ExitStatus.FAILED, message))
        if self._progress and self._progress.cases_left and not session.shouldfail:
            message = (
                f"{self._progress.cases_left} selected cases left no row; name the same output to resume"
            )
            self._reports.append(RunReport("complete", ExitStatus.INCOMPLETE, message))
        stopped_for = session.shouldfail
        for report in self._reports:
            if not (report.name == "complete" and self._error_shown):
                _log(report, session)
        session.shouldfail = stopped_for
        failed = ExitStatus.FAILED if session.testsfailed else ExitStatus.OK
        self._status = worst([failed, *(report.status for report in self._reports)])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._cleanup.close()
        if self._status is not None:
            session.exitstatus = self._status

    # As the outermost wrapper, so that the scorecard comes after pytest's list of failures.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        if self._summary is None or self.run is None:
            return
        writer = self.config.get_terminal_writer()
        terminalreporter.section("shiftedx")
        scorecard = render_terminal(self._summary, width=writer.fullwidth, colour=writer.hasmarkup)
        terminalreporter.write_line(scorecard.rstrip("\n"))
        replayed = f" ({self.run.replayed} rows from before)" if self.run.replayed else ""
        terminalreporter.write_line(f"\nrun: {self._shown_path()}{replayed}")

    def _shown_path(self) -> str:
        assert self.run
        path, here = self.run.writer.files.path, self.invocation.folder
        return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))


def _log(finding: RunReport, session: pytest.Session) -> None:
    """Report a finding as a test, so that the terminal, JUnit XML and the exit status agree."""
    nodeid, hook = f"{ROOT}::{printable_lines(finding.name)}", session.config.hook
    location = (ROOT, None, nodeid.removeprefix(f"{ROOT}::"))
    # pytest calls a failure in set-up an error, and has no call phase after it.
    phases = (
        ["setup", "teardown"] if finding.status is ExitStatus.INCOMPLETE else ["setup", "call", "teardown"]
    )
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    for phase in phases:
        failed = phase == phases[-2] and finding.status is not ExitStatus.OK
        outcome, text = ("failed", printable_lines(finding.message)) if failed else ("passed", None)
        report = pytest.TestReport(nodeid, location, {}, outcome, text, phase)  # type: ignore[arg-type]
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
