"""Streams and their captures. A stream passes its commands to its queue, or to a graph while it is captured."""

import contextlib
import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

from warplens.analysis.solver import reachable
from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import Dependency
from warplens.dropin.checking.escapes import EscapedCommand
from warplens.dropin.checking.order import VectorClock
from warplens.dropin.model.devices import Context
from warplens.dropin.model.events import Event, RecordEvent, WaitForEvent
from warplens.dropin.model.graph_rules import EDGE_DATA, NO_EDGE_DATA
from warplens.dropin.model.graphs import Dependencies, Graph, GraphNode
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.queues import Command, Queue
from warplens.dropin.status import Failure, Status, require

_capture_numbers = itertools.count(1)


class Capture:
    """One stream capture.

    `tails` has, for each stream that has joined, the nodes that its next command will depend on.
    """

    def __init__(self, origin: "Stream", mode: int, graph: Graph | None, tails: Dependencies) -> None:
        self.number = next(_capture_numbers)
        self.origin = origin
        self.mode = mode
        self.owns_graph = graph is None
        self.graph = graph or Graph()
        self.graph.is_being_captured = True
        self.earlier = set(self.graph.nodes.values())
        self.thread = threading.get_ident()
        self.tails = {origin: tails}
        self.latest: dict[Stream, GraphNode] = {}
        """The node of each stream's own last command."""
        self.dropped: set[GraphNode] = set()
        """Tails that the program has itself replaced, and so need not be joined."""
        self.programmatic: set[GraphNode] = set()
        """The kernel nodes for which a programmatic event has been recorded."""
        self.is_valid = True

    def invalidate(self, status: Status) -> Failure:
        """Invalidate the capture, and return the failure for the call that caused this."""
        self.is_valid = False
        return Failure(status)

    def require_valid(self) -> None:
        require(self.is_valid, Status.CAPTURE_INVALIDATED)

    def add(self, stream: "Stream", command: Command) -> None:
        self.require_valid()
        edges = self.tails[stream]
        if command.node_type != C.CU_GRAPH_NODE_TYPE_KERNEL:  # Only a kernel can wait programmatically.
            edges = {each: NO_EDGE_DATA if each in self.programmatic else data for each, data in edges.items()}
        node = self.graph.add(command, edges)
        if command.node_type == C.CU_GRAPH_NODE_TYPE_KERNEL:
            priority = stream.priority.to_bytes(4, "little", signed=True)
            node.attributes = stream.attributes | {C.CU_LAUNCH_ATTRIBUTE_PRIORITY: priority}
        self.tails[stream] = {node: NO_EDGE_DATA}
        self.latest[stream] = node

    def is_joined(self) -> bool:
        """Whether the origin's end comes after everything that the other streams have captured."""
        before = reachable([*self.tails[self.origin], *self.dropped], lambda node: node.dependencies)
        return all(node in before or node in self.earlier for tails in self.tails.values() for node in tails)


class _Captured(NamedTuple):
    """An event that was recorded in a capture."""

    capture: Capture
    tails: Dependencies


class Captures:
    """The captures that are in progress."""

    def __init__(self) -> None:
        self.active: list[Capture] = []

    def refuse_unsafe_call(self, thread_mode: int) -> None:
        """Fail if a capture's mode forbids calls that take effect at once, such as allocations."""
        if thread_mode == C.CU_STREAM_CAPTURE_MODE_RELAXED:
            return
        for capture in self.active:
            is_own = capture.thread == threading.get_ident() and capture.mode != C.CU_STREAM_CAPTURE_MODE_RELAXED
            if is_own or capture.mode == thread_mode == C.CU_STREAM_CAPTURE_MODE_GLOBAL:
                raise capture.invalidate(Status.CAPTURE_UNSUPPORTED)

    def capture_of(self, event: Event) -> Capture | None:
        """Return the capture in which the event was last recorded, if there is one. It must not have ended."""
        if not isinstance(event.captured, _Captured):
            return None
        require(event.captured.capture in self.active)
        return event.captured.capture

    def refuse_waiting_for(self, context: Context) -> None:
        """Fail if a context that the host wants to wait for has a capture."""
        for capture in self.active:
            if capture.origin.context is context:
                raise capture.invalidate(Status.CAPTURE_UNSUPPORTED)

    def blocking_in(self, context: Context) -> Capture | None:
        """Return a capture that the context's legacy stream would have to wait for, if there is one."""
        for capture in self.active:
            if any(stream.context is context and stream.queue.is_blocking for stream in capture.tails):
                return capture
        return None


