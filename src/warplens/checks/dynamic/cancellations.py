"""Undefined bits that cancel across instructions, as those of `old` do in `old ^ ((old >> n ^ field) & mask) << n`.

A rule for one instruction takes its operands' undefined bits to be independent. Here a logical instruction reads a
word, and also a value that was made from that word by logic and by shifts that undo each other. Each bit of the result
then depends on only the same bit of the word. So the whole expression is evaluated twice, with the word's undefined
bits clear and set, and a bit is defined if it comes out the same.

In a sum such as `x - (x & mask)`, the same test finds the bits in which the two terms are always equal. Those bits
can't change the difference, so they count as defined in both terms.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.dynamic.derivations import Derivations, Word
from warplens.checks.dynamic.logic_shadows import LOGIC, Shadowed
from warplens.checks.dynamic.shadows import Shadows, of_difference, of_sum, raw
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.nodes import Node, Substitution, constant, is_constant, register_leaf, walk
from warplens.ir.rules import make, remake
from warplens.ir.types import BOOL, U32, Type
from warplens.ir.values import TRUE, Value, number, select
from warplens.program.operands import Register

_LONGEST = 5
"""How many instructions and joins may lie on a path from a word back to its second use, not counting copies."""
_LINEAR = frozenset({ops.ADD, ops.SUB, ops.SHL, ops.MUL, ops.SELECT})
_Displacement = frozenset[tuple[Node | None, int]]
"""How far bits are shifted to the left: a factor for each variable amount, and for None a number of bits."""


class _Term(NamedTuple):
    is_negative: bool
    value: Node


class _Cancellation(NamedTuple):
    """An instruction's `write`, with a `whole` expression for it in which the leaf `word` occurs several times.

    For a sum, `terms` starts with the word and the term that cancels it, and `whole` is the latter. `operands` has the
    registers of the two, if the instruction uses them only for their difference.
    """

    write: Write
    word: Node
    whole: Node
    terms: tuple[_Term, ...] = ()
    operands: tuple[Node, ...] = ()


class _Expansion:
    """Expands the value of the word `last` in terms of its ancestor `word`, and of leaves for other words.

    `saves` has, for each leaf, the instructions that read its value, and where they find it.
    """

    def __init__(self, last: Word, word: Word) -> None:
        self._last = last
        self._word = word
        self._leaves: dict[Word | int, Node] = {}
        self.saves: dict[Node, dict[int, Node]] = defaultdict(dict)

    def _leaf(self, meaning: Word | int, type: Type = U32) -> Node:
        """Return the leaf for a word, or for the instruction from which a lane came to the join at an index."""
        return self._leaves.setdefault(meaning, Node(ops.FORMAL, type, (), meaning, uniform=False))

    def cancellation(self) -> _Cancellation | None:
        write = self._last.write
        assert write
        word = self._leaf(self._word)
        when, value = self._definition(self._last, {})
        assumed = {when: TRUE.node}
        if _underlying(write.value).op in LOGIC:
            whole = self._expanded(value, assumed, _LONGEST)
            is_found = whole is not value and word in walk([whole]) and _keeps_bits_in_place(whole, word)
            return _Cancellation(write, word, whole) if is_found else None
        terms = list(self._terms(_underlying(value), assumed, _LONGEST))
        for own in (term for term in terms if term.value is word):
            for term in (term for term in terms if term.is_negative != own.is_negative):
                whole = self._expanded(term.value, assumed, _LONGEST)
                if word in walk([whole]) and _keeps_bits_in_place(whole, word):
                    terms.remove(own)
                    terms.remove(term)
                    operands = self._operands(value, word, term.value, terms)
                    is_whole = operands or value is _underlying(value)
                    return _Cancellation(write, word, whole, (own, term, *terms), operands) if is_whole else None
        return None

    def _operands(self, value: Node, word: Node, term: Node, rest: list[_Term]) -> tuple[Node, ...]:
        """Return the registers in which the last instruction reads two terms, unless either goes into another term."""
        held = [self.saves[each].get(self._last.at) for each in (word, term) if each in self.saves]
        direct = [each.value for each in self._terms(_underlying(value), {}, 0)]
        is_apart = {word, term}.isdisjoint(walk(each.value for each in rest))
        return tuple(filter(None, held)) if word in direct and term in direct and is_apart else ()

    def _definition(self, word: Word, assumed: dict[Node, Node]) -> tuple[Node, Node]:
        """Return the condition and the value of the write that makes a word, with a leaf for each input."""
        assert word.write
        leaves = {}
        for register, each in word.reads.items():
            held = register_leaf(register)
            leaves[held] = self._leaf(each, held.type)
            self.saves[leaves[held]][word.at] = held
        when, value = (_substituted(_substituted(n, leaves), assumed) for n in (word.write.when, word.write.value))
        return when, value

    def _derived(self, leaf: Node, steps: int, by_sums: bool = False) -> Word | None:
        """Return a leaf's word, if that is made from the word that may cancel."""
        is_other = leaf.type is U32 and isinstance(leaf.detail, Word) and leaf.detail is not self._word
        return leaf.detail if is_other and leaf.detail.is_made_from(self._word, steps, by_sums) else None

    def _expanded(self, root: Node, assumed: dict[Node, Node], steps: int) -> Node:
        """Replace the leaves that logic and shifts have made from the word by their own expressions."""
        derived = {leaf: word for leaf in walk([root]) if (word := self._derived(leaf, steps))}
        return _substituted(root, {leaf: self._of(word, leaf, assumed, steps) for leaf, word in derived.items()})

    def _of(self, word: Word, itself: Node, assumed: dict[Node, Node], steps: int) -> Node:
        """Return the expression of a word. Where a path or a guard has given it another value, that is `itself`."""
        if word is self._word:
            return self._leaf(word)
        if not word.is_made_from(self._word, steps):
            return itself
        if word.write:
            when, value = self._definition(word, assumed)
            taken = self._expanded(value, assumed | {when: TRUE.node}, steps - 1)
            return make(ops.SELECT, U32, when, taken, itself)
        came_from = self._leaf(word.at)
        result = itself
        for end, arm in word.arms.items():
            self.saves[came_from][end] = constant(U32, end)
            result = make(
                ops.SELECT, U32, (raw(came_from) == end).node, self._of(arm, itself, assumed, steps - 1), result
            )
        return result

    def _terms(self, node: Node, assumed: dict[Node, Node], steps: int) -> Iterator[_Term]:
        """Split a value into the terms whose sum it is. A shift to the left is applied to each term."""
        word = self._derived(node, steps, by_sums=True)
        if word and word.write and word.write.value.op in _LINEAR:
            when, value = self._definition(word, assumed)
            is_sum = is_constant(when, 1) and (inner := list(self._terms(value, assumed, steps - 1)))[1:]
            yield from inner if is_sum else [_Term(False, node)]
        elif node.op in (ops.ADD, ops.SUB):
            yield from self._terms(node.args[0], assumed, steps)
            yield from _negated(self._terms(node.args[1], assumed, steps), node.op is ops.SUB)
        elif _is_complement(node):
            yield from _negated(self._terms(node.args[0], assumed, steps), True)
            yield _Term(False, node.args[1])
        elif _is_negative_product(node):
            positive = make(ops.MUL, U32, node.args[0], constant(U32, -node.args[1].detail))
            yield from _negated(self._terms(positive, assumed, steps), True)
        elif node.op in (ops.SHL, ops.MUL) or node.op is ops.SELECT and is_constant(node.args[2], 0):
            position = int(node.op is ops.SELECT)
            for is_negative, part in self._terms(node.args[position], assumed, steps):
                yield _Term(is_negative, make(node.op, U32, *node.args[:position], part, *node.args[position + 1 :]))
        else:
            yield _Term(False, node)


