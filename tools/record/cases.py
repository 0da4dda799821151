"""Launch every case of a set five times, and keep what it wrote.

It writes OUT/cases.json and OUT/data/<case>.npz. A case whose runs disagree is kept only if its `match` is "order".
"""

import argparse
import dataclasses
import json
import pathlib
import subprocess

import numpy as np

from harness import gpu
from harness.spec import ARCHS, load_cases, number
from tools import argument_parser, command_line


def record_from(folder, out, start):
    """Record cases from index `start`; a fault poisons the context, so return where to go on."""
    gpu.connect()
    for index, case in enumerate(load_cases(folder)):
        if index < start:
            continue
        stem = pathlib.Path(case.source).stem + ".cubin"
        try:
            runs = [gpu.launch((folder / "cubin/sm_90a" / stem).read_bytes(), case) for _ in range(5)]
        except (RuntimeError, OSError) as error:
            print(f"FAULT {case.name}: {error}")
            return index + 1
        first = runs[0]
        if case.match != "order" and any(r[i].tobytes() != first[i].tobytes() for r in runs for i in first):
            print(f"UNSTABLE {case.name}")
            continue
        if case.expect and not case.expect([first.get(i, a) for i, a in enumerate(case.args)]):
            print(f"UNEXPECTED {case.name}")
            continue
        changed = {f"out{i}": a for i, a in first.items() if a.tobytes() != np.asarray(case.args[i]).tobytes()}
        if not changed:
            print(f"WROTE NOTHING {case.name}")
            continue
        np.savez_compressed(out / "data" / case.name, **{f"arg{i}": a for i, a in enumerate(case.args)}, **changed)
        row = {f.name: getattr(case, f.name) for f in dataclasses.fields(case)}
        row["args"] = len(case.args)
        row["archs"] = [
            a for a in ARCHS if case.min_arch <= number(a) <= case.max_arch and (folder / "cubin" / a / stem).exists()
        ]
        for key in ("expect", "min_arch", "max_arch"):
            del row[key]
        with open(out / "rows.jsonl", "a") as rows:
            rows.write(json.dumps(row) + "\n")
    return None


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--start", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder, out = options.set, options.out
    if options.start is not None:
        resume = record_from(folder, out, options.start)
        (out / "resume").write_text(str(resume or ""))
        return
    (out / "data").mkdir(parents=True, exist_ok=True)
    start = "0"
    while start:
        subprocess.run([*command_line(__name__), folder, out, "--start", start], check=True, timeout=200)
        start = (out / "resume").read_text()
    rows = (out / "rows.jsonl").read_text().splitlines()
    (out / "cases.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
    (out / "rows.jsonl").unlink()
    (out / "resume").unlink()
    print(f"{folder}: {len(rows)} of {len(load_cases(folder))} cases recorded")
