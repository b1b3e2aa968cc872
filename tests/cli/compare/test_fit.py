"""Memory, --fit, and the picture of --all."""

import io
import json
import re

import pytest
from PIL import Image

from pytest_shiftedx import load_run
from pytest_shiftedx.cli.main import build_parser
from tests.support.pages import text_of
from tests.support.quiz import pupil
from tests.support.served import write_model
from tests.support.studies import OWN, QUICK, candidate, decision, events, statuses

SMALL = ("--config=pool.json", "--margin=0.2", "--output=out")


def quants(folder, **models):
    return [
        write_model(folder / f"m-{quant}.gguf", quant, size=9000 - 1000 * number, **fields)
        for number, (quant, fields) in enumerate(models.items())
    ]


@pytest.mark.parametrize(
    ("text", "size"), [("16GB", 16e9), ("1,5 gb", 1.5e9), ("800M", 8e8), ("2GiB", 2 << 30)]
)
def test_a_limit_is_read_as_people_type_it(text, size):
    assert build_parser(["compare"]).parse_args(["compare", "--fit", text]).fit == size


def test_what_cannot_be_measured_is_refused(bench, serve, folder):
    for limit, message in [("16", "must be a size with its unit"), ("16GB", "b is a URL")]:
        status, output = bench(
            "compare", *quants(folder, F16={}), f"b={serve(pupil()).url}", f"--fit={limit}"
        )
        assert (status, message in output) == (4, True), output


def test_memory_is_the_processs_on_a_cpu_and_llama_cpps_count_on_a_gpu(bench, folder):
    on_gpu = {"plans": 5000, "buffers": {"CUDA0": 4000}, "wrong": 1}
    bench("compare", *quants(folder, F16={"holds": 400}, Q8_0={}, Q2_K=on_gpu), *OWN)
    found = decision(folder)
    counted, small = (each["memory_bytes"] for each in found["candidates"])
    assert counted == (5000 + 64) << 20
    assert found["baseline_result"]["memory_bytes"] - small == pytest.approx(400e6, rel=0.05)


def test_the_best_that_fits_is_named_with_its_loss_though_none_is_cleared(bench, folder):
    models = quants(
        folder, F16={"holds": 400}, Q8_0={"holds": 400, "plans": 100}, Q6_K={"wrong": 0.5}, Q2_K={"wrong": 1}
    )
    status, output = bench("compare", *models, *SMALL, "--fit=300MB", "--context=1024")
    found = decision(folder)
    assert (status, found["pick"], found["best_fit"], found["next"]) == (1, None, "Q6_K", None), output
    assert statuses(folder) == {"Q8_0": "untested", "Q6_K": "rejected", "Q2_K": "rejected"}
    too_large, best, worst = found["candidates"]
    assert (too_large["cases"], too_large["memory_is_estimate"], worst["placed"]) == (0, False, None)
    assert "it does not fit" in too_large["reasons"][0]
    rows = [row for row in load_run("out/Q6_K").rows if row.lane in ("quality", "tools")]
    assert (best["pairs"], best["delta"]) == (50, pytest.approx(sum(row.passed for row in rows) / 50 - 1))
    assert best["ci"][0] < -0.5 < best["ci"][1] < -0.2
    assert sum(each["pairs"] for each in best["placed"]["by_skill"].values()) == 50
    assert [(each["tokens"], each["pairs"] > 20) for each in best["depths"]] == [(1024, True)]
    assert found["answer"].startswith("Nothing that fits in 300 MB is cleared. The best that fits is Q6_K")
    assert "at 1,024 tokens" in found["answer"] and "Skills" in output
    assert "smaller --context" not in output  # no window is smaller than this one
    assert "Q6_K is the best that fits" in (folder / "out" / "report.html").read_text()


def test_a_quant_that_calls_no_tool_is_still_the_best_that_fits(bench, folder):
    models = quants(folder, F16={"holds": 400}, Q4_K_M={"calls_none": True})
    status, output = bench("compare", *models, *SMALL, "--fit=300MB", "--context=1024")
    found, best = decision(folder), candidate(folder)
    assert (status, found["best_fit"], found["next"]) == (1, "Q4_K_M", None), output
    assert "no reply held one" in best["reasons"][-1]
    changes = {skill: each["delta"] for skill, each in best["placed"]["by_skill"].items()}
    assert (changes.pop("tool-calls"), set(changes.values())) == (-1, {0})
    assert best["depths"][0]["pairs"] > 20
    assert best["cause"]["seen"].startswith("it loses cases in tool-calls")
    assert f"{best['delta'] * 100:.1f}" in text_of((folder / "out" / "report.html").read_text(), end="broke?")


