"""The LLVM types that hold a value for each lane of a warp."""

from warplens.native.writer import vector
from warplens.program.arch import WARP_SIZE


def warp_vector(element: str) -> str:
    return vector(element, WARP_SIZE)


WORDS = warp_vector("i32")
PREDICATES = warp_vector("i1")
