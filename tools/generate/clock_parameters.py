"""Fit the simulated clock's parameters to the recordings in `tests/recorded/clock`, and print the errors.

Every third library call is left out of the fit, and so is every other size of a transfer. The errors are of those.
"""

import collections
import json
import math

import numpy as np
from scipy import optimize

from harness.clock import FOLDER, GPUS, described, recorded_calls
from tools import argument_parser
from warplens.dropin.clock import library_calls, parameters, transfers
from warplens.dropin.clock.l2 import L2Contents
from warplens.dropin.clock.library_calls import ProductCoefficients
from warplens.dropin.clock.operations import Cost, Span
from warplens.timing import gpu as gpus

MEGABYTE = 1 << 20
L2_START = {"kept": 0.6, "lost": 0.9, "dirty": 0.5, "flushing": 1.2, "write_weight": 0.2, "write_back_latency": 0.5}
ROBUST = {"loss": "soft_l1", "f_scale": 0.05}


def rounded(values):
    return [float(f"{value:.4g}") for value in values]


def fit_gaps(streams, profiled):
    """A gap is the slope of the time over the number of launches."""

    def slope(name):
        return (streams[f"{name}/32"] - streams[f"{name}/8"]) / 24

    launch = slope("gap/empty")
    touch = slope("gap/touch") - launch
    gaps = {
        "event": streams["gap/nothing"],
        "launch": launch,
        "graph_launch": slope("graph/touch") - touch,
        "programmatic_launch": slope("gap/dependent") - touch,
        "profiled_launch": profiled["small_add"] - touch,
        "handover": max(slope("gap/touch_handover") / 2 - slope("gap/touch"), 0),
    }
    return dict(zip(gaps, rounded(gaps.values()), strict=True))


def sizes_of(streams, name):
    return [int(key.rpartition("/")[2]) for key in streams if key.startswith(f"{name}/")]


def fit_transfers(streams, event):
    tables = {}
    for transfer in transfers.Transfer:
        sizes = sizes_of(streams, f"transfer/{transfer}")
        table = tables[transfer] = {"bytes": [sizes[0], *sizes[1::2]]}
        for column, name in (("cold", f"transfer/{transfer}"), ("warm", f"transfer/warm_{transfer}")):
            if sizes_of(streams, name):
                table[column] = rounded(streams[f"{name}/{size}"] - event for size in table["bytes"])
        predicted = [transfers.interpolated(table, "cold", size) + event for size in sizes[2::2]]
        show(transfer, predicted, [streams[f"transfer/{transfer}/{size}"] for size in sizes[2::2]])
    return tables


