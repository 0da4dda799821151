"""The cost of a kernel's launch: predicted on a private copy of its memory, and reused while its work is the same.

The launch itself always runs as it would without the clock, so nothing here can change a program's results. Two
launches count as the same work if they agree in the kernel, the configuration and the parameters that reach an address
or a branch, and if they run nearly the same number of instructions. If memory decides addresses, what they read must be
the same too.
"""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from warplens.dropin.clock import dependence
from warplens.dropin.clock.dependence import Dependence
from warplens.dropin.clock.footprints import FootprintRecorder
from warplens.dropin.clock.launch_memory import LaunchMemory, Patch, RelativeSpan
from warplens.dropin.clock.operations import Activity, Cost, Kind, Resource
from warplens.dropin.clock.parameters import ClockParameters, for_gpu
from warplens.dropin.clock.timers import Pace, PredictedTimers
from warplens.dropin.session import not_run
from warplens.errors import Error, KernelFault
from warplens.launch.executable import Executable
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.request import Dimensions
from warplens.program.module import KernelInfo
from warplens.program.names import split_signature
from warplens.timing import sampling
from warplens.timing.prediction import Timing, cold_and_warm

RunLaunch = Callable[[Sequence[Observer]], int]
"""Runs the program's launch, also under some observers, and returns its number of warp instructions."""

_TOLERANCE = 0.02
_KEPT_VARIANTS = 4
_KEPT_CONFIGURATIONS = 4096
_POLLING_BUDGET = 1 << 26
"""The instruction budget of a kernel that polls. It may wait for the host, which never writes to a private copy."""
_USUAL_CYCLES = 8
"""The cycles that a warp takes for an instruction, as far as its timers know before there is a prediction."""
_MOST_CORRECTIONS = 2
_OF_MEMORY = ("dram", "l2", "atomics")
_WAITS = "waits for the host or for another kernel"


@dataclass(eq=False)
class _Prediction:
    """A cost without its spans, and the facts by which another launch is known to do the same work."""

    cost: Cost
    reads: list[RelativeSpan]
    writes: list[RelativeSpan]
    pace: Pace
    digest: int | None = None
    instructions: int = 0


class _KernelHistory(NamedTuple):
    """What a kernel's work depends on, and its latest predictions for each configuration and signature."""

    dependence: Dependence
    reads_clock: bool
    polls: bool
    predictions: dict[Hashable, list[_Prediction]]


_histories = weakref.WeakKeyDictionary[Executable, _KernelHistory]()


def _history(executable: Executable) -> _KernelHistory:
    if executable not in _histories:
        polls = executable.needs.may_wait and bool(executable.polling_instructions)
        _histories[executable] = _KernelHistory(dependence.analyse(executable.flow), executable.reads_clock, polls, {})
    return _histories[executable]


def activity_of(kernel: KernelInfo, grid: Dimensions, block: Dimensions, dynamic_shared: int) -> Activity:
    resources = {"registers": kernel.registers or 0, "static_shared": kernel.static_shared or 0}
    details = {"symbol": kernel.name, "grid": grid, "block": block, "dynamic_shared": dynamic_shared}
    return Activity(Kind.KERNEL, split_signature(kernel.signature)[0], details | resources)


def _demands(timing: Timing, launch: Launch, parameters: ClockParameters, wave_blocks: int) -> dict[Resource, float]:
    """Convert the utilization of the busiest SM, over the whole launch, to shares of the GPU while blocks run."""
    busy = dict(timing.utilization)
    running = max(1 - busy.pop("launch", 0), 0.01)
    memory = max(busy.pop(name, 0) for name in _OF_MEMORY)
    arithmetic = max(busy.values(), default=0) * min(launch.blocks / parameters.multiprocessors, 1)
    shares = {Resource.MEMORY: memory / running, Resource.ARITHMETIC: arithmetic / running}
    return {
        resource: min(share, 1)
        for resource, share in (shares | {Resource.BLOCK_SLOTS: launch.blocks / wave_blocks}).items()
    }


