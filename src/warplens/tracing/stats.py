"""The counts of a launch, in the form that users get."""

from dataclasses import dataclass, field, fields

from warplens.launch.executable import Executable
from warplens.tracing.counting import NAMES, Counter


@dataclass(frozen=True)
class Counts:
    """Counts as in Nsight Compute. docs/tracing.md says how each is defined."""

    warp_instructions: int
    active_lanes: int
    executed_lanes: int
    divergent_branches: int
    global_load_sectors: int
    global_store_sectors: int
    shared_load_wavefronts: int
    shared_store_wavefronts: int
    bank_conflicts: int

    def as_dict(self) -> dict[str, int]:
        return {count.name: getattr(self, count.name) for count in fields(Counts)}


@dataclass(frozen=True)
class InstructionCounts(Counts):
    """The counts of one instruction."""

    address: int
    text: str


@dataclass(frozen=True)
class Stats(Counts):
    """The totals of a launch, and in `instructions` the counts of each instruction that ran."""

    instructions: tuple[InstructionCounts, ...] = field(repr=False)


def collect(executable: Executable, counter: Counter) -> Stats:
    """Gather a finished run's counts, leaving out the instructions that warplens has added to the kernel."""
    rows = tuple(
        InstructionCounts(address=instruction.address, text=instruction.text, **dict(zip(NAMES, counts, strict=True)))
        for instruction, counts in zip(executable.instructions, counter.table().tolist(), strict=True)
        if counts[0] and executable.is_listed(instruction)
    )
    return Stats(instructions=rows, **{name: sum(getattr(row, name) for row in rows) for name in NAMES})
