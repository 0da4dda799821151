"""A launch that is prepared once and run many times, with new parameters in the same resident memory."""

from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.native.linking import callable_of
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
        self._fixed = launch.window_table[: Window.FIRST_BUFFER].tobytes()
        self._fixed_windows = launch.window_table[: Window.FIRST_BUFFER].data.cast("B")
        self._worker = self._run.first_worker.record.address
        self._parameters = launch.banks[0][launch.kernel.parameter_base :].data
        self.size = self._measure()
        """The bytes of memory that the launch's worker holds."""

    def _measure(self) -> int:
        worker = self._run.first_worker
        return worker.layout.slot_bytes * len(worker.slots)

    def start(self, parameters: bytes) -> bool:
        """Run for one poll interval, and return whether the launch has finished. A small one needs no more Python."""
        self._fixed_windows[:] = self._fixed
        self._parameters[: len(parameters)] = parameters
        self._stop = self._enter(self._worker)
        return self._stop == _FINISHED

    def finish(self) -> None:
        self._run.resume(Stop(self._stop))
        self.size = self._measure()
