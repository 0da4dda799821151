"""Run a kernel's plain launches, and keep what the next launch of the same shape can use again."""

from collections.abc import Hashable

from warplens.cores import usable_cores
from warplens.launch.launch import Launch
from warplens.launch.program import Program
from warplens.launch.recent import RecentKernels
from warplens.launch.request import Request
from warplens.launch.run import Run

_MOST_SHAPES = 8
_recent = RecentKernels(most=64)
"""The kernels that keep runs. These are limited, since each run holds a constant bank."""


class Relauncher:
    """Keeps a kernel's finished runs by their shapes. A kept run has no workers, and none of its arguments."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._runs: dict[Hashable, Run] = {}
        self._is_recent = False

    def run(self, request: Request) -> None:
        """Run a launch to its end. No other launch can take its run meanwhile, and one that fails is not kept."""
        shape = _shape(request)
        if run := self._runs.pop(shape, None):
            run.restart(request)
        else:
            run = Run(Launch(self._program, request))
        run.finish()
        if shape:
            self._keep(shape, run)

    def _keep(self, shape: Hashable, run: Run) -> None:
        run.release()
        if len(self._runs) >= _MOST_SHAPES:
            self._runs.clear()
        self._runs[shape] = run
        if not self._is_recent:
            self._is_recent = True
            _recent.add(self, 1)

    def evict(self) -> None:
        self._runs.clear()
        self._is_recent = False


def _shape(request: Request) -> Hashable:
    """Return all that a request says apart from its arguments, or None unless that consists of plain integers.

    A value of another type, such as 1.0, may equal a valid one and yet be refused.
    """
    if request.constants or request.registers is not None or request.late_buffers or request.coverage:
        return None
    threads = usable_cores() if request.threads is None else request.threads
    sizes = request.grid, request.block, request.cluster, request.shared_mem, request.stack_size
    shape = *sizes, threads, request.cooperative, request.max_instructions, request.schedule
    for value in shape:
        for number in value if type(value) is tuple else (value,):
            if number is not None and type(number) is not int and type(number) is not bool:
                return None
    return shape
