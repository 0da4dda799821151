"""Which kernels can't store a structure, so that their undefined bytes are never padding."""

import runpy
import types

import pytest
from support import DATA, cuda, need_module

import warplens
from warplens.checks.structures import stores_only_numbers


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("void at::native::vectorized_elementwise_kernel<4, F>(int, F)", True),
        ("void at::native::(anonymous namespace)::CatArrayBatchedCopy<float>(float*)", True),
        ("void at::native::reduce_kernel<512, 1, R>(R)", False),
        ("void mine<at::native::Sum>(void*)", False),
    ],
)
def test_of_pytorch_s_kernels_only_reductions_store_structures(signature, expected):
    kernel = types.SimpleNamespace(name="_Z1k", signature=signature, required_block=None, max_threads=128)
    assert stores_only_numbers(kernel) == expected


def test_triton_stores_only_numbers_and_a_like_kernel_in_c_may_not(tmp_path):
    need_module("triton")
    program = runpy.run_path(str(DATA / "programs/triton_remedies.py"))
    (path := tmp_path / "triton.cubin").write_bytes(program["build"](program["mirror"], 1, True))
    [kernel] = warplens.load(path).values()
    assert stores_only_numbers(kernel.internal.info)
    assert not stores_only_numbers(cuda('extern "C" __global__ __launch_bounds__(32) void k(void*) {}').internal.info)
