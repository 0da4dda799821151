"""Find on a Hopper GPU whether `R2P` undoes a write to a predicate outside its mask. It takes two steps:

record_predicates.py build FOLDER       anywhere
record_predicates.py run FOLDER OUT     on the GPU: writes OUT/predicates.json, for tests/recorded/edited

A comparison sets P0, some instruction follows after a few cycles, and P0 is stored much later. It is only ever data.
"""

import itertools
import json
import pathlib
import sys
import types

import numpy as np

SOURCE = 'extern "C" __global__ void k(unsigned* p) { p[threadIdx.x] = 1; }'
LISTING = """code for sm_90a
Function : k
[B------:R-:W0:-:S02] S2R R5, SR_TID.X ;
[B------:R-:W1:-:S02] LDC.64 R2, c[0x0][0x210] ;
[B------:R-:W-:Y:S15] ULDC.64 UR4, c[0x0][0x208] ;
[B01----:R-:W-:Y:S15] IMAD.WIDE.U32 R2, R5, 0x4, R2 ;
[B------:R-:W-:Y:S15] ISETP.NE.AND P0, PT, R5, R5, PT ;
[B------:R-:W-:-:S{cycles:02}] ISETP.EQ.AND P0, PT, R5, R5, PT ;
[B------:R-:W-:Y:S15] {follower} ;
[B------:R-:W-:Y:S15] NOP ;
[B------:R-:W-:Y:S15] SEL R0, RZ, 0x1, !P0 ;
[B------:R-:W-:-:S01] STG.E desc[UR4][R2.64], R0 ;
[B------:R-:W-:-:S05] EXIT ;
"""
FOLLOWERS = ("R2P PR, R5, 0x6", "R2P PR, R5, 0x40", "ISETP.EQ.AND P1, PT, R5, RZ, PT")
CYCLES = range(1, 9)


def build(folder):
    import warplens

    folder.mkdir(parents=True, exist_ok=True)
    original = warplens.loads(SOURCE)["k"].internal.info.image
    for (number, follower), cycles in itertools.product(enumerate(FOLLOWERS), CYCLES):
        text = LISTING.format(cycles=cycles, follower=follower)
        (folder / f"{number}.{cycles}.cubin").write_bytes(warplens.assemble(text, original, force=True).cubin)


def run(folder, out):
    from record import cu, launch, ok

    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    args = [np.zeros(32, np.uint32)]
    case = types.SimpleNamespace(kernel="k", grid=[1], block=[32], shared=0, cooperative=False, resources={}, args=args)

    def is_lost(number, cycles):
        image = (folder / f"{number}.{cycles}.cubin").read_bytes()
        return not all(launch(image, case)[0].all() for _ in range(5))

    lost = {text: [cycles for cycles in CYCLES if is_lost(number, cycles)] for number, text in enumerate(FOLLOWERS)}
    results = {"gpu": ok(cu.cuDeviceGetName(64, 0)).split(b"\0")[0].decode(), "lost_after_cycles": lost}
    (out / "predicates.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    {"build": build, "run": run}[sys.argv[1]](*map(pathlib.Path, sys.argv[2:]))
