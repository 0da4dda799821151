"""Synthesize the instructions that complete a kernel: the driver's functions, and stand-ins for a listing's gaps."""

from dataclasses import replace

from warplens.analysis.cfg.flow import Meaning, may_go_on, transfers
from warplens.ir.effects import Access, Action, Branch, Control, Semantics, Space, Store, Token
from warplens.ir.nodes import constant, register_leaf
from warplens.ir.types import U32
from warplens.ir.values import TRUE
from warplens.isa import Refusal
from warplens.program.addresses import RUNTIME_FUNCTIONS
from warplens.program.arch import Arch
from warplens.program.instruction import Form, Instruction
from warplens.program.module import Code
from warplens.program.operands import Register
from warplens.program.supplied import SIGNATURES

CALL_ARGUMENTS = tuple(Register("R", number) for number in range(4, 14))
RETURN_ADDRESS = Register("R", 20)


class MissingInput(Refusal):
    """An instruction can't run because the input lacks something, not because it is not modelled."""


Entries = dict[int, tuple[Instruction, Meaning]]
"""Instructions with their meanings, by address."""


def _synthetic(address: int, text: str, meaning: Meaning) -> Entries:
    return {address: (Instruction(address, text, Form(None, text, (), ())), meaning)}


def _single_effect(effect: Branch | Control | Store, *reads: Register) -> Semantics:
    return Semantics(TRUE.node, (effect,), reads, ())


def _clearing(size: int) -> Semantics:
    """Return a store of `size` zero bytes through the call's first argument.

    Observers don't see what the host writes, so the thread itself stores there first.
    """
    low, high = CALL_ARGUMENTS[:2]
    target = Access(Space.GENERIC, register_leaf(low), register_leaf(high), size, TRUE.node)
    return _single_effect(Store(target, (constant(U32, 0),) * (size // 4)), low, high)


def runtime_functions(arch: Arch) -> Entries:
    """Synthesize the functions that the driver supplies. Each is a call to the host, and then an ordinary return."""
    call = _single_effect(Control(Action.RUNTIME_CALL, TRUE.node), *CALL_ARGUMENTS)
    if arch.independent_threads:
        back = _single_effect(Control(Action.RETURN, TRUE.node, per_lane=register_leaf(RETURN_ADDRESS)), RETURN_ADDRESS)
    else:
        back = _single_effect(Control(Action.POP, TRUE.node, (constant(U32, Token.RETURN),)))
    back = replace(back, writes=CALL_ARGUMENTS[:2])  # The host has put the result there.
    entries: Entries = {}
    for name, address in RUNTIME_FUNCTIONS.items():
        address += 8 if arch.bundle_bytes else 0
        steps = {name: call, f"return from {name}": back}
        if size := SIGNATURES[name].answer:
            steps = {f"the answer of {name}": _clearing(size)} | steps
        for position, (text, meaning) in enumerate(steps.items()):
            entries |= _synthetic(address + position * arch.instruction_bytes, text, meaning)
    return entries


def placeholders(code: Code, entries: Entries, fragment: bool) -> Entries:
    """Synthesize stand-ins for the instructions that control can reach and the listing lacks.

    `entries` must have the instructions that transfer control, and those that no other follows. A fragment starts at
    its first instruction, and ends where control leaves it forwards.
    """
    bundle = code.arch.bundle_bytes
    wanted = {0}
    for address, (_, meaning) in entries.items():
        changes = transfers(meaning)
        wanted.update(change.target for change in changes if change.target is not None)
        if may_go_on(meaning) or len(changes) > 1:
            wanted.add(address + code.arch.instruction_bytes)
    first = min(code.index_at)
    last = max(code.index_at)
    made = dict[int, tuple[Instruction, Meaning]]()
    present = {*entries, *(instruction.address for instruction in code.instructions)}
    for address in {a + 8 if bundle and a % bundle == 0 and a not in present else a for a in wanted} - present:
        if not fragment:
            advice = "; to run a fragment, set its registers with `--set` (in Python, `registers=`)"
            meaning = MissingInput("the listing lacks it" + ("" if first < address < last else advice))
        elif address > last:
            meaning = _single_effect(Control(Action.EXIT, TRUE.node))
        elif address < first and address <= 8:
            meaning = _single_effect(Branch(code.instructions[0].address, TRUE.node))
        else:
            meaning = MissingInput("the listing leaves it out, and what comes after a gap may depend on it")
        made |= _synthetic(address, "the instruction", meaning)
    return made
