"""What the page says. The browser tests have how it looks and behaves."""

import html
import json
import re
import shlex
from base64 import b64encode
from hashlib import sha256

import pytest

from pytest_shiftedx.analysis.scores.recordings import compare, score
from pytest_shiftedx.records.recording import Recording
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.report.html import render_scorecard_html
from pytest_shiftedx.report.page import cases
from pytest_shiftedx.report.page.plots import shortened
from tests.support.pages import HOSTILE, decided_page, page_of, text_of
from tests.support.quiz import asked, pupil, questions, quiz
from tests.support.records import make_run
from tests.support.reports import full_run


def answer_of(page):
    return text_of(page, "<h1>", "</section>")


def ranked(page):
    return re.findall(r"<b>([^<]*)</b> <span class=\"pill\">([^<]*)", page.partition("</table>")[0])


def data_of(page):
    return json.loads(re.search(r'id="case-data">(.*?)</script>', page, re.DOTALL)[1])


def listed_ids(page):
    return [case["id"] for case in data_of(page)["cases"]]


@pytest.fixture(scope="module")
def page():
    return page_of(full_run("parent"), full_run("q4", loss=0.25, speed=60), baseline="parent")


def test_the_four_questions_come_in_order_and_every_figure_follows(page):
    parts = [
        "What do I ship? q4 may not ship",
        "What does each candidate cost?",
        "What broke?",
        "Can I believe it?",
    ]
    parts += ["Passed Accuracy", "Paired accuracy", "Top-1 agreement", "Effective length", "Reliability"]
    places = [text_of(page).index(part) for part in [*parts, "Latency", "Draft acceptance"]]
    assert places == sorted(places)


def test_a_violation_stands_right_under_the_answer():
    text = text_of(page_of(make_run("a", context="PP"), make_run("b", context="PI"), baseline="a"))
    parts = [
        "b may not ship",
        "violation prompt-length-mismatch",
        "Way out",
        "What does each candidate cost?",
    ]
    assert sorted(parts, key=text.index) == parts


def test_a_void_lane_has_its_reason_and_no_figure():
    runs = make_run("a", context="PPP", quality="P" * 9), make_run("b", context="PWI", quality="P" * 9)
    text = text_of(page_of(*runs, baseline="a"), end="Can I believe it?")
    assert "context no score a violation voids it" in text
    assert "points of score" not in text and "No family scored lower" not in text


def test_another_candidates_violation_does_not_stand_beside_the_pick():
    runs = [make_run(label, context="P" * 89 + last) for label, last in zip("abc", "PPI", strict=True)]
    parts = ["b may ship", "Can I believe it?", "violation prompt-length-mismatch"]
    assert sorted(parts, key=text_of(page_of(*runs, baseline="a")).index) == parts


def test_the_page_of_a_study_has_its_decision_and_the_evidence(serve, bench, folder):
    (folder / "own.json").write_text(json.dumps(questions(60)))
    models = {"old": pupil(), "bad": pupil(wrong=range(60)), "new": pupil()}
    deployments = [f"{label}={serve(model, name=label).url}" for label, model in models.items()]
    bench("compare", *deployments, "--config=none", "--cases=own.json", "--margin=0.2", "--output=out")
    page = (folder / "out" / "report.html").read_text()
    decision = json.loads((folder / "out" / "summary.json").read_text())["decision"]
    assert answer_of(page).startswith(f"new may ship {decision['answer']}")
    assert ranked(page) == [("new", "may ship"), ("bad", "may not ship"), ("old", "baseline")]
    assert (
        re.findall(r">(\d+) pairs</text>", page)
        == [str(each["pairs"]) for each in decision["candidates"]][::-1]
    )
    assert next_commands(folder / "out" / "bad")[0][:2] == ["compare", deployments[0]]
    assert all(case["question"] for case in data_of(page)["cases"])


def test_a_decision_gives_the_sentence_the_order_and_the_next_command():
    page = decided_page()
    assert answer_of(page).startswith("Q8 may ship Ship Q8, the smallest that is cleared. 0.0 points")
    assert "380 MB in size 54% of the baseline" in answer_of(page)
    assert "Q4 could still be cleared. shiftedx-bench compare BF16.gguf Q4.gguf --budget 30m" in answer_of(
        page
    )
    assert ranked(page) == [
        ("Q8", "may ship"),
        ("Q4", "may not ship yet"),
        ("F16", "not tested"),
        ("Q2", "may not ship"),
        ("BF16", "baseline"),
    ]
    assert re.findall(r">(\d+) pairs</text>", page) == ["85", "40", "9"]
    assert "The pilot left out 1 of 2 families of cases. Not tested: F16." in text_of(page)


def test_rejected_candidates_are_ranked_by_drift_and_not_by_a_loss_over_a_few_pairs():
    figures = {"Q2": (-0.9, 6.2), "Q4": (-1, 0.17)}
    rejected = [
        {"label": label, "status": "rejected", "delta": delta, "kl": kl}
        for label, (delta, kl) in figures.items()
    ]
    page = decided_page(pick=None, candidates=rejected)
    assert "<h1>No candidate may ship</h1>" in page
    assert [name for name, _ in ranked(page)] == ["Q4", "Q2", "BF16"]


