"""Hopper's matrix products of four warps together, which read shared memory and run asynchronously."""

import re

from warplens.ir import warp
from warplens.ir.effects import Action, BarrierMode, CommitMatrices, MatrixFence
from warplens.ir.types import U32
from warplens.ir.values import TRUE, number, select
from warplens.ir.warp import State
from warplens.isa import tensor_arithmetic as arithmetic
from warplens.isa.matrices import ADDS_ROLE, SPARSITY_ROLE, product_of
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import ZERO, Name, Register
from warplens.runtime.control.clusters import WARPGROUP
from warplens.runtime.state import WARPGROUP_BARRIERS
from warplens.runtime.units.product_layout import OperandRow
from warplens.runtime.units.warpgroup import ProductForm, multiply

_SIGNS = {8: 0x80808080, 16: 0x80008000, 32: 0x80000000}
_SHAPES = {f"64x{n}x{k}": (n, k) for n in range(8, 257, 8) for k in (8, 16, 32, 64, 256)}


@instruction("HGMMA", "IGMMA", "QGMMA", "BGMMA", unit=Unit.WARPGROUP, traits=Trait.MATRIX, since=90, until=100)
def multiply_in_warpgroup(op: Operation) -> None:
    """Start to multiply a matrix of 64 rows, 16 for each of four warps, by one in shared memory, and to add a third.

    `gdesc` names two descriptors, for A and for B; A may be in registers instead. With a false predicate nothing is
    added. `gsb0` closes a group, and the registers may not be touched until `WARPGROUP.DEPBAR` has waited for it.
    `.SP` makes A sparse, as for `HMMA`.
    """
    columns, depth = op.choose(_SHAPES)
    if commits := op[-1].operand == Name("gsb0"):
        op.name(op.take(-1, "closes the group of products, for a later `WARPGROUP.DEPBAR` to wait for"))
    kind = product_of(op, 16, depth)._replace(spaced=True)
    bits = arithmetic.BITS[kind.left]
    if kind.depth * bits != 256:
        raise NotModelled(f"{op.opcode} is not modelled with a depth of {depth} for {kind.left}")
    metadata = op.read_words(op.take(-1, SPARSITY_ROLE), 1) if kind.sparse else []
    adds = op.predicate(op.take(-1, ADDS_ROLE)) if op[-1].is_predicate else TRUE
    fragment = op.take(1, "A, this lane's part of the left factor") if op[1].register else None
    rows = op.read_words(fragment, 4) if fragment else []
    if not (named := re.fullmatch(r"gdesc\[UR(\d{1,3})\]", op.name(1))):
        raise op[1].refuse("gdesc[UR]")
    words = [op.get(Register("UR", int(named[1]) + i)) if i > 1 or not fragment else 0 for i in range(4)]
    form = ProductForm.A_IN_REGISTERS if fragment else ProductForm(0)
    if kind.sparse:
        form |= ProductForm.SPARSE
    if bits == 16:
        for suffix, flag in (("tnspA", ProductForm.A_TRANSPOSED), ("tnspB", ProductForm.B_TRANSPOSED)):
            if op[1].take_suffix(suffix):
                form |= flag
    negated = False
    if kind.total != "S32":
        negates_a = fragment.take_sign("-") if fragment else op[1].take_suffix("negA")
        negates_b = op[1].take_suffix("negB")
        negated = bool(negates_a) != bool(negates_b)
    each = kind.sizes[OperandRow.C]
    result = op[0].register
    addend = op[2].register
    count = each * columns // 8
    if not (result and addend and result.file == addend.file == "R" and result.number != ZERO):
        raise op[0].refuse("a register")
    op.read_words(2, count)
    op[0].used = True
    op[0].registers = [result.following(i) for i in range(count)]
    descriptors = "the descriptor of B in its third and fourth" if fragment else "the descriptors of A and of B in its"
    where = f"matrices in shared memory: {descriptors}{'' if fragment else ' four'} uniform registers"
    op.describe({0: "D, this lane's part of the result A * B + C", 1: where, 2: "C, the matrix that is added"})
    adds = adds & (addend.number != ZERO)
    op.call(
        multiply,
        kind.routine.address,
        *words,
        select(adds, form | ProductForm.ADDS, form).view(U32),
        _SIGNS[bits] if negated else 0,
        columns,
        each,
        result.number,
        max(addend.number, 0),
        operands=[*(rows or [number(U32, 0)] * 4), *metadata] if metadata else rows,
        in_place=tuple(op[0].registers),
    )
    if commits:
        op.effects.append(CommitMatrices())


@instruction("WARPGROUP", unit=Unit.ALU, traits=Trait.MATRIX, since=90, until=100)
def order_warpgroup(op: Operation) -> None:
    """`.ARRIVE` hands registers to the matrix unit. `.DEPBAR` waits until at most so many groups are left.

    `.WAIT` waits for the other warps of the warpgroup. PTX can't ask for it; cuBLAS has it after an `.ARRIVE`.
    """
    if op.has("WAIT"):
        name = (warp.state(State.WARP) >> 2) + WARPGROUP_BARRIERS
        op.control(Action.BLOCK_BARRIER, name, WARPGROUP * WARP_SIZE, BarrierMode.SYNC)
    elif op.choose({"ARRIVE": False, "DEPBAR": True}):
        op.choose({"LE": True})
        if op.name(0) != "gsb0":
            raise op[0].refuse("gsb0")
        op.describe({0: "the count of the groups of products", 1: "how many groups may still be running afterwards"})
        op.control(Action.MATRIX_WAIT, op.immediate(1))
    else:
        op.effects.append(MatrixFence())


@instruction("USETMAXREG", unit=Unit.UNIFORM, traits=Trait.REALLOCATES_REGISTERS, since=90)
def reallocate_registers(op: Operation) -> None:
    """Give registers back to the block's pool, or take some from it. Here a warp always has all, so taking succeeds."""
    op.allow("CTAPOOL")
    if op.choose({"DEALLOC": False, "TRY_ALLOC": True}):
        op.write(op.take(0), TRUE)
    op.immediate(0)
