"""The report, in a real Chromium."""

import html
import re

import numpy as np
import pytest
from report_pages import branchy, cells, chosen, is_in_view, row_with
from support import ROOT, command
from support import quick_cuda as cuda

import warplens

pytestmark = pytest.mark.slow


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
    assert step.text in page.inner_text(".row[aria-selected]")
    page.focus("#listing")
    page.keyboard.press("Home")
    for _ in range(6):
        page.keyboard.press("ArrowDown")
    assert "wait mask waits for SB0" in page.inner_text("#why") and page.locator("#arrows .chosen").count() == 1
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.press("#theme", "Enter")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.locator(".graph a").last.press("Enter")
    assert "STG" in page.inner_text(".row[aria-selected]")


def test_without_a_launch_it_has_the_static_half(visit, capsys, tmp_path):
    assert command(capsys, "report", ROOT / "examples/carry.cu", "-k", "split", "-o", tmp_path / "out.html")[0] == 0
    page = visit((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert "lost-carry" in page.inner_text(".finding") and "IADD3.X" in page.inner_text(".row[aria-selected]")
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


def test_registers_show_exact_values(visit):
    words = np.array([0x80000000, 0, 0x3F800000, 0x3F800001, 0x7FC00001, 0x7FC00002, 1, 0xFF800000], np.uint32)
    kernel = cuda("__global__ void k(unsigned* p) { p[8 + threadIdx.x] = p[threadIdx.x]; }")
    page = visit(kernel.report(1, 8, [np.tile(words, 2)]))
    row_with(page, "LDG").click()
    register = chosen(page).split()[1].strip(",")
    floats = ["-0.0", "0.0", "1.0", "1.0000001", "NaN 0x7fc00001", "NaN 0x7fc00002", "1e-45", "-Infinity"]
    wanted = {"float": floats, "int": list(map(str, words.view(np.int32))), "hex": list(map(hex, words))}
    for format, texts in (wanted | {"auto": wanted["hex"]}).items():
        page.select_option("#format", format)
        assert cells(page, register) == texts


def test_search_finds_instructions_and_registers(visit):
    page = visit(branchy())
    texts = page.locator(".row[id] span").all_inner_texts()
    page.keyboard.press("/")
    page.keyboard.type("bra")
    branches = [text for text in texts if "BRA" in text]
    assert page.locator(".match span").all_inner_texts() == branches and len(branches) > 1
    first = branches.index(chosen(page))
    page.keyboard.press("Enter")
    assert chosen(page) == branches[(first + 1) % len(branches)]
    [store] = (text for text in texts if text.startswith("STG"))
    high_word = f"R{int(re.search(r'R([0-9]+)[.]64', store)[1]) + 1}"
    page.fill("#search", high_word)
    assert high_word not in store.split("]")[1] and store in page.locator(".match span").all_inner_texts()
    page.fill("#search", "R250")
    assert page.inner_text("#matches") == "no matches" and not page.locator(".match").count()


def test_source_listing_and_graph_lead_to_each_other(visit):
    page = visit(branchy())
    page.locator(".line.code", has_text="tile[threadIdx.x] = count").click()
    assert any(text.startswith("STS") for text in page.locator(".kin span").all_inner_texts())
    assert chosen(page) in page.locator(".kin span").all_inner_texts()
    row_with(page, "STG").click()
    assert "out[blockIdx.x" in page.inner_text(".line[aria-selected]")
    page.click("#why >> text=In the graph")
    assert page.evaluate("document.activeElement.matches('.graph .current')")
    assert is_in_view(page, ".graph .current")
    page.locator(".graph a").first.click()
    assert page.get_attribute(".row[aria-selected]", "id") == "a0" and is_in_view(page, ".row[aria-selected]")
    page.locator(".line.code", has_text="3 * x + 1").click()
    assert "inlined at input:8" in page.inner_text("#why") and page.locator(".line.caller").count() == 2


def test_findings_and_the_listing_lead_to_each_other(visit):
    page = visit(branchy())
    page.press("#listing", "Home")
    page.click("#next-finding")
    address = page.inner_text(".finding.current a >> nth=0")
    assert page.get_attribute(".row[aria-selected]", "id") == f"a{address[2:]}" and chosen(page) in page.inner_text(
        "#step"
    )
    page.click("#why >> text=Finding: ")
    assert is_in_view(page, ".finding.current")
    page.click(".finding.current a >> nth=1")
    assert page.get_attribute(".row[aria-selected]", "id") != f"a{address[2:]}"
    assert is_in_view(page, ".row[aria-selected]")


def test_timeline_and_listing_stay_in_step(visit):
    page = visit(branchy())
    actions = [
        lambda: row_with(page, "STG").click(),
        lambda: page.press("#listing", "ArrowUp"),
        lambda: page.fill("#scrubber", "40"),
        lambda: page.select_option("#warp", index=0),
        lambda: page.click("#why >> text=Next time"),
        lambda: page.click("#overview", position={"x": 300, "y": 10}),
        lambda: page.click("#lanes", position={"x": 100, "y": 50}),
    ]
    steps = []
    for action in actions:
        action()
        assert f"{page.inner_text('.row[aria-selected] i')}  {chosen(page)}" in page.text_content("#step")
        steps.append((page.input_value("#warp"), page.input_value("#scrubber")))
    assert len(set(steps)) == len(actions)


def test_next_divergence_visits_each_in_turn(visit):
    trace = collatz().trace(1, 32, [np.zeros(32, np.int32)])
    wanted = [number for number, step in enumerate(trace) if step.taken not in (0, step.active)]
    page = visit(collatz().report(1, 32, [np.zeros(32, np.int32)]))
    for number in wanted[:5]:
        page.click("#next-divergence")
        assert int(page.input_value("#scrubber")) == number and "BRA" in chosen(page)


def test_the_block_that_faults_is_the_one_traced(visit):
    page = visit(branchy(blocks=9, words=64 * 7))
    assert page.input_value("#warp").startswith("block 7") and "(faults)" in page.input_value("#warp")
    assert chosen(page).startswith("STG") and "offset" in page.inner_text("#step")


def test_the_url_holds_the_place(visit):
    page = visit(branchy())
    row_with(page, "STS").click()
    page.select_option("#warp", index=0)
    page.fill("#scrubber", "33")
    page.wait_for_url(re.compile("step=34"))

    def place():
        return chosen(page), page.input_value("#warp"), page.input_value("#scrubber")

    first, link = place(), page.url
    row_with(page, "STG").click()
    second = place()
    page.go_back()
    assert place() == first != second
    page.go_forward()
    page.reload()
    page.wait_for_selector("html[data-ready]")
    assert place() == second
    for url, wanted in ((link, first), (link.partition("#")[0] + "#at=zz&warp=9.9&step=-4&in=__proto__", None)):
        page.goto("about:blank")
        page.goto(url)
        page.wait_for_selector("html[data-ready]")
        assert place() == wanted or not wanted


@pytest.mark.parametrize("style", ["display:none", "width:1px", "width:40px"])
def test_a_hidden_or_tiny_frame_does_not_freeze(visit, style):
    page = visit(f'<iframe style="{style}" srcdoc="{html.escape(branchy())}"></iframe>')
    page.eval_on_selector("iframe", "(frame) => frame.style = 'width:900px;height:700px'")
    page.frames[-1].wait_for_function("() => document.getElementById('ranges').width > 800")


def test_everything_is_reached_by_tab_and_shows_its_focus(visit):
    page = visit(branchy())
    reached = set()
    for _ in range(45):
        page.keyboard.press("Tab")
        name, outline = page.evaluate(
            "((part) => [part.id || part.tagName, getComputedStyle(part).outline])(document.activeElement)"
        )
        assert name == "BODY" or "solid 2px" in outline, name
        reached.add(name)
    wanted = {"search", "next-divergence", "next-finding", "theme", "listing", "source", "warp", "scrubber", "a"}
    assert wanted <= reached
    page.press("#source", "End")
    assert chosen(page) == "EXIT"
    page.press(".graph [tabindex='0']", "Home")
    assert page.get_attribute(".row[aria-selected]", "id") == "a0"


@pytest.mark.parametrize("options", [{}, {"gpu": "h100"}], ids=["trace", "time"])
def test_a_phone_needs_no_scrolling_sideways(visit, options):
    page = visit(branchy(**options))
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.getElementById('ranges').width < 390")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    row_with(page, "STG").locator("span").click()
    assert chosen(page).startswith("STG")


def luminance(colour):
    channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return np.where(channels < 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4) @ [
        0.2126,
        0.7152,
        0.0722,
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_contrast_in_the_systems_theme(visit, scheme):
    page = visit(branchy())
    page.emulate_media(color_scheme=scheme)
    paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (paper < 0.1) == (scheme == "dark")
    colours = "(all) => all.filter((each) => each.innerText).map((each) => getComputedStyle(each).color)"
    for colour in set(page.eval_on_selector_all("body *", colours)):
        darker, lighter = sorted([paper, luminance(colour)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour


def test_timing_has_the_shape_and_headings(visit):
    page = visit(branchy(blocks=2, words=128, gpu="h100"))
    assert re.search(r"a grid of 2 . 1 . 1 blocks of 64 . 1 . 1 threads", page.inner_text("#Time"))
    headings = page.locator(".stalls th[scope=col]").all_inner_texts()
    assert len(headings) == page.locator(".stalls tr").last.locator("td").count() and all(headings)
    text = page.locator(".stalls tr").nth(1).locator("td").nth(2).inner_text()
    page.click(".stalls a >> nth=0")
    assert chosen(page) == text
