"""Graphs: their nodes and edges, and the objects that they own."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, api
from warplens.dropin.marshalling import write_list, write_struct
from warplens.dropin.model.devices import Context
from warplens.dropin.model.graph_rules import NO_EDGE_DATA
from warplens.dropin.model.graphs import (
    Condition,
    Dependencies,
    Graph,
    GraphNode,
    UserObject,
    UserObjectReference,
    require_valid_edge,
)
from warplens.dropin.model.launches import KernelLaunch
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require


def nodes_at(handles: Any, count: int) -> list[GraphNode]:
    return [GraphNode.of(handles[i]) for i in range(count)]


def _data_at(data: Any, count: int) -> list[bytes]:
    return [bytes(data[i]) if data else NO_EDGE_DATA for i in range(count)]


def dependencies_at(graph: Graph, handles: Any, data: Any, count: int) -> Dependencies:
    """Read the dependencies that a program gives a node. They must be different nodes of the graph."""
    edges = dict(zip(nodes_at(handles, count), _data_at(data, count), strict=True))
    require(len(edges) == count and all(node.graph is graph for node in edges))
    return edges


def require_no_loss(data: Iterable[bytes]) -> None:
    """Fail a query for edges without their data, if any of the edges has data."""
    require(all(each == NO_EDGE_DATA for each in data), Status.LOSSY_QUERY)


@api("cuGraphCreate cudaGraphCreate")
def create(out: Pointer, flags: int) -> None:
    require(out)
    out[0] = Graph().handle


@api("cuGraphDestroy cudaGraphDestroy")
def destroy(graph: Graph) -> None:
    require(not graph.parent)
    require(not graph.is_being_captured, Status.ILLEGAL_STATE)
    graph.release()


@api("cuGraphClone cudaGraphClone")
def clone(out: Pointer, graph: Graph) -> None:
    out[0] = graph.clone().handle


@api("cuGraphNodeFindInClone cudaGraphNodeFindInClone")
def find_in_clone(out: Pointer, original: GraphNode, graph: Graph) -> None:
    copies = [node for node in graph.nodes.values() if node.origin == original.handle]
    require(copies)
    out[0] = copies[0].handle


@api("cuGraphDestroyNode cudaGraphDestroyNode")
def destroy_node(node: GraphNode) -> None:
    node.graph.remove(node)


@api("cuGraphNodeGetType cudaGraphNodeGetType")
def node_type(node: GraphNode, out: Pointer) -> None:
    out[0] = node.command.node_type


@api("cuGraphNodeGetContainingGraph cudaGraphNodeGetContainingGraph")
def graph_of(node: GraphNode, out: Pointer) -> None:
    out[0] = node.graph.handle


@api("cuGraphGetId cudaGraphGetId")
def identify(graph: Graph, out: Pointer) -> None:
    out[0] = graph.serial


@api("cuGraphGetNodes cudaGraphGetNodes")
def list_nodes(graph: Graph, out: Pointer, count: Pointer) -> None:
    require(not out or count[0])
    write_list(out, count, list(graph.nodes))


@api("cuGraphGetRootNodes cudaGraphGetRootNodes")
def list_roots(graph: Graph, out: Pointer, count: Pointer) -> None:
    require(not out or count[0])
    write_list(out, count, [handle for handle, node in graph.nodes.items() if not node.dependencies])


def _write_edges(sources: Any, targets: Any, data: Any, count: Any, edges: list[tuple[GraphNode, GraphNode]]) -> None:
    """Return a list of edges to the program, or only their number if it passed no arrays."""
    is_listing = bool(sources or targets)
    require(count[0] if is_listing else not data)
    capacity = count[0] if is_listing else len(edges)
    if is_listing and not data:
        require_no_loss(target.dependencies[source] for source, target in edges[:capacity])
    for position, (source, target) in enumerate(edges[:capacity]):
        if sources:
            sources[position] = source.handle
        if targets:
            targets[position] = target.handle
        if data:
            write_struct(data[position], target.dependencies[source])
    count[0] = min(capacity, len(edges))


@api("cuGraphGetEdges cudaGraphGetEdges")
def list_edges(graph: Graph, sources: Pointer, targets: Pointer, data: Pointer, count: Pointer) -> None:
    require(bool(sources) == bool(targets))
    _write_edges(sources, targets, data, count, graph.edges())


@api("cuGraphGetEdges_v1 cudaGraphGetEdges@12")
def list_plain_edges(graph: Graph, sources: Pointer, targets: Pointer, count: Pointer) -> None:
    list_edges(graph, sources, targets, None, count)


@api("cuGraphNodeGetDependencies cudaGraphNodeGetDependencies")
def list_dependencies(node: GraphNode, out: Pointer, data: Pointer, count: Pointer) -> None:
    _write_edges(out, None, data, count, [(earlier, node) for earlier in node.dependencies])


@api("cuGraphNodeGetDependencies_v1 cudaGraphNodeGetDependencies@12")
def list_plain_dependencies(node: GraphNode, out: Pointer, count: Pointer) -> None:
    list_dependencies(node, out, None, count)


@api("cuGraphNodeGetDependentNodes cudaGraphNodeGetDependentNodes")
def list_dependents(node: GraphNode, out: Pointer, data: Pointer, count: Pointer) -> None:
    _write_edges(None, out, data, count, [edge for edge in node.graph.edges() if edge[0] is node])


@api("cuGraphNodeGetDependentNodes_v1 cudaGraphNodeGetDependentNodes@12")
def list_plain_dependents(node: GraphNode, out: Pointer, count: Pointer) -> None:
    list_dependents(node, out, None, count)


def _edges(graph: Graph, sources: Any, targets: Any, count: int) -> list[tuple[GraphNode, GraphNode]]:
    edges = list(zip(nodes_at(sources, count), nodes_at(targets, count), strict=True))
    require(len(set(edges)) == count)
    require(all(source.graph is target.graph is graph and source is not target for source, target in edges))
    return edges


@api("cuGraphAddDependencies cudaGraphAddDependencies")
def add_edges(graph: Graph, sources: Pointer, targets: Pointer, data: Pointer, count: int) -> None:
    """Add edges. Their data can only allow a target to start early, and here no target does."""
    edges = _edges(graph, sources, targets, count)
    require(not any(source in target.dependencies for source, target in edges))
    given = list(zip(edges, _data_at(data, count), strict=True))
    for (source, target), each in given:
        require_valid_edge(source.command, target.command, each)
    for (source, target), each in given:
        target.dependencies[source] = each


@api("cuGraphAddDependencies_v1 cudaGraphAddDependencies@12")
def add_plain_edges(graph: Graph, sources: Pointer, targets: Pointer, count: int) -> None:
    add_edges(graph, sources, targets, None, count)


@api("cuGraphRemoveDependencies cudaGraphRemoveDependencies")
def remove_edges(graph: Graph, sources: Pointer, targets: Pointer, data: Pointer, count: int) -> None:
    edges = _edges(graph, sources, targets, count)
    graph.require_removable()
    require(all(source in target.dependencies for source, target in edges))
    for source, target in edges:
        target.dependencies.pop(source, None)


@api("cuGraphRemoveDependencies_v1 cudaGraphRemoveDependencies@12")
def remove_plain_edges(graph: Graph, sources: Pointer, targets: Pointer, count: int) -> None:
    remove_edges(graph, sources, targets, None, count)


def _label(node: GraphNode) -> str:
    if isinstance(node.command, KernelLaunch):
        return node.command.function.info.name
    return abi.names("CU_GRAPH_NODE_TYPE_")[node.command.node_type].removeprefix("CU_GRAPH_NODE_TYPE_")


@api("cuGraphDebugDotPrint cudaGraphDebugDotPrint")
def draw(graph: Graph, path: bytes, flags: int) -> None:
    """Write a graph in the DOT language. The flags ask for details in no specified form, so only names are written."""
    lines = [f"  node{node.serial} [label={json.dumps(_label(node))}];" for node in graph.nodes.values()]
    lines += [f"  node{source.serial} -> node{target.serial};" for source, target in graph.edges()]
    try:
        Path(os.fsdecode(path)).write_text("\n".join(["digraph dot {", *lines, "}\n"]))
    except OSError:
        raise Failure(Status.OPERATING_SYSTEM) from None


@api("cuGraphConditionalHandleCreate cudaGraphConditionalHandleCreate_v2")
def new_condition_in(out: Pointer, graph: Graph, given: Context, default: int, flags: int, *, system: System) -> None:
    is_assigned = flags & C.CU_GRAPH_COND_ASSIGN_DEFAULT
    condition = Condition(system.lock, system.memory, given.device.ordinal, default if is_assigned else None)
    graph.conditions[condition.address] = condition
    out[0] = condition.address


@api("cudaGraphConditionalHandleCreate")
def new_condition(out: Pointer, graph: Graph, default: int, flags: int, *, system: System, context: Context) -> None:
    new_condition_in(out, graph, context, default, flags, system=system)


@api("cuUserObjectCreate cudaUserObjectCreate")
def new_object(out: Pointer, data: int, destructor: int, references: int, flags: int) -> None:
    require(destructor and references and flags == C.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    out[0] = UserObject(destructor, data, references).handle


@api("cuUserObjectRetain cudaUserObjectRetain")
def retain_object(target: UserObject, count: int) -> None:
    require(count)
    target.references += count


@api("cuUserObjectRelease cudaUserObjectRelease")
def release_object(target: UserObject, count: int) -> None:
    require(count)
    target.drop(count)


@api("cuGraphRetainUserObject cudaGraphRetainUserObject")
def retain_in_graph(graph: Graph, target: UserObject, count: int, flags: int) -> None:
    require(count)
    if not flags & C.CU_GRAPH_USER_OBJECT_MOVE:
        target.references += count
    graph.references += [UserObjectReference(target) for _ in range(count)]


@api("cuGraphReleaseUserObject cudaGraphReleaseUserObject")
def release_from_graph(graph: Graph, target: UserObject, count: int) -> None:
    held = [reference for reference in graph.references if reference.target is target]
    require(count)
    graph.references = [reference for reference in graph.references if reference not in held[:count]]
