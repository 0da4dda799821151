"""Call stacks, conditions and the variables of debug builds."""

import threading

import numpy as np
import pytest
from support import cuda, need_host_compiler

import warplens
from warplens.views.debugger_commands import Commands

CALLS = """struct Point { float x; int y; };
__device__ int bias = 100;
__device__ __forceinline__ int twice(int v) {
  int doubled = v + v;
  return doubled;
}
__device__ __noinline__ int depth(int n) {
  if (n == 0)
    return twice(bias);
  return depth(n - 1) ^ n;
}
__global__ void k(int* out, float scale) {
  __shared__ int tile[32];
  int t = threadIdx.x;
  long long wide = 5000000000ll * t;
  Point p = {scale * t, -t};
  int table[3] = {t, 7, 2 * t};
  double half = t / 2.0;
  tile[t] = 3 * t;
  int d = depth(2);
  out[t] = d + p.y + table[t % 3] + tile[t] + half + (wide >> 32) + twice(t);
}"""
LANES = np.arange(32)


def debugging(source=CALLS, arch="sm_90", options=("-G",)):
    kernel = cuda(source, arch=arch, options=options)
    debugger = kernel.debug(1, 32, [np.zeros(32, np.int32), 0.5])
    return debugger, Commands(debugger, kernel.internal.sources)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_variables_of_every_kind(arch):
    need_host_compiler()
    debugger, commands = debugging(arch=arch)
    commands.run("break 21")
    commands.run("continue")
    wanted = {"t": LANES, "wide": 5_000_000_000 * LANES, "p.x": LANES / 2, "p.y": -LANES, "table[2]": 2 * LANES}
    wanted |= {"half": LANES / 2, "tile[t]": 3 * LANES, "d": [200 ^ 1 ^ 2] * 32, "bias": [100] * 32}
    for expression, values in wanted.items():
        assert debugger.variable(expression).tolist() == list(values), expression
    assert {"out", "scale", "t", "p", "table"} <= set(debugger.locals())
    assert commands.run("print table[1]") == "int table[1] = 7"
    assert "{x = 0.5, y = -1} in lanes 1;" in commands.run("info locals")


def test_backtrace_frames_and_finish():
    debugger, commands = debugging()
    commands.run("break 4")
    commands.run("continue")
    frames = [(frame.function, frame.source.line, frame.inlined) for frame in debugger.backtrace()]
    assert frames == [("twice", 4, True), ("depth", 9, False), *[("depth", 10, False)] * 2, ("k", 20, False)]
    assert "return twice(bias);" in commands.run("bt").splitlines()[1]
    assert [debugger.variable("n", frame)[0] for frame in (2, 3)] == [1, 2]
    commands.run("frame 4")
    assert commands.run("print p.y").startswith("int p.y = 0 -1 -2")
    commands.run("frame 0")
    assert commands.run("finish") == "twice has returned" and len(debugger.backtrace()) == 4
    commands.run("frame 2")
    commands.run("finish")
    assert [frame.function for frame in debugger.backtrace()] == ["k"]
    with pytest.raises(warplens.InputError, match="returns to nothing"):
        commands.run("finish")


def test_an_optimised_build_has_stacks_but_no_variables():
    debugger, commands = debugging(options=())
    commands.run("break 4")
    commands.run("continue")
    assert [frame.source.line for frame in debugger.backtrace()][:2] == [4, 9]
    assert debugger.backtrace()[-1].function == "k"
    for line in ("print t", "info locals"):
        with pytest.raises(warplens.InputError, match="-G"):
            commands.run(line)


@pytest.mark.slow
@pytest.mark.cover_values
@pytest.mark.parametrize("options", [["-G"], ["-G", "-maxrregcount=24"]], ids=["registers", "spills"])
@pytest.mark.parametrize("first", [1, 5])
def test_no_step_shows_another_variables_value(options, first):
    """Each variable is set once, so wherever it has a value, that must be the one."""
    count = 30
    lines = [f"int v{n} = threadIdx.x * {n + 2} + {1000 * n};" for n in range(count)]
    lines += [f"out[threadIdx.x] ^= v{n};" for n in range(count)]
    debugger, _ = debugging("__global__ void k(int* out, float) {\n" + "\n".join(lines) + "\n}", options=options)
    seen = set()
    while debugger.current:
        for name in (name for name in debugger.locals() if name[0] == "v" and int(name[1:]) % 8 == first):
            value = debugger.variable(name)[5]
            if value is not np.ma.masked:
                assert value == 5 * (int(name[1:]) + 2) + 1000 * int(name[1:]), (name, hex(debugger.current.address))
                seen.add(name)
        debugger.step()
    assert len(seen) == len(range(first, count, 8))


@pytest.mark.parametrize(
    ("condition", "warp"),
    [
        ("threadIdx.x == 70", 2),
        ("lane == 3 && warp == 1", 1),
        ("{} == 100 || {} == 9999", 3),
        ("blockIdx.x == 1", None),
    ],
)
def test_conditions(condition, warp):
    debugger = cuda("__global__ void k(int* p) { p[threadIdx.x] = threadIdx.x; }").debug(1, 128, [np.zeros(128, "i4")])
    store = next(each for each in debugger.internal.launch.kernel.code.instructions if each.form.opcode == "STG")
    register = store.text.split()[-1]
    Commands(debugger).run(f"break {store.address:#x} if {condition.replace('{}', register)}")
    step = debugger.resume()
    assert (step and step.warp) == warp


def test_a_long_continue_can_be_interrupted():
    kernel = cuda("__global__ void k(unsigned* p) { while (true) atomicAdd(p, 1); }")
    debugger = kernel.debug(1, 32, [np.zeros(1, np.uint32)], max_instructions=1 << 60)
    debugger.break_at(0x10)
    debugger.resume()
    threading.Timer(0.05, debugger.internal.interrupt.set).start()
    assert Commands(debugger).run("continue") == "interrupted"
    debugger.internal.interrupt.clear()
    assert debugger.step() and debugger.fault is None
