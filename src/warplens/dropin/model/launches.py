"""The command that runs a kernel: plainly, watched, counted or timed, as the session's settings say."""

import contextlib
import copy
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from warplens.api import listeners
from warplens.api.kernel import Kernel
from warplens.api.listeners import PendingLaunch
from warplens.checks.finding import Finding
from warplens.dropin import coverage, pytorch
from warplens.dropin.abi import C
from warplens.dropin.checking import post_launch, special_floats
from warplens.dropin.checking.cursor import ChainCursor
from warplens.dropin.checking.dependent_launches import KernelRun
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.stream_races import CheckContext, StreamRaceDetector
from warplens.dropin.gpu_choice import model_of
from warplens.dropin.launch_selection import LaunchSelector
from warplens.dropin.model.code import Function, LaunchConfig
from warplens.dropin.model.devices import Context
from warplens.dropin.model.launch_contexts import LaunchContext
from warplens.dropin.model.memory import Allocation
from warplens.dropin.model.queues import Command, ContextWork, Continuation
from warplens.dropin.model.resources import FunctionResources
from warplens.dropin.session import Settings, not_run, report
from warplens.dropin.status import Failure, Status
from warplens.errors import Error, KernelFault
from warplens.launch.memory.address_space import ResidentArguments
from warplens.launch.repeating import Repeater
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.program.addresses import DEFAULT_STACK_BYTES
from warplens.program.names import shortened

if TYPE_CHECKING:
    from warplens.api.stored import StoredLaunch
    from warplens.dropin.clock.operations import Operation
    from warplens.dropin.clock.order import TimeCursor
    from warplens.launch.observers import Observer

_FAULTS = {
    "assert": Status.ASSERT,
    "bad-branch": Status.INVALID_PC,
    "deadlock": Status.LAUNCH_TIMEOUT,
    "misaligned": Status.MISALIGNED_ADDRESS,
    "out-of-bounds": Status.ILLEGAL_ADDRESS,
    "stack-overflow": Status.ILLEGAL_ADDRESS,
}
_MAX_ACCEPTED_CONFIGS = 4096


class LaunchPolicy:
    """The session's settings for how launches run, and for which of them are saved."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_plain = not (settings.check or settings.stats or settings.capture or settings.time)
        self.failures = None
        if settings.failures is not None:
            from warplens.dropin.failures import FailureKeeper

            self.failures = FailureKeeper(settings.failures)
            self.is_plain = False
        self.trial: list[float] | None = None
        """While an autotuner tries a configuration, this collects the predicted microseconds of its launches."""
        self._numbers = itertools.count()
        self._selector = LaunchSelector(Path(settings.capture), settings.launches) if settings.capture else None

    @functools.cached_property
    def gpu(self) -> str | None:
        """The timing model's name for the emulated GPU, or None if there is no model for it."""
        return model_of(self.settings)

    def file_for(self, kernel: Kernel) -> Path | None:
        """Count a launch, and return the file to save it in, or None if it is not selected."""
        if not self._selector:
            return None
        return self._selector.file_for(next(self._numbers), kernel.name, kernel, os.getpid())


