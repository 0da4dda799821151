"""Run a launch, and replay it on a GPU's model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.occupancy import occupancy
from warplens.errors import InputError, UnsupportedError
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import zeros
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.native.linking import callable_of
from warplens.native.records import Record, array_at, layout, size_of
from warplens.timing import caches, issue, steps
from warplens.timing.gpu import Gpu
from warplens.timing.recording import TrafficRecorder
from warplens.timing.state import (
    CYCLE,
    RESOURCES,
    SCHEDULERS,
    STALLS,
    WAYS,
    Cache,
    CacheLine,
    Gpc,
    IssueEvent,
    Model,
    Parameters,
    Resource,
    Sm,
)
from warplens.tracing.counting import SECTOR_BYTES

# No block that starts after the trace has `ENOUGH_WORDS` is kept in it.
ENOUGH_WORDS = 32 << 20
MOST_WORDS = 64 << 20
MOST_WARPS = 1 << 20
MOST_EVENTS = 20_000
_LINE_BYTES = 128
_PAGES = 4096
_LINES_IN_FLIGHT = 8192
_OF_THE_WHOLE_GPU = ("dram_interval", "l2_read_interval", "l2_write_interval", "l2_write_request", "l2_fill_interval")
_R = TypeVar("_R", bound=Record)


def record(launch: Launch, gpu: Gpu, *others: Observer) -> TrafficRecorder:
    """Run the launch, under some other observers too."""
    kernel = launch.kernel
    if any(instruction.control is None for instruction in kernel.code.instructions):
        raise InputError(f"timing needs every control word, and {kernel.title} lacks some; give a cubin or a source")
    table = steps.table(launch.executable, gpu.parameters)
    recorder = TrafficRecorder(launch, table, ENOUGH_WORDS, MOST_WORDS, MOST_WARPS)
    Run(launch, recorder, *others).finish()
    if launch.has_children:
        raise UnsupportedError(f"{kernel.title} launches kernels, and the time of those is not modelled")
    log = recorder.log
    while log.blocks and not all(log.heads[(log.blocks - 1) * log.warps + warp] for warp in range(log.warps)):
        log.blocks -= 1
    if not log.blocks:
        raise InputError(f"one block of this launch has more than {MOST_WORDS:,} warp instructions and memory requests")
    return recorder


class Variation(NamedTuple):
    """What a replay supposes: that some instructions waste nothing, that an SM holds more blocks, or that the first
    `blocks` stand for all."""

    ideal: Sequence[int] = ()
    resident: int | None = None
    blocks: int | None = None


_AS_IT_IS = Variation()


class Simulation:
    """If only the first blocks were recorded, it gives them their share of the SMs, and scales the result."""

    def __init__(
        self,
        launch: Launch,
        recorder: TrafficRecorder,
        gpu: Gpu,
        is_warm: bool = False,
        variation: Variation = _AS_IT_IS,
        costs: NDArray[Any] | None = None,
    ) -> None:
        self._memory: list[NDArray[Any]] = []
        self.launch = launch
        self.recorder = recorder
        self.gpu = gpu
        self.is_warm = is_warm
        self.blocks = variation.blocks or recorder.log.blocks
        values = gpu.parameters
        kernel = launch.kernel
        shared = (kernel.static_shared or 0) + launch.request.shared_mem
        self.occupancy = occupancy(gpu.arch, kernel.registers or 0, shared, launch.threads, kernel.barriers)
        self.resident = variation.resident or self.occupancy.blocks
        if not self.resident:
            raise InputError(f"a block of this launch does not fit an SM of the {gpu.title}")
        self.all_sms = min(int(values["multiprocessors"]), launch.blocks)
        share = self.blocks / min(launch.blocks, self.all_sms * self.resident)
        self.sms = math.ceil(self.all_sms * min(share, 1))
        self.costs = steps.table(launch.executable, values) if costs is None else costs.copy()
        self.costs["is_ideal"][list(variation.ideal)] = True
        self._shared_bytes = self.occupancy.blocks * (shared + gpu.arch.reserved_shared)
        self._l2 = self._cache(values["l2_bytes"] / _LINE_BYTES)
        self._pages = self._cache(_PAGES)
        self._replay()
        if is_warm:
            for cache in (self._l2, self._pages):
                callable_of(caches.settle)(cache.address)
            self._replay()
        model = self._model
        replayed = int(self.stalls[:, 0].sum()) // CYCLE
        self.growth = int(recorder.issues.sum()) / replayed
        """How many times more instructions the launch has than the replay."""
        self._scale = self.growth * self.sms / self.all_sms / CYCLE
        self.cycles = values["launch"] + model.end * self._scale

    def varied(self, variation: Variation) -> "Simulation":
        return Simulation(self.launch, self.recorder, self.gpu, self.is_warm, variation, self.costs)

    def _replay(self) -> None:
        """Only L2 and the translations of pages are kept from an earlier replay."""
        self.stalls = np.zeros((len(self.costs), STALLS), np.int64)
        self._events = np.zeros(MOST_EVENTS, [(name, np.int64) for name in layout(IssueEvent)])
        model = self._model = self._new(Model)
        model.steps = array_at(self.costs)
        model.stalls = array_at(self.stalls)
        model.events = array_at(self._events)
        model.trace = self.recorder.log.words
        model.heads = self.recorder.log.heads
        model.event_room = MOST_EVENTS
        model.blocks = self.blocks
        model.warps = self.launch.warps
        model.resident = self.resident
        model.sm_count = self.sms
        model.code_lines = len(self.costs) // 8 + 1
        model.l2 = self._l2
        model.pages = self._pages
        self._equip()
        callable_of(issue.start)(model.address)
        while callable_of(issue.advance)(model.address, 256):
            pass
        assert not any(model.sms[number].alive for number in range(self.sms)), "a warp waits for ever in the replay"

    def _new(self, kind: type[_R], count: int = 1) -> _R:
        self._memory.append(zeros(size_of(kind) * count))
        return kind.at(array_at(self._memory[-1]))

    def _cache(self, lines: float) -> Cache:
        cache = self._new(Cache)
        cache.sets = max(int(lines) // WAYS, 1)
        cache.lines = self._new(CacheLine, cache.sets * WAYS)  # type: ignore[assignment]
        return cache

    def _equip(self) -> None:
        model = self._model
        values = self.gpu.parameters
        share = self.sms / self.all_sms
        model.parameters = self._new(Parameters)
        for name in layout(Parameters):
            is_common = name in _OF_THE_WHOLE_GPU
            setattr(model.parameters, name, max(round(CYCLE * values[name] / (share if is_common else 1)), 1))
        model.l2_dirty_room = int(values["l2_dirty_bytes"]) // SECTOR_BYTES
        model.sms = self._new(Sm, self.sms)  # type: ignore[assignment]
        for number in range(self.sms):
            sm = model.sms[number]
            if number % values["gpc_multiprocessors"]:
                sm.gpc = model.sms[number - 1].gpc
            else:
                sm.gpc = self._new(Gpc)
                sm.gpc.asked = self._cache(_LINES_IN_FLIGHT)
            sm.l1 = self._cache((values["l1_bytes"] - self._shared_bytes) / _LINE_BYTES)
            sm.constants = self._cache(values["constant_bytes"] / 64)
            self._memory.append(np.zeros(model.code_lines, np.int64))
            sm.code = array_at(self._memory[-1])

    @property
    def events(self) -> NDArray[Any]:
        return self._events[: self._model.event_count]

    @property
    def dram_sectors(self) -> int:
        return round(self._model.dram_sectors * self.growth)

    @property
    def busy(self) -> dict[Resource, float]:
        """The cycles for which each resource works: on the busiest SM, and on average over its schedulers."""
        model = self._model
        owners = [model.busy, *(model.sms[number].busy for number in range(self.sms))]
        most = np.array([[busy[i] for i in range(RESOURCES)] for busy in owners]).max(axis=0) * self._scale
        most[Resource.gpc_port] = max(model.sms[number].gpc.busy for number in range(self.sms)) * self._scale
        return {r: float(most[r]) / (SCHEDULERS if r < Resource.load_store else 1) for r in Resource}
