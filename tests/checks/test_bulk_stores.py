"""What the two waits for bulk stores order, in a debug build and in the largest cluster."""

import functools

import numpy as np
import pytest

import warplens

SOURCE = r"""
#define COPY(operation, to) asm volatile(operation " [%0], [%1], 16; cp.async.bulk.commit_group;" \
  :: "l"(to), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory")
#define STORE(to) COPY("cp.async.bulk.global.shared::cta.bulk_group", to)
#define ADD(to) COPY("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32", to)
#define WAIT(how) asm volatile("cp.async.bulk.wait_group" how ";" ::: "memory")
#define FILL(value) for (int i = 0; i < 4; i++) tile[i] = value; asm volatile("fence.proxy.async;" ::: "memory")
#define KERNEL(name, ...) extern "C" __global__ void name(int* out, int fixed) { \
  __shared__ __align__(16) int tile[4]; \
  __VA_ARGS__; \
}
KERNEL(fenced, FILL(1); STORE(out); if (fixed) WAIT(" 0"); else WAIT(".read 0"); __threadfence(); out[0] = 2)
KERNEL(newest, FILL(1); STORE(out); STORE(out + 4); WAIT(" 1"); out[fixed ? 0 : 4] = 2; WAIT(" 0"))
KERNEL(tiles, for (int n = 0; n < 3; n++) { FILL(n); STORE(out + 4 * n * fixed); WAIT(".read 0"); })
KERNEL(sums, for (int n = 0; n < 3; n++) { FILL(n); ADD(out); WAIT(".read 0"); } if (!fixed) out[0] = 0)
KERNEL(cluster,
  if (blockIdx.x == 15 && threadIdx.x == 1023) { FILL(1); STORE(out); if (fixed) WAIT(" 0"); else WAIT(".read 0"); }
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  if (blockIdx.x == 3 && threadIdx.x == 0) out[4] = out[0])
"""


@functools.cache
def kernels(*options):
    return warplens.loads(SOURCE, "sm_90", options=options)


@pytest.mark.parametrize("options", [(), ("-G",)])
@pytest.mark.parametrize("name", ["fenced", "newest", "tiles", "sums"])
def test_only_a_full_wait_completes_the_writes(name, options):
    def kinds(fixed):
        return {each.kind for each in kernels(*options)[name].check(1, 1, [np.zeros(12, np.int32), fixed])}

    assert (kinds(0), kinds(1)) == ({"async-copy"}, set())


def test_the_last_warp_of_the_largest_cluster():
    def findings(fixed):
        return kernels()["cluster"].check(16, 1024, [np.zeros(12, np.int32), fixed], cluster=16)

    [found] = findings(0)
    assert "thread (1023, 0, 0) of block (15, 0, 0)" in found.message
    assert "has read its source" in found.message
    assert findings(1) == []
