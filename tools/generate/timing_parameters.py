"""Fit each of a GPU's timing parameters to its own microbenchmark.

A microbenchmark is two recorded launches of one kernel, and the model must match the difference between them. The
search starts from the data file's values, and goes round twice because parameters affect each other's benchmarks a
little. Given some names, it sets only those parameters.

The H100's launches were recorded in cycles, by a profiler. The H200's were timed with events, so their cycles are
found from the H100's clock and from what events add there.
"""

import functools
import json

import warplens
from harness import RECORDED, verify
from harness.spec import load_cases
from tools import argument_parser
from warplens.launch.request import Request
from warplens.timing import costs, gpu, sampling, simulation

MICRO = RECORDED / "timing/micro"
CASES = {case.name: case for case in load_cases(MICRO)}
ROUNDS = 2
FALLING = ("l2_filled_share", "l2_kept_share", "prefetched_lines", "warpgroup_queue", "joining_window")
"""The parameters that make their benchmark faster as they grow."""
load = functools.cache(warplens.load)


@functools.cache
def measured(name):
    """Return the cycles of each microbenchmark that was recorded on a GPU."""
    cycles = json.loads((MICRO / "cycles.json").read_text())
    if name == "h100":
        return cycles
    own, reference = (json.loads((MICRO / f"{each}_microseconds.json").read_text()) for each in (name, "h100"))
    megahertz = gpu.named(name).parameters["megahertz"]
    return {case: cycles["load_once_0"] + (time - reference["load_once_0"]) * megahertz for case, time in own.items()}


@functools.lru_cache(4)
def recorded(name):
    """Run a microbenchmark once, and return its launch and its recorded instruction stream."""
    case = CASES[name]
    module = load((MICRO / "cubin/sm_90a" / case.source).with_suffix(".cubin"))

    def lay_out(*arguments, **options):
        return module[case.kernel].internal.launch(Request(*arguments, **options, threads=1))

    launch, _ = verify.launch(lay_out, vars(case), case.args)
    return launch, sampling.record(launch, gpu.named("h100"))


def predicted(model, name):
    launch, recording = recorded(name)
    recording.recorder.costs[:] = costs.cost_table(launch.executable, model.parameters)
    return simulation.Simulation(launch, recording, model).cycles


def error(name, key, value, cases):
    """Set a parameter, and return the model's error as a share of the measured difference."""
    model = gpu.named(name)
    model.parameters[key] = value
    *small, large = (predicted(model, case) for case in cases)
    *measured_small, measured_large = (measured(name)[case] for case in cases)
    return (large - sum(small)) / (measured_large - sum(measured_small)) - 1


def solve(name, key, cases):
    """Find a parameter's value, and return the remaining error.

    Each step interpolates between the last two, or bisects if that leaves the range in which the value must lie. The
    current value is kept if the benchmark can't tell it from the best one.
    """
    parameters = gpu.named(name).parameters
    start = parameters[key]
    tried = {start: error(name, key, start, cases)}
    low, high = start / 4, start * 4
    before, missed_before = 0, -1
    for _ in range(10):
        value, missed = list(tried.items())[-1]
        if abs(missed) < 0.005:
            break
        low, high = (value, high) if (missed < 0) != (key in FALLING) else (low, value)
        guess = value - missed * (value - before) / (missed - missed_before) if missed != missed_before else low
        guess = float(f"{guess if low < guess < high else (low * high) ** 0.5:.4g}")
        if guess in tried:
            break
        tried[guess] = error(name, key, guess, cases)
        before, missed_before = value, missed
    best = min(tried, key=lambda value: abs(tried[value]) + 0.004 * (value != start))
    parameters[key] = best
    return tried[best]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--gpu", choices=("h100", "h200"), default="h100")
    options = parser.parse_args()
    path = gpu.FOLDER / f"{options.gpu}.json"
    data = json.loads(path.read_text())
    for _ in range(ROUNDS):
        for key, entry in data["parameters"].items():
            if "benchmark" in entry and (key in options.names or not options.names):
                missed = solve(options.gpu, key, entry["benchmark"])
                entry["value"] = gpu.named(options.gpu).parameters[key]
                print(f"{key:26}{entry['value']:12}  off by {missed:+.1%}", flush=True)
    rows = ",\n".join(f"  {json.dumps(key)}: {json.dumps(entry)}" for key, entry in data.pop("parameters").items())
    path.write_text(json.dumps(data)[:-1] + f', "parameters": {{\n{rows}\n}}}}\n')
