#!/usr/bin/env python3
"""speed.py [LIMIT] [ARCH]: time the workloads on warplens and in plain C, one thread each, best of three."""

import ctypes
import functools
import pathlib
import runpy
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from verify import cubin

import warplens

SET = pathlib.Path(__file__).parents[1] / "recorded/golden"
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


def main(limit="inf", arch="sm_90a"):
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["cc", *FLAGS, SET / "native.c", "-o", f"{scratch}/native.so", "-lm"], check=True)
        library = ctypes.CDLL(f"{scratch}/native.so")
    ratios = []
    for case in runpy.run_path(str(SET / "workloads.py"))["workloads"](8):
        kernel = warplens.load(cubin(SET, case.source, arch))[case.kernel]
        ours, got = best(functools.partial(on_warplens, kernel, case), case.args)
        plain, want = best(functools.partial(in_c, library, case), case.args)
        if not (np.allclose(got, want, 1e-3, 1e-2) if got.dtype.kind == "f" else np.array_equal(got, want)):
            sys.exit(f"{case.name}: the results differ")
        ratios.append(ours / plain)
        print(f"{case.kernel:12} {ours * 1e3:9.1f} ms {plain * 1e3:7.1f} ms in C {ours / plain:7.1f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"{mean:.2f} times plain C as a geometric mean, {max(ratios):.1f} at worst")
    return mean > float(limit)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
