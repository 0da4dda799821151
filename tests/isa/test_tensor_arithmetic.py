"""The compiled fast path of a tensor core's sum gives the same bits as the general routine."""

import ctypes

import numpy as np
import pytest

from warplens.codegen import symbols
from warplens.isa import tensor_arithmetic
from warplens.isa.products import TileProduct
from warplens.launch.memory.address_space import zeros
from warplens.native.records import offset_of, size_of
from warplens.runtime.state import Warp, WorkerState
from warplens.runtime.units.product_layout import OperandRow

KINDS = [
    TileProduct(16, 16, "F16", "F16", "F32", 25, 256),
    TileProduct(16, 16, "F16", "F16", "F32", 24, 128),
    TileProduct(16, 16, "F16", "F16", "F16", 25, 256),
    TileProduct(16, 32, "E4M3", "E5M2", "F32", 25, 256),
    TileProduct(16, 32, "E5M2", "E4M3", "F32", 13, 128),
    TileProduct(16, 16, "BF16", "BF16", "F32", 25, 256),
    TileProduct(16, 16, "BF16", "BF16", "F32", 24, 128),
    TileProduct(16, 8, "TF32", "TF32", "F32", 25, 256),
]
# Masks and bits that make elements small, the largest there are, mostly zero, or anything.
ELEMENTS = [(0x83838383, 0), (0x80008000, 0x7BFF7BFF), (0, 0x3FFF3FFF), (0x80008000, 0), (0xBFBFBFBF, 0), (-1, 0)]
# Wide elements near 1, and near 2^-40 and 2^50, whose products are at the ends of the shortcut's range.
ELEMENTS += [(0x83FF83FF, 0x3C003C00), (0x83FF83FF, 0x28002800), (0x81FF81FF, 0x58005800), (0x807F807F, 0)]
SUMS = [(0x807FFFFF, 0), (0x80000000, 0), (0x87FFFFFF, 0x38000000), (0x807FFFFF, 0x7F000000), (0, 0x3FFFFFFF), (-1, 0)]
SUMS += [(0x83FFFFFF, 0x14000000), (0x83FFFFFF, 0x70000000)]


def compiled(kind):
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)
    function = signature(symbols.address_of(kind.routine.symbol))
    warp = zeros(size_of(Warp))
    worker = zeros(size_of(WorkerState))
    Warp.at(warp.ctypes.data).worker = WorkerState.at(worker.ctypes.data)

    def call(operands):
        worker[offset_of(WorkerState, "operands") :].view(np.uint32)[: operands.size] = operands.ravel()
        function(warp.ctypes.data, 0, 0)
        return worker[offset_of(WorkerState, "results") :].view(np.uint32)[: 32 * kind.sizes[OperandRow.C]].copy()

    return call


def words(rng, rows, styles):
    mask, ones = styles[rng.integers(len(styles))]
    drawn = rng.integers(0, 2**32, (rows, 32)) & mask | ones
    return (drawn * (rng.random((rows, 32)) < rng.choice([0.1, 1, 1]))).astype(np.uint32)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: f"{kind.left}-{kind.total}-{kind.kept}")
def test_common_formats_add_up_as_any_other(kind, monkeypatch):
    quick = compiled(kind)
    for formats in ("SMALL", "WIDE"):
        monkeypatch.setattr(tensor_arithmetic, formats, frozenset())
    general = compiled(kind._replace(selector=1))  # A dense product ignores it, so it only gives another name.
    rng = np.random.default_rng(0)
    for _ in range(2000):
        rows = [
            words(rng, kind.sizes[row], SUMS if row is OperandRow.C else ELEMENTS)
            for row in (OperandRow.A, OperandRow.B, OperandRow.C)
        ]
        operands = np.concatenate(rows)
        np.testing.assert_array_equal(quick(operands), general(operands))
