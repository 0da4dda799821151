"""Emit the function of an `ir` routine, as a loop over groups of lanes. Each group fills one host vector.

Most values then stay in the host's registers, and the code stays in its caches. A value that a group takes from other
groups is *staged*: it is computed for all lanes before the loop, and the loop reads it from memory. Loads are volatile,
since LLVM would otherwise merge them and then have to spill the results.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from warplens.codegen.lowering.accesses import WORKER
from warplens.codegen.lowering.operations import scalar_type
from warplens.codegen.lowering.values import WHOLE_WARP, Lowering, needs_all_lanes
from warplens.ir import ops
from warplens.ir.nodes import Node, build, leaf, walk
from warplens.ir.routines import Routine, WithShortcut
from warplens.ir.values import Value
from warplens.native.host import Host
from warplens.native.records import offset_of
from warplens.native.writer import ALIGNED_STACK, FunctionWriter, vector
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Warp, WorkerState


class Staged(NamedTuple):
    """A staged value: a table on the stack with a vector for each group, or only one if all groups are alike."""

    type: str
    table: str
    is_alike: bool

    def place(self, out: FunctionWriter, group: int | str) -> str:
        """Return a pointer to a group's vector."""
        return out.value(f"getelementptr {self.type}, ptr {self.table}, i64 {0 if self.is_alike else group}")

    def load(self, out: FunctionWriter, group: str) -> str:
        return out.value(f"load volatile {self.type}, ptr {self.place(out, group)}")


class _Group(Lowering):
    """Lowers values for the group that the loop is currently at, whose `number` is an LLVM value."""

    def __init__(self, out: FunctionWriter, host: Host, staged: dict[Node, Staged], number: str) -> None:
        super().__init__(out, host, WHOLE_WARP, host.vector_lanes)
        self.groups = range(1)
        self._staged = staged
        self._number = number

    def store_results(self, results: list[Node]) -> None:
        """Compute and store the results.

        They are interleaved, so that one's latency is hidden by work on the others.
        """
        orders = [list(walk([result], self._staged)) for result in results]
        for steps in itertools.zip_longest(*orders):
            self.compute(filter(None, steps))
        for row, result in enumerate(results):
            self.store_part(self.part(result, 0), self._own_share("results", row), 0, 0)

    def holds_everywhere(self, test: Node) -> str:
        """Return whether a predicate holds in every lane of the group."""
        lanes = self.out.value(f"bitcast {vector('i1', self.width)} {self.part(test, 0)} to i{self.width}")
        return self.out.value(f"icmp eq i{self.width} {lanes}, -1")

    def part(self, node: Node, group: int) -> str:
        if staged := self._staged.get(node):
            return staged.load(self.out, self._number)
        return super().part(node, group)

    def _own_share(self, field: str, row: int) -> str:
        """Return a pointer to this group's part of a row of the worker's `operands` or `results`."""
        start = self.out.at(WORKER, offset_of(WorkerState, field) + VECTOR_BYTES * row)
        return self.out.at(start, self.out.value(f"mul i64 {self._number}, {4 * self.width}"))

    def _leaf(self, node: Node, group: int) -> str:
        if node.op is ops.OPERAND:
            place = self._own_share("operands", node.detail)
            return self.out.value(f"load volatile {vector('i32', self.width)}, ptr {place}")
        return "poison" if node in self._staged else super()._leaf(node, group)

    def _across_lanes(self, node: Node) -> str:
        return self.out.pick(scalar_type(node.type), self.width, self.part(node.args[0], 0), node.detail[: self.width])


def routine(name: str, host: Host) -> FunctionWriter:
    """Emit the routine that a symbol names. It reads `WorkerState.operands` and writes `WorkerState.results`."""
    out = FunctionWriter(name, "i64", ["i64 %address", "i64 %pc", "i64 %lanes"], ALIGNED_STACK)
    out.do(f"{WORKER} = load ptr, ptr {out.at(out.value('inttoptr i64 %address to ptr'), offset_of(Warp, 'worker'))}")
    results = Routine.from_symbol(name).results()
    if isinstance(results, WithShortcut):
        _loop(out, host, results.quick, results.applies)
        out.start("general")
        results = results.general
    _loop(out, host, results)
    return out


def _loop(out: FunctionWriter, host: Host, results: Sequence[Value], test: Value | None = None) -> None:
    """Emit code that stores `results` and returns. It branches to `general` if `test` is false in any lane."""
    whole = Lowering(out, host, WHOLE_WARP, host.vector_lanes)
    roots, staged = _with_staging([value.raw.node for value in (*results, test) if value is not None], whole)
    with out.loop(whole.groups) as number:
        group = _Group(out, host, staged, number)
        group.store_results(roots[: len(results)])
        if test is not None:
            out.require(group.holds_everywhere(roots[-1]), "general")
    out.do("ret i64 0")


def _with_staging(roots: list[Node], whole: Lowering) -> tuple[list[Node], dict[Node, Staged]]:
    """Emit the values that must be staged. Return `roots` with a leaf in place of each, and the leaves' tables."""
    outside = {node for node in walk(roots) if _needs_other_groups(node, whole.width)}
    # What a group exchanges among its own lanes is staged too, or the loop would wait for it to be unpacked.
    outside |= {node.args[0] for node in walk(roots, outside) if node.op is ops.PERMUTE and node.args[0].args}
    inside = list(walk(roots, outside))
    used = dict.fromkeys([*(arg for node in inside for arg in node.args), *roots])
    known: dict[Node, Node] = {}
    staged: dict[Node, Staged] = {}
    for node in (node for node in used if node in outside):
        known[node] = leaf(ops.LOADED, node.type, ("staged", len(staged)), uniform=False)
        staged[known[node]] = stage(node, whole)
    for node in inside:
        args = [known[arg] for arg in node.args]
        known[node] = build(node.op, node.type, *args, detail=node.detail) if args else node
    return [known[root] for root in roots], staged


def _needs_other_groups(node: Node, width: int) -> bool:
    """Return whether a group can't compute a node from its own lanes alone, in the same way as every other group."""
    if node.op is ops.PERMUTE:
        within_each = (lane - lane % width + node.detail[lane % width] % width for lane in range(WARP_SIZE))
        return bool(node.detail != tuple(within_each))
    return node.op is ops.LANE or needs_all_lanes(node) and not node.uniform


def stage(node: Node, whole: Lowering) -> Staged:
    """Compute a node for all groups, and store it in a table on the stack."""
    out = whole.out
    type = vector(scalar_type(node.type), whole.width)
    is_alike = node.op is ops.PERMUTE and node.detail == node.detail[: whole.width] * len(whole.groups)
    groups = range(1) if is_alike else whole.groups
    staged = Staged(type, out.variable(f"[{len(groups)} x {type}]"), is_alike)
    for group in groups:
        out.do(f"store {type} {whole.part(node, group)}, ptr {staged.place(out, group)}")
    return staged
