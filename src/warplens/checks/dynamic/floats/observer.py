"""The observer that runs beside the checker, and finds the births of the special floats that a launch stores."""

from collections.abc import Callable

import numpy as np

from warplens.checks.dynamic.floats import memory, reductions, tensor_memory
from warplens.checks.dynamic.floats.findings import findings_in
from warplens.checks.dynamic.floats.instrument import FloatInstrument
from warplens.checks.dynamic.floats.state import MOST_TAGS, MOST_THREADS, Birth, FloatState
from warplens.checks.finding import Finding
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import reserved
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.records import array_at, size_of
from warplens.runtime.events import Events
from warplens.runtime.state import Warp

_STATE_BYTES = size_of(FloatState) + -size_of(FloatState) % 64
_BIRTHS_BYTES = (MOST_TAGS + 1) * MOST_THREADS * size_of(Birth)


class FloatChecker(Observer):
    """Watches the floats of one run. Each worker has a state of its own, of which only the pages in use take memory."""

    def __init__(self, launch: Launch, instrument: FloatInstrument) -> None:
        self._launch = launch
        self.selection = Selection(launch)
        self.instrument = self._instrument = instrument
        self.events = Events(
            on_unit_access=reductions.on_unit_access,
            before_unit_store=reductions.before_unit_store,
            on_tensor_tile=tensor_memory.on_tile if instrument.tensor_bytes else None,
            on_block_start=memory.start_block,
        )
        self._memories: list[np.ndarray] = []

    def attach(self, worker: int) -> int:
        self._memories.append(np.frombuffer(reserved(_STATE_BYTES + _BIRTHS_BYTES, "to follow NaNs"), np.uint8))
        state = FloatState.at(array_at(self._memories[-1]))
        state.births = array_at(self._memories[-1][_STATE_BYTES:])
        state.tensor_bytes = self._instrument.tensor_bytes
        return state.address

    @property
    def states(self) -> list[FloatState]:
        return [FloatState.at(array_at(each)) for each in self._memories]

    @property
    def has_findings(self) -> bool:
        return any(state.escaped for state in self.states)

    def fresh(self) -> "FloatChecker":
        """Return a checker for another run of the same launch."""
        return FloatChecker(self._launch, self._instrument)

    def step_counter(self, selection: Selection) -> Observer:
        """Return an observer for a run that records the steps of `selection`, so that a birth knows its own step."""
        return _StepCounter(self, selection)

    def findings(self, name: str, place: Callable[[int], str]) -> list[Finding]:
        """Return the findings so far of a run on one thread. `place` describes an address."""
        return findings_in(self.states[0], name, self._launch, place)


@native
def count_step(state: FloatState, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    state.steps += 1


class _StepCounter(Observer):
    events = Events(on_step=count_step)

    def __init__(self, checker: FloatChecker, selection: Selection) -> None:
        self._checker = checker
        self.selection = selection

    def attach(self, worker: int) -> int:
        return self._checker.states[worker].address
