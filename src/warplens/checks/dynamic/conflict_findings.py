"""Decide which conflicts between accesses matter, and word their causes and remedies in the user's language."""

import functools
import operator
import re
from collections import defaultdict
from typing import NamedTuple

from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.preanalysis import PreAnalysis
from warplens.checks.dynamic.reports import AccessConflict
from warplens.checks.dynamic.state import Cause
from warplens.checks.dynamic.table import TableEntry
from warplens.checks.dynamic.wording import Thread, Wording, brief
from warplens.launch.launch import Launch
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.names import is_from_numba
from warplens.runtime.units.tensor_memory import ALLOCATOR_STATE

_TILE_SIGNATURE = re.compile(r"_Kt\d+_")
_CAUSES = {
    Cause.UNORDERED: "nothing orders the two",
    Cause.NOT_ACQUIRED: (
        "that is released by a flag, but the flag is read with no acquire, so this may get an old value"
    ),
    Cause.NO_PROXY_FENCE: "no proxy fence lies between them, so this may get the old value",
    Cause.IN_FLIGHT: "the stage is given back while that load may still be in flight",
    Cause.SCOPE: "the scope of one does not include the other's block",
    Cause.SIZE: "they differ in size, so neither is atomic to the other",
    Cause.LOST_UPDATE: "a volatile store is no atomic update, so an update can be lost",
    Cause.UNFENCED_LOCK: "they are under a lock that lacks a fence, and `volatile` does not make up for that",
    Cause.UNFENCED_FLAG: "no fence lies between that store and the flag that follows it, so this may get the old value",
    Cause.READ_ONLY: "this reads through a cache that is not coherent with the launch's own writes",
    Cause.ONLY_SOURCE_READ: "that copy is awaited only until it has read its source, so it may still be writing",
}
_KINDS = {Cause.NO_PROXY_FENCE: "proxy-fence", Cause.IN_FLIGHT: "async-copy", Cause.ONLY_SOURCE_READ: "async-copy"}
_CUDA_REMEDIES = {
    Cause.EARLY_USE: "wait for that operation's group or mbarrier first",
    Cause.NOT_ACQUIRED: "read the flag with an acquire, or put `__threadfence()` after it",
    Cause.NO_PROXY_FENCE: "put `fence.proxy.async` after the store",
    Cause.IN_FLIGHT: "use the loaded value before the arrival, or put `fence.proxy.async` before it",
    Cause.SCOPE: "give both the device's scope: `atomicAdd`, say, and not `atomicAdd_block`",
    Cause.SIZE: "use one size for all accesses there",
    Cause.LOST_UPDATE: "use an atomic, such as `atomicAdd` or `atomicExch`",
    Cause.UNFENCED_LOCK: "put `__threadfence()` after taking the lock, and before giving it back",
    Cause.UNFENCED_FLAG: "put `__threadfence()` after the store, before writing the flag",
    Cause.READ_ONLY: "use a plain load, with no `__ldg` and no `const __restrict__`",
    Cause.ONLY_SOURCE_READ: "wait with `cp.async.bulk.wait_group`, without `.read`",
}
_TRITON_REMEDIES = _CUDA_REMEDIES | {
    Cause.NOT_ACQUIRED: 'read the flag with an atomic that has `sem="acquire"`',
    Cause.SCOPE: 'give both atomics `scope="gpu"`',
    Cause.LOST_UPDATE: "use an atomic, such as `tl.atomic_add` or `tl.atomic_xchg`",
    Cause.UNFENCED_LOCK: 'take the lock with `sem="acquire"`, and give it back with `sem="release"`',
    Cause.UNFENCED_FLAG: 'write the flag with an atomic that has `sem="release"`',
    Cause.READ_ONLY: "use a plain `tl.load`",
}
_NUMBA_REMEDIES = _CUDA_REMEDIES | {
    Cause.NOT_ACQUIRED: "put `cuda.threadfence()` after reading the flag",
    Cause.LOST_UPDATE: "use an atomic, such as `cuda.atomic.add` or `cuda.atomic.exch`",
    Cause.UNFENCED_LOCK: "put `cuda.threadfence()` after taking the lock, and before giving it back",
}
_CUTE_FENCE = "`cute.arch.fence_acq_rel_gpu()`"
_CUTE_REMEDIES = _CUDA_REMEDIES | {
    Cause.NOT_ACQUIRED: f"read the flag with an acquire, or put {_CUTE_FENCE} after it",
    Cause.NO_PROXY_FENCE: "put `cute.arch.fence_proxy` after the store",
    Cause.IN_FLIGHT: "use the loaded value before the arrival, or put `cute.arch.fence_proxy` before it",
    Cause.SCOPE: 'give both `scope="gpu"`',
    Cause.LOST_UPDATE: "use an atomic, such as `cute.arch.atomic_add` or `cute.arch.atomic_exch`",
    Cause.UNFENCED_LOCK: f"put {_CUTE_FENCE} after taking the lock, and before giving it back",
    Cause.UNFENCED_FLAG: f"put {_CUTE_FENCE} after the store, before writing the flag",
    Cause.READ_ONLY: "use a plain load",
    Cause.ONLY_SOURCE_READ: "wait with `cute.arch.cp_async_bulk_wait_group`, without `read=True`",
}
_TILE_REMEDIES = _CUDA_REMEDIES | {
    Cause.NOT_ACQUIRED: "read the flag with `memory_order=ct.MemoryOrder.ACQUIRE`",
    Cause.SCOPE: "give both `memory_scope=ct.MemoryScope.DEVICE`",
    Cause.LOST_UPDATE: "use an atomic, such as `ct.atomic_add` or `ct.atomic_xchg`",
    Cause.UNFENCED_LOCK: "take the lock with `ct.MemoryOrder.ACQUIRE`, and give it back with `ct.MemoryOrder.RELEASE`",
    Cause.UNFENCED_FLAG: "write the flag with `memory_order=ct.MemoryOrder.RELEASE`",
}


