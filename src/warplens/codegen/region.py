"""Compile a run of basic blocks into one function. This writes the control flow, and an `Emitter` writes each block.

The function takes a warp and runs it from `Warp.pc`. It leaves the new `pc` there, and returns a `Next`.
Inside a block, values stay in host registers; between blocks they are in the `Warp`. The active lanes never change
within the function: whatever changes them calls a service and returns.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from warplens.analysis.cfg.flow import BasicBlock, Flow, Meaning
from warplens.codegen.blocks.fusion import FusedBlock
from warplens.codegen.blocks.passes import Pruned
from warplens.codegen.lowering.accesses import STOPPED, WORKER
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.variants import ENTRY, Stepping
from warplens.ir.effects import Action, Atomic, Branch, Control, Semantics, Space
from warplens.ir.nodes import is_constant
from warplens.native.host import Host
from warplens.native.marks import NativeFunction
from warplens.native.records import offset_of
from warplens.native.writer import ALIGNED_STACK, Function
from warplens.runtime.control import services
from warplens.runtime.state import STREAMING_SLICE_INSTRUCTIONS, TIME_SLICE_INSTRUCTIONS, Next, Warp, WorkerState

# When no lanes are elsewhere, these change nothing.
IDLE_IF_CONVERGED = frozenset({Action.CONVERGE, Action.LEAVE_BARRIER, Action.SYNC_WARP, Action.YIELD})
NAMES_TARGET = frozenset({Action.PUSH, Action.BEGIN_COLLECTIVE})
_PAUSES = frozenset({Action.BLOCK_BARRIER, Action.YIELD, Action.SLEEP, Action.PAUSE})


class RegionBuilder:
    """A region's function, while it is written. `live` has its blocks, with the registers to keep at their ends."""

    def __init__(
        self,
        flow: Flow,
        live: dict[BasicBlock, int],
        host: Host,
        is_whole: bool = False,
        stepping: Stepping | None = None,
    ) -> None:
        self.flow = flow
        self.live = live
        self.host = host
        self.is_whole = is_whole
        self.stepping = stepping
        self.starts = sorted(block.start for block in live)
        out = self.out = Function(ENTRY, "i64", [f"ptr {WARP}"], ALIGNED_STACK)
        out.do(f"{WORKER} = load ptr, ptr {out.at(WARP, offset_of(Warp, 'worker'))}")
        self.warp = out.value(f"ptrtoint ptr {WARP} to i64")
        self.active = WHOLE_WARP if is_whole else out.field("i32", WARP, Warp, "active")

    def switch(self, pc: str, prefix: str = "at") -> None:
        """Go to the label that has a prefix and then the start of a block. With `at`, that is the block itself."""
        cases = " ".join(f"i64 {start}, label %{prefix}{start}" for start in self.starts)
        self.out.do(f"switch i64 {pc}, label %nowhere [{cases}]")

    def notify(self, functions: Sequence[NativeFunction | None], *arguments: str | int) -> None:
        """Call each observer's function for an event. A lone one has chosen every warp that runs this code."""
        assert self.stepping
        out = self.out
        is_alone = sum(events.needs_steps for events in self.stepping.observers) == 1
        for position, function in enumerate(functions):
            if function is None:
                continue
            skip = out.fresh()
            if not is_alone:
                chosen = out.value(f"and i64 {out.field('i64', WARP, Warp, 'observers')}, {1 << position}")
                out.require(out.value(f"icmp ne i64 {chosen}, 0"), skip, likely=False)
            state = out.load("i64", WORKER, offset_of(WorkerState, "observer_states") + 8 * position)
            out.call_native(function, state, self.warp, *arguments)
            out.jump(skip)
            out.start(skip)


class LoweredBlock(NamedTuple):
    """A block whose accesses are made, and whose registers are yet to be stored."""

    fused: FusedBlock
    pruned: Pruned
    values: Lowering


