"""Express an instruction's values in terms of the kernel's parameters and the thread's indices."""

import re
from collections.abc import Callable, Iterator, Sequence

from warplens.analysis.reading.functions import SsaFunction
from warplens.analysis.reading.idioms import Idiom
from warplens.analysis.reading.ssa_builder import register_name
from warplens.analysis.reading.statements import TRUE, Statement, StatementKind
from warplens.ir import ops
from warplens.ir.nodes import Node, walk
from warplens.ir.reading import readable_expressions
from warplens.program.operands import CARRY
from warplens.views.reading.writer import Writer, as_float

_LONGEST = 110
_TOO_LONG = "…"
_MOST_VALUES = 4
_MOST_JOINS = 3
_PAIR = ".64"
_NAME = re.compile(r"[\w.]+@0x[0-9a-f]+")
_VERBS = {StatementKind.LOAD: "loads from", StatementKind.STORE: "stores to", StatementKind.ATOMIC: "updates"}


class Origins:
    """Builds the sentences that say where each instruction's values come from.

    A value that is too long to write out, or that depends on the path, gets a name such as `R4@0x90`: R4's value there.
    The functions are followed only as far as the questions so far have needed.
    """

    def __init__(self, functions: Sequence[SsaFunction], idioms: Sequence[Idiom] = ()) -> None:
        self._writer = Writer()
        self._sentences: dict[int, list[str]] = {}
        self._joins: dict[str, str] = {}
        self._idioms_at: dict[int, list[Idiom]] = {}
        for idiom in idioms:
            self._idioms_at.setdefault(idiom.at, []).append(idiom)
        self._descriptions = {idiom: self._description(idiom) for idiom in idioms if not idiom.values}
        self._steps = (step for function in functions for step in self._follow(function))

    def of(self, address: int) -> list[str]:
        """Return the sentences for an instruction, followed by those that define the path-dependent names in them."""
        self._follow_until(lambda: False)
        sentences = list(self._sentences.get(address, ()))
        names = dict.fromkeys(name for sentence in sentences for name in _NAME.findall(sentence))
        return sentences + [self._joins[name] for name in names if name in self._joins][:_MOST_JOINS]

    def idiom(self, idiom: Idiom) -> str:
        """Describe an idiom, with the values that it operates on."""
        self._follow_until(lambda: idiom in self._descriptions)
        return self._descriptions[idiom]

    def _follow_until(self, is_done: Callable[[], bool]) -> None:
        with readable_expressions():
            while not is_done() and next(self._steps, None):
                pass

    def _description(self, idiom: Idiom) -> str:
        values = [self._spelled_out(value) for value in idiom.values]
        about = f" by `{values[0]}`" if idiom.kind.startswith("integer") and values else ""
        about = about or (f" of `{values[0]}` by `{values[1]}`" if len(values) == 2 else "")
        about = about or "".join(f", `{value}`" for value in values)
        return f"{idiom.kind}{about}: {idiom.remark}"

    def _spelled_out(self, value: Node) -> str:
        """Return a value's expression, even if the value has been given a name."""
        self._text(value)
        return (
            self._writer.printer.spelled_out(value).text
            if value.args and value.op is not ops.BITCAST
            else self._text(value)
        )

    def _text(self, value: Node) -> str:
        """Return a value's text, replacing any subexpression that is far too long with an ellipsis."""
        printer = self._writer.printer
        for node in walk([value], printer.texts):
            if len(printer(node).text) > 4 * _LONGEST:
                printer.name(node, _TOO_LONG)
        return printer(value).text

    def _follow(self, function: SsaFunction) -> Iterator[Statement]:
        """Yield a function's statements in order, each after naming its variables and collecting its sentences."""
        printer = self._writer.printer
        for variable, join in function.phis.items():
            printer.name(variable, f"{variable.detail.name.upper()}@{function.blocks[join.block].address:#x}")
        for register, variable in function.parameters.items():
            printer.name(
                variable, f"{register_name(register)}@entry" if variable.detail.name.islower() else variable.detail.name
            )
        statements = [statement for block in function.blocks.values() for statement in block.statements]
        notes = {statement.at: statement for statement in statements if statement.kind is StatementKind.NOTE}
        for statement in statements:
            for value in statement.inputs:
                self._text(value)
            if statement.kind is StatementKind.NOTE:
                self._add_sentences(statement.at, *self._values(statement))
                self._descriptions |= {each: self._description(each) for each in self._idioms_at.get(statement.at, ())}
            else:
                self._describe(statement, notes.get(statement.at))
            yield statement
        for variable, choices in _incoming_values(function).items():
            name = printer(variable).text
            first, later = (
                [f"`{self._text(value)}`" for value in dict.fromkeys(some)][:_MOST_VALUES] for some in choices
            )
            start = " or ".join(first) or "nothing"
            looping = f"starts as {start}, and each time round the loop becomes {' or '.join(later)}"
            self._joins[name] = f"`{name}` {looping if later else f'is, by the path taken, {start}'}."

    def _add_sentences(self, at: int, *sentences: str) -> None:
        """Add sentences for an address, without duplicates and up to a limit."""
        known = self._sentences.setdefault(at, [])
        known += [sentence for sentence in sentences if sentence not in known][: max(2 * _MOST_VALUES - len(known), 0)]

    def _describe(self, statement: Statement, note: Statement | None) -> None:
        """Describe a statement's memory access, if it has one, and choose the text by which its results are known."""
        writer = self._writer
        if statement.address:
            where = f" where `{writer.text(statement.when)}`" if statement.when is not TRUE else ""
            stored = [f"`{writer.text(value)}`" for value in statement.operands[:_MOST_VALUES]]
            verb = f"stores {', '.join(stored)} to" if statement.kind is StatementKind.STORE else _VERBS[statement.kind]
            self._add_sentences(
                statement.at, f"It {verb} the address `{writer.printer.address(statement.address).text}`{where}."
            )
        if statement.kind is StatementKind.COPY:
            for result, value in zip(statement.results, statement.operands, strict=True):
                writer.printer.texts[result] = writer.printer(value)
        elif statement.kind is StatementKind.LOAD and len(statement.results) == 1:
            writer.inline(statement)
        else:
            registers = statement.registers or (note.registers if note else ())
            for position, result in enumerate(statement.results):
                words = max(result.type.bits // 32, 1)
                stem = next(map(register_name, registers[position * words :]), result.detail.name.upper())
                writer.printer.name(
                    result, f"{stem.partition('.64')[0]}{_PAIR if words == 2 else ''}@{statement.at:#x}"
                )

    def _values(self, note: Statement) -> Iterator[str]:
        """Yield a sentence for each register that an instruction writes, or for each 64-bit pair."""
        values = dict(zip(note.registers, note.operands, strict=True))
        for register, value in list(values.items())[:_MOST_VALUES]:
            name = register_name(register)
            partner = values.get(register.following(1 if value.op is ops.TRUNC else -1))
            is_half = value.op in (ops.TRUNC, ops.HIGH) and value.args[0].type.bits == 64
            is_pair = is_half and partner is not None and partner.args == value.args
            if register.file in ("CC", "B") and register != CARRY or is_pair and value.op is ops.HIGH:
                continue
            shown = as_float(value.args[0] if is_pair or value.op is ops.HIGH else value)
            name += _PAIR if is_pair else ""
            text = self._text(shown)
            if text not in (f"{name}@{note.at:#x}", _TOO_LONG):
                yield f"{name} gets {'the high word of ' if value.op is ops.HIGH else ''}`{text}`."
            if len(text) > _LONGEST:
                pair = f"{register_name(register.following(-1))}.64" if value.op is ops.HIGH else name
                self._writer.printer.name(shown, f"{pair}@{note.at:#x}")


def _incoming_values(function: SsaFunction) -> dict[Node, tuple[list[Node], list[Node]]]:
    """For each variable at a join, return the values that it gets on forward edges, and those on back edges."""
    found: dict[Node, tuple[list[Node], list[Node]]] = {variable: ([], []) for variable in function.phis}
    copies = [(function.entry, False)]
    for node, block in function.blocks.items():
        copies += [(copy, function.dominators.goes_back(node, to)) for to, copy in block.exits if isinstance(to, int)]
    for copy, goes_back in copies:
        for result, value in zip(copy.results, copy.operands, strict=True):
            found[result][goes_back].append(value)
    return found
