"""Split a launch's footprint at the two instructions of programmatic dependent launch.

A dependent kernel may overlap the kernel before it until it *waits* (`griddepcontrol.wait`), and a kernel lets its
dependents start when it *triggers* (`griddepcontrol.launch_dependents`). Whole-program checking therefore needs the
accesses that come before the wait, and those that come after the trigger.

A warp counts as having waited if it has executed the wait, or has synchronized with other threads since one of them
did. It counts as having triggered only if it has executed the trigger itself.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.cfg.flow import Flow, has_action
from warplens.analysis.facts import Facts
from warplens.checks.dynamic.state import CheckerState, watched_warp
from warplens.checks.footprint import Footprint
from warplens.ir.effects import Action, Atomic, Effect, Load, Semantics
from warplens.ir.types import BOOL
from warplens.ir.values import Value
from warplens.isa import Trait, traits_of
from warplens.launch.instruments import call
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import ResidentArguments, reserved, zeros
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import peek, poke
from warplens.native.records import Array, Record, array_at, size_of
from warplens.program.instruction import Instruction
from warplens.runtime.state import Warp

_WAITED = 1
_TRIGGERED = 2
_WORD = np.dtype([("before_wait", "<u2"), ("after_trigger", "<u2"), ("pc", "<u4")])
"""The `Mark`s of one word in each phase, and an instruction that accessed the word before the wait."""
_WORD_BYTES = _WORD.itemsize


class PhaseState(Record):
    """The native state of a `PhaseRecorder`."""

    words: Array[int]
    """For each window, the address of its array of `_WORD`s."""
    flags: int
    """The address of a byte of `_WAITED` and `_TRIGGERED` for each block, followed by one for each of its warps."""
    flags_per_block: int
    any_waited: int
    waits_first: int


@native
def _block_flags(state: PhaseState, warp: Warp) -> int:
    return state.flags + warp.block.index * state.flags_per_block


@native
def _set_flag(state: PhaseState, warp: Warp, flag: int) -> None:
    block = _block_flags(state, warp)
    poke(block, 1, peek(block, 1) | flag)
    poke(block + 1 + warp.number, 1, peek(block + 1 + warp.number, 1) | flag)


@native
def on_wait(warp: Warp, pc: int, lanes: int) -> None:
    state = PhaseState.at(watched_warp(warp).checker.phases)
    if state.address:
        state.any_waited = True
        if not peek(_block_flags(state, warp), 1) & _TRIGGERED:
            state.waits_first = True
        _set_flag(state, warp, _WAITED)


@native
def on_trigger(warp: Warp, pc: int, lanes: int) -> None:
    state = PhaseState.at(watched_warp(warp).checker.phases)
    if state.address:
        _set_flag(state, warp, _TRIGGERED)


@native
def on_synchronization(warp: Warp, pc: int, lanes: int, beyond_block: int) -> None:
    """Let a warp learn that another has waited: one of its block, or with `beyond_block`, any of the grid."""
    state = PhaseState.at(watched_warp(warp).checker.phases)
    if state.address and (peek(_block_flags(state, warp), 1) & _WAITED or beyond_block and state.any_waited):
        _set_flag(state, warp, _WAITED)


@native
@noinline
def mark(warp: Warp, pc: int, window: int, offset: int, marks: int) -> None:
    """Add an access's marks to its word, for the phases that the warp is in."""
    state = PhaseState.at(watched_warp(warp).checker.phases)
    flags = peek(_block_flags(state, warp) + 1 + warp.number, 1)
    word = state.words[window] + (offset >> 2) * _WORD_BYTES
    if not flags & _WAITED:
        poke(word, 2, peek(word, 2) | marks)
        poke(word + 4, 4, pc)
    if flags & _TRIGGERED:
        poke(word + 2, 2, peek(word + 2, 2) | marks)


def has_trait(facts: Facts, trait: Trait) -> bool:
    return any(trait in traits for traits in facts.traits)


