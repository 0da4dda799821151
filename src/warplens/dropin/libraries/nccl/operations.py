"""One rank's side of a collective, a send or a receive: what it offers, and what it makes of the others' offers."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.stream_races import CheckContext
from warplens.dropin.libraries.datatypes import Array, DType
from warplens.dropin.libraries.nccl.board import Offer
from warplens.dropin.libraries.nccl.meetings import Attendance
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.libraries.nccl.reductions import Reduction
from warplens.dropin.libraries.operands import Computation, vector
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.status import Failure

COLLECTIVES = "collective"
"""The channel of all collectives. Each direction between two ranks has a channel for its sends and receives."""

_REMEDY = (
    "record an event after one, for the other to wait for (in PyTorch, call `wait` on an asynchronous call's work)"
)


class Operation(NamedTuple):
    """A call that moves data in parts of `length` elements.

    The rank offers its `input`. From the offer of each role in `sources` it takes the part that has the number `part`.
    It reduces those parts to one at the address `output`, or without a reduction, puts them there in a row.
    """

    function: str
    offer: Offer
    stack: HostStack
    channel: str
    parties: Sequence[int]
    role: int
    dtype: DType
    length: int
    input: StridedArray | None
    sources: Sequence[int]
    output: int
    part: int = 0
    reduction: Reduction | None = None

    @property
    def outputs(self) -> dict[int, StridedArray]:
        """The arrays that are written, by the roles that they come from. A part that is in place already has none."""
        if self.reduction:
            return {role: self._output(0) for role in self.sources[:1]}
        arrays = {role: self._output(position) for position, role in enumerate(self.sources)}
        own = self.input.address + self.part * self.part_bytes if self.input else None
        return {role: each for role, each in arrays.items() if (role, each.address) != (self.role, own)}

    @property
    def part_bytes(self) -> int:
        return self.length * self.dtype.itemsize

    @property
    def inputs(self) -> list[StridedArray]:
        factor = self.reduction and self.reduction.factor
        return [each for each in (self.input, factor) if isinstance(each, StridedArray)]

    def _output(self, position: int) -> StridedArray:
        address = self.output + position * self.part_bytes
        return vector("the receive buffer", address, self.dtype, self.length, 1).written()


class _Reader(Computation):
    """Finds and checks operands ahead of the computation that reports their accesses."""

    def view(self, operand: StridedArray) -> Array:
        return self._array(operand)


class Exchange:
    """One run of an operation. It appends its input to the file `outbox`, from which the other ranks read."""

    def __init__(self, rank: Rank, operation: Operation, outbox: IpcHandle, check_context: CheckContext | None) -> None:
        self._rank = rank
        self._operation = operation
        self._check_context = check_context
        reader = _Reader(operation.function, rank.context.device, _copy, (), None)
        reader.check_context = check_context
        start = os.lseek(outbox.file, 0, os.SEEK_CUR)
        if operation.input:
            with open(outbox.file, "wb", closefd=False) as file:
                file.write(reader.view(operation.input).view(np.uint8).data)
        factor = operation.reduction.factor if operation.reduction else None
        factor = reader.view(factor) if isinstance(factor, StridedArray) else factor
        offer = operation.offer._replace(data=[outbox, start, None if factor is None else factor.tobytes().hex()])
        key = rank.next_key(operation.channel, operation.role)
        self.attendance = Attendance(rank, key, operation.parties, operation.role, offer, operation.stack, self._take)

    def _take(self, offers: list[Offer]) -> None:
        operation = self._operation
        outputs = operation.outputs
        roles = operation.sources if operation.reduction else list(outputs)
        parts = [self._read(role, offers[role]) for role in roles]
        self._learn_from(roles)
        write: Callable[..., None] = _copy
        if operation.reduction and outputs:
            texts = (offers[role].data[2] for role in roles)
            factors = [np.frombuffer(bytes.fromhex(text), operation.dtype) if text else None for text in texts]
            write = functools.partial(operation.reduction.apply, factors)
        # The inputs are operands too, so that the checker has all of the call's accesses in one command.
        inputs = operation.inputs
        operands = [*inputs, *outputs.values(), *parts]
        device = self._rank.context.device
        step = Computation(operation.function, device, lambda *arrays: write(*arrays[len(inputs) :]), operands, None)
        step.check_context = self._check_context
        step.remedy = _REMEDY
        step.run()

    def _read(self, role: int, offer: Offer) -> Array:
        operation = self._operation
        outbox, start, _ = offer.data
        part = np.empty(operation.length, operation.dtype)
        try:
            with open(IpcHandle(*outbox).open(os.O_RDONLY), "rb") as file:
                file.seek(start + operation.part * operation.part_bytes)
                file.readinto(part.view(np.uint8).data)
        except Failure:  # A rank that departs says so before it closes its file.
            self._rank.board.update()
            peer = operation.parties[role]
            departure = self._rank.board.departures.get((self._rank.communicator, peer))
            raise self.attendance.in_vain(peer, departure) from None
        return part

    def _learn_from(self, roles: Sequence[int]) -> None:
        """Under `--check`, what came before the batch of a sender in this process comes before this batch's end."""
        if (context := self._check_context) and self._rank.learned in context.timestamp.clock:
            places = ((self._rank.communicator, self._operation.parties[role]) for role in roles)
            senders = filter(None, map(Rank.of_this_process.get, places))
            if clocks := [each.started_after for each in senders if each is not self._rank]:
                with self._rank.context.work.timeline.lock:
                    context.detector.order.learn(self._rank.learned, context.timestamp.clock, clocks)


def _copy(*arrays: Array) -> None:
    """Copy the second half of the arrays to the first."""
    half = len(arrays) // 2
    for target, part in zip(arrays[:half], arrays[half:], strict=True):
        target[...] = part
