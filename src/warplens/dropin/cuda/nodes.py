"""Add nodes to graphs, and change them there or in an instance.

Each kind of node has a function that makes its command from the program's arguments. `node_kind` derives from it the
API functions that add such a node, change it, and change it in an instance.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api, function_of
from warplens.dropin.cuda import copies, launching, pools
from warplens.dropin.cuda.graphs import dependencies_at
from warplens.dropin.model.devices import Context
from warplens.dropin.model.events import Event, RecordEvent, WaitForEvent
from warplens.dropin.model.executables import GraphExec
from warplens.dropin.model.graph_rules import MEMORY_NODES
from warplens.dropin.model.graphs import Conditional, Graph, GraphNode, NestedGraphs
from warplens.dropin.model.host_commands import HostCall
from warplens.dropin.model.launches import KernelLaunch
from warplens.dropin.model.pools import Allocate
from warplens.dropin.model.queues import Command
from warplens.dropin.model.resources import FunctionResources
from warplens.dropin.model.system import System
from warplens.dropin.model.transfers import Copy, Extent, Fill, PitchedPointer
from warplens.dropin.status import Status, require, unsupported
from warplens.dropin.validation import check_structure

_Make = Callable[..., Command]


class NodeRequest(NamedTuple):
    """The call for which a node's command is made, and the graph that the node is in."""

    system: System
    context: Context
    call: ApiCall
    graph: Graph


def _with_parameters_of(make: _Make, function: Callable[..., None]) -> Callable[..., None]:
    """Declare that a function's `*described` are the parameters that `make` has after its first."""
    own = inspect.signature(function).parameters.values()
    leading = [each for each in own if each.kind == each.POSITIONAL_OR_KEYWORD]
    keywords = [each for each in own if each.kind == each.KEYWORD_ONLY]
    described = list(inspect.signature(make).parameters.values())[1:]
    function.__signature__ = inspect.Signature([*leading, *described, *keywords])  # type: ignore[attr-defined]
    return function


def _keeping_attributes(node: GraphNode, command: Command) -> Command:
    """Check that a command may replace a node's. Return it with the launch attributes that the node has."""
    require(_with_work(command).node_type == node.command.node_type)
    require(command.node_type not in MEMORY_NODES, Status.NOT_SUPPORTED)
    if isinstance(command, KernelLaunch) and isinstance(old := node.command, KernelLaunch):
        cluster = command.config.cluster if old.function.info.cluster else old.config.cluster or command.config.cluster
        return command.with_config(command.config._replace(cooperative=old.config.cooperative, cluster=cluster))
    return command


def _with_work(command: Command) -> Command:
    """Return the command, unless it copies or fills nothing, which a node may not do."""
    require(not isinstance(command, Copy | Fill) or all(command.extent))
    return command


def node_kind(add: str, change: str = "", change_instance: str = "") -> Callable[[_Make], _Make]:
    """Define the API functions for a kind of node. Each argument has the names of the functions for that use."""

    def register(make: _Make) -> _Make:
        def add_node(
            out: Pointer,
            graph: Graph,
            dependencies: Pointer,
            count: int,
            *described: Any,
            system: System,
            context: Context,
            call: ApiCall,
        ) -> None:
            require(out)
            edges = dependencies_at(graph, dependencies, None, count)
            out[0] = graph.add(_with_work(make(NodeRequest(system, context, call, graph), *described)), edges).handle

        def change_node(node: GraphNode, *described: Any, system: System, context: Context, call: ApiCall) -> None:
            node.command = _keeping_attributes(node, make(NodeRequest(system, context, call, node.graph), *described))

        def change_in_instance(
            executable: GraphExec, node: GraphNode, *described: Any, system: System, context: Context, call: ApiCall
        ) -> None:
            command = make(NodeRequest(system, context, call, node.graph), *described)
            executable.replace(node, _keeping_attributes(node, command))

        api(add)(_with_parameters_of(make, add_node))
        api(change)(_with_parameters_of(make, change_node))
        api(change_instance)(_with_parameters_of(make, change_in_instance))
        return make

    return register


def _in(request: NodeRequest, handle: int) -> Context:
    """Return the context that a node's parameters name, or otherwise the current one."""
    return Context.of(handle) if handle else request.context


@node_kind("cuGraphAddEmptyNode cudaGraphAddEmptyNode")
def empty(request: NodeRequest) -> Command:
    return Command()


