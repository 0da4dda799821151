"""Find where each register may hold an undefined bit, and so needs a shadow. Sets of registers are bit sets.

Compilers reuse a register for addresses and for data, so its name says little. A forward analysis finds the reads that
may see an undefined bit, and a backward one the writes whose shadows those reads need.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from warplens.analysis.cfg.flow import has_action, is_call, transfers
from warplens.analysis.dataflow.liveness import BIT, REGISTERS, bits, members, overwritten
from warplens.analysis.facts import Facts
from warplens.analysis.solver import join_bits, reachable, solve_backward
from warplens.checks.dynamic.select_regions import SelectRegion
from warplens.ir import ops
from warplens.ir.effects import Action, Branch, Semantics, Space, Store, Write
from warplens.ir.nodes import walk
from warplens.program.operands import Register

UNTRACKED = bits(register for register in REGISTERS if register.file in ("B", "RPC"))


def _is_source(meaning: Semantics, spaces: Iterable[Space]) -> bool:
    """Whether an instruction can make undefined bits from defined ones: it reads some memory, or another lane."""
    if any(not isinstance(effect, Store) and effect.access.space in spaces for effect in meaning.accesses):
        return True
    values = (effect.value for effect in meaning.effects if isinstance(effect, Write))
    return any(node.op is ops.SHUFFLE for node in walk(values))


class ShadowedRegisters:
    """The analysis of one kernel, for any kind of shadow that flows from an instruction's operands to its results.

    The `unwritten` registers start with a shadow. `made` has the registers in which each instruction may leave one,
    whatever its operands are.
    """

    def __init__(self, facts: Facts, unwritten: Iterable[Register], made: Mapping[int, int]) -> None:
        self._facts = facts
        self._unwritten = bits(unwritten)
        distinct = {id(meaning): meaning for meaning in facts.semantics.values()}
        of_meanings = {key: overwritten(meaning) for key, meaning in distinct.items()}
        self._replaced = {index: of_meanings[id(meaning)] for index, meaning in facts.semantics.items()}
        self._made = made
        self._anywhere = self._by_name()
        self._before: dict[int, int] = {}
        self._needed: dict[int, int] = {}
        graph = facts.graph
        last = (facts.flow.meanings[graph.blocks[node].end - 1] for node in graph.open_ends)
        if not any(has_action(meaning, Action.JUMP) or has_action(meaning, Action.POP) for meaning in last):
            unknown = self._leaving_to_unknown_code()
            self._follow_forward(unknown)
            self._follow_backward(unknown)

    def before(self, index: int) -> set[Register]:
        """Return the registers that may have an undefined bit when an instruction starts, of those that it uses."""
        return set(members(self._before.get(index, self._anywhere) & self._used(index)))

    def has_shadow(self, index: int, register: Register) -> bool:
        """Whether a register may have a shadow when an instruction starts, even if that does not use it."""
        return bool(self._before.get(index, self._anywhere) & BIT[register])

    def needed_after(self, index: int) -> set[Register]:
        """Return the registers whose shadows an instruction must keep up to date, of those that it uses."""
        return set(members(self._needed.get(index, self._anywhere) & self._used(index)))

    def _used(self, index: int) -> int:
        if index not in self._facts.semantics:
            return -1
        usage = self._facts.usages[index]
        return usage.reads | usage.writes | self._made.get(index, 0)

    def _by_name(self) -> int:
        """Return the registers that may ever hold an undefined bit, if control may flow in any way."""
        found = self._unwritten
        for made in self._made.values():
            found |= made
        flows_to: dict[Register, int] = defaultdict(int)
        for reads, writes in {(usage.reads, usage.writes) for usage in self._facts.usages}:
            for register in members(reads):
                flows_to[register] |= writes
        return bits(reachable(members(found), lambda register: members(flows_to[register]))) & ~UNTRACKED

    def _leaving_to_unknown_code(self) -> set[int]:
        """Return the graph's nodes after which control may go where the graph does not show.

        With an indirect or a recursive call, any function may have other callers, so all calls and returns count.
        """
        graph = self._facts.graph
        changes = {node: transfers(graph.flow.meanings[block.end - 1]) for node, block in enumerate(graph.blocks)}

        def is_irregular(node: int) -> bool:
            is_direct = any(isinstance(each, Branch) and graph.enters_function(each) for each in changes[node])
            depths = (graph.call_depth(edge.node) for edge in graph.edges[node] if edge.taken)
            if is_direct:
                return any(depth <= graph.call_depth(node) for depth in depths)
            return has_action(graph.flow.meanings[graph.blocks[node].end - 1], Action.CALL)

        if not any(map(is_irregular, changes)):
            return graph.open_ends
        calls = {node for node, found in changes.items() if any(map(is_call, found))}
        last = {node: graph.flow.meanings[block.end - 1] for node, block in enumerate(graph.blocks)}
        returns = {node for node, m in last.items() if has_action(m, Action.RETURN) or has_action(m, Action.POP)}
        return graph.open_ends | calls | returns

    def _follow_forward(self, unknown: set[int]) -> None:
        graph = self._facts.graph
        usages = self._facts.usages

        def start(root: int) -> int:
            return self._unwritten if graph.is_entry(root) else self._anywhere

        def transfer(node: int, state: int) -> int:
            for index in graph.blocks[node].indices:
                self._before[index] = self._before.get(index, 0) | state
                usage = usages[index]
                made = self._made.get(index, 0) | (usage.writes if usage.reads & state else 0)
                state = state & ~self._replaced.get(index, 0) | made & self._anywhere
            return self._anywhere if node in unknown else state

        graph.forward(start, transfer, lambda edge, state: state, join_bits)

    def _follow_backward(self, unknown: set[int]) -> None:
        """A shadow that is kept is written in all active lanes. Under a guard, it is computed from the old one."""
        graph = self._facts.graph
        usages = self._facts.usages

        def transfer(node: int, state: int) -> int:
            state = self._anywhere if node in unknown else state
            for index in reversed(graph.blocks[node].indices):
                self._needed[index] = self._needed.get(index, 0) | state
                changed = usages[index].writes | self._made.get(index, 0)
                kept = state & changed & ~self._replaced.get(index, 0)
                state = state & ~changed | (usages[index].reads | kept) & self._before[index]
            return state

        successors = [graph.successors(node) for node in range(len(graph.blocks))]
        solve_backward(successors, 0, transfer, join_bits)


class UndefinedRegisters(ShadowedRegisters):
    """The analysis of undefined bits. The `unwritten` registers start undefined, and loads from `spaces` may be."""

    def __init__(
        self, facts: Facts, unwritten: Iterable[Register], regions: Mapping[int, SelectRegion], spaces: Iterable[Space]
    ) -> None:
        distinct = {id(meaning): meaning for meaning in facts.semantics.values()}
        sources = {key for key, meaning in distinct.items() if _is_source(meaning, spaces)}
        made = {index: facts.usages[index].writes for index, m in facts.semantics.items() if id(m) in sources}
        for index, region in regions.items():
            meaning = facts.flow.meanings[index]
            chooses = has_action(meaning, Action.RETURN) or any(isinstance(each, Branch) for each in transfers(meaning))
            made[index] = facts.usages[index].writes | (bits(region.written) if chooses else 0)
        super().__init__(facts, unwritten, made)
