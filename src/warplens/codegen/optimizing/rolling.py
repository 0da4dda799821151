"""Emit a basic block's long arithmetic once, in a loop over the lane groups, rather than once for each group.

A host decodes only a few thousand instructions ahead of time, and longer code runs at half its speed. Inside the loop,
a register is read and written in place. Any other input that differs between lanes is staged before it.
"""

from collections import Counter
from collections.abc import Sequence

from warplens.codegen.lowering import registers
from warplens.codegen.lowering.routines import stage
from warplens.codegen.lowering.values import WHOLE_WARP, Lowering, needs_all_lanes
from warplens.ir import ops
from warplens.ir.nodes import Node, build, leaf, walk
from warplens.ir.types import U32

_FEWEST_OPERATIONS = 96
_OPERATIONS_FOR_A_STAGED_VALUE = 12


class RolledArithmetic:
    """The operations that a whole warp's `vectors` still need, in the `order` of the kernel's instructions."""

    def __init__(self, values: Lowering, vectors: registers.Registers, order: Sequence[Node]) -> None:
        self._values = values
        self._vectors = vectors
        every = list(walk(vectors.values()))
        outside = {n for n in every if n in values or not n.args or n.op is ops.AFFINE or needs_all_lanes(n)}
        inside = set(walk(vectors.values(), outside))
        self._operations = list(walk([*(node for node in order if node in inside), *vectors.values()], outside))
        self._uses = Counter([*(arg for node in self._operations for arg in node.args), *vectors.values()])
        self._inputs = [node for node in self._uses if node not in inside and not _is_read_in_place(node)]

    @property
    def is_worthwhile(self) -> bool:
        staged = sum(not node.uniform for node in self._inputs)
        return len(self._operations) >= max(_FEWEST_OPERATIONS, _OPERATIONS_FOR_A_STAGED_VALUE * staged)

    def emit(self, together: int) -> None:
        """Compute and store the vectors, for `together` lane groups in each iteration."""
        values = self._values
        out = values.out
        scalars = {node: values.value_of(node) for node in self._inputs if node.uniform}
        staged = {node: stage(node, values) for node in self._inputs if not node.uniform}
        # The lowering looks through operations for idioms, so it must see an input as a leaf.
        known = {node: leaf(ops.LOADED, node.type, ("input", i), node.uniform) for i, node in enumerate(self._inputs)}
        order = self._rebuild(known)
        with out.loop(range(0, len(values.groups), together)) as first:
            inner = Lowering(out, values.host, WHOLE_WARP, values.width)
            inner.warp = out.at(values.warp, out.value(f"mul i64 {first}, {4 * values.width}"))
            for node, value in scalars.items():
                inner.define(known[node], value)
            for node, table in staged.items():
                for group in range(together):
                    inner.define_part(known[node], group, table.load(out, out.value(f"add i64 {first}, {group}")))
            inner.compute(order, range(together))
            vectors = {register: known.get(node, node) for register, node in self._vectors.items()}
            registers.store_groups(inner, vectors, range(together))

    def _rebuild(self, known: dict[Node, Node]) -> list[Node]:
        """Rebuild each operation on the inputs in `known`, and add it there. Return the new operations in order.

        One lane group has no other work to hide latencies, so each sum is reassociated to add its latest term last.
        """
        depths: Counter[Node] = Counter()
        addends = {arg for node in self._operations if _is_sum(node) for arg in node.args if self._uses[arg] == 1}
        terms: dict[Node, list[Node]] = {}
        order = []

        def add(like: Node, args: list[Node]) -> Node:
            node = build(like.op, like.type, *args, detail=like.detail)
            depths[node] = 1 + max(depths[arg] for arg in args)
            order.append(node)
            return node

        for node in self._operations:
            if not _is_sum(node):
                known[node] = add(node, [known.get(arg, arg) for arg in node.args])
                continue
            terms[node] = [term for arg in node.args for term in terms.pop(arg, None) or [known.get(arg, arg)]]
            if node not in addends:
                total, *others = sorted(terms.pop(node), key=depths.__getitem__)
                for term in others:
                    total = add(node, [total, term])
                known[node] = total
        return order


def _is_sum(node: Node) -> bool:
    return node.op is ops.ADD and node.type is U32


def _is_read_in_place(node: Node) -> bool:
    """Return whether a node is a constant, or a register with a word for each lane."""
    return node.op is ops.CONSTANT or node.op is ops.REGISTER and node.type is U32 and not node.uniform
