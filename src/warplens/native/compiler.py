"""A compiler for the subset of Python that the runtime is written in, so that users need no C compiler.

Within the subset, a compiled function does what Python does, except that integers wrap to 64 signed bits. Anything
else is refused with a `SyntaxError` that has the file and the line.

- **Values** are integers, the records and arrays of `native.records`, and the rows of `native.intrinsics`. A variable
  keeps one type, and must be set on every path to where it is read. Global names are constants.
- **Parameters** are positional and annotated, with no defaults.
- **Expressions** are `+ - * // % & | ^ << >> ~`, comparisons, `and`, `or`, `not`, `a if b else c`, fields, elements,
  and calls of native functions, of intrinsics, and of `min` and `max` with two arguments.
- **Statements** are assignments, `if`, `while`, `for` over `bits` or a `range` with no step, `break`, `continue`,
  `pass` and `return`.

Nothing is checked at run time. So what makes Python raise must not happen: division by zero, or a negative shift.
Neither may the lowest integer be divided by -1, and an index must lie inside its array.
"""

import ast
import functools
import linecache
import typing
from collections.abc import Callable
from typing import NamedTuple

from warplens.native import intrinsics
from warplens.native.decorators import INLINING, NativeFunction, symbol
from warplens.native.expressions import Expressions, Typed
from warplens.native.host import Host
from warplens.native.records import INT, type_of
from warplens.native.writer import FunctionWriter

_JUMPS = (ast.Return, ast.Break, ast.Continue)


class _Loop(NamedTuple):
    """The labels that `continue` and `break` go to, and the variables that are set at each `break`."""

    top: str
    end: str
    at_breaks: list[set[str]]


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> dict[int, ast.FunctionDef]:
    """Parse a module, and return its functions by their first lines, which are those of any decorators."""
    found: dict[int, ast.FunctionDef] = {}
    statements: list[ast.AST] = [*ast.parse(source).body]
    while statements:
        if isinstance(statement := statements.pop(), ast.FunctionDef):
            found[min([statement.lineno, *(each.lineno for each in statement.decorator_list)])] = statement
        statements += (child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.expr))
    return found


def compile_function(function: NativeFunction, host: Host) -> FunctionWriter:
    """Translate a native function's source to LLVM text."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    definition = _definitions("".join(linecache.getlines(code.co_filename, function.__globals__)))[code.co_firstlineno]
    names = [parameter.arg for parameter in definition.args.args]
    attributes = INLINING.get(function, "")
    out = FunctionWriter(symbol(function), "i64", [f"i64 %given.{name}" for name in names], attributes)
    expressions = Expressions(function, out, host)
    _take_parameters(function, definition, expressions)
    body = definition.body[1:] if ast.get_docstring(definition) else definition.body
    _Statements(expressions).run(body)
    out.do("ret i64 0")
    return out


def _take_parameters(function: NativeFunction, definition: ast.FunctionDef, expressions: Expressions) -> None:
    """Check a function's signature, and make a variable of each parameter."""
    given = definition.args
    hints = typing.get_type_hints(function)
    if given.posonlyargs or given.vararg or given.kwonlyargs or given.kwarg or given.defaults:
        raise expressions.refuse(definition, "parameters are positional, with no defaults")
    if "return" not in hints:
        raise expressions.refuse(definition, "the result needs an annotation")
    for parameter in given.args:
        type = type_of(hints.get(parameter.arg))
        if type == INT and hints.get(parameter.arg) is not int:
            raise expressions.refuse(parameter, "a parameter is an `int`, a record or an array")
        expressions.assign(ast.Name(parameter.arg), Typed(f"%given.{parameter.arg}", type))


