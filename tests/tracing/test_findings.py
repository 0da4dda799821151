"""The debugger goes to the very step of a finding: its block, its warp, and its round of a loop."""

import numpy as np
import pytest
from support import quick_cuda

import warplens
from warplens.views.debugger_commands import Commands

HEAD = "__global__ void k(int* out) { __shared__ int s[128]; int t = threadIdx.x, b = blockIdx.x;\n#pragma unroll 1\n"
LOOP = HEAD + "for (int i = 0; i < out[0]; i++) { %s } }"


def follow(body, kind):
    """Run a finding's own commands in a debugger, as its command line does."""
    kernel = quick_cuda(LOOP % body)
    out = np.zeros(1024, np.int32)
    out[0] = 8
    [finding] = [each for each in kernel.check(5, 64, [out.copy()]) if each.kind == kind]
    commands = Commands(kernel.debug(5, 64, [out]))
    reply = [commands.run(line) for line in finding.debug][-1]
    assert finding.message in reply
    return commands, commands.debugger


def place(debugger, address=None):
    """Return the selected block and warp, and how often that warp has been at this instruction before."""
    cursor = debugger.internal
    address = debugger.current.address if address is None else address
    earlier = [cursor.history[moment] for moment in cursor.history.moments(cursor.warp) if moment < cursor.moment]
    return *cursor.warp, sum(step.address == address for step in earlier)


def test_a_race_in_one_round_of_one_block_has_both_of_its_sides():
    body = "s[t] = i; out[1 + 64 * b + t] += s[t ^ (b == 3 && i == 5 && t == 2) * 32]; __syncthreads();"
    commands, debugger = follow(body.replace("s[t] = i;", "((volatile int*)s)[t] = i;"), "race")
    assert place(debugger) == (3, 1, 5) and "STS" in debugger.current.text
    commands.run("other")
    assert place(debugger) == (3, 0, 5) and "LDS" in debugger.current.text
    commands.run("other")
    assert place(debugger) == (3, 1, 5)


def test_the_other_side_of_a_race_may_be_in_another_block():
    body = "out[t ? 100 + 64 * b + t : b == 1 && i == 2 || b == 4 && i == 6 ? 1 : 10 + b] = b; __syncthreads();"
    commands, debugger = follow(body, "race")
    assert place(debugger) == (4, 0, 6)
    commands.run("other")
    assert place(debugger) == (1, 0, 2)


def test_an_undefined_value_is_met_in_its_round():
    body = "s[t] = i; __syncthreads(); out[1 + 64 * b + t] = s[t + (b == 2 && i == 4) * 40]; __syncthreads();"
    assert place(follow(body, "uninitialized")[1]) == (2, 0, 4)


def test_a_fault_is_at_the_end_of_its_warps_steps():
    _, debugger = follow(
        "out[1 + 64 * b + t + (b == 4 && i == 3 && t > 40) * 4096] = i; __syncthreads();", "out-of-bounds"
    )
    assert debugger.current is None and place(debugger, debugger.fault.address) == (4, 1, 3)
    assert debugger.backtrace()[0].address == debugger.fault.address


def test_a_breakpoint_on_findings_goes_through_the_blocks_that_have_one():
    source = """__global__ void k(int* out) { int b = blockIdx.x; if (!threadIdx.x) printf("%d ", b);
        if (b == 1) out[0] = threadIdx.x;
        if (b == 3) out[1] = -threadIdx.x; }"""
    printed = []
    debugger = quick_cuda(source).debug(5, 32, [np.zeros(2, np.int32)], output=printed.append)
    debugger.break_on_findings()
    stops = [(step.block, step.internal.instruction.source.line) for step in iter(debugger.resume, None)]
    assert stops == [(1, 2), (3, 3)] and "".join(printed) == "0 1 2 3 4 "


def test_a_launch_with_no_finding_says_so_and_the_debugger_stays():
    commands = Commands(debugger := quick_cuda(LOOP % "").debug(1, 32, [np.zeros(1, np.int32)]))
    address = debugger.step(1).address
    assert commands.run("info findings") == "no findings" and debugger.current.address == address
    for line in ("finding", "other"):
        with pytest.raises(warplens.InputError):
            commands.run(line)
