"""Encode one instruction as bytecode, without regard to the others.

Operations read registers and constants where they are. One whose result goes to a register stores it there itself,
if no later operation needs that result or the register's old value. So most instructions are a single operation.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from warplens import collector
from warplens.codegen.interpreter import handlers, names
from warplens.codegen.interpreter.format import CONSTANT_TAG, SLOT_BYTES, WORD, Base, operand
from warplens.ir import ops
from warplens.ir.effects import Atomic, Branch, Call, Control, Effect, Fence, Load, ShadowWrite, Store, Write, inputs
from warplens.ir.nodes import Node, is_constant, register_leaf, walk
from warplens.ir.types import BOOL
from warplens.native.records import offset_of
from warplens.runtime.state import Warp, register_offset

_LANE_REPEATS = {1: WORD, 8: 0x01010101, 16: 0x00010001, 32: 1}
"""By a constant's bits, the factor that repeats it throughout a word."""
_ARITHMETIC = frozenset({ops.FADD, ops.FMUL, ops.FMA})
_COMPARISONS = frozenset({ops.EQ, ops.ULT, ops.SLT})
_type_of = attrgetter("type")


class EncodedInstruction(NamedTuple):
    """The bytecode of one instruction, and the size of the frame that it needs.

    `words` compute every value and write the registers. `transfers` pairs each change of control with the operands of
    its inputs. An instruction that `needs_pc` must be preceded by `set_pc`.
    """

    words: list[int]
    transfers: list[tuple[Branch | Control, list[int]]]
    needs_pc: bool
    frame_bytes: int


_Operation = tuple[Sequence[int], Sequence[Node], Sequence[Node]]
"""An operation whose values have no places yet: its handler's name with its numbers, its inputs, and its results."""


def _bits_of(node: Node) -> Node:
    """Skip the casts around a value, since they leave its bytes as they are."""
    while node.op is ops.BITCAST:
        node = node.args[0]
    return node


@functools.lru_cache(maxsize=1 << 12)
def _standing_operand(node: Node) -> int | None:
    """Return the operand for a leaf that can be read where it is, or None if an operation must load it."""
    if node.op is ops.CONSTANT and node.type.bits in _LANE_REPEATS:
        return CONSTANT_TAG | int(node.detail) * _LANE_REPEATS[node.type.bits]
    if node.op is ops.REGISTER and not node.uniform:
        return operand(Base.WARP, register_offset(node.detail))
    return operand(Base.WARP, offset_of(Warp, "active")) if node.op is ops.ACTIVE else None


def _operation_for(node: Node) -> _Operation:
    """Return the operation that computes a node. The two commonest pairs of operations have a handler in common."""
    if node.args:
        inner = node.args[0]
        is_pair = node.op is ops.CANONICAL and inner.op in _ARITHMETIC
        is_pair = is_pair or node.op is ops.XOR and inner.op in _COMPARISONS and is_constant(node.args[1], 1)
        main, then = (inner, node.op) if is_pair else (node, None)
        name = names.of_operation(main.op, main.type, tuple(map(_type_of, main.args)), main.detail, then)
        return (name,), [_bits_of(each) if each.op is ops.BITCAST else each for each in main.args], (node,)
    head: Sequence[int]
    if node.op is ops.REGISTER:
        head = names.of_writer(handlers.read, node.type, node.uniform), operand(Base.WARP, register_offset(node.detail))
    elif node.op is ops.CONSTANT:
        head = names.of_writer(handlers.wide_constant), node.detail & WORD, node.detail >> 32
    elif node.op is ops.CONSTANT_WORD:
        head = names.of_writer(handlers.constant_word), *node.detail
    else:
        head = (names.of_writer(handlers.clock) if node.op is ops.CLOCK else names.of_leaf(node),)
    return head, (), (node,)


