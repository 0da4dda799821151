"""The baseline tier, in which every register is 32 words and every access is checked in a shared routine.

Its passes are `fuse`, `simplify` and `prune`. It assumes nothing, so optimized code can always fall back on it.
"""

from warplens.analysis.cfg.flow import BasicBlock
from warplens.codegen.blocks.fusion import fuse
from warplens.codegen.blocks.passes import prune, simplify
from warplens.codegen.lowering import accesses, registers
from warplens.codegen.lowering.accesses import WORKER
from warplens.codegen.lowering.values import Lowering
from warplens.codegen.region import Emitter, LoweredBlock, RegionBuilder
from warplens.codegen.variants import Stepping
from warplens.ir.effects import Accessing
from warplens.native.records import offset_of
from warplens.runtime.state import WorkerState


class BaselineEmitter(Emitter):
    """Emits baseline code, and the single-stepping code that observers need."""

    def __init__(self, region: RegionBuilder) -> None:
        self._region = region

    def enter(self, pc: str) -> None:
        self._region.switch(pc)

    def compute(self, block: BasicBlock) -> LoweredBlock:
        region = self._region
        fused = simplify(fuse(region.flow, block))
        pruned = prune(fused, region.live[block], region.is_whole)
        values = Lowering(region.out, region.host, region.active)
        for instruction, nodes in zip(fused.instructions, pruned.order, strict=True):
            for access in instruction.accesses:
                accesses.emit(values, instruction.pc, access, pruned.needed)
                if region.stepping and isinstance(access, Accessing):
                    self._notify_access(values, region.stepping, instruction.pc, access)
            values.compute(nodes)
        return LoweredBlock(fused, pruned, values)

    def _notify_access(self, values: Lowering, stepping: Stepping, pc: int, effect: Accessing) -> None:
        """Emit the `on_access` event, with the addresses where observers expect them."""
        access = effect.access
        values.store(access.low, WORKER, offset_of(WorkerState, "low"))
        values.store(access.high, WORKER, offset_of(WorkerState, "high"))
        lanes = values.out.widen(values.executing(access.when))
        functions = [events.on_access for events in stepping.observers]
        self._region.notify(functions, pc, lanes, access.space.value, access.size, accesses.use_of(effect).value)

    def store(self, lowered: LoweredBlock) -> None:
        values = lowered.values
        may_be_whole = not self._region.stepping  # Single-stepping code is kept small instead.
        registers.store(
            values,
            lowered.pruned.registers,
            lambda vectors: registers.store_groups(values, vectors, values.groups, may_be_whole),
        )
