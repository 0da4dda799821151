"""Print expressions as C, with its operators, precedence and conversions.

A word is an `int` unless it is cast or declared otherwise, and arithmetic wraps. Two things differ from C: a sum with a
pointer counts bytes, and the constant factor of an index in such a sum is 64 bits wide.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from warplens.ir import ops
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.ops import Op
from warplens.ir.types import BOOL, F16, F32, F64, U32, U64, Rounding, Type, signed

_CONDITIONAL, _LOGICAL_OR, _LOGICAL_AND, _OR, _XOR, _AND, _EQUALITY, _ORDER, _SHIFT, _SUM, _PRODUCT, _PREFIX, _ATOM = (
    range(13)
)
_ARITHMETIC = {ops.ADD: ("+", _SUM), ops.SUB: ("-", _SUM), ops.MUL: ("*", _PRODUCT)}
_BITWISE = {ops.AND: ("&", _AND), ops.OR: ("|", _OR), ops.XOR: ("^", _XOR)}
_LOGICAL = {ops.AND: ("&&", _LOGICAL_AND), ops.OR: ("||", _LOGICAL_OR), ops.XOR: ("!=", _EQUALITY)}
_FLOATING = {ops.FADD: ("+", _SUM), ops.FMUL: ("*", _PRODUCT), ops.FDIV: ("/", _PRODUCT)}
_DIVISIONS = {ops.UDIV: "/", ops.SDIV: "/", ops.UREM: "%", ops.SREM: "%"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_EXTREMES = {ops.UMIN: "min", ops.SMIN: "min", ops.UMAX: "max", ops.SMAX: "max"}
_SIGNED = (ops.SMIN, ops.SMAX, ops.SLT, ops.SDIV, ops.SREM, ops.ASHR, ops.SEXT, ops.SITOFP)
_FUNCTIONS = {ops.CTPOP: "popcount", ops.CTLZ: "leading_zeros", ops.BITREVERSE: "reverse_bits", ops.HIGH: "high"}
_FUNCTIONS |= {ops.PACK: "pair", ops.FADD: "add", ops.FMUL: "multiply", ops.FIRST: "first_lane_of"}
_WHOLE = {Rounding.NEAREST: "rint", Rounding.DOWN: "floor", Rounding.UP: "ceil", Rounding.ZERO: "trunc"}
_FLOAT_NAMES = {F16: "half", F32: "float", F64: "double"}
_NAME = re.compile(r"[A-Za-z_…][\w.@]*")
_LONGEST_REPEAT = 24
_LARGEST_DECIMAL = 4096
_LAST = 1 << 62


class CExpression(NamedTuple):
    """A printed C expression.

    For an integer, `bits` and `unsigned` give its C type, whose usual conversion yields the node's value. A `natural`
    expression is never negative, so it means the same with either signedness.
    """

    text: str
    precedence: int = _ATOM
    bits: int = 32
    unsigned: bool = False
    natural: bool = False
    pointer: bool = False

    def within(self, precedence: int) -> str:
        """Return the text, in parentheses if it binds less tightly than `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def type_name(type: Type, unsigned: bool = False) -> str:
    if type.floating or type is BOOL:
        return _FLOAT_NAMES.get(type, "bool")
    if type.bits == U32.bits:
        return "unsigned" if unsigned else "int"
    return f"{'u' if unsigned else ''}int{type.bits}_t"


def _cast(text: CExpression, type: Type, unsigned: bool) -> CExpression:
    is_small = type.bits < U32.bits
    natural = is_small and unsigned or text.natural and type.bits >= text.bits
    name = type_name(type, unsigned)
    return CExpression(f"{name}({text.text})", _ATOM, max(type.bits, U32.bits), unsigned and not is_small, natural)


def _infix(a: CExpression, symbol: str, precedence: int, b: CExpression) -> CExpression:
    """Print a binary operator.

    Operands of bitwise operators and shifts get parentheses even where C needs none, since few people know the rules.
    """
    is_obscure = precedence in (_LOGICAL_OR, _OR, _XOR, _AND, _SHIFT)
    clear = {_LOGICAL_OR: _EQUALITY}.get(precedence, _PREFIX)
    left = a.text if a.precedence == precedence != _SHIFT else a.within(clear if is_obscure else precedence)
    if precedence in (_EQUALITY, _ORDER):
        left = a.within(_SHIFT)
    right = b.within(clear if is_obscure else max(precedence + 1, _SHIFT * (precedence in (_EQUALITY, _ORDER))))
    bits = max(a.bits, b.bits)
    unsigned = any(side.unsigned and side.bits == bits for side in (a, b))
    return CExpression(f"{left} {symbol} {right}", precedence, bits, unsigned)


def _as_condition(text: CExpression) -> CExpression:
    """Give an expression the type of a C condition, which is an `int` of 0 or 1."""
    return CExpression(text.text, text.precedence, natural=True)


def _not(text: CExpression) -> CExpression:
    return CExpression(f"!{text.within(_PREFIX)}", _PREFIX, natural=True)


def _call(name: str, args: Sequence[CExpression], type: Type, unsigned: bool = False) -> CExpression:
    is_small = type.bits < U32.bits
    text = f"{name}({', '.join(arg.text for arg in args)})"
    return CExpression(text, _ATOM, max(type.bits, U32.bits), unsigned and not is_small, is_small)


def _integer(bits: int, type: Type, unsigned: bool | None = None, is_mask: bool = False) -> CExpression:
    """Print an integer literal, with the type that C gives it.

    `unsigned` forces a signedness. Without it, the shorter spelling is used.
    """
    number = signed(type.bits, bits) if type.bits >= U32.bits else bits
    is_small = abs(number) <= (9 if is_mask and number > 0 else _LARGEST_DECIMAL) or number % 1000 == 0
    if number < 0 and (unsigned or unsigned is None and not is_small):
        return CExpression(hex(bits), _ATOM, type.bits, True)
    if number == -(1 << type.bits - 1) and type.bits >= U32.bits:
        return CExpression(f"INT{type.bits}_MIN", _ATOM, type.bits)
    is_wide = abs(number) >> 31 != 0
    text = str(number) if is_small else hex(number) + ("ll" if is_wide else "")
    return CExpression(text, _PREFIX if number < 0 else _ATOM, 64 if is_wide else 32, natural=number >= 0)


def _float(node: Node) -> CExpression:
    number = node.type.decode(node.detail)
    if math.isnan(number):
        return CExpression(f"as_{type_name(node.type)}({node.detail:#x})")
    digits = repr(number) if node.type is F64 else str(np.float32(number)) + "f"
    infinity = "double(INFINITY)" if node.type is F64 else "INFINITY"
    text = digits if math.isfinite(number) else f"-{infinity}" if number < 0 else infinity
    return CExpression(text, _PREFIX if text.startswith("-") else _ATOM)


def _leaf(node: Node) -> CExpression:
    if node.op is ops.CONSTANT:
        if node.type is BOOL:
            return CExpression("true" if node.detail else "false", natural=True)
        return _float(node) if node.type.floating else _integer(node.detail, node.type)
    is_small = node.type.bits < U32.bits
    bits = max(node.type.bits, U32.bits)
    if node.op is ops.VARIABLE:
        found = node.detail
        return CExpression(
            found.name, _ATOM, bits, found.unsigned and not is_small, found.natural or is_small, found.pointer
        )
    if node.op is ops.ROUTINE:
        return CExpression(node.detail.body.__name__, bits=bits)
    name = str(node.detail) if node.op is ops.REGISTER else node.op.name + str(node.detail or "")
    return CExpression(name, bits=bits, natural=is_small)


class Printer:
    """Prints nodes, and caches the results in `texts`.

    A caller may put a name there, which then stands for its node.
    """

    def __init__(self) -> None:
        self.texts: dict[Node, CExpression] = {}
        self._methods: dict[Op, Callable[[Node], CExpression]] = {
            **dict.fromkeys(_ARITHMETIC, self._arithmetic),
            **dict.fromkeys(_BITWISE, self._bitwise),
            **dict.fromkeys(_FLOATING, self._floating),
            **dict.fromkeys(_DIVISIONS, self._division),
            **dict.fromkeys(_EXTREMES, self._extreme),
            **dict.fromkeys((ops.EQ, ops.ULT, ops.SLT), self._comparison),
            **dict.fromkeys((ops.SHL, ops.LSHR, ops.ASHR), self._shift),
            **dict.fromkeys((ops.ZEXT, ops.SEXT), self._extension),
            **dict.fromkeys((ops.SITOFP, ops.UITOFP, ops.FPTOSI, ops.FPTOUI, ops.FPEXT, ops.FPTRUNC), self._conversion),
            ops.SELECT: self._selection,
            ops.TRUNC: self._truncation,
            ops.BITCAST: self._bitcast,
            ops.FNEG: self._negation,
            ops.FCMP: self._float_comparison,
        }

    def __call__(self, root: Node) -> CExpression:
        for node in walk([root], self.texts):
            self.texts[node] = self.spelled_out(node) if node.args else _leaf(node)
        return self.texts[root]

    def name(self, node: Node, name: str) -> None:
        """Print a node as the variable `name` from now on. `declared` gives the variable's type."""
        text = self(node)
        unsigned = text.unsigned and text.bits == node.type.bits
        self.texts[node] = text._replace(text=name, precedence=_ATOM, bits=max(node.type.bits, 32), unsigned=unsigned)

    def declared(self, node: Node) -> str:
        """Return the C type with which to declare a variable that holds a node."""
        text = self(node)
        is_unsigned = text.unsigned and text.bits == node.type.bits or node.type.bits < U32.bits
        return "address" if text.pointer else type_name(node.type, is_unsigned)

    def is_named(self, node: Node) -> bool:
        """Whether a node prints as a single identifier."""
        return bool(_NAME.fullmatch(self(node).text))

    def spelled_out(self, node: Node) -> CExpression:
        """Print a node's own operation, even if the node has a name."""
        return self._methods.get(node.op, self._function)(node)

    def address(self, node: Node) -> CExpression:
        """Print an address as a base plus indices times constants."""
        if self.is_named(node):
            return self(node)
        if node.op is ops.ADD and node.args[1].op is not ops.CONSTANT:
            base, index = sorted(node.args, key=lambda arg: (not self(arg).pointer, _scale(arg) is not None))
            first = self.wide(base) if _scale(base) is None or node.type is U64 else self._index(base)
            return _infix(first, "+", _SUM, self._index(index))._replace(pointer=node.type is U64)
        if node.op is ops.ADD and node.type is U32:
            return self.offset(self.address(node.args[0]), node.args[1])
        return self._index(node) if node.type is U32 else self(node)

    def _index(self, node: Node) -> CExpression:
        """Print a scaled index with its constant factor first."""
        scale = None if self.is_named(node) else _scale(node)
        if scale is None:
            return self(node)
        factor = _integer(scale, node.type, unsigned=False)
        return _infix(factor, "*", _PRODUCT, self(node.args[0]))._replace(bits=node.type.bits)

    def wide(self, node: Node) -> CExpression:
        """Print a node, with a cast if its C type would be narrower than the node's type."""
        text = self(node)
        return text if text.bits >= node.type.bits else _cast(text, node.type, text.unsigned)

    def with_sign(self, node: Node, unsigned: bool) -> CExpression:
        """Print a node with a C type of the given signedness. A value that is never negative needs no cast."""
        if node.op is ops.CONSTANT and node.type.bits >= U32.bits:
            return _integer(node.detail, node.type, unsigned)
        text = self(node)
        if node.type.bits < U32.bits:
            source = self(node.args[0]) if node.op is ops.TRUNC and not self.is_named(node) else text
            if node.op is ops.NAMED and node.detail.result.signed and not self.is_named(node) and not unsigned:
                return _call(node.detail.name, [self(arg) for arg in node.args], U32)
            return text if unsigned else _cast(source, node.type, unsigned=False)
        is_unsigned = text.unsigned and text.bits == node.type.bits
        is_right = is_unsigned or text.natural or text.unsigned if unsigned else not is_unsigned
        return text if is_right else _cast(text, node.type, unsigned)

    def _pair_with_sign(self, node: Node) -> tuple[CExpression, CExpression]:
        """Print both operands with the signedness that a node's operation needs.

        In C, one unsigned operand of the full width makes the other unsigned too.
        """
        unsigned = node.op not in _SIGNED
        a, b = node.args
        first = self.with_sign(a, unsigned)
        is_converted = unsigned and first.unsigned and first.bits == a.type.bits and b.op is not ops.CONSTANT
        second = self(b) if is_converted and node.op not in _EXTREMES else self.with_sign(b, unsigned)
        return first, second

    def _wrapped(self, text: CExpression, type: Type) -> CExpression:
        """Truncate a result to a narrow type, because C computes with at least 32 bits."""
        if type is BOOL:
            return _as_condition(_infix(text, "&", _AND, CExpression("1")))
        return _cast(text, type, unsigned=True) if type.bits < U32.bits else text

    def _operands(self, node: Node) -> tuple[CExpression, CExpression]:
        """Print both operands, widening the first if neither has the node's width."""
        a, b = node.args
        is_narrow = max(self(a).bits, self(b).bits) < node.type.bits
        return self.wide(a) if is_narrow else self(a), self(b)

    def offset(self, base: CExpression, offset: Node) -> CExpression:
        """Print `base` plus a constant, or minus one if the constant is small and negative."""
        number = signed(offset.type.bits, offset.detail)
        is_negative = -(_LARGEST_DECIMAL**2) < number < 0
        amount = _integer(-number, offset.type) if is_negative else self(offset)
        return _infix(base, "-" if is_negative else "+", _SUM, amount)._replace(pointer=base.pointer)

    def _arithmetic(self, node: Node) -> CExpression:
        left, right = node.args
        a, b = self._operands(node)
        if node.op is ops.ADD and right.op is ops.CONSTANT and node.type.bits >= U32.bits:
            return self.offset(a, right)
        if node.op is ops.ADD and (a.pointer or b.pointer):
            base, index = (left, right) if a.pointer else (right, left)
            return _infix(self(base), "+", _SUM, self._index(index))._replace(pointer=True)
        if node.op is ops.SUB and is_constant(left, 0):
            value = self.wide(right)
            return self._wrapped(CExpression(f"-{value.within(_ATOM)}", _PREFIX, value.bits, value.unsigned), node.type)
        are_variables = left.op is right.op is ops.VARIABLE
        if node.op is ops.MUL and (right.op is ops.CONSTANT or are_variables and _rank(left) > _rank(right)):
            a, b = b, a
        return self._wrapped(_infix(a, *_ARITHMETIC[node.op], b), node.type)

    def _bitwise(self, node: Node) -> CExpression:
        left, right = node.args
        if node.op is ops.XOR and is_constant(right, -1):
            if node.type is BOOL:
                return self.opposite(left)
            value = self.wide(left)
            return self._wrapped(
                CExpression(f"~{value.within(_PREFIX)}", _PREFIX, value.bits, value.unsigned), node.type
            )
        if node.type is BOOL:
            return _as_condition(_infix(self(left), *_LOGICAL[node.op], self(right)))
        a, b = self._operands(node)
        if right.op is ops.CONSTANT:
            b = _integer(right.detail, node.type, is_mask=True)
        natural = a.natural or b.natural if node.op is ops.AND else a.natural and b.natural
        return _infix(a, *_BITWISE[node.op], b)._replace(natural=natural)

    def opposite(self, node: Node) -> CExpression:
        """Print the negation of a condition."""
        if not self.is_named(node):
            if node.op in (ops.EQ, ops.ULT, ops.SLT):
                return self._comparison(node, negated=True)
            if node.op is ops.XOR and is_constant(node.args[1], 1):
                return self(node.args[0])
            if node.op is ops.FCMP and node.detail == "oeq":
                return _as_condition(_infix(self(node.args[0]), "!=", _EQUALITY, self(node.args[1])))
            if node.op is ops.FCMP and node.detail in ("une", "ult", "ule", "ugt", "uge"):
                relation = _RELATIONS[_OPPOSITES[node.detail[1:]]]
                precedence = _EQUALITY if node.detail == "une" else _ORDER
                return _as_condition(_infix(self(node.args[0]), relation, precedence, self(node.args[1])))
        text = self(node)
        return (
            CExpression(text.text[1:], natural=True)
            if text.precedence == _PREFIX and text.text[0] == "!"
            else _not(text)
        )

    def _comparison(self, node: Node, negated: bool = False) -> CExpression:
        left, right = node.args
        if node.op is ops.EQ:
            a, b = self._operands(node) if left.type is not U64 else (self.wide(left), self(right))
            return _as_condition(_infix(a, "!=" if negated else "==", _EQUALITY, b))
        a, b = self._pair_with_sign(node)
        if left.type is U64 and max(a.bits, b.bits) < U64.bits:
            a = _cast(a, U64, node.op is ops.ULT)
        if _rank(left) > _rank(right):
            return _as_condition(_infix(b, "<=" if negated else ">", _ORDER, a))
        return _as_condition(_infix(a, ">=" if negated else "<", _ORDER, b))

    def _shift(self, node: Node) -> CExpression:
        left, right = node.args
        value = self.wide(left) if node.op is ops.SHL else self.with_sign(left, node.op is ops.LSHR)
        if value.bits < node.type.bits:
            value = _cast(value, node.type, node.op is ops.LSHR)
        text = _infix(value, "<<" if node.op is ops.SHL else ">>", _SHIFT, self(right))
        natural = node.op is not ops.SHL and value.natural
        text = text._replace(bits=value.bits, unsigned=value.unsigned, natural=natural)
        return text if node.op is ops.LSHR else self._wrapped(text, node.type)

    def _division(self, node: Node) -> CExpression:
        a, b = self._pair_with_sign(node)
        return _infix(a, _DIVISIONS[node.op], _PRODUCT, b)._replace(natural=a.natural)

    def _extreme(self, node: Node) -> CExpression:
        a, b = self._pair_with_sign(node)
        if node.type is U64:
            a, b = (side if side.bits == U64.bits else _cast(side, U64, node.op not in _SIGNED) for side in (a, b))
        unsigned = a.unsigned or b.unsigned
        text = _call(_EXTREMES[node.op], (a, b), node.type, unsigned)
        return self._wrapped(text, node.type) if node.op in _SIGNED else text

    def _selection(self, node: Node) -> CExpression:
        test = self(node.args[0])
        yes, no = map(self if node.type.floating else self.wide, node.args[1:])
        text = f"{test.within(_EQUALITY)} ? {yes.within(_LOGICAL_OR)} : {no.text}"
        return CExpression(
            text, _CONDITIONAL, yes.bits, yes.unsigned or no.unsigned, yes.natural and no.natural, yes.pointer
        )

    def _extension(self, node: Node) -> CExpression:
        """Print a zero or sign extension. C extends implicitly, according to the operand's signedness."""
        [value] = node.args
        if value.type is BOOL and node.op is ops.SEXT:
            return self._wrapped(CExpression(f"-{self(value).within(_ATOM)}", _PREFIX), node.type)
        text = self.with_sign(value, node.op is ops.ZEXT)
        return self._wrapped(text, node.type) if node.op is ops.SEXT else text

    def _truncation(self, node: Node) -> CExpression:
        text = self(node.args[0])
        if node.type is U32 and self.is_named(node.args[0]):
            return _call("low", [text], U32)
        return _cast(text, U32, unsigned=False) if node.type is U32 else self._wrapped(text, node.type)

    def _conversion(self, node: Node) -> CExpression:
        [value] = node.args
        text = self(value) if value.type.floating else self.with_sign(value, node.op is ops.UITOFP)
        if not node.type.floating:
            text = _cast(text, node.type, node.op is ops.FPTOUI)
            return self._wrapped(text, node.type) if node.op is ops.FPTOSI else text
        return CExpression(f"{type_name(node.type)}{_suffix(node.detail)}({text.text})")

    def _bitcast(self, node: Node) -> CExpression:
        [value] = node.args
        return _call(
            f"as_{type_name(node.type)}", [self(value) if value.type.floating else self.wide(value)], node.type
        )

    def _floating(self, node: Node) -> CExpression:
        if node.detail not in (None, Rounding.NEAREST):
            return self._function(node)
        a, b = map(self, node.args)
        if node.op is ops.FADD and b.precedence == _PREFIX and b.text.startswith("-"):
            return _infix(a, "-", _SUM, CExpression(b.text[1:]))
        return _infix(a, *_FLOATING[node.op], b)

    def _negation(self, node: Node) -> CExpression:
        return CExpression(f"-{self(node.args[0]).within(_ATOM)}", _PREFIX)

    def _float_comparison(self, node: Node) -> CExpression:
        a, b = map(self, node.args)
        relation: str = node.detail
        if relation in ("true", "false"):
            return CExpression(relation, natural=True)
        if relation in ("ord", "uno"):
            unordered = _call("isnan", [a], BOOL) if a == b else _call("isunordered", [a, b], BOOL)
            return unordered if relation == "uno" else _not(unordered)
        if relation == "une":
            return _as_condition(_infix(a, "!=", _EQUALITY, b))
        ordered = relation[1:] if relation[0] == "o" else _OPPOSITES[relation[1:]]
        text = _call("islessgreater", [a, b], BOOL) if ordered == "ne" else _infix(a, _RELATIONS[ordered], _ORDER, b)
        return _as_condition(text) if relation[0] == "o" else _not(text)

    def _function(self, node: Node) -> CExpression:
        """Print an operation that has no C operator as a call."""
        if node.op is ops.BALLOT and is_constant(node.args[0], 1):
            return CExpression("active_lanes()")
        args = [self(arg) if arg.type.floating else self.wide(arg) for arg in node.args]
        text = _call(_function_name(node), args, node.type)
        if node.op is ops.NAMED and node.detail.result.signed and node.type.bits < U32.bits:
            return _cast(text, node.type, unsigned=True)
        return text._replace(natural=True) if node.op in (ops.CTPOP, ops.CTLZ) else text


def _scale(node: Node) -> int | None:
    """Return the constant by which a node multiplies its first argument, or None if it is no such product."""
    if node.op in (ops.MUL, ops.SHL) and node.args[1].op is ops.CONSTANT:
        return int(node.args[1].detail if node.op is ops.MUL else 1 << min(node.args[1].detail, 64) & node.type.mask)
    return None


def _rank(node: Node) -> int:
    """Return a sort key for the order of operands. Constants go last."""
    return node.detail.rank if node.op is ops.VARIABLE else _LAST if node.op is ops.CONSTANT else 0


def _suffix(rounding: Rounding | None) -> str:
    return rounding.suffix if rounding else ""


def _function_name(node: Node) -> str:
    if node.op is ops.NAMED:
        return str(node.detail.name)
    if node.op is ops.ROUND:
        return _WHOLE[node.detail]
    name = _FUNCTIONS.get(node.op, node.op.name)
    if node.detail is None or isinstance(node.detail, Rounding):
        return name + _suffix(node.detail)
    return f"{name}<{', '.join(map(str, node.detail))}>" if isinstance(node.detail, tuple) else f"{name}_{node.detail}"


def show(value: Node) -> str:
    """Print one expression, preceded by definitions of its long repeated parts.

    The definitions keep the text's length proportional to the size of the graph.
    """
    printer = Printer()
    nodes = list(walk([value]))
    uses = Counter(arg for node in nodes for arg in node.args)
    lines: list[str] = []
    for node in nodes:
        text = printer(node).text
        if uses[node] > 1 and len(text) > _LONGEST_REPEAT:
            name = f"t{len(lines)}"
            lines.append(f"{name} = {text}")
            printer.name(node, name)
    return "; ".join([*lines, printer(value).text])
