"""All of CUDA's state in one process."""

import ctypes
import os
import threading
import time

from warplens.dropin.abi import C
from warplens.dropin.model import leaks
from warplens.dropin.model.code import Code, Function
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.launches import Policy
from warplens.dropin.model.memory import Memory
from warplens.dropin.model.queues import Queue
from warplens.dropin.model.referee import Referee
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.model.streams import Captures, Stream
from warplens.dropin.model.timeline import PATIENCE_SECONDS, Timeline
from warplens.dropin.session import Settings, not_run, say
from warplens.program.arch import Arch

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2


class Thread(threading.local):
    """What each of the program's threads has to itself."""

    def __init__(self) -> None:
        # Without this further hold, Python forgets a C program's thread after each call.
        ctypes.pythonapi.PyGILState_Ensure()
        self.contexts: list[Context] = []
        self.last_error = 0
        self.capture_mode = C.CU_STREAM_CAPTURE_MODE_GLOBAL
        self.streams: dict[Context, Stream] = {}
        self.configurations: list[tuple[object, object, int, int]] = []
        """What has been written between `<<<` and `>>>`, for launches whose arguments are still being worked out."""


class System:
    def __init__(self, settings: Settings) -> None:
        self.arch = Arch.parse(settings.arch)
        self.policy = Policy(settings)
        self.timeline = Timeline()
        self.lock = self.timeline.lock
        self.memory = Memory(
            settings.devices, is_strict=bool(settings.check or settings.capture), is_checked=settings.check
        )
        if settings.check:
            self.timeline.referee = Referee(self.lock, self._is_busy)
        self.devices = [Device(ordinal, self.arch, self.memory, self.timeline) for ordinal in range(settings.devices)]
        self.contexts = [device.primary for device in self.devices]
        self.captures = Captures()
        self.thread = Thread()
        self.symbols: dict[int, tuple[Code, bytes]] = {}
        """The kernels and variables that nvcc's code has registered, by their addresses on the host."""
        self.is_blocking = False
        """Whether each launch is waited for."""
        self.visible_count = 0
        self.process = 0
        """The one in which CUDA has been initialised. As with a real driver, a child of that can't use it."""
        self._legacy_streams: dict[Context, Stream] = {}

    def initialise(self) -> None:
        """The environment is read now, and not before, since programs set it themselves."""
        if not self.process:
            self.is_blocking = _variable(b"CUDA_LAUNCH_BLOCKING") == "1"
            self.visible_count = _visible_count(len(self.devices))
            require(self.visible_count, Status.NO_DEVICE)
            self.process = os.getpid()
        require(self.process == os.getpid(), Status.NOT_INITIALIZED)

    def after_fork(self) -> None:
        """The thread that held the lock may not be there."""
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]  # noqa: SLF001

    def device(self, ordinal: int) -> Device:
        require(0 <= ordinal < self.visible_count, Status.INVALID_DEVICE)
        return self.devices[ordinal]

    def current(self, for_runtime: bool) -> Context:
        """The runtime starts a primary context when it needs one."""
        contexts = self.thread.contexts
        if not contexts:
            require(for_runtime, Status.INVALID_CONTEXT)
            contexts.append(self.devices[0].primary)
        context = contexts[-1]
        if not context.is_active:
            require(context is context.device.primary, Status.INVALID_CONTEXT)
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
        """The runtime takes a kernel's host function, or a handle."""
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

    def stop_all(self, status: Status) -> None:
        for context in self.contexts:
            context.work.fail(status)
            context.work.known_fault = context.work.fault

    def drain(self) -> None:
        with self.lock:
            self.timeline.wait(lambda: not self._is_busy())
            self._inform_host()

    def _inform_host(self) -> None:
        for context in self.contexts:
            context.work.inform_host(context.work.clock)

    def report_leaks(self) -> None:
        if os.getpid() == self.process:
            with self.lock:
                leaks.report(self.memory, self.memory.allocations, is_final=False)

    def recover(self) -> None:
        """Finish all work, and forget any fault. Unlike on a GPU, the memory is still good after one."""
        with self.lock:
            self.drain()
            for context in self.contexts:
                context.work.recover()
            self.thread.last_error = 0

    def finish(self) -> None:
        """At the program's end, let its work run for as long as that gets anywhere."""
        if os.getpid() != self.process:
            return
        timeline = self.timeline
        with self.lock:
            timeline.last_progress = time.monotonic()
            while self._is_busy() and time.monotonic() - timeline.last_progress < PATIENCE_SECONDS:
                timeline.changed.wait(0.1)
            if self._is_busy():
                self._abandon_work()
            self._inform_host()
            timeline.flush_output()

    def _is_busy(self) -> bool:
        return any(context.work.busy for context in self.contexts)

    def _abandon_work(self) -> None:
        cause = "the program ended while the GPU still had work"
        say(cause)
        if self.policy.settings.check:
            not_run(cause)
        self.stop_all(Status.LAUNCH_TIMEOUT)
        self.timeline.changed.wait_for(lambda: not self._is_busy(), PATIENCE_SECONDS)


def _variable(name: bytes) -> str | None:
    """Python's own copy of the environment misses what a program in C has set."""
    read = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    value = read(name)
    return None if value is None else value.decode(errors="replace")


def _visible_count(present: int) -> int:
    """The devices are all alike, so only their number matters. The list ends at the first that is not there."""
    listed = _variable(b"CUDA_VISIBLE_DEVICES")
    if listed is None:
        return present
    names = [name.strip() for name in listed.split(",")]
    known = [name.startswith("GPU-") or name in map(str, range(present)) for name in names]
    return min([*known, False].index(False), present)
