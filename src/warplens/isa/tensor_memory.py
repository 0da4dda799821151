"""Blackwell's tensor memory, and the matrix unit that works on it. One thread starts that unit's operations."""

import functools
import re

from warplens.ir import warp
from warplens.ir.effects import AfterMatrices
from warplens.ir.types import F32, S32, U32, U64
from warplens.ir.values import FALSE, TRUE, Value, canonical, maximum, minimum, number, pair, select
from warplens.isa import tensor_arithmetic as arithmetic
from warplens.isa.barriers import arrive_in_blocks
from warplens.isa.bulk_copies import uniforms
from warplens.isa.floating import extreme
from warplens.isa.matrices import ADDS_ROLE, SPARSITY_ROLE
from warplens.isa.operation import NotModelled, OperandSlot, Operation
from warplens.isa.products import TileProduct
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import ZERO, Name, Register
from warplens.runtime.units import tensor_memory
from warplens.runtime.units.matrix_tiles import Packing
from warplens.runtime.units.tensor_memory import TransferShape
from warplens.runtime.units.tensor_products import ProductMode, multiply_into_tensor

_NAMED = re.compile(r"(\w+)\[UR(\d{1,3}|Z)(?:\+(-?0x[0-9a-fA-F]{1,8}))?\]")
_AT_ONCE = 8  # The most results that one call returns.
_SHAPES = {"16dp64bit": TransferShape.LANES_16_BITS_64, "16dp128bit": TransferShape.LANES_16_BITS_128}
_SHAPES |= {"16dp256bit": TransferShape.LANES_16_BITS_256}
_REGISTERS = {TransferShape.LANES_16_BITS_128: 2, TransferShape.LANES_16_BITS_256: 4}
_HALF_WARPS = {"16dp32bit_t0_t15": 0, "16dp32bit_t16_t31": 1}
# For each shape of copy: the chunks in a row, and a digit for each 32 lanes that says which 32 rows they get.
_COPIES = {"128dp128bit": (1, 0x3210), "4x32dp128bit": (1, 0x0000)}
_COPIES |= {"2x64dp128bit_lw02_lw13": (1, 0x1010), "2x64dp128bit_lw01_lw23": (1, 0x1100)}
_FACTORS = {"UTCHMMA": (ProductMode.WIDE_FLOATS, "F16"), "UTCQMMA": (ProductMode.BYTE_FLOATS, "E4M3")}
_FACTORS |= {"UTCIMMA": (ProductMode.INTEGERS, "S8"), "UTCOMMA": (ProductMode.NIBBLES, "E2M1x2")}
_ADDRESS_ROLE = "the address in tensor memory: the lane in its high half, and the column in its low half"
_HALVINGS_ROLE = "how often to halve what is added"
_PRODUCT_ROLES: dict[int | OperandSlot, str] = {
    0: "A, the left factor: its descriptor in shared memory, or its address in tensor memory",
    1: "B, the right factor: its descriptor in shared memory",
    2: "D, the address in tensor memory of the result, which is also what is added",
    3: f"the address in tensor memory of {SPARSITY_ROLE}, if A is sparse",
    4: "the descriptor of the product: its shape and the types of its elements",
}

defines = functools.partial(instruction, since=100, until=120)


def _is_named(slot: OperandSlot, space: str) -> bool:
    return isinstance(slot.operand, Name) and slot.operand.text.startswith(f"{space}[")


def _named(op: Operation, which: int | OperandSlot, space: str, count: int = 1) -> list[Value]:
    """Read an operand such as `tmem[UR4+0x8]`. Return that sum, then the next `count - 1` uniform registers."""
    found = _NAMED.fullmatch(op.name(which))
    if not found or found[1] != space:
        raise op[which].refuse(f"{space}[UR]")
    first = Register("UR", ZERO if found[2] == "Z" else int(found[2]))
    op[which].registers = [first.following(i) for i in range(count)]
    words = [op.get(register) for register in op[which].registers]
    return [words[0] + int(found[3] or "0", 16), *words[1:]]


def _matrix(op: Operation, which: int) -> Value:
    """Read a `gdesc` operand, the 64-bit descriptor of a matrix in shared memory."""
    low, high = _named(op, which, "gdesc", 2)
    return pair(low, high)


