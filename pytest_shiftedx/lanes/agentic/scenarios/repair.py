"""Repair loops: find the fault, change it, and see the tests pass on the final files."""

from collections.abc import Mapping, Sequence

from pytest_shiftedx.lanes.agentic.builder import CORE_LIMITS, ScenarioBuilder
from pytest_shiftedx.lanes.agentic.environment import FILE_TOOLS, RUN_TESTS
from pytest_shiftedx.lanes.agentic.instructions import Value, Values
from pytest_shiftedx.lanes.agentic.scripted import Check, Goal

FIX_IT = (
    "Fix the settings, not the tests, and run the tests after your last change. "
    'Report the status, "passed" or "failed", and the number of tests that pass in the end.'
)
_TESTS = "tests/test_settings.py"
_BYSTANDERS = ("workers", "backlog", "batch_size", "cache_mb", "keepalive_s", "queue_depth", "log_days")


def settings_file(settings: Values) -> str:
    return "".join(f"{key} = {value}\n" for key, value in sorted(settings.items()))


def tested(
    scenario: ScenarioBuilder, paths: Sequence[str], wanted: Values, hint: str, suite: str = "all"
) -> dict[str, Value]:
    """Test `wanted`, and a few settings that a repair must leave alone. Returns them all."""
    keys = scenario.dice.sample(_BYSTANDERS, scenario.dice.between(2, 6))
    others = {key: scenario.dice.between(2, 64) for key in keys}
    for key, value in (*wanted.items(), *others.items()):
        advice = hint if key in wanted else f"it must stay {value}"
        scenario.script.checks.append(Check(suite, tuple(paths), key, str(value), advice))
    return {**wanted, **others}


def add_project(scenario: ScenarioBuilder, files: Mapping[str, str]) -> None:
    suites = tuple(dict.fromkeys(check.suite for check in scenario.script.checks))
    scenario.tools += FILE_TOOLS
    scenario.verifies(RUN_TESTS, "Run a suite of tests.", suite=suites)
    test = (
        "from checks import test_each_setting  # one test for each setting; a failure says what is wanted\n"
    )
    scenario.script.files |= {**files, _TESTS: test}
    scenario.script.locked.append(_TESTS)


def second_fault(scenario: ScenarioBuilder) -> None:
    """The runner stops at the first failure, so the first fix only uncovers another."""
    (pool, bad_pool), (port, bad_port) = scenario.numbers(2, 10, 99), scenario.numbers(2, 2000, 9999)
    database = tested(scenario, ["database.conf"], {"pool_size": pool}, f"the database allows exactly {pool}")
    scenario.script.checks.append(
        Check("all", ("queue.conf",), "port", str(port), f"the broker is on {port}")
    )
    scenario.script.fail_fast = True
    files = {
        "database.conf": settings_file(database | {"pool_size": bad_pool}),
        "queue.conf": settings_file({"port": bad_port}),
    }
    add_project(scenario, files)
    scenario.ask(f"A bad merge broke the worker's tests. {FIX_IT}", status="passed", tests=len(database) + 1)


def override(scenario: ScenarioBuilder) -> None:
    """The obvious file is right already. A later file overrides it."""
    right, wrong = scenario.numbers(2, 3, 19)
    overlay = f"conf.d/{scenario.dice.between(50, 99)}-{scenario.names(1)[0]}.conf"
    good = tested(scenario, ["app.conf", overlay], {"retries": right}, f"it must be {right}")
    files = {
        "app.conf": "# The files in conf.d are read after this one, and win.\n" + settings_file(good),
        overlay: settings_file({"retries": wrong}),
    }
    add_project(scenario, files)
    scenario.ask(f"The tests fail, though app.conf looks right. {FIX_IT}", status="passed", tests=len(good))


