"""A reverse debugger. The launch runs ahead and is recorded, so stepping back costs no more than stepping forward."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warplens.errors import Error, InputError, KernelFault
from warplens.launch.arguments.fragments import lane_values, register_named
from warplens.launch.launch import Launch
from warplens.launch.request import whole_number
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.program.instruction import Instruction
from warplens.program.source import SourceLine, is_library, own_line
from warplens.readers import limits
from warplens.tracing.backtrace import Frame
from warplens.tracing.conditions import BreakCondition
from warplens.tracing.cursor import Breakpoint, HistoryCursor, Interrupted, Moments, Watch
from warplens.tracing.history import MAX_STEPS
from warplens.tracing.locating import LaunchFinding
from warplens.tracing.steps import Step, is_shown
from warplens.tracing.variables import MOST_BYTES, dtype_of

_SEARCH_STEPS = 1 << 15
_FINDINGS = "a finding"


class Debugger:
    """A debugger for one launch, which is always stopped just before a step of the selected warp.

    It follows one block, or all the blocks of a cooperative launch. The methods that move return the next step, or None
    once the warp has no more.
    """

    def __init__(self, launch: Callable[[], Launch], watch: Watch) -> None:
        self.internal = HistoryCursor(launch, watch)
        self.select(0, 0)

    @property
    def current(self) -> Step | None:
        """The selected warp's next step, or None if it has no more."""
        moment = self.internal.next_of(self.internal.warp)
        return None if moment is None else self.internal.history[moment]

    @property
    def fault(self) -> Error | None:
        """The error that ended the launch, once the debugger has reached it."""
        cursor = self.internal
        return cursor.error if cursor.moment >= len(cursor.history) and not cursor.history.is_cut_short else None

    @property
    def findings_here(self) -> list[LaunchFinding]:
        """The findings that have a side at the current step, once `findings` has been called."""
        cursor = self.internal
        moment = cursor.next_of(cursor.warp)
        moment = cursor.moment if moment is None and self.fault else moment
        return [each.finding for each in cursor.located or () if moment is not None and moment in each.moments]

    @property
    def breakpoints(self) -> dict[int, str]:
        """The description of each breakpoint, by its number."""
        return {number: point.description for number, point in self.internal.breakpoints.items()}

    def select(self, warp: int, block: int | None = None) -> Step | None:
        """Select another warp. Selecting another block starts the launch again, unless the launch is cooperative."""
        launch = self.internal.launch
        block = self.internal.warp[0] if block is None else whole_number("the block", block, 0, launch.blocks - 1)
        self.internal.select(block, whole_number("the warp", warp, 0, launch.warps - 1))
        self.reason = ""
        self.hit = 0
        return self.current

    def restart(self) -> Step | None:
        """Go back to the start of the launch."""
        return self._go(0, "at the start")

    def step(self, count: int = 1) -> Step | None:
        """Run `count` instructions of this warp. The other warps run meanwhile as they would without a debugger."""
        return self._go(self.internal.next_of(self.internal.warp, whole_number("the count", count, 0, 1 << 62)))

    def back(self, count: int = 1) -> Step | None:
        """Go back `count` instructions of this warp."""
        moments = self.internal.history.moments(self.internal.warp)
        position = int(np.searchsorted(moments, self.internal.moment)) - whole_number("the count", count, 0, 1 << 62)
        return self.restart() if position < 0 else self._go(int(moments[position]) if count else self.internal.moment)

    def next_line(self, reverse: bool = False) -> Step | None:
        """Step until the user's source line changes. Library code that the line calls counts as part of it."""
        start = self._own_line()
        while True:
            self.internal.check_interrupt()
            before = self.internal.moment
            step = self.back() if reverse else self.step()
            if step is None or start is None or self._own_line() != start or self.internal.moment in (before, 0):
                return step

    def step_over(self) -> Step | None:
        """Step to the next source line of this frame, or of its caller. Calls are run to their end."""
        depth = len(self.backtrace())
        while (step := self.next_line()) and len(self.backtrace()) > depth:
            pass
        return step

    def _own_line(self) -> SourceLine | None:
        """Return the user's source line of the next step."""
        moment = self.internal.next_of(self.internal.warp)
        return None if moment is None else own_line(self.internal.calls.frames(moment))

    def finish(self, frame: int = 0) -> Step | None:
        """Run until a frame's function, inlined or not, has returned in the lowest active lane."""
        stack, lanes = self.internal.stack()
        chosen = stack[whole_number("the frame", frame, 0, len(stack) - 1)]
        if chosen is stack[-1]:
            raise InputError("this is the kernel's own frame, which returns to nothing")
        outer = [(each.call, each.frame.source) for each in stack[frame + 1 :]]
        while step := self.step():
            self.internal.check_interrupt()
            if step.active & lanes & -lanes:
                now = [(each.call, each.frame.source) for each in self.internal.stack()[0]]
                if len(now) <= len(outer) or now[-len(outer) :] != outer:
                    self.reason = f"{chosen.frame.function or 'the inlined function'} has returned"
                    break
        return step

    def resume(self, reverse: bool = False) -> Step | None:
        """Run until any followed warp hits a breakpoint, and select that warp.

        With a breakpoint on findings, the debugger goes on from the end of one block to the next that has a finding.
        """
        cursor = self.internal
        if _FINDINGS not in self.breakpoints.values():
            return self._run_to_breakpoint(reverse)
        blocks = sorted({finding.sides[0].block for finding in self.findings() if finding.sides})
        while True:
            step = self._run_to_breakpoint(reverse)
            later = [block for block in blocks if block > cursor.warp[0]]
            if reverse or self.hit or not later or self.reason == "interrupted" or cursor.launch.request.cooperative:
                return step
            self.select(0, later[0])
            cursor.located_findings()

    def _run_to_breakpoint(self, reverse: bool) -> Step | None:
        cursor = self.internal
        searched = cursor.moment if reverse else cursor.moment + cursor.has_moved
        try:
            while searched > 0 if reverse else searched < len(cursor.history) or cursor.record_more():
                cursor.check_interrupt()
                end = (
                    max(searched - _SEARCH_STEPS, 0) if reverse else min(searched + _SEARCH_STEPS, len(cursor.history))
                )
                span = range(end, searched) if reverse else range(searched, end)
                found = ((point.hits(span), number) for number, point in cursor.breakpoints.items())
                if hits := [(int(moments[-1 if reverse else 0]), number) for moments, number in found if len(moments)]:
                    moment, number = max(hits) if reverse else min(hits)
                    cursor.warp = cursor.history[moment].block, cursor.history[moment].warp
                    return self._go(moment, f"breakpoint {number}: {cursor.breakpoints[number].description}", number)
                searched = end if reverse else max(searched, end)
        except Interrupted:
            return self._go(min(searched, max(len(cursor.history) - 1, 0)), "interrupted")
        if reverse:
            return self.restart()
        if isinstance(fault := cursor.error, KernelFault) and not cursor.history.is_cut_short:
            faulting = cursor.launch.warp_of(fault.block, fault.thread)
            cursor.warp = faulting if faulting in cursor.history.warps else cursor.warp
        return self._go(None)

    def until(self, address: int) -> Step | None:
        """Run until this warp is at the instruction with this address."""
        while True:
            moments = self.internal.history.moments(self.internal.warp)
            moments = moments[moments >= self.internal.moment]
            found = moments[
                self.internal.history.decoder.addresses[self.internal.history.entries["pc"][moments]] == address
            ]
            if len(found) or not self.internal.record_more():
                return self._go(int(found[0]), f"at {address:#x}") if len(found) else self._go(None)

    def findings(self) -> list[LaunchFinding]:
        """Return what `check` finds in this launch. The launch runs to its end for that, but the debugger stays."""
        return [each.finding for each in self.internal.located_findings()]

    def go_to_finding(self, number: int, side: int = 0) -> Step | None:
        """Go to the block, the warp and the step of one of the `findings`. Side 1 of a race is the earlier access."""
        found = self.findings()
        if not found:
            raise InputError("this launch has no findings")
        finding = found[whole_number("the finding's number", number, 0, len(found) - 1)]
        if not finding.sides:
            raise InputError(f"the {finding.kind} at {finding.address:#x} was not found at any one step of this grid")
        occurrence = finding.sides[whole_number("the side", side, 0, len(finding.sides) - 1)]
        self.select(occurrence.warp, occurrence.block)
        moment = self.internal.located_findings()[number].moments[side]
        if moment is None or moment >= MAX_STEPS:
            raise InputError(f"the {finding.kind} comes after the {MAX_STEPS:,} steps that the history holds")
        return self._go(moment, f"{finding.kind}: {finding.message}")

    def origin(self, register: str, lane: int | None = None) -> Step:
        """Go back to the instruction that wrote a register's current value, in one lane or in any."""
        lanes = ALL_LANES if lane is None else 1 << whole_number("the lane", lane, 0, WARP_SIZE - 1)
        moment = self.internal.history.writer(self.internal.warp, self.internal.moment, register_named(register), lanes)
        if moment is None:
            raise InputError(f"nothing has written {register}" + ("" if lane is None else f" in lane {lane}"))
        self._go(moment, f"this wrote {register}")
        return self.internal.history[moment]

    def break_at(self, address: int) -> int:
        """Stop at the instruction with this address.

        Like every `break_` method, this returns the breakpoint's number.
        """
        code = self.internal.launch.kernel.code
        if address not in code.index_at:
            raise InputError(f"there is no instruction at {address:#x}")
        return self._break_at_any(f"at {address:#x}", {code.instructions[code.index_at[address]].address})

    def break_at_line(self, line: int, file: str = "") -> int:
        """Stop wherever the code of a source line begins."""

        def matches(instruction: Instruction) -> bool:
            """Whether an instruction belongs to the line.

            If no file is given, lines of libraries do not match. A line that calls a function does not include that
            function's code.
            """
            inlined = instruction.frames[: len(instruction.frames) - instruction.called_frames]
            places = (place for place in inlined if file or place == instruction.source or not is_library(place.file))
            return any(place.line == line and file in ("", place.file, PurePath(place.file).name) for place in places)

        code = self.internal.launch.kernel.code.instructions
        starts = {i.address for n, i in enumerate(code) if matches(i) and not (n and matches(code[n - 1]))}
        if not starts:
            place = f"line {line} of {file}" if file else f"line {line}"
            raise InputError(f"no instruction comes from {place}")
        return self._break_at_any(f"at line {line}", starts)

    def break_on_divergence(self) -> int:
        """Stop at each branch that some active lanes take and others do not."""

        def hits(span: range) -> Moments:
            entries = self.internal.history.entries[span.start : span.stop]
            return span.start + np.flatnonzero((entries["taken"] != 0) & (entries["taken"] != entries["active"]))

        return self._add(Breakpoint("lanes diverge", hits))

    def break_on_findings(self) -> int:
        """Stop at the first occurrence of each of the `findings`."""

        def hits(span: range) -> Moments:
            firsts = (each.moments[0] for each in self.internal.located or () if each.moments)
            return np.array(sorted(moment for moment in firsts if moment is not None and moment in span), np.intp)

        return self._add(Breakpoint(_FINDINGS, hits))

    def break_on_write(self, name: str, offset: int = 0, size: int | None = None) -> int:
        """Stop before a write to some bytes of `arg0`, `shared`, `local` or a variable."""
        span = self.internal.memories.span(name, offset, size)

        def hits(moments: range) -> Moments:
            candidates = [moment for moment in self.internal.memories.stores(span).tolist() if moment in moments]
            return np.array(
                [moment for moment in candidates if len(self.internal.memories.written(moment, span)[0])], np.intp
            )

        place = f"{name}+{offset}" if offset or size else name
        return self._add(Breakpoint(f"write to {place}", hits))

    def condition(self, number: int, text: str) -> None:
        """Let a breakpoint stop only where a condition such as `R4 == 3 && lane < 16` holds, in some active lane."""
        if number not in self.internal.breakpoints:
            raise InputError(f"there is no breakpoint {number}")
        point = self.internal.breakpoints[number]
        debug = self.internal.launch.kernel.debug
        scopes = [scope for address in point.addresses for scope in debug.scopes(address)]
        visible = {each.name for some in (debug.variables, *(scope.variables for scope in scopes)) for each in some}
        condition = BreakCondition(text, visible)
        self.internal.breakpoints[number] = point._replace(
            description=f"{point.description} if {text}",
            hits=lambda span: condition.filter(self.internal, point.hits(span)),
        )

    def delete(self, number: int) -> None:
        if self.internal.breakpoints.pop(number, None) is None:
            raise InputError(f"there is no breakpoint {number}")

    def registers(self) -> dict[str, NDArray[Any]]:
        """Return the registers that have been written so far, each with a word or a truth value for every lane."""
        found = sorted(
            self.internal.history.registers(self.internal.warp, self.internal.moment).items(), key=lambda item: item[0]
        )
        return {
            str(register): lane_values(register, words, WARP_SIZE) for register, words in found if is_shown(register)
        }

    def backtrace(self) -> list[Frame]:
        """Return the call stack of the lowest active lane, innermost frame first."""
        return [activation.frame for activation in self.internal.stack()[0]]

    def variable(self, expression: str, frame: int = 0) -> "np.ma.MaskedArray[Any, Any]":
        """Return each lane's value of `i`, `p.x` or `data[i]`, masked where it is unknown. This needs a `-G` build."""
        found = self.internal.variables(frame).find(expression)
        limits.enforce(f"the size of {expression}", found.type.size, MOST_BYTES)
        dtype = dtype_of(found.type)
        values = np.ma.MaskedArray(np.frombuffer(found.rows.data.tobytes(), dtype, WARP_SIZE).copy())
        unknown = np.ma.getmaskarray(found.rows)
        if dtype.names:
            values[unknown.any(axis=1)] = np.ma.masked
        else:
            values[unknown.reshape(*values.shape, -1).any(axis=-1)] = np.ma.masked
        return values

    def locals(self, frame: int = 0) -> list[str]:
        """Return the names of a frame's parameters and variables."""
        return list(self.internal.variables(frame).own)

    def memory(
        self, name: str, dtype: DTypeLike = np.uint32, offset: int = 0, count: int | None = None, lane: int = 0
    ) -> "np.ma.MaskedArray[Any, Any]":
        """Return the current elements of some memory, from a byte offset.

        Shared and local memory are masked until written.
        """
        size = np.dtype(dtype).itemsize
        span = self.internal.memories.span(name, offset, count and count * size)
        data = self.internal.memories.read(
            name, span[: len(span) - len(span) % size], self.internal.moment, self.internal.warp, lane
        )
        return np.ma.MaskedArray(data.data.view(dtype), np.ma.getmaskarray(data).reshape(-1, size).any(axis=1))

    def _go(self, moment: int | None, reason: str = "", hit: int = 0) -> Step | None:
        """Move to a moment, or with None to the end of the launch. `hit` is the breakpoint that was hit, if one was."""
        if moment is None:
            while self.internal.record_more():
                pass
            moment = len(self.internal.history)
            is_full = self.internal.history.is_cut_short
            end = str(self.internal.error or "the launch has ended")
            reason = f"the history is full, at {MAX_STEPS:,} steps" if is_full else end
        self.internal.moment = moment
        self.internal.has_moved = True
        self.reason = reason
        self.hit = hit
        return self.current

    def _break_at_any(self, description: str, addresses: set[int]) -> int:
        def hits(span: range) -> Moments:
            chosen = np.isin(self.internal.history.decoder.addresses, list(addresses))
            return span.start + np.flatnonzero(chosen[self.internal.history.entries["pc"][span.start : span.stop]])

        return self._add(Breakpoint(description, hits, frozenset(addresses)))

    def _add(self, point: Breakpoint) -> int:
        self.internal.breakpoints[number := max(self.internal.breakpoints, default=0) + 1] = point
        return number
