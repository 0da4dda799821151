"""Capturing streams into graphs."""

import ctypes

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, api
from warplens.dropin.cuda.graphs import dependencies_at, require_no_loss
from warplens.dropin.marshalling import uint64_array, write_optional
from warplens.dropin.model.graphs import Graph
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require


@api("cuStreamBeginCapture cudaStreamBeginCapture")
def begin(stream: Stream, mode: int = C.CU_STREAM_CAPTURE_MODE_GLOBAL, *, system: System) -> None:
    if system.is_checking_pytorch and not (stream.is_legacy or system.captures.active):
        # PyTorch has just filled its generators' state in this stream, and never orders that before a replay.
        stream.synchronize()
    stream.begin_capture(mode)


@api("cuStreamBeginCaptureToGraph cudaStreamBeginCaptureToGraph")
def begin_into(stream: Stream, graph: Graph, dependencies: Pointer, edge_data: Pointer, count: int, mode: int) -> None:
    stream.begin_capture(mode, graph, dependencies_at(graph, dependencies, edge_data, count))


@api("cuStreamEndCapture cudaStreamEndCapture")
def end(stream: Stream, out: Pointer) -> None:
    write_optional(out, 0)
    write_optional(out, stream.end_capture().handle)


@api("cuStreamIsCapturing cudaStreamIsCapturing")
def get_status(stream: Stream, status: Pointer, *, system: System) -> None:
    status[0] = C.CU_STREAM_CAPTURE_STATUS_NONE
    if stream.capture:
        is_valid = stream.capture.is_valid
        status[0] = C.CU_STREAM_CAPTURE_STATUS_ACTIVE if is_valid else C.CU_STREAM_CAPTURE_STATUS_INVALIDATED
    elif stream.is_legacy:
        require(not system.captures.blocking_in(stream.context), Status.CAPTURE_IMPLICIT)


@api("cuStreamGetCaptureInfo cudaStreamGetCaptureInfo")
def describe(
    stream: Stream,
    status: Pointer,
    number: Pointer,
    graph: Pointer = None,
    dependencies: Pointer = None,
    edge_data: Pointer = None,
    count: Pointer = None,
    *,
    system: System,
) -> None:
    require(dependencies or not edge_data)
    get_status(stream, status, system=system)
    if capture := stream.capture:
        tails = capture.tails[stream]
        handles = uint64_array(node.handle for node in tails)
        edges = uint64_array(int.from_bytes(data, "little") for data in tails.values())
        if dependencies and not edge_data:
            require_no_loss(tails.values())
        stream.keep_alive = handles, edges
        write_optional(number, capture.number)
        write_optional(graph, capture.graph.handle)
        write_optional(dependencies, ctypes.addressof(handles))
        write_optional(edge_data, ctypes.addressof(edges))
        write_optional(count, len(tails))


@api("cuStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v2@12")
def describe_without_edge_data(
    stream: Stream,
    status: Pointer,
    number: Pointer,
    graph: Pointer,
    dependencies: Pointer,
    count: Pointer,
    *,
    system: System,
) -> None:
    describe(stream, status, number, graph, dependencies, None, count, system=system)


@api("cuStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies")
def update_dependencies(stream: Stream, dependencies: Pointer, edge_data: Pointer, count: int, flags: int) -> None:
    capture = stream.capture
    if not capture:
        raise Failure(Status.ILLEGAL_STATE)
    given = dependencies_at(capture.graph, dependencies, edge_data, count)
    kept = capture.tails[stream]
    if flags == C.CU_STREAM_SET_CAPTURE_DEPENDENCIES:
        capture.dropped.update(kept)
        kept = {}
    capture.tails[stream] = kept | given


@api("cuStreamUpdateCaptureDependencies_v1 cudaStreamUpdateCaptureDependencies@12")
def update_without_edge_data(stream: Stream, dependencies: Pointer, count: int, flags: int) -> None:
    update_dependencies(stream, dependencies, None, count, flags)


@api("cuThreadExchangeStreamCaptureMode cudaThreadExchangeStreamCaptureMode")
def exchange_mode(mode: Pointer, *, system: System) -> None:
    mode[0], system.thread.capture_mode = system.thread.capture_mode, mode[0]
