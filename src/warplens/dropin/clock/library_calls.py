"""The cost of a call of cuBLAS, cuBLASLt or cuFFT, from its type and its shape.

Calls fall into families, and each family has coefficients for a cold L2 and for a warm one. A matrix product takes as
long as its best tiling. The time of any other call is a weighted sum of a few terms.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.dropin.clock.operations import Cost, Resource, Span
from warplens.dropin.clock.parameters import SATURATING_BYTES, ClockParameters

ELEMENT_BYTES = {"fp8": 1, "int8": 1, "f16": 2, "bf16": 2, "tf32": 4, "f32": 4, "f64": 8, "c32": 8, "c64": 16}
_RESULT_BYTES = ELEMENT_BYTES | {"fp8": 2, "int8": 4}
FULL_ALIGNMENT = 16
_TRANSFORMS = ("c2c", "r2c", "c2r")
_VECTORS_MOVED = {"axpy": 3, "scal": 2, "copy": 2, "swap": 4, "dot": 2, "nrm2": 1, "asum": 1, "amax": 1, "amin": 1}
_MATRICES_MOVED = {"gemv": 1, "ger": 2, "geam": 3}
_TIMED_AS = {"swap": "axpy", "amax": "asum", "amin": "asum", "gelsBatched": "geqrfBatched"}
"""For each function that was not recorded, the recorded one that is most like it."""
_TILES = [
    (256, 128),
    (128, 256),
    (192, 128),
    (128, 192),
    (128, 128),
    (128, 64),
    (64, 128),
    (64, 64),
    (64, 32),
    (32, 32),
]
_TILES += [(256, 32), (128, 32), (128, 16), (64, 16), (64, 8), (32, 8)]
_ROWS, _COLUMNS, _SPLITS = np.array([(*tile, split) for tile in _TILES for split in (1, 2, 4, 8, 16)], float).T
_ONE_KERNEL_BYTES = 1 << 18
"""cuFFT transforms an axis in one kernel if its complex numbers take at most this much memory."""
_LARGEST_RADIX = 127
_MEGA = 1e6
_MOST_GAIN_FROM_L2 = 2


class LibraryCall(NamedTuple):
    """What a call's time depends on.

    `function` is a BLAS function without its type's letter, or a kind of transform. The `sizes` of a product are m, n
    and k. `layout` has an `N` or a `T` for each factor. `alignment` divides all addresses and leading dimensions.
    """

    function: str
    type: str
    batch: int
    sizes: Sequence[int]
    layout: str = "N"
    alignment: int = FULL_ALIGNMENT
    has_bias: bool = False

    @property
    def is_product(self) -> bool:
        return self.function == "gemm"

    @property
    def family(self) -> str:
        if self.function in _TRANSFORMS:
            return "fft"
        if not self.is_product:
            return _TIMED_AS.get(self.function, self.function)
        type = "half" if self.type in ("f16", "bf16") else self.type
        is_unaligned = type in ("half", "tf32") and self.alignment < FULL_ALIGNMENT
        return f"gemm_{type}" + "_unaligned" * is_unaligned

    @property
    def bytes_moved(self) -> float:
        """The least that the call reads and writes."""
        size = self.batch * ELEMENT_BYTES[self.type]
        if self.is_product:
            m, n, k = self.sizes
            return size * (m + n) * k + self.batch * m * n * _RESULT_BYTES[self.type]
        if self.function in _TRANSFORMS:
            return size * math.prod(self.sizes) * (4 if self.function == "c2c" else 2)
        if arrays := _VECTORS_MOVED.get(self.function) or _MATRICES_MOVED.get(self.function):
            return size * math.prod(self.sizes) * arrays
        m, n = self.sizes
        return size * m * (m + 2 * n)


class ProductCoefficients(NamedTuple):
    """The coefficients of a family of products, in microseconds unless they are factors. These values start the fit.

    For 1,000 steps along k, a tile of 128 x 128 takes `multiply` for its arithmetic, `load` for its factors and `step`
    in latency, which overlap as a norm of the order `step_overlap`. It then takes `store` for its result, and `tile`
    whatever its size. Splitting k costs `split`, and `reduce` for each million partial sums. Of a wave that is partly
    empty, `quantization` is lost. DRAM takes `read` and `write` for a megabyte, and `overlap` joins that to the rest.
    """

    fixed: float = 3
    multiply: float = 5
    load: float = 3
    step: float = 2
    store: float = 0.5
    tile: float = 0.3
    split: float = 2
    reduce: float = 1
    read: float = 0.3
    write: float = 0.3
    quantization: float = 0.8
    overlap: float = 3
    plain_a_factor: float = 1
    transposed_b_factor: float = 1
    batch_factor: float = 1
    vector_factor: float = 1
    odd_factor: float = 1
    split_with_bias: float = 1
    step_overlap: float = 3


def product_shapes(calls: Sequence[LibraryCall]) -> NDArray[Any]:
    """Return the rows of numbers that `product_times` needs, with a column for each call."""
    rows = [
        (
            call.batch,
            *call.sizes,
            ELEMENT_BYTES[call.type],
            _RESULT_BYTES[call.type],
            call.layout[0] == "N",
            call.layout[1] == "T",
            call.alignment == ELEMENT_BYTES[call.type],
            call.has_bias,
        )
        for call in calls
    ]
    return np.array(rows, float).T[:, :, None]


def _norm(order: float, *times: Any) -> Any:
    """Combine the times of things that overlap: not at all if the `order` is 1, and fully as it grows."""
    longest = functools.reduce(np.maximum, times)
    return longest * sum((time / longest) ** order for time in times) ** (1 / order)


def product_times(
    shapes: NDArray[Any], c: ProductCoefficients, multiprocessors: int, slowdowns: tuple[float, float] = (1, 1)
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the times of some products: in all, for arithmetic and for memory. `slowdowns` scales the last two."""
    batch, m, n, k, factor_bytes, result_bytes, is_a_plain, is_b_transposed, is_odd, has_bias = shapes
    area = _ROWS * _COLUMNS / 128**2
    step = _norm(c.step_overlap, area * c.multiply * slowdowns[0], (_ROWS + _COLUMNS) / 256 * c.load, c.step)
    waves = batch * np.ceil(m / _ROWS) * np.ceil(n / _COLUMNS) * _SPLITS / multiprocessors
    waves = np.maximum(waves + c.quantization * (np.ceil(waves) - waves), 1)
    reduction = (_SPLITS > 1) * (c.split * c.split_with_bias**has_bias + c.reduce * batch * m * n / _MEGA * _SPLITS)
    best = (waves * (k / 1000 * (step / _SPLITS) + (area * c.store + c.tile)) + reduction).min(axis=1, keepdims=True)
    best *= c.plain_a_factor**is_a_plain * c.transposed_b_factor**is_b_transposed * c.odd_factor**is_odd
    best *= c.batch_factor ** (batch > 1) * c.vector_factor ** (np.minimum(m, n) == 1)
    memory = batch * (c.read * (m + n) * k * factor_bytes + c.write * m * n * result_bytes) / _MEGA * slowdowns[1]
    total = c.fixed + _norm(c.overlap, best, memory)
    return total[:, 0], best[:, 0], memory[:, 0]


