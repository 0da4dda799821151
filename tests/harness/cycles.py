#!/usr/bin/env python3
"""cycles.py [LIMIT] [SET]: compare the workloads' predicted cycles with the H100's. LIMIT is a mean error, in %."""

import json
import pathlib
import runpy
import statistics
import sys

from verify import cubin

import warplens


def main(limit="inf", folder=pathlib.Path(__file__).parents[1] / "recorded/golden"):
    folder = pathlib.Path(folder)
    counters, errors = json.loads((folder / "counters.json").read_text()), []
    workloads = runpy.run_path(str(folder / "workloads.py"))["workloads"]
    for case in (c for scale in (1, 3, 8) for c in workloads(scale)):
        kernel = warplens.load(cubin(folder, case.source, "sm_90a"))[case.kernel]
        predicted = kernel.time(case.grid, case.block, case.args, shared_mem=case.shared).cycles
        measured = counters[case.name]["cycles"]
        errors.append(100 * abs(predicted / measured - 1))
        print(f"{case.name:20} {predicted:9.0f} predicted {measured:9} measured {errors[-1]:6.1f}%", flush=True)
    print(f"{statistics.mean(errors):.1f}% mean absolute error on {len(errors)} launches, {max(errors):.0f}% at worst")
    return statistics.mean(errors) > float(limit)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
