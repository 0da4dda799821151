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

    `birth` has one element. `candidates` counts the threads whose value may be the one stored, and it is one of theirs.
    """

    count: int
    order: int
    pc: int
    location: int
    candidates: int
    birth: Annotated[Array[Birth], 1]


class FloatState(Record):
    """What one worker knows of the special floats in a launch. Tags are given out in turn, from 1 on."""

    steps: int
    tags_given: int
    escaped: int
    births: Array[Birth]
    """A record for each tag and thread."""
    copied_lanes: int
    chunk_count: int
    reduction: int
    """One more than the `pc` of the last bulk reduction."""
    reduced: int
    """The number of chunks that bulk reductions have changed."""
    tensor_bytes: int
    """The size of tensor memory's tags, which come before those of shared memory in a block's scratch space."""
    site: int
    """The site of the tensor unit's current instruction."""
    chunks_sorted: int
    read_tags: Annotated[Array[int], TOP_BYTES]
    """For each special top byte, a tag that was found in the first `chunks_sorted` of the `chunks`."""
    keys: Annotated[Array[int], MOST_TAGS + 1]
    """The line and the outcome that each tag stands for."""
    latest: Annotated[Array[int], MOST_TAGS + 1]
    """The thread of each tag's last birth."""
    escapes: Annotated[Array[Escape], MOST_TAGS + 1]
    operands: Annotated[Array[int], MOST_OPERANDS]
    factors: Annotated[Array[int], 2 * FACTOR_LINES]
    """An infinity and a NaN for each row and column of the current product's factors."""
    copied: Annotated[Words, 4 * WARP_SIZE]
    """The tags that the current bulk copy has read."""
    sources: Annotated[Array[int], WARP_SIZE]
    """The host addresses that the current bulk copy has read."""
    replaced_at: Annotated[Array[int], KEPT_CHUNKS]
    replaced: Annotated[Words, 4 * KEPT_CHUNKS]
    """The earlier contents of the latest chunks that bulk reductions have changed."""
    chunks: Annotated[Array[int], MOST_CHUNKS]
    """The addresses that the current product has read."""
    addends: Annotated[Words, FILE_SIZES["R"] * WARP_SIZE]
    """The current product's accumulators, as they were before it."""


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
