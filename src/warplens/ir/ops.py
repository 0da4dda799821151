"""The table of the IR's operations, with their types. `evaluator` defines what each computes.

A signature has a letter for each argument and one for the result:

    B   a truth value           I, J   an integer type, of any size     T, U   any type
    W   a word of 32 bits       F, G   a floating-point type            ...    the last argument may repeat
    D   64 bits

Within one signature, a letter always stands for the same type. Integer types have no sign: operations do.
"""

from dataclasses import dataclass
from enum import Enum, auto


class LaneScope(Enum):
    """Which lanes' arguments a lane's result depends on."""

    LANE = auto()
    OTHER_LANES = auto()
    WARP = auto()
    """The result depends on all lanes, and is the same in every lane."""


class Size(Enum):
    """How the size of a conversion's result compares with that of its argument."""

    ANY = auto()
    WIDER = auto()
    NARROWER = auto()
    SAME = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operation. If LLVM has the same one, `name` is LLVM's name for it.

    `detail` describes what a node of this operation stores besides its arguments.
    """

    name: str
    signature: str
    detail: str = ""
    scope: LaneScope = LaneScope.LANE
    size: Size = Size.ANY
    commutes: bool = False
    is_compiled: bool = True

    def __post_init__(self) -> None:
        TABLE.append(self)

    def __repr__(self) -> str:
        return self.name

    @property
    def is_leaf(self) -> bool:
        return self.signature.startswith("->")


TABLE: list[Op] = []

# Leaves.
CONSTANT = Op("constant", "-> T", "the bits")
REGISTER = Op("register", "-> I", "the register")
CONSTANT_WORD = Op("constant_word", "-> W", "the bank and the offset")
STATE = Op("state", "-> W", "a `warp.State`")
LANE = Op("lane", "-> W")
ACTIVE = Op("active", "-> B")
CLOCK = Op("clock", "-> D", "how many instructions of the basic block come before")
LOADED = Op("loaded", "-> W", "what tells it from the other results of loads and calls")
FORMAL = Op("formal", "-> T", "its position among the arguments of an atomic's update")
OPERAND = Op("operand", "-> W", "its row among a routine's operands")
ROUTINE = Op("routine", "-> D", "the `Routine` whose address it is")
BASE = Op("base", "-> W", "where a warp keeps the base of an affine value")

# Integers. Arithmetic wraps. A shift by the whole size or more has no defined result.
ADD = Op("add", "I I -> I", commutes=True)
SUB = Op("sub", "I I -> I")
MUL = Op("mul", "I I -> I", commutes=True)
UMULHI = Op("umulhi", "W W -> W", commutes=True)
SMULHI = Op("smulhi", "W W -> W", commutes=True)
AND = Op("and", "I I -> I", commutes=True)
OR = Op("or", "I I -> I", commutes=True)
XOR = Op("xor", "I I -> I", commutes=True)
SHL = Op("shl", "I I -> I")
LSHR = Op("lshr", "I I -> I")
ASHR = Op("ashr", "I I -> I")
UMIN = Op("umin", "I I -> I")
UMAX = Op("umax", "I I -> I")
SMIN = Op("smin", "I I -> I")
SMAX = Op("smax", "I I -> I")
BYTE_MAX = Op("byte_max", "W W -> W", commutes=True)
HALF_MAX = Op("half_max", "W W -> W", commutes=True)
CTPOP = Op("ctpop", "I -> I")
CTLZ = Op("ctlz", "I -> I")
BITREVERSE = Op("bitreverse", "I -> I")
EQ = Op("eq", "I I -> B", commutes=True)
ULT = Op("ult", "I I -> B")
SLT = Op("slt", "I I -> B")
SELECT = Op("select", "B T T -> T")
LOOKUP = Op("lookup", "W -> W", "the table's words")

# Floats. Arithmetic may give any NaN, so definitions choose one explicitly, mostly with `CANONICAL`.
FADD = Op("fadd", "F F -> F", "the rounding")
FMUL = Op("fmul", "F F -> F", "the rounding")
FMA = Op("fma", "F F F -> F", "the rounding")
FDIV = Op("fdiv", "F F -> F")
FNEG = Op("fneg", "F -> F")
FABS = Op("fabs", "F -> F")
ROUND = Op("round", "F -> F", "the rounding")
CANONICAL = Op("canonical", "F -> F")
FCMP = Op("fcmp", "F F -> B", "the relation, by LLVM's name")

# Conversions. A float that does not fit an integer type gives no defined result.
ZEXT = Op("zext", "I -> J", size=Size.WIDER)
SEXT = Op("sext", "I -> J", size=Size.WIDER)
TRUNC = Op("trunc", "I -> J", size=Size.NARROWER)
PACK = Op("pack", "W W -> D")
HIGH = Op("high", "D -> W")
BITCAST = Op("bitcast", "T -> U", size=Size.SAME)
SITOFP = Op("sitofp", "I -> F")
UITOFP = Op("uitofp", "I -> F")
FPTOSI = Op("fptosi", "F -> I")
FPTOUI = Op("fptoui", "F -> I")
FPEXT = Op("fpext", "F -> G", size=Size.WIDER)
FPTRUNC = Op("fptrunc", "F -> G", "the rounding", size=Size.NARROWER)

# Across lanes. All 32 take part, so definitions select a neutral value for those that do not execute.
BALLOT = Op("ballot", "B -> W", scope=LaneScope.WARP)
FIRST = Op("first", "T W -> T", scope=LaneScope.WARP)
REDUCE = Op("reduce", "W -> W", "the operation that combines two lanes", scope=LaneScope.WARP)
SHUFFLE = Op("shuffle", "W W -> W", scope=LaneScope.OTHER_LANES)
PERMUTE = Op("permute", "T -> T", "each lane's source", scope=LaneScope.OTHER_LANES)
MATCH = Op("match", "W -> W", scope=LaneScope.OTHER_LANES)

# An affine value, which the optimizing tier uses for indices. Its arguments are the lane number, then a uniform base
# for each equal share of the lanes.
AFFINE = Op("affine", "W I ... -> I", "what each lane adds to its base")

# A call of a named function. Outside readable expressions the function is opaque, and is inlined before it is lowered.
NAMED = Op("named", "T ... -> U", "the `NamedFunction`", is_compiled=False)

# These occur only in readable expressions, where a shift by the whole size or more shifts everything out.
VARIABLE = Op("variable", "-> T", "the `Variable`", is_compiled=False)
UDIV = Op("udiv", "W W -> W", is_compiled=False)
SDIV = Op("sdiv", "W W -> W", is_compiled=False)
UREM = Op("urem", "W W -> W", is_compiled=False)
SREM = Op("srem", "W W -> W", is_compiled=False)
