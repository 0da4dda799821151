"""Run edited kernels on a Hopper GPU, and keep a digest of what each wrote. It takes two steps:

record_edits.py build FOLDER        anywhere: assembles the edits. It keeps those that nvdisasm reads back as they
                                    were meant, and that pass a watched run
record_edits.py run FOLDER OUT      on the GPU: writes OUT/results.json, for tests/recorded/edited
"""

import hashlib
import json
import os
import pathlib
import sys
import types

import numpy as np

GOLDEN = pathlib.Path(__file__).parents[1] / "recorded/golden"
EDITS = ("added moved removed", "added moved bare")
# A wrong schedule could make these wait for ever.
WAITING = ("diverge_spin_lock", "diverge_lane_relay", "atomic_last_block", "groups_", "hopper_", "async_copy_mbarrier")


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays if array.ndim)).hexdigest()[:16]


def assembled(kernel, kinds):
    import edit

    import warplens

    return warplens.assemble(edit.edited(kernel, kinds.split()), kernel.internal.info.image, schedule=True).cubin


def build(folder):
    import support
    import verify

    import warplens

    folder.mkdir(parents=True, exist_ok=True)
    for name, (row, before, _) in support.cases(GOLDEN).items():
        if name.startswith(WAITING) or row["match"] == "order" or "sm_90a" not in row["archs"]:
            continue
        for kinds in EDITS:
            try:
                cubin = assembled(support.golden_kernel(name), kinds)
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
    from cuda.bindings import driver as cu
    from record import launch
    from resources import ok

    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    rows = {row["name"]: row for row in json.loads((GOLDEN / "cases.json").read_text())}
    results = {"gpu": ok(cu.cuDeviceGetName(64, 0)).split(b"\0")[0].decode(), "digests": {}}
    for path in sorted(folder.glob("*.cubin")):
        name, kinds, expected = path.stem.split(".")
        data = np.load(GOLDEN / "data" / f"{name}.npz")
        args = [data[f"arg{i}"] for i in range(rows[name]["args"])]
        case = types.SimpleNamespace(**rows[name] | {"args": args, "resources": None})
        print(path.stem, end=" ", flush=True)
        digests = {digest(launch(path.read_bytes(), case).values()) for _ in range(5)}
        print("agrees" if digests == {expected} else "DIFFERS")
        results["digests"][f"{name}: {kinds.replace('_', ' ')}"] = " or ".join(sorted(digests))
        (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    {"build": build, "run": run}[sys.argv[1]](*map(pathlib.Path, sys.argv[2:]))