def calls(flow: Flow, pc: int, meaning: Semantics, kernel_waits: bool) -> Iterator[Effect]:
    """Yield the calls that track the phases, to go before an instruction's own effects."""
    traits = traits_of(flow.code.instructions[pc].form, flow.code.arch)
    guard = Value(meaning.guard, BOOL)
    if Trait.TRIGGERS_DEPENDENTS in traits:
        yield call(on_trigger, when=guard)
    if not kernel_waits:
        return
    if Trait.WAITS_FOR_PRIMARY in traits:
        yield call(on_wait, when=guard)
    if pc and has_action(flow.meanings[pc - 1], Action.BLOCK_BARRIER):
        yield call(on_synchronization, False)
    if pc and has_action(flow.meanings[pc - 1], Action.CLUSTER_WAIT):
        yield call(on_synchronization, True)
    if any(map(_may_acquire, meaning.effects)):
        yield call(on_synchronization, True, when=guard)


def _may_acquire(effect: Effect) -> bool:
    if isinstance(effect, Load):
        return effect.access.volatile or effect.access.synchronizes
    return isinstance(effect, Atomic)


class PhaseFootprints(NamedTuple):
    """The parts of one window's footprint, and for each word of `before_wait`, an instruction that accessed it."""

    before_wait: Footprint
    after_trigger: Footprint
    pcs: NDArray[np.uint32]


class Phases(NamedTuple):
    """A launch's accesses by phase. `windows` has those of each window that the launch has accessed."""

    windows: dict[int, PhaseFootprints]
    instructions: tuple[Instruction, ...]
    has_trigger: bool
    waits_first: bool
    """Whether some block waited before it triggered, so that dependents start only after the earlier kernels' end."""

    def instruction_before_wait(self, window: int, offset: int) -> Instruction:
        part = self.windows[window]
        return self.instructions[int(part.pcs[offset // 4 - part.before_wait.first])]


class PhaseRecorder:
    """Owns the memory in which one launch's phases are recorded."""

    def __init__(self, launch: Launch, has_trigger: bool) -> None:
        self._launch = launch
        self._has_trigger = has_trigger
        self._words: dict[int, NDArray[np.void]] = {}
        self._flags = np.frombuffer(reserved(launch.blocks * (launch.warps + 1), "to watch this launch"), np.uint8)
        self._memory = zeros(size_of(PhaseState))
        self.state = PhaseState.at(self._memory.ctypes.data)
        self.state.flags = self._flags.ctypes.data
        self.state.flags_per_block = launch.warps + 1
        self.add_windows()

    def add_windows(self) -> None:
        """Reserve the words of each window that has none yet. A running launch may gain windows."""
        sizes = self._launch.space.window_extents(self._launch.window_table)
        new = [window for window in np.flatnonzero(sizes).tolist() if window not in self._words]
        ends = np.cumsum(sizes[new] // 4 + 1)
        if new:
            words = np.frombuffer(reserved(int(ends[-1]) * _WORD_BYTES, "to watch this launch"), _WORD)
            self._words.update(zip(new, np.split(words, ends[:-1]), strict=True))
        self._addresses = np.zeros(len(sizes), np.int64)
        self._addresses[list(self._words)] = [words.ctypes.data for words in self._words.values()]
        self.state.words = array_at(self._addresses)

    def phases(self, footprints: Mapping[int, Footprint]) -> Phases:
        """Return the recorded phases, given the launch's whole footprint in each window."""
        windows = {}
        for window, whole in footprints.items():
            words = self._words[window][whole.first : whole.end]
            before, after = (Footprint.of_words(whole.first, words[name]) for name in ("before_wait", "after_trigger"))
            windows[window] = PhaseFootprints(before, after, words["pc"])
        instructions = tuple(self._launch.executable.instructions)
        return Phases(windows, instructions, self._has_trigger, bool(self.state.waits_first))


def recorder_for(launch: Launch, checker: CheckerState, has_trigger: bool) -> PhaseRecorder | None:
    """Attach a recorder to the checker if a program's launch is a dependent one, or can trigger one."""
    arguments = launch.request.args
    if not (isinstance(arguments, ResidentArguments) and arguments.is_followed):
        return None
    recorder = PhaseRecorder(launch, has_trigger) if arguments.is_dependent or has_trigger else None
    checker.phases = recorder.state.address if recorder else 0
    return recorder
