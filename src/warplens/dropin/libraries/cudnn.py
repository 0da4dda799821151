"""cuDNN's handles, without which XLA compiles nothing. Every function that would use cuDNN's kernels is refused."""

from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.stream_handles import StreamHandle
from warplens.dropin.model.devices import Context
from warplens.dropin.model.system import System


class DnnHandle(StreamHandle):
    pass


@api("cudnnCreate")
def create(out: Pointer, *, system: System, context: Context) -> None:
    out[0] = DnnHandle(system, context).handle


@api("cudnnDestroy")
def destroy(dnn: DnnHandle) -> None:
    dnn.release()


@api("cudnnSetStream")
def set_stream(dnn: DnnHandle, handle: int, *, system: System, call: ApiCall) -> None:
    dnn.set_stream(system, call, handle)


@api("cudnnGetStream")
def get_stream(dnn: DnnHandle, out: Pointer) -> None:
    out[0] = dnn.stream_handle
