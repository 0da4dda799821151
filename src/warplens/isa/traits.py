"""The properties of an instruction besides its semantics: the unit that runs it, and its traits."""

from enum import Flag, StrEnum, auto


class Unit(StrEnum):
    """A class of instructions that are scheduled alike. The values are the names in the table of latencies."""

    # These units have a fixed latency, so stall counts cover them. `ALU` also has the instructions that only take an
    # issue slot, such as a fence.
    ALU = "alu"
    FMA = "fma"
    MULTIPLY = "multiply"
    WIDE_MULTIPLY = "wide multiply"
    HALF = "half"
    HALF_ON_TENSOR_PIPE = "half on the tensor pipe"
    DOUBLE = "double"
    PREDICATE_PACKING = "predicate packing"
    VOTE = "vote"
    CONTROL = "control"
    READ_CLOCK = "read clock"
    UNIFORM = "uniform"
    UNIFORM_MOVE = "uniform move"
    TO_UNIFORM = "to uniform"
    DIVISION_CHECK = "division check"
    MATRIX = "matrix"
    DOUBLE_MATRIX = "double matrix"
    WARPGROUP = "warpgroup"

    # These units have a variable latency, so they need a scoreboard. Each finishes its instructions in order.
    GLOBAL = "global"
    TEXTURE = "texture"
    SHARED = "shared"
    MATCH = "match"
    MBARRIER = "mbarrier"
    CONSTANT = "constant"
    UNIFORM_CONSTANT = "uniform constant"
    SPECIAL = "special"
    TRANSCENDENTAL = "transcendental"
    TENSOR_MEMORY = "tensor memory"

    UNKNOWN = "unknown"
    """The unit of an opcode with no definition. No definition may name it, and no analysis assumes anything of it."""


class Trait(Flag):
    """Facts about an instruction that its effects do not show."""

    NONE = 0

    # `explain` lists the instructions with these traits as collectives.
    WARP_COLLECTIVE = auto()
    BLOCK_BARRIER = auto()
    ASYNC_COPY = auto()
    MATRIX = auto()

    AFTER_MEMORY_READS = auto()
    """The instruction queues behind earlier memory instructions, so by then they have read their registers."""
    CROSSBAR = auto()
    """The instruction moves data between lanes through shared memory's crossbar, without accessing memory."""
    MERGES_LANES = auto()
    """Lanes that update the same address cost as much as a single lane."""
    NAMES_TARGET = auto()
    """A number as the last operand is a code address."""
    OPENS_REGION = auto()
    """The instruction's target is the reconvergence point of the lanes that run it."""
    STANDS_FOR_SYNC = auto()
    """The compiler leaves this instruction where a `__syncwarp()` needs no real one."""
    SAVES_PREDICATES = auto()
    RESTORES_PREDICATES = auto()
    REALLOCATES_REGISTERS = auto()
    TENSOR_MEMORY = auto()
    # The two halves of a programmatic dependent launch.
    WAITS_FOR_PRIMARY = auto()
    TRIGGERS_DEPENDENTS = auto()
