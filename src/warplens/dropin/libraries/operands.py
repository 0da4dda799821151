"""The arrays of a library's call, and the command that computes on them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from warplens.checks.footprint import WRITES, Footprint, Mark
from warplens.dropin.abi import C
from warplens.dropin.calls import Call
from warplens.dropin.model import contents, pages
from warplens.dropin.model.devices import Device
from warplens.dropin.model.findings import misuse
from warplens.dropin.model.queues import Command, Rest
from warplens.dropin.model.referee import Use
from warplens.dropin.model.status import Status, require, unsupported
from warplens.dropin.model.streams import Stream
from warplens.dropin.session import report, settings

Array = NDArray[Any]
_QUICK_ELEMENTS = 1 << 16
_TYPES: dict[int, DTypeLike] = {
    C.CUDA_R_8I: np.int8,
    C.CUDA_R_32I: np.int32,
    C.CUDA_R_8F_E4M3: ml_dtypes.float8_e4m3fn,
    C.CUDA_R_8F_E5M2: ml_dtypes.float8_e5m2,
    C.CUDA_R_16F: np.float16,
    C.CUDA_R_16BF: ml_dtypes.bfloat16,
    C.CUDA_R_32F: np.float32,
    C.CUDA_R_64F: np.float64,
    C.CUDA_C_32F: np.complex64,
    C.CUDA_C_64F: np.complex128,
}


def data_type(code: int) -> np.dtype[Any]:
    if code not in _TYPES:
        raise unsupported(f"the data type {code} in a library's call")
    return np.dtype(_TYPES[code])


def widened(array: Array) -> Array:
    """In a type that NumPy's BLAS has, and that holds sums of products well enough."""
    if array.dtype.kind == "i":
        return array.astype(np.float64)
    return array.astype(np.float32) if array.itemsize < 4 else array


class Operand(NamedTuple):
    """`strides` count elements. `address` is the lowest, even if a stride is negative.

    With `is_indirect`, it is the address of a pointer for each position along the first axis.
    """

    name: str
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    is_indirect: bool = False
    is_written: bool = False
    on_host: bool = False

    def written(self) -> "Operand":
        return self._replace(is_written=True)

    def transposed(self) -> "Operand":
        *outer, rows, columns = self.shape
        *outer_strides, down, across = self.strides
        return self._replace(shape=(*outer, columns, rows), strides=(*outer_strides, across, down))

    @property
    def span_bytes(self) -> int:
        reach = sum((size - 1) * abs(stride) for size, stride in zip(self.shape, self.strides, strict=True))
        return (reach + 1) * self.dtype.itemsize

    def laid_over(self, memory: Array) -> Array:
        size = self.dtype.itemsize
        first = sum((count - 1) * -stride for count, stride in zip(self.shape, self.strides, strict=True) if stride < 0)
        return np.ndarray(self.shape, self.dtype, memory.data, first * size, [stride * size for stride in self.strides])

    def host_view(self) -> Array:
        require(self.address)
        return self.laid_over(pages.host_bytes(self.address, self.span_bytes))


class Computation(Command):
    """It gives a function an array for each operand. Those are found, and checked, when it runs."""

    node_type = C.CU_GRAPH_NODE_TYPE_KERNEL

    def __init__(self, name: str, device: Device, function: Callable[..., None], operands: Sequence[object]) -> None:
        self._name = name
        self._device = device
        self._function = function
        self._operands = operands
        self._uses: list[Use] = []

    def start(self) -> Rest | None:
        if sum(math.prod(each.shape) for each in self._operands if isinstance(each, Operand)) > _QUICK_ELEMENTS:
            return self._compute
        self._compute()
        return None

    def _compute(self) -> None:
        self._uses = []
        arrays = [self._array(each) if isinstance(each, Operand) else each for each in self._operands]
        with np.errstate(all="ignore"):
            self._function(*arrays)
        for operand, array in zip(self._operands, arrays, strict=True):
            if isinstance(operand, Operand) and operand.is_indirect and operand.is_written:
                for view, values in zip(self._members(operand), np.asarray(array), strict=True):
                    view[...] = values
        if self.standing:
            self.standing.record(self._name, self._uses)
        if settings().stats or settings().time:
            report(served=self._name)

    def _array(self, operand: Operand) -> Array:
        if not all(operand.shape):
            return np.zeros(operand.shape, operand.dtype)
        if operand.on_host:
            return operand.host_view()
        if operand.is_indirect:
            return np.stack(self._members(operand))
        memory = self._device.memory
        size = operand.span_bytes
        span = memory.within_allocation(operand.address, size)
        if not span or not span.allocation or not memory.can_reach(self._device.ordinal, span.allocation):
            verb = "writes" if operand.is_written else "reads"
            cause = f"{self._name} {verb} {size:,} bytes of {operand.name} at {memory.describe(operand.address)}"
            raise misuse(
                "a library", cause, Status.ILLEGAL_ADDRESS, self.standing.turn.stack if self.standing else None
            )
        array = operand.laid_over(span.bytes)
        array.flags.writeable = operand.is_written  # The checks go by that flag, so it must not be forgotten.
        if self.standing:
            how = WRITES if operand.is_written else Mark.READ
            self._uses.append(Use(span.allocation, Footprint.of_view(array, span.allocation.room, how)))
        if operand.is_written:
            contents.define(span.allocation, array)
        return array

    def _members(self, operand: Operand) -> list[Array]:
        if not all(operand.shape):
            return list(np.zeros(operand.shape, operand.dtype))
        table = Operand(
            f"the pointers to {operand.name}", operand.address, np.dtype(np.uint64), operand.shape[:1], (1,)
        )
        member = operand._replace(shape=operand.shape[1:], strides=operand.strides[1:], is_indirect=False)
        return [self._array(member._replace(address=address)) for address in self._array(table).tolist()]


def compute(stream: Stream, call: Call, function: Callable[..., None], *operands: object) -> None:
    """What is not an `Operand` is passed as it is. If a result goes to the host, this waits for it."""
    is_awaited = any(isinstance(each, Operand) and each.on_host for each in operands)
    if is_awaited:
        stream.refuse_if_captured()
    stream.submit(Computation(call.name, stream.context.device, function, operands))
    if is_awaited:
        stream.synchronize()
