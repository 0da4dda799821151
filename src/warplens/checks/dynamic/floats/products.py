"""Follow tags through the matrix products of a warp or a warpgroup.

Each result is explained by its own addend, or by a special factor in its row or its column.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warplens.checks.dynamic.floats import births, memory
from warplens.checks.dynamic.floats.operations import FloatField
from warplens.checks.dynamic.floats.state import (
    BYTES_SHIFT,
    FACTOR_LINES,
    MOST_OPERANDS,
    PRODUCT_ROWS,
    TAG_SHIFT,
    TAGS,
    TOP_BYTE_SHIFT,
    FloatState,
    beyond_infinity,
    float_warp,
    reading,
)
from warplens.checks.dynamic.floats.tags import Tags
from warplens.ir import ops
from warplens.ir.effects import Call, Space
from warplens.ir.nodes import Node
from warplens.ir.routines import Routine
from warplens.ir.types import BOOL, U32
from warplens.ir.values import FALSE, Value
from warplens.isa import matrices, products
from warplens.isa.formats import DOUBLE, SINGLE, FloatFormat
from warplens.isa.products import TileProduct
from warplens.isa.tensor_arithmetic import FLOATS
from warplens.launch.instruments import call, rare_call
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, peek, peek_row, poke
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime.state import VECTOR_BYTES, Use, Warp, register_offset
from warplens.runtime.units import bulk, warpgroup
from warplens.runtime.units.access import host_address
from warplens.runtime.units.product_layout import OperandRow
from warplens.runtime.units.warpgroup import ProductForm

_FIRST_TAGS = register_offset(Register("R", 0).hidden(TAGS))
_TAGS_STRIDE = register_offset(Register("R", 1).hidden(TAGS)) - _FIRST_TAGS
ANY_LINE = FACTOR_LINES - 1
_FORMATS = {**FLOATS, "TF32": SINGLE, "F32": SINGLE, "F64": DOUBLE}


@native
def _elements_in(layout: int) -> int:
    return 4 // (layout >> BYTES_SHIFT & 7) if layout else 0


@native
def _element(layout: int, position: int) -> int:
    """Return the layout of one of a word's floats, given that of the highest."""
    return layout - (position * (layout >> BYTES_SHIFT & 7) << TOP_BYTE_SHIFT)


@native
def note_factors(state: FloatState, line: int, word: int, tags: int, layout: int) -> None:
    """Record a word's infinity or NaN for a `line`, which is a row of A or a column of B. A tagged one is preferred."""
    for position in range(_elements_in(layout)):
        factor = reading(word, tags, _element(layout, position))
        place = 2 * line + (beyond_infinity(factor) > 0)
        if beyond_infinity(factor) >= 0 and not state.factors[place] >> TAG_SHIFT:
            state.factors[place] = factor


@native
@noinline
def _note_rows(warp: Warp, first: int, count: int, layout: int, line: int) -> None:
    """Note the factors in `count` pairs of the call's rows, each of which has a word and its tags.

    Four lanes share a line, from `line` on. The odd words of A are eight rows further down.
    """
    rows = warp.worker.operands
    for i in range(count):
        for lane in range(WARP_SIZE):
            at = (first + 2 * i) * WARP_SIZE + lane
            own = line if line == ANY_LINE else line + lane // 4 + (0 if line else i % 2 * 8)
            note_factors(float_warp(warp).state, own, rows[at], rows[at + WARP_SIZE], layout)


@native
def forget_factors(state: FloatState) -> None:
    for i in range(2 * FACTOR_LINES):
        state.factors[i] = 0


@native
@noinline
def tags_of_sum(
    warp: Warp, pc: int, lane: int, site: int, row: int, column: int, word: int, addend: int, layout: int
) -> int:
    """Return the tags for a word with one of the sums, given the reading of its `addend`."""
    state = float_warp(warp).state
    state.operands[0] = addend
    for kind in range(2):  # A reading's tag is in its top bits, so the maximum has one if any has.
        in_lines = max(state.factors[2 * row + kind], state.factors[2 * (PRODUCT_ROWS + column) + kind])
        state.operands[1 + kind] = max(in_lines, state.factors[2 * ANY_LINE + kind])
    state.operands[MOST_OPERANDS - 1] = 0
    return births.tags_of_result(warp, pc, lane, site, word, layout)


@native
@noinline
def _tags_of_sums(
    warp: Warp, pc: int, lane: int, site: int, index: int, word: int, addend: int, tags: int, layout: int
) -> int:
    """Return the tags for a lane's word number `index` of the results, given the word that was added and its `tags`."""
    count = _elements_in(layout)
    found = 0
    for position in range(count):
        element = index * count + count - 1 - position
        row = lane // 4 + element % 4 // 2 * 8
        column = element // 4 * 8 + lane % 4 * 2 + element % 2
        own = _element(layout, position)
        found |= tags_of_sum(warp, pc, lane, site, row, column, word, reading(addend, tags, own), own)
    return found


