"""The statements of pseudocode, and the translation of an instruction's effects into them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from warplens.analysis.reading.slots import ConstantSlots
from warplens.ir import effects, ops
from warplens.ir.effects import Access, Action, BarrierMode, Branch, Control, Effect, Semantics, Space
from warplens.ir.nodes import Node, Substitution, build, constant, is_constant
from warplens.ir.reading.matching import addends, inverted, subject
from warplens.ir.reading.table import crosses_lanes
from warplens.ir.routines import Routine
from warplens.ir.rules import make, remake
from warplens.ir.types import BOOL, U32, U64, Type, integer
from warplens.ir.variables import IrVariable
from warplens.ir.warp import State
from warplens.program.addresses import NARROW_WINDOW_BITS, Window
from warplens.program.operands import Register

TRUE = constant(BOOL, 1)
_LATE = 1 << 20
_STATE_NAMES = {State[f"THREAD_{axis.upper()}"]: f"threadIdx.{axis}" for axis in "xyz"}
_STATE_NAMES |= {State[f"BLOCK_{axis.upper()}"]: f"blockIdx.{axis}" for axis in "xyz"}
_STATE_NAMES |= {State.WARP: "warp_id", State.RANK: "cluster_rank", State.SHARED_BYTES: "shared_bytes"}
_STATE_NAMES |= {State.STACK_LIMIT: "stack_limit"}
_FIXED = {state: IrVariable(name, natural=True, rank=_LATE).node(U32) for state, name in _STATE_NAMES.items()}
_LANE = IrVariable("lane_id", natural=True, rank=_LATE).node(U32)
_CHANGING = {
    State.ALIVE: "living_lanes",
    State.BARRIER_COUNT: "barrier_count",
    State.BARRIER_OUTCOME: "barrier_outcome",
}
_BARRIERS = {BarrierMode.SYNC: "sync_threads", BarrierMode.ARRIVE: "arrive_at_barrier"}
_BARRIERS |= {
    mode: f"sync_threads_{mode.name.lower()}" for mode in (BarrierMode.COUNT, BarrierMode.ALL, BarrierMode.ANY)
}
_ACTIONS = {Action.CLUSTER_ARRIVAL: "cluster_arrive", Action.CLUSTER_WAIT: "cluster_wait", Action.SLEEP: "sleep"}
_ACTIONS |= {Action.MATRIX_WAIT: "wait_for_matrices"}
_ACTIONS |= dict.fromkeys(effects.BY_MEMBER_MASK, "sync_warp")


class StatementKind(Enum):
    COPY = auto()
    """A parallel copy: all the results are assigned their operands at once."""
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    CALL = auto()
    UNKNOWN = auto()
    """An opaque statement, of which only its `name` is known."""
    NOTE = auto()
    """An annotation with no effect, which records that the instruction leaves `operands` in `registers`."""


class AtomicUpdate(NamedTuple):
    """An atomic's new value, in terms of the old one and of the statement's operands."""

    formals: tuple[Node, ...]
    value: Node


@dataclass(eq=False)
class Statement:
    """One statement, from the instruction at the address `at`.

    `name` is the function that it calls, or the memory space of `address`. A statement that `is_pinned` must be kept,
    and must stay in place, even if its results are unused.
    """

    kind: StatementKind
    at: int
    results: tuple[Node, ...] = ()
    operands: tuple[Node, ...] = ()
    when: Node = TRUE
    name: str = ""
    address: Node | None = None
    update: AtomicUpdate | None = None
    registers: tuple[Register, ...] = ()
    is_pinned: bool = False
    constants: tuple[tuple[int, int], ...] = ()

    @property
    def inputs(self) -> list[Node]:
        return [self.when, *([self.address] if self.address else []), *self.operands]


class RegisterWrite(NamedTuple):
    """A write of `value` to a register, in the lanes where `when` holds."""

    register: Register
    value: Node
    when: Node


@dataclass
class TranslatedInstruction:
    """One instruction's statements, register writes and transfers of control, with expressions for their values.

    `constants` has the banks and offsets of the constant words that it reads through a register.
    """

    statements: list[Statement] = field(default_factory=list)
    writes: list[RegisterWrite] = field(default_factory=list)
    transfers: list[Branch | Control] = field(default_factory=list)
    constants: list[tuple[int, int]] = field(default_factory=list)


def words(count: int, name: str = "t") -> tuple[Node, ...]:
    """Make `count` new word variables. Each even one has the next as its possible high word."""
    nodes = tuple(IrVariable(name, is_raw=True).node(U32) for _ in range(count))
    for low, high in zip(nodes[::2], nodes[1::2], strict=False):
        low.detail.high = high
    return nodes


def base_of(address: Node) -> IrVariable | None:
    """Return the pointer variable that an address is relative to, if there is one."""
    return next((term.detail for term in addends(address) if term.op is ops.VARIABLE and term.detail.pointer), None)


def translate(
    meaning: Semantics, at: int, read: Callable[[Register], Node], slots: ConstantSlots
) -> TranslatedInstruction:
    """Translate an instruction's semantics, which must have been lifted as readable expressions.

    `read` returns a register's value before the instruction.
    """
    translator = _Translator(meaning, at, read, slots)
    for effect in meaning.effects:
        translator.add(effect)
    return translator.found


class _Translator:
    """Translates one instruction's effects in order, and collects the result in `found`."""

    def __init__(self, meaning: Semantics, at: int, read: Callable[[Register], Node], slots: ConstantSlots) -> None:
        self.found = TranslatedInstruction()
        self._at = at
        self._read = read
        self._slots = slots
        self._guard = TRUE
        self._value = Substitution(self._operation, self._leaf)
        self._guard = self._value(meaning.guard)

    def _leaf(self, node: Node) -> Node:
        """Replace a leaf of the semantics by its value in pseudocode."""
        if node.op is ops.REGISTER:
            return self._under_guard(self._read(node.detail))
        if node.op is ops.CONSTANT_WORD:
            return self._slots.word(*node.detail)
        if node.op is ops.STATE:
            return _FIXED.get(node.detail) or self._sampled(_CHANGING[node.detail], U32)
        if node.op is ops.CLOCK:
            return self._sampled("clock", U64)
        return {ops.ACTIVE: TRUE, ops.LANE: _LANE}.get(node.op, node)

    def _under_guard(self, value: Node) -> Node:
        """Simplify a register's value, given that this instruction's guard holds.

        An earlier write under the same guard has then happened, and a write under the opposite guard has not.
        """
        choice = value.args[0] if value.op is ops.BITCAST else value
        if choice.op is not ops.SELECT or choice.args[0] not in (self._guard, inverted(self._guard)):
            return value
        return make(ops.BITCAST, value.type, choice.args[1 if choice.args[0] is self._guard else 2])

    def _sampled(self, name: str, type: Type) -> Node:
        """Append a call that reads a changing value, such as the clock, and return its result."""
        result = IrVariable("t").node(type)
        self._append(StatementKind.CALL, results=(result,), name=name)
        return result

    def _operation(self, node: Node, args: Sequence[Node]) -> Node:
        """Rebuild an operation on new arguments.

        One that depends on other lanes is saved in a variable, because its value depends on which lanes are active
        here.
        """
        value = remake(node, args)
        if not crosses_lanes(node) or value.op is not node.op:
            return value
        source = value.args[0]
        if source.op is ops.BITCAST and source.args[0].type.floating and node.op is ops.NAMED and node.type is U32:
            value = build(ops.NAMED, source.args[0].type, source.args[0], *value.args[1:], detail=value.detail)
        result = IrVariable("t").node(value.type)
        self._append(StatementKind.COPY, results=(result,), operands=(value,))
        return make(ops.BITCAST, node.type, result)

    def _append(self, kind: StatementKind, **fields: Any) -> None:
        statement = Statement(kind, self._at, **fields)
        if not is_constant(statement.when, 0):
            self.found.statements.append(statement)

    def _values(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(map(self._value, nodes))

    def _call(self, name: str, *operands: Node, when: Node | None = None) -> None:
        self._append(StatementKind.CALL, name=name, operands=operands, when=when or self._guard, is_pinned=True)

    def add(self, effect: Effect) -> None:
        match effect:
            case effects.Write(register, value, when):
                self.found.writes.append(RegisterWrite(register, self._value(value), self._value(when)))
            case effects.Load():
                self._load(effect)
            case effects.Store():
                self._store(effect)
            case effects.Atomic():
                self._atomic(effect)
            case effects.Call():
                self._routine(effect)
            case effects.Fence(wide):
                self._call("fence" if wide else "fence_in_block")
            case effects.Acquire():
                self._call("acquire")
            case effects.ProxyFence():
                self._call("fence_proxy")
            case effects.MatrixFence():
                self._call("fence_matrix_registers")
            case effects.Wait(scoreboard, pending):
                self._call("wait_for_scoreboard", constant(U32, scoreboard), constant(U32, pending))
            case effects.Commit():
                self._call("commit_copies")
            case effects.CommitMatrices():
                self._call("commit_matrices")
            case effects.AfterCopies():
                self._call("after_copies")
            case effects.AfterMatrices():
                self._call("after_matrices")
            case effects.AfterTensorStores():
                self._call("wait_for_tensor_stores")
            case Branch() | Control():
                self._control(effects.rewritten(effect, self._value))

    def _control(self, change: Branch | Control) -> None:
        """Record a transfer of control, and append a call if it synchronizes or sleeps."""
        self.found.transfers.append(change)
        if isinstance(change, Branch) or change.action not in (*_ACTIONS, Action.BLOCK_BARRIER):
            return
        own = [change.per_lane] if change.per_lane else []
        if change.action is not Action.BLOCK_BARRIER:
            self._call(_ACTIONS[change.action], *change.scalars, *own, when=change.when)
            return
        *place, mode = change.scalars
        while place and is_constant(place[-1], 0):
            place.pop()
        self._call(_BARRIERS[BarrierMode(mode.detail)], *own, *place, when=change.when)

    def _access_fields(self, access: Access) -> dict[str, Any]:
        """Return the fields of a statement that describe an access: its space, address and condition."""
        space = access.space
        address = self._value(access.low)
        if space is Space.GENERIC and is_constant(access.high, Window.SHARED):
            space = Space.SHARED
        elif space in (Space.GLOBAL, Space.GENERIC):
            narrow = subject(access.high, ops.LSHR, NARROW_WINDOW_BITS)
            address = self._value(narrow or make(ops.PACK, U64, access.low, access.high))
        name = f"constant{access.high.detail}" if space is Space.CONSTANT else space.name.lower()
        return {"name": name, "address": address, "when": self._value(access.when)}

    def _as_words(self, values: Sequence[Node], leaves: Sequence[Node]) -> None:
        """Bind the `leaves` that an effect returns to the words of `values`."""
        found: list[Node] = []
        for value in values:
            bits = make(ops.BITCAST, value.type.raw, value)
            if bits.type is U64:
                found += [make(ops.TRUNC, U32, bits), make(ops.HIGH, U32, bits)]
            else:
                found.append(bits if bits.type is U32 else make(ops.ZEXT, U32, bits))
        self._value.known |= dict(zip(leaves, found, strict=True))

    def _load(self, load: effects.Load) -> None:
        """Translate a load.

        Its results get the pointer's element type if that is known, and are untyped words otherwise.
        """
        place = self._access_fields(load.access)
        size = load.access.size
        base = base_of(place["address"])
        if load.access.space is Space.CONSTANT and self._fixed_words(load, place["address"]):
            return
        if base and base.element and size % (base.element.bits // 8) == 0 and (base.element.bits >= 32 or size < 4):
            type = base.element if size >= 4 else integer(8 * size)
            count = 8 * size // type.bits
            results = tuple(IrVariable("t", unsigned=base.has_unsigned_elements).node(type) for _ in range(count))
        else:
            results = words(size // 4) or (IrVariable("t").node(integer(8 * size)),)
        self._append(StatementKind.LOAD, results=results, is_pinned=load.access.volatile, **place)
        self._as_words(results, load.results)

    def _fixed_words(self, load: effects.Load, offset: Node) -> bool:
        """Translate a constant load whose offset is known, and return whether it was one.

        A debug build reads its parameters through a register that holds a constant.
        """
        bank = load.access.high
        if offset.op is not ops.CONSTANT or bank.op is not ops.CONSTANT or (offset.detail | load.access.size) % 4:
            return False
        places = [(bank.detail, offset.detail + distance) for distance in range(0, load.access.size, 4)]
        self._as_words([self._slots.word(*place) for place in places], load.results)
        self.found.constants += places
        return True

    def _store(self, store: effects.Store) -> None:
        place = self._access_fields(store.access)
        values = self._values(store.words)
        if store.access.size < 4:
            values = (make(ops.TRUNC, integer(8 * store.access.size), values[0]),)
        if store.asynchronous:
            place["name"] = f"async_{place['name']}"
        self._append(StatementKind.STORE, operands=values, is_pinned=True, **place)

    def _atomic(self, atomic: effects.Atomic) -> None:
        """Translate an atomic.

        If its update is floating-point arithmetic, the old value and the operands are floats too.
        """
        update = atomic.update
        is_float = update.op is ops.BITCAST and update.args[0].type.floating
        type = update.args[0].type if is_float else update.type
        formals = tuple(IrVariable("old").node(type if is_float else formal.type) for formal in atomic.formals)
        change = Substitution(remake)
        change.known = {old: make(ops.BITCAST, old.type, new) for old, new in zip(atomic.formals, formals, strict=True)}
        given = zip(formals[1:], self._values(atomic.operands), strict=True)
        operands = tuple(make(ops.BITCAST, formal.type, value) for formal, value in given)
        result = IrVariable("t").node(type)
        value = AtomicUpdate(formals, make(ops.BITCAST, type, change(update)))
        place = self._access_fields(atomic.access)
        self._append(StatementKind.ATOMIC, results=(result,), operands=operands, update=value, is_pinned=True, **place)
        self._as_words([result], atomic.results)

    def _routine(self, call: effects.Call) -> None:
        name = (call.routine.body if isinstance(call.routine, Routine) else call.routine).__name__.strip("_")
        results = words(len(call.results))
        changed = words(len(call.in_place))
        operands = (*self._values([*call.scalars, *call.operands]), *map(self._read, call.in_place))
        when = self._value(call.when)
        self._append(
            StatementKind.CALL, name=name, results=results + changed, operands=operands, when=when, is_pinned=True
        )
        self._as_words(results, call.results)
        self.found.writes += [RegisterWrite(*each, when) for each in zip(call.in_place, changed, strict=True)]
