"""The forms in which a kernel's code is compiled, and the tables through which warps find it."""

import bisect
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis import liveness
from warplens.analysis.flow import Block, Flow, transfers
from warplens.codegen import jit, runtime
from warplens.codegen.host import host
from warplens.ir.effects import Branch
from warplens.program.addresses import RUNTIME_FUNCTIONS

# Code that comes from the cache needs none of the modules that write it.
if TYPE_CHECKING:
    from warplens.codegen.region import Region
    from warplens.codegen.shapes import Forecast

ENTRY, GENERAL = "region", "general"
"""The symbols of a region's function, and in tuned code that of the same region's general function."""
_REGION_INSTRUCTIONS = 256  # Code that never runs should not be compiled.


@dataclass(frozen=True)
class Observer:
    """Native functions to call from the code, by their symbols.

    `step(warp, pc, executing, leaving)` comes after an instruction's writes and before its change of control; `leaving`
    has the lanes that take a direct branch.
    `access(warp, pc, lanes, space, size, use)` comes after a memory access, with the addresses in the `Worker`.
    """

    step: str
    access: str


class Tuning(NamedTuple):
    """The size of a launch's blocks."""

    block: tuple[int, int, int]


Variant = Observer | Tuning | None
"""Code is observed, or tuned, or general."""


class Compiled:
    """`key` stands for `flow` in the cache. If it `keeps_all`, even registers that are not live are right."""

    def __init__(self, flow: Flow, key: str, keeps_all: bool) -> None:
        self._flow, self._key, self._keeps_all = flow, key, keeps_all
        self._tables: dict[Variant, NDArray[np.int64]] = {}
        self._forecasts: dict[Tuning, Forecast] = {}
        self._libraries: list[jit.Library] = []

    def table(self, variant: Variant) -> NDArray[np.int64]:
        """For each instruction, the functions that can start there, or zero: for a whole warp, and for less."""
        if variant not in self._tables:
            self._tables.setdefault(variant, np.zeros((len(self._flow.meanings) + 1, 2), np.int64))
        return self._tables[variant]

    def fill_in(self, address: int, pc: int, is_whole: bool) -> None:
        """Compile what the table at an address lacks."""
        with jit.LOCK:
            self._compile(
                next(v for v, table in list(self._tables.items()) if table.ctypes.data == address), pc, is_whole
            )

    def _compile(self, variant: Variant, pc: int, is_whole: bool) -> None:
        column, is_tuned = int(not is_whole), isinstance(variant, Tuning)
        table, general = self.table(variant)[:, column] if is_tuned else self.table(variant), self.table(None)
        if table[pc].any():
            return
        if is_tuned:
            self._compile(None, pc, is_whole)
        number = self._flow.block_number(pc)
        if self._flow.blocks[number].start == pc:
            position = bisect.bisect_right(self._region_starts, number)
            blocks = self._flow.blocks[self._region_starts[position - 1] : self._region_starts[position]]
        elif is_tuned:
            table[pc] = general[pc, column]
            return
        else:  # A computed branch to a place that nothing announced.
            blocks = [Block(pc, self._flow.blocks[number].end)]
        if isinstance(variant, Observer):
            blocks = [Block(i, i + 1) for block in blocks for i in block.indices]
        library = jit.load(
            (self._key, blocks, variant, is_tuned and is_whole),
            lambda: [self.region(blocks, variant, is_whole).write(host())],
            lambda symbol: int(general[pc, column]) if symbol == GENERAL else runtime.address_of(symbol),
        )
        self._libraries.append(library)
        table[[block.start for block in blocks]] = library.addresses[ENTRY]

    def region(self, blocks: list[Block], variant: Variant, is_whole: bool) -> "Region":
        from warplens.codegen.region import Region

        if isinstance(variant, Observer):
            return Region(self._flow, [(block, liveness.EVERYTHING) for block in blocks], variant)
        at_starts, at_ends = self._live
        kept = [(block, at_ends[self._flow.block_number(block.start)]) for block in blocks]
        if not variant:
            return Region(self._flow, kept, None)
        from warplens.codegen import shapes, tuned

        if variant not in self._forecasts:
            self._forecasts[variant] = shapes.infer(self._flow, variant.block, at_starts)
        return (tuned.WholeRegion if is_whole else tuned.TunedRegion)(self._flow, kept, self._forecasts[variant])

    @functools.cached_property
    def _live(self) -> tuple[list[int], list[int]]:
        everything = [liveness.EVERYTHING] * len(self._flow.blocks)
        return (everything, everything) if self._keeps_all else liveness.surely_enough(self._flow)

    @functools.cached_property
    def _region_starts(self) -> list[int]:
        """The numbers of the blocks that begin a region. A function begins one, since many are never called."""
        flow = self._flow
        called = {t.target for m in flow.meanings for t in transfers(m) if isinstance(t, Branch) and t.is_call}
        called |= {*flow.code.functions, *RUNTIME_FUNCTIONS.values()}
        starts = [0]
        for number, block in enumerate(flow.blocks):
            length = block.end - flow.blocks[starts[-1]].start
            if number and (length > _REGION_INSTRUCTIONS or flow.code.instructions[block.start].address in called):
                starts.append(number)
        return [*starts, len(flow.blocks)]
