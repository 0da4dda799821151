"""Run recorded cases on every architecture, and compare every buffer with what the H100 wrote."""

import collections
import pathlib

import warplens
from harness import GOLDEN
from harness.spec import ARCHS
from harness.verify import cubin, difference, launch, recorded
from tools import argument_parser


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", nargs="?", type=pathlib.Path, default=GOLDEN)
    parser.add_argument("--archs", default=",".join(ARCHS))
    parser.add_argument("--skip", default="", help="topics to leave out")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of cases' names")
    parser.add_argument("--exact", action="store_true", help="on sm_90a, approximate cases must match every bit")
    options = parser.parse_args()
    modules, tally = {}, collections.Counter()
    for row, before, after in recorded(options.set):
        if row["topic"] in options.skip.split(",") or not any(part in row["name"] for part in options.only):
            continue
        for arch in (a for a in options.archs.split(",") if a in row["archs"]):
            path = cubin(options.set, row["source"], arch)
            try:
                if path not in modules:
                    modules[path] = warplens.load(path)
                _, got = launch(modules[path][row["kernel"]], row, before)
                problem = difference(row, got, after, options.exact and arch == "sm_90a")
            except warplens.Error as error:
                problem = f"{type(error).__name__}: {error}"
            tally["failed" if problem else "passed"] += 1
            if problem:
                print(row["name"], arch, problem, flush=True)
    print(f"{tally['passed']} passed, {tally['failed']} failed")
    return bool(tally["failed"] or not tally["passed"])
