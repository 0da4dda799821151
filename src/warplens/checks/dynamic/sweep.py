"""Run a launch under several seeded schedules, and find output that depends on the schedule."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.checks.finding import Finding, from_fault
from warplens.errors import KernelFault
from warplens.launch.arguments.overlaps import Overlap, deep_copy, find_overlaps
from warplens.launch.arguments.packing import buffers_in
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, ResidentArguments, argument_values
from warplens.launch.memory.module_memory import ModuleMemory, at_addresses
from warplens.launch.program import Program
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.program.addresses import Window
from warplens.program.module import KernelInfo, ModuleData

_BUDGET_FACTOR = 100
_BUDGET_FLOOR = 10_000_000
_SEEDS_A_TASK = 4


@dataclass(frozen=True)
class Sweep:
    """A launch with a copy of its memory from before any run. It can be sent to another process."""

    name: str
    kernel: KernelInfo
    request: Request
    variables: dict[Window, Buffer]
    placed: Mapping[str, int]
    heap: tuple[bytes, dict[int, int]] | None

    @staticmethod
    def before(name: str, launch: Launch) -> "Sweep":
        """Copy a launch that has not run yet. The copies keep its addresses, since its data may hold pointers."""
        addresses = {buffer.name: buffer.address for buffer in launch.space.buffers}
        plain = deep_copy(replace(launch.request, progress=None, output=None, addresses=addresses), launch.overlaps)
        heap = (launch.heap.bytes.tobytes(), dict(launch.heap.sizes)) if launch.heap else None
        return Sweep(name, launch.kernel, plain, copy.deepcopy(launch.memory.sections), launch.memory.placed, heap)

    def findings(self, count: int, instructions: int, executor: Executor | None) -> list[Finding]:
        """Run the seeds 1 to `count`, and return each finding with the first seed that shows it.

        `instructions` is the number that the launch usually executes, from which each run gets a budget.
        """
        budget = self.request.max_instructions or _BUDGET_FACTOR * instructions + _BUDGET_FLOOR
        sweep = replace(self, request=replace(self.request, max_instructions=budget))
        seeds = range(1, count + 1)
        batches = [seeds[i : i + _SEEDS_A_TASK] for i in range(0, count, _SEEDS_A_TASK)]
        is_portable = not self._overlaps  # Pickling would separate views that overlap.
        results = executor.map(sweep.compare, batches) if executor and is_portable else [sweep.compare(seeds)]
        first: dict[tuple[str, int], Finding] = {}
        for finding in (finding for batch in results for finding in batch):
            earlier = first.get(key := (finding.kind, finding.address))
            first[key] = replace(earlier, count=earlier.count + 1) if earlier else finding
        return list(first.values())

    @property
    def _overlaps(self) -> list[Overlap]:
        return find_overlaps(argument_values(self.request.args))

    def compare(self, seeds: Sequence[int]) -> list[Finding]:
        """Run the launch without a seed and then with each one. Return each seed's fault or first differing output."""
        places = at_addresses({window: buffer.address for window, buffer in self.variables.items()})
        program = Program(self.kernel, ModuleMemory(self.kernel.data or ModuleData(), places, placed=self.placed))
        Run(launch := self._launch(program, None)).finish()
        usual = [data.copy() for _, data in _outputs(launch)]
        found = []
        for seed in seeds:
            try:
                Run(launch := self._launch(program, seed)).finish()
            except KernelFault as fault:
                found.append(from_fault(fault, self.name, launch))
                continue
            differing = (
                (n, a, b) for (n, a), b in zip(_outputs(launch), usual, strict=True) if a.tobytes() != b.tobytes()
            )
            found += [self._difference(seed, *difference) for difference in differing][:1]
        return found

    def _launch(self, program: Program, seed: int | None) -> Launch:
        """Restore the module's memory, and return a fresh copy of the launch with the given seed."""
        for window, buffer in self.variables.items():
            program.memory.windows[window][:] = buffer.bytes
        if self.heap and (heap := program.memory.heap(needed=True)):
            heap.restore(*self.heap)
        request = deep_copy(self.request, self._overlaps)
        return Launch(program, replace(request, schedule=seed, threads=1, output=len))

    def _difference(self, seed: int, name: str, got: NDArray[Any], usual: NDArray[Any]) -> Finding:
        """Build the finding for an output that differs under a seed, naming its first differing element."""
        wrong = np.flatnonzero((got.view(np.uint8) != usual.view(np.uint8)).reshape(len(got), -1).any(axis=1))
        message = (
            f"{name} depends on the order of threads: under schedule {seed}, element {wrong[0]} is {got[wrong[0]]}, "
            f"not {usual[wrong[0]]}"
        )
        if len(wrong) > 1:
            message += f", and {len(wrong) - 1:,} more differ"
        remedy = f"run it that way with `--schedule {seed}`; a race, or atomics on floats, may be the cause"
        return Finding(
            "order-dependent", self.name, self.kernel.code.instructions[0].address, message, remedy, schedule=seed
        )


def _outputs(launch: Launch) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and the contents of all memory that a launch may have written."""
    for position, argument in enumerate(argument_values(launch.request.args)):
        for name, array in buffers_in(f"argument {position}", argument):
            if array.size:
                yield name, array.reshape(-1)
    if isinstance(launch.request.args, ResidentArguments):
        yield from ((buffer.name, buffer.bytes) for buffer in launch.request.args.buffers if buffer.size)
    yield from ((name, launch.memory.variable(name)) for name in launch.memory.variables)
