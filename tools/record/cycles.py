"""Write each case's median cycles over five launches to OUT/cycles.json, or with --warm to warm.json.

With --quick a launch is not replayed, and the median is over three. That is enough for differences between sizes.
"""

import argparse
import csv
import json
import pathlib
import statistics
import subprocess
import sys

from harness import gpu
from harness.spec import load_cases
from tools import argument_parser, command_line
from tools.record.counters import METRICS


def launch_all(folder, cases, repeats, is_warm):
    """Launch each case several times. Warm launches follow each other on the same buffers."""
    gpu.connect()
    for case in cases:
        image = (folder / "cubin/sm_90a" / case.source).with_suffix(".cubin").read_bytes()
        for _ in range(1 if is_warm else repeats):
            gpu.launch(image, case, repeats if is_warm else 1)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--only", nargs="+", metavar="SOURCE|CASE")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = [case for case in load_cases(options.set) if not options.only or {case.source, case.name} & {*options.only}]
    repeats = 3 if options.quick else 5
    if options.launch:
        launch_all(options.set, cases, repeats, options.warm)
        return
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
    if options.warm:  # One metric needs no replay, which would restore memory in between.
        command += ["--cache-control", "none", "--metrics", METRICS["cycles"]]
    elif options.quick:
        command += ["--metrics", METRICS["cycles"]]
    else:  # All of them, so that a launch is replayed as by `record counters`.
        command += ["--metrics", ",".join(METRICS.values())]
    output = subprocess.check_output(
        [*command, *command_line(__name__), *sys.argv[1:], "--launch"], text=True, timeout=300
    )
    rows = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))[1:]
    cycles = [int(float(row[METRICS["cycles"]].replace(",", ""))) for row in rows]
    assert len(cycles) == repeats * len(cases)
    medians = {case.name: statistics.median(cycles[i * repeats :][:repeats]) for i, case in enumerate(cases)}
    (options.out / ("warm.json" if options.warm else "cycles.json")).write_text(json.dumps(medians, indent=0) + "\n")
