"""The routine behind every matrix instruction from Turing on: a tile of 8 or 16 rows and 8 columns.

Each lane holds fragments of the matrices, laid out as PTX describes for `mma`.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from warplens.ir import routines
from warplens.ir.routines import Routine, WithShortcut
from warplens.ir.types import BOOL, F64, S32, U16
from warplens.ir.values import TRUE, Value, high_word, join, low_word, number, pair, popcount, select
from warplens.ir.warp import LANE, from_lane, permuted
from warplens.isa import tensor_arithmetic as arithmetic
from warplens.isa.formats import BFLOAT, E2M3, E3M2, E4M3, E5M2, HALF, FloatFormat
from warplens.isa.tensor_arithmetic import BITS, Factor, PackedFactors
from warplens.runtime.units.product_layout import RIGHT_SCALE_CHOICE, DescriptorField, OperandRow

_DESCRIBED_FORMATS: dict[int, Mapping[int, FloatFormat]] = {
    16: {0: HALF, 1: BFLOAT},
    8: {0: E4M3, 1: E5M2, 3: E2M3, 4: E3M2, 5: E2M3},  # In a byte, an E2M1 is laid out as an E2M3 is.
}


class TileProduct(NamedTuple):
    """The parameters of a matrix product.

    `left`, `right` and `total` are the types of A, B and the sum. `depth` counts the elements that a row of A stores,
    and `scales` the scale factors of a row. `kept` and `at_once` are the widths that `tensor_arithmetic.widths` gives.

    In a `sparse` product, `selector` says which lanes hold the metadata. With `own_metadata`, each lane holds the
    metadata of its own words of A, and `selector` says in which bits. In a `described` product, the types give only the
    sizes, and an instruction descriptor among the operands gives the rest. If `spaced`, the operands are in the rows
    that `OperandRow` names; otherwise they follow one another.
    """

    rows: int
    depth: int
    left: str
    right: str
    total: str
    kept: int
    at_once: int
    saturates: int = False
    sparse: int = False
    selector: int = 0
    own_metadata: int = False
    scales: int = 0
    scales_are_powers: int = True
    described: int = False
    spaced: int = False

    @property
    def routine(self) -> Routine:
        return Routine(product, tuple(self))

    @property
    def sizes(self) -> dict[OperandRow, int]:
        """The number of rows that each operand takes up, in the order of the operands."""
        bits = BITS[self.left]
        return {
            OperandRow.A: self.rows * self.depth * bits // 1024,
            OperandRow.B: (8 * self.depth * bits // 1024) << self.sparse,
            OperandRow.METADATA: self.sparse,
            **dict.fromkeys(
                (OperandRow.LEFT_SCALES, OperandRow.RIGHT_SCALES, OperandRow.SCALE_CHOICE), min(self.scales, 1)
            ),
            **dict.fromkeys((OperandRow.DESCRIPTOR, OperandRow.HALVINGS), self.described),
            OperandRow.C: 4 if self.described else self.rows * 8 * BITS[self.total] // 1024,
        }


@routines.routine
def product(words: list[Value], *fields: str | int) -> list[Value] | WithShortcut:
    """Compute a tile's product, for the `TileProduct` that has these `fields`.

    A lane's results are in the rows `lane // 4` and `lane // 4 + 8`, and in the column `2 * (lane % 4)` and the next.
    """
    kind = TileProduct._make(fields)
    operands = {}
    start = 0
    for row, size in kind.sizes.items():
        operands[row] = words[row if kind.spaced else start :][:size]
        start += size
    tile = _Tile(kind, operands)
    is_packed = kind.total == "F16" and not kind.described
    sums = arithmetic.halves(operands[OperandRow.C]) if is_packed else _elements(operands[OperandRow.C], kind.total)
    results = [tile.result(*divmod(index, 2), running) for index, running in enumerate(sums)]
    if tile.is_plain(arithmetic.SMALL | arithmetic.WIDE) and arithmetic.has_usual_case(kind.total, kind.kept):
        quick, tests = zip(
            *(tile.usual_sum(*divmod(index, 2), running) for index, running in enumerate(sums)), strict=True
        )
        return WithShortcut(functools.reduce(Value.__and__, tests), quick, results)
    return results if kind.described else as_words(results, kind.total)


def _elements(words: Sequence[Value], type: str) -> list[Value]:
    """Group words into elements. A double takes two words, and any other type keeps its words as they are."""
    return [pair(words[i], words[i + 1], F64) for i in range(0, len(words), 2)] if type == "F64" else list(words)


def as_words(results: Sequence[Value], total: str) -> list[Value]:
    """Pack a tile's sums, of the type `total`, into words."""
    if total == "F16":
        return [join([half.to(U16) for half in results[i : i + 2]]) for i in range(0, len(results), 2)]
    return [part(value) for value in results for part in (low_word, high_word)] if total == "F64" else list(results)


