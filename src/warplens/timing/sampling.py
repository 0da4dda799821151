"""Run and record a launch for the timing model: all of it, or only its first blocks if those represent the rest."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.occupancy import Occupancy, occupancy
from warplens.errors import InputError, KernelFault, UnsupportedError
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.launch.snapshot import Snapshot
from warplens.native.linking import callable_of
from warplens.timing import footprint, spins
from warplens.timing.arena import Arena
from warplens.timing.costs import cost_table
from warplens.timing.gpu import Gpu
from warplens.timing.recording import TrafficRecorder
from warplens.timing.state import CYCLE, GpuResource
from warplens.timing.trace import RequestKind

# A block that starts after the trace has `ENOUGH_WORDS` is not kept in it.
ENOUGH_WORDS = 32 << 20
MOST_WORDS = 64 << 20
MOST_WARPS = 1 << 20
ENOUGH_WORK = 4 << 20
"""The approximate work in a sample, counting an instruction as one and a matrix product by its cycles."""
_WORTH_SAMPLING = 8
"""A launch is sampled only if it has this many times the work of a sample."""
_WAVES = 3
_PROBED_AT = (0.43, 0.11, 0.89)
"""The positions in the grid, as fractions, of the blocks that are compared before sampling."""
_ALIKE = 1.15
"""The greatest ratio between those blocks' work at which they still count as alike."""
_PREFIX_BLOCKS = 2
"""Running the start of every block of a wave may cost about as much as this many whole blocks."""
_SHORTEST_PREFIX = 256
_PREFIX_LINES = 1 << 19


class LaunchTrace(NamedTuple):
    """A recorded launch.

    `run_blocks` blocks ran, the trace holds the first `blocks`, and a sample is meant for `sms` SMs.

    The counts of issues and lanes are scaled to the whole launch. Blocks that run together share what they read, so a
    block in a whole wave takes from DRAM only `dram_share` of what a block of the sample does.
    """

    recorder: TrafficRecorder
    blocks: int
    run_blocks: int
    sms: int | None = None
    dram_share: float = 1


class _Plan(NamedTuple):
    """The number of blocks in a sample, the SMs to replay them on, and their `LaunchTrace.dram_share`."""

    blocks: int
    sms: int
    dram_share: float


def fit(launch: Launch, gpu: Gpu) -> Occupancy:
    """Return the launch's occupancy on a GPU, and refuse a block that does not fit an SM."""
    kernel = launch.kernel
    shared = (kernel.static_shared or 0) + launch.request.shared_mem
    found = occupancy(gpu.arch, kernel.registers or 0, shared, launch.threads, kernel.barriers)
    if not found.blocks:
        raise InputError(f"a block of this launch does not fit an SM of the {gpu.title}")
    return found


def _recorder(launch: Launch, costs: NDArray[Any], most_warps: int = MOST_WARPS) -> TrafficRecorder:
    return TrafficRecorder(launch, costs, ENOUGH_WORDS, MOST_WORDS, most_warps)


