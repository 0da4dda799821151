"""A launch that is prepared once and run many times, with new parameters in the same resident memory."""

import numpy as np

from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.native.linking import callable_of
from warplens.native.records import array_at
from warplens.program.addresses import Window
from warplens.runtime import scheduler
from warplens.runtime.state import Stop

_FINISHED = int(Stop.FINISHED)


class Repeater:
    """Runs a prepared launch again. It can't be used after a fault."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._run = Run(launch)
        self._enter = callable_of(scheduler.run_from_start)
        self._stop: int = Stop.NONE
        self._is_paused = False
        self._fixed = launch.window_table[: Window.FIRST_BUFFER].copy().data.cast("B")
        self._fixed_windows = launch.window_table[: Window.FIRST_BUFFER].data.cast("B")
        self._worker = self._run.first_worker.record.address
        self._parameters = launch.banks[0][launch.kernel.parameter_base :].data
        self.size = self._measure()
        """The bytes of memory that the launch's worker holds."""

    def _measure(self) -> int:
        worker = self._run.first_worker
        return worker.layout.slot_bytes * len(worker.slots)

    def addresses(self) -> tuple[int, int, int, int, int]:
        """Return what native code needs to do the work of `start`.

        That is the addresses of the worker, the parameters, the fixed windows and their values, and the windows' size.
        """
        parameters, windows, values = map(np.asarray, (self._parameters, self._fixed_windows, self._fixed))
        return self._worker, array_at(parameters), array_at(windows), array_at(values), len(values)

    def pause(self, stop: int) -> None:
        """Note that native code has done the work of the next `start`, and that the worker has returned `stop`."""
        self._stop = stop
        self._is_paused = True

    def start(self, parameters: bytes) -> bool:
        """Run for one poll interval, and return whether the launch has finished. A small one needs no more Python."""
        if self._is_paused:
            self._is_paused = False
            return False
        self._fixed_windows[:] = self._fixed
        self._parameters[: len(parameters)] = parameters
        self._stop = self._enter(self._worker)
        return self._stop == _FINISHED

    def finish(self) -> None:
        self._run.resume(Stop(self._stop))
        self.size = self._measure()
