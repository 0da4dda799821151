"""The format of bytecode, which is an array of 64-bit words.

Each basic block is encoded by itself. It starts with a `Header`, and goes on with operations. An operation is the
address of its handler, followed by its numbers and *operands*.

An operand says where a value is: its high half selects a `Base`, and its low half is a signed offset from that. A value
has 32 lanes, even if they are equal, and a predicate is a lane mask. So most registers are operands as they stand.

Two kinds of word are resolved when bytecode is loaded: the name of a handler, which is negative, and a constant.
"""

from enum import IntEnum

from warplens.program.arch import WARP_SIZE

SLOT_BYTES = 8 * WARP_SIZE
"""The size of a *slot*, which holds one of an instruction's intermediate values."""
CONSTANT_TAG = 1 << 62
"""Marks an operand that is a constant. The low half has the word that each lane holds."""
WORD = 0xFFFFFFFF


class Header(IntEnum):
    """The first words of a basic block. The two addresses are filled in when it is loaded.

    The word at `BUDGET` says how many more warp instructions the block's region may run.
    """

    CONSTANTS = 0
    BUDGET = 1
    INSTRUCTIONS = 2
    FRAME_BYTES = 3


class Base(IntEnum):
    """What an operand's offset is relative to.

    The *frame* is the interpreter's part of the stack. Its first slot has the three addresses at these offsets, and
    after them the current instruction's `pc` and its position in its basic block.
    """

    FRAME = 0
    WARP = 8
    CONSTANTS = 16


PC_OFFSET = 24
POSITION_OFFSET = 32


def operand(base: Base, offset: int) -> int:
    return base << 32 | offset & WORD