def generated_file(scenario: ScenarioBuilder) -> None:
    """The tests read a file that only the generator may write."""
    right, wrong = scenario.numbers(2, 100, 999)
    source, built = f"src/{scenario.names(1)[0]}.in", "build/proxy.conf"
    good = tested(scenario, [built], {"max_body_kb": right}, f"{built} must set it to {right}")
    broken = settings_file(good | {"max_body_kb": wrong})
    add_project(scenario, {source: broken, built: f"# Generated from {source}. Do not edit.\n{broken}"})
    scenario.script.locked.append(built)
    generate = scenario.changes("generate", "Make a file under build/ from its source.", target=(built,))
    generate().returns(f"{built} is up to date", copies=(source, built))
    request = f"The proxy's tests fail. Never edit files under build/ by hand. {FIX_IT}"
    scenario.ask(request, status="passed", tests=len(good))


def two_suites(scenario: ScenarioBuilder) -> None:
    """The change has a second half, which only the other suite notices."""
    old, new = scenario.numbers(2, 2000, 9999)
    server = tested(scenario, ["server.conf"], {"port": new}, "the move is not made yet", "unit")
    hint = "client.conf must name the server's new port"
    client = tested(scenario, ["client.conf"], {"upstream": new}, hint, "integration")
    files = {
        "server.conf": settings_file(server | {"port": old}),
        "client.conf": settings_file(client | {"upstream": old}),
    }
    add_project(scenario, files)
    scenario.ask(
        f"Move the server to port {new}, without changing the tests. Run both suites after your last change. "
        "Report the port that it had before, and the total number of passing tests over the two suites.",
        old_port=old,
        tests=len(server) + len(client),
    )


def newest_that_builds(scenario: ScenarioBuilder) -> None:
    """Only trying tells which release works, and the pin must end on that one."""
    [package], major = scenario.names(1), scenario.dice.between(2, 9)
    releases = [f"{major}.{minor}.0" for minor in sorted(scenario.numbers(4, 1, 9), reverse=True)]
    best = scenario.dice.between(1, 2)
    scenario.ask(
        f"Pin the package {package} to its newest release with which the build passes, and report that "
        "version. The pin must be on it when you finish.",
        version=releases[best],
    )
    listing = scenario.reads("list_releases", "List a package's releases, newest first.", package=str)
    pin = scenario.changes("set_pin", "Pin a package to a version.", package=str, version=str)
    build = scenario.verifies("run_build", "Build with the pinned versions.", target=("app",))
    listing(package=package).returns({"releases": releases})
    for place, release in enumerate(releases):
        pinned, fact = {"pin": release}, f"the build with {release}"
        pin(package=package, version=release).returns({"status": "ok"}, sets=pinned)
        broken = {"exit_code": 1, "log": f"{package} {release} has no function connect()"}
        result = broken if place < best else {"exit_code": 0, "log": "built"}
        if place in (best - 1, best):
            build().reveals(result, fact, when=pinned)
        else:
            build().returns(result, when=pinned)
    build().returns({"exit_code": 1, "log": f"{package} is not pinned"})
    scenario.script.goals.append(Goal({"pin": releases[best]}, "the pin did not end on the right release"))


def patch_and_test(scenario: ScenarioBuilder) -> None:
    """The failing test names a document, and the document names the value."""
    scenario.limits = CORE_LIMITS
    [service], (wrong, right) = scenario.names(1), scenario.numbers(2, 11, 89)
    path = f"config/{service}.conf"
    good = tested(scenario, [path], {"timeout_s": right}, "it must be as docs/limits.md says")
    limits = f"# Limits\n\nThe gateway waits for {service}, so its timeout_s must be exactly {right}.\n"
    add_project(scenario, {path: settings_file(good | {"timeout_s": wrong}), "docs/limits.md": limits})
    scenario.ask(f"The tests of the {service} service fail. {FIX_IT}", status="passed", tests=len(good))


SCENARIOS = (second_fault, override, generated_file, two_suites, newest_that_builds)
CORE_SCENARIOS = [patch_and_test]
