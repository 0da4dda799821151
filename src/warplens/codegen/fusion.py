"""Join the instructions of a basic block into one graph of values, in which registers are only names."""

from dataclasses import dataclass, field, replace

from warplens.ir.effects import Atomic, Branch, Call, Control, Effect, Fence, Load, Semantics, Store, Write, rewritten
from warplens.ir.nodes import Node, leaf, make, walk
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

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.registers: dict[Register, Node] = {}
        self.transfers: list[Branch | Control] = []
        self._known: dict[Node, Node] = {}

    def add(self, pc: int, semantics: Semantics) -> None:
        self._known = {}
        step = Step(pc, self._value(semantics.guard))
        written: dict[Register, Node] = {}
        for effect in semantics.effects:
            self._effect(effect, step, written)
        self.registers |= written
        step.results = list(written.values())
        self.steps.append(step)

    def _effect(self, given: Effect, step: Step, written: dict[Register, Node]) -> None:
        match effect := rewritten(given, self._value):
            case Write(register, value, when):
                old = self._value(leaf("register", value.type, register, register.is_uniform))
                written[register] = make("select", value.type, when, value, old)
            case Load() | Atomic() | Call():
                uniform = isinstance(effect, Load) and effect.access.is_uniform
                step.accesses.append(replace(effect, results=self._fresh(step, effect.results, uniform)))
            case Store() | Fence():
                step.accesses.append(effect)
            case Branch() | Control():
                self.transfers.append(effect)

    def _fresh(self, step: Step, results: tuple[Node, ...], uniform: bool) -> tuple[Node, ...]:
        self._known |= {node: leaf("loaded", node.type, (step.pc, node.detail), uniform) for node in results}
        return tuple(map(self._value, results))

    def _value(self, root: Node) -> Node:
        known = self._known
        for node in walk([root], known):
            if node.args:
                known[node] = make(node.op, node.type, *(known[arg] for arg in node.args), detail=node.detail)
            elif node.op == "clock":
                known[node] = leaf("clock", node.type, len(self.steps), uniform=True)
            else:
                known[node] = self.registers.get(node.detail, node) if node.op == "register" else node
        return known[root]


def inputs(effect: Effect) -> list[Node]:
    found: list[Node] = []

    def note(node: Node) -> Node:
        found.append(node)
        return node

    rewritten(effect, note)
    return found
