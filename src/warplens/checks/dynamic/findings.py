"""Turn the observations of a watched run into findings, with their messages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from warplens.checks.dynamic.accesses import BYTE_MASK_BITS, ORIGIN_BITS, SIZE_BITS
from warplens.checks.dynamic.heap import HeapAllocation, HeapHistory, MallocCall
from warplens.checks.dynamic.instruction import Sink
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.padding import is_padding
from warplens.checks.dynamic.races import STRONG_RACE_BITS
from warplens.checks.dynamic.state import OWNER_MASK, OWNER_SHIFT, Agent, ObservationKind, watched_warp
from warplens.checks.dynamic.visibility import StrongRace
from warplens.checks.dynamic.wording import Wording, brief
from warplens.checks.finding import Finding, located
from warplens.launch.faults import lane_list
from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.instruction import Instruction
from warplens.runtime.state import Warp
from warplens.runtime.units.tensor_memory import ALLOCATOR_STATE

_SINKS = {Sink.STORED: "stores", Sink.ADDRESS: "takes an address from", Sink.BRANCH: "branches on"}
_SINKS |= {Sink.GUARD: "accesses memory or not, depending on"}
_TENSOR_REMEDIES = {
    Agent.THREAD: "put a barrier or an mbarrier between that load and this",
    Agent.MATRICES: "follow that with `tcgen05.commit`, and wait for its mbarrier first",
    Agent.TENSOR_STORES: "follow that with `tcgen05.wait::st`, and then a barrier if it is another warp's",
}
_STRONG_RACES = {
    StrongRace.SCOPE: (
        "the scope of one does not include the other's block",
        "give both the device's scope: `atomicAdd`, say, and not `atomicAdd_block`",
    ),
    StrongRace.SIZE: ("they differ in size, so neither is atomic to the other", "use one size for all accesses there"),
    StrongRace.LOST_UPDATE: (
        "a volatile load and then a store are not one step, so an update can be lost",
        "use an atomic, such as `atomicAdd`",
    ),
}
_CONFLICTS = (
    ObservationKind.RACE,
    ObservationKind.EARLY_USE,
    ObservationKind.STRONG_RACE,
    ObservationKind.NOT_ACQUIRED,
)
_MOST_WAITERS = 4


class _Observation(NamedTuple):
    """An `Observation`, copied into Python."""

    kind: int
    pc: int
    other: int
    times: int
    block: int
    warp: int
    lane: int
    address: int
    detail: int


class Findings:
    """Builds the findings of one launch. It has a method for each kind of observation that becomes a finding."""

    def __init__(
        self, name: str, launch: Launch, instrument: CheckerInstrument, memory: CheckerMemory, heap: HeapHistory | None
    ) -> None:
        self._name = name
        self._launch = launch
        self._analysis = instrument.analysis
        self._memory = memory
        self._heap = heap
        self._wording = Wording(launch, instrument, memory, heap)
        self._instructions = launch.executable.instructions
        self._code = launch.kernel.code

    def _observations(self, kind: ObservationKind | None = None) -> list[_Observation]:
        """Return the observations of one kind, or all. Early uses come first, and then the order is by pc."""
        observations = self._memory.observations
        observations = observations[observations["kind"] != 0 if kind is None else observations["kind"] == kind]
        ordered = observations[np.lexsort((observations["pc"], observations["kind"] != ObservationKind.EARLY_USE))]
        return [_Observation(*seen) for seen in ordered.tolist()]

    def merged_with(self, static: list[Finding]) -> list[Finding]:
        """Return the static findings and the run's own.

        A static hazard whose path was taken gains the thread that took it. Observations of one kind on the same source
        lines become one finding.
        """
        found = dict[object, Finding]()
        for seen in self._observations():
            if seen.kind == ObservationKind.HAZARD:
                address = self._instructions[seen.pc].address
                static = [
                    self._with_path_taken(f, seen) if f.address == address and f.kind != "lost-carry" else f
                    for f in static
                ]
            if finding := self._describe(seen):
                is_conflict = seen.kind in _CONFLICTS
                addresses = (finding.address, *finding.related) if is_conflict else (finding.address,)
                key = (is_conflict or finding.kind, frozenset(map(self._line, addresses)))
                found[key] = replace(found[key], count=found[key].count + finding.count) if key in found else finding
        return [*static, *self._overruns(), *found.values()]

    def leaks(self) -> Iterator[Finding]:
        """Yield a finding for each `malloc` call that leaked.

        A launch with child grids has none: they may hold any pointer.
        """
        by_call: dict[int, list[tuple[MallocCall, HeapAllocation]]] = defaultdict(list)
        for each in self._heap.leaks() if self._heap and not self._launch.has_children else ():
            assert each.call
            by_call[each.call.pc].append((each.call, each))
        for pc, [(call, first), *others] in by_call.items():
            seen = _Observation(0, pc, 0, 1 + len(others), call.block, call.warp, call.lane, 0, 0)
            message = f"{self._who(seen)} allocates {first.size:,} bytes, and no pointer to them outlasts the launch"
            yield self._finding(seen, "leak", message, "`free` them, or keep the pointer in global memory")

    def passed_on(self) -> dict[int, Finding]:
        """For each window, return a finding for a store of undefined values that are tracked beyond the launch."""
        observations = self._observations(ObservationKind.UNDEFINED_PASSED_ON)
        return {seen.other: self._undefined(seen._replace(other=Sink.STORED)) for seen in observations}

    def describe_spinning(self, run: Run) -> str:
        """Return the end of a deadlock's message, which says what each runnable warp keeps reading."""
        waiters: dict[str, list[str]] = {}
        for block in (block for worker in run.workers for block in worker.running_blocks()):
            for number in (number for number in range(self._launch.warps) if block.runnable >> number & 1):
                watched = watched_warp(Warp.at(block.warps[number]))
                if watched.last_address:
                    wait = (
                        f"{self._wording.place(watched.last_address)} with {brief(self._instructions[watched.last_pc])}"
                    )
                    waiters.setdefault(wait, []).append(f"warp {number} of block {block.index}")
        text = ""
        for wait, (first, *others) in list(waiters.items())[:_MOST_WAITERS]:
            who = f"{first} and {len(others)} more" if others else first
            text += f"; {who} last read {wait}"
        return text

    def _describe(self, seen: _Observation) -> Finding | None:
        """Return the finding for an observation, or None if it is harmless or only adds detail to another."""
        describers: dict[int, Callable[[_Observation], Finding | None]] = {
            ObservationKind.RACE: self._race,
            ObservationKind.STRONG_RACE: self._strong_race,
            ObservationKind.NOT_ACQUIRED: self._not_acquired,
            ObservationKind.NO_PROXY_FENCE: self._no_proxy_fence,
            ObservationKind.EARLY_USE: self._early_use,
            ObservationKind.EARLY_REGISTER: self._early_register,
            ObservationKind.TENSOR_CONFLICT: self._tensor_conflict,
            ObservationKind.TENSOR_UNALLOCATED: self._tensor_unallocated,
            ObservationKind.TENSOR_UNDEFINED: self._tensor_undefined,
            ObservationKind.UNDEFINED_STORE: self._undefined_store,
            ObservationKind.UNDEFINED: self._undefined,
            ObservationKind.NOT_A_MEMBER: self._not_a_member,
            ObservationKind.PARTIAL_BARRIER: self._partial_barrier,
            ObservationKind.BELOW_SHARED: self._below_shared,
            ObservationKind.IN_SLACK: self._in_slack,
            ObservationKind.OUTSIDE_ALLOCATION: self._outside_allocation,
        }
        return describers[seen.kind](seen) if seen.kind in describers else None

    def _line(self, address: int) -> object:
        """Return an instruction's source line, or else its address, as a key for merging findings."""
        return self._code.instructions[self._code.index_at.get(address, 0)].source or address

    def _who(self, seen: _Observation) -> str:
        return self._wording.thread(seen.block, seen.warp, seen.lane)

    def _located(self, finding: Finding, seen: _Observation) -> Finding:
        thread = self._launch.thread_coordinates(seen.warp, seen.lane)
        return located(finding, self._launch, self._launch.block_coordinates(seen.block), thread, seen.times)

    def _finding(self, seen: _Observation, kind: str, message: str, remedy: str, *related: Instruction) -> Finding:
        at = self._instructions[seen.pc]
        others = tuple(i.address for i in related if i.address in self._code.index_at)
        finding = Finding(kind, self._name, at.address, message, remedy, at.source, others, frames=at.frames)
        return self._located(finding, seen)

    def _with_path_taken(self, finding: Finding, seen: _Observation) -> Finding:
        """Add to a static finding the thread that took its path."""
        return self._located(replace(finding, message=f"{finding.message}; {self._who(seen)} took this path"), seen)

    def _access(self, seen: _Observation) -> str:
        """Describe who made the observed access, and where to."""
        return (
            f"{self._who(seen)} {self._wording.verb(self._instructions[seen.pc])} {self._wording.place(seen.address)}"
        )

    def _conflict(self, seen: _Observation, kind: str, cause: str, remedy: str) -> Finding | None:
        """Build the finding for a pair of conflicting accesses.

        The observation's detail is the record of the earlier one.
        """
        if self._analysis.has_tensor_memory and seen.address - Window.SHARED.address in ALLOCATOR_STATE:
            # Compiler-generated code keeps its allocation tables there, and orders its lanes by means that we do not
            # see.
            return None
        earlier = self._wording.instruction(seen.detail)
        other_thread = f"{self._wording.thread(*self._wording.thread_of(seen.detail))} {self._wording.verb(earlier)}"
        message = f"{self._access(seen)}, which {other_thread} with {brief(earlier)}; {cause}"
        return self._finding(seen, kind, message, remedy, earlier)

    def _race(self, seen: _Observation) -> Finding | None:
        block, warp, _ = self._wording.thread_of(seen.detail)
        sync = "a fence and a flag" if block != seen.block else "`__syncthreads()`"
        remedy = f"put {sync} between them, or make both atomic"
        if (block, warp) == (seen.block, seen.warp):
            remedy = "put `__syncwarp()` between them, or make both atomic"
            remedy += "; a shuffle or a vote is no fence" if self._analysis.collectives else ""
        return self._conflict(seen, "race", "nothing orders the two", remedy)

    def _strong_race(self, seen: _Observation) -> Finding | None:
        return self._conflict(seen, "race", *_STRONG_RACES[StrongRace(seen.other % (1 << STRONG_RACE_BITS))])

    def _not_acquired(self, seen: _Observation) -> Finding | None:
        cause = "that is released by a flag, but the flag is read with no acquire, so this may get an old value"
        return self._conflict(seen, "race", cause, "read the flag with an acquire, or put `__threadfence()` after it")

    def _no_proxy_fence(self, seen: _Observation) -> Finding | None:
        cause = "no proxy fence lies between them, so this may get the old value"
        return self._conflict(seen, "proxy-fence", cause, "put `fence.proxy.async` after the store")

    def _early_use(self, seen: _Observation) -> Finding:
        earlier = self._wording.instruction(seen.detail)
        other_thread = self._wording.thread(*self._wording.thread_of(seen.detail))
        message = f"{self._access(seen)} before any wait has covered {brief(earlier)}, which {other_thread} started"
        return self._finding(seen, "async-copy", message, "wait for that operation's group or mbarrier first", earlier)

    def _early_register(self, seen: _Observation) -> Finding:
        earlier = self._instructions[seen.other]
        message = f"{self._who(seen)} uses R{seen.detail} before any wait has covered {brief(earlier)}"
        return self._finding(seen, "async-copy", message, "wait for that instruction's group first", earlier)

    def _tensor_conflict(self, seen: _Observation) -> Finding:
        earlier = self._wording.instruction(seen.detail)
        agent = Agent((seen.detail >> OWNER_SHIFT & OWNER_MASK) // self._memory.checker.warps)
        use = f"{self._who(seen)} uses column {seen.address} of tensor memory"
        message = f"{use} before any wait has covered {brief(earlier)}"
        return self._finding(seen, "tensor-memory", message, _TENSOR_REMEDIES[agent], earlier)

    def _tensor_unallocated(self, seen: _Observation) -> Finding:
        message = f"{self._who(seen)} uses column {seen.address} of tensor memory, which is not allocated"
        return self._finding(seen, "tensor-memory", message, "stay within the columns that `tcgen05.alloc` gave")

    def _tensor_undefined(self, seen: _Observation) -> Finding:
        use = f"{self._who(seen)} adds a product to column {seen.address} of tensor memory"
        remedy = "give the first product a false predicate, or clear the columns"
        return self._finding(seen, "uninitialized", f"{use}, which was never written", remedy)

    def _undefined_store(self, seen: _Observation) -> Finding | None:
        """Describe a store of undefined bytes, unless they are only padding."""
        offset, origin = divmod(seen.detail, 1 << ORIGIN_BITS)
        rest, size = divmod(seen.other, 1 << SIZE_BITS)
        window, mask = divmod(rest, 1 << BYTE_MASK_BITS)
        undefined = [byte for byte in range(size) if mask >> byte & 1]
        # A value that came from a shuffle is never padding.
        is_from_lane = origin and not seen.address >> WINDOW_BITS
        if not is_from_lane and is_padding(self._launch, window << WINDOW_BITS | offset, size, undefined):
            return None
        return self._undefined(seen._replace(other=Sink.STORED, detail=origin - 1))

    def _undefined(self, seen: _Observation) -> Finding:
        """Describe a use of an undefined value, which came from a register, from memory or from an absent lane.

        The observation's detail is the pc that read the value, or negative for a register. Its address is the source
        address or lane.
        """
        origin = self._instructions[seen.detail]
        use = f"{self._who(seen)} {_SINKS[Sink(seen.other)]} a value"
        if seen.detail < 0:
            message = f"{use} from a register that nothing wrote"
            return self._finding(seen, "uninitialized", message, "set the variable on every path")
        if seen.address >> WINDOW_BITS:
            message = f"{use} that was never written: {brief(origin)} read it from {self._wording.place(seen.address)}"
            return self._finding(seen, "uninitialized", message, "write that memory before it is read", origin)
        first = next((each for each in self._observations(ObservationKind.ABSENT_LANE) if each.pc == seen.detail), None)
        lanes = f"{_describe_mask(first.detail, first.address)}, but " if first else ""
        message = f"{lanes}this reads lane {seen.address}, and {use} from there"
        remedy = "read only lanes that are in the mask and run the shuffle"
        return self._finding(seen._replace(pc=seen.detail), "sync-mask", message, remedy, self._instructions[seen.pc])

    def _not_a_member(self, seen: _Observation) -> Finding:
        missing = f"{self._who(seen)} is lane {seen.lane}, which is missing from its own member mask"
        message = f"{_describe_mask(seen.detail, seen.address)}; {missing}"
        remedy = "every lane that runs a collective must be in the mask that it gives"
        return self._finding(seen, "sync-mask", message, remedy)

    def _partial_barrier(self, seen: _Observation) -> Finding | None:
        if self._wording.index(seen.other) not in self._analysis.exits_after([self._wording.index(seen.pc)]):
            return None
        message = f"only part of the block reaches this barrier; {self._who(seen)} goes round it"
        remedy = "call `__syncthreads()` only under conditions that are the same for the whole block"
        return self._finding(seen, "barrier", message, remedy, self._instructions[seen.other])

    def _sized_access(self, seen: _Observation) -> str:
        return f"{self._who(seen)} {self._wording.verb(self._instructions[seen.pc])} {seen.detail} bytes at"

    def _below_shared(self, seen: _Observation) -> Finding:
        message = f"{self._sized_access(seen)} {self._wording.place(seen.address)}"
        return self._finding(seen, "out-of-bounds", message, "")

    def _in_slack(self, seen: _Observation) -> Finding:
        found = self._launch.space.nearest(seen.address)
        assert found
        message = f"{self._sized_access(seen)} {self._wording.place(seen.address)}, which has {found[0].size:,} bytes"
        return self._finding(seen, "out-of-bounds", message, "")

    def _outside_allocation(self, seen: _Observation) -> Finding:
        message = f"{self._sized_access(seen)} {self._wording.place(Window.HEAP.address + seen.address)}"
        if not seen.other:
            return self._finding(seen, "out-of-bounds", message, "stay within the size that `malloc` was given")
        allocation = self._heap.nearest(seen.address) if self._heap else None
        freed_at = allocation.freed_at if allocation else None
        message += ", which is freed" + (f" at {self._wording.call(freed_at)}" if freed_at is not None else "")
        return self._finding(seen, "out-of-bounds", message, "call `free` only after every thread's last use")

    def _overruns(self) -> Iterator[Finding]:
        """Yield the overruns from one shared variable into another: the first on each source line."""
        layout = self._memory.shared_layout()
        found: dict[object, Finding] = {}
        for extent, is_high in layout.overruns():
            seen = _Observation(*self._memory.extremes[extent.number + is_high].item())._replace(times=1)
            offset = seen.address - Window.SHARED.address
            intended = " or ".join(sorted(each.name for each in extent.intended))
            own = layout.placed.get(min(extent.intended)) if len(extent.intended) == 1 else None
            if own and own.start is not None:
                place = f"offset {offset - own.start} of {intended}, which has {own.variable.size:,} bytes"
            else:
                place = f"offset {offset - self._launch.kernel.arch.shared_base} of shared memory, outside {intended}"
            if neighbour := layout.holder(offset, excluding=extent.intended):
                place += f"; that is in {neighbour.variable.name}"
            message = f"{self._sized_access(seen)} {place}"
            finding = self._finding(seen, "out-of-bounds", message, "stay within the array")
            found.setdefault(self._line(finding.address), finding)
        return iter(found.values())


def _describe_mask(mask: int, arrived: int) -> str:
    """Compare a member mask with the lanes that arrived."""
    return f"the mask {mask:#010x} expects {lane_list(mask)}, and {lane_list(arrived)} came"
