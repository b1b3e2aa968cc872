"""A plugin with a lane, an observer of rows, a dialect and a protocol rule.

Copy it to conftest.py, beside reversal_lane.py. The workload {"lanes": {"reversal": {"count": 3}}} runs it.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from pytest_shiftedx import Breach, Case, Dialect, Grade, Lane, Rule, RuleEntry, hookimpl


class Settings(BaseModel):
    count: int = 10


@dataclass(frozen=True, kw_only=True)
class Reversal(Case):
    word: str

    def task(self):
        return self.word

    def grade(self, reply):
        expected, got = self.word[::-1], reply.content.strip()
        if got == expected:
            return Grade("pass")
        return Grade("wrong", "not the word backwards", expected, got)


def make_cases(settings, seed):
    for n in range(settings.count):
        word = hashlib.sha256(f"{seed} {n}".encode()).hexdigest()[:6]
        yield Reversal(id=f"word-{n}", family="hex", word=word)


@hookimpl
def pytest_shiftedx_lane(name):
    module = Path(__file__).with_name("reversal_lane.py")
    return Lane(name, Settings, make_cases, module=module) if name == "reversal" else None


@hookimpl
def pytest_shiftedx_row(row):
    with Path("seen.log").open("a") as log:
        print(row.case_id, row.outcome, file=log)


class Acme(Dialect):
    name = "acme"
    defaults = {"top_k": 0}

    @classmethod
    def recognises(cls, listing, client):
        return listing.is_owned_by("acme")


@hookimpl
def pytest_shiftedx_dialects():
    return [Acme]


def low_temperature(evidence):
    """A rule is also checked before a run, when arms have no rows."""
    for arm in evidence.arms:
        if any(manifest.request.get("temperature", 0) > 1 for manifest in arm.manifests):
            yield Breach("its temperature is above 1", arm)


@hookimpl
def pytest_shiftedx_rules():
    wording = RuleEntry(description="We never deploy above a temperature of 1.", way_out="Lower it.")
    return [Rule("low-temperature", low_temperature, wording)]
