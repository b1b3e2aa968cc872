"""Runs cases, in pytest's own process or in a worker, and puts each row on its test report."""

import traceback
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_shiftedx.analysis.paired.draws import Order, key_of, with_draws
from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import ServedModel, find_dialect
from pytest_shiftedx.endpoint.forcing.tracer import Tracer
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.probes.whole_prompts import PromptCheck
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import EndpointError, InputError, Skipped, Ungraded, Unreachable
from pytest_shiftedx.grading.reply_faults import is_broken
from pytest_shiftedx.plugin.collection import CASE
from pytest_shiftedx.plugin.command_line import usage_errors
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.conversation import FIRST_DRAWS
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.records.row import GRADED, SETTLED, Outcome
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.run.attempt import Attempt, CaseItem, FunctionCase, endpoint_for, variants_of
from pytest_shiftedx.run.baseline import require_passable_gate
from pytest_shiftedx.run.messages import REPORT_ATTRIBUTE, Assignment, CaseMessage, Result, Selection
from pytest_shiftedx.run.plan import planned_case
from pytest_shiftedx.run.prefill import tokens_with_reuse
from pytest_shiftedx.run.servers import tokenizer_of
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

FOR_A_FLOOR = 6
XFAIL = pytest.xfail.Exception
UNTRUSTED: tuple[Outcome, ...] = ("error", "invalid")


