"""Runs cases, in pytest's own process or in a worker, and puts each row on its test report."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import Deployment
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError, Skipped, Ungraded, Unreachable
from pytest_shiftedx.plugin.attempt import XFAIL, Attempt, WatchedCase, is_miss
from pytest_shiftedx.plugin.fixtures import RUNNER
from pytest_shiftedx.plugin.slots import SLOT, CaseItem, FunctionCase
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.manifest import Finding, PlannedCase
from pytest_shiftedx.records.row import GRADED, SETTLED, Outcome
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.run.messages import REPORT_ATTRIBUTE, Assignment, Dispatch, Result, Selection
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

UNTRUSTED: tuple[Outcome, ...] = ("error", "invalid")


class CaseRunner:
    def __init__(self, assignment: Assignment, deployment: Deployment, tokenizer: Tokenizer | None) -> None:
        self.assignment = assignment
        self.deployment = deployment
        self._tokenizer = tokenizer
        self._sandbox: Sandbox | None = None
        manifest = assignment.manifest
        self._variants = {
            each.name: _for_template(each, manifest.request) for each in manifest.variants.variants
        }
        self._settled = dict(assignment.settled)
        self._findings: dict[str, Finding] = {}
        self._attempt: Attempt | None = None
        self._dispatch: dict[str, Any] = {}
        self._server_is_down = False

    def variant(self, item: pytest.Item) -> Variant:
        """A test that is no case runs once, and gets the first."""
        slot = item.stash.get(SLOT, None)
        return self._variants[slot.repeat.variant] if slot else next(iter(self._variants.values()))

    def endpoint(self, item: pytest.Item) -> Endpoint:
        if self._attempt is None:
            pytest.fail(
                "name shiftedx_endpoint as an argument, so that the test is known as a case", pytrace=False
            )
        manifest, slot = self.assignment.manifest, self._attempt.slot
        request = dict(manifest.request)
        self._attempt.endpoint = Endpoint(
            self.deployment,
            seed=sampling_seed(slot, request.pop("seed", 0)),
            request=request,
            variant=self.variant(item),
            stream=bool(manifest.stream),
            timeout=self.assignment.timeout,
            profile=manifest.profile,
            findings=self._findings,
        )
        return self._attempt.endpoint

    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            if self.assignment.tokenizer is None:
                pytest.fail(str(self.assignment.no_tokenizer), pytrace=False)
            self._tokenizer = Tokenizer.loads(self.assignment.tokenizer)
        return self._tokenizer

    def sandbox(self) -> "Sandbox":
        from pytest_shiftedx.sandbox import Sandbox

        self._sandbox = Sandbox(allow_unisolated=self.assignment.allow_unisolated)
        return self._sandbox

    def take_on(self, session: pytest.Session) -> None:
        """Refuse a selection that cannot run, and have the first report announce one that can."""
        session.config.stash[RUNNER] = self
        session.config.pluginmanager.register(self, "shiftedx-runner")
        items = session.items
        if self.assignment.no_tokenizer and needs_tokenizer(items):
            raise pytest.UsageError(self.assignment.no_tokenizer)
        slots = [item.stash[SLOT] for item in items if SLOT in item.stash]
        for slot in slots:
            if slot.key in self._settled and self._settled[slot.key].case_hash != slot.case.hash:
                raise pytest.UsageError(
                    f"{slot.case_nodeid} has changed since this run graded it; name a new output"
                )
        functions = {slot.case.id: slot for slot in slots if isinstance(slot.case, FunctionCase)}
        self._dispatch["selection"] = Selection(
            tokens=[(slot.key, slot.case.tokens) for slot in slots if slot.key not in self._settled],
            function_cases=[
                PlannedCase(
                    lane=slot.lane, case_id=name, case_hash=slot.case.hash, critical=slot.case.critical
                )
                for name, slot in functions.items()
            ],
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._attempt = None
        if SLOT not in item.stash:
            return (yield)
        slot = item.stash[SLOT]
        if self._server_is_down:
            pytest.skip("left for a resumed run, since the server is down")
        self._attempt = Attempt(slot)
        try:
            return (yield)
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            if slot.key not in self._settled:
                # A fixture that asserts has not graded an answer.
                is_fault = is_miss(error) and not isinstance(error, XFAIL)
                self._record(item, RuntimeError(f"in set-up: {error}") if is_fault else error)
            if isinstance(error, Skipped):
                pytest.skip(str(error))
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if self._attempt is None:
            return None
        slot = self._attempt.slot
        if slot.key in self._settled:
            return True
        if reason := self.variant(pyfuncitem).skip_lanes.get(slot.lane):
            raise Skipped(reason)
        if not isinstance(slot.case, FunctionCase):
            pyfuncitem.funcargs[f"{slot.lane}_case"] = WatchedCase(slot.case, self._attempt)
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if self._attempt is None:
            return (yield)
        try:
            yield
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            result = self._record(item, error)
            if result.outcome == "error" and not (isinstance(error, Ungraded | InputError) or is_miss(error)):
                raise  # a fault in the test's own code, which a traceback helps to find
        else:
            result = self._settled.get(self._attempt.slot.key) or self._record(item, None)
        if result.outcome not in ("pass", "measured"):
            self._show(result)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if (raised := call.excinfo) and self._attempt and getattr(raised.value, "pytrace", True) is False:
            # No frame will be shown, and pytest would spend longer on them than on the whole case.
            raised.traceback = raised.traceback[-2:]  # pytest.fail, which hides itself, and its caller
        report = yield
        row = self._dispatch.get("row")
        if row and row.passed and report.failed and not item.get_closest_marker("xfail"):
            # A plugin for soft assertions fails the report, and raises nothing.
            self._record(item, AssertionError(report.longreprtext))
        if self._dispatch:
            dispatch, self._dispatch = Dispatch(**self._dispatch), {}
            if dispatch.row and dispatch.row.outcome in UNTRUSTED:
                # The terminal and JUnit XML both call a failure outside the call phase an error.
                report.when, report.outcome = "setup", "failed"
                vars(report).pop("wasxfail", None)
            setattr(report, REPORT_ATTRIBUTE, dispatch.model_dump_json())
        return report

    def _record(self, item: pytest.Item, error: BaseException | None) -> Result:
        assert self._attempt is not None
        row = self._attempt.row(item.nodeid, error, self.assignment)
        self._server_is_down = isinstance(error, Unreachable)
        self._dispatch |= {
            "row": row,
            "findings": self._findings,
            "sandbox": self._sandbox.isolation if self._sandbox else None,
            "unreachable": self._server_is_down,
        }
        result = Result.of(row)
        if row.outcome in SETTLED:
            self._settled[row.key] = result  # a plugin that reruns failures gets no second answer
        return result

    def _show(self, result: Result) -> NoReturn:
        lines = (result.reason or "").split("\n")[:6]
        why = "\n".join(excerpt(line, 600) for line in lines)
        if result.outcome == "skipped":
            pytest.skip(why)
        headline = f"{result.outcome}: {why}"
        if self.assignment.gated and result.outcome in GRADED:
            pytest.xfail(headline)
        details = {"expected": result.expected, "got": result.got}
        shown = [f"{name + ':':<10}{excerpt(text)}" for name, text in details.items() if text is not None]
        pytest.fail("\n".join([headline, *shown]), pytrace=False)


def _for_template(variant: Variant, request: dict[str, Any]) -> Variant:
    """The tokenizer sees only the variant, but must render with the run's template settings too."""
    shared = {key: request[key] for key in ["chat_template_kwargs"] if key in request}
    return variant.model_copy(update={"request": shared | variant.request})


def needs_tokenizer(items: list[pytest.Item]) -> bool:
    return any("shiftedx_tokenizer" in getattr(item, "fixturenames", ()) for item in items)


def sampling_seed(slot: CaseItem, salt: int) -> int:
    """The same in every arm, so that a pair differs by the deployment and not by the draw."""
    return int(fingerprint([slot.case.id, slot.repeat.trial, salt])[:7], 16)
