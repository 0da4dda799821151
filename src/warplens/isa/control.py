"""Branches, calls and exits, and the convergence barriers that Volta brought."""

from warplens.ir import warp
from warplens.ir.effects import Action, Space
from warplens.ir.types import U32, U64
from warplens.ir.values import TRUE, Value, low_word, number
from warplens.ir.warp import State
from warplens.isa.addressing import access, address, load
from warplens.isa.carries import test_flags
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.arch import ALL_LANES
from warplens.program.operands import Memory, Name


def condition(op: Operation) -> Value:
    """Consume the optional first operand of a control instruction: a second predicate, or a test of the flags."""
    if len(op) and op[0].is_predicate:
        return op.second_guard(op.take(0))
    if len(op) and isinstance(op[0].operand, Name) and op[0].operand.text.startswith("CC."):
        return test_flags(op, op.name(op.take(0)).removeprefix("CC."))
    return TRUE


@instruction("BRA", "JMP", unit=Unit.CONTROL, traits=Trait.NAMES_TARGET)
def branch(op: Operation) -> None:
    """Go to another instruction. If only some active lanes go, the warp diverges.

    `.U` branches only if all of them would. `.DIV` branches if the warp is diverged, so that some lanes of the member
    mask are elsewhere or have a false guard, and `.CONV` if it is not. For these, all active lanes go or none.
    """
    op.allow("LMT")
    when = condition(op)
    if test := op.which("DIV", "CONV"):
        members = op.read(op.take(0), U32) if len(op) > 1 else number(U32, ALL_LANES)
        together = members & warp.state(State.ALIVE) == warp.ballot(op.executing & when)
        op.branch(op.target(0), together if test == "CONV" else ~together, guarded=False)
        return
    if op.has("U"):
        when &= condition(op)
        willing = op.guard & when
        if op.has("ANY"):
            op.branch(op.target(0), warp.ballot(warp.ACTIVE & willing) != 0, guarded=False)
            return
        if not willing.node.uniform:
            when = warp.ballot(warp.ACTIVE & ~willing) == 0
    op.branch(op.target(0), when)


def _computed_target(op: Operation, base: int) -> Value:
    """Return the target of an indirect branch: its register or table entry, plus `base` and any offset."""
    table = op[0].operand
    if isinstance(table, Memory) and table.terms:  # Fermi reads a jump table itself.
        pointer = load(op, access(op, Space.CONSTANT, address(op, 0, Space.CONSTANT), 4))[0]
    else:
        pointer = low_word(op.read(0, U64 if op.arch.independent_threads else U32))
    return pointer + base + (op.target(1) if len(op) > 1 else 0)


@instruction("BRX", "JMX", unit=Unit.CONTROL)
@instruction("BRXU", "JMXU", unit=Unit.CONTROL, since=75)
def indirect_branch(op: Operation) -> None:
    """Go to the address in a register plus an offset, which for `BRX` counts from the next instruction."""
    when = condition(op)
    base = op.address + op.arch.instruction_bytes if op.opcode.startswith("BRX") else 0
    op.control(Action.JUMP, when=when, per_lane=_computed_target(op, base))


@instruction("CALL", unit=Unit.CONTROL, traits=Trait.NAMES_TARGET, since=70)
def call(op: Operation) -> None:
    """Go to a function. The caller has put the return address in registers."""
    op.allow("REL", "ABS", "NOINC")
    when = condition(op)
    if op[0].register:
        op.control(Action.CALL, when=when, per_lane=_computed_target(op, 0))
    else:
        op.branch(op.target(0), when, is_call=True)


@instruction("RET", unit=Unit.CONTROL, since=70)
def return_to_caller(op: Operation) -> None:
    """Go back to the address in a pair of registers."""
    op.allow("REL", "ABS", "NODEC")
    when = condition(op)
    op.control(Action.RETURN, when=when, per_lane=_computed_target(op, 0))


@instruction("LEPC", unit=Unit.READ_CLOCK, since=70)
def load_program_counter(op: Operation) -> None:
    """Give the address of this instruction, or of a label."""
    op.write(0, number(U64, op.target(1) if len(op) > 1 else op.address))


