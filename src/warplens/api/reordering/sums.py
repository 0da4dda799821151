"""Bound what any order of floating-point atomic additions can give."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from warplens.api.reordering.elements import checksums, mixed
from warplens.api.reordering.floats import Reals, as_floats, float_info, spacing
from warplens.api.reordering.memory import Addresses, Bits, Flags, MemoryImage, aligned
from warplens.api.reordering.orders import OrderedRun, split
from warplens.api.reordering.write_log import FLOAT_SUMS, Update
from warplens.launch.arguments import dtypes


class Sums(NamedTuple):
    """Elements of `width` bytes that are sums. One that `has_fixed_terms` adds the same terms in every order."""

    elements: Addresses
    width: int
    is_possible: Flags
    has_fixed_terms: Flags


def _could_sum_to(results: Reals, owners: Addresses, terms: Reals, dtype: np.dtype[np.generic]) -> Flags:
    """Whether each result is within rounding of the exact sum of its terms. `owners` has each term's result.

    An addition errs by at most half a unit in the last place of the largest partial sum, and by no more than the term
    that it adds. If every term is a multiple of that unit, no addition rounds at all.
    """

    def total(values: Reals | Flags) -> Reals:
        sums = np.zeros(results.size, np.longdouble)
        np.add.at(sums, owners, values)
        return sums

    def error(largest: Reals) -> Reals:
        unit = spacing(largest, dtype)
        by_terms = total(np.minimum(abs(terms), unit[owners] / 2))
        by_count = np.maximum(total(terms != 0) - 1, 0) * unit / 2
        return np.where(total(terms % unit[owners] != 0), np.minimum(by_terms, by_count), 0)

    info = float_info(dtype)
    above, below = total(np.maximum(terms, 0)), total(np.maximum(-terms, 0))
    largest = np.maximum(above, below)
    bound = error(largest + error(2 * (above + below)))
    bound += total(terms != 0) * float(info.tiny) * (dtype == np.float32)  # These atomics flush subnormal numbers.
    may_rise, may_fall = (side + bound > float(info.max) for side in (above, below))
    overflows = np.isposinf(results) & may_rise | np.isneginf(results) & may_fall
    is_possible: Flags = (abs(results - (above - below)) <= bound) | overflows | np.isnan(results) & may_rise & may_fall
    return is_possible


def _terms(run: OrderedRun, update: Update, elements: Addresses, initial: Bits) -> tuple[Addresses, Bits, Flags]:
    """Return each term's element and bits, and which elements are sums. The last plain store is the first term."""
    width = dtypes.named(FLOAT_SUMS[update]).itemsize
    owners, _, pieces = split(run.writes, width, elements)
    times = np.arange(owners.size)
    is_store = (pieces["update"] == Update.STORE) & (pieces["size"] >= width)
    last_store = np.full(elements.size, -1)
    np.maximum.at(last_store, owners[is_store], times[is_store])
    is_term = times > last_store[owners]
    is_sum = np.zeros(elements.size, bool)
    is_sum[owners[is_term]] = True
    is_sum[owners[is_term & (pieces["update"] != update)]] = False
    first = np.where(last_store >= 0, np.append(pieces["value"], np.uint64(0))[last_store], initial)
    return np.append(np.arange(elements.size), owners[is_term]), np.append(first, pieces["value"][is_term]), is_sum


def among(differing: Addresses, gpu: MemoryImage, initial: MemoryImage, runs: Sequence[OrderedRun]) -> Iterator[Sums]:
    """Find the sums of each type that hold some differing bytes, and judge the GPU's values of them."""
    for update, format in FLOAT_SUMS.items():
        if not (runs[0].writes["update"] == update).any():
            continue
        dtype = dtypes.named(format)
        elements = aligned(differing, dtype.itemsize)
        start = initial.read(elements, dtype.itemsize)
        (owners, bits, is_sum), *others = (_terms(run, update, elements, start) for run in runs)
        usual = checksums(owners, mixed(bits), elements.size)
        is_fixed = np.ones(elements.size, bool)
        for other_owners, other_bits, _ in others:
            is_fixed &= checksums(other_owners, mixed(other_bits), elements.size) == usual
        with np.errstate(invalid="ignore"):
            results = as_floats(gpu.read(elements, dtype.itemsize), dtype)
            is_possible = _could_sum_to(results, owners, as_floats(bits, dtype), dtype)
        yield Sums(elements[is_sum], dtype.itemsize, is_possible[is_sum], is_fixed[is_sum])
