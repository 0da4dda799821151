"""A kernel made ready to run: its instructions, complete with what they branch to, and the code compiled so far."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from warplens import cache
from warplens.analysis.cfg.flow import Flow, Meaning, transfers
from warplens.codegen.compiled import Compiled
from warplens.codegen.variants import Tuning
from warplens.ir import ops
from warplens.ir.effects import Accessing, Action, Atomic, Branch, Control, Semantics, Space, Write
from warplens.ir.nodes import walk
from warplens.isa import Refusal, Trait, lift, traits_of
from warplens.launch import completion, pacing
from warplens.launch.completion import MissingInput
from warplens.launch.constants import known_offsets
from warplens.launch.instruments import Instrument
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.module import Code, KernelInfo
from warplens.program.operands import STACK_POINTER, Immediate

_BLOCK_INSTRUCTIONS = 128  # LLVM's time grows faster than the length of a block.


def missing_bank(bank: int) -> str:
    return (
        f"it reads constant bank {bank}, whose data is not in a listing; load the cubin instead, or supply the "
        f"bank with `--constant {bank}=FILE` (in Python, `constants={{{bank}: array}}`)"
    )


class Translation:
    """The host code of a kernel under some instruments. `retired` counts the warp instructions that it has run."""

    def __init__(self, flow: Flow, key: str, keeps_all: bool) -> None:
        self.compiled = Compiled(flow, key, keeps_all)
        meanings = [meaning for meaning in flow.meanings if isinstance(meaning, Semantics)]
        used = {register for meaning in meanings for register in (*meaning.reads, *meaning.writes)}
        self.registers = max((register.number for register in used if register.file == "R"), default=1) + 1
        self.retired: Counter[Tuning] = Counter()


class Executable:
    """`banks` has the size of each constant bank that there is, and `moves` the windows of the module's data."""

    def __init__(self, kernel: KernelInfo, banks: Mapping[int, int], moves: Mapping[int, int], fragment: bool) -> None:
        self.kernel = kernel
        self._banks = dict(banks)
        self._is_fragment = fragment
        self._driver_offsets = known_offsets(kernel.arch)
        self._translations: dict[tuple[object, ...], Translation] = {}

        placed = (_relocated(instruction, moves) for instruction in kernel.code.instructions)
        entries = {i.address: (i, self._checked(lift(i, kernel.arch))) for i in placed}
        own = [meaning for _, meaning in entries.values() if isinstance(meaning, Semantics)]
        self.has_calls = any(_calls_or_returns(change, kernel.arch) for meaning in own for change in transfers(meaning))
        if self.has_calls:
            entries |= completion.runtime_functions(kernel.arch)
        entries |= completion.placeholders(kernel.code, entries, fragment)
        instructions, meanings = zip(*(entries[address] for address in sorted(entries)), strict=True)
        self.flow = Flow(Code(kernel.arch, instructions, kernel.code.functions), meanings, _BLOCK_INSTRUCTIONS)
        self.instructions = self.flow.code.instructions
        self.addresses, self.indices = np.array(sorted(self.flow.code.index_at.items()), np.int64).T.copy()

        self.written = {register for meaning in own for register in meaning.writes}
        read = [offset for meaning in own for bank, offset in meaning.constants if bank == 0]
        self.parameter_bytes = max(max(read, default=0) + 4 - kernel.parameter_base, 0)
        accesses = [effect for meaning in own for effect in meaning.accesses]
        self.uses_stack = self.has_calls or any(e.access.space in (Space.LOCAL, Space.GENERIC) for e in accesses)
        self.grows_stack = any(map(_moves_stack_by_a_variable, own))
        self.uses_tensor_memory = any(Trait.TENSOR_MEMORY in traits_of(i.form, kernel.arch) for i in instructions)
        self.may_wait = any(map(_may_wait_for_other_blocks, accesses))

    def translation(self, instruments: Sequence[Instrument]) -> Translation:
        keys = tuple(instrument.key for instrument in instruments)
        if keys not in self._translations:
            flow = self.flow
            for instrument in instruments:
                flow = Flow(flow.code, instrument.apply(flow), _BLOCK_INSTRUCTIONS)
            if pauses := pacing.pauses(self.flow):
                flow = Flow(flow.code, pacing.with_pauses(flow, pauses), _BLOCK_INSTRUCTIONS)
            self._translations.setdefault(keys, Translation(flow, self._cache_key(keys), self._is_fragment))
        return self._translations[keys]

    def _cache_key(self, instruments: tuple[object, ...]) -> str:
        """Only instruments look at control words and member masks."""
        return cache.digest(
            str(self.kernel.arch),
            self._banks,
            self._is_fragment,
            self.kernel.parameter_base,
            [(i.address, i.form, i.targets) for i in self.instructions],
            instruments and (instruments, [(i.control, i.members) for i in self.instructions]),
            dict(self.kernel.code.functions),
        )

    def is_listed(self, instruction: Instruction) -> bool:
        """Whether it is the kernel's own, and not one that was added to complete it."""
        return instruction.address in self.kernel.code.index_at

    @functools.cached_property
    def reads_clock(self) -> bool:
        effects = (e for meaning in self.flow.meanings if isinstance(meaning, Semantics) for e in meaning.effects)
        writes = (effect.value for effect in effects if isinstance(effect, Write))
        return any(node.op is ops.CLOCK for node in walk(writes))

    def _checked(self, meaning: Meaning) -> Meaning:
        if isinstance(meaning, Refusal):
            return meaning
        for bank, offset in meaning.constants:
            if bank == 0 and offset < self.kernel.parameter_base and offset not in self._driver_offsets:
                return Refusal(f"what the driver keeps at c[0x0][{offset:#x}] on {self.kernel.arch} is not modelled")
            if bank and offset >= self._banks.get(bank, 0):
                return MissingInput(missing_bank(bank))
        return meaning


def _relocated(instruction: Instruction, moves: Mapping[int, int]) -> Instruction:
    """Older code has the high word of a variable's address in an instruction."""
    if "32@hi(" not in instruction.text:
        return instruction
    operands = tuple(
        Immediate(hex(moves[o.bits]), moves[o.bits]) if isinstance(o, Immediate) and o.bits and o.bits in moves else o
        for o in instruction.form.operands
    )
    return replace(instruction, form=instruction.form._replace(operands=operands))


def _moves_stack_by_a_variable(meaning: Semantics) -> bool:
    """As `alloca` does. The compiler's figure for the stack leaves that part out."""
    others = (register for register in meaning.reads if register != STACK_POINTER)
    return STACK_POINTER in meaning.writes and any(register.file in ("R", "UR") for register in others)


def _calls_or_returns(change: Branch | Control, arch: Arch) -> bool:
    """Before Volta, a call through a pointer is an indirect jump."""
    if isinstance(change, Branch):
        return change.is_call
    return (
        change.action in (Action.CALL, Action.RETURN) or change.action is Action.JUMP and not arch.independent_threads
    )


def _may_wait_for_other_blocks(effect: Accessing) -> bool:
    return effect.access.volatile or isinstance(effect, Atomic) and effect.access.space is not Space.SHARED
