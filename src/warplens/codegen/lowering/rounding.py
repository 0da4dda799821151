"""Floating-point operations that round up, down or toward zero.

AVX-512 takes the rounding in the instruction. On other hosts a single-precision result is rounded to nearest and then
corrected, and only arithmetic on doubles calls a helper that changes the rounding mode, which takes hundreds of cycles.
"""

from collections.abc import Sequence

from warplens.codegen.lowering.idioms import in_pieces
from warplens.codegen.lowering.operations import scalar_type
from warplens.codegen.lowering.vectors import warp_vector
from warplens.ir import ops
from warplens.ir.nodes import Node
from warplens.ir.types import F32, F64, S32, Rounding
from warplens.ir.values import Value, apply, select
from warplens.native.writer import FunctionWriter, overload, vector

_ROUNDED = frozenset({ops.FADD, ops.FMUL, ops.FMA, ops.FPTRUNC})
_AVX512_NAMES = {ops.FADD: "add", ops.FMUL: "mul", ops.FMA: "vfmadd"}
_AVX512_CODES = {Rounding.DOWN: 9, Rounding.UP: 10, Rounding.ZERO: 11}
_MODE_CODES = {"RZ": 0, "RN": 1, "RP": 2, "RM": 3}  # The arguments of `llvm.set.rounding`.


def is_directed(node: Node) -> bool:
    return node.op in _ROUNDED and node.detail is not Rounding.NEAREST


def with_avx512(out: FunctionWriter, node: Node, args: Sequence[str], lanes: int) -> str:
    """Emit a directed operation on vectors of `lanes` lanes."""
    given = scalar_type(node.args[0].type)
    element = scalar_type(node.type)
    width = 512 // node.args[0].type.bits
    result = vector(element, width)

    def piece(parts: Sequence[str]) -> str:
        arguments = [(vector(given, width), part) for part in parts]
        if node.op is ops.FPTRUNC:
            name = "mask.cvtpd2ps"
            arguments += [(result, "poison"), ("i8", "-1")]
        else:
            name = f"{_AVX512_NAMES[node.op]}.{'ps' if node.type is F32 else 'pd'}"
        return out.call(result, f"llvm.x86.avx512.{name}.512", *arguments, ("i32", str(_AVX512_CODES[node.detail])))

    return in_pieces(out, given, element, args, lanes, width, piece)


def corrected(node: Node) -> Node:
    """Express a directed operation that gives an F32 by operations that round to nearest."""
    args = [Value(arg, arg.type) for arg in node.args]
    if node.detail is Rounding.DOWN:  # By symmetry, which also gives terms that cancel their sum of -0.
        mirrored = [arg if i == 1 and node.op is not ops.FADD else -arg for i, arg in enumerate(args)]
        return (-Value(corrected(apply(node.op, F32, *mirrored, detail=Rounding.UP).node), F32)).node
    nearest = apply(node.op, F32, *args, detail=Rounding.NEAREST)
    a, *terms = (arg.to(F64) for arg in args)
    if node.op in (ops.FMUL, ops.FMA):
        a *= terms.pop(0)  # A double holds this product exactly.
    if terms:
        total = a + terms[0]
        part = total - a
        error = total - nearest.to(F64) + ((a - (total - part)) + (terms[0] - part))
    else:
        error = a - nearest.to(F64)
    bits = nearest.view(S32)
    if node.detail is Rounding.UP:
        return select(error > 0.0, bits + (bits >> 31 | 1), bits).view(F32).node
    return select(select(bits < 0, error > 0.0, error < 0.0), bits - 1, bits).view(F32).node


def helper_name(node: Node) -> str:
    return f"rounded.{node.op}.{node.detail.value}"


def helper(name: str) -> FunctionWriter:
    """Emit a helper that does one operation on a warp's doubles in a rounding mode, then restores the default."""
    _, op, mode = name.split(".")
    type = warp_vector("double")
    arguments = [(type, f"%a{i}") for i in range(3 if op == "fma" else 2)]
    out = FunctionWriter(name, type, [" ".join(argument) for argument in arguments], "strictfp")
    intrinsic = f"llvm.experimental.constrained.{op}.{overload(type)}"
    rules = ("metadata", '!"round.dynamic"'), ("metadata", '!"fpexcept.strict"')
    out.call("void", "llvm.set.rounding", ("i32", str(_MODE_CODES[mode])), attributes="strictfp")
    value = out.call(type, intrinsic, *arguments, *rules, attributes="strictfp")
    out.call("void", "llvm.set.rounding", ("i32", str(_MODE_CODES["RN"])), attributes="strictfp")
    out.do(f"ret {type} {value}")
    return out
