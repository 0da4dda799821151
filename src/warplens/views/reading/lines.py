"""Write what one instruction computes, as C-like text in terms of its own operands."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from warplens.analysis.reading import retyping
from warplens.analysis.reading.slots import ConstantSlots
from warplens.analysis.reading.ssa_builder import register_variables
from warplens.analysis.reading.statements import TRUE, Statement, StatementKind, TranslatedInstruction, translate
from warplens.ir import ops
from warplens.ir.effects import Action, Atomic, Branch, Control, Semantics, Token, inputs
from warplens.ir.functions import NamedFunction
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.printer import type_name
from warplens.ir.reading import readable_expressions
from warplens.ir.types import Type
from warplens.isa import lift
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.operands import CARRY, Memory, Register, RegisterOperand
from warplens.views.reading.writer import Writer, braced

_LONGEST_REPEAT = 30
_RUN = re.compile(r"\b(U?R)\d+(?:, \1\d+){3,}\b(?![.\w])(?=[,})])")
_POINTS = {Token.SYNC: "meeting point", Token.BREAK: "break point", Token.CONTINUE: "continue point"}
_POINTS |= {Token.RETURN: "return point"}
_PLAIN = {Action.EXIT: "exit()", Action.TRAP: "trap()", Action.YIELD: "yield()"}
_PLAIN |= {Action.END_COLLECTIVE: "end_collective()"}
_COMPUTED = {Action.JUMP: "goto", Action.CALL: "call", Action.RETURN: "return to"}


def computes(instruction: Instruction, arch: Arch, slots: ConstantSlots) -> str:
    """Return an instruction's text, or "" if it changes nothing or is not modelled.

    A trailing remark such as `// float` says how the registers are interpreted.
    """
    with readable_expressions():
        meaning = lift(instruction, arch)
        return _Line(instruction, meaning, slots).text() if isinstance(meaning, Semantics) else ""


def functions_in(instruction: Instruction, arch: Arch) -> list[NamedFunction]:
    """Return the named functions that an instruction's text may call."""
    with readable_expressions():
        meaning = lift(instruction, arch)
    roots: list[Node] = []
    for effect in meaning.effects if isinstance(meaning, Semantics) else ():
        roots += [*inputs(effect), *([effect.update] if isinstance(effect, Atomic) else [])]
    return list(dict.fromkeys(node.detail for node in walk(roots) if node.op is ops.NAMED))


def _operand_order(instruction: Instruction) -> list[Register]:
    """Return the registers that an instruction names after its first operand, in order."""
    terms = (o.terms if isinstance(o, Memory) else [o] for o in instruction.form.operands[1:])
    return [term.register for some in terms for term in some if isinstance(term, RegisterOperand)]


