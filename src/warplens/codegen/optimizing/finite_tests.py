"""Drop the tests for NaNs and infinities that a later test implies.

A sum or a product is finite only if its operands are. Optimized code assumes that no lane makes a rare call, and runs
the basic block in baseline code if one does. So of a chain of such arithmetic, only the last result needs its test.
"""

from collections.abc import Iterable
from dataclasses import replace

from warplens.analysis.solver import reachable
from warplens.codegen.blocks.fusion import FusedBlock, MemoryEffect
from warplens.ir import ops
from warplens.ir.effects import RareCall
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.types import BOOL, F32

_INFINITY = F32.encode(float("inf"))
_KEEPING_SPECIAL = frozenset({ops.FADD, ops.FMUL, ops.FMA, ops.FNEG, ops.FABS, ops.CANONICAL})


def _tested(effect: MemoryEffect) -> Node | None:
    """Return the float `x`, if an effect is a rare call in the lanes where `abs(x) < inf` does not hold."""
    if not isinstance(effect, RareCall) or effect.when.op is not ops.XOR or not is_constant(effect.when.args[1], 1):
        return None
    test = effect.when.args[0]
    is_bound = test.op is ops.FCMP and test.detail == "olt" and test.args[1].type is F32
    is_bound = is_bound and is_constant(test.args[1], _INFINITY) and test.args[0].op is ops.FABS
    return test.args[0].args[0] if is_bound else None


def _operands(node: Node) -> Iterable[Node]:
    return node.args if node.op in _KEEPING_SPECIAL else ()


def without_implied_tests(block: FusedBlock, harmless: int) -> FusedBlock:
    """Disable the implied tests among a block's first `harmless` accesses. Every access keeps its position."""
    tested = {id(effect): value for effect in block.accesses[:harmless] if (value := _tested(effect))}
    implied = reachable((arg for value in tested.values() for arg in _operands(value)), _operands)
    if implied.isdisjoint(tested.values()):
        return block

    def changed(effect: MemoryEffect) -> MemoryEffect:
        if isinstance(effect, RareCall) and tested.get(id(effect)) in implied:
            return replace(effect, when=constant(BOOL, 0))
        return effect

    instructions = [replace(each, accesses=list(map(changed, each.accesses))) for each in block.instructions]
    return replace(block, instructions=instructions)
