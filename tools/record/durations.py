"""Write the median time between two events to OUT/microseconds.json, for each case whose name has one of the prefixes.

This needs CuPy, but no profiler. Before each launch, reading other data empties L2 and lets the host get ahead.
"""

import json
import pathlib
import statistics

import numpy as np

from harness import RECORDED
from harness.spec import load_cases
from tools import argument_parser

REPEATS = 9
FLUSHES = 12


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("names", nargs="+", metavar="PREFIX")
    options = parser.parse_args()
    import cupy

    def function(folder, source, name):
        return cupy.RawModule(path=str((folder / "cubin/sm_90a" / source).with_suffix(".cubin"))).get_function(name)

    other = cupy.zeros(4 * 4096 * 132 * 32, np.uint32)
    flush = function(RECORDED / "timing/micro", "micro.cu", "dram_read")
    times = {}
    for case in load_cases(options.set):
        if not case.name.startswith(tuple(options.names)):
            continue
        kernel = function(options.set, case.source, case.kernel)
        arguments = tuple(cupy.asarray(each) if each.ndim else each for each in case.args)
        samples = []
        for _ in range(REPEATS):
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            for _ in range(FLUSHES):
                flush((132,), (1024,), (other, np.int32(32)))
            start.record()
            kernel(case.grid, case.block, arguments)
            end.record()
            end.synchronize()
            samples.append(1000 * cupy.cuda.get_elapsed_time(start, end))
        times[case.name] = round(statistics.median(samples), 2)
    (options.out / "microseconds.json").write_text(json.dumps(times, indent=0) + "\n")
