"""The functions that move data, their groups, and the reductions that a program defines."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, stream_of
from warplens.dropin.libraries.nccl import groups
from warplens.dropin.libraries.nccl.board import Offer
from warplens.dropin.libraries.nccl.communicators import Communicator, current_stack
from warplens.dropin.libraries.nccl.groups import require_usage
from warplens.dropin.libraries.nccl.interface import nccl_api
from warplens.dropin.libraries.nccl.operations import COLLECTIVES, Operation
from warplens.dropin.libraries.nccl.reductions import DATA_TYPES, DataType, Reduction
from warplens.dropin.libraries.operands import scalar, vector
from warplens.dropin.libraries.statuses import require_or, require_valid
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import PER_THREAD_STREAM, System
from warplens.dropin.status import Failure, LibraryFailure, Status, unsupported

_BYTE = np.dtype(np.uint8)
"""Data that is only moved counts as bytes, and needs no alignment."""
_FIRST_WITH_FP8_SUMS = 90


class _Pattern(NamedTuple):
    """Who sends and who receives in a collective. If it `is_sliced`, a sender has a part for each receiver."""

    from_root: bool = False
    to_root: bool = False
    is_sliced: bool = False


_PATTERNS = {
    "ncclAllReduce": _Pattern(),
    "ncclAllGather": _Pattern(),
    "ncclReduceScatter": _Pattern(is_sliced=True),
    "ncclAlltoAll": _Pattern(is_sliced=True),
    "ncclReduce": _Pattern(to_root=True),
    "ncclGather": _Pattern(to_root=True),
    "ncclBroadcast": _Pattern(from_root=True),
    "ncclBcast": _Pattern(from_root=True),
    "ncclScatter": _Pattern(from_root=True, is_sliced=True),
}


class _Call(NamedTuple):
    """The arguments that all these functions have."""

    system: System
    api_call: ApiCall
    length: int
    type_code: int
    communicator_handle: int
    stream_handle: int

    @property
    def function(self) -> str:
        return self.api_call.name.removeprefix("p")

    @contextlib.contextmanager
    def checked(self, other: int | None) -> Iterator[tuple[groups.Group, Communicator, DataType]]:
        """Check the communicator, the type, and the `other` rank that the call names."""
        with groups.member() as group:
            communicator = Communicator.of(self.communicator_handle)
            rank = communicator.rank
            communicator.require_ready()
            if rank.problem:
                raise LibraryFailure(rank.problem.status)
            require_usage(not rank.departure, f"this rank {rank.departure and rank.departure.reason}")
            try:
                require_valid(0 <= (other or 0) < rank.size, f"there is no rank {other} among {rank.size}")
                require_valid(self.type_code in DATA_TYPES, f"{self.type_code} is no data type")
                yield group, communicator, DATA_TYPES[self.type_code]
            except Failure as failure:
                if not communicator.is_blocking and failure.status == Status.INVALID_VALUE:
                    communicator.error = C.ncclInvalidArgument
                raise

    def stream(self, communicator: Communicator) -> Stream:
        """A default stream is that of the communicator's device, whichever device is current."""
        context = communicator.rank.context
        if self.stream_handle <= PER_THREAD_STREAM:
            stream = self.system.default_stream(context, self.stream_handle == PER_THREAD_STREAM)
        else:
            try:
                stream = Stream.of(self.stream_handle)
            except Failure:
                raise LibraryFailure(C.ncclUnhandledCudaError, "the stream does not exist") from None
        if stream.context.device is not context.device:
            raise LibraryFailure(C.ncclUnhandledCudaError, "the stream is not on the communicator's device")
        return stream_of(self.system, self.api_call, stream.handle)


def _collective(call: _Call, source: int, target: int, code: int | None = None, root: int | None = None) -> int:
    with call.checked(root) as (group, communicator, type):
        is_known = code is None or 0 <= code < C.ncclNumOps or code in communicator.reductions
        require_valid(is_known, f"{code} is no reduction of this communicator")
        if call.length:
            reduction = None if code is None else communicator.reduction(code, type)
            if reduction and type.is_fp8:
                rank = communicator.rank
                require_valid(rank.context.device.arch.number >= _FIRST_WITH_FP8_SUMS, "reducing fp8 needs sm_90")
                require_valid(rank.size > 1 or reduction.factor is None, "a single rank can't scale or average fp8")
            operation = _operation(call, communicator, type, (source, target), reduction, root)
            group.add_operation(communicator.rank, call.stream(communicator), operation)
    return groups.end()


