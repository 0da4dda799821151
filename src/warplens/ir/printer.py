"""Expressions and effects as text, with C's operators and their precedence.

Integer operators are unsigned unless they end in `s`, as in `R0 <s R1`. A conversion is the name of its result's type.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warplens.ir import ops
from warplens.ir.effects import Access, Atomic, Branch, Call, Control, Effect, Load, Space, Store, Write, inputs
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.ops import Op
from warplens.ir.routines import Routine
from warplens.ir.types import BOOL, Rounding, signed

_CHOICE, _OR, _XOR, _AND, _EQUALITY, _ORDER, _SHIFT, _SUM, _PRODUCT, _PREFIX, _ATOM = range(11)
_INFIX: dict[Op, tuple[str, int]] = {
    ops.ADD: ("+", _SUM),
    ops.SUB: ("-", _SUM),
    ops.MUL: ("*", _PRODUCT),
    ops.AND: ("&", _AND),
    ops.OR: ("|", _OR),
    ops.XOR: ("^", _XOR),
    ops.SHL: ("<<", _SHIFT),
    ops.LSHR: (">>", _SHIFT),
    ops.ASHR: (">>s", _SHIFT),
    ops.EQ: ("==", _EQUALITY),
    ops.ULT: ("<", _ORDER),
    ops.SLT: ("<s", _ORDER),
    ops.FADD: ("+", _SUM),
    ops.FMUL: ("*", _PRODUCT),
    ops.FDIV: ("/", _PRODUCT),
}
# What goes before the result's type, and before the argument.
_CONVERSIONS = {
    ops.ZEXT: ("u", ""),
    ops.TRUNC: ("u", ""),
    ops.SEXT: ("u", "signed "),
    ops.UITOFP: ("f", ""),
    ops.SITOFP: ("f", "signed "),
    ops.FPTOUI: ("u", ""),
    ops.FPTOSI: ("s", ""),
    ops.FPEXT: ("f", ""),
}
_LONGEST_REPEAT = 24  # A longer expression that is used twice gets a name, so that the text grows as the graph does.
_SMALL = 1024


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def show(value: Node) -> str:
    """One expression, after the definitions of its long parts that repeat."""
    printer = _Printer([value])
    text = printer.text(value)
    return "; ".join([*printer.lines, text])


def statements(effects: Sequence[Effect]) -> list[str]:
    """What an instruction does. Registers on the right have the values that they had before it."""
    printer = _Printer(value for effect in effects for value in inputs(effect))
    for effect in effects:
        line = printer.statement(effect)
        printer.lines.append(line)
    return printer.lines


class _Printer:
    def __init__(self, roots: Iterable[Node]) -> None:
        roots = list(roots)
        self.lines: list[str] = []
        self._uses = Counter([*roots, *(arg for node in walk(roots) for arg in node.args)])
        self._texts: dict[Node, _Text] = {}
        self._names = 0

    def text(self, root: Node, precedence: int = _CHOICE) -> str:
        for node in walk([root], self._texts):
            args = [self._texts[arg] for arg in node.args]
            text = self._texts[node] = _operation(node, args) if args else _Text(_leaf(node))
            if self._uses[node] > 1 and len(text.text) > _LONGEST_REPEAT:
                self.lines.append(f"{self._name([node])} = {text.text}")
        return self._texts[root].within(precedence)

    def statement(self, effect: Effect) -> str:
        match effect:
            case Write(register, value, when):
                return self._under(when, f"{register} = {self.text(value)}")
            case Load(access, results):
                source = self._place(access)
                return self._under(access.when, f"{self._name(results)} = {source}")
            case Store(access, words):
                return self._under(access.when, f"{self._place(access)} = {self._list(words)}")
            case Atomic(access, operands, formals, update, results):
                self._texts[formals[0]] = _Text("old")
                self._texts |= {f: _Text(self.text(v, _ATOM)) for f, v in zip(formals[1:], operands, strict=True)}
                change = f"atomic({self._place(access)} = {self.text(update)})"
                for node in walk([update]):  # The next atomic has the same formals.
                    del self._texts[node]
                return self._under(access.when, f"{self._name(results)} = {change}")
            case Call(routine, when, scalars, operands, results):
                name = (routine.body if isinstance(routine, Routine) else routine).__name__
                call = f"{name}({self._list([*scalars, *operands])})"
                return self._under(when, f"{self._name(results)} = {call}" if results else call)
            case Branch(target, when, is_call):
                return self._under(when, f"{'call' if is_call else 'goto'} {target:#x}")
            case Control(action, when, scalars, per_lane):
                arguments = [*scalars, per_lane] if per_lane else scalars
                return self._under(when, f"{action.name.lower()}({self._list(arguments)})")
        return f"{type(effect).__name__.lower()}({', '.join(map(str, vars(effect).values()))})"

    def _name(self, nodes: Sequence[Node]) -> str:
        for node in nodes:
            self._texts[node] = _Text(f"t{self._names}")
            self._names += 1
        return self._list(nodes)

    def _list(self, nodes: Sequence[Node]) -> str:
        return ", ".join(map(self.text, nodes))

    def _under(self, when: Node, statement: str) -> str:
        return statement if is_constant(when, 1) else f"if ({self.text(when)}) {statement}"

    def _place(self, access: Access) -> str:
        has_high_word = access.space not in (Space.SHARED, Space.LOCAL)
        address = self._list([access.low, access.high] if has_high_word else [access.low])
        return f"{access.space.name.lower()}{8 * access.size}[{address}]"


def _leaf(node: Node) -> str:
    if node.op is ops.CONSTANT:
        return _constant(node)
    if node.op is ops.REGISTER:
        return str(node.detail)
    if node.op is ops.CONSTANT_WORD:
        return "c[{:#x}][{:#x}]".format(*node.detail)
    if node.op is ops.STATE:
        return str(node.detail.name.lower())
    if node.op is ops.ROUTINE:
        return str(node.detail.body.__name__)
    return f"{node.op}{node.detail}" if isinstance(node.detail, int) else node.op.name


def _constant(node: Node) -> str:
    if node.type is BOOL:
        return "true" if node.detail else "false"
    if node.type.floating:
        number = node.type.decode(node.detail)
        return f"nan({node.detail:#x})" if math.isnan(number) else repr(number)
    number = signed(node.type.bits, node.detail)
    return str(number) if abs(number) <= _SMALL and node.type.bits >= 32 else hex(node.detail)


def _operation(node: Node, args: list[_Text]) -> _Text:
    op = node.op
    if op is ops.XOR and is_constant(node.args[1], -1):
        return _Text(("!" if node.type is BOOL else "~") + args[0].within(_PREFIX), _PREFIX)
    if op is ops.FNEG or op is ops.SUB and is_constant(node.args[0], 0):
        return _Text("-" + args[-1].within(_ATOM), _PREFIX)
    if op in _INFIX and node.detail in (None, Rounding.NEAREST):
        symbol, precedence = _INFIX[op]
        return _Text(f"{args[0].within(precedence)} {symbol} {args[1].within(precedence + 1)}", precedence)
    if op is ops.SELECT:
        test, yes, no = args
        return _Text(f"{test.within(_OR)} ? {yes.within(_OR)} : {no.text}", _CHOICE)
    if op in _CONVERSIONS:
        letter, sign = _CONVERSIONS[op]
        return _Text(f"{letter}{node.type.bits}({sign}{args[0].text})")
    return _Text(f"{_function(node)}({', '.join(arg.text for arg in args)})")


def _function(node: Node) -> str:
    if node.op is ops.BITCAST:
        return f"as_{node.type.name.lower()}"
    name = node.type.name.lower() if node.op is ops.FPTRUNC else node.op.name
    if isinstance(node.detail, Rounding):
        return name if node.detail is Rounding.NEAREST else f"{name}.{node.detail.value.lower()}"
    if isinstance(node.detail, tuple):
        return f"{name}{list(node.detail)}"
    return name if node.detail is None else f"{name}.{node.detail}"
