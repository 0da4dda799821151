"""Streams, their host functions, and their operations on words of memory."""

from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api, stream_of
from warplens.dropin.checking import undefined
from warplens.dropin.cuda import launch_attributes
from warplens.dropin.cuda.contexts import HIGHEST_PRIORITY
from warplens.dropin.cuda.launch_attributes import Target
from warplens.dropin.marshalling import clear, write_optional, write_struct
from warplens.dropin.model.devices import Context
from warplens.dropin.model.host_commands import BatchMemOp, Callback, HostCall, PollingWait, WriteValue
from warplens.dropin.model.queues import Command
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require, unsupported
from warplens.dropin.validation import check_member, check_structure

_MAX_BATCH_OPERATIONS = 255


def _clamped(priority: int) -> int:
    return min(max(priority, HIGHEST_PRIORITY), 0)


@api("cudaStreamCreate cuStreamCreate cudaStreamCreateWithFlags")
@api("cuStreamCreateWithPriority cudaStreamCreateWithPriority")
def create(out: Pointer, flags: int = 0, priority: int = 0, *, system: System, context: Context) -> None:
    require(out)
    out[0] = system.new_stream(context, not flags, _clamped(priority)).handle


@api("cuStreamDestroy cudaStreamDestroy")
def destroy(handle: int) -> None:
    """Destroy a stream. The work that has been submitted to it still runs."""
    Stream.of(handle).destroy()


@api("cuStreamSynchronize cudaStreamSynchronize")
def synchronize(stream: Stream) -> None:
    stream.synchronize()


@api("cuStreamQuery cudaStreamQuery")
def query(stream: Stream) -> int:
    if not stream.is_idle:
        return Status.NOT_READY
    stream.synchronize()
    return 0


@api("cuStreamGetFlags cudaStreamGetFlags")
def get_flags(stream: Stream, out: Pointer) -> None:
    out[0] = 0 if stream.queue.is_blocking else C.CU_STREAM_NON_BLOCKING


@api("cuStreamGetPriority cudaStreamGetPriority")
def get_priority(stream: Stream, out: Pointer) -> None:
    out[0] = stream.priority


@api("cuStreamGetCtx")
def get_context(stream: Stream, out: Pointer, green: Pointer = None) -> None:
    require(out or green)
    write_optional(out, stream.context.handle)
    write_optional(green, 0)


@api("cuStreamGetGreenCtx")
def get_green_context(stream: Stream, out: Pointer) -> None:
    out[0] = 0


@api("cuStreamGetId cudaStreamGetId")
def identify(stream: Stream, out: Pointer) -> None:
    out[0] = stream.serial


@api("cuStreamGetDevice cudaStreamGetDevice")
def get_device(stream: Stream, out: Pointer) -> None:
    out[0] = stream.context.device.ordinal


@api("cuStreamSetAttribute cudaStreamSetAttribute")
def set_attribute(stream: Stream, which: int, value: Record) -> None:
    """Remember an attribute. A stream's attributes only steer caches and scheduling."""
    launch_attributes.check(which, value, Target.STREAM, stream.context.device)
    stream.attributes[which] = bytes(value)
    if which == C.CU_LAUNCH_ATTRIBUTE_PRIORITY:
        stream.priority = _clamped(value.priority)


@api("cuStreamGetAttribute cudaStreamGetAttribute")
def get_attribute(stream: Stream, which: int, value: Record) -> None:
    require(launch_attributes.applies(which, Target.STREAM))
    clear(value)
    write_struct(value, (launch_attributes.DEFAULTS | stream.attributes).get(which, b""))
    if which == C.CU_LAUNCH_ATTRIBUTE_PRIORITY:
        value.priority = stream.priority


@api("cuStreamCopyAttributes cudaStreamCopyAttributes")
def copy_attributes(target: Stream, source: Stream) -> None:
    require(target.context is source.context)
    target.attributes = dict(source.attributes)
    target.priority = source.priority


@api("cuLaunchHostFunc cudaLaunchHostFunc cudaLaunchHostFunc_v2")
def call_host(stream: Stream, function: int, data: int, way_of_waiting: int = 0) -> None:
    require(function)
    stream.submit(HostCall(function, data))


