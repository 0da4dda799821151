"""Replay a recorded launch on the model of a GPU."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.occupancy import carved_out
from warplens.launch.launch import Launch
from warplens.native.linking import callable_of
from warplens.native.records import array_at, layout, size_of
from warplens.program.arch import WARP_SIZE
from warplens.timing import footprint, issue, lines, sampling
from warplens.timing.arena import Arena
from warplens.timing.gpu import SHARED_INTERVALS, Gpu
from warplens.timing.sampling import LaunchTrace
from warplens.timing.state import (
    CYCLE,
    FLAGS,
    MBARRIERS,
    NO_SCOREBOARD,
    RESOURCES,
    SCHEDULERS,
    STALLS,
    GpuResource,
    IssueEvent,
    Model,
    Parameters,
    Queue,
    Sm,
    UpdateCounter,
)
from warplens.timing.trace import RequestKind
from warplens.tracing.counting import SECTOR_BYTES

MOST_EVENTS = 20_000
_LINE_BYTES = 128
_INSTRUCTION_BYTES = 16
_PAGES = 4096
_LINES_IN_FLIGHT = 8192
_MOST_WRITTEN_LINES = 1 << 20


class Variation(NamedTuple):
    """A hypothesis to replay a launch under, for advice.

    The `ideal` instructions waste no memory traffic, the `converged` branches leave no lane idle, an SM holds
    `resident` blocks, the first `blocks` stand for all, or the `unwaited` instructions wait for no product.
    """

    ideal: Sequence[int] = ()
    converged: Sequence[int] = ()
    resident: int | None = None
    blocks: int | None = None
    unwaited: Sequence[int] = ()


_UNCHANGED = Variation()


class Simulation:
    """Replays a launch when it is constructed, and leaves the prediction in `cycles`.

    If only the first blocks were recorded, it gives them their share of the SMs and scales the result.
    """

    def __init__(
        self,
        launch: Launch,
        recording: LaunchTrace,
        gpu: Gpu,
        is_warm: bool = False,
        variation: Variation = _UNCHANGED,
    ) -> None:
        self._arena = Arena()
        self.launch = launch
        self.recording = recording
        self.recorder = recording.recorder
        self.gpu = gpu
        self.is_warm = False
        values = gpu.parameters
        self.occupancy = sampling.fit(launch, gpu)
        self.resident = variation.resident or self.occupancy.blocks
        self.all_sms = min(int(values["multiprocessors"]), launch.blocks)
        self.sms, self.blocks = self._part(variation.blocks or recording.blocks)
        self.growth = int(self.recorder.issues.sum()) / int(self.recorder.block_issues[: self.blocks].sum())
        """The ratio of the launch's instructions to those that are replayed."""
        self.costs = self._costs(variation)
        multiplies = self.recorder.issues @ self.costs["multiplies_matrices"]
        self.megahertz = values["tensor_megahertz" if multiplies else "megahertz"]
        """The clock of the SMs while they run the launch. It drops in a GPC whose tensor cores work."""
        self._l2 = self._arena.cache(values["l2_bytes"] * values["l2_kept_share"] / _LINE_BYTES)
        self._pages = self._arena.cache(_PAGES)
        log = self.recorder.log
        self._written = self._arena.cache(min(2 * log.used, _MOST_WRITTEN_LINES))
        callable_of(footprint.collect)(log.address, self._written.address, RequestKind.STORE, 1)
        self._scale = self.growth * self.sms / self.all_sms / CYCLE
        # Some SMs get one block more than others, and the launch waits for them.
        if self.blocks < launch.blocks and not variation.blocks:
            self._scale *= math.ceil(launch.blocks / self.all_sms) / (launch.blocks / self.all_sms)
        self._replay()
        if is_warm:
            self.repeat()

    def repeat(self) -> bool:
        """Replay the launch with L2 as the last replay left it, if that keeps its reads. Return whether it does."""
        if not self._model.read_sectors or self.dram_sectors * SECTOR_BYTES >= self.gpu.parameters["l2_bytes"]:
            return False
        self.is_warm = True
        for cache in (self._l2, self._pages):
            callable_of(lines.keep_warm)(cache.address)
        self._replay()
        return True

    @property
    def cycles(self) -> float:
        """The predicted cycles of the whole launch, in the GPC that counts the most: an idle one, if there is any."""
        values = self.gpu.parameters
        gpcs = values["multiprocessors"] // values["gpc_multiprocessors"]
        has_idle_gpc = self.launch.blocks // self.launch.record.cluster_blocks < gpcs
        return values["launch"] + self._running_cycles * (values["megahertz"] / self.megahertz if has_idle_gpc else 1)

    @property
    def _running_cycles(self) -> float:
        """The cycles for which the whole launch runs on the SMs."""
        return self._model.end / CYCLE + self._steady_time() * (self._scale - 1 / CYCLE)

    @property
    def microseconds(self) -> float:
        """The predicted time."""
        values = self.gpu.parameters
        return values["launch"] / values["megahertz"] + self._running_cycles / self.megahertz

    def _steady_time(self) -> float:
        """Return the ticks that the same number of blocks again would add.

        Filling and draining the SMs happens only once, so this is estimated from the later half of the replay.
        """
        model = self._model
        if self.blocks < 2 * self.sms * self.resident:
            return model.end
        busiest = max(self.busy.values()) / self._scale
        return min(max(2 * (model.end - model.halfway), busiest), model.end)

    def varied(self, variation: Variation) -> "Simulation":
        """Replay the same recording under a hypothesis."""
        return Simulation(self.launch, self.recording, self.gpu, self.is_warm, variation)

    def _part(self, recorded: int) -> tuple[int, int]:
        """Return the numbers of SMs and of blocks to replay.

        Each SM must be as full as in the launch, with whole clusters.
        """
        if recorded == self.launch.blocks:
            return self.all_sms, recorded
        each = min(self.resident, math.ceil(self.launch.blocks / self.all_sms))
        size = self.launch.record.cluster_blocks
        sms = min(max(recorded // each // size * size, size), self.recording.sms or self.all_sms)
        return sms, recorded if sms == self.all_sms else recorded // (sms * each) * sms * each or recorded

    def _costs(self, variation: Variation) -> NDArray[Any]:
        """Return a copy of the instructions' costs, with a variation applied."""
        costs = self.recorder.costs.copy()
        costs["is_ideal"][list(variation.ideal)] = True
        costs["counted_scoreboard"][list(variation.unwaited)] = NO_SCOREBOARD
        for pc in variation.converged:
            traffic = self.recorder.traffic[pc]
            costs["skipped_share"][pc] = CYCLE * traffic["idle_lanes"] // (WARP_SIZE * traffic["divergent_issues"])
        return costs

    def _replay(self) -> None:
        """Build a fresh model and run it to the end.

        Only L2 and the page translations carry over from an earlier replay.
        """
        self.stalls = np.zeros((len(self.costs), STALLS), np.int64)
        self._events = np.zeros(MOST_EVENTS, [(name, np.int64) for name in layout(IssueEvent)])
        model = self._model = self._arena.new(Model)
        model.costs = array_at(self.costs)
        model.stalls = array_at(self.stalls)
        model.events = array_at(self._events)
        model.trace = self.recorder.log.words
        model.heads = self.recorder.log.heads
        model.event_capacity = MOST_EVENTS
        model.blocks = self.blocks
        model.cluster_blocks = self.launch.record.cluster_blocks
        model.warps = self.launch.warps
        model.resident = self.resident
        model.sm_count = self.sms
        model.code_lines = len(self.costs) // 8 + 1
        model.l2 = self._l2
        model.pages = self._pages
        model.written = self._written
        model.rows = self._arena.cache(_LINES_IN_FLIGHT)
        model.places = self._arena.array(8, self.recording.blocks)
        model.mbarriers = self._arena.array(size_of(UpdateCounter), self.recording.blocks * MBARRIERS)
        model.flags = self._arena.array(size_of(UpdateCounter), FLAGS)
        model.sources = self.recorder.log.sources
        model.l2_inbound, model.l2_tags, model.l2_outbound = (self._arena.new(Queue) for _ in range(3))
        self._set_parameters()
        self._build_sms()
        callable_of(issue.start)(model.address)
        while callable_of(issue.advance)(model.address, 256):
            pass
        assert not any(model.sms[number].alive for number in range(self.sms)), "a warp waits for ever in the replay"

    def _set_parameters(self) -> None:
        """Convert the GPU's parameters to ticks, scaled to the share of the GPU that is replayed."""
        values = self.gpu.at(self.megahertz).parameters
        for name in SHARED_INTERVALS:
            values[name] *= self.all_sms / self.sms
        values["dram_share"] = self.recording.dram_share
        values["dram_read_interval"] = values["dram_interval"] * values["dram_share"]
        values["cached_code_lines"] = values["code_cache_bytes"] / _LINE_BYTES
        values["preloaded_code_lines"] = (
            len(self.costs) if self.is_warm else values["preloaded_code_bytes"] / _LINE_BYTES
        )
        if _INSTRUCTION_BYTES * np.count_nonzero(self.recorder.issues) > values["gpc_code_cache_bytes"]:
            values["fetch_interval"] = values["far_fetch_interval"]
        values["gpc_read_interval"] *= max(min(values["gpc_multiprocessors"], self.all_sms) / self.sms, 1)
        if self.launch.record.cluster_blocks > 1:  # Launching a cluster costs as much as launching one more block.
            values["block_interval"] *= 1 + 1 / self.launch.record.cluster_blocks
        parameters = self._model.parameters = self._arena.new(Parameters)
        for name in layout(Parameters):
            setattr(parameters, name, max(round(CYCLE * values[name]), 1))
        self._model.l2_room = int(values["l2_bytes"] * values["l2_filled_share"] / self.growth) // SECTOR_BYTES

    def _build_sms(self) -> None:
        """Allocate the SMs, with their caches and the links that neighbours share."""
        model = self._model
        arena = self._arena
        values = self.gpu.parameters
        shared = (self.launch.kernel.static_shared or 0) + self.launch.request.shared_mem
        needed = self.occupancy.blocks * (shared + self.gpu.arch.reserved_shared)
        l1_bytes = values["l1_bytes"] - carved_out(self.gpu.arch, 0, needed)
        model.sms = arena.array(size_of(Sm), self.sms)
        for number in range(self.sms):
            sm = model.sms[number]
            sm.gpc = model.sms[number - 1].gpc if number % values["gpc_multiprocessors"] else arena.new(Queue)
            sm.in_flight = (
                model.sms[number - 1].in_flight if number % values["gpc_blocks"] else arena.cache(_LINES_IN_FLIGHT)
            )
            sm.l1 = arena.cache(l1_bytes / _LINE_BYTES)
            sm.constants = arena.cache(values["constant_bytes"] / 64)
            sm.code = arena.array(8, model.code_lines)
            sm.fetch_numbers = arena.array(8, model.code_lines)

    @property
    def events(self) -> NDArray[Any]:
        """The first SM's earliest issues, as `IssueEvent`s."""
        return self._events[: self._model.event_count]

    @property
    def dram_sectors(self) -> int:
        """The sectors that the whole launch reads from and writes to DRAM."""
        model = self._model
        return round((model.read_sectors * self.recording.dram_share + model.written_sectors) * self.growth)

    @property
    def busy(self) -> dict[GpuResource, float]:
        """The cycles for which each resource is busy, on the busiest SM and averaged over that SM's schedulers."""
        model = self._model
        owners = [model.busy, *(model.sms[number].busy for number in range(self.sms))]
        most = np.array([[busy[i] for i in range(RESOURCES)] for busy in owners]).max(axis=0) * self._scale
        most[GpuResource.gpc_port] = max(model.sms[number].gpc.busy for number in range(self.sms)) * self._scale
        most[GpuResource.l2] = max(model.l2_inbound.busy, model.l2_tags.busy, model.l2_outbound.busy) * self._scale
        return {r: float(most[r]) / (SCHEDULERS if r < GpuResource.load_store else 1) for r in GpuResource}
