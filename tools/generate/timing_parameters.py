"""Fit each of the H100's timing parameters to its own microbenchmark.

A microbenchmark is two recorded launches of one kernel, and the model must match the difference between them. The
search starts from the data file's values, and goes round twice because parameters affect each other's benchmarks a
little. Given some names, it sets only those parameters.
"""

import functools
import json

import warplens
from harness import RECORDED, verify
from harness.spec import load_cases
from tools import argument_parser
from warplens.launch.request import Request
from warplens.timing import costs, gpu, sampling, simulation

MICRO, DATA = RECORDED / "timing/micro", gpu.FOLDER / "h100.json"
H100, MEASURED = gpu.named("h100"), json.loads((MICRO / "cycles.json").read_text())
CASES = {case.name: case for case in load_cases(MICRO)}
load = functools.cache(warplens.load)


@functools.lru_cache(4)
def recorded(name):
    """Run a microbenchmark once, and return its launch and its recorded instruction stream."""
    case = CASES[name]
    module = load((MICRO / "cubin/sm_90a" / case.source).with_suffix(".cubin"))

    def lay_out(*arguments, **options):
        return module[case.kernel].internal.launch(Request(*arguments, **options, threads=1))

    launch, _ = verify.launch(lay_out, vars(case), case.args)
    return launch, sampling.record(launch, H100)


def predicted(name):
    launch, recording = recorded(name)
    recording.recorder.costs[:] = costs.cost_table(launch.executable, H100.parameters)
    return simulation.Simulation(launch, recording, H100).cycles


def error(key, value, names):
    """Set a parameter, and return the model's error as a share of the measured difference."""
    H100.parameters[key] = value
    *small, large = map(predicted, names)
    return (large - sum(small)) / (MEASURED[names[-1]] - sum(MEASURED[name] for name in names[:-1])) - 1


def solve(key, names):
    """Find a parameter's value by bisection, and return the remaining error.

    The current value is kept if the benchmark can't tell it from the best one.
    """
    start = H100.parameters[key]
    tried = {start: error(key, start, names)}
    low, high = start / 4, start * 4
    rising = key not in ("l2_dirty_bytes", "prefetched_lines", "warpgroup_queue", "joining_window")
    for _ in range(10):
        value, missed = list(tried.items())[-1]
        if abs(missed) < 0.005:
            break
        low, high = (value, high) if (missed < 0) == rising else (low, value)
        middle = float(f"{(low * high) ** 0.5:.4g}")
        tried[middle] = error(key, middle, names)
    best = min(tried, key=lambda value: abs(tried[value]) + 0.004 * (value != start))
    H100.parameters[key] = best
    return tried[best]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names
    data = json.loads(DATA.read_text())
    for _ in range(2):
        for key, entry in data["parameters"].items():
            if "benchmark" in entry and (key in names or not names):
                missed = solve(key, entry["benchmark"])
                entry["value"] = H100.parameters[key]
                print(f"{key:26}{entry['value']:12}  off by {missed:+.1%}", flush=True)
    rows = ",\n".join(f"  {json.dumps(key)}: {json.dumps(entry)}" for key, entry in data.pop("parameters").items())
    DATA.write_text(json.dumps(data)[:-1] + f', "parameters": {{\n{rows}\n}}}}\n')
