"""Where the report takes its reader, and what is then in view, in a real Chromium."""

import re

import numpy as np
import pytest
from report_pages import branchy, cells, chosen, is_in_view, row_with
from support import listing
from support import quick_cuda as cuda

from warplens.timing.state import Stall
from warplens.views import report, stall_reasons

pytestmark = pytest.mark.slow
SELECTED = ".row[aria-selected] span"
LATE_RACE = """__global__ void k(int* out) {
  __shared__ volatile int s[64];
  int t = threadIdx.x, b = blockIdx.x, kept = 1000 + out[1 + t];
#pragma unroll 1
  for (int i = 0; i < out[0]; i++) {
    s[t] = 7000000 + i;
    out[100 + 64 * b + t] = s[t ^ (b == 3 && i == out[0] - 2 && t == 2) * 32] + kept;
    __syncthreads();
  }
}"""


def reopened(page, url=None):
    """Open a link afresh, or else reload the page."""
    if url:
        page.goto("about:blank")
        page.goto(url)
    else:
        page.reload()
    page.wait_for_selector("html[data-ready]")


def all_values(page):
    return set(page.locator("#registers td").all_inner_texts())


@pytest.mark.parametrize("rounds", [8, 3000], ids=["early", "beyond the first steps"])
def test_a_race_leads_to_the_block_the_warp_and_the_round_of_each_side(visit, rounds):
    out = np.zeros(400, np.int32)
    out[0] = rounds
    page = visit(cuda(LATE_RACE).report(4, 64, [out]))
    for link, warp, opcode in ((2, 1, "STS"), (3, 0, "LDS")):
        page.click(f".finding a >> nth={link}")
        assert page.input_value("#warp").startswith(f"block 3, warp {warp}") and is_in_view(page, "#step")
        assert opcode in page.inner_text("#step") and {str(7000000 + rounds - 2), "1000"} <= all_values(page)
    step = page.inner_text("#step")
    reopened(page, page.url)
    assert page.inner_text("#step") == step
    page.click(".finding a >> nth=0")
    assert chosen(page).startswith("STS") and "block 3, warp 1" in page.inner_text("#why")
    page.click(".finding a >> nth=1")
    assert chosen(page).startswith("LDS") and is_in_view(page, SELECTED) and page.inner_text("#step") == step


def test_a_cut_listing_keeps_its_findings_and_says_what_it_lacks(visit, monkeypatch):
    monkeypatch.setattr(report, "_MOST_INSTRUCTIONS", 200)
    kernel = listing("S2R R0, SR_TID.X ;\n" + "IADD3 R1, R1, 0x1, RZ ;\n" * 900 + "STS [0x400], R0 ;\nEXIT ;")
    page = visit(kernel.report(1, 32))
    page.click(".finding a >> nth=0")
    assert chosen(page).startswith("STS") and is_in_view(page, SELECTED) and "left out" in page.inner_text(".gap")
    reopened(page, page.url.partition("#")[0] + "#at=2000")
    assert not page.locator(SELECTED).count() and "no instruction at 0x2000" in page.inner_text("#why")
    assert is_in_view(page, "#why") and "at=2000" in page.url


def test_a_link_reload_and_back_show_the_lanes_after_next_divergence(visit):
    page = visit(branchy())
    page.click("#next-divergence")
    url, step = page.url, page.inner_text("#step")
    reopened(page)
    assert is_in_view(page, "#lanes") and page.inner_text("#step") == step
    page.click("#step >> text=In the listing")
    assert is_in_view(page, SELECTED)
    page.go_back()
    assert is_in_view(page, "#lanes") and page.inner_text("#step") == step
    reopened(page, url)
    assert is_in_view(page, "#lanes") and page.inner_text("#step") == step


def test_the_url_follows_a_reader_who_scrolls(visit):
    page = visit(branchy())
    page.evaluate("document.getElementById('Control-flow').scrollIntoView()")
    page.wait_for_url(re.compile("in=Control-flow"))
    reopened(page, page.url)
    assert is_in_view(page, "#Control-flow h2")


def test_the_first_back_returns_to_the_finding(visit):
    page = visit(branchy())
    page.click(".finding a >> nth=2")
    assert not is_in_view(page, ".finding")
    page.go_back()
    assert is_in_view(page, ".finding")


def test_typing_a_search_adds_one_entry_to_the_history(visit):
    page = visit(branchy())
    row_with(page, "STG").click()
    page.focus("#search")
    page.keyboard.type("bra", delay=100)
    assert "BRA" in chosen(page)
    page.go_back()
    assert chosen(page).startswith("STG") and is_in_view(page, SELECTED) and not page.input_value("#search")