def _in_row(word: int, lane: int) -> int:
    """Return the lane that holds one of the four words of the row of A that `lane` needs."""
    return lane // 4 * 4 + word


def _in_column(odd: int, word: int, lane: int) -> int:
    """Return the lane that holds one of the four words of the even or `odd` column of B that `lane` needs."""
    return 4 * (lane % 4 * 2 + odd) + word


def _gather_factors(words: Sequence[Value], type: str, source: Callable[[int, int], int]) -> PackedFactors:
    """Unpack each lane's own words, and gather the parts that each lane needs from the lanes that `source` names."""

    def from_all(parts: list[Value]) -> list[Value]:
        return [permuted(part, functools.partial(source, place)) for part in parts for place in range(4)]

    values = from_all(arithmetic.unpacked_values(words, type))
    return PackedFactors(type, values, from_all(arithmetic.packed_exponents(words, type)))


class _Tile:
    """Builds the expressions of one tile's product from its operands."""

    def __init__(self, kind: TileProduct, operands: Mapping[OperandRow, Sequence[Value]]) -> None:
        self._kind = kind
        self._operands = operands
        self._bits = BITS[kind.left]

    def is_plain(self, formats: frozenset[str]) -> bool:
        """Return whether the product is dense and unscaled, and both its factors have one of some formats."""
        kind = self._kind
        return {kind.left, kind.right} <= formats and not (kind.sparse or kind.scales or kind.described)

    def usual_sum(self, half: int, odd: int, running: Value) -> tuple[Value, Value]:
        """Compute what `result` does by a shortcut. Return the sum, and whether the shortcut applies."""
        applies = TRUE
        for left, right in self._steps(half, odd):
            running, is_usual = arithmetic.add_usual_products(left, right, running, self._kind.kept)
            applies &= is_usual
        return running, applies

    def result(self, half: int, odd: int, running: Value) -> Value:
        """Compute a lane's sum in the upper or lower `half` of the rows, and in its even or `odd` column."""
        kind = self._kind
        if self.is_plain(arithmetic.SMALL):
            for left, right in self._steps(half, odd):
                running = arithmetic.add_small_products(left, right, running, kind.total, kind.kept)
            return running
        a, b = (_elements(self._operands[row], kind.total) for row in (OperandRow.A, OperandRow.B))
        row = [permuted(x, functools.partial(_in_row, i)) for x in a[half :: kind.rows // 8] for i in range(4)]
        column = [permuted(y, functools.partial(_in_column, odd, i)) for y in b for i in range(4)]
        if kind.sparse:
            is_sparse = self._descriptor_bit(DescriptorField.SPARSE, True)
            chosen = [self._sparse_partners(half, word, *column[2 * word :][:2]) for word in range(len(row))]
            column = [select(is_sparse, *both) for both in zip(chosen, column, strict=False)]
        if kind.total == "F64":
            return arithmetic.add_doubles(row, column, running)
        if kind.total == "S32":
            terms = self._integer_products(row, column)
            return arithmetic.add_integers(
                terms, running, self._descriptor_bit(DescriptorField.SATURATES, kind.saturates)
            )
        return self._float_sum(row, column, running, self._scales(half, odd))

    def _steps(self, half: int, odd: int) -> Iterator[tuple[PackedFactors, PackedFactors]]:
        """Yield the parts of a row and a column that the hardware adds up at once.

        Each lane unpacks its own words, and sends the parts to the other lanes.
        """
        kind = self._kind
        row = self._operands[OperandRow.A][half :: kind.rows // 8]
        column = self._operands[OperandRow.B]
        step = kind.at_once // (4 * 32)
        for start in range(0, len(row), step):
            left = _gather_factors(row[start:][:step], kind.left, _in_row)
            right = _gather_factors(column[start:][:step], kind.right, functools.partial(_in_column, odd))
            yield left, right

    def _descriptor_bit(self, field: DescriptorField, otherwise: int) -> Value:
        """Return a bit of the instruction descriptor, or the constant `otherwise` if the product has no descriptor."""
        return self._operands[OperandRow.DESCRIPTOR][0].bit(field) if self._kind.described else number(BOOL, otherwise)

    def _sparse_metadata(self, half: int, word: int) -> Value:
        """Return, in the low bits, the sparsity metadata of one word of a row: two bits for each half or byte."""
        [metadata] = self._operands[OperandRow.METADATA]
        bits = 4 if self._bits >= 16 else 8
        count = len(self._operands[OperandRow.A])
        part, place = divmod(word, 4)
        if self._kind.own_metadata:
            lane, position = place, self._kind.selector * count + 2 * part + half
        elif bits == 4:
            lane, position = self._kind.selector * count // 2 + part, 4 * half + place
        else:
            lane, position = self._kind.selector * count + 2 * part + half, place
        return permuted(metadata, functools.partial(_in_row, lane)) >> bits * position

    def _sparse_partners(self, half: int, word: int, low: Value, high: Value) -> Value:
        """Select, from two words of a column, the elements that one word of a sparse row is multiplied by.

        A TF32 element is treated as a pair of halves.
        """
        places = self._sparse_metadata(half, word)
        if self._bits >= 16:
            halves = [select(places.bit(i + 1), high, low) >> (places << 4 - i & 16) for i in (0, 2)]
            return halves[0] & 0xFFFF | halves[1] << 16
        pieces = [(low if i < 2 else high) >> (places >> 2 * i << 3 & 24) & 0xFF for i in range(4)]
        return pieces[0] | pieces[1] << 8 | pieces[2] << 16 | pieces[3] << 24

    def _integer_products(self, row: Sequence[Value], column: Sequence[Value]) -> list[Value]:
        kind = self._kind
        if self._bits == 1:
            return [popcount(x & y if kind.left == "AND" else x ^ y) for x, y in zip(row, column, strict=True)]
        left = arithmetic.integers(
            row, self._bits, self._descriptor_bit(DescriptorField.LEFT_TYPE, kind.left[0] == "S")
        )
        right = arithmetic.integers(
            column, self._bits, self._descriptor_bit(DescriptorField.RIGHT_TYPE, kind.right[0] == "S")
        )
        return [x * y for x, y in zip(left, right, strict=True)]

    def _scales(self, half: int, odd: int) -> list[list[Factor]]:
        """Return the scale factors of the row and of the column, for each part of the depth."""
        if not self._kind.scales:
            return []
        left, right, choice = (
            self._operands[row][0] for row in (OperandRow.LEFT_SCALES, OperandRow.RIGHT_SCALES, OperandRow.SCALE_CHOICE)
        )
        right_choice = choice >> RIGHT_SCALE_CHOICE
        words = (
            from_lane(left, LANE & 28 | choice >> 1 & 2 | half) >> (choice << 3 & 24),
            from_lane(right, (LANE & 3) << 3 | odd << 2 | right_choice >> 2 & 3) >> (right_choice << 3 & 24),
        )
        is_power = (
            self._descriptor_bit(DescriptorField.SCALES_ARE_POWERS, self._kind.scales_are_powers)
            if self._bits == 4
            else TRUE
        )
        return [[arithmetic.scale_factor(word >> 8 * i, is_power) for word in words] for i in range(self._kind.scales)]

    def _factors(self, words: Sequence[Value], type: str, field: DescriptorField) -> list[Factor]:
        if self._kind.described and self._bits in _DESCRIBED_FORMATS:
            code = self._operands[OperandRow.DESCRIPTOR][0] >> field & 7
            return arithmetic.chosen_factors(words, _DESCRIBED_FORMATS[self._bits], code)
        return arithmetic.factors(words, type)

    def _float_sum(self, row: list[Value], column: list[Value], running: Value, scales: list[list[Factor]]) -> Value:
        """Add the products of a row and a column of floats to `running`, as many at once as the hardware does."""
        kind = self._kind
        halvings = self._operands[OperandRow.HALVINGS][0].view(S32) if kind.described else 0
        if self._bits == 4:
            return arithmetic.add_scaled_groups(row, column, scales, arithmetic.addend(running, kind.total))
        step = kind.at_once // 32
        for start in range(0, len(row), step):
            both = [
                self._factors(row[start:][:step], kind.left, DescriptorField.LEFT_TYPE),
                self._factors(column[start:][:step], kind.right, DescriptorField.RIGHT_TYPE),
            ]
            left, right = map(arithmetic.scaled, both, scales[0]) if scales else both
            addend = arithmetic.addend(running, kind.total, 0 if start else halvings)
            running = arithmetic.add_products(left, right, addend, kind.total, kind.kept)
        return running
