"""Join the instructions of a basic block into one graph of values, in which registers are only names.

Each read of a register becomes the value that the block last gave it. Nothing is simplified yet, so that later passes
find each instruction's patterns as its definition wrote them.
"""

from dataclasses import dataclass, field, replace

from warplens.analysis.cfg.flow import BasicBlock, Flow, Probe
from warplens.ir import ops
from warplens.ir.effects import (
    Accessing,
    Atomic,
    Branch,
    Call,
    Control,
    Effect,
    Fence,
    Load,
    Semantics,
    Store,
    Write,
    inputs,
    rewritten,
)
from warplens.ir.nodes import Node, build, is_constant, leaf, register_leaf, walk
from warplens.ir.ops import LaneScope
from warplens.program.operands import Register

MemoryEffect = Accessing | Fence | Call


@dataclass
class FusedInstruction:
    """One instruction of a fused block, with its memory accesses and the values that it writes to registers."""

    pc: int
    guard: Node
    accesses: list[MemoryEffect] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)


@dataclass
class FusedBlock:
    """A basic block as one graph of values.

    `registers` has the last value written to each register, which is valid in the active lanes only. `transfers` are
    the changes of control at the end of the block. The `probes` are counted there too, after every check.
    """

    instructions: list[FusedInstruction] = field(default_factory=list)
    registers: dict[Register, Node] = field(default_factory=dict)
    transfers: list[Branch | Control] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)

    @property
    def accesses(self) -> list[MemoryEffect]:
        return [access for instruction in self.instructions for access in instruction.accesses]

    @property
    def inputs(self) -> list[Node]:
        """The values that the block's accesses, transfers and probes take."""
        taken = [node for effect in (*self.accesses, *self.transfers) for node in inputs(effect)]
        return [*taken, *(probe.when for probe in self.probes)]


def fuse(flow: Flow, *blocks: BasicBlock) -> FusedBlock:
    """Fuse a basic block, or a path of them. An instruction that is not modelled comes last, and is left out."""
    fused = FusedBlock()
    for pc in (pc for block in blocks for pc in block.indices):
        if isinstance(meaning := flow.meanings[pc], Semantics):
            fused.probes += [Probe(counter, _Reader(fused).value(when)) for counter, when in flow.probes.get(pc, ())]
            _append(fused, pc, meaning)
    return fused


def _append(block: FusedBlock, pc: int, meaning: Semantics) -> None:
    """Add an instruction to the end of a fused block. All its reads see the registers from before its writes."""
    reader = _Reader(block)
    instruction = FusedInstruction(pc, reader.value(meaning.guard))
    written: dict[Register, Node] = {}
    for original in meaning.effects:
        is_guarded = meaning.guard.op is not ops.CONSTANT and _lanes_of(original) is meaning.guard
        effect = reader.effect(original, instruction.guard if is_guarded else None)
        match effect:
            case Write(register, value, when) if is_constant(when, 1):
                written[register] = value
            case Write(register, value, when):
                written[register] = build(ops.SELECT, value.type, when, value, reader.value(register_leaf(register)))
            case Load() | Atomic() | Call():
                results = tuple(leaf(ops.LOADED, node.type, (pc, node.detail), node.uniform) for node in effect.results)
                reader.define(effect.results, results)
                instruction.accesses.append(replace(effect, results=results))
            case Store() | Fence():
                instruction.accesses.append(effect)
            case Branch() | Control():
                block.transfers.append(effect)
    block.registers |= written
    instruction.results = list(written.values())
    block.instructions.append(instruction)


class _Reader:
    """Rewrites one instruction's expressions in terms of the values that the block has computed before it."""

    def __init__(self, block: FusedBlock) -> None:
        self._block = block
        self._in_all_lanes: dict[Node, Node] = {}
        self._under_guard: dict[Node, Node] = {}

    def define(self, leaves: tuple[Node, ...], values: tuple[Node, ...]) -> None:
        """Make the leaves that stand for an effect's results read as `values` from now on."""
        for known in (self._in_all_lanes, self._under_guard):
            known.update(zip(leaves, values, strict=True))

    def effect(self, effect: Effect, guard: Node | None) -> Effect:
        return rewritten(effect, lambda node: self.value(node, guard))

    def value(self, root: Node, guard: Node | None = None) -> Node:
        """Rewrite an expression, replacing each register by its current value.

        With a `guard`, the result matters only in the lanes where the guard holds. A register that was written under
        the same guard then reads as the written value, with no `SELECT`.
        """
        known = self._under_guard if guard else self._in_all_lanes
        for node in walk([root], known):
            if guard and node.op.scope is not LaneScope.LANE:
                known[node] = self.value(node)
            elif node.op is ops.NAMED:
                known[node] = node.detail.inlined([known[arg] for arg in node.args])
            elif node.args:
                known[node] = build(node.op, node.type, *[known[arg] for arg in node.args], detail=node.detail)
            elif node.op is ops.CLOCK:
                known[node] = leaf(ops.CLOCK, node.type, len(self._block.instructions), uniform=True)
            elif node.op is ops.REGISTER and (value := self._block.registers.get(node.detail)):
                known[node] = value.args[1] if value.op is ops.SELECT and value.args[0] is guard else value
            else:
                known[node] = node
        return known[root]


def _lanes_of(effect: Effect) -> Node | None:
    """Return the predicate of an effect whose values matter only where that predicate holds, or else None."""
    if isinstance(effect, Accessing):
        return effect.access.when
    return effect.when if isinstance(effect, Write) else None
