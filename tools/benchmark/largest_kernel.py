"""Time the largest golden CUB kernel, from its cubin, in a new process with an empty cache."""

import argparse
import json
import os
import subprocess
import tempfile

import numpy as np

import warplens
from harness import GOLDEN, verify
from tools import argument_parser, command_line
from tools.benchmark._common import seconds


def run_case(name):
    [row] = (row for row in json.loads((GOLDEN / "cases.json").read_text()) if row["name"] == name)
    data = np.load(GOLDEN / f"data/{name}.npz")
    before = [data[f"arg{i}"] for i in range(row["args"])]
    after = [data.get(f"out{i}", argument) for i, argument in enumerate(before)]
    _, got = verify.launch(warplens.load(verify.cubin(GOLDEN, row["source"], "sm_90a"))[row["kernel"]], row, before)
    assert verify.difference(row, got, after, exact=True) is None


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    if name := parser.parse_args().case:
        return run_case(name)
    module = warplens.load(GOLDEN / "cubin/sm_90a/cub_collectives.cubin")
    rows = [row for row, _, _ in verify.recorded(GOLDEN) if row["topic"] == "cub"]
    size, name = max((module[row["kernel"]].explain().editable().count(";"), row["name"]) for row in rows)
    with tempfile.TemporaryDirectory() as cache:
        took = seconds(
            lambda: subprocess.run(
                [*command_line(__name__), "--case", name], env=os.environ | {"WARPLENS_CACHE": cache}, check=True
            )
        )
    print(f"{name}, of {size:,} instructions: {took:.2f} s")
