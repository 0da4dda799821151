"""Compile random programs of PTX, run them, and compare their results with a Hopper GPU's."""

import functools
import hashlib
import itertools
import json
import multiprocessing

import warplens
from harness import RECORDED
from harness.ptx import programs as ptx_programs
from harness.ptx.statements import assembled

RECORDING = RECORDED / "random/programs.json"
RECORDED_ARCH = "sm_90a"
CHAINS, IN_A_CUBIN = 7000, 200


def digest(data):
    return hashlib.sha256(data).hexdigest()[:8]


def name_of(program):
    return "k" + hashlib.sha256(repr(tuple(program)).encode()).hexdigest()[:10]


def build(folder, arch, chosen):
    """Compile programs into cubins in a folder, and write their sources beside them."""
    programs = {name_of(program): program for program in chosen}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sources.json").write_text(json.dumps(programs))
    lines = [program.entry(name) for name, program in programs.items()]
    batches = [lines[start : start + IN_A_CUBIN] for start in range(0, len(lines), IN_A_CUBIN)]
    with multiprocessing.Pool() as pool:
        images = itertools.chain(*pool.map(functools.partial(assembled, arch), batches))
    for number, image in enumerate(images):
        (folder / f"{number}.cubin").write_bytes(image)


@functools.cache
def sources(folder):
    rows = json.loads((folder / "sources.json").read_text())
    return {name: ptx_programs.Program(*row) for name, row in rows.items()}


def outcomes(path):
    """Run each kernel of a cubin. Return its name, `equal`, `different` or `refused`, and the cause."""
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
