"""A kernel made ready to run: its instructions, complete with what they branch to, and the code compiled so far."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from warplens import cache
from warplens.analysis.flow import Flow, Meaning, may_go_on, transfers
from warplens.codegen.variants import Compiled, Tuning
from warplens.ir.effects import Action, Atomic, Branch, Control, Load, Semantics, Space, Store, Token
from warplens.ir.nodes import constant, register_leaf, walk
from warplens.ir.types import U32
from warplens.ir.values import TRUE
from warplens.isa import Refusal, lift
from warplens.machine.constants import known_offsets
from warplens.machine.instruments import Instrument
from warplens.program.addresses import RUNTIME_FUNCTIONS
from warplens.program.arch import Arch
from warplens.program.instruction import Form, Instruction
from warplens.program.module import Code, Kernel
from warplens.program.operands import STACK_POINTER, Immediate, Register

_BLOCK_INSTRUCTIONS = 128  # LLVM's time grows faster than the length of a block.

CALL_ARGUMENTS = tuple(Register("R", number) for number in range(4, 14))
RETURN_ADDRESS = Register("R", 20)


class MissingInput(Refusal):
    """An instruction can't run because the input lacks something, not because it is not modelled."""


def missing_bank(bank: int) -> str:
    return (
        f"it reads constant bank {bank}, whose data is not in a listing; load the cubin instead, or supply the "
        f"bank with `--constant {bank}=FILE` (in Python, `constants={{{bank}: array}}`)"
    )


class Executable:
    """`banks` has the size of each constant bank that there is, and `moves` the windows of the module's data."""

    def __init__(
        self,
        kernel: Kernel,
        banks: Mapping[int, int],
        moves: Mapping[int, int],
        fragment: bool = False,
        instrument: Instrument | None = None,
    ) -> None:
        self.kernel = kernel
        arch, code = kernel.arch, kernel.code
        self._driver_offsets, self._banks = known_offsets(arch), banks
        placed = (_relocated(instruction, moves) for instruction in code.instructions)
        entries = {i.address: (i, self._checked(lift(i, arch))) for i in placed}
        semantics = [meaning for _, meaning in entries.values() if isinstance(meaning, Semantics)]
        actions = {t.action if isinstance(t, Control) else t.is_call for s in semantics for t in transfers(s)}
        self.has_calls = (
            bool(actions & {True, Action.CALL, Action.RETURN}) or Action.JUMP in actions and arch.number < 70
        )
        if self.has_calls:
            entries |= _runtime_functions(arch)
        entries |= _placeholders(code, entries, fragment)
        instructions, meanings = zip(*(entries[address] for address in sorted(entries)), strict=True)
        self.flow = Flow(Code(arch, instructions, code.functions), meanings, _BLOCK_INSTRUCTIONS)
        if instrument:
            self.flow = Flow(self.flow.code, instrument.apply(self.flow), _BLOCK_INSTRUCTIONS)
        self.instructions, self.instrument = self.flow.code.instructions, instrument
        used = {r for m in self.flow.meanings if isinstance(m, Semantics) for r in (*m.reads, *m.writes)}
        self.written = {register for meaning in semantics for register in meaning.writes}
        self.registers = max((register.number for register in used if register.file == "R"), default=1) + 1
        read = [offset for meaning in semantics for bank, offset in meaning.constants if bank == 0]
        self.parameter_bytes = max(max(read, default=0) + 4 - kernel.parameter_base, 0)
        accesses = [e for meaning in semantics for e in meaning.effects if isinstance(e, Load | Store | Atomic)]
        self.uses_stack = self.has_calls or any(e.access.space in (Space.LOCAL, Space.GENERIC) for e in accesses)
        self.grows_stack = any(map(_moves_stack_by_a_variable, semantics))
        self.may_wait = any(
            e.access.volatile or isinstance(e, Atomic) and e.access.space is not Space.SHARED for e in accesses
        )
        self.addresses, self.indices = np.array(sorted(self.flow.code.index_at.items()), np.int64).T.copy()
        key = cache.digest(
            str(arch),
            dict(banks),
            fragment,
            kernel.parameter_base,
            [(i.address, i.form, i.targets) for i in instructions],
            instrument and (instrument.key, [(i.control, i.members) for i in instructions]),
            dict(code.functions),
        )
        self.compiled = Compiled(self.flow, key, keeps_all=fragment)
        self.retired: Counter[Tuning] = Counter()

    def is_listed(self, instruction: Instruction) -> bool:
        """Whether it is the kernel's own, and not one that was added to complete it."""
        return instruction.address in self.kernel.code.index_at

    @functools.cached_property
    def reads_clock(self) -> bool:
        writes = (
            e.value for m in self.flow.meanings if isinstance(m, Semantics) for e in m.effects if hasattr(e, "value")
        )
        return any(node.op == "clock" for node in walk(writes))

    def _checked(self, meaning: Meaning) -> Meaning:
        for bank, offset in meaning.constants if isinstance(meaning, Semantics) else ():
            if bank == 0 and offset < self.kernel.parameter_base and offset not in self._driver_offsets:
                return Refusal(f"what the driver keeps at c[0x0][{offset:#x}] on {self.kernel.arch} is not modelled")
            if bank and offset >= self._banks.get(bank, 0):
                return MissingInput(missing_bank(bank))
        return meaning


