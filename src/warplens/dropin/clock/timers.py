"""Make the timers that a kernel reads, `%globaltimer` and `clock64()`, follow predicted time.

The host runs blocks one after another, and a GPU runs a wave of them at once. So each block starts at the time of its
wave, and its timer then advances by the same step with each of its warp instructions.
"""

from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, Meaning
from warplens.ir import ops, warp
from warplens.ir.effects import Semantics, rewritten
from warplens.ir.nodes import Substitution, build
from warplens.ir.types import U32
from warplens.ir.values import Value, high_word, low_word, pair
from warplens.launch.instruments import Instrument, ScratchBytes, call
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import zeros
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.records import Record, size_of
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.events import Events
from warplens.runtime.state import Block, ScratchOwner, Warp

_FRACTION_BITS = 10
_TICKS = 1000 << _FRACTION_BITS
"""The ticks in a microsecond."""
_UPTIME = 1_000_000
"""The microseconds that the timers show when the program starts, since programs may take zero for no reading."""


class Pace(NamedTuple):
    """How time passes in a launch, in microseconds: for a wave of `wave_blocks` blocks, and for an instruction."""

    wave_blocks: int
    wave: float
    instruction: float


class _LaunchTimes(Record):
    """A launch's start and its `Pace`, in ticks."""

    start: int
    wave_blocks: int
    wave: int
    instruction: int
    megahertz: int


class _BlockTimer(Record):
    """A block's time in ticks, when its worker had run `instructions`."""

    launch: _LaunchTimes
    time: int
    instructions: int


@native
def start_timer(times: _LaunchTimes, block: Block) -> None:
    timer = _BlockTimer.at(block.scratch[ScratchOwner.TIMERS])
    timer.launch = times
    timer.time = times.start + block.index // times.wave_blocks * times.wave
    timer.instructions = Warp.at(block.warps[0]).worker.retired


@native
def read_timer(warp: Warp, pc: int, lanes: int, counts_cycles: int, low: int, high: int) -> None:
    """Give every lane the two words of a timer. `low` and `high` count the instructions of the warp's worker."""
    timer = _BlockTimer.at(warp.block.scratch[ScratchOwner.TIMERS])
    worker = warp.worker
    instructions = max(high << 32 | low & ALL_LANES, timer.instructions)
    timer.time += (instructions - timer.instructions) * timer.launch.instruction // worker.slots
    timer.instructions = instructions
    value = timer.time // 1000 * timer.launch.megahertz if counts_cycles else timer.time
    value >>= _FRACTION_BITS
    for lane in range(WARP_SIZE):
        worker.results[lane] = value & ALL_LANES
        worker.results[WARP_SIZE + lane] = value >> 32


def _with_timer(meaning: Semantics, counts_cycles: bool) -> Semantics:
    """Return an instruction's semantics with the count of instructions replaced by the timer."""
    reading = call(read_timer, int(counts_cycles), low_word(warp.CLOCK), high_word(warp.CLOCK), results=2, tag="timer")
    low, high = (warp.first(Value(row, U32), warp.ACTIVE) for row in reading.results)
    substitution = Substitution(
        lambda node, args: build(node.op, node.type, *args, detail=node.detail),
        lambda node: pair(low, high).node if node.op is ops.CLOCK else node,
    )
    effects = [rewritten(effect, substitution) for effect in meaning.effects]
    is_read = any(node.op is ops.CLOCK for node in substitution.known)
    return replace(meaning, effects=(reading, *effects)) if is_read else meaning


class _TimerInstrument(Instrument):
    key = "predicted timers"
    scratch_owner = ScratchOwner.TIMERS

    def apply(self, flow: Flow) -> list[Meaning]:
        return [
            _with_timer(meaning, "GLOBALTIMER" not in instruction.text) if isinstance(meaning, Semantics) else meaning
            for instruction, meaning in zip(flow.code.instructions, flow.meanings, strict=True)
        ]

    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        return ScratchBytes(block=size_of(_BlockTimer), warp=0)


class PredictedTimers(Observer):
    """Runs a launch's timers from the time `start`, in microseconds."""

    events = Events(on_block_start=start_timer)
    instrument = _TimerInstrument()

    def __init__(self, launch: Launch, start: float, pace: Pace, megahertz: float) -> None:
        self.selection = Selection(launch)
        self._memory = zeros(size_of(_LaunchTimes))
        times = _LaunchTimes.at(self._memory.ctypes.data)
        times.start = round((_UPTIME + start) * _TICKS)
        times.wave_blocks = pace.wave_blocks
        times.wave = round(pace.wave * _TICKS)
        times.instruction = max(round(pace.instruction * _TICKS), 1)
        times.megahertz = round(megahertz)

    def attach(self, worker: int) -> int:
        return int(self._memory.ctypes.data)
