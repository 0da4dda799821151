"""Write a kernel as C-like pseudocode."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from warplens import collector
from warplens.analysis.explanation import Analysis
from warplens.analysis.reading.functions import SsaExit, SsaFunction
from warplens.analysis.reading.out_edges import FunctionExit
from warplens.analysis.reading.ssa_builder import register_name
from warplens.analysis.reading.statements import TRUE, Statement, StatementKind
from warplens.ir import ops
from warplens.ir.nodes import Node, walk
from warplens.ir.printer import type_name
from warplens.ir.reading import readable_expressions
from warplens.ir.types import BOOL, U32
from warplens.isa import Trait
from warplens.program.operands import PREDICATE_FILES
from warplens.program.types import c_name
from warplens.views.reading.placement import ValuePlacement
from warplens.views.reading.structure import BranchTest, If, Item, Jump, Structure
from warplens.views.reading.writer import Writer, as_float, braced

LEGEND = (
    "Each thread runs this. Arithmetic wraps, and sums with a pointer count bytes. `global_f32[a]` is the float at the "
    "address a. Which NaN a result is, and the flushing of subnormals, are left out."
)
_UNDECLARED = re.compile(r"arg[_\d]|U?[RP]\d|CC")


def lines(analysis: Analysis) -> list[str]:
    """Return the pseudocode of a kernel and of the functions that it calls."""
    found: list[str] = []
    with collector.paused(), readable_expressions():
        for function in analysis.functions:
            found += ["", *_Body(analysis, function).lines()]
    return found[1:]


class _Body:
    """Writes one function. It names and declares the variables, and supplies `Structure` with each block's text."""

    def __init__(self, analysis: Analysis, function: SsaFunction) -> None:
        self._analysis = analysis
        self._function = function
        self._is_kernel = function is analysis.functions[0] and analysis.facts.code.has_entry
        self._has_copies = any(Trait.ASYNC_COPY in traits for traits in analysis.facts.traits)
        self._placement = placement = ValuePlacement(function, self._is_wanted)
        self._writer = Writer()
        self._assigned = {result for statement in function.statements for result in statement.results}
        self._own = self._assigned | {node for node in function.parameters.values() if node.detail.name.islower()}
        self._inputs = [node for node in walk(placement.uses) if node.op is ops.VARIABLE and node not in self._own]
        self._taken = {node.detail.name for node in self._inputs}
        self._counts: Counter[str] = Counter()
        self._named: set[Node] = set()
        self._homed: dict[int, list[Node]] = {}
        for node in (node for node in walk(placement.uses) if node in placement.saved):
            self._homed.setdefault(placement.homes[node], []).append(node)
        self._declared_early: dict[int, list[Node]] = {}
        shape = function.dominators
        for variable, join in function.phis.items():
            forward_predecessors = [
                node for node in shape.predecessors[join.block] if not shape.dominates(join.block, node)
            ]
            if variable in placement.needed and len(forward_predecessors) > 1:
                self._declared_early.setdefault(shape.parent[join.block], []).insert(0, variable)

    def _is_wanted(self, statement: Statement) -> bool:
        """Whether to show a statement. A wait for a scoreboard matters only in a kernel with asynchronous copies."""
        return statement.name != "wait_for_scoreboard" or self._has_copies

    def lines(self) -> Iterator[str]:
        yield f"{self._signature()} {{"
        yield from (f"  {item}" for item in self._copy(self._function.entry))
        body = list(Structure(self._function, self).lines())
        yield from body[:-1] if body[-1:] == ["  return;"] else body
        yield "}"

    def _signature(self) -> str:
        """Return the function's signature. Without declared parameters, its inputs are the registers that it reads."""
        function = self._function
        kernel = self._analysis.kernel
        raw = sorted((node for node in self._inputs if _UNDECLARED.match(node.detail.name)), key=_order)
        listed = [f"{self._writer.printer.declared(node)} {node.detail.name}" for node in raw]
        if self._is_kernel and kernel.parameters is not None:
            listed = [self._parameter(index, raw) for index in range(len(kernel.parameters))]
        elif own := [node for node in function.parameters.values() if node in self._own]:
            listed = [self._declaration(node) for node in own]
        results = [type_name(BOOL if r.file in PREDICATE_FILES else U32) for r in function.results]
        returned = "__global__ void" if self._is_kernel else braced(results or ["void"])
        return f"{returned} {function.name}({', '.join(listed)})"

    def _parameter(self, index: int, used: list[Node]) -> str:
        """Declare a kernel parameter. If its type is unknown, it gets the type with which it is used."""
        name = self._analysis.slots.parameter_name(index)
        type = self._analysis.kernel.parameter_type(index)
        if type and not str(type).endswith(" bytes"):
            return f"{c_name(type)} {name}"
        node = next((node for node in used if node.detail.name == name), None)
        return f"{self._writer.printer.declared(node) if node else 'auto'} {name}"

    def _new_name(self, stem: str) -> str:
        """Return an unused name from the series `t0`, `t1` and so on, or `r4`, `r4_1` and so on."""
        while True:
            count = self._counts[stem]
            self._counts[stem] += 1
            name = f"t{count}" if stem == "t" else f"{stem}_{count}" if count else stem
            if name not in self._taken:
                return name

    def _name(self, variable: Node) -> None:
        """Give a variable a name: that of the variable which shares its storage, or else a new one."""
        self._named.add(variable)
        successor = self._function.next_values.get(variable)
        is_twin = self._home(variable) != frozenset({variable})
        variable_name = (
            self._writer.text(successor)
            if successor and is_twin
            else self._new_name(variable.detail.name.partition(".")[0])
        )
        self._writer.printer.name(variable, variable_name)

    def _declaration(self, variable: Node) -> str:
        """Return the text for assigning to a variable: its declaration the first time, and afterwards only its name."""
        if variable in self._named:
            return self._writer.text(variable)
        self._name(variable)
        name = self._writer.text(variable)
        is_shared = self._home(variable) != frozenset({variable})
        return name if is_shared else f"{self._writer.printer.declared(variable)} {name}"

    def _home(self, variable: Node) -> frozenset[object]:
        """Return a variable's storage.

        That is its successor's, if the successor is already named and has the same type.
        """
        successor = self._function.next_values.get(variable)
        return frozenset(
            {successor if successor in self._named and successor and successor.type is variable.type else variable}
        )

    def _declare(self, variables: list[Node]) -> list[Item]:
        """Declare the variables that have no name yet, with one line for each run of the same type."""
        fresh = [variable for variable in variables if variable not in self._named]
        for variable in fresh:
            self._name(variable)
        by_type = itertools.groupby(fresh, key=self._writer.printer.declared)
        return [f"{type} {', '.join(map(self._writer.text, some))};" for type, some in by_type]

    def _save(self, values: list[Node]) -> list[Item]:
        """Declare the variables for those of the values, and of their subexpressions, that are to be saved."""
        writer = self._writer
        wanted = (node for node in walk(values, writer.saved) if node in self._placement.saved)
        return [f"{writer.save(node, self._new_name('t'))};" for node in wanted]

    def statements(self, block: int) -> list[Item]:
        """Write a basic block's statements, grouping consecutive ones that have the same condition."""
        items: list[Item] = []
        group: list[Item] = []
        when = TRUE
        for statement in self._placement.statements[block]:
            before = self._save(self._placement.inputs(statement))
            is_inlined = statement in self._placement.inlined
            kept = () if is_inlined or statement.kind is StatementKind.COPY else statement.results
            if any(result in self._placement.needed for result in kept) and (
                statement.when is not TRUE or len(kept) > 1
            ):
                before += self._declare(list(kept))
            if before or (statement.when is not when and not is_inlined):
                items += self._under(when, group)
                group = []
            items += before
            if is_inlined:
                self._writer.inline(statement)
            else:
                when = statement.when
                group += self._statement(statement)
        items += self._under(when, group)
        return items + self._save(self._homed.get(block, [])) + self._declare(self._declared_early.get(block, []))

    def _under(self, when: Node, group: list[Item]) -> list[Item]:
        """Put a group of statements under their condition, if they have one."""
        return group if when is TRUE or not group else [If(self._test(when), group)]

    def _statement(self, statement: Statement) -> list[Item]:
        if statement.kind is StatementKind.COPY:
            return self._copy(statement)
        text = self._writer.action(statement)
        if any(result in self._placement.needed for result in statement.results):
            text = f"{braced([self._declaration(result) for result in statement.results])} = {text}"
        return [f"{text};" + (f"  // {self._place(statement)}" if statement.is_pinned else "")]

    def _place(self, statement: Statement) -> str:
        """Return a statement's address and source line, for a comment."""
        source = self._analysis.instruction(statement.at).source
        return f"{statement.at:#x}" + (f", {source}" if source else "")

    def _copy(self, copy: Statement) -> list[Item]:
        """Write a parallel copy as a sequence of assignments."""
        writer = self._writer
        copies = self._placement.copies(copy)
        items = self._save(list(copies.values()))
        changing = {t: v for t, v in copies.items() if v.op is not ops.VARIABLE or self._home(v) != self._home(t)}
        for target in copies.keys() - changing.keys():
            self._declaration(target)
        for step in writer.in_order(changing, self._home, self._save_temporary):
            items.append(
                step if isinstance(step, str) else f"{writer.assignment(self._declaration(step[0]), step[1])};"
            )
        return items

    def _save_temporary(self, variable: Node, value: Node) -> str:
        """Return a declaration that saves a value in a new temporary."""
        return f"{self._declaration(variable)} = {self._writer.text(value)};"

    def _test(self, condition: Node) -> BranchTest:
        return BranchTest(self._writer.text(condition), self._writer.printer.opposite(condition).text)

    def test(self, edge: SsaExit) -> BranchTest:
        """Return the condition under which a block's exit is taken."""
        return self._test(edge.statement.when)

    def is_empty(self, block: int) -> bool:
        return not self._placement.statements[block]

    def copies(self, edge: SsaExit) -> list[Item]:
        """Write what happens on a block's exit: the copies for the next block, or the end of the function."""
        statement = edge.statement
        if isinstance(edge.target, int):
            return self._copy(statement)
        if edge.target is FunctionExit.EXIT:
            return [Jump("return;" if self._function is self._analysis.functions[0] else "exit();")]
        if edge.target is FunctionExit.TRAP:
            return [Jump("trap();")]
        if not statement.registers and edge.target is FunctionExit.RETURN:
            values = [self._writer.text(value) for value in statement.operands]
            return [Jump(f"return {braced(values)};" if values else "return;")]
        left = zip(statement.registers, statement.operands, strict=True)
        items: list[Item] = [f"{register_name(r)}' = {self._writer.text(as_float(value))};" for r, value in left]
        return [*items, Jump(f"goto {statement.name};" if statement.name else "return;")]


def _order(variable: Node) -> tuple[str, int, str]:
    """A sort key that puts `R2` before `R10`."""
    name = variable.detail.name.partition(".")[0]
    return name[0], len(name), name
