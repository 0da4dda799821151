"""Hold short random programs of PTX to a Hopper GPU's results.

ptx_results.py build FOLDER          compiles them, for `--arch`. Another `--seed` gives others, which need a recording
ptx_results.py record FOLDER         on the GPU: writes FOLDER/programs.json, as tests/recorded/random has it
ptx_results.py compare FOLDER        runs them here, against the first of those two files that there is

For another architecture than Hopper, those with floats are left out: its NaNs and its matrix products may differ.
"""

import argparse
import collections
import functools
import hashlib
import itertools
import json
import multiprocessing
import pathlib
import sys
import types

import ptx_census
import ptx_programs

import warplens

ROOT = pathlib.Path(__file__).parents[1]
RECORDING = ROOT / "tests/recorded/random/programs.json"
RECORDED_ARCH = "sm_90a"
CHAINS, IN_A_CUBIN = 7000, 200


def digest(data):
    return hashlib.sha256(data).hexdigest()[:8]


def name_of(program):
    return "k" + hashlib.sha256(repr(tuple(program)).encode()).hexdigest()[:10]


def build(folder, arch, chosen):
    programs = {name_of(program): program for program in chosen}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sources.json").write_text(json.dumps(programs))
    lines = [program.entry(name) for name, program in programs.items()]
    batches = [lines[start : start + IN_A_CUBIN] for start in range(0, len(lines), IN_A_CUBIN)]
    with multiprocessing.Pool() as pool:
        images = itertools.chain(*pool.map(functools.partial(ptx_census.assembled, arch), batches))
    for number, image in enumerate(images):
        (folder / f"{number}.cubin").write_bytes(image)


@functools.cache
def sources(folder):
    rows = json.loads((folder / "sources.json").read_text())
    return {name: ptx_programs.Program(*row) for name, row in rows.items()}


def on_the_gpu(folder):
    sys.path.append(str(ROOT / "tests/harness"))
    from record import cu, launch, ok

    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    shape = {"grid": [1], "block": [ptx_programs.THREADS], "shared": 0, "cooperative": False, "resources": None}
    for path in sorted(folder.glob("*.cubin")):
        image = path.read_bytes()
        for name in warplens.load(path).kernels:
            case = types.SimpleNamespace(kernel=name, args=sources(folder)[name].arguments(), **shape)
            yield name, launch(image, case)[1]


def record(folder):
    digests = {name: digest(outputs.tobytes()) for name, outputs in on_the_gpu(folder)}
    (folder / RECORDING.name).write_text(json.dumps(digests, indent=0, sort_keys=True) + "\n")


def outcomes(path):
    """For each kernel of a cubin, its name, what became of it, and why."""
    own = path.with_name(RECORDING.name)
    recorded = json.loads((own if own.exists() else RECORDING).read_text())
    found = []
    module = warplens.load(path)
    for name in module.kernels:
        arguments = sources(path.parent)[name].arguments()
        try:
            module[name](1, ptx_programs.THREADS, arguments)
        except (warplens.UnsupportedError, warplens.InputError) as error:
            found.append((name, "refused", str(error).splitlines()[0]))
            continue
        is_equal = digest(arguments[1].tobytes()) == recorded[name]
        found.append((name, "equal", "") if is_equal else (name, "different", sources(path.parent)[name].body))
    return found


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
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


if __name__ == "__main__":
    sys.exit(main())
