"""The rules that the operations of cuSPARSE's generic interface share, and the buffers that functions ask for."""

from collections.abc import Container

from warplens.dropin import abi
from warplens.dropin.calls import ApiCall
from warplens.dropin.libraries.cusparse.descriptors import Data
from warplens.dropin.libraries.datatypes import C32, C64, F32, F64, type_name
from warplens.dropin.libraries.statuses import require_supported, require_valid
from warplens.dropin.marshalling import write_number

UNIFORM_TYPES = {(each,) * 4 for each in (F32, F64, C32, C64)}
"""The types of A, B, C and the computation that every operation takes."""
_BUFFER_BYTES = 16
"""The stand-ins need no buffer. Some functions tell a query from a computation by a null one, so no size is zero."""


def give_buffer_size(call: ApiCall, address: int) -> None:
    signature = abi.signature(call.symbol)
    write_number(address, _BUFFER_BYTES, 4 if signature and signature.parameters[-1] == "*i32" else 8)


def is_only_preparation(call: ApiCall, last_argument: int) -> bool:
    """Whether a call only prepares for an operation. If it asks for the size of a buffer, this answers it."""
    if "_bufferSize" in call.name:
        give_buffer_size(call, last_argument)
    return "_bufferSize" in call.name or call.name.endswith("_preprocess")


def require_types(allowed: Container[tuple[int, ...]], *types: int) -> None:
    require_supported(types in allowed, f"cuSPARSE does not combine {', '.join(map(type_name, types))}")


def require_no_batch(*operands: Data) -> None:
    require_supported(all(each.batch == 1 for each in operands), "this operation takes no batches")


def require_product(a: tuple[int, int], b: tuple[int, int], c: tuple[int, int]) -> None:
    sizes = (" x ".join(map(str, shape)) for shape in (a, b, c))
    require_valid(a[1] == b[0] and (a[0], b[1]) == c, "{} times {} is not {}".format(*sizes))
