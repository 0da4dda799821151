"""Emit the LLVM text of the operators and the intrinsics of `@native` functions. Values are passed as their text."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from warplens.native import intrinsics
from warplens.native.host import Host
from warplens.native.intrinsics import ROW
from warplens.native.writer import FunctionWriter, overload, vector, words

ROW_TYPE = vector("i64", ROW)
_DEFAULT_MXCSR = 0x1F80
_DEFAULT_FPCR = 0
_WRAPPING = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitOr: "or", ast.BitAnd: "and", ast.BitXor: "xor"}
OPERATORS = {*_WRAPPING, ast.LShift, ast.RShift, ast.FloorDiv, ast.Mod}
RELATIONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


class IntrinsicCode:
    """Emits operators and intrinsics into one function. `native.intrinsics` says what each intrinsic does."""

    def __init__(self, out: FunctionWriter, host: Host) -> None:
        self.out = out
        self.host = host

    def binary(self, operator: ast.operator, a: str, b: str, on_rows: bool) -> str:
        """Emit an operator as Python defines it: a shift may be by any amount, `>>` keeps the sign, and division rounds
        down.
        """
        out = self.out
        type = ROW_TYPE if on_rows else "i64"
        widest = "splat (i64 63)" if on_rows else "63"
        match operator:
            case ast.LShift():
                fits = out.value(f"icmp ule {type} {b}, {widest}")
                shifted = out.value(f"shl {type} {a}, {b}")
                test_type = vector("i1", ROW) if on_rows else "i1"
                return out.value(f"select {test_type} {fits}, {type} {shifted}, {type} zeroinitializer")
            case ast.RShift():
                amount = out.call(type, f"llvm.umin.{overload(type)}", (type, b), (type, widest))
                return out.value(f"ashr {type} {a}, {amount}")
            case ast.FloorDiv():
                return self._divmod(a, b)[0]
            case ast.Mod():
                return self._divmod(a, b)[1]
        return out.value(f"{_WRAPPING[operator.__class__]} {type} {a}, {b}")

    def _divmod(self, a: str, b: str) -> tuple[str, str]:
        out = self.out
        if b.isdigit() and int(b).bit_count() == 1:
            return out.value(f"ashr i64 {a}, {int(b).bit_length() - 1}"), out.value(f"and i64 {a}, {int(b) - 1}")
        # LLVM rounds toward zero, which is one too high where a remainder has the other sign than the divisor.
        quotient = out.value(f"sdiv i64 {a}, {b}")
        remainder = out.value(f"srem i64 {a}, {b}")
        signs = out.value(f"xor i64 {remainder}, {b}")
        signs_differ = out.value(f"icmp slt i64 {signs}, 0")
        is_inexact = out.value(f"icmp ne i64 {remainder}, 0")
        too_high = out.value(f"and i1 {signs_differ}, {is_inexact}")
        excess = out.value(f"select i1 {too_high}, i64 {b}, i64 0")
        return out.value(f"sub i64 {quotient}, {self.flag(too_high)}"), out.value(f"add i64 {remainder}, {excess}")

    def flag(self, test: str) -> str:
        """Convert an i1 to the integer 0 or 1."""
        return self.out.value(f"zext i1 {test} to i64")

    def pointer(self, address: str) -> str:
        return self.out.value(f"inttoptr i64 {address} to ptr")

    def read(self, pointer: str, size: int) -> str:
        """Load an integer of `size` bytes, and zero-extend it."""
        value = self.out.load(f"i{8 * size}", pointer, align=1)
        return value if size == 8 else self.out.value(f"zext i{8 * size} {value} to i64")

    def write(self, pointer: str, size: int, value: str) -> None:
        self.out.store(f"i{8 * size}", self._narrow(value, size), pointer, align=1)

    def _narrow(self, value: str, size: int) -> str:
        return value if size == 8 else self.out.value(f"trunc i64 {value} to i{8 * size}")

    def minimum(self, a: str, b: str) -> str:
        return self.out.call("i64", "llvm.smin.i64", ("i64", a), ("i64", b))

    def maximum(self, a: str, b: str) -> str:
        return self.out.call("i64", "llvm.smax.i64", ("i64", a), ("i64", b))

    def popcount(self, mask: str) -> str:
        return self.out.call("i64", "llvm.ctpop.i64", ("i64", mask))

    def lowest(self, mask: str) -> str:
        return self.out.call("i64", "llvm.cttz.i64", ("i64", mask), ("i1", "false"))

    def peek(self, address: str, size: str) -> str:
        return self.read(self.pointer(address), int(size))

    def poke(self, address: str, size: str, value: str) -> None:
        self.write(self.pointer(address), int(size), value)

    def peek_row(self, address: str, size: str) -> str:
        type = vector(f"i{8 * int(size)}", ROW)
        row = self.out.load(type, self.pointer(address), align=1)
        return row if type == ROW_TYPE else self.out.value(f"zext {type} {row} to {ROW_TYPE}")

    def poke_row(self, address: str, size: str, row: str) -> None:
        type = vector(f"i{8 * int(size)}", ROW)
        if type != ROW_TYPE:
            row = self.out.value(f"trunc {ROW_TYPE} {row} to {type}")
        # Without `volatile`, a row that is partly the old one becomes a masked store, which can be slow.
        self.out.do(f"store volatile {type} {row}, ptr {self.pointer(address)}, align 1")

    def transpose(self, address: str, size: str) -> None:
        element = f"i{8 * int(size)}"
        type = vector(element, ROW * ROW)
        square = self.out.load(type, self.pointer(address), align=1)
        turned = self.out.pick(element, ROW * ROW, square, [i % ROW * ROW + i // ROW for i in range(ROW * ROW)])
        self.out.store(type, turned, self.pointer(address), align=1)

    def positions(self) -> str:
        return words(range(ROW), "i64")

    def any_in(self, row: str) -> str:
        out = self.out
        half = vector("i64", ROW // 2)
        low = out.pick("i64", ROW, row, range(ROW // 2))
        high = out.pick("i64", ROW, row, range(ROW // 2, ROW))
        joined = out.value(f"or {half} {low}, {high}")
        bits = out.value(f"bitcast {half} {joined} to i{32 * ROW}")
        return self.flag(out.value(f"icmp ne i{32 * ROW} {bits}, 0"))

    def prefetch(self, address: str) -> None:
        self.out.prefetch(self.pointer(address))

    def fence(self) -> None:
        """This is a full barrier on AArch64, where an atomic instruction alone is none, and no instruction on x86."""
        self.out.do("fence acq_rel")

    def fetch_and_add(self, address: str, amount: str) -> str:
        old = self.out.value(f"atomicrmw add ptr {self.pointer(address)}, i64 {amount} seq_cst")
        self.fence()
        return old

    def compare_and_swap(self, address: str, size: str, expected: str, value: str) -> str:
        type = f"i{8 * int(size)}"
        old = self._narrow(expected, int(size))
        new = self._narrow(value, int(size))
        swap = self.out.value(f"cmpxchg ptr {self.pointer(address)}, {type} {old}, {type} {new} seq_cst seq_cst")
        self.fence()
        return self.flag(self.out.value(f"extractvalue {{{type}, i1}} {swap}, 1"))

    def invoke(self, address: str, *arguments: str) -> str:
        listed = ", ".join(f"i64 {argument}" for argument in arguments)
        return self.out.value(f"call i64 {self.pointer(address)}({listed})")

    def use_default_floating_point(self) -> None:
        if self.host.is_x86:
            control = self.out.variable("i32")
            self.out.store("i32", _DEFAULT_MXCSR, control)
            self.out.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", control))
        else:
            self.out.call("void", "llvm.aarch64.set.fpcr", ("i64", str(_DEFAULT_FPCR)))


class Intrinsic(NamedTuple):
    """How to compile an intrinsic.

    `takes` has a letter for each argument: `i` for an integer, `s` for a constant size and `r` for a row.
    """

    write: Callable[..., str | None]
    takes: str
    gives_row: bool = False


ANY_INTEGERS = "*"
INTRINSICS: dict[Callable[..., Any], Intrinsic] = {
    min: Intrinsic(IntrinsicCode.minimum, "ii"),
    max: Intrinsic(IntrinsicCode.maximum, "ii"),
    intrinsics.popcount: Intrinsic(IntrinsicCode.popcount, "i"),
    intrinsics.lowest: Intrinsic(IntrinsicCode.lowest, "i"),
    intrinsics.peek: Intrinsic(IntrinsicCode.peek, "is"),
    intrinsics.poke: Intrinsic(IntrinsicCode.poke, "isi"),
    intrinsics.peek_row: Intrinsic(IntrinsicCode.peek_row, "is", gives_row=True),
    intrinsics.poke_row: Intrinsic(IntrinsicCode.poke_row, "isr"),
    intrinsics.transpose: Intrinsic(IntrinsicCode.transpose, "is"),
    intrinsics.positions: Intrinsic(IntrinsicCode.positions, "", gives_row=True),
    intrinsics.any_in: Intrinsic(IntrinsicCode.any_in, "r"),
    intrinsics.prefetch: Intrinsic(IntrinsicCode.prefetch, "i"),
    intrinsics.fence: Intrinsic(IntrinsicCode.fence, ""),
    intrinsics.fetch_and_add: Intrinsic(IntrinsicCode.fetch_and_add, "ii"),
    intrinsics.compare_and_swap: Intrinsic(IntrinsicCode.compare_and_swap, "isii"),
    intrinsics.invoke: Intrinsic(IntrinsicCode.invoke, ANY_INTEGERS),
    intrinsics.use_default_floating_point: Intrinsic(IntrinsicCode.use_default_floating_point, ""),
}
