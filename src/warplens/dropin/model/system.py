"""All of CUDA's state in one process."""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Container

from warplens.dropin.abi import C
from warplens.dropin.checking import special_floats
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.gpu_choice import timed_model
from warplens.dropin.host.signal_handlers import WaitInterrupted
from warplens.dropin.loading import state
from warplens.dropin.model import cards
from warplens.dropin.model.code import CudaModule, Function
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.launches import LaunchPolicy
from warplens.dropin.model.memory import MemoryManager
from warplens.dropin.model.queues import Queue
from warplens.dropin.model.streams import Captures, Stream
from warplens.dropin.model.timeline import Timeline
from warplens.dropin.session import Settings, not_run, report, say
from warplens.dropin.status import Failure, Status, require
from warplens.program.arch import Arch
from warplens.timing import gpu as gpus

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
_CANCELLING_SECONDS = 60
"""A cancelled kernel stops at once, but one that is being compiled stops only after that."""


class ThreadState(threading.local):
    """The state that CUDA keeps for each of the program's threads."""

    def __init__(self, errors: dict[int, int]) -> None:
        # Without this extra reference, Python discards its state for a C program's thread after each call.
        ctypes.pythonapi.PyGILState_Ensure()
        self.contexts: list[Context] = []
        self._errors = errors
        errors.pop(threading.get_ident(), None)
        self.capture_mode = C.CU_STREAM_CAPTURE_MODE_GLOBAL
        self.streams: dict[Context, Stream] = {}

    @property
    def last_error(self) -> int:
        """The errors of all threads are in one table, so that recovery from a fault can clear them."""
        return self._errors.get(threading.get_ident(), 0)

    @last_error.setter
    def last_error(self, status: int) -> None:
        self._errors[threading.get_ident()] = status