_Entries = dict[int, tuple[Instruction, Meaning]]


def _relocated(instruction: Instruction, moves: Mapping[int, int]) -> Instruction:
    """Older code has the high word of a variable's address in an instruction."""
    if "32@hi(" not in instruction.text:
        return instruction
    operands = tuple(
        Immediate(hex(moves[o.bits]), moves[o.bits]) if isinstance(o, Immediate) and o.bits and o.bits in moves else o
        for o in instruction.form.operands
    )
    return replace(instruction, form=instruction.form._replace(operands=operands))


def _made_up(address: int, text: str, meaning: Meaning) -> _Entries:
    return {address: (Instruction(address, text, Form(None, text, (), ())), meaning)}


def _only(effect: Branch | Control, *reads: Register) -> Semantics:
    return Semantics(TRUE.node, (effect,), reads, ())


def _runtime_functions(arch: Arch) -> _Entries:
    """Each is a call to the host, then an ordinary return."""
    call = _only(Control(Action.RUNTIME_CALL, TRUE.node), *CALL_ARGUMENTS)
    if arch.independent_threads:
        back = _only(Control(Action.RETURN, TRUE.node, per_lane=register_leaf(RETURN_ADDRESS)), RETURN_ADDRESS)
    else:
        back = _only(Control(Action.POP, TRUE.node, (constant(U32, Token.RETURN),)))
    back = replace(back, writes=CALL_ARGUMENTS[:2])  # The host has put the result there.
    entries: _Entries = {}
    for name, address in RUNTIME_FUNCTIONS.items():
        address += 8 if arch.bundle_bytes else 0
        entries |= _made_up(address, name, call) | _made_up(
            address + arch.instruction_bytes, f"return from {name}", back
        )
    return entries


def _placeholders(code: Code, entries: _Entries, fragment: bool) -> _Entries:
    """Stand-ins for the instructions that control can reach and the listing lacks.

    A fragment starts at its first instruction, and ends where control leaves it forwards.
    """
    bundle, wanted = code.arch.bundle_bytes, {0}
    for address, (_, meaning) in entries.items():
        changes = transfers(meaning)
        wanted.update(change.target for change in changes if change.target is not None)
        if may_go_on(meaning) or len(changes) > 1:
            wanted.add(address + code.arch.instruction_bytes)
    first, last, made = min(code.index_at), max(code.index_at), dict[int, tuple[Instruction, Meaning]]()
    for address in {a + 8 if bundle and a % bundle == 0 and a not in entries else a for a in wanted} - entries.keys():
        if not fragment:
            advice = "; to run a fragment, set its registers with `--set` (in Python, `registers=`)"
            meaning = MissingInput("the listing lacks it" + ("" if first < address < last else advice))
        elif address > last:
            meaning = _only(Control(Action.EXIT, TRUE.node))
        elif address < first and address <= 8:
            meaning = _only(Branch(code.instructions[0].address, TRUE.node))
        else:
            meaning = MissingInput("the listing leaves it out, and what comes after a gap may depend on it")
        made |= _made_up(address, "the instruction", meaning)
    return made


def _moves_stack_by_a_variable(meaning: Semantics) -> bool:
    """As `alloca` does. The compiler's figure for the stack leaves that part out."""
    others = (register for register in meaning.reads if register != STACK_POINTER)
    return STACK_POINTER in meaning.writes and any(register.file in ("R", "UR") for register in others)
