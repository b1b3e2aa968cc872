"""Every lane, through a failing server, while the run is killed and resumed again and again."""

import json
import random
import threading
from collections import Counter

from pytest_shiftedx.records.row import SETTLED
from tests.support.expert import expert, expert_count
from tests.support.faults import FAULTS, http_error, stall
from tests.support.fixtures import Finished
from tests.support.quiz import quiz, start_pytest
from tests.support.tokenizers import saved_tokenizer

WINDOW = 8192
LANES = {
    "context": {
        "grids": [{"lengths": [512, 1024], "positions": [0.5], "families": ["single-fact", "multi-hop"]}]
    },
    "quality": {"count": 10},
    "tools": {"count": 8},
    "agentic": {},
    "vision": {"count": 4},
    "drift": {"count": 3},
    "boundary": {},
    **quiz(8),
}
SCORES = ("planned", "graded", "passed", "accuracy", "ci", "outcomes", "calibration", "tool_call_messages")


def flawed_model(count):
    """Gets the same cases wrong every time, so that a lost or doubled row would move a score."""

    def model(body):
        if count(body) > WINDOW:
            return http_error(400, "the prompt exceeds the context window")
        return "I do not know." if body.get("seed", 1) % 4 == 0 and "tools" not in body else expert(body)

    return model


class Chaos:
    """Serves each fault twice over, in a seeded order, and kills the run in the middle of some requests."""

    def __init__(self, model, dice):
        self.model = model
        steps = [*FAULTS.values()] * 2 + ["kill"] * 5 + [None] * 25
        dice.shuffle(steps)
        self.steps = steps
        self.lock = threading.Lock()
        self.process = None

    def __call__(self, body):
        with self.lock:
            step = self.steps.pop() if self.steps else None
        if step == "kill":
            self.process.kill()
            return stall
        return step or self.model(body)


def scores(summary):
    [arm] = summary["arms"]
    return {name: {key: lane[key] for key in SCORES} for name, lane in arm["lanes"].items()}


def test_a_battered_run_ends_with_the_scores_of_a_clean_one(serve, run, folder):
    tokenizer = saved_tokenizer(folder)
    count = expert_count(tokenizer)
    options = [
        f"--shiftedx-tokenizer={tokenizer}",
        f"--shiftedx-declare=context_window={WINDOW}",
        "--shiftedx-min-accuracy=0",
        "--shiftedx-allow-unisolated",
        "--shiftedx-stream=on",
    ]
    clean = run(serve(flawed_model(count), count=count), *options, lanes=LANES, output="clean")
    assert clean.status == 0
    assert scores(clean.summary).keys() == LANES.keys()
    assert {"pass", "unparsed", "measured"} <= {row["outcome"] for row in clean.rows}

    dice = random.Random(8)
    chaos = Chaos(flawed_model(count), dice)
    server = serve(chaos, count=count)
    options += [
        f"--shiftedx-endpoint={server.url}",
        "--shiftedx-config=workload.json",
        "--shiftedx-output=run",
    ]
    statuses = []
    while chaos.steps or statuses[-1] != 0:
        assert len(statuses) < 40, statuses
        deadline = ["--shiftedx-timeout=0.7"] if chaos.steps else []
        with start_pytest(*options, *deadline) as chaos.process:
            output, _ = chaos.process.communicate()
        statuses.append(chaos.process.returncode)
        assert "Traceback" not in output, output
        if statuses[-1] == -9 and (ledgers := sorted((folder / "run").glob("*.jsonl"))):
            tear(dice.choice(ledgers), dice)

    battered = Finished(None, folder / "run")
    assert statuses.count(-9) == 5
    assert set(statuses) <= {0, 11, -9}
    assert scores(battered.summary) == scores(clean.summary)
    assert sum(row["outcome"] == "error" for row in battered.rows) >= len(FAULTS)
    settled = Counter(row["nodeid"] for row in battered.rows if row["outcome"] in SETTLED)
    assert set(settled.values()) == {1}


def tear(ledger, dice):
    """Leave the start of a row behind, as a kill in the middle of a write would."""
    if (text := ledger.read_text()).endswith("\n"):
        row = json.dumps(json.loads(text.split("\n")[0]))
        ledger.write_text(text + row[: dice.randrange(1, len(row) - 1)])
