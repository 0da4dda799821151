"""Find whether `R2P` undoes a write to a predicate outside its mask.

build FOLDER      anywhere: assembles the probes
run FOLDER OUT    on the GPU: writes OUT/predicates.json, for tests/recorded/edited
"""

import itertools
import json
import types

import numpy as np

import warplens
from harness import gpu
from harness.hazards import PREDICATE_PROBE, PROBE_CYCLES
from tools import build_or_run

SOURCE = 'extern "C" __global__ void k(unsigned* p) { p[threadIdx.x] = 1; }'
FOLLOWERS = ("R2P PR, R5, 0x6", "R2P PR, R5, 0x40", "ISETP.EQ.AND P1, PT, R5, RZ, PT")


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    original = warplens.loads(SOURCE)["k"].internal.info.image
    for (number, follower), cycles in itertools.product(enumerate(FOLLOWERS), PROBE_CYCLES):
        text = PREDICATE_PROBE.format(cycles=cycles, follower=follower)
        (folder / f"{number}.{cycles}.cubin").write_bytes(warplens.assemble(text, original, force=True).cubin)


def run(folder, out):
    name = gpu.connect()
    args = [np.zeros(32, np.uint32)]
    case = types.SimpleNamespace(kernel="k", grid=[1], block=[32], shared=0, cooperative=False, resources={}, args=args)

    def is_lost(number, cycles):
        image = (folder / f"{number}.{cycles}.cubin").read_bytes()
        return not all(gpu.launch(image, case)[0].all() for _ in range(5))

    lost = {
        text: [cycles for cycles in PROBE_CYCLES if is_lost(number, cycles)] for number, text in enumerate(FOLLOWERS)
    }
    results = {"gpu": name, "lost_after_cycles": lost}
    (out / "predicates.json").write_text(json.dumps(results) + "\n")


def main():
    return build_or_run(__doc__, build, run)
