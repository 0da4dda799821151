"""Find what a kernel's work depends on: which inputs can reach its addresses, and which its branches.

This is a forward taint analysis. A value's labels are a bit set: the flags below, and a bit for each word of constant
bank 0, which holds the parameters.
"""

from collections.abc import Iterable
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.ir import ops
from warplens.ir.effects import Accessing, Branch, Call, Control, Load, Semantics, Space, Write, inputs
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.routines import Routine
from warplens.isa import Trait, traits_of
from warplens.program.addresses import USER_CONSTANT_BANK
from warplens.program.operands import Register

_MEMORY, _CLOCK, _ANY_PARAMETER = 1, 2, 4
_FIRST_WORD = 3
_Labels = dict[Register, int]


class Dependence(NamedTuple):
    """What decides a kernel's work. `parameter_words` has offsets in constant bank 0, or is None for all of them."""

    parameter_words: frozenset[int] | None
    memory_decides_addresses: bool
    memory_decides_branches: bool
    clock_decides_branches: bool


class _Value(NamedTuple):
    """The registers that some expressions read, and the labels that their other leaves bring."""

    registers: tuple[Register, ...]
    own: int

    def labels(self, state: _Labels) -> int:
        found = self.own
        for register in self.registers:
            found |= state.get(register, 0)
        return found


def _value(nodes: Iterable[Node]) -> _Value:
    registers = []
    own = 0
    for node in walk(nodes):
        if node.op is ops.REGISTER:
            registers.append(node.detail)
        elif node.op is ops.CLOCK:
            own |= _CLOCK
        elif node.op is ops.CONSTANT_WORD:
            bank, offset = node.detail
            own |= 1 << _FIRST_WORD + offset // 4 if bank == 0 else _MEMORY * (bank == USER_CONSTANT_BANK)
    return _Value(tuple(registers), own)


class _Step(NamedTuple):
    """How one instruction passes labels on, and which of its values are addresses, conditions and stored data."""

    result: _Value
    overwritten: list[Register]
    merged: list[Register]
    addresses: _Value
    conditions: _Value
    stored: _Value


def _step(meaning: Semantics, traits: Trait) -> _Step:
    results: list[Node] = []
    addresses: list[Node] = []
    conditions: list[Node] = []
    stored: list[Node] = []
    loaded = of_units = 0
    for effect in meaning.effects:
        if isinstance(effect, Write):
            results += inputs(effect)
        elif isinstance(effect, Accessing):
            access = effect.access
            addresses += access.low, access.high, access.when
            stored += () if isinstance(effect, Load) or access.space is Space.GLOBAL else inputs(effect)
            loaded |= _MEMORY | _ANY_PARAMETER * (access.space in (Space.CONSTANT, Space.GENERIC))
        elif isinstance(effect, Call) and (isinstance(effect.routine, Routine) or Trait.MATRIX in traits):
            results += inputs(effect)
            loaded |= _MEMORY * bool(effect.in_place)
        elif isinstance(effect, Call):  # A unit accesses memory, perhaps through a descriptor among the parameters.
            addresses += inputs(effect)
            loaded |= _MEMORY
            of_units = _ANY_PARAMETER
        elif isinstance(effect, Branch | Control):
            conditions += inputs(effect)
    writes = (effect for effect in meaning.effects if isinstance(effect, Write))
    overwritten = [write.register for write in writes if is_constant(write.when, 1)]
    merged = [register for register in meaning.writes if register not in overwritten]
    result, address = _value(results), _value(addresses)
    result, address = result._replace(own=result.own | loaded), address._replace(own=address.own | of_units)
    return _Step(result, overwritten, merged, address, _value(conditions), _value(stored))


def _join(old: _Labels, arriving: _Labels) -> _Labels | None:
    grown = {key: labels | old.get(key, 0) for key, labels in arriving.items() if labels & ~old.get(key, 0)}
    return old | grown if grown else None


def analyse(flow: Flow) -> Dependence:
    graph = ControlFlowGraph(flow)
    code = flow.code
    steps = {
        index: _step(meaning, traits_of(code.instructions[index].form, code.arch))
        for index, meaning in enumerate(flow.meanings)
        if isinstance(meaning, Semantics)
    }
    addresses = conditions = stored = 0

    def transfer(node: int, before: _Labels) -> _Labels:
        nonlocal addresses, conditions, stored
        state = dict(before)
        for step in filter(None, map(steps.get, graph.blocks[node].indices)):
            addresses |= step.addresses.labels(state)
            conditions |= step.conditions.labels(state)
            stored |= step.stored.labels(state)
            labels = step.result.labels(state)
            state.update(dict.fromkeys(step.overwritten, labels))
            state.update({register: labels | state.get(register, 0) for register in step.merged})
        return state

    graph.forward(lambda root: {}, transfer, lambda edge, state: state, _join)
    deciding = addresses | conditions
    # What goes into shared or local memory may come back from any load.
    deciding |= stored if deciding & _MEMORY else 0
    words = frozenset(4 * word for word in range(deciding.bit_length()) if deciding >> _FIRST_WORD + word & 1)
    return Dependence(
        None if deciding & _ANY_PARAMETER else words,
        bool(addresses & _MEMORY),
        bool(conditions & _MEMORY),
        bool(deciding & _CLOCK),
    )
