"""Fuse a basic block with what is known of its registers' shapes, and with guesses that its code will check.

After a wrong guess the block starts again in general code. So every check comes before the block's first side effect.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from warplens.analysis.flow import Block, Flow
from warplens.codegen.fusion import Fused, MemoryEffect, Step
from warplens.codegen.lowering import Base
from warplens.codegen.records import offset_of
from warplens.codegen.spreads import Arithmetic, Pattern, root_and_offset, spread, spread_of, zero_bits
from warplens.codegen.state import Warp, register_offset, thread_indices
from warplens.ir.effects import Access, Atomic, Call, Load, Space, Store
from warplens.ir.nodes import Node, constant, leaf, make, walk
from warplens.ir.types import U32
from warplens.ir.warp import State
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register

_SHORTEST_ROW = 8
_FARTHEST = 1 << 24
_WINDOWED = (Space.GLOBAL, Space.SHARED, Space.CONSTANT)


class Shape(NamedTuple):
    """In the active lanes, a register is a spread with so many bases, whose lowest `zero_bits` are zero."""

    pattern: Pattern
    rows: int
    zero_bits: int

    def at(self, offset: int) -> Node:
        """The value that a `Warp` has at an offset."""
        length = WARP_SIZE // self.rows
        rows = (range(start, start + length) for start in range(0, WARP_SIZE, length))
        bases = [leaf("base", U32, Base(offset, lanes, self.pattern, self.zero_bits), uniform=True) for lanes in rows]
        return spread(bases, self.pattern)


Shapes = dict[Register, Shape]


@dataclass(frozen=True)
class Threads:
    """The size of a launch's blocks, and where in constant bank 0 the kernel finds it."""

    size: tuple[int, int, int]
    offset: int

    @functools.cached_property
    def rows(self) -> int:
        width, height, depth = self.size
        length = width & -width
        return WARP_SIZE // length if height * depth > 1 and _SHORTEST_ROW <= length < WARP_SIZE else 1

    @functools.cached_property
    def leaves(self) -> dict[tuple[str, object], Node]:
        found: dict[tuple[str, object], Node] = {}
        for number, size in enumerate(self.size):
            found["constant_word", (0, self.offset + 4 * number)] = constant(U32, size)
        found["lane", None] = spread([constant(U32, 0)], range(WARP_SIZE))
        for name, values in thread_indices(self.size).items():
            for rows in (self.rows, 1):
                bases = values[:, :: WARP_SIZE // rows]
                patterns = values - bases.repeat(WARP_SIZE // rows, 1)
                if (patterns == patterns[0]).all():
                    ones, pattern = int(np.bitwise_or.reduce(bases, None)), tuple(patterns[0].tolist())
                    shape = Shape(pattern, rows, (ones & -ones).bit_length() - 1)
                    node = shape.at(offset_of(Warp, name)) if ones else spread([constant(U32, 0)], pattern)
                    found["state", State(name)] = node
        return found


@dataclass(eq=False)
class Span:
    """The accesses at some offsets from the address `root`, which reach up to `end`. They must all be in one window.

    For each of `alignments`, the root plus the offset must be a multiple of the size. `site` tells spans apart.
    """

    space: Space
    high: Node
    root: Node
    site: int
    end: int
    offsets: set[int] = field(default_factory=set)
    alignments: set[tuple[int, int]] = field(default_factory=set)

    @functools.cached_property
    def start(self) -> int:
        return min(self.offsets)


Places = list[tuple[Span, int]]
"""For each lane, a span and an offset from its root."""


def is_plain_load(effect: MemoryEffect) -> bool:
    """Whether it may be repeated, and moved past others like it."""
    return isinstance(effect, Load) and not effect.access.volatile


class Speculation(Fused):
    """`checks` has, for each number of accesses made, what must be checked then. `places` has the accesses in spans.

    So many accesses come before the first side effect as `harmless` says. Calls among those take their shortcuts.
    """

    def __init__(self, flow: Flow, block: Block, threads: Threads, shapes: Shapes) -> None:
        self.checks: defaultdict[int, dict[Node | Span, None]] = defaultdict(dict)
        self.places: dict[MemoryEffect, Places] = {}
        self._threads, self._shapes, self._site = threads, shapes, block.start
        self._arithmetic = Arithmetic(threads.rows, self._guess)
        self._spans: dict[tuple[Space, Node, Node], Span] = {}
        self._stages: dict[Node, int] = {}
        self._accesses = self.harmless = 0
        super().__init__(flow, block)

    def shapes_after(self) -> Shapes:
        shapes = {register: shape for register, shape in self._shapes.items() if register not in self.registers}
        for register, node in self.registers.items():
            if register.file == "R" and (value := spread_of(node)):
                bits = max(value.pattern).bit_length()
                is_aligned = min(value.pattern) >= 0 and all(zero_bits(base) >= bits for base in value.bases)
                shapes[register] = Shape(value.pattern, len(value.bases), bits * is_aligned)
        return shapes

    def _leaf(self, node: Node) -> Node:
        if node.op == "register" and node.detail in self._shapes:
            return self._shapes[node.detail].at(register_offset(node.detail))
        return self._threads.leaves.get((node.op, node.detail), node)

    def _make(self, like: Node, args: Sequence[Node]) -> Node:
        return self._arithmetic.make(like, args)

    def _choose(self, when: Node, new: Node, old: Node) -> Node:
        chosen = make("select", new.type, when, new, old)
        return self._make(chosen, chosen.args) if chosen.op == "select" else chosen

    def _access(self, step: Step, effect: MemoryEffect) -> None:
        super()._access(step, effect)
        if isinstance(effect, Load | Store) and (places := self._places(effect.access)):
            self.places[effect] = places
        self.harmless += self._takes_shortcut(effect) or is_plain_load(effect) and self.harmless == self._accesses
        self._accesses += 1
        self._stages |= {node: self._accesses for node in getattr(effect, "results", ()) if node.op == "loaded"}

    def _results(self, step: Step, effect: Load | Atomic | Call) -> tuple[Node, ...]:
        if self._takes_shortcut(effect):
            return tuple(constant(node.type, 0) for node in effect.results)
        return super()._results(step, effect)

    def _takes_shortcut(self, effect: MemoryEffect) -> bool:
        return isinstance(effect, Call) and effect.shortcut is not None and self.harmless == self._accesses

    def _stage(self, *roots: Node) -> int:
        """How many accesses come before these values are known."""
        for node in walk(roots, self._stages):
            self._stages[node] = max((self._stages[arg] for arg in node.args), default=0)
        return max(self._stages[root] for root in roots)

    def _guess(self, test: Node) -> bool:
        if (stage := self._stage(test)) <= self.harmless:
            self.checks[stage][test] = None
        return stage <= self.harmless

    def _places(self, access: Access) -> Places | None:
        low, high, size = spread_of(access.low), spread_of(access.high), access.size
        if (
            not low
            or not high
            or not high.is_flat
            or access.partial
            or access.volatile
            or access.space not in _WINDOWED
        ):
            return None
        is_orderly = all(offset % size == 0 and abs(offset) < _FARTHEST for offset in low.pattern)
        if not is_orderly or self._stage(access.low, access.high) > self.harmless:
            return None
        rows, places = max(len(low.bases), len(high.bases)), Places()
        low, high, length = low.in_rows(rows), high.in_rows(rows), WARP_SIZE // rows
        for row, (base, window) in enumerate(zip(low.bases, high.bases, strict=True)):
            root, first = root_and_offset(base)
            offsets = [first + offset for offset in low.pattern[row * length : (row + 1) * length]]
            span = self._spans.setdefault(
                (access.space, window, root), Span(access.space, window, root, self._site + len(self._spans), first)
            )
            span.end = max(span.end, max(offsets) + size)
            span.offsets.update(offsets)
            span.alignments.add((first % size, size))
            self.checks[self._stage(window, root)][span] = None
            places += [(span, offset) for offset in offsets]
        return places