class Emitter(Protocol):
    """A tier of code. The last three methods let one keep registers in a form of its own between blocks."""

    def enter(self, pc: str) -> None:
        """Go to the block that starts at `pc`."""

    def compute(self, block: BasicBlock) -> LoweredBlock: ...

    def store(self, lowered: LoweredBlock) -> None: ...

    def cross(self, target: int) -> None:
        """The active lanes are about to go on together to another block."""

    def part(self) -> None:
        """The active lanes may be about to go different ways, or to a place that only the runtime knows."""

    def will_resume(self, pc: int, lanes: str) -> None:
        """These lanes, if there are any, are leaving the function and will go on at `pc` as they are."""


def write_region(region: RegionBuilder, emitter: Emitter) -> Function:
    out = region.out
    emitter.enter(out.field("i64", WARP, Warp, "pc"))
    out.start("nowhere")
    out.do("unreachable")
    out.start(STOPPED)
    out.do(f"ret i64 {Next.END_SLICE.value}")
    for block in region.live:
        out.start(f"at{block.start}")
        _write_block(region, emitter, block)
    return out


class _Transfer(NamedTuple):
    """A change of control, with its lanes and its scalars computed."""

    effect: Branch | Control
    lanes: str
    scalars: list[str]


def _write_block(region: RegionBuilder, emitter: Emitter, block: BasicBlock) -> None:
    out = region.out
    last = block.end - 1
    lowered = emitter.compute(block)
    fused, _, values = lowered

    # Everything that reads a register's old value comes before the stores.
    executing = values.executing(fused.instructions[-1].guard) if region.stepping and fused.instructions else None
    transfers = [_prepare(values, effect) for effect in fused.transfers]
    emitter.store(lowered)
    fuel = out.value(f"sub i64 {out.field('i64', WARP, Warp, 'fuel')}, {len(fused.instructions)}")
    out.store("i64", fuel, WARP, offset_of(Warp, "fuel"))

    if region.stepping and executing:
        _announce_step(region, region.stepping, last, executing, transfers)
    if len(fused.instructions) < len(block.indices):
        out.do(f"ret i64 {out.call_native(services.refuse, region.warp, last)}")
        return
    exits = _Exits(region, emitter, last, fuel)
    for effect, lanes, scalars in transfers:
        if isinstance(effect, Branch):
            exits.branch(effect, lanes)
        else:
            exits.control(effect, lanes, scalars)
    exits.go(block.end)


def _announce_step(
    region: RegionBuilder, stepping: Stepping, pc: int, executing: str, transfers: list[_Transfer]
) -> None:
    for effect, _, scalars in transfers:
        if isinstance(effect, Control) and effect.action is Action.BLOCK_BARRIER:
            name, threads, _ = scalars
            region.notify([events.on_barrier for events in stepping.observers], name, threads)
    taken = next((transfer.lanes for transfer in transfers if isinstance(transfer.effect, Branch)), "0")
    functions = [events.on_step for events in stepping.observers]
    region.notify(functions, pc, region.out.widen(executing), region.out.widen(taken))


def _prepare(values: Lowering, effect: Branch | Control) -> _Transfer:
    scalars = []
    if isinstance(effect, Control):
        scalars = [values.out.widen(values.value_of(scalar)) for scalar in effect.scalars]
        if effect.per_lane:
            values.store(effect.per_lane, WORKER, offset_of(WorkerState, "low"))
    return _Transfer(effect, values.executing(effect.when), scalars)


