"""The work buffers that cuSPARSE's functions ask for.

The stand-ins need none. They ask for a small one and use it as an operand, so that a wrong, freed or shared one is
found. A size of zero would not do either, because some functions tell a query from a computation by a null buffer.
"""

from collections.abc import Callable

import numpy as np

from warplens.dropin import abi
from warplens.dropin.calls import ApiCall
from warplens.dropin.libraries.cusparse.handles import SparseHandle
from warplens.dropin.libraries.operands import compute
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.marshalling import write_number

_BYTES = 16


def give_size(call: ApiCall, address: int) -> None:
    signature = abi.signature(call.symbol)
    write_number(address, _BYTES, 4 if signature and signature.parameters[-1] == "*i32" else 8)


def is_only_preparation(call: ApiCall, last_argument: int) -> bool:
    """Whether a call only prepares for an operation. If it asks for the size of a buffer, this answers it."""
    if "_bufferSize" in call.name:
        give_size(call, last_argument)
    return "_bufferSize" in call.name or call.name.endswith("_preprocess")


def given(address: int) -> StridedArray:
    """A buffer that a call gets and writes. A null one is not checked, since NVIDIA's function may need none."""
    return StridedArray("the buffer", address, np.dtype(np.uint8), (_BYTES if address else 0,), (1,), is_written=True)


def kept(address: int, step: str) -> StridedArray:
    """The buffer that an earlier step has filled, which the program must keep until its results have been used."""
    return given(address)._replace(name=f"the buffer of the {step}", is_written=False)


def compute_using(
    sparse: SparseHandle, call: ApiCall, buffer: StridedArray, function: Callable[..., None], *operands: object
) -> None:
    """Submit a computation that accesses a buffer too, which its function does not get."""
    compute(sparse.stream, call, lambda *arrays: function(*arrays[:-1]), *operands, buffer)
