"""The command that runs a kernel: plainly, watched, counted or timed, as the session's settings say."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from warplens.api import capture
from warplens.api.kernel import Kernel
from warplens.dropin.abi import C
from warplens.dropin.choosing import Chooser
from warplens.dropin.model import aftermath
from warplens.dropin.model.code import Function, Shape
from warplens.dropin.model.devices import Context
from warplens.dropin.model.queues import Command, Rest, Work
from warplens.dropin.model.resources import Resources
from warplens.dropin.model.seats import Seat
from warplens.dropin.model.status import Failure, Status
from warplens.dropin.session import Settings, not_run, report
from warplens.errors import Error, KernelFault
from warplens.launch.memory.address_space import ResidentArguments
from warplens.launch.repeating import Repeater
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.program.addresses import DEFAULT_STACK_BYTES
from warplens.program.arch import Arch
from warplens.timing import gpu

if TYPE_CHECKING:
    from warplens.timing.prediction import Timing

_FAULTS = {
    "assert": Status.ASSERT,
    "bad-branch": Status.INVALID_PC,
    "deadlock": Status.LAUNCH_TIMEOUT,
    "misaligned": Status.MISALIGNED_ADDRESS,
    "out-of-bounds": Status.ILLEGAL_ADDRESS,
    "stack-overflow": Status.ILLEGAL_ADDRESS,
}
_MOST_ACCEPTED_SHAPES = 4096


class Policy:
    """How a process's launches are run, and which of them are saved."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_plain = not (settings.check or settings.stats or settings.capture or settings.time)
        self.trial: list[float] | None = None
        """While an autotuner tries a configuration, the predicted microseconds of its launches."""
        self._numbers = itertools.count()
        self._chooser = Chooser(Path(settings.capture), settings.launches) if settings.capture else None

    @functools.cached_property
    def gpu(self) -> str | None:
        """The timing model's name for the GPU that is stood in for."""
        return gpu.for_arch(Arch.parse(self.settings.arch))

    def file_for(self, kernel: Kernel) -> Path | None:
        """Where to save the next launch, if it is chosen."""
        if not self._chooser:
            return None
        return self._chooser.file_for(next(self._numbers), kernel.name, kernel, os.getpid())