def test_without_a_decision_the_smallest_that_may_ship_is_first():
    def sized(label, letters, size):
        return make_run(label, quality=letters, server={"weights": f"9 parameters in {size}000000 bytes"})

    runs = [sized("a-big", "P" * 90, 400), sized("b-bad", "PW" * 45, 100), sized("c-small", "P" * 90, 300)]
    page = page_of(sized("parent", "P" * 90, 700), *runs, baseline="parent")
    assert [name for name, _ in ranked(page)] == ["c-small", "a-big", "b-bad", "parent"]
    said = "Ship c-small: over 90 cases, any loss against parent is within 5 points, and a-big may ship too."
    assert answer_of(page).startswith(f"c-small may ship {said}")


def next_commands(path):
    found = re.search(r'<div class="command"><pre>(.*?)</pre>', (path / "report.html").read_text(), re.DOTALL)
    return [shlex.split(line)[1:] for line in html.unescape(found[1]).splitlines()]


@pytest.mark.parametrize("first", [["--shiftedx-limit=2"], ["-k", "q0 or q1"]])
def test_the_next_command_goes_on_with_the_same_work_in_the_same_folders(serve, run, pytester, folder, first):
    (folder / "my cases.json").write_text(json.dumps(questions(20)))
    old, new = serve(pupil()), serve(pupil())
    work = "--shiftedx-cases=my cases.json", "--shiftedx-request=top_k=7", *first
    run(old, *work, "--shiftedx-label=old", output="old")
    done = run(new, *work, "--shiftedx-baseline=old", "--shiftedx-margin=0.3", "--shiftedx-gate=significant")
    assert [pytester.runpytest(*words).ret for words in next_commands(done.path)] == [0, 0]
    assert sorted(asked(old)) == sorted(set(asked(new))) == list(range(20))
    assert done.summary["comparisons"][0]["status"] == "cleared"


def test_the_next_command_of_a_single_run_asks_its_work_again_with_it_as_baseline(
    serve, run, pytester, folder
):
    done = run(server := serve(pupil()), lanes=quiz(3))
    [words] = next_commands(done.path)
    assert (pytester.runpytest(*words).ret, asked(server)) == (0, [0, 1, 2] * 2)
    assert f"--shiftedx-baseline={done.path}" in words


def test_the_next_command_asks_the_own_test_that_was_lost(serve, run, pytester, folder):
    pytester.makepyfile(
        test_mine="""
        import pytest

        @pytest.mark.shiftedx(critical=True)
        def test_it(shiftedx_endpoint): assert "a1" in shiftedx_endpoint.chat("Question 1?").content
        """
    )
    run(serve(pupil()), "test_mine.py", "--shiftedx-label=old", output="old")
    done = run(
        bad := serve(pupil(wrong={1})),
        "test_mine.py",
        "--shiftedx-baseline=old",
        "--shiftedx-gate=significant",
    )
    [words] = next_commands(done.path)
    assert (pytester.runpytest(*words).ret, asked(bad)) == (1, [1, 1])


def test_a_real_loss_within_the_margin_is_not_called_hopeless():
    def advice(lost):
        return answer_of(
            page_of(
                make_run("a", quality="P" * 400),
                make_run("b", quality=("W" * lost).ljust(400, "P")),
                baseline="a",
            )
        )

    assert "Ship b: " in advice(8)
    assert re.search("may be past the margin of 5 points.*Ask both deployments more", advice(16))
    assert "Keep a: it is at least 16 points worse, and its estimate is past the margin" in advice(80)
    assert "More cases would not help." in advice(80)


def test_a_gate_that_fails_a_candidate_which_may_ship_is_not_hidden():
    runs = make_run("a", quality="P" * 99), make_run("b", quality="W" + "P" * 98)
    text = text_of(page_of(*runs, baseline="a", margin=0.1, gate="zero-regression"))
    assert re.search("b may ship .* gate failed zero-regression .* What does each candidate cost", text)


def test_changes_over_different_cases_are_said_to_be():
    runs = make_run("a", quality="PPPP"), make_run("b", quality="PWPP"), make_run("c", quality="PW..")
    assert "answered different cases" in page_of(*runs, baseline="a")
    assert "answered different cases" not in page_of(*runs[:2], baseline="a")


def test_a_single_run_has_its_scores_and_no_decision():
    page = page_of(full_run("alone"), min_accuracy=0.99)
    assert answer_of(page).startswith("No decision Nothing was compared")
    assert "gate failed min-accuracy" in text_of(page)
    assert re.findall(r'<section id="(\w+)"', page)[1:] == [
        *("scores", "context", "calibration", "speed", "trust", "cases")
    ]


