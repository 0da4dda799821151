"""Run the program that recorded streams, graphs, transfers and L2 under `exec --time`, and compare it with the GPU."""

import collections
import json
import statistics

from harness.clock import FOLDER, GPUS, predicted
from tools import argument_parser


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("gpu", choices=GPUS)
    parser.add_argument("prefixes", nargs="*", help="the starts of the names of the cases to run; by default, all")
    options = parser.parse_args()
    measured = json.loads((FOLDER / options.gpu / "streams.json").read_text())
    groups = collections.defaultdict(list)
    rows = collections.defaultdict(list)
    for name, microseconds in predicted(options.gpu, options.prefixes).items():
        error = microseconds / measured[name] - 1
        groups[name.partition("/")[0]].append(abs(error))
        rows["/".join(name.split("/")[:2])].append(f"{error:+.0%}")
    for name, errors in rows.items():
        print(f"{name:36}", *errors)
    for name, errors in groups.items():
        print(f"{name:10}{len(errors):4} cases, {statistics.mean(errors):.1%} mean error, {max(errors):.0%} at worst")
