"""How many floating-point operations an instruction counts for on a roofline. A multiply-add is two."""

from warplens.isa import matrices
from warplens.program.arch import WARP_SIZE
from warplens.program.instruction import Form
from warplens.program.operands import ZERO, RegisterOperand

_FOR_EACH_LANE = {
    **dict.fromkeys(("FADD", "FADD32I", "FMUL", "FMUL32I", "DADD", "DMUL", "FHADD"), 1),
    **dict.fromkeys(("FFMA", "FFMA32I", "DFMA", "FHFMA"), 2),
    **dict.fromkeys(("HADD2", "HADD2_32I", "HMUL2", "HMUL2_32I", "FADD2", "FMUL2"), 2),
    **dict.fromkeys(("HFMA2", "HFMA2_32I", "FFMA2"), 4),
}
_PRODUCTS = ("HMMA", "QMMA", "OMMA", "DMMA", "HGMMA", "QGMMA")


def for_each_lane(form: Form) -> float:
    """Return the floating-point operations that an instruction performs in each lane.

    Arithmetic with RZ as an operand counts as none, because it is how compilers move, negate or convert a value.
    """
    if form.opcode in _PRODUCTS:
        return 2 * matrices.products(form) / (matrices.warps_in_product(form) * WARP_SIZE)
    if any(isinstance(each, RegisterOperand) and each.register.number == ZERO for each in form.operands[1:3]):
        return 0
    return _FOR_EACH_LANE.get(form.opcode, 0)
