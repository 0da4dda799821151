"""Turn the reports of a watched run into findings, with their messages."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from warplens.checks.dynamic.conflict_findings import ConflictWording
from warplens.checks.dynamic.heap import HeapAllocation, HeapHistory, MallocCall
from warplens.checks.dynamic.instruction import Sink
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT
from warplens.checks.dynamic.padding import is_padding
from warplens.checks.dynamic.reports import (
    AbsentLane,
    AccessConflict,
    AnyReport,
    BelowShared,
    EarlyRegister,
    ExtremeAccess,
    HazardTaken,
    InSlack,
    NotAMember,
    OutlivesBlock,
    OutsideAllocation,
    PartialBarrier,
    PeerNotStarted,
    Report,
    SharedBarrier,
    SizedAccess,
    TensorConflict,
    TensorUnallocated,
    TensorUndefined,
    UndefinedPassedOn,
    UndefinedStore,
    UndefinedUse,
    UnfencedRegister,
    WrongPhase,
)
from warplens.checks.dynamic.state import OWNER_MASK, OWNER_SHIFT, Agent, Cause, watched_warp
from warplens.checks.dynamic.undefined_memory import first_origin
from warplens.checks.dynamic.wording import Thread, Wording, brief
from warplens.checks.finding import Finding, located
from warplens.launch.faults import lane_list
from warplens.launch.launch import Launch
from warplens.launch.observers import Occurrence
from warplens.launch.run import Run
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.instruction import Instruction
from warplens.program.module import Code
from warplens.runtime.state import Warp

_SINKS = {Sink.STORED: "stores", Sink.ADDRESS: "takes an address from", Sink.BRANCH: "branches on"}
_SINKS |= {Sink.GUARD: "accesses memory or not, depending on"}
_TOO_EARLY = "nothing keeps this from coming before that, in the wrong phase"
_ABSENT_LANE_REMEDY = "read only lanes that are in the mask and run the shuffle"
_TENSOR_REMEDIES = {
    Agent.THREAD: "put a barrier or an mbarrier between that load and this",
    Agent.MATRICES: "follow that with `tcgen05.commit`, and wait for its mbarrier first",
    Agent.TENSOR_STORES: "follow that with `tcgen05.wait::st`, and then a barrier if it is another warp's",
}
_MOST_WAITERS = 4
_AFTER_ALL_STEPS = 1 << 62


class Findings:
    """Builds the findings of one launch. It has a method for each kind of report that becomes a finding."""

    def __init__(
        self, name: str, launch: Launch, instrument: CheckerInstrument, memory: CheckerMemory, heap: HeapHistory | None
    ) -> None:
        self._name = name
        self._launch = launch
        self._instrument = instrument
        self._memory = memory
        self._heap = heap
        self._wording = Wording(launch, instrument, memory, heap)

    @property
    def _instructions(self) -> tuple[Instruction, ...]:
        """The instructions that ran. A launch with nothing to report never has to decode them."""
        return self._launch.executable.instructions

    @property
    def _code(self) -> Code:
        return self._launch.kernel.code

    @functools.cached_property
    def _conflicts(self) -> ConflictWording:
        return ConflictWording(self._launch, self._instrument.analysis, self._memory, self._wording)

    def _reports(self) -> list[AnyReport]:
        """Return the reports. Early uses of asynchronous operations come first, and then the order is by pc."""

        def rank(seen: AnyReport) -> tuple[bool, int]:
            return not (isinstance(seen, AccessConflict) and seen.cause == Cause.EARLY_USE), seen.pc

        return sorted(self._memory.reports(), key=rank)

    def merged_with(self, static: list[Finding]) -> list[Finding]:
        """Return the static findings and the run's own.

        A static hazard whose path was taken gains the thread that took it. Reports of one kind on the same source
        lines become one finding.
        """
        found = dict[object, Finding]()
        for seen in self._reports():
            if isinstance(seen, HazardTaken):
                address = self._instructions[seen.pc].address
                static = [
                    self._with_path_taken(f, seen) if f.address == address and f.kind != "lost-carry" else f
                    for f in static
                ]
            if finding := self._describe(seen):
                is_pair = isinstance(seen, AccessConflict | WrongPhase | SharedBarrier)
                addresses = (finding.address, *finding.related) if is_pair else (finding.address,)
                is_race = is_pair and finding.kind != "proxy-fence"
                key = (is_race or finding.kind, frozenset(map(self._line, addresses)))
                found[key] = replace(found[key], count=found[key].count + finding.count) if key in found else finding
        return [*static, *self._overruns(), *found.values()]

    def are_reports_harmless(self) -> bool:
        """Whether no report is a finding, or could become part of one because of what other blocks do."""
        return all(
            isinstance(seen, AbsentLane) or isinstance(seen, PartialBarrier) and not self._partial_barrier(seen)
            for seen in self._memory.reports()
        )

    def place(self, address: int) -> str:
        return self._wording.place(address)

    def leaks(self) -> Iterator[Finding]:
        """Yield a finding for each `malloc` call that leaked.

        A launch with child grids has none: they may hold any pointer.
        """
        by_call: dict[int, list[tuple[MallocCall, HeapAllocation]]] = defaultdict(list)
        for each in self._heap.leaks() if self._heap and not self._launch.has_children else ():
            assert each.call
            by_call[each.call.pc].append((each.call, each))
        for (call, first), *others in by_call.values():
            message = f"{self._who(call)} allocates {first.size:,} bytes, and no pointer to them outlasts the launch"
            leak = self._finding(call, "leak", message, "`free` them, or keep the pointer in global memory")
            yield replace(leak, count=1 + len(others))

    def passed_on(self) -> dict[int, Finding]:
        """For each window, return a finding for a store of undefined values that are tracked beyond the launch."""
        stores = (seen for seen in self._reports() if isinstance(seen, UndefinedPassedOn))
        return {seen.window: self._undefined(seen, Sink.STORED) for seen in stores}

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

    def _describe(self, seen: AnyReport) -> Finding | None:
        """Return the finding for a report, or None if it is harmless or only adds detail to another."""
        match seen:
            case AccessConflict():
                return self._conflict(seen)
            case PeerNotStarted():
                return self._peer_not_started(seen)
            case OutlivesBlock():
                return self._outlives_block(seen)
            case WrongPhase():
                return self._wrong_phase(seen)
            case SharedBarrier():
                return self._shared_barrier(seen)
            case EarlyRegister():
                return self._early_register(seen)
            case UnfencedRegister():
                return self._unfenced_register(seen)
            case TensorConflict():
                return self._tensor_conflict(seen)
            case TensorUnallocated():
                return self._tensor_unallocated(seen)
            case TensorUndefined():
                return self._tensor_undefined(seen)
            case UndefinedStore():
                return self._undefined_store(seen)
            case UndefinedUse():
                return self._undefined(seen, Sink(seen.sink))
            case NotAMember():
                return self._not_a_member(seen)
            case PartialBarrier():
                return self._partial_barrier(seen)
            case BelowShared():
                return self._below_shared(seen)
            case InSlack():
                return None if self._is_widening(seen) else self._in_slack(seen)
            case OutsideAllocation():
                return self._outside_allocation(seen)
            case HazardTaken() | AbsentLane() | UndefinedPassedOn():
                return None
            case _:
                assert_never(seen)

    def _line(self, address: int) -> object:
        """Return an instruction's source line, or else its address, as a key for merging findings."""
        return self._code.instructions[self._code.index_at.get(address, 0)].source or address

    def _who(self, seen: Report | MallocCall) -> str:
        return self._wording.thread(seen.block, seen.warp, seen.lane)

    def _located(self, finding: Finding, seen: Report | MallocCall) -> Finding:
        """Return a finding with the thread and the step that made a report. Extremes and calls have no step."""
        side = Occurrence(finding.address, seen.block, seen.warp, seen.lane, location=getattr(seen, "location", 0))
        if isinstance(seen, MallocCall | ExtremeAccess):
            side = side._replace(may_be_later=True)
        else:
            side = side._replace(step=(seen.traced_steps or _AFTER_ALL_STEPS) - 1)
        return located(replace(finding, count=seen.count if isinstance(seen, Report) else 1), self._launch, side)

    def _finding(
        self, seen: Report | MallocCall, kind: str, message: str, remedy: str, *related: Instruction
    ) -> Finding:
        return self._finding_at(self._instructions[seen.pc], seen, kind, message, remedy, *related)

    def _finding_at(
        self, at: Instruction, seen: Report | MallocCall, kind: str, message: str, remedy: str, *related: Instruction
    ) -> Finding:
        others = tuple(i.address for i in related if i.address in self._code.index_at)
        finding = Finding(kind, self._name, at.address, message, remedy, at.source, others, frames=at.frames)
        return self._located(finding, seen)

    def _with_path_taken(self, finding: Finding, seen: Report) -> Finding:
        """Add to a static finding the thread that took its path."""
        return self._located(replace(finding, message=f"{finding.message}; {self._who(seen)} took this path"), seen)

    def _conflict(self, seen: AccessConflict) -> Finding | None:
        if not (worded := self._conflicts.describe(seen)):
            return None
        finding = self._finding(seen, worded.kind, worded.message, worded.remedy, worded.earlier)
        [noticed] = finding.sides
        later = Occurrence(finding.address, *worded.thread, noticed.step, worded.location)
        # The first occurrence was passed over if its load's value is not used.
        later = later._replace(may_be_later=later != noticed)
        earlier = Occurrence(worded.earlier.address, *worded.earlier_thread, location=worded.location)
        return located(finding, self._launch, later, earlier)

    def _peer_memory(self, thread: Thread, at: Instruction, seen: PeerNotStarted | OutlivesBlock) -> str:
        """Describe an access to the shared memory of some block of the cluster."""
        owner = self._launch.block_coordinates(self._launch.block_in_cluster(seen.cluster, seen.rank))
        place = self._wording.place(seen.location)
        return f"{self._wording.thread(*thread)} {self._wording.verb(at)} {place} in block {owner}"

    def _peer_not_started(self, seen: PeerNotStarted) -> Finding:
        access = self._peer_memory(Thread(seen.block, seen.warp, seen.lane), self._instructions[seen.pc], seen)
        message = f"{access}, and nothing shows that that block has started"
        return self._finding(seen, "race", message, "put `cluster.sync()` before the first use of a peer's memory")

    def _outlives_block(self, seen: OutlivesBlock) -> Finding:
        thread = self._wording.thread_of(seen.record)
        access = self._peer_memory(thread, self._instructions[seen.pc], seen)
        if self._memory.variant(seen.record).mode >> AGENT_SHIFT & AGENT_MASK:
            message = f"{access}, and that block may exit before any wait has covered the copy"
            finding = self._finding(
                seen, "async-copy", message, "wait for the copy's group or mbarrier before the block exits"
            )
        else:
            message = f"{access}, and nothing keeps that block from having exited"
            finding = self._finding(seen, "race", message, "put `cluster.sync()` after the last use of a peer's memory")
        return located(finding, self._launch, finding.sides[0]._replace(**thread._asdict()))

    def _wrong_phase(self, seen: WrongPhase) -> Finding:
        wording = self._wording
        at, arrival = wording.instruction(seen.use), wording.instruction(seen.arrival)
        use = f"{wording.author(seen.use)} uses the mbarrier at {wording.place(seen.location)}"
        end = f"{wording.author(seen.arrival)} ends with {brief(arrival)}"
        if seen.is_late:
            message = f"{use} in a phase that {end}; nothing keeps this from coming after that, and missing its phase"
            remedy = "let the mbarrier advance only once a thread that waits for it has passed"
        else:
            message = f"{use} after a phase that {end}; {_TOO_EARLY}"
            remedy = "wait for each of the mbarrier's phases in turn, or for a thread that has done so"
        finding = self._finding_at(at, seen, "race", message, remedy, arrival)
        return located(finding, self._launch, finding.sides[0]._replace(**wording.thread_of(seen.use)._asdict()))

    def _shared_barrier(self, seen: SharedBarrier) -> Finding:
        arrival = self._instructions[seen.arrival_pc]
        end = f"{self._wording.author(seen.arrival)} ends with {brief(arrival)}"
        message = f"{self._who(seen)} arrives at barrier {seen.name} after a phase that {end}; {_TOO_EARLY}"
        remedy = "give each group of warps a barrier of its own, or make the groups take turns"
        return self._finding(seen, "race", message, remedy, arrival)

    def _early_register(self, seen: EarlyRegister) -> Finding:
        earlier = self._instructions[seen.product_pc]
        message = f"{self._who(seen)} uses R{seen.register} before any wait has covered {brief(earlier)}"
        return self._finding(seen, "async-copy", message, "wait for that instruction's group first", earlier)

    def _unfenced_register(self, seen: UnfencedRegister) -> Finding:
        earlier = self._instructions[seen.user_pc]
        message = (
            f"{self._who(seen)} gives R{seen.register} to the matrix unit with no fence since {brief(earlier)} used it"
        )
        return self._finding(seen, "async-copy", message, "put `wgmma.fence` between them", earlier)

    def _tensor_conflict(self, seen: TensorConflict) -> Finding:
        earlier = self._wording.instruction(seen.earlier)
        agent = Agent((seen.earlier >> OWNER_SHIFT & OWNER_MASK) // self._memory.checker.warps)
        use = f"{self._who(seen)} uses column {seen.column} of tensor memory"
        message = f"{use} before any wait has covered {brief(earlier)}"
        return self._finding(seen, "tensor-memory", message, _TENSOR_REMEDIES[agent], earlier)

    def _tensor_unallocated(self, seen: TensorUnallocated) -> Finding:
        message = f"{self._who(seen)} uses column {seen.column} of tensor memory, which is not allocated"
        return self._finding(seen, "tensor-memory", message, "stay within the columns that `tcgen05.alloc` gave")

    def _tensor_undefined(self, seen: TensorUndefined) -> Finding:
        use = f"{self._who(seen)} adds a product to column {seen.column} of tensor memory"
        remedy = "give the first product a false predicate, or clear the columns"
        return self._finding(seen, "uninitialized", f"{use}, which was never written", remedy)

    def _undefined_store(self, seen: UndefinedStore) -> Finding | None:
        """Describe a store of undefined bytes, unless they are only padding."""
        undefined = [bool(seen.undefined >> byte & 1) for byte in range(seen.size)]
        # A value that came from a shuffle is never padding.
        is_from_lane = seen.origin_pc >= 0 and not seen.source >> WINDOW_BITS
        store = self._instructions[seen.pc].address
        if not is_from_lane and is_padding(self._launch, self._instrument.facts, store, seen.location, undefined):
            return None
        return self._undefined(seen, Sink.STORED)

    def _undefined(self, seen: UndefinedUse | UndefinedStore | UndefinedPassedOn, sink: Sink) -> Finding:
        """Describe a use of an undefined value, which came from a register, from memory or from an absent lane."""
        origin = self._instructions[seen.origin_pc]
        use = f"{self._who(seen)} {_SINKS[sink]} a value"
        if seen.origin_pc < 0:
            message = f"{use} from a register that nothing wrote"
            return self._finding(seen, "uninitialized", message, "set the variable on every path")
        if seen.source >> WINDOW_BITS:
            return self._unwritten_memory(seen, use)
        shuffles = (each for each in self._reports() if isinstance(each, AbsentLane))
        first = next((each for each in shuffles if each.pc == seen.origin_pc), None)
        lanes = f"{_describe_mask(first.mask, first.arrived)}, but " if first else ""
        message = f"{lanes}this reads lane {seen.source}, and {use} from there"
        return self._finding_at(origin, seen, "sync-mask", message, _ABSENT_LANE_REMEDY, self._instructions[seen.pc])

    def _unwritten_memory(self, seen: UndefinedUse | UndefinedStore | UndefinedPassedOn, use: str) -> Finding:
        """Describe a use of an undefined value that was loaded. If it was only copied there, name its first origin."""
        pc, source = first_origin(self._memory.checker, seen.block, seen.origin_pc, seen.source)
        first, last = self._instructions[pc], self._instructions[seen.origin_pc]
        if source >> WINDOW_BITS:
            origin, remedy = f"read it from {self._wording.place(source)}", "write that memory before it is read"
        else:
            origin, remedy = f"took it from lane {source}, which was absent", _ABSENT_LANE_REMEDY
        message = f"{use} that was never written: {brief(first)} {origin}"
        if source == seen.source:
            return self._finding(seen, "uninitialized", message, remedy, last)
        message += f", and it was passed on through {self._wording.place(seen.source)} to {brief(last)}"
        return self._finding(seen, "uninitialized", message, remedy, first, last)

    def _not_a_member(self, seen: NotAMember) -> Finding:
        missing = f"{self._who(seen)} is lane {seen.lane}, which is missing from its own member mask"
        message = f"{_describe_mask(seen.mask, seen.arrived)}; {missing}"
        remedy = "every lane that runs a collective must be in the mask that it gives"
        return self._finding(seen, "sync-mask", message, remedy)

    def _partial_barrier(self, seen: PartialBarrier) -> Finding | None:
        if self._wording.index(seen.exit_pc) not in self._instrument.analysis.exits_after(
            [self._wording.index(seen.pc)]
        ):
            return None
        message = f"only part of the block reaches this barrier; {self._who(seen)} goes round it"
        remedy = "call `__syncthreads()` only under conditions that are the same for the whole block"
        return self._finding(seen, "barrier", message, remedy, self._instructions[seen.exit_pc])

    def _sized_access(self, seen: SizedAccess) -> str:
        return f"{self._who(seen)} {self._wording.verb(self._instructions[seen.pc])} {seen.size} bytes at"

    def _below_shared(self, seen: BelowShared) -> Finding:
        message = f"{self._sized_access(seen)} {self._wording.place(seen.location)}"
        return self._finding(seen, "out-of-bounds", message, "")

    def _is_widening(self, seen: InSlack) -> bool:
        """Whether a load leaves its buffer only with bytes that the compiler has added, and marked as unused."""
        used = self._instructions[seen.pc].used_bytes
        return bool(used and not used >> seen.key)

    def _in_slack(self, seen: InSlack) -> Finding:
        found = self._launch.space.nearest(seen.location)
        assert found
        message = f"{self._sized_access(seen)} {self._wording.place(seen.location)}, which has {found[0].size:,} bytes"
        return self._finding(seen, "out-of-bounds", message, "")

    def _outside_allocation(self, seen: OutsideAllocation) -> Finding:
        message = f"{self._sized_access(seen)} {self._wording.place(seen.location)}"
        if not seen.is_freed:
            return self._finding(seen, "out-of-bounds", message, "stay within the size that `malloc` was given")
        allocation = self._heap.nearest(seen.location - Window.HEAP.address) if self._heap else None
        freed_at = allocation.freed_at if allocation else None
        message += ", which is freed" + (f" at {self._wording.call(freed_at)}" if freed_at is not None else "")
        return self._finding(seen, "out-of-bounds", message, "call `free` only after every thread's last use")

    def _overruns(self) -> Iterator[Finding]:
        """Yield the overruns from one shared variable into another: the first on each source line."""
        layout = self._memory.shared_layout()
        found: dict[object, Finding] = {}
        for extent, is_high in layout.overruns():
            seen = self._memory.checker.extremes[extent.number + is_high]
            offset = seen.location - Window.SHARED.address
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
