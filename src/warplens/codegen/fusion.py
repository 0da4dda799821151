"""Join the instructions of a basic block into one graph of values, in which registers are only names."""

from dataclasses import dataclass, field, replace

from warplens.ir.effects import Access, Atomic, Branch, Control, Effect, Fence, Load, Semantics, Store, Write
from warplens.ir.nodes import Node, leaf, make, walk
from warplens.program.operands import Register

MemoryEffect = Load | Store | Atomic | Fence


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

    def _effect(self, effect: Effect, step: Step, written: dict[Register, Node]) -> None:
        match effect:
            case Write(register, value, when):
                old = self._value(leaf("register", value.type, register, register.is_uniform))
                written[register] = make("select", value.type, self._value(when), self._value(value), old)
            case Load(access, results):
                access = self._access(access)
                step.accesses.append(Load(access, self._fresh(step, results, access.is_uniform)))
            case Store(access, words):
                step.accesses.append(replace(effect, access=self._access(access), words=self._values(words)))
            case Atomic(access, operands, _, _, results):
                access, operands = self._access(access), self._values(operands)
                step.accesses.append(
                    replace(effect, access=access, operands=operands, results=self._fresh(step, results, False))
                )
            case Fence():
                step.accesses.append(effect)
            case Branch(_, when):
                self.transfers.append(replace(effect, when=self._value(when)))
            case Control(_, when, scalars, per_lane):
                per_lane = per_lane and self._value(per_lane)
                self.transfers.append(
                    replace(effect, when=self._value(when), scalars=self._values(scalars), per_lane=per_lane)
                )

    def _fresh(self, step: Step, results: tuple[Node, ...], uniform: bool) -> tuple[Node, ...]:
        self._known |= {node: leaf("loaded", node.type, (step.pc, node.detail), uniform) for node in results}
        return self._values(results)

    def _access(self, access: Access) -> Access:
        return replace(
            access, low=self._value(access.low), high=self._value(access.high), when=self._value(access.when)
        )

    def _values(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(map(self._value, nodes))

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


def inputs(effect: MemoryEffect | Branch | Control) -> list[Node]:
    match effect:
        case Branch():
            return [effect.when]
        case Control():
            return [effect.when, *effect.scalars, *([effect.per_lane] if effect.per_lane else [])]
        case Fence():
            return []
    values = effect.words if isinstance(effect, Store) else effect.operands if isinstance(effect, Atomic) else ()
    return [effect.access.low, effect.access.high, effect.access.when, *values]
