"""Matrix products of one warp."""

import math
import re
from collections.abc import Sequence

from warplens.ir import routines
from warplens.ir.routines import Routine
from warplens.ir.types import F64, U32
from warplens.ir.values import TRUE, Value, high_word, low_word, pair, select
from warplens.ir.warp import LANE, permuted
from warplens.isa import tensor_arithmetic as arithmetic
from warplens.isa.convert import signs_unless_nan
from warplens.isa.operation import NotModelled, OperandSlot, Operation
from warplens.isa.products import TileProduct, as_words
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.instruction import Form
from warplens.runtime.units.product_layout import OperandRow

_INTEGER_KINDS = ("S8", "U8", "S4", "U4")
_SIGN_BITS = {"F16": 0x80008000, "BF16": 0x80008000, "TF32": 0x80000000}
_SHAPES = {f"{m}8{k}": (m, k) for m in (8, 16) for k in (4, 8, 16, 32, 64, 128, 256)}
_SHAPES |= {f"{m}x8x{k}": (m, k) for m, k in _SHAPES.values()}
_ROLES: dict[int | OperandSlot, str] = {
    0: "D, this lane's part of the result A * B + C",
    1: "A, this lane's part of the left factor",
    2: "B, this lane's part of the right factor",
    3: "C, this lane's part of the matrix that is added",
}
_SELECTOR_ROLE = "chooses which lanes of each four give the positions of A's elements"
ADDS_ROLE = "whether anything is added to the product"
SPARSITY_ROLE = "the positions of the elements of the sparse A"


def _factor_kinds(op: Operation) -> tuple[str, str, str]:
    """Consume the type modifiers, and return the types of A, of B and of the sum."""
    family = op.opcode[0]
    if family == "D":
        return "F64", "F64", "F64"
    if family == "B":
        op.allow("POPC")
        return (kind := op.choose({"AND": "AND", "XOR": "XOR"})), kind, "S32"
    total = "S32" if family == "I" else op.choose({"F32": "F32", "F16": "F16"})
    if family == "H":
        return (kind := op.which("BF16", "TF32") or "F16"), kind, total
    floats = ("E4M3", "E5M2", *(("E3M2", "E2M3", "E2M1") if op.arch.number >= 120 else ()))
    kinds = {"E2M1": "E2M1x2"} if family == "O" else {k: k for k in (_INTEGER_KINDS if family == "I" else floats)}
    return op.choose(kinds), op.choose(kinds), total


