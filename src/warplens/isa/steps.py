"""The kinds of step by which analyses recognise the code of CUDA's math functions."""

from enum import Enum

from warplens.program.instruction import Form


class Step(Enum):
    """A kind of step, with the opcode that compilers use for it."""

    BRANCH = "BRA"
    COMPARE_DOUBLES = "DSETP"
    COMPARE_INTEGERS = "ISETP"
    FIND_HIGHEST_BIT = "FLO"
    FLOAT_ADD = "FADD"
    FLOAT_SELECT = "FSEL"
    ROUND = "FRND"
    SELECT = "SEL"
    SPECIAL_FUNCTION = "MUFU"
    TO_INTEGER = "F2I"

    def is_made_by(self, form: Form) -> bool:
        return form.opcode == self.value
