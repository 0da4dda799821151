"""The routine behind every matrix instruction from Turing on: a tile of 8 or 16 rows and 8 columns.

Each lane holds fragments of the matrices, laid out as PTX describes for `mma`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from warplens.ir import routines
from warplens.ir.routines import Routine
from warplens.ir.types import BOOL, F64, S32, U16
from warplens.ir.values import TRUE, Value, high_word, join, low_word, number, pair, popcount, select
from warplens.ir.warp import LANE, from_lane, permuted
from warplens.isa import tensor_arithmetic as arithmetic
from warplens.isa.formats import BFLOAT, E2M3, E3M2, E4M3, E5M2, HALF, Format
from warplens.isa.tensor_arithmetic import BITS, Factor, SmallFactors
from warplens.runtime.units.product_layout import RIGHT_SCALE_CHOICE, Field, Row

_DESCRIBED_FORMATS: dict[int, Mapping[int, Format]] = {
    16: {0: HALF, 1: BFLOAT},
    8: {0: E4M3, 1: E5M2, 3: E2M3, 4: E3M2, 5: E2M3},  # In a byte, an E2M1 has the place of an E2M3.
}


class Product(NamedTuple):
    """A kind of product. `depth` counts the elements that a row of A stores, and `scales` the scales of a row.

    If it is `sparse`, `selector` says which lanes have the metadata; with `own_metadata`, each lane has that of its own
    words of A, and it says in which bits. If it is `described`, the types give only the sizes, and an instruction
    descriptor among the operands says the rest. If it is `spaced`, the operands are in the rows that `Row` names, and
    otherwise one after another.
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
    def sizes(self) -> dict[Row, int]:
        """The rows that each operand takes, in their order."""
        bits = BITS[self.left]
        return {
            Row.A: self.rows * self.depth * bits // 1024,
            Row.B: (8 * self.depth * bits // 1024) << self.sparse,
            Row.METADATA: self.sparse,
            **dict.fromkeys((Row.LEFT_SCALES, Row.RIGHT_SCALES, Row.SCALE_CHOICE), min(self.scales, 1)),
            **dict.fromkeys((Row.DESCRIPTOR, Row.HALVINGS), self.described),
            Row.C: 4 if self.described else self.rows * 8 * BITS[self.total] // 1024,
        }


@routines.routine
def product(words: list[Value], *fields: str | int) -> list[Value]:
    """A lane's results are in row `lane // 4` and eight further on, and in column `2 * (lane % 4)` and the next."""
    kind = Product._make(fields)
    operands = {}
    start = 0
    for row, size in kind.sizes.items():
        operands[row] = words[row if kind.spaced else start :][:size]
        start += size
    tile = _Tile(kind, operands)
    is_packed = kind.total == "F16" and not kind.described
    sums = arithmetic.halves(operands[Row.C]) if is_packed else _elements(operands[Row.C], kind.total)
    results = [tile.result(*divmod(index, 2), running) for index, running in enumerate(sums)]
    return results if kind.described else as_words(results, kind.total)


def _elements(words: Sequence[Value], type: str) -> list[Value]:
    return [pair(words[i], words[i + 1], F64) for i in range(0, len(words), 2)] if type == "F64" else list(words)


def as_words(results: Sequence[Value], total: str) -> list[Value]:
    if total == "F16":
        return [join([half.to(U16) for half in results[i : i + 2]]) for i in range(0, len(results), 2)]
    return [part(value) for value in results for part in (low_word, high_word)] if total == "F64" else list(results)


def _in_row(word: int, lane: int) -> int:
    return lane // 4 * 4 + word


def _in_column(odd: int, word: int, lane: int) -> int:
    return 4 * (lane % 4 * 2 + odd) + word


def _passed_round(words: Sequence[Value], type: str, source: Callable[[int, int], int]) -> SmallFactors:
    def from_all(parts: list[Value]) -> list[Value]:
        return [permuted(part, functools.partial(source, place)) for part in parts for place in range(4)]

    values = from_all(arithmetic.small_values(words, type))
    return SmallFactors(values, from_all(arithmetic.small_exponents(words, type)))


class _Tile:
    def __init__(self, kind: Product, operands: Mapping[Row, Sequence[Value]]) -> None:
        self._kind = kind
        self._operands = operands
        self._bits = BITS[kind.left]

    def result(self, half: int, odd: int, running: Value) -> Value:
        """That of the upper or the lower `half` of the rows, in an even or an `odd` column."""
        kind = self._kind
        if {kind.left, kind.right} <= arithmetic.SMALL and not (kind.sparse or kind.scales or kind.described):
            return self._small_sum(half, odd, running)
        a, b = (_elements(self._operands[row], kind.total) for row in (Row.A, Row.B))
        row = [permuted(x, functools.partial(_in_row, i)) for x in a[half :: kind.rows // 8] for i in range(4)]
        column = [permuted(y, functools.partial(_in_column, odd, i)) for y in b for i in range(4)]
        if kind.sparse:
            is_sparse = self._says(Field.SPARSE, True)
            chosen = [self._chosen(half, word, *column[2 * word :][:2]) for word in range(len(row))]
            column = [select(is_sparse, *both) for both in zip(chosen, column, strict=False)]
        if kind.total == "F64":
            return arithmetic.add_doubles(row, column, running)
        if kind.total == "S32":
            terms = self._integer_products(row, column)
            return arithmetic.add_integers(terms, running, self._says(Field.SATURATES, kind.saturates))
        return self._float_sum(row, column, running, self._scales(half, odd))

    def _small_sum(self, half: int, odd: int, running: Value) -> Value:
        """The commonest products. A lane takes its own words apart, and the parts go to the lanes that need them."""
        kind = self._kind
        row = self._operands[Row.A][half :: kind.rows // 8]
        column = self._operands[Row.B]
        step = kind.at_once // (4 * 32)
        for start in range(0, len(row), step):
            left = _passed_round(row[start:][:step], kind.left, _in_row)
            right = _passed_round(column[start:][:step], kind.right, functools.partial(_in_column, odd))
            running = arithmetic.add_small_products(left, right, running, kind.total, kind.kept)
        return running

    def _says(self, field: Field, otherwise: int) -> Value:
        """A bit of the descriptor, if there is one."""
        return self._operands[Row.DESCRIPTOR][0].bit(field) if self._kind.described else number(BOOL, otherwise)

    def _places(self, half: int, word: int) -> Value:
        """In its low bits, the metadata of one word of a row: two bits for each half or byte of that."""
        [metadata] = self._operands[Row.METADATA]
        bits = 4 if self._bits >= 16 else 8
        count = len(self._operands[Row.A])
        part, place = divmod(word, 4)
        if self._kind.own_metadata:
            lane, position = place, self._kind.selector * count + 2 * part + half
        elif bits == 4:
            lane, position = self._kind.selector * count // 2 + part, 4 * half + place
        else:
            lane, position = self._kind.selector * count + 2 * part + half, place
        return permuted(metadata, functools.partial(_in_row, lane)) >> bits * position

    def _chosen(self, half: int, word: int, low: Value, high: Value) -> Value:
        """Of two words of a column, the elements that one word of a sparse row meets. TF32 goes as pairs of halves."""
        places = self._places(half, word)
        if self._bits >= 16:
            halves = [select(places.bit(i + 1), high, low) >> (places << 4 - i & 16) for i in (0, 2)]
            return halves[0] & 0xFFFF | halves[1] << 16
        pieces = [(low if i < 2 else high) >> (places >> 2 * i << 3 & 24) & 0xFF for i in range(4)]
        return pieces[0] | pieces[1] << 8 | pieces[2] << 16 | pieces[3] << 24

    def _integer_products(self, row: Sequence[Value], column: Sequence[Value]) -> list[Value]:
        kind = self._kind
        if self._bits == 1:
            return [popcount(x & y if kind.left == "AND" else x ^ y) for x, y in zip(row, column, strict=True)]
        left = arithmetic.integers(row, self._bits, self._says(Field.LEFT_TYPE, kind.left[0] == "S"))
        right = arithmetic.integers(column, self._bits, self._says(Field.RIGHT_TYPE, kind.right[0] == "S"))
        return [x * y for x, y in zip(left, right, strict=True)]

    def _scales(self, half: int, odd: int) -> list[list[Factor]]:
        """For each part of the depth, the scales of the row and of the column."""
        if not self._kind.scales:
            return []
        left, right, choice = (self._operands[row][0] for row in (Row.LEFT_SCALES, Row.RIGHT_SCALES, Row.SCALE_CHOICE))
        right_choice = choice >> RIGHT_SCALE_CHOICE
        words = (
            from_lane(left, LANE & 28 | choice >> 1 & 2 | half) >> (choice << 3 & 24),
            from_lane(right, (LANE & 3) << 3 | odd << 2 | right_choice >> 2 & 3) >> (right_choice << 3 & 24),
        )
        is_power = self._says(Field.SCALES_ARE_POWERS, self._kind.scales_are_powers) if self._bits == 4 else TRUE
        return [[arithmetic.scale_factor(word >> 8 * i, is_power) for word in words] for i in range(self._kind.scales)]

    def _factors(self, words: Sequence[Value], type: str, field: Field) -> list[Factor]:
        if self._kind.described and self._bits in _DESCRIBED_FORMATS:
            code = self._operands[Row.DESCRIPTOR][0] >> field & 7
            return arithmetic.chosen_factors(words, _DESCRIBED_FORMATS[self._bits], code)
        return arithmetic.factors(words, type)

    def _float_sum(self, row: list[Value], column: list[Value], running: Value, scales: list[list[Factor]]) -> Value:
        kind = self._kind
        halvings = self._operands[Row.HALVINGS][0].view(S32) if kind.described else 0
        if self._bits == 4:
            return arithmetic.add_scaled_groups(row, column, scales, arithmetic.addend(running, kind.total))
        step = kind.at_once // 32
        for start in range(0, len(row), step):
            both = [
                self._factors(row[start:][:step], kind.left, Field.LEFT_TYPE),
                self._factors(column[start:][:step], kind.right, Field.RIGHT_TYPE),
            ]
            left, right = map(arithmetic.scaled, both, scales[0]) if scales else both
            addend = arithmetic.addend(running, kind.total, 0 if start else halvings)
            running = arithmetic.add_products(left, right, addend, kind.total, kind.kept)
        return running
