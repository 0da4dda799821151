"""The command that runs a group's operations for one rank. They all progress together, as in one of NCCL's kernels."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from warplens.api import listeners
from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import ChainCursor
from warplens.dropin.checking.order import VectorClock
from warplens.dropin.checking.stream_races import CheckContext, StreamRaceDetector
from warplens.dropin.libraries.nccl.deadlocks import Host
from warplens.dropin.libraries.nccl.operations import COLLECTIVES, Exchange, Operation
from warplens.dropin.libraries.nccl.problems import Problem
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.libraries.nccl.waits import WATCH_SECONDS, Wait
from warplens.dropin.model import pages
from warplens.dropin.model.events import RecordEvent, WaitForEvent
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.model.queues import Command, ContextWork, Continuation
from warplens.dropin.model.sequences import CommandSequence
from warplens.dropin.model.timeline import PATIENCE_SECONDS
from warplens.dropin.status import Failure, Status

if TYPE_CHECKING:
    from warplens.dropin.clock.order import TimeCursor

_SHORTEST_PAUSE_SECONDS = 0.0001
_LONGEST_PAUSE_SECONDS = 0.02
_SECONDS_AT_EXIT = 300
"""How long a program that has ended still waits for a peer that is alive."""
_STUCK_POLLS = 5


class Launch(Command):
    """A batch as a stream or a graph is given it. Each submission puts it after the rank's previous batch."""

    node_type = C.CU_GRAPH_NODE_TYPE_KERNEL

    def __init__(self, rank: Rank, operations: Sequence[Operation]) -> None:
        self._rank = rank
        self._operations = operations

    @property
    def name(self) -> str:
        return self._operations[0].function

    def submitted(self, work: ContextWork) -> Command:
        for listener in listeners.active:
            for operation in self._operations:
                listener.note_library_call(operation.function)
        event = self._rank.last_batch
        commands = WaitForEvent(event), _Batch(self._rank, self._operations), RecordEvent(event)
        return CommandSequence(work, commands).submitted(work)


class _Batch(Command):
    def __init__(self, rank: Rank, operations: Sequence[Operation]) -> None:
        self._rank = rank
        self._operations = operations
        self._check_contexts: list[CheckContext | None] = [None] * len(operations)
        self._started_after: VectorClock = {}

    def submitted(self, work: ContextWork) -> Command:
        return _Batch(self._rank, self._operations)

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        """Nothing orders a group's operations, except the sends to one peer and the receives from one."""
        self._started_after = cursor.clock
        cursor.join(detector.order.promise(self._rank.learned))
        cursor.primaries = ()
        branches: dict[object, ChainCursor] = {}
        for position, operation in enumerate(self._operations):
            key = position if operation.channel == COLLECTIVES else (operation.channel, operation.role)
            if len(self._operations) == 1:
                branches[key] = cursor
            elif key not in branches:
                chain = cursor.chain, "group", len(branches)
                branches[key] = replace(cursor, chain=chain, where=f"a group in {cursor.where}", stack=operation.stack)
            self._check_contexts[position] = CheckContext(detector, branches[key].next_timestamp(), cursor.listener)
        cursor.join(*(branch.clock for branch in branches.values()))
        return self

    def timed(self, cursor: "TimeCursor") -> Command:
        from warplens.dropin.libraries import shapes

        for operation in self._operations:
            shapes.add_call(cursor, operation.function, [*operation.inputs, *operation.outputs.values()], None)
        return self

    def start(self) -> Continuation:
        return self._run

    def _run(self) -> None:
        rank = self._rank
        if rank.is_aborted:
            return
        if rank.departure:
            cause = f"{self._operations[0].function} can't run, since its rank {rank.departure.reason}"
            raise Failure(Status.LAUNCH_FAILED, cause)
        rank.started_after = self._started_after
        outbox = IpcHandle.for_file(pages.new_file(0))
        is_complete = False
        try:
            pairs = zip(self._operations, self._check_contexts, strict=True)
            attendances = [Exchange(rank, operation, outbox, context).attendance for operation, context in pairs]
            with Wait(rank, attendances, in_stream=True) as wait:
                is_complete = self._finish(wait)
        finally:
            if not is_complete:
                rank.fail()
            os.close(outbox.file)

    @property
    def _is_cancelled(self) -> bool:
        return self._rank.is_aborted or bool(self._rank.context.work.fault)

    def _finish(self, wait: Wait) -> bool:
        """Poll until the wait ends, and return whether the operations have all completed."""
        timeline = self._rank.context.work.timeline
        start = time.monotonic()
        try:
            while not wait.is_over():
                if self._is_cancelled:
                    return False
                now = time.monotonic()
                if now - start < _SECONDS_AT_EXIT:
                    timeline.last_wait_for_peer = now
                time.sleep(min(max((now - start) / 8, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
        except Problem as problem:
            self._give_up(problem, wait)
            return False
        return True

    def _give_up(self, problem: Problem, wait: Wait) -> None:
        """A GPU would hang here until the program aborts. If the program does not, end the context with a fault."""
        if self._is_cancelled:
            return
        if not problem.is_recovery:
            problem.report()
        self._rank.fail(problem)
        deadline = time.monotonic() + PATIENCE_SECONDS
        stuck_polls = 0
        while stuck_polls < _STUCK_POLLS and time.monotonic() < deadline:
            time.sleep(WATCH_SECONDS)
            if self._is_cancelled:
                return
            state = wait.publish()
            stuck_polls = stuck_polls + 1 if state.is_quiet and state.host == Host.WAITS else 0
        if problem.is_recovery:
            problem.report()
        raise Failure(Status.LAUNCH_TIMEOUT)
