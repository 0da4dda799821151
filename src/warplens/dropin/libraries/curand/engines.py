"""The sources of random bits: Marsaglia's XORWOW, Salmon et al.'s Philox, and Sobol's sequence.

A pseudorandom engine has many lanes, each with a subsequence of its own. The lanes take turns to give a group of
results, and a group takes as many 32-bit words from its lane as the distribution needs.
"""

import functools
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from warplens.dropin.libraries.datatypes import Array

_WORD = 1 << 32


class Lanes(ABC):
    count: ClassVar[int]
    width: ClassVar[int]
    """How many words a lane gives in one step."""

    @abstractmethod
    def __init__(self, seed: int, offset: int) -> None:
        """Start after `offset` words of all lanes together."""

    @abstractmethod
    def _step(self, lanes: slice, steps: int, moving: int) -> Array:
        """Return a row of words for each lane. Only the first `moving` of those lanes keep their new state."""

    def groups(self, first: int, count: int, steps: int, is_last_whole: bool) -> Array:
        """Return the words of some groups, from the lane `first` on. A group that is not used up comes again."""
        rows = []
        while count:
            size = min(count, self.count - first)
            count -= size
            rows.append(self._step(slice(first, first + size), steps, size - (not count and not is_last_whole)))
            first = 0
        return np.concatenate(rows).ravel()


def _bits(states: Array) -> Array:
    """Convert states, each a column of words, to rows over GF(2)."""
    return np.unpackbits(np.ascontiguousarray(states.T).view(np.uint8), axis=1).astype(np.float32)


def _states(bits: Array) -> Array:
    return np.packbits(bits.astype(np.uint8), axis=1).view(np.uint32).T.copy()


def _xorshift(states: Array) -> Array:
    mixed = states[0] ^ states[0] >> 2
    return np.concatenate([states[1:], [states[4] ^ states[4] << 4 ^ mixed ^ mixed << 1]])


def _product(first: Array, second: Array) -> Array:
    """Multiply over GF(2). The factors are floats so that BLAS does the work."""
    return np.asarray((first @ second).astype(np.uint8) & 1, np.float32)


@functools.cache
def _jump(exponent: int) -> Array:
    """The matrix over GF(2) for 2 ** exponent steps of the xorshift generator."""
    if not exponent:
        return _bits(_xorshift(_states(np.eye(160))))
    return _product(_jump(exponent - 1), _jump(exponent - 1))


class Xorwow(Lanes):
    """A xorshift generator of five words, plus a Weyl sequence. The lanes are 2 ** 67 steps apart."""

    count, width = 4096, 1
    _WEYL_STEP = 362437

    def __init__(self, seed: int, offset: int) -> None:
        low = 1099087573 * (seed % _WORD ^ 0xAAD26B49)
        high = 2591861531 * (seed // _WORD ^ 0xF7DCEFDD)
        words = 123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low
        bits = _bits(np.array([[word % _WORD] for word in words], np.uint32))
        rounds, ahead = divmod(offset, self.count)
        for exponent in range(rounds.bit_length()):
            if rounds >> exponent & 1:
                bits = _product(bits, _jump(exponent))
        for exponent in range(67, 67 + self.count.bit_length() - 1):
            bits = np.concatenate([bits, _product(bits, _jump(exponent))])
        self._states = _states(bits)
        self._weyl = np.full(self.count, (6615241 + low + high + rounds * self._WEYL_STEP) % _WORD, np.uint32)
        self._step(slice(ahead), 1, ahead)

    def _step(self, lanes: slice, steps: int, moving: int) -> Array:
        """Every group is used up, since it has a single result or a single pair."""
        words = []
        for _ in range(steps):
            self._states[:, lanes] = _xorshift(self._states[:, lanes])
            self._weyl[lanes] += self._WEYL_STEP
            words.append(self._states[4, lanes] + self._weyl[lanes])
        return np.stack(words, axis=1)


class Philox(Lanes):
    """Philox-4x32 with ten rounds. The key is the seed, and the counter has a lane's steps and its number."""

    count, width = 65536, 4

    def __init__(self, seed: int, offset: int) -> None:
        self._seed = seed
        rounds, ahead = divmod(offset // self.width, self.count)
        self._counters = np.full(self.count, rounds, np.uint64)
        self._counters[:ahead] += 1

    def _step(self, lanes: slice, steps: int, moving: int) -> Array:
        counters: Array = self._counters[lanes, None] + np.arange(steps, dtype=np.uint64)
        self._counters[lanes][:moving] += steps
        numbers = np.arange(lanes.start, lanes.stop, dtype=np.uint64)[:, None]
        a, b, c, d = counters % _WORD, counters >> 32, numbers, np.zeros_like(counters)
        for number in range(10):
            low, high = (self._seed + number * 0x9E3779B9) % _WORD, (self._seed // _WORD + number * 0xBB67AE85) % _WORD
            first, second = a * 0xD2511F53, c * 0xCD9E8D57
            a, b, c, d = second >> 32 ^ b ^ low, second % _WORD, first >> 32 ^ d ^ high, first % _WORD
        return np.stack([a, b, c, d], axis=2).astype(np.uint32).reshape(len(counters), -1)


@functools.lru_cache(4)
def _directions(dimensions: int) -> Array:
    """Joe and Kuo's direction numbers. SciPy's public way to skip points takes a step for each, which is too slow."""
    from scipy.stats import qmc

    return np.asarray(qmc.Sobol(dimensions, scramble=False, bits=32)._sv, np.uint32)  # noqa: SLF001


def sobol(dimensions: int, first: int, count: int) -> Array:
    """Return some points in the order of Gray's code, with all of one dimension before the next."""
    numbers = (np.arange(count, dtype=np.uint64) + first % _WORD).astype(np.uint32)
    codes = numbers ^ numbers >> 1
    words = np.zeros((dimensions, count), np.uint32)
    for bit in range(int(codes.max()).bit_length()):
        words ^= _directions(dimensions)[:, bit, None] * (codes >> bit & 1)
    return words.ravel()
