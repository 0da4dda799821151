"""Native code that runs when arithmetic gives a special result: it passes an operand's tag on, or records a birth."""

from warplens.checks.dynamic.floats.state import (
    BYTES_SHIFT,
    IS_NEGATED,
    IS_ORDINARY,
    LAYOUT_SHIFT,
    LINE_SHIFT,
    MOST_OPERANDS,
    MOST_TAGS,
    MOST_THREADS,
    TAG_SHIFT,
    TOP_BYTE_SHIFT,
    Arithmetic,
    FloatState,
    Outcome,
    beyond_infinity,
    float_warp,
    reading,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, peek_row, positions
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Warp

_REFUSE_NEGATIVES = sum(
    1 << each
    for each in (Arithmetic.ROOT, Arithmetic.RECIPROCAL_ROOT, Arithmetic.LOGARITHM, Arithmetic.SCALED_LOGARITHM)
)


@native
def _inherited(state: FloatState, result: int) -> int:
    """Return the tag that a result takes from `state.operands`, or else the negated `Outcome` of its birth.

    A NaN among the operands explains a NaN, and an infinity explains an infinity. An infinity also explains a NaN if it
    has a tag, because its own birth is then the first fault.
    """
    kind = beyond_infinity(result)
    if kind < 0:
        return 0
    of_nans = -1
    of_infinities = -1
    for i in range(MOST_OPERANDS):
        operand = state.operands[i]
        if beyond_infinity(operand) > 0:
            of_nans = max(of_nans, operand >> TAG_SHIFT)
        elif beyond_infinity(operand) == 0 and not operand >> LAYOUT_SHIFT & IS_ORDINARY:
            of_infinities = max(of_infinities, operand >> TAG_SHIFT)
    if kind == 0:
        return of_infinities if of_infinities >= 0 else of_nans if of_nans >= 0 else -Outcome.INFINITY
    if of_nans >= 0:
        return of_nans
    return of_infinities if of_infinities > 0 else -Outcome.NAN if of_infinities else -Outcome.NAN_FROM_INFINITY


@native
def _tag_for(state: FloatState, key: int) -> int:
    """Return the tag for a line and an outcome. Once all the tags have been given out, the oldest is used again."""
    for i in range(min(state.tags_given, MOST_TAGS)):
        if state.keys[i + 1] == key:
            return i + 1
    tag = state.tags_given % MOST_TAGS + 1
    state.tags_given += 1
    state.keys[tag] = key
    return tag


@native
@noinline
def tags_of_result(warp: Warp, pc: int, lane: int, site: int, word: int, layout: int) -> int:
    """Return the tags for a word with one lane's result, whose operands are in `FloatState.operands`."""
    state = float_warp(warp).state
    result = reading(word, 0, layout)
    tag = _inherited(state, result)
    line = site >> LINE_SHIFT << LINE_SHIFT
    if tag > 0 and _REFUSE_NEGATIVES >> site - line & 1 and state.keys[tag] == line | Outcome.INFINITY:
        is_negative_infinity = state.operands[0] >> 31 & 1 and not beyond_infinity(state.operands[0])
        tag = -Outcome.NAN if is_negative_infinity else tag  # The argument would be negative even if it had fitted.
    if tag < 0:
        outcome = -tag
        tag = _tag_for(state, line | outcome)
        thread = warp.number * WARP_SIZE + lane
        state.latest[tag] = thread
        birth = state.births[tag * MOST_THREADS + thread]
        birth.block = warp.block.index + 1
        birth.thread = thread
        birth.pc = pc
        birth.step = state.steps
        birth.site = site
        birth.outcome = outcome
        birth.result = result
        for i in range(MOST_OPERANDS):
            birth.operands[i] = state.operands[i]
    return tag << 8 * (layout >> TOP_BYTE_SHIFT & 3)


@native
def _operand_at(warp: Warp, row: int, lane: int, layout: int) -> int:
    """Return the reading of an operand of the call, whose word is in a row and whose tags are in the next."""
    rows = warp.worker.operands
    return reading(rows[row * WARP_SIZE + lane], rows[(row + 1) * WARP_SIZE + lane], layout) if layout else 0


@native
def _only_passes_on(warp: Warp, lanes: int, result: int, first: int, second: int, third: int) -> int:
    """Whether no operand has a tag, and every lane's result repeats an operand, as with the infinities of a mask."""
    if result >> BYTES_SHIFT & 7 != 4:
        return False
    for part in range(WARP_SIZE // ROW):
        rows = warp.worker.operands.address + 4 * ROW * part
        unexplained = positions() | -1
        tags = positions() & 0
        for i in range(3 if third else 2 if second else 1 if first else 0):
            words = rows + (1 + 2 * i) * VECTOR_BYTES
            tags |= peek_row(words + VECTOR_BYTES, 4)
            if (third if i == 2 else second if i else first) & ~IS_NEGATED == result:
                unexplained &= (peek_row(rows, 4) ^ peek_row(words, 4)) & 0x7FFFFFFF != 0
        if any_in(lanes >> ROW * part + positions() & 1 & (unexplained | (tags != 0))):
            return False
    return True


@native
@noinline
def on_special(warp: Warp, pc: int, lanes: int, site: int, result: int, first: int, second: int, third: int) -> int:
    """Return the tags of a special result. The rows have its word, and then each operand's word and tags.

    The last four arguments are layouts, and that of an absent operand is zero.
    """
    if _only_passes_on(warp, lanes, result, first, second, third):
        return False
    operands = float_warp(warp).state.operands
    operands[3] = 0
    for lane in bits(lanes):
        operands[0] = _operand_at(warp, 1, lane, first)
        operands[1] = _operand_at(warp, 3, lane, second)
        operands[2] = _operand_at(warp, 5, lane, third)
        warp.worker.results[lane] = tags_of_result(warp, pc, lane, site, warp.worker.operands[lane], result)
    return False


@native
@noinline
def on_routine_call(warp: Warp, pc: int, lanes: int, site: int, count: int) -> int:
    """Keep the `count` arguments of one of the compiler's routines. The rows have each one's word and tags."""
    own = float_warp(warp)
    for lane in bits(lanes):
        own.call_pcs[lane] = pc
        own.call_sites[lane] = site
        own.call_counts[lane] = count
        for row in range(2 * count):
            own.arguments[row * WARP_SIZE + lane] = warp.worker.operands[row * WARP_SIZE + lane]
    return False


@native
@noinline
def on_special_return(warp: Warp, pc: int, lanes: int, layout: int) -> int:
    """Return the tags of a routine's special result, as if its call had been one instruction."""
    own = float_warp(warp)
    for lane in bits(lanes):
        for i in range(MOST_OPERANDS):
            at = 2 * i * WARP_SIZE + lane
            argument = reading(own.arguments[at], own.arguments[at + WARP_SIZE], layout)
            own.state.operands[i] = argument if i < own.call_counts[lane] else 0
        word = warp.worker.operands[lane]
        warp.worker.results[lane] = tags_of_result(warp, own.call_pcs[lane], lane, own.call_sites[lane], word, layout)
    return False


@native
@noinline
def on_witness(warp: Warp, pc: int, lanes: int, slot: int, layout: int) -> int:
    """Keep a value that a math function tests. The rows have its word and its tags."""
    for lane in bits(lanes):
        float_warp(warp).witnesses[slot * WARP_SIZE + lane] = _operand_at(warp, 0, lane, layout)
    return False


@native
@noinline
def on_out_of_range(warp: Warp, pc: int, lanes: int, site: int, layout: int, first: int, last: int) -> int:
    """Return the tags of a math function's special result, whose operands are the witnesses in one or two slots."""
    own = float_warp(warp)
    for lane in bits(lanes):
        for i in range(MOST_OPERANDS):
            own.state.operands[i] = 0
        own.state.operands[0] = own.witnesses[first * WARP_SIZE + lane]
        own.state.operands[1] = own.witnesses[last * WARP_SIZE + lane] if last != first else 0
        warp.worker.results[lane] = tags_of_result(warp, pc, lane, site, warp.worker.operands[lane], layout)
    return False
