"""Time how a report at both of its size limits opens and scrolls in Chromium.

The listing is scrolled as by a fast wheel, and then by a screen a frame.
"""

import pathlib
import shutil
import tempfile

import numpy as np

import warplens
from tools import argument_parser
from tools.benchmark._common import seconds

LONG = """__global__ void k(unsigned* p) {
  unsigned x = p[threadIdx.x];
#pragma unroll
  for (int i = 0; i < 2000; i++)
    x = (x ^ x >> 7) * (2 * i + 69069) + __popc(x);
  p[threadIdx.x] = x;
}"""

SCROLL = """async (pixels) => {
  const pane = document.getElementById("listing"), times = [];
  pane.scrollIntoView();
  pane.scrollTop = 0;
  for (let frame = 0; frame < 300; frame++) {
    pane.scrollTop += pixels;
    times.push(await new Promise(requestAnimationFrame));
  }
  return times;
}"""


def main():
    argument_parser(__doc__).parse_args()
    from playwright.sync_api import sync_playwright

    text = warplens.loads(LONG)["k"].report(1, 128, [np.arange(128, dtype=np.uint32)])
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = pathlib.Path(folder, "report.html")
        path.write_text(text, encoding="utf-8")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        times = []
        for _ in range(5):
            page.goto("about:blank")
            times.append(seconds(lambda: (page.goto(path.as_uri()), page.wait_for_selector("html[data-ready]"))))
        print(*page.locator(".cut").all_inner_texts(), sep="\n")
        print(f"a report of {path.stat().st_size / 1e6:.1f} MB")
        print(f"it opens in {np.median(times):.2f} s; in {times[0]:.2f} s while the browser is starting")
        for rows in (5, 25):
            median, slow = np.percentile(np.diff(page.evaluate(SCROLL, 20 * rows)), [50, 95])
            print(f"scrolling {rows} rows takes {median:.0f} ms, and {slow:.0f} ms at the 95th percentile")