@defines("UTCATOMSWS", unit=Unit.UNIFORM, traits=Trait.TENSOR_MEMORY)
def allocate_tensor_memory(op: Operation) -> None:
    """Allocate tensor memory in units of 32 columns, and say whether there was room. `.AND` frees all but a mask's."""
    if op.has("AND"):
        op.discard([op[0]])
        op.call(tensor_memory.keep_columns, op.read(1, U32))
        return
    op.choose({"FIND_AND_SET": True})
    op.choose({"ALIGN": True})
    first, found = op.call(tensor_memory.allocate_columns, op.read(2, U32), op.has("2CTA"), results=2)
    op.write(0, warp.first(found, op.executing) != 0)
    op.write(1, warp.first(first, op.executing))


@defines("UVIRTCOUNT", unit=Unit.UNIFORM)
def give_up_allocation(op: Operation) -> None:
    """Promise to allocate no more tensor memory, so that another block may start. Here each block has its own."""
    op.choose({"DEALLOC": True})
    op.choose({"SMPOOL": True})
    op.immediate(0)


def _shape(op: Operation) -> tuple[TransferShape, int]:
    """Consume the shape of a load or store, and return it with its number of registers.

    A shape for half of the warp also removes the other half from the guard.
    """
    shape = op.choose(_SHAPES, TransferShape.LANES_32_BITS_32)
    if shape is TransferShape.LANES_32_BITS_32 and (half := op.which(*_HALF_WARPS)):
        shape = TransferShape.LANES_16_BITS_32
        op.guard &= _HALF_WARPS[half] == warp.LANE >> 4
    return shape, _REGISTERS.get(shape, 1) * op.choose({f"x{1 << i}": 1 << i for i in range(1, 8)}, 1)


def _extreme(op: Operation, words: list[Value]) -> Value:
    """Return the minimum or maximum of the loaded words, for `LDTM.STAT`."""
    how = op.choose({name: name for name in ("MIN", "MAX", "MINABS", "MAXABS")})
    if op.has("F32"):
        values = [abs(word.view(F32)) if how.endswith("ABS") else word.view(F32) for word in words]
        keeps_nan = op.has("NAN")
        smaller = TRUE if how.startswith("MIN") else FALSE
        return canonical(functools.reduce(lambda a, b: extreme(a, b, smaller, keeps_nan), values))
    if how.endswith("ABS"):
        raise NotModelled(f".{how} is modelled only with .F32")
    type = op.choose({"S32": S32}, U32)
    return functools.reduce(minimum if how == "MIN" else maximum, [word.view(type) for word in words])


@defines("LDTM", unit=Unit.TENSOR_MEMORY, traits=Trait.TENSOR_MEMORY)
def load_tensor_memory(op: Operation) -> None:
    """Load from the warp's 32 lanes of tensor memory. By default a thread gets its own lane, a column to a register.

    The other shapes spread 16 lanes over the warp. `.STAT` also gives each thread the least or the most of its values.
    """
    statistic = op.take(0, "gets the least or the most of the values") if op.has("STAT") else None
    shape, count = _shape(op)
    op.describe({0: "gets the values", 1: _ADDRESS_ROLE})
    details = _named(op, 1, "tmem")[0], shape, op.has("PACK16BIT")
    words = []
    for first in range(0, count, _AT_ONCE):
        some = min(count, _AT_ONCE)
        words += op.call(tensor_memory.load_tensor, *details, first, some, results=some)
    op.write_words(0, words)
    if statistic:
        op.write(statistic, _extreme(op, words))


@defines("STTM", unit=Unit.TENSOR_MEMORY, traits=Trait.TENSOR_MEMORY)
def store_tensor_memory(op: Operation) -> None:
    """Start to store to tensor memory, in the shapes of `LDTM`. `FENCE.VIEW.ASYNC.T` waits for it."""
    shape, count = _shape(op)
    op.describe({0: _ADDRESS_ROLE, 1: "the values"})
    details = _named(op, 0, "tmem")[0], shape, op.has("EXPAND16BIT")
    words = op.read_words(1, count)
    for first in range(0, count, WARP_SIZE):
        some = words[first:][:WARP_SIZE]
        op.call(tensor_memory.store_tensor, *details, first, len(some), operands=some)


@defines("UTCCP", unit=Unit.UNIFORM, traits=Trait.TENSOR_MEMORY | Trait.ASYNC_COPY)
def copy_to_tensor_memory(op: Operation) -> None:
    """Start to copy a matrix from shared memory to tensor memory, a row to a lane. By default it is 128 by 256 bits."""
    op.choose({"T": True})
    op.choose({"S": True})
    shape = op.choose(_COPIES, (2, 0x3210))
    packing = op.choose({"U4x16P64": Packing.FOUR, "U6x16P32": Packing.SIX}, Packing.NONE)
    op.describe({0: _ADDRESS_ROLE, 1: "the descriptor of the matrix in shared memory"})
    op.call(tensor_memory.copy_to_tensor, *_named(op, 0, "tmem"), _matrix(op, 1), *shape, packing, op.has("2CTA"))


