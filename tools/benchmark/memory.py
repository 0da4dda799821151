"""Measure the time and the peak memory of grids of up to ten million blocks."""

from tools import argument_parser
from tools.benchmark._common import SAXPY, SMALL, command


def main():
    argument_parser(__doc__).parse_args()
    for grid in (1, 1, 100_000, 100_000, 1_000_000, 10_000_000):
        took, peak = command([*SAXPY, "--grid", str(grid), *SMALL])
        print(f"a grid of {grid:,}: {took:.2f} s, {peak:.0f} MB at peak")
