"""The functions that the driver and the device runtime supply to kernels."""

from typing import NamedTuple


class Signature(NamedTuple):
    """How many words of arguments and of results a function has, in the registers from R4 on.

    `answer` is the number of bytes that the function writes through its first argument.
    """

    arguments: int
    results: int = 1
    answer: int = 0


_ON_STREAMS = {"LaunchDeviceV2": Signature(4), "EventRecord": Signature(4), "StreamWaitEvent": Signature(5)}
_CALLS = {
    **_ON_STREAMS,
    **{f"{name}_ptsz": signature for name, signature in _ON_STREAMS.items()},
    "GetParameterBufferV2": Signature(9, 2),
    "GetLastError": Signature(0),
    "PeekAtLastError": Signature(0),
    "GetDevice": Signature(2, answer=4),
    "GetDeviceCount": Signature(2, answer=4),
    "Malloc": Signature(4, answer=8),
    "Free": Signature(2),
    "StreamCreateWithFlags": Signature(3, answer=8),
    "StreamDestroy": Signature(2),
    "EventCreateWithFlags": Signature(3, answer=8),
    "EventDestroy": Signature(2),
}
DEVICE_RUNTIME = {
    **{f"__cudaCDP2{name}": signature for name, signature in _CALLS.items()},
    "cudaCGGetIntrinsicHandle": Signature(1, 2),
}
"""warplens supplies these even if a cubin has NVIDIA's versions, which call the driver by undocumented routes."""

SIGNATURES = {
    "vprintf": Signature(4),
    "__assertfail": Signature(10, 0),
    "malloc": Signature(2, 2),
    "free": Signature(2, 0),
    **DEVICE_RUNTIME,
    "cudaGraphSetConditional": Signature(3, 0),
}
