"""A kernel's host code. It is made a region at a time, when a warp first gets there."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from warplens import collector
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.analysis.dataflow import liveness
from warplens.codegen import symbols
from warplens.codegen.interpreted import tape
from warplens.codegen.interpreted.tape import Tape
from warplens.codegen.layout import Layout
from warplens.codegen.variants import ENTRY, GENERAL, Stepping, Tier, Tuning, Variant, chosen_tier
from warplens.native import jit
from warplens.native.host import Host, host
from warplens.native.writer import Function
from warplens.runtime.state import CODE_COLUMNS, TAPE_COLUMN

# Code that comes from the cache needs none of the modules that write it, so those are imported when they are used.
if TYPE_CHECKING:
    from warplens.codegen.tuned.shapes import Forecast

_WHOLE = 0
_PARTIAL = 1
_EITHER = slice(_WHOLE, _PARTIAL + 1)
_RUNS_BEFORE_COMPILING = 2048
_FOR_EVER = 1 << 62


class Compiled:
    """`key` stands for the flow in the cache, so that is asked for only when something has to be made.

    If it `keeps_all`, even registers that are not live are right.
    """

    def __init__(self, flow: Callable[[], Flow], layout: Layout, key: str, keeps_all: bool) -> None:
        self._flow = flow
        self._layout = layout
        self._key = key
        self._keeps_all = keeps_all
        self._tables: dict[Variant, NDArray[np.int64]] = {}
        self._forecasts: dict[Tuning, Forecast] = {}
        self._libraries: list[jit.Library] = []
        self._tapes: dict[int, Tape] = {}

    def table(self, variant: Variant) -> NDArray[np.int64]:
        """For each instruction, the functions that can start there, or zero: for a whole warp, and for less."""
        if variant not in self._tables:
            self._tables.setdefault(variant, np.zeros((self._layout.starts[-1] + 1, CODE_COLUMNS), np.int64))
        return self._tables[variant]

    def fill_in(self, address: int, pc: int, is_whole: bool) -> None:
        """Make what the table at an address lacks."""
        with jit.LOCK, collector.paused():
            variant = next(variant for variant, table in list(self._tables.items()) if table.ctypes.data == address)
            if variant is not None or not self._interprets(pc):
                self._compile(variant, pc, is_whole)

    def _interprets(self, pc: int) -> bool:
        """Give a region a tape, unless it has run for long enough to be compiled, now or in an earlier process."""
        table = self.table(None)
        blocks = self._layout.blocks_at(pc)
        first = blocks[0].start
        if first in self._tapes:
            return not self._tapes[first].is_spent
        tier = chosen_tier()
        is_compiled = tier is None and jit.is_cached(self._code_key(blocks, None, False))
        if table[pc].any() or is_compiled or tier in (Tier.GENERAL, Tier.TUNED):
            return False

        def record() -> bytes:
            from warplens.codegen.interpreted import recorder

            return recorder.record(self._flow(), blocks)

        allowance = _FOR_EVER if tier else _RUNS_BEFORE_COMPILING * (blocks[-1].end - first)
        if (loaded := tape.load((self._key, blocks), len(blocks), allowance, record)) is None:
            return False
        self._tapes[first] = loaded
        starts = [block.start for block in blocks]
        table[starts, TAPE_COLUMN] = loaded.entries  # First, since other threads may be running.
        table[starts, _EITHER] = tape.interpreter()
        return True

    def _code_key(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool) -> object:
        return self._key, blocks, variant, is_whole

    def _compile(self, variant: Variant, pc: int, is_whole: bool) -> None:
        """Only tuned code has one function for whole warps and another for the rest."""
        is_tuned = isinstance(variant, Tuning)
        column = _WHOLE if is_whole else _PARTIAL
        table = self.table(variant)
        is_interpreted = table[pc, TAPE_COLUMN] and table[pc, column] == tape.interpreter()
        if table[pc, column] and not is_interpreted:
            return
        general = self.table(None)[:, column]
        if is_tuned:
            self._compile(None, pc, is_whole)
        if is_tuned and not self._layout.starts_block(pc):
            table[pc, column] = general[pc]
            return
        blocks = self._layout.blocks_at(pc)
        if isinstance(variant, Stepping):
            blocks = [BasicBlock(i, i + 1) for block in blocks for i in block.indices]
        library = jit.load(
            self._code_key(blocks, variant, is_tuned and is_whole),
            lambda: [self.write(blocks, variant, is_whole, host())],
            lambda symbol: int(general[pc]) if symbol == GENERAL else symbols.address_of(symbol),
        )
        self._libraries.append(library)
        table[[block.start for block in blocks], column if is_tuned else _EITHER] = library.addresses[ENTRY]

    def write(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool, target: Host) -> Function:
        """The function of a region."""
        from warplens.codegen.general import GeneralEmitter
        from warplens.codegen.region import Frame, write_region

        if isinstance(variant, Stepping):
            frame = Frame(self._flow(), dict.fromkeys(blocks, liveness.EVERYTHING), target, stepping=variant)
            return write_region(frame, GeneralEmitter(frame))
        live = {block: self._live.at_ends[self._flow().block_number(block.start)] for block in blocks}
        if variant is None:
            frame = Frame(self._flow(), live, target)
            return write_region(frame, GeneralEmitter(frame))

        from warplens.codegen.tuned import shapes
        from warplens.codegen.tuned.emitter import TunedEmitter

        if variant not in self._forecasts:
            self._forecasts[variant] = shapes.infer(self._flow(), variant.block, self._live.at_starts)
        frame = Frame(self._flow(), live, target, is_whole=is_whole)
        return write_region(frame, TunedEmitter(frame, self._forecasts[variant]))

    @functools.cached_property
    def _live(self) -> liveness.LiveRegisters:
        everything = [liveness.EVERYTHING] * len(self._flow().blocks)
        return (
            liveness.LiveRegisters(everything, everything) if self._keeps_all else liveness.surely_enough(self._flow())
        )
