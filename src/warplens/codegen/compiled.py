"""Manage a kernel's host code. A basic block is encoded when a warp reaches it, and a region compiled once hot."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from warplens import collector, settings
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen import symbols
from warplens.codegen.background.requests import Requests
from warplens.codegen.interpreter import bytecode
from warplens.codegen.interpreter.bytecode import Bytecode
from warplens.codegen.layout import CodeLayout
from warplens.codegen.variants import BASELINE, ENTRY, Specialization, Stepping, Tier, Variant, chosen_tier, tier_name
from warplens.native import instruction_cache, jit
from warplens.native.host import host
from warplens.native.writer import module
from warplens.runtime.state import BYTECODE_COLUMN, CODE_COLUMNS, Warp

# Code that comes from the cache needs none of the modules that write it, so those are imported when they are used.
if TYPE_CHECKING:
    from warplens.codegen.compiler import KernelCompiler

# The columns of a dispatch table that hold functions.
_WHOLE = 0
_PARTIAL = 1
_EITHER = slice(_WHOLE, _PARTIAL + 1)

# These count the warp instructions that a region has interpreted, for each instruction that it has.
RUNS_BEFORE_REQUESTING = 1 << 11
"""A region is then compiled in the background, which costs its kernel next to nothing."""
_RUNS_BEFORE_WAITING = 1 << 16
"""A region has then lost as much time in the interpreter as compiling takes: 7 ns a run, against 0.5 ms."""
WORTH_A_PROCESS = 1 << 19
"""Code that has run fewer warp instructions than this is not worth starting a process for."""
_UNLIMITED = 1 << 62


@dataclass(eq=False)
class _Region:
    """A region that has been reached in the interpreter or in baseline code.

    `columns` says whether whole warps have reached it, and partial ones. `encoded` has the starts of the basic blocks
    that have bytecode. The interpreter counts `budget` down, and asks for code while it is negative. `granted` sums all
    the budgets so far.
    """

    blocks: list[BasicBlock]
    columns: set[int] = field(default_factory=set)
    encoded: list[int] = field(default_factory=list)
    budget: ctypes.c_int64 = field(default_factory=ctypes.c_int64)
    granted: int = 0
    baseline: int = 0

    @property
    def starts(self) -> list[int]:
        return [block.start for block in self.blocks]

    @property
    def length(self) -> int:
        return self.blocks[-1].end - self.blocks[0].start


class HostCode:
    """The dispatch tables of one kernel, and the bytecode and compiled functions that they point to.

    `key` identifies the kernel in the cache, so `flow` is called only when code has to be generated. With `keeps_all`,
    the code stores dead registers too. `name` is for the output of `WARPLENS_DEBUG`.
    """

    def __init__(self, name: str, flow: Callable[[], Flow], layout: CodeLayout, key: str, keeps_all: bool) -> None:
        self._name = name
        self._flow = flow
        self._layout = layout
        self._key = key
        self._keeps_all = keeps_all
        self._tables: dict[Variant, NDArray[np.int64]] = {}
        self._libraries: list[jit.LinkedCode] = []
        self._regions: dict[int, _Region] = {}
        self._bytecode = Bytecode(key, functools.partial(_encode, flow))
        self._requests = Requests(flow, key, keeps_all)
        self._awaited: list[_Region] = []
        """The hot regions whose baseline code has been requested."""

    def table(self, variant: Variant) -> NDArray[np.int64]:
        """Return the dispatch table of a variant.

        The row of an instruction has the function that can start there for a whole warp, the one for a partial warp,
        and the address of its bytecode. An entry is zero until `provide` fills it.
        """
        if variant not in self._tables:
            self._tables.setdefault(variant, np.zeros((self._layout.starts[-1] + 1, CODE_COLUMNS), np.int64))
        return self._tables[variant]

    def provide(self, address: int, pc: int, is_whole: bool) -> None:
        """Serve a warp that has stopped for code at `pc`, in the dispatch table at `address`."""
        with jit.LOCK, collector.paused():
            variant = self._variant_at(address)
            column = _WHOLE if is_whole else _PARTIAL
            if variant is None:
                self._provide_first_tiers(self._reached(pc, column), pc)
            elif self.table(variant)[pc, column]:
                return
            elif isinstance(variant, Stepping):
                blocks = [BasicBlock(i, i + 1) for block in self._layout.blocks_at(pc) for i in block.indices]
                self.table(variant)[[block.start for block in blocks], _EITHER] = self._compile(blocks, variant)
            else:
                self._provide_optimized(self._reached(pc, column), variant, column)

    def provide_all(self) -> None:
        """Make code for every basic block, as if a whole warp had reached it."""
        for pc in self._layout.starts[:-1]:
            self.provide(self.table(None).ctypes.data, pc, is_whole=True)

    def save(self) -> None:
        """Put any new bytecode in the cache."""
        if self._bytecode.has_unsaved:
            with jit.LOCK:
                self._bytecode.save()

    def adopt_finished(self) -> None:
        """Move the hot regions whose baseline code has been compiled in the background to that code."""
        if self._awaited:
            with jit.LOCK:
                for region in [each for each in self._awaited if self._requests.request(each.blocks)]:
                    self._use_baseline(region)

    def compile_requested(self) -> None:
        """Move all hot regions to baseline code, and compile it here if it is not ready."""
        if self._awaited:
            with jit.LOCK, collector.paused():
                for region in list(self._awaited):
                    self._use_baseline(region)

    def request_optimized(self, variant: Specialization) -> bool:
        """Ask a background process to optimize the regions that warps have reached. Return whether all are ready."""
        if variant in self._tables:
            return True
        with jit.LOCK:
            regions = self._regions.values()
            ready = [bool(region.baseline) or self._requests.request(region.blocks) for region in regions]
            for region in (region for region in regions if self._can_optimize(region)):
                ready += [self._requests.request(region.blocks, variant, each == _WHOLE) for each in region.columns]
            return bool(ready) and all(ready)

    def materialize(self, warp: Warp) -> None:
        """Make all lanes of a paused warp's registers valid, whichever of this kernel's tables it runs."""
        if isinstance(variant := self._variant_at(warp.code.address), Specialization):
            with jit.LOCK:
                self._compiler.materialize(warp, variant)

    def _variant_at(self, address: int) -> Variant:
        return next(variant for variant, table in list(self._tables.items()) if table.ctypes.data == address)

    def _reached(self, pc: int, column: int) -> _Region:
        """Note that a warp has reached the region at `pc`, and return it."""
        if (region := self._regions.get(start := self._layout.region_start(pc))) is None:
            region = self._regions[start] = _Region(self._layout.blocks_at(pc))
        region.columns.add(column)
        return region

    def _can_optimize(self, region: _Region) -> bool:
        """Return False for the rest of a basic block that an indirect branch has entered in its middle."""
        return self._layout.starts_block(region.blocks[0].start)

    def _provide_first_tiers(self, region: _Region, pc: int) -> None:
        """Give a region baseline code if that is cached, chosen or worth waiting for, and else bytecode for `pc`."""
        tier = chosen_tier()
        is_cached = tier is None and not region.encoded and self._requests.is_ready(region.blocks)
        if region.baseline or is_cached or tier in (Tier.BASELINE, Tier.OPTIMIZING):
            self._use_baseline(region)
            return
        if pc not in region.encoded:
            self._load_bytecode(region, pc)
        if region.budget.value <= 0:
            most = _RUNS_BEFORE_WAITING * region.length
            if region.granted and tier is None and (region.granted >= most or self._await(region)):
                self._use_baseline(region)
                return
            first = max(RUNS_BEFORE_REQUESTING * region.length, WORTH_A_PROCESS)
            region.budget.value = more = _UNLIMITED if tier else min(region.granted or first, most - region.granted)
            region.granted += 0 if tier else more
        self._publish(region, region.encoded, bytecode.interpreter())

    def _await(self, region: _Region) -> bool:
        """Request a hot region's baseline code, and return whether it is ready."""
        if region not in self._awaited:
            self._awaited.append(region)
        return self._requests.request(region.blocks)

    def _load_bytecode(self, region: _Region, pc: int) -> None:
        """Load the basic block at `pc`. With a region's first one, also load the others that the cache has."""
        is_first = not region.encoded
        blocks = [block for block in region.blocks if block.start == pc or is_first and self._bytecode.has(block)]
        table = self.table(None)
        for block, address in zip(blocks, self._bytecode.link(blocks, ctypes.addressof(region.budget)), strict=True):
            table[block.start, BYTECODE_COLUMN] = address
            region.encoded.append(block.start)
        instruction_cache.synchronize_cores()
        if is_first:
            _log_tier(self._label(region.blocks, "interpreter"))
        if is_first and settings.debugs("ir"):
            from warplens.codegen import dumps

            dumps.dump_instructions(self._flow(), region.blocks)

    def _use_baseline(self, region: _Region) -> None:
        region.baseline = region.baseline or self._compile(region.blocks, None)
        self._publish(region, region.starts, region.baseline)
        if region in self._awaited:
            self._awaited.remove(region)

    def _publish(self, region: _Region, starts: list[int], function: int) -> None:
        """Enter a function in some rows of the first tiers' table, for the kinds of warp that have reached its region.

        The other kind will stop there once, which tells that its optimized code is needed too.
        """
        for column in region.columns:
            self.table(None)[starts, column] = function

    def _provide_optimized(self, region: _Region, variant: Specialization, column: int) -> None:
        """Give a region its optimized code for whole warps or for partial ones. That falls back on baseline code."""
        self._use_baseline(region)
        function = region.baseline
        if self._can_optimize(region):
            function = self._compile(region.blocks, variant, column == _WHOLE, region.baseline)
        self.table(variant)[region.starts, column] = function

    def _label(self, blocks: list[BasicBlock], tier: str) -> str:
        """Name a region's code for the log of tiers and for the perf map."""
        return f"{self._name}, instructions {blocks[0].start}-{blocks[-1].end - 1}: {tier}"

    def _compile(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool = False, baseline: int = 0) -> int:
        """Compile a region or load it from the cache, and return its function's address."""
        label = self._label(blocks, tier_name(variant, is_whole))
        _log_tier(label)
        write = functools.cache(lambda: [self._compiler.write(blocks, variant, is_whole, host())])
        if settings.debugs("ir"):
            write()  # Writing a region dumps it, and would not happen if its code were in the cache.
        if settings.debugs("llvm"):
            settings.debug_print(module(write())[0])
        library = jit.load(
            self._requests.code_key(blocks, variant, is_whole),
            write,
            lambda symbol: baseline if symbol == BASELINE else symbols.address_of(symbol),
            label=label,
        )
        self._libraries.append(library)
        return library.addresses[ENTRY]

    @functools.cached_property
    def _compiler(self) -> "KernelCompiler":
        from warplens.codegen.compiler import KernelCompiler

        return KernelCompiler(self._flow, self._keeps_all)


def _encode(flow: Callable[[], Flow], block: BasicBlock) -> list[int]:
    from warplens.codegen.interpreter import encoder

    return encoder.encode(flow(), block)


def _log_tier(label: str) -> None:
    """Report that a region gets new code. The line is also the heading of the dumps that follow it."""
    if settings.debugs("tiers") or settings.debugs("ir") or settings.debugs("llvm"):
        settings.debug_print(f"warplens: {label}")