def _operation(
    call: _Call,
    communicator: Communicator,
    type: DataType,
    buffers: tuple[int, int],
    reduction: Reduction | None,
    root: int | None,
) -> Operation:
    pattern = _PATTERNS[call.function]
    own, everyone = communicator.rank.number, range(communicator.rank.size)
    words = f"{call.length:,} x {type.name}" + (f", {reduction.name}" if reduction else "")
    words = f"{call.function}({words}{'' if root is None else f', root {root}'})"
    dtype, count = (type.dtype, call.length) if reduction else (_BYTE, call.length * type.dtype.itemsize)
    senders = [root or 0] if pattern.from_root else everyone
    offered = vector("the send buffer", buffers[0], dtype, count * (len(everyone) if pattern.is_sliced else 1), 1)
    return Operation(
        call.function,
        Offer(words, words.replace("ncclBcast", "ncclBroadcast")),
        current_stack(),
        COLLECTIVES,
        everyone,
        own,
        dtype,
        count,
        input=offered if own in senders else None,
        sources=() if pattern.to_root and own != root else senders,
        output=buffers[1],
        part=own if pattern.is_sliced else 0,
        reduction=reduction,
    )


@nccl_api("ncclAllReduce ncclReduceScatter")
def reduce_for_all(
    source: int,
    target: int,
    count: int,
    type: int,
    code: int,
    handle: int,
    stream: int,
    *,
    system: System,
    call: ApiCall,
) -> int:
    return _collective(_Call(system, call, count, type, handle, stream), source, target, code)


@nccl_api("ncclReduce")
def reduce_for_root(
    source: int,
    target: int,
    count: int,
    type: int,
    code: int,
    root: int,
    handle: int,
    stream: int,
    *,
    system: System,
    call: ApiCall,
) -> int:
    return _collective(_Call(system, call, count, type, handle, stream), source, target, code, root)


@nccl_api("ncclAllGather ncclAlltoAll")
def move_among_all(
    source: int, target: int, count: int, type: int, handle: int, stream: int, *, system: System, call: ApiCall
) -> int:
    return _collective(_Call(system, call, count, type, handle, stream), source, target)


@nccl_api("ncclBroadcast ncclGather ncclScatter")
def move_with_root(
    source: int,
    target: int,
    count: int,
    type: int,
    root: int,
    handle: int,
    stream: int,
    *,
    system: System,
    call: ApiCall,
) -> int:
    return _collective(_Call(system, call, count, type, handle, stream), source, target, root=root)


@nccl_api("ncclBcast")
def broadcast_in_place(
    buffer: int, count: int, type: int, root: int, handle: int, stream: int, *, system: System, call: ApiCall
) -> int:
    return _collective(_Call(system, call, count, type, handle, stream), buffer, buffer, root=root)


@nccl_api("ncclSend ncclRecv")
def send_or_receive(
    buffer: int, count: int, type: int, peer: int, handle: int, stream: int, *, system: System, call: ApiCall
) -> int:
    """The sender has the first role, and the receiver the second."""
    arguments = _Call(system, call, count, type, handle, stream)
    with arguments.checked(peer) as (group, communicator, data_type):
        rank, is_send = communicator.rank, arguments.function == "ncclSend"
        parties = (rank.number, peer) if is_send else (peer, rank.number)
        terms = f"{count:,} x {data_type.name}"
        size = count * data_type.dtype.itemsize
        operation = Operation(
            arguments.function,
            Offer(f"{arguments.function}({terms})", terms),
            current_stack(),
            f"{parties[0]} to {parties[1]}",
            parties,
            role=int(not is_send),
            dtype=_BYTE,
            length=size,
            input=vector("the send buffer", buffer, _BYTE, size, 1) if is_send else None,
            sources=() if is_send else (0,),
            output=buffer,
        )
        group.add_operation(rank, arguments.stream(communicator), operation)
    return groups.end()


@nccl_api("ncclGroupStart", before_init=True)
def start_group() -> None:
    groups.start()


@nccl_api("ncclGroupEnd", before_init=True)
def end_group() -> int:
    return groups.end()


@nccl_api("ncclGroupSimulateEnd")
def simulate_group(estimate: int) -> None:
    """The estimate of a group's time is not supported, but the group still ends."""
    groups.end(is_discarded=True)
    raise unsupported("ncclGroupSimulateEnd")


@nccl_api("ncclRedOpCreatePreMulSum")
def create_reduction(out: Pointer, address: int, type: int, residence: int, communicator: Communicator) -> None:
    communicator.require_ready()
    require_or(C.ncclInternalError, type in DATA_TYPES)
    factor = scalar("the scalar", address, DATA_TYPES[type].dtype, residence == C.ncclScalarHostImmediate)
    out[0] = communicator.add_reduction(DATA_TYPES[type], Reduction("PreMulSum", factor=factor))


@nccl_api("ncclRedOpDestroy")
def destroy_reduction(code: int, communicator: Communicator) -> None:
    require_valid(communicator.reductions.pop(code, None), f"{code} is no reduction that this communicator has made")
