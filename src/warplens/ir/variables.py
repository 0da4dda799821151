"""The named leaves of readable expressions."""

from dataclasses import dataclass

from warplens.ir import ops
from warplens.ir.nodes import Node
from warplens.ir.types import Type


@dataclass(eq=False)
class IrVariable:
    """A named value in pseudocode, with what is known of its type.

    `high` is the variable that would be its high word, if the two turn out to form one 64-bit value. A word that
    `is_raw` has no type yet: it may turn out to be a float, or half of a wider value. A `natural` variable is never
    negative. `element` is the type that a `pointer` points to, if that is known. In a comparison, the variable of lower
    `rank` is printed first.
    """

    name: str
    is_raw: bool = False
    unsigned: bool = False
    natural: bool = False
    pointer: bool = False
    element: Type | None = None
    has_unsigned_elements: bool = False
    rank: int = 0
    high: Node | None = None

    def node(self, type: Type) -> Node:
        """Make a new leaf for this variable."""
        return Node(ops.VARIABLE, type, (), self, uniform=False)


def are_halves(low: Node, high: Node) -> bool:
    """Whether two variables are the low and high words of one possible 64-bit value."""
    return low.op is ops.VARIABLE and low.detail.high is high
