"""How the page of a study shows causes and lost turns in Chromium."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESKTOP, PHONE, copied, unfold
from tests.support.expert import expert
from tests.support.llama_server import LlamaServer
from tests.support.server import is_probe, rough_count
from tests.support.studies import POOL


@pytest.fixture(scope="module")
def study_page(tmp_path_factory):
    """Of `compare --all`: q8 is the pick, `deep` fails in conversations and `endless` does not stop."""

    def endless(body):
        return (
            "ok"
            if is_probe(body)
            else {"content": f"{expert(body)} and more " * 9, "finish_reason": "length"}
        )

    def deep(body):
        answer = expert(body)
        return "It is 7, <img src=x>." if rough_count(body) > 2000 and not is_probe(body) else answer

    folder, servers = (
        tmp_path_factory.mktemp("study"),
        {"bf16": expert, "q8": expert, "deep": deep, "endless": endless},
    )
    (folder / "pool.json").write_text(json.dumps(POOL))
    templates = {"endless": {"chat_template": "{{ messages[1:] }}"}}
    servers = {
        label: LlamaServer(
            model,
            name=label,
            props={"model_path": label, "eos_token": "</s>" if label == "endless" else "<end>"}
            | templates.get(label, {}),
        )
        for label, model in servers.items()
    }
    options = ["--config=pool.json", "--margin=0.2", "--context=4096", "--all", "--output=out"]
    main = "import sys; from pytest_shiftedx.cli.main import main; sys.exit(main())"
    urls = [f"{label}={server.url}" for label, server in servers.items()]
    subprocess.run(
        [sys.executable, "-c", main, "compare", *urls, *options], cwd=folder, check=True, capture_output=True
    )
    for server in servers.values():
        server.close()
    return folder / "out" / "report.html"


@pytest.mark.parametrize(("screen", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")])
def test_a_study_keeps_what_was_seen_apart_from_its_guess(show, study_page, screen, scheme):
    page = show(study_page, screen, scheme)
    expect(page.locator("h1")).to_have_text("q8 may ship")
    cause = page.locator(".cause", has_text="endless")
    expect(cause.locator("dt")).to_have_text(["Seen", "Differs", "A guess"])
    expect(cause.locator("dd").first).to_contain_text("The reply does not stop")
    expect(cause.locator("dd").last).to_have_text("The end token.")
    expect(cause.locator(".diff .removed").first).to_contain_text("You answer for a shop.")
    cause.get_by_role("button").press("Enter")
    assert copied(page) == "shiftedx-bench explain out endless"
    unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]


def test_replies_that_do_not_stop_are_found_and_get_no_advice_about_a_budget(show, study_page):
    page = show(study_page)
    page.locator(".losses", has_text="endless").get_by_role("link", name="does not stop").press("Enter")
    expect(page.get_by_label("Fault")).to_have_value("no-stop")
    answer = page.locator(".case[open] .answer").last
    expect(answer).to_contain_text("The reply does not stop: it ran to")
    expect(answer).not_to_contain_text("budget")
    page.go_back()
    page.locator("nav").get_by_role("link", name="Cases").click()
    expect(page.get_by_label("Fault")).to_have_value("")
    expect(page.locator("#shown")).to_have_text(re.compile(r"^([\d,]+) of \1 cases"))


@pytest.mark.parametrize(("screen", "scheme", "columns"), [(PHONE, "dark", 1), (DESKTOP, "light", 2)])
def test_a_lost_turn_has_its_history_folded_and_both_replies_marked(
    show, study_page, screen, scheme, columns
):
    page = show(study_page, screen, scheme)
    page.locator(".ranked tbody", has_text="deep").get_by_role("link", name="regressed").press("Enter")
    case = page.locator(".case[open]")
    expect(case.locator(".answer mark")).to_have_count(2)
    assert len({each.bounding_box()["x"] for each in case.locator(".answer").all()}) == columns
    history = case.locator(".history")
    expect(history.locator("li")).to_have_count(0)
    count = int(history.locator("summary").inner_text().split()[0])
    history.locator("summary").press("Enter")
    expect(history.locator("li")).to_have_count(count)
    assert count > 10 and history.locator("h5").first.inner_text() == "system"
    assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
