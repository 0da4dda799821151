"""Triton kernels that race, and with `FIXED` have only the remedy that their findings name.

They run as 2 programs, on two buffers of 1,024 zeros. `CASES` has a part of each one's remedy, and its number of warps.
"""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def mirror(a, b, FIXED: tl.constexpr):
    start, offsets = 128 * tl.program_id(0), tl.arange(0, 64)
    tl.store(a + start + offsets, offsets)
    if FIXED:
        tl.debug_barrier()
    tl.store(b + start + offsets, tl.load(a + start + 63 - offsets))


@triton.jit
def read_beside_atomics(a, b, FIXED: tl.constexpr):
    if tl.program_id(0) == 0:
        tl.atomic_add(a, 1, sem="relaxed")
    else:
        tl.store(b, tl.atomic_add(a, 0, sem="relaxed") if FIXED else tl.load(a))


@triton.jit
def other_program(a, b, FIXED: tl.constexpr):
    offsets = 128 + tl.arange(0, 128)
    if tl.program_id(0) == 0:
        tl.store(a + offsets, offsets)
        if FIXED:
            tl.debug_barrier()
            tl.atomic_xchg(a, 1, sem="release")
    else:
        if FIXED:
            while tl.atomic_add(a, 0, sem="acquire") == 0:
                pass
        tl.store(b + offsets, tl.load(a + offsets))


@triton.jit
def no_acquire(a, b, FIXED: tl.constexpr):
    if tl.program_id(0) == 0:
        tl.store(a + 32, 5)
        tl.atomic_xchg(a, 1, sem="release")
    else:
        while (tl.atomic_add(a, 0, sem="acquire") if FIXED else tl.load(a, volatile=True)) == 0:
            pass
        tl.store(b, tl.load(a + 32))


@triton.jit
def narrow_scope(a, b, FIXED: tl.constexpr):
    tl.atomic_add(a, 1, sem="relaxed", scope="gpu" if FIXED else "cta")


@triton.jit
def lost_update(a, b, FIXED: tl.constexpr):
    if FIXED:
        tl.atomic_add(a, 1)
    else:
        tl.store(a, tl.load(a, volatile=True) + 1, cache_modifier=".wt")


CASES = {
    "two lanes": (mirror, "tl.debug_barrier()", 1),
    "two warps": (mirror, "tl.debug_barrier()", 2),
    "a read beside atomics": (read_beside_atomics, "make both atomic", 1),
    "another program": (other_program, '`tl.debug_barrier()`, an atomic with `sem="release"`', 4),
    "no acquire": (no_acquire, 'sem="acquire"', 1),
    "a narrow scope": (narrow_scope, 'scope="gpu"', 1),
    "a lost update": (lost_update, "tl.atomic_add", 1),
}


def build(kernel, warps, fixed):
    """Return a kernel's cubin."""
    source = triton.compiler.ASTSource(kernel, {"a": "*i32", "b": "*i32", "FIXED": "constexpr"}, {"FIXED": fixed})
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps}).asm["cubin"]


def arguments(buffers):
    """Triton adds two pointers to scratch memory."""
    return [*buffers, 0, 0]