@native
@noinline
def on_special_sums(
    warp: Warp,
    pc: int,
    lanes: int,
    site: int,
    total: int,
    sums: int,
    left: int,
    lefts: int,
    right: int,
    rights: int,
    is_placed: int,
) -> int:
    """Return the tags of a warp's product. `total`, `left` and `right` are layouts, each before its count of words.

    The rows have each word of the results with its addend and that one's tags, and then each factor with its tags.
    Unless the product `is_placed`, its fragments have another layout than the usual one.
    """
    rows = warp.worker.operands
    forget_factors(float_warp(warp).state)
    _note_rows(warp, 3 * sums, lefts, left, 0 if is_placed else ANY_LINE)
    _note_rows(warp, 3 * sums + 2 * lefts, rights, right, PRODUCT_ROWS if is_placed else ANY_LINE)
    for i in range(sums):
        for lane in bits(lanes):
            at = 3 * i * WARP_SIZE + lane
            tags = _tags_of_sums(
                warp, pc, lane, site, i, rows[at], rows[at + WARP_SIZE], rows[at + 2 * WARP_SIZE], total
            )
            warp.worker.results[i * WARP_SIZE + lane] = tags
    return False


@native
@noinline
def before_warpgroup(warp: Warp, pc: int, lanes: int, form: int, addend: int, count: int) -> int:
    """Keep the `count` registers that a warpgroup's product adds, since it may overwrite them."""
    state = float_warp(warp).state
    state.chunk_count = 0
    kept = -1 if form & ProductForm.ADDS else 0
    warpgroup.copy_registers(state.addends.address, warp.registers.address + addend * VECTOR_BYTES, count, kept)
    return False


