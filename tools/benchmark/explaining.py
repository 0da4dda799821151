"""Time explanations and pseudocode on kernels of up to 80,000 instructions."""

from tools import argument_parser
from tools.benchmark._common import repeated, seconds


def main():
    argument_parser(__doc__).parse_args()
    for large, count in map(repeated, (800, 8_000, 80_000)):
        explanation = large.explain()
        text = seconds(explanation.__str__)
        more = seconds(explanation.pseudocode)
        print(f"explaining {count:,} instructions: {text:.2f} s, and {more:.2f} s more for pseudocode")
