import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page. The test fails if the page logs an error or asks for anything."""
    complaints = []
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.on("pageerror", complaints.append)
        page.on("console", complaints.append)
        page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

        def open_page(text):
            (tmp_path / "page.html").write_text(text, encoding="utf-8")
            page.goto((tmp_path / "page.html").as_uri())
            page.frames[-1].wait_for_selector("html[data-ready]", state="attached")
            return page

        yield open_page
    assert complaints == []
