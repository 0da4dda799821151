"""Keep the vectors of a loop of one basic block in the host's registers, from one iteration to the next.

Each iteration still stores them in the warp, so every exit and every failed check finds them there. Only the loads go,
and with them the wait for a store to be forwarded, which is longer than most loops' own chains of arithmetic.
"""

from warplens.analysis.dataflow.liveness import BIT
from warplens.codegen.blocks.passes import Pruned
from warplens.codegen.lowering.values import WARP, Lowering
from warplens.codegen.optimizing.nan_bits import with_any_nan
from warplens.ir.nodes import register_leaf
from warplens.native.writer import vector
from warplens.runtime.state import register_offset


class CarriedVectors:
    """Emits the head of a loop. `latch` is the label that its backward branch must go to.

    It carries the R registers that the basic block both reads and writes as vectors, if they leave the host half of its
    registers. `exposed` has those whose NaNs must be canonical at the block's start.
    """

    def __init__(self, values: Lowering, pruned: Pruned, exposed: int) -> None:
        out = values.out
        self._values = values
        carried = {
            register: node if register.copy or BIT[register] & exposed else with_any_nan(node)
            for register, node in pruned.registers.items()
            if register.file == "R" and register_leaf(register) in pruned.needed
        }
        if 2 * len(carried) * len(values.groups) > values.host.vector_registers:
            carried = {}
        parts = [(register, group) for register in carried for group in values.groups]
        first = [values.load_part(WARP, register_offset(register), group) for register, group in parts]
        self._following = {out.fresh("%v"): (carried[register], group) for register, group in parts}
        self._head, self.latch = out.fresh(), out.fresh()
        before = out.current
        out.jump(self._head)
        out.start(self.latch)
        out.jump(self._head)
        out.start(self._head)
        for (register, group), old, new in zip(parts, first, self._following, strict=True):
            phi = out.value(f"phi {vector('i32', values.width)} [{old}, %{before}], [{new}, %{self.latch}]")
            values.define_part(register_leaf(register), group, phi)

    def close(self) -> None:
        """Name the values that the next iteration starts with. Call this once the registers have been stored."""
        type = vector("i32", self._values.width)
        for name, (node, group) in self._following.items():
            self._values.out.do(f"{name} = bitcast {type} {self._values.part(node, group)} to {type}")
