"""The report, in a real Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, command, cuda

import warplens


@pytest.fixture
def visit(tmp_path):
    """Open a page. The test fails if the page logs an error or asks for anything."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("pageerror", complaints.append)
        page.on("console", complaints.append)
        page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

        def open_page(text):
            (tmp_path / "page.html").write_text(text, encoding="utf-8")
            page.goto((tmp_path / "page.html").as_uri())
            page.frames[-1].wait_for_selector("html[data-ready]")
            return page

        yield open_page
    assert complaints == []


def collatz():
    return warplens.load(ROOT / "examples/divergence.cu")["collatz"]


def test_scrubber_listing_and_theme_work_by_keyboard(visit):
    trace = collatz().trace(1, 32, [np.zeros(32, np.int32)])
    page = visit(collatz().report(1, 64, [np.zeros(64, np.int32)]))
    page.focus("#scrubber")
    for _ in range(17):
        page.keyboard.press("ArrowRight")
    step = trace[17]
    [(name, values)] = step.writes.items()
    assert f"{step.text}, active {step.active:#010x}, executed {step.executed:#010x}" in page.inner_text("#step")
    assert page.inner_text("#registers tr:nth-child(2)").split() == [name, *map(str, values)]
    assert step.text in page.inner_text("[aria-selected]")
    page.focus("#listing")
    page.keyboard.press("Home")
    for _ in range(6):
        page.keyboard.press("ArrowDown")
    assert "wait mask waits for SB0" in page.inner_text("#why") and page.locator("#arrows .chosen").count() == 1
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.press("#theme", "Enter")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.locator(".graph a").last.press("Enter")
    assert "STG" in page.inner_text("[aria-selected]")


def test_without_a_launch_it_has_the_static_half(visit, capsys, tmp_path):
    assert command(capsys, "report", ROOT / "examples/carry.cu", "-k", "split", "-o", tmp_path / "out.html")[0] == 0
    page = visit((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert "lost-carry" in page.inner_text(".finding") and "IADD3.X" in page.inner_text("[aria-selected]")
    assert not page.locator("#scrubber").count() and page.locator("#ranges").is_visible()


def test_users_text_stays_text(visit):
    attack = "</script></title><img src=x onerror=alert(1)>{rows}"
    page = visit(cuda(f"__global__ void k(int* p) {{ *p = 1; /* {attack} */ }}").report(1, 1, [np.zeros(1, np.int32)]))
    assert attack in page.inner_text(".source") and not page.locator("img").count()
    page = visit(
        warplens.loads("Function : <b>bold\nMOV R0, RZ\nEXIT".replace("<b>", "<u>"), "sm_90").values()[0].report()
    )
    assert page.inner_text("h1") == "<u>bold"


def test_a_million_steps_say_what_is_left_out(visit):
    kernel = cuda(
        "__global__ void k(unsigned* p) { for (unsigned x = threadIdx.x; ; x = x * 69069 + 1) atomicMax(p, x); }"
    )
    text = kernel.report(1, 32, [np.array([12345], np.uint32)], max_instructions=1_000_000)
    page = visit(text)
    assert (
        len(text) < 10_000_000 and " of 1,000," in page.inner_text(".cut") and "budget" in page.inner_text(".finding")
    )


def test_notebooks_get_a_frame(visit):
    for shown in (collatz().explain(), collatz().trace(1, 4, [np.zeros(4, np.int32)])):
        assert visit(shown._repr_html_()).frames[-1].inner_text("h1") == "collatz"
