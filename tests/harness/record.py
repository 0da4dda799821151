"""record.py SET OUT: on a Hopper GPU, launch every case five times and keep what it wrote.

Writes OUT/cases.json and OUT/data/<case>.npz. A case whose runs disagree is kept only as "order".
"""

import dataclasses
import json
import pathlib
import subprocess
import sys

import numpy as np
from cuda.bindings import driver as cu
from resources import argument, ok
from spec import ARCHS, load_cases, number


def dim3(shape):
    return [*shape, 1, 1][:3]


def launch(image, case, repeats=1):
    module = ok(cu.cuModuleLoadData(image))
    function = ok(cu.cuModuleGetFunction(module, case.kernel.encode()))
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    ok(cu.cuFuncSetAttribute(function, limit, case.shared))
    buffers, values, readers = {}, [], []
    for i, arg in enumerate(case.args):
        if np.ndim(arg):
            host = np.ascontiguousarray(arg).copy()
            pointer = ok(cu.cuMemAlloc(host.nbytes))
            ok(cu.cuMemcpyHtoD(pointer, host.ctypes.data, host.nbytes))
            buffers[i] = host, pointer
            resource = (case.resources or {}).get(i)
            value, read = argument(host, pointer, **resource) if resource else (np.array(int(pointer), np.uint64), None)
            values.append(value)
            readers += [read] if read else []
        else:
            values.append(np.array(arg))
    table = np.array([v.ctypes.data for v in values] or [0], np.uint64)
    shape = (*dim3(case.grid), *dim3(case.block), case.shared, 0, table.ctypes.data)
    for _ in range(repeats):
        ok(
            cu.cuLaunchCooperativeKernel(function, *shape)
            if case.cooperative
            else cu.cuLaunchKernel(function, *shape, 0)
        )
    ok(cu.cuCtxSynchronize())
    for host, pointer in buffers.values():
        ok(cu.cuMemcpyDtoH(host.ctypes.data, pointer, host.nbytes))
        ok(cu.cuMemFree(pointer))
    for read in readers:
        read()
    ok(cu.cuModuleUnload(module))
    return {i: host for i, (host, _) in buffers.items()}


def record_from(folder, out, start):
    """Record cases from index `start`; a fault poisons the context, so return where to go on."""
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    for index, case in enumerate(load_cases(folder)):
        if index < start:
            continue
        stem = pathlib.Path(case.source).stem + ".cubin"
        try:
            runs = [launch((folder / "cubin/sm_90a" / stem).read_bytes(), case) for _ in range(5)]
        except (RuntimeError, OSError) as error:
            print(f"FAULT {case.name}: {error}")
            return index + 1
        first = runs[0]
        if case.match != "order" and any(r[i].tobytes() != first[i].tobytes() for r in runs for i in first):
            print(f"UNSTABLE {case.name}")
            continue
        if case.expect and not case.expect([first.get(i, a) for i, a in enumerate(case.args)]):
            print(f"UNEXPECTED {case.name}")
            continue
        changed = {f"out{i}": a for i, a in first.items() if a.tobytes() != np.asarray(case.args[i]).tobytes()}
        if not changed:
            print(f"WROTE NOTHING {case.name}")
            continue
        np.savez_compressed(out / "data" / case.name, **{f"arg{i}": a for i, a in enumerate(case.args)}, **changed)
        row = {f.name: getattr(case, f.name) for f in dataclasses.fields(case)}
        row["args"] = len(case.args)
        row["archs"] = [
            a for a in ARCHS if case.min_arch <= number(a) <= case.max_arch and (folder / "cubin" / a / stem).exists()
        ]
        for key in ("expect", "min_arch", "max_arch"):
            del row[key]
        with open(out / "rows.jsonl", "a") as rows:
            rows.write(json.dumps(row) + "\n")
    return None


def main():
    folder, out = map(pathlib.Path, sys.argv[1:3])
    if len(sys.argv) > 3:
        resume = record_from(folder, out, int(sys.argv[3]))
        (out / "resume").write_text(str(resume or ""))
        return
    (out / "data").mkdir(parents=True, exist_ok=True)
    start = "0"
    while start:
        subprocess.run([sys.executable, __file__, folder, out, start], check=True, timeout=200)
        start = (out / "resume").read_text()
    rows = (out / "rows.jsonl").read_text().splitlines()
    (out / "cases.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
    (out / "rows.jsonl").unlink()
    (out / "resume").unlink()
    print(f"{folder}: {len(rows)} of {len(load_cases(folder))} cases recorded")


if __name__ == "__main__":
    main()