def _probe(launch: Launch, costs: NDArray[Any], place: float) -> tuple[float, float]:
    """Run the cluster at the fraction `place` of the grid, and return the work and the instructions of one block."""
    size = launch.record.cluster_blocks
    first = int(launch.blocks // size * place) * size
    recorder = _recorder(launch, costs, most_warps=0)
    Run(launch, recorder).run_blocks(range(first, first + size))
    weights = 1 + (costs["pipe"] == GpuResource.tensor) * costs["interval"] / CYCLE
    return float(recorder.issues @ weights) / size, float(recorder.issues.sum()) / size


def _dram_share(launch: Launch, costs: NDArray[Any], sample: int, wave: int, instructions: float) -> float:
    """Measure how much less a block reads from DRAM in a whole wave than in the sample.

    It runs the start of every block of the first wave, and counts the sectors that each is the first to read.
    """
    recorder = _recorder(launch, costs)
    arena = Arena()
    lines = arena.cache(_PREFIX_LINES)
    size = launch.record.cluster_blocks
    prefix = size * max(math.ceil(instructions * _PREFIX_BLOCKS / wave), _SHORTEST_PREFIX * launch.warps)
    fresh = []
    for first in range(0, wave - size + 1, size):
        start = recorder.log.used = recorder.log.first_request
        Run(launch, recorder).run_blocks(range(first, first + size), prefix)
        fresh.append(callable_of(footprint.collect)(recorder.log.address, lines.address, RequestKind.LOAD, start))
    own = np.mean(fresh[: sample // size])
    return min(float(np.mean(fresh) / own), 1) if own else 1


def _sms_for(gpu: Gpu, places: int) -> int:
    """Choose the number of SMs for a sample that could fill `places` SMs once.

    A few waves on some of the SMs predict better than one wave on all of them.
    """
    every, group = (int(gpu.parameters[name]) for name in ("multiprocessors", "gpc_blocks"))
    if places >= _WAVES * every:
        return every
    if places >= group:
        return max(places // _WAVES // group, 1) * group
    # Two SMs show what neighbours share, but with very long blocks only one is affordable.
    return 2 if places else 1


def _plan(launch: Launch, gpu: Gpu, costs: NDArray[Any]) -> _Plan | None:
    """Probe the launch and plan a sample, or return None if all blocks must run.

    The probes change the launch's memory.
    """
    work, instructions = _probe(launch, costs, _PROBED_AT[0])
    resident = fit(launch, gpu).blocks
    wave = int(gpu.parameters["multiprocessors"]) * resident
    affordable = int(ENOUGH_WORK / max(work, 1))
    sms = max(_sms_for(gpu, affordable // resident), launch.record.cluster_blocks)
    unit = math.lcm(sms * resident, launch.record.cluster_blocks)
    sample = max(affordable // unit, 1) * unit
    if launch.blocks < max(_WORTH_SAMPLING * affordable, 2 * sample):
        return None
    works = [work, *(_probe(launch, costs, place)[0] for place in _PROBED_AT[1:])]
    if max(works) > _ALIKE * min(works):
        return None
    share = _dram_share(launch, costs, sample, min(wave, launch.blocks), instructions) if sample < wave else 1
    return _Plan(sample, sms, share)


def _may_sample(launch: Launch, gpu: Gpu) -> bool:
    """Whether sampling is safe: blocks must not depend on each other, and restoring memory must undo their effects."""
    is_tied = launch.request.cooperative or launch.seed or launch.executable.needs.has_calls
    return launch.blocks > gpu.parameters["multiprocessors"] and not is_tied and not spins.find(launch.executable)


def _sampled(launch: Launch, gpu: Gpu, costs: NDArray[Any], others: Sequence[Observer]) -> LaunchTrace | None:
    """Record a sample of the launch, or return None if it should run in full.

    A fault in a probe is left for the full run to report, since that takes the blocks in their order.
    """
    before = Snapshot(launch)
    try:
        plan = _plan(launch, gpu, costs)
    except KernelFault:
        return None
    finally:
        before.restore()
    if not plan:
        return None
    blocks = plan.blocks
    recorder = _recorder(launch, costs)
    Run(launch, recorder, *others).run_blocks(range(blocks))
    for column in ("issues", "executed_lanes"):
        recorder.traffic[column] = np.round(recorder.traffic[column] * (launch.blocks / blocks))
    return LaunchTrace(
        recorder, _whole_blocks(recorder, blocks, launch.record.cluster_blocks), blocks, plan.sms, plan.dram_share
    )


def _whole_blocks(recorder: TrafficRecorder, ran: int, cluster_blocks: int) -> int:
    """Return the number of leading blocks whose warps are all in the trace."""
    log = recorder.log
    blocks = min(recorder.most_blocks if log.is_concurrent else log.blocks, ran)
    while blocks and not all(log.heads[(blocks - 1) * log.warps + warp] for warp in range(log.warps)):
        blocks -= 1
    blocks -= blocks % cluster_blocks
    if not blocks:
        raise InputError(f"one block of this launch has more than {MOST_WORDS:,} warp instructions and memory requests")
    return blocks


def record(launch: Launch, gpu: Gpu, *others: Observer, sample: bool = False) -> LaunchTrace:
    """Run and record a launch, also under the `others` observers.

    After a sample, its buffers hold only part of the result, and the observers have seen only that part.
    """
    kernel = launch.kernel
    if any(instruction.control is None for instruction in kernel.code.instructions):
        raise InputError(f"timing needs every control word, and {kernel.title} lacks some; give a cubin or a source")
    costs = cost_table(launch.executable, gpu.parameters)
    if sample and _may_sample(launch, gpu) and (recording := _sampled(launch, gpu, costs, others)):
        return recording
    recorder = _recorder(launch, costs)
    run = Run(launch, recorder, *others)
    if costs["claims_work"].any():  # A block that ran alone would take all the tasks.
        recorder.log.is_concurrent = True
        run.first_worker.grow(min(int(gpu.parameters["multiprocessors"]) * fit(launch, gpu).blocks, launch.blocks))
    run.finish()
    if launch.has_children:
        raise UnsupportedError(f"{kernel.title} launches kernels, and the time of those is not modelled")
    return LaunchTrace(recorder, _whole_blocks(recorder, launch.blocks, launch.record.cluster_blocks), launch.blocks)
