"""The passes over a fused block that do not speculate, `simplify` and `prune`. The optimizing tier has more."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.dataflow.liveness import is_live
from warplens.codegen.blocks.fusion import FusedBlock, FusedInstruction, MemoryEffect
from warplens.ir import ops
from warplens.ir.effects import Atomic, Call, Load, rewritten
from warplens.ir.nodes import Node, Substitution, constant, is_constant, leaf, walk
from warplens.ir.rules import remake
from warplens.program.operands import Register


def rewrite(
    block: FusedBlock, values: Substitution, on_access: Callable[[MemoryEffect], MemoryEffect] = lambda access: access
) -> FusedBlock:
    """Return a copy of a block with `values` applied to every expression, in the order of the instructions.

    `on_access` sees each rewritten access, and may replace its results. A call that no lane makes is dropped, and
    its results are zeros.
    """
    new = FusedBlock()
    for old in block.instructions:
        instruction = FusedInstruction(old.pc, values(old.guard))
        for before in old.accesses:
            access = rewritten(before, values)
            if isinstance(access, Call) and is_constant(access.when, 0):
                values.known.update((node, constant(node.type, 0)) for node in access.results)
                continue
            access = on_access(_with_uniform_results(access))
            if isinstance(before, Load | Atomic | Call) and isinstance(access, Load | Atomic | Call):
                values.known.update(zip(before.results, access.results, strict=True))
            instruction.accesses.append(access)
        instruction.results = list(map(values, old.results))
        new.instructions.append(instruction)
    new.transfers = [rewritten(transfer, values) for transfer in block.transfers]
    new.probes = [probe._replace(when=values(probe.when)) for probe in block.probes]
    new.registers = {register: values(node) for register, node in block.registers.items()}
    return new


def _with_uniform_results(access: MemoryEffect) -> MemoryEffect:
    """Mark a load's results as uniform exactly if its address is uniform. Other effects are unchanged."""
    if not isinstance(access, Load):
        return access
    results = tuple(leaf(ops.LOADED, node.type, node.detail, access.access.is_uniform) for node in access.results)
    return access if results == access.results else replace(access, results=results)


def simplify(block: FusedBlock) -> FusedBlock:
    """Apply the rules of `ir` across instructions."""
    return rewrite(block, Substitution(remake))


class Pruned(NamedTuple):
    """A block's work after dead code is removed.

    `registers` are those to store, and `needed` has every value that the stores and the effects use. `order` lists, for
    each instruction, the values that it is the first to need. Computing them in that order keeps few of them live at
    once.
    """

    registers: dict[Register, Node]
    needed: set[Node]
    order: list[list[Node]]


def prune(block: FusedBlock, live: int, is_whole: bool) -> Pruned:
    """Remove dead code.

    `live` is the bit set of registers read later, and `is_whole` says that all 32 lanes are active.
    """

    def is_kept(register: Register) -> bool:
        # Liveness follows only the active lanes, but parked lanes share the uniform registers with them.
        is_shared = register.is_uniform and (register.copy or register.file == "B" or not is_whole)
        return bool(is_shared) or is_live(register, live)

    registers = {register: node for register, node in block.registers.items() if is_kept(register)}
    needed = set(walk([*registers.values(), *block.inputs]))
    seen: set[Node] = set()
    order = []
    for instruction in block.instructions:
        nodes = _deepest_first(instruction.results, seen)
        seen.update(nodes)
        order.append([node for node in nodes if node in needed])
    return Pruned(registers, needed, order)


def _deepest_first(roots: list[Node], known: set[Node]) -> list[Node]:
    """Walk as `walk` does, but start with each node's deepest argument, so that no short one waits for a long one."""
    depths: dict[Node, int] = {}
    for node in walk(roots, known):
        depths[node] = 1 + max((depths.get(arg, 0) for arg in node.args), default=0)
    order: dict[Node, None] = {}
    stack = [root for root in reversed(roots) if root in depths]
    while stack:
        if missing := [arg for arg in stack[-1].args if arg in depths and arg not in order]:
            stack.append(max(missing, key=depths.__getitem__))
        else:
            order[stack.pop()] = None
    return list(order)
