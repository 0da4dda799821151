"""Run a launch to its end, on one host thread or several.

Compiled code returns to Python after each *poll interval*, which is a number of warp instructions. That lets
Ctrl-C, a budget or another thread's fault end a kernel, and lets more blocks start when the running ones wait for them.
Only the main thread polls. `launch.team` has the helpers, which run on until their workers stop or are recalled.
"""

import functools
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from warplens.codegen.variants import Stepping
from warplens.launch import admission, faults, nesting
from warplens.launch.arguments.fragments import lane_values
from warplens.launch.counters import Counters
from warplens.launch.instruments import Instrument
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer
from warplens.launch.observers import Observer
from warplens.launch.output import write_unchanged
from warplens.launch.queued import Origin
from warplens.launch.request import Request
from warplens.launch.stalls import StallMonitor
from warplens.launch.team import Team
from warplens.launch.tiering import Tiering
from warplens.launch.worker import SlotLayout, Worker, register_words
from warplens.native.linking import address_of, callable_of
from warplens.native.records import array_at
from warplens.program.arch import ALL_LANES
from warplens.program.operands import CARRY
from warplens.runtime import scheduler
from warplens.runtime.state import MOST_OBSERVERS, Block, Stop, Warp

_UNLIMITED = 1 << 62


class Run:
    """One run of a launch, under any set of observers. They don't see its child grids, which go to `run_child`.

    With `threads`, the run starts on that many and may take more, even if an observer has an instrument.
    """

    _shares = 1
    """How many times as long as usual it takes to set a worker up."""

    def __init__(
        self, launch: Launch, *observers: Observer, run_child: nesting.RunChild | None = None, threads: int = 0
    ) -> None:
        self.launch = launch
        self._run_child = run_child or _run_plainly
        self._observers = observers
        self._enter = callable_of(scheduler.run)

        instruments = _instruments(launch, observers)
        self._most_threads = 1 if instruments and not threads else launch.host_threads
        # An observer follows a block on one worker, so it must not be moved once it has started.
        self._first_threads = self._most_threads if launch.request.cooperative and observers else threads
        if launch.request.late_buffers and launch.executable.needs.may_wait and self._most_threads == 1:
            self._enter = functools.partial(launch.request.late_buffers.run, self._adopt_buffers, self._enter)
        coverage = launch.request.coverage
        self._coverage = coverage if coverage and coverage.counts(launch.kernel) else None
        self._translation = launch.executable.translation(instruments, has_probes=bool(self._coverage))
        self._subscribe()
        self._layout = SlotLayout(launch, self._translation.registers, instruments)
        if not launch.request.cooperative:
            self._most_threads = min(self._most_threads, max(admission.RESIDENT_BYTES // self._layout.slot_bytes, 1))
        self._start()

    def _start(self) -> None:
        launch = self.launch
        self._progress = launch.request.progress
        self._tiering = Tiering(launch, self._translation)
        self.first_worker = self._new_worker(0, admission.first_slots(launch))
        self._team = Team(launch, self.first_worker, self._most_threads, self._shares)

    def release(self) -> None:
        """Free a finished run's workers and its launch's arguments. Only `restart` may follow.

        A launch of the same shape will most likely be as long. So after a long one, the next starts on all threads.
        """
        self._first_threads = self._team.limit if self._team.was_busy and not self.launch.request.cooperative else 0
        del self.first_worker, self._team, self._progress
        self.launch.release_arguments()

    def restart(self, request: Request) -> None:
        """Make a released run as new, for a request that `Launch.rebind` accepts."""
        self.launch.rebind(request)
        self._layout.use_new_windows()
        self._start()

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
            subscription.before_unit_store = address_of(events.before_unit_store) if events.before_unit_store else 0
            subscription.on_tensor_access = address_of(events.on_tensor_access) if events.on_tensor_access else 0
            subscription.on_tensor_tile = address_of(events.on_tensor_tile) if events.on_tensor_tile else 0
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

    @property
    def workers(self) -> list[Worker]:
        return self._team.workers

    @property
    def retired(self) -> int:
        """The number of warp instructions that all workers have run."""
        return sum([worker.retired for worker in self._team.workers])

    @property
    def seconds_left(self) -> float:
        """An estimate of how long one thread would take for the blocks that have not started."""
        return self._team.seconds_left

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
                self._account(0)
        finally:
            record.next_block = 0
            record.blocks = self.launch.blocks

    def resume(self, stop: Stop) -> None:
        """Finish a run that the first worker has restarted by itself, and that has just returned `stop`."""
        self._tiering.start()
        if stop is not Stop.NONE:
            self._serve(self.first_worker, stop)
        self.finish()
        self._team = Team(self.launch, self.first_worker, self._most_threads, self._shares)
        self.first_worker.grow(admission.first_slots(self.launch))  # Helpers may have taken some of its slots.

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

    def _own_pauses(self, every_poll: bool) -> Generator[Worker, None, None]:
        """Run the main thread's workers in turn. Between their poll intervals, attend to the helpers and to stalls."""
        launch = self.launch
        team = self._team
        stalls = StallMonitor(launch, self._translation, team)
        retired = 0
        try:
            if self._first_threads:
                team.grow(min(self._first_threads, team.limit) - 1, self._new_worker, self._allowance(retired))
            while team.own or team.has_lent:
                for worker in list(team.own):
                    before = worker.record.retired
                    worker.record.deadline = before + min(self._interval(before, stalls), self._allowance(retired))
                    team.lead(worker)
                    while (stop := self._advance(worker)) is Stop.OBSERVER:
                        yield worker
                    stalls.count(worker.record.retired - before)
                    if stop is Stop.FINISHED:
                        team.own.remove(worker)
                    elif every_poll:
                        yield worker
                retired = self._account(retired)
                if team.own and team.may_grow and (count := team.wanted()):
                    team.grow(count, self._new_worker, self._allowance(retired))
                stalls.inspect()
                for worker, stop in team.take_back():
                    if stop is Stop.OBSERVER:
                        yield worker
                    elif stop is not Stop.NONE:
                        self._serve(worker, stop)
                team.spread(self._allowance(retired), stalls.spinning)
                if self._progress:
                    self._progress(team.finished, launch.blocks, retired)
        finally:
            team.disband()
        if len(team.workers) > 1:
            self._account(retired)

    def _new_worker(self, number: int, slots: int) -> Worker:
        worker = Worker(self._layout, number, slots)
        for position, observer in enumerate(self._observers):
            worker.record.observer_states[position] = observer.attach(number)
        if self._coverage:
            self._give_counters(worker, self._coverage.lend(self.launch.kernel, self._translation.counters, worker))
        return worker

    def _give_counters(self, worker: Worker, counters: Counters) -> None:
        worker.record.counters = array_at(counters)

    def _interval(self, retired: int, stalls: StallMonitor) -> int:
        """Return the length of a worker's next poll interval. They are short until the team knows its pace.

        Optimized code on one thread has nothing to wait for, and is quick, so it runs until an inspection is due.
        """
        if not retired:
            return scheduler.FIRST_POLL_INSTRUCTIONS
        team = self._team
        interval = min(3 * retired if team.is_guessing else _UNLIMITED, scheduler.POLL_INSTRUCTIONS)
        if len(team.workers) > 1:
            return interval
        is_slow = self._observers or self.launch.executable.needs.multiplies_matrices
        is_steady = self._tiering.is_optimized and not (is_slow or team.may_grow)
        return stalls.until_due if is_steady else min(interval, stalls.until_due)

    def _allowance(self, retired: int) -> int:
        """Return how many more instructions take the launch past its budget."""
        return _UNLIMITED if self.launch.budget is None else max(self.launch.budget + 1 - retired, 1)

    def _advance(self, worker: Worker) -> Stop:
        """Run a worker until its deadline, or until it finishes or an observer stops it. Serve its other stops."""
        while True:
            start = time.perf_counter()
            stop = Stop(self._enter(worker.record.address))
            self._team.seconds += time.perf_counter() - start
            if stop in (Stop.NONE, Stop.FINISHED, Stop.OBSERVER):
                return stop
            self._serve(worker, stop)

    def _account(self, counted: int) -> int:
        """Count the instructions after the first `counted` towards the tiers and the budget. Return the new total."""
        launch = self.launch
        retired = self.retired
        self._tiering.count(retired - counted)
        self._translation.compiled.save()
        if launch.budget is not None and retired > launch.budget:
            self._team.recall()
            block = self._team.running_block() or Block.at(self.first_worker.record.blocks[0])
            raise faults.in_running_warp(
                launch, block, "budget", f"the launch is past its budget of {launch.budget:,} warp instructions"
            )
        return retired

    def _serve(self, worker: Worker, stop: Stop) -> None:
        """Give a stopped worker the code or the call that it needs, or else raise its fault."""
        launch = self.launch
        record = worker.record
        warp = Warp.at(worker.record.warp)
        if stop is Stop.NEEDS_CODE:
            self._translation.compiled.provide(warp.code.address, record.pc, warp.active == ALL_LANES)
        elif stop is Stop.RUNTIME_CALL:
            from warplens.launch import runtime_calls

            runtime_calls.call(launch, warp, record.pc, record.detail, launch.request.output or _to_stdout)
        else:
            self._translation.compiled.save()
            raise faults.explain(launch, record)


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
