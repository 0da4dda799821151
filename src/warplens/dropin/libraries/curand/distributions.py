"""Turn random words into numbers, as cuRAND's device interface does.

Integers and uniform numbers have a GPU's bits. Normal ones are close, since NumPy's logarithm and sine round otherwise.
"""

from typing import NamedTuple

import numpy as np

from warplens.dropin.libraries.datatypes import Array, DType


def _uniform(words: Array, dtype: DType) -> Array:
    """Return the middle of each word's part of the unit interval."""
    return np.asarray(words.astype(dtype) * 2.0**-32 + 2.0**-33)


def _uniform_from_pairs(words: Array) -> Array:
    pairs = words.astype(np.uint64).reshape(-1, 2)
    return np.asarray((pairs[:, 0] ^ pairs[:, 1] << 21) * 2.0**-53 + 2.0**-54)


class Distribution(NamedTuple):
    """`normal` has the mean and the deviation of a normal distribution, or of a log-normal one's logarithm."""

    dtype: DType
    normal: tuple[float, ...] = ()
    is_exponentiated: bool = False

    @property
    def words_per_number(self) -> int:
        return self.dtype.itemsize // 4

    def of_pseudorandom(self, words: Array) -> Array:
        """Normal numbers come in pairs, by Box and Muller's transform."""
        if self.dtype.kind == "u":
            return words
        uniform = _uniform_from_pairs(words) if self.dtype == np.float64 else _uniform(words, self.dtype)
        if not self.normal:
            return uniform
        radius, angle = np.sqrt(-2 * np.log(uniform[::2])), 2 * np.pi * uniform[1::2]
        return self._scaled(np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).ravel())

    def of_quasirandom(self, words: Array) -> Array:
        """Normal numbers come from the inverse of the distribution function, which keeps the points' order."""
        if self.dtype.kind == "u":
            return words
        if not self.normal:
            return (words + 1.0) * 2.0**-32 if self.dtype == np.float64 else _uniform(words, self.dtype)
        from scipy.special import ndtri

        is_upper = words > 1 << 31
        lower = ndtri(_uniform(np.where(is_upper, ~words, words), self.dtype))
        return self._scaled(np.where(is_upper, -lower, lower))

    def _scaled(self, standard: Array) -> Array:
        mean, deviation = self.normal
        return np.exp(mean + deviation * standard) if self.is_exponentiated else mean + deviation * standard
