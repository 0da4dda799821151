"""CUPTI's activity interface, through which a profiler learns the times that `--time` predicts."""

import ctypes
import functools
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.clock.simulated import SimulatedClock
from warplens.dropin.libraries.activity_records import STRUCTURES, ActivityTracer, Timestamps
from warplens.dropin.libraries.statuses import require_or
from warplens.dropin.libraries.versions import release_of
from warplens.dropin.marshalling import static_string, write_optional
from warplens.dropin.model.system import System
from warplens.dropin.session import say
from warplens.dropin.status import LibraryFailure, require, unsupported

_NO_TIME = (
    "a profiler gets no CUDA activity, and its other times are this host's; "
    "`exec --time` and `pytest --warplens-time` give it the predicted activity"
)
_Size = ctypes.c_size_t
_Request = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(_Size), ctypes.POINTER(_Size))
_Complete = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64, _Size, _Size)
_SUBSCRIBER = 1


class _Buffer:
    """Memory that the profiler has lent for records. It may lend none."""

    def __init__(self, request: Any) -> None:
        address, size, most = ctypes.c_uint64(), _Size(), _Size()
        request(ctypes.byref(address), ctypes.byref(size), ctypes.byref(most))
        self.address = address.value
        self.size = size.value if address else 0
        self.used = 0
        self._records_left = most.value or self.size

    def add(self, record: Any) -> bool:
        """Append a record, and return whether there was room for it."""
        size = ctypes.sizeof(record)
        if self.used + size > self.size or not self._records_left:
            return False
        ctypes.memmove(self.address + self.used, ctypes.byref(record), size)
        self.used += size
        self._records_left -= 1
        return True


class _Profiler:
    """What a program has told CUPTI."""

    def __init__(self, clock: SimulatedClock) -> None:
        self.clock = clock
        self.tracer = ActivityTracer(self._hold_buffer)
        self.request: Any = None
        self.complete: Any = None
        self.has_subscriber = False
        self.dropped = 0
        self._buffer: _Buffer | None = None

    def _hold_buffer(self) -> None:
        """Profilers flush only if they have lent a buffer, so one is asked for with the first activity."""
        if not self._buffer and self.request:
            self._buffer = _Buffer(self.request)

    def _return_buffer(self) -> None:
        buffer, self._buffer = self._buffer, None
        if buffer and buffer.address:
            self.complete(None, 0, buffer.address, buffer.size, buffer.used)

    def _add(self, record: Any) -> bool:
        self._hold_buffer()
        return bool(self._buffer and self._buffer.add(record))

    def flush(self) -> None:
        for record in self.tracer.take_records():
            if not self._add(record):
                self._return_buffer()
                self.dropped += not self._add(record)
        self._return_buffer()

    def enable(self, kinds: set[int]) -> None:
        self.tracer.enabled = kinds
        self.clock.tracer = self.tracer if kinds else None


@functools.cache
def _profiler(system: System) -> _Profiler:
    if not system.timeline.simulated_clock:
        say(_NO_TIME, once=True)
        raise LibraryFailure(C.CUPTI_ERROR_NOT_INITIALIZED)
    return _Profiler(system.timeline.simulated_clock)


@api("cuptiGetVersion", before_init=True)
def version(out: Pointer) -> None:
    out[0] = abi.constant("CUPTI_API_VERSION", release_of("CUPTI"))


@api("cuptiGetResultString cuptiGetErrorMessage", before_init=True)
def status_name(status: int, out: int) -> None:
    name = abi.names("CUPTI_SUCCESS", "CUPTI_ERROR_").get(status)
    require(out and name)
    ctypes.c_uint64.from_address(out).value = static_string(str(name))


@api("cuptiSubscribe", before_init=True)
def subscribe(out: Pointer, callback: int, data: int, *, system: System) -> None:
    profiler = _profiler(system)
    require_or(C.CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, not profiler.has_subscriber)
    out[0] = _SUBSCRIBER
    profiler.has_subscriber = True


@api("cuptiUnsubscribe", before_init=True)
def unsubscribe(subscriber: int, *, system: System) -> None:
    require(subscriber == _SUBSCRIBER and _profiler(system).has_subscriber)
    _profiler(system).has_subscriber = False


@api("cuptiEnableCallback", before_init=True)
def enable_callback(is_on: int, subscriber: int, domain: int, number: int, *, system: System) -> None:
    """No callback is ever made. PyTorch's profiler gives up if it can't ask for one about resources, but needs none."""
    require(subscriber == _SUBSCRIBER and _profiler(system).has_subscriber)
    if is_on and not (domain == C.CUPTI_CB_DOMAIN_RESOURCE and system.has_pytorch):
        raise unsupported("a callback from CUPTI")


