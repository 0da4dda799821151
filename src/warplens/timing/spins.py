"""Find spin loops, which repeat until memory changes. How often they did so on the host says nothing about a GPU.

The same holds for a loop that claims its tasks from a counter, so those are found here too.
"""

from enum import Enum, auto
from typing import NamedTuple

from warplens.analysis.cfg.flow import has_action, transfers
from warplens.analysis.cfg.polling import may_communicate
from warplens.ir import effects
from warplens.ir.effects import Action, Semantics
from warplens.launch.executable import Executable
from warplens.program.operands import ZERO, Register, RegisterOperand

_LONGEST = 200
_PEELED_WITHIN = 16


class SpinKind(Enum):
    """A `WAIT` loop's iterations are all alike and only poll. Any other spin loop is a `RETRY`."""

    WAIT = auto()
    RETRY = auto()


class Spin(NamedTuple):
    kind: SpinKind
    loop: range


def _loop_steered_by(executable: Executable, pc: int) -> range | None:
    """Return the innermost loop around an instruction, if its result decides a branch in the same iteration."""
    meanings = executable.flow.meanings
    dependent: set[Register] = set()
    steers = False
    for index, meaning in enumerate(meanings[pc : pc + _LONGEST], pc):
        if not isinstance(meaning, Semantics):
            continue
        depends = index == pc or not dependent.isdisjoint(meaning.reads)
        dependent = dependent | set(meaning.writes) if depends else dependent - set(meaning.writes)
        for change in transfers(meaning):
            is_jump = isinstance(change, effects.Branch) and not change.is_call
            target = executable.flow.code.index_at.get(change.target or 0, index) if is_jump else index + 1
            # A branch of an inner loop does not count, since that loop has its own poll.
            steers |= depends and not pc < target <= index
            if target <= pc:
                return range(target, index + 1) if steers else None
    return None


def _only_polls(body: list[Semantics], poll: Semantics) -> bool:
    """Whether a loop's body has one access, and no iteration reads a register that the one before wrote.

    A loop that sleeps may carry other registers than the poll's, since it may count its rounds to back off.
    """
    carried = {register for meaning in body for register in meaning.writes}
    if any(has_action(meaning, Action.SLEEP) for meaning in body):
        carried &= set(poll.reads)
    for meaning in body:
        if not carried.isdisjoint(meaning.reads):
            return False
        carried -= set(meaning.writes)
    return sum(any(isinstance(each, effects.Accessing) for each in meaning.effects) for meaning in body) == 1


def claims_work(executable: Executable, pc: int) -> bool:
    """Whether an instruction takes a number from a global counter, in a loop."""
    form = executable.instructions[pc].form
    meaning = executable.flow.meanings[pc]
    if not isinstance(meaning, Semantics) or not meaning.writes or {"ADD", "INC"}.isdisjoint(form.modifiers):
        return False
    adds_zero = isinstance(amount := form.operands[-1], RegisterOperand) and amount.register.number == ZERO
    is_global = any(isinstance(each, effects.Atomic) and may_communicate(each) for each in meaning.effects)
    return is_global and not adds_zero and pc in executable.polling_instructions


def _synchronizes(meaning: Semantics) -> bool:
    return has_action(meaning, Action.BLOCK_BARRIER) or any(each.access.synchronizes for each in meaning.accesses)


def _spin(executable: Executable, pc: int, meaning: Semantics) -> Spin | None:
    """Return the spin loop in which an instruction polls, if it does. Mbarriers are tracked separately.

    The code does not mark a volatile load of shared memory, so one is recognised by its fixed address, in a loop
    that has no other way to wait.
    """
    read = next((each for each in meaning.effects if isinstance(each, effects.Load | effects.Atomic)), None)
    if not read or read.access.synchronizes:
        return None
    is_strong = isinstance(read, effects.Atomic) or read.access.volatile
    loop = (is_strong or read.access.space is effects.Space.SHARED) and _loop_steered_by(executable, pc)
    if not loop:
        return None
    body = [each for each in executable.flow.meanings[loop.start : loop.stop] if isinstance(each, Semantics)]
    if _only_polls(body, meaning):
        return Spin(SpinKind.WAIT, loop)
    if is_strong:
        return None if claims_work(executable, pc) else Spin(SpinKind.RETRY, loop)
    is_fixed = all(set(each.writes).isdisjoint(meaning.reads) for each in body)
    return Spin(SpinKind.RETRY, loop) if is_fixed and not any(map(_synchronizes, body)) else None


def _peeled_poll(executable: Executable, pc: int, loop: range) -> int | None:
    """Return the pc of a copy of a loop's poll just before the loop, which makes the first try."""
    poll = executable.instructions[pc].form
    for index in reversed(range(max(loop.start - _PEELED_WITHIN, 0), loop.start)):
        form = executable.instructions[index].form
        if (form.opcode, form.modifiers, form.operands[1:]) == (poll.opcode, poll.modifiers, poll.operands[1:]):
            return index
    return None


def find(executable: Executable) -> dict[int, Spin]:
    """Return a kernel's spin loops, keyed by the pc of the instruction that polls."""
    meanings = enumerate(executable.flow.meanings)
    found = {pc: _spin(executable, pc, meaning) for pc, meaning in meanings if isinstance(meaning, Semantics)}
    loops = {pc: spin for pc, spin in found.items() if spin}
    for pc, spin in list(loops.items()):
        if spin.kind is SpinKind.WAIT and (first := _peeled_poll(executable, pc, spin.loop)) is not None:
            loops[first] = spin
    return loops
