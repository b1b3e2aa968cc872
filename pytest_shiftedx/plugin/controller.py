"""Makes a pytest run a benchmark run: opens it, shows its progress, and ends it with its gates and scores."""

import gc
from collections.abc import Generator
from contextlib import ExitStack

import pytest

from pytest_shiftedx.analysis.gates import RunReport, exit_status, reports_of, violation_reports
from pytest_shiftedx.errors import DiskFull, EndpointError, ExitStatus, InputError
from pytest_shiftedx.plugin.command_line import ROOT, Arguments, usage_errors
from pytest_shiftedx.plugin.recorder import Recorder
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run, RunFiles
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report.terminal import render_terminal
from pytest_shiftedx.run.baseline import require_passable_gate
from pytest_shiftedx.run.finish import write_results
from pytest_shiftedx.run.messages import Selection
from pytest_shiftedx.run.opening import Opening, ProtocolError
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.prefill import cost_notice
from pytest_shiftedx.run.servers import Servers
from pytest_shiftedx.run.session import Invocation, Session
from pytest_shiftedx.run.settings import Settings
from pytest_shiftedx.text import printable_lines

_BY_PAST_FAILURES = ("lf", "stepwise", "stepwise_skip")


class Controller(Recorder):
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        plan: Plan,
        arguments: Arguments,
        workers: int,
        baseline: Run | None,
    ) -> None:
        if max(workers, 1) < (replicas := len(settings.endpoint)):
            raise InputError(f"{replicas} endpoints need a worker each: add -n {replicas}")
        super().__init__(plan, arguments, workers)
        self.config, self.settings, self._baseline = config, settings, baseline
        self._invocation = Invocation(
            picked_by_id=arguments.pick_by_id,
            last_failed=any(config.getoption(name, False) for name in _BY_PAST_FAILURES),
            chosen_lanes=arguments.chosen_lanes,
            workers=max(workers, 1),
            has_own_tests=bool(arguments.other_paths),
            folder=config.invocation_params.dir,
        )
        is_resumed = settings.output and RunFiles(self._invocation.folder / settings.output).manifest.exists()
        # Only collection will tell how many cases the user's own tests are.
        if not (is_resumed or arguments.other_paths or self._invocation.diagnostic):
            paired = baseline.manifest.chosen_plan if baseline and baseline.manifest else []
            cases = plan.observations(arguments.chosen_lanes, paired)
            require_passable_gate(settings.limits, plan.spec.variants, bool(baseline), cases)
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        self._reports: list[RunReport] = []
        self._summary: Summary | None = None
        self._status: ExitStatus | None = None
        self._error_shown = False

    def open(self, wants_tokenizer: bool) -> None:
        servers = Servers(self.settings, self._cleanup, self._say)
        try:
            with usage_errors():
                self.run = Opening(
                    self.settings,
                    self.plan,
                    self._invocation,
                    baseline=self._baseline,
                    wants_tokenizer=wants_tokenizer,
                    servers=servers,
                    hooks=self.config.hook,
                    cleanup=self._cleanup,
                ).open()
        except EndpointError as error:
            self._reports = [RunReport("endpoint", ExitStatus.INCOMPLETE, servers.with_log(str(error)))]
        except DiskFull as error:
            self._reports = [RunReport("ledger", ExitStatus.INCOMPLETE, str(error))]
        except ProtocolError as error:
            self._reports = violation_reports(error.violations)
        super().open(wants_tokenizer)

    def begin(self, selection: Selection) -> None:
        assert self.run
        super().begin(selection)
        for notice in self.plan.spec.notices:
            self._say(f"shiftedx: {notice}")
        self._say(cost_notice(selection, self.run.manifest))

    def pytest_shiftedx_row(self, row: Row) -> None:
        self._error_shown |= row.outcome == "error"

    def pytest_runtest_logfinish(self) -> None:
        self._say(self.progress.line_if_due() if self.progress else None)

    def _say(self, line: str | None) -> None:
        if line and (terminal := self.config.pluginmanager.get_plugin("terminalreporter")):
            terminal.write(f"  {line}\n", flush=True)

    def finish(self, session: pytest.Session | None) -> None:
        has_rows = bool(self.run and self.run.writer.rows)
        is_decided = has_rows and self.plan.spec.in_draws
        if session and not (session.testscollected or self._reports or is_decided):
            return  # pytest's own status says that nothing was selected
        if self.write_error:
            advice = "The rows so far are safe; mend that, and name the same output to resume."
            self._reports.append(RunReport("ledger", ExitStatus.INCOMPLETE, f"{self.write_error}\n{advice}"))
        if self.run and has_rows:
            self._summarize(self.run)
        elif not self._reports:
            message = "no case ran: a test is a case if it takes the shiftedx_endpoint fixture"
            self._reports.append(RunReport("graded", ExitStatus.FAILED, message))
        if session:
            self._report(session)

    def _summarize(self, run: Session) -> None:
        with usage_errors():
            run.end()
            runs = run.runs()
            self._summary = run.summary(runs)
        self._reports += reports_of(self._summary, run.manifest.label)
        try:
            run.writer.save(run.manifest)
            files = run.writer.files
            write_results(self._summary, runs, hooks=run.hooks, json=files.summary, html=files.report)
        except InputError as error:
            self._reports.append(RunReport("summary", ExitStatus.INCOMPLETE, str(error)))

    def _report(self, session: pytest.Session) -> None:
        if self.progress and (left := self.progress.cases_left) and not session.shouldfail:
            message = f"{left} selected cases left no row; name the same output to resume"
            self._reports.append(RunReport("complete", ExitStatus.INCOMPLETE, message))
        stopped_for = session.shouldfail
        for report in self._reports:
            if not (report.name == "complete" and self._error_shown):
                _log(report, session)
        session.shouldfail = stopped_for
        failures = [RunReport("tests", ExitStatus.FAILED, "")] if session.testsfailed else []
        self._status = exit_status([*failures, *self._reports])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._cleanup.close()
        gc.freeze()  # or pytest and Python go through every row several times as they end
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
        terminalreporter.write_line(f"\nrun: {self.run.shown_path}{replayed}")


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