@node_kind(
    "cuGraphAddKernelNode cuGraphAddKernelNode_v1 cudaGraphAddKernelNode",
    "cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v1 cudaGraphKernelNodeSetParams",
    "cuGraphExecKernelNodeSetParams cuGraphExecKernelNodeSetParams_v1 cudaGraphExecKernelNodeSetParams",
)
def kernel(request: NodeRequest, record: Record) -> Command:
    function = function_of(request.system, request.call, record.func or getattr(record, "kern", 0))
    parameters = launching.packed(
        function, abi.typed_pointer(record, "kernelParams"), abi.typed_pointer(record, "extra")
    )
    context = _in(request, getattr(record, "ctx", 0))
    config = launching.config_in(record)
    if function.info.needs_cluster and not FunctionResources(function, context.device).required_cluster:
        config = config._replace(cluster=(1, 1, 1))  # The node can be given its cluster only once it exists.
    return KernelLaunch(request.system.policy, context, function, config, parameters)


@node_kind(
    "cuGraphAddMemcpyNode cudaGraphAddMemcpyNode",
    "cuGraphMemcpyNodeSetParams cudaGraphMemcpyNodeSetParams",
    "cuGraphExecMemcpyNodeSetParams cudaGraphExecMemcpyNodeSetParams",
)
def copy(request: NodeRequest, record: Record, owner: int = 0) -> Command:
    return copies.from_struct(request.system.memory, record)


@node_kind("cudaGraphAddMemcpyNode1D", "cudaGraphMemcpyNodeSetParams1D", "cudaGraphExecMemcpyNodeSetParams1D")
def plain_copy(request: NodeRequest, target: int, source: int, size: int, kind: int) -> Command:
    return copies.with_direction(
        request.system.memory, PitchedPointer(target), PitchedPointer(source), Extent(size), kind
    )


@node_kind(
    "cudaGraphAddMemcpyNodeToSymbol",
    "cudaGraphMemcpyNodeSetParamsToSymbol",
    "cudaGraphExecMemcpyNodeSetParamsToSymbol",
)
def copy_to_symbol(request: NodeRequest, symbol: int, source: int, size: int, offset: int, kind: int) -> Command:
    return copies.to_symbol(request.system, request.context, symbol, source, size, offset, kind)


@node_kind(
    "cudaGraphAddMemcpyNodeFromSymbol",
    "cudaGraphMemcpyNodeSetParamsFromSymbol",
    "cudaGraphExecMemcpyNodeSetParamsFromSymbol",
)
def copy_from_symbol(request: NodeRequest, target: int, symbol: int, size: int, offset: int, kind: int) -> Command:
    return copies.from_symbol(request.system, request.context, target, symbol, size, offset, kind)


@node_kind(
    "cuGraphAddMemsetNode cudaGraphAddMemsetNode",
    "cuGraphMemsetNodeSetParams cudaGraphMemsetNodeSetParams",
    "cuGraphExecMemsetNodeSetParams cudaGraphExecMemsetNodeSetParams",
)
def fill(request: NodeRequest, record: Record, owner: int = 0) -> Command:
    extent = Extent(record.width * record.elementSize, record.height)
    return Fill(
        request.system.memory, PitchedPointer(record.dst, record.pitch), extent, record.value, record.elementSize
    )


@node_kind(
    "cuGraphAddHostNode cudaGraphAddHostNode",
    "cuGraphHostNodeSetParams cudaGraphHostNodeSetParams",
    "cuGraphExecHostNodeSetParams cudaGraphExecHostNodeSetParams",
)
def host(request: NodeRequest, record: Record) -> Command:
    require(record.fn)
    return HostCall(record.fn, record.userData)


@node_kind(
    "cuGraphAddChildGraphNode cudaGraphAddChildGraphNode",
    change_instance="cuGraphExecChildGraphNodeSetParams cudaGraphExecChildGraphNodeSetParams",
)
def child(request: NodeRequest, body: Graph) -> Command:
    require(body is not request.graph)
    return NestedGraphs(body.clone())


@node_kind(
    "cuGraphAddEventRecordNode cudaGraphAddEventRecordNode",
    "cuGraphEventRecordNodeSetEvent cudaGraphEventRecordNodeSetEvent",
    "cuGraphExecEventRecordNodeSetEvent cudaGraphExecEventRecordNodeSetEvent",
)
def record_event(request: NodeRequest, event: int) -> Command:
    require(event)
    return RecordEvent(Event.of(event))


@node_kind(
    "cuGraphAddEventWaitNode cudaGraphAddEventWaitNode",
    "cuGraphEventWaitNodeSetEvent cudaGraphEventWaitNodeSetEvent",
    "cuGraphExecEventWaitNodeSetEvent cudaGraphExecEventWaitNodeSetEvent",
)
def wait_for_event(request: NodeRequest, event: int) -> Command:
    require(event)
    return WaitForEvent(Event.of(event))


