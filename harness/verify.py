"""Run recorded cases on warplens, and compare every buffer with what the H100 wrote."""

import functools
import json

import numpy as np

import warplens
from harness.spec import split_levels


def recorded(folder):
    """Yield each case's row of cases.json, with its arguments before and after the recorded launch."""
    for row in json.loads((folder / "cases.json").read_text()):
        data = np.load(folder / "data" / f"{row['name']}.npz")
        before = [data[f"arg{i}"] for i in range(row["args"])]
        yield row, before, [data.get(f"out{i}", arg) for i, arg in enumerate(before)]


@functools.cache
def cases(folder):
    """Return what `recorded` yields, by the case's name."""
    return {row["name"]: (row, before, after) for row, before, after in recorded(folder)}


def cubin(folder, source, arch):
    return (folder / "cubin" / arch / source).with_suffix(".cubin")


def load_kernel(folder, row, arch):
    return warplens.load(cubin(folder, row["source"], arch))[row["kernel"]]


def resource(array, kind, linear_memory=False, mipmap_shapes=None, **options):
    """Wrap an array as a tensor map, a texture or a surface. Scratch space is not compared, so it is only copied."""
    if mipmap_shapes:
        array, *options["mipmaps"] = split_levels(array, mipmap_shapes)
    kinds = {"tensor map": warplens.TensorMap, "texture": warplens.Texture, "surface": warplens.Surface}
    return array.copy() if kind == "scratch" else kinds[kind](array, **options)


def launch(verb, row, args):
    """Call `verb` (a kernel, or one of its methods) on copies of `args`; return its result and the copies."""
    args = [a.copy() if a.ndim else a[()] for a in args]
    resources = {int(i): dict(options) for i, options in (row.get("resources") or {}).items()}
    given = [resource(a, **resources[i]) if i in resources else a for i, a in enumerate(args)]
    shape = tuple(row["grid"]), tuple(row["block"])
    return verb(*shape, given, shared_mem=row["shared"], cooperative=row["cooperative"]), args


def difference(row, got, want, exact):
    """Describe the first buffer that differs from the recording, or return None. `exact` allows no tolerance."""
    for i, (g, w) in enumerate(zip(got, want, strict=True)):
        if not w.ndim or row["match"] == "order":
            continue
        if exact or row["match"] == "exact":
            wrong = g.view(f"u{g.itemsize}") != w.view(f"u{w.itemsize}")
        else:
            wrong = ~np.isclose(g, w, row["rtol"], row["atol"], equal_nan=True)
        if wrong.any():
            at = np.flatnonzero(wrong)[0]
            return f"argument {i}: {wrong.sum()} wrong, first at {at}: {g.flat[at]!r}, not {w.flat[at]!r}"
    return None
