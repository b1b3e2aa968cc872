"""How the page looks and behaves in Chromium."""

import shlex
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, copied, unfold
from tests.support.forced_server import REPLY, ForcedServer, ToyModel
from tests.support.pages import HOSTILE, decided_page, page_of
from tests.support.quiz import pupil, quiz
from tests.support.records import make_run
from tests.support.reports import full_run
from tests.support.solvers.agentic import tool_calls

LONG = "Meta-Llama-3.1-8B-Instruct-"
# The width of a digit, in em. Arial's is 0.56 and DejaVu Sans's 0.64.
USUAL, WIDE = 0.56, 0.8
# The visible elements that are drawn in one of the page's colours.
COLOURED = """name => {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return [...document.querySelectorAll("main *")]
    .filter(each => ["color", "backgroundColor", "fill"].some(key => getComputedStyle(each)[key] === colour))
    .map(each => each.textContent);
}"""
TOO_WIDE = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.ariaLabel ?? e.className)"
LINES_OF = """(all, text) => all.map(each => {
  each.textContent = text;
  const range = new Range();
  range.selectNodeContents(each);
  return range.getClientRects().length;
})"""
# The fewest letters to a line, of any text that takes more than two lines.
SHORTEST_LINES = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  let fewest = Infinity;
  for (const range = new Range(); texts.nextNode(); ) {
    range.selectNode(texts.currentNode);
    const lines = range.getClientRects().length;
    if (lines > 2) fewest = Math.min(fewest, texts.currentNode.length / lines);
  }
  return fewest;
}"""


@pytest.fixture(scope="module")
def quants():
    """q4 loses q-0 and t-0, q8 loses q-1, and only the baseline was asked q-4."""
    options = ["--shiftedx-serve=serve 'granite 350m' --port {port}"]

    def quant(label, **lanes):
        return make_run(label, rerun_options=options, row={"response": {"content": f"from {label}"}}, **lanes)

    runs = [
        quant("q4", quality="WPPW.", tools="WP"),
        quant("q8", quality="PWPW.", tools="PP"),
        quant("parent", quality="PPPWP", tools="PP"),
    ]
    return page_of(*runs, baseline="parent")


def listed(page):
    return page.locator(".case > summary code").all_inner_texts()


def in_type(html, width):
    """Scale whichever font is installed to one width, so that a layout does not depend on the machine."""
    return html.replace("</style>", f"* {{ font-size-adjust: ch-width {width} !important; }}</style>", 1)


def critical_regression():
    runs = make_run("a", quality="P" * 200), make_run("b", quality="W" + "P" * 199)
    runs[1].rows[0].critical = True
    return runs


def many_errors():
    return make_run("a", quality="P" * 200), make_run("b", quality="E" * 19 + "P" * 181)


@pytest.mark.parametrize(
    ("runs", "headline", "colour"),
    [(critical_regression, "b may not ship", "bad"), (many_errors, "b may not ship yet", "warn")],
)
def test_nothing_is_green_if_a_candidate_passes_its_gate_but_may_not_ship(show, runs, headline, colour):
    page = show(page_of(*runs(), baseline="a", gate="significant"))
    unfold(page)
    expect(page.locator("#tests")).to_contain_text("non-inferior")
    expect(page.locator("#tests")).to_contain_text("Gate significant passed")
    largest = page.evaluate(
        """() => [...document.querySelectorAll("body *")]
          .sort((a, b) => parseFloat(getComputedStyle(b).fontSize) - parseFloat(getComputedStyle(a).fontSize))
          [0].textContent"""
    )
    assert largest == headline
    assert largest in page.evaluate(COLOURED, colour)
    assert page.evaluate(COLOURED, "good") == []


def test_the_pick_is_green_first_in_the_table_ringed_and_on_a_phones_first_screen(show):
    page = show(in_type(decided_page(), USUAL), PHONE)
    assert "Q8 may ship" in page.evaluate(COLOURED, "good")
    expect(page.locator("h1")).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("shiftedx-bench compare BF16.gguf")).to_be_in_viewport()
    expect(page.locator(".ranked .named b").first).to_be_in_viewport()
    expect(page.locator(".ranked .named b")).to_have_text(["Q8", "Q4", "F16", "Q2", "BF16"])
    expect(page.locator(".point:has(.pick) .name")).to_have_text("Q8")


def test_the_plot_puts_each_interval_on_its_side_of_the_margin_and_larger_files_to_the_right(show):
    plot = show(decided_page()).locator("#candidates figure")
    edges = "each => (({ x, top, bottom }) => ({ x, top, bottom }))(each.getBoundingClientRect())"
    margin, cleared, undecided, rejected = (
        plot.locator(each).evaluate(edges) for each in (".limit", ".range.good", ".range.warn", ".range.bad")
    )
    assert cleared["bottom"] <= margin["top"] <= rejected["top"]
    assert undecided["top"] < margin["top"] < undecided["bottom"]
    assert rejected["x"] < undecided["x"] < cleared["x"]


def test_search_looks_at_ids_questions_and_answers_only(show, quants, run, serve):
    page = show(quants)
    for words, found in [("350", []), ("test", []), ("T-1", ["t-1"]), ("from q8 t-", ["t-0", "t-1"])]:
        page.get_by_role("searchbox").fill(words)
        assert listed(page) == found
    page = show(run(serve(pupil(wrong=[1])), lanes=quiz(3)).path / "report.html")
    page.get_by_role("searchbox").fill("question 2?")
    assert listed(page) == ["q2"]


def test_a_verdict_leads_to_its_own_regressions_and_clear_brings_all_back(show, quants):
    page = show(quants)
    link = page.locator(".ranked tbody", has_text="q4").get_by_role("link", name="2 regressed")
    link.click()
    expect(page.locator("#shown")).to_be_focused()
    assert listed(page) == ["q-0", "t-0"]
    expect(page.locator(".case[open] .answer h4 b")).to_have_text(["parent", "q4"])
    link.click()
    expect(page.locator("#shown")).to_be_in_viewport()
    page.locator(".losses", has_text="q4").get_by_role("link", name="tools, 2 cases").click()
    expect(page.locator(".case > summary code")).to_have_text(["t-0"])
    page.get_by_role("button", name="Clear").click()
    assert len(listed(page)) == 7


def test_after_back_and_a_reload_the_menus_and_the_list_agree(show, quants):
    page = show(quants)
    page.get_by_label("Arm").select_option("q8")
    page.get_by_label("Result").select_option("regressed")
    page.goto("about:blank")
    for come_back in (page.go_back, page.reload):
        come_back()
        menus = [page.get_by_label(name).input_value() for name in ("Arm", "Result")]
        assert (menus, listed(page)) == (["q8", "regressed"], ["q-1"])


def test_a_case_that_no_candidate_ran_has_not_passed(show, quants):
    page = show(quants)
    expect(page.locator(".case", has_text="q-4").locator(".pill")).to_have_text("baseline only")
    page.get_by_label("Result").select_option("passed")
    assert listed(page) == ["q-2", "t-1"]


def test_a_case_opens_and_its_command_is_copied_by_keyboard(show, quants):
    page = show(quants)
    page.get_by_role("button", name="Clear").focus()
    page.locator(".case > summary", has_text="q-2").press("Enter")
    expect(page.locator(".case", has_text="q-2").locator(".answer")).to_have_count(3)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(":focus")).to_have_text("Copied")
    assert shlex.split(copied(page)) == [
        "pytest",
        "--shiftedx-serve=serve 'granite 350m' --port {port}",
        "cases/test_quality.py::test_quality[q-2]",
    ]
    show(decided_page()).get_by_role("button", name="Copy the command", exact=True).press("Space")
    assert copied(page) == "shiftedx-bench compare BF16.gguf Q4.gguf --budget 30m"


def test_a_failed_case_shows_its_question_and_where_the_replies_part(show, run, serve):
    lanes = quiz(2)
    lanes["custom"]["cases"][0]["prompt"] = "Start " + "and so on " * 500 + "end?"
    run(serve(pupil(q1="🙂 It is a1")), "--shiftedx-label=a", lanes=lanes, output="a")
    options = "--shiftedx-label=b", "--shiftedx-baseline=a", "--shiftedx-gate=significant"
    page = show(run(serve(pupil(q1="🙂 It is a7")), *options, lanes=lanes).path / "report.html")
    unfold(page)
    case = page.locator(".case", has_text="q1")
    expect(case.locator(".asked")).to_contain_text("Question 1?")
    expect(case.locator("mark")).to_have_text(["a1", "a7"])
    long = page.locator(".case", has_text="q0").locator(".asked").text_content()
    assert len(long) < 2100 and "Start and" in long and long.endswith("on end?")


def test_forced_drift_leads_from_a_kind_of_text_to_the_token_where_the_arms_part(show, run, serve):
    def arm(label, damage, *options):
        server = serve(ToyModel(damage), kind=ForcedServer, dialect="vllm")
        lanes = {"drift": {"count": 2, "forced": {}}}
        return run(
            server,
            "--shiftedx-dialect=vllm",
            f"--shiftedx-label={label}",
            *options,
            lanes=lanes,
            output=label,
        )

    arm("base", 0)
    finished = arm("q", 4, "--shiftedx-baseline=base")
    page = show(finished.path / "report.html")
    assert set(page.locator(".kinds a > :last-child").evaluate_all(LINES_OF, "0.000043")) == {1}
    page.locator(".kinds").get_by_role("link", name="chat").click()
    expect(page.locator(".case > summary code")).to_have_text(["drift-chat-01"])
    token = finished.summary["comparisons"][0]["lanes"]["drift"]["drift"]["first_divergence"]["drift-chat-01"]
    expect(page.locator(".answer").last).to_contain_text(f"first chose another at token {token}.")
    written, walked = page.locator(".reply").all_text_contents()
    rest, chosen = page.locator(".reply mark").all_text_contents()
    assert written.startswith(REPLY) and written.removesuffix(rest) == walked.removesuffix(chosen)
    assert chosen and not rest.startswith(chosen)


@pytest.fixture(scope="module")
def long_names():
    losses = {"BF16": 0, "Q8_0": 0.02, "Q4_K_M": 0.2, "IQ2_XXS": 0.6}
    runs = [full_run(LONG + quant, loss=loss, speed=40 + 50 * loss) for quant, loss in losses.items()]
    return page_of(*runs, baseline=LONG + "BF16"), decided_page(LONG.replace("-", "_"))


# 940, 700 and 960 px are about the narrowest at which a table or the ranking keeps its columns.
@pytest.mark.parametrize(("type_width", "screens"), [(USUAL, [940, 700, 360]), (WIDE, [1240, 960, 820, 360])])
def test_long_names_stay_readable_and_hide_no_score(show, long_names, type_width, screens):
    for html in long_names:
        page = show(in_type(html, type_width))
        page.evaluate("document.querySelectorAll('.folded, .line').forEach(each => each.open = true)")
        for width in screens:
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".scroll, .candidates").evaluate_all(TOO_WIDE) == [], width
            assert page.evaluate(SHORTEST_LINES) >= 8 * USUAL / type_width, width


def test_a_transcript_is_shown_turn_by_turn(show):
    page = show(page_of(full_run("a")))
    page.get_by_role("searchbox").fill("make the tests")
    case = page.locator(".case[open]")
    expect(case.locator(".asked")).to_have_text("Make the tests pass.")
    expect(case.locator(".turns .call")).to_have_text(
        ['read_file {"path": "a.py"}', 'read_file {"path": "a.py"} blocked']
    )
    expect(case.locator(".turns .result")).to_have_text(["x = 1", "seen", "Run the tests first."])
    expect(case).to_contain_text("Answer projected by the harness")


def test_a_turn_that_hit_the_call_limit_shows_its_calls(show, run, serve):
    server = serve(lambda body: tool_calls(*[("read_file", {"path": "a.py"})] * 8))
    finished = run(server, "--shiftedx-limit=1", lanes={"agentic": {}})
    assert finished.rows[0]["reason"] == "no final answer within 24 calls"
    page = show(finished.path / "report.html")
    unfold(page)
    last = page.locator(".turns li").last
    expect(last.locator("pre")).to_have_text(['read_file {"path": "a.py"} not run'] * 8)


def test_the_heatmap_has_a_key_and_the_calibration_plot_has_both_titles(show):
    page = show(in_type(page_of(full_run("a")), USUAL), PHONE)
    expect(page.locator("#context .heat-key")).to_contain_text("none passed all passed")
    plot = page.locator("#calibration svg")
    for title in ("stated confidence", "share of right answers"):
        assert plot.get_by_text(title).bounding_box()["x"] >= plot.bounding_box()["x"]


def test_trials_are_lined_up_by_arm_even_if_one_is_missing(show):
    page = show(page_of(make_run("a", quality=[*"PPP"]), make_run("b", quality=[*"W.W"]), baseline="a"))
    unfold(page)
    expect(page.locator(".answer h4 b")).to_have_text(["a", "b"] * 3)
    boxes = [each.bounding_box() for each in page.locator(".answer").all()]
    assert len({box["x"] for box in boxes[::2]}) == len({box["x"] for box in boxes[1::2]}) == 1
    assert [box["y"] for box in boxes[::2]] == [box["y"] for box in boxes[1::2]]
    expect(page.locator(".answer").nth(3)).to_contain_text("Not asked.")


def test_text_from_outside_stays_text(show):
    call = {"name": HOSTILE, "arguments": HOSTILE}
    turn = {
        "content": HOSTILE,
        "feedback": HOSTILE,
        "calls": [call | {"status": "blocked", "result": HOSTILE}],
    }
    row = dict.fromkeys(["reason", "expected", "got", "family", "nodeid"], HOSTILE) | {
        "response": {"content": HOSTILE + "\ud800", "reasoning": HOSTILE, "tool_calls": [call]},
        "metadata": {"question": HOSTILE, "transcript": {"prompt": HOSTILE, "turns": [turn]}},
    }
    about = {"model": HOSTILE, "declared": {"backend": HOSTILE}, "rerun_options": [HOSTILE]}
    runs = (
        make_run("p", quality="P", agentic="P"),
        make_run(HOSTILE, quality="W", agentic="W", row=row, **about),
    )
    page = show(page_of(*runs, baseline="p"))
    page.locator(".losses .bars a").first.click()
    expect(page.locator(".case")).to_have_count(1)
    page.get_by_role("button", name="Clear").click()
    unfold(page)
    expect(page.locator(".asked")).to_have_text([HOSTILE.replace("\u202e", r"\u202e")] * 2)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert "\u202e" not in page.locator("body").text_content()


def test_the_dark_scheme_is_dark(show, quants):
    def lightness(scheme):
        body = show(quants, scheme=scheme).locator("body")
        colours = body.evaluate(
            "each => ['backgroundColor', 'color'].map(key => getComputedStyle(each)[key])"
        )
        return [int(colour.split(",")[1]) > 128 for colour in colours]

    assert (lightness("light"), lightness("dark")) == ([True, False], [False, True])


def test_a_long_list_is_drawn_a_part_at_a_time_and_searched_whole(show):
    page = show(page_of(make_run(quality="P" * 500)))
    first = len(listed(page))
    page.get_by_role("button", name="Show more").press("Enter")
    assert 0 < first < len(listed(page)) < 100
    expect(page.locator(":focus code")).to_have_text(f"q-{first}")
    page.get_by_role("searchbox").fill("q-499")
    assert listed(page) == ["q-499"]


def test_candidates_of_one_size_have_bars_of_their_own(show):
    page = show(decided_page(sizes=(380, 380, 380)), PHONE)
    places = sorted(each.bounding_box()["x"] for each in page.locator("#candidates .range").all())
    assert min(right - left for left, right in pairwise(places)) > 10


def test_only_what_differs_is_marked(show):
    runs = (
        make_run(label, quality=result, row={"response": {"content": f"The order {number} has left."}})
        for label, result, number in (("a", "P", 17), ("b", "W", 180))
    )
    expect(show(page_of(*runs, baseline="a")).locator(".reply mark")).to_have_text(["17", "180"])
