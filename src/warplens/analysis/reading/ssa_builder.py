"""Build a kernel's functions in SSA form, by following each register's value through the control-flow graph."""

import functools
import operator
from collections.abc import Container, Iterable

from warplens.analysis.cfg.dominators import Dominators
from warplens.analysis.dataflow.liveness import EVERYTHING, members
from warplens.analysis.facts import Facts
from warplens.analysis.reading import retyping
from warplens.analysis.reading.functions import Phi, SsaBlock, SsaExit, SsaFunction
from warplens.analysis.reading.out_edges import FunctionExit, OutEdge, OutEdges, out_edges
from warplens.analysis.reading.slots import ConstantSlots, identifier
from warplens.analysis.reading.statements import (
    TRUE,
    RegisterWrite,
    Statement,
    StatementKind,
    TranslatedInstruction,
    translate,
)
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.effects import Branch, Control, Semantics
from warplens.ir.nodes import Node, Substitution, constant, walk
from warplens.ir.reading import readable_expressions
from warplens.ir.rules import make, remake
from warplens.ir.types import BOOL, U32
from warplens.ir.variables import IrVariable
from warplens.isa import lift
from warplens.program.addresses import RUNTIME_FUNCTIONS
from warplens.program.operands import PREDICATE_FILES, Register
from warplens.program.supplied import SIGNATURES

_Values = dict[Register, Node]
_UNDEFINED = {type: IrVariable("undefined").node(type) for type in (BOOL, U32)}
_FIRST_ARGUMENT = Register("R", 4)


def register_variables(registers: Iterable[Register], is_raw: bool = True, is_input: bool = False) -> _Values:
    """Make a new variable for each register. An input has its register's name, and a local has it in lower case."""
    found = {}
    for rank, register in enumerate(registers):
        name = register_name(register)
        variable = IrVariable(name if is_input else name.lower().replace(".", "_"), is_raw, rank=rank * is_input)
        found[register] = variable.node(BOOL if register.file in PREDICATE_FILES else U32)
    for register, node in found.items():
        if register.file in ("R", "UR") and register.number % 2 == 0:
            node.detail.high = found.get(register.following(1))
    return found


def register_name(register: Register) -> str:
    flags = ("CC", "CC.zero", "CC.sign", "CC.overflow", "CC.second")
    return flags[register.number] if register.file == "CC" else str(register)


def functions(facts: Facts, slots: ConstantSlots, name: str, only: Container[int] | None = None) -> list[SsaFunction]:
    """Return the kernel and the functions that it calls, in address order.

    The kernel is first, if its entry is listed. `only` has the indices of the instructions to include, with all that
    they depend on and the last of each block.
    """
    program = _Program(facts, slots, range(len(facts.usages)) if only is None else only)
    with readable_expressions():
        for root in facts.graph.roots:
            program.function(root, identifier(name) if root == facts.graph.roots[0] else None)
    return sorted(program.finished.values(), key=lambda function: function.entry.at)


class _Program:
    """Builds each function of a kernel once, on demand."""

    def __init__(self, facts: Facts, slots: ConstantSlots, included: Container[int]) -> None:
        self.facts = facts
        self.included = included
        self.slots = slots
        self.finished: dict[int, SsaFunction] = {}
        self._started: dict[int, SsaFunction] = {}
        self._recursive: set[int] = set()
        graph = facts.graph
        self._live_after_calls: dict[int, int] = {}
        for node, edges in enumerate(graph.edges):
            if (after := graph.after_call(node)) is not None:
                for start in (graph.blocks[edge.node].start for edge in edges if edge.taken):
                    live = facts.live[graph.blocks[after].start]
                    self._live_after_calls[start] = self._live_after_calls.get(start, 0) | live

    def function(self, entry: int, name: str | None = None) -> SsaFunction:
        """Return the function that starts at the node `entry`, and build it if it is new.

        The graph has a copy of a function for each of its call sites, and any one of the copies will do.
        """
        start = self.facts.graph.blocks[entry].start
        if start in self._started:
            self._recursive |= {start} - self.finished.keys()
            return self._started[start]
        address = self.facts.code.instructions[start].address
        listed = self.facts.code.functions.get(address, "").rpartition("$")[2]
        builder = _FunctionBuilder(self, entry, name or (identifier(listed) if listed else f"function_{address:x}"))
        function = self._started[start] = builder.function
        taken = [other.name for other in self._started.values() if other is not function]
        function.name += f"_{address:x}" if function.name in taken else ""
        is_called = entry not in self.facts.graph.roots
        builder.build(self._live_after_calls.get(start, 0) if is_called else None)
        if start not in self._recursive and is_called:
            needed = function.needed()
            function.parameters = {register: node for register, node in function.parameters.items() if node in needed}
        self.finished[start] = function
        return function


