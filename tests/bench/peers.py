"""The same questions, put to the same server by plain pytest, Inspect and lm-eval."""

import json
import sys
from pathlib import Path

from tests.bench.timing import command

PEERS = Path(__file__).parents[2] / ".venv-peers" / "bin"
# Hypothesis is only there for our own tests, so users do not pay for its plugin.
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest")
WITHOUT_US = ("-p", "no:pytest_shiftedx.plugin")

PLAIN_TEST = """
import httpx, pytest

@pytest.fixture(scope="session")
def client():
    with httpx.Client(trust_env=False, verify=False) as client:
        yield client

@pytest.mark.parametrize("n", range({count}))
def test_question(client, n):
    body = dict(model="fake-model", messages=[dict(role="user", content=f"Question {{n}}?")])
    reply = client.post("{url}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
    if f'"a{{n}}"' not in reply:
        pytest.fail(f"expected a{{n}}, got {{reply}}", pytrace=False)
"""
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import includes

@task
def quiz():
    fields = FieldSpec(input="prompt", target="expected")
    return Task(dataset=json_dataset("quiz.jsonl", fields), scorer=includes())
"""
LM_EVAL_TASK = {
    "task": "quiz",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "quiz.jsonl"}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "prompt",
    "doc_to_target": "expected",
    "generation_kwargs": {"until": []},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
# Its Python interface without the bundled tasks is its quickest way, and writes nothing.
LM_EVAL_RUN = """
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

simple_evaluate(
    model="local-chat-completions",
    model_args="model=fake-model,base_url={url}/v1/chat/completions,num_concurrent=1",
    tasks=["quiz"],
    apply_chat_template=True,
    task_manager=TaskManager(include_path=".", include_defaults=False),
)
"""


def plain_pytest(folder, url, count, status=0):
    (folder / "test_plain.py").write_text(PLAIN_TEST.format(url=url, count=count))
    return command(*PYTEST, *WITHOUT_US, "test_plain.py", cwd=folder, status=status)


def inspect_ai(folder, url):
    (folder / "quiz_task.py").write_text(INSPECT_TASK)
    options = "--model=openai-api/fake/fake-model --max-connections=1 --max-samples=1 --display=none"
    quickest = "--no-log-realtime --ctl-server=false"
    env = {"FAKE_API_KEY": "none", "FAKE_BASE_URL": f"{url}/v1"}
    return command(
        PEERS / "inspect", "eval", "quiz_task.py", *f"{options} {quickest}".split(), cwd=folder, env=env
    )


def lm_eval_command(folder, url):
    (folder / "quiz.yaml").write_text(json.dumps(LM_EVAL_TASK))
    options = "--model=local-chat-completions --apply_chat_template --include_path=. --tasks=quiz"
    model = f"--model_args=model=fake-model,base_url={url}/v1/chat/completions,num_concurrent=1"
    return command(
        PEERS / "lm_eval", "run", *options.split(), model, "--output_path=out", "--log_samples", cwd=folder
    )


def lm_eval_library(folder, url):
    (folder / "quiz.yaml").write_text(json.dumps(LM_EVAL_TASK))
    return command(PEERS / "python", "-c", LM_EVAL_RUN.format(url=url), cwd=folder)
