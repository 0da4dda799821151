"""Instantiating graphs, and launching and updating their instances."""

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.marshalling import write_optional
from warplens.dropin.model.devices import Context
from warplens.dropin.model.executables import GraphExec, InvalidGraph, UpdateRefused
from warplens.dropin.model.graph_rules import SWITCHABLE_NODES
from warplens.dropin.model.graphs import Graph, GraphNode
from warplens.dropin.model.queues import StreamWait
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require, unsupported
from warplens.dropin.validation import check_structure


@api("cuGraphInstantiateWithFlags cudaGraphInstantiate cudaGraphInstantiateWithFlags")
def instantiate(out: Pointer, graph: Graph, flags: int, *, context: Context) -> None:
    if flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH:
        require(not flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
        raise unsupported("a graph that is launched by a kernel")
    require(out)
    out[0] = GraphExec(context.work, graph, flags).handle


@api("cuGraphInstantiate")
def instantiate_with_log(
    out: Pointer, graph: Graph, error_node: int, log: int, capacity: int, *, context: Context
) -> None:
    instantiate(out, graph, 0, context=context)


@api("cuGraphInstantiateWithParams cudaGraphInstantiateWithParams")
def instantiate_with_record(out: Pointer, graph: Graph, record: Record, *, context: Context) -> None:
    record.result_out = C.CUDA_GRAPH_INSTANTIATE_ERROR
    try:
        instantiate(out, graph, check_structure(record).flags, context=context)
    except InvalidGraph as invalid:
        record.result_out = invalid.result
        raise
    record.result_out = C.CUDA_GRAPH_INSTANTIATE_SUCCESS


@api("cuGraphExecDestroy cudaGraphExecDestroy")
def destroy_instance(executable: GraphExec) -> None:
    executable.release()


@api("cuGraphExecGetFlags cudaGraphExecGetFlags")
def instance_flags(executable: GraphExec, out: Pointer) -> None:
    out[0] = executable.flags & ~C.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD


@api("cuGraphUpload cudaGraphUpload")
def upload(executable: GraphExec, stream: Stream) -> None:
    """Do nothing: a graph needs no upload here."""


@api("cuGraphLaunch cudaGraphLaunch")
def launch(executable: GraphExec, stream: Stream, *, system: System) -> None:
    """Launch a graph after the instance's previous launch, whichever stream that was in."""
    command = executable.as_command()
    if (last := executable.last_launch) and last.queue is not stream.queue:
        stream.submit(StreamWait(system.timeline, [last]))
    stream.submit(command)
    executable.last_launch = stream.queue.end


def _update(executable: GraphExec, graph: Graph) -> tuple[int, int]:
    """Return the update's result, and the handle of the node that made it fail."""
    try:
        executable.update(graph)
    except UpdateRefused as mismatch:
        return mismatch.result, mismatch.node
    return C.CU_GRAPH_EXEC_UPDATE_SUCCESS, 0


@api("cuGraphExecUpdate cudaGraphExecUpdate")
def update(executable: GraphExec, graph: Graph, out: Pointer) -> None:
    result, node = _update(executable, graph)
    write_optional(out, (result, node, 0))
    require(not result, Status.GRAPH_UPDATE_FAILURE)


@api("cuGraphExecUpdate_v1")
def update_with_pointers(executable: GraphExec, graph: Graph, error_node: Pointer, out: Pointer) -> None:
    result, node = _update(executable, graph)
    write_optional(error_node, node)
    write_optional(out, result)
    require(not result, Status.GRAPH_UPDATE_FAILURE)


@api("cuGraphNodeSetEnabled cudaGraphNodeSetEnabled")
def switch(executable: GraphExec, node: GraphNode, is_enabled: int) -> None:
    require(node.command.node_type in SWITCHABLE_NODES)
    executable.enable(node, bool(is_enabled))


@api("cuGraphNodeGetEnabled cudaGraphNodeGetEnabled")
def is_switched_on(executable: GraphExec, node: GraphNode, out: Pointer) -> None:
    require(node.command.node_type in SWITCHABLE_NODES)
    out[0] = executable.node(node).is_enabled


@api("cuGraphExecGetId cudaGraphExecGetId")
def identify_instance(executable: GraphExec, out: Pointer) -> None:
    out[0] = executable.serial
