"""Find the integers that depend on nothing but the thread's index, and compute them for all threads of a block.

Optimized code is for one block size, so such a *thread constant* is known when the code is compiled. One that is the
same in all threads becomes a plain constant. Any other that is not affine is read from a table.

This is constant propagation, in which a register's constant is an expression of the thread's index. It follows each
thread by itself, so it holds however lanes diverge, and needs no check.
"""

import itertools
from collections.abc import Iterator, Mapping

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.dataflow import liveness
from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.solver import solve
from warplens.codegen.blocks.fusion import FusedBlock
from warplens.ir import ops
from warplens.ir.bitwise import COMPUTE
from warplens.ir.nodes import Node, constant, register_leaf, walk
from warplens.ir.rules import remake
from warplens.ir.types import U32
from warplens.ir.warp import LANE, State, constant_word, state
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime.state import thread_indices

Table = tuple[int, ...]
"""A value for each lane of each warp of a block."""
_Known = dict[Register, Node]


class ThreadConstants:
    """The thread constants of one basic block, or of a path from its start.

    `leaves` has the expression that each known leaf stands for. `tables` has the values of expressions, and is shared
    by all basic blocks.
    """

    def __init__(self, leaves: Mapping[Node, Node], tables: dict[Node, Table]) -> None:
        self._expressions: dict[Node, Node | None] = dict(leaves)
        self._tables = tables

    def expression(self, root: Node) -> Node | None:
        """Return a value in terms of the thread's index alone, or None if it is not a thread constant."""
        known = self._expressions
        for node in walk([root], known):
            args = [found for arg in node.args if (found := known[arg])]
            is_known = node.op in COMPUTE and len(args) == len(node.args)
            known[node] = remake(node, args) if is_known else node if node.op is ops.CONSTANT else None
        return known[root]

    def table(self, root: Node) -> Table | None:
        """Return a value in each thread, or only once if it is the same in all. Return None if it is not known."""
        if not (expression := self.expression(root)):
            return None
        tables = self._tables
        for node in walk([expression], tables):
            if node.op is ops.CONSTANT:
                tables[node] = (node.detail,)
                continue
            columns = [tables[arg] for arg in node.args]
            sizes = itertools.repeat(node.args[0].type.bits, max(map(len, columns)))
            values = [value & node.type.mask for value in map(COMPUTE[node.op], sizes, *map(itertools.cycle, columns))]
            tables[node] = tuple(values if len(set(values)) > 1 else values[:1])
        return tables[expression]


def find_thread_constants(
    flow: Flow,
    fused: Mapping[int, FusedBlock],
    live: Mapping[int, int],
    opaque: set[int],
    size: tuple[int, int, int],
) -> dict[int, ThreadConstants]:
    """Analyse a kernel for blocks of one `size`. Each dictionary is indexed by a basic block's first instruction.

    The runtime may write any register in the basic blocks that start at `opaque`. If a kernel has a computed branch,
    which might lead anywhere, nothing is carried from one basic block to the next.
    """
    indices = {state(State(name)).node: values.ravel().tolist() for name, values in thread_indices(size).items()}
    indices[LANE.node] = [number % WARP_SIZE for number in range(len(next(iter(indices.values()))))]
    tables = {node: tuple(values if any(values) else values[:1]) for node, values in indices.items()}
    offset = flow.code.arch.driver_slots["block_size"]
    leaves = {constant_word(0, offset + 4 * axis).node: constant(U32, length) for axis, length in enumerate(size)}
    leaves |= {node: node for node in indices}
    starts = list(fused)
    successors = liveness.next_blocks(flow)

    def given(known: _Known) -> ThreadConstants:
        return ThreadConstants(leaves | {register_leaf(register): node for register, node in known.items()}, tables)

    def propagate(number: int, known: _Known) -> Iterator[tuple[int, _Known]]:
        constants = given(known)
        written = fused[starts[number]].registers
        after = {register: node for register, node in known.items() if register not in written}
        for register, node in written.items():
            if register.file in ("R", "P") and not register.copy and (found := constants.expression(node)):
                after[register] = found
        for target in successors[number]:
            kept = 0 if {starts[number], starts[target]} & opaque else live[starts[target]]
            yield target, {register: node for register, node in after.items() if BIT[register] & kept}

    def join(old: _Known, new: _Known) -> _Known | None:
        common = {register: node for register, node in old.items() if new.get(register) is node}
        return None if len(common) == len(old) else common

    at_starts: dict[int, _Known] = {0: {}}
    if not any(len(starts) in targets for targets in successors):
        solve(at_starts, propagate, join)
    return {start: given(at_starts.get(number, {})) for number, start in enumerate(starts)}