class _Encoder:
    """Encodes the effects of one instruction.

    Operations wait in `_pending` until it is known which of them can store to a register. `_places` has the operand of
    each value so far, which is zero while its operation is pending.
    """

    def __init__(self, effects: tuple[Effect, ...]) -> None:
        self._words: list[int] = []
        self._pending: list[_Operation] = []
        self._places: dict[Node, int] = {}
        self._frame_bytes = SLOT_BYTES
        self._needs_pc = False

        writes = list({effect.register: effect for effect in effects if isinstance(effect, Write)}.values())
        transfers = [(e, [_bits_of(node) for node in inputs(e)]) for e in effects if isinstance(e, Branch | Control)]
        self._kept = [node for _, nodes in transfers for node in nodes]
        """The values that are needed after the writes."""
        self._copied = self._read_too_late(effects, writes)

        for effect in effects:
            if isinstance(effect, Load | Store | Atomic | Fence | Call):
                self._access(effect)
        self._compute(self._kept)
        shadows = [write for write in writes if isinstance(write, ShadowWrite)]
        others = [write for write in writes if not isinstance(write, ShadowWrite)]
        if shadows and not any(write.register.copy for write in others):
            self._write_shadows(shadows)
            writes = others
        self._write(writes)
        placed = [(transfer, [self._places[node] for node in nodes]) for transfer, nodes in transfers]
        self.encoded = EncodedInstruction(self._words, placed, self._needs_pc or bool(placed), self._frame_bytes)

    def _read_too_late(self, effects: Iterable[Effect], writes: Sequence[Write]) -> set[Node]:
        """Return the registers that must be copied to slots, because they may change before they are last read."""
        late = set(self._kept)
        if len(writes) > 1:
            late.update(_bits_of(node) for write in writes for node in (write.value, write.when))
        found = late.intersection(register_leaf(write.register) for write in writes) if late else late
        return found.union(*(map(register_leaf, e.in_place) for e in effects if isinstance(e, Call)))

    def _compute(self, roots: Sequence[Node]) -> None:
        """Add the operations for whichever of `roots` and their arguments have no place yet."""
        places = self._places
        stack: list[Node | _Operation] = [*reversed(roots)]
        while stack:
            item = stack.pop()
            if isinstance(item, tuple):
                self._pending.append(item)
            elif item in places:
                continue
            elif not item.args and item not in self._copied and (standing := _standing_operand(item)):
                places[item] = standing
            else:
                places[item] = 0
                operation = _operation_for(item)
                stack += (operation, *operation[1][::-1])
                self._needs_pc |= item.op is ops.CLOCK

    def _access(self, effect: Load | Store | Atomic | Fence | Call) -> None:
        """Add a memory effect. No register may be written before it, since it may fault."""
        self._needs_pc = True
        typed = inputs(effect)
        given = [_bits_of(node) for node in typed]
        self._compute(given)
        self._flush()
        results = () if isinstance(effect, Store | Fence) else effect.results
        self._places.update(dict.fromkeys(results, 0))
        self._pending.append(((names.of_access(effect, typed),), given, results))

    def _write_shadows(self, writes: Sequence[Write]) -> None:
        """Add the writes of shadows, behind a test that skips them while no bit that they involve is undefined."""
        self._flush()
        before = dict(self._places)
        start = len(self._words)
        self._write(writes)
        sources = (node.detail for node in walk(write.value for write in writes) if node.op is ops.REGISTER)
        tested = [r for r in dict.fromkeys([*(write.register for write in writes), *sources]) if r.copy]
        vectors = [register for register in tested if register.file == "R"]
        words = [register for register in tested if register.file != "R"]
        places = (operand(Base.WARP, register_offset(register)) for register in (*vectors, *words))
        name = names.of_writer(handlers.skip_if_zero, len(vectors), len(words))
        self._words[start:start] = (name, *places, len(self._words) - start)
        self._places = before

    def _write(self, writes: Sequence[Write]) -> None:
        """Compute the new values, and add the operations that write them."""
        pairs = [(_bits_of(write.value), write.when) for write in writes]
        needed = [node for pair in pairs for node in pair]
        self._compute(needed)
        needed += self._kept
        last_reads = {node: at for at, (_, given, _) in enumerate(self._pending) for node in given}
        made = {node: at for at, (_, _, results) in enumerate(self._pending) for node in results}
        direct: dict[Node, int] = {}
        rest = []
        for write, (value, when) in zip(writes, pairs, strict=True):
            old = register_leaf(write.register)
            place = operand(Base.WARP, register_offset(write.register))
            is_only_use = value in made and value not in last_reads and needed.count(value) == 1
            is_free = is_only_use and last_reads.get(old, 0) <= made[value] and old not in self._copied
            if is_free and is_constant(when, 1) and not old.uniform:
                direct[value] = place
            else:
                name = names.of_writer(handlers.write, old.type is BOOL, old.uniform)
                rest.append(((name, place), (value, when), ()))
        self._pending += rest
        self._flush(direct)

    def _flush(self, direct: Mapping[Node, int] = {}) -> None:
        """Encode the pending operations. A result goes to the register that `direct` gives it, or to a new slot."""
        words = self._words
        for head, given, results in self._pending:
            words += head
            words += map(self._places.__getitem__, given)
            for node in results:
                if (place := direct.get(node)) is None:
                    place = operand(Base.FRAME, self._frame_bytes)
                    self._frame_bytes += SLOT_BYTES
                self._places[node] = place
                words.append(place)
        self._pending.clear()


@functools.lru_cache(maxsize=1 << 14)
def encode_instruction(effects: tuple[Effect, ...]) -> EncodedInstruction:
    encoded = _Encoder(effects).encoded
    collector.exempt((encoded, encoded.words, encoded.transfers))
    return encoded
