"""Reference semantics of the operations without floating-point arithmetic, for constant folding and `evaluator`."""

import operator
from collections.abc import Callable

from warplens.ir import ops
from warplens.ir.ops import Op
from warplens.ir.types import signed

Compute = Callable[..., int]
"""A function of the first argument's width, then of the arguments' bits. The caller truncates its result."""


def _sizeless(function: Callable[..., int]) -> Compute:
    """Adapt a function that does not need the width."""
    return lambda size, *values: function(*values)


def _signed_quotient(size: int, a: int, b: int) -> int:
    magnitude = abs(signed(size, a)) // abs(signed(size, b))
    return -magnitude if (a ^ b) >> size - 1 else magnitude


COMPUTE: dict[Op, Compute] = {
    ops.ADD: _sizeless(operator.add),
    ops.SUB: _sizeless(operator.sub),
    ops.MUL: _sizeless(operator.mul),
    ops.UMULHI: lambda size, a, b: a * b >> size,
    ops.SMULHI: lambda size, a, b: signed(size, a) * signed(size, b) >> size,
    ops.UDIV: _sizeless(operator.floordiv),
    ops.UREM: _sizeless(operator.mod),
    ops.SDIV: _signed_quotient,
    ops.SREM: lambda size, a, b: a - b * _signed_quotient(size, a, b),
    ops.AND: _sizeless(operator.and_),
    ops.OR: _sizeless(operator.or_),
    ops.XOR: _sizeless(operator.xor),
    ops.SHL: lambda size, a, b: a << min(b, size),
    ops.LSHR: lambda size, a, b: a >> min(b, size),
    ops.ASHR: lambda size, a, b: signed(size, a) >> min(b, size),
    ops.UMIN: _sizeless(min),
    ops.UMAX: _sizeless(max),
    ops.SMIN: lambda size, a, b: min(signed(size, a), signed(size, b)),
    ops.SMAX: lambda size, a, b: max(signed(size, a), signed(size, b)),
    ops.CTPOP: _sizeless(int.bit_count),
    ops.CTLZ: lambda size, a: size - a.bit_length(),
    ops.BYTE_MAX: lambda size, a, b: sum(max(a & 0xFF << i, b & 0xFF << i) for i in range(0, size, 8)),
    ops.HALF_MAX: lambda size, a, b: sum(max(a & 0xFFFF << i, b & 0xFFFF << i) for i in range(0, size, 16)),
    ops.BITREVERSE: lambda size, a: int(f"{a:0{size}b}"[::-1], 2),
    ops.EQ: _sizeless(operator.eq),
    ops.ULT: _sizeless(operator.lt),
    ops.SLT: lambda size, a, b: signed(size, a) < signed(size, b),
    ops.SELECT: lambda size, test, yes, no: yes if test else no,
    ops.FNEG: lambda size, a: a ^ 1 << size - 1,
    ops.FABS: lambda size, a: a & ~(1 << size - 1),
    ops.ZEXT: _sizeless(int),
    ops.SEXT: signed,
    ops.TRUNC: _sizeless(int),
    ops.PACK: lambda size, low, high: high << 32 | low,
    ops.HIGH: lambda size, a: a >> 32,
    ops.BITCAST: _sizeless(int),
}