@api("cuStreamAddCallback cudaStreamAddCallback")
def call_back(handle: int, function: int, data: int, flags: int, *, system: System, call: ApiCall) -> None:
    require(function)
    stream = stream_of(system, call, handle)
    stream.refuse_if_captured()
    stream.submit(Callback(stream.context.work, function, handle, data))


def _word(context: Context, address: int, size: int) -> Any:
    require(not address % size)
    return context.device.memory.resolve(address, size, "uses", on_device=True).bytes.view(f"u{size}")


def _storing(context: Context, address: int, size: int, value: int) -> WriteValue:
    word = _word(context, address, size)
    allocation = context.device.memory.allocation_at(address)
    assert allocation
    undefined.define(allocation, word)
    return WriteValue(word, value, allocation.is_for_host)


def _waiting(context: Context, address: int, size: int, value: int, flags: int) -> PollingWait:
    word = _word(context, address, size)
    modulus = 1 << 8 * size
    tests = {
        C.CU_STREAM_WAIT_VALUE_GEQ: lambda: (int(word[0]) - value) % modulus < modulus // 2,
        C.CU_STREAM_WAIT_VALUE_EQ: lambda: int(word[0]) == value,
        C.CU_STREAM_WAIT_VALUE_AND: lambda: int(word[0]) & value != 0,
        C.CU_STREAM_WAIT_VALUE_NOR: lambda: int(word[0]) | value != modulus - 1,
    }
    require(not flags & C.CU_STREAM_WAIT_VALUE_FLUSH, Status.NOT_SUPPORTED)  # The device says that it can't flush.
    return PollingWait(context.work, tests[flags])


def _size_in(call: ApiCall) -> int:
    return 8 if call.name.endswith("64") else 4


@api("cuStreamWaitValue32 cuStreamWaitValue64")
def wait_for_value(stream: Stream, address: int, value: int, flags: int, *, call: ApiCall) -> None:
    waiting = _waiting(stream.context, address, _size_in(call), value, flags)
    stream.submit(BatchMemOp(stream.context.work, [waiting]))


@api("cuStreamWriteValue32 cuStreamWriteValue64")
def write_value(stream: Stream, address: int, value: int, flags: int, *, call: ApiCall) -> None:
    store = _storing(stream.context, address, _size_in(call), value)
    stream.submit(BatchMemOp(stream.context.work, [store]))


def _word_operation(context: Context, entry: Any) -> Command:
    is_wide = entry.operation in (C.CU_STREAM_MEM_OP_WAIT_VALUE_64, C.CU_STREAM_MEM_OP_WRITE_VALUE_64)
    operand = entry.waitValue  # The member for a write has the same layout.
    size, value = (8, operand.value64) if is_wide else (4, operand.value)
    if entry.operation in (C.CU_STREAM_MEM_OP_WAIT_VALUE_32, C.CU_STREAM_MEM_OP_WAIT_VALUE_64):
        return _waiting(context, operand.address, size, value, check_structure(operand).flags)
    if entry.operation in (C.CU_STREAM_MEM_OP_WRITE_VALUE_32, C.CU_STREAM_MEM_OP_WRITE_VALUE_64):
        check_structure(entry.writeValue)
        return _storing(context, operand.address, size, value)
    if entry.operation == C.CU_STREAM_MEM_OP_BARRIER:
        check_structure(entry.memoryBarrier)
        return Command()
    require(entry.operation != C.CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES, Status.NOT_SUPPORTED)
    check_member("CUstreamBatchMemOpType", entry.operation)
    raise unsupported(f"the operation {entry.operation} on a stream's memory")


@api("cuStreamBatchMemOp")
def operate_on_words(stream: Stream, count: int, entries: Pointer, flags: int) -> None:
    require(count <= _MAX_BATCH_OPERATIONS)
    commands = [_word_operation(stream.context, entries[i]) for i in range(count)]
    stream.submit(BatchMemOp(stream.context.work, commands))
