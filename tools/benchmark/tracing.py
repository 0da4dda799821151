"""Compare tracing one warp with a plain run."""

import statistics

from tools import argument_parser
from tools.benchmark._common import best, loaded_workloads


def main():
    argument_parser(__doc__).parse_args()
    ratios = [best(kernel.trace, case, warps=0) / best(kernel, case) for case, kernel in loaded_workloads()]
    print(f"tracing one warp: {statistics.geometric_mean(ratios):.2f} times a plain run, {max(ratios):.2f} at worst")