def _largest_prime_factor(number: int) -> int:
    """Return a number's largest prime factor, or any larger number if that is beyond cuFFT's radices."""
    largest = 1
    for factor in range(2, _LARGEST_RADIX + 1):
        while number > 1 and not number % factor:
            number, largest = number // factor, factor
    return max(number, largest)


def _transform_terms(call: LibraryCall) -> tuple[list[float], list[float]]:
    """Each axis takes one or two passes over the data. Bluestein's algorithm pads an axis that has a large prime."""
    longest = _ONE_KERNEL_BYTES // (2 * ELEMENT_BYTES[call.type])
    sizes = [size for size in call.sizes if size > 1]
    primes = list(map(_largest_prime_factor, sizes))
    split = sum(size > longest for size in sizes)
    serial = sum(size / longest for size in sizes if size <= longest)
    crowded = sum(longest / 4 < size <= longest for size in sizes)
    mixed = sum(2 < prime <= _LARGEST_RADIX for prime in primes)
    radices = sum(math.log2(prime / 7) for prime in primes if 7 < prime <= _LARGEST_RADIX)
    padded = [
        (size, 1 << (2 * size - 1).bit_length()) for size, p in zip(sizes, primes, strict=True) if p > _LARGEST_RADIX
    ]
    is_real = call.function != "c2c"
    short_padding = sum(whole / size for size, whole in padded if whole <= longest / 2)
    long_padding = sum(whole / size for size, whole in padded if whole > longest / 2)
    unpacks = is_real and bool(sizes) and (sizes[-1] > longest or primes[-1] > 2)
    passes: list[float] = [1, max(len(sizes) - 1, 0), split, mixed, radices, unpacks, short_padding, long_padding]
    is_half, is_double = call.type in ("f16", "bf16"), call.type == "f64"
    scaled = [*passes, crowded, is_real * (short_padding + long_padding), is_half * len(sizes)]
    return [*passes, serial, is_double * len(sizes)], scaled


