"""A debugger. The launch runs ahead and is recorded, so going back is as easy as going on."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warplens.errors import Error, InputError
from warplens.machine.fragments import lane_values, register_named
from warplens.machine.launch import Launch, whole_number
from warplens.machine.selection import Selection
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.program.instruction import SourceLine
from warplens.tracing.conditions import Condition
from warplens.tracing.history import MAX_STEPS, History, WarpName
from warplens.tracing.memories import Memories
from warplens.tracing.outstanding import Outstanding
from warplens.tracing.recording import Chunk, Recorder
from warplens.tracing.steps import Step, is_shown

_Moments = NDArray[np.intp]
_RECENT_STEPS = 4096


class Breakpoint(NamedTuple):
    """`hits` gives the moments in a range at which it stops."""

    description: str
    hits: Callable[[range], _Moments]
    addresses: frozenset[int] = frozenset()


class Debugger:
    """It follows one block, or in a cooperative launch all, and is always just before a step of the selected warp.

    The methods that move return that step, or None once the warp has no more.
    """

    def __init__(self, launch: Callable[[], Launch], block: int = 0, warp: int = 0) -> None:
        self._new_launch, self._launch = launch, launch()
        self._initial = [(buffer.bytes, buffer.bytes.copy()) for buffer in self._launch.space.buffers]
        self._breakpoints: dict[int, Breakpoint] = {}
        self._followed: int | None = None
        self._moment = 0
        self.select(warp, block)

    @property
    def current(self) -> Step | None:
        moment = self._next_of(self._warp)
        return None if moment is None else self._history[moment]

    @property
    def fault(self) -> Error | None:
        """What ended the launch, once the debugger has got there."""
        return self._error if self._moment >= len(self._history) else None

    @property
    def breakpoints(self) -> dict[int, str]:
        return {number: point.description for number, point in self._breakpoints.items()}

    def select(self, warp: int, block: int | None = None) -> Step | None:
        """Look at another warp. Another block starts the launch again, unless the launch is cooperative."""
        launch = self._launch
        block = self._warp[0] if block is None else whole_number("the block", block, 0, launch.blocks - 1)
        self._warp: WarpName = (block, whole_number("the warp", warp, 0, launch.warps - 1))
        if self._followed is None or block != self._followed and not launch.request.cooperative:
            self._start(block)
        self.reason = ""
        return self.current

    def restart(self) -> Step | None:
        return self._go(0, "at the start")

    def step(self, count: int = 1) -> Step | None:
        """Run instructions of this warp. The others run meanwhile as they would without a debugger."""
        return self._go(self._next_of(self._warp, whole_number("the count", count, 0, 1 << 62)))

    def back(self, count: int = 1) -> Step | None:
        moments = self._history.moments(self._warp)
        position = int(np.searchsorted(moments, self._moment)) - whole_number("the count", count, 0, 1 << 62)
        return self.restart() if position < 0 else self._go(int(moments[position]) if count else self._moment)

    def next_line(self, reverse: bool = False) -> Step | None:
        """Step until the source line changes."""
        start = self.current and self.current._instruction.source
        while True:
            before, step = self._moment, self.back() if reverse else self.step()
            if step is None or start is None or step._instruction.source != start or self._moment in (before, 0):
                return step

    def resume(self, reverse: bool = False) -> Step | None:
        """Run until any warp that is followed meets a breakpoint, and select that warp."""
        start = self._moment + (not self._is_fresh)
        while True:
            span = range(self._moment) if reverse else range(start, len(self._history))
            hits = [(int(m[-reverse]), n) for n, point in self._breakpoints.items() if len(m := point.hits(span))]
            if hits:
                moment, number = max(hits) if reverse else min(hits)
                self._warp = self._history[moment].block, self._history[moment].warp
                return self._go(moment, f"breakpoint {number}: {self._breakpoints[number].description}")
            start = max(start, len(self._history))
            if reverse or not self._record_more():
                return self.restart() if reverse else self._go(None)

    def until(self, address: int) -> Step | None:
        """Run until this warp is at an instruction."""
        while True:
            moments = self._history.moments(self._warp)
            moments = moments[moments >= self._moment]
            found = moments[self._history.decoder.addresses[self._history.entries["pc"][moments]] == address]
            if len(found) or not self._record_more():
                return self._go(int(found[0]), f"at {address:#x}") if len(found) else self._go(None)

    def origin(self, register: str, lane: int | None = None) -> Step:
        """Go back to the instruction that wrote a register's value, in one lane or in any."""
        lanes = ALL_LANES if lane is None else 1 << whole_number("the lane", lane, 0, WARP_SIZE - 1)
        moment = self._history.writer(self._warp, self._moment, register_named(register), lanes)
        if moment is None:
            raise InputError(f"nothing has written {register}" + ("" if lane is None else f" in lane {lane}"))
        self._go(moment, f"this wrote {register}")
        return self._history[moment]

    def break_at(self, address: int) -> int:
        """Each `break_` method returns the breakpoint's number."""
        code = self._launch.kernel.code
        if address not in code.index_at:
            raise InputError(f"there is no instruction at {address:#x}")
        return self._break_at_any(f"at {address:#x}", {code.instructions[code.index_at[address]].address})

    def break_at_line(self, line: int, file: str = "") -> int:
        """Stop wherever the code of a source line begins."""

        def matches(place: SourceLine | None) -> bool:
            return place is not None and place.line == line and file in ("", place.file, PurePath(place.file).name)

        code = self._launch.kernel.code.instructions
        starts = {
            i.address for n, i in enumerate(code) if matches(i.source) and not (n and matches(code[n - 1].source))
        }
        if not starts:
            raise InputError(f"no instruction comes from line {line}" + f" of {file}" * bool(file))
        return self._break_at_any(f"at line {line}", starts)

    def break_on_divergence(self) -> int:
        """Stop at each branch that parts the active lanes."""

        def hits(span: range) -> _Moments:
            entries = self._history.entries[span.start : span.stop]
            return span.start + np.flatnonzero((entries["taken"] != 0) & (entries["taken"] != entries["active"]))

        return self._add(Breakpoint("lanes diverge", hits))

    def break_on_write(self, name: str, offset: int = 0, size: int | None = None) -> int:
        """Stop before a write to some bytes of `arg0`, `shared`, `local` or a variable."""
        span = self._memories.span(name, offset, size)

        def hits(moments: range) -> _Moments:
            candidates = [moment for moment in self._memories.stores(span).tolist() if moment in moments]
            return np.array([moment for moment in candidates if len(self._memories.written(moment, span)[0])], np.intp)

        return self._add(Breakpoint(f"write to {name}" + f"+{offset}" * bool(offset or size), hits))

    def condition(self, number: int, text: str) -> None:
        """Let a breakpoint stop only where a condition such as `R4 == 3 && lane < 16` holds, in some active lane."""
        if number not in self._breakpoints:
            raise InputError(f"there is no breakpoint {number}")
        condition, point = Condition(text), self._breakpoints[number]
        self._breakpoints[number] = point._replace(
            description=f"{point.description} if {text}",
            hits=lambda span: condition.filter(self._history, point.hits(span)),
        )

    def delete(self, number: int) -> None:
        if self._breakpoints.pop(number, None) is None:
            raise InputError(f"there is no breakpoint {number}")

    def registers(self) -> dict[str, NDArray[Any]]:
        """Those that have been written so far, each with a word or a truth value for every lane."""
        found = sorted(self._history.registers(self._warp, self._moment).items(), key=lambda item: item[0])
        return {
            str(register): lane_values(register, words, WARP_SIZE) for register, words in found if is_shown(register)
        }

    def memory(
        self, name: str, dtype: DTypeLike = np.uint32, offset: int = 0, count: int | None = None, lane: int = 0
    ) -> "np.ma.MaskedArray[Any, Any]":
        """Elements from a byte offset, as they are now. Those of shared or local memory are masked until written."""
        size = np.dtype(dtype).itemsize
        span = self._memories.span(name, offset, count and count * size)
        data = self._memories.read(name, span[: len(span) - len(span) % size], self._moment, self._warp, lane)
        return np.ma.MaskedArray(data.data.view(dtype), np.ma.getmaskarray(data).reshape(-1, size).any(axis=1))

    def _outstanding(self) -> Outstanding:
        moments, state = self._history.moments(self._warp), Outstanding(self._launch.executable.flow)
        for pc in self._history.entries["pc"][moments[moments < self._moment][-_RECENT_STEPS:]].tolist():
            state.issue(pc)
        return state

    def _start(self, block: int) -> None:
        for memory, initial in self._initial if self._followed is not None else ():
            memory[:] = initial
        launch = self._launch = self._launch if self._followed is None else self._new_launch()
        self._followed, self._moment, self._is_fresh, self._history = block, 0, True, History(launch)
        self._error: Error | None = None
        self._chunks: Iterator[Chunk] = Recorder(
            launch, Selection(launch, "all" if launch.request.cooperative else block)
        ).chunks()
        self._record_more()
        self._memories = Memories(self._history)

    def _record_more(self) -> bool:
        if len(self._history) >= MAX_STEPS:
            return False
        try:
            self._history.add(next(self._chunks))
        except StopIteration:
            return False
        except Error as error:
            self._error = error
        return True

    def _next_of(self, warp: WarpName, skipping: int = 0) -> int | None:
        while True:
            moments = self._history.moments(warp)
            if (position := int(np.searchsorted(moments, self._moment)) + skipping) < len(moments):
                return int(moments[position])
            if self._has_exited(moments) or not self._record_more():
                return None

    def _has_exited(self, moments: _Moments) -> bool:
        last = self._history[int(moments[-1])] if len(moments) else None
        return last is not None and last._instruction.form.opcode == "EXIT" and last.executed == last.alive

    def _go(self, moment: int | None, reason: str = "") -> Step | None:
        if moment is None:
            while self._record_more():
                pass
            full = f"the history is full, at {MAX_STEPS:,} steps" * (len(self._history) >= MAX_STEPS)
            moment, reason = len(self._history), str(self._error or full or "the launch has ended")
        self._moment, self.reason, self._is_fresh = moment, reason, False
        return self.current

    def _break_at_any(self, description: str, addresses: set[int]) -> int:
        def hits(span: range) -> _Moments:
            chosen = np.isin(self._history.decoder.addresses, list(addresses))
            return span.start + np.flatnonzero(chosen[self._history.entries["pc"][span.start : span.stop]])

        return self._add(Breakpoint(description, hits, frozenset(addresses)))

    def _add(self, point: Breakpoint) -> int:
        self._breakpoints[number := max(self._breakpoints, default=0) + 1] = point
        return number
