"""Compile a region, which is a run of basic blocks, into one function. An `Emitter` supplies the blocks' bodies.

The function takes a warp and runs it from `Warp.pc`. It leaves the new `pc` there, and returns a `Next`. Inside a basic
block, values stay in host registers; between basic blocks they are in the `Warp`. The active lanes never change within
the function: whatever changes them calls a service and returns.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warplens import settings
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen.blocks.fusion import FusedBlock
from warplens.codegen.blocks.passes import Pruned
from warplens.codegen.dumps import dump_block
from warplens.codegen.exits import DirectJump, ExitHooks, Exits, consume_fuel, jump_to, service_target
from warplens.codegen.lowering import probes
from warplens.codegen.lowering.accesses import STOPPED, WORKER
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.variants import ENTRY, Stepping
from warplens.ir.effects import Action, Branch, Control
from warplens.ir.nodes import is_constant
from warplens.native.decorators import NativeFunction
from warplens.native.host import Host
from warplens.native.records import offset_of
from warplens.native.writer import ALIGNED_STACK, FunctionWriter
from warplens.runtime.state import Next, Warp, WorkerState


class RegionBuilder:
    """Holds a region's function while it is emitted.

    `live` maps each basic block of the region to the registers that are live at its end. With `is_whole`, the code may
    assume that all 32 lanes are active. With `stepping`, it notifies observers.
    """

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
        out = self.out = FunctionWriter(ENTRY, "i64", [f"ptr {WARP}"], ALIGNED_STACK)
        out.do(f"{WORKER} = load ptr, ptr {out.at(WARP, offset_of(Warp, 'worker'))}")
        self.warp = out.value(f"ptrtoint ptr {WARP} to i64")
        self.active = WHOLE_WARP if is_whole else out.field("i32", WARP, Warp, "active")

    def switch(self, pc: str, label: Callable[[int], str] = "at{}".format) -> None:
        """Emit a jump to the `label` for the value of `pc`. The labels `at<pc>` are the basic blocks."""
        cases = " ".join(f"i64 {start}, label %{label(start)}" for start in self.starts)
        self.out.do(f"switch i64 {pc}, label %nowhere [{cases}]")

    def notify(self, functions: Sequence[NativeFunction | None], *arguments: str | int) -> None:
        """Emit a call of each observer's function for an event, if that observer has selected the warp.

        The test is left out when only one observer single-steps, since only its warps run this code.
        """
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
    """A basic block whose memory accesses have been emitted, but whose registers have not been stored yet."""

    fused: FusedBlock
    pruned: Pruned
    values: Lowering


class Emitter(ExitHooks, ABC):
    """A tier of compiled code. It emits the region's entry and the body of each basic block, but not the exits."""

    @abstractmethod
    def enter(self, pc: str) -> None:
        """Emit the dispatch to the basic block that starts at `pc`, which is an LLVM value."""

    @abstractmethod
    def compute(self, block: BasicBlock) -> LoweredBlock:
        """Run the tier's passes over a basic block, and emit its memory accesses and calls."""

    @abstractmethod
    def store(self, lowered: LoweredBlock) -> None:
        """Emit the stores of the registers that a basic block has written."""


def write_region(region: RegionBuilder, emitter: Emitter) -> FunctionWriter:
    """Emit the whole function of a region, and return it."""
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
    """A change of control, with the LLVM values of its lane mask and its scalar arguments."""

    effect: Branch | Control
    lanes: str
    scalars: list[str]


def _write_block(region: RegionBuilder, emitter: Emitter, block: BasicBlock) -> None:
    """Emit a basic block: its body, its register stores, its charge of fuel, any events, and its exits."""
    out = region.out
    last = block.end - 1
    lowered = emitter.compute(block)
    fused, pruned, values = lowered
    if settings.debugs("ir"):
        dump_block(block, [*fused.accesses, *fused.transfers], pruned.registers)

    # Everything that reads a register's old value comes before the stores.
    executing = values.executing(fused.instructions[-1].guard) if region.stepping and fused.instructions else None
    transfers = [_prepare(values, effect) for effect in fused.transfers]
    probes.emit(values, fused.probes)
    emitter.store(lowered)
    fuel = consume_fuel(out, len(fused.instructions))

    if region.stepping and executing:
        _announce_step(region, region.stepping, last, executing, transfers)
    labelled = () if region.stepping else region.starts  # Single-stepping code returns after every instruction.
    exits = Exits(out, region.warp, region.active, last, fuel, labelled, emitter)
    if len(fused.instructions) < len(block.indices):
        exits.refuse()
        return
    flow = region.flow
    for effect, lanes, scalars in (each for each in transfers if not is_constant(each.effect.when, 0)):
        is_conditional = not is_constant(effect.when, 1)
        if isinstance(effect, Branch):
            exits.branch(jump_to(flow, block, flow.code.index_at[effect.target]), lanes, is_conditional)
        else:
            target = service_target(flow, block, effect)
            exits.control(effect.action, lanes, scalars if target is None else [*scalars, target], is_conditional)
    exits.jump(DirectJump(block.end))


def _announce_step(
    region: RegionBuilder, stepping: Stepping, pc: int, executing: str, transfers: list[_Transfer]
) -> None:
    """Emit the `on_barrier` and `on_step` events of one instruction."""
    for effect, _, scalars in transfers:
        if isinstance(effect, Control) and effect.action is Action.BLOCK_BARRIER:
            name, threads, _ = scalars
            region.notify([events.on_barrier for events in stepping.observers], name, threads)
    taken = next((transfer.lanes for transfer in transfers if isinstance(transfer.effect, Branch)), "0")
    functions = [events.on_step for events in stepping.observers]
    region.notify(functions, pc, region.out.widen(executing), region.out.widen(taken))


def _prepare(values: Lowering, effect: Branch | Control) -> _Transfer:
    """Evaluate the inputs of a change of control, before the registers that they read are overwritten."""
    scalars = []
    if isinstance(effect, Control):
        scalars = [values.out.widen(values.value_of(scalar)) for scalar in effect.scalars]
        if effect.per_lane:
            values.store(effect.per_lane, WORKER, offset_of(WorkerState, "low"))
    return _Transfer(effect, values.executing(effect.when), scalars)
