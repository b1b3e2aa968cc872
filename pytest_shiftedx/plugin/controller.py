"""The one process that writes a run: it opens it, records each row, and concludes it."""

from collections.abc import Callable, Generator
from contextlib import ExitStack

import pytest

from pytest_shiftedx.errors import EndpointError, ExitStatus, InputError
from pytest_shiftedx.plugin.conclusion import conclude
from pytest_shiftedx.plugin.graft import Arguments
from pytest_shiftedx.plugin.runner import CaseRunner, needs_tokenizer
from pytest_shiftedx.plugin.settings import Settings
from pytest_shiftedx.plugin.slots import SLOT
from pytest_shiftedx.plugin.usage import usage_errors
from pytest_shiftedx.plugin.verdicts import RunReport, violation_reports, worst
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report.terminal import render_terminal
from pytest_shiftedx.run.messages import REPORT_ATTRIBUTE, Dispatch
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.progress import Progress
from pytest_shiftedx.run.servers import Servers
from pytest_shiftedx.run.session import Intent, ProtocolError, Sitting, open_sitting
from pytest_shiftedx.text import printable, printable_lines

_BY_PAST_FAILURES = ("lf", "stepwise", "stepwise_skip")
# What --durations shows by default.
_NOTABLE_S = 0.005


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings, plan: Plan, arguments: Arguments) -> None:
        self.config, self.settings, self.plan, self.arguments = config, settings, plan, arguments
        self.distributed = config.getoption("dist", "no") != "no" and bool(config.getoption("tx"))
        self.intent = Intent(
            picked_by_id=arguments.pick_by_id,
            last_failed=any(config.getoption(name, False) for name in _BY_PAST_FAILURES),
            chosen_lanes=arguments.chosen_lanes,
            workers=self._count_workers(),
            folder=config.invocation_params.dir,
        )
        self.sitting: Sitting | None = None
        self.on_unreachable: Callable[[pytest.TestReport], bool] = lambda _: False
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        self._servers = Servers(settings, self._cleanup)
        self._session: pytest.Session | None = None
        self._progress: Progress | None = None
        self._reports: list[RunReport] = []
        self._summary: Summary | None = None
        self._status: ExitStatus | None = None
        self._stopped = self._error_shown = False

    def _count_workers(self) -> int:
        workers, replicas = 1, len(self.settings.endpoint)
        if self.distributed:
            from xdist.workermanage import parse_tx_spec_config

            workers = len(parse_tx_spec_config(self.config))
        if workers < replicas:
            raise InputError(f"{replicas} endpoints need a worker each: add -n {replicas}")
        return workers

    def open(self, wants_tokenizer: bool) -> None:
        try:
            with usage_errors():
                self.sitting = open_sitting(
                    self.settings,
                    self.plan,
                    self.intent,
                    wants_tokenizer=wants_tokenizer,
                    servers=self._servers,
                    hooks=self.config.hook,
                    cleanup=self._cleanup,
                )
        except EndpointError as error:
            self._reports = [RunReport("endpoint", ExitStatus.INCOMPLETE, self._servers.with_log(str(error)))]
        except ProtocolError as error:
            self._reports = violation_reports(error.violations)
        if self.sitting and self.sitting.baseline and self.settings.limits.stop_early:
            from pytest_shiftedx.plugin.stopping import EarlyStopper

            self.config.pluginmanager.register(
                EarlyStopper(self.sitting, self.sitting.baseline, self._stop), "shiftedx-stopper"
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._session = session
        if not self.distributed and any(SLOT in item.stash for item in session.items):
            self._run_here(session)
        try:
            yield
        except (session.Failed, KeyboardInterrupt):
            # Under xdist a stop of ours, and -x, both arrive as an interruption.
            if not (self._stopped or session.shouldfail):
                if self.sitting and self.sitting.writer.rows:
                    self._conclude(self.sitting)
                raise
        self._finish(session)
        return True

    def _run_here(self, session: pytest.Session) -> None:
        if session.testsfailed and not self.config.option.continue_on_collection_errors:
            return
        self.open(needs_tokenizer(session.items))
        if sitting := self.sitting:
            CaseRunner(sitting.assignment(0, False), sitting.replicas[0], sitting.tokenizer).take_on(session)
        else:
            session.items.clear()
            session.testscollected = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, since the terminal keeps every report until the end.
        text = vars(report).pop(REPORT_ATTRIBUTE, None)
        if text is None or self.sitting is None:
            return
        dispatch = Dispatch.model_validate_json(text)
        if dispatch.selection and self._progress is None:
            self._progress = Progress(dict(dispatch.selection.tokens))
            self.config.pluginmanager.register(self._progress, "shiftedx-progress")
        try:
            self.sitting.record(dispatch)
        except InputError as error:
            if not self._stopped:
                advice = "The rows so far are safe; mend that, and name the same output to resume."
                self._reports.append(RunReport("ledger", ExitStatus.INCOMPLETE, f"{error}\n{advice}"))
            self._stop("the ledger cannot be written")
            return
        if dispatch.row:
            self._error_shown |= dispatch.row.outcome == "error"
            self.config.hook.pytest_shiftedx_row(row=dispatch.row)
        if dispatch.unreachable and not self.on_unreachable(report):
            report.longrepr = printable_lines(self._servers.with_log(report.longreprtext))
            self._stop(f"the server is down; resume with --shiftedx-output={self._shown_path()}")

    def pytest_runtest_logfinish(self) -> None:
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._progress and (line := self._progress.line_if_due()):
            terminal.write(f"  {line}\n", flush=True)

    def _stop(self, reason: str) -> None:
        assert self._session
        self._stopped = True
        self._session.shouldfail = reason
        if distributed_session := self.config.pluginmanager.get_plugin("dsession"):
            distributed_session.shouldstop = reason

    def _conclude(self, sitting: Sitting) -> None:
        with usage_errors():
            self._summary, reports = conclude(sitting, self.intent, self.config.hook)
        self._reports += reports

    def _finish(self, session: pytest.Session) -> None:
        if not (session.testscollected or self._reports):
            return  # pytest's own status says that nothing was selected
        if self.sitting and self.sitting.writer.rows:
            self._conclude(self.sitting)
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
                report.log(session)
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
        # For each failure pytest searches all set-up and teardown reports, nearly all of which say nothing.
        phases = terminalreporter.stats.get("", [])
        phases[:] = [report for report in phases if report.sections or report.duration > _NOTABLE_S]
        yield
        if self._summary is None or self.sitting is None:
            return
        writer = self.config.get_terminal_writer()
        terminalreporter.section("shiftedx")
        scorecard = render_terminal(self._summary, width=writer.fullwidth, colour=writer.hasmarkup)
        terminalreporter.write_line(scorecard.rstrip("\n"))
        replayed = f" ({self.sitting.replayed} rows from before)" if self.sitting.replayed else ""
        terminalreporter.write_line(f"\nrun: {self._shown_path()}{replayed}")

    def _shown_path(self) -> str:
        assert self.sitting
        path, here = self.sitting.writer.files.path, self.intent.folder
        return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))
