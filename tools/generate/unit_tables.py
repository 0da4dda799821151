"""Recover the special-function unit's tables from what `record units` recorded.

The unit is a quadratic interpolator (Oberman and Siu, ARITH 2005). An input gives a segment and a position of 17 bits,
and the result is `c0 + c1 * position + c2 * square(position)`, truncated. Least squares give c1 and c2. Every recorded
result then bounds c0, so the fit is exact or it fails.
"""

import json
import pathlib

import numpy as np

from tools import argument_parser
from warplens.isa import interpolation

POSITIONS = np.arange(1 << interpolation.POSITION_BITS)
SQUARES = interpolation.square(POSITIONS.astype(np.int32)).astype(np.int64)
FINE = 52  # Bits after the point while fitting.


def bounds(bits):
    """Return the lowest and highest sums that truncate to each float."""
    return (np.ceil((bits + i).view(np.float32).astype(float) * 2.0**FINE).astype(np.int64) for i in (0, 1))


def fit(bits, unit, skip_first, dropped):
    """Fit one segment. Return the lowest and highest c0, then c1 and c2, as multiples of `unit`."""
    step, first = len(POSITIONS) // len(bits), int(skip_first)
    x, square = POSITIONS[::step][first:], SQUARES[::step][first:]
    low, high = (-(-bound // (unit << dropped)) << dropped for bound in bounds(bits[first:]))
    middle, weights = (low + high) / 2, 1 / np.maximum(high - low, 1)
    terms = np.stack([np.ones(len(x)), x / 2**17, square / 2**15], 1) * weights[:, None]
    _, c1, c2 = np.linalg.lstsq(terms, (middle - middle[0]) * weights, rcond=None)[0] / (1, 2**17, 2**15)
    for coarseness in (1 << bits for bits in range(7, -1, -1)):
        a, b = (round(c / coarseness) * coarseness for c in (c1, c2))
        rest = a * x + b * square
        if (low - rest).max() < (high - rest).min():
            return int((low - rest).max()), int((high - rest).min()) - 1, a, b
    raise SystemExit(f"no exact fit near {c1}, {c2}")


def table(segments, scale, exact_first=(), dropped=0):
    """Fit every segment of a function. Each c0 is stored as its high bits, plus a bias that all segments share."""
    rows = np.array([fit(bits, 1 << FINE - scale, i in exact_first, dropped) for i, bits in enumerate(segments)])
    low, high, c1, c2 = rows.T
    for shift in range(19, -1, -1):
        biases = np.arange(1 << shift)[:, None]
        if (fits := ((high - biases >> shift << shift) + biases >= low).all(axis=1)).any():
            bias = int(np.flatnonzero(fits)[0])
            return {"scale": scale, "shift": shift, "bias": bias, "rows": np.stack([high - bias >> shift, c1, c2], 1)}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="where the files sweeps*.npz are")
    folder = parser.parse_args().folder
    sweeps = {name: data for path in folder.glob("sweeps*.npz") for name, data in np.load(path).items()}

    def results(name):
        steps = np.ascontiguousarray(sweeps[name].T).view(np.int32)[:, 0]
        return np.cumsum(steps, dtype=np.int32).view(np.uint32).reshape(-1, 1 << 23)

    tables = {
        "RCP": table(results("rcp").reshape(128, -1), 40),
        "RSQ": table(results("rsqrt").reshape(128, -1), 40, [0]),
        "SQRT": table(results("sqrt").reshape(128, -1), 40),
        "EX2": table(results("ex2").reshape(64, -1) - (1 << 23), 39),
        "LG2": table(results("lg2")[1].reshape(64, -1), 38, [0], interpolation.LOG_DROPPED_BITS),
        "SIN": table(results("sin")[1, ::-1].reshape(64, -1), 37),
    }
    binades = zip(results("tanh")[1:], interpolation.TANH_SEGMENT_BITS, strict=False)
    tables["TANH"] = table([row for all, bits in binades for row in all[:: 64 >> bits].reshape(1 << bits, -1)], 43)
    lines = (f'"{name}": {json.dumps(t | {"rows": t["rows"].tolist()})}' for name, t in tables.items())
    interpolation.DATA.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, found in tables.items():
        print(name, found["shift"], found["bias"], abs(found["rows"]).max(axis=0), np.gcd.reduce(found["rows"]))
