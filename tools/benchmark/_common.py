"""What several benchmarks use."""

import os
import re
import subprocess
import sys
import time

import warplens
from harness import GOLDEN, ROOT
from harness.workloads import workloads

TRITON_PRODUCT = ROOT / "tests/recorded/hopper/cubin/sm_90a/triton_product-f16.cubin"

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
    """Run the command line in a new process, and return its seconds and its peak megabytes."""
    start = time.perf_counter()
    line = [sys.executable, "-c", WITH_PEAK, *arguments]
    done = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) / 1024


def loaded_workloads(scale=8):
    """Yield each workload's case with its sm_90a kernel."""
    for case in workloads(scale):
        yield case, warplens.load((GOLDEN / "cubin/sm_90a" / case.source).with_suffix(".cubin"))[case.kernel]


def repeated(size):
    """Make a kernel of about `size` instructions by repeating a real one's body; return it and its exact size.

    Each copy has its own branches, loads and waits.
    """
    kernel = warplens.load(GOLDEN / "cubin/sm_90a/apps_float.cubin")["sgemm_tiled"]
    lines = kernel.explain().editable().split("\n")
    last = max(number for number, line in enumerate(lines) if line.endswith(" EXIT ;"))
    body = [line.split("/*")[0] + line.split("*/")[-1] if "/*" in line else line for line in lines[3:last]]
    count = sum(";" in line for line in body)
    text = "\n".join(line.replace(".L_", f".L{copy}_") for copy in range(size // count) for line in body)
    [large] = warplens.loads(f"{text}\n{lines[last].split('*/')[1]}", "sm_90").values()
    return large, text.count(";")


def best(verb, case, **options):
    """Return the least time of three calls of `verb`, which is a kernel or one of its methods."""

    def once():
        args = [argument.copy() for argument in case.args]
        return seconds(lambda: verb(case.grid, case.block, args, shared_mem=case.shared, **options))

    return min(once() for _ in range(3))
