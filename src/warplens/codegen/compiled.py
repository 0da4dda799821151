"""Manage a kernel's host code. A region is encoded or compiled when a warp first reaches it, and again when hot."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from warplens import collector, settings
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen import symbols
from warplens.codegen.interpreter import bytecode
from warplens.codegen.interpreter.bytecode import Bytecode
from warplens.codegen.layout import CodeLayout
from warplens.codegen.variants import BASELINE, ENTRY, Specialization, Stepping, Tier, Variant, chosen_tier, tier_name
from warplens.native import jit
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
_RUNS_BEFORE_COMPILING = 2048
_UNLIMITED = 1 << 62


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
        self._bytecode: dict[int, Bytecode] = {}

    def table(self, variant: Variant) -> NDArray[np.int64]:
        """Return the dispatch table of a variant.

        The row of an instruction has the function that can start there for a whole warp, the one for a partial warp,
        and the address of its bytecode. An entry is zero until `provide` fills it.
        """
        if variant not in self._tables:
            self._tables.setdefault(variant, np.zeros((self._layout.starts[-1] + 1, CODE_COLUMNS), np.int64))
        return self._tables[variant]

    def provide(self, address: int, pc: int, is_whole: bool) -> None:
        """Fill in the code for `pc` in the dispatch table at `address`, after a warp has stopped for lack of it."""
        with jit.LOCK, collector.paused():
            variant = self._variant_at(address)
            if variant is not None or not self._try_interpreter(pc):
                self._compile(variant, pc, is_whole)

    def materialize(self, warp: Warp) -> None:
        """Make all lanes of a paused warp's registers valid, whichever of this kernel's tables it runs."""
        if isinstance(variant := self._variant_at(warp.code.address), Specialization):
            with jit.LOCK:
                self._compiler.materialize(warp, variant)

    def _variant_at(self, address: int) -> Variant:
        return next(variant for variant, table in list(self._tables.items()) if table.ctypes.data == address)

    def _try_interpreter(self, pc: int) -> bool:
        """Give the region at `pc` to the interpreter, and return whether it should run there.

        The answer is no if the region is hot, if an earlier process has compiled it, or if `WARPLENS_TUNING` asks for
        compiled code.
        """
        table = self.table(None)
        blocks = self._layout.blocks_at(pc)
        first = blocks[0].start
        if first in self._bytecode:
            return self._bytecode[first].budget >= 0
        tier = chosen_tier()
        is_compiled = tier is None and jit.is_cached(self._code_key(blocks, None, False))
        if table[pc].any() or is_compiled or tier in (Tier.BASELINE, Tier.OPTIMIZING):
            return False

        def encode() -> bytes:
            from warplens.codegen.interpreter import encoder

            return encoder.encode(self._flow(), blocks)

        loaded = self._bytecode[first] = Bytecode((self._key, blocks), len(blocks), encode)
        loaded.budget = _UNLIMITED if tier else _RUNS_BEFORE_COMPILING * (blocks[-1].end - first)
        starts = [block.start for block in blocks]
        table[starts, BYTECODE_COLUMN] = loaded.entries  # This comes first, since other threads may be running.
        table[starts, _EITHER] = bytecode.interpreter()
        _log_tier(self._label(blocks, "interpreter"))
        if settings.debugs("ir"):
            from warplens.codegen import dumps

            dumps.dump_instructions(self._flow(), blocks)
        return True

    def _label(self, blocks: list[BasicBlock], tier: str) -> str:
        """Name a region's code for the log of tiers and for the perf map."""
        return f"{self._name}, instructions {blocks[0].start}-{blocks[-1].end - 1}: {tier}"

    def _code_key(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool) -> object:
        return self._key, blocks, variant, is_whole

    def _compile(self, variant: Variant, pc: int, is_whole: bool) -> None:
        """Compile the region at `pc`, or load it from the cache, and enter it in the variant's dispatch table.

        Only optimized code has one function for whole warps and another for partial ones. It falls back on baseline
        code, so that is compiled first.
        """
        is_optimized = isinstance(variant, Specialization)
        column = _WHOLE if is_whole else _PARTIAL
        table = self.table(variant)
        is_interpreted = table[pc, BYTECODE_COLUMN] and table[pc, column] == bytecode.interpreter()
        if table[pc, column] and not is_interpreted:
            return
        baseline = self.table(None)[:, column]
        if is_optimized:
            self._compile(None, pc, is_whole)
        if is_optimized and not self._layout.starts_block(pc):
            table[pc, column] = baseline[pc]
            return
        blocks = self._layout.blocks_at(pc)
        if isinstance(variant, Stepping):
            blocks = [BasicBlock(i, i + 1) for block in blocks for i in block.indices]
        label = self._label(blocks, tier_name(variant, is_whole))
        _log_tier(label)
        write = functools.cache(lambda: [self._compiler.write(blocks, variant, is_whole, host())])
        if settings.debugs("ir"):
            write()  # Writing a region dumps it, and would not happen if its code were in the cache.
        if settings.debugs("llvm"):
            settings.debug_print(module(write())[0])
        library = jit.load(
            self._code_key(blocks, variant, is_optimized and is_whole),
            write,
            lambda symbol: int(baseline[pc]) if symbol == BASELINE else symbols.address_of(symbol),
            label=label,
        )
        self._libraries.append(library)
        table[[block.start for block in blocks], column if is_optimized else _EITHER] = library.addresses[ENTRY]

    @functools.cached_property
    def _compiler(self) -> "KernelCompiler":
        from warplens.codegen.compiler import KernelCompiler

        return KernelCompiler(self._flow, self._keeps_all)


def _log_tier(label: str) -> None:
    """Report that a region gets new code. The line is also the heading of the dumps that follow it."""
    if settings.debugs("tiers") or settings.debugs("ir") or settings.debugs("llvm"):
        settings.debug_print(f"warplens: {label}")