def test_a_quant_that_calls_no_tool_keeps_its_figures_and_its_place_on_a_card(bench, folder):
    models = quants(folder, F16={}, Q8_0={}, Q4_K_M={"calls_none": True})
    (card := folder / "README.md").write_text("# Quants\n")
    bench("compare", *models, *SMALL, "--context=0", "--all", "--card=README.md")
    line = next(each for each in card.read_text().splitlines() if each.startswith("| Q4_K_M"))
    assert f"| {candidate(folder)['delta'] * 100:.1f} |" in line
    assert (folder / re.search(r"!\[.*\]\((.*)\)", card.read_text())[1]).exists()


def test_where_nothing_fits_no_model_is_loaded(bench, folder):
    status, output = bench(
        "compare", *quants(folder, F16={"plans": 900}, Q8_0={"plans": 500}), *OWN, "--fit=0.1GB"
    )
    assert (status, decision(folder)["answer"]) == (
        1,
        "Nothing fits in 100 MB: the least is 591 MB, for Q8_0.",
    )
    assert not (folder / "servers.log").exists(), output
    assert "A larger quant may fit with a smaller --context." in output


def test_a_baseline_that_fits_is_better_than_a_rejected_candidate(bench, folder):
    bench("compare", *quants(folder, F16={}, Q8_0={"wrong": 1}), *OWN, "--fit=16GB")
    assert (decision(folder)["best_fit"], candidate(folder)["placed"]) == ("F16", None)


def test_the_window_is_the_context_and_grows_without_costing_an_answer(bench, folder):
    models = quants(folder, F16={}, Q8_0={})
    for context, window in [(1024, "4096"), (5000, "5000"), (1024, "5000")]:
        status, output = bench("compare", *models, *SMALL, f"--context={context}")
        assert (status, events(folder)[-1][-1], candidate(folder)["memory_window"]) == (
            0,
            window,
            int(window),
        ), output
    assert not (folder / "out" / "earlier").exists()


def test_all_candidates_are_placed_on_the_same_cases_and_drawn_for_the_page_and_the_card(bench, folder):
    models = quants(folder, F16={"holds": 200}, Q8_0={"holds": 100}, Q2_K={"wrong": 0.6})
    status, output = bench("compare", *models, *QUICK, "--all", "--card=README.md")
    assert (status, [each["placed"]["pairs"] for each in decision(folder)["candidates"]]) == (0, [50, 50]), (
        output
    )
    assert "(shiftedx-comparison.png)" in (folder / "README.md").read_text()
    assert (
        '<a download="shiftedx-comparison.png" href="data:image/png'
        in (folder / "out" / "report.html").read_text()
    )
    image = Image.open(io.BytesIO((folder / "shiftedx-comparison.png").read_bytes()))

    def middle(colour):
        plot = ((x, y) for x in range(0, image.width, 2) for y in range(200, 800, 2))
        xs, ys = zip(*(each for each in plot if image.getpixel(each) == colour), strict=True)
        return sum(xs) / len(xs), sum(ys) / len(ys)

    cleared, rejected = middle((0x12, 0x71, 0x3F)), middle((0xBB, 0x27, 0x30))
    assert cleared[0] > rejected[0] and cleared[1] < rejected[1]
    assert bench("summarize", "out", "--output=again.json")[0] == 0
    assert json.loads((folder / "again.json").read_text())["decision"] == decision(folder)


def test_both_pages_give_the_files_size_and_how_it_was_served(bench, folder):
    models = quants(folder, F16={"weights": 6 * 10**6}, Q8_0={"weights": 3 * 10**6})
    bench("compare", *models, *OWN, "--server-args=--threads 3")
    for page in (folder / "out", folder / "out" / "Q8_0"):
        text = text_of((page / "report.html").read_text())
        assert "3.01 MB in size" in text
        assert re.search(r"Server's command llama-server .*--threads 3 .*-c 16384", text)
