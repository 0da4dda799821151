"""The data that the native code shares with Python, and the integers in which it passes a float around."""

from enum import IntEnum
from typing import Annotated

from warplens.native.decorators import native
from warplens.native.records import Array, Record, Words
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import FILE_SIZES, Register
from warplens.runtime.state import ScratchOwner, Warp

TAGS = 4
"""The number of the hidden copy of a register that holds its tags."""
MEMORY_HAS_TAGS = Register("B", 0).hidden(TAGS)
"""A flag in each warp. Until it is set, the shared, local and tensor memory that the warp can reach has no tags."""
MOST_TAGS = 255
MOST_OPERANDS = 4
MOST_THREADS = 1024
MOST_CHUNKS = 2048
PRODUCT_ROWS = 16
KEPT_CHUNKS = 2 * WARP_SIZE
WITNESS_SLOTS = 32
FACTOR_LINES = PRODUCT_ROWS + 256 + 1
"""A product's rows of A, then its columns of B, and last a line for the factors whose place is not known."""
SPECIAL_BYTE = 0x7C
"""These bits are set in the top byte of a special float, whatever its format is."""
TOP_BYTES = 4
"""The number of such bytes, apart from their signs."""

# A *layout* says where a float lies in a word, and how to read it. Its low 12 bits are the top bits of an infinity.
INFINITY_MASK = 0xFFF
BYTES_SHIFT = 12
IS_ORDINARY = 1 << 15
"""An infinity here is only a step of a division or of a math function, so it does not explain a special result."""
TOP_BYTE_SHIFT = 16
IS_NEGATED = 1 << 18

# A *reading* is a float's bits at the top of a word, then the low half of its layout, and then its tag.
LAYOUT_SHIFT = 32
TAG_SHIFT = 48


class Arithmetic(IntEnum):
    """What an instruction computes. A *site* is one of these, with a number for its source line in the bits above."""

    OTHER = 0
    SUM = 1
    PRODUCT = 2
    FUSED = 3
    CONVERSION = 4
    QUOTIENT = 5
    RECIPROCAL = 6
    ROOT = 7
    RECIPROCAL_ROOT = 8
    EXPONENTIAL = 9
    LOGARITHM = 10
    FUNCTION = 11
    MATRIX = 12
    SCALED_LOGARITHM = 13


LINE_SHIFT = 4
LOGARITHM_SCALES = {32: 2.0**23, 64: 2.0**54}
"""By a type's bits, the factor by which a `SCALED_LOGARITHM` has multiplied a subnormal or negative argument."""


class Outcome(IntEnum):
    """What is born: an infinity, a NaN from finite operands, or a NaN from an infinity that has no tag."""

    INFINITY = 1
    NAN = 2
    NAN_FROM_INFINITY = 3


class Birth(Record):
    """A thread's latest birth with one tag. `block` counts from 1, and `result` and `operands` are readings."""

    block: int
    thread: int
    pc: int
    step: int
    site: int
    outcome: int
    result: int
    padding: int
    operands: Annotated[Array[int], MOST_OPERANDS]


class Escape(Record):
    """The first store of a tag to global memory, and the number of them so far.

    `birth` has one element. It is that of one of so many `candidates`, the threads whose value may be the one stored.
    """

    count: int
    order: int
    pc: int
    location: int
    candidates: int
    birth: Annotated[Array[Birth], 1]


class FloatState(Record):
    """What one worker knows of the special floats in a launch. Tags are given out in turn, from 1 on.

    `keys` has the line and the outcome that each tag stands for, and `latest` the thread of its last birth. `births`
    has a record for each tag and thread. The other arrays serve one instruction: `copied` has the tags that a bulk
    copy has read, `chunks` the addresses that a matrix product has read, and `addends` its accumulators as they were.
    `factors` has an infinity and a NaN for each of a product's lines. `sources` has the host addresses that a bulk
    copy has read. Bulk reductions have `reduced` so many chunks, of which `replaced` has the latest as they were, and
    the `pc` of the last `reduction` counts from 1.

    A block's scratch space has `tensor_bytes` for the tags of tensor memory, and then those of shared memory. An
    instruction of the tensor unit has a `site`. Of its first `chunks_sorted`, `read_tags` has a tag for each top byte.
    """

    steps: int
    tags_given: int
    escaped: int
    births: Array[Birth]
    copied_lanes: int
    chunk_count: int
    reduction: int
    reduced: int
    tensor_bytes: int
    site: int
    chunks_sorted: int
    read_tags: Annotated[Array[int], TOP_BYTES]
    keys: Annotated[Array[int], MOST_TAGS + 1]
    latest: Annotated[Array[int], MOST_TAGS + 1]
    escapes: Annotated[Array[Escape], MOST_TAGS + 1]
    operands: Annotated[Array[int], MOST_OPERANDS]
    factors: Annotated[Array[int], 2 * FACTOR_LINES]
    copied: Annotated[Words, 4 * WARP_SIZE]
    sources: Annotated[Array[int], WARP_SIZE]
    replaced_at: Annotated[Array[int], KEPT_CHUNKS]
    replaced: Annotated[Words, 4 * KEPT_CHUNKS]
    chunks: Annotated[Array[int], MOST_CHUNKS]
    addends: Annotated[Words, FILE_SIZES["R"] * WARP_SIZE]


class FloatWarp(Record):
    """A warp's scratch space. It has each lane's call of a compiler's routine, its witnesses and its stack's tags."""

    state: FloatState
    call_pcs: Annotated[Array[int], WARP_SIZE]
    call_sites: Annotated[Array[int], WARP_SIZE]
    call_counts: Annotated[Array[int], WARP_SIZE]
    witnesses: Annotated[Array[int], WITNESS_SLOTS * WARP_SIZE]
    arguments: Annotated[Words, 2 * MOST_OPERANDS * WARP_SIZE]
    stack_tags: Annotated[Words, 0]


@native
def float_warp(warp: Warp) -> FloatWarp:
    return FloatWarp.at(warp.scratch[ScratchOwner.FLOATS])


@native
def reading(word: int, tags: int, layout: int) -> int:
    """Return the reading of the float that a layout describes, given its word and that word's tags."""
    top = 8 * (layout >> TOP_BYTE_SHIFT & 3)
    bits = word << 24 - top & -1 << 32 - 8 * (layout >> BYTES_SHIFT & 7) & 0xFFFFFFFF
    bits ^= 1 << 31 if layout & IS_NEGATED else 0
    return bits | (layout & 0xFFFF) << LAYOUT_SHIFT | (tags >> top & 0xFF) << TAG_SHIFT


@native
def beyond_infinity(value: int) -> int:
    """Return a number that is positive if a reading is a NaN, zero if it is an infinity, and otherwise negative."""
    infinity = (value >> LAYOUT_SHIFT & INFINITY_MASK) << 20
    return (value & 0x7FFFFFFF) - infinity if infinity else -1
