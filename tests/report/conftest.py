"""Opens pages in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import DESKTOP


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        context = browser.new_context(permissions=["clipboard-read"])
        context.set_default_timeout(10_000)
        yield context.new_page()
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Open a page, given as text or as a file. A script error or a request for anything else fails."""
    faults, opened = [], []

    def show(page, screen=DESKTOP, scheme="light"):
        if isinstance(page, str):
            (path := tmp_path / f"{len(opened)}.html").write_text(page)
        opened.append((path if isinstance(page, str) else page).as_uri())
        tab.set_viewport_size(screen)
        tab.emulate_media(color_scheme=scheme)
        tab.goto(opened[-1])
        return tab

    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url.partition("#")[0] in opened or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
