"""A pointer that one launch stores means the same in every later launch."""

import numpy as np
import pytest
from support import need_compiler
from support import quick_cuda as cuda

import warplens

FOLLOW = "__device__ int other = 222; __global__ void k(int** where, int* out) { *out = **where; other++; }"


def followed(where, **options):
    cuda(FOLLOW, **options)(1, 1, (where, out := np.zeros(1, np.int32)))
    return out[0]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_52", "sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize(
    ("variables", "pointer"),
    [
        ("__device__ int mine = 111;", "&mine"),
        ("__device__ int mine;", "&(mine = 111)"),
        ("__constant__ int mine = 111;", "&mine"),
        ("__device__ int mine[2] = {0, 111}; __device__ int* to = mine + 1;", "to"),
        ("", "&(*(int*)malloc(4) = 111)"),
    ],
)
def test_another_module_follows_a_pointer(arch, variables, pointer):
    need_compiler(arch)
    publish = cuda(f"{variables} __global__ void k(int** where) {{ *where = {pointer}; }}", arch=arch)
    publish(1, 1, [where := np.zeros(1, np.uint64)])
    assert followed(where, arch=arch) == 111


def test_an_array_keeps_its_address_whatever_its_position():
    module = warplens.loads("""
        __global__ void link(long* nodes) { nodes[0] = long(nodes + 1); }
        __global__ void walk(long* out, long* nodes) { *out = *(long*)nodes[0]; }""")
    nodes, out = np.array([0, 111]), np.array([0, 222])
    module["link"](1, 1, [nodes])
    module["walk"](1, 1, (out, nodes))
    assert out[0] == 111
    assert module["walk"].check(1, 1, (out, nodes), schedules=2) == []


def test_a_pointer_to_an_array_that_is_not_given_is_a_fault():
    where, data = np.zeros(1, np.uint64), np.array([111], np.int32)
    cuda("__global__ void k(int** where, int* data) { *where = data; }")(1, 1, (where, data))
    with pytest.raises(warplens.KernelFault, match="an earlier launch was given, but not this one"):
        followed(where)


def test_addresses_are_used_again_once_their_arrays_are_gone():
    kernel, seen = cuda("__global__ void k(long* p) { *p = long(p); }"), set()
    for _ in range(1000):
        kernel(1, 1, [array := np.zeros(1, np.int64)])
        seen.add(array[0])
    assert len(seen) < 500
