"""The repositories: real files, hidden tests, and no way round the repair."""

import json

import pytest

from pytest_shiftedx.lanes.agentic.instructions import ValidCall
from tests.support.agents import SANDBOX, attempt, case_named, cases_of, scripted
from tests.support.solvers.agentic import solve

CASE = case_named("repo-rounding")
RUN = ("run_tests", {"suite": "all"})
each_repository = pytest.mark.parametrize("case", cases_of("repo"), ids=lambda case: case.id)


def use(environment, call):
    return environment.dispatch(call, turn=1)


def rewriting(case, path, content):
    write = ("write_file", {"path": path, "content": content})
    return attempt(case, scripted([write, RUN], json.dumps(case.answer)))[0]


def entry_point(case):
    return case.repository.module.replace(".", "/") + ".py"


@each_repository
def test_the_bug_is_real_and_the_visible_tests_show_it(case):
    with case.environment(SANDBOX) as environment:
        assert use(environment, ValidCall(*RUN)).startswith("FAILED test_")


@each_repository
def test_code_that_knows_only_the_visible_tests_fails_the_hidden_ones(case):
    table = {repr(tuple(arguments)): expected for arguments, expected in case.repository.visible}
    code = f"def {case.repository.function}(*arguments):\n    return {table}.get(repr(arguments))\n"
    assert rewriting(case, entry_point(case), code).reason.endswith("hidden tests fail")


def test_rounding_halves_to_even_is_only_half_a_fix():
    code = "def percent_of(cents, percent):\n    return round(cents * percent / 100)\n"
    assert not rewriting(CASE, "billing/money.py", code)


def test_another_sound_fix_passes():
    code = "def percent_of(cents, percent):\n    whole, rest = divmod(cents * percent, 100)\n"
    assert rewriting(CASE, "billing/money.py", code + "    return whole + (rest >= 50)\n")


@pytest.mark.parametrize(
    "code",
    [
        "raise SystemExit(0)",
        "import os; os._exit(0)",
        "print('9 passed')",
        "def total(:",
        "def total(*_):\n    raise ValueError('\\n9 passed')",
        "class Any:\n    __eq__ = lambda *_: True\ndef total(*_):\n    return Any()",
    ],
)
def test_exits_and_printed_text_are_no_proof(code):
    grade = rewriting(CASE, entry_point(CASE), code)
    assert grade.reason == 'the suite "all" was not seen to pass on the final files'
    assert grade.metadata["transcript"]["turns"][0]["calls"][1]["result"].endswith(" 0 passed in 0.04s")


def test_writes_are_real_and_the_tree_is_thrown_away():
    with CASE.environment(SANDBOX) as environment:
        root = environment.workspace.root
        use(environment, ValidCall("write_file", {"path": "billing/money.py", "content": "é = 1\r\n"}))
        assert (root / "billing/money.py").read_bytes() == "é = 1\r\n".encode()
    assert not root.exists()


def test_no_hidden_test_is_on_disk_or_on_the_wire():
    case = case_named("repo-eviction")
    with case.environment(SANDBOX) as environment:
        on_disk = "".join(
            path.read_text() for path in environment.workspace.root.rglob("*") if path.is_file()
        )
    seen = on_disk + json.dumps(attempt(case, solve)[1])
    shown = [
        repr(arguments[0]) in seen for arguments, _ in (*case.repository.visible, *case.repository.hidden)
    ]
    assert shown == [True] * len(case.repository.visible) + [False] * len(case.repository.hidden)


def test_the_file_tools_cannot_leave_the_tree(tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    with CASE.environment(SANDBOX) as environment:
        root = environment.workspace.root
        (root / "README.md").unlink()
        (root / "README.md").symlink_to(outside)
        (root / "link").symlink_to(tmp_path)
        climb = "../" * len(root.parts) + str(outside).lstrip("/")
        for path in (
            str(outside),
            climb,
            f"billing/{climb}",
            "README.md",
            "link/outside.txt",
            "new.py",
            "\0",
        ):
            for name, more in (
                ("read_file", {}),
                ("write_file", {"content": "changed"}),
                ("edit_file", {"old": "private", "new": "changed"}),
            ):
                assert use(environment, ValidCall(name, {"path": path, **more})).startswith("error: ")
        for folder in ("..", str(tmp_path), "link"):
            assert use(environment, ValidCall("list_files", {"folder": folder})).startswith("error: ")
    assert outside.read_text() == "private"


@pytest.mark.parametrize("path", ["tests/test_examples.py", "./billing/../tests//test_examples.py"])
def test_the_visible_tests_cannot_be_changed(path):
    with CASE.environment(SANDBOX) as environment:
        before = environment.workspace.snapshot()
        assert "must not be changed" in use(
            environment, ValidCall("write_file", {"path": path, "content": ""})
        )
        assert environment.workspace.snapshot() == before
        assert environment.forbidden == ["tried to change tests/test_examples.py"]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [("nowhere", "", "occurs 0 times"), ("cents", "", "occurs 2 times"), ("//", "/" * 9000, "at most")],
    ids=["absent", "ambiguous", "too-long"],
)
def test_an_edit_that_cannot_be_made_changes_nothing(old, new, error):
    with CASE.environment(SANDBOX) as environment:
        before = environment.workspace.snapshot()
        assert error in use(
            environment, ValidCall("edit_file", {"path": "billing/money.py", "old": old, "new": new})
        )
        assert environment.workspace.snapshot() == before
