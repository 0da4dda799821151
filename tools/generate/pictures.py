"""Make the README's pictures of the debugger and the report. Needs Chromium."""

import asyncio
import pathlib
import shutil
import tempfile

import numpy as np
from playwright.sync_api import sync_playwright

import warplens
from harness import ROOT
from tools import argument_parser
from warplens.views.debugger import DebuggerApp

LAUNCH = (1, 32, [np.zeros(32, np.int32)])


async def debugger(kernel):
    app = DebuggerApp(kernel.debug(*LAUNCH), kernel.internal.sources, ("step 68",))
    async with app.run_test(size=(150, 42)) as pilot:
        await pilot.pause()
        return app.export_screenshot(title="warplens debug").replace("Fira Code", "DejaVu Sans Mono")


def main():
    argument_parser(__doc__).parse_args()
    kernel = warplens.load(ROOT / "examples/divergence.cu")["collatz"]
    screen = asyncio.run(debugger(kernel))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.route("http*://**", lambda route: route.abort())
        page.set_content(screen)
        page.locator("svg").first.screenshot(path=ROOT / "docs/debugger.png")
        (path := pathlib.Path(folder, "report.html")).write_text(kernel.report(*LAUNCH), encoding="utf-8")
        page.goto(path.as_uri())
        page.wait_for_selector("html[data-ready]")
        page.click("text=Next divergence")
        page.screenshot(path=ROOT / "docs/report.png")
