"""Write single statements and parallel copies as C-like text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from warplens.analysis.reading.statements import Statement, StatementKind, base_of
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.nodes import Node, constant
from warplens.ir.printer import CExpression, Printer
from warplens.ir.reading.matching import scaled, with_constant
from warplens.ir.types import U32, U64, Type, signed
from warplens.ir.variables import IrVariable

_COMPOUND = {ops.ADD: "+", ops.SUB: "-", ops.FADD: "+", ops.FMUL: "*", ops.XOR: "^", ops.OR: "|", ops.AND: "&"}


def braced(texts: Sequence[str]) -> str:
    """Return one text as it is, or several as a list in braces."""
    return texts[0] if len(texts) == 1 else "{" + ", ".join(texts) + "}"


def as_float(value: Node) -> Node:
    """Return the float of which a value is the bits, or else the value itself."""
    return value.args[0] if value.op is ops.BITCAST and value.args[0].type.floating else value


class Writer:
    """Writes statements, and remembers which values have been saved in variables or inlined."""

    def __init__(self) -> None:
        self.printer = Printer()
        self.saved: set[Node] = set()
        self.inlined: dict[Node, list[Node]] = {}

    def save(self, value: Node, name: str) -> str:
        """Return the declaration of a variable that holds a value.

        The variable's name stands for the value from now on.
        """
        declaration = f"{self.printer.declared(value)} {name} = {self.text(value)}"
        self.printer.name(value, name)
        self.saved.add(value)
        return declaration

    def inline(self, statement: Statement) -> None:
        """Arrange for a statement with one result to be written where that result is used."""
        [result] = statement.results
        self.inlined[result] = statement.inputs
        if statement.kind is StatementKind.COPY:
            self.printer.texts[result] = self.printer(statement.operands[0])
        elif statement.kind is StatementKind.LOAD:
            self.printer.texts[result] = self.place(statement)
        else:
            self.printer.texts[result] = self.printer(result)._replace(text=self.action(statement))

    def text(self, value: Node) -> str:
        return self.printer(value).text

    def place(self, statement: Statement) -> CExpression:
        """Write the memory that a statement accesses, as an element (`x[i]`) or by bytes (`shared_f32[4 * i]`)."""
        assert statement.address
        values = statement.operands if statement.kind is StatementKind.STORE else statement.results
        type = values[0].type
        element = self._element(statement.address, type) if len(values) == 1 else None
        kind = f"{'f' if type.floating else 'b'}{type.bits}" + (f"x{len(values)}" if len(values) > 1 else "")
        text = element or f"{statement.name}_{kind}[{self.printer.address(statement.address).text}]"
        base = base_of(statement.address)
        unsigned = bool(element and base and base.has_unsigned_elements) and type.bits >= U32.bits
        return CExpression(text, bits=max(type.bits, U32.bits), unsigned=unsigned, natural=type.bits < U32.bits)

    def _element(self, address: Node, type: Type) -> str | None:
        """Write an address as an element of a typed pointer, or return None if it does not have that form."""
        size = type.bits // 8
        start, offset = with_constant(address, ops.ADD) or (address, 0)
        base = base_of(address)
        terms = start.args if start.op is ops.ADD else (start,)
        pointers = [term for term in terms if term.detail is base]
        if not base or base.element is not type or len(pointers) != 1 or offset % size:
            return None
        number = signed(U64.bits, offset) // size
        if len(terms) == 1:
            return f"{base.name}[{number}]"
        index, scale = scaled(terms[terms[0] is pointers[0]])
        if scale != size:
            return None
        text = self.printer(index)
        return f"{base.name}[{self.printer.offset(text, constant(U64, number)).text if number else text.text}]"

    def action(self, statement: Statement) -> str:
        """Write a statement without its results and its condition."""
        operands = [self.text(value) for value in statement.operands]
        if statement.kind is StatementKind.LOAD:
            return self.place(statement).text
        if statement.kind is StatementKind.STORE:
            return f"{self.place(statement).text} = {braced(list(map(self._stored, statement.operands)))}"
        if statement.update:
            inner = Printer()
            for formal, value in zip(statement.update.formals[1:], statement.operands, strict=True):
                inner.texts[formal] = self.printer(value)
            return f"atomic({self.place(statement).text}, {inner(statement.update.value).text})"
        return statement.name if statement.kind is StatementKind.UNKNOWN else f"{statement.name}({', '.join(operands)})"

    def _stored(self, value: Node) -> str:
        """Write a stored value. A store of one or two bytes truncates by itself, so that cast is left out."""
        is_truncation = value.op is ops.TRUNC and value.type.bits < U32.bits and not self.printer.is_named(value)
        return self.text(value.args[0] if is_truncation else value)

    def assignment(self, target: str, value: Node) -> str:
        """Write an assignment, in a compound form such as `x += y` where possible."""
        text = self.text(value)
        if value.op in _COMPOUND and not self.printer.is_named(value) and value.type.bits >= U32.bits:
            for symbol in "+-*^|&":
                rest = text.removeprefix(f"{target} {symbol} ")
                if rest != text and self.text(value.args[0]) == target:
                    return f"{target} {symbol}= {rest}"
        return f"{target} = {text}"

    def in_order(
        self, copies: dict[Node, Node], homes: Callable[[Node], frozenset[object]], save: Callable[[Node, Node], str]
    ) -> Iterator[tuple[Node, Node] | str]:
        """Order the assignments of a parallel copy so that none overwrites what a later one reads.

        `homes` gives the storage of a variable. To break a cycle, `save` returns a statement that puts a value in a new
        variable. Each item that is yielded is such a statement, or a target with its value.
        """
        reads = {target: self._read_by(value, homes) for target, value in copies.items()}
        while reads:
            readers = Counter(home for read in reads.values() for home in read)
            free = [t for t in reads if all(readers[home] == (home in reads[t]) for home in homes(t))]
            for target in free:
                yield target, copies[target]
                del reads[target]
            if not free:
                target = next(target for target, read in reads.items() if read)
                aside = IrVariable("t").node(target.type)
                yield save(aside, copies[target])
                copies = copies | {target: aside}
                reads[target] = set()

    def _read_by(self, value: Node, homes: Callable[[Node], frozenset[object]]) -> set[object]:
        """Return the storage that a value's text reads, looking into inlined statements but not saved values."""

        def parts(node: Node) -> Sequence[Node]:
            if node in self.saved:
                return ()
            return self.inlined.get(node, ()) if node.op is ops.VARIABLE else node.args

        variables = (node for node in reachable([value], parts) if node.op is ops.VARIABLE and node not in self.saved)
        return {home for variable in variables for home in homes(variable)}
