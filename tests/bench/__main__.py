"""Measures the speed targets, each as a ratio within this run. Name some to run only those."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerFast

from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.lanes.context.case import ContextCase
from pytest_shiftedx.records.variants import Variant
from tests.bench import peers
from tests.bench.peers import PYTEST, WITHOUT_US
from tests.bench.timing import Line, command, race, ratio_line
from tests.support.expert import expert
from tests.support.quiz import number_of, pupil, questions, wait_for
from tests.support.server import FakeServer
from tests.support.tokenizers import counter
from tests.support.traffic import capturing, clerk, exchange, track

BENCH = Path(sys.executable).with_name("shiftedx-bench")


def real_tokenizer():
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["token*.json"]))


def write_quiz(folder, count):
    (folder / "quiz.jsonl").write_text("".join(json.dumps(case) + "\n" for case in questions(count)))
    return "--shiftedx-cases=quiz.jsonl"


def unrelated(folder):
    (folder / "test_other.py").write_text("def test_other():\n    assert True\n")
    times = race(40, ours=command(*PYTEST, cwd=folder), plain=command(*PYTEST, *WITHOUT_US, cwd=folder))
    yield ratio_line(
        "An unrelated pytest run, against one without the plugin", times["ours"], times["plain"], 1.05
    )


def against_plain_pytest(folder, count, wrong, work):
    """Both sides fail the same tests, and neither prints a traceback."""
    with closing(FakeServer(pupil(wrong=wrong))) as server:
        options, status = [f"--shiftedx-endpoint={server.url}", write_quiz(folder, count)], int(bool(wrong))
        ours = command(*PYTEST, *options, cwd=folder, status=status)
        times = race(15, ours=ours, plain=peers.plain_pytest(folder, server.url, count, status))
    most = 1.7 if count > 1 else 2
    return ratio_line(f"{work}, against plain pytest and httpx", times["ours"], times["plain"], most)


def custom_cases(folder, count, work):
    yield against_plain_pytest(folder, count, range(1, count, 2), work)
    with closing(FakeServer(pupil(wrong=range(1, count, 2)))) as server:
        options = [f"--shiftedx-endpoint={server.url}", write_quiz(folder, count)]
        ours = command(*PYTEST, *options, cwd=folder, status=int(count > 1))
        rivals = {
            "Inspect": peers.inspect_ai(folder, server.url),
            "lm-eval's command": peers.lm_eval_command(folder, server.url),
            "lm-eval's Python interface": peers.lm_eval_library(folder, server.url),
        }
        times = race(1, ours=ours, **rivals)
        # Inspect exits 0 even when it fails. Four contenders ran twice each.
        assert sum(number_of(body) is not None for body in server.requests) == 4 * 2 * count
    for name in rivals:
        line = ratio_line(f"{work}, against {name}", times["ours"], times[name], 1)
        yield replace(line, target="none: it writes no results", met=True) if "Python" in name else line


def thousand(folder):
    yield against_plain_pytest(folder, 1000, (), "1,000 custom cases, all right")
    yield from custom_cases(folder, 1000, "1,000 custom cases, half wrong")


def one(folder):
    yield from custom_cases(folder, 1, "One custom case")


def study(folder):
    """The CPU time includes the sandbox's processes, and not the stand-ins, which run in this one."""
    with closing(FakeServer(expert)) as first, closing(FakeServer(expert)) as second:
        compare = command(BENCH, "compare", f"a={first.url}", f"b={second.url}", cwd=folder)
        seconds = []
        for _ in range(6):
            shutil.rmtree(folder / "results", ignore_errors=True)
            before = sum(os.times()[2:4])
            compare()
            seconds.append(sum(os.times()[2:4]) - before)
        requests = (len(first.requests) + len(second.requests)) / len(seconds)
    cpu = statistics.median(seconds[1:])
    measured = f"{cpu:.1f} CPU s, or {cpu / requests * 1000:.0f} ms for each of {requests:.0f} requests"
    yield Line(
        "A default `compare` of two equal, instant stand-ins",
        "at most 25 ms a request",
        measured,
        cpu <= 0.025 * requests,
    )


def capture(folder):
    """The request is as long as a coding agent's."""
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "word " * 20_000}]}
    with (
        closing(FakeServer()) as server,
        capturing(server.url, folder / "traffic.jsonl") as proxy,
        httpx.Client(trust_env=False) as client,
    ):
        waits = {server.url: [], proxy.url: []}
        for url in [*waits] * 300:
            started = time.perf_counter()
            with client.stream("POST", f"{url}/v1/chat/completions", json=body) as reply:
                next(chunks := reply.iter_raw())
                waits[url].append(time.perf_counter() - started)
                list(chunks)
    direct, through = (statistics.median(each) * 1000 for each in waits.values())
    measured = f"{through - direct:.1f} ms ({through:.1f} against {direct:.1f})"
    yield Line("What `capture` adds to the first token", "under 5 ms", measured, through - direct < 5)


