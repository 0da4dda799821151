"""Matrix products of one warp. Each lane holds fragments of the matrices, laid out as PTX describes for `mma`."""

import functools
import math
import re
from collections.abc import Sequence

from warplens.ir import routines
from warplens.ir.routines import Routine
from warplens.ir.types import F64, U16
from warplens.ir.values import Value, high_word, join, low_word, pair, select
from warplens.ir.warp import LANE, permuted
from warplens.isa import tensor_arithmetic as arithmetic
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.tensor_arithmetic import BITS
from warplens.isa.traits import Trait, Unit
from warplens.program.instruction import Form

INTEGER_KINDS = ("S8", "U8", "S4", "U4")
_SHAPES = {f"{m}8{k}": (m, k) for m in (8, 16) for k in (4, 8, 16, 32, 64, 128, 256)}
_SHAPES |= {f"{m}x8x{k}": (m, k) for m, k in _SHAPES.values()}


def fragment_sizes(rows: int, depth: int, kind: str, total: str) -> tuple[int, int, int]:
    """The registers of A, B and C."""
    return rows * depth * BITS[kind] // 1024, 8 * depth * BITS[kind] // 1024, rows * 8 * BITS[total] // 1024


@routines.routine
def product(
    words: list[Value],
    rows: int,
    depth: int,
    left: str,
    right: str,
    total: str,
    saturates: int,
    kept: int,
    at_once: int,
) -> list[Value]:
    """A lane's results are in row `lane // 4` and eight further on, and in column `2 * (lane % 4)` and the next."""
    sizes = fragment_sizes(rows, depth, left, total)
    halves = rows // 8
    a, b, c = (words[sum(sizes[:i]) :][: sizes[i]] for i in range(3))
    if total == "F64":
        a, b, c = ([pair(some[i], some[i + 1], F64) for i in range(0, len(some), 2)] for some in (a, b, c))
    c = arithmetic.halves(c) if total == "F16" else c
    results = []
    for index, running in enumerate(c):
        row = [permuted(x, functools.partial(_in_row, i)) for x in a[index // 2 :: halves] for i in range(4)]
        column = [permuted(y, functools.partial(_in_column, index % 2, i)) for y in b for i in range(4)]
        if total == "F64":
            running = arithmetic.add_doubles(row, column, running)
        elif total == "S32":
            running = arithmetic.add_integers(row, column, running, (left, right), bool(saturates))
        if total in arithmetic.FLOATS:
            for start in range(0, len(row), at_once // 32):
                x, y = (
                    arithmetic.factors(some[start:][: at_once // 32], kind)
                    for some, kind in ((row, left), (column, right))
                )
                running = arithmetic.add_products(x, y, running, total, kept)
        results.append(running)
    return _as_words(results, total)


def _in_row(word: int, lane: int) -> int:
    return lane // 4 * 4 + word


def _in_column(odd: int, word: int, lane: int) -> int:
    return 4 * (lane % 4 * 2 + odd) + word


def _as_words(results: Sequence[Value], total: str) -> list[Value]:
    if total == "F16":
        return [join([half.to(U16) for half in results[i : i + 2]]) for i in range(0, len(results), 2)]
    return [part(value) for value in results for part in (low_word, high_word)] if total == "F64" else list(results)


def factor_kinds(op: Operation) -> tuple[str, str, str]:
    """The types of A, of B and of the sum."""
    family = op.opcode[0]
    if family == "D":
        return "F64", "F64", "F64"
    if family == "B":
        op.allow("POPC")
        return (kind := op.choose({"AND": "AND", "XOR": "XOR"})), kind, "S32"
    total = "S32" if family == "I" else op.choose({"F32": "F32", "F16": "F16"})
    if family == "H":
        return (kind := op.which("BF16", "TF32") or "F16"), kind, total
    kinds = {name: name for name in (INTEGER_KINDS if family == "I" else ("E4M3", "E5M2"))}
    return op.choose(kinds), op.choose(kinds), total


def work(form: Form) -> int:
    """The products that a matrix instruction forms, times the bits of a factor. Doubles count twice."""
    shapes = (re.fullmatch(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)", modifier) for modifier in form.modifiers)
    shape = next(filter(None, shapes), None)
    products = math.prod(int(size) for size in shape.groups() if size) if shape else 16 * 8 * 16
    bits = 32 if "TF32" in form.modifiers else {"D": 128, "H": 16, "B": 1, "I": 8, "Q": 8}[form.opcode[0]]
    return products * bits


@instruction("HMMA", "IMMA", "BMMA", "QMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=75)
@instruction("DMMA", unit=Unit.DOUBLE_MATRIX, traits=Trait.MATRIX, since=75)
def multiply_matrices(op: Operation) -> None:
    """Multiply two matrices that the warp holds and add a third: `.16816` is 16 by 16 times 16 by 8.

    The factors are 16-bit floats or TF32 (`HMMA`), integers (`IMMA`), bits (`BMMA`), doubles (`DMMA`) or 8-bit floats
    (`QMMA`). Floats are aligned and truncated before they are added, so a sum is not what IEEE arithmetic gives.
    """
    if op.has("SP"):
        raise NotModelled(f"the modifier .SP of {op.opcode} is not modelled")
    rows, depth = op.choose(_SHAPES)
    left, right, total = factor_kinds(op)
    sizes = fragment_sizes(rows, depth, left, total)
    if not 0 < sizes[1] <= (8 if total == "F64" else 2):
        raise op[2].refuse("one or two registers")
    op[1].take_suffix("ROW")
    op[2].take_suffix("COL")
    words = [word for i, size in enumerate(sizes) for word in op.read_words(i + 1, size)]
    details = rows, depth, left, right, total, total == "S32" and op.has("SAT"), *arithmetic.widths(op.arch, left)
    op.write_words(0, op.call(Routine(product, details), operands=words, results=sizes[2], accumulates=True))


@routines.routine
def quad_pair_step(words: list[Value], step: int, a_layout: str, b_layout: str, total: str) -> list[Value]:
    """Lanes 4i to 4i + 3 and those 16 further on multiply 8 by 4 times 4 by 8."""

    def element(fragment: Sequence[Value], along: bool, line: Sequence[int], k: int) -> Value:
        """Element `k` of the row or column that each lane wants. If `along`, a lane holds one whole."""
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
        results.append(arithmetic.add_products(x, y, running, total, 23))
    return _as_words(results, total)


@instruction("HMMA", unit=Unit.MATRIX, traits=Trait.MATRIX, since=70, until=75)
def multiply_matrices_in_steps(op: Operation) -> None:
    """Do one step of Volta's matrix product, which gives two registers of the result."""
    op.choose({"884": True})
    total = op.choose({"F32": "F32", "F16": "F16"})
    step = op.choose({f"STEP{i}": i for i in range(4)})
    op.choose({total: True})
    layouts = [op[i].take_suffix("ROW", "COL") or usual for i, usual in ((1, "ROW"), (2, "COL"))]
    words = [word for i in (1, 2, 3) for word in op.read_words(i, 2)]
    routine = Routine(quad_pair_step, (step, *layouts, total))
    op.write_words(0, op.call(routine, operands=words, results=2, accumulates=True))
