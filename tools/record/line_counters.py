"""Read Nsight Compute's counters for each instruction of some cases, into OUT/line_counters.json.

Each row is an instruction's address, its warp instructions, its active lanes and its shared-memory wavefronts.
"""

import argparse
import csv
import json
import pathlib
import subprocess
import sys

from harness import gpu
from harness.spec import load_cases
from tools import argument_parser, command_line

COLUMNS = ("Instructions Executed", "Thread Instructions Executed", "L1 Wavefronts Shared")


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder, out, names = options.set, options.out, options.cases
    cases = {case.name: case for case in load_cases(folder)}
    if options.launch:
        gpu.connect()
        for case in map(cases.get, names):
            gpu.launch((folder / "cubin/sm_90a" / case.source).with_suffix(".cubin").read_bytes(), case)
        return
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "source", "--section", "SourceCounters"]
    command += [*command_line(__name__), *sys.argv[1:], "--launch"]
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
