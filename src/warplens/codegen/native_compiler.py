"""A compiler for the small part of Python that the runtime is written in, so that users need no C compiler.

Every value is a signed integer of 64 bits, a row of those, a record or an array. Division is of numbers that are not
negative. Statements are assignments, `if`, `while`, `for` over `range` or `bits`, and `return`. Global names are
constants.
"""

import ast
import inspect
import typing
from collections.abc import Callable
from typing import Any

from warplens.codegen import intrinsics
from warplens.codegen.host import Host
from warplens.codegen.intrinsics import ROW
from warplens.codegen.native import APART, FUNCTIONS, symbol
from warplens.codegen.records import INT, Kind, Record, Words, kind_of, layout
from warplens.codegen.writer import Function, vector, words

_Typed = tuple[str, Kind]
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem", ast.BitOr: "or"}
_OPERATORS |= {ast.BitAnd: "and", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "lshr"}
_RELATIONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}
_DEFAULT_MXCSR = 0x1F80
_ROW, _ROW_TYPE = Kind(8 * ROW), vector("i64", ROW)


def compile_function(function: Callable[..., Any], host: Host) -> Function:
    return _Compiler(function, host).out


class _Compiler:
    def __init__(self, function: Callable[..., Any], host: Host) -> None:
        definition = ast.parse(inspect.getsource(function)).body[0]
        assert isinstance(definition, ast.FunctionDef)
        names, hints = [argument.arg for argument in definition.args.args], typing.get_type_hints(function)
        self.out = Function(
            symbol(function), "i64", [f"i64 %given.{name}" for name in names], "noinline" * (function in APART)
        )
        self.host = host
        self.scope = {"min": min, "max": max, "range": range} | function.__globals__
        self.variables: dict[str, _Typed] = {}
        self.loops: list[tuple[str, str]] = []
        for name in names:
            self.assign(ast.Name(name), (f"%given.{name}", kind_of(hints[name])))
        self.run(definition.body[bool(ast.get_docstring(definition)) :])
        self.out.do("ret i64 0")

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        out = self.out
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, [self.typed(value) for value in values], strict=True):
                    self.assign(target, value)
            case ast.Assign(targets, expression):
                value = self.typed(expression)
                for target in targets:
                    self.assign(target, value)
            case ast.AugAssign(target, operator, expression):
                self.assign(target, self.typed(ast.BinOp(target, operator, expression)))
            case ast.Expr(expression):
                self.typed(expression)
            case ast.If(test, body, otherwise):
                self.either(test, lambda: self.run(body), lambda: self.run(otherwise))
            case ast.While(test, body, []):
                self.loop(lambda: self.test(test), lambda: self.run(body))
            case ast.For(target, ast.Call(function, arguments), body, []):
                self.for_loop(target, self.constant(function), [self.number(a) for a in arguments], body)
            case ast.Return(result):
                out.do(f"ret i64 {self.number(result) if result else 0}")
                out.start(out.fresh())
            case ast.Break() | ast.Continue():
                out.jump(self.loops[-1][isinstance(node, ast.Break)])
                out.start(out.fresh())
            case _:
                raise SyntaxError(f"not native: {ast.unparse(node)}")

    def either(self, test: ast.expr, yes: Callable[[], None], no: Callable[[], None]) -> None:
        otherwise, end = self.out.fresh(), self.out.fresh()
        self.out.require(self.test(test), otherwise, likely=False)
        for side, label in ((yes, otherwise), (no, end)):
            side()
            self.out.jump(end)
            self.out.start(label)

    def loop(self, test: Callable[[], str], body: Callable[[], None]) -> None:
        top, end = self.out.fresh(), self.out.fresh()
        self.out.jump(top)
        self.out.start(top)
        self.out.require(test(), end, likely=False)
        self.loops.append((top, end))
        body()
        self.loops.pop()
        self.out.jump(top)
        self.out.start(end)

    def for_loop(self, target: ast.expr, over: object, arguments: list[str], body: list[ast.stmt]) -> None:
        out, cursor, counting = self.out, self.out.variable("i64"), over is range
        assert counting and len(arguments) <= 2 or over is intrinsics.bits
        first, last = ["0", *arguments][-2:] if counting else (arguments[0], "0")
        out.store("i64", first, cursor)

        def step() -> None:
            now = out.load("i64", cursor)
            self.assign(target, (now if counting else self.intrinsic(intrinsics.lowest, [now]), INT))
            following = out.value(f"add i64 {now}, {1 if counting else -1}")
            out.store("i64", following if counting else out.value(f"and i64 {now}, {following}"), cursor)
            self.run(body)

        self.loop(lambda: out.value(f"icmp {'slt' if counting else 'ne'} i64 {out.load('i64', cursor)}, {last}"), step)

    def assign(self, target: ast.expr, value: _Typed) -> None:
        if isinstance(target, ast.Name) and value[1] is _ROW:
            if target.id not in self.variables:
                self.variables[target.id] = (self.out.variable(_ROW_TYPE), _ROW)
            self.out.store(_ROW_TYPE, value[0], self.variables[target.id][0])
            return
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = (self.out.variable("i64"), value[1]._replace(size=8, inline=False))
        pointer, kind = self.place(target)
        self.write(pointer, kind.size, value[0])

    def place(self, node: ast.expr) -> _Typed:
        match node:
            case ast.Name(name):
                return self.variables[name]
            case ast.Attribute(owner, name):
                address, kind = self.typed(owner)
                assert kind.record, ast.unparse(node)
                offset, field = layout(kind.record)[name]
                return self.out.at(self.pointer(address), offset), field
            case ast.Subscript(array, index):
                address, kind = self.typed(array)
                assert kind.element, ast.unparse(node)
                distance = self.out.value(f"mul i64 {self.number(index)}, {kind.element.size}")
                return self.out.at(self.pointer(address), distance), kind.element
        raise SyntaxError(f"not native: {ast.unparse(node)}")

    def pointer(self, address: str) -> str:
        return self.out.value(f"inttoptr i64 {address} to ptr")

    def read(self, pointer: str, size: int) -> str:
        value = self.out.load(f"i{8 * size}", pointer, align=1)
        return value if size == 8 else self.out.value(f"zext i{8 * size} {value} to i64")

    def write(self, pointer: str, size: int, value: str) -> None:
        value = value if size == 8 else self.out.value(f"trunc i64 {value} to i{8 * size}")
        self.out.store(f"i{8 * size}", value, pointer, align=1)

    def constant(self, node: ast.expr) -> Any:
        """The Python object that a global name, or an attribute of one, stands for; else None."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.variables:
                return self.scope[name]
            case ast.Attribute(owner, name) if (found := self.constant(owner)) is not None:
                return getattr(found, name)
        return None

    def test(self, node: ast.expr) -> str:
        return self.out.value(f"icmp ne i64 {self.number(node)}, 0")

    def flag(self, test: str) -> _Typed:
        return self.out.value(f"zext i1 {test} to i64"), INT

    def number(self, node: ast.expr) -> str:
        return self.typed(node)[0]

    def row(self, value: _Typed) -> str:
        return value[0] if value[1] is _ROW else self.out.splat("i64", value[0], ROW)

    def operation(self, name: str, left: _Typed, right: _Typed) -> _Typed:
        out, compares = self.out, name.startswith("icmp")
        if left[1] is not _ROW and right[1] is not _ROW:
            result = out.value(f"{name} i64 {left[0]}, {right[0]}")
            return self.flag(result) if compares else (result, INT)
        result = out.value(f"{name} {_ROW_TYPE} {self.row(left)}, {self.row(right)}")
        return out.value(f"sext {vector('i1', ROW)} {result} to {_ROW_TYPE}") if compares else result, _ROW

    def typed(self, node: ast.expr) -> _Typed:
        out = self.out
        if (known := self.constant(node)) is not None:
            return str(int(known)), INT
        match node:
            case ast.BinOp(left, operator, right):
                return self.operation(_OPERATORS[type(operator)], self.typed(left), self.typed(right))
            case ast.UnaryOp(ast.Not(), operand):
                return self.flag(out.value(f"icmp eq i64 {self.number(operand)}, 0"))
            case ast.UnaryOp(ast.Invert() | ast.USub() as sign, operand):
                return self.operation("sub", (str(-isinstance(sign, ast.Invert)), INT), self.typed(operand))
            case ast.Compare(left, [relation], [right]):
                return self.operation(f"icmp {_RELATIONS[type(relation)]}", self.typed(left), self.typed(right))
            case ast.BoolOp(operator, [first, *others]):
                rest = ast.BoolOp(operator, others) if len(others) > 1 else others[0]
                sides = (rest, ast.Constant(0)) if isinstance(operator, ast.And) else (ast.Constant(1), rest)
                return self.typed(ast.IfExp(first, *sides))
            case ast.IfExp(test, yes, no):
                result = ast.Name(out.fresh("choice"))
                self.either(
                    test, lambda: self.assign(result, self.typed(yes)), lambda: self.assign(result, self.typed(no))
                )
                return self.typed(result)
            case ast.Call(function, arguments, []):
                return self.call(self.constant(function), [self.number(argument) for argument in arguments])
            case ast.Attribute(owner, "address"):
                return self.number(owner), INT
        pointer, kind = self.place(node)
        if kind is _ROW:
            return out.load(_ROW_TYPE, pointer), kind
        return out.value(f"ptrtoint ptr {pointer} to i64") if kind.inline else self.read(pointer, kind.size), kind

    def call(self, function: Any, arguments: list[str]) -> _Typed:
        if getattr(function, "__func__", None) in (Record.at.__func__, Words.at.__func__):  # type: ignore[attr-defined]
            return arguments[0], kind_of(function.__self__)
        if symbol(function) in FUNCTIONS:
            return self.out.call_runtime(symbol(function), *arguments), kind_of(function.__annotations__["return"])
        return self.intrinsic(function, arguments), _ROW if function in (
            intrinsics.peek_row,
            intrinsics.positions,
        ) else INT

    def intrinsic(self, function: Callable[..., Any], arguments: list[str]) -> str:
        out, wide = self.out, [("i64", argument) for argument in arguments]
        match function.__name__, arguments:
            case "min" | "max" as name, [_, _]:
                return out.call("i64", f"llvm.s{name}.i64", *wide)
            case "popcount", [_]:
                return out.call("i64", "llvm.ctpop.i64", *wide)
            case "lowest", [_]:
                return out.call("i64", "llvm.cttz.i64", *wide, ("i1", "false"))
            case "peek", [address, size]:
                return self.read(self.pointer(address), int(size))
            case "poke", [address, size, value]:
                self.write(self.pointer(address), int(size), value)
            case "peek_row", [address, size]:
                row = out.load(type := vector(f"i{8 * int(size)}", ROW), self.pointer(address), align=1)
                return row if size == "8" else out.value(f"zext {type} {row} to {_ROW_TYPE}")
            case "poke_row", [address, size, row]:
                type = vector(f"i{8 * int(size)}", ROW)
                row = row if size == "8" else out.value(f"trunc {_ROW_TYPE} {row} to {type}")
                # Without `volatile`, a row that is partly the old one becomes a masked store, which can be slow.
                out.do(f"store volatile {type} {row}, ptr {self.pointer(address)}, align 1")
            case "positions", []:
                return words(range(ROW), "i64")
            case "any_in", [row]:
                low, high = (out.pick("i64", ROW, row, range(start, start + ROW // 2)) for start in (0, ROW // 2))
                joined = out.value(f"or {vector('i64', ROW // 2)} {low}, {high}")
                bits = out.value(f"bitcast {vector('i64', ROW // 2)} {joined} to i{32 * ROW}")
                return self.flag(out.value(f"icmp ne i{32 * ROW} {bits}, 0"))[0]
            case "prefetch", [address]:
                out.prefetch(self.pointer(address))
            case "fetch_and_add", [address, amount]:
                return out.value(f"atomicrmw add ptr {self.pointer(address)}, i64 {amount} monotonic")
            case "compare_and_swap", [address, size, *values]:
                type = f"i{8 * int(size)}"
                old, new = (value if size == "8" else out.value(f"trunc i64 {value} to {type}") for value in values)
                swap = out.value(f"cmpxchg ptr {self.pointer(address)}, {type} {old}, {type} {new} seq_cst seq_cst")
                return self.flag(out.value(f"extractvalue {{{type}, i1}} {swap}, 1"))[0]
            case "invoke", [address, *given]:
                return out.value(f"call i64 {self.pointer(address)}({', '.join(f'i64 {value}' for value in given)})")
            case "use_default_floating_point", []:
                if self.host.is_x86:
                    out.store("i32", _DEFAULT_MXCSR, control := out.variable("i32"))
                    out.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", control))
            case _:
                raise SyntaxError(f"not native: {function.__name__}")
        return "0"
