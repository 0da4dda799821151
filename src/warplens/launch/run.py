"""Run a launch to its end, on one host thread or several.

Compiled code returns to Python after each *poll interval*, which is a fixed number of warp instructions. That lets
Ctrl-C, a budget or another thread's fault end a kernel, and lets more blocks start when the running ones wait for them.
The thread that calls `Run` is the main thread, and the others are *helpers*.
"""

import functools
import queue
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from warplens.codegen.variants import Stepping
from warplens.launch import faults, nesting, threads
from warplens.launch.arguments.fragments import lane_values
from warplens.launch.instruments import Instrument
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer
from warplens.launch.observers import Observer
from warplens.launch.output import write_unchanged
from warplens.launch.queued import Origin
from warplens.launch.spinning import SpinDetector
from warplens.launch.tiering import Tiering
from warplens.launch.worker import Worker, register_words
from warplens.native.linking import address_of, callable_of
from warplens.native.records import array_at
from warplens.program.arch import ALL_LANES
from warplens.program.operands import CARRY
from warplens.runtime import scheduler
from warplens.runtime.control import grid
from warplens.runtime.state import MOST_OBSERVERS, Block, Stop, Warp

_RESIDENT_BYTES = 128 << 20  # Running blocks get more memory than this only if they seem to wait for others.
_POLL_SECONDS = 0.02
_FIRST_ADMISSION = 32  # After this many poll intervals in which no block ends, any kernel gets more blocks.


