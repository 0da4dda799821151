"""Join the instructions of a basic block into one graph of values, in which registers are only names."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from warplens.analysis.flow import Block, Flow
from warplens.ir.effects import Atomic, Branch, Call, Control, Effect, Fence, Load, Semantics, Store, Write, rewritten
from warplens.ir.nodes import ACROSS_LANES, Node, is_constant, leaf, make, register_leaf, walk
from warplens.program.operands import Register

MemoryEffect = Load | Store | Atomic | Fence | Call


@dataclass
class Step:
    """An instruction's part in the block: its memory accesses, then the values that it gives to registers."""

    pc: int
    guard: Node
    accesses: list[MemoryEffect] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)


class Fused:
    """`registers` has the last value of each register written, which is right for the active lanes only."""

    def __init__(self, flow: Flow, block: Block) -> None:
        self.steps: list[Step] = []
        self.registers: dict[Register, Node] = {}
        self.transfers: list[Branch | Control] = []
        self.needed: set[Node] = set()
        self._known: dict[Node, Node] = {}
        self._guarded: dict[Node, Node] = {}
        for pc in block.indices:
            if isinstance(meaning := flow.meanings[pc], Semantics):
                self._add(pc, meaning)

    def keep(self, kept: Iterable[Node]) -> list[list[Node]]:
        """For each step, the values of its results that `kept` or an effect needs, and that no earlier step has."""
        effects = [*(access for step in self.steps for access in step.accesses), *self.transfers]
        needed = self.needed = set(walk([*kept, *(node for effect in effects for node in inputs(effect))]))
        seen: set[Node] = set()
        order = []
        for step in self.steps:
            nodes = list(walk(step.results, seen))
            seen.update(nodes)
            order.append([node for node in nodes if node in needed])
        return order

    def _add(self, pc: int, semantics: Semantics) -> None:
        self._known, self._guarded = {}, {}
        step = Step(pc, self._value(semantics.guard))
        written: dict[Register, Node] = {}
        for effect in semantics.effects:
            is_guarded = semantics.guard.op != "constant" and _lanes_of(effect) is semantics.guard
            value = functools.partial(self._value, guard=step.guard if is_guarded else None)
            self._effect(rewritten(effect, value), step, written)
        self.registers |= written
        step.results = list(written.values())
        self.steps.append(step)

    def _effect(self, effect: Effect, step: Step, written: dict[Register, Node]) -> None:
        match effect:
            case Write(register, value, when):
                written[register] = self._choose(when, value, self._value(register_leaf(register)))
            case Call(when=when, results=()) if is_constant(when, 0):
                pass
            case Load() | Atomic() | Call():
                results = self._results(step, effect)
                for known in (self._known, self._guarded):
                    known.update(zip(effect.results, results, strict=True))
                self._access(step, replace(effect, results=results))
            case Store() | Fence():
                self._access(step, effect)
            case Branch() | Control():
                self.transfers.append(effect)

    def _results(self, step: Step, effect: Load | Atomic | Call) -> tuple[Node, ...]:
        uniform = isinstance(effect, Load) and effect.access.is_uniform
        return tuple(leaf("loaded", node.type, (step.pc, node.detail), uniform) for node in effect.results)

    def _value(self, root: Node, guard: Node | None = None) -> Node:
        """With a `guard`, the value matters only where that holds. So what was written under it is simply there."""
        known = self._guarded if guard else self._known
        for node in walk([root], known):
            if guard and node.op in ACROSS_LANES:
                known[node] = self._value(node)
            elif node.args:
                known[node] = self._make(node, [known[arg] for arg in node.args])
            elif node.op == "clock":
                known[node] = leaf("clock", node.type, len(self.steps), uniform=True)
            elif node.op == "register" and (value := self.registers.get(node.detail)):
                known[node] = value.args[1] if value.op == "select" and value.args[0] is guard else value
            else:
                known[node] = self._leaf(node)
        return known[root]

    def _choose(self, when: Node, new: Node, old: Node) -> Node:
        return make("select", new.type, when, new, old)

    def _access(self, step: Step, effect: MemoryEffect) -> None:
        step.accesses.append(effect)

    def _make(self, like: Node, args: Sequence[Node]) -> Node:
        return make(like.op, like.type, *args, detail=like.detail)

    def _leaf(self, node: Node) -> Node:
        return node


def _lanes_of(effect: Effect) -> Node | None:
    """Where an effect takes place, if its values matter nowhere else."""
    if isinstance(effect, Load | Store | Atomic):
        return effect.access.when
    return effect.when if isinstance(effect, Write) else None


def inputs(effect: Effect) -> list[Node]:
    found: list[Node] = []

    def note(node: Node) -> Node:
        found.append(node)
        return node

    rewritten(effect, note)
    return found
