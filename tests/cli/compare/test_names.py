"""Deployments that are named on the Hugging Face hub, or by an Ollama's tags."""

import os
import subprocess
import sys
import threading

import pytest

from tests.support.expert import expert
from tests.support.hub import FakeHub
from tests.support.ollama import OllamaServer
from tests.support.quiz import pupil, wait_for
from tests.support.served import write_model
from tests.support.studies import OWN, POOL, decision, statuses

REPO, MB = "maker/demo-GGUF", 1 << 20


def publish(hub, place, **quants):
    place.mkdir(exist_ok=True)
    for number, (quant, fields) in enumerate(quants.items()):
        fields = {"weights": (8 - number) * MB, "size": 1000 + number, "plans": 800 - 100 * number} | fields
        write_model(place / f"demo-{quant}.gguf", quant, **fields)
    hub.publish(REPO, place)


@pytest.fixture
def hub(folder):
    hub = FakeHub()
    publish(hub, folder / "repo", BF16={}, F16={}, Q8_0={}, Q6_K={}, Q2_K={"wrong": 1})
    write_model(folder / "repo" / "mmproj-F16.gguf")
    yield hub
    hub.close()


@pytest.fixture
def start(hub, folder):
    """The hub's client reads its settings once, so each command gets a process."""

    def start(*arguments, **variables):
        settings = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(folder / "hf"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
        }
        main = "import sys; from pytest_shiftedx.cli.main import main; sys.exit(main())"
        return subprocess.Popen(
            [sys.executable, "-c", main, "compare", *arguments],
            env={key: value for key, value in os.environ.items() if key != "HF_HUB_CACHE"}
            | settings
            | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


@pytest.fixture
def compare(start):
    def compare(*arguments, **variables):
        process = start(*arguments, **variables)
        return " ".join(process.communicate()[0].split()), process.returncode

    return compare


def downloaded(hub):
    return {name.removesuffix(".gguf").removeprefix("demo-") for name, size in hub.sent.items() if size > MB}


def test_a_repository_gives_the_baseline_and_only_what_is_tested_is_fetched(hub, compare, folder):
    output, status = compare(REPO, "--fit=600MB", *OWN)
    assert (status, decision(folder)["best_fit"]) == (0, "Q6_K"), output
    assert statuses(folder) == {"Q8_0": "untested", "Q6_K": "cleared", "Q2_K": "untested"}
    assert downloaded(hub) == {"BF16", "Q6_K"}
    assert "Up to 14.7 MB may be downloaded" in output
    assert f"The baseline BF16 is the most precise file of {REPO} that fits this machine." in output
    assert "it does not fit: it takes about 696 MB, and --fit is 600 MB" in output

    # The study keeps to its revision, and another works from the cache.
    publish(hub, folder / "later", BF16={"wrong": 1}, Q8_0={"wrong": 1}, Q6_K={"wrong": 1})
    hub.sent.clear()
    assert (compare(REPO, "--fit=600MB", *OWN)[1], hub.sent) == (0, {})
    output, status = compare(f"{REPO}:bf16", f"hf.co/{REPO}:Q6_K", *OWN, "--output=next", HF_HUB_OFFLINE="1")
    assert (status, "Only the cached files" in output) == (0, True), output


@pytest.mark.parametrize(
    ("devices", "baseline"), [("", "Q8_0"), ("  CUDA0: A card (90000000 MiB, 5 MiB free)", "BF16")]
)
def test_the_baseline_must_fit_the_machine_with_its_gpus(hub, compare, folder, devices, baseline):
    publish(hub, folder / "large", BF16={"plans": 50_000_000}, Q8_0={}, Q2_K={"wrong": 1})
    compare(REPO, *OWN, "--budget=1s", DEVICES=devices)
    assert decision(folder)["baseline"] == baseline


def test_a_download_that_is_killed_goes_on_where_it_was(hub, start, compare, folder):
    never = threading.Event()
    hub.tamper = lambda name, place, piece: never.wait(60) if "Q8" in name and place > 4 * MB else piece
    command = f"{REPO}:BF16", f"{REPO}:Q8_0", *OWN
    with start(*command) as process:
        wait_for(
            lambda: any(
                4 * MB <= each.stat().st_size < 5 * MB
                for each in folder.rglob("*.incomplete")
                if hub.sent.get("demo-Q8_0.gguf", 0) >= 4 * MB
            )
        )
        process.kill()
    hub.tamper = lambda name, place, piece: piece
    output, status = compare(*command)
    assert status == 0, output
    assert hub.sent["demo-Q8_0.gguf"] <= (folder / "repo" / "demo-Q8_0.gguf").stat().st_size + MB // 4


def test_a_split_file_in_a_folder_is_one_model_and_a_cut_connection_is_mended(hub, compare, folder):
    (folder / "repo" / "Q4_0").mkdir()
    for part in (1, 2):
        write_model(
            folder / "repo" / "Q4_0" / f"demo-Q4_0-0000{part}-of-00002.gguf",
            "Q4_0",
            size=part * 500,
            weights=2 * MB,
        )
    cuts = iter([b""])
    hub.tamper = lambda name, place, piece: next(cuts, piece) if place > MB else piece
    output, status = compare(f"{REPO}:BF16", f"{REPO}:q4_0", *OWN)
    assert (status, len(decision(folder)["candidates"][0]["sha256"])) == (0, 2), output


def test_each_mistake_has_its_message(hub, compare, folder):
    def refusal(*names, **variables):
        output, status = compare(*names, *OWN, **variables)
        assert (status, "Traceback" in output) == (4, False), output
        return output

    assert "no repository on the hub" in refusal("maker/absent")
    assert "has no Q5_K; it has BF16, F16, Q2_K, Q6_K, Q8_0" in refusal(f"{REPO}:Q5_K", REPO)
    assert "is not in the cache" in refusal(REPO, HF_HUB_OFFLINE="1")
    assert "llama-server is not on PATH" in refusal(REPO, PATH="")
    hub.gated[REPO] = "hf_secret"
    assert "is gated; accept its terms" in refusal(REPO)
    hub.tamper = lambda name, place, piece: piece[::-1] if place > 2 * MB else piece
    assert "the download is broken" in refusal(REPO, HF_TOKEN="hf_secret")
    assert not list(folder.rglob("snapshots/*/*"))


def test_a_disk_that_is_too_small_is_refused_before_any_download(hub, compare, folder):
    hub.claimed["demo-Q2_K.gguf"] = 10**16
    output, status = compare(f"{REPO}:BF16", f"{REPO}:Q2_K", *OWN)
    assert (status, "has room for" in output, downloaded(hub)) == (4, True, set()), output


def test_tool_cases_reach_an_ollama_though_it_has_no_switch_for_parallel_calls(run, serve):
    finished = run(
        serve(expert), "--shiftedx-dialect=ollama", lanes={"tools": POOL["lanes"]["tools"] | {"per_level": 1}}
    )
    assert [row["outcome"] for row in finished.rows] == ["pass"] * 5


def test_tags_are_asked_through_ollama_at_the_window_that_is_needed(bench, serve, folder, monkeypatch):
    tags = {
        "demo:1b-bf16": (900, pupil()),
        "demo:1b-q8_0": (500, pupil()),
        "demo:1b-q2_K": (200, pupil(wrong=range(60))),
    }
    server = serve(tags, kind=OllamaServer)
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    command = "compare", "ollama:demo:1b-bf16", "ollama:demo:1b-q*", *OWN
    status, output = bench(*command)
    assert (status, statuses(folder)) == (0, {"1b-q2_K": "rejected", "1b-q8_0": "cleared"}), output
    assert [each["memory_bytes"] for each in decision(folder)["candidates"]] == [200 + 16384, 500 + 16384]
    assert (server.most_loaded, server.loaded, server.copies) == (1, set(), {})
    assert (bench(*command)[0], list(folder.glob("out/earlier"))) == (0, [])
    status, output = bench("compare", "ollama:demo:1b-bf16", "ollama:demo:7b*")
    assert (status, "has no such tag, only demo:1b-bf16, demo:1b-q2_K" in output) == (4, True), output


def test_a_tag_on_this_cpu_takes_what_its_process_holds(bench, serve, folder, monkeypatch):
    server = serve({"demo:bf16": (900, pupil()), "demo:q8_0": (500, pupil())}, kind=OllamaServer)
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    holds = f"weights = b'x' * {100 * MB}; print(flush=True); open(0).read()"
    command = [sys.executable, "-c", holds, "--model", server.blob_of("demo:q8_0")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runner:
        runner.stdout.readline()
        bench("compare", "ollama:demo:bf16", "ollama:demo:q8_0", *OWN)
    assert 100 * MB < decision(folder)["candidates"][0]["memory_bytes"] < 130 * MB
