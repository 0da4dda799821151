"""The rules that the operations of cuSPARSE's generic interface share."""

from collections.abc import Container

from warplens.dropin.libraries.cusparse.descriptors import Data
from warplens.dropin.libraries.datatypes import C32, C64, F32, F64, type_name
from warplens.dropin.libraries.statuses import require_supported, require_valid

UNIFORM_TYPES = {(each,) * 4 for each in (F32, F64, C32, C64)}
"""The types of A, B, C and the computation that every operation takes."""


def require_types(allowed: Container[tuple[int, ...]], *types: int) -> None:
    require_supported(types in allowed, f"cuSPARSE does not combine {', '.join(map(type_name, types))}")


def require_no_batch(*operands: Data) -> None:
    require_supported(all(each.batch == 1 for each in operands), "this operation takes no batches")


def require_product(a: tuple[int, int], b: tuple[int, int], c: tuple[int, int]) -> None:
    sizes = (" x ".join(map(str, shape)) for shape in (a, b, c))
    require_valid(a[1] == b[0] and (a[0], b[1]) == c, "{} times {} is not {}".format(*sizes))
