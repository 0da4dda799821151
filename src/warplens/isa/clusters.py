"""Instructions for the blocks of a cluster, and for the hardware that launches blocks."""

from warplens.ir.effects import Action, AfterCopies
from warplens.ir.types import U32
from warplens.ir.values import Value, number
from warplens.isa.addressing import modify, store, width
from warplens.isa.atomics import operation, typed
from warplens.isa.barriers import complete_bytes, in_cluster
from warplens.isa.bulk_copies import complete, uniforms
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.operands import Memory
from warplens.runtime.units.bulk import CHUNK
from warplens.runtime.units.launch_control import cancel_next_cluster


@instruction("UCGABAR_ARV", "UCGABAR_WAIT", unit=Unit.UNIFORM, traits=Trait.BLOCK_BARRIER, since=90)
def cluster_barrier(op: Operation) -> None:
    """Arrive at the barrier of all the threads of a cluster, or wait until they all have."""
    op.control(Action.CLUSTER_ARRIVAL if op.opcode.endswith("ARV") else Action.CLUSTER_WAIT)


def _place_and_barrier(op: Operation) -> tuple[Value, Value]:
    """Read an operand such as `[R2.64]`, whose two registers hold a shared address and its mbarrier's address."""
    memory = op[0].operand
    op[0].used = True
    if (
        not isinstance(memory, Memory)
        or [term.suffixes for term in memory.terms] != [("64",)]
        or memory.bank is not None
    ):
        raise op[0].refuse("a pair of registers in brackets")
    op.describe({0: "the address in the cluster's shared memory, and then that of its mbarrier", 1: "the value"})
    register = memory.terms[0].register
    op[0].registers = [register, register.following(1)]
    return op.get(register) + memory.offset, op.get(op.tuple_at(register, 2)[1])


@instruction("STAS", unit=Unit.SHARED, traits=Trait.ASYNC_COPY, since=90)
def store_to_cluster(op: Operation) -> None:
    """Store to the shared memory of a block of the cluster, and count the bytes on the mbarrier that comes next."""
    place, barrier = _place_and_barrier(op)
    _, count = width(op)
    op.effects.append(AfterCopies())
    store(op, in_cluster(op, place, 4 * count), op.read_words(1, count))
    complete_bytes(op, barrier, number(U32, 4 * count))


@instruction("REDAS", unit=Unit.SHARED, traits=Trait.ASYNC_COPY, since=90)
def reduce_in_cluster(op: Operation) -> None:
    """Update the shared memory of a block of the cluster, and count the bytes on an mbarrier, as `STAS` does."""
    place, barrier = _place_and_barrier(op)
    type, _, update = operation(op)
    op.effects.append(AfterCopies())
    modify(op, in_cluster(op, place, type.bits // 8), typed(update, type), op.read(1, type))
    complete_bytes(op, barrier, number(U32, type.bits // 8))


@instruction("UGETNEXTWORKID", unit=Unit.UNIFORM, traits=Trait.ASYNC_COPY, since=100)
def cancel_cluster(op: Operation) -> None:
    """Try to cancel a cluster that has not started, in order to do its work. The answer is counted on an mbarrier.

    It has 16 bytes: the first block's x, its y and z, and whether there was one. `.BROADCAST` tells the whole cluster.
    """
    op.describe({0: "the shared address for the answer", 1: "the address of the mbarrier that counts its bytes"})
    [place], [barrier] = (uniforms(op, which, 1) for which in range(2))
    [blocks] = op.call(cancel_next_cluster, place, op.choose({"BROADCAST": True, "SELFCAST": False}), results=1)
    complete(op, barrier, number(U32, CHUNK), blocks)


@instruction("ACQBULK", unit=Unit.CONTROL, traits=Trait.WAITS_FOR_PRIMARY, since=90)
@instruction("PREEXIT", unit=Unit.CONTROL, traits=Trait.TRIGGERS_DEPENDENTS, since=90)
def order_launches(op: Operation) -> None:
    """Wait for the launch that this one depends on (`ACQBULK`), or let those that depend on it start (`PREEXIT`).

    Here a launch starts only when the one before it has ended.
    """


@instruction("USETSHMSZ", unit=Unit.UNIFORM, since=90)
def shrink_shared_memory(op: Operation) -> None:
    """Give shared memory back to the SM, so that another block may start sooner. Here a block keeps its own."""
    if not op.has("FLUSH"):
        op.read(0, U32)
