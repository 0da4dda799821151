"""Instrument one instruction: propagate undefined bits through it, and tell the checker of its accesses and waits."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum

from warplens.analysis.cfg.flow import transfers
from warplens.checks.dynamic import (
    accesses,
    asynchronous,
    barrier_phases,
    barriers,
    cluster_barriers,
    fences,
    mbarrier_phases,
    messages,
    tensor_memory,
    warps,
)
from warplens.checks.dynamic.logic_shadows import LOGIC
from warplens.checks.dynamic.modes import AGENT_SHIFT, WEAK_LOAD, AccessMode
from warplens.checks.dynamic.places import offset_and_window, ranked_place
from warplens.checks.dynamic.preanalysis import PreAnalysis
from warplens.checks.dynamic.select_regions import UNDEFINED_BRANCH, SelectRegion
from warplens.checks.dynamic.shadows import SHADOW, Shadows, is_any, raw
from warplens.checks.dynamic.state import Agent
from warplens.ir import ops, warp
from warplens.ir.effects import (
    BY_MEMBER_MASK,
    Access,
    Accessing,
    Acquire,
    Action,
    AfterCopies,
    AfterMatrices,
    AfterTensorStores,
    Atomic,
    BarrierMode,
    Branch,
    Call,
    CheckAccess,
    Commit,
    CommitMatrices,
    Control,
    Effect,
    Fence,
    Load,
    MatrixFence,
    ProxyFence,
    Semantics,
    ShadowWrite,
    Space,
    Store,
    Write,
    inputs,
)
from warplens.ir.nodes import Node, leaf, register_leaf, walk
from warplens.ir.rules import make
from warplens.ir.types import BOOL, S32, U32, U64
from warplens.ir.values import FALSE, TRUE, Value, clamp, high_word, low_word, number, select
from warplens.launch.arguments.fragments import register_named
from warplens.launch.instruments import call, rare_call
from warplens.program.addresses import Window
from warplens.program.arch import WARP_SIZE, Arch
from warplens.program.instruction import Instruction

_ZERO = number(U32, 0)


class Sink(IntEnum):
    """The uses of a value at which it is an error for the value to be undefined."""

    STORED = 0
    ADDRESS = 1
    BRANCH = 2
    GUARD = 3


def _stored_words(effect: Accessing) -> list[Value]:
    """Return the words that a store writes, or that initialize an mbarrier."""
    if isinstance(effect, Atomic) and effect.access.synchronizes and effect.update in effect.formals[1:]:
        return _words_of(Value(effect.operands[0], U64))
    return [raw(node) for node in effect.words] if isinstance(effect, Store) else []


def _words_of(value: Value) -> list[Value]:
    return [low_word(value), high_word(value)] if value.type is U64 else [value]


def _keeps_bits_apart(atomic: Atomic) -> bool:
    """Whether an atomic on one or two words is an exchange, an AND, an OR or an XOR."""
    if atomic.access.synchronizes or atomic.access.size not in (4, 8) or len(atomic.operands) != 1:
        return False
    return (
        atomic.update is atomic.formals[1] or atomic.update.op in LOGIC and {*atomic.update.args} == {*atomic.formals}
    )


def _bits_read(access: Access, word: int) -> Value:
    """Return the mask of the bits that a load really reads in one word. A partial load leaves out its last bytes."""
    if not access.partial:
        return number(U32, -1)
    left = access.size - 4 * word - (raw(access.low) & access.size - 1).view(S32)
    return (1 << (clamp(left, 0, 4) << 3).raw) - 1


class WatchedInstruction:
    """Builds the instrumented semantics of one instruction, and leaves it in `meaning`.

    `index` is the instruction's position in the kernel's own code, and `first` has the effects that go before all
    others.
    """

    def __init__(
        self,
        analysis: PreAnalysis,
        arch: Arch,
        index: int,
        instruction: Instruction,
        meaning: Semantics,
        first: list[Effect],
    ) -> None:
        self._analysis = analysis
        self._index = index
        self._effects = first
        self._arch = arch
        self._guard = Value(meaning.guard, BOOL)
        self._original = meaning
        self._agent = analysis.issuers.get(index, Agent.THREAD)
        self._members = number(U32, -1)
        reads = meaning.reads
        if instruction.members and instruction.members.startswith("R"):
            reads += (register := register_named(instruction.members),)
            self._members = raw(register_leaf(register))
        self._shadows = Shadows(analysis.undefined_registers.before(index), self._is_source_absent)
        self._shadowed = analysis.undefined_registers.needed_after(index)
        if index in analysis.exchanges:
            self._effects += self._arrival(self._members, self._guard) if index in analysis.collectives else ()
            self._effects.append(call(warps.on_collective, when=self._guard))
        elif instruction.members and not transfers(meaning):
            self._effects += [*self._arrival(self._members, self._guard), call(warps.on_warp_departure)]
        if self._agent:
            mbarriers = [effect.access.low for effect in meaning.accesses if effect.access.synchronizes][:1]
            self._effects.append(call(asynchronous.on_issue, self._agent, when=self._guard, operands=mbarriers))
        if any(isinstance(e, Call) and (e.moves or e.accumulates or e.in_place) for e in meaning.effects):
            self._effects.append(call(warps.on_in_step, when=self._guard))
        if index in analysis.site_facts.signals:
            self._effects.append(call(messages.on_signal, when=self._guard))
        self._effects += self._matrix_registers(meaning)
        self._effects += analysis.cancellations.effects(index, self._shadows)
        for effect in meaning.effects:
            self._effects += mbarrier_phases.calls_before(effect, meaning) if isinstance(effect, Write) else ()
            self._instrument(effect)
            self._effects.append(effect)
        written = {effect.register for effect in meaning.effects if isinstance(effect, Write)}
        by_host = [register for register in meaning.writes if register in self._shadowed - written]
        self._effects += [Write(register.hidden(SHADOW), _ZERO.node, TRUE.node) for register in by_host]
        self.meaning = replace(meaning, effects=tuple(self._effects), reads=reads)

    def _instrument(self, effect: Effect) -> None:
        """Add the instrumentation that goes before one of the instruction's effects."""
        match effect:
            case Write(register, value, when) if register in self._shadowed:
                old = register_leaf(register)
                shadow = self._shadows.of(make(ops.SELECT, value.type, when, value, old))
                if self._index in self._analysis.select_regions:
                    shadow = select(raw(register_leaf(UNDEFINED_BRANCH)) != 0, number(shadow.type, -1), shadow)
                shadow = warp.first(shadow, warp.ACTIVE) if register.is_uniform else shadow
                is_plain = all(isinstance(each, Write) for each in self._original.effects)
                kind = ShadowWrite if is_plain and self._index not in self._analysis.exchanges else Write
                self._effects.append(kind(register.hidden(SHADOW), shadow.node, TRUE.node))
            case Load() | Store() | Atomic():
                self._access(effect)
            case Fence(wide):
                self._effects.append(call(fences.on_fence, wide, when=self._guard))
            case Acquire():
                self._effects.append(call(fences.on_acquire, when=self._guard))
            case ProxyFence():
                self._effects.append(call(fences.on_proxy_fence, when=self._guard))
            case MatrixFence():
                self._effects.append(call(asynchronous.on_matrix_fence, when=self._guard))
            case Commit():
                self._effects.append(call(asynchronous.on_commit, Agent.COPIES, when=self._guard))
            case CommitMatrices():
                self._effects.append(call(asynchronous.on_commit, Agent.MATRICES, when=self._guard))
            case Call():
                self._routine(effect)
            case AfterCopies():
                self._agent = self._agent or Agent.COPIES
            case AfterMatrices():
                self._agent = Agent.MATRICES
            case AfterTensorStores():
                self._effects.append(call(tensor_memory.on_store_wait, when=self._guard))
            case Branch(_, when) if region := self._analysis.select_regions.get(self._index):
                self._select_branch(region, when)
            case Branch(_, when, is_call):
                self._require_defined(Sink.BRANCH, TRUE, when)
                if is_call and self._analysis.select_regions:
                    self._effects.append(Write(UNDEFINED_BRANCH, _ZERO.node, TRUE.node))
            case Control(Action.RETURN, when) if region := self._analysis.select_regions.get(self._index):
                self._select_branch(region, when)
            case Control():
                self._control(effect)

    def _select_branch(self, region: SelectRegion, condition: Node) -> None:
        """Instrument a branch of a select region: an undefined condition makes all that the region writes undefined."""
        undefined = is_any(self._shadows.of(condition))
        earlier = _ZERO if self._index == region.start else raw(register_leaf(UNDEFINED_BRANCH))
        self._effects.append(Write(UNDEFINED_BRANCH, select(undefined, number(U32, -1), earlier).node, TRUE.node))
        for register in (register for register in region.written if register in self._shadowed):
            shadow = self._shadows.of(register_leaf(register))
            tainted = select(undefined, number(shadow.type, -1), shadow)
            self._effects.append(Write(register.hidden(SHADOW), tainted.node, TRUE.node))

    def _matrix_registers(self, meaning: Semantics) -> Iterator[Effect]:
        """Yield the calls that record the matrix unit's use of registers, or that check another use against those."""
        used = sorted({*meaning.reads, *meaning.writes} & self._analysis.matrix_registers)
        if self._index not in self._analysis.matrices:
            yield from (
                call(asynchronous.on_register_use, r.number, r in meaning.writes, when=self._guard) for r in used
            )
            return
        runs = itertools.groupby(enumerate(used), lambda item: (item[1].number - item[0], item[1] in meaning.writes))
        for (_, writes), run in runs:
            numbers = [register.number for _, register in run]
            yield call(asynchronous.on_matrix_registers, numbers[0], len(numbers), writes, when=self._guard)

    def _routine(self, routine: Call) -> None:
        """Propagate undefined bits through a called routine.

        They move with the data in a routine that only rearranges it, and stay in place in an accumulator. All other
        results count as defined.
        """
        shadows = tuple(self._shadows.of(node) for node in routine.operands)
        if routine.moves and any(shadow.known != 0 for shadow in shadows):
            results = tuple(leaf(ops.LOADED, U32, ("shadow", node.detail), uniform=False) for node in routine.results)
            self._effects.append(replace(routine, operands=tuple(shadow.node for shadow in shadows), results=results))
            self._shadows.known |= dict(zip(routine.results, map(raw, results), strict=True))
        elif routine.accumulates:
            self._shadows.known |= dict(zip(routine.results, shadows[-len(routine.results) :], strict=True))

    def _is_source_absent(self, source: Value) -> Value:
        """Return whether each lane's shuffle source takes no part in the shuffle, and add a call that records those."""
        arrived = warp.ballot(warp.ACTIVE & self._guard)
        outside = ~((arrived & self._members) >> source).bit(0)
        operands = [source.node, self._members.node, arrived.node]
        self._effects.append(rare_call(accesses.on_outside_lane, when=self._guard & outside, operands=operands))
        return outside

    def _require_defined(self, sink: Sink, when: Value, *nodes: Node) -> None:
        """Add a report for the lanes in which `when` holds and any of the nodes has an undefined bit."""
        undefined = FALSE
        for node in nodes:
            undefined |= is_any(self._shadows.of(node))
        if (when & undefined).known != 0:
            self._effects.append(rare_call(accesses.on_undefined, sink, when=when & undefined))

    def _arrival(self, members: Value, when: Value) -> Iterator[Effect]:
        """Yield the calls that check the member mask of a warp collective, and begin its synchronization."""
        if members.known != U32.mask:
            absent = when & ~(members >> warp.LANE).bit(0)
            arrived = warp.ballot(warp.ACTIVE & when)
            yield rare_call(warps.on_not_a_member, when=absent, operands=[members.node, arrived.node])
        if self._index not in self._analysis.collectives:
            yield call(warps.on_warp_arrival, when=when, operands=[members.node])

    def _control(self, control: Control) -> None:
        """Instrument a barrier, a warp synchronization or an exit, and require its operands to be defined."""
        when = Value(control.when, BOOL)
        self._require_defined(Sink.BRANCH, TRUE, control.when)
        self._require_defined(Sink.BRANCH, when, *control.scalars, *([control.per_lane] if control.per_lane else []))
        if control.action in BY_MEMBER_MASK and control.per_lane:
            self._effects += self._arrival(raw(control.per_lane), when)
        elif control.action is Action.BLOCK_BARRIER:
            name, threads, mode = map(raw, control.scalars)
            details = (threads == 0).to(U32), mode.known != BarrierMode.ARRIVE
            ordinal = self._analysis.barrier_ordinals.get(self._index, 0)
            if self._analysis.has_counted_barriers:  # A phase that one warp completes alone can't be mixed up.
                self._effects.append(call(barrier_phases.on_arrival, name, when=when & (threads != WARP_SIZE)))
            self._effects.append(call(barriers.on_barrier_arrival, name, *details, ordinal, when=when))
        elif control.action is Action.CLUSTER_ARRIVAL:
            self._effects.append(call(cluster_barriers.on_arrival, when=when))
        elif control.action is Action.CLUSTER_WAIT:
            self._effects.append(call(cluster_barriers.on_wait, when=when))
        elif control.action is Action.EXIT and (self._analysis.barrier_names or self._analysis.has_lifetimes):
            details = _ZERO | self._analysis.barrier_names, self._index in self._analysis.after_barriers
            self._effects.append(call(barriers.on_exit, *details, when=when))

    def _access(self, effect: Accessing) -> None:
        """Instrument a load, a store or an atomic. The checker's call returns the shadows of the loaded words."""
        access = effect.access
        when = Value(effect.access.when, BOOL)
        self._require_defined(Sink.GUARD, TRUE, access.when)
        self._require_defined(Sink.ADDRESS, when, access.low, access.high)
        if access.space is Space.CONSTANT:
            return
        offset, window = ranked_place(access, self._arch)
        mode = self._mode(effect)
        words = max(access.size // 4, 1)
        values = _stored_words(effect)
        undefined = [self._shadows.of(value.node) & (1 << 8 * min(access.size, 4)) - 1 for value in values]
        if isinstance(effect, Atomic) and _keeps_bits_apart(effect):
            [operand] = effect.operands
            undefined = _words_of(self._shadows.of(operand))
            deciding = {ops.AND: ~raw(operand), ops.OR: raw(operand)}.get(effect.update.op, raw(operand) & 0)
            values = _words_of(deciding & ~self._shadows.of(operand))
        elif isinstance(effect, Atomic):
            tests = (is_any(self._shadows.of(node)) for node in effect.operands)
            undefined = [select(functools.reduce(Value.__or__, tests, FALSE), -1, 0)] * words
        _, plain = offset_and_window(access, self._arch)
        is_global = (plain != Window.SHARED) & (plain != Window.LOCAL) if access.space is not Space.GLOBAL else TRUE
        is_undefined = is_any(functools.reduce(Value.__or__, undefined, _ZERO))
        escapes = when & is_global & is_undefined
        if escapes.known != 0:
            stored = [row.node for row in (offset, window, *undefined)]
            self._effects.append(rare_call(accesses.on_undefined_store, access.size, when=escapes, operands=stored))
        is_followed = self._analysis.follows_global or is_global.known != 1
        rows = [offset, window, *values]
        if undefined and is_followed:
            rows += [*[_ZERO] * (4 - len(values)), *undefined]
        results = () if isinstance(effect, Store) or not is_followed else effect.results
        operands = [row.node for row in rows]
        if self._index in self._analysis.loads_in_flight.slots:
            self._effects.append(call(accesses.on_load_in_flight, access.size, when=when, operands=operands[:1]))
        is_read = mode & ~AccessMode.READ_ONLY.value == WEAK_LOAD and access.space in (Space.SHARED, Space.GLOBAL)
        is_defined = warp.ballot(warp.ACTIVE & when & is_undefined) == 0 if undefined and is_followed else FALSE
        watched = call(
            accesses.on_shared_read if is_read and access.space is Space.SHARED else accesses.on_access,
            access.size,
            select(is_defined, _ZERO | mode | AccessMode.DEFINED, mode),
            access.space.value,
            when=when,
            operands=operands[:1] if access.space is Space.SHARED and not undefined else operands,
            results=len(results),
            tag=len(self._effects),
            shortcut=accesses.try_read if is_read else None,
        )
        self._effects.append(CheckAccess(**vars(watched)))
        for word, (node, shadow) in enumerate(zip(results, watched.results, strict=True)):
            self._shadows.known[node] = raw(shadow) & _bits_read(access, word)

    def _mode(self, effect: Accessing) -> int:
        """Return an access's `AccessMode`, with its agent in the bits above."""
        access = effect.access
        is_atomic = isinstance(effect, Atomic)
        replaces = isinstance(effect, Store) or isinstance(effect, Atomic) and effect.update in effect.formals[1:]
        is_strong = access.volatile or is_atomic or self._index in self._analysis.expected_values.loads
        is_strong = not replaces if access.synchronizes else is_strong
        is_own_load = isinstance(effect, Load) and not (access.synchronizes or self._agent)
        is_in_copy = self._agent == Agent.BULK and not any(isinstance(e, Call) for e in self._original.effects)
        flags = {
            AccessMode.WRITES: not isinstance(effect, Load),
            AccessMode.READS: not isinstance(effect, Store),
            AccessMode.STRONG: is_strong,
            AccessMode.ATOMIC: is_atomic and is_strong,
            AccessMode.BLIND: isinstance(effect, Atomic) and (access.synchronizes or not self._is_result_kept(effect)),
            AccessMode.MBARRIER: access.synchronizes,
            AccessMode.REPLACES: replaces,
            AccessMode.BITWISE: isinstance(effect, Atomic) and _keeps_bits_apart(effect) and not replaces,
            AccessMode.HAS_VALUES: bool(_stored_words(effect)),
            AccessMode.OWN_LOAD: is_own_load,
            AccessMode.READ_ONLY: is_own_load and access.read_only,
            AccessMode.VOLATILE: access.volatile and access.system_wide,
            AccessMode.WITHIN_BLOCK: is_strong and access.within_block,
            AccessMode.FOR_WARP: is_atomic and access.synchronizes and not is_in_copy,
        }
        return sum(flag.value for flag, holds in flags.items() if holds) | self._agent << AGENT_SHIFT

    def _is_result_kept(self, atomic: Atomic) -> bool:
        """Whether the instruction writes any register with an atomic's result."""
        values = (node for effect in self._original.effects if isinstance(effect, Write) for node in inputs(effect))
        return not set(atomic.results).isdisjoint(walk(values))
