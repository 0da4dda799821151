"""The layout of Blackwell's instruction descriptor, and of the operands of the routine that forms a matrix product."""

from enum import IntEnum


class DescriptorField(IntEnum):
    """The bit positions of the instruction descriptor's fields.

    A product with scales has their byte selectors where one without has the type of its sums.
    """

    METADATA = 0
    SPARSE = 2
    SATURATES = 3
    TOTAL = 4
    RIGHT_SCALE_BYTE = 4
    LEFT_TYPE = 7
    RIGHT_TYPE = 10
    NEGATES_LEFT = 13
    NEGATES_RIGHT = 14
    LEFT_TRANSPOSED = 15
    RIGHT_TRANSPOSED = 16
    COLUMNS = 17
    SCALES_ARE_POWERS = 23
    ROWS = 24
    LEFT_SCALE_BYTE = 29
    DEEPER = 31


class OperandRow(IntEnum):
    """The rows of `WorkerState.operands` in which a unit passes each input to the routine.

    A, B and C take up to four.
    """

    A = 0
    B = 4
    METADATA = 8
    LEFT_SCALES = 9
    RIGHT_SCALES = 10
    SCALE_CHOICE = 11
    DESCRIPTOR = 12
    HALVINGS = 13
    C = 14


RIGHT_SCALE_CHOICE = 3
"""The choice of scales has two bits for A's byte, one for its lanes, then two for B's byte and two for its lane."""
