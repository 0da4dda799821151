"""Compile four cuTile kernels to the cubins beside this file. It needs `cuda-tile[tileiras]` 1.9, and no GPU."""

import pathlib

import cuda.tile as ct
from cuda.tile.compilation import ArrayConstraint, CallingConvention, KernelSignature, export_kernel

TILE = (64, 64)


@ct.kernel
def add(a, b, c):
    place = ct.bid(0), ct.bid(1)
    x = ct.load(a, place, TILE, allow_tma=False).astype(ct.float32)
    y = ct.load(b, place, TILE, allow_tma=False).astype(ct.float32)
    ct.store(c, place, x + y, allow_tma=False)


@ct.kernel
def softmax(a, b, c):
    place = ct.bid(0), ct.bid(1)
    x = ct.load(a, place, TILE, allow_tma=False).astype(ct.float32)
    powers = ct.exp(x - ct.max(x, axis=1, keepdims=True))
    ct.store(c, place, powers / ct.sum(powers, axis=1, keepdims=True), allow_tma=False)


def multiply(a, b, c, allow_tma):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros(TILE, ct.float32)
    for k in range(ct.num_tiles(a, axis=1, shape=TILE)):
        x = ct.load(a, (row, k), TILE, allow_tma=allow_tma)
        y = ct.load(b, (k, column), TILE, allow_tma=allow_tma)
        total = ct.mma(x, y, total)
    ct.store(c, (row, column), total, allow_tma=allow_tma)


@ct.kernel
def product(a, b, c):
    multiply(a, b, c, False)


@ct.kernel
def product_with_tma(a, b, c):
    multiply(a, b, c, True)


def matrix(dtype):
    return ArrayConstraint(
        dtype,
        2,
        index_dtype=ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=(),
        may_alias_internally=False,
        stride_constant=(None, 1),
        stride_divisible_by=(8, 1),
        shape_divisible_by=16,
        base_addr_divisible_by=16,
    )


for name in ("add", "softmax", "product", "product_with_tma"):
    parameters = [matrix(ct.float16), matrix(ct.float16), matrix(ct.float32)]
    signature = KernelSignature(parameters, CallingConvention.cutile_python_v1(), name)
    path = pathlib.Path(__file__).with_name(f"{name}.cubin")
    export_kernel(globals()[name], [signature], path, gpu_code="sm_90", output_format="cubin", debug_info="none")
