"""Turn the observations of a watched run into findings, with their messages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from warplens.checks.dynamic.accesses import BYTE_MASK_BITS, ORIGIN_BITS, SIZE_BITS
from warplens.checks.dynamic.heap import Allocation, Call, HeapHistory
from warplens.checks.dynamic.instruction import Sink
from warplens.checks.dynamic.instrument import Watching
from warplens.checks.dynamic.layout import WatchMemory
from warplens.checks.dynamic.padding import is_padding
from warplens.checks.dynamic.races import CLASH_BITS
from warplens.checks.dynamic.state import MEMBER_MASK, MEMBER_SHIFT, Agent, What, watched_warp
from warplens.checks.dynamic.visibility import Clash
from warplens.checks.dynamic.wording import Wording, brief
from warplens.checks.finding import Finding, located
from warplens.launch.faults import lane_list
from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.instruction import Instruction
from warplens.runtime.state import Warp
from warplens.runtime.units.tensor_memory import BOOKS

_SINKS = {Sink.STORED: "stores", Sink.ADDRESS: "takes an address from", Sink.BRANCH: "branches on"}
_SINKS |= {Sink.GUARD: "accesses memory or not, depending on"}
_TENSOR_REMEDIES = {
    Agent.THREAD: "put a barrier or an mbarrier between that load and this",
    Agent.MATRICES: "follow that with `tcgen05.commit`, and wait for its mbarrier first",
    Agent.TENSOR_STORES: "follow that with `tcgen05.wait::st`, and then a barrier if it is another warp's",
}
_CLASHES = {
    Clash.SCOPE: (
        "the scope of one does not include the other's block",
        "give both the device's scope: `atomicAdd`, say, and not `atomicAdd_block`",
    ),
    Clash.SIZE: ("they differ in size, so neither is atomic to the other", "use one size for all accesses there"),
    Clash.LOST_UPDATE: (
        "a volatile load and then a store are not one step, so an update can be lost",
        "use an atomic, such as `atomicAdd`",
    ),
}
_CONFLICTS = (What.RACE, What.EARLY_USE, What.CLASH, What.NOT_ACQUIRED)
_MOST_WAITERS = 4


class _Event(NamedTuple):
    """An `Observation`."""

    what: int
    pc: int
    other: int
    times: int
    block: int
    warp: int
    lane: int
    address: int
    detail: int


class Findings:
    def __init__(
        self, name: str, launch: Launch, instrument: Watching, memory: WatchMemory, heap: HeapHistory | None
    ) -> None:
        self._name = name
        self._launch = launch
        self._survey = instrument.survey
        self._memory = memory
        self._heap = heap
        self._words = Wording(launch, instrument, memory, heap)
        self._instructions = launch.executable.instructions
        self._code = launch.kernel.code

    def _events(self, what: What | None = None) -> list[_Event]:
        events = self._memory.events
        events = events[events["what"] != 0 if what is None else events["what"] == what]
        ordered = events[np.lexsort((events["pc"], events["what"] != What.EARLY_USE))]
        return [_Event(*event) for event in ordered.tolist()]

    def merged_with(self, static: list[Finding]) -> list[Finding]:
        """A static hazard that the run met gets its thread. What happens on the same source lines is one finding."""
        found = dict[object, Finding]()
        for event in self._events():
            if event.what == What.HAZARD:
                address = self._instructions[event.pc].address
                static = [self._met(f, event) if f.address == address and f.kind != "lost-carry" else f for f in static]
            if finding := self._describe(event):
                is_conflict = event.what in _CONFLICTS
                addresses = (finding.address, *finding.related) if is_conflict else (finding.address,)
                key = (is_conflict or finding.kind, frozenset(map(self._line, addresses)))
                found[key] = replace(found[key], count=found[key].count + finding.count) if key in found else finding
        return [*static, *self._overruns(), *found.values()]

    def leaks(self) -> Iterator[Finding]:
        """A grid that this one has launched may have been given any pointer."""
        by_call: dict[int, list[tuple[Call, Allocation]]] = defaultdict(list)
        for each in self._heap.leaks() if self._heap and not self._launch.has_children else ():
            assert each.call
            by_call[each.call.pc].append((each.call, each))
        for pc, [(call, first), *others] in by_call.items():
            event = _Event(0, pc, 0, 1 + len(others), call.block, call.warp, call.lane, 0, 0)
            message = f"{self._who(event)} allocates {first.size:,} bytes, and no pointer to them outlasts the launch"
            yield self._finding(event, "leak", message, "`free` them, or keep the pointer in global memory")

    def passed_on(self) -> dict[int, Finding]:
        """By window, a store of undefined values that are followed from there."""
        events = self._events(What.UNDEFINED_PASSED_ON)
        return {event.other: self._undefined(event._replace(other=Sink.STORED)) for event in events}

    def spinners(self, run: Run) -> str:
        """What each warp that can still run keeps reading."""
        waiters: dict[str, list[str]] = {}
        for block in (block for worker in run.workers for block in worker.running_blocks()):
            for number in (number for number in range(self._launch.warps) if block.runnable >> number & 1):
                watched = watched_warp(Warp.at(block.warps[number]))
                if watched.last_address:
                    wait = (
                        f"{self._words.place(watched.last_address)} with {brief(self._instructions[watched.last_pc])}"
                    )
                    waiters.setdefault(wait, []).append(f"warp {number} of block {block.index}")
        story = ""
        for wait, (first, *others) in list(waiters.items())[:_MOST_WAITERS]:
            who = f"{first} and {len(others)} more" if others else first
            story += f"; {who} last read {wait}"
        return story

    def _describe(self, event: _Event) -> Finding | None:
        describers: dict[int, Callable[[_Event], Finding | None]] = {
            What.RACE: self._race,
            What.CLASH: self._clash,
            What.NOT_ACQUIRED: self._not_acquired,
            What.NO_PROXY_FENCE: self._no_proxy_fence,
            What.EARLY_USE: self._early_use,
            What.EARLY_REGISTER: self._early_register,
            What.TENSOR_CONFLICT: self._tensor_conflict,
            What.TENSOR_UNALLOCATED: self._tensor_unallocated,
            What.TENSOR_UNDEFINED: self._tensor_undefined,
            What.UNDEFINED_STORE: self._undefined_store,
            What.UNDEFINED: self._undefined,
            What.NOT_A_MEMBER: self._not_a_member,
            What.PARTIAL_BARRIER: self._partial_barrier,
            What.BELOW_SHARED: self._below_shared,
            What.IN_SLACK: self._in_slack,
            What.OUTSIDE_ALLOCATION: self._outside_allocation,
        }
        return describers[event.what](event) if event.what in describers else None

    def _line(self, address: int) -> object:
        return self._code.instructions[self._code.index_at.get(address, 0)].source or address

    def _who(self, event: _Event) -> str:
        return self._words.thread(event.block, event.warp, event.lane)

    def _located(self, finding: Finding, event: _Event) -> Finding:
        thread = self._launch.thread_coordinates(event.warp, event.lane)
        return located(finding, self._launch, self._launch.block_coordinates(event.block), thread, event.times)

    def _finding(self, event: _Event, kind: str, message: str, remedy: str, *related: Instruction) -> Finding:
        at = self._instructions[event.pc]
        others = tuple(i.address for i in related if i.address in self._code.index_at)
        finding = Finding(kind, self._name, at.address, message, remedy, at.source, others, frames=at.frames)
        return self._located(finding, event)

    def _met(self, finding: Finding, event: _Event) -> Finding:
        return self._located(replace(finding, message=f"{finding.message}; {self._who(event)} took this path"), event)

    def _access(self, event: _Event) -> str:
        return f"{self._who(event)} {self._words.verb(self._instructions[event.pc])} {self._words.place(event.address)}"

    def _conflict(self, event: _Event, kind: str, cause: str, remedy: str) -> Finding | None:
        """The event's detail is the stamp of the earlier access."""
        if self._survey.has_tensor_memory and event.address - Window.SHARED.address in BOOKS:
            return None  # The compiler's own code keeps its lanes in order there, by means that we do not see.
        earlier = self._words.instruction(event.detail)
        them = f"{self._words.thread(*self._words.maker(event.detail))} {self._words.verb(earlier)}"
        message = f"{self._access(event)}, which {them} with {brief(earlier)}; {cause}"
        return self._finding(event, kind, message, remedy, earlier)

    def _race(self, event: _Event) -> Finding | None:
        block, warp, _ = self._words.maker(event.detail)
        sync = "a fence and a flag" if block != event.block else "`__syncthreads()`"
        remedy = f"put {sync} between them, or make both atomic"
        if (block, warp) == (event.block, event.warp):
            remedy = "put `__syncwarp()` between them, or make both atomic"
            remedy += "; a shuffle or a vote is no fence" if self._survey.meetings else ""
        return self._conflict(event, "race", "nothing orders the two", remedy)

    def _clash(self, event: _Event) -> Finding | None:
        return self._conflict(event, "race", *_CLASHES[Clash(event.other % (1 << CLASH_BITS))])

    def _not_acquired(self, event: _Event) -> Finding | None:
        cause = "that is released by a flag, but the flag is read with no acquire, so this may get an old value"
        return self._conflict(event, "race", cause, "read the flag with an acquire, or put `__threadfence()` after it")

    def _no_proxy_fence(self, event: _Event) -> Finding | None:
        cause = "no proxy fence lies between them, so this may get the old value"
        return self._conflict(event, "proxy-fence", cause, "put `fence.proxy.async` after the store")

    def _early_use(self, event: _Event) -> Finding:
        earlier = self._words.instruction(event.detail)
        them = self._words.thread(*self._words.maker(event.detail))
        message = f"{self._access(event)} before any wait has covered {brief(earlier)}, which {them} started"
        return self._finding(event, "async-copy", message, "wait for that operation's group or mbarrier first", earlier)

    def _early_register(self, event: _Event) -> Finding:
        earlier = self._instructions[event.other]
        message = f"{self._who(event)} uses R{event.detail} before any wait has covered {brief(earlier)}"
        return self._finding(event, "async-copy", message, "wait for that instruction's group first", earlier)

    def _tensor_conflict(self, event: _Event) -> Finding:
        earlier = self._words.instruction(event.detail)
        agent = Agent((event.detail >> MEMBER_SHIFT & MEMBER_MASK) // self._memory.watch.warps)
        use = f"{self._who(event)} uses column {event.address} of tensor memory"
        message = f"{use} before any wait has covered {brief(earlier)}"
        return self._finding(event, "tensor-memory", message, _TENSOR_REMEDIES[agent], earlier)

    def _tensor_unallocated(self, event: _Event) -> Finding:
        message = f"{self._who(event)} uses column {event.address} of tensor memory, which is not allocated"
        return self._finding(event, "tensor-memory", message, "stay within the columns that `tcgen05.alloc` gave")

    def _tensor_undefined(self, event: _Event) -> Finding:
        use = f"{self._who(event)} adds a product to column {event.address} of tensor memory"
        remedy = "give the first product a false predicate, or clear the columns"
        return self._finding(event, "uninitialized", f"{use}, which was never written", remedy)

    def _undefined_store(self, event: _Event) -> Finding | None:
        offset, origin = divmod(event.detail, 1 << ORIGIN_BITS)
        rest, size = divmod(event.other, 1 << SIZE_BITS)
        window, mask = divmod(rest, 1 << BYTE_MASK_BITS)
        undefined = [byte for byte in range(size) if mask >> byte & 1]
        is_from_lane = origin and not event.address >> WINDOW_BITS  # What a shuffle took is never padding.
        if not is_from_lane and is_padding(self._launch, window << WINDOW_BITS | offset, size, undefined):
            return None
        return self._undefined(event._replace(other=Sink.STORED, detail=origin - 1))

    def _undefined(self, event: _Event) -> Finding:
        """The event's detail is the instruction that brought the value in, and its address where from."""
        origin = self._instructions[event.detail]
        use = f"{self._who(event)} {_SINKS[Sink(event.other)]} a value"
        if event.detail < 0:
            message = f"{use} from a register that nothing wrote"
            return self._finding(event, "uninitialized", message, "set the variable on every path")
        if event.address >> WINDOW_BITS:
            message = f"{use} that was never written: {brief(origin)} read it from {self._words.place(event.address)}"
            return self._finding(event, "uninitialized", message, "write that memory before it is read", origin)
        first = next((each for each in self._events(What.ABSENT_LANE) if each.pc == event.detail), None)
        lanes = f"{_attendance(first.detail, first.address)}, but " if first else ""
        message = f"{lanes}this reads lane {event.address}, and {use} from there"
        remedy = "read only lanes that are in the mask and run the shuffle"
        return self._finding(
            event._replace(pc=event.detail), "sync-mask", message, remedy, self._instructions[event.pc]
        )

    def _not_a_member(self, event: _Event) -> Finding:
        missing = f"{self._who(event)} is lane {event.lane}, which is missing from its own member mask"
        message = f"{_attendance(event.detail, event.address)}; {missing}"
        remedy = "every lane that runs a collective must be in the mask that it gives"
        return self._finding(event, "sync-mask", message, remedy)

    def _partial_barrier(self, event: _Event) -> Finding | None:
        if self._words.index(event.other) not in self._survey.exits_after([self._words.index(event.pc)]):
            return None
        message = f"only part of the block reaches this barrier; {self._who(event)} goes round it"
        remedy = "call `__syncthreads()` only under conditions that are the same for the whole block"
        return self._finding(event, "barrier", message, remedy, self._instructions[event.other])

    def _sized_access(self, event: _Event) -> str:
        return f"{self._who(event)} {self._words.verb(self._instructions[event.pc])} {event.detail} bytes at"

    def _below_shared(self, event: _Event) -> Finding:
        message = f"{self._sized_access(event)} {self._words.place(event.address)}"
        return self._finding(event, "out-of-bounds", message, "")

    def _in_slack(self, event: _Event) -> Finding:
        found = self._launch.space.nearest(event.address)
        assert found
        message = f"{self._sized_access(event)} {self._words.place(event.address)}, which has {found[0].size:,} bytes"
        return self._finding(event, "out-of-bounds", message, "")

    def _outside_allocation(self, event: _Event) -> Finding:
        message = f"{self._sized_access(event)} {self._words.place(Window.HEAP.address + event.address)}"
        if not event.other:
            return self._finding(event, "out-of-bounds", message, "stay within the size that `malloc` was given")
        allocation = self._heap.nearest(event.address) if self._heap else None
        freed_at = allocation.freed_at if allocation else None
        message += ", which is freed" + (f" at {self._words.call(freed_at)}" if freed_at is not None else "")
        return self._finding(event, "out-of-bounds", message, "call `free` only after every thread's last use")

    def _overruns(self) -> Iterator[Finding]:
        """From one shared variable into another. Each source line has its first."""
        layout = self._memory.shared_layout()
        found: dict[object, Finding] = {}
        for reach, is_high in layout.strays():
            event = _Event(*self._memory.extremes[reach.number + is_high].item())._replace(times=1)
            offset = event.address - Window.SHARED.address
            meant = " or ".join(sorted(each.name for each in reach.meant))
            own = layout.placed.get(min(reach.meant)) if len(reach.meant) == 1 else None
            if own and own.start is not None:
                place = f"offset {offset - own.start} of {meant}, which has {own.variable.size:,} bytes"
            else:
                place = f"offset {offset - self._launch.kernel.arch.shared_base} of shared memory, outside {meant}"
            if neighbour := layout.holder(offset, but_for=reach.meant):
                place += f"; that is in {neighbour.variable.name}"
            message = f"{self._sized_access(event)} {place}"
            finding = self._finding(event, "out-of-bounds", message, "stay within the array")
            found.setdefault(self._line(finding.address), finding)
        return iter(found.values())


def _attendance(mask: int, came: int) -> str:
    return f"the mask {mask:#010x} expects {lane_list(mask)}, and {lane_list(came)} came"
