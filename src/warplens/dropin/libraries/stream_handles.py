"""What the handles of the libraries share: a stream, and a pointer mode for scalars."""

from collections.abc import Callable

from warplens.dropin.calls import ApiCall, Pointer, api, stream_of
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

    @classmethod
    def define_functions(cls, prefix: str, names: str) -> None:
        """Define a library's functions for this handle, among `Create`, `Destroy`, `SetStream` and `GetStream`."""

        def create(out: Pointer, *, system: System, context: Context) -> None:
            out[0] = cls(system, context).handle

        def destroy(handle: int) -> None:
            cls.of(handle).release()

        def set_stream(handle: int, stream: int, *, system: System, call: ApiCall) -> None:
            own = cls.of(handle)
            own.stream, own.stream_handle = stream_of(system, call, stream), stream

        def get_stream(handle: int, out: Pointer) -> None:
            out[0] = cls.of(handle).stream_handle

        functions: dict[str, Callable[..., None]] = {
            "Create": create,
            "Destroy": destroy,
            "SetStream": set_stream,
            "GetStream": get_stream,
        }
        for name in names.split():
            api(prefix + name)(functions[name])

    @property
    def has_host_scalars(self) -> bool:
        return True

    def result(self, address: int, dtype: DType) -> StridedArray:
        """The place for a function's scalar result, which the pointer mode puts on the host or on the device."""
        require(address or not self.has_host_scalars)
        return StridedArray("the result", address, dtype, is_written=True, on_host=self.has_host_scalars)

    def scalar(self, name: str, address: int, dtype: DType) -> Scalar:
        return scalar(name, address, dtype, self.has_host_scalars)
