"""count_cycles.py SET OUT: on an H100, write each case's median cycles over five launches to OUT/cycles.json."""

import csv
import json
import pathlib
import statistics
import subprocess
import sys

from count import METRICS
from record import cu, launch, ok
from spec import load_cases

REPEATS = 5


def main():
    folder = pathlib.Path(sys.argv[1])
    cases = load_cases(folder)
    if len(sys.argv) == 2:
        ok(cu.cuInit(0))
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        for case in cases * REPEATS:
            launch((folder / "cubin/sm_90a" / case.source).with_suffix(".cubin").read_bytes(), case)
        return
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
    command += ["--metrics", ",".join(METRICS.values())]  # All of them, so that a launch is replayed as in count.py.
    output = subprocess.check_output([*command, sys.executable, __file__, str(folder)], text=True, timeout=200)
    rows = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))[1:]
    cycles = [int(float(row[METRICS["cycles"]].replace(",", ""))) for row in rows]
    assert len(cycles) == REPEATS * len(cases)
    medians = {case.name: statistics.median(cycles[i :: len(cases)]) for i, case in enumerate(cases)}
    pathlib.Path(sys.argv[2], "cycles.json").write_text(json.dumps(medians, indent=0) + "\n")


if __name__ == "__main__":
    main()