class Cancellations:
    """Finds a kernel's cancellations. Inputs that only earlier instructions read are saved in `spare` registers."""

    def __init__(self, facts: Facts, derivations: Derivations, spare: Iterable[Register]) -> None:
        self._facts = facts
        self._derivations = derivations
        self._found: dict[int, list[tuple[_Cancellation, dict[Node, Node]]]] = defaultdict(list)
        """Each instruction's cancellations, with the value of each of their leaves there."""
        self._saved: dict[int, list[tuple[Node, Register, Register]]] = defaultdict(list)
        """The values that each instruction saves, with the registers for them and for their shadows."""
        self._restored: dict[int, list[tuple[Register, Register]]] = defaultdict(list)
        self._busy = dict.fromkeys(spare, 0)
        """For each spare register, the bit set of the instructions across which it holds something."""
        for last in derivations:
            for word in _candidates(last):
                expansion = _Expansion(last, word)
                if (found := expansion.cancellation()) and self._place(found, expansion, last, word):
                    break

    def effects(self, index: int, shadows: Shadows) -> Iterator[Write]:
        """Yield the writes that save an instruction's inputs. If bits cancel in its result, tell `shadows`."""
        for node, value, shadow in self._saved.get(index, ()):
            yield Write(value, raw(node).to(U32).node, TRUE.node)
            yield Write(shadow, shadows.of(node).to(U32).node, TRUE.node)
        for value, shadow in self._restored.get(index, ()):
            shadows.known[register_leaf(value)] = raw(register_leaf(shadow))
        changes = [_cancelled(found, inputs, shadows) for found, inputs in self._found.get(index, ())]
        if changes:
            # What was derived on the way rests on the operands' old shadows.
            shadows.known = {node: shadow for node, shadow in shadows.known.items() if not node.args}
            shadows.known |= {node: shadow for change in changes for node, shadow in change.items()}

    def _place(self, found: _Cancellation, expansion: _Expansion, last: Word, word: Word) -> bool:
        """Record a cancellation, and have its inputs saved. Return False if there are too few registers for that."""
        roots = [found.word, found.whole, *(term.value for term in found.terms[2:] if not found.operands)]
        saves = {leaf: expansion.saves[leaf] for leaf in walk(roots) if leaf.op is ops.FORMAL}
        inputs = {leaf: places[last.at] for leaf, places in saves.items() if last.at in places}
        lost = [leaf for leaf in saves if leaf not in inputs]
        savers = [index for leaf in lost for index in saves[leaf]]
        block = self._facts.graph.blocks[last.node]
        is_near = all(block.start <= index < last.at for index in savers)
        spans = [range(min(savers, default=0), last.at + 1)] if is_near else self._derivations.between(word, last)
        span = sum((1 << each.stop) - (1 << each.start) for each in set(spans))
        free = [register for register, busy in self._busy.items() if not busy & span]
        if len(free) < 2 * len(lost):
            return False
        for leaf, value, shadow in zip(lost, free[::2], free[1::2], strict=False):
            for index, node in saves[leaf].items():
                self._saved[index].append((node, value, shadow))
            self._restored[last.at].append((value, shadow))
            self._busy[value] |= span
            self._busy[shadow] |= span
            inputs[leaf] = (raw(register_leaf(value)) != 0).node if leaf.type is BOOL else register_leaf(value)
        self._found[last.at].append((found, inputs))
        return True


