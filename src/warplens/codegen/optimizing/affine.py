"""Arithmetic on affine values, which differ from lane to lane in a way that is known at compile time.

An *affine value* is a uniform base plus a constant offset for each lane. `threadIdx.x` is one, and so are most indices
and addresses made from it. Where a warp covers several *rows* of a thread block, each row may have a base of its own.
Arithmetic on an affine value is arithmetic on its bases, which are scalars.

The invariant is that a result equals the lane-by-lane result in every lane, provided that the assumptions hold. Sums
and multiples need no assumption. Shifts, masks and carries need one: that adding the offsets does not carry into the
bits that matter.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from warplens.codegen.optimizing.linear import LinearForms, Terms
from warplens.ir import ops
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.ops import LaneScope, Op
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U16, U32, U64, Type, signed
from warplens.ir.warp import LANE
from warplens.program.arch import WARP_SIZE

LaneOffsets = tuple[int, ...]
FLAT: LaneOffsets = (0,) * WARP_SIZE
_RARITY_BITS = 8  # An assumption is made only if it fails for fewer than one in 2^8 random bases.
_MAX_DEPTH = 8
_LINEAR = (ops.ADD, ops.SUB, ops.MUL, ops.SHL)


class AffineValue(NamedTuple):
    """One base for each row of lanes, plus an offset for each lane. The offset is zero in each row's first lane."""

    bases: tuple[Node, ...]
    lane_offsets: LaneOffsets

    @property
    def is_flat(self) -> bool:
        """Whether all the lanes of each row are equal."""
        return not any(self.lane_offsets)

    def in_rows(self, rows: int) -> "AffineValue":
        """Return the same value with `rows` bases. This value must have either that many or one."""
        if len(self.bases) == rows:
            return self
        length = WARP_SIZE // rows
        bases = tuple(plus(self.bases[0], offset) for offset in self.lane_offsets[::length])
        return AffineValue(bases, within_rows(self.lane_offsets, rows))


