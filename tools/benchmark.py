"""Measure what docs/performance.md reports, apart from the comparison with plain C, which is golden's speed.py.

benchmark.py [NAME...] runs the named measurements, or all.
"""

import compileall
import functools
import itertools
import json
import os
import pathlib
import random
import re
import runpy
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import warplens
from warplens.assembler.image import Image
from warplens.readers.binary.elf import Elf
from warplens.readers.toolchain import tools

ROOT = pathlib.Path(__file__).parent.parent
GOLDEN = ROOT / "tests/recorded/golden"
TRITON_PRODUCT = ROOT / "tests/recorded/hopper/cubin/sm_90a/triton_product-f16.cubin"
sys.path.append(str(ROOT / "tests/harness"))
import verify  # noqa: E402

SAXPY = ["run", ROOT / "examples/saxpy.cu", "--block", "64"]
WITH_PEAK = """
import atexit, warplens.__main__
atexit.register(lambda: print(open("/proc/self/status").read()))
warplens.__main__.start()"""
SMALL = ["--", "f32[64]=1", "f32[64]=arange", "2", "64"]


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command(arguments, **environment):
    """The seconds and the peak megabytes of a run of the command line."""
    start = time.perf_counter()
    line = [sys.executable, "-c", WITH_PEAK, *arguments]
    done = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) / 1024


def workloads(scale=8):
    for case in runpy.run_path(str(GOLDEN / "workloads.py"))["workloads"](scale):
        yield case, warplens.load((GOLDEN / "cubin/sm_90a" / case.source).with_suffix(".cubin"))[case.kernel]


