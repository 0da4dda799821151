"""Decide whether a stand-in's call has made a NaN or an infinity, or has only passed one on from its operands.

A stand-in has no instructions to instrument. So its function is called again, on operands without the special values.
"""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]
_PRODUCT = re.compile("gemm|gemv|matmul|ger|geam|axpy|scal|dot", re.IGNORECASE)
"""In these calls, an operand of zero takes no part in any result."""
_UNREMARKABLE = 0.7390851
"""A value that, unlike zero, is unlikely to make a matrix singular."""


class Birth(NamedTuple):
    """The kind and the message of a finding."""

    kind: str
    message: str


def _has_floats(operand: object) -> bool:
    return isinstance(operand, np.ndarray) and operand.dtype.kind not in "iub"


def _is_special(array: _Array) -> _Array:
    return np.asarray(~np.isfinite(array))


def _is_same_view(a: _Array, b: _Array) -> bool:
    return (a.ctypes.data, a.shape, a.strides, a.dtype) == (b.ctypes.data, b.shape, b.strides, b.dtype)


class WatchedCall:
    """A call that is about to run. `results` has the position and the name of each of the `arrays` that it writes."""

    def __init__(
        self, name: str, function: Callable[..., None], arrays: Sequence[Any], results: Mapping[int, str]
    ) -> None:
        self._name = name
        self._function = function
        self._arrays = arrays
        self._results = {position: label for position, label in results.items() if _has_floats(arrays[position])}
        self._before = [each.copy() if self._is_overwritten(each) else each for each in arrays]

    def _is_overwritten(self, operand: object) -> bool:
        written = (self._arrays[position] for position in self._results)
        return isinstance(operand, np.ndarray) and any(np.may_share_memory(operand, each) for each in written)

    def writes_halves(self) -> bool:
        return any(self._arrays[position].itemsize == 2 for position in self._results)

    def birth(self, is_explained: bool) -> Birth | None:
        """Judge the first result that has new special values, once the call has run.

        If the call `is_explained`, an infinity among its operands comes from an overflow that has a finding already.
        """
        for position in self._results:
            old, new = self._before[position], self._arrays[position]
            if (is_new := np.isnan(new) & ~np.isnan(old) | np.isinf(new) & (new != old)).any():
                return self._birth_in(position, is_new, is_explained)
        return None

    def _birth_in(self, position: int, is_new: _Array, is_explained: bool) -> Birth | None:
        new = self._arrays[position]
        of_finite, of_infinite = self._causes(position, is_new)
        for kind, places, cause in (
            ("overflow", of_finite & np.isinf(new), f"finite operands give a result that is too large for {new.dtype}"),
            ("nan", of_finite, "finite operands give a NaN"),
            ("nan", of_infinite & (not is_explained), "an infinity among the operands gives a NaN"),
        ):
            if places.any():
                first = ", ".join(map(str, np.argwhere(np.atleast_1d(places))[0].tolist()))
                where = f"{np.count_nonzero(places):,} of the elements of {self._results[position]}, first at [{first}]"
                return Birth(kind, f"in {self._name}, {cause}. That is so in {where}")
        return None

    def _causes(self, position: int, is_new: _Array) -> tuple[_Array, _Array]:
        """Return which new special values come from finite operands, and which are NaNs that come from infinities."""
        old, new = self._before[position], self._arrays[position]
        is_new_nan = is_new & np.isnan(new)
        if _PRODUCT.search(self._name):
            of_finite = is_new & _is_special(self._result_without(_is_special, position))
            return of_finite, is_new_nan & np.isnan(self._result_without(np.isnan, position))
        inputs = list(filter(_has_floats, self._before))
        if not np.isfinite(old).all() and self._result_without(_is_special, position).tobytes() == new.tobytes():
            inputs = []
        of_finite = is_new
        if not all(np.isfinite(each).all() for each in inputs):  # An element may not depend on the special ones.
            again = self._result_without(_is_special, position, _UNREMARKABLE)
            of_finite = is_new & ((again == new) | np.isnan(again) & np.isnan(new))
        return of_finite, is_new_nan & (not any(np.isnan(each).any() for each in inputs))

    def _result_without(self, unwanted: Callable[[_Array], _Array], position: int, filler: float = 0) -> _Array:
        """Repeat the call on copies of its arrays, with a `filler` for the `unwanted` elements, and return a result."""

        def copied(operand: Any) -> Any:
            if _has_floats(operand):
                return np.where(unwanted(operand), np.full((), filler, operand.dtype), operand)
            return copy.copy(operand) if isinstance(operand, np.ndarray) else operand

        trial = list(map(copied, self._before))
        twins = (isinstance(each, np.ndarray) and _is_same_view(each, self._arrays[position]) for each in self._arrays)
        self._function(*(trial[position] if is_twin else each for each, is_twin in zip(trial, twins, strict=True)))
        return np.asarray(trial[position])
