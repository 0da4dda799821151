"""Describe which source lines a kernel's counters stand for. This is cached, so a report need not decode the code."""

import bisect
import pickle
import re
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from warplens import cache, sources
from warplens.analysis import probes
from warplens.analysis.cfg.flow import Flow, departures, has_action, is_call, transfers
from warplens.analysis.probes import InstructionCounters
from warplens.coverage.folder import PtxFrames
from warplens.ir import ops
from warplens.ir.effects import Action, Call, Semantics, Space
from warplens.ir.nodes import is_constant, walk
from warplens.program.debug import DebugInfo
from warplens.program.instruction import Instruction
from warplens.program.module import Code, KernelInfo, KeyedReader, PtxLines
from warplens.program.names import split_signature
from warplens.program.operands import PREDICATE_FILES, Register
from warplens.program.source import Frames, SourceLine
from warplens.readers.names import demangle

_RECONVERGENCE = (Action.CONVERGE, Action.LEAVE_BARRIER, Action.YIELD, Action.PUSH)
_UNNAMED_SCOPE = re.compile(r"(?:\(anonymous namespace\)|\b_INTERNAL_\w+)::")
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)(?: const)?")
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|[^\w\s(]+| [\w ]+)(?=(?: ?<.*>)?$)")


class Decision(Enum):
    """The ways in which an instruction sorts threads into two sides."""

    BRANCH = auto()
    GUARD = auto()


class Site(NamedTuple):
    """The instructions of a basic block that have the same source lines and the same counters.

    A site `is_anchored` if a compiler would not run it ahead of its line's turn, as it does plain arithmetic. For a
    `decision`, `compared_in` is the source file of the instruction that has set its predicate.
    """

    frames: Frames
    counters: InstructionCounters
    is_anchored: bool
    decision: Decision | None
    compared_in: str


class Entry(NamedTuple):
    """The start of a kernel, or of a function that was not inlined. `counter` counts the threads that come there."""

    name: str
    place: SourceLine
    counter: int
    is_kernel: bool


class KernelSites(NamedTuple):
    """A kernel's sites in the order of its code. `inlined` names the function that each inlined line belongs to."""

    sites: list[Site]
    entries: list[Entry]
    inlined: dict[SourceLine, str]


def sites_of(kernel: KernelInfo, ptx_frames: PtxFrames) -> KernelSites:
    """Describe a kernel. Any `ptx_frames` supply the inlined calls that its cubin leaves out."""
    if not isinstance(kernel.read_code, KeyedReader):
        return _analyse(kernel, ptx_frames)
    key = cache.digest(kernel.read_code.key(), ptx_frames, sources.digest(__name__))
    found: KernelSites = pickle.loads(cache.cached("coverage", key, lambda: pickle.dumps(_analyse(kernel, ptx_frames))))
    return found


def _with_calls(code: Code, ptx: PtxLines, ptx_frames: PtxFrames) -> Code:
    """Give each instruction the calls that its line of PTX is inlined at, if both agree on the innermost line."""
    instructions = []
    ptx_line = 0
    for instruction in code.instructions:
        ptx_line = ptx.starts.get(instruction.address, ptx_line)
        position = bisect.bisect(ptx_frames, ptx_line, key=lambda row: row[0])
        frames = ptx_frames[position - 1][1] if position else ()
        is_same = frames and [frame.line for frame in instruction.frames] == [frames[0].line]
        instructions.append(replace(instruction, frames=instruction.frames + frames[1:]) if is_same else instruction)
    return replace(code, instructions=tuple(instructions))


def _inlined_in_scopes(code: Code, debug: DebugInfo) -> dict[SourceLine, str]:
    """Name the function of each inlined line in a build with `-G`, whose table of lines has no such names."""
    return {
        frame: scope.function
        for instruction in code.instructions
        for frame, scope in zip(
            instruction.frames, (each for each in debug.scopes(instruction.address)[::-1] if each.call), strict=False
        )
    }


