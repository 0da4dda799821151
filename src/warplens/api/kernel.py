"""A kernel, and what can be done with it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from numpy.typing import NDArray

from warplens.analysis.explanation import Analysis
from warplens.analysis.facts import Facts
from warplens.api.explanation import Explanation
from warplens.checks import static
from warplens.checks.finding import Finding
from warplens.errors import KernelFault
from warplens.machine.launch import Launch, Program, Request, block_dimensions, whole_number
from warplens.machine.memory import ModuleMemory
from warplens.machine.run import Run
from warplens.program import module as program
from warplens.readers.names import split_signature
from warplens.tracing.counting import Counter
from warplens.tracing.stats import Stats, collect
from warplens.views.sources import Sources

Shape = int | Sequence[int]


class LaunchOptions(TypedDict, total=False):
    """The further keywords of every launch. docs/api.md describes them."""

    max_instructions: int | None
    stack_size: int | None
    constants: Mapping[int, Any]
    registers: Mapping[str, Any] | None
    progress: Callable[[int, int, int], None] | None
    output: Callable[[str], object] | None


class Kernel:
    """A GPU function. Call it to run it."""

    def __init__(
        self, kernel: program.Kernel, sources: Mapping[str, str], memory_of: Callable[[program.Data], ModuleMemory]
    ) -> None:
        self._kernel, self._sources, self._memory_of = kernel, Sources(sources), memory_of

    @functools.cached_property
    def name(self) -> str:
        """The name as the source has it, with namespaces and template arguments."""
        return split_signature(self._kernel.signature)[0]

    @property
    def symbol(self) -> str:
        """The mangled name."""
        return self._kernel.name

    @property
    def signature(self) -> str:
        return self._kernel.signature

    @property
    def arch(self) -> str:
        return str(self._kernel.arch)

    @property
    def registers(self) -> int | None:
        """The registers that each thread is given, if the input says."""
        return self._kernel.registers

    @property
    def shared_bytes(self) -> int | None:
        """The static shared memory of a block, if the input says."""
        return self._kernel.static_shared

    @property
    def stack_bytes(self) -> int | None:
        """The local memory of a thread, if the input says."""
        return self._kernel.stack

    def __repr__(self) -> str:
        return f"<warplens.Kernel {self.signature} for {self.arch}>"

    def __call__(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        **options: Unpack[LaunchOptions],
    ) -> dict[str, NDArray[Any]] | None:
        """Run the kernel. Arrays are device buffers and are updated in place; scalars are passed by value.

        With `registers=`, it runs a fragment from those values, and returns the registers that it ends with.
        """
        run = Run(self._launch(Request(grid, block, args, shared_mem, cooperative, threads, **options)))
        run.finish()
        return None if options.get("registers") is None else run.final_registers()

    def stats(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        **options: Unpack[LaunchOptions],
    ) -> Stats:
        """Run the kernel, and count its instructions, lanes, divergent branches and memory traffic."""
        launch, counter = (
            self._launch(Request(grid, block, args, shared_mem, cooperative, threads, **options)),
            Counter(),
        )
        Run(launch, counter).finish()
        return collect(launch.executable, counter)

    def explain(self, block: Shape | None = None, shared_mem: int = 0) -> Explanation:
        """Control words, dependencies, live ranges and more, without running. Occupancy is for the given block."""
        threads = None if block is None else math.prod(block_dimensions(block))
        analysis = Analysis(
            self._kernel, self.name, self._facts, threads, whole_number("shared_mem", shared_mem, 0, 1 << 31)
        )
        return Explanation(analysis, self._sources, lambda: "")

    def check(
        self,
        grid: Shape | None = None,
        block: Shape | None = None,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        **options: Unpack[LaunchOptions],
    ) -> list[Finding]:
        """What is wrong with the code. With a launch it runs the kernel too, and a fault comes back as a finding."""
        findings = static.check(self._kernel, self.name, self._facts)
        if grid is None and block is None:
            return findings
        try:
            Run(self._launch(Request(grid, block, args, shared_mem, cooperative, threads, **options))).finish()
        except KernelFault as fault:
            index = self._facts.code.index_at.get(fault.address, 0)
            instruction = self._facts.code.instructions[index]
            message = str(fault).removeprefix(f"{fault.kind}: ")
            findings.append(Finding(fault.kind, self.name, instruction.address, message, source=instruction.source))
        return findings

    @functools.cached_property
    def _facts(self) -> Facts:
        return Facts(self._kernel.code)

    def _launch(self, request: Request) -> Launch:
        return Launch(self._program, request)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self._kernel, self._memory_of(self._kernel.data) if self._kernel.data else None)
