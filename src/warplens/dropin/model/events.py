"""Events, and the commands that record them and wait for them."""

import os
import time
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import ChainCursor, Dependency
from warplens.dropin.checking.dependent_launches import KernelRun
from warplens.dropin.checking.order import VectorClock
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.model import pages
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.host_commands import PollingWait
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.model.queues import Command, ContextWork, StreamWait
from warplens.native.intrinsics import fence

if TYPE_CHECKING:
    from warplens.dropin.clock.operations import Operation
    from warplens.dropin.clock.order import TimeCursor

_RECORDED = 0
_HAPPENED = 1
_COUNTERS_BYTES = 16


class EventRecording(Command):
    """One recording of an event. If a fault keeps it from running, it counts as reached."""

    def __init__(self, work: ContextWork, event: "Event", dependency: Dependency) -> None:
        self.work = work
        self.dependency = dependency
        self.kernel: KernelRun | None = None
        self.time: float | None = None
        self.operation: Operation | None = None
        """Under `--time`, the operation whose end is the event's time."""
        self.clock: VectorClock = {}
        self._has_timing = not event.flags & C.CU_EVENT_DISABLE_TIMING
        self._recoveries = work.recoveries
        self._counters = counters = event.counters
        if counters is not None:
            counters[_RECORDED] += 1
            self._count = counters[_RECORDED]

    @property
    def is_reached(self) -> bool:
        return self.time is not None or self.work.has_failed_since(self._recoveries)

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        self.clock = cursor.clock
        if self.dependency is not Dependency.AFTER_END:
            # The recording is part of the launch before it, and so does not come between that and the next one.
            self.kernel = cursor.kernel = cursor.previous_kernel
        if self.kernel and self.dependency is Dependency.AFTER_START:
            self.clock = self.kernel.started_after
        return self

    def timed(self, cursor: "TimeCursor") -> Command:
        self.operation = cursor.delay(cursor.clock.parameters.gaps["event"] if self._has_timing else 0)
        return self

    def start(self) -> None:
        with self.work.timeline.lock:
            self.time = time.perf_counter()
            if self._counters is not None:
                fence()
                self._counters[_HAPPENED] = max(self._counters[_HAPPENED], self._count)
            self.work.timeline.changed.notify_all()


class Event(HandleObject):
    """An event.

    If processes share it, `counters` says how often it has been recorded and how often it has completed.
    """

    def __init__(self, flags: int, context: Context) -> None:
        super().__init__()
        self.flags = flags
        self.context = context
        self.device = context.device.ordinal
        self.latest: EventRecording | None = None
        self.captured: object = None
        """The capture and the nodes after which the event was last recorded, if that was in a capture."""
        self.counters: NDArray[Any] | None = None
        self.ipc_handle: IpcHandle | None = None

    def share(self, ipc_handle: IpcHandle | None = None) -> None:
        """Attach the event to the shared counters of an IPC handle, or without one, to new counters."""
        if ipc_handle is None:
            file = pages.new_file(_COUNTERS_BYTES)
            weakref.finalize(self, os.close, file)
            ipc_handle = IpcHandle.for_file(file, _COUNTERS_BYTES, self.device)
        memory = pages.allocate(_COUNTERS_BYTES)
        ipc_handle.map_into(memory)
        self.counters = memory.view(np.int64)
        self.ipc_handle = ipc_handle

    @property
    def has_happened(self) -> bool:
        if self.counters is not None:
            if self.counters[_HAPPENED] < self.counters[_RECORDED]:
                return False
            fence()
        return self.latest is None or self.latest.is_reached


class RecordEvent(Command):
    """Records an event. For one that a launch's attribute names, `dependency` says how it relates to that kernel."""

    node_type = C.CU_GRAPH_NODE_TYPE_EVENT_RECORD

    def __init__(self, event: Event, dependency: Dependency = Dependency.AFTER_END) -> None:
        self._dependency = dependency
        self.event = event

    def submitted(self, work: ContextWork) -> EventRecording:
        self.event.captured = None
        self.event.latest = EventRecording(work, self.event, self._dependency)
        return self.event.latest


class _WaitForRecording(StreamWait):
    def __init__(self, work: ContextWork, recording: EventRecording) -> None:
        super().__init__(work.timeline, [recording])
        self._recording = recording

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        cursor.depend_on(self._recording.clock, self._recording.kernel, self._recording.dependency)
        return self

    def timed(self, cursor: "TimeCursor") -> Command:
        if self._recording.operation:
            cursor.wait_for(self._recording.operation)
        return self


class WaitForEvent(Command):
    """Makes a stream wait for the recording that is the event's latest when this command is submitted."""

    node_type = C.CU_GRAPH_NODE_TYPE_WAIT_EVENT

    def __init__(self, event: Event) -> None:
        self.event = event

    def submitted(self, work: ContextWork) -> Command:
        counters = self.event.counters
        if counters is None:
            return _WaitForRecording(work, self.event.latest) if self.event.latest else StreamWait(work.timeline, [])
        recorded = counters[_RECORDED]
        return PollingWait(work, lambda: bool(counters[_HAPPENED] >= recorded))
