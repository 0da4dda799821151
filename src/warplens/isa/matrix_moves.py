"""Moves of 8 by 8 matrices of 16-bit elements. A lane holds two neighbours of row `lane // 4`."""

from warplens.ir import routines
from warplens.ir.effects import Space
from warplens.ir.routines import Routine
from warplens.ir.values import Value, select
from warplens.ir.warp import LANE, permuted
from warplens.isa.addressing import access, address, load, store
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit

_ROW_BYTES = 16


def _one_of(values: list[Value], index: Value) -> Value:
    return select(index.bit(1), select(index.bit(0), values[3], values[2]), select(index.bit(0), values[1], values[0]))


def _transposed(word: Value) -> Value:
    first = permuted(word, lambda lane: lane % 4 * 8 + lane // 8)
    second = permuted(word, lambda lane: lane % 4 * 8 + lane // 8 + 4)
    return select(LANE.bit(2), first >> 16 | second & 0xFFFF0000, first & 0xFFFF | second << 16)


@routines.routine
def transpose(words: list[Value]) -> list[Value]:
    return [_transposed(words[0])]


@routines.routine
def rows_to_fragments(words: list[Value], count: int, transposing: int) -> list[Value]:
    def fragment(matrix: int) -> Value:
        return _one_of([permuted(word, lambda lane: 8 * matrix + lane // 4) for word in words[:4]], LANE)

    return [_transposed(fragment(matrix)) if transposing else fragment(matrix) for matrix in range(count)]


@routines.routine
def fragments_to_rows(words: list[Value], count: int, transposing: int) -> list[Value]:
    fragments = [_transposed(word) if transposing else word for word in words[:count] * (4 // count)]

    def part(word: int) -> Value:
        return _one_of([permuted(fragment, lambda lane: lane % 8 * 4 + word) for fragment in fragments], LANE >> 3)

    return [part(word) for word in range(4)]


def _form(op: Operation) -> tuple[int, bool]:
    """The number of matrices, and whether they are transposed."""
    op.choose({"16": True})
    return op.choose({"2": 2, "4": 4}, 1), op.choose({"M88": False, "MT88": True})


@instruction("LDSM", unit=Unit.SHARED, traits=Trait.MATRIX, since=75)
def load_matrices(op: Operation) -> None:
    """Load one, two or four 8 by 8 matrices from shared memory. Eight lanes give the addresses of each one's rows.

    `.MT88` transposes them.
    """
    count, transposing = _form(op)
    rows = load(op, access(op, Space.SHARED, address(op, 1, Space.SHARED), _ROW_BYTES, 8 * count > LANE))
    routine = Routine(rows_to_fragments, (count, transposing))
    op.write_words(0, op.call(routine, operands=rows, results=count, moves=True))


@instruction("STSM", unit=Unit.SHARED, traits=Trait.MATRIX, since=90)
def store_matrices(op: Operation) -> None:
    """Store matrices to shared memory, as `LDSM` loads them."""
    count, transposing = _form(op)
    routine = Routine(fragments_to_rows, (count, transposing))
    rows = op.call(routine, operands=op.read_words(1, count), results=4, moves=True)
    store(op, access(op, Space.SHARED, address(op, 0, Space.SHARED), _ROW_BYTES, 8 * count > LANE), rows)


@instruction("MOVM", unit=Unit.SHARED, traits=Trait.MATRIX | Trait.CROSSBAR, since=75)
def transpose_matrix(op: Operation) -> None:
    """Transpose an 8 by 8 matrix that the warp holds."""
    op.choose({"MT88": True})
    op.allow("16")
    op.write_words(0, op.call(Routine(transpose), operands=op.read_words(1, 1), results=1, moves=True))