def within_rows(lane_offsets: LaneOffsets, rows: int) -> LaneOffsets:
    """Make lane offsets relative to the first lane of each row."""
    return tuple(value - lane_offsets[lane - lane % (WARP_SIZE // rows)] for lane, value in enumerate(lane_offsets))


def as_affine(node: Node) -> AffineValue | None:
    """Return a node as an affine value, or None if it is not one. A uniform node is one with zero offsets."""
    if node.op is ops.AFFINE:
        return AffineValue(node.args[1:], node.detail)
    return AffineValue((node,), FLAT) if node.uniform else None


def plus(base: Node, offset: int) -> Node:
    return make(ops.ADD, base.type, base, constant(base.type, offset)) if offset else base


def root_and_offset(base: Node) -> tuple[Node, int]:
    """Split a uniform value into an expression and a signed constant that is added to it."""
    if base.op is ops.CONSTANT:
        return constant(base.type, 0), signed(base.type.bits, base.detail)
    if base.op is ops.ADD and base.args[1].op is ops.CONSTANT:
        return base.args[0], signed(base.type.bits, base.args[1].detail)
    return base, 0


def make_affine(bases: Sequence[Node], lane_offsets: Sequence[int]) -> Node:
    """Build the node of an affine value, with as few bases as possible."""
    type = bases[0].type
    length = WARP_SIZE // len(bases)
    roots, offsets = zip(*map(root_and_offset, bases), strict=True)
    if len(bases) > 1 and len(set(roots)) == 1:
        return make_affine(roots[:1], [value + offsets[lane // length] for lane, value in enumerate(lane_offsets)])
    bases = [plus(base, offset) for base, offset in zip(bases, lane_offsets[::length], strict=True)]
    rest = tuple(signed(type.bits, value & type.mask) for value in within_rows(tuple(lane_offsets), len(bases)))
    return bases[0] if len(bases) == 1 and not any(rest) else make(ops.AFFINE, type, LANE.node, *bases, detail=rest)


def zero_bits(node: Node, depth: int = _MAX_DEPTH) -> int:
    """Return how many of a uniform value's lowest bits are known to be zero."""
    if node.op is ops.CONSTANT:
        return (node.detail & -node.detail).bit_length() - 1 if node.detail else node.type.bits
    if node.op is ops.BASE:
        return int(node.detail.zero_bits)
    if not depth or node.op not in (ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.AND, ops.MUL, ops.SHL):
        return 0
    a, b = (zero_bits(arg, depth - 1) for arg in node.args)
    if node.op is ops.SHL:
        return a + (node.args[1].detail if node.args[1].op is ops.CONSTANT else 0)
    return a + b if node.op is ops.MUL else max(a, b) if node.op is ops.AND else min(a, b)


class AffineArithmetic:
    """Builds operations so that their results stay affine where that is possible.

    `assume` is offered uniform predicates that almost always hold. If it accepts one, the result may rely on it.
    """

    def __init__(self, rows: int, assume: Callable[[Node], bool]) -> None:
        self._rows = rows
        self._assume = assume
        self._forms = LinearForms()

    def make(self, like: Node, args: Sequence[Node]) -> Node:
        """Build the operation of the node `like` on other arguments."""
        op = like.op
        type = like.type
        affine_args = [found for arg in args if (found := as_affine(arg))]
        if op is ops.SHUFFLE and args[1].op is ops.AFFINE and (sources := _lane_constants(affine_args[-1])):
            return make(ops.PERMUTE, type, args[0], detail=tuple(source.detail % WARP_SIZE for source in sources))
        if op is ops.PERMUTE and affine_args and (moved := _permuted(affine_args[0], like.detail)):
            return moved
        simpler = None
        if len(affine_args) == len(args) and not (
            op.scope is not LaneScope.LANE or type.floating or all(a.uniform for a in args)
        ):
            simpler = _folded(like, affine_args) or self._combined(like, affine_args)
        result = simpler or make(op, type, *args, detail=like.detail)
        if op in _LINEAR and not as_affine(result):
            return _affine_sum(self._forms.of(result)) or result
        return result

    def _combined(self, like: Node, given: list[AffineValue]) -> Node | None:
        """Return the affine result of an operation on affine values, or None if no rule applies."""
        op = like.op
        type = like.type
        rows = max(len(each.bases) for each in given)
        first, *others = [each.in_rows(rows) for each in given]
        if op in (ops.ADD, ops.SUB):
            sign = 1 if op is ops.ADD else -1
            lane_offsets = [a + sign * b for a, b in zip(first.lane_offsets, others[0].lane_offsets, strict=True)]
            return _on_bases(op, type, [first, *others], lane_offsets)
        if op in (ops.MUL, ops.AND, ops.OR, ops.XOR) and _known(first) is not None:
            first, others = others[0], [first]
        known = _known(others[0]) if others else None
        if op in (ops.MUL, ops.SHL) and known is not None:
            factor = known if op is ops.MUL else 1 << min(known, type.bits)
            return _on_bases(op, type, [first, *others], [value * factor for value in first.lane_offsets])
        if op is ops.XOR and known == type.mask:
            return _on_bases(op, type, [first, *others], [-value for value in first.lane_offsets])
        if op is ops.ZEXT and type is U32 and like.args[0].type is U16 and self._stays_within(first, U16.bits):
            return _on_bases(op, type, [first], first.lane_offsets)
        if op is ops.TRUNC:
            return _on_bases(op, type, [first], first.lane_offsets)
        if type is not BOOL and (split := self._split(op, type, first, others, known)):
            return split
        if op is ops.ULT and _is_carry(like) and self._carries_alike(first, others[0]):
            return _on_bases(op, type, [first, *others], FLAT)
        in_rows = [each.in_rows(self._rows) for each in given]
        if all(each.is_flat for each in in_rows):
            return _on_bases(op, type, in_rows, FLAT, like.detail)
        if op is ops.SELECT and in_rows[0].is_flat and in_rows[1].lane_offsets == in_rows[2].lane_offsets:
            return _on_bases(op, type, in_rows, in_rows[1].lane_offsets)
        return None

    def _split(
        self, op: Op, type: Type, first: AffineValue, others: list[AffineValue], known: int | None
    ) -> Node | None:
        """Handle bitwise operations, right shifts and high products, or return None.

        These can be done when the low bits, which hold the lane offsets, can be treated separately from the high bits.
        """
        bits = max(max(each.lane_offsets).bit_length() for each in (first, *others))
        if op in (ops.AND, ops.OR, ops.XOR) and (a := _separated(first, bits)) and (b := _separated(others[0], bits)):
            return _on_bases(op, type, [a, b], _each_lane(op, type, a.lane_offsets, b.lane_offsets))
        if op in (ops.LSHR, ops.ASHR) and known is not None and bits < type.bits and (a := _separated(first, bits)):
            return _on_bases(op, type, [a, *others], [value >> known for value in a.lane_offsets])
        if op in (ops.LSHR, ops.ASHR) and known is not None:
            return _on_bases(op, type, [first, *others], FLAT) if self._stays_within(first, known) else None
        if op is ops.AND and known:
            alike = known + 1 if known & 1 else known
            if self._stays_within(first, (alike & -alike).bit_length() - 1):
                return _on_bases(op, type, [first, *others], first.lane_offsets if known & 1 else FLAT)
        if op in (ops.SMULHI, ops.UMULHI) and known is not None:
            extend, factor = (ops.SEXT, signed(type.bits, known)) if op is ops.SMULHI else (ops.ZEXT, known)
            bases = (make(ops.MUL, U64, make(extend, U64, base), constant(U64, factor)) for base in first.bases)
            product = AffineValue(tuple(bases), tuple(value * factor for value in first.lane_offsets))
            if self._stays_within(product, type.bits) and self._stays_within(first, type.bits - (op is ops.SMULHI)):
                return _on_bases(op, type, [first, *others], FLAT)
        return None

    def _carries_alike(self, total: AffineValue, addend: AffineValue) -> bool:
        """Return whether a sum carries in all lanes or in none.

        That is so if neither it nor an addend wraps between lanes.
        """
        bases = [make(ops.SUB, a.type, a, b) for a, b in zip(total.bases, addend.bases, strict=True)]
        other = AffineValue(
            tuple(bases), tuple(a - b for a, b in zip(total.lane_offsets, addend.lane_offsets, strict=True))
        )
        return all(self._stays_within(each, bases[0].type.bits) for each in (total, addend, other))

    def _stays_within(self, value: AffineValue, bits: int) -> bool:
        """Prove or assume that the lanes of each row differ only in their lowest `bits` bits, and do not wrap there."""
        type = value.bases[0].type
        lowest = min(value.lane_offsets)
        highest = max(value.lane_offsets)
        if value.is_flat or highest.bit_length() <= bits <= type.bits and _separated(value, highest.bit_length()):
            return True
        if bits > type.bits or (highest - lowest).bit_length() + _RARITY_BITS > bits:
            return False
        mask = constant(type, (1 << bits) - 1)
        limit = constant(type, (1 << bits) - highest + lowest)
        tests = (make(ops.ULT, BOOL, make(ops.AND, type, plus(base, lowest), mask), limit) for base in value.bases)
        return all(is_constant(test, 1) or test.op is not ops.CONSTANT and self._assume(test) for test in tests)


def _affine_sum(terms: Terms) -> Node | None:
    """Return a sum of multiples as an affine value, or None unless every term is one."""
    values = [(value, factor) for term, factor in terms.items() if (value := as_affine(term))]
    if len(values) < len(terms):
        return None
    rows = max((len(value.bases) for value, _ in values), default=1)
    bases = [constant(U32, 0)] * rows
    lane_offsets = list(FLAT)
    for value, factor in values:
        addend = value.in_rows(rows)
        multiples = (make(ops.MUL, U32, base, constant(U32, factor)) for base in addend.bases)
        bases = [make(ops.ADD, U32, a, b) for a, b in zip(bases, multiples, strict=True)]
        lane_offsets = [a + factor * b for a, b in zip(lane_offsets, addend.lane_offsets, strict=True)]
    return make_affine(bases, lane_offsets)


def _known(value: AffineValue) -> int | None:
    """Return the constant that a value has in all lanes, or None."""
    base = value.bases[0]
    return int(base.detail) if base.op is ops.CONSTANT and value.is_flat and len(set(value.bases)) == 1 else None


def _lane_constants(value: AffineValue) -> list[Node] | None:
    """Return each lane's constant, or None if the value is not known at compile time."""
    base = value.bases[0]
    is_known = len(value.bases) == 1 and base.op is ops.CONSTANT
    return [constant(base.type, base.detail + offset) for offset in value.lane_offsets] if is_known else None


def _permuted(value: AffineValue, sources: Sequence[int]) -> Node | None:
    """Permute an affine value's lanes. Return None if a lane would leave its row."""
    length = WARP_SIZE // len(value.bases)
    keeps_rows = all(source // length == lane // length for lane, source in enumerate(sources))
    return make_affine(value.bases, [value.lane_offsets[source] for source in sources]) if keeps_rows else None


def _folded(like: Node, given: list[AffineValue]) -> Node | None:
    """Fold an operation whose arguments are known in every lane, or return None."""
    columns = [column for each in given if (column := _lane_constants(each))]
    if len(columns) < len(given):
        return None
    lanes = [make(like.op, like.type, *args, detail=like.detail) for args in zip(*columns, strict=True)]
    if any(lane.op is not ops.CONSTANT for lane in lanes):
        return None
    return make_affine([constant(like.type, 0)], [lane.detail for lane in lanes])


def _each_lane(op: Op, type: Type, a: LaneOffsets, b: LaneOffsets) -> list[int]:
    """Apply a binary operation to the offsets of each lane."""
    return [make(op, type, constant(type, x), constant(type, y)).detail for x, y in zip(a, b, strict=True)]


def _on_bases(
    op: Op, type: Type, given: list[AffineValue], lane_offsets: Sequence[int], detail: Hashable = None
) -> Node:
    """Build the affine value whose bases are `op` of the arguments' bases, and which has the given lane offsets."""
    rows = zip(*(each.bases for each in given), strict=True)
    return make_affine([make(op, type, *bases, detail=detail) for bases in rows], lane_offsets)


def _separated(value: AffineValue, bits: int) -> AffineValue | None:
    """Rewrite a value so that only its offsets occupy the lowest `bits` bits. Return None if that is impossible."""
    bases = []
    lane_offsets = list(value.lane_offsets)
    length = WARP_SIZE // len(value.bases)
    size = 1 << bits
    for row, base in enumerate(value.bases):
        root, offset = root_and_offset(base)
        if zero_bits(root) < bits:
            return None
        bases.append(plus(root, offset - offset % size))
        for lane in range(row * length, (row + 1) * length):
            lane_offsets[lane] += offset % size
    return (
        AffineValue(tuple(bases), tuple(lane_offsets)) if min(lane_offsets) >= 0 and max(lane_offsets) < size else None
    )


def _is_carry(test: Node) -> bool:
    """Return whether a comparison is the carry of a sum.

    No other comparison is speculated on, since lanes often differ.
    """
    return test.args[0].op is ops.ADD and test.args[1] in test.args[0].args