class CaseRunner:
    def __init__(self, assignment: Assignment, deployment: ServedModel, tokenizer: Tokenizer | None) -> None:
        self.assignment = assignment
        self.deployment = deployment
        self._tokenizer = tokenizer
        self._sandbox: Sandbox | None = None
        manifest = assignment.manifest
        self._variants = variants_of(manifest)
        self._settled = dict(assignment.settled)
        self._findings: dict[str, Finding] = {}
        has_baseline = manifest.baseline_run_id is not None
        self._tracer = Tracer(assignment.references, has_baseline, self._find_tokenizer, self._findings)
        self._prompts = PromptCheck(assignment.prompt_counts)
        self._attempt: Attempt | None = None
        self._message: dict[str, Any] = {}
        self._server_is_down = False

    def variant(self) -> Variant:
        """A test that is no case runs once, and gets the first."""
        name = self._attempt.item.repeat.variant if self._attempt else next(iter(self._variants))
        return self._variants[name]

    def endpoint(self) -> Endpoint:
        if self._attempt is None:
            pytest.fail(
                "name shiftedx_endpoint as an argument, so that the test is known as a case", pytrace=False
            )
        each = self._attempt.item
        self._attempt.endpoint = endpoint_for(
            self.deployment,
            self.assignment.manifest,
            self.variant(),
            (each.case.id, each.repeat.trial),
            timeout=self.assignment.timeout,
            findings=self._findings,
            tracer=lambda *asked: self._tracer.trace(self._parent(each), each.case.hash, *asked),
            workers=self.assignment.workers,
            is_broken=lambda *so_far: each.is_scored and is_broken(*so_far),
            # A row of several turns has only their total.
            check_count=lambda *sent: None if each.has_turns else self._prompts.fault(each.case.hash, *sent),
        )
        return self._attempt.endpoint

    def _parent(self, each: CaseItem) -> Variant:
        variants = self.assignment.manifest.variants
        return self._variants[variants.lane_parents.get(each.lane) or variants.parent or each.repeat.variant]

    def _find_tokenizer(self) -> Tokenizer:
        """Load a tokenizer that no fixture asked for, since only some servers turn out to need one."""
        if self._tokenizer is None and self.assignment.tokenizer is None:
            source = self.assignment.tokenizer_source
            self._tokenizer = Tokenizer.load(source) if source else tokenizer_of(self.deployment.model)
        return self.tokenizer()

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

    def start(self, session: pytest.Session) -> None:
        """Refuse a selection that cannot run, and have the first report announce one that can."""
        session.config.pluginmanager.register(self, "shiftedx-runner")
        items = session.items
        if self.assignment.no_tokenizer and needs_tokenizer(items):
            raise pytest.UsageError(self.assignment.no_tokenizer)
        cases = [item.stash[CASE] for item in items if CASE in item.stash]
        for each in cases:
            if each.key in self._settled and self._settled[each.key].case_hash != each.case.hash:
                raise pytest.UsageError(
                    f"{each.case_nodeid} has changed since this run graded it; name a new output"
                )
        manifest = self.assignment.manifest
        if self.assignment.has_own_tests and not manifest.diagnostic:
            tested = {
                each.observation
                for each in cases
                if not each.definition or each.definition.traits.can_be_drawn
            }
            with usage_errors():
                require_passable_gate(
                    manifest.limits, manifest.variants, bool(manifest.baseline_run_id), len(tested)
                )
        own = (each for each in cases if isinstance(each.case, FunctionCase))
        functions = list({each.case.id: planned_case(each.lane, each.case) for each in own}.values())
        requested = list(dict.fromkeys(each.lane for each in cases if each.definition))
        waiting = self._order_by_draws(session, cases) if self.assignment.draws else set()
        to_ask = [each for each in cases if each.key not in self._settled and each.key[:2] not in waiting]
        self._message["selection"] = Selection(
            tokens=[(each.key, each.case.tokens) for each in to_ask],
            with_reuse=tokens_with_reuse(to_ask),
            function_cases=functions,
            waiting=sorted(waiting),
            requested_lanes=requested,
        )

    def _order_by_draws(self, session: pytest.Session, cases: list[CaseItem]) -> set[tuple[str, str]]:
        """Put the tests in a sequential test's order. Drop the cases that must wait, and return them."""
        draws = self.assignment.draws
        assert draws
        selected = {each.key[:2]: planned_case(each.lane, each.case) for each in cases}
        traits = draws.traits | {each.lane: each.definition.traits for each in cases if each.definition}
        known = {(case.lane, case.case_id) for case in draws.plan}
        plan = with_draws(
            [*draws.plan, *(case for key, case in selected.items() if key not in known)], traits
        )
        chosen = [
            case.model_copy(update={"selected": (case.lane, case.case_id) in selected}) for case in plan
        ]
        order = Order.of(chosen, traits)
        # The order is fixed from here on, so what a floor is likeliest to want from the reserve comes early.
        firsts = {key for found in order.families.values() for draw in found[:FOR_A_FLOOR] for key in draw}
        early = filter(firsts.__contains__, order.reserve)
        drawn = order.cases(draws.most)
        first, deep = drawn[: len(order.checks) + FIRST_DRAWS], map(key_of, order.conversations)
        cases_in_turn = dict.fromkeys([*order.checks, *early, *first, *deep, *drawn, *order.reserve])
        places = {key[:2]: place for place, key in enumerate(cases_in_turn)}
        waiting = {each.key[:2] for each in cases} - places.keys()
        keys = {item: item.stash[CASE].key[:2] for item in session.items if CASE in item.stash}
        session.config.hook.pytest_deselected(items=[item for item, key in keys.items() if key in waiting])
        kept = (item for item in session.items if keys.get(item) not in waiting)
        session.items[:] = sorted(kept, key=lambda item: places[keys[item]] if item in keys else -1)
        session.testscollected = len(session.items)
        return waiting

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._attempt = None
        if CASE not in item.stash:
            return (yield)
        each = item.stash[CASE]
        if self._server_is_down:
            pytest.skip("left for a resumed run, since the server is down")
        self._attempt = Attempt(each)
        try:
            return (yield)
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            if each.key not in self._settled:
                # A fixture that asserts has not graded an answer.
                is_fault = is_miss(error) and not isinstance(error, XFAIL)
                self._record(item, RuntimeError(f"in set-up: {error}") if is_fault else error)
            if isinstance(error, Skipped):
                pytest.skip(str(error))
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self) -> bool | None:
        if self._attempt is None:
            return None
        each = self._attempt.item
        if each.key in self._settled:
            return True
        if reason := self.variant().skip_lanes.get(each.lane):
            raise Skipped(reason)
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if self._attempt is None:
            return (yield)
        raised_at = None
        try:
            with self._attempt.recording_grades():
                yield
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            result, raised_at = self._record(item, error), error.__traceback__
            if result.outcome == "error" and not (isinstance(error, Ungraded | InputError) or is_miss(error)):
                raise  # a fault in the test's own code, which a traceback helps to find
        else:
            result = self._settled.get(self._attempt.item.key) or self._record(item, None)
        if result.outcome not in ("pass", "measured"):
            # With the test's own frames, so that --pdb opens where the reply is.
            raise self._as_shown(result, item.config).with_traceback(raised_at)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        row = self._message.get("row")
        if row and row.passed and report.failed and not item.get_closest_marker("xfail"):
            # A plugin for soft assertions fails the report, and raises nothing.
            self._record(item, AssertionError(report.longreprtext))
        if self._message:
            message, self._message = CaseMessage(**self._message), {}
            if message.row and message.row.outcome in UNTRUSTED:
                # The terminal and JUnit XML both call a failure outside the call phase an error.
                report.when, report.outcome = "setup", "failed"
                vars(report).pop("wasxfail", None)
            is_worker = hasattr(item.config, "workerinput")
            setattr(report, REPORT_ATTRIBUTE, message.model_dump_json() if is_worker else message)
        return report

    def _record(self, item: pytest.Item, error: BaseException | None) -> Result:
        assert self._attempt is not None
        row = self._attempt.row(item.nodeid, _translated(error, self._attempt), self.assignment)
        self._server_is_down = isinstance(error, Unreachable)
        self._message |= {
            "row": row,
            "findings": self._findings,
            "sandbox": self._sandbox.isolation if self._sandbox else None,
            "unreachable": self._server_is_down,
        }
        result = Result.of(row)
        if row.outcome in SETTLED:
            self._settled[row.key] = result  # a plugin that reruns failures gets no second answer
        return result

    def _as_shown(self, result: Result, config: pytest.Config) -> BaseException:
        lines = (result.reason or "").split("\n")[:6]
        why = "\n".join(excerpt(line, 600) for line in lines)
        if result.outcome == "skipped":
            return pytest.skip.Exception(why)
        headline = f"{result.outcome}: {why}"
        if self.assignment.gated and result.outcome in GRADED and not config.getoption("runxfail", False):
            return XFAIL(headline)
        details = {"expected": result.expected, "got": result.got}
        shown = [f"{name + ':':<10}{excerpt(text)}" for name, text in details.items() if text is not None]
        return pytest.fail.Exception("\n".join([headline, *shown]), pytrace=False)


