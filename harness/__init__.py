"""What the tests and the tools share. It imports neither of them, and it is not part of the wheel."""

import pathlib

ROOT = pathlib.Path(__file__).parents[1]
DATA = ROOT / "tests/data"
RECORDED = ROOT / "tests/recorded"
GOLDEN = RECORDED / "golden"
EDGES = RECORDED / "edges"
HOPPER = RECORDED / "hopper"
