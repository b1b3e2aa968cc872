"""Small workloads for `compare`, and readers of what it leaves in its folder."""

import json

from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.workload import Workload
from tests.support.server import is_probe

LEVELS = [1, 2, 3, 4, 5]
POOL = {
    "seed": 3,
    "lanes": {
        "quality": {"revision": 2, "per_level": 8, "levels": {"sums": LEVELS, "lookup": LEVELS}},
        "tools": {"revision": 2, "per_level": 8, "levels": {"call-arguments": LEVELS}},
    },
}
QUICK = ("--config=pool.json", "--context=0", "--margin=0.2", "--output=out")
OWN = ("--config=none", "--cases=own.json", "--margin=0.2", "--output=out")


def decision(folder, name="out"):
    return json.loads((folder / name / "summary.json").read_text())["decision"]


def statuses(folder, name="out"):
    return {each["label"]: each["status"] for each in decision(folder, name)["candidates"]}


def events(folder):
    return [line.split() for line in (folder / "servers.log").read_text().splitlines()]


def candidate(folder, name="out"):
    return decision(folder, name)["candidates"][0]


def family_finder(path):
    """Return a function that tells a request's family, once the study has written its workload there."""
    families = {}

    def family_of(body):
        key = json.dumps(body["messages"])
        if key not in families and path.exists() and not is_probe(body):
            workload = load(Workload, path)
            for lane in workload.lanes.keys() & {"quality", "tools"}:
                cases = plan_lane(workload, lane, "", standalone_hooks()).cases
                families.update({json.dumps(case.prompt.messages): case.family for case in cases})
        return families.get(key)

    return family_of