def _analyse(kernel: KernelInfo, ptx_frames: PtxFrames) -> KernelSites:
    code = kernel.read_code()
    if ptx_frames and (ptx := kernel.read_ptx_lines()):
        code = _with_calls(code, ptx, ptx_frames)
    flow = Flow(code)
    functions = {**code.functions, 0: kernel.name}
    starts = sorted(functions)
    sites: dict[Site, None] = {}
    entries: dict[int, Entry] = {}
    written_at: dict[Register, Frames] = {}
    counted = probes.plan(flow).instructions
    for instruction, meaning, counters in zip(code.instructions, flow.meanings, counted, strict=True):
        if not (frames := _own_frames(instruction)):
            continue
        start = starts[bisect.bisect(starts, instruction.address) - 1]
        if start not in entries:
            entries[start] = Entry(_plain_name(functions[start]), frames[-1], counters.reached, not start)
        if not isinstance(meaning, Semantics):
            sites[Site(frames, counters, True, None, "")] = None
        elif _does_work(meaning):
            decision = _decision(meaning)
            tested = probes.registers_of(probes.condition_of(meaning))
            compared = min((written_at[each] for each in tested if each in written_at), default=frames)
            if decision is Decision.BRANCH and compared[0] == frames[0]:
                frames = compared  # The table may give a branch the callers of another copy of its line.
            counters = counters if decision else InstructionCounters(counters.reached)
            sites[Site(frames, counters, _is_anchored(meaning), decision, compared[0].file)] = None
            written_at |= dict.fromkeys(meaning.writes, frames)
    lines = {frame for site in sites for frame in site.frames[:-1]}
    names = _inlined_in_scopes(code, kernel.debug)
    names |= {line: _plain_name(symbol) for line, symbol in kernel.read_inlined().items() if line in lines and symbol}
    return KernelSites(list(sites), list(entries.values()), names)


def _own_frames(instruction: Instruction) -> Frames:
    """Return the lines that an instruction was compiled from. A call that is not inlined counts at its own line."""
    frames = instruction.frames[: len(instruction.frames) - instruction.called_frames]
    return tuple(frame for frame in frames if frame.file and frame.line > 0)


def _does_work(meaning: Semantics) -> bool:
    """Return False for padding, and for reconvergence. Those take the line of whatever code happens to precede them."""
    reconverges = any(has_action(meaning, action) for action in _RECONVERGENCE)
    reconverges = reconverges or any(register.file == "B" for register in meaning.writes)
    return bool(meaning.effects) and not reconverges and not is_constant(probes.condition_of(meaning), 0)


def _decision(meaning: Semantics) -> Decision | None:
    """Classify an instruction. Those that only manage the warp's convergence decide nothing that the source does."""
    condition = probes.condition_of(meaning)
    if condition.op is ops.CONSTANT:
        return None
    if departures(meaning):
        tests_convergence = any(node.op is ops.STATE for node in walk([condition]))
        return None if tests_convergence else Decision.BRANCH
    return Decision.GUARD if not transfers(meaning) or has_action(meaning, Action.BLOCK_BARRIER) else None


def _is_anchored(meaning: Semantics) -> bool:
    """Return whether an instruction accesses memory, uses a unit, waits at a barrier, compares, calls or decides."""
    return (
        any(effect.access.space is not Space.CONSTANT for effect in meaning.accesses)
        or any(isinstance(effect, Call) for effect in meaning.effects)
        or has_action(meaning, Action.BLOCK_BARRIER)
        or any(each.file in PREDICATE_FILES and each not in meaning.carries_out for each in meaning.writes)
        or any(map(is_call, transfers(meaning)))
        or _decision(meaning) is not None
    )


def _plain_name(symbol: str) -> str:
    """Return a function's name without its type, parameters and template arguments, as all its instances share it.

    The copy of a function that belongs to one kernel has that kernel's symbol before its own.
    """
    name = split_signature(demangle(symbol.rpartition("$")[2]).removesuffix(" const"))[0]
    name = _UNNAMED_SCOPE.sub("", name)
    operator = _OPERATOR.search(name)
    name = name[: operator.start()] if operator else name
    while (shorter := _BRACKETS.sub("", name)) != name:
        name = shorter
    return (name.rpartition(" ")[2] + (operator[0] if operator else "")).replace(",", ";")
