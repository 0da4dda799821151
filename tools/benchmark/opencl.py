"""Time the workloads on warplens and on OpenCL's runtimes for CPUs, on one core, and take the best of five launches.

PREFIX is an environment with those runtimes, such as the one that this command makes:

    micromamba create -p PREFIX -c conda-forge pocl-cpu intel-opencl-rt pyopencl python=3.12

The runtimes compile the kernels' source, and need not give a GPU's bits. The two workloads with shuffles are left out.
"""

import functools
import json
import math
import os
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile

import numpy as np

from harness import GOLDEN
from tools import argument_parser
from tools.benchmark._common import loaded_workloads, seconds

RUNNER = pathlib.Path(__file__).parent / "programs/opencl_job.py"
SETTINGS = {"PYOPENCL_NO_CACHE": "1", "POCL_CPU_MAX_CU_COUNT": "1", "DPCPP_CPU_NUM_CUS": "1"}
LAUNCHES = 5
PRELUDE = """
typedef uint u32;
#define XYZ(f) ((uint3)(f(0), f(1), f(2)))
#define threadIdx XYZ(get_local_id)
#define blockIdx XYZ(get_group_id)
#define blockDim XYZ(get_local_size)
#define gridDim XYZ(get_num_groups)
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define fmaf fma
#define rsqrtf native_rsqrt
#define atomicAdd atomic_add
#define rotr(x, n) rotate((uint)(x), 32u - (n))
#define __byte_perm(x, y, order) as_uint(as_uchar4(x).wzyx)
"""
EDITS = {
    "local": "counts",
    "__restrict__": "",
    "sum = {fmaf": "sum = (float4){fmaf",
    "extern __shared__ float4 cached[]": "__local float4 cached[128]",
}


def translated(case):
    """Return a workload's kernel in OpenCL C."""
    text = (GOLDEN / "src" / case.source).read_text()
    for old, new in EDITS.items():
        text = text.replace(old, new)
    parameters, body = re.search(rf"void {case.kernel}\((.*?)\) (\{{.*?\n\}})", text, re.S).groups()
    parameters = ",".join(f"__global {each}" if "*" in each else each for each in parameters.split(","))
    return f"{PRELUDE}__kernel void {case.kernel}({parameters}) {body}"


def on_opencl(prefix, case):
    """Return, for each runtime, its seconds and the sum of the magnitudes in its result."""
    job = {"source": translated(case), "grid": case.grid, "block": case.block, "launches": LAUNCHES}
    with tempfile.NamedTemporaryFile(suffix=".npz") as arguments:
        np.savez(arguments.name, *case.args)
        command = [prefix / "bin/python", "-Wignore", RUNNER, json.dumps(job), arguments.name]
        return json.loads(subprocess.check_output(command, env=os.environ | SETTINGS))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("prefix", type=pathlib.Path, metavar="PREFIX")
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    ratios = []
    for case, kernel in loaded_workloads():
        if case.kernel in ("spmv_csr", "reduce_sum"):
            continue
        theirs = on_opencl(options.prefix, case)
        launch = functools.partial(kernel, case.grid, case.block, case.args, shared_mem=case.shared, threads=1)
        launch()
        total = abs(case.args[0].astype(float)).sum()
        if not all(math.isclose(total, result, rel_tol=1e-3) for _, result in theirs.values()):
            sys.exit(f"{case.name}: the results differ")
        ours = min(seconds(launch) for _ in range(LAUNCHES))
        ratios.append(ours / min(time for time, _ in theirs.values()))
        others = (f"{time * 1e3:7.1f} ms on {name}" for name, (time, _) in theirs.items())
        print(f"{case.kernel:12} {ours * 1e3:7.1f} ms", *others, f"{ratios[-1]:6.2f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"{mean:.2f} times the faster runtime's time as a geometric mean, {max(ratios):.1f} at worst")
