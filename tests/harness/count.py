"""count.py SET OUT: on a Hopper GPU, count every case and workload with Nsight Compute into OUT/counters.json."""

import csv
import json
import pathlib
import runpy
import statistics
import subprocess
import sys

from record import cu, launch, ok
from spec import load_cases

METRICS = {
    "cycles": "gpc__cycles_elapsed.max",
    "warp_instructions": "smsp__inst_executed.sum",
    "active_lanes": "smsp__thread_inst_executed.sum",
    "executed_lanes": "smsp__thread_inst_executed_pred_on.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
}


def launches(folder):
    """Each case once, and each workload three times."""
    workloads = runpy.run_path(str(folder / "workloads.py"))["workloads"]
    cases = [c for c in load_cases(folder) if c.topic != "hopper" and not c.cooperative]
    return cases + [c for scale in (1, 3, 8) for c in workloads(scale)] * 3


def main():
    folder = pathlib.Path(sys.argv[1])
    if len(sys.argv) == 2:
        ok(cu.cuInit(0))
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        for case in launches(folder):
            launch((folder / "cubin/sm_90a" / case.source).with_suffix(".cubin").read_bytes(), case)
        return
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
    command += ["--metrics", ",".join(METRICS.values()), sys.executable, __file__, str(folder)]
    lines = subprocess.run(command, capture_output=True, text=True, timeout=200).stdout.splitlines()
    print(*(line for line in lines if line.startswith("==")), sep="\n")
    rows = list(csv.DictReader(line for line in lines if line.startswith('"')))[1:]
    runs = {}
    for case, row in zip(launches(folder), rows, strict=True):
        runs.setdefault(case.name, []).append({k: int(float(row[m].replace(",", ""))) for k, m in METRICS.items()})
    medians = {name: {k: statistics.median(r[k] for r in rs) for k in METRICS} for name, rs in runs.items()}
    spread = [max(r["cycles"] for r in rs) / min(r["cycles"] for r in rs) - 1 for rs in runs.values() if len(rs) > 1]
    text = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in medians.items())
    pathlib.Path(sys.argv[2], "counters.json").write_text("{\n" + text + "\n}\n")
    print(f"{len(medians)} counted; cycles vary by {statistics.mean(spread):.1%} on average, {max(spread):.1%} at most")


if __name__ == "__main__":
    main()
