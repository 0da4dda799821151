"""Numba kernels that race, and with `fixed` have only the remedy that their findings name.

They run as 2 blocks, on two buffers of 1,024 zeros. `CASES` has a part of each one's remedy, and its number of warps.
"""

from unittest import mock

from numba import cuda, types


def mirror(fixed, lanes):
    def kernel(a, b):
        t = cuda.grid(1)
        a[t] = t
        if fixed and lanes == 32:
            cuda.syncwarp()
        if fixed and lanes > 32:
            cuda.syncthreads()
        b[t] = a[t ^ lanes - 1]

    return kernel


def read_beside_atomics(fixed, lanes):
    def kernel(a, b):
        if cuda.grid(1) == 0:
            cuda.atomic.add(a, 0, 1)
        if cuda.grid(1) == lanes:
            b[0] = cuda.atomic.add(a, 0, 0) if fixed else a[0]

    return kernel


def other_block(fixed, lanes):
    def kernel(a, b):
        if cuda.grid(1) == 0:
            a[32] = 5
            if fixed:
                cuda.threadfence()
                cuda.atomic.exch(a, 0, 1)
        if cuda.grid(1) == lanes:
            if fixed:
                while cuda.atomic.add(a, 0, 0) == 0:
                    pass
                cuda.threadfence()
            b[0] = a[32]

    return kernel


def no_acquire(fixed, lanes):
    def kernel(a, b):
        if cuda.grid(1) == 0:
            a[32] = 5
            cuda.threadfence()
            cuda.atomic.exch(a, 0, 1)
        if cuda.grid(1) == lanes:
            while cuda.atomic.add(a, 0, 0) == 0:
                pass
            if fixed:
                cuda.threadfence()
            b[0] = a[32]

    return kernel


def lost_update(fixed, lanes):
    def kernel(a, b):
        if cuda.threadIdx.x == 0 and fixed:
            cuda.atomic.add(a, 0, 1)
        elif cuda.threadIdx.x == 0:
            cuda.stwt(a, 0, cuda.ldcv(a, 0) + 1)

    return kernel


def unfenced_lock(fixed, lanes):
    def kernel(a, b):
        if cuda.threadIdx.x == 0:
            while cuda.atomic.cas(a, 0, 0, 1) != 0:
                pass
            if fixed:
                cuda.threadfence()
            cuda.stwt(b, 0, cuda.blockIdx.x)
            if fixed:
                cuda.threadfence()
            cuda.atomic.exch(a, 0, 0)

    return kernel


CASES = {
    "two lanes": (mirror, "cuda.syncwarp()", 1),
    "two warps": (mirror, "cuda.syncthreads()", 2),
    "a read beside atomics": (read_beside_atomics, "make both atomic", 1),
    "another block": (other_block, "`cuda.threadfence()` and a flag", 1),
    "no acquire": (no_acquire, "cuda.threadfence()", 1),
    "a lost update": (lost_update, "cuda.atomic.add", 1),
    "a lock with no fences": (unfenced_lock, "cuda.threadfence()", 1),
}


def build(make, warps, fixed):
    """Return a kernel's PTX."""
    signature = types.void(types.int32[::1], types.int32[::1])
    # Numba compiles `ldcv` and `stwt` for the current device, whatever it is told.
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=mock.Mock(compute_capability=(9, 0))):
        return cuda.compile_ptx(make(fixed, 32 * warps), signature, cc=(9, 0), lineinfo=True)[0].encode()


def arguments(buffers):
    """Numba passes an array as its owner, parent, length, item size, data, shape and strides."""
    return [word for each in buffers for word in (0, 0, each.size, 4, each, each.size, 4)]
