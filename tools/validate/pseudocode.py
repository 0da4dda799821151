"""Compile the pseudocode of every recorded case of a set, run it, and compare it with the kernel itself.

With `source` for an architecture, the kernels come from their `.cu` files, and so have names and types.
"""

import pathlib
import subprocess
from collections import Counter

from harness.recompile import outcomes
from harness.verify import cases
from tools import argument_parser


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("archs", nargs="*", default=["sm_90a"])
    options = parser.parse_args()
    folder = options.set.absolute()
    for arch in options.archs:
        by_source = {}
        for name, (row, _, _) in cases(folder).items():
            if row["match"] != "order" and (
                row["source"].endswith(".cu") if arch == "source" else arch in row["archs"]
            ):
                by_source.setdefault(row["source"], []).append(name)
        results = {}
        for names in by_source.values():
            try:
                results |= outcomes(folder, arch, names)
            except subprocess.CalledProcessError:
                results |= dict.fromkeys(names, "does not compile")
        for name, outcome in results.items():
            print(f"{arch} {name}: {outcome}") if outcome != "same" else None
        print(arch, dict(Counter(outcome.partition(":")[0] for outcome in results.values())))
