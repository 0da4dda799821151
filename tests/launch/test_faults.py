"""A kernel that goes wrong gets a fault that names the place, and touches nothing outside its buffers."""

import numpy as np
import pytest
from support import DATA, listing
from support import quick_cuda as cuda

import warplens
from warplens.program.addresses import STACK_TOP

u32 = np.uint32


def fault(kernel, *launch, **options):
    with pytest.raises(warplens.KernelFault) as raised:
        kernel(*launch, **options)
    return raised.value


@pytest.mark.parametrize(
    ("name", "kind", "block", "thread", "message"),
    [
        (
            "one_past_end",
            "out-of-bounds",
            1,
            63,
            "4 bytes at offset 512 of argument 0 (u32[128]), passed as `in`, which has 512",
        ),
        ("odd_pair", "misaligned", 0, 1, "at offset 4 of argument 0"),
        ("barrier_never_filled", "deadlock", 0, 0, "is spinning"),
    ],
)
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_faulty_twins(name, kind, block, thread, message, arch):
    module, args = warplens.load(DATA / "faults.cu", arch), (np.arange(128, dtype=u32), np.zeros(128, u32))
    module[f"{name}_good"](2, 64, args)
    error = fault(module[f"{name}_bad"], 2, 64, args, threads=1)
    assert (error.kind, error.block[0], error.thread[0]) == (kind, block, thread)
    assert message in str(error) and f"at {error.address:#x}" in str(error)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::warplens.ArgumentWarning")
@pytest.mark.parametrize("type", ["char", "short", "int", "long long", "int4"])
@pytest.mark.parametrize("index", ["t - 1", "t + 1", "t * 2", "t + (1ll << 40)"])
def test_no_store_lands_outside_the_buffer(type, index):
    size = {"char": 1, "short": 2, "int": 4, "long long": 8, "int4": 16}[type]
    memory = np.full(3 * 32 * size, 7, np.uint8)
    kernel = cuda(f"__global__ void k({type}* p) {{ long long t = threadIdx.x; p[{index}] = {{}}; }}")
    assert fault(kernel, 1, 32, [memory[32 * size : 64 * size]]).kind == "out-of-bounds"
    assert (memory[: 32 * size] == 7).all() and (memory[64 * size :] == 7).all()


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("*(int*)(p[1] + 8) = 1;", "out-of-bounds", "in no buffer (a null pointer?)"),
        ("__shared__ volatile int s[4]; s[p[0] + 4] = 1;", "out-of-bounds", "offset 16 of shared memory, which has 16"),
        ("__shared__ volatile int s[4]; p[0] = s[p[0] + 9999];", "out-of-bounds", "shared memory"),
        ("extern __shared__ volatile int s[]; s[p[0]] = 1;", "out-of-bounds", "0 bytes (the launch gives the size"),
        ("volatile int a[4] = {}; p[0] = a[p[0] + 100];", "out-of-bounds", "local memory"),
        ("atomicAdd((int*)p + 4, 1);", "out-of-bounds", "updates 4 bytes at offset 16 of argument 0"),
        ("__trap();", "trap", "stopped itself"),
        ("assert(p[0] == 5);", "assert", "assertion `p[0] == 5` failed"),
        ("free(p);", "bad-free", "malloc did not return"),
        ("((void (*)())(p[0] + 4))();", "bad-branch", "no code can be entered"),
        (
            'asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x / 32));',
            "deadlock",
            "warp 1 waits at barrier 1, which has 32 of",
        ),
        ("while (!*(volatile long*)p) {}", "deadlock", "spinning"),
    ],
)
def test_causes(body, kind, message):
    error = fault(cuda(f"__global__ void k(long* p) {{ {body} }}"), 3, 64, [np.zeros(2, np.int64)])
    assert error.kind == kind and message in str(error)


@pytest.mark.parametrize("options", [(), ("-G",)])
def test_stack_overflow_and_a_larger_stack(options):
    source = """__device__ __noinline__ int sum(int n) { return n ? sum(n - 1) * 3 % 1000 + n : 0; }
    __global__ void k(int* p) { *p = sum(*p); }"""
    kernel, depth = cuda(source, options=options), np.array([2000], np.int32)
    assert fault(kernel, 1, 1, [depth]).kind == "stack-overflow"
    kernel(1, 1, [depth], stack_size=200_000)
    expected = 0
    for n in range(1, 2001):
        expected = expected * 3 % 1000 + n
    assert depth == [expected]


def test_lanes_that_wait_for_each_other_in_different_places():
    kernel = listing(
        "S2R R0, SR_LANEID\nISETP.EQ.AND P0, PT, R0, RZ, PT\n@P0 BRA 0x40\nBAR.SYNC 0x0\nWARPSYNC 0x3\nEXIT"
    )
    assert fault(kernel, 1, 32).kind == "deadlock"


def test_a_long_wait_on_the_clock_is_no_deadlock():
    done = np.zeros(1, u32)
    cuda("__global__ void k(int* p) { long t = clock64(); while (clock64() - t < 2e7) {} *p = 1; }")(1, 1, [done])
    assert done == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FROB R0, R1", "`FROB R0, R1` at 0x10 in kernel: FROB is not modelled"),
        ("FADD.XYZ R0, R1, R2", "the modifier .XYZ of FADD"),
        ("IADD3 R0, R1.B1, R2, RZ", "`.B1` on operand 2"),
        ("MOV R0, -R1", "`-` on operand 2"),
        ("FADD R0, R1, R2, R3", "with 4 operands"),
        ("XMAD R0, R1, R2, R3", "XMAD is not modelled on sm_90"),
        ("S2R R0, SR_PM0", "SR_PM0"),
        ("LDC R0, c[0x0][0x100]", "what the driver keeps at c\\[0x0\\]\\[0x100\\]"),
        ("FSEL R0, R1, +QNAN, P0", "bits of this NaN"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(warplens.UnsupportedError, match=message):
        listing(f"MOV R1, RZ\n{text}\nEXIT")(1, 1)


@pytest.mark.parametrize("high", [0x80000000, 0xC0000000, 0xFFFFFFFF])
@pytest.mark.parametrize("access", ["LDG.E R0, [R2.64]", "ST.E [R2.64], R0"])
def test_an_address_with_its_top_bit_set_is_in_no_buffer(access, high):
    with pytest.raises(warplens.KernelFault, match=f"at {high << 32:#x}, which is in no buffer"):
        listing(f"{access} ;")(1, 1, registers={"R0": 0, "R2": 0, "R3": high})


@pytest.mark.parametrize("access", ["STL [R1], R0", "STL.U8 [R1], R0", "LDL R0, [R1]"])
def test_the_stack_ends_at_its_top(access):
    kernel = listing(f"{access} ;")
    kernel(1, 1, registers={"R0": 0, "R1": STACK_TOP - 4})
    with pytest.raises(warplens.KernelFault, match="in local memory"):
        kernel(1, 1, registers={"R0": 0, "R1": STACK_TOP})