@api("cuptiActivityRegisterCallbacks", before_init=True)
def register_buffer_functions(request: int, complete: int, *, system: System) -> None:
    require(request and complete)
    profiler = _profiler(system)
    profiler.request, profiler.complete = _Request(request), _Complete(complete)


@api("cuptiActivityRegisterTimestampCallback", before_init=True)
def register_timestamps(function: int, *, system: System) -> None:
    require(function)
    _profiler(system).tracer.timestamps = Timestamps(ctypes.CFUNCTYPE(ctypes.c_uint64)(function))


@api("cuptiGetTimestamp", before_init=True)
def timestamp(out: Pointer, *, system: System) -> None:
    out[0] = _profiler(system).tracer.timestamps.now()


@api("cuptiActivityEnable", before_init=True)
def enable(kind: int, *, system: System) -> None:
    """Tracing costs no predicted time, so there never is a record of its overhead."""
    profiler = _profiler(system)
    name = abi.names("CUPTI_ACTIVITY_KIND_").get(kind)
    require_or(C.CUPTI_ERROR_INVALID_KIND, name)
    if kind not in (*STRUCTURES, C.CUPTI_ACTIVITY_KIND_OVERHEAD):
        raise unsupported(str(name))
    profiler.enable(profiler.tracer.enabled | {kind})


@api("cuptiActivityDisable", before_init=True)
def disable(kind: int, *, system: System) -> None:
    profiler = _profiler(system)
    profiler.enable(profiler.tracer.enabled - {kind})


@api("cuptiActivityEnableRuntimeApi cuptiActivityEnableDriverApi", before_init=True)
def enable_function(number: int, is_on: int, *, system: System, call: ApiCall) -> None:
    kind = C.CUPTI_ACTIVITY_KIND_RUNTIME if "Runtime" in call.name else C.CUPTI_ACTIVITY_KIND_DRIVER
    hidden = _profiler(system).tracer.hidden
    (hidden.discard if is_on else hidden.add)((kind, number))


@api("cuptiActivitySetAttribute", before_init=True)
def set_attribute(attribute: int, size: Pointer, value: int, *, system: System) -> None:
    """The attributes size CUPTI's buffers on the device, and there are none of those here."""
    _profiler(system)
    require(size and value and attribute in abi.names("CUPTI_ACTIVITY_ATTR_"))


@api("cuptiActivityPushExternalCorrelationId", before_init=True)
def push_external_id(kind: int, external_id: int, *, system: System) -> None:
    _profiler(system).tracer.push_external_id(kind, external_id)


@api("cuptiActivityPopExternalCorrelationId", before_init=True)
def pop_external_id(kind: int, out: Pointer, *, system: System) -> None:
    stack = _profiler(system).tracer.thread.external_ids[kind]
    require_or(C.CUPTI_ERROR_QUEUE_EMPTY, stack)
    write_optional(out, stack.pop())


@api("cuptiActivityFlushAll", before_init=True)
def flush(flags: int, *, system: System) -> None:
    profiler = _profiler(system)
    require_or(C.CUPTI_ERROR_INVALID_OPERATION, profiler.request)
    system.timeline.wait_for_times()
    profiler.clock.place_finished()
    profiler.flush()


@api("cuptiActivityGetNextRecord", before_init=True)
def next_record(buffer: int, valid_bytes: int, place: int) -> int:
    require(buffer and place)
    record = ctypes.c_uint64.from_address(place)
    address = buffer
    if record.value:
        kind = ctypes.c_int32.from_address(record.value).value
        require_or(C.CUPTI_ERROR_INVALID_KIND, kind in STRUCTURES)
        address = record.value + ctypes.sizeof(abi.ctype(STRUCTURES[kind]))
    if address >= buffer + valid_bytes:
        return C.CUPTI_ERROR_MAX_LIMIT_REACHED
    record.value = address
    return 0


@api("cuptiActivityGetNumDroppedRecords", before_init=True)
def dropped_records(context: int, stream_number: int, out: Pointer, *, system: System) -> None:
    profiler = _profiler(system)
    out[0], profiler.dropped = profiler.dropped, 0


@api("cuptiFinalize", before_init=True)
def finalize(*, system: System) -> None:
    _profiler(system).enable(set())
    _profiler.cache_clear()
