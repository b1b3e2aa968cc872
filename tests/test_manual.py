"""The manual's commands, options, messages, paths and links are those of the code."""

import ast
import json
import re
import shlex
from functools import cache

import pytest
from markdown_it import MarkdownIt

from pytest_shiftedx import options
from pytest_shiftedx.cli.main import COMMANDS, build_parser
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.records.case_sources import read_case_file
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.settings import make_settings
from tests.support.reference import PAGES as GENERATED
from tests.support.reference import ROOT, command_parser, render

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONS = {option.flag: option for option in options.OPTIONS}
# Flags of pytest, of servers and of other tools.
OTHERS_FLAGS = {
    *("--collect-only", "--deselect", "--ignore", "--lf", "--noconftest", "--sw", "--tx"),
    *("--enable-auto-tool-choice", "--jinja", "--max-logprobs", "--presence-penalty"),
    *("--format", "--log_samples", "--query-gpu", "--strict"),
}
# Made by the examples themselves, or the names of a format or a hash.
NOT_CONFIGS = {"shiftedx-harness-v1", "shiftedx-holdout-v1", "thinking-v1"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or []))]


def code_spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def fenced(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def anchors(page):
    found = tokens(page)
    titles = (found[place + 1].content for place, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    for target in filter(None, targets):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def commands(page, program):
    lines = "".join(fenced(page, "sh")).replace("\\\n", " ").splitlines()
    typed = (shlex.split(line.partition(" || ")[0], comments=True) for line in lines)
    return [words[1:] for words in typed if words[:1] == [program]]


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == render(name), "run `make generated`"


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


@each_page
def test_commands_are_accepted(page):
    for words in commands(page, "shiftedx-bench"):
        build_parser(words).parse_args(words)
    for words in commands(page, "pytest"):
        given = {}
        for flag, _, value in (word.partition("=") for word in words if word.startswith("--shiftedx")):
            option = OPTIONS[flag]
            given[option.key] = (
                [*given.get(option.key, []), value] if option.kind == "list" else value or True
            )
        make_settings(given)


@each_page
def test_the_options_commands_and_configs_that_it_names_exist(page):
    text, spans = page.read_text(), "\n".join(code_spans(page))
    flags = {flag for name in COMMANDS for flag in command_parser(name)._option_string_actions}
    assert set(re.findall(r"(?<![\w!-])--\w[\w-]*", spans)) - flags - OPTIONS.keys() - OTHERS_FLAGS == set()
    assert set(re.findall(r"`shiftedx-bench ([a-z][\w-]*)", text)) <= COMMANDS.keys()
    configs = {path.stem for path in (ROOT / "configs").iterdir()}
    assert set(re.findall(r"\b[a-z][a-z-]+-v\d\b", text)) - configs - NOT_CONFIGS == set()
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)(?:`| +#|$)", text, re.MULTILINE)) <= set(targets)


@each_page
def test_the_source_files_that_it_names_exist(page):
    paths = re.findall(r"(?<![\w/.-])(?:tests|docs)/[\w./-]*\w", page.read_text())
    if page.name == "development.md":
        paths += [span for span in code_spans(page) if re.fullmatch(r"[a-z_./0-9-]+(/|\.py|\.json)", span)]
    roots = (ROOT, ROOT / "pytest_shiftedx")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_example_workloads_and_variants_load():
    examples = [json.loads(text) for page in PAGES for text in fenced(page, "json")]
    workloads = [Workload(**each) for each in examples if "lanes" in each]
    variants = [VariantSet(**each) for each in examples if "variants" in each]
    lanes = [plan_lane(each, lane, "", standalone_hooks()) for each in workloads for lane in each.lanes]
    assert variants and lanes and all(lane.cases for lane in lanes)


def test_the_tutorials_case_file_loads_and_begins_as_shown():
    path = ROOT / "docs/examples/questions.csv"
    [shown] = fenced(ROOT / "docs/tutorial.md", "csv")
    assert path.read_text().startswith(shown)
    assert len(read_case_file(path).cases) == len(path.read_text().splitlines()) - 1


def test_troubleshooting_quotes_real_messages():
    nodes = (
        node
        for path in (ROOT / "pytest_shiftedx").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    )
    source = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    quoted = re.findall(r"`(.*?)`", " ".join(cells))
    assert quoted and [message for message in quoted if message not in source] == []


def test_the_help_leads_with_compare_and_lists_every_command():
    listed = re.findall(r"^  ([a-z][\w-]+)  ", build_parser([]).format_help(), re.MULTILINE)
    assert (listed[:2], sorted(listed)) == (["compare", "explain"], sorted(COMMANDS))
