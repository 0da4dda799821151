"""Test short random programs of PTX against a Hopper GPU's results.

build FOLDER      compiles them, for `--arch`. Another `--seed` gives other programs, which need a recording
record FOLDER     on the GPU: writes FOLDER/programs.json, as tests/recorded/random has it
compare FOLDER    runs them here, against FOLDER/programs.json or else the committed recording

On architectures other than Hopper, programs with floats are left out: their NaNs and matrix products may differ.
"""

import collections
import json
import multiprocessing
import pathlib
import types

import warplens
from harness import gpu
from harness.ptx import programs as ptx_programs
from harness.ptx.results import CHAINS, RECORDED_ARCH, RECORDING, build, digest, outcomes, sources
from tools import argument_parser


def on_the_gpu(folder):
    gpu.connect()
    shape = {"grid": [1], "block": [ptx_programs.THREADS], "shared": 0, "cooperative": False, "resources": None}
    for path in sorted(folder.glob("*.cubin")):
        image = path.read_bytes()
        for name in warplens.load(path).kernels:
            case = types.SimpleNamespace(kernel=name, args=sources(folder)[name].arguments(), **shape)
            yield name, gpu.launch(image, case)[1]


def record(folder):
    digests = {name: digest(outputs.tobytes()) for name, outputs in on_the_gpu(folder)}
    (folder / RECORDING.name).write_text(json.dumps(digests, indent=0, sort_keys=True) + "\n")


def compare(folder):
    totals = collections.Counter()
    with multiprocessing.Pool() as pool:
        for found in pool.imap(outcomes, sorted(folder.glob("*.cubin"))):
            for name, outcome, cause in found:
                totals[outcome] += 1
                if cause:
                    print(name, outcome, cause, flush=True)
    print(dict(totals))
    return bool(totals["different"] or not totals["equal"])


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("step", choices=["build", "record", "compare"])
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--arch", default=RECORDED_ARCH)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.step == "build":
        programs = ptx_programs.programs(CHAINS, options.seed)
        is_recorded = options.arch == RECORDED_ARCH
        return build(options.folder, options.arch, (each for each in programs if is_recorded or not each.has_floats))
    return record(options.folder) if options.step == "record" else compare(options.folder)
