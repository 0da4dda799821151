"""Time `warplens run` on a small .cu file, with an empty cache and with a full one.

Python's bytecode is compiled first, as it is after an installation.
"""

import compileall
import statistics
import tempfile

from harness import ROOT
from tools import argument_parser
from tools.benchmark._common import SAXPY, SMALL, command


def main():
    argument_parser(__doc__).parse_args()
    compileall.compile_dir(ROOT / "src", quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        first, *repeats = (command(SAXPY + SMALL, WARPLENS_CACHE=cache)[0] for _ in range(10))
    print(f"a small .cu: {first:.2f} s with nothing cached, then {statistics.median(repeats):.2f} s (median of 9)")