class _Statements:
    """Compiles the statements of one function."""

    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self._out = expressions.out
        self._loops: list[_Loop] = []

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        expressions = self._expressions
        out = self._out
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(sources)) if len(targets) == len(sources):
                values = [expressions.typed(source) for source in sources]
                for target, value in zip(targets, values, strict=True):
                    expressions.assign(target, value)
            case ast.Assign(targets, source):
                value = expressions.typed(source)
                for target in targets:
                    expressions.assign(target, value)
            case ast.AugAssign(target, operator, source):
                place = expressions.place(target)
                old = expressions.load(place)
                expressions.store(node, place, expressions.binary(node, operator, old, expressions.typed(source)))
            case ast.Expr(expression):
                expressions.typed(expression)
            case ast.If():
                self._if(node)
            case ast.While(test, body, []):
                is_endless = isinstance(test, ast.Constant) and test.value is True
                self._loop(lambda: expressions.test(test), lambda: self.run(body), is_endless)
            case ast.For(ast.Name() as target, ast.Call(keywords=[]) as call, body, []):
                self._for(target, call, body)
            case ast.Return(result):
                out.do(f"ret i64 {expressions.word(result) if result else 0}")
                out.start(out.fresh())
            case ast.Break():
                self._loops[-1].at_breaks.append(set(expressions.assigned))
                out.jump(self._loops[-1].end)
                out.start(out.fresh())
            case ast.Continue():
                out.jump(self._loops[-1].top)
                out.start(out.fresh())
            case ast.Pass():
                pass
            case _:
                raise expressions.refuse(node, "this statement is not allowed")

    def _if(self, node: ast.If) -> None:
        """Compile an `if`. Afterwards, a variable counts as set if every branch that falls through has set it."""
        expressions = self._expressions
        before = expressions.assigned
        going_on: list[set[str]] = []

        def side(statements: list[ast.stmt]) -> None:
            expressions.assigned = set(before)
            self.run(statements)
            if not statements or not isinstance(statements[-1], _JUMPS):
                going_on.append(expressions.assigned)

        expressions.branch(expressions.test(node.test), lambda: side(node.body), lambda: side(node.orelse))
        expressions.assigned = set.intersection(*going_on) if going_on else before

    def _loop(self, test: Callable[[], str], body: Callable[[], None], is_endless: bool = False) -> None:
        """Compile a loop, whose condition and body are emitted by `test` and `body`."""
        out = self._out
        loop = _Loop(out.fresh(), out.fresh(), [])
        assigned = set(self._expressions.assigned)  # The body may never run.
        out.jump(loop.top)
        out.start(loop.top)
        out.require(test(), loop.end, likely=False)
        self._loops.append(loop)
        body()
        self._loops.pop()
        out.jump(loop.top)
        out.start(loop.end)
        self._expressions.assigned = set.intersection(*loop.at_breaks) if is_endless and loop.at_breaks else assigned

    def _for(self, target: ast.Name, call: ast.Call, body: list[ast.stmt]) -> None:
        """Compile a `for`. A hidden cursor holds the next number of a range, or the bits that are left."""
        expressions = self._expressions
        out = self._out
        iterable = expressions.constant(call.func)
        arguments = [expressions.integer(argument) for argument in call.args]
        if iterable is range and len(arguments) in (1, 2):
            first = arguments[0] if len(arguments) == 2 else "0"
            goes_on = f"icmp slt i64 {{}}, {arguments[-1]}"
        elif iterable is intrinsics.bits and len(arguments) == 1:
            first = arguments[0]
            goes_on = "icmp ne i64 {}, 0"
        else:
            raise expressions.refuse(call, "a loop is over `bits`, or a `range` with no step")
        cursor = out.variable("i64")
        out.store("i64", first, cursor)

        def step() -> None:
            now = out.load("i64", cursor)
            if iterable is range:
                item = now
                following = out.value(f"add i64 {now}, 1")
            else:
                item = expressions.code.lowest(now)
                less_one = out.value(f"sub i64 {now}, 1")
                following = out.value(f"and i64 {now}, {less_one}")
            out.store("i64", following, cursor)
            expressions.assign(target, Typed(item, INT))
            self.run(body)

        self._loop(lambda: out.value(goes_on.format(out.load("i64", cursor))), step)