class TimedLaunch:
    """One launch of a kernel, with what is known of that kernel. `start` gives the time at which its blocks start."""

    def __init__(self, launch: Launch, gpu: str, start: Callable[[], float]) -> None:
        self._launch = launch
        self._gpu = gpu
        self._parameters = parameters = for_gpu(gpu)
        self._history = _history(launch.executable)
        self._memory = LaunchMemory(launch, self._history.dependence.parameter_words)
        self._start = start() if self._history.reads_clock else None
        self._checksum = functools.cache(self._memory.digest)
        wave_blocks = parameters.multiprocessors * sampling.fit(launch, parameters.gpu).blocks
        self._usual_pace = Pace(wave_blocks, 0, _USUAL_CYCLES / parameters.gpu.parameters["megahertz"] / launch.warps)

    @property
    def may_wait(self) -> bool:
        """Whether the launch might need the host or another stream in order to end."""
        return self._history.polls

    def run(self, config: Hashable, run: RunLaunch) -> Cost:
        """Run the launch with `run`, and return its cost."""
        predictions = self._history.predictions
        if len(predictions) > _KEPT_CONFIGURATIONS:
            predictions.clear()
        known = predictions.setdefault((self._gpu, config, self._memory.signature()), [])
        alike = [each for each in known if each.digest == self._digest(each)]
        found = self._run_again(run, alike) if alike else self._run_first(run)
        is_new = found not in known
        known[:] = [found, *(each for each in known if each is not found)][:_KEPT_VARIANTS]
        reads, writes = map(self._memory.absolute, (found.reads, found.writes))
        return found.cost._replace(reads=reads, writes=writes, is_new_prediction=is_new)

    def _digest(self, prediction: _Prediction) -> int:
        """Return the checksum of what the launch will read, if it reads the same places as in a prediction."""
        if not self._history.dependence.memory_decides_addresses:
            return 0
        return self._checksum(tuple(self._memory.absolute(prediction.reads)))

    def _run_first(self, run: RunLaunch) -> _Prediction:
        """Predict and then run. A launch that can't end alone is predicted afterwards, without its waits."""
        if found := self._predict((), _POLLING_BUDGET if self.may_wait else None):
            found.digest = self._digest(found)
            found.instructions = run(self._timers(self._launch, found.pace))
            return found
        instructions = run(self._timers(self._launch, self._usual_pace))
        found = self._predict((), 2 * instructions + _POLLING_BUDGET) or self._mere_launch()
        found.cost = found.cost._replace(unmeasured=tuple(dict.fromkeys([*found.cost.unmeasured, _WAITS])))
        return found

    def _run_again(self, run: RunLaunch, alike: Sequence[_Prediction]) -> _Prediction:
        """Run the launch, and choose a prediction that fits. If none does, predict it on its memory as that was."""
        latest = alike[0]
        needs_memory = self._history.dependence.memory_decides_branches
        overwritten = self._memory.saved(self._memory.absolute(latest.writes)) if needs_memory else []
        instructions = run(self._timers(self._launch, latest.pace))
        for each in alike:
            if math.isclose(each.instructions, instructions, rel_tol=_TOLERANCE):
                return each
        found = self._predict(overwritten, 2 * instructions + _POLLING_BUDGET) or self._mere_launch()
        found.digest = latest.digest if found.reads == latest.reads else self._digest(found)
        found.instructions = instructions
        return found

    def _timers(self, launch: Launch, pace: Pace) -> list[Observer]:
        megahertz = self._parameters.gpu.parameters["megahertz"]
        return [] if self._start is None else [PredictedTimers(launch, self._start, pace, megahertz)]

    def _mere_launch(self, reason: str = _WAITS) -> _Prediction:
        """Return the cost of launching alone, for a kernel that has no prediction."""
        time = self._parameters.gaps["launch"]
        return _Prediction(Cost(time, time, limiter="launch", unmeasured=(reason,)), [], [], self._usual_pace)

    def _predict(self, patches: Sequence[Patch], budget: int | None) -> _Prediction | None:
        """Predict the launch, or return None if it faults or does not end on a private copy of all memory."""
        for is_whole in (False, True):
            try:
                return self._settled(functools.partial(self._memory.private_launch, is_whole, patches, budget))
            except KernelFault as fault:
                if fault.kind in ("deadlock", "budget"):
                    break
            except Error as error:
                not_run(f"a launch has no predicted time: {error}")
                return self._mere_launch("a launch that could not be predicted")
        return None

    def _settled(self, private_launch: Callable[[], Launch]) -> _Prediction:
        """Replay the launch. If it waits for time to pass, repeat that until its timers keep the predicted pace."""
        pace = self._usual_pace
        found = self._replay(private_launch(), pace)
        for _ in range(_MOST_CORRECTIONS if self._history.dependence.clock_decides_branches else 0):
            if math.isclose(found.pace.instruction, pace.instruction, rel_tol=_TOLERANCE):
                break
            pace = found.pace
            found = self._replay(private_launch(), pace)
        return found

    def _replay(self, private: Launch, pace: Pace) -> _Prediction:
        """Predict a launch that has memory of its own, with its timers at `pace`."""
        memory = self._memory
        footprint = FootprintRecorder(private)
        timers = self._timers(private, pace)
        cold, warm = cold_and_warm(private, self._gpu, footprint, *timers, sample=not timers)
        growth = cold.blocks / cold.run_blocks
        reads, writes = (memory.relative(memory.extended(spans, growth)) for spans in footprint.spans())
        # The model's fixed cost is that of a launch on an idle GPU, and one in a stream has the stream's instead.
        cold_time, warm_time = (each.microseconds * (1 - each.utilization["launch"]) for each in (cold, warm))
        warm_time = min(warm_time, cold_time)
        launch = self._parameters.gaps["launch"]
        demands = _demands(cold, private, self._parameters, pace.wave_blocks)
        cost = Cost(launch + cold_time, launch + warm_time, demands, limiter=cold.limiter, unmeasured=cold.unmeasured)
        wave = warm_time / math.ceil(private.blocks / pace.wave_blocks)
        block_instructions = sum(row.issued for row in cold.instructions) / private.blocks
        return _Prediction(cost, reads, writes, Pace(pace.wave_blocks, wave, wave / block_instructions))