@node_kind("cuGraphAddMemAllocNode cudaGraphAddMemAllocNode")
def allocate(request: NodeRequest, record: Record) -> Command:
    system = request.system
    require(check_structure(record).bytesize and record.poolProps.allocType == C.CU_MEM_ALLOCATION_TYPE_PINNED)
    require(not record.poolProps.handleTypes, Status.NOT_SUPPORTED)
    device = pools.device_at(system, record.poolProps.location, Status.INVALID_VALUE)
    command = Allocate(system.lock, device.graph_pool, record.bytesize)
    entries = abi.typed_pointer(record, "accessDescs")
    peers = {pools.device_at(system, entries[i].location).ordinal for i in range(record.accessDescCount)}
    command.allocation.granted = {command.pool.device, *peers}
    record.dptr = command.allocation.address
    return command


@node_kind("cuGraphAddMemFreeNode cudaGraphAddMemFreeNode")
def free(request: NodeRequest, address: int) -> Command:
    return pools.freeing(request.system, address, in_graph=True)


def _conditional(request: NodeRequest, record: Any) -> Command:
    most = {C.CU_GRAPH_COND_TYPE_IF: 2, C.CU_GRAPH_COND_TYPE_WHILE: 1, C.CU_GRAPH_COND_TYPE_SWITCH: record.size}
    require(0 < record.size <= most.get(record.type, 0))
    condition = request.graph.condition(record.handle)
    require(not condition.is_used)
    condition.is_used = True
    command = Conditional(condition, record.type, *(Graph() for _ in range(record.size)))
    record.phGraph_out = ctypes.addressof(command.handles)
    return command


def _child(request: NodeRequest, record: Any) -> Command:
    graph = Graph.of(record.graph)
    require(graph is not request.graph)
    return NestedGraphs(graph) if record.ownership == C.CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE else child(request, graph)


@node_kind(
    "cuGraphAddNode_v1 cudaGraphAddNode@12",
    "cuGraphNodeSetParams cudaGraphNodeSetParams",
    "cuGraphExecNodeSetParams cudaGraphExecNodeSetParams",
)
def any_kind(request: NodeRequest, record: Record) -> Command:
    if check_structure(record).type not in _KINDS:
        raise unsupported(f"a graph's node of the type {record.type}")
    member, make = _KINDS[record.type]
    described = check_structure(getattr(record, member)) if member else None
    require(not any(bytes(record.reserved1)[ctypes.sizeof(described) if described else 0 :]))
    return make(request, described)


_KINDS: dict[int, tuple[str, _Make]] = {
    C.CU_GRAPH_NODE_TYPE_EMPTY: ("", lambda request, _: Command()),
    C.CU_GRAPH_NODE_TYPE_KERNEL: ("kernel", kernel),
    C.CU_GRAPH_NODE_TYPE_MEMCPY: ("memcpy", lambda request, record: copy(request, record.copyParams)),
    C.CU_GRAPH_NODE_TYPE_MEMSET: ("memset", fill),
    C.CU_GRAPH_NODE_TYPE_HOST: ("host", host),
    C.CU_GRAPH_NODE_TYPE_GRAPH: ("graph", _child),
    C.CU_GRAPH_NODE_TYPE_EVENT_RECORD: ("eventRecord", lambda request, record: record_event(request, record.event)),
    C.CU_GRAPH_NODE_TYPE_WAIT_EVENT: ("eventWait", lambda request, record: wait_for_event(request, record.event)),
    C.CU_GRAPH_NODE_TYPE_MEM_ALLOC: ("alloc", allocate),
    C.CU_GRAPH_NODE_TYPE_MEM_FREE: ("free", lambda request, record: free(request, record.dptr)),
    C.CU_GRAPH_NODE_TYPE_CONDITIONAL: ("conditional", _conditional),
}
"""For each type of node, the member of `CUgraphNodeParams` that describes it, and what makes its command from that."""


@api("cuGraphAddNode cudaGraphAddNode")
def add_any_kind(
    out: Pointer,
    graph: Graph,
    dependencies: Pointer,
    edge_data: Pointer,
    count: int,
    record: Record,
    *,
    system: System,
    context: Context,
    call: ApiCall,
) -> None:
    require(out)
    edges = dependencies_at(graph, dependencies, edge_data, count)
    out[0] = graph.add(_with_work(any_kind(NodeRequest(system, context, call, graph), record)), edges).handle
