"""Find the accesses that go to the thread's own stack, by propagating constants from a made-up stack pointer."""

from collections import defaultdict
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.analysis.origins import Definition
from warplens.ir import ops, warp
from warplens.ir.effects import Accessing, Load, Semantics, Space, Store, Write
from warplens.ir.nodes import Node, Substitution, constant, is_constant, leaf, register_leaf, walk
from warplens.ir.rules import remake
from warplens.ir.types import U32

_TOP = 0x6B5D0000
_STACK = range(_TOP - (1 << 19), _TOP + 1)
_SOMEWHERE = leaf(ops.FORMAL, U32, "somewhere in the stack", uniform=False)
_State = dict[Node | int, Node]
"""The value of each register's leaf, and of the stack's word at each address, if it is a constant or `_SOMEWHERE`."""


class StackAddresses(NamedTuple):
    """The address of each access that may go to the stack, and of each pointer into it, or None if that varies.

    A key of `accesses` is a node of the graph and an instruction's index, so each call of a function has its own.
    `pointers` has the values that each write of a register gives, by the node of the graph.
    """

    accesses: dict[tuple[int, int], int | None]
    pointers: dict[Definition, dict[int, int | None]]


def stack_addresses(facts: Facts) -> StackAddresses:
    slots = facts.code.arch.driver_slots
    given = {"stack_top": _TOP, "local_window": 0, "local_window32": 0}
    start: _State = {warp.constant_word(0, slots[n]).node: constant(U32, v) for n, v in given.items() if n in slots}
    found = StackAddresses({}, defaultdict(dict))

    def transfer(node: int, before: _State) -> _State:
        state = dict(before)
        for index in facts.graph.blocks[node].indices:
            if not (meaning := facts.semantics.get(index)):
                continue
            loaded: _State = {}
            for effect in meaning.accesses:
                address = _value(effect.access.low, state)
                space = effect.access.space
                if space is Space.LOCAL or space is Space.GENERIC and _is_in_stack(address):
                    found.accesses[node, index] = place = _number(address)
                    loaded |= {} if place is None else _access(effect, place, state)
            _write(meaning, state, state | loaded if loaded else state)
            for register in meaning.writes:
                value = state.get(register_leaf(register))
                if _is_in_stack(value):
                    found.pointers[Definition(index, register)][node] = _number(value)
        return state

    facts.graph.forward(lambda root: start, transfer, lambda edge, state: state, _join)
    return found


def _number(value: Node | None) -> int | None:
    return value.detail if value and value is not _SOMEWHERE else None


def _is_in_stack(value: Node | None) -> bool:
    return value is _SOMEWHERE or value is not None and value.op is ops.CONSTANT and value.detail in _STACK


def _value(root: Node, state: _State) -> Node | None:
    """Return what is known of a word."""
    inputs = [state[node] for node in walk([root]) if node in state]
    if root.type is not U32 or not inputs and root.op is not ops.CONSTANT:
        return None
    value = Substitution(remake, lambda node: state.get(node, node))(root)
    return value if value.op is ops.CONSTANT else _SOMEWHERE if any(map(_is_in_stack, inputs)) else None


def _either(one: Node | None, other: Node | None) -> Node | None:
    return one if one is other else _SOMEWHERE if _is_in_stack(one) or _is_in_stack(other) else None


def _assign(state: _State, place: Node | int, value: Node | None, when: Node) -> None:
    if value := value if is_constant(when, 1) else _either(value, state.get(place)):
        state[place] = value
    else:
        state.pop(place, None)


def _access(effect: Accessing, address: int, state: _State) -> _State:
    """Carry out a store in `state`, or return what is known of the words that a load gives."""
    places = range(address & -4, address + effect.access.size, 4)
    is_whole = effect.access.size >= 4
    if isinstance(effect, Load):
        return {word: state[at] for word, at in zip(effect.results, places, strict=False) if is_whole and at in state}
    for position, place in enumerate(places):
        value = _value(effect.words[position], state) if is_whole and isinstance(effect, Store) else None
        _assign(state, place, value, effect.access.when)
    return {}


def _write(meaning: Semantics, state: _State, inputs: _State) -> None:
    """Carry out an instruction's writes of registers in `state`."""
    values = [(effect, _value(effect.value, inputs)) for effect in meaning.effects if isinstance(effect, Write)]
    for write, value in values:
        _assign(state, register_leaf(write.register), value, write.when)


def _join(old: _State, new: _State) -> _State | None:
    merged = {place: value for place in old | new if (value := _either(old.get(place), new.get(place)))}
    return None if merged == old else merged
