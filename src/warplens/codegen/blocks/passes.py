"""The passes over a fused block that need no guesses: `simplify` and `prune`. Tuned code has more of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.dataflow.liveness import BIT
from warplens.codegen.blocks.fusion import FusedBlock, FusedInstruction, MemoryEffect
from warplens.ir import ops
from warplens.ir.effects import Atomic, Call, Load, inputs, rewritten
from warplens.ir.nodes import Node, Substitution, is_constant, leaf, walk
from warplens.ir.rules import remake
from warplens.program.operands import Register


def rewrite(
    block: FusedBlock, values: Substitution, on_access: Callable[[MemoryEffect], MemoryEffect] = lambda access: access
) -> FusedBlock:
    """A block with every value substituted, in the order of its instructions. `on_access` may replace results."""
    new = FusedBlock()
    for old in block.instructions:
        instruction = FusedInstruction(old.pc, values(old.guard))
        for before in old.accesses:
            access = rewritten(before, values)
            if isinstance(access, Call) and not access.results and is_constant(access.when, 0):
                continue
            access = on_access(_with_uniform_results(access))
            if isinstance(before, Load | Atomic | Call) and isinstance(access, Load | Atomic | Call):
                values.known.update(zip(before.results, access.results, strict=True))
            instruction.accesses.append(access)
        instruction.results = list(map(values, old.results))
        new.instructions.append(instruction)
    new.transfers = [rewritten(transfer, values) for transfer in block.transfers]
    new.registers = {register: values(node) for register, node in block.registers.items()}
    return new


def _with_uniform_results(access: MemoryEffect) -> MemoryEffect:
    """A load's results are uniform exactly if its address is."""
    if not isinstance(access, Load):
        return access
    results = tuple(leaf(ops.LOADED, node.type, node.detail, access.access.is_uniform) for node in access.results)
    return access if results == access.results else replace(access, results=results)


def simplify(block: FusedBlock) -> FusedBlock:
    """Apply the rules of `ir` across instructions."""
    return rewrite(block, Substitution(remake))


class Pruned(NamedTuple):
    """What is left of a block's work: the registers to store, and all the values that those and the effects need.

    `order` has, for each instruction, the values that it is the first to need. That keeps few of them alive at once.
    """

    registers: dict[Register, Node]
    needed: set[Node]
    order: list[list[Node]]


def prune(block: FusedBlock, live: int, is_whole: bool) -> Pruned:
    """Remove dead code. `live` has the registers that are read later, and `is_whole` says that no lane is elsewhere."""

    def is_kept(register: Register) -> bool:
        # Liveness follows these lanes only, but those that are elsewhere share the uniform registers.
        is_shared = register.is_uniform and (register.copy or register.file == "B" or not is_whole)
        return bool(is_shared or BIT[register.visible] & live)

    registers = {register: node for register, node in block.registers.items() if is_kept(register)}
    taken = [node for effect in (*block.accesses, *block.transfers) for node in inputs(effect)]
    needed = set(walk([*registers.values(), *taken]))
    seen: set[Node] = set()
    order = []
    for instruction in block.instructions:
        nodes = list(walk(instruction.results, seen))
        seen.update(nodes)
        order.append([node for node in nodes if node in needed])
    return Pruned(registers, needed, order)
