"""The debugger, from Python and through Textual's test driver."""

import asyncio
from unittest import mock

import numpy as np
import pytest
from support import ROOT, command
from support import quick_cuda as cuda
from textual import events

import warplens
from warplens.views.debugger import DebuggerApp

REVERSE = """__global__ void k(int* p) {
  __shared__ int s[64];
  int t = threadIdx.x, id = blockIdx.x * 64 + t;
  s[t] = p[id] * 3;
  __syncthreads();
  p[id] = s[63 - t];
}"""


def collatz(block=32):
    kernel = warplens.load(ROOT / "examples/divergence.cu")["collatz"]
    return kernel, kernel.debug(1, block, [np.zeros(block, np.int32)])


def test_stepping_back_restores_every_register():
    _, debugger = collatz()
    seen = []
    for _ in range(60):
        seen.append((debugger.current.address, debugger.current.active, debugger.registers()))
        debugger.step()
    for address, active, registers in reversed(seen):
        step = debugger.back()
        assert (step.address, step.active) == (address, active)
        np.testing.assert_equal(debugger.registers(), registers)


def test_breakpoints_in_both_directions():
    _, debugger = collatz()
    number = debugger.break_on_divergence()
    first, second = debugger.resume(), debugger.resume()
    assert (first.taken, second.active & ~second.taken) == (1, 2) and "diverge" in debugger.reason
    assert debugger.resume(reverse=True).address == first.address
    debugger.delete(number)
    debugger.break_at_line(10)
    assert debugger.resume().text == "EXIT" and debugger.memory("arg0", np.int32)[26] == 111
    assert debugger.resume() is None and debugger.reason == "the launch has ended"


def test_memory_goes_back_too_and_values_have_an_origin():
    debugger = cuda(REVERSE).debug(3, 64, [values := np.arange(192, dtype=np.int32)])
    debugger.select(0, block=2)
    assert debugger.memory("shared").mask.all() and debugger.memory("arg0", np.int32)[[0, 128]].tolist() == [189, 128]
    debugger.break_on_write("arg0", 4 * 170, 4)
    store = debugger.resume()
    assert (store.block, store.warp) == (2, 1) and store.text.startswith("STG")
    assert debugger.memory("shared", count=2).tolist() == [384, 387] and debugger.memory("arg0")[170] == 170
    debugger.step()
    assert debugger.memory("arg0")[170] == 3 * 149
    assert debugger.origin(store.text.split()[-1], lane=10).text.startswith("LDS")
    assert debugger.memory("arg0")[170] == 170
    debugger.select(0, block=1)
    debugger.resume()
    assert values[0] == 189, "the launch starts again from the first values"


def test_a_fault_is_where_the_debugger_ends():
    debugger = cuda(REVERSE).debug(1, 64, [np.zeros(40, np.int32)])
    assert debugger.fault is None and debugger.resume() is None and debugger.fault.kind == "out-of-bounds"
    assert debugger.back().address < 0x200 and debugger.fault is None


def drive(app, scenario, size=(140, 42)):
    """Each command ends before the next key. A slow one would otherwise go on in the background, and keys be lost."""

    async def run():
        async with app.run_test(size=size) as pilot:

            async def press(*keys):
                await pilot.press(*keys)
                await pilot.pause()
                return "\n".join(strip.text for strip in app.screen._compositor.render_strips())

            await scenario(press)

    with mock.patch("warplens.views.debugger._FOREGROUND_SECONDS", None):
        asyncio.run(run())


@pytest.mark.parametrize("size", [(140, 42), (100, 24)])
def test_keys(size):
    kernel, debugger = collatz(64)

    async def scenario(press):
        assert "▶0020" in await press("s", "s", "s", "S")
        screen = await press("d", "c")
        assert "█░░░░░░░" in screen and "breakpoint 1: lanes diverge" in screen
        assert "this wrote P0" in await press("tab", "right", "o") and debugger.current.text.startswith("ISETP")
        assert "registers (hex)" in await press("f") and "block 0, warp 1" in await press("w")
        assert "there is no command 'frob'" in await press(":", *"frob", "enter")
        assert "breakpoint 2: write to arg0+132" in await press(":", *"watch arg0[33]", "enter")
        await press(":", *"d 1", "enter", "c")
        assert debugger.current.text.startswith("STG") and "●" in await press("b")
        assert "no more steps" in await press("c")

    drive(DebuggerApp(debugger, kernel.internal.sources), scenario, size)


def test_a_burst_of_keys_is_typed_into_the_prompt_that_it_opens():
    kernel, debugger = collatz(64)
    app = DebuggerApp(debugger, kernel.internal.sources)

    async def scenario(press):
        for character in ":format hex\r:break diverge\r":
            app.post_message(
                events.Key({":": "colon", " ": "space", "\r": "enter"}.get(character, character), character)
            )
        assert "registers (hex)" in await press("c") and len(debugger.breakpoints) == 1

    drive(app, scenario, (140, 42))


def test_source_text_is_not_markup():
    kernel = cuda("__global__ void k(int* p) { *p = 1; /* [bold]x[/oops] \x1b[2J */ }")

    async def scenario(press):
        assert "[bold]x[/oops] \\x1b[2J" in await press("s")
        assert "'[/x]'" in await press(":", *"[/x]", "enter")

    drive(DebuggerApp(kernel.debug(1, 1, [np.zeros(1, np.int32)]), kernel.internal.sources), scenario, (200, 40))


def test_the_command_needs_a_terminal(capsys):
    status, _, errors = command(capsys, "debug", ROOT / "examples/divergence.cu", "--block", 1, "--", "i32[1]")
    assert status == 2 and "needs a terminal" in errors
