"""A launch that is made ready once and run many times, with new parameters in the same resident memory."""

import ctypes

from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.native.linking import callable_of
from warplens.program.addresses import Window
from warplens.runtime import scheduler
from warplens.runtime.state import Stop


class Repeater:
    """After a fault it can't be used again."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._run = Run(launch)
        self._enter = callable_of(scheduler.run_from_start)
        self._stop: int = Stop.NONE
        self._fixed = launch.window_table[: Window.FIRST_BUFFER].tobytes()
        self._table = launch.window_table.ctypes.data
        self._worker = self._run.first_worker.record.address
        self._parameters = launch.banks[0].ctypes.data + launch.kernel.parameter_base

    @property
    def size(self) -> int:
        return sum(worker.slot_bytes * len(worker.slots) for worker in self._run.workers)

    def start(self, parameters: bytes) -> bool:
        """Run for one slice of time, and say whether that was all. Python has no part in a launch so small."""
        ctypes.memmove(self._table, self._fixed, len(self._fixed))
        ctypes.memmove(self._parameters, parameters, len(parameters))
        self._stop = self._enter(self._worker)
        return self._stop == Stop.FINISHED

    def finish(self) -> None:
        self._run.resume(Stop(self._stop))
