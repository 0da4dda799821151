"""Read Nsight Compute's counters for every golden case and workload, into OUT/counters.json."""

import argparse
import csv
import json
import pathlib
import statistics
import subprocess
import sys

from harness import gpu
from harness.spec import load_cases
from harness.workloads import workloads
from tools import argument_parser, command_line

METRICS = {
    "cycles": "gpc__cycles_elapsed.max",
    "warp_instructions": "smsp__inst_executed.sum",
    "active_lanes": "smsp__thread_inst_executed.sum",
    "executed_lanes": "smsp__thread_inst_executed_pred_on.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
}


def launches(folder):
    """Return the launches to count: each case once, and each workload three times."""
    cases = [c for c in load_cases(folder) if c.topic != "hopper" and not c.cooperative]
    return cases + [c for scale in (1, 3, 8) for c in workloads(scale)] * 3


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder = options.set
    if options.launch:
        gpu.connect()
        for case in launches(folder):
            gpu.launch((folder / "cubin/sm_90a" / case.source).with_suffix(".cubin").read_bytes(), case)
        return
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
    command += ["--metrics", ",".join(METRICS.values()), *command_line(__name__), *sys.argv[1:], "--launch"]
    lines = subprocess.run(command, capture_output=True, text=True, timeout=200).stdout.splitlines()
    print(*(line for line in lines if line.startswith("==")), sep="\n")
    rows = list(csv.DictReader(line for line in lines if line.startswith('"')))[1:]
    runs = {}
    for case, row in zip(launches(folder), rows, strict=True):
        runs.setdefault(case.name, []).append({k: int(float(row[m].replace(",", ""))) for k, m in METRICS.items()})
    medians = {name: {k: statistics.median(r[k] for r in rs) for k in METRICS} for name, rs in runs.items()}
    spread = [max(r["cycles"] for r in rs) / min(r["cycles"] for r in rs) - 1 for rs in runs.values() if len(rs) > 1]
    text = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in medians.items())
    (options.out / "counters.json").write_text("{\n" + text + "\n}\n")
    print(f"{len(medians)} counted; cycles vary by {statistics.mean(spread):.1%} on average, {max(spread):.1%} at most")
