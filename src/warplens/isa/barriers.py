"""Barriers among a block's threads: the 16 named ones, and mbarriers in shared memory."""

from collections.abc import Iterator
from dataclasses import replace

from warplens.ir import warp
from warplens.ir.effects import Access, Action, AfterCopies, BarrierMode, Space
from warplens.ir.functions import named
from warplens.ir.types import U32, U64
from warplens.ir.values import FALSE, TRUE, Value, high_word, low_word, number, pair, select
from warplens.ir.warp import State
from warplens.isa.addressing import access, address, load, modify
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, Window
from warplens.program.arch import MAX_CLUSTER_BLOCKS

_REDUCTIONS = {"POPC": BarrierMode.COUNT, "AND": BarrierMode.ALL, "OR": BarrierMode.ANY}
_MBARRIER_ROLE = "the address of the mbarrier"


def _thread_count(op: Operation) -> Value:
    """Read the number of threads that a barrier waits for, which may share a register with the barrier's name."""
    count = op.read(1, U32)
    if op[0].register is None or op[1].register is None:
        return count
    if op[0].register == op[1].register:
        return count >> 16
    if op.arch.number >= 50:
        raise op[1].refuse("a number, or the same register as the barrier's name")
    return count


@instruction("BAR", unit=Unit.SPECIAL, traits=Trait.BLOCK_BARRIER | Trait.AFTER_MEMORY_READS)
def block_barrier(op: Operation) -> None:
    """Wait at a named barrier for the given number of threads, or for the whole block. `.ARV` arrives without waiting.

    A register that is both operands has the name in its low half and the number of threads in its high half.
    `.RED` also counts or combines a predicate over the threads, and `B2R` fetches the result.
    """
    op.allow("DEFER_BLOCKING")
    mode = op.choose(_REDUCTIONS) if op.has("RED") else op.choose({"SYNC": BarrierMode.SYNC, "ARV": BarrierMode.ARRIVE})
    if op.arch.number < 30 and mode in _REDUCTIONS.values() and len(op) > 1:
        # Fermi returns the results itself. Its compilers write `__syncthreads` with both thrown away.
        op.discard([op.take(0), *op.take_predicates(0, most=1)])
    vote = op.predicate(op.take(-1)) if len(op) and op[-1].is_predicate else FALSE
    name = op.read(0, U32) & 15 if len(op) else 0
    threads = _thread_count(op) & 0xFFF if len(op) > 1 else 0
    votes = mode in _REDUCTIONS.values()
    op.control(Action.BLOCK_BARRIER, name, threads, mode, per_lane=vote.to(U32) if votes else None)


@instruction("B2R", unit=Unit.SPECIAL, since=30)
def barrier_result(op: Operation) -> None:
    """Fetch the count and the outcome of the last `BAR.RED`."""
    op.choose({"RESULT": True})
    op.write(0, warp.state(State.BARRIER_COUNT))
    if len(op) > 1:
        op.write(1, warp.state(State.BARRIER_OUTCOME) != 0)


@named("after_arrival")
def ampere_arrival(old: Value) -> Value:
    """An mbarrier after one more arrival.

    The high word counts up from minus the expected count, which the low word keeps. Its top bit is the phase.
    """
    expected = low_word(old)
    counter = high_word(old) + 1
    return pair(expected, select(counter & 0x7FFFFFFF == 0, counter | expected & 0x3FFFFFFF | 0x40000000, counter))


# Hopper's mbarrier holds, from bit 1 up: minus the expected count, the transaction count, minus the pending count and
# the phase.
_EXPECTED = 1
_TRANSACTIONS = 21
_PENDING = 43
_PHASE = 63
_COUNT_MASK = (1 << 20) - 1
_TRANSACTION_MASK = (1 << 21) - 1


@named("after_arrivals")
def _hopper_update(old: Value, arrivals: Value, transactions: Value, dropped: Value) -> Value:
    """An mbarrier after some arrivals, more bytes to expect, and some threads that drop out."""
    expected = (old >> _EXPECTED) + dropped.to(U64) & _COUNT_MASK
    outstanding = (old >> _TRANSACTIONS) - transactions.to(U64) & _TRANSACTION_MASK
    pending = (old >> _PENDING) + arrivals.to(U64) & _COUNT_MASK
    complete = (pending == 0) & (outstanding == 0)
    phase = old >> _PHASE ^ complete.to(U64)
    counts = select(complete, expected, pending) << _PENDING | outstanding << _TRANSACTIONS
    return phase << _PHASE | counts | expected << _EXPECTED | old & 1


def _mbarrier(op: Operation, which: int, when: Value = TRUE) -> Access:
    """Describe the access to the mbarrier that a memory operand points to."""
    return replace(access(op, Space.SHARED, address(op, which, Space.SHARED), 8, when), synchronizes=True)


