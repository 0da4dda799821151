"""Time the same programs under warplens, and under Numba's simulator or Triton's interpreter.

Triton's interpreter needs PyTorch for the CPU. Each figure is one launch, through the library's own launcher,
on one thread and after a launch that compiles.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time

from tools import argument_parser, command_line

SIMULATORS = {"numba": "NUMBA_ENABLE_CUDASIM", "triton": "TRITON_INTERPRET"}


def measure(library, repeats):
    results = {}
    for name, launch, is_right in importlib.import_module(f"tools.benchmark.programs.{library}_jobs").jobs():
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            launch()
            times.append(time.perf_counter() - start)
        assert is_right(), name
        results[name] = min(times)
    print(json.dumps(results))


def compare(library):
    def run(prefix, repeats, **environment):
        line = [*prefix, *command_line(__name__), library, "--measure", str(repeats)]
        environment |= {"OPENBLAS_NUM_THREADS": "1"}
        return json.loads(subprocess.run(line, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)

    ours = run([sys.executable, "-m", "warplens", "exec", "--threads", "1", "--"], 30)
    for name, theirs in run([], 1 if library == "numba" else 3, **{SIMULATORS[library]: "1"}).items():
        print(f"{name}: {ours[name] * 1e3:.2f} ms against {theirs * 1e3:,.0f} ms, {theirs / ours[name]:,.1f} times")


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("library", choices=SIMULATORS)
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    return measure(options.library, options.measure) if options.measure else compare(options.library)
