"""Events."""

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, api
from warplens.dropin.model.devices import Context
from warplens.dropin.model.events import Event, RecordEvent, WaitForEvent
from warplens.dropin.model.streams import Stream, refuse_captured_event
from warplens.dropin.model.system import System
from warplens.dropin.session import say
from warplens.dropin.status import Failure, Status, require

_HOST_TIME = (
    "the program's timers give the time that this host takes, which says nothing about a GPU; "
    "for predicted time, use `exec --time`, `%%cuda --time`, `install(time=True)` or `pytest --warplens-time`"
)


@api("cudaEventCreate cuEventCreate cudaEventCreateWithFlags")
def create(out: Pointer, flags: int = 0, *, context: Context) -> None:
    require(out)
    is_shared = flags & C.CU_EVENT_INTERPROCESS
    require(flags & C.CU_EVENT_DISABLE_TIMING or not is_shared)
    event = Event(flags, context)
    if is_shared:
        event.share()
    out[0] = event.handle


@api("cuEventDestroy cudaEventDestroy")
def destroy(event: Event) -> None:
    event.release()


@api("cuEventRecord cudaEventRecord cuEventRecordWithFlags cudaEventRecordWithFlags")
def record(event: Event, stream: Stream, flags: int = 0) -> None:
    require(event.context is stream.context, Status.INVALID_HANDLE)
    if flags & C.CU_EVENT_RECORD_EXTERNAL:
        require(stream.capture, Status.ILLEGAL_STATE)
        stream.submit(RecordEvent(event))
    else:
        stream.record(event)


@api("cuStreamWaitEvent cudaStreamWaitEvent")
def wait_in_stream(stream: Stream, event: Event, flags: int) -> None:
    if flags & C.CU_EVENT_WAIT_EXTERNAL:
        require(stream.capture, Status.ILLEGAL_STATE)
        stream.submit(WaitForEvent(event))
    else:
        stream.wait_for(event)


@api("cuEventQuery cudaEventQuery")
def query(event: Event, *, system: System) -> int:
    refuse_captured_event(event, system.captures)
    system.refuse_unsafe_call()
    if not event.has_happened:
        return Status.NOT_READY
    synchronize(event, system=system)
    return 0


@api("cuEventSynchronize cudaEventSynchronize")
def synchronize(event: Event, *, system: System) -> None:
    refuse_captured_event(event, system.captures)
    system.refuse_unsafe_call()
    if recording := event.latest:
        recording.work.wait([recording], [recording.clock], [recording.operation] if recording.operation else ())
    if event.counters is not None and not event.has_happened:
        # Another process has recorded the event and can't wake this process, so a stream polls for it.
        stream = system.new_stream(system.devices[event.device].primary, is_blocking=False)
        stream.release()
        stream.submit(WaitForEvent(event))
        stream.synchronize()


@api("cuEventElapsedTime cudaEventElapsedTime")
def elapsed(milliseconds: Pointer, first: Event, last: Event, *, system: System) -> int:
    """Return the time between two events: the predicted time under `--time`, and otherwise the host's."""
    require(milliseconds)
    require(not any(map(system.captures.capture_of, (first, last))), Status.CAPTURED_EVENT)
    require(first.context is last.context, Status.INVALID_HANDLE)
    start, end = first.latest, last.latest
    if not start or not end or (first.flags | last.flags) & C.CU_EVENT_DISABLE_TIMING:
        raise Failure(Status.INVALID_HANDLE)
    if start.time is None or end.time is None:
        end.work.raise_fault()
        return Status.NOT_READY
    end.work.inform_host(start.clock, end.clock)
    if (clock := system.timeline.simulated_clock) and start.operation and end.operation:
        if start.operation.end is None or end.operation.end is None:
            system.timeline.wait_for_times()
        milliseconds[0] = (clock.time_of(end.operation) - clock.time_of(start.operation)) / 1000
    else:
        say(_HOST_TIME, once=True)
        milliseconds[0] = 1000 * (end.time - start.time)
    return 0
