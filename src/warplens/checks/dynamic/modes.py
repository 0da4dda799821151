"""The traits of an access that the memory model distinguishes. docs/memory-model.md defines the terms."""

from enum import IntFlag

AGENT_SHIFT = 24
AGENT_MASK = 7
SIZE_SHIFT = 40


class AccessMode(IntFlag):
    """What an access does. Its `Agent` is at `AGENT_SHIFT`, and the size of a strong one at `SIZE_SHIFT`.

    The low word comes from the instruction's effects, and is a constant of the instrumented code.
    """

    WRITES = 1
    STRONG = 1 << 1
    READS = 1 << 2
    ATOMIC = 1 << 3
    BLIND = 1 << 4  # It is an atomic whose thread does not see the old value.
    MBARRIER = 1 << 5
    REPLACES = 1 << 6  # The value that it writes does not depend on the old one.
    HAS_VALUES = 1 << 7  # The values that it stores are among the operands.
    DEFINED = 1 << 8  # No lane stores an undefined bit.
    OWN_LOAD = 1 << 9  # It is an ordinary load into a thread's registers.
    READ_ONLY = 1 << 10  # It is an `__ldg`.
    VOLATILE = 1 << 11
    WITHIN_BLOCK = 1 << 12
    FOR_WARP = 1 << 13  # It follows whatever happens before any active lane.
    BY_UNIT = 1 << 14  # An asynchronous unit makes it, so its lanes are no threads.
    BITWISE = 1 << 15  # It is an atomic AND, OR or XOR. In place of values, it has the bits that its operand decides.

    # `sites` finds these by analysing the kernel.
    SCALAR = 1 << 32  # It is certainly no vector access, whose elements would count separately.
    WITHIN_CLUSTER = 1 << 33
    DATA = 1 << 34  # It is volatile, and is no load that decides a branch or a guard.
    WAIT = 1 << 35
    LOCK = 1 << 36  # It is a wait that is a compare-and-swap.
    ON_MBARRIER = 1 << 37  # It belongs to a copy that completes on an mbarrier.
    PENDING_COUNT = 1 << 38  # It is a plain atomic that raises an mbarrier's count of pending arrivals.
    CACHE_OPERATOR = 1 << 39  # It is strong only because of `.cg`, `.cv` or `.wt`, and is no load that may poll.
    MBARRIER_INIT = 1 << 53  # It is a plain store that initializes an mbarrier.
    HANDSHAKE = (
        1 << 45
    )  # It is weak, but may poll or set a flag in shared memory. Only sites have this, and no records.
    # Only a kernel that can pass messages has these two; see the module `messages`.
    PAYLOAD = 1 << 46  # It is a strong load that decides no branch or guard.
    SIGNAL = 1 << 47  # It is a thread's own strong write.

    # `thread_states` finds these from what the thread has done before.
    FLAG = 1 << 48
    UPDATE = 1 << 49  # It is a volatile store of a sum or a product of what was just loaded from there.
    UNFENCED = 1 << 50  # It is a volatile store that does not directly follow a fence.
    GUARDED = 1 << 51
    LACKS_ACQUIRE = 1 << 52


WEAK_LOAD = AccessMode.READS.value | AccessMode.OWN_LOAD.value
NOT_RECORDED = AccessMode.DEFINED.value | AccessMode.HANDSHAKE.value
SIZES = 0b11100 << SIZE_SHIFT
"""The bits for the sizes 4, 8 and 16. Narrower atomics are made of wider ones, so those sizes do not count."""
