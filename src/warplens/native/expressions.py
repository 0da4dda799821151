"""Compile the expressions of a `@native` function, and keep its variables. `native.compiler` specifies them."""

import ast
import builtins
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from warplens.native.decorators import FUNCTIONS, NativeFunction, symbol
from warplens.native.host import Host
from warplens.native.intrinsic_code import ANY_INTEGERS, INTRINSICS, OPERATORS, RELATIONS, ROW_TYPE, IntrinsicCode
from warplens.native.intrinsics import ROW
from warplens.native.records import INT, FieldType, Record, Words, layout, type_of
from warplens.native.writer import FunctionWriter, vector

_ROW = FieldType(8 * ROW)
_NOT_CONSTANT = object()


class Typed(NamedTuple):
    """The text of an LLVM value, or of a pointer to a place that holds one, with the value's type."""

    text: str
    type: FieldType

    @property
    def is_row(self) -> bool:
        return self.type is _ROW

    @property
    def is_integer(self) -> bool:
        return not (self.is_row or self.type.record or self.type.element)


class Expressions:
    """Compiles one function's expressions.

    `assigned` has the variables that are set on every path to this statement.
    """

    def __init__(self, function: NativeFunction, out: FunctionWriter, host: Host) -> None:
        self.out = out
        self.code = IntrinsicCode(out, host)
        self.assigned: set[str] = set()
        self._function = function
        self._variables: dict[str, Typed] = {}

    def refuse(self, node: ast.AST, reason: str) -> SyntaxError:
        """Make the `SyntaxError` for a node that is outside the subset."""
        text = ast.unparse(node).partition("\n")[0]
        place = (self._function.__code__.co_filename, getattr(node, "lineno", None), None, text)
        return SyntaxError(f"{reason}, in a native function", place)

    def branch(self, test: str, yes: Callable[[], None], no: Callable[[], None]) -> None:
        """Emit an if-else, whose two sides are emitted by `yes` and `no`."""
        out = self.out
        otherwise = out.fresh()
        end = out.fresh()
        out.require(test, otherwise, likely=False)
        yes()
        out.jump(end)
        out.start(otherwise)
        no()
        out.jump(end)
        out.start(end)

    def assign(self, target: ast.expr, value: Typed) -> None:
        if isinstance(target, ast.Name):
            self.assigned.add(target.id)
            if target.id not in self._variables:
                self._variables[target.id] = self._new_variable(value)
        self.store(target, self.place(target), value)

    def store(self, node: ast.AST, place: Typed, value: Typed) -> None:
        if place.type.inline:
            raise self.refuse(node, "an array or a record that lies inside another can't be replaced")
        if (place.is_row, place.type.record, place.type.element) != (
            value.is_row,
            value.type.record,
            value.type.element,
        ):
            raise self.refuse(node, "a place keeps one type")
        if place.is_row:
            self.out.store(ROW_TYPE, value.text, place.text)
        else:
            self.code.write(place.text, place.type.size, value.text)

    def load(self, place: Typed) -> Typed:
        if place.is_row:
            return Typed(self.out.load(ROW_TYPE, place.text), _ROW)
        if place.type.inline:
            return Typed(self.out.value(f"ptrtoint ptr {place.text} to i64"), place.type)
        return Typed(self.code.read(place.text, place.type.size), place.type)

    def _new_variable(self, like: Typed) -> Typed:
        if like.is_row:
            return Typed(self.out.variable(ROW_TYPE), _ROW)
        return Typed(self.out.variable("i64"), like.type._replace(size=8, inline=False))

    def place(self, node: ast.expr) -> Typed:
        """Return a pointer to the variable, the field or the element that a node names."""
        match node:
            case ast.Name(name):
                if name not in self.assigned:
                    raise self.refuse(node, f"{name} is not set on every path to here")
                return self._variables[name]
            case ast.Attribute(owner, name):
                record = self.typed(owner)
                if not record.type.record or name not in layout(record.type.record):
                    raise self.refuse(node, f"there is no field {name}")
                offset, type = layout(record.type.record)[name]
                return Typed(self.out.at(self.code.pointer(record.text), offset), type)
            case ast.Subscript(owner, index):
                array = self.typed(owner)
                if not array.type.element:
                    raise self.refuse(node, "only an array has elements")
                distance = self.out.value(f"mul i64 {self.integer(index)}, {array.type.element.size}")
                return Typed(self.out.at(self.code.pointer(array.text), distance), array.type.element)
        raise self.refuse(node, "this expression is not allowed")

    def constant(self, node: ast.expr) -> Any:
        """Return the Python object for a literal, a global name or an attribute of one, or else `_NOT_CONSTANT`."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self._function.__code__.co_varnames:
                if name in self._function.__code__.co_freevars:
                    raise self.refuse(node, "the variables of an enclosing function are out of reach")
                try:
                    return (
                        self._function.__globals__[name] if name in self._function.__globals__ else vars(builtins)[name]
                    )
                except KeyError:
                    raise self.refuse(node, f"{name} is not defined") from None
            case ast.Attribute(owner, name) if (found := self.constant(owner)) is not _NOT_CONSTANT:
                return getattr(found, name)
        return _NOT_CONSTANT

    def integer(self, node: ast.expr) -> str:
        """Compile an expression that must be an integer."""
        value = self.typed(node)
        if not value.is_integer:
            raise self.refuse(node, "an integer is needed here")
        return value.text

    def word(self, node: ast.expr) -> str:
        """Compile an expression to 64 bits: an integer, or the address of a record or an array."""
        value = self.typed(node)
        if value.is_row:
            raise self.refuse(node, "a row can't pass between functions")
        return value.text

    def test(self, node: ast.expr) -> str:
        """Compile a condition to an i1."""
        return self._is_true(self.integer(node))

    def _is_true(self, integer: str) -> str:
        return self.out.value(f"icmp ne i64 {integer}, 0")

    def typed(self, node: ast.expr) -> Typed:
        """Compile an expression of any type."""
        known = self.constant(node)
        if known is not _NOT_CONSTANT:
            if not isinstance(known, int) or not -(1 << 63) <= known < 1 << 63:
                raise self.refuse(node, "a constant must be a signed integer of 64 bits")
            return Typed(str(int(known)), INT)
        match node:
            case ast.BinOp(left, operator, right):
                return self.binary(node, operator, self.typed(left), self.typed(right))
            case ast.UnaryOp(ast.Not(), operand):
                return Typed(self.code.flag(self.out.value(f"icmp eq i64 {self.integer(operand)}, 0")), INT)
            case ast.UnaryOp(ast.USub(), operand):
                return self.binary(node, ast.Sub(), Typed("0", INT), self.typed(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return self.binary(node, ast.BitXor(), self.typed(operand), Typed("-1", INT))
            case ast.Compare(left, relations, others):
                return self._compare(node, self.typed(left), relations, others)
            case ast.BoolOp(operator, operands):
                return self._short_circuit(node, operator, operands)
            case ast.IfExp(test, yes, no):
                return self._choose(node, self.test(test), lambda: self.typed(yes), lambda: self.typed(no))
            case ast.Call():
                return self._call(node)
            case ast.Attribute(owner, "address"):
                return Typed(self.word(owner), INT)
        return self.load(self.place(node))

    def binary(self, node: ast.AST, operator: ast.operator, left: Typed, right: Typed) -> Typed:
        a, b, on_rows = self._operands(node, left, right)
        if type(operator) not in OPERATORS or on_rows and isinstance(operator, ast.FloorDiv | ast.Mod):
            raise self.refuse(node, "this operator is not allowed")
        return Typed(self.code.binary(operator, a, b, on_rows), _ROW if on_rows else INT)

    def _operands(self, node: ast.AST, left: Typed, right: Typed) -> tuple[str, str, bool]:
        """Return an operator's two operands, and whether they are rows. An integer beside a row is broadcast."""
        if not all(value.is_integer or value.is_row for value in (left, right)):
            raise self.refuse(node, "operators need integers or rows; use a record's `address`")
        if not (left.is_row or right.is_row):
            return left.text, right.text, False
        a, b = (value.text if value.is_row else self.out.splat("i64", value.text, ROW) for value in (left, right))
        return a, b, True

    def _compare(self, node: ast.AST, left: Typed, relations: list[ast.cmpop], others: list[ast.expr]) -> Typed:
        """Compile a comparison. A chain such as `a < b < c` stops at its first false link."""
        right = self.typed(others[0])
        a, b, on_rows = self._operands(node, left, right)
        relation = RELATIONS.get(type(relations[0]))
        if relation is None or on_rows and isinstance(node, ast.Compare) and len(node.ops) > 1:
            raise self.refuse(node, "this comparison is not allowed")
        if on_rows:
            tests = self.out.value(f"icmp {relation} {ROW_TYPE} {a}, {b}")
            return Typed(self.out.value(f"sext {vector('i1', ROW)} {tests} to {ROW_TYPE}"), _ROW)
        holds = self.out.value(f"icmp {relation} i64 {a}, {b}")
        if len(relations) == 1:
            return Typed(self.code.flag(holds), INT)
        return self._choose(
            node, holds, lambda: self._compare(node, right, relations[1:], others[1:]), lambda: Typed("0", INT)
        )

    def _short_circuit(self, node: ast.AST, operator: ast.boolop, operands: list[ast.expr]) -> Typed:
        """Compile `and` or `or`. As in Python, the value is that of the operand which decides."""
        first = Typed(self.integer(operands[0]), INT)
        if len(operands) == 1:
            return first

        def rest() -> Typed:
            return self._short_circuit(node, operator, operands[1:])

        if isinstance(operator, ast.And):
            return self._choose(node, self._is_true(first.text), rest, lambda: first)
        return self._choose(node, self._is_true(first.text), lambda: first, rest)

    def _choose(self, node: ast.AST, test: str, yes: Callable[[], Typed], no: Callable[[], Typed]) -> Typed:
        """Compile a conditional expression, of which only the chosen side is evaluated."""
        result: list[Typed] = []

        def keep(value: Typed) -> None:
            if not result:
                result.append(self._new_variable(value))
            self.store(node, result[0], value)

        self.branch(test, lambda: keep(yes()), lambda: keep(no()))
        return self.load(result[0])

    def _call(self, node: ast.Call) -> Typed:
        """Compile a call of a native function, of an intrinsic, or of a record's `at`."""
        function = self.constant(node.func)
        if node.keywords:
            raise self.refuse(node, "arguments are passed by position")
        if inspect.ismethod(function) and function.__name__ == "at" and len(node.args) == 1:
            viewed = function.__self__
            if isinstance(viewed, type) and issubclass(viewed, Record | Words):
                return Typed(self.integer(node.args[0]), type_of(viewed))
        if inspect.isfunction(function) and FUNCTIONS.get(symbol(function)) is function:
            if len(node.args) != function.__code__.co_argcount:
                raise self.refuse(node, f"{function.__name__} takes {function.__code__.co_argcount} arguments")
            result = self.out.call_native(function, *map(self.word, node.args))
            return Typed(result, type_of(function.__annotations__["return"]))
        if function not in INTRINSICS:
            raise self.refuse(node, "only native functions and intrinsics can be called")
        return self._call_intrinsic(node, function)

    def _call_intrinsic(self, node: ast.Call, function: Callable[..., Any]) -> Typed:
        intrinsic = INTRINSICS[function]
        takes = "i" * len(node.args) if intrinsic.takes == ANY_INTEGERS else intrinsic.takes
        if len(node.args) != len(takes):
            raise self.refuse(node, f"{function.__name__} takes {len(takes)} arguments")
        arguments = []
        for kind, argument in zip(takes, node.args, strict=True):
            value = self.typed(argument)
            fits = {"i": value.is_integer, "r": value.is_row, "s": value.text in ("1", "2", "4", "8")}
            if not fits[kind]:
                wanted = {"i": "an integer", "r": "a row", "s": "a constant size of 1, 2, 4 or 8"}
                raise self.refuse(argument, f"{function.__name__} needs {wanted[kind]} here")
            arguments.append(value.text)
        return Typed(intrinsic.write(self.code, *arguments) or "0", _ROW if intrinsic.gives_row else INT)
