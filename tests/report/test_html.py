import html
import re
import shlex
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser

import pytest

from pytest_shiftedx.analysis.recordings import compare, score
from pytest_shiftedx.records.recording import Recording
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.report import case_list
from pytest_shiftedx.report.html import render_html, render_scorecard_html
from tests.support.records import make_run
from tests.support.reports import full_run, summary_of

HOSTILE = "</pre></script><img src=x onerror=alert(1)>\"'\u202e"


def page_of(*runs, **options):
    return render_html(summary_of(*runs, **options), runs)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("</style>")[2])).split())


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def listed_ids(page):
    return re.findall(r"<code>(.*?)</code>", page)


@pytest.fixture(scope="module")
def page():
    return page_of(full_run("parent"), full_run("q4", loss=0.25, speed=60), baseline="parent")


def test_the_verdict_comes_first_and_every_part_follows(page):
    parts = [
        "may not ship q4 against parent",
        "gate failed",
        "Passed Accuracy",
        "Paired accuracy",
        "Top-1 agreement",
    ]
    parts += ["Effective length", "Reliability", "Latency", "Draft acceptance", "Flips and failures first"]
    places = [text_of(page).index(part) for part in parts]
    assert places == sorted(places)


def test_a_violation_comes_before_even_the_verdict():
    text = text_of(page_of(make_run("a", context="PP"), make_run("b", context="PI"), baseline="a"))
    assert text.index("violation prompt-length-mismatch") < text.index("Way out") < text.index("inconclusive")


def test_the_page_refers_to_nothing_outside_itself(page):
    links = [value for _, each in tags_of(page) for name, value in each.items() if name in ("src", "href")]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not re.search(r"url\(|@import", page)
    script = re.search(r"<script>(.*)</script>", page, re.DOTALL)[1]
    assert f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'" in html.unescape(page)


def test_a_flip_shows_both_answers_with_the_commands_that_rerun_them():
    options = ["--shiftedx-serve=serve 'my model' --port {port}"]
    parent = make_run("parent", quality="PP", row={"got": "four"}, rerun_options=options)
    candidate = make_run("q4", quality="PW", row={"got": "five"}, rerun_options=["--shiftedx-label=q4"])
    first = page_of(candidate, parent, baseline="parent").split('<details class="case"')[1]
    assert re.search(r"regressed q-1 .* parent .* four .* q4 .* five", text_of("</style>" + first))
    commands = [shlex.split(html.unescape(each)) for each in re.findall(r'"command">(.*?)<', first)]
    nodeid = "cases/test_quality.py::test_quality[q-1]"
    assert commands == [["pytest", *options, nodeid], ["pytest", "--shiftedx-label=q4", nodeid]]


def test_a_transcript_is_shown_turn_by_turn(page):
    told = r"tests pass\. Turn 1 .*? read_file .*? x = 1 read_file .*? blocked seen Turn 2 .*? All done\."
    assert re.search(told + r" Sent back to the model Run the tests first\. Answer projected", text_of(page))


def test_text_from_outside_stays_text():
    call = {"name": HOSTILE, "arguments": HOSTILE}
    turn = {
        "content": HOSTILE,
        "feedback": HOSTILE,
        "calls": [call | {"status": "blocked", "result": HOSTILE}],
    }
    row = dict.fromkeys(["reason", "expected", "got", "family", "nodeid"], HOSTILE) | {
        "response": {"content": HOSTILE + "\ud800", "reasoning": HOSTILE, "tool_calls": [call]},
        "metadata": {"transcript": {"prompt": HOSTILE, "turns": [turn]}},
    }
    about = {"model": HOSTILE, "declared": {"backend": HOSTILE}, "rerun_options": [HOSTILE]}
    runs = (
        make_run("p", quality="P", agentic="P"),
        make_run(HOSTILE, quality="W", agentic="W", row=row, **about),
    )
    page = page_of(*runs, baseline="p")
    names = [tag for tag, _ in tags_of(page)]
    assert "img" not in names
    assert names.count("script") == 1
    assert "\u202e" not in page.encode().decode()
    assert "<img src=x onerror=alert(1)>" in text_of(page)


def test_a_long_run_lists_flips_and_failures_first_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(case_list, "MOST_ANSWERS", 8)
    page = page_of(make_run("a", quality="PPPPWPWP"), make_run("b", quality="PPPPWEPW"), baseline="a")
    assert listed_ids(page) == ["q-7", "q-6", "q-5", "q-4"]
    assert "The first 4 of 8 cases" in page


def test_among_many_trials_the_odd_one_is_shown():
    text = text_of(page_of(make_run(quality=[*"PPPPPPPW"])))
    assert re.search(r"trial 8, 1.00 s wrong .*3 more trials in the ledger", text)


def test_a_long_reply_keeps_both_ends():
    text = text_of(
        page_of(make_run(quality="W", row={"response": {"content": "start" + "x" * 9992 + "end"}}))
    )
    assert re.search(r"startx+ \[8,000 more characters in the ledger\] x+end", text)


def test_only_the_standing_row_of_a_bare_ledger_is_listed():
    rows = make_run(quality="E", row={"reason": "out of memory"}).rows + make_run(quality="P").rows
    page = page_of(Run(rows))
    assert listed_ids(page) == ["q-0"]
    assert "out of memory" not in page
    assert "Rerun" not in page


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
    command = re.findall(r'"command">(.*?)<', (finished.path / "report.html").read_text())[-1]
    asked, server.requests = server.requests[-1], []
    pytester.runpytest(*shlex.split(html.unescape(command))[1:]).assert_outcomes(failed=1)
    assert server.requests[-1] == asked
