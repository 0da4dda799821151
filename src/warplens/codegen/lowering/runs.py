"""Emit the load of words that lie in at most two short runs for each lane group, with two vector loads for each.

A word must be within a host vector of its group's first lane or its last. That is common, since a row of a tile often
ends within a group, and a clamped or divided index repeats its neighbour. The access routines and optimized code both
use this.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from warplens.codegen.lowering.values import WHOLE_WARP, Lowering
from warplens.native.writer import vector

_LARGEST_INDEX = (1 << 31) - (1 << 25)  # A run that starts below this can't wrap round, whatever is added to it.


class Indices(NamedTuple):
    """Offsets in a window: the i64 `origin`, plus each lane's entry of `parts` times `scale`, which is 1, 2 or 4.

    The origin must be above -2^24. `extension` is `sext` if the indices are signed, and else `zext`.
    """

    parts: Sequence[str]
    origin: str = "0"
    scale: int = 1
    extension: str = "zext"


class Runs:
    """Emits the checks that the lanes lie in runs, aligned and within a `window`, or else branches to `otherwise`.

    `values` must have the host's width, and every lane must have an index.
    """

    def __init__(self, values: Lowering, window: tuple[str, str], indices: Indices, otherwise: str) -> None:
        out = values.out
        self._values = values
        self._type = type = vector("i32", values.width)
        self._step = 4 // indices.scale
        farthest = (values.width - 1) * self._step
        self._picks: list[tuple[str, list[str]]] = []
        # LLVM would take two shuffles for a constant index, and two more to extract the lane.
        last_lanes = out.value(f"load volatile {type}, ptr {out.table([values.width - 1] * values.width)}")
        offsets: list[str] = []
        wrong = []
        for part in indices.parts:
            first, last = out.pick("i32", values.width, part, [0] * values.width), self._permute(part, last_lanes)
            ahead = self._apply("add", part, farthest)
            distances = [out.value(f"sub {type} {a}, {b}") for a, b in ((part, first), (ahead, last))]
            is_second = self._apply("icmp ne", self._apply("and", distances[0], ~farthest), 0)
            wrong.append(self._apply("and", self._choose(is_second, *distances), ~farthest))
            if not offsets and len(indices.parts) > 2:  # Give up early on scattered addresses.
                values.require_none(wrong, WHOLE_WARP, otherwise, likely=False)
            self._picks.append((is_second, distances))
            for end, before in ((part, 0), (last, farthest)):
                start = out.value(f"sub i32 {out.value(f'extractelement {type} {end}, i32 0')}, {before}")
                index = out.value(f"{indices.extension} i32 {start} to i64")
                offsets.append(out.value(f"add i64 {indices.origin}, {out.value(f'mul i64 {index}, {indices.scale}')}"))
        values.require_none(wrong, WHOLE_WARP, otherwise, likely=False)
        self._require_valid(offsets, window[1], indices.scale, otherwise)
        self.pointers = [out.at(window[0], offset) for offset in offsets]
        """Where each group's two runs start."""

    @property
    def ends(self) -> list[str]:
        """The pointers to the first and the last word of each group."""
        last = 4 * (self._values.width - 1)
        return [self._values.out.at(pointer, last * (i % 2)) for i, pointer in enumerate(self.pointers)]

    def load(self) -> list[str]:
        """Return the parts of the loaded word."""
        out = self._values.out
        parts = []
        for group, (is_second, distances) in enumerate(self._picks):
            lanes = self._apply("lshr", self._choose(is_second, *distances), self._step.bit_length() - 1)
            rows = (out.load(self._type, pointer, align=1) for pointer in self.pointers[2 * group :][:2])
            picked = (self._permute(row, lanes) for row in rows)
            parts.append(self._choose(is_second, *picked))
        return parts

    def _require_valid(self, offsets: list[str], limit: str, scale: int, otherwise: str) -> None:
        out = self._values.out
        reach = 4 * self._values.width
        if scale < 4:
            limit = out.call("i64", "llvm.umin.i64", ("i64", limit), ("i64", str(_LARGEST_INDEX)))
        out.require(out.ends_within("0", reach, limit), otherwise)
        last = out.value(f"sub i64 {limit}, {reach}")
        for offset in offsets:
            out.require(out.value(f"icmp ule i64 {offset}, {last}"), otherwise)
        joined = functools.reduce(lambda a, b: out.value(f"or i64 {a}, {b}"), offsets if scale < 4 else offsets[:1])
        out.require(out.has_remainder(out.narrow(joined), 4, 0), otherwise)

    def _permute(self, part: str, lanes: str) -> str:
        assert self._values.host.permute
        return self._values.out.call(self._type, self._values.host.permute[1], (self._type, part), (self._type, lanes))

    def _apply(self, op: str, part: str, number: int) -> str:
        return self._values.out.value(f"{op} {self._type} {part}, splat (i32 {number})")

    def _choose(self, is_second: str, first: str, second: str) -> str:
        test = vector("i1", self._values.width)
        return self._values.out.value(f"select {test} {is_second}, {self._type} {second}, {self._type} {first}")
