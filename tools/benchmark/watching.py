"""Compare a watched run with a plain one, both on one thread, in time and in memory, and one with `floats` too.

Memory is the growth of the peak, which the system resets before each run, against the buffers' size.
"""

import functools
import pathlib
import re
import statistics

from tools import argument_parser
from tools.benchmark._common import best, loaded_workloads


def main():
    argument_parser(__doc__).parse_args()

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])

    ratios = []
    float_ratios = []
    for case, kernel in loaded_workloads():
        verbs = kernel.check, kernel, functools.partial(kernel.check, floats=True)
        watched, plain, floats = zip(*([best(verb, case, threads=1) for verb in verbs] for _ in range(3)), strict=True)
        float_ratios.append(min(floats) / min(watched))
        ratios.append(min(watched) / min(plain))
        args = [argument.copy() for argument in case.args]
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        before, buffers = resident("VmRSS"), sum(argument.nbytes for argument in args)
        kernel.check(case.grid, case.block, args, shared_mem=case.shared, threads=1)
        grown = resident("VmHWM") - before
        print(
            f"{case.kernel:12} {ratios[-1]:4.1f} times a plain run, {grown / 1e6:.1f} MB more, {grown / buffers:.1f}x;"
            f" with floats, {float_ratios[-1]:.2f} times that"
        )
    print(f"a watched run: {statistics.geometric_mean(ratios):.1f} times a plain one, {max(ratios):.1f} at worst")
    print(f"with floats: {statistics.geometric_mean(float_ratios):.2f} times that, {max(float_ratios):.2f} at worst")
