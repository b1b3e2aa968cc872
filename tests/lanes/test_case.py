from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from pytest_shiftedx import Case, Grade, Reply
from pytest_shiftedx.lanes.case import grades_of


class Grader:
    def grade(self, reply):
        return Grade("pass" if reply.content == "ok" else "wrong")


@dataclass(frozen=True, kw_only=True)
class Mixed(Grader, Case):
    def task(self):
        return self.id


class Inherited(Mixed):
    pass


class Amended(Mixed):
    def grade(self, reply):
        return Grade(super().grade(reply).outcome, "amended")


class Diamond(Inherited, Amended):
    pass


@pytest.mark.parametrize(
    ("kind", "reason"), [(Mixed, None), (Inherited, None), (Amended, "amended"), (Diamond, "amended")]
)
def test_the_last_grade_is_kept_wherever_the_method_comes_from(kind, reason):
    case, grades = kind(id="a", family="f"), []
    with grades_of(case, grades), ThreadPoolExecutor() as threads:
        assert case.grade(Reply(content="ok"))
        threads.submit(case.grade, reply=Reply(content="no")).result()
    assert grades[-1] == Grade("wrong", reason)
    assert case.regrade(Reply(content="ok"), None, None) == Grade("pass", reason)


def test_only_the_attempted_case_counts_and_only_during_its_attempt():
    case, twin, grades = Mixed(id="a", family="f"), Mixed(id="a", family="f"), []
    with grades_of(case, grades):
        twin.grade(Reply(content="ok"))
    case.grade(Reply(content="ok"))
    assert grades == []
