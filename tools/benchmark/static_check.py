"""Time the static check on kernels of up to 200,000 instructions."""

from tools import argument_parser
from tools.benchmark._common import repeated, seconds


def main():
    argument_parser(__doc__).parse_args()
    for large, count in map(repeated, (2_000, 20_000, 200_000)):
        print(f"checking {count:,} instructions: {seconds(large.check):.2f} s")