class _Line:
    """Translates one instruction into statements, chooses types for its registers, and writes the text."""

    def __init__(self, instruction: Instruction, meaning: Semantics, slots: ConstantSlots) -> None:
        named = [register for register in _operand_order(instruction) if register in meaning.reads]
        sources = register_variables(dict.fromkeys([*named, *meaning.reads, *meaning.writes]), is_input=True)
        self._found: TranslatedInstruction = translate(meaning, instruction.address, sources.__getitem__, slots)
        self._writer = Writer()
        self._delivered: set[Node] = set()
        self._temporaries = (f"t{number}" for number in itertools.count())
        # The carry is the only condition flag that is shown, unless the instruction writes nothing but flags.
        writes = [each for each in self._found.writes if not is_constant(each.when, 0)]
        writes = [each for each in writes if each.register.file != "CC" or each.register == CARRY] or writes
        targets = register_variables((each.register for each in writes), is_input=True)
        self._homes = {node: frozenset[object]({r}) for some in (sources, targets) for r, node in some.items()}
        self._copies = [
            Statement(
                StatementKind.COPY, 0, tuple(targets[w.register] for w in some), tuple(w.value for w in some), when
            )
            for when in dict.fromkeys(each.when for each in writes)
            if (some := [each for each in writes if each.when is when])
        ]
        self._transfers = [
            Statement(StatementKind.CALL, 0, operands=_target(change), when=change.when)
            for change in self._found.transfers
        ]
        self._statements = [*self._found.statements, *self._copies, *self._transfers]
        is_data = any(each.results for each in self._found.statements if each.kind is not StatementKind.COPY)
        wide = [targets[first] for first, count in meaning.tuples if count == 2 and first in targets and not is_data]
        self._retype(retyping.paired(wide))
        self._retype(retyping.pairs(self._statements))
        remarks = [self._as_floats(), "subnormals flushed" if "FTZ" in instruction.form.modifiers else ""]
        self._remark = f"  // {', '.join(filter(None, remarks))}" if any(remarks) else ""

    def _retype(self, found: retyping.Replacements) -> None:
        """Replace variables with ones of other types, which are stored in the same registers."""
        retyping.apply(self._statements, found)
        for old, new in found.items():
            self._homes[new] = self._home(new) | self._home(old)

    def _home(self, variable: Node) -> frozenset[object]:
        """Return the registers in which a variable is stored."""
        return self._homes.get(variable, frozenset())

    def _as_floats(self) -> str:
        """Retype the registers that hold floats, so that they need no casts.

        The operands are retyped only if all are read as one type of float. Return that type's name, or "".
        """
        roots = [value for statement in self._statements for value in statement.inputs]
        views: dict[Node, set[object]] = {}
        for parent, arg in [*((None, root) for root in roots), *((n, a) for n in walk(roots) for a in n.args)]:
            is_address = any(each.address and arg in walk([each.address]) for each in self._statements)
            if arg.op is ops.VARIABLE and arg.detail.is_raw and arg.type.bits > 1 and not is_address:
                views.setdefault(arg, set()).add(parent and parent.op is ops.BITCAST and parent.type)
        types = {view for some in views.values() for view in some}
        found = types.pop() if len(types) == 1 else None
        self._retype(retyping.as_floats(views) if found else {})
        floats = (
            t
            for copy in self._copies
            for t, v in zip(copy.results, copy.operands, strict=True)
            if retyping.holds_float(v)
        )
        self._retype(retyping.as_floats(floats))
        return type_name(found) if isinstance(found, Type) else ""

    def text(self) -> str:
        """Join the parts into one line, grouping those that have the same condition."""
        parts = list(self._parts())
        grouped = []
        for when, some in itertools.groupby(parts, key=lambda part: part[0]):
            texts = [text for _, text in some]
            body = "; ".join(texts)
            test = f"if ({self._writer.text(when)}) "
            grouped.append(body if when is TRUE else test + (body if len(texts) == 1 else f"{{ {body} }}"))
        return _RUN.sub(_shortened, "; ".join(grouped)) + (self._remark if grouped else "")

    def _parts(self) -> Iterator[tuple[Node, str]]:
        """Yield each statement's condition and text: the accesses and calls, the register writes, then the control
        transfers.
        """
        writer = self._writer
        roots = [value for statement in self._statements for value in statement.inputs]
        uses = Counter([*roots, *(arg for node in walk(roots) for arg in node.args)])
        for statement in self._found.statements:
            yield from self._repeated(statement, uses)
            is_small = statement.kind is StatementKind.COPY and not statement.is_pinned
            if (
                len(statement.results) == 1
                and not self._is_copied(statement)
                and (uses[statement.results[0]] == 1 or is_small)
            ):
                writer.inline(statement)
            elif text := self._statement(statement, uses):
                yield statement.when, text
        for copy in self._copies:
            yield from self._repeated(copy, uses)
            pending = {t: v for t, v in zip(copy.results, copy.operands, strict=True) if v not in self._delivered}
            for step in writer.in_order(pending, self._home, self._save_temporary):
                yield copy.when, step if isinstance(step, str) else f"{writer.text(step[0])} = {writer.text(step[1])}"
        for change, statement in zip(self._found.transfers, self._transfers, strict=True):
            if not is_constant(change.when, 0) and (
                text := _transfer(change, list(map(writer.text, statement.operands)))
            ):
                yield statement.when, text

    def _save_temporary(self, variable: Node, value: Node) -> str:
        """Return an assignment that saves a value in a new temporary."""
        variable.detail.name = next(self._temporaries)
        return f"{variable.detail.name} = {self._writer.text(value)}"

    def _repeated(self, statement: Statement, uses: Counter[Node]) -> Iterator[tuple[Node, str]]:
        """Yield a temporary for each long subexpression of a statement that is used more than once."""
        for node in walk(statement.inputs, self._writer.printer.texts):
            if (
                uses[node] > 1
                and node.args
                and len(self._writer.text(node)) > _LONGEST_REPEAT
                and node is not statement.when
            ):
                yield TRUE, self._writer.save(node, next(self._temporaries))

    def _destinations(self) -> dict[Node, Node]:
        """Map each value that is written to a register to that register's variable."""
        return {
            value: target for copy in self._copies for target, value in zip(copy.results, copy.operands, strict=True)
        }

    def _is_copied(self, statement: Statement) -> bool:
        """Whether a statement's results go to registers unchanged, and nothing else is written."""
        return statement.kind is not StatementKind.COPY and set(statement.results) == set(self._destinations())

    def _statement(self, statement: Statement, uses: Counter[Node]) -> str:
        """Write a statement, assigning its results directly to their registers if possible, or else to temporaries."""
        writer = self._writer
        action = writer.action(statement)
        if not any(uses[result] for result in statement.results):
            return action
        destinations = self._destinations() if self._is_copied(statement) else {}
        self._delivered.update(destinations)
        for result in statement.results:
            result.detail.name = destinations[result].detail.name if destinations else next(self._temporaries)
        return f"{braced([result.detail.name for result in statement.results])} = {action}"


def _target(change: Branch | Control) -> tuple[Node, ...]:
    """Return the expression for a computed branch's target, if the transfer has one."""
    return (change.per_lane,) if isinstance(change, Control) and change.action in _COMPUTED and change.per_lane else ()


def _transfer(change: Branch | Control, operands: Sequence[str]) -> str:
    """Describe a control transfer, or return "" for one that is not shown."""
    if isinstance(change, Branch):
        return f"{'call' if change.is_call else 'goto'} {change.target:#x}"
    if change.action in _COMPUTED:
        return f"{_COMPUTED[change.action]} {operands[0]}"
    if change.action is Action.CONVERGE:
        return f"wait for the lanes in B{change.scalars[0].detail}"
    if change.action is Action.PUSH and change.target is not None:
        return f"the {_POINTS[Token(change.scalars[0].detail)]} is {change.target:#x}"
    if change.action is Action.POP:
        return f"go to the {_POINTS[Token(change.scalars[0].detail)]}"
    return _PLAIN.get(change.action, "")


def _shortened(run: re.Match[str]) -> str:
    """Abbreviate a run of consecutive registers, so that `R4, R5, R6, R7` becomes `R4..R7`."""
    numbers = [int(name.removeprefix(run[1])) for name in run[0].split(", ")]
    pieces = []
    for _, some in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        names = [f"{run[1]}{number}" for _, number in some]
        pieces += [f"{names[0]}..{names[-1]}"] if len(names) > 2 else names
    return ", ".join(pieces)
