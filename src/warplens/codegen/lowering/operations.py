"""Emit the LLVM text of each `ir` operation that works lane by lane."""

from collections.abc import Sequence

from warplens.codegen.lowering.idioms import fenced, high_product, look_up, may_be_bit_select
from warplens.ir import ops
from warplens.ir.nodes import Node
from warplens.ir.types import BOOL, Rounding, Type
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter, overload, vector

# LLVM has these operations under the same names.
_INSTRUCTIONS = {ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR, ops.SHL, ops.LSHR, ops.ASHR}
_INSTRUCTIONS |= {ops.FADD, ops.FMUL, ops.FDIV, ops.FNEG}
_CASTS = {ops.ZEXT, ops.SEXT, ops.TRUNC, ops.BITCAST, ops.SITOFP, ops.UITOFP, ops.FPEXT, ops.FPTRUNC}
_INTRINSICS = {ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.CTPOP, ops.BITREVERSE, ops.FABS, ops.FMA}

_TO_WHOLE = {Rounding.NEAREST: "roundeven", Rounding.DOWN: "floor", Rounding.UP: "ceil", Rounding.ZERO: "trunc"}


def scalar_type(type: Type) -> str:
    return {16: "half", 32: "float", 64: "double"}[type.bits] if type.floating else f"i{type.bits}"


def literal(type: Type, bits: int) -> str:
    """Return the LLVM constant of a type that has the given bits."""
    return f"bitcast (i{type.bits} {bits} to {scalar_type(type)})" if type.floating else str(bits)


def lower(out: FunctionWriter, host: Host, node: Node, args: Sequence[str], width: int) -> str:
    """Emit one operation.

    Its arguments and result are scalars if the node is uniform, else vectors of `width` lanes.
    """

    def shaped(type: Type) -> str:
        return scalar_type(type) if node.uniform else vector(scalar_type(type), width)

    def filled(type: Type, bits: int) -> str:
        return literal(type, bits) if node.uniform else f"splat ({scalar_type(type)} {literal(type, bits)})"

    def choice(position: int) -> str:
        """Return one arm of a `SELECT`, fenced if LLVM might miscompile it."""
        arm = node.args[position]
        is_at_risk = host.has_avx512 and not arm.uniform and arm.type.bits >= 32 and may_be_bit_select(arm)
        return fenced(out, shaped(arm.type), width * arm.type.bits, args[position]) if is_at_risk else args[position]

    op = node.op
    result = shaped(node.type)
    given = shaped(node.args[0].type)
    listed = ", ".join(args)
    if op in _INSTRUCTIONS:
        return out.value(f"{op.name} {result} {listed}")
    if op in _CASTS:
        return out.value(f"{op.name} {given} {listed} to {result}")
    if op in _INTRINSICS or op is ops.ROUND:
        name = _TO_WHOLE[node.detail] if op is ops.ROUND else op.name
        return out.call(result, f"llvm.{name}.{overload(result)}", *((result, arg) for arg in args))
    match op:
        case ops.EQ | ops.ULT | ops.SLT:
            return out.value(f"icmp {op.name} {given} {listed}")
        case ops.FCMP:
            return out.value(f"fcmp {node.detail} {given} {listed}")
        case ops.SELECT:
            return out.value(f"select {given} {args[0]}, {result} {choice(1)}, {result} {choice(2)}")
        case ops.FPTOSI | ops.FPTOUI:
            converted = out.value(f"{op.name} {given} {listed} to {result}")
            return out.value(f"freeze {result} {converted}")  # Out of range, it would be poison.
        case ops.LOOKUP if node.uniform:
            return out.word(out.table(node.detail), out.widen(args[0]))
        case ops.LOOKUP:
            return look_up(out, host, node.detail, args[0], width)
        case ops.CTLZ:
            return out.call(result, f"llvm.ctlz.{overload(result)}", (result, args[0]), ("i1", "false"))
        case ops.BYTE_MAX | ops.HALF_MAX:
            count = 4 if op is ops.BYTE_MAX else 2
            pieces = vector(f"i{32 // count}", count if node.uniform else count * width)
            both = [(pieces, out.value(f"bitcast {given} {arg} to {pieces}")) for arg in args]
            greater = out.call(pieces, f"llvm.umax.{overload(pieces)}", *both)
            return out.value(f"bitcast {pieces} {greater} to {result}")
        case ops.CANONICAL:
            is_nan = out.value(f"fcmp uno {result} {args[0]}, {args[0]}")
            nan = filled(node.type, node.type.mask >> 1)
            return out.value(f"select {shaped(BOOL)} {is_nan}, {result} {nan}, {result} {args[0]}")
        case ops.SMULHI | ops.UMULHI:
            return high_product(out, op is ops.SMULHI, args, 1 if node.uniform else width)
        case ops.PACK:
            low, high = (out.value(f"zext {given} {arg} to {result}") for arg in args)
            shifted = out.value(f"shl {result} {high}, {filled(node.type, 32)}")
            return out.value(f"or {result} {low}, {shifted}")
        case ops.HIGH:
            shifted = out.value(f"lshr {given} {args[0]}, {filled(node.args[0].type, 32)}")
            return out.value(f"trunc {given} {shifted} to {result}")
    raise AssertionError(f"no lowering for {op}")