class Run:
    """One run of a launch, under any set of observers. They don't see its child grids, which go to `run_child`."""

    def __init__(self, launch: Launch, *observers: Observer, run_child: nesting.RunChild | None = None) -> None:
        self.launch = launch
        self._run_child = run_child or _run_plainly
        self.workers: list[Worker] = []
        self._observers = observers
        self._progress = launch.request.progress
        self._write = launch.request.output or _to_stdout
        self._enter = callable_of(scheduler.run)
        self._helpers: list[threading.Event] = []
        self._handed_over: queue.SimpleQueue[Worker | BaseException | None] = queue.SimpleQueue()
        self._helping = 0
        self._cancelled = False
        self._joining = threading.Lock()

        self._instruments = _instruments(launch, observers)
        self._host_threads = 1 if self._instruments else launch.host_threads
        if launch.request.late_buffers and launch.executable.needs.may_wait and self._host_threads == 1:
            self._enter = functools.partial(launch.request.late_buffers.run, self._adopt_buffers, self._enter)
        self._translation = launch.executable.translation(self._instruments)
        launch.record.host_threads = self._host_threads
        self._subscribe()
        self._tiering = Tiering(launch, self._translation)
        self.first_worker = self._new_worker()

    def _subscribe(self) -> None:
        """Give the runtime each observer's selection and functions, and the single-stepping code if any needs that."""
        record = self.launch.record
        assert len(self._observers) <= MOST_OBSERVERS
        record.subscription_count = len(self._observers)
        for position, observer in enumerate(self._observers):
            events = observer.events
            subscription = record.subscriptions[position]
            subscription.selection = observer.selection.address
            subscription.needs_steps = events.needs_steps
            subscription.on_unit_access = address_of(events.on_unit_access) if events.on_unit_access else 0
            subscription.on_tensor_access = address_of(events.on_tensor_access) if events.on_tensor_access else 0
            subscription.on_block_start = address_of(events.on_block_start) if events.on_block_start else 0
        if any(observer.events.needs_steps for observer in self._observers):
            stepping = Stepping(tuple(observer.events for observer in self._observers))
            record.observed_code = array_at(self._translation.compiled.table(stepping))

    def _adopt_buffers(self, buffers: list[Buffer]) -> None:
        """Let the paused kernel reach memory that the program has just allocated, and may be about to hand to it."""
        if self.launch.adopt(buffers):
            self.first_worker.use_new_windows()
            for observer in self._observers:
                observer.on_new_windows()

    def _first_slots(self) -> int:
        """Return how many blocks a worker runs together at first.

        Blocks of a cluster or a cooperative grid need each other.
        """
        launch = self.launch
        slots = -(-launch.blocks // self._host_threads) if launch.request.cooperative else 1
        slots += -slots % launch.record.cluster_blocks
        return max(slots, min(launch.blocks, grid.SHUFFLED_BLOCKS)) if launch.seed else slots

    @property
    def retired(self) -> int:
        """The number of warp instructions that all workers have run."""
        return sum(worker.record.retired for worker in self.workers)

    def finish(self) -> None:
        """Run the grid and its children to the end."""
        for _ in self.pauses():
            pass

    def run_blocks(self, blocks: range, instructions: int | None = None) -> None:
        """Run only some whole clusters, on one host thread. With `instructions`, abandon them after about that many."""
        record = self.launch.record
        record.next_block = blocks.start
        record.blocks = blocks.stop
        try:
            if instructions is None:
                self.finish()
            else:
                self.first_worker.record.deadline = instructions
                self._advance(self.first_worker)
        finally:
            record.next_block = 0
            record.blocks = self.launch.blocks

    def resume(self, stop: Stop) -> None:
        """Finish a run that the first worker has restarted by itself, and that has just returned `stop`."""
        self._tiering.start()
        self._cancelled = False
        self._helpers = []
        self.workers = [self.first_worker]
        if stop is not Stop.NONE:
            self._serve(self.first_worker, stop)
        self.finish()

    def final_registers(self) -> dict[str, NDArray[Any]]:
        """Return the registers that a fragment wrote or was given, by name."""
        launch = self.launch
        warp = self.first_worker.first_warp
        shown = (r for r in sorted({*launch.executable.written, *launch.registers}) if r.file != "CC" or r == CARRY)
        return {str(r): lane_values(r, register_words(warp, r), launch.threads) for r in shown}

    def pauses(self, every_poll: bool = False) -> Iterator[Worker]:
        """Run the launch, and yield each worker that an observer has stopped.

        With `every_poll`, also yield each worker after each of its poll intervals.
        """
        yield from self._own_pauses(every_poll)
        nesting.run_children(self.launch, self.retired, self._run_child)

    def finish_own_grid(self) -> int:
        """Run this grid, and leave its children in its queue. Return the number of warp instructions that it ran."""
        for _ in self._own_pauses(every_poll=False):
            pass
        return self.retired

    def _own_pauses(self, every_poll: bool) -> Iterator[Worker]:
        """Run the main thread's workers in turn, adopt those of the helpers, and look for deadlocks."""
        mine = [self.first_worker]
        detector = SpinDetector(self.launch, self._translation)
        try:
            while mine or self._helping:
                if self.launch.request.cooperative or self.first_worker.record.retired:
                    self._start_helpers()
                for worker in list(mine):
                    worker.record.deadline = self._deadline(worker)
                    while (stop := self._advance(worker)) is Stop.OBSERVER:
                        yield worker
                    if stop is Stop.FINISHED:
                        mine.remove(worker)
                    elif every_poll:
                        yield worker
                alone = not self._helping
                if self._adopt(mine) or not alone and len(mine) > 1:
                    detector.reset()
                elif mine and self._is_stuck(mine, detector) and alone:
                    self._refuse_deadlock(mine, detector)
                if self._progress:
                    self._progress(sum(w.record.finished for w in self.workers), self.launch.blocks, self.retired)
        finally:
            self._cancelled = True
            for helper in self._helpers:
                helper.wait()

    def _refuse_deadlock(self, workers: list[Worker], detector: SpinDetector) -> None:
        """Raise a fault if the spinning workers will never make progress."""
        block = _running_block(workers)
        if block and detector.is_deadlock():
            raise faults.in_running_warp(self.launch, block, "deadlock", detector.cause)

    def _new_worker(self) -> Worker:
        with self._joining:
            number = len(self.workers)
            worker = Worker(self.launch, number, self._first_slots(), self._translation.registers, self._instruments)
            for position, observer in enumerate(self._observers):
                worker.record.observer_states[position] = observer.attach(number)
            self.workers.append(worker)
        return worker

    def _start_helpers(self) -> None:
        """Start the other host threads.

        That takes longer than a small launch, so the caller waits until the first poll interval is over.
        """
        launch = self.launch
        most = self._host_threads
        if not launch.request.cooperative:
            most = min(most, max(_RESIDENT_BYTES // self.first_worker.slot_bytes, 1))
        while len(self._helpers) + 1 < most and launch.record.next_block < launch.blocks:
            self._helpers.append(threads.start(self._help))
            self._helping += 1

    def _help(self) -> None:
        """Run a new worker on a helper thread.

        A worker that pauses is handed over to the main thread. So is one that spins, since only the main thread can
        tell a deadlock from a long wait.
        """
        detector = SpinDetector(self.launch, self._translation)
        try:
            worker = self._new_worker()
            while not self._cancelled:
                worker.record.deadline = self._deadline(worker)
                if (stop := self._advance(worker)) is Stop.FINISHED:
                    self._handed_over.put(None)
                    return
                if stop is Stop.OBSERVER or self._is_stuck([worker], detector):
                    self._handed_over.put(worker)
                    return
        except BaseException as error:
            self._handed_over.put(error)

    def _adopt(self, mine: list[Worker]) -> bool:
        """Take one helper's outcome: add its worker to `mine`, or raise its error.

        Return whether a helper had ended.
        """
        try:
            item = self._handed_over.get(block=not mine and self._helping > 0, timeout=_POLL_SECONDS)
        except queue.Empty:
            return False
        self._helping -= 1
        if isinstance(item, BaseException):
            raise item
        mine += [item] if item else []
        return True

    def _deadline(self, worker: Worker) -> int:
        """Return the count of instructions at which a worker's next poll interval ends."""
        most = scheduler.POLL_INSTRUCTIONS if self.retired else scheduler.FIRST_POLL_INSTRUCTIONS
        left = most if self.launch.budget is None else max(self.launch.budget + 1 - self.retired, 1)
        return worker.record.retired + min(left, most)

    def _advance(self, worker: Worker) -> Stop:
        """Run a worker for one poll interval, or until it finishes or an observer stops it. Serve its other stops."""
        launch = self.launch
        record = worker.record
        before = worker.record.retired
        while (stop := Stop(self._enter(record.address))) not in (Stop.NONE, Stop.FINISHED, Stop.OBSERVER):
            self._serve(worker, stop)
            if self._cancelled:
                return Stop.NONE
        self._tiering.count(record.retired - before)
        if launch.budget is not None and self.retired > launch.budget:
            block = _running_block([worker]) or Block.at(record.blocks[0])
            raise faults.in_running_warp(
                launch, block, "budget", f"the launch is past its budget of {launch.budget:,} warp instructions"
            )
        return stop

    def _serve(self, worker: Worker, stop: Stop) -> None:
        """Give a stopped worker the code or the call that it needs, or else raise its fault."""
        launch = self.launch
        record = worker.record
        warp = Warp.at(worker.record.warp)
        if stop is Stop.NEEDS_CODE:
            self._translation.compiled.provide(warp.code.address, record.pc, warp.active == ALL_LANES)
        elif stop is Stop.RUNTIME_CALL:
            from warplens.launch import runtime_calls

            runtime_calls.call(launch, warp, record.pc, record.detail, self._write)
        else:
            raise faults.explain(launch, record)

    def _is_stuck(self, workers: list[Worker], detector: SpinDetector) -> bool:
        """Return whether workers spin and no more blocks can be started.

        Blocks may wait for others that a GPU would be running too, so this starts more of them while none finishes.
        Blocks that spin or poll get the company of as many as the GPU holds, whatever memory that takes.
        """
        spins = detector.spins(workers)
        launch = self.launch
        worker = workers[0]
        stalled = detector.stalled
        is_long = stalled >= _FIRST_ADMISSION and stalled.bit_count() == 1
        is_overdue = stalled > 2 if launch.executable.needs.may_wait else is_long
        unstarted = launch.record.blocks - launch.record.next_block
        if not (spins or is_overdue) or unstarted <= 0:
            return spins
        most = launch.resident_limit
        if not (spins or is_long and self._polls(worker)):
            most = min(most, _RESIDENT_BYTES // worker.slot_bytes)
        free_slots = most - sum(len(each.slots) for each in self.workers)
        if free_slots <= 0:
            return spins
        worker.grow(len(worker.slots) + min(free_slots, unstarted, (7 if spins else 1) * len(worker.slots)))
        if spins:
            detector.reset()
        return False

    def _polls(self, worker: Worker) -> bool:
        """Return whether any of a worker's warps is in a loop in which it may wait for another block."""
        executable = self.launch.executable
        pcs = (warp.pc for warp in worker.running_warps())
        return executable.needs.may_wait and not executable.polling_instructions.isdisjoint(pcs)


def _run_plainly(child: Launch, origin: Origin) -> int:
    return Run(child).finish_own_grid()


def _instruments(launch: Launch, observers: Sequence[Observer]) -> list[Instrument]:
    """Collect a run's instruments. A random schedule comes last, so that observers see the kernel's own accesses."""
    instruments = [observer.instrument for observer in observers if observer.instrument]
    if launch.seed:
        from warplens.launch.random_schedule import RandomSchedule

        instruments.append(RandomSchedule())
    assert len({instrument.scratch_owner for instrument in instruments}) == len(instruments), (
        "an instrument runs only once"
    )
    return instruments


def _to_stdout(text: str) -> None:
    if sys.stdout:
        write_unchanged(sys.stdout, text)


def _running_block(workers: list[Worker]) -> Block | None:
    return next((block for worker in workers for block in worker.running_blocks()), None)
