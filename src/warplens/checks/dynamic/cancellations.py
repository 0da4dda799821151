"""Undefined bits that cancel across instructions, as those of `old` do in `old ^ ((old >> n ^ field) & mask) << n`.

A rule for one instruction takes its operands' undefined bits to be independent. Here a logical instruction reads a
word, and also a value that its basic block has made from that word by logic and by shifts that undo each other. Each
bit of the result then depends on only the same bit of the word. So the whole expression is evaluated twice, with the
word's undefined bits clear and set, and a bit is defined if it comes out the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.dynamic.logic_shadows import LOGIC, Shadowed
from warplens.checks.dynamic.shadows import Shadows, raw
from warplens.checks.dynamic.slices import registers_in
from warplens.checks.dynamic.undefined_registers import UndefinedRegisters
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.nodes import Node, Substitution, is_constant, register_leaf, walk
from warplens.ir.rules import remake
from warplens.ir.types import U32
from warplens.ir.values import TRUE
from warplens.program.operands import Register

_LONGEST = 4
"""How many instructions may lie on a path from a word back to its second use, not counting copies."""
_FOLLOWED = LOGIC | {ops.SHL, ops.LSHR, ops.MUL, ops.SELECT, ops.UMIN, ops.ULT, ops.CONSTANT, ops.CONSTANT_WORD}
_Displacement = frozenset[tuple[Node | None, int]]
"""How far bits are shifted to the left: a factor for each variable amount, and for None a number of bits."""


class _Word(NamedTuple):
    """What a register holds after the instruction `writer`, or at its basic block's start if that is -1."""

    register: Register
    writer: int


class _Definition(NamedTuple):
    """An instruction's result, with a leaf for each `_Word` that it reads. `reads` has the register that held each."""

    value: Node
    reads: dict[Node, Register]


class _Cancellation(NamedTuple):
    """An instruction's `result`, and the same as a `whole` expression in which `word` occurs several times.

    `places` has the register that holds each leaf of the expression, and the one with its shadow if that was saved too.
    """

    result: Node
    whole: Node
    word: Node
    places: dict[Node, tuple[Register, Register | None]]


class Cancellations:
    """Finds a kernel's cancellations. Inputs that only earlier instructions read are saved in `spare` registers."""

    def __init__(self, facts: Facts, undefined: UndefinedRegisters, spare: Iterable[Register]) -> None:
        self._facts = facts
        self._undefined = undefined
        self._found: dict[int, _Cancellation] = {}
        self._saved: dict[int, list[tuple[Register, Register, Register]]] = defaultdict(list)
        self._writes = {index: write for index in facts.semantics if (write := self._followed_write(index))}
        self._busy_until = dict.fromkeys(spare, -1)
        for block in facts.flow.blocks:
            if any(index in self._writes and self._writes[index].value.op in LOGIC for index in block.indices):
                self._search(block.indices)

    def effects(self, index: int, shadows: Shadows) -> Iterator[Write]:
        """Yield the writes that save an instruction's inputs. If bits cancel in its result, tell `shadows`."""
        for register, value, shadow in self._saved.get(index, ()):
            yield Write(value, register_leaf(register), TRUE.node)
            yield Write(shadow, shadows.of(register_leaf(register)).node, TRUE.node)
        if found := self._found.get(index):
            inputs = {each: register_leaf(value) for each, (value, _) in found.places.items()}
            for value, saved in found.places.values():
                shadows.known |= {register_leaf(value): raw(register_leaf(saved))} if saved else {}
            word = Shadowed(raw(inputs[found.word]), shadows.of(inputs[found.word]))
            outcomes = []
            for extreme in (word.least, word.most):
                outcome = _substituted(found.whole, inputs | {found.word: extreme.node})
                outcomes.append(Shadowed(raw(outcome), shadows.of(outcome)))
            clear, set_ = outcomes
            shadows.known[found.result] = clear.shadow | set_.shadow | clear.value ^ set_.value

    def _followed_write(self, index: int) -> Write | None:
        """Return an instruction's only effect, if that writes a word by logic or by a shift."""
        match self._facts.semantics[index].effects:
            case [Write(value=value) as write] if value.type is U32:
                others = (node for node in walk([value]) if node.op not in _FOLLOWED)
                return write if all(node.op is ops.REGISTER and node.type is U32 for node in others) else None
        return None

    def _search(self, indices: range) -> None:
        """Find the cancellations in one basic block."""
        held: dict[Register, Node] = {}
        definitions: dict[Node, _Definition] = {}
        for index in indices:
            written = self._facts.semantics[index].writes if index in self._facts.semantics else ()
            results = {register: _leaf(_Word(register, index)) for register in written}
            if write := self._writes.get(index):
                words = {r: held.setdefault(r, _leaf(_Word(r, -1))) for r in registers_in([write.value])}
                value = _substituted(write.value, {register_leaf(r): word for r, word in words.items()})
                definition = _Definition(value, {word: register for register, word in words.items()})
                if write.value.op in LOGIC and len(words) > 1:
                    self._examine(index, definition, definitions)
                if is_constant(write.when, 1) and value.op is ops.FORMAL:
                    results[write.register] = value
                elif is_constant(write.when, 1):
                    definitions[results[write.register]] = definition
            held |= results

    def _examine(self, index: int, last: _Definition, definitions: dict[Node, _Definition]) -> None:
        """Record a cancellation if one of an instruction's operands also goes into another, at the same bits."""
        for word in (each for each, register in last.reads.items() if register in self._undefined.before(index)):
            readers: dict[Node, tuple[int, Register]] = {}
            whole = _expanded(last, word, definitions, readers, _LONGEST)
            is_aligned = whole is not last.value and word in walk([whole]) and _keeps_bits_in_place(whole, word)
            if is_aligned and (places := self._places(index, whole, last.reads, readers)):
                self._found[index] = _Cancellation(self._writes[index].value, whole, word, places)
                return

    def _places(
        self, index: int, whole: Node, holders: dict[Node, Register], readers: dict[Node, tuple[int, Register]]
    ) -> dict[Node, tuple[Register, Register | None]] | None:
        """Say where an instruction finds each input of an expression. Return None if there are too few registers."""
        inputs = [node for node in walk([whole]) if node.op is ops.FORMAL]
        lost = [each for each in inputs if each not in holders]
        start = min((readers[each][0] for each in lost), default=index)
        free = [register for register, until in self._busy_until.items() if until < start]
        if len(free) < 2 * len(lost):
            return None
        places: dict[Node, tuple[Register, Register | None]] = {e: (holders[e], None) for e in inputs if e in holders}
        for each, value, shadow in zip(lost, free[::2], free[1::2], strict=False):
            reader, register = readers[each]
            self._saved[reader].append((register, value, shadow))
            self._busy_until[value] = self._busy_until[shadow] = index
            places[each] = value, shadow
        return places


