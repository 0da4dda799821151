"""Prepare a kernel to run: lift its instructions, add those that it branches to, and keep the code compiled so far."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from warplens import cache, collector, sources
from warplens.analysis import operands, probes, yield_insertion
from warplens.analysis.cfg import polling
from warplens.analysis.cfg.flow import Flow, Meaning, transfers, untracked
from warplens.analysis.cfg.lazy import LazyList
from warplens.analysis.dataflow.counters import Counters
from warplens.codegen.compiled import HostCode
from warplens.codegen.layout import CodeLayout, layout_of
from warplens.codegen.variants import Specialization
from warplens.ir import ops
from warplens.ir.effects import Action, Branch, Control, Semantics, Space, Write
from warplens.ir.nodes import walk
from warplens.isa import Refusal, Trait, is_arithmetic, lift, traits_of
from warplens.launch import completion
from warplens.launch.completion import MissingInput
from warplens.launch.constants import known_offsets
from warplens.launch.instruments import Instrument
from warplens.launch.recent import RecentKernels
from warplens.launch.relocation import names_variable, relocated
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.module import Code, KernelInfo, KeyedReader
from warplens.program.operands import STACK_POINTER, Operand, Register, RegisterOperand

_BLOCK_INSTRUCTIONS = 128  # LLVM's time grows faster than the length of a block.
_analysed = RecentKernels(most=150_000)
"""The kernels that still hold their lifted instructions. These are limited, since each takes some kilobytes."""


def missing_bank(bank: int) -> str:
    """Return the message for a read of a constant bank that the input does not have."""
    return (
        f"it reads constant bank {bank}, whose data is not in a listing; load the cubin instead, or supply the "
        f"bank with `--constant {bank}=FILE` (in Python, `constants={{{bank}: array}}`)"
    )


class CodeRequirements(NamedTuple):
    """What a launch has to know about a kernel's code. This is cached, so that the code need not be decoded.

    `places` has two lists: the instructions' addresses in order, and their indices. A kernel that `may_wait` has
    accesses by which it could wait for other blocks. One that `names_variables` has their addresses in its
    instructions. A stack is open-ended if calls or `alloca` may take more than the compiler's figure for it.
    """

    places: list[list[int]]
    has_calls: bool
    uses_stack: bool
    is_stack_open_ended: bool
    multiplies_matrices: bool
    uses_tensor_memory: bool
    uses_reserved_shared: bool
    may_wait: bool
    names_variables: bool


class Translation:
    """The host code of a kernel under some instruments. `retired` counts the warp instructions that it has run.

    `divided` returns a flow that has the same basic blocks as `flow`, and may be cheaper to make.
    """

    def __init__(
        self, name: str, flow: Callable[[], Flow], divided: Callable[[], Flow], key: str, keeps_all: bool
    ) -> None:
        layout = CodeLayout(*cache.remembered("layouts", key, lambda: layout_of(divided())))
        self.compiled = HostCode(name, flow, layout, key, keeps_all)
        self.instructions = layout.starts[-1]
        self.registers = layout.registers
        self.counters = layout.counters
        self.retired: Counter[Specialization] = Counter()


class Executable:
    """A kernel with the constant banks and the addresses that it runs with.

    `banks` has the size of each constant bank that exists. `moves` and `placed` say where the module's variables are,
    as in `ModuleMemory`. A kernel whose requirements and code are in the cache runs without being decoded.
    """

    def __init__(
        self,
        kernel: KernelInfo,
        banks: Mapping[int, int],
        moves: Mapping[int, int],
        fragment: bool,
        placed: Mapping[str, int] = {},
    ) -> None:
        self.kernel = kernel
        self._banks = dict(banks)
        self._moves = moves
        self._placed = placed
        self._is_fragment = fragment
        self._driver_offsets = known_offsets(kernel.arch)
        self._translations: dict[tuple[object, ...], Translation] = {}
        self._flows: dict[tuple[object, ...] | None, Flow] = {}
        key = self._cache_key()
        self.needs = CodeRequirements(*cache.remembered("needs", key, self._needs))
        self._key = cache.digest(key, self.needs.names_variables and (sorted(moves.items()), sorted(placed.items())))
        self.addresses, self.indices = np.array(self.needs.places, np.int64)
        collector.exempt(self.needs.places)

    @property
    def flow(self) -> Flow:
        """The kernel's completed instructions. They are read on first use, and again after `evict`."""
        if (flow := self._flows.get(None)) is None:
            flow = self._flows[None] = self._completed()
            _analysed.add(self, len(flow.meanings))
        return flow

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        return self.flow.code.instructions

    @property
    def written(self) -> set[Register]:
        """The registers that the kernel's own instructions write."""
        return {register for meaning in self._own_meanings() for register in meaning.writes}

    @functools.cached_property
    def parameter_bytes(self) -> int:
        """How many bytes of parameters the code reads. Finding that out lifts every instruction."""

        def measure() -> list[int]:
            read = [offset for meaning in self._own_meanings() for bank, offset in meaning.constants if bank == 0]
            return [max(max(read, default=0) + 4 - self.kernel.parameter_base, 0)]

        return int(cache.remembered("parameters", self._key, measure)[0])

    def provide_all_code(self) -> None:
        """Make host code for all the basic blocks that have not run, under each set of instruments so far."""
        for translation in self._translations.values():
            translation.compiled.provide_all()

    def evict(self) -> None:
        """Free the instructions and their semantics, which can be made again. The host code stays."""
        self._flows.clear()
        vars(self).pop("counters", None)
        self.kernel.forget_code()

    @collector.paused()
    def _completed(self) -> Flow:
        """Relocate the kernel's instructions, and add the driver's functions and the placeholders.

        Arithmetic is most of any kernel, and bears on none of the facts that a plain run needs. It is lifted later.
        """
        kernel = self.kernel
        code = kernel.code
        arch = kernel.arch
        placed = {each.address: relocated(each, self._moves, self._placed) for each in code.instructions}
        deferred = {opcode for opcode in {i.form.opcode for i in placed.values()} if is_arithmetic(opcode, arch.number)}
        ends = {code.instructions[index].address for index in code.before_gaps}
        entries = {
            address: (each, self._lifted(each))
            for address, each in placed.items()
            if each.form.opcode not in deferred or each.targets or address in ends
        }
        if _has_calls((meaning for _, meaning in entries.values()), arch):
            entries |= completion.runtime_functions(arch)
        entries |= completion.placeholders(code, entries, self._is_fragment)
        placed |= {address: each for address, (each, _) in entries.items()}
        instructions = tuple(placed[address] for address in sorted(placed))
        known = [entries[each.address][1] if each.address in entries else None for each in instructions]
        notable = [index for index, meaning in enumerate(known) if meaning]
        meanings = LazyList(known, lambda index: self._lifted(instructions[index]))
        return Flow(Code(arch, instructions, code.functions), meanings, _BLOCK_INSTRUCTIONS, notable=notable)

    def _own_meanings(self, indices: Iterable[int] | None = None) -> list[Semantics]:
        """Return the semantics of the kernel's own instructions, or of those among `indices`, without repetitions."""
        flow = self.flow
        listed = self.kernel.code.index_at
        chosen = range(len(flow.meanings)) if indices is None else indices
        meanings = (flow.meanings[index] for index in chosen if flow.code.instructions[index].address in listed)
        return [*{id(meaning): meaning for meaning in meanings if isinstance(meaning, Semantics)}.values()]

    def _needs(self) -> CodeRequirements:
        """Work out the kernel's requirements from its notable instructions."""
        kernel = self.kernel
        flow = self.flow
        own = self._own_meanings(flow.notable)
        accesses = [effect for meaning in own for effect in meaning.accesses]
        has_calls = _has_calls(own, kernel.arch)
        uses_stack = has_calls or any(each.access.space in (Space.LOCAL, Space.GENERIC) for each in accesses)
        forms = {instruction.form.opcode: instruction.form for instruction in self.instructions}
        traits = {traits_of(form, kernel.arch) for form in forms.values()}
        return CodeRequirements(
            places=[list(column) for column in zip(*sorted(flow.code.index_at.items()), strict=True)],
            has_calls=has_calls,
            uses_stack=uses_stack,
            is_stack_open_ended=has_calls or uses_stack and self._grows_stack(),
            multiplies_matrices=any(Trait.MATRIX in each for each in traits),
            uses_tensor_memory=any(Trait.TENSOR_MEMORY in each for each in traits),
            uses_reserved_shared=operands.uses_reserved_shared(kernel.code),
            may_wait=any(map(polling.may_communicate, accesses)),
            names_variables=any(map(names_variable, self.instructions)),
        )

    def _grows_stack(self) -> bool:
        candidates = [*self.flow.notable, *operands.users(self.flow.code, _may_span_stack_pointer)]
        return any(map(_moves_stack_by_a_variable, self._own_meanings(candidates)))

    def translation(self, instruments: Sequence[Instrument], has_probes: bool = False) -> Translation:
        """Return the kernel's host code under a sequence of instruments, which may be empty."""
        keys = _keys(instruments, has_probes)
        if keys not in self._translations:
            flow = functools.partial(self._instrumented, tuple(instruments), has_probes)
            keep_blocks = all(instrument.keeps_blocks for instrument in instruments)
            divided = functools.partial(self._instrumented, (), has_probes) if keep_blocks else flow
            source = sources.digest(__name__, *(type(instrument).__module__ for instrument in instruments))
            key = cache.digest(self._key, keys, source)
            self._translations.setdefault(keys, Translation(self.kernel.name, flow, divided, key, self._is_fragment))
        return self._translations[keys]

    def _instrumented(self, instruments: Sequence[Instrument], has_probes: bool) -> Flow:
        """Return the kernel's instructions with the instruments applied, and with yields and any probes inserted."""
        keys = _keys(instruments, has_probes)
        if (flow := self._flows.get(keys)) is None:
            flow = self.flow
            for instrument in instruments:
                meanings = instrument.apply(flow)
                meanings = meanings if isinstance(meanings, LazyList) else [*map(untracked, meanings)]
                flow = Flow(flow.code, meanings, _BLOCK_INSTRUCTIONS)
            if yields := self._yields:
                notable = None if instruments else sorted({*flow.notable, *yields})
                flow = Flow(flow.code, yield_insertion.with_yields(flow, yields), _BLOCK_INSTRUCTIONS, notable=notable)
            if has_probes:
                by_address = probes.plan(Flow(self.kernel.code)).probes
                placed = {flow.code.index_at[address]: each for address, each in by_address.items()}
                flow = Flow(flow.code, flow.meanings, _BLOCK_INSTRUCTIONS, placed, flow.notable)
            self._flows[keys] = flow
        return flow

    @functools.cached_property
    def _yields(self) -> set[int]:
        return yield_insertion.yield_points(self.flow)

    def _cache_key(self) -> str:
        kernel = self.kernel
        if isinstance(kernel.read_code, KeyedReader):
            code: object = kernel.read_code.key()
        else:
            listed = [(i.address, i.form, i.targets, i.control, i.members, i.text) for i in kernel.code.instructions]
            code = listed, dict(kernel.code.functions)
        return cache.digest(str(kernel.arch), self._banks, self._is_fragment, kernel.parameter_base, code)

    def is_listed(self, instruction: Instruction) -> bool:
        """Return whether an instruction is the kernel's own, and was not added to complete it."""
        return instruction.address in self.kernel.code.index_at

    @functools.cached_property
    def reads_clock(self) -> bool:
        effects = (e for meaning in self.flow.meanings if isinstance(meaning, Semantics) for e in meaning.effects)
        writes = (effect.value for effect in effects if isinstance(effect, Write))
        return any(node.op is ops.CLOCK for node in walk(writes))

    @functools.cached_property
    def polling_instructions(self) -> set[int]:
        return polling.polling_instructions(self.flow)

    @functools.cached_property
    def counters(self) -> Counters:
        return Counters(self.flow)

    def _lifted(self, instruction: Instruction) -> Meaning:
        """Lift an instruction. It is refused if it reads a constant that the launch does not have."""
        meaning = lift(instruction, self.kernel.arch)
        if isinstance(meaning, Refusal):
            return meaning
        for bank, offset in meaning.constants:
            if bank == 0 and offset < self.kernel.parameter_base and offset not in self._driver_offsets:
                return Refusal(f"what the driver keeps at c[0x0][{offset:#x}] on {self.kernel.arch} is not modelled")
            if bank and offset >= self._banks.get(bank, 0):
                return MissingInput(missing_bank(bank))
        return meaning


def _keys(instruments: Sequence[Instrument], has_probes: bool) -> tuple[object, ...]:
    return has_probes, *(instrument.key for instrument in instruments)


def _may_span_stack_pointer(operand: Operand) -> bool:
    return isinstance(operand, RegisterOperand) and STACK_POINTER in (operand.register, operand.register.following(1))


def _moves_stack_by_a_variable(meaning: Semantics) -> bool:
    """Return whether an instruction moves the stack pointer by a variable amount, as `alloca` does.

    The compiler's figure for the stack's size leaves that amount out.
    """
    return STACK_POINTER in meaning.writes and any(r.file in ("R", "UR") and r != STACK_POINTER for r in meaning.reads)


def _has_calls(meanings: Iterable[Meaning], arch: Arch) -> bool:
    return any(_calls_or_returns(change, arch) for meaning in meanings for change in transfers(meaning))


def _calls_or_returns(change: Branch | Control, arch: Arch) -> bool:
    """Return whether a change of control may be a call or a return.

    Before Volta, an indirect call is an indirect jump.
    """
    if isinstance(change, Branch):
        return change.is_call
    return (
        change.action in (Action.CALL, Action.RETURN) or change.action is Action.JUMP and not arch.independent_threads
    )
