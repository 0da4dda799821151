"""Values that come from the warp and its surroundings, not from one lane's registers."""

from collections.abc import Callable
from enum import Enum

from warplens.ir import ops
from warplens.ir.nodes import leaf
from warplens.ir.ops import Op
from warplens.ir.types import BOOL, U32, U64
from warplens.ir.values import Value, apply
from warplens.program.arch import WARP_SIZE


class State(Enum):
    """The values that the runtime provides to a running warp."""

    THREAD_X = "thread_x"
    THREAD_Y = "thread_y"
    THREAD_Z = "thread_z"
    BLOCK_X = "block_x"
    BLOCK_Y = "block_y"
    BLOCK_Z = "block_z"
    WARP = "number"
    RANK = "rank"
    ALIVE = "alive"
    SHARED_BYTES = "shared_limit"
    STACK_LIMIT = "stack_limit"
    BARRIER_COUNT = "barrier_count"
    BARRIER_OUTCOME = "barrier_outcome"


def state(which: State) -> Value:
    return Value(leaf(ops.STATE, U32, which, uniform=not which.name.startswith("THREAD")), U32)


def constant_word(bank: int, offset: int) -> Value:
    return Value(leaf(ops.CONSTANT_WORD, U32, (bank, offset), uniform=True), U32)


LANE = Value(leaf(ops.LANE, U32, None, uniform=False), U32)
ACTIVE = Value(leaf(ops.ACTIVE, BOOL, None, uniform=False), BOOL)
CLOCK = Value(leaf(ops.CLOCK, U64, None, uniform=True), U64)


def ballot(test: Value) -> Value:
    """The mask of the lanes where `test` holds."""
    return apply(ops.BALLOT, U32, test)


def first(value: Value, lanes: Value) -> Value:
    """Broadcast the value of the lowest lane in which `lanes` is true."""
    return value if value.node.uniform else apply(ops.FIRST, value.type, value, ballot(lanes))


def from_lane(value: Value, lane: Value) -> Value:
    """Read a 32-bit value from another lane."""
    return apply(ops.SHUFFLE, value.type, value, lane)


def permuted(value: Value, source: Callable[[int], int]) -> Value:
    """Read a value from another lane, where `source` maps each lane to its source at compile time."""
    return apply(ops.PERMUTE, value.type, value, detail=tuple(map(source, range(WARP_SIZE))))


def reduce(how: Op, value: Value) -> Value:
    """Combine all 32 lanes by a sum, by logic, or by a minimum or maximum."""
    return apply(ops.REDUCE, value.type, value, detail=how)


def matching(value: Value) -> Value:
    """The mask of the lanes whose 32-bit value equals this lane's."""
    return apply(ops.MATCH, U32, value)