def in_cluster(op: Operation, place: Value, size: int, when: Value = TRUE) -> Access:
    """Describe an access to the shared memory of the block whose rank is in the address's top byte."""
    return access(op, Space.GENERIC, (place, number(U32, Window.SHARED)), size, when)


def complete_bytes(op: Operation, place: Value, count: Value, when: Value = TRUE) -> None:
    """Tell an mbarrier of the cluster that an asynchronous operation has moved some bytes."""
    op.effects.append(AfterCopies())
    target = replace(in_cluster(op, place, 8, when), synchronizes=True)
    modify(op, target, _hopper_update, count.like(0), -count, count.like(0))


def in_blocks(op: Operation, place: Value, blocks: Value | None) -> Iterator[tuple[Value, Value]]:
    """Yield a shared address, or, if `blocks` is a mask, the same offset in each block that it may name.

    Each address comes with a condition that holds in at most one lane.
    """
    if blocks is None:
        yield place, op.leader
        return
    for rank in range(MAX_CLUSTER_BLOCKS):
        yield place & NARROW_MASK | rank << NARROW_WINDOW_BITS, op.leader & blocks.bit(rank)


def arrive_in_blocks(op: Operation, place: Value, blocks: Value | None) -> None:
    """Arrive once at an mbarrier, or at its counterpart in each block of the mask `blocks`."""
    for each, when in in_blocks(op, place, blocks):
        target = replace(in_cluster(op, each, 8, when), synchronizes=True)
        modify(op, target, _hopper_update, *(number(U32, count) for count in (1, 0, 0)))


@instruction("SYNCS", unit=Unit.MBARRIER, traits=Trait.BLOCK_BARRIER | Trait.MERGES_LANES, since=90)
def shared_synchronization(op: Operation) -> None:
    """Work on an mbarrier: `.EXCH` initialises it, `.ARRIVE` arrives, and `.PHASECHK` tests whether a phase is over.

    In a modifier such as `.A1TR`, `A` gives the arrivals and `T` the bytes to expect: none, one, or `R` for a register.
    `TX` completes bytes instead.
    """
    op.allow("TRANS64", "64")
    kind = op.choose({name: name for name in ("EXCH", "ARRIVE", "PHASECHK", "CCTL")})
    if kind == "CCTL":
        op.allow("IV", "IVALL", "WB", "WBALL")
        for slot in op.slots:
            address(op, slot, Space.SHARED)
    elif kind == "PHASECHK":
        op.describe({0: "gets whether the phase is over", 1: _MBARRIER_ROLE, 2: "the phase's parity, in bit 31"})
        over = (load(op, _mbarrier(op, 1))[1] ^ op.read(2, U32)).bit(31)
        op.write(0, over)
        if op.has("TRYWAIT"):
            op.control(Action.SLEEP, when=warp.ballot(op.executing & ~over) != 0)
    elif kind == "EXCH":
        op.describe({0: "gets the old state", 1: _MBARRIER_ROLE, 2: "the new state"})
        old = modify(op, _mbarrier(op, 1, op.leader), lambda old, new: new, op.read(2, U64))
        op.write_words(0, [warp.first(word(old), op.executing) for word in (low_word, high_word)])
    else:
        op.describe({0: "gets the old state", 1: _MBARRIER_ROLE, 2: "the arrivals or the bytes, if a modifier has `R`"})
        count = op.read(2, U32)
        zero = number(U32, 0)
        one = number(U32, 1)
        forms = {"A1T0": (one, zero), "A0T1": (zero, one), "ART0": (count, zero), "A0TR": (zero, count)}
        arrivals, transactions = op.choose(forms | {"A0TX": (zero, -count), "A1TR": (one, count)}, (one, count))
        op.allow("TMASK")
        dropped = arrivals if op.has("OPTOUT") else zero
        target = _mbarrier(op, 1)
        if op.has("RED"):  # This form returns no result, so its mbarrier may be in another block.
            target = replace(in_cluster(op, Value(target.low, U32), 8), synchronizes=True)
        op.write(0, modify(op, target, _hopper_update, arrivals, transactions, dropped))


@instruction("ARRIVES", unit=Unit.SHARED, traits=Trait.ASYNC_COPY, since=80)
def arrive_after_copies(op: Operation) -> None:
    """Arrive at an mbarrier once this thread's asynchronous copies have landed."""
    op.allow("LDGSTSBAR", "64")
    op.describe({0: _MBARRIER_ROLE})
    op.effects.append(AfterCopies())
    if op.arch.number < 90:
        modify(op, _mbarrier(op, 0), ampere_arrival)
    else:
        counts = op.choose({"ARVCNT": (1, 0, 0), "TRANSCNT": (0, -1, 0)})
        modify(op, _mbarrier(op, 0), _hopper_update, *(number(U32, count) for count in counts))
