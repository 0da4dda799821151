"""Streams and events. Work is done when it is given, so a stream is always idle and an event has always happened."""

import ctypes
import time
from dataclasses import dataclass

from warplens.dropin import contexts, device
from warplens.dropin.calls import SHARED, THREAD, Failure, Floats, Int, Ints, Status, Uint, Word, Words, api, give

_DEFAULT_STREAMS = (0, 1, 2)
_HIGHEST_PRIORITY, _UNTIMED = -5, 2


@dataclass
class Stream:
    flags: int = 0
    priority: int = 0
    context: int = 0


@dataclass
class Event:
    flags: int
    time: float | None = None


def stream_of(handle: int) -> Stream:
    return Stream() if handle in _DEFAULT_STREAMS else device.held(handle, Stream)


@api("cuStreamCreateWithPriority cudaStreamCreateWithPriority")
def create_with_priority(handle: Words, flags: Uint, priority: Int) -> None:
    handle[0] = device.register(Stream(flags, min(max(priority, _HIGHEST_PRIORITY), 0), contexts.for_runtime()))


@api("cuStreamCreate cudaStreamCreateWithFlags")
def create_with_flags(handle: Words, flags: Uint) -> None:
    create_with_priority(handle, flags, 0)


@api("cudaStreamCreate")
def create(handle: Words) -> None:
    create_with_priority(handle, 0, 0)


@api("cuStreamDestroy cudaStreamDestroy", always=True)
def destroy(handle: Word) -> None:
    device.release(handle, Stream)


@api("cuStreamSynchronize cudaStreamSynchronize cuStreamQuery cudaStreamQuery")
@api("cuStreamAttachMemAsync cudaStreamAttachMemAsync cuStreamSetAttribute cudaStreamSetAttribute")
def use(handle: Word) -> None:
    stream_of(handle)


@api("cuStreamWaitEvent cudaStreamWaitEvent")
def wait_for_event(handle: Word, event: Word) -> None:
    stream_of(handle)
    device.held(event, Event)


@api("cuStreamGetFlags cudaStreamGetFlags")
def flags(handle: Word, result: Ints) -> None:
    result[0] = stream_of(handle).flags


@api("cuStreamGetPriority cudaStreamGetPriority")
def priority(handle: Word, result: Ints) -> None:
    result[0] = stream_of(handle).priority


@api("cuStreamGetCtx", always=True)
def context(handle: Word, result: Words) -> None:
    result[0] = stream_of(handle).context or contexts.current()


@api("cuStreamGetId cudaStreamGetId")
def identify(handle: Word, result: Words) -> None:
    stream_of(handle)
    result[0] = handle


@api("cuStreamGetDevice cudaStreamGetDevice cuStreamIsCapturing cudaStreamIsCapturing")
@api("cuStreamGetCaptureInfo cudaStreamGetCaptureInfo")
def first_device_and_no_capture(handle: Word, result: Ints) -> None:
    stream_of(handle)
    result[0] = 0


@api("cuThreadExchangeStreamCaptureMode cudaThreadExchangeStreamCaptureMode")
def exchange_capture_mode(mode: Ints) -> None:
    mode[0], THREAD.capture_mode = THREAD.capture_mode, mode[0]


@api("cuStreamGetGreenCtx")
def green_context(handle: Word, result: Words) -> None:
    result[0] = 0


@api("cuCtxGetStreamPriorityRange cudaDeviceGetStreamPriorityRange")
def priorities(lowest: Ints, highest: Ints) -> None:
    give((lowest, 0), (highest, _HIGHEST_PRIORITY))


@api("cuLaunchHostFunc cudaLaunchHostFunc")
def call_host(handle: Word, function: Word, data: Word) -> None:
    stream_of(handle)
    ctypes.CFUNCTYPE(None, ctypes.c_uint64)(function)(data)


@api("cuStreamAddCallback cudaStreamAddCallback", always=True)
def call_back(handle: Word, function: Word, data: Word) -> None:
    stream_of(handle)
    ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int, ctypes.c_uint64)(function)(handle, SHARED.fault, data)


@api("cuEventCreate cudaEventCreateWithFlags")
def create_event_with_flags(handle: Words, flags: Uint) -> None:
    handle[0] = device.register(Event(flags))


@api("cudaEventCreate")
def create_event(handle: Words) -> None:
    create_event_with_flags(handle, 0)


@api("cuEventDestroy cudaEventDestroy", always=True)
def destroy_event(handle: Word) -> None:
    device.release(handle, Event)


@api("cuEventRecord cudaEventRecord cuEventRecordWithFlags cudaEventRecordWithFlags")
def record(handle: Word, stream: Word) -> None:
    stream_of(stream)
    device.held(handle, Event).time = time.perf_counter()


@api("cuEventQuery cudaEventQuery cuEventSynchronize cudaEventSynchronize")
def query(handle: Word) -> None:
    device.held(handle, Event)


@api("cuEventElapsedTime cudaEventElapsedTime")
def elapsed(milliseconds: Floats, first: Word, last: Word) -> None:
    """The host's time."""
    start, end = device.held(first, Event), device.held(last, Event)
    if start.time is None or end.time is None or (start.flags | end.flags) & _UNTIMED:
        raise Failure(Status.INVALID_HANDLE)
    milliseconds[0] = 1000 * (end.time - start.time)