def product_of(op: Operation, rows: int, depth: int) -> TileProduct:
    """Return the kind of product that the modifiers name. A sparse product's selector operand is consumed too."""
    left, right, total = _factor_kinds(op)
    saturates = total == "S32" and op.has("SAT")
    kind = TileProduct(rows, depth, left, right, total, *arithmetic.widths(op.arch, left), saturates)
    bits = arithmetic.BITS[left]
    if rows != 16 or bits not in (4, 8, 16, 32) or not op.has("SP"):
        return kind
    kind = kind._replace(depth=depth // 2, sparse=True)
    kind = kind._replace(own_metadata="GMMA" in op.opcode and op.has("REGOFFSET"))
    selector = op.immediate(op.take(-1, _SELECTOR_ROLE)) if op[-1].is_literal else 0
    if (selector + 1) * kind.sizes[OperandRow.A] > (8 if bits >= 16 else 4):
        raise NotModelled(f"the sparsity selector {selector} is not modelled for this shape")
    return kind._replace(selector=selector)


def products(form: Form) -> int:
    """Count the scalar products that a matrix instruction forms. It skips the zeros of a sparse matrix."""
    shapes = (re.fullmatch(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)", modifier) for modifier in form.modifiers)
    shape = next(filter(None, shapes), None)
    dense = math.prod(int(size) for size in shape.groups() if size) if shape else 16 * 8 * 16
    return dense >> ("SP" in form.modifiers)


def warps_in_product(form: Form) -> int:
    return 4 if form.opcode.endswith("GMMA") else 1


def work(form: Form) -> int:
    """Measure a matrix instruction's work: its scalar products times the bits of a factor. Doubles count twice."""
    bits = 32 if "TF32" in form.modifiers else {"D": 128, "H": 16, "B": 1, "I": 8, "Q": 8, "O": 4}[form.opcode[0]]
    return products(form) * bits


@instruction("HMMA", "BMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=75)
@instruction("IMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=75, introduced=72)
@instruction("QMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=89)
@instruction("OMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=120)
@instruction("DMMA", unit=Unit.DOUBLE_MATRIX, traits=Trait.MATRIX, since=80)
def multiply_matrices(op: Operation) -> None:
    """Multiply two matrices that the warp holds and add a third.

    The shape `.16816`, for example, is 16 by 16 times 16 by 8.
    The factors are 16-bit floats or TF32 (`HMMA`), integers (`IMMA`), bits (`BMMA`), doubles (`DMMA`), floats in bytes
    (`QMMA`) or 4-bit floats (`OMMA`). Floats are aligned and truncated before they are added, so a sum is not what IEEE
    arithmetic gives. With a false predicate nothing is added. `.SP` takes half of A and says where those elements
    belong, and `.SF` takes scales for parts of each row and column.
    """
    kind = product_of(op, *op.choose(_SHAPES))
    if op.opcode == "OMMA" or op.opcode == "QMMA" and op.arch.number >= 120:
        kind = _with_scales(op, kind)
    sizes = kind.sizes
    if not 0 < sizes[OperandRow.B] >> kind.sparse <= (8 if kind.total == "F64" else 2):
        raise op[2].refuse("one or two registers")
    op.describe(_ROLES)
    adds = op.predicate(op.take(4, ADDS_ROLE)) if len(op) > 4 and op[4].is_predicate else TRUE
    op[1].take_suffix("ROW")
    op[2].take_suffix("COL")
    words = [*_matrix(op, 1, sizes[OperandRow.A], kind.left), *_matrix(op, 2, sizes[OperandRow.B], kind.right)]
    addend = [select(adds, word, 0) for word in _matrix(op, 3, sizes[OperandRow.C], kind.total)]
    if kind.sparse or kind.scales:
        held = [*[SPARSITY_ROLE] * kind.sparse, *["the scales of A's rows"] * bool(kind.scales)]
        op.describe({4: ", and then ".join(held)})
        words += op.read_words(4, sizes[OperandRow.METADATA] + sizes[OperandRow.LEFT_SCALES])
    if kind.scales:
        op.describe({5: "the scales of B's columns", 6: "chooses the bytes and the lanes that the scales come from"})
        words += [op.read(5, U32), op.read(6, U32)]
    op.write_words(0, op.call(kind.routine, operands=words + addend, results=len(addend), accumulates=True))


def _matrix(op: Operation, which: int, count: int, type: str) -> list[Value]:
    """Read the `count` words of a matrix fragment, with the operand's signs applied."""
    words = op.read_words(which, count)
    if type == "F64" and op[which].signs:
        doubles = [pair(low, high, F64) for low, high in zip(words[::2], words[1::2], strict=True)]
        return [half(value) for value in signs_unless_nan(op, which, doubles) for half in (low_word, high_word)]
    if type in _SIGN_BITS and which < 3 and op[which].take_sign("-"):
        return [word ^ _SIGN_BITS[type] for word in words]
    return words


def _with_scales(op: Operation, kind: TileProduct) -> TileProduct:
    """Add to a product the block scaling that its modifiers ask for."""
    if op.opcode == "QMMA":
        return kind._replace(scales=op.choose({"E8": 1})) if op.has("SF") else kind
    op.choose({"SF": True})
    if kind.total != "F32" or kind.sizes[OperandRow.A] != 4:
        raise NotModelled("OMMA is modelled only with .F32, and four registers of A")
    return kind._replace(scales=op.choose({"4X": 4}, 2), scales_are_powers=op.choose({"E8": True, "UE4M3": False}))


@routines.routine
def quad_pair_step(words: list[Value], step: int, a_layout: str, b_layout: str, total: str) -> list[Value]:
    """Compute one step of Volta's product.

    Lanes 4i to 4i + 3 and the four 16 further on multiply 8 by 4 times 4 by 8.
    """

    def element(fragment: Sequence[Value], along: bool, line: Sequence[int], k: int) -> Value:
        """Fetch element `k` of the row or column that `line` gives for each lane.

        If `along` is true, each lane's fragment holds one whole row or column.
        """
        parts = arithmetic.halves(fragment)
        moved = [
            permuted(part, lambda lane: lane & 12 | line[lane] // 4 * 16 | (line[lane] % 4 if along else k))
            for part in parts
        ]
        chosen = moved[k]
        if not along:
            for index in range(4):
                lanes = sum(1 << lane for lane in range(32) if line[lane] % 4 == index)
                chosen = select((LANE.like(lanes) >> LANE).bit(0), moved[index], chosen)
        return chosen

    results = []
    c = arithmetic.halves(words[4:6]) if total == "F16" else words[4:6]
    for i, running in enumerate(c, step * len(c)):
        rows = [lane // 16 * 4 + (lane % 4 if total == "F16" else lane % 2 + (i & 2)) for lane in range(32)]
        columns = [i if total == "F16" else (i & 5) + (lane & 2) for lane in range(32)]
        x, y = (
            [arithmetic.factors([element(fragment, along, line, k)], "F16")[0] for k in range(4)]
            for fragment, along, line in (
                (words[:2], a_layout == "ROW", rows),
                (words[2:4], b_layout == "COL", columns),
            )
        )
        results.append(arithmetic.add_products(x, y, arithmetic.addend(running, total), total, 23))
    return as_words(results, total)


@instruction("HMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=70, until=75)
def multiply_matrices_in_steps(op: Operation) -> None:
    """Do one step of Volta's matrix product, which gives two registers of the result."""
    op.choose({"884": True})
    total = op.choose({"F32": "F32", "F16": "F16"})
    step = op.choose({f"STEP{i}": i for i in range(4)})
    op.choose({total: True})
    op.describe(_ROLES)
    layouts = [op[i].take_suffix("ROW", "COL") or usual for i, usual in ((1, "ROW"), (2, "COL"))]
    words = [word for i in (1, 2, 3) for word in op.read_words(i, 2)]
    routine = Routine(quad_pair_step, (step, *layouts, total))
    op.write_words(0, op.call(routine, operands=words, results=2, accumulates=True))