class _FunctionBuilder:
    """Builds one function in SSA form, visiting its blocks in reverse postorder."""

    def __init__(self, program: _Program, entry: int, name: str) -> None:
        self._program = program
        self._facts = facts = program.facts
        self._entry = entry
        self._out_edges = functools.cache(
            functools.partial(out_edges, facts.graph, depth=facts.graph.call_depth(entry))
        )
        self._dominators = Dominators(entry, self._successors)
        self.function = SsaFunction(name, self._dominators, Statement(StatementKind.COPY, self._address(entry)))
        self._arrivals: dict[int, list[tuple[_Values, Statement]]] = {node: [] for node in self._dominators.order}
        self._joined: dict[int, _Values] = {}
        endings = {out_edge.target for node in self._dominators.order for out_edge in self._out_edges(node).out}
        self._is_open = FunctionExit.OUTSIDE in endings or entry in facts.graph.roots and FunctionExit.RETURN in endings

    def _address(self, node: int) -> int:
        return self._facts.code.instructions[self._facts.graph.blocks[node].start].address

    def _successors(self, node: int) -> list[int]:
        return sorted(self._out_edges(node).successors, key=self._address)

    def _live(self, node: int) -> int:
        """Return the registers that are live at a node's start. Code that follows a fragment may read any register."""
        return EVERYTHING if self._is_open else self._facts.live[self._facts.graph.blocks[node].start]

    def _written_in(self, nodes: Iterable[int]) -> int:
        """Return the registers that these nodes, or the functions that they call, may write."""
        graph = self._facts.graph
        depth = graph.call_depth(self._entry)
        run = reachable(nodes, lambda node: (n for n in graph.successors(node) if graph.call_depth(n) > depth))
        if any(edge.opaque for node in run for edge in graph.edges[node]):
            return EVERYTHING
        usages = (self._facts.usages[index] for node in run for index in graph.blocks[node].indices)
        return functools.reduce(operator.or_, (usage.writes | usage.may_write for usage in usages), 0)

    def build(self, live_afterwards: int | None) -> None:
        """Build the function's blocks, then infer its variables' types.

        For a called function, `live_afterwards` has the registers that are live after its calls, and those of them that
        it writes are its results.
        """
        function = self.function
        graph = self._facts.graph
        if live_afterwards is not None:
            function.results = tuple(members(live_afterwards & self._written_in(self._dominators.order)))
            function.parameters = register_variables(members(self._live(self._entry)), is_raw=False)
        elif not graph.is_entry(self._entry):
            function.parameters = register_variables(members(self._ever_used), is_input=True)
        self._arrivals[self._entry].append((dict(function.parameters), function.entry))
        for node in self._dominators.order:
            block = function.blocks[node] = SsaBlock(self._address(node))
            values = self._join(node)
            for index in filter(self._program.included.__contains__, graph.blocks[node].indices):
                translation = self._step(index, values, block)
            self._leave(node, values, translation, block)
        new = retyping.retype(function.statements)
        function.phis = {new.get(node, node): join for node, join in reversed(function.phis.items())}
        function.next_values = {new.get(a, a): new.get(b, b) for a, b in function.next_values.items()}

    def _join(self, node: int) -> _Values:
        """Return the registers' values at a node's start.

        A register gets a phi variable if its value differs between paths, or if a loop may change it.
        """
        shape = self._dominators
        arrivals = self._arrivals.pop(node)
        later = [before for before in shape.predecessors[node] if shape.goes_back(before, node)]
        if len(arrivals) == 1 and not later:
            return arrivals[0][0]
        is_natural = all(shape.dominates(node, before) for before in later)
        changing = self._written_in(shape.loops.get(node, ())) if is_natural else EVERYTHING
        values = {}
        differing = []
        known = {register for arriving, _ in arrivals for register in arriving}
        changed = set(members(changing & self._live(node) & self._ever_used))
        for register in sorted(known & set(members(self._live(node))) | changed):
            choices = {arriving.get(register) for arriving, _ in arrivals}
            if register in changed or len(choices) > 1:
                differing.append(register)
            elif value := choices.pop():
                values[register] = value
        joined = self._joined[node] = register_variables(differing)
        self.function.phis |= {variable: Phi(node, register) for register, variable in joined.items()}
        for arriving, copy in arrivals:
            _assign(copy, joined, arriving)
        return values | joined

    @functools.cached_property
    def _ever_used(self) -> int:
        usages = self._facts.usages
        return functools.reduce(operator.or_, (usage.reads | usage.writes | usage.may_write for usage in usages))

    def _step(self, index: int, values: _Values, block: SsaBlock) -> TranslatedInstruction:
        """Append one instruction's statements to a block, and update the registers' `values`."""
        instruction = self._facts.code.instructions[index]
        meaning = lift(instruction, self._facts.code.arch)
        if not isinstance(meaning, Semantics):
            changed = self._facts.usages[index].may_write & self._live_after(index)
            self._unknown(f"not_modelled(`{instruction.text}`)", instruction.address, changed, values, block)
            return TranslatedInstruction()
        translation = translate(meaning, instruction.address, functools.partial(_read, values), self._program.slots)
        block.statements += translation.statements
        _write(translation.writes, values)
        if written := translation.writes:
            note = Statement(StatementKind.NOTE, instruction.address, operands=tuple(each.value for each in written))
            note.registers = tuple(each.register for each in written)
            note.constants = tuple(translation.constants)
            block.statements.append(note)
        return translation

    def _live_after(self, index: int) -> int:
        is_last = index + 1 == len(self._facts.live)
        return self._ever_used if self._is_open or is_last else self._facts.live[index + 1]

    def _unknown(self, text: str, at: int, changed: int, values: _Values, block: SsaBlock) -> None:
        """Append an opaque statement, which gives the registers in `changed` unknown values."""
        results = register_variables(members(changed))
        block.statements.append(
            Statement(StatementKind.UNKNOWN, at, tuple(results.values()), name=text, is_pinned=True)
        )
        values |= results

    def _call(self, outgoing: OutEdges, change: Branch | Control, at: int, values: _Values, block: SsaBlock) -> None:
        """Append a call of a listed function, of one that the runtime supplies, or of an unknown one."""
        target = constant(U32, change.target) if isinstance(change, Branch) else change.per_lane
        assert target
        pointers = [node.detail.name for node in walk([target]) if node.op is ops.VARIABLE]
        supplied = (n for n, a in RUNTIME_FUNCTIONS.items() if target.detail == a or pointers == [_pointer_to(n)])
        given: list[Node] = []
        if outgoing.callee is not None:
            callee = self._program.function(outgoing.callee)
            name, arguments, returned = callee.name, list(callee.parameters), list(callee.results)
        elif name := next(supplied, ""):
            counts = SIGNATURES[name].arguments, SIGNATURES[name].results
            arguments, returned = ([_FIRST_ARGUMENT.following(i) for i in range(count)] for count in counts)
        else:
            [after] = outgoing.successors or [self._entry]
            name, arguments, returned = "call", [], list(members(self._live(after) & self._ever_used))
            given = [target]
        results = register_variables(returned, is_raw=False)
        operands = (*given, *(_read(values, register) for register in arguments))
        call = Statement(StatementKind.CALL, at, tuple(results.values()), operands, change.when, name, is_pinned=True)
        call.registers = tuple(results)
        block.statements.append(call)
        _write([RegisterWrite(*each, change.when) for each in results.items()], values)

    def _leave(self, node: int, values: _Values, translation: TranslatedInstruction, block: SsaBlock) -> None:
        """Append a block's call and its exits, and pass the registers' values on to its successors."""
        outgoing = self._out_edges(node)
        at = self._facts.code.instructions[self._facts.graph.blocks[node].end - 1].address
        if outgoing.call is not None:
            self._call(outgoing, translation.transfers[outgoing.call], at, values, block)
        conditions = [_condition(out_edge, translation) for out_edge in outgoing.out[:-1]]
        first = outgoing.out[0].target
        if len(outgoing.out) == 2 and isinstance(first, int) and node in self._dominators.loops.get(first, ()):
            conditions = [self._advance(first, values, conditions[0], at, block)]
        for out_edge, condition in zip(outgoing.out, [*conditions, TRUE], strict=True):
            statement = Statement(StatementKind.COPY, at, when=condition)
            if outgoing.gap and out_edge is outgoing.out[-1] and isinstance(out_edge.target, int):
                values = dict(values)
                self._unknown("left_out()", at, self._live(out_edge.target) & self._ever_used, values, block)
            if isinstance(out_edge.target, FunctionExit):
                self._end(out_edge, statement, values, translation)
            elif self._dominators.goes_back(node, out_edge.target):
                _assign(statement, self._joined[out_edge.target], values)
            else:
                self._arrivals[out_edge.target].append((dict(values), statement))
            block.exits.append(SsaExit(out_edge.target, statement))

    def _advance(self, header: int, values: _Values, condition: Node, at: int, block: SsaBlock) -> Node:
        """Give a loop's variables their next values before its test, as `do ... while` does, and return the test.

        Any other value that is needed afterwards is computed first, since it may depend on the old values.
        """
        joined = self._joined[header]
        old = set(joined.values())
        old |= {node for node, variable in self.function.next_values.items() if variable in old}
        changed = (r for r in members(self._written_in(self._dominators.loops[header])) if r in values)
        kept = [r for r in changed if r in joined or values[r].args or values[r] in old]
        following = register_variables(kept)
        copy = Statement(StatementKind.COPY, at)
        _assign(copy, following, values)
        self.function.next_values |= {following[r]: variable for r, variable in joined.items() if r in following}
        change = Substitution(remake)
        change.known = {values[r]: following[r] for r in kept if r in joined and values[r].args}
        test = change(condition)
        if old.intersection(walk([test])):
            test = IrVariable("again").node(BOOL)
            copy.results += (test,)
            copy.operands += (condition,)
        block.statements.append(copy)
        values |= following
        return test

    def _end(
        self, out_edge: OutEdge, statement: Statement, values: _Values, translation: TranslatedInstruction
    ) -> None:
        """Fill in the statement that leaves the function, with the values that it returns or leaves behind."""
        function = self.function
        statement.kind = StatementKind.CALL
        statement.is_pinned = True
        if out_edge.target is FunctionExit.RETURN and self._entry not in self._facts.graph.roots:
            statement.operands = tuple(_read(values, register) for register in function.results)
        elif out_edge.target in (FunctionExit.OUTSIDE, FunctionExit.RETURN):
            changed = (r for r in sorted(values) if values[r] is not function.parameters.get(r) and r.file != "B")
            statement.registers = tuple(r for r in changed if r.file != "CC" or r.number == 0)
            statement.operands = tuple(values[register] for register in statement.registers)
            change = None if out_edge.transfer is None else translation.transfers[out_edge.transfer]
            statement.name = hex(change.target) if isinstance(change, Branch) else ""


def _pointer_to(function: str) -> str:
    return f"address_of_{identifier(function)}"


def _read(values: _Values, register: Register) -> Node:
    return values.get(register) or _UNDEFINED[BOOL if register.file in PREDICATE_FILES else U32]


def _write(writes: list[RegisterWrite], values: _Values) -> None:
    for register, value, when in writes:
        old = values.get(register)
        values[register] = make(ops.SELECT, value.type, when, value, old) if old else value


def _assign(copy: Statement, variables: _Values, values: _Values) -> None:
    """Make `copy` assign each register's variable that register's value, where it has one."""
    present = [register for register in variables if register in values]
    copy.results = tuple(variables[register] for register in present)
    copy.operands = tuple(values[register] for register in present)


def _condition(out_edge: OutEdge, translation: TranslatedInstruction) -> Node:
    """Return the condition under which a lane follows an edge."""
    assert out_edge.transfer is not None
    change = translation.transfers[out_edge.transfer]
    if out_edge.address is None:
        return change.when
    assert isinstance(change, Control) and change.per_lane
    return make(ops.AND, BOOL, change.when, make(ops.EQ, BOOL, change.per_lane, constant(U32, out_edge.address)))