class KernelLaunch(Command):
    """The command that runs a kernel with given parameters."""

    node_type = C.CU_GRAPH_NODE_TYPE_KERNEL
    overlaps_previous = False
    """Whether a GPU may start the kernel before the previous one in its stream has ended."""
    kernel_run: KernelRun | None = None
    operation: "Operation | None" = None
    """Under `--time`, `timed` sets this on the copy of the launch that will run."""
    receivers: Sequence[Callable[[PendingLaunch], None]] = ()
    """The functions that want to see the launch just before it runs."""
    tensors = listeners.NO_TENSORS
    """For the `receivers`, PyTorch's tensors as they were when the launch was submitted."""

    def __init__(
        self, policy: LaunchPolicy, context: Context, function: Function, config: LaunchConfig, parameters: bytes
    ) -> None:
        self.policy = policy
        self.context = context
        self.function = function
        self.config = _accepted(function, context, config)
        self.parameters = parameters
        self.kernel = function.kernel(context)
        textures = context.device.textures
        self._textures = textures.table
        self._stack_bytes = context.limits[C.CU_LIMIT_STACK_SIZE]
        self._key = (self.kernel, self.config, self._stack_bytes, textures.changes)

    def with_config(self, config: LaunchConfig) -> "KernelLaunch":
        return KernelLaunch(self.policy, self.context, self.function, config, self.parameters)

    def submitted(self, work: ContextWork) -> "KernelLaunch":
        """Tell the listeners, and refresh the textures: a graph's kernel sees those that exist at its launch."""
        launch = self if self._textures is self.context.device.textures.table else self.with_config(self.config)
        if listeners.active and self.policy.trial is None:
            launch = copy.copy(launch)
            launch.receivers = listeners.expect(self.kernel.internal, work.wait_unnoticed)
            launch.tensors = pytorch.live_tensors() if launch.receivers else {}
        return launch

    def start(self) -> Continuation | None:
        """Run a short plain launch at once if it was prepared before, and leave any other to the stream's thread."""
        for receiver in self.receivers:
            receiver(self._pending())
        if self.policy.trial is not None:
            return functools.partial(self._try, self.policy.trial)
        if not self.policy.is_plain:
            return functools.partial(self._observe, self.policy.file_for(self.kernel))
        launch_contexts = self.context.device.launch_contexts
        launch_context = launch_contexts.acquire()
        repeater = launch_context.take_prepared(self._key)
        if repeater is None or not repeater.start(self.parameters):
            return functools.partial(self._finish, launch_context, repeater)
        launch_context.keep_prepared(self._key, repeater)
        launch_contexts.release(launch_context)
        return None

    def repeater(self) -> Repeater | None:
        """Return the prepared launch that `start` would run at once, if that is all that submitting this would do."""
        is_plain = self.policy.is_plain and self.policy.trial is None and not listeners.active
        return self.context.device.launch_contexts.prepared(self._key) if is_plain else None

    def _finish(self, launch_context: LaunchContext, started: Repeater | None) -> None:
        """Finish a plain launch, which is prepared first unless it has `started`, and keep it for reuse."""
        try:
            with self._failing_as_cuda():
                repeater = started or Repeater(self.kernel.internal.launch(self._counted_request(launch_context)))
                if started or not repeater.start(self.parameters):
                    repeater.finish()
            launch_context.keep_prepared(self._key, repeater)
        finally:
            self.context.device.launch_contexts.release(launch_context)

    def _observe(self, file: Path | None) -> None:
        """Run the launch under the session's observer, after saving it in `file` if there is one.

        An observer lays out its records for the current allocations, so such a launch gets a page table of its own.
        """
        kernel = self.kernel.internal
        with self._failing_as_cuda():
            if file:
                from warplens.api import keeping

                keeping.save_whole(self._pending(), file)
            if self.operation:
                self._run_timed(self.operation)
            elif self.policy.settings.stats:
                report(kernel=kernel.name, stats=kernel.stats(self._counted_request()).as_dict())
            else:
                self._run(())

    def _run(self, observers: Sequence["Observer"]) -> int:
        """Run the launch, under the checker too if the session has it. Return the number of warp instructions."""
        if self.policy.settings.check:
            before = self.policy.failures.keep(self._pending()) if self.policy.failures else None
            return self._watch(before, observers)
        run = Run(self.kernel.internal.launch(self._counted_request()), *observers)
        run.finish()
        return run.retired

    def timed(self, cursor: "TimeCursor") -> "KernelLaunch":
        from warplens.dropin.clock.kernels import activity_of

        if self.policy.trial is not None:
            return self
        if self.overlaps_previous:
            cursor.allow_programmatic_launch()
        launch = copy.copy(self)
        launch.operation = cursor.add(None, activity_of(self.kernel.internal.info, *self.config[:3]))
        return launch

    def _run_timed(self, operation: "Operation") -> None:
        """Run the launch, and tell the clock its cost."""
        clock = self.context.device.timeline.simulated_clock
        assert clock and self.policy.gpu

        def run(observers: Sequence["Observer"]) -> int:
            with clock.busy(-1 if launch.may_wait else 0):
                return self._run(observers)

        with clock.busy(+1):
            # This import can be slow, and a timer that found no kernel busy would stop waiting for the cost.
            from warplens.dropin.clock.kernels import TimedLaunch

            start_time = functools.partial(clock.start_time, operation)
            launch = TimedLaunch(self.kernel.internal.launch(self._request()), self.policy.gpu, start_time)
            clock.set_cost(operation, launch.run((self.config, self.context.device.textures.changes), run))

    def _try(self, trial: list[float]) -> None:
        """Add the launch's predicted time to an autotuner's trial."""
        from warplens.timing.prediction import predict

        assert self.policy.gpu
        with self._failing_as_cuda():
            launch = self.kernel.internal.launch(replace(self._request(), threads=1))
            trial.append(predict(launch, self.policy.gpu, sample=True).microseconds)

    @property
    def name(self) -> str:
        return f"`{shortened(self.kernel.internal.name)}`"

    def pointed_to(self) -> set[Allocation]:
        return self.context.device.memory.pointed_to(self.parameters)

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> "KernelLaunch":
        launch = copy.copy(self)
        launch.kernel_run = cursor.next_kernel(self.overlaps_previous)
        launch.check_context = CheckContext(detector, launch.kernel_run.timestamp, cursor.listener)
        for allocation in {*self.pointed_to(), *self.function.code.managed_sections}:
            launch.check_context.watch_target(allocation)
        return launch

    def _watch(self, before: "StoredLaunch | None", others: Sequence["Observer"]) -> int:
        """Run the launch under the checker, and report its findings and its accesses. `before` is a copy of it."""
        assert self.check_context and self.kernel_run
        kernel = self.kernel.internal
        memory = self.context.device.memory
        allocations = memory.by_window()
        with memory.page_tables[self.context.device.ordinal].late_buffers() as late_buffers:
            request = replace(self._counted_request(), late_buffers=late_buffers)
            found, instructions, effects = kernel.watch(request, others=others, floats=self.policy.settings.floats)
        allocations = memory.by_window() | allocations
        stack = self.check_context.timestamp.stack
        found = post_launch.called_from(stack, found)
        if self.policy.settings.floats:
            used = post_launch.accesses_of(effects, allocations)
            later = functools.partial(self._report_later, stack, before)
            is_installed = bool(self.function.code.installed_in)
            watched = special_floats.WatchedLaunch(kernel, is_installed, self.parameters, stack, used, later)
            found = watched.due_findings(found)
        reported = post_launch.report_findings(kernel, found, effects, allocations, stack)
        if self.policy.failures:
            self.policy.failures.report(kernel, before, reported)
        accesses = post_launch.record_accesses(kernel, self.parameters, effects, allocations, self.check_context)
        self.kernel_run.check(accesses, post_launch.kernel_phases(effects[0], allocations))
        report(watched=kernel.info.name)
        if instructions is None:
            raise Failure(_FAULTS.get(found[-1].kind, Status.LAUNCH_FAILED))
        return instructions

    def _report_later(self, stack: HostStack, before: "StoredLaunch | None", finding: Finding) -> None:
        """Report a finding that was held back."""
        post_launch.report_finding(self.kernel.internal, finding, stack, {})
        if self.policy.failures:
            self.policy.failures.report(self.kernel.internal, before, [finding])

    def _pending(self) -> PendingLaunch:
        return PendingLaunch(self.kernel.internal, self._request(), self.tensors)

    def _counted_request(self, launch_context: LaunchContext | None = None) -> Request:
        """Return the request for the program's own run, which counts for coverage as no prediction or trial does."""
        request = self._request(launch_context)
        if not (recorder := coverage.recorder()):
            return request
        if (library := self.function.code.installed_in) and recorder.counts(self.function.info):
            recorder.add_library(library)  # It was built with line information, so its other kernels matter too.
        return replace(request, coverage=recorder)

    def _request(self, launch_context: LaunchContext | None = None) -> Request:
        device = self.context.device
        buffers = device.memory.page_tables[device.ordinal].buffers.values()
        if launch_context:
            arguments = ResidentArguments(self.parameters, buffers, launch_context.table.page_table)
        else:
            arguments = ResidentArguments(self.parameters, list(buffers))
            arguments.current_buffers = buffers
        arguments.textures = self._textures
        arguments.is_followed = self.policy.settings.check
        arguments.is_dependent = bool(self.kernel_run and self.kernel_run.primaries)
        return Request(
            args=arguments,
            threads=self.policy.settings.threads,
            stack_size=self._stack_bytes if self._stack_bytes > DEFAULT_STACK_BYTES else None,
            output=device.timeline.print,
            progress=functools.partial(_end_after_fault, self.context.work),
            gives_up=functools.partial(_gives_up, self.context.work),
            **self.config._asdict(),
        )

    @contextlib.contextmanager
    def _failing_as_cuda(self) -> Iterator[None]:
        """Turn a kernel's fault, or a feature that is not modelled, into a `Failure`."""
        try:
            yield
        except KernelFault as fault:
            raise Failure(_FAULTS.get(fault.kind, Status.LAUNCH_FAILED), f"fault: {fault}") from None
        except (Error, OSError) as error:
            not_run(str(error))
            raise Failure(Status.NOT_SUPPORTED, str(error)) from None


def _accepted(function: Function, context: Context, config: LaunchConfig) -> LaunchConfig:
    """Validate a launch's configuration, or reuse the result for an earlier launch of the function."""
    key = (context, config)
    accepted = function.accepted.get(key)
    if accepted is None:
        if len(function.accepted) > _MAX_ACCEPTED_CONFIGS:
            function.accepted.clear()
        accepted = function.accepted[key] = FunctionResources(function, context.device).checked(config)
    return accepted


def _end_after_fault(work: ContextWork, *counts: int) -> None:
    """Stop a running kernel once another stream of its context has faulted."""
    if work.fault:
        raise Failure(work.fault)


def _gives_up(work: ContextWork, seconds_unchanged: float) -> bool:
    """Whether a kernel that has spun for so many seconds is deadlocked."""
    time.sleep(min(seconds_unchanged / 10, 0.05))  # The thread that will release the kernel may need this core.
    return work.timeline.is_deadlock(seconds_unchanged)
