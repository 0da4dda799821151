"""Measure how many times as fast the default number of threads is as one: on short, long and watched launches.

For a watched launch, also give the growth of the peak memory against the buffers' size, on one thread and on all.
"""

import functools
import pathlib
import re
import statistics
import time

from tools import argument_parser
from tools.benchmark._common import loaded_workloads, seconds
from warplens.cores import usable_cores

_WITH_ATOMICS = ("reduce_sum", "histogram")  # These are always watched on one thread.


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])


def gain(launch, rounds):
    """Return the best time on one thread, and that over the best by default. The two alternate, after a warm-up."""
    times = [[seconds(functools.partial(launch, threads=count)) for count in (1, None)] for _ in range(rounds + 1)]
    one, default = map(min, zip(*times[1:], strict=True))
    return one, one / default


def growth(launch, case, threads):
    time.sleep(0.1)  # The last launch's memory is freed in the background.
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    launch(threads=threads)
    return (resident("VmHWM") - before) / sum(argument.nbytes for argument in case.args)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--scale", type=int, default=16, help="the size of the long launches")
    gains = {"short": [], "long": [], "watched": []}
    for short, (case, kernel) in zip(loaded_workloads(1), loaded_workloads(parser.parse_args().scale), strict=True):
        launches = {"long": (kernel, case, 5), "short": (kernel, short[0], 50), "watched": (kernel.check, case, 3)}
        row = f"{case.kernel:12}"
        for kind, (verb, sized, rounds) in launches.items():
            if kind != "watched" or case.kernel not in _WITH_ATOMICS:
                launch = functools.partial(verb, sized.grid, sized.block, sized.args, sized.shared)
                one, ratio = gain(launch, rounds)
                gains[kind].append(ratio)
                row += f"  {kind} {one * 1e3:6.1f} ms {ratio:5.2f}x"
        if case.kernel not in _WITH_ATOMICS:
            row += f"  memory {growth(launch, case, 1):.1f}x, {growth(launch, case, None):.1f}x"
        print(row, flush=True)
    for kind, ratios in gains.items():
        mean = statistics.geometric_mean(ratios)
        print(f"{usable_cores()} cores, {kind} launches: {mean:.2f}x as a geometric mean, {min(ratios):.2f}x at worst")