class _Exits:
    """The ways out of a block whose last instruction is at `pc`. Code goes on after each, if no lane takes it."""

    def __init__(self, region: RegionBuilder, emitter: Emitter, pc: int, fuel: str) -> None:
        self._region = region
        self._out = region.out
        self._emitter = emitter
        self._pc = pc
        self._fuel = fuel

    def branch(self, branch: Branch, lanes: str) -> None:
        region = self._region
        out = self._out
        target = region.flow.code.index_at[branch.target]
        not_taken = out.fresh()
        diverged = out.fresh()
        if not is_constant(branch.when, 1):
            out.require(out.value(f"icmp ne i32 {lanes}, 0"), not_taken, likely=False)
            out.require(out.value(f"icmp eq i32 {lanes}, {region.active}"), diverged)
        self.go(target)
        out.start(diverged)
        self._emitter.part()
        self._emitter.will_resume(target, lanes)
        self._emitter.will_resume(self._pc + 1, self._others(lanes))
        out.do(f"ret i64 {out.call_native(services.diverge, region.warp, self._pc, out.widen(lanes), target)}")
        out.start(not_taken)

    def control(self, control: Control, lanes: str, scalars: list[str]) -> None:
        region = self._region
        out = self._out
        if control.action in IDLE_IF_CONVERGED and region.is_whole:
            return
        skip = out.fresh()
        out.require(out.value(f"icmp ne i32 {lanes}, 0"), skip, likely=False)
        if control.action in IDLE_IF_CONVERGED:
            out.require(out.value(f"icmp ne i64 {out.field('i64', WARP, Warp, 'path_count')}, 0"), skip, likely=False)
        self._announce(control, lanes)
        arguments: list[str | int] = [region.warp, self._pc, out.widen(lanes), *scalars]
        if control.action in NAMES_TARGET:
            arguments.append(self._pc + 1 if control.target is None else region.flow.code.index_at[control.target])
        outcome = out.call_native(services.SERVICES[control.action], *arguments)
        if control.action is Action.PUSH:
            out.branch(out.value(f"icmp ne i64 {outcome}, 0"), skip, STOPPED)
        else:
            out.do(f"ret i64 {outcome}")
        out.start(skip)

    def _announce(self, control: Control, lanes: str) -> None:
        """Tell the emitter what a service is about to do with the lanes."""
        out = self._out
        following = self._pc + 1
        if control.action in _PAUSES and is_constant(control.when, 1):
            self._emitter.cross(following)
            self._emitter.will_resume(following, lanes)
        elif control.action is Action.EXIT:
            all_gone = out.fresh()
            out.require(out.value(f"icmp ne i32 {lanes}, {self._region.active}"), all_gone, likely=False)
            self._emitter.part()
            self._emitter.will_resume(following, self._others(lanes))
            out.jump(all_gone)
            out.start(all_gone)
        elif control.action is not Action.PUSH:
            self._emitter.part()

    def go(self, target: int) -> None:
        """Stay in this function if it has the target, checking on each loop that the warp's turn is not over."""
        region = self._region
        out = self._out
        is_loop = target <= self._pc
        self._emitter.cross(target)
        if is_loop and streams(region.flow.meanings[target : self._pc + 1]):
            stay = out.fresh()
            out.require(is_short_turn_over(out, self._fuel), stay, likely=False)
            self._leave(target, Next.END_SLICE)
            out.start(stay)
        if target in region.starts and not region.stepping:
            if not is_loop:
                out.jump(f"at{target}")
                return
            out_of_fuel = out.fresh()
            out.require(out.value(f"icmp sgt i64 {self._fuel}, 0"), out_of_fuel)
            out.jump(f"at{target}")
            out.start(out_of_fuel)
        self._leave(target, Next.CHECK_FUEL if is_loop else Next.GO_ON)

    def _leave(self, target: int, outcome: Next) -> None:
        self._emitter.will_resume(target, self._region.active)
        self._out.store("i64", target, WARP, offset_of(Warp, "pc"))
        self._out.do(f"ret i64 {outcome.value}")

    def _others(self, lanes: str) -> str:
        return self._out.value(f"xor i32 {self._region.active}, {lanes}")


def is_short_turn_over(out: Function, fuel: str) -> str:
    return out.value(f"icmp sle i64 {fuel}, {TIME_SLICE_INSTRUCTIONS - STREAMING_SLICE_INSTRUCTIONS}")


def streams(loop: Sequence[Meaning]) -> bool:
    """Whether a short loop uses global memory, and neither waits for other warps nor signals to them."""
    meanings = (meaning for meaning in loop[: STREAMING_SLICE_INSTRUCTIONS + 1] if isinstance(meaning, Semantics))
    used = [e for meaning in meanings for e in meaning.accesses if e.access.space in (Space.GLOBAL, Space.GENERIC)]
    is_plain = not any(isinstance(effect, Atomic) or effect.access.volatile for effect in used)
    return bool(used) and is_plain and len(loop) <= STREAMING_SLICE_INSTRUCTIONS