class Stream(HandleObject):
    def __init__(self, context: Context, captures: Captures, queue: Queue, priority: int = 0) -> None:
        super().__init__()
        self.context = context
        self.queue = queue
        self.priority = priority
        self.is_legacy = queue is context.work.legacy
        self.capture: Capture | None = None
        self.attributes: dict[int, bytes] = {}
        self.keep_alive: object = None
        """The buffers that a query has returned pointers to."""
        self.deferred_frees: list[Command] = []
        """The frees that take effect only when the stream is next given work, which may then use their memory."""
        self._captures = captures

    def submit(self, command: Command) -> None:
        if self.capture:
            self.capture.add(self, command)
            return
        if self.deferred_frees and command.name:
            self._submit_frees()
        if self._captures.active:
            self.refuse_if_captured()
            if escaped := self._note_escape(command):
                self.queue.submit(command, escaped.record)
                return
        self.queue.submit(command)

    def _submit_frees(self) -> None:
        frees, self.deferred_frees = self.deferred_frees, []
        for free in frees:
            self.queue.submit(free)

    def _note_escape(self, command: Command) -> EscapedCommand | None:
        """Under `--check`, tell a graph that this thread is capturing of work that the thread submits outside it."""
        detector = self.context.work.timeline.detector
        own = [capture.graph for capture in self._captures.active if capture.thread == threading.get_ident()]
        if not (detector and own and command.name):
            return None
        escaped = EscapedCommand(command.name, len(own[-1].nodes), self.is_legacy)
        own[-1].escaped += (escaped,)
        detector.escaped.add(escaped)
        for allocation in command.pointed_to():
            if allocation.is_held_by_graph and not allocation.is_live:
                escaped.report(f"it is given {allocation.name}, which exists only while the graph runs")
        return escaped

    def refuse_if_captured(self) -> None:
        """Fail and invalidate the capture, for an operation that can't be part of a graph."""
        if self.capture:
            raise self.capture.invalidate(Status.CAPTURE_UNSUPPORTED)
        if self.is_legacy and (capture := self._captures.blocking_in(self.context)):
            raise capture.invalidate(Status.CAPTURE_IMPLICIT)

    @property
    def is_idle(self) -> bool:
        return all(end.is_reached for end in (self.queue.end, *self.queue.implied()))

    def synchronize(self, learned: Sequence[VectorClock] | None = None) -> None:
        """Wait for the stream's work, and in the legacy stream, for that of all blocking streams.

        If a GPU would wait for less than that, `learned` has the clocks of what it would wait for.
        """
        self.refuse_if_captured()
        queue = self.queue
        points = [queue.end, *queue.implied()] if self.is_legacy else [queue.end]
        if learned is None:
            learned = [queue.clock, queue.implied_clock()] if self.is_legacy else [queue.clock]
        self.context.work.wait(points, learned, self.context.work.last_operations(queue))

    def record(self, event: Event, dependency: Dependency = Dependency.AFTER_END) -> None:
        """Record an event. Another `dependency` ties it to the kernel that has just been submitted."""
        if not self.capture:
            self.submit(RecordEvent(event, dependency))
            return
        self.capture.require_valid()
        require(not event.flags & C.CU_EVENT_INTERPROCESS, Status.CAPTURE_UNSUPPORTED)
        tails = self.capture.tails[self]
        if dependency is not Dependency.AFTER_END:
            tails = dict.fromkeys(tails, EDGE_DATA[dependency])
        if dependency in (Dependency.PROGRAMMATIC, Dependency.PROGRAMMATIC_AFTER_START):
            self.capture.programmatic.update(tails)
        event.captured = _Captured(self.capture, tails)

    def wait_for(self, event: Event) -> None:
        """Make later commands wait for an event. If it was recorded in a capture, this stream joins that capture."""
        if not isinstance(event.captured, _Captured):
            if not self.capture:
                self.submit(WaitForEvent(event))
            elif event.latest:
                raise self.capture.invalidate(Status.CAPTURE_ISOLATION)
            return
        capture, tails = event.captured
        require(capture in self._captures.active)
        if self.is_legacy:
            raise capture.invalidate(Status.CAPTURE_IMPLICIT)
        if self.capture and self.capture is not capture:
            capture.is_valid = False
            raise self.capture.invalidate(Status.CAPTURE_MERGE)
        self.capture = capture
        capture.tails[self] = capture.tails.get(self, {}) | tails

    def begin_capture(self, mode: int, graph: Graph | None = None, tails: Dependencies | None = None) -> None:
        require(not self.is_legacy, Status.CAPTURE_UNSUPPORTED)
        require(not self.capture, Status.ILLEGAL_STATE)
        require(not (graph and graph.is_being_captured), Status.ILLEGAL_STATE)
        self.capture = Capture(self, mode, graph, tails or {})
        self._captures.active.append(self.capture)

    def end_capture(self) -> Graph:
        capture = self.capture
        if capture is None:
            raise Failure(Status.ILLEGAL_STATE)
        if capture.origin is not self:
            raise capture.invalidate(Status.CAPTURE_UNMATCHED)
        self._captures.active.remove(capture)
        capture.graph.is_being_captured = False
        for stream in capture.tails:
            stream.capture = None
        if status := _end_status(capture):
            if capture.owns_graph:
                capture.graph.release()
            raise Failure(status)
        for escaped in () if capture.graph.nodes else capture.graph.escaped:
            escaped.report("the graph is empty")
        return capture.graph

    def abandon_capture(self) -> None:
        """End any capture that began in this stream, and discard its graph."""
        if (capture := self.capture) and capture.origin is self:
            capture.is_valid = False
            with contextlib.suppress(Failure):
                self.end_capture()

    def destroy(self) -> None:
        self.abandon_capture()
        self.release()


def _end_status(capture: Capture) -> Status | None:
    """Return the status with which ending a capture fails, or None if it succeeds."""
    if capture.mode != C.CU_STREAM_CAPTURE_MODE_RELAXED and capture.thread != threading.get_ident():
        return Status.CAPTURE_WRONG_THREAD
    if not capture.is_valid:
        return Status.CAPTURE_INVALIDATED
    return None if capture.is_joined() else Status.CAPTURE_UNJOINED


def refuse_captured_event(event: Event, captures: Captures) -> None:
    """Fail if the host asks about an event that has so far only been recorded into a graph."""
    if capture := captures.capture_of(event):
        raise capture.invalidate(Status.CAPTURED_EVENT)
