"""Measure how many times as fast two threads are as one.

A shared host seldom has two cores free at once, so the launches alternate for a minute.
"""

import numpy as np

from tools import argument_parser
from tools.benchmark._common import best, loaded_workloads


def main():
    argument_parser(__doc__).parse_args()
    chosen = [
        pair for pair in loaded_workloads(20) if pair[0].kernel in ("sgemm_tiled", "stencil", "nbody", "spmv_csr")
    ]
    rounds = [[[best(kernel, case, threads=count) for count in (1, 2)] for case, kernel in chosen] for _ in range(12)]
    for (case, _), (one, two) in zip(chosen, np.transpose(rounds, (1, 2, 0)), strict=True):
        ratios = f"best times {one.min() / two.min():.2f}, median round {np.median(one / two):.2f}"
        print(f"{case.kernel:12} {one.min() * 1e3:4.0f} ms on one thread; {ratios}")