@native
def has_special(address: int, count: int, infinities: int) -> int:
    """Whether any of `count` registers has a special float. `infinities` is a word that is full of them."""
    low = infinities & 0xFFFF
    high = infinities - low
    for i in range(count * WARP_SIZE // ROW):
        words = peek_row(address + 4 * ROW * i, 4)
        if any_in(words & high == high) or low and any_in(words & low == low):
            return True
    return False


@native
def _note_chunk(warp: Warp, address: int, first: int, position: int, is_transposed: int, layout: int) -> None:
    """Note the factors in the chunk with a `position` in its core, whose eight lines start with `first`.

    A chunk is a part of one line, but a transposed one has a 16-bit element of each.
    """
    state = float_warp(warp).state
    host = host_address(warp, 0, Space.GENERIC, address, bulk.CHUNK, Use.LOAD)
    tags = memory.tags_at(warp, 0, Space.GENERIC, address)
    size = 2 if is_transposed else 4
    for i in range(bulk.CHUNK // size if host and tags else 0):
        line = first + (i if is_transposed else position)
        note_factors(state, line, bulk.read(host + size * i, size), bulk.read(tags + size * i, size), layout)


@native
def _note_chunks(warp: Warp, form: int, left: int, right: int) -> None:
    """Note the factors that the product has read from shared memory: any cores of A, and then those of B in turn."""
    state = float_warp(warp).state
    of_left = 0 if form & ProductForm.A_IN_REGISTERS else OperandRow.B
    depth = 4 if form & ProductForm.SPARSE else 2
    for i in range(state.chunk_count):
        core = i // 8
        if core < of_left:
            _note_chunk(warp, state.chunks[i], core % 2 * 8, i % 8, form & ProductForm.A_TRANSPOSED, left)
        else:
            first = PRODUCT_ROWS + (core - of_left) // depth * 8
            _note_chunk(warp, state.chunks[i], first, i % 8, form & ProductForm.B_TRANSPOSED, right)


@native
@noinline
def after_warpgroup(
    warp: Warp,
    pc: int,
    lanes: int,
    site: int,
    form: int,
    total: int,
    infinities: int,
    left: int,
    lefts: int,
    right: int,
    result: int,
    addend: int,
    count: int,
) -> int:
    """Set the tags of the registers that a warpgroup's product has written. The rows have A, if that is in registers.

    `addend` is the number of the first register that was added, counted from 1, or zero if none of them has tags.
    """
    state = float_warp(warp).state
    is_special = has_special(warp.registers.address + result * VECTOR_BYTES, count, infinities)
    if is_special:
        forget_factors(state)
        _note_rows(warp, 0, lefts, left, 0)
        _note_chunks(warp, form, left, right)
    for i in range(count):
        target = warp.address + _FIRST_TAGS + (result + i) * _TAGS_STRIDE
        source = warp.address + _FIRST_TAGS + (addend - 1 + i) * _TAGS_STRIDE
        for lane in range(WARP_SIZE if is_special else 0):
            word = warp.registers[(result + i) * WARP_SIZE + lane]
            tags = peek(source + 4 * lane, 4) if addend else 0
            tags = _tags_of_sums(warp, pc, lane, site, i, word, state.addends[i * WARP_SIZE + lane], tags, total)
            poke(target + 4 * lane, 4, tags)
        if not is_special:
            warpgroup.copy_registers(target, target, 1, 0)
    return False


class _Shape(NamedTuple):
    """The formats of a product's factors and sums, and the number of words in each factor."""

    left: FloatFormat | None
    right: FloatFormat | None
    total: FloatFormat
    lefts: int
    rights: int
    addend: int
    """The position of the first word that is added, among the operands."""


def _shape_of(routine: object) -> _Shape | None:
    """Describe a routine that multiplies matrices of floats, or return None for any other."""
    if not isinstance(routine, Routine):
        return None
    if routine.body is matrices.quad_pair_step:
        return _Shape(_FORMATS["F16"], _FORMATS["F16"], _FORMATS[str(routine.parameters[-1])], 2, 2, 4)
    if routine.body is not products.product or (kind := TileProduct._make(routine.parameters)).total not in _FORMATS:
        return None
    sizes = kind.sizes
    formats = _FORMATS.get(kind.left), _FORMATS.get(kind.right), _FORMATS[kind.total]
    return _Shape(*formats, sizes[OperandRow.A], sizes[OperandRow.B], sum(sizes.values()) - sizes[OperandRow.C])


def _of_warpgroup(effect: Call) -> _Shape | None:
    is_product = effect.routine is warpgroup.multiply and effect.scalars[0].op is ops.ROUTINE
    return _shape_of(effect.scalars[0].detail) if is_product else None


def multiplies_floats(effect: object) -> bool:
    """Whether an effect is a matrix product whose results are floats in registers."""
    return isinstance(effect, Call) and bool(_shape_of(effect.routine) or _of_warpgroup(effect))


def layout_of(format: FloatFormat | None) -> int:
    return FloatField(format).layout if format and format.has_nan else 0


def _with_tops(words: Sequence[Node], format: FloatFormat | None) -> Sequence[Node]:
    """Return the words that have the top bytes of floats, which leaves out the low words of doubles."""
    return words[1::2] if format is DOUBLE else words


def _with_tags(words: Sequence[Node], tags: Tags) -> list[Node]:
    return [node for word in words for node in (word, tags.of(word).node)]


def instrumented(product: Call, site: int, tags: Tags) -> Iterator[Call]:
    """Yield a product together with the calls that follow it, and define its results' tags."""
    when = Value(product.when, BOOL)
    if shape := _of_warpgroup(product):
        yield from _in_warpgroup(product, shape, site, tags)
        return
    shape = _shape_of(product.routine)
    assert shape
    results = _with_tops(product.results, shape.total)
    addends = _with_tops(product.operands[shape.addend :], shape.total)
    lefts = _with_tops(product.operands[: shape.lefts], shape.left)
    rights = _with_tops(product.operands[shape.lefts :][: shape.rights], shape.right)
    is_special = FALSE
    rows = []
    for result, addend in zip(results, addends, strict=True):
        rows += [result, *_with_tags([addend], tags)]
        for field in FloatField.all_in_word(shape.total):
            is_special |= field.is_special(Value(result, U32))
    sizes = layout_of(shape.total), len(results), layout_of(shape.left), len(lefts), layout_of(shape.right), len(rights)
    rows += _with_tags([*lefts, *rights], tags)
    is_placed = isinstance(product.routine, Routine) and product.routine.body is products.product  # Not on Volta.
    following = rare_call(
        on_special_sums, site, *sizes, is_placed, when=when & is_special, operands=rows, results=len(results)
    )
    tags.define(results, following.results)
    yield from (product, following)


def _in_warpgroup(product: Call, shape: _Shape, site: int, tags: Tags) -> Iterator[Call]:
    when = Value(product.when, BOOL)
    form, *_, result, addend = (Value(node, U32) for node in product.scalars[5:])
    count = len(product.in_place)
    assert addend.known is not None
    has_tags = all(tags.may_be_in(Register("R", addend.known + i)) for i in range(count))
    # A sparse product has rows for A even if that is in shared memory, and they are then constant.
    lefts = [node for node in product.operands[: OperandRow.B] if node.op is not ops.CONSTANT]
    infinities = sum(field.infinity for field in FloatField.all_in_word(shape.total))
    layouts = layout_of(shape.total), infinities, layout_of(shape.left), len(lefts), layout_of(shape.right)
    registers = result, addend.known + 1 if has_tags else 0, count
    yield call(before_warpgroup, form, addend, count, when=when)
    yield product
    yield call(after_warpgroup, site, form, *layouts, *registers, when=when, operands=_with_tags(lefts, tags))