@instruction("EXIT", unit=Unit.CONTROL)
def exit_thread(op: Operation) -> None:
    """End the thread."""
    op.allow("KEEPREFCOUNT", "NO_ATEXIT")
    op.control(Action.EXIT, when=condition(op))


@instruction("BPT", unit=Unit.ALU)
def trap(op: Operation) -> None:
    """Stop the launch with a trap. `.DRAIN` only waits for the instructions in flight."""
    code = op.immediate(0) if len(op) else 0
    if op.choose({"TRAP": True, "INT": True, "DRAIN": False}):
        op.control(Action.TRAP, code)


def _barrier_number(op: Operation, which: int) -> int:
    """Return the number of the convergence barrier that an operand names."""
    register = op[which].register
    if register is None or register.file != "B":
        raise op[which].refuse("a convergence barrier")
    op.allow("RECONVERGENT", "RELIABLE")
    return register.number


@instruction("BSSY", unit=Unit.CONTROL, traits=Trait.OPENS_REGION | Trait.NAMES_TARGET, since=70)
def begin_convergence(op: Operation) -> None:
    """Note the active lanes in a convergence barrier, so that `BSYNC` can bring them together again."""
    when = condition(op)
    _barrier_number(op, 0)
    op.target(1)
    op.write(0, warp.ballot(op.executing & when))


@instruction("BSYNC", unit=Unit.CONTROL, since=70)
def converge(op: Operation) -> None:
    """Wait for the other lanes of a convergence barrier, except those that have exited or yielded."""
    when = condition(op)
    op.read(0, U32)
    op.control(Action.CONVERGE, _barrier_number(op, 0), when=when)


@instruction("BREAK", unit=Unit.CONTROL, since=70)
def leave_convergence(op: Operation) -> None:
    """Take lanes out of a convergence barrier, so that the others will not wait for them."""
    when = condition(op)
    op.write(0, op.read(0, U32) & ~warp.ballot(op.executing & when))
    op.control(Action.LEAVE_BARRIER, _barrier_number(op, 0), when=when)


@instruction("BMOV", unit=Unit.SPECIAL, since=70)
def move_barrier(op: Operation) -> None:
    """Save a convergence barrier in a register, or restore it. `.CLEAR` empties the source."""
    op.allow("32")
    value = op.read(1, U32)
    if op.has("CLEAR"):
        op.write(1, number(U32, 0))
    op.write(0, warp.first(value, op.executing))


@instruction("WARPSYNC", unit=Unit.CONTROL, traits=Trait.WARP_COLLECTIVE, since=70)
def synchronize_warp(op: Operation) -> None:
    """Wait for the lanes of a member mask, or with `.ALL` for the whole warp.

    `.EXCLUSIVE` then runs each mask's lanes apart from the others. `.COLLECTIVE` runs them together up to
    `ENDCOLLECTIVE`, even if they came by different paths, and each then goes to its own label.
    """
    when = condition(op)
    members = number(U32, ALL_LANES) if op.has("ALL") else op.read(op.take(0), U32)
    if op.has("COLLECTIVE"):
        op.control(Action.BEGIN_COLLECTIVE, when=when, per_lane=members, target=op.target(0))
    else:
        op.control(Action.SYNC_GROUP if op.has("EXCLUSIVE") else Action.SYNC_WARP, when=when, per_lane=members)


@instruction("ENDCOLLECTIVE", unit=Unit.ALU, since=90)
def end_collective(op: Operation) -> None:
    """Send each lane to the label of its own `WARPSYNC.COLLECTIVE`."""
    op.control(Action.END_COLLECTIVE)


@instruction("YIELD", unit=Unit.CONTROL, since=70)
def yield_to_other_lanes(op: Operation) -> None:
    """Let the warp's other lanes run. This is what keeps a spinning lane from starving the one that it waits for."""
    op.control(Action.YIELD, when=condition(op))


@instruction("NANOSLEEP", unit=Unit.CONTROL, since=70)
def sleep(op: Operation) -> None:
    """Let other lanes and warps run. A GPU sleeps for up to twice the given nanoseconds."""
    op.allow("WARP", "RAND", "SYNCS")
    when = condition(op)
    op.read(0, U32)
    op.control(Action.SLEEP, when=when)