class Launch(Command):
    node_type = C.CU_GRAPH_NODE_TYPE_KERNEL

    def __init__(self, policy: Policy, context: Context, function: Function, shape: Shape, parameters: bytes) -> None:
        self.policy = policy
        self.context = context
        self.function = function
        self.shape = _accepted(function, context, shape)
        self.parameters = parameters
        self.kernel = function.kernel(context)
        textures = context.device.textures
        self._textures = textures.table
        self._stack_bytes = context.limits[C.CU_LIMIT_STACK_SIZE]
        self._key = (self.kernel, self.shape, self._stack_bytes, textures.changes)

    def reshaped(self, shape: Shape) -> "Launch":
        return Launch(self.policy, self.context, self.function, shape, self.parameters)

    def issued(self, work: Work) -> "Launch":
        """A graph's kernel sees the textures that there are when the graph is launched."""
        return self if self._textures is self.context.device.textures.table else self.reshaped(self.shape)

    def start(self) -> Rest | None:
        if self.policy.trial is not None:
            return functools.partial(self._try, self.policy.trial)
        if not self.policy.is_plain:
            return functools.partial(self._observe, self.policy.file_for(self.kernel))
        seats = self.context.device.seats
        seat = seats.take()
        repeater = seat.take(self._key)
        if repeater is None or not repeater.start(self.parameters):
            return functools.partial(self._finish, seat, repeater)
        seat.keep(self._key, repeater)
        seats.leave(seat)
        return None

    def _finish(self, seat: Seat, started: Repeater | None) -> None:
        try:
            with self._failing_as_cuda():
                repeater = started or Repeater(self.kernel.internal.launch(self._request(seat)))
                if started or not repeater.start(self.parameters):
                    repeater.finish()
            seat.keep(self._key, repeater)
        finally:
            self.context.device.seats.leave(seat)

    def _observe(self, file: Path | None) -> None:
        """An observer lays out its records for the memory that there is, so such a launch has a table of its own."""
        kernel = self.kernel.internal
        with self._failing_as_cuda():
            if file:
                capture.save(file, kernel.launch(self._request()))
            if self.policy.settings.check:
                self._watch()
            elif self.policy.settings.stats:
                report(kernel=kernel.name, stats=kernel.stats(self._request()).as_dict())
            elif self.policy.settings.time:
                timing = self._predict(sample=False)
                facts = {"cycles": timing.cycles, "microseconds": timing.microseconds, "limiter": timing.limiter}
                report(kernel=kernel.name, timing=facts | {"unmeasured": timing.unmeasured})
            else:
                Run(kernel.launch(self._request())).finish()

    def _try(self, trial: list[float]) -> None:
        with self._failing_as_cuda():
            trial.append(self._predict(sample=True).microseconds)

    def _predict(self, sample: bool) -> "Timing":
        from warplens.timing.prediction import predict

        assert self.policy.gpu
        return predict(self.kernel.internal.launch(replace(self._request(), threads=1)), self.policy.gpu, sample=sample)

    def watch_host(self) -> None:
        assert self.standing
        for allocation in aftermath.pointed_to(self.context.device.memory, self.parameters):
            self.standing.referee.watch_target(self.standing.turn, allocation)

    def _watch(self) -> None:
        assert self.standing
        kernel = self.kernel.internal
        allocations = self.context.device.memory.by_window()
        found, instructions, effects = kernel.watch(self._request())
        aftermath.announce_all(kernel, found, effects, self.standing.turn.stack)
        aftermath.record(kernel, self.parameters, effects, allocations, self.standing)
        report(watched=kernel.info.name)
        if instructions is None:
            raise Failure(_FAULTS.get(found[-1].kind, Status.LAUNCH_FAILED))

    def _request(self, seat: Seat | None = None) -> Request:
        device = self.context.device
        buffers = device.memory.reaches[device.ordinal].buffers.values()
        if seat:
            arguments = ResidentArguments(self.parameters, buffers, seat.table.page_table)
        else:
            arguments = ResidentArguments(self.parameters, list(buffers))
        arguments.textures = self._textures
        arguments.is_followed = self.policy.settings.check
        return Request(
            args=arguments,
            threads=self.policy.settings.threads,
            stack_size=self._stack_bytes if self._stack_bytes > DEFAULT_STACK_BYTES else None,
            output=device.timeline.print,
            progress=functools.partial(_end_after_fault, self.context.work),
            gives_up=functools.partial(_gives_up, self.context.work),
            **self.shape._asdict(),
        )

    @contextlib.contextmanager
    def _failing_as_cuda(self) -> Iterator[None]:
        try:
            yield
        except KernelFault as fault:
            raise Failure(_FAULTS.get(fault.kind, Status.LAUNCH_FAILED), f"fault: {fault}") from None
        except (Error, OSError) as error:
            not_run(str(error))
            raise Failure(Status.NOT_SUPPORTED, str(error)) from None


def _accepted(function: Function, context: Context, shape: Shape) -> Shape:
    key = (context, shape)
    if key not in function.accepted:
        if len(function.accepted) > _MOST_ACCEPTED_SHAPES:
            function.accepted.clear()
        function.accepted[key] = Resources(function, context.device).checked(shape)
    return function.accepted[key]


def _end_after_fault(work: Work, *counts: int) -> None:
    """A fault in one stream ends the kernels of the others."""
    if work.fault:
        raise Failure(work.fault)


def _gives_up(work: Work, seconds_unchanged: float) -> bool:
    time.sleep(min(seconds_unchanged / 10, 0.05))  # Whoever is to release the kernel may need this core.
    return work.timeline.is_deadlock(seconds_unchanged)
