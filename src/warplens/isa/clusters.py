"""What the blocks of a cluster do together."""

from warplens.ir.effects import Action, AfterCopies
from warplens.ir.types import U32
from warplens.ir.values import Value, number
from warplens.isa.addressing import modify, store, width
from warplens.isa.atomics import operation, typed
from warplens.isa.barriers import complete_bytes, in_cluster
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.operands import Memory


@instruction("UCGABAR_ARV", "UCGABAR_WAIT", unit=Unit.UNIFORM, traits=Trait.BLOCK_BARRIER, since=90)
def cluster_barrier(op: Operation) -> None:
    """Arrive at the barrier of all the threads of a cluster, or wait until they all have."""
    op.control(Action.CLUSTER_ARRIVAL if op.opcode.endswith("ARV") else Action.CLUSTER_WAIT)


def _place_and_barrier(op: Operation) -> tuple[Value, Value]:
    memory = op[0].operand
    op[0].used = True
    if (
        not isinstance(memory, Memory)
        or [term.suffixes for term in memory.terms] != [("64",)]
        or memory.bank is not None
    ):
        raise op[0].refuse("a pair of registers in brackets")
    register = memory.terms[0].register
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