class Worker:
    """An xdist worker's side of a run: it connects to the replica that it was given."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        assignment, manifest = self.assignment, self.assignment.manifest
        with usage_errors("on a worker: "):
            client = Client(manifest.endpoints[assignment.replica], assignment.api_key_env)
            dialect = find_dialect(str(manifest.dialect), session.config.hook)
        session.config.add_cleanup(client.close)
        deployment = ServedModel(client, dialect, manifest.model, manifest.server)
        CaseRunner(assignment, deployment, tokenizer=None).start(session)
        # One worker gets a whole group, and all variants of a case, so that one replica times them all.
        for item in session.items:
            if each := item.stash.get(CASE, None):
                unit = each.observation, each.repeat.trial if each.case.group is None else None
                item.add_marker(pytest.mark.xdist_group(fingerprint(unit)[:16]))


def is_miss(error: BaseException) -> bool:
    return isinstance(error, AssertionError | pytest.fail.Exception)


def _translated(error: BaseException | None, attempt: Attempt) -> BaseException | None:
    """Turn pytest's own ways of ending a test into the exceptions that an attempt knows."""
    answered = bool(attempt.endpoint and attempt.endpoint.replies)
    if isinstance(error, pytest.skip.Exception) or (isinstance(error, XFAIL) and not answered):
        return Skipped(str(error))
    if isinstance(error, pytest.fail.Exception) and _cut_in(error):
        return EndpointError(f"the test was cut short: {error}")
    return AssertionError(str(error)) if isinstance(error, pytest.fail.Exception) else error


def _cut_in(error: BaseException) -> bool:
    """Whether a time limit raised the error from a signal handler, and not the test from its own code."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    raiser = next((name for name in reversed(modules) if not name.startswith("_pytest")), "")
    return raiser == "pytest_timeout" or any(name.startswith("pytest_shiftedx.endpoint") for name in modules)


def needs_tokenizer(items: list[pytest.Item]) -> bool:
    return any("shiftedx_tokenizer" in getattr(item, "fixturenames", ()) for item in items)
