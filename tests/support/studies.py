"""Small workloads for `compare`, and readers of what it leaves in its folder."""

import json

LEVELS = [1, 2, 3, 4, 5]
POOL = {
    "seed": 3,
    "lanes": {
        "quality": {"revision": 2, "per_level": 8, "levels": {"sums": LEVELS, "lookup": LEVELS}},
        "tools": {"revision": 2, "per_level": 8, "levels": {"call-arguments": LEVELS}},
    },
}
QUICK = ("--config=pool.json", "--margin=0.2", "--output=out")
OWN = ("--config=none", "--cases=own.json", "--margin=0.2", "--output=out")


def decision(folder, name="out"):
    return json.loads((folder / name / "summary.json").read_text())["decision"]


def statuses(folder, name="out"):
    return {each["label"]: each["status"] for each in decision(folder, name)["candidates"]}


def events(folder):
    return [line.split() for line in (folder / "servers.log").read_text().splitlines()]