class _Language(NamedTuple):
    """What a language calls the means of ordering the lanes of a warp, the warps of a block, and blocks.

    It has no names for fences if its atomics imply them.
    """

    remedies: dict[Cause, str]
    warp: str
    block: str
    cluster: str
    grid: str
    block_fence: str = ""
    device_fence: str = ""


_CUDA = _Language(
    _CUDA_REMEDIES,
    "`__syncwarp()`",
    "`__syncthreads()`",
    "a cluster barrier that releases and acquires, such as `cluster.sync()`,",
    "a fence and a flag",
    "`__threadfence_block()`",
    "`__threadfence()`",
)
# Only one thread performs a scalar atomic, so without the barrier it releases no other thread's stores.
_TRITON_FLAG = '`tl.debug_barrier()`, an atomic with `sem="release"` and one with `sem="acquire"`'
_TRITON = _Language(_TRITON_REMEDIES, "`tl.debug_barrier()`", "`tl.debug_barrier()`", _TRITON_FLAG, _TRITON_FLAG)
_NUMBA = _Language(
    _NUMBA_REMEDIES,
    "`cuda.syncwarp()`",
    "`cuda.syncthreads()`",
    "`cuda.threadfence()` and a flag",
    "`cuda.threadfence()` and a flag",
    "`cuda.threadfence_block()`",
    "`cuda.threadfence()`",
)
_CUTE = _Language(
    _CUTE_REMEDIES,
    "`cute.arch.sync_warp()`",
    "`cute.arch.barrier()`",
    "`cute.arch.cluster_arrive()` and `cute.arch.cluster_wait()`",
    "a fence and a flag",
    "`cute.arch.fence_acq_rel_cta()`",
    _CUTE_FENCE,
)
# cuTile has neither threads nor barriers.
_TILE_FLAG = "an atomic with `ct.MemoryOrder.RELEASE` and one with `ct.MemoryOrder.ACQUIRE`"
_TILE = _Language(_TILE_REMEDIES, _TILE_FLAG, _TILE_FLAG, _TILE_FLAG, _TILE_FLAG)


def _language_of(kernel: KernelInfo, instruction: Instruction) -> _Language:
    """Tell a kernel's language by its name. Triton keeps the user's name, but its lines are in Python files."""
    if kernel.name.startswith("kernel_cutlass_"):
        return _CUTE
    if _TILE_SIGNATURE.search(kernel.name):
        return _TILE
    if is_from_numba(kernel.name):
        return _NUMBA
    return _TRITON if instruction.source and instruction.source.file.endswith(".py") else _CUDA


class WordedConflict(NamedTuple):
    """A conflict's kind of finding and its texts, the later access's thread, the earlier access, and their place."""

    kind: str
    message: str
    remedy: str
    thread: Thread
    earlier: Instruction
    earlier_thread: Thread
    location: int


class _Occurrence(NamedTuple):
    """One occurrence of a conflict: the thread of the later access, the earlier one's record, and the place."""

    thread: Thread
    earlier: int
    location: int


