"""Decide which conflicts between accesses matter, and word their causes and remedies in the user's language."""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.preanalysis import PreAnalysis
from warplens.checks.dynamic.reports import AccessConflict
from warplens.checks.dynamic.state import LANE_MASK, Cause
from warplens.checks.dynamic.table import TableEntry
from warplens.checks.dynamic.wording import Thread, Wording, brief
from warplens.launch.launch import Launch
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.runtime.units.tensor_memory import ALLOCATOR_STATE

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
    Cause.READ_ONLY: "this reads through a cache that is not coherent with the launch's own writes",
}
_KINDS = {Cause.NO_PROXY_FENCE: "proxy-fence", Cause.IN_FLIGHT: "async-copy"}
_CUDA_REMEDIES = {
    Cause.EARLY_USE: "wait for that operation's group or mbarrier first",
    Cause.NOT_ACQUIRED: "read the flag with an acquire, or put `__threadfence()` after it",
    Cause.NO_PROXY_FENCE: "put `fence.proxy.async` after the store",
    Cause.IN_FLIGHT: "use the loaded value before the arrival, or put `fence.proxy.async` before it",
    Cause.SCOPE: "give both the device's scope: `atomicAdd`, say, and not `atomicAdd_block`",
    Cause.SIZE: "use one size for all accesses there",
    Cause.LOST_UPDATE: "use an atomic, such as `atomicAdd` or `atomicExch`",
    Cause.UNFENCED_LOCK: "put `__threadfence()` after taking the lock, and before giving it back",
    Cause.READ_ONLY: "use a plain load, with no `__ldg` and no `const __restrict__`",
}
_TRITON_REMEDIES = _CUDA_REMEDIES | {
    Cause.NOT_ACQUIRED: 'read the flag with an atomic that has `sem="acquire"`',
    Cause.SCOPE: 'give both atomics `scope="gpu"`',
    Cause.LOST_UPDATE: "use an atomic, such as `tl.atomic_add` or `tl.atomic_xchg`",
    Cause.UNFENCED_LOCK: 'take the lock with `sem="acquire"`, and give it back with `sem="release"`',
    Cause.READ_ONLY: "use a plain `tl.load`",
}


class _Language(NamedTuple):
    """What a language calls the means of ordering the lanes of a warp, the warps of a block, and blocks."""

    remedies: dict[Cause, str]
    warp: str
    block: str
    cluster: str
    grid: str


_CUDA = _Language(
    _CUDA_REMEDIES,
    "`__syncwarp()`",
    "`__syncthreads()`",
    "a cluster barrier that releases and acquires, such as `cluster.sync()`,",
    "a fence and a flag",
)
_TRITON_FLAG = 'an atomic with `sem="release"` and one with `sem="acquire"`'
_TRITON = _Language(_TRITON_REMEDIES, "`tl.debug_barrier()`", "`tl.debug_barrier()`", _TRITON_FLAG, _TRITON_FLAG)
_NUMBA = _Language(
    _CUDA_REMEDIES | {Cause.NOT_ACQUIRED: "put `cuda.threadfence()` after reading the flag"},
    "`cuda.syncwarp()`",
    "`cuda.syncthreads()`",
    "`cuda.threadfence()` and a flag",
    "`cuda.threadfence()` and a flag",
)


def _language_of(kernel: KernelInfo, instruction: Instruction) -> _Language:
    """Tell a kernel's language. Numba gives its kernels C++ names, and Triton's lines are in Python files."""
    if "cudapy" in kernel.name or "B2v" in kernel.name and "cw51cX" in kernel.name:
        return _NUMBA
    return _TRITON if instruction.source and instruction.source.file.endswith(".py") else _CUDA


class WordedConflict(NamedTuple):
    """A conflict's kind of finding and its texts, with the thread of the later access and the earlier instruction."""

    kind: str
    message: str
    remedy: str
    thread: Thread
    earlier: Instruction


class _Users(NamedTuple):
    """The sites that a load's value reaches: the shuffles and votes, and the rest."""

    exchanges: list[int]
    others: list[int]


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
        if not (first := next(self._occurrences(seen), None)):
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
        if cause is Cause.EARLY_USE:
            message = f"{access} before any wait has covered {brief(earlier)}, which {other} started"
            return WordedConflict("async-copy", message, remedy, first.thread, earlier)
        message = f"{access}, which {other} {wording.verb(earlier)} with {brief(earlier)}; {reason}"
        kind = _KINDS.get(cause, "race")
        return WordedConflict(kind, message, remedy, first.thread, earlier)

    def _occurrences(self, seen: AccessConflict) -> Iterator[_Occurrence]:
        """Yield a conflict's occurrences, oldest first, without those in which a thread drops its load's value."""
        witnesses = []
        address = seen.witnesses
        while address:
            witnesses.append(TableEntry.at(address))
            address = witnesses[-1].link
        users = self._using_sites(witnesses[0].record) if witnesses else None
        if users is None:
            yield _Occurrence(Thread(seen.block, seen.warp, seen.lane), seen.earlier, seen.location)
            return
        is_load_earlier = bool(self._memory.variant(seen.earlier).mode & AccessMode.OWN_LOAD)
        for witness in reversed(witnesses):
            if lanes := witness.lanes & self._using_lanes(~witness.scope, users):
                load = witness.record
                if not lanes >> (load & LANE_MASK) & 1:
                    load = load & ~LANE_MASK | (lanes & -lanes).bit_length() - 1
                earlier, later = (load, witness.detail) if is_load_earlier else (witness.detail, load)
                yield _Occurrence(self._wording.thread_of(later), earlier, witness.location)

    def _using_lanes(self, warp: int, users: _Users) -> int:
        """Return a warp's lanes that use a load's value, or hand it to the other lanes while any of them uses it."""
        lanes = self._memory.executing_lanes(warp, users.others)
        return lanes | self._memory.executing_lanes(warp, users.exchanges) if lanes else 0

    def _using_sites(self, load: int) -> _Users | None:
        """Return the sites that use a recorded load's value, or None if it counts as used in every thread."""
        analysis = self._analysis
        index = self._launch.kernel.code.index_at.get(self._wording.instruction(load).address)
        users = None if index is None or analysis.is_fragment else analysis.value_flow.users(index)
        if users is None or not users <= analysis.sites.keys() - analysis.constant_loads:
            return None
        exchanges = set(filter(analysis.value_flow.is_exchange, users))
        return _Users(
            [analysis.sites[each] for each in exchanges], [analysis.sites[each] for each in users - exchanges]
        )

    def _ordering_remedy(self, seen: AccessConflict, first: _Occurrence, language: _Language) -> str:
        """Name the synchronization that orders the two instructions in the most distant threads in which they raced."""
        in_shared = first.location >> WINDOW_BITS == Window.SHARED
        if seen.spans_blocks:
            return f"put {language.cluster if in_shared else language.grid} between them, or make both atomic"
        if seen.spans_warps:
            return f"put {language.block} between them, or make both atomic"
        if self._wording.instruction(first.earlier) is self._launch.executable.instructions[seen.pc]:
            return "let only one lane store there, or let all of them store the same bits"
        warning = "; a shuffle or a vote is no fence" if self._analysis.collectives and language is _CUDA else ""
        return f"put {language.warp} between them, or make both atomic{warning}"
