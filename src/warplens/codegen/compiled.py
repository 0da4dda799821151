"""A kernel's host code. It is compiled a region at a time, when a warp first gets there."""

import bisect
import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.cfg.flow import BasicBlock, Flow, transfers
from warplens.analysis.dataflow import liveness
from warplens.codegen import symbols
from warplens.codegen.variants import ENTRY, GENERAL, Stepping, Tuning, Variant
from warplens.ir.effects import Branch
from warplens.native import jit
from warplens.native.host import Host, host
from warplens.native.writer import Function
from warplens.program.addresses import RUNTIME_FUNCTIONS

# Code that comes from the cache needs none of the modules that write it, so those are imported when they are used.
if TYPE_CHECKING:
    from warplens.codegen.tuned.shapes import Forecast

_REGION_INSTRUCTIONS = 256  # Code that never runs should not be compiled.
_WHOLE = 0
_PARTIAL = 1


class Compiled:
    """`key` stands for `flow` in the cache. If it `keeps_all`, even registers that are not live are right."""

    def __init__(self, flow: Flow, key: str, keeps_all: bool) -> None:
        self._flow = flow
        self._key = key
        self._keeps_all = keeps_all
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
            variant = next(variant for variant, table in list(self._tables.items()) if table.ctypes.data == address)
            self._compile(variant, pc, is_whole)

    def _compile(self, variant: Variant, pc: int, is_whole: bool) -> None:
        """Only tuned code has one function for whole warps and another for the rest."""
        is_tuned = isinstance(variant, Tuning)
        column = _WHOLE if is_whole else _PARTIAL
        table = self.table(variant)[:, column] if is_tuned else self.table(variant)
        if table[pc].any():
            return
        general = self.table(None)[:, column]
        if is_tuned:
            self._compile(None, pc, is_whole)
        number = self._flow.block_number(pc)
        if self._flow.blocks[number].start == pc:
            position = bisect.bisect_right(self._region_starts, number)
            blocks = self._flow.blocks[self._region_starts[position - 1] : self._region_starts[position]]
        elif is_tuned:
            table[pc] = general[pc]
            return
        else:  # A computed branch to a place that nothing announced.
            blocks = [BasicBlock(pc, self._flow.blocks[number].end)]
        if isinstance(variant, Stepping):
            blocks = [BasicBlock(i, i + 1) for block in blocks for i in block.indices]
        library = jit.load(
            (self._key, blocks, variant, is_tuned and is_whole),
            lambda: [self.write(blocks, variant, is_whole, host())],
            lambda symbol: int(general[pc]) if symbol == GENERAL else symbols.address_of(symbol),
        )
        self._libraries.append(library)
        table[[block.start for block in blocks]] = library.addresses[ENTRY]

    def write(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool, target: Host) -> Function:
        """The function of a region."""
        from warplens.codegen.general import GeneralEmitter
        from warplens.codegen.region import Frame, write_region

        if isinstance(variant, Stepping):
            frame = Frame(self._flow, dict.fromkeys(blocks, liveness.EVERYTHING), target, stepping=variant)
            return write_region(frame, GeneralEmitter(frame))
        live = {block: self._live.at_ends[self._flow.block_number(block.start)] for block in blocks}
        if variant is None:
            frame = Frame(self._flow, live, target)
            return write_region(frame, GeneralEmitter(frame))

        from warplens.codegen.tuned import shapes
        from warplens.codegen.tuned.emitter import TunedEmitter

        if variant not in self._forecasts:
            self._forecasts[variant] = shapes.infer(self._flow, variant.block, self._live.at_starts)
        frame = Frame(self._flow, live, target, is_whole=is_whole)
        return write_region(frame, TunedEmitter(frame, self._forecasts[variant]))

    @functools.cached_property
    def _live(self) -> liveness.LiveRegisters:
        everything = [liveness.EVERYTHING] * len(self._flow.blocks)
        return liveness.LiveRegisters(everything, everything) if self._keeps_all else liveness.surely_enough(self._flow)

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