def startup():
    """Python's bytecode is there, as after an installation."""
    compileall.compile_dir(ROOT / "src", quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        first, *repeats = (command(SAXPY + SMALL, WARPLENS_CACHE=cache)[0] for _ in range(10))
    print(f"a small .cu: {first:.2f} s with nothing cached, then {statistics.median(repeats):.2f} s (median of 9)")


def largest_kernel():
    """The golden CUB kernel with the most instructions, from its cubin, in a new process with nothing cached."""
    module = warplens.load(GOLDEN / "cubin/sm_90a/cub_collectives.cubin")
    rows = [row for row, _, _ in verify.recorded(GOLDEN) if row["topic"] == "cub"]
    size, name = max((module[row["kernel"]].explain().editable().count(";"), row["name"]) for row in rows)
    with tempfile.TemporaryDirectory() as cache:
        took = seconds(
            lambda: subprocess.run(
                [sys.executable, __file__, "case", name], env=os.environ | {"WARPLENS_CACHE": cache}, check=True
            )
        )
    print(f"{name}, of {size:,} instructions: {took:.2f} s")


def run_case(name):
    [row] = (row for row in json.loads((GOLDEN / "cases.json").read_text()) if row["name"] == name)
    data = np.load(GOLDEN / f"data/{name}.npz")
    before = [data[f"arg{i}"] for i in range(row["args"])]
    after = [data.get(f"out{i}", argument) for i, argument in enumerate(before)]
    _, got = verify.launch(warplens.load(verify.cubin(GOLDEN, row["source"], "sm_90a"))[row["kernel"]], row, before)
    assert verify.difference(row, got, after, exact=True) is None


def memory():
    for grid in (1, 1, 100_000, 100_000, 1_000_000, 10_000_000):
        took, peak = command([*SAXPY, "--grid", str(grid), *SMALL])
        print(f"a grid of {grid:,}: {took:.2f} s, {peak:.0f} MB at peak")


def interrupt():
    line = [sys.executable, "-m", "warplens", *SAXPY, "--grid", "2000000000", *SMALL]
    process = subprocess.Popen(line, stderr=subprocess.DEVNULL)
    time.sleep(3)
    process.send_signal(signal.SIGINT)
    print(f"Ctrl-C ends a run after {seconds(process.wait):.2f} s")


def repeated(size):
    """A real kernel's body, up to about so many instructions. Each copy has its own branches, loads and waits."""
    kernel = warplens.load(GOLDEN / "cubin/sm_90a/apps_float.cubin")["sgemm_tiled"]
    lines = kernel.explain().editable().split("\n")
    last = max(number for number, line in enumerate(lines) if line.endswith(" EXIT ;"))
    body = [line.split("/*")[0] + line.split("*/")[-1] if "/*" in line else line for line in lines[3:last]]
    count = sum(";" in line for line in body)
    text = "\n".join(line.replace(".L_", f".L{copy}_") for copy in range(size // count) for line in body)
    [large] = warplens.loads(f"{text}\n{lines[last].split('*/')[1]}", "sm_90").values()
    return large, text.count(";")


DECODE = """
import pathlib, sys, time
from warplens.readers.binary.cubin import Cubin
start = time.perf_counter()
Cubin(pathlib.Path(sys.argv[1]).read_bytes()).listing("saxpy")
print(time.perf_counter() - start)"""


def decoding():
    """Real kernels' code, end to end in one function. Ours is timed in a new process, so it has to read its table."""
    files = [Elf(path.read_bytes()) for path in sorted((ROOT / "tests/recorded").glob("*/cubin/sm_90a/*.cubin"))]
    pieces = [file.contents(each) for file in files for each in file.sections if each.name.startswith(".text.")]
    random.Random(0).shuffle(pieces)
    original = warplens.load(ROOT / "examples/saxpy.cu")["saxpy"].internal.info
    for count in (1000, 200_000):
        code = b""
        for piece in itertools.cycle(pieces):
            code += piece * (len(code + piece) <= 16 * count * 1.02)
            if len(code) >= 16 * count:
                break
        image = Image(Elf(original.image))
        image[f".text.{original.name}"][:] = code
        with tempfile.NamedTemporaryFile() as file:
            pathlib.Path(file.name).write_bytes(bytes(image))
            ours = [sys.executable, "-c", DECODE.replace("saxpy", original.name), file.name]
            theirs = [tools.nvdisasm(original.arch), "--print-code", "--print-instruction-encoding", file.name]
            environment = os.environ | {"WARPLENS_DECODER": "own"}
            own = min(float(subprocess.check_output(ours, env=environment)) for _ in range(5))
            other = min(
                seconds(functools.partial(subprocess.run, theirs, capture_output=True, check=True)) for _ in range(5)
            )
        print(f"{len(code) // 16:,} instructions: {own:.3f} s, nvdisasm {other:.3f} s: {other / own:.1f} times as fast")


def many_kernels():
    """Tiled products, each in a cubin of its own. They differ in a word of padding. All are kept, and run twice."""
    source = (GOLDEN / "src/apps_float.cu").read_text()
    source = re.search(r'extern "C" __global__ void sgemm_tiled.*?\n}\n', source, re.DOTALL)[0]
    original = warplens.loads(source).values()[0].internal.info
    padding = Elf(original.image).by_name[".text.sgemm_tiled"].offset + original.code.instructions[-1].address
    first = next(each for each in original.code.instructions if re.match(r"(?:U?MOV|IMAD.MOV).* 0x\w+$", each.text))
    [case] = (case for case in runpy.run_path(str(GOLDEN / "workloads.py"))["workloads"](1) if "sgemm" in case.name)
    kernels = []
    with tempfile.TemporaryDirectory() as os.environ["WARPLENS_CACHE"]:
        for number in range(5000):
            word = first.encoding & ~(0xFFFFFFFF << 32) | number << 32
            image = original.image[:padding] + word.to_bytes(16, "little") + original.image[padding + 16 :]
            kernels.append(warplens.load(image).values()[0])
            kernels[-1](1, case.block, case.args)
        for kernel in kernels:
            kernel(1, case.block, case.args)
    del os.environ["WARPLENS_CACHE"]
    peak = int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
    print(f"{len(kernels):,} kernels of {len(original.code.instructions)} instructions: {peak:.0f} MB at peak")


def static_check():
    for large, count in map(repeated, (2_000, 20_000, 200_000)):
        print(f"checking {count:,} instructions: {seconds(large.check):.2f} s")


def explaining():
    for large, count in map(repeated, (800, 8_000, 80_000)):
        explanation = large.explain()
        text = seconds(explanation.__str__)
        more = seconds(explanation.pseudocode)
        print(f"explaining {count:,} instructions: {text:.2f} s, and {more:.2f} s more for pseudocode")


def best(verb, case, **options):
    def once():
        args = [argument.copy() for argument in case.args]
        return seconds(lambda: verb(case.grid, case.block, args, shared_mem=case.shared, **options))

    return min(once() for _ in range(3))


def tracing():
    ratios = [best(kernel.trace, case, warps=0) / best(kernel, case) for case, kernel in workloads()]
    print(f"tracing one warp: {statistics.geometric_mean(ratios):.2f} times a plain run, {max(ratios):.2f} at worst")


def watching():
    """Memory is the growth of the peak, which the system resets before each run, against the buffers' size."""

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])

    ratios = []
    for case, kernel in workloads():
        watched, plain = zip(
            *((best(kernel.check, case), best(kernel, case, threads=1)) for _ in range(3)), strict=True
        )
        ratios.append(min(watched) / min(plain))
        args = [argument.copy() for argument in case.args]
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        before, buffers = resident("VmRSS"), sum(argument.nbytes for argument in args)
        kernel.check(case.grid, case.block, args, shared_mem=case.shared)
        grown = resident("VmHWM") - before
        print(
            f"{case.kernel:12} {ratios[-1]:4.1f} times a plain run, {grown / 1e6:.1f} MB more, {grown / buffers:.1f}x"
        )
    print(f"a watched run: {statistics.geometric_mean(ratios):.1f} times a plain one, {max(ratios):.1f} at worst")


def matrix_product():
    """Triton's f16 product of 1024 x 1024 x 1024, on one thread."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 1024, 1024)).astype(np.float16)
    c = np.zeros((1024, 1024), np.float32)
    kernel = warplens.load(TRITON_PRODUCT)["kernel"]
    args = c, a, b, np.int32(1024), np.int32(1024), None, None
    times = [seconds(lambda: kernel((8, 8), 128, args, shared_mem=98304, threads=1)) for _ in range(4)]
    assert (c == a.astype(np.float32) @ b.astype(np.float32)).all()
    print("a matrix product, launch by launch:", ", ".join(f"{each:.2f} s" for each in times))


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


def predicting():
    """Products of two sizes. Each is predicted three times, so that its code is compiled."""
    module = warplens.load(ROOT / "tests/recorded/timing/heldout/cubin/sm_90a/heldout.cubin")
    product = warplens.load(TRITON_PRODUCT)["kernel"]

    def tiled(tile, n):
        args = np.zeros(n * n, "f"), np.ones(n * n, "f"), n
        return functools.partial(module[f"gram_{tile // 16}"].time, (n // tile) ** 2, 256, args)

    def triton(tile, n):
        a, b = np.ones((2, n, n), np.float16)
        args = np.zeros((n, n), "f"), a, b, np.int32(n), np.int32(n), None, None
        return functools.partial(product.time, (n // tile, n // tile), 128, args, shared_mem=98304)

    def quickest(predict):
        return min(seconds(lambda: predict(sample=True)) for _ in range(3))

    for kind, tile in ((tiled, 32), (tiled, 64), (tiled, 128), (triton, 128)):
        small, large = quickest(kind(tile, 1024)), quickest(kind(tile, 4096))
        print(f"{kind.__name__} {tile}: {small:.1f} s for 1024, {large:.1f} s for 4096, {large / small:.1f} times")


def report():
    """A page at both of its limits. The listing is scrolled as by a fast wheel, and then by a screen a frame."""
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


def threads():
    """A shared host seldom has two cores free at once, so the launches alternate for a minute."""
    chosen = [pair for pair in workloads(20) if pair[0].kernel in ("sgemm_tiled", "stencil", "nbody", "spmv_csr")]
    rounds = [[[best(kernel, case, threads=count) for count in (1, 2)] for case, kernel in chosen] for _ in range(12)]
    for (case, _), (one, two) in zip(chosen, np.transpose(rounds, (1, 2, 0)), strict=True):
        ratios = f"best times {one.min() / two.min():.2f}, median round {np.median(one / two):.2f}"
        print(f"{case.kernel:12} {one.min() * 1e3:4.0f} ms on one thread; {ratios}")


def launches():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["nvcc", "-cudart=shared", "-arch=sm_90", ROOT / "tools/launches.cu"], cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "warplens", "exec", f"{folder}/a.out"], check=True)


MEASUREMENTS = (
    threads,
    launches,
    startup,
    largest_kernel,
    memory,
    interrupt,
    decoding,
    many_kernels,
    static_check,
    explaining,
    tracing,
    watching,
    matrix_product,
    predicting,
    report,
)

if __name__ == "__main__":
    if sys.argv[1:2] == ["case"]:
        run_case(sys.argv[2])
    for measure in MEASUREMENTS:
        if measure.__name__ in sys.argv or len(sys.argv) == 1:
            measure()
