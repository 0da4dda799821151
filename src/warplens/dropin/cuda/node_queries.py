"""Query the parameters of a graph's nodes, and get and set the attributes of kernel nodes."""

import ctypes
from typing import TypeVar

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.cuda import launch_attributes
from warplens.dropin.cuda.launch_attributes import Target, with_attribute
from warplens.dropin.marshalling import clear, uint64_array, write_number, write_struct
from warplens.dropin.model.events import RecordEvent, WaitForEvent
from warplens.dropin.model.graphs import GraphNode, NestedGraphs
from warplens.dropin.model.host_commands import HostCall
from warplens.dropin.model.launches import KernelLaunch
from warplens.dropin.model.pools import Allocate, Free
from warplens.dropin.model.queues import Command
from warplens.dropin.model.transfers import Copy, Fill
from warplens.dropin.status import Failure, Status, require

_C = TypeVar("_C", bound=Command)


def _command(node: GraphNode, kind: type[_C]) -> _C:
    """Return a node's command, or fail if it is not of this kind."""
    if not isinstance(node.command, kind):
        raise Failure(Status.INVALID_VALUE)
    return node.command


@api("cuGraphKernelNodeGetParams cuGraphKernelNodeGetParams_v1 cudaGraphKernelNodeGetParams")
def kernel(node: GraphNode, out: Record, *, call: ApiCall) -> None:
    launch = _command(node, KernelLaunch)
    function = launch.function
    parameters = ctypes.create_string_buffer(launch.parameters)
    pointers = uint64_array(ctypes.addressof(parameters) + offset for offset, _ in function.parameters)
    node.keep_alive = parameters, pointers
    clear(out)
    out.kernelParams = ctypes.addressof(pointers)
    out.sharedMemBytes = launch.config.shared_mem
    if call.is_runtime:
        out.func = function.host_address or function.handle
        out.gridDim = launch.config.grid
        out.blockDim = launch.config.block
    else:
        out.func = function.handle
        out.gridDimX, out.gridDimY, out.gridDimZ = launch.config.grid
        out.blockDimX, out.blockDimY, out.blockDimZ = launch.config.block


@api("cuGraphMemcpyNodeGetParams cudaGraphMemcpyNodeGetParams")
def copy(node: GraphNode, out: Record, *, call: ApiCall) -> None:
    """Describe a copy node, always as a copy between pointers even if it was given with arrays."""
    command = _command(node, Copy)
    extent = command.extent
    clear(out)
    for side, place in (("src", command.source.place), ("dst", command.target.place)):
        pitch = place.pitch or extent.width
        rows = place.rows or extent.height
        if call.is_runtime:
            setattr(out, f"{side}Ptr", (place.address, pitch, extent.width, rows))
        else:
            fields = {"MemoryType": C.CU_MEMORYTYPE_UNIFIED, "Device": place.address, "Pitch": pitch, "Height": rows}
            for name, value in fields.items():
                setattr(out, side + name, value)
    if call.is_runtime:
        out.extent = tuple(extent)
        out.kind = C.cudaMemcpyDefault
    else:
        out.WidthInBytes, out.Height, out.Depth = extent


@api("cuGraphMemsetNodeGetParams cudaGraphMemsetNodeGetParams")
def fill(node: GraphNode, out: Record) -> None:
    command = _command(node, Fill)
    out.dst = command.target.place.address
    out.pitch = command.target.place.pitch
    out.value = command.value
    out.elementSize = command.element_bytes
    out.width = command.extent.width // command.element_bytes
    out.height = command.extent.height


@api("cuGraphHostNodeGetParams cudaGraphHostNodeGetParams")
def host(node: GraphNode, out: Record) -> None:
    command = _command(node, HostCall)
    out.fn = command.function
    out.userData = command.data


@api("cuGraphChildGraphNodeGetGraph cudaGraphChildGraphNodeGetGraph")
def child(node: GraphNode, out: Pointer) -> None:
    require(node.command.node_type == C.CU_GRAPH_NODE_TYPE_GRAPH)
    out[0] = _command(node, NestedGraphs).bodies[0].handle


@api("cuGraphEventRecordNodeGetEvent cudaGraphEventRecordNodeGetEvent")
def recorded_event(node: GraphNode, out: Pointer) -> None:
    out[0] = _command(node, RecordEvent).event.handle


@api("cuGraphEventWaitNodeGetEvent cudaGraphEventWaitNodeGetEvent")
def awaited_event(node: GraphNode, out: Pointer) -> None:
    out[0] = _command(node, WaitForEvent).event.handle


@api("cuGraphMemAllocNodeGetParams cudaGraphMemAllocNodeGetParams")
def allocation(node: GraphNode, out: Record) -> None:
    made = _command(node, Allocate).allocation
    clear(out)
    out.poolProps.allocType = C.CU_MEM_ALLOCATION_TYPE_PINNED
    out.poolProps.location.type = C.CU_MEM_LOCATION_TYPE_DEVICE
    out.poolProps.location.id = made.device
    out.bytesize = made.size
    out.dptr = made.address


@api("cuGraphMemFreeNodeGetParams cudaGraphMemFreeNodeGetParams")
def freed(node: GraphNode, out: int) -> None:
    write_number(out, _command(node, Free).allocation.address, 8)


@api("cuGraphKernelNodeSetAttribute cudaGraphKernelNodeSetAttribute")
def set_attribute(node: GraphNode, which: int, value: Record) -> None:
    launch = _command(node, KernelLaunch)
    launch_attributes.check(which, value, Target.NODE, launch.context.device)
    node.command = launch.with_config(with_attribute(launch.config, which, value))
    node.attributes[which] = bytes(value)


@api("cuGraphKernelNodeGetAttribute cudaGraphKernelNodeGetAttribute")
def get_attribute(node: GraphNode, which: int, value: Record) -> None:
    config = _command(node, KernelLaunch).config
    require(launch_attributes.applies(which, Target.NODE))
    clear(value)
    write_struct(value, (launch_attributes.DEFAULTS | node.attributes).get(which, b""))
    if which == C.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        value.cooperative = config.cooperative
    elif which == C.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        value.clusterDim = config.cluster or (0, 0, 0)


@api("cuGraphKernelNodeCopyAttributes cudaGraphKernelNodeCopyAttributes")
def copy_attributes(target: GraphNode, source: GraphNode) -> None:
    launch = _command(target, KernelLaunch)
    model = _command(source, KernelLaunch).config
    target.command = launch.with_config(launch.config._replace(cooperative=model.cooperative, cluster=model.cluster))
    target.attributes = dict(source.attributes)