def large_log(folder):
    for name, count, words in (("short", 2_000_000, 60), ("long", 10_000, 20_000)):
        with (folder / "log.jsonl").open("w") as log:
            for n in range(count):
                print(json.dumps(exchange(f"Track order {n}. " + "word " * words, track(n))), file=log)
        size, started = (folder / "log.jsonl").stat().st_size, time.perf_counter()
        with closing(FakeServer(clerk())) as first, closing(FakeServer(clerk())) as second:
            arguments = [
                BENCH,
                "compare",
                first.url,
                second.url,
                "--cases=log.jsonl",
                "--config=none",
                f"--output={name}",
            ]
            with subprocess.Popen(
                arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                wait_for(lambda: any("Track order" in str(each) for each in first.requests[-1:]), 600)
                seconds = time.perf_counter() - started
                peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
        measured = f"{seconds:.0f} s, and {peak / 1e6:.0f} MB over the whole study"
        work = f"A log of {size / 1e9:.1f} GB in {count:,} requests, until its first turn is asked"
        yield Line(work, "under 60 s and 500 MB", measured, seconds < 60 and peak < 500e6)


def prompt(folder):
    ours, plain = Tokenizer.load(real_tokenizer()), PreTrainedTokenizerFast.from_pretrained(real_tokenizer())
    seeds = iter(range(100))

    def build():
        case = ContextCase(
            id="long", family="multi-key", length=131_072, position=0.5, query="after", seed=next(seeds)
        )
        return case.build(ours, Variant())

    text = ours.render(build().messages, Variant())
    times = race(7, ours=build, plain=lambda: plain(text, verbose=False))
    yield ratio_line(
        "One exact 131,072-token prompt, against one tokenizer call", times["ours"], times["plain"], 1
    )


def collection(folder):
    options = [
        "--collect-only",
        "--shiftedx-endpoint=http://127.0.0.1:1",
        "--shiftedx-config=context-release-v1",
    ]
    times = race(
        15,
        ours=command(*PYTEST, *options, cwd=folder),
        plain=command(*PYTEST, *WITHOUT_US, cwd=folder, status=5),
    )
    yield ratio_line(
        "Collecting context-release-v1, against an empty pytest run", times["ours"], times["plain"], 2
    )


def memory(folder):
    samples = []

    def model(body):
        server.requests.clear()
        status = dict(
            line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        samples.append([int(status[key].split()[0]) / 1024 for key in ("VmRSS", "VmHWM")])
        return "I do not know."

    with closing(FakeServer(model, count=counter(real_tokenizer()))) as server:
        options = [f"--shiftedx-endpoint={server.url}", f"--shiftedx-tokenizer={real_tokenizer()}"]
        options += ["--shiftedx-config=context-release-v1", "--shiftedx-min-accuracy=0"]
        with subprocess.Popen([*PYTEST, *options], cwd=folder, stdout=subprocess.DEVNULL) as process:
            assert process.wait() == 0
    # The last sixty cases all have the greatest length, so any growth among them is a leak.
    early, late = (
        statistics.median(resident for resident, _ in part) for part in (samples[-60:-40], samples[-20:])
    )
    peak = samples[-1][1]
    measured = f"peak {peak:.0f} MiB; {early:.0f} MiB, then {late:.0f} MiB forty cases later"
    yield Line(
        "Running all of context-release-v1",
        "under 600 MiB, flat",
        measured,
        peak < 600 and late < early * 1.05,
    )


def summary(folder):
    with closing(FakeServer(pupil(wrong={0}))) as server:
        options = [f"--shiftedx-endpoint={server.url}", write_quiz(folder, 2), "--shiftedx-output=model"]
        command(*PYTEST, *options, cwd=folder, status=1)()
    models = [json.loads(line) for line in (folder / "model" / "custom.jsonl").read_text().splitlines()]
    contenders = {}
    for size in (10_000, 100_000):
        with (folder / f"{size}.jsonl").open("w") as ledger:
            for label, step in (("parent", 5), ("candidate", 4)):
                for n in range(size // 2):
                    names = {"run_id": label, "label": label, "case_id": f"q{n}", "case_hash": f"{n:064x}"}
                    print(json.dumps(models[bool(n % step)] | names), file=ledger)
        arguments = [
            "summarize",
            f"{size}.jsonl",
            "--baseline=parent",
            "--output=summary.json",
            "--html=report.html",
        ]
        contenders[f"rows{size}"] = command(BENCH, *arguments, cwd=folder, status=1)
    times = race(3, **contenders)
    yield ratio_line("Summarising 100,000 rows, against 10,000", times["rows100000"], times["rows10000"], 12)


def replicas(folder):
    def slow(body):
        time.sleep(0.2 * (number_of(body) is not None))
        return pupil()(body)

    with closing(FakeServer(slow)) as first, closing(FakeServer(slow)) as second:
        alone = [*PYTEST, write_quiz(folder, 500), f"--shiftedx-endpoint={first.url}"]
        both = command(*alone, f"--shiftedx-endpoint={second.url}", "-n2", cwd=folder)
        times = race(1, warm_up=0, one=command(*alone, cwd=folder), two=both)
    gain = times["one"] / times["two"]
    measured = f"{gain:.2f}x ({times['two']:.1f} s against {times['one']:.1f} s)"
    yield Line(
        "Two replicas against one, 500 cases of 200 ms", "at least 1.8x as fast", measured, gain >= 1.8
    )


def main(names):
    targets = {
        each.__name__: each
        for each in (
            unrelated,
            thousand,
            one,
            study,
            capture,
            large_log,
            prompt,
            collection,
            memory,
            summary,
            replicas,
        )
    }
    print("| Work | Target | Measured |\n|---|---|---|")
    missed = False
    for name in names or targets:
        with tempfile.TemporaryDirectory() as folder:
            for line in targets[name](Path(folder)):
                print(
                    f"| {line.work} | {line.target} | {line.measured}{'' if line.met else ', missed'} |",
                    flush=True,
                )
                missed |= not line.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
