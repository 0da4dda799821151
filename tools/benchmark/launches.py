"""Time empty launches from a C++ program under `warplens exec`. It needs nvcc on PATH."""

import pathlib
import subprocess
import sys
import tempfile

from tools import argument_parser

PROGRAM = pathlib.Path(__file__).parent / "programs/launches.cu"


def main():
    argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["nvcc", "-cudart=shared", "-arch=sm_90", PROGRAM], cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "warplens", "exec", f"{folder}/a.out"], check=True)