def test_what_was_run_is_what_was_asked_and_sent():
    runs = (
        make_run("a", quality="PPPP", tools="PP", drift="M"),
        make_run("b", quality="PP..", tools="..", drift="M"),
    )
    text = text_of(page_of(*runs, baseline="a"), "What was run")
    assert "Asked 3 cases: quality 2, drift 1" in text
    assert "Request in drift temperature 0, max_tokens 24, " in text
    assert "Request in quality temperature 0, max_tokens 4096 " in text
    assert "b: Not run: tools. b: No result for 2 of 4 planned in quality." in text
    assert "Not in the workload: context, agentic, vision." in text


def test_a_run_records_the_budget_of_forced_drift(run, serve):
    finished = run(serve(), lanes={"drift": {"count": 1, "forced": {"reply_tokens": 7}}})
    assert "max_tokens 7," in text_of((finished.path / "report.html").read_text(), "Request in drift")


def test_the_page_refers_to_nothing_outside_itself(page):
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page))
    assert not re.search(r"url\(|@import", page)
    script = re.search(r"<script>(.*)</script>", page, re.DOTALL)[1]
    assert f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'" in html.unescape(page)


def test_a_long_run_lists_changes_and_failures_first_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(cases, "MOST_ANSWERS", 8)
    monkeypatch.setattr(cases, "MOST_TEXT", 0)
    page = page_of(make_run("a", quality="PPPPWPWP"), make_run("b", quality="PPPPWEPW"), baseline="a")
    assert listed_ids(page) == ["q-7", "q-6", "q-5", "q-4"]
    assert "the first 4 of 8 cases. The last 4 have results alone." in text_of(page)


def test_among_many_trials_the_odd_one_is_shown():
    [case] = data_of(page_of(make_run(quality=[*"PPPPPPPW"])))["cases"]
    assert (case["trials"][-1][0]["about"], case["moreTrials"]) == ("trial 8, 1.00 s", 3)


def test_a_long_reply_keeps_both_ends():
    page = page_of(make_run(quality="W", row={"response": {"content": "start" + "x" * 9992 + "end"}}))
    assert re.fullmatch(r"startx+\n\[8,000 more characters left out\]\nx+end", data_of(page)["texts"][-1])


def test_only_the_standing_row_of_a_bare_ledger_is_listed():
    rows = make_run(quality="E", row={"reason": "out of memory"}).rows + make_run(quality="P").rows
    page = page_of(Run(rows))
    assert listed_ids(page) == ["q-0"]
    assert "out of memory" not in page
    assert "rerun" not in data_of(page)["cases"][0]["trials"][0][0]


def test_a_damaged_workload_file_costs_only_the_questions(run, serve, bench, folder):
    finished = run(serve(), lanes={"quality": {"count": 1}})
    (finished.path / "stored-workload.json").write_text("{")
    bench("summarize", "run", "--html=again.html")
    assert data_of((finished.path / "report.html").read_text())["cases"][0]["question"]
    assert not data_of((folder / "again.html").read_text())["cases"][0]["question"]


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["BF16", "Q4_K_M"], ["BF16", "Q4_K_M"]),
        (["Llama-3.1-8B-BF16.gguf", "Llama-3.1-8B-Q4_K_M.gguf"], ["BF16", "Q4_K_M"]),
        (["Llama-3.1-8B-Instruct", "Llama-3.1-8B-Instruct-4bit"], ["Instruct", "Instruct-4bit"]),
        (["Llama-3.1-8B-Instruct"], ["Llama-3.1-8B-Instruct"]),
    ],
)
def test_the_plot_names_a_candidate_by_what_tells_it_apart(names, short):
    assert list(shortened(names).values()) == short


def test_a_recording_has_a_page_too():
    def card(answer):
        keys = ["model_revision", "prompt_revision", "hardware", "confidence_method"]
        records = [{"id": "a", "answer": answer, "confidence": 0.9, "latency_ms": 150}]
        manifest = dict.fromkeys(keys, "stated") | {"model": HOSTILE}
        return score(
            Recording(manifest=manifest, source="typed", labels={"a": "x", "b": "y"}, records=records)
        )

    current = card("x")
    current.comparison = compare(current, card("z"))
    page = render_scorecard_html(current)
    assert "1/2 50.0% 9.5 to 90.5% 50.0% 150 ms" in text_of(page)
    assert "+50.0 0.0 -0.8000 +0 ms" in text_of(page)
    assert "ECE 0.1000 (stated)" in text_of(page)
    assert "<img" not in page


def test_the_command_on_the_page_asks_that_one_case_again(run, serve, pytester):
    server = serve(lambda body: "no idea")
    finished = run(server, "--shiftedx-label=my q4", lanes={"quality": {"count": 3}})
    data = data_of((finished.path / "report.html").read_text())
    command = " ".join(data["texts"][part] for part in data["cases"][-1]["trials"][0][0]["rerun"])
    asked, server.requests = server.requests[-1], []
    assert "--shiftedx-expect-model=" in command
    pytester.runpytest(*shlex.split(command)[1:]).assert_outcomes(failed=1)
    assert server.requests[-1] == asked
