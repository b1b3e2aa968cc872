"""Sets what replay makes of a log beside what the keys say of the same replies. It needs real models.

python -m tests.bench.keys send URL LEVEL      asks the pool's tool cases through `capture`, as a client would
python -m tests.bench.keys table STUDY LEVEL   prints the lines for a study of that log
"""

import sys
from pathlib import Path

from openai import OpenAI

from pytest_shiftedx.analysis.paired.draws import Answers
from pytest_shiftedx.analysis.paired.sequential import SequentialTest
from pytest_shiftedx.grading.reply_faults import scored
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.lanes.stored import stored_cases
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.regrade import reply_of
from pytest_shiftedx.study.folder import StudyFolder

FAMILIES = ("arguments", "choice", "several", "nested", "follow-up", "escapes")
HOOKS = standalone_hooks()


def cases_at(level):
    section = {"revision": 2, "per_level": 28, "levels": {f"call-{name}": [int(level)] for name in FAMILIES}}
    return plan_lane(Workload(seed=1, lanes={"tools": section}), "tools", "", HOOKS).cases


def send(url, level):
    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    for case in cases_at(level):
        fields = {"messages": case.prompt.messages, "tools": case.prompt.tools, "max_tokens": 256}
        list(client.chat.completions.create(model="any", temperature=0, stream=True, **fields))


def _asked(prompt):
    return fingerprint(
        [[each["content"] for each in prompt.messages if each["role"] == "user"], prompt.tools]
    )


def table(path, level):
    folder, keys = StudyFolder(Path(path)), {_asked(case.prompt): case for case in cases_at(level)}
    study = folder.study()
    runs = folder.runs(study, HOOKS)
    turns = stored_cases(runs[study.baseline.label], HOOKS, ["custom"])

    def by_key(row):
        grade = scored(keys[_asked(turns[row.key[:2]].prompt)].grade(reply_of(row)), row.faults)
        return row.model_copy(update={"outcome": grade.outcome, "passed": bool(grade)})

    for test in (each for each in folder.tests(study, runs, HOOKS) if each.run):
        arms = [
            Answers([by_key(row) for row in run.standing_rows() if row.lane == "custom"], 1)
            for run in (runs[study.baseline.label], test.run)
        ]
        changes = [rows[0].passed - arms[0].rows[key][0].passed for key, rows in arms[1].rows.items()]
        keyed, traffic = SequentialTest(test.order, *arms, test.limits).result(), test.comparison.traffic
        cells = [
            level,
            test.deployment.label,
            len(changes),
            len(traffic.changed),
            len(traffic.ties),
            test.status,
        ]
        print("|", " | ".join(map(str, [*cells, changes.count(-1), changes.count(1), keyed.status])), "|")


if __name__ == "__main__":
    {"send": send, "table": table}[sys.argv[1]](*sys.argv[2:])
