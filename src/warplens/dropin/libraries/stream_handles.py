"""What the handles of the libraries share: a stream, and a pointer mode for scalars."""

from warplens.dropin.calls import ApiCall, stream_of
from warplens.dropin.libraries.datatypes import DType
from warplens.dropin.libraries.operands import Scalar, scalar
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.system import System
from warplens.dropin.status import require


class StreamHandle(HandleObject):
    """A library's handle. It starts with the default stream, and with scalars on the host."""

    def __init__(self, system: System, context: Context) -> None:
        super().__init__()
        self.stream = system.default_stream(context, per_thread=False)
        self.stream_handle = 0

    def set_stream(self, system: System, call: ApiCall, handle: int) -> None:
        self.stream = stream_of(system, call, handle)
        self.stream_handle = handle

    @property
    def has_host_scalars(self) -> bool:
        return True

    def result(self, address: int, dtype: DType) -> StridedArray:
        """The place for a function's scalar result, which the pointer mode puts on the host or on the device."""
        require(address or not self.has_host_scalars)
        return StridedArray("the result", address, dtype, is_written=True, on_host=self.has_host_scalars)

    def scalar(self, name: str, address: int, dtype: DType) -> Scalar:
        return scalar(name, address, dtype, self.has_host_scalars)