def fit_l2(streams, gpu, event):
    """The kernels' cold times are recorded, and their warm times are a line through those that fit L2 easily."""
    sizes = sizes_of(streams, "l2/read_again")
    scale = 4096  # Spans this much shorter and denser give the same times sooner.

    def cost(kernel, size, window=1):
        first, second = ([Span(each << 32, size // scale, scale)] for each in (window, window + 1))
        spans = {"read": (first, []), "write": ([], first), "copy": (first, second)}[kernel]
        line = np.polyfit(sizes[:4], [streams[f"l2/{kernel}_again/{each}"] for each in sizes[:4]], 1)
        cold = np.interp(size, sizes, [streams[f"l2/{kernel}_after_clean/{each}"] for each in sizes])
        return Cost(cold - event, min(np.polyval(line, size), cold) - event, {}, *spans)

    cases = {}
    for size in sizes:
        for kernel in ("read", "write", "copy"):
            cases[f"{kernel}_after_dirty/{size}"] = [cost("write", 128 * MEGABYTE, 8), cost(kernel, size)]
            cases[f"{kernel}_again/{size}"] = [cost(kernel, size)] * 4
        cases[f"read_after_write/{size}"] = [cost("write", size), cost("read", size)]
        cases[f"read_after_others/{size}"] = [
            cost("read", 8 * MEGABYTE),
            cost("read", size, 8),
            cost("read", 8 * MEGABYTE),
        ]
    measured = np.array([streams[f"l2/{name}"] for name in cases])

    def predicted(values):
        named = dict(zip(L2_START, values, strict=True))
        return np.array([list(map(L2Contents(gpu, named).run, costs))[-1] + event for costs in cases.values()])

    start = list(L2_START.values())
    found = optimize.least_squares(
        lambda x: np.log(predicted(x) / measured), start, bounds=(0, 3), max_nfev=15, **ROBUST
    )
    show("L2, on the fitted cases", predicted(found.x), measured)
    return dict(zip(L2_START, rounded(found.x), strict=True))


def fit_products(calls, times, multiprocessors, start):
    """Fit the logarithms of the coefficients. A weak pull towards `start` settles those that no call depends on."""
    shapes = library_calls.product_shapes(calls)

    def residuals(logarithms):
        predicted, *_ = library_calls.product_times(shapes, ProductCoefficients(*np.exp(logarithms)), multiprocessors)
        return np.concatenate([np.log(predicted / times), 0.03 * (logarithms - np.log(start))])

    return np.exp(optimize.least_squares(residuals, np.log(start), bounds=(-8, 8), max_nfev=60, **ROBUST).x)


def first_guess(calls, times, multiprocessors):
    """Start from the rate of the family's most efficient product."""
    tiles = np.array([call.batch * math.prod(call.sizes) for call in calls]) / (128 * 128 * 1000 * multiprocessors)
    multiply = float((times / tiles).min())
    return ProductCoefficients(multiply=multiply, load=multiply * 0.6, step=multiply * 0.2)


def fit_terms(calls, times):
    """Minimise the relative errors with weights that are not negative. Reweighting makes outliers count less."""
    matrix = np.array(list(map(library_calls.terms, calls))) / times[:, None]
    scale = np.maximum(matrix.max(axis=0), 1e-12)
    weights = np.ones(len(calls))
    for _ in range(8):
        found = optimize.nnls(matrix / scale * weights[:, None], weights)[0] / scale
        weights = np.maximum(abs(matrix @ found - 1), 0.03) ** -0.5
    return found


def fit_libraries(rows, gpu, l2, event):
    """Return the coefficients of each family, and its calls that were left out."""
    families = collections.defaultdict(list)
    for row in rows:
        families[described(row).family].append(row)
    fitted, left_out = {}, {}
    multiprocessors = gpu.parameters["multiprocessors"]
    for family, members in families.items():
        left_out[family] = members[2::3]
        kept = [row for position, row in enumerate(members) if position % 3 != 2]
        fitting = [row for row in kept if described(row).bytes_moved < l2["kept"] * gpu.parameters["l2_bytes"]]
        fitted[family] = {}
        for state, chosen in (("cold", kept), ("warm", fitting)):
            calls, times = list(map(described, chosen)), np.array([row[state] - event for row in chosen])
            if calls[0].is_product:
                start = fitted[family].get("cold") or first_guess(calls, times, multiprocessors)
                fitted[family][state] = rounded(fit_products(calls, times, multiprocessors, start))
            else:
                fitted[family][state] = rounded(fit_terms(calls, times))
    return fitted, left_out


def show(name, predicted, measured):
    errors = 100 * abs(np.array(predicted) / measured - 1)
    print(f"{name:28}{len(errors):6}{errors.mean():8.1f}%{np.median(errors):8.1f}%{np.quantile(errors, 0.9):8.1f}%")


def show_libraries(name, left_out, event):
    fitted = parameters.for_gpu(name)
    groups = collections.defaultdict(list)
    for family, rows in left_out.items():
        for row in rows:
            call = described(row)
            cost = library_calls.cost(fitted, call, (), ())
            for group in (family, "~ all products" if call.is_product else "~ all others"):
                groups[group].append((cost.cold + event, row["cold"]))
            if call.bytes_moved < fitted.l2["kept"] * fitted.gpu.parameters["l2_bytes"]:
                groups["~ all, with a warm L2"].append((cost.warm + event, row["warm"]))
    for group, pairs in sorted(groups.items()):
        show(group.removeprefix("~ "), *zip(*pairs, strict=True))


def as_text(sections):
    """Give each entry of each section a line."""
    parts = []
    for title, section in sections.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        parts.append(f'"{title}": {{\n{lines}\n}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def fit(name):
    gpu = gpus.named(name)
    streams, profiled = (json.loads((FOLDER / name / f"{file}.json").read_text()) for file in ("streams", "profiled"))
    print(f"{gpu.title:28}{'cases':>6}{'mean':>9}{'median':>9}{'9 in 10':>9}")
    gaps = fit_gaps(streams, profiled)
    sections = {
        "gaps": gaps,
        "transfers": fit_transfers(streams, gaps["event"]),
        "l2": fit_l2(streams, gpu, gaps["event"]),
    }
    sections["libraries"], left_out = fit_libraries(recorded_calls(name), gpu, sections["l2"], gaps["event"])
    (parameters.FOLDER / f"{name}.json").write_text(as_text(sections))
    show_libraries(name, left_out, gaps["event"])


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("gpus", nargs="*", help="by default, all that have recordings")
    for name in parser.parse_args().gpus or GPUS:
        fit(name)