class ConflictWording:
    """Words the `AccessConflict`s of one launch."""

    def __init__(self, launch: Launch, analysis: PreAnalysis, memory: CheckerMemory, wording: Wording) -> None:
        self._launch = launch
        self._analysis = analysis
        self._memory = memory
        self._wording = wording

    def describe(self, seen: AccessConflict) -> WordedConflict | None:
        """Word a conflict, unless it does not matter."""
        cause = Cause(seen.cause)
        # Compiler-generated code keeps its allocation tables there, and orders its lanes by means that we do not see.
        if self._analysis.has_tensor_memory and seen.location - Window.SHARED.address in ALLOCATOR_STATE:
            return None
        if not (first := self._first_occurrence(seen)):
            return None
        wording = self._wording
        at = self._launch.executable.instructions[seen.pc]
        earlier = wording.instruction(first.earlier)
        access = f"{wording.thread(*first.thread)} {wording.verb(at)} {wording.place(first.location)}"
        other = wording.author(first.earlier)
        language = _language_of(self._launch.kernel, at)
        remedy = language.remedies.get(cause) or self._ordering_remedy(seen, first, language)
        reason = _CAUSES.get(cause)
        if cause is Cause.UNORDERED and seen.is_read_only:  # The compiler may move such a load across any barrier.
            reason = f"{reason}, and the load goes through a cache that is not coherent"
            remedy = f"{language.remedies[Cause.READ_ONLY]}, and {remedy}"
        if cause is Cause.UNORDERED and self._has_unverified_load(at, earlier, first.earlier):
            reason = f"{reason}, and the compare-and-swap that expects the loaded value is on another address"
            remedy = "give the load and the swap one address; if they are meant to differ, make the load atomic"
        sides = first.thread, earlier, wording.thread_of(first.earlier), first.location
        if cause is Cause.EARLY_USE:
            if barrier := self._barrier_before_operation(seen, language):
                remedy = f"if this is meant to come first, put {barrier} before that operation; otherwise {remedy}"
            message = f"{access} before any wait has covered {brief(earlier)}, which {other} started"
            return WordedConflict("async-copy", message, remedy, *sides)
        message = f"{access}, which {other} {wording.verb(earlier)} with {brief(earlier)}; {reason}"
        kind = _KINDS.get(cause, "race")
        return WordedConflict(kind, message, remedy, *sides)

    def _has_unverified_load(self, later: Instruction, earlier: Instruction, record: int) -> bool:
        """Whether a load races with an atomic only because the swap that expects its value is on other bytes."""
        is_load_later = self._memory.variant(record).mode & AccessMode.STRONG
        load, write = (later, earlier) if is_load_later else (earlier, later)
        is_expected = self._launch.kernel.code.index_at.get(load.address) in self._analysis.expected_values.checked
        return is_expected and self._wording.verb(write) == "updates"

    def _first_occurrence(self, seen: AccessConflict) -> _Occurrence | None:
        """Return a conflict's oldest occurrence, apart from those in which a load's value is never used."""
        oldest = _Occurrence(Thread(seen.block, seen.warp, seen.lane), seen.earlier, seen.location)
        witnesses = []
        address = seen.witnesses
        while address:
            witnesses.append(TableEntry.at(address))
            address = witnesses[-1].link
        if not witnesses or self._analysis.is_fragment:
            return oldest
        load = self._launch.kernel.code.index_at.get(self._wording.instruction(witnesses[0].record).address)
        if load is None:
            return oldest
        racing = functools.reduce(operator.or_, (each.lanes << self._first_thread(each) for each in witnesses))
        is_load_earlier = bool(self._memory.variant(seen.earlier).mode & AccessMode.OWN_LOAD)
        # A witness has the location of only one lane, so that lane is named, even if it is another that uses its value.
        for witness in (each for each in reversed(witnesses) if self._is_used(load, racing, each)):
            earlier, later = (witness.record, witness.detail) if is_load_earlier else (witness.detail, witness.record)
            return _Occurrence(self._wording.thread_of(later), earlier, witness.location)
        if seen.is_sampled:  # Any thread's load may be among those that were not kept.
            uses = self._analysis.load_uses.of(load, self._launch.block, (1 << self._launch.threads) - 1)
            return oldest if uses.certain or any(uses.if_executed.values()) else None
        return None

    def _first_thread(self, witness: TableEntry) -> int:
        """Return the number in its block of the first thread of a witness's warp."""
        return ~witness.scope % self._launch.warps * WARP_SIZE

    def _is_used(self, load: int, threads: int, witness: TableEntry) -> bool:
        """Whether a witness's warp uses what a load gives to some threads of its block."""
        analysis = self._analysis
        uses = analysis.load_uses.of(load, self._launch.block, threads)
        first = self._first_thread(witness)
        lanes = uses.certain >> first & ALL_LANES
        for index, users in uses.if_executed.items():
            if reached := users >> first & ALL_LANES:
                is_recorded = index not in analysis.constant_loads
                executed = self._memory.executing_lanes(~witness.scope, analysis.sites[index])
                lanes |= reached & executed if is_recorded else reached
        return bool(lanes)

    def _lines(self, seen: AccessConflict) -> tuple[object, object]:
        """Return the source lines, or else the addresses, of a conflict's earlier and later instruction."""
        earlier, later = self._wording.instruction(seen.earlier), self._launch.executable.instructions[seen.pc]
        return earlier.source or earlier.address, later.source or later.address

    @functools.cached_property
    def _unordered(self) -> dict[frozenset[object], list[AccessConflict]]:
        """The conflicts that nothing orders, by their two lines. Each group becomes one finding, with one remedy."""
        found = defaultdict(list)
        for seen in self._memory.reports():
            if isinstance(seen, AccessConflict) and seen.cause == Cause.UNORDERED:
                found[frozenset(self._lines(seen))].append(seen)
        return found

    def _barrier_before_operation(self, seen: AccessConflict, language: _Language) -> str:
        """Name a barrier if an asynchronous operation has also started too soon after the access that uses it early."""
        lines = self._lines(seen)
        opposite = [each for each in self._unordered.get(frozenset(lines), ()) if self._lines(each) != lines]
        if not opposite or any(each.spans_blocks for each in opposite):
            return ""
        return language.block if any(each.spans_warps for each in opposite) else language.warp

    def _ordering_remedy(self, seen: AccessConflict, first: _Occurrence, language: _Language) -> str:
        """Name the synchronization that orders the two instructions in the most distant threads in which they raced."""
        group = self._unordered[frozenset(self._lines(seen))]
        pair = self._wording.instruction(first.earlier), self._launch.executable.instructions[seen.pc]
        other = self._wording.thread_of(first.earlier)
        spans_blocks = any(each.spans_blocks for each in group)
        if spans_blocks:
            means = language.cluster if first.location >> WINDOW_BITS == Window.SHARED else language.grid
            note = " (threads of different blocks race here too)" if other.block == first.thread.block else ""
        elif any(each.spans_warps for each in group):
            means = language.block
            note = " (threads of different warps race here too)" if other.warp == first.thread.warp else ""
        elif pair[0] is pair[1]:
            return "let only one lane store there, or let all of them store the same bits"
        else:
            means = language.warp
            note = " (a shuffle or a vote is no fence)" if self._analysis.collectives and language is _CUDA else ""
        indices = [self._launch.kernel.code.index_at.get(each.address, 0) for each in pair]
        remedy = self._with_atomics(f"put {means} between them{note}", pair, indices)
        flag = self._analysis.site_facts.flag_before(max(indices), spans_blocks) if language.device_fence else None
        return remedy if flag is None else f"{self._flag_remedy(flag, spans_blocks, language)}; otherwise {remedy}"

    def _with_atomics(self, remedy: str, pair: tuple[Instruction, Instruction], indices: list[int]) -> str:
        """Offer atomics where they can be the cure. Elsewhere they would hide the race, and leave the order open."""
        if self._analysis.site_facts.is_update(*indices) or self._analysis.site_facts.is_update(*reversed(indices)):
            return f"make the update one atomic, or {remedy}"
        if set(map(self._wording.verb, pair)) == {"reads", "updates"}:
            return f"{remedy}; only if the load may come before or after the update, make both atomic"
        return remedy

    def _flag_remedy(self, flag: int, spans_blocks: bool, language: _Language) -> str:
        """Say what a flag or a lock, which the instruction at index `flag` reads, needs in order to hand data over."""
        fence = language.device_fence if spans_blocks else language.block_fence
        is_too_narrow = spans_blocks and self._analysis.site_facts.has_block_fences
        scope = f" ({language.block_fence} reaches no other block)" if is_too_narrow else ""
        return (
            f"if the flag or lock that {brief(self._launch.kernel.code.instructions[flag])} reads is meant to order "
            f"them, put {fence} before each write of it and after that read{scope}, with {language.block} first if one "
            "thread writes it for others"
        )
