"""Everything that can be said of a kernel without running it, as plain data."""

import functools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from warplens.analysis import outline
from warplens.analysis.dataflow.liveness import REGISTERS, bits, members
from warplens.analysis.dependencies import Dependencies, Dependency
from warplens.analysis.facts import Facts
from warplens.analysis.occupancy import Occupancy, occupancy
from warplens.analysis.reading import ssa_builder
from warplens.analysis.reading.functions import SsaFunction
from warplens.analysis.reading.slicing import integer_slice
from warplens.analysis.reading.slots import ConstantSlot, ConstantSlots
from warplens.analysis.spills import Spills, spills
from warplens.errors import InputError
from warplens.ir.effects import Space
from warplens.program.arch import MAX_BLOCK_THREADS
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo

FILES = {file: bits(r for r in REGISTERS if r.file == file) for file in ("R", "P", "UR", "UP", "CC")}
_SHOWN = sum(FILES.values())
_DEFAULT_BLOCK = 256


@dataclass(slots=True)
class ExplainedInstruction:
    """The static facts about one instruction.

    `live_bits` is the bit set of the registers that are live before it. `depends` has the dependencies of its reads,
    and `overwrites` those of its writes. `refusal` says why it is not modelled, if it is not.
    """

    instruction: Instruction
    live_bits: int
    depends: tuple[Dependency, ...]
    overwrites: tuple[Dependency, ...]
    refusal: str | None

    @property
    def address(self) -> int:
        return self.instruction.address

    @property
    def text(self) -> str:
        return self.instruction.text

    @property
    def live(self) -> list[str]:
        return list(dict.fromkeys(map(str, members(self.live_bits))))

    def pressure(self, file: str) -> int:
        """Count the live registers in one register file."""
        return min((self.live_bits & FILES[file]).bit_count(), 1 if file == "CC" else 256)


class Analysis:
    """The static explanation of one kernel. Each part is computed when it is first used."""

    def __init__(self, kernel: KernelInfo, name: str, facts: Facts, block_threads: int | None, shared_mem: int) -> None:
        self.kernel = kernel
        self.name = name
        self.facts = facts
        self._block_threads = block_threads
        self._shared_mem = shared_mem

    @functools.cached_property
    def lines(self) -> list[ExplainedInstruction]:
        facts = self.facts
        dependencies = Dependencies(self.facts)
        lines = []
        for index, instruction in enumerate(facts.code.instructions):
            found = dependencies.of(index)
            count = sum(each.kind == "read-after-write" for each in found)
            reads, writes = tuple(found[:count]), tuple(found[count:])
            lines.append(
                ExplainedInstruction(instruction, facts.live[index] & _SHOWN, reads, writes, facts.refusals.get(index))
            )
        return lines

    @functools.cached_property
    def reached(self) -> list[int]:
        """The indices of the instructions, except for the padding after a function's end."""
        return sorted({index for block in self.facts.graph.blocks for index in block.indices})

    @functools.cached_property
    def shown(self) -> list[ExplainedInstruction]:
        """The lines of the instructions in `reached`."""
        return [self.lines[index] for index in self.reached]

    @functools.cached_property
    def registers(self) -> int:
        """The registers that each thread is given or, if the input does not say, the fewest that the code needs."""
        used = 0
        for usage in self.facts.usages:
            used |= usage.reads | usage.writes
        # From Volta on, two registers hold the lane's own state.
        spare = 2 if self.kernel.arch.independent_threads else 0
        return self.kernel.registers or min((used & FILES["R"]).bit_length() + spare, 255)

    @functools.cached_property
    def peaks(self) -> dict[str, tuple[int, int]]:
        """For each register file in use, the peak number of live registers, and the first address with that many."""
        first = {line.live_bits: line for line in reversed(self.lines)}
        lines = sorted(first.values(), key=lambda line: line.address)
        tops = {file: max(lines, key=functools.partial(ExplainedInstruction.pressure, file=file)) for file in FILES}
        return {file: (line.pressure(file), line.address) for file, line in tops.items() if line.pressure(file)}

    @functools.cached_property
    def occupancy(self) -> Occupancy:
        kernel = self.kernel
        required = kernel.required_block and math.prod(kernel.required_block)
        threads = self._block_threads or required or min(kernel.max_threads or MAX_BLOCK_THREADS, _DEFAULT_BLOCK)
        shared = (kernel.static_shared or 0) + self._shared_mem
        return occupancy(kernel.arch, self.registers, shared, threads, kernel.barriers)

    @functools.cached_property
    def carry_chains(self) -> list[outline.CarryChain]:
        return outline.carry_chains(self.facts)

    @functools.cached_property
    def regions(self) -> list[outline.Region]:
        return outline.regions(self.facts)

    @functools.cached_property
    def collectives(self) -> list[outline.Collective]:
        return list(outline.collectives(self.facts))

    @functools.cached_property
    def spills(self) -> Spills:
        return spills(self.facts, are_marked=self.kernel.marks_spills)

    @functools.cached_property
    def slots(self) -> ConstantSlots:
        """The names and types of the values in the constant banks."""
        return ConstantSlots(self.kernel)

    @functools.cached_property
    def used_slots(self) -> list[ConstantSlot]:
        """The values in the constant banks that the kernel reads."""
        words = sorted({word for words in self.constants.values() for word in words})
        return list(dict.fromkeys(slot for word in words for slot in self.slots.within(*word)))

    @functools.cached_property
    def constants(self) -> dict[int, Iterable[tuple[int, int]]]:
        """For each instruction's address, the banks and offsets of the constant words that it is known to read."""
        instructions = self.facts.code.instructions
        named = {instructions[index].address: meaning.constants for index, meaning in self.facts.semantics.items()}
        statements = (statement for function in self.sliced_functions for statement in function.statements)
        return {**named, **{statement.at: statement.constants for statement in statements if statement.constants}}

    @functools.cached_property
    def functions(self) -> list[SsaFunction]:
        """The kernel and the functions that it calls, in SSA form."""
        return ssa_builder.functions(self.facts, self.slots, self.name)

    @functools.cached_property
    def sliced_functions(self) -> list[SsaFunction]:
        """As much of `functions` as idioms and constants need, which is quicker to build."""
        return ssa_builder.functions(self.facts, self.slots, self.name, integer_slice(self.facts))

    def instruction(self, address: int) -> Instruction:
        return self.facts.code.instructions[self.facts.code.index_at[address]]

    @property
    def uses_shared_memory(self) -> bool:
        meanings = self.facts.semantics.values()
        return any(effect.access.space is Space.SHARED for meaning in meanings for effect in meaning.accesses)

    @property
    def opcodes(self) -> Counter[str]:
        return Counter(line.instruction.form.opcode for line in self.shown)

    def line_at(self, address: int | None) -> ExplainedInstruction | None:
        index = self.facts.code.index_at.get(-1 if address is None else address)
        return None if index is None else self.lines[index]

    def line(self, address: int) -> ExplainedInstruction:
        if (line := self.line_at(address)) is None:
            raise InputError(f"{self.name} has no instruction at {address:#x}")
        return line
