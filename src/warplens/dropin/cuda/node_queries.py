"""What a graph's nodes say of themselves, and the attributes of those that launch kernels."""

import ctypes
from typing import TypeVar

from warplens.dropin.abi import C
from warplens.dropin.answers import clear, give_number, give_record, words
from warplens.dropin.calls import Call, Pointer, Record, api
from warplens.dropin.cuda import launch_attributes
from warplens.dropin.cuda.launch_attributes import Target, with_attribute
from warplens.dropin.model.events import RecordEvent, WaitForEvent
from warplens.dropin.model.graphs import Nested, Node
from warplens.dropin.model.launches import Launch
from warplens.dropin.model.pools import Allocate, Free
from warplens.dropin.model.queues import Command
from warplens.dropin.model.signals import HostCall
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.model.transfers import Copy, Fill

_C = TypeVar("_C", bound=Command)


def _command(node: Node, kind: type[_C]) -> _C:
    if not isinstance(node.command, kind):
        raise Failure(Status.INVALID_VALUE)
    return node.command


@api("cuGraphKernelNodeGetParams cuGraphKernelNodeGetParams_v1 cudaGraphKernelNodeGetParams")
def kernel(node: Node, answer: Record, *, call: Call) -> None:
    launch = _command(node, Launch)
    function = launch.function
    parameters = ctypes.create_string_buffer(launch.parameters)
    pointers = words(ctypes.addressof(parameters) + offset for offset, _ in function.parameters)
    node.keeps = parameters, pointers
    clear(answer)
    answer.kernelParams = ctypes.addressof(pointers)
    answer.sharedMemBytes = launch.shape.shared_mem
    if call.is_runtime:
        answer.func = function.host_address or function.handle
        answer.gridDim = launch.shape.grid
        answer.blockDim = launch.shape.block
    else:
        answer.func = function.handle
        answer.gridDimX, answer.gridDimY, answer.gridDimZ = launch.shape.grid
        answer.blockDimX, answer.blockDimY, answer.blockDimZ = launch.shape.block


@api("cuGraphMemcpyNodeGetParams cudaGraphMemcpyNodeGetParams")
def copy(node: Node, answer: Record, *, call: Call) -> None:
    """The same copy, but always as one between pointers."""
    command = _command(node, Copy)
    extent = command.extent
    clear(answer)
    for side, place in (("src", command.source.place), ("dst", command.target.place)):
        pitch = place.pitch or extent.width
        rows = place.rows or extent.height
        if call.is_runtime:
            setattr(answer, f"{side}Ptr", (place.address, pitch, extent.width, rows))
        else:
            fields = {"MemoryType": C.CU_MEMORYTYPE_UNIFIED, "Device": place.address, "Pitch": pitch, "Height": rows}
            for name, value in fields.items():
                setattr(answer, side + name, value)
    if call.is_runtime:
        answer.extent = tuple(extent)
        answer.kind = C.cudaMemcpyDefault
    else:
        answer.WidthInBytes, answer.Height, answer.Depth = extent


@api("cuGraphMemsetNodeGetParams cudaGraphMemsetNodeGetParams")
def fill(node: Node, answer: Record) -> None:
    command = _command(node, Fill)
    answer.dst = command.target.place.address
    answer.pitch = command.target.place.pitch
    answer.value = command.value
    answer.elementSize = command.element_bytes
    answer.width = command.extent.width // command.element_bytes
    answer.height = command.extent.height


@api("cuGraphHostNodeGetParams cudaGraphHostNodeGetParams")
def host(node: Node, answer: Record) -> None:
    command = _command(node, HostCall)
    answer.fn = command.function
    answer.userData = command.data


@api("cuGraphChildGraphNodeGetGraph cudaGraphChildGraphNodeGetGraph")
def child(node: Node, answer: Pointer) -> None:
    require(node.command.node_type == C.CU_GRAPH_NODE_TYPE_GRAPH)
    answer[0] = _command(node, Nested).bodies[0].handle


@api("cuGraphEventRecordNodeGetEvent cudaGraphEventRecordNodeGetEvent")
def recorded_event(node: Node, answer: Pointer) -> None:
    answer[0] = _command(node, RecordEvent).event.handle


@api("cuGraphEventWaitNodeGetEvent cudaGraphEventWaitNodeGetEvent")
def awaited_event(node: Node, answer: Pointer) -> None:
    answer[0] = _command(node, WaitForEvent).event.handle


@api("cuGraphMemAllocNodeGetParams cudaGraphMemAllocNodeGetParams")
def allocation(node: Node, answer: Record) -> None:
    made = _command(node, Allocate).allocation
    clear(answer)
    answer.poolProps.allocType = C.CU_MEM_ALLOCATION_TYPE_PINNED
    answer.poolProps.location.type = C.CU_MEM_LOCATION_TYPE_DEVICE
    answer.poolProps.location.id = made.device
    answer.bytesize = made.size
    answer.dptr = made.address


@api("cuGraphMemFreeNodeGetParams cudaGraphMemFreeNodeGetParams")
def freed(node: Node, answer: int) -> None:
    give_number(answer, _command(node, Free).allocation.address, 8)


@api("cuGraphKernelNodeSetAttribute cudaGraphKernelNodeSetAttribute")
def set_attribute(node: Node, which: int, value: Record) -> None:
    launch = _command(node, Launch)
    launch_attributes.check(which, value, Target.NODE, launch.context.device)
    node.command = launch.reshaped(with_attribute(launch.shape, which, value))
    node.attributes[which] = bytes(value)


@api("cuGraphKernelNodeGetAttribute cudaGraphKernelNodeGetAttribute")
def get_attribute(node: Node, which: int, value: Record) -> None:
    shape = _command(node, Launch).shape
    require(launch_attributes.applies(which, Target.NODE))
    clear(value)
    give_record(value, (launch_attributes.DEFAULTS | node.attributes).get(which, b""))
    if which == C.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        value.cooperative = shape.cooperative
    elif which == C.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        value.clusterDim = shape.cluster or (0, 0, 0)


@api("cuGraphKernelNodeCopyAttributes cudaGraphKernelNodeCopyAttributes")
def copy_attributes(target: Node, source: Node) -> None:
    launch = _command(target, Launch)
    model = _command(source, Launch).shape
    target.command = launch.reshaped(launch.shape._replace(cooperative=model.cooperative, cluster=model.cluster))
    target.attributes = dict(source.attributes)
