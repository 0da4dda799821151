"""Run edited kernels, and keep a digest of what each wrote.

build FOLDER      anywhere: assembles the edits. It keeps those that nvdisasm reads back as they were meant, and that
                  pass a watched run
run FOLDER OUT    on the GPU: writes OUT/results.json, for tests/recorded/edited
"""

import json
import os
import types

import numpy as np

import warplens
from harness import GOLDEN, gpu, verify
from harness.edit import assembled, digest
from tools import build_or_run

EDITS = ("added moved removed", "added moved bare")
# A wrong schedule could make these wait for ever.
WAITING = ("diverge_spin_lock", "diverge_lane_relay", "atomic_last_block", "groups_", "hopper_", "async_copy_mbarrier")


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (row, before, _) in verify.cases(GOLDEN).items():
        if name.startswith(WAITING) or row["match"] == "order" or "sm_90a" not in row["archs"]:
            continue
        for kinds in EDITS:
            try:
                cubin = assembled(verify.load_kernel(GOLDEN, row, "sm_90a"), kinds)
            except warplens.Error as error:
                print(f"{name}, {kinds}: refused: {error}")
                continue
            readings = []
            for decoder in ("nvdisasm", "own"):
                os.environ["WARPLENS_DECODER"] = decoder
                kernel = warplens.load(cubin)[row["kernel"]]
                readings.append([(each.text, each.control) for each in kernel.internal.info.code.instructions])
            findings, after = verify.launch(kernel.check, row, before)
            if findings or readings[0] != readings[1]:
                print(
                    f"{name}, {kinds}: left out: {findings[0].message if findings else 'nvdisasm reads it otherwise'}"
                )
                continue
            (folder / f"{name}.{kinds.replace(' ', '_')}.{digest(after)}.cubin").write_bytes(cubin)


def run(folder, out):
    rows = {row["name"]: row for row in json.loads((GOLDEN / "cases.json").read_text())}
    results = {"gpu": gpu.connect(), "digests": {}}
    for path in sorted(folder.glob("*.cubin")):
        name, kinds, expected = path.stem.split(".")
        data = np.load(GOLDEN / "data" / f"{name}.npz")
        args = [data[f"arg{i}"] for i in range(rows[name]["args"])]
        case = types.SimpleNamespace(**rows[name] | {"args": args, "resources": None})
        print(path.stem, end=" ", flush=True)
        digests = {digest(gpu.launch(path.read_bytes(), case).values()) for _ in range(5)}
        print("agrees" if digests == {expected} else "DIFFERS")
        results["digests"][f"{name}: {kinds.replace('_', ' ')}"] = " or ".join(sorted(digests))
        (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")


def main():
    return build_or_run(__doc__, build, run)
