"""What cuBLASLt can do to a product before it stores it: bias, ReLU, GELU, and the gradients of those."""

import math
from typing import NamedTuple

import numpy as np

from warplens.dropin.libraries.datatypes import Array, store, widened

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBE = 0.044715


class EpilogueArrays(NamedTuple):
    """The arrays beside the matrices. Those that an epilogue does not use are None.

    `bias` is added to each column, or receives a gradient. `auxiliary` is written by a forward pass and read by a
    backward pass. For GELU it holds the function's input, and for ReLU a bit for each element, eight rows to a byte.
    """

    bias: Array
    auxiliary: Array
    auxiliary_scale: Array
    auxiliary_largest: Array | None


def store_scaled(target: Array, values: Array, scale: Array, largest: Array | None) -> None:
    """Store values times a scale, and if asked, their largest magnitude before the scaling."""
    if largest is not None:
        largest[...] = np.abs(values).max(initial=0)
    store(target, values * scale)


def _gelu_curve(x: Array) -> Array:
    """cuBLASLt uses the approximation of GELU by tanh."""
    return np.asarray(np.tanh(_GELU_SCALE * (x + _GELU_CUBE * x * x * x)))


def _gelu_slope(x: Array) -> Array:
    curve = _gelu_curve(x)
    return np.asarray(0.5 * (1 + curve) + 0.5 * x * (1 - curve * curve) * _GELU_SCALE * (1 + 3 * _GELU_CUBE * x * x))


def apply_epilogue(words: set[str], total: Array, a: Array, b: Array, arrays: EpilogueArrays) -> Array:
    """Return the values of D, and write the epilogue's other results. `words` are those of the epilogue's name."""
    bias, auxiliary = arrays.bias, arrays.auxiliary
    if "BIAS" in words:
        total = total + widened(bias)[:, :, None]
    if "RELU" in words:
        if "AUX" in words:
            auxiliary[...] = np.packbits(total >= 0, axis=1, bitorder="little")
        total = np.maximum(total, 0)
    if "GELU" in words:
        if "AUX" in words:
            store_scaled(auxiliary, total, arrays.auxiliary_scale, arrays.auxiliary_largest)
        total = 0.5 * total * (1 + _gelu_curve(total))
    if "DRELU" in words:
        total = np.where(np.unpackbits(auxiliary, axis=1, count=total.shape[1], bitorder="little"), total, 0)
    if "DGELU" in words:
        total = total * _gelu_slope(widened(auxiliary))
    if "BGRAD" in words:
        bias[...] = total.sum(2)
    if "BGRADA" in words:
        bias[...] = widened(a).sum(2)
    if "BGRADB" in words:
        bias[...] = widened(b).sum(1)
    return total