def _leaf(word: _Word) -> Node:
    return Node(ops.FORMAL, U32, (), word, uniform=False)


def _substituted(root: Node, values: dict[Node, Node]) -> Node:
    return Substitution(remake, lambda each: values.get(each, each))(root)


def _expanded(
    definition: _Definition,
    word: Node,
    definitions: dict[Node, _Definition],
    readers: dict[Node, tuple[int, Register]],
    depth: int,
) -> Node:
    """Return a definition's value, with the inputs that are made from `word` replaced by their own expressions.

    `readers` gains an instruction that reads each new leaf, with the register.
    """
    values = {}
    for each in (each for each in definition.reads if depth and each is not word and each in definitions):
        if word in walk([inner := _expanded(definitions[each], word, definitions, readers, depth - 1)]):
            values[each] = inner
            readers |= {leaf: (each.detail.writer, register) for leaf, register in definitions[each].reads.items()}
    return _substituted(definition.value, values) if values else definition.value


def _keeps_bits_in_place(root: Node, word: Node) -> bool:
    """Whether each bit of an expression depends on at most the same bit of a word."""
    found: dict[Node, set[_Displacement]] = {}
    for node in walk([root]):
        parts = [found[arg] for arg in node.args]
        found[node] = {frozenset()} if node is word else set().union(*parts)
        if node.op in LOGIC or node.op is ops.SELECT and not parts[0] or not any(parts):
            continue
        amount = node.args[-1]
        if node.op is ops.MUL and amount.op is ops.CONSTANT and amount.detail.bit_count() == 1:
            found[node] = {_moved(each, None, amount.detail.bit_length() - 1) for each in parts[0]}
        elif node.op in (ops.SHL, ops.LSHR) and not parts[1]:
            sign = 1 if node.op is ops.SHL else -1
            variable, factor = (None, sign * amount.detail) if amount.op is ops.CONSTANT else (amount, sign)
            found[node] = {_moved(each, variable, factor) for each in parts[0]}
        else:
            return False
    return not any(found[root])


def _moved(displacement: _Displacement, amount: Node | None, factor: int) -> _Displacement:
    factors = dict(displacement)
    factors[amount] = factors.get(amount, 0) + factor
    return frozenset(item for item in factors.items() if item[1])
