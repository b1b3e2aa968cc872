import html
import string

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_shiftedx.report.markdown import escape, render_markdown
from tests.support.records import make_run
from tests.support.reports import full_run, summary_of

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_the_verdict_comes_first_and_the_tables_follow():
    text = render_markdown(summary_of(full_run("parent"), full_run("q4", loss=0.25), baseline="parent"))
    headings = [line for line in text.splitlines() if line.startswith("### ")]
    assert headings[:3] == [
        "### May not ship: q4 against parent",
        "### Gate failed: promotable",
        "### Scores",
    ]
    assert "| quality | q4 | 30/40 | 75.0% | 59.8 to 85.8% |" in text
    assert "| quality | regressed | -15.0 | -29.1 to -4.9 | 0.031 | 40 |" in text
    assert PARSER.render(text).count("<table>") == len(headings) - 2


@given(st.text(string.punctuation + "aw1 ", min_size=1).filter(str.strip))
@example("1. not a list")
@example("_a_ Q4_K_M __b__")
@example("![a](b) <img> &amp;")
def test_escaped_text_is_read_back_as_itself(text):
    rendered = PARSER.render(escape(text)).strip().removeprefix("<p>").removesuffix("</p>")
    assert "<" not in rendered
    assert html.unescape(rendered) == text.strip()


def test_a_hostile_label_or_node_id_adds_no_markup():
    hostile = "<img src=x>|[a](https://example.org)\n```\n# b"
    runs = make_run("p", quality="PP"), make_run(hostile, quality="WW", row={"nodeid": hostile})
    page = PARSER.render(render_markdown(summary_of(*runs, baseline="p")))
    assert not [tag for tag in ("<img", "<a ", "<h1") if tag in page]
    assert '<td style="text-align:right">0/2</td>' in page