class System:
    """The devices, the memory and the lock of a process. Every call starts from this object."""

    def __init__(self, settings: Settings) -> None:
        self.arch = Arch.parse(settings.arch)
        self.policy = LaunchPolicy(settings)
        self.timeline = Timeline(lambda: self.memory.is_shared_with_other_processes)
        self.lock = self.timeline.lock
        self.memory = MemoryManager(
            settings.devices, is_strict=bool(settings.check or settings.capture), is_checked=settings.check
        )
        if settings.check:
            self.timeline.detector = StreamRaceDetector(self.lock, self._is_busy)
        gpu = timed_model(settings) if settings.time else settings.gpu
        if gpu and settings.time:
            from warplens.dropin.clock import parameters, simulated

            fitted = parameters.for_gpu(gpu)
            self.timeline.simulated_clock = simulated.SimulatedClock(fitted, settings.devices, self.lock)
        model = gpus.named(gpu) if gpu else None
        self.devices = [
            Device(ordinal, self.arch, model, self.memory, self.timeline) for ordinal in range(settings.devices)
        ]
        self.contexts = [device.primary for device in self.devices]
        self.captures = Captures()
        self._last_errors: dict[int, int] = {}
        self.thread = ThreadState(self._last_errors)
        self.symbols: dict[int, tuple[CudaModule, bytes]] = {}
        """The kernels and variables that nvcc's code has registered, by their addresses on the host."""
        self.is_blocking = False
        """Whether each launch is waited for, as `CUDA_LAUNCH_BLOCKING` asks."""
        self.visible_count = 0
        self.is_surely_initialised = False
        """This stays false in a C program, which can fork without telling Python."""
        self.process = 0
        """The ID of the process that initialised CUDA. As with a real driver, its children can't use CUDA."""
        self._legacy_streams: dict[Context, Stream] = {}
        self._has_seen_pytorch = False

    @property
    def has_pytorch(self) -> bool:
        """Whether PyTorch has been imported. The answer stays true while Python shuts down and clears `sys.modules`."""
        self._has_seen_pytorch = self._has_seen_pytorch or "torch" in sys.modules
        return self._has_seen_pytorch

    @property
    def is_checking_pytorch(self) -> bool:
        return self.memory.is_checked and self.has_pytorch

    def initialise(self) -> None:
        """Initialise CUDA on first use. The environment is read only now, since programs set it themselves."""
        if not self.process:
            self.is_blocking = _variable(b"CUDA_LAUNCH_BLOCKING") == "1"
            visible = cards.visible(_variable(b"CUDA_VISIBLE_DEVICES"), len(self.devices))
            for device, card in zip(self.devices, visible, strict=False):
                device.assign(card)
            self.visible_count = len(visible)
            require(self.visible_count, Status.NO_DEVICE)
            self.process = os.getpid()
            self.is_surely_initialised = not state.is_embedded()
            for library in state.attached:
                library.has_one_device = self.is_surely_initialised and self.visible_count == 1
            if self.memory.is_checked:
                report(initialised=self.process)
        require(self.process == os.getpid(), Status.NOT_INITIALIZED)

    def after_fork(self) -> None:
        """Reset the lock in a child process, where the thread that held it does not exist. CUDA is unusable there."""
        self.is_surely_initialised = False
        for library in state.attached:
            library.has_one_device = False
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]  # noqa: SLF001

    def device(self, ordinal: int) -> Device:
        require(0 <= ordinal < self.visible_count, Status.INVALID_DEVICE)
        return self.devices[ordinal]

    def current(self, for_runtime: bool) -> Context:
        """Return the calling thread's context. The runtime starts a primary context when it needs one."""
        contexts = self.thread.contexts
        if not contexts:
            require(for_runtime, Status.INVALID_CONTEXT)
            contexts.append(self.devices[0].primary)
        context = contexts[-1]
        if not context.is_active:
            require(context is context.device.primary, Status.CONTEXT_DESTROYED)
            context.device.start_primary()
        return context

    def new_stream(self, context: Context, is_blocking: bool, priority: int = 0) -> Stream:
        return Stream(context, self.captures, Queue(context.work, is_blocking), priority)

    def default_stream(self, context: Context, per_thread: bool) -> Stream:
        streams = self.thread.streams if per_thread else self._legacy_streams
        if context not in streams:
            queue = Queue(context.work, is_blocking=True) if per_thread else context.work.legacy
            streams[context] = Stream(context, self.captures, queue)
        return streams[context]

    def function(self, address: int) -> Function:
        """Find a kernel by its host function or by its handle, since the runtime accepts both."""
        if address not in self.symbols:
            try:
                return Function.of(address)
            except Failure:
                raise Failure(Status.INVALID_DEVICE_FUNCTION) from None
        code, name = self.symbols[address]
        function = code.function(name.decode(errors="replace"))
        function.host_address = address
        return function

    def refuse_unsafe_call(self) -> None:
        if self.captures.active:
            self.captures.refuse_unsafe_call(self.thread.capture_mode)

    def cancel_work(self) -> None:
        """End all work as a fault would, and wait a while for the running commands to stop."""
        with self.lock:
            for context in self.contexts:
                if context.work.busy:
                    context.work.fail(Status.LAUNCH_TIMEOUT)
                    context.work.is_fault_known = True
            self.timeline.changed.wait_for(lambda: not self._is_busy(), _CANCELLING_SECONDS)

    def withdraw_last_command(self, is_own_command: bool) -> None:
        with self.lock:
            for queue in [queue for context in self.contexts for queue in context.work.busy]:
                queue.withdraw_last_command(is_own_command)

    def drain(self) -> None:
        """Wait for the work of all contexts, without reporting faults."""
        with self.lock:
            self.wait_until_idle()
            self._inform_host()

    def drain_devices(self, devices: Container[int]) -> None:
        """Like `drain`, but leave other devices if they only wait for ranks, of which the caller may be one."""
        needed = [context.work for context in self.contexts if context.device.ordinal in devices]
        timeline = self.timeline
        timeline.wait(lambda: not self._is_busy() or timeline.only_awaits_peers and not any(w.busy for w in needed))
        for context in self.contexts:
            if not context.work.busy:
                context.work.note_idle()

    def wait_until_idle(self) -> None:
        """Wait for the work of all contexts where a GPU would not, so that the checker sees no synchronization."""
        self.timeline.wait(lambda: not self._is_busy())

    def _inform_host(self) -> None:
        for context in self.contexts:
            context.work.note_idle()

    def report_leaks(self) -> None:
        if self.memory.leaks and os.getpid() == self.process:
            with self.lock:
                self.memory.leaks.report(self.memory.allocations, is_final=False)

    def recover(self, may_wait: bool) -> list[str]:
        """Finish all work and forget any fault. Return the causes of faults that no call has reported to the program.

        The work is cancelled if a signal interrupts the wait. Unlike on a GPU, the memory is still good after a fault.
        """
        with self.lock:
            if may_wait:
                with contextlib.suppress(WaitInterrupted):
                    self.drain()
            works = [context.work for context in self.contexts]
            causes = [work.fault_message for work in works if work.fault and not work.is_fault_known]
            causes += (cause for work in works for cause in work.hidden_faults)
            self.cancel_work()
            self.timeline.has_abandoned_wait = False
            self._inform_host()
            if any(work.fault for work in works):
                self._last_errors.clear()
            for work in works:
                work.recover()
            self.thread.last_error = 0
            special_floats.conclude()
            return [cause for cause in causes if cause]

    def abandon_captures(self) -> None:
        """End the stream captures that a program has left open."""
        with self.lock:
            for capture in list(self.captures.active):
                capture.origin.abandon_capture()

    def finish(self) -> None:
        """At the program's end, run its remaining work for as long as that makes progress, unless a signal ended it."""
        if os.getpid() != self.process:
            return
        timeline = self.timeline
        start = time.monotonic()
        with self.lock:
            is_interrupted = timeline.has_abandoned_wait or timeline.is_caller_waiting or _ends_with_ctrl_c()
            if not is_interrupted and not timeline.is_caller_in_command:
                with contextlib.suppress(WaitInterrupted):
                    timeline.wait(lambda: not self._is_busy() or timeline.has_stalled(since=start))
            if self._is_busy():
                self._abandon_work()
            self._inform_host()
            special_floats.conclude()
            if timeline.simulated_clock:
                timeline.simulated_clock.place_finished()
            timeline.flush_output()

    def _is_busy(self) -> bool:
        return any(context.work.busy for context in self.contexts)

    def _abandon_work(self) -> None:
        cause = "the program ended while the GPU still had work"
        say(cause)
        if self.policy.settings.check:
            not_run(cause)
        if not self.timeline.is_caller_in_command:
            self.cancel_work()


def _ends_with_ctrl_c() -> bool:
    return getattr(sys, "last_type", None) is KeyboardInterrupt


def _variable(name: bytes) -> str | None:
    """Read an environment variable through libc, because Python's copy misses what C code has set."""
    read = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    value = read(name)
    return None if value is None else value.decode(errors="replace")
