"""The arrays that a library call works on, and the stream command that finds them and computes the result."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from warplens.api import listeners
from warplens.checks.footprint import WRITES, Footprint, Mark
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall
from warplens.dropin.checking import special_floats, undefined
from warplens.dropin.checking.accesses import AllocationAccess
from warplens.dropin.checking.reports import invalid_access
from warplens.dropin.libraries.datatypes import DTYPES, Array, DType, widened
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.model.devices import Device
from warplens.dropin.model.queues import Command, ContextWork, Continuation
from warplens.dropin.model.streams import Stream
from warplens.dropin.session import report, settings
from warplens.dropin.status import Failure, LibraryFailure, Status, require

if TYPE_CHECKING:
    from warplens.dropin.clock.order import TimeCursor

_QUICK_ELEMENTS = 1 << 16
"""A computation on at most this many elements runs in the call that submits it."""


class Lookup(Protocol):
    """As an operand, this class stands for a function that finds and checks an array whose size depends on data."""

    def __call__(self, operand: StridedArray) -> Array: ...


class Computation(Command):
    """Calls a function with a NumPy view of each `StridedArray`. Addresses are checked only when the command runs.

    `arithmetic` is the clock's name for the type that a product computes in, if that is not the type of its factors.
    """

    node_type = C.CU_GRAPH_NODE_TYPE_KERNEL
    remedy = ""

    def __init__(
        self,
        name: str,
        device: Device,
        function: Callable[..., None],
        operands: Sequence[object],
        arithmetic: str | None,
    ) -> None:
        self._arithmetic = arithmetic
        self._name = name
        self._device = device
        self._function = function
        self._operands = operands
        self._accesses: list[AllocationAccess] = []

    @property
    def name(self) -> str:
        return self._name

    def submitted(self, work: ContextWork) -> Command:
        for listener in listeners.active:
            listener.note_library_call(self._name)
        return self

    def timed(self, cursor: "TimeCursor") -> Command:
        from warplens.dropin.libraries import shapes

        arrays = [each for each in self._operands if isinstance(each, StridedArray)]
        shapes.add_call(cursor, self._name, arrays, self._arithmetic)
        return self

    def start(self) -> Continuation | None:
        if sum(math.prod(each.shape) for each in self._operands if isinstance(each, StridedArray)) > _QUICK_ELEMENTS:
            return self._compute
        self._compute()
        return None

    def _compute(self) -> None:
        self._accesses = []
        arrays = [self._array(each) if isinstance(each, StridedArray) else each for each in self._operands]
        arrays = [self._array if each is Lookup else each for each in arrays]
        with np.errstate(all="ignore"), self._watching_floats(arrays):
            self._function(*arrays)
            for operand, array in zip(self._operands, arrays, strict=True):
                if isinstance(operand, StridedArray) and operand.is_indirect and operand.is_written:
                    for view, values in zip(self._members(operand), np.asarray(array), strict=True):
                        view[...] = values
        if self.check_context:
            self.check_context.record(self._name, self._accesses, remedy=self.remedy)
        if settings().stats:
            report(served=self._name)

    def _watching_floats(self, arrays: Sequence[object]) -> contextlib.AbstractContextManager[None]:
        if not (self.check_context and settings().floats):
            return contextlib.nullcontext()
        operands = enumerate(self._operands)
        results = {at: each.name for at, each in operands if isinstance(each, StridedArray) and each.is_written}
        stack = self.check_context.timestamp.stack
        return special_floats.watching_call(self._name, self._function, arrays, results, self._accesses, stack)

    def _array(self, operand: StridedArray) -> Array:
        if not all(operand.shape):
            return np.zeros(operand.shape, operand.dtype)
        if operand.on_host:
            return operand.host_view()
        if operand.is_indirect:
            return np.stack(self._members(operand))
        memory = self._device.memory
        size = operand.span_bytes
        found = memory.within_allocation(operand.address, size)
        if not found or not found.allocation or not memory.can_reach(self._device.ordinal, found.allocation):
            verb = "writes" if operand.is_written else "reads"
            cause = f"{self._name} {verb} {size:,} bytes of {operand.name} at {memory.describe(operand.address)}"
            raise invalid_access(
                "a library",
                cause,
                Status.ILLEGAL_ADDRESS,
                self.check_context.timestamp.stack if self.check_context else None,
            )
        if operand.address % operand.dtype.itemsize and operand.dtype.kind != "c":
            cause = f"{operand.name} at {memory.describe(operand.address)} is not aligned for its type"
            raise Failure(Status.MISALIGNED_ADDRESS, f"in {self._name}, {cause}")
        array = operand.laid_over(found.bytes)
        array.flags.writeable = operand.is_written  # A stand-in that writes an undeclared result fails at once.
        if self.check_context:
            how = WRITES if operand.is_written else Mark.READ
            self._accesses.append(
                AllocationAccess(found.allocation, Footprint.of_view(array, found.allocation.backing, how))
            )
        if operand.is_written:
            undefined.define(found.allocation, array)
        return array

    def _members(self, operand: StridedArray) -> list[Array]:
        """Follow the pointers of an indirect array."""
        if not all(operand.shape):
            return list(np.zeros(operand.shape, operand.dtype))
        table = StridedArray(
            f"the pointers to {operand.name}", operand.address, np.dtype(np.uint64), operand.shape[:1], (1,)
        )
        member = operand._replace(shape=operand.shape[1:], strides=operand.strides[1:], is_indirect=False)
        return [self._array(member._replace(address=address)) for address in self._array(table).tolist()]


def refuse_capture(stream: Stream, library_status: int) -> None:
    """A function that waits for its stream invalidates a capture, and fails with a status of its library."""
    try:
        stream.refuse_if_captured()
    except Failure:
        raise LibraryFailure(library_status) from None


def compute(
    stream: Stream, call: ApiCall, function: Callable[..., None], *operands: object, arithmetic: str | None = None
) -> None:
    """Submit a `Computation`, and wait for it if a result goes to the host. Other operands are passed unchanged."""
    is_awaited = any(isinstance(each, StridedArray) and each.on_host and all(each.shape) for each in operands)
    if is_awaited:
        refuse_capture(stream, C.CUBLAS_STATUS_INTERNAL_ERROR)
    stream.submit(Computation(call.name, stream.context.device, function, operands, arithmetic))
    if is_awaited:
        stream.synchronize()


Scalar = StridedArray | Array
"""A factor such as alpha: its place on the device, or its value if the program gave it on the host."""


def scalar(name: str, address: int, dtype: DType, on_host: bool) -> Scalar:
    """A value on the host is read now, since the program may change it as soon as the call returns."""
    require(address)
    operand = StridedArray(name, address, dtype)
    return operand.host_view().copy() if on_host else operand


def is_known_zero(factor: Scalar) -> bool:
    return not isinstance(factor, StridedArray) and not factor.any()


def vector(name: str, address: int, dtype: DType, count: int, step: int) -> StridedArray:
    return StridedArray(name, address, dtype, (max(count, 0),), (step,))


class StoredMatrices(NamedTuple):
    """A batch of column-major matrices of type `type`. Without a `stride`, `address` leads to their pointers."""

    name: str
    address: int
    type: int
    leading: int
    stride: int | None = 0

    def read_as(self, batch: int, rows: int, columns: int, operation: int = C.CUBLAS_OP_N) -> StridedArray:
        """The matrices with the dimensions that they have after the operation. Conjugation is left to the caller."""
        self.check(batch, rows, columns, operation)
        if operation != C.CUBLAS_OP_N:
            return self.unchecked(batch, columns, rows).transposed()
        return self.unchecked(batch, rows, columns)

    def check(self, batch: int, rows: int, columns: int, operation: int = C.CUBLAS_OP_N) -> None:
        require(operation in (C.CUBLAS_OP_N, C.CUBLAS_OP_T, C.CUBLAS_OP_C) and min(batch, rows, columns) >= 0)
        require(self.leading >= max(rows if operation == C.CUBLAS_OP_N else columns, 1))

    def unchecked(self, batch: int, rows: int, columns: int) -> StridedArray:
        strides = self.stride or 0, 1, self.leading
        lowest = self.address + min((batch - 1) * strides[0], 0) * DTYPES[self.type].itemsize
        return StridedArray(self.name, lowest, DTYPES[self.type], (batch, rows, columns), strides, self.stride is None)


def conjugated(array: Array, operation: int) -> Array:
    return array.conj() if operation == C.CUBLAS_OP_C and array.dtype.kind == "c" else array


def scaled_sum(alpha: Array, first: Array, beta: Array, second: Array | None) -> Array:
    """Compute `alpha * first + beta * second`. As in every BLAS, a term whose factor is zero adds no NaNs."""
    total = widened(alpha) * first if alpha.any() else np.zeros_like(first)
    return np.asarray(total + widened(beta) * widened(present(second)) if beta.any() else total)


def present(array: Array | None) -> Array:
    """Fault as a GPU does when a matrix that the program left out turns out to be needed."""
    if array is None:
        raise Failure(Status.ILLEGAL_ADDRESS, "a library reads a null matrix, whose factor is not zero")
    return array
