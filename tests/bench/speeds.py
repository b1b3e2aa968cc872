"""Sets the speeds that a run reports beside llama-bench's. It needs llama.cpp on PATH, and an idle machine.

python -m tests.bench.speeds MODEL.gguf...
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from pytest_shiftedx import load_run

ROUNDS, CASES, REPLY_TOKENS = 3, 2, 64


def ours(model):
    """Return the prompt's length, and the summary's prefill and decode speeds. The budget ends each reply."""
    with tempfile.TemporaryDirectory() as folder:
        cases, output = Path(folder, "cases.json"), Path(folder, "out")
        texts = (
            " ".join(f"Shelf {n} holds {n * 7 + case} books." for n in range(60)) for case in range(CASES)
        )
        rows = [{"prompt": f"Copy this text: {text}", "expected": "59", "match": "regex"} for text in texts]
        cases.write_text(json.dumps(rows))
        serve = f"llama-server -m {shlex.quote(model)} -c 4096 -np 1 --host 127.0.0.1 --port {{port}}"
        options = {"serve": serve, "cases": cases, "output": output, "request": f"max_tokens={REPLY_TOKENS}"}
        command = [
            sys.executable,
            "-m",
            "pytest",
            *(f"--shiftedx-{key}={value}" for key, value in options.items()),
        ]
        subprocess.run(command, cwd=folder, capture_output=True)
        speeds = json.loads((output / "summary.json").read_text())["arms"][0]["performance"]
        return (
            load_run(output).rows[0].telemetry.prompt_tokens,
            speeds["prefill_tok_s"],
            speeds["decode_tok_s"],
        )


def llama_bench(model, prompt, written, depth):
    command = [
        "llama-bench",
        "-m",
        model,
        "-o",
        "json",
        "-r",
        CASES,
        "-p",
        prompt,
        "-n",
        written,
        "-d",
        depth,
    ]
    return json.loads(subprocess.run(map(str, command), capture_output=True, check=True).stdout)[0]["avg_ts"]


def main(models):
    print("| File | Prompt | Prefill | llama-bench | Decode | llama-bench |")
    for model in (str(Path(each).absolute()) for each in models):
        rounds = []
        for _ in range(ROUNDS):
            tokens, prefill, decode = ours(model)
            theirs = llama_bench(model, tokens, 0, 0), llama_bench(model, 0, REPLY_TOKENS, tokens)
            rounds.append((tokens, prefill, theirs[0], decode, theirs[1]))
        print("|", Path(model).stem, *(f"| {median(each):.1f}" for each in zip(*rounds, strict=True)), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