def _cancelled(found: _Cancellation, inputs: dict[Node, Node], shadows: Shadows) -> dict[Node, Value]:
    """Return the shadows that a cancellation improves: that of the result, or those of the two operands."""

    def shadowed(root: Node, word: Value | None = None) -> Shadowed:
        node = _substituted(root, inputs if word is None else inputs | {found.word: word.node})
        return Shadowed(raw(node), shadows.of(node))

    word = shadowed(found.word)
    clear, set_ = (shadowed(found.whole, extreme) for extreme in (word.least, word.most))
    is_written = raw(found.write.when) & ~shadows.of(found.write.when)  # Otherwise an operand may stay as the result.
    unsure = clear.shadow | set_.shadow | select(is_written, number(U32, 0), -1)
    varying = unsure | clear.value ^ set_.value
    if not found.terms:
        return {found.write.value: varying & shadows.of(found.write.value)}
    differing = unsure | clear.value ^ word.least | set_.value ^ word.most
    if found.operands:
        return {operand: shadows.of(operand) & differing for operand in found.operands}
    pair = Shadowed(word.value, word.shadow & differing), Shadowed(shadowed(found.whole).value, varying & differing)
    a, b = reversed(pair) if found.terms[0].is_negative else pair
    total = Shadowed(a.value - b.value, of_difference(a, b))
    for is_negative, node in found.terms[2:]:
        term = shadowed(node)
        value = total.value - term.value if is_negative else total.value + term.value
        total = Shadowed(value, (of_difference if is_negative else of_sum)(total, term))
    return {found.write.value: total.shadow & shadows.of(found.write.value)}


def _candidates(last: Word) -> list[Word]:
    """Return the words that reach an instruction both as an operand or a term, and by way of another word."""
    assert last.write
    value = _underlying(last.write.value)
    if value.op not in (*LOGIC, ops.ADD, ops.SUB) or value.type is not U32:
        return []
    is_sum = value.op not in LOGIC
    users = list(_linear_steps(last, _LONGEST)) if is_sum else [last]
    if is_sum and not any(word.write and _subtracts(word.write.value) for word in users):
        return []
    inputs = dict.fromkeys(each for word in users for register, each in word.reads.items() if "R" in register.file)
    return [word for word in inputs if any(each is not word and each.is_made_from(word, _LONGEST) for each in inputs)]


def _linear_steps(word: Word, steps: int) -> Iterator[Word]:
    """Yield a word, and the sums and shifts that go into it."""
    yield word
    for each in word.reads.values() if steps > 1 else ():
        if each.write and each.write.value.op in _LINEAR:
            yield from _linear_steps(each, steps - 1)


@functools.lru_cache(maxsize=1024)
def _subtracts(root: Node) -> bool:
    return any(node.op is ops.SUB or _is_complement(node) or _is_negative_product(node) for node in walk([root]))


def _is_complement(node: Node) -> bool:
    return node.op is ops.XOR and is_constant(node.args[1], -1)


def _is_negative_product(node: Node) -> bool:
    factor = node.args[1] if node.op is ops.MUL else None
    return bool(factor and factor.op is ops.CONSTANT and 1 << 31 < factor.detail <= U32.mask)


def _underlying(node: Node) -> Node:
    """Return the difference of two words of which a node is the borrow, or the part of a wide difference.

    Any other node is returned as it is.
    """
    match node:
        case Node(op=ops.HIGH, args=(Node(op=ops.SUB, args=(Node(op=ops.PACK) as a, Node(op=ops.PACK) as b)),)):
            return make(ops.SUB, U32, a.args[1], b.args[1])
        case Node(op=ops.OR, args=(Node(op=ops.ULT, args=(Node(op=ops.ADD) as total, _)), _)):
            return total
    return node


def _negated(terms: Iterable[_Term], negates: bool) -> Iterator[_Term]:
    return (_Term(term.is_negative != negates, term.value) for term in terms)


def _substituted(root: Node, values: dict[Node, Node]) -> Node:
    substitution = Substitution(remake)
    substitution.known |= values
    return substitution(root)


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