def terms(call: LibraryCall, memory_slowdown: float = 1) -> list[float]:
    """Return the terms of a call that is not a product: first those of latency, then those that grow with its data."""
    megabytes = call.bytes_moved / _MEGA * memory_slowdown
    if call.function in _TRANSFORMS:
        fixed, scaled = _transform_terms(call)
    elif call.function in _VECTORS_MOVED:
        fixed, scaled = [1, math.log2(1 + megabytes)], [1, 1 / ELEMENT_BYTES[call.type]]
    elif call.function in _MATRICES_MOVED:
        m, n = call.sizes
        is_transposed = call.layout[0] == "T"
        fixed = [1, math.log2(1 + (m if is_transposed else n)), math.log2(1 + megabytes)]
        scaled = [1, is_transposed, 1 / ELEMENT_BYTES[call.type], 1 / max(m, 1)]
    else:
        m, n = call.sizes
        fixed, scaled = (
            [1, m, m * m, m * m * n, m * ELEMENT_BYTES[call.type]],
            [1, m * n / max(m + 2 * n, 1), 1 / max(m, 1)],
        )
    return [*fixed, *(megabytes * term for term in scaled)]


def _arithmetic_slowdown(parameters: ClockParameters, type: str) -> float:
    """Return how many times longer one SM takes for a type's arithmetic than on the recorded GPU."""
    if not parameters.unmeasured:
        return 1
    own, recorded = parameters.gpu.parameters, parameters.recorded.parameters
    name = {"f32": "fma", "c32": "fma", "f64": "double", "c64": "double"}.get(type, "matrix")
    interval = recorded["warpgroup_interval" if name == "matrix" else f"{name}_interval"]
    return own[f"{name}_interval"] / interval * recorded["megahertz"] / own["megahertz"]


def time_and_limiter(parameters: ClockParameters, call: LibraryCall, state: str) -> tuple[float, str]:
    """Return the microseconds of a call with L2 in the `state` "cold" or "warm", and what limits the call."""
    fitted = parameters.libraries[call.family][state]
    if not call.is_product:
        time = float(np.dot(fitted, terms(call, parameters.memory_slowdown)))
        return time, "dram" if call.bytes_moved >= SATURATING_BYTES else "latency"
    slowdowns = _arithmetic_slowdown(parameters, call.type), parameters.memory_slowdown
    times = product_times(product_shapes([call]), ProductCoefficients(*fitted), parameters.multiprocessors, slowdowns)
    total, arithmetic, memory = (float(each[0]) for each in times)
    return total, "latency" if max(arithmetic, memory) < total / 2 else "arithmetic" if arithmetic > memory else "dram"


def cost(parameters: ClockParameters, call: LibraryCall, reads: Sequence[Span], writes: Sequence[Span]) -> Cost:
    cold, limiter = time_and_limiter(parameters, call, "cold")
    fits = call.bytes_moved < parameters.l2["lost"] * parameters.gpu.parameters["l2_bytes"]
    warm = time_and_limiter(parameters, call, "warm")[0] if fits else cold
    cold, warm = (max(time, parameters.gaps["launch"]) for time in (cold, warm))
    demands = {Resource.BLOCK_SLOTS: min(call.bytes_moved / SATURATING_BYTES, 1)}
    unmeasured = parameters.unmeasured + ("this function",) * (call.function in _TIMED_AS)
    return Cost(cold, min(max(warm, cold / _MOST_GAIN_FROM_L2), cold), demands, reads, writes, limiter, unmeasured)


def launch_only(parameters: ClockParameters, reads: Sequence[Span], writes: Sequence[Span]) -> Cost:
    """The cost of a function that has no model. A profile names it, since its real time is longer."""
    time = parameters.gaps["launch"]
    return Cost(time, time, {}, reads, writes, "launch", ("this function, whose work is not timed",))
