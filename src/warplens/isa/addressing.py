"""Turn a memory operand into an access, and emit the loads, stores and atomics of every memory instruction."""

from collections.abc import Callable, Sequence

from warplens.ir import ops
from warplens.ir.effects import Access, Atomic, Load, Space, Store
from warplens.ir.nodes import Node, leaf
from warplens.ir.types import S8, S16, U8, U16, U32, U64, Type
from warplens.ir.values import TRUE, Value, high_word, low_word, number, pair, select
from warplens.isa.operation import NotModelled, OperandSlot, Operation
from warplens.program.addresses import CONSTANT_BANK_BYTES, CONSTANT_BANKS, NARROW_MASK, NARROW_WINDOW_BITS
from warplens.program.operands import Memory, RegisterOperand

# A width is the type of each word moved, and their number.
WIDTHS = {"U8": (U8, 1), "S8": (S8, 1), "U16": (U16, 1), "S16": (S16, 1), "32": (U32, 1), "64": (U32, 2)}
WIDTHS |= {"128": (U32, 4)}

# The host keeps memory coherent, and atomics and fences order it, so these cache hints and scopes change no result.
CACHING: tuple[str, ...] = (
    "CA",
    "CG",
    "CS",
    "CV",
    "CI",
    "LU",
    "WB",
    "WT",
    "EF",
    "EN",
    "EL",
    "EU",
    "NA",
    "U",
    "CONSTANT",
    "PRIVATE",
)
CACHING += ("LTC64B", "LTC128B", "LTC256B")
ORDERING = ("WEAK", "STRONG", "MMIO", "CTA", "SM", "GPU", "SYS")
_SCALES = {"X4": 2, "X8": 3, "X16": 4}


def width(op: Operation) -> tuple[Type, int]:
    """Consume the width modifier. Return the type of each word that is moved, and the number of words."""
    return op.choose(WIDTHS, (U32, 1))


def address(op: Operation, which: int | OperandSlot, space: Space) -> tuple[Value, Value]:
    """Return the low and high words of a memory operand's address. In constant space the high word is the bank."""
    slot = op[which]
    memory = slot.operand
    if not isinstance(memory, Memory) or (memory.bank is not None) != (space is Space.CONSTANT):
        raise slot.refuse("an address")
    if (memory.bank or 0) >= CONSTANT_BANKS:
        raise NotModelled(f"there is no constant bank {memory.bank:#x}")
    slot.used = True
    if memory.descriptor:  # A descriptor holds only cache policies, so its value is read but not used.
        for register in op.tuple_at(memory.descriptor, 2):
            op.get(register)
    windowed = space in (Space.GLOBAL, Space.GENERIC)
    type = U64 if windowed and op.has("E") else U32
    total = sum((_term(op, term, type) for term in memory.terms), number(type, 0)) + memory.offset
    if type is U64:
        return low_word(total), high_word(total)
    if windowed:
        return total & NARROW_MASK, total >> NARROW_WINDOW_BITS
    # An offset has 16 signed bits, so the upper half of a bank has negative offsets.
    if space is Space.CONSTANT and memory.offset < 0:
        total = select(total.bit(31), total + CONSTANT_BANK_BYTES, total)
    return total, number(U32, memory.bank or 0)


def _term(op: Operation, term: RegisterOperand, type: Type) -> Value:
    """Return the value that one register adds to an address, widened or scaled as its suffix says."""
    value = op.get(term.register)
    if type is U64 and term.suffixes in ((), ("64",)):
        return pair(value, op.get(op.tuple_at(term.register, 2)[1]))
    if term.suffixes in ((), ("U32",)):
        return value.to(type)
    if type is U32 and len(term.suffixes) == 1 and term.suffixes[0] in _SCALES:
        return value << _SCALES[term.suffixes[0]]
    raise NotModelled(f".{'.'.join(term.suffixes)} in this address is not modelled")


def access(op: Operation, space: Space, place: tuple[Value, Value], size: int, when: Value = TRUE) -> Access:
    """Describe an access of `size` bytes by the lanes in which both the guard and `when` hold."""
    return Access(
        space,
        place[0].node,
        place[1].node,
        size,
        (op.guard & when).node,
        within_block=op.mentions("CTA", "SM"),
        system_wide=op.mentions("SYS", "CV", "WT"),
        read_only=op.mentions("CONSTANT"),
    )


def _results(op: Operation, target: Access, uniform: bool) -> list[Value]:
    """Make the leaves that stand for the words which the next effect loads."""
    words = range(max(target.size // 4, 1))
    return [Value(leaf(ops.LOADED, U32, (len(op.effects), word), uniform), U32) for word in words]


def load(op: Operation, source: Access) -> list[Value]:
    """Emit a load, and return its words. A load of one or two bytes is zero-extended."""
    words = _results(op, source, source.is_uniform)
    op.effects.append(Load(source, _nodes(words)))
    return words


def store(op: Operation, target: Access, words: Sequence[Value], asynchronous: bool = False) -> None:
    op.effects.append(Store(target, _nodes(words), asynchronous))


def modify(op: Operation, target: Access, update: Callable[..., Value], *operands: Value) -> Value:
    """Atomically replace `old` in memory by `update(old, *operands)`, and return `old`."""
    type = {2: U16, 4: U32, 8: U64}[target.size]
    types = (type, *(operand.type.raw for operand in operands))
    formals = [Value(leaf(ops.FORMAL, kind, i, uniform=True), kind) for i, kind in enumerate(types)]
    old = _results(op, target, uniform=False)
    op.effects.append(Atomic(target, _nodes(operands), _nodes(formals), update(*formals).raw.node, _nodes(old)))
    return pair(old[0], old[1]) if type is U64 else old[0]


def _nodes(values: Sequence[Value]) -> tuple[Node, ...]:
    return tuple(value.raw.node for value in values)
