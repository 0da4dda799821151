"""Moves of small matrices between shared memory's rows of 16 bytes and a warp's fragments.

In a fragment, a lane holds one word of row `lane // 4`.
"""

import functools

from warplens.ir import routines
from warplens.ir.effects import Space
from warplens.ir.routines import Routine
from warplens.ir.types import U8
from warplens.ir.values import Value, join, select
from warplens.ir.warp import LANE, permuted
from warplens.isa.addressing import access, address, load, store
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit

_ROW_BYTES = 16
_ROW_ROLE = "the shared address of one row of 16 bytes; lanes 0-7 give the first matrix's rows, 8-15 the next one's"


def _one_of(values: list[Value], index: Value) -> Value:
    """Select one of four values by the low two bits of `index`."""
    return select(index.bit(1), select(index.bit(0), values[3], values[2]), select(index.bit(0), values[1], values[0]))


def _transposed(word: Value) -> Value:
    """Transpose an 8 by 8 matrix of 16-bit elements, of which each lane holds one word."""
    first = permuted(word, lambda lane: lane % 4 * 8 + lane // 8)
    second = permuted(word, lambda lane: lane % 4 * 8 + lane // 8 + 4)
    return select(LANE.bit(2), first >> 16 | second & 0xFFFF0000, first & 0xFFFF | second << 16)


@routines.routine
def transpose(words: list[Value]) -> list[Value]:
    return [_transposed(words[0])]


@routines.routine
def rows_to_fragments(words: list[Value], count: int, transposing: int) -> list[Value]:
    """Turn `count` matrices, of which each lane holds one row, into fragments."""

    def fragment(matrix: int) -> Value:
        return _one_of([permuted(word, lambda lane: 8 * matrix + lane // 4) for word in words[:4]], LANE)

    return [_transposed(fragment(matrix)) if transposing else fragment(matrix) for matrix in range(count)]


@routines.routine
def fragments_to_rows(words: list[Value], count: int, transposing: int) -> list[Value]:
    """Turn the fragments of `count` matrices into rows, one for each lane."""
    fragments = [_transposed(word) if transposing else word for word in words[:count] * (4 // count)]

    def part(word: int) -> Value:
        return _one_of([permuted(fragment, lambda lane: lane % 8 * 4 + word) for fragment in fragments], LANE >> 3)

    return [part(word) for word in range(4)]


def _byte(row: list[Value], index: Value) -> Value:
    return _one_of(row, index >> 2) >> (index << 3 & 24) & 0xFF


def _unpacked(row: list[Value], bits: int) -> list[Value]:
    """Give a byte to each of the 16 elements, `bits` wide, that a row starts with."""

    def element(position: int) -> Value:
        word, shift = divmod(position, 32)
        joined = row[word] >> shift | row[word + 1] << 32 - shift if shift + bits > 32 else row[word] >> shift
        return (joined & (1 << bits) - 1).to(U8)

    return [join([element((4 * word + byte) * bits) for byte in range(4)]) for word in range(4)]


@routines.routine
def byte_rows_to_fragments(words: list[Value], count: int, transposing: int, bits: int) -> list[Value]:
    """Turn rows of bytes, or of narrower elements, into fragments. A transposed matrix has 16 rows and gives two."""
    row = _unpacked(words, bits) if bits < 8 else words[:4]
    if not transposing:
        return rows_to_fragments(row, count, False)

    def source(matrix: int, byte: int, lane: int) -> int:
        return 16 * matrix + lane % 4 * 4 + byte

    def element(matrix: int, half: int, byte: int) -> Value:
        theirs = [permuted(word, functools.partial(source, matrix, byte)) for word in row]
        return _byte(theirs, (LANE >> 2) + 8 * half).to(U8)

    return [join([element(matrix, half, i) for i in range(4)]) for matrix in range(count) for half in range(2)]


@routines.routine
def fragments_to_byte_rows(words: list[Value], count: int) -> list[Value]:
    """Transpose fragments into rows of bytes. Each fragment is 16 by 8 bytes, laid out like the sums of `mma`."""

    def element(column: int) -> Value:
        theirs = [permuted(word, lambda lane: column % 8 * 4 + lane % 8 // 2) for word in words[:count] * (4 // count)]
        return (_one_of(theirs, LANE >> 3) >> ((LANE & 1) + column // 8 * 2 << 3)).to(U8)

    return [join([element(4 * word + byte) for byte in range(4)]) for word in range(4)]


@routines.routine
def widen_nibbles(words: list[Value]) -> list[Value]:
    """Give a byte to each 4-bit element of an 8 by 32 matrix, which makes two fragments."""

    def fragment(half: int) -> Value:
        theirs = permuted(words[0], lambda lane: lane // 4 * 4 + 2 * half + lane % 4 // 2) >> (LANE << 4 & 16)
        return join([(theirs >> 4 * i & 15).to(U8) for i in range(4)])

    return [fragment(half) for half in range(2)]


def _count(op: Operation) -> int:
    """Consume the modifier that gives the number of matrices."""
    return op.choose({"2": 2, "4": 4}, 1)


@instruction("LDSM", unit=Unit.SHARED, traits=Trait.MATRIX, since=75)
def load_matrices(op: Operation) -> None:
    """Load one, two or four 8 by 8 matrices from shared memory. Eight lanes give the addresses of each one's rows.

    `.MT88` transposes them. Blackwell also loads matrices of bytes, and gives 4- and 6-bit elements a byte each.
    """
    narrow = {"8": 8, "U4x16P64TO8": 4, "U6x16P32TO8": 6} if op.arch.number >= 100 else {}
    bits = op.choose({"16": 16} | narrow)
    if bits == 16:
        count = fragments = _count(op)
        routine = Routine(rows_to_fragments, (count, op.choose({"M88": False, "MT88": True})))
    else:
        transposing = op.choose({"M816": False, "MT1616": True})
        count = op.choose({"2": 2}, 1) if transposing else _count(op)
        fragments = count << transposing
        routine = Routine(byte_rows_to_fragments, (count, transposing, bits))
    op.describe({0: "this lane's part of the matrices", 1: _ROW_ROLE})
    rows = load(op, access(op, Space.SHARED, address(op, 1, Space.SHARED), _ROW_BYTES, 8 * fragments > LANE))
    op.write_words(0, op.call(routine, operands=rows, results=fragments, moves=True))


@instruction("STSM", unit=Unit.SHARED, traits=Trait.MATRIX, since=90)
def store_matrices(op: Operation) -> None:
    """Store matrices to shared memory, as `LDSM` loads them. `.MT168` transposes matrices of 16 by 8 bytes."""
    count = _count(op)
    if op.arch.number >= 100 and op.has("8"):
        op.choose({"MT168": True})
        routine = Routine(fragments_to_byte_rows, (count,))
    else:
        op.choose({"16": True})
        routine = Routine(fragments_to_rows, (count, op.choose({"M88": False, "MT88": True})))
    op.describe({0: _ROW_ROLE, 1: "this lane's part of the matrices"})
    rows = op.call(routine, operands=op.read_words(1, count), results=4, moves=True)
    store(op, access(op, Space.SHARED, address(op, 0, Space.SHARED), _ROW_BYTES, 8 * count > LANE), rows)


@instruction("MOVM", unit=Unit.SHARED, traits=Trait.MATRIX | Trait.CROSSBAR, since=75)
def transpose_matrix(op: Operation) -> None:
    """Transpose an 8 by 8 matrix that the warp holds, or with `.U4TO8` give each element of an 8 by 32 one a byte."""
    op.describe({0: "this lane's part of the result", 1: "this lane's part of the matrix"})
    if op.has("U4TO8"):
        op.choose({"M832": True})
        op.write_words(0, op.call(Routine(widen_nibbles), operands=op.read_words(1, 1), results=2, moves=True))
        return
    op.choose({"MT88": True})
    op.allow("16")
    op.write_words(0, op.call(Routine(transpose), operands=op.read_words(1, 1), results=1, moves=True))
