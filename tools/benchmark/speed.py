"""Time the workloads on warplens and in plain C, on one thread each, and take the best of three runs."""

import ctypes
import functools
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import warplens
from harness import GOLDEN
from harness.verify import cubin
from harness.workloads import workloads
from tools import argument_parser

NATIVE = pathlib.Path(__file__).parent / "programs/native.c"
FLAGS = ["-O3", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-shared", "-fPIC"]


def best(run, args):
    times = []
    for _ in range(3):
        copies = [a.copy() for a in args]
        start = time.perf_counter()
        run(copies)
        times.append(time.perf_counter() - start)
    return min(times), copies[0]


def in_c(library, case, args):
    values = [ctypes.c_void_p(a.ctypes.data) if a.ndim else np.ctypeslib.as_ctypes_type(a.dtype)(a) for a in args]
    library[case.kernel](*values, *([len(args[0])] if case.kernel == "sha256" else []))


def on_warplens(kernel, case, args):
    kernel(case.grid, case.block, args, shared_mem=case.shared, threads=1)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--limit", type=float, default="inf", help="fail if the mean ratio is higher")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["cc", *FLAGS, NATIVE, "-o", f"{scratch}/native.so", "-lm"], check=True)
        library = ctypes.CDLL(f"{scratch}/native.so")
    ratios = []
    for case in workloads(8):
        kernel = warplens.load(cubin(GOLDEN, case.source, options.arch))[case.kernel]
        ours, got = best(functools.partial(on_warplens, kernel, case), case.args)
        plain, want = best(functools.partial(in_c, library, case), case.args)
        if not (np.allclose(got, want, 1e-3, 1e-2) if got.dtype.kind == "f" else np.array_equal(got, want)):
            sys.exit(f"{case.name}: the results differ")
        ratios.append(ours / plain)
        print(f"{case.kernel:12} {ours * 1e3:9.1f} ms {plain * 1e3:7.1f} ms in C {ours / plain:7.1f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"{mean:.2f} times plain C as a geometric mean, {max(ratios):.1f} at worst")
    return mean > options.limit
