"""From `ir` nodes to LLVM values: a scalar for a uniform node, else a vector of 32 lanes."""

from collections.abc import Iterable

from warplens.codegen.host import Host
from warplens.codegen.records import layout, offset_of, size_of
from warplens.codegen.state import VECTOR_BYTES, Block, Range, Warp, Worker, register_offset
from warplens.codegen.writer import TESTS, WORDS, Function, overload, vector, words
from warplens.ir.nodes import Node, walk
from warplens.ir.types import BOOL, Rounding, Type
from warplens.program.arch import WARP_SIZE

WARP = "%warp"
_ARITHMETIC = frozenset({"add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "fadd", "fmul", "fdiv"})
_CASTS = frozenset({"zext", "sext", "trunc", "bitcast", "sitofp", "uitofp", "fptosi", "fptoui", "fpext", "fptrunc"})
_INTRINSICS = frozenset({"smin", "smax", "umin", "umax", "ctpop", "bitreverse", "fabs", "sqrt", "fma"})
_ROUNDED = frozenset({"fadd", "fmul", "fma", "fptrunc"})
_TO_WHOLE = {Rounding.NEAREST: "roundeven", Rounding.DOWN: "floor", Rounding.UP: "ceil", Rounding.ZERO: "trunc"}


def scalar_type(type: Type) -> str:
    return {16: "half", 32: "float", 64: "double"}[type.bits] if type.floating else f"i{type.bits}"


def _literal(type: Type, bits: int) -> str:
    return f"bitcast (i{type.bits} {bits} to {scalar_type(type)})" if type.floating else str(bits)


class Lowering:
    """The values of one basic block. A register's leaf stands for its value at the start of the block."""

    def __init__(self, out: Function, host: Host, active: str) -> None:
        self.out = out
        self.host = host
        self.active = active
        self.values: dict[Node, str] = {}
        self._splats: dict[Node, str] = {}

    def compute(self, nodes: Iterable[Node]) -> None:
        for node in walk(nodes, self.values):
            self.values[node] = self._lower(node) if node.args else self._leaf(node)

    def own(self, node: Node) -> str:
        """A node as a scalar if it is uniform, else as a vector."""
        if node not in self.values:
            self.compute([node])
        return self.values[node]

    def lanes(self, node: Node) -> str:
        if not node.uniform:
            return self.own(node)
        if node not in self._splats:
            self._splats[node] = self.out.splat(scalar_type(node.type), self.own(node))
        return self._splats[node]

    def mask(self, test: Node) -> str:
        """The lanes where `test` holds, active or not."""
        if test.op == "active":
            return self.active
        if test.uniform:
            return self.out.value(f"sext i1 {self.own(test)} to i32")
        if test.op == "register":
            return self.out.load("i32", WARP, register_offset(test.detail))
        if test.op in ("and", "or", "xor"):
            return self.out.value(f"{test.op} i32 {self.mask(test.args[0])}, {self.mask(test.args[1])}")
        return self.out.mask(self.own(test))

    def executing(self, when: Node) -> str:
        return self.out.value(f"and i32 {self.active}, {self.mask(when)}")

    def _leaf(self, node: Node) -> str:
        out = self.out
        match node.op:
            case "constant":
                return _literal(node.type, node.detail)
            case "register" if node.type is BOOL:
                word = out.load("i32", WARP, register_offset(node.detail))
                return out.value(f"icmp ne i32 {word}, 0" if node.uniform else f"bitcast i32 {word} to {TESTS}")
            case "register":
                return out.load(
                    "i32" if node.uniform else WORDS, WARP, register_offset(node.detail), 4 if node.uniform else 64
                )
            case "constant_word":
                bank, offset = node.detail
                return out.load(
                    "i32", out.load("ptr", out.get("ptr", WARP, Warp, "banks"), bank * size_of(Range)), offset
                )
            case "state" if node.detail.value in layout(Warp):
                return out.get("i32" if node.uniform else WORDS, WARP, Warp, node.detail.value)
            case "state":
                return out.get("i32", out.get("ptr", WARP, Warp, "block"), Block, node.detail.value)
            case "operand":
                return out.load(WORDS, "%worker", offset_of(Worker, "operands") + VECTOR_BYTES * node.detail, 64)
            case "routine":
                return out.value(f"ptrtoint ptr {out.symbol(node.detail)} to i64")
            case "lane":
                return words(range(WARP_SIZE))
            case "active":
                return out.value(f"bitcast i32 {self.active} to {TESTS}")
            case "clock":
                spent = out.value(f"sub i64 {node.detail}, {out.get('i64', WARP, Warp, 'fuel')}")
                return out.value(f"add i64 {out.load('i64', WARP, offset_of(Warp, 'clock'))}, {spent}")
        raise AssertionError(f"no value for the leaf {node.op}")

    def _lower(self, node: Node) -> str:
        out, op = self.out, node.op
        if op in ("ballot", "first", "reduce", "shuffle", "match"):
            return self._across_lanes(node)
        if op in _ROUNDED and node.detail is not Rounding.NEAREST:
            return self._rounded(node)

        def shaped(type: Type) -> str:
            return scalar_type(type) if node.uniform else vector(scalar_type(type))

        def literal(type: Type, bits: int) -> str:
            return _literal(type, bits) if node.uniform else f"splat ({scalar_type(type)} {_literal(type, bits)})"

        args = [self.values[arg] if node.uniform else self.lanes(arg) for arg in node.args]
        result, given, listed = shaped(node.type), shaped(node.args[0].type), ", ".join(args)
        if op in _ARITHMETIC or op == "fneg":
            return out.value(f"{op} {result} {listed}")
        if op in _CASTS:
            cast = out.value(f"{op} {given} {listed} to {result}")
            return out.value(f"freeze {result} {cast}") if op.startswith("fpto") else cast
        if op in _INTRINSICS or op == "round":
            name = _TO_WHOLE[node.detail] if op == "round" else op
            return out.call(result, f"llvm.{name}.{overload(result)}", *((result, arg) for arg in args))
        match op:
            case "eq" | "ult" | "slt":
                return out.value(f"icmp {op} {given} {listed}")
            case "fcmp":
                return out.value(f"fcmp {node.detail} {given} {listed}")
            case "select":
                return out.value(f"select {given} {args[0]}, {result} {args[1]}, {result} {args[2]}")
            case "lookup":
                places = out.value(f"getelementptr i32, ptr {out.symbol(f'table.{node.detail}')}, {given} {args[0]}")
                if node.uniform:
                    return out.load("i32", places)
                arguments = (vector("ptr"), places), (TESTS, "splat (i1 true)"), (WORDS, "poison")
                return out.call(WORDS, f"llvm.masked.gather.{overload(WORDS)}.v{WARP_SIZE}p0", *arguments)
            case "permute":
                return args[0] if node.uniform else out.pick(scalar_type(node.type), WARP_SIZE, args[0], node.detail)
            case "ctlz":
                return out.call(result, f"llvm.ctlz.{overload(result)}", (result, args[0]), ("i1", "false"))
            case "canonical":
                nan, fixed = (
                    out.value(f"fcmp uno {result} {args[0]}, {args[0]}"),
                    literal(node.type, node.type.mask >> 1),
                )
                return out.value(f"select {shaped(BOOL)} {nan}, {result} {fixed}, {result} {args[0]}")
            case "pack":
                low, high = (out.value(f"zext {given} {arg} to {result}") for arg in args)
                return out.value(f"or {result} {low}, {out.value(f'shl {result} {high}, {literal(node.type, 32)}')}")
            case "high":
                shifted = out.value(f"lshr {given} {args[0]}, {literal(node.args[0].type, 32)}")
                return out.value(f"trunc {given} {shifted} to {result}")
        raise AssertionError(f"no lowering for {op}")

    def _rounded(self, node: Node) -> str:
        given, result = scalar_type(node.args[0].type), vector(scalar_type(node.type))
        name = f"rounded.{node.op}.{node.detail.value}.{given}"
        value = self.out.call(result, name, *((vector(given), self.lanes(arg)) for arg in node.args))
        return self.out.value(f"extractelement {result} {value}, i32 0") if node.uniform else value

    def _across_lanes(self, node: Node) -> str:
        out = self.out
        if node.op == "ballot":
            return self.mask(node.args[0])
        value, type = self.lanes(node.args[0]), vector(scalar_type(node.args[0].type))
        if node.op == "reduce":
            return out.call("i32", f"llvm.vector.reduce.{node.detail}.{overload(type)}", (type, value))
        if node.op == "first":
            lane = out.call("i32", "llvm.cttz.i32", ("i32", self.own(node.args[1])), ("i1", "false"))
            return out.value(f"extractelement {type} {value}, i32 {out.value(f'and i32 {lane}, 31')}")
        if node.op == "shuffle" and node.args[1].uniform:
            lane = out.value(f"and i32 {self.own(node.args[1])}, 31")
            chosen = out.value(f"extractelement {WORDS} {value}, i32 {lane}")
            return chosen if node.uniform else out.splat("i32", chosen)
        result = out.call(WORDS, node.op, *((WORDS, self.lanes(arg)) for arg in node.args))
        return out.value(f"extractelement {WORDS} {result}, i32 0") if node.uniform else result
