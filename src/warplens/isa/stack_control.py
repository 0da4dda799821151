"""Control flow before Volta, where a warp has one program counter and a reconvergence stack of waiting lanes."""

from warplens.ir.effects import Action, Token
from warplens.isa.control import condition
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit

_PUSHES = {"SSY": Token.SYNC, "PBK": Token.BREAK, "PCNT": Token.CONTINUE, "PRET": Token.RETURN}
_POPS = {"SYNC": Token.SYNC, "BRK": Token.BREAK, "CONT": Token.CONTINUE, "RET": Token.RETURN}


@instruction("SSY", "PBK", "PCNT", "PRET", unit=Unit.ALU, traits=Trait.NAMES_TARGET, until=70)
def push_reconvergence_point(op: Operation) -> None:
    """Push the active lanes and the address where they will meet, for `SYNC`, `BRK`, `CONT` or `RET` in that order."""
    op.allow("NOINC")
    op.control(Action.PUSH, _PUSHES[op.opcode], target=op.target(0))


@instruction("SYNC", "BRK", "CONT", "RET", unit=Unit.CONTROL, until=70)
def go_to_reconvergence_point(op: Operation) -> None:
    """Switch these lanes off until the others reach the address that `SSY`, `PBK`, `PCNT` or a call pushed."""
    op.control(Action.POP, _POPS[op.opcode], when=condition(op))


@instruction("CAL", "JCAL", unit=Unit.ALU, traits=Trait.NAMES_TARGET, until=70)
def call(op: Operation) -> None:
    """Push the address of the next instruction, and go to a function."""
    op.allow("NOINC")
    op.control(Action.PUSH, Token.RETURN)
    op.branch(op.target(0), is_call=True)
