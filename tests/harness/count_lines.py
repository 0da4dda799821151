"""count_lines.py SET OUT CASE...: on a Hopper GPU, count each instruction of some cases into OUT/line_counters.json.

Each row is an instruction's address, its warp instructions, its active lanes and its shared-memory wavefronts.
"""

import csv
import json
import pathlib
import subprocess
import sys

from record import cu, launch, ok
from spec import load_cases

COLUMNS = ("Instructions Executed", "Thread Instructions Executed", "L1 Wavefronts Shared")


def main():
    folder, out, names = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    cases = {case.name: case for case in load_cases(folder)}
    if out == "--launch":
        ok(cu.cuInit(0))
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        for case in map(cases.get, names):
            launch((folder / "cubin/sm_90a" / case.source).with_suffix(".cubin").read_bytes(), case)
        return
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "source", "--section", "SourceCounters"]
    command += [sys.executable, __file__, str(folder), "--launch", *names]
    tables, header = [], []
    for row in csv.reader(subprocess.run(command, capture_output=True, text=True, timeout=200).stdout.splitlines()):
        if row[:1] == ["Address"]:
            header = row
            tables.append([])
        elif row and row[0].startswith("0x"):
            cells = dict(zip(header, row, strict=False))
            tables[-1].append([16 * len(tables[-1]), *(int(cells.get(column) or 0) for column in COLUMNS)])
    rows = (f'"{name}": {json.dumps([r for r in table if r[1]])}' for name, table in zip(names, tables, strict=True))
    pathlib.Path(out, "line_counters.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