def _routines(op: Operation, type: str, scales: int) -> list[Value]:
    """Return the addresses of the routines for the usual sums, for F16 sums and for TF32 factors.

    The instruction descriptor chooses among them when the kernel runs.
    """

    def routine(type: str, total: str) -> Value:
        kind = TileProduct(16, 256 // arithmetic.BITS[type], type, type, total, *arithmetic.widths(op.arch, type))
        return kind._replace(sparse=True, scales=scales, described=True, spaced=True).routine.address

    usual = routine(type, "S32" if type == "S8" else "F32")
    has_half_sums = type != "S8" and not scales
    return [usual, routine(type, "F16") if has_half_sums else usual, routine("TF32", "F32") if type == "F16" else usual]


@defines("UTCHMMA", "UTCQMMA", "UTCIMMA", "UTCOMMA", unit=Unit.UNIFORM, traits=Trait.TENSOR_MEMORY | Trait.MATRIX)
def multiply_in_tensor_memory(op: Operation) -> None:
    """Start to multiply A, in shared or tensor memory, by B in shared memory, and to add that to tensor memory.

    The factors are 16-bit floats or TF32 (`H`), floats in bytes (`Q`), integers (`I`) or 4-bit floats (`O`), and
    `idesc` gives their types and the shape. The fourth operand is a sparse A's metadata. After `idesc` come the scales'
    addresses or a mask, a predicate without which nothing is added, and how often to halve what is.
    """
    mode, type = _FACTORS[op.opcode]
    mode |= op.choose({"2CTA": ProductMode.PAIR, "WS": ProductMode.WEIGHT_STATIONARY}, ProductMode(0))
    for slot in op.slots[:2]:
        while slot.take_suffix("A_KEEP", "A_REUSE", "B_KEEP", "B_REUSE", "BUFFER1", "BUFFER2", "BUFFER3"):
            pass
    if _is_named(op[0], "tmem"):
        mode |= ProductMode.A_IN_TENSOR_MEMORY
    a = _named(op, 0, "tmem")[0].to(U64) if ProductMode.A_IN_TENSOR_MEMORY in mode else _matrix(op, 0)
    places = *_named(op, 4, "idesc"), a, _matrix(op, 1), *_named(op, 2, "tmem"), *_named(op, 3, "tmem")
    zero = number(U32, 0)
    halvings = number(U32, op.immediate(op.take(-1, _HALVINGS_ROLE)) if type == "F16" and op[-1].is_literal else 0)
    adds = op.predicate(op.take(-1, ADDS_ROLE))
    op.describe(_PRODUCT_ROLES)
    scales = 0
    addresses = [zero, zero]
    masks = []
    if type == "E2M1x2" or type == "E4M3" and len(op) > 5 and _is_named(op[5], "tmem"):
        mode |= ProductMode.SCALED
        scales = 1 if type == "E4M3" else op.choose({"4X": 4, "BLOCK16": 4}, 2)
        op.describe({5: "the addresses in tensor memory of A's scales and of B's"})
        addresses = _named(op, 5, "tmem", 2)
    elif len(op) > 5:
        op.describe({5: "the mask of the parts of the result that are left out"})
        masks = op.read_words(5, 8 if ProductMode.PAIR in mode else 2 if ProductMode.WEIGHT_STATIONARY in mode else 4)
    operands = [*addresses, halvings, *masks, *[zero] * (8 - len(masks))]
    modes = select(adds, mode | ProductMode.ADDS, mode)
    op.call(multiply_into_tensor, *_routines(op, type, scales), modes, *places, operands=operands)


@defines("UTCBAR", unit=Unit.UNIFORM, traits=Trait.MATRIX | Trait.BLOCK_BARRIER)
def commit_tensor_work(op: Operation) -> None:
    """Arrive at an mbarrier once the products and copies that this thread started have ended."""
    op.allow("2CTA")
    op.discard([op[1]])
    op.describe({0: "the address of the mbarrier", 1: "is not used"})
    blocks = op.read(op.take(2, "the mask of the blocks to arrive in"), U32) if op.has("MULTICAST") else None
    op.effects.append(AfterMatrices())
    arrive_in_blocks(op, uniforms(op, 0, 1)[0], blocks)
