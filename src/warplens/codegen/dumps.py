"""Print a basic block's `ir` for `WARPLENS_DEBUG=ir`, with one numbered value or one effect on each line."""

import dataclasses
from collections.abc import Iterable, Mapping
from enum import Enum

from warplens import settings
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.ir import ops
from warplens.ir.effects import Effect, Semantics
from warplens.ir.nodes import Node, walk
from warplens.ir.routines import Routine
from warplens.native.decorators import symbol
from warplens.program.operands import Register


def dump_block(block: BasicBlock, effects: Iterable[Effect], registers: Mapping[Register, Node] = {}) -> None:
    """Print the effects of a basic block in order, and then the values that it leaves in `registers`."""
    listing = _Listing()
    listing.add_effects(effects)
    for register, node in registers.items():
        listing.lines.append(f"{register} = {listing.text(node)}")
    listing.print(block)


def dump_instructions(flow: Flow, blocks: Iterable[BasicBlock]) -> None:
    """Print basic blocks as the interpreter runs them: the effects of one instruction after another, with no passes."""
    for block in blocks:
        listing = _Listing()
        for pc in block.indices:
            listing.begin_instruction(f"; {flow.code.instructions[pc]}")
            meaning = flow.meanings[pc]
            listing.add_effects(meaning.effects if isinstance(meaning, Semantics) else ())
        listing.print(block)


class _Listing:
    """Collects the lines of a dump. A value is defined on a line of its own before the first line that uses it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Node, str] = {}

    def begin_instruction(self, heading: str) -> None:
        """Forget the values so far, since a register that is read from here on may have changed."""
        self.lines.append(heading)
        self._names.clear()

    def add_effects(self, effects: Iterable[Effect]) -> None:
        for effect in effects:
            self.lines.append(self.text(effect))

    def print(self, block: BasicBlock) -> None:
        settings.debug_print("\n  ".join([f"basic block {block.start}-{block.end - 1}:", *self.lines]))

    def text(self, item: object) -> str:
        """Format a value, an effect or a field of an effect. Fields that have their defaults are left out."""
        if isinstance(item, Node):
            return self._name(item)
        if isinstance(item, Enum):
            return str(item.name)
        if isinstance(item, Routine):
            return item.symbol
        if type(item) is tuple:
            return f"[{', '.join(map(self.text, item))}]"
        if dataclasses.is_dataclass(item) and not isinstance(item, Register):
            fields = (field.name for field in dataclasses.fields(item) if getattr(item, field.name) != field.default)
            return f"{type(item).__name__}({', '.join(f'{name}={self.text(getattr(item, name))}' for name in fields)})"
        return symbol(item) if callable(item) else str(item)

    def _name(self, root: Node) -> str:
        for node in walk([root], self._names):
            if node.op is ops.CONSTANT:
                self._names[node] = hex(node.detail)
                continue
            detail = [] if node.detail is None else [self.text(node.detail)]
            operands = ", ".join([*(self._names[arg] for arg in node.args), *detail])
            name = self._names[node] = f"v{len(self.lines)}"
            self.lines.append(f"{name} = {'uniform ' * node.uniform}{node.type} {node.op.name} {operands}".rstrip())
        return self._names[root]