def test_a_divergent_branch_says_which_lanes_went_where_and_where_they_meet(visit):
    text = """S2R R0, SR_TID.X ; ISETP.GE.AND P0, PT, R0, 0x5, PT ; BSSY B0, 0x80 ; @P0 BRA 0x60 ; MOV R1, 0x1 ;
        BRA 0x70 ; MOV R1, 0x2 ; BSYNC B0 ; MOV R2, R1 ; @!P0 BRA 0xb0 ; EXIT ; EXIT ;"""
    page = visit(listing(text.replace("; ", ";\n")).report(1, 32))
    page.click("#next-divergence")
    wanted = "Lanes 5-31 took the branch to 0x60, and lanes 0-4 went on to 0x40. They meet again at 0x80"
    assert page.inner_text(".divergence").startswith(wanted) and is_in_view(page, ".divergence")
    page.click(".divergence >> text=0x80")
    assert "MOV R2, R1, active 0xffffffff" in page.inner_text("#step") and cells(page, "R2")[4:6] == ["1", "2"]
    page.click("#next-divergence")
    assert page.inner_text(".divergence").endswith("They exit without all meeting again.")


def test_a_search_for_an_address_goes_first_to_its_instruction(visit):
    page = visit(listing("MOV R0, c[0x0][0x210] ;\n" * 40 + "EXIT ;").report())
    page.focus("#search")
    page.keyboard.type("0x210")
    assert page.get_attribute(".row[aria-selected]", "id") == "a210" and is_in_view(page, SELECTED)


def test_code_without_lines_says_what_the_source_pane_needs(visit):
    page = visit(listing("MOV R0, RZ ;\nEXIT ;").report())
    page.click("nav >> text=Listing")
    assert "-lineinfo" in page.inner_text("#source") and is_in_view(page, "#source")


def timed_page(visit):
    kernel = cuda("__global__ void k(float* p) { p[32 * (64 * blockIdx.x + threadIdx.x)] *= 3; }")
    return visit(kernel.report(64, 64, [np.zeros(1 << 17, np.float32)], gpu="h100"))


def test_advice_leads_to_its_instruction_and_stall_reasons_are_explained(visit):
    assert set(stall_reasons.MEANINGS) == set(Stall.__members__)
    page = timed_page(visit)
    explained = page.inner_text("[aria-label='Stall reasons']")
    assert all(f"{name}: " in explained for name in re.findall(r"([a-z_]+) \d+%", page.inner_text(".stalls")))
    page.click("[aria-label=Advice] a >> nth=0")
    assert re.match("LDG|STG", chosen(page)) and is_in_view(page, SELECTED)


def test_the_counts_need_no_sideways_scroll_on_a_laptop(visit):
    page = visit(branchy())
    page.set_viewport_size({"width": 1280, "height": 720})
    row_with(page, "STG").click()
    page.click("nav >> text=Listing")
    assert page.eval_on_selector("#listing", "(pane) => pane.scrollWidth <= pane.clientWidth")
    assert all(is_in_view(page, part) for part in (".row.head u:last-child", SELECTED, "#why", "#source"))
    assert page.eval_on_selector(SELECTED, "(cell) => cell.scrollWidth <= cell.clientWidth")


def on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.getElementById('ranges').width < 390")
    return page


def test_on_a_phone_a_match_its_arrows_and_next_divergence_are_in_view(visit):
    page = on_a_phone(visit(branchy()))
    page.fill("#search", "STG")
    assert is_in_view(page, SELECTED) and is_in_view(page, "#search")
    arrows = page.eval_on_selector_all("#arrows .chosen", "(all) => all.map((each) => each.getBoundingClientRect())")
    pane = page.locator("#listing").bounding_box()
    assert arrows and all(pane["x"] <= each["left"] and each["width"] >= 8 for each in arrows)
    page.fill("#search", "threadIdx")
    assert page.eval_on_selector(".row[aria-selected] q", "(cell) => cell.getBoundingClientRect().left") < 200
    for _ in range(2):
        assert is_in_view(page, "#next-divergence")
        page.click("#next-divergence")
        assert is_in_view(page, ".divergence") and is_in_view(page, "#lanes")


def test_on_a_phone_the_rooflines_labels_can_be_read(visit):
    page = on_a_phone(timed_page(visit))
    boxes = page.eval_on_selector_all(".roofline text", "(all) => all.map((each) => each.getBoundingClientRect())")
    assert len(boxes) > 6 and all(box["height"] >= 12 and 0 <= box["left"] < box["right"] <= 390 for box in boxes)


def test_the_details_start_at_their_top_and_the_theme_outlasts_a_reload(visit):
    page = visit(branchy())
    row_with(page, "STG").click()
    assert page.eval_on_selector("#why", "(pane) => (pane.scrollTop = 60, pane.scrollTop)") > 0
    row_with(page, "LDS").click()
    assert page.eval_on_selector("#why", "(pane) => pane.scrollTop") == 0
    page.click("#theme")
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    reopened(page)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == paper == "rgb(20, 23, 28)"
