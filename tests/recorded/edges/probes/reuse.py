"""Record whether an operand that `.reuse` has kept is read in place of a newer value of its register.

    reuse.py prepare FOLDER        with warplens: write the cubins, and run each under watch
    reuse.py record FOLDER OUT     on a Hopper GPU: write OUT/reuse.json

In each sequence R10 starts as 1 and becomes 2, and R12 gets what a later instruction reads of it. That is only data.
Run this script in the repository's root, with PYTHONPATH=. so that it finds `harness`.
"""

import json
import pathlib
import sys
import types

import numpy as np

HERE = pathlib.Path(__file__).parent
SOURCE = """
extern "C" __global__ void k(volatile unsigned* p) {
  unsigned value = p[threadIdx.x];
  asm volatile("pmevent 1;");
  p[threadIdx.x] = value;
}
"""
KEEP, WRITE, READ = "IADD3 R11, R10.reuse, 0x7, RZ", "MOV R10, 0x2", "IADD3 R12, R10, 0x0, RZ"
SEQUENCES = {
    "no flag": ["IADD3 R10, R10, 0x1, RZ", READ],
    "by itself": ["IADD3 R10, R10.reuse, 0x1, RZ", READ],
    "by itself, in the other pipe": ["IMAD R10, R10.reuse, 0x2, RZ", "IMAD R12, R10, 0x1, RZ"],
    "by itself, read in another pipe": ["IADD3 R10, R10.reuse, 0x1, RZ", "IMAD R12, R10, 0x1, RZ"],
    "by itself, read in another place": ["IADD3 R10, R10.reuse, 0x1, RZ", "IADD3 R12, RZ, 0x0, R10"],
    "by itself, then a pause": ["IADD3 R10, R10.reuse, 0x1, RZ", "NOP", "NOP", READ],
    "by itself, then a yield": ["IADD3 R10, R10.reuse, 0x1, RZ", "Y NOP", READ],
    "by the next": [KEEP, WRITE, READ],
    "by the next, which has zero there": [KEEP, "IADD3 R10, RZ, 0x2, RZ", READ],
    "by the next, which has the same bank there": [KEEP, "IADD3 R10, R14, 0x2, RZ", READ],
    "by the next, which has the other bank there": [KEEP, "IADD3 R10, R15, 0x2, RZ", READ],
    "by the next, which reads it there": [KEEP, "IADD3 R10, R10, 0x1, RZ", READ],
}


def listing(kernel, sequence):
    text = kernel.explain().editable()
    marker = next(line for line in text.splitlines() if "PMTRIG" in line)
    value = next(line for line in text.splitlines() if "STG" in line).split()[-2]
    lines = ["Y MOV R10, 0x1", "Y MOV R14, RZ", "Y MOV R15, RZ", *sequence, f"Y MOV {value}, R12"]
    rows = [f"[B------:R-:W-:{'Y' if line[:2] == 'Y ' else '-'}:S08] {line.removeprefix('Y ')} ;" for line in lines]
    load_has_ended = ["[B------:R-:W-:Y:S08] NOP ;", "[B012345:R-:W-:Y:S08] NOP ;"]
    return text.replace(marker, "\n".join([*load_has_ended, *rows]))


def prepare(folder):
    import warplens

    kernel = warplens.loads(SOURCE, "sm_90")["k"]
    folder.mkdir(parents=True, exist_ok=True)
    for number, sequence in enumerate(SEQUENCES.values()):
        cubin = warplens.assemble(listing(kernel, sequence), kernel.internal.info.image, force=True).cubin
        findings = warplens.load(cubin)["k"].check(1, 32, [np.zeros(32, np.uint32)])
        assert all(finding.kind == "stale-reuse" for finding in findings)
        (folder / f"reuse{number}.cubin").write_bytes(cubin)


def record(folder, out):
    from harness.gpu import connect, launch

    shape = {"grid": (1,), "block": (32,), "shared": 0, "cooperative": False, "resources": None}
    case = types.SimpleNamespace(kernel="k", args=[np.zeros(32, np.uint32)], **shape)
    seen = {"gpu": connect(), "values": {}}
    for number, name in enumerate(SEQUENCES):
        image = (folder / f"reuse{number}.cubin").read_bytes()
        seen["values"][name] = np.unique([launch(image, case)[0] for _ in range(20)]).tolist()
    (out / "reuse.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    {"prepare": prepare, "record": record}[sys.argv[1]](*map(pathlib.Path, sys.argv[2:]))
