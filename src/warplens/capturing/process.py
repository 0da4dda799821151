"""One process of the program: which of its launches are wanted, and what each callback leads to."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from warplens.capturing import agent, cupti, driver
from warplens.capturing.cupti import Call, Domain, LaunchCall, ModuleEvent
from warplens.capturing.driver import Driver
from warplens.capturing.modules import Modules
from warplens.capturing.recording import Recording
from warplens.capturing.remote import Gone, Remote
from warplens.dropin import abi
from warplens.dropin.choosing import Chooser
from warplens.errors import Error, UnsupportedError
from warplens.program.names import shortened, split_signature
from warplens.readers import names
from warplens.readers.binary import cubin

_NEVER = (1 << 64) - 1
_IN_GRAPHS = "launches inside CUDA graphs are not captured; run the program without graphs"


@dataclass(frozen=True)
class Plan:
    """What the user asked for, and where to tell of each launch that is saved, missed or only worth a word."""

    folder: Path
    launches: tuple[str, ...]
    all_memory: bool
    saved: Callable[[Path, str | None], None]
    missed: Callable[[str], None]
    noted: Callable[[str], None]


class Process:
    """Its threads come here at the same time, each with a connection and a thread of ours."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self.functions: dict[str, int] = {}
        self._plan = plan
        self._chooser = Chooser(plan.folder, plan.launches)
        self._modules = Modules(scratch)
        self._lock = threading.Lock()
        self._subscriber = 0
        self._known: dict[int, int] = {}
        self._roots: set[int] = set()
        self._graph_captures = 0
        self._loading: dict[int, set[int]] = {}
        self._running: dict[int, Recording] = {}

    def handle(self, remote: Remote) -> None:
        if remote.domain == Domain.START:
            self._start(remote)
        elif remote.domain == Domain.RESOURCE:
            self._on_module(remote, ModuleEvent.of(remote))
        elif remote.callback not in cupti.LAUNCHES:
            self._on_other_call(remote, Call.of(remote))
        elif (call := Call.of(remote)).is_exit:
            self._after_launch(remote, call)
        else:
            self._before_launch(remote, call)

    def _start(self, remote: Remote) -> None:
        if not remote.load(abi.DRIVER, driver.FUNCTIONS):
            raise UnsupportedError("capturing needs a driver for CUDA 12 or later")
        self._subscriber = cupti.subscribe(remote)
        self._tell_wanted(remote, 0)
        remote.set_word(remote.origin + agent.BY_NAME, bool(self._chooser.patterns))
        calls = [
            *cupti.LAUNCHES,
            *cupti.GRAPH_LAUNCHES,
            *cupti.MODULE_LOADS,
            *cupti.CAPTURE_STARTS,
            *cupti.CAPTURE_ENDS,
        ]
        calls += [*cupti.ALLOCATIONS, *cupti.MAPPINGS] if self._plan.all_memory else []
        cupti.enable(remote, self._subscriber, Domain.DRIVER, calls)
        cupti.enable(remote, self._subscriber, Domain.RESOURCE, (cupti.MODULE_LOADED, cupti.MODULE_UNLOADING))

    def _tell_wanted(self, remote: Remote, first: int) -> None:
        wanted = min((number for number in self._chooser.numbers if number >= first), default=_NEVER)
        remote.set_word(remote.origin + agent.NEXT_WANTED, wanted)

    def _on_module(self, remote: Remote, event: ModuleEvent) -> None:
        if remote.callback == cupti.MODULE_LOADED:
            self._modules.add(event.context, event.number, bytes(remote.read(event.cubin, event.size)))
            return
        self._modules.remove(event.number)
        with self._lock:  # Its functions' handles may be given to others.
            while self._known:
                remote.set_word(remote.origin + agent.KNOWN + 8 * self._known.popitem()[0], 0)

    def _on_other_call(self, remote: Remote, call: Call) -> None:
        callback = remote.callback
        if callback in cupti.GRAPH_LAUNCHES:
            cupti.enable(remote, self._subscriber, Domain.DRIVER, cupti.GRAPH_LAUNCHES, on=False)
            self._plan.noted(_IN_GRAPHS)
        elif callback in cupti.MODULE_LOADS and not call.is_exit:
            self._loading[call.parameters] = self._modules.numbers()
        elif callback in cupti.CAPTURE_ENDS and call.is_exit:  # One that fails ends its capture too.
            with self._lock:
                self._graph_captures = max(self._graph_captures - 1, 0)
        elif call.has_succeeded(remote):
            self._on_success(remote, call)

    def _on_success(self, remote: Remote, call: Call) -> None:
        first = remote.word(call.parameters)
        if remote.callback in cupti.MODULE_LOADS:
            self._modules.bind(remote.word(first), self._loading.pop(call.parameters, set()))
            return
        with self._lock:
            if remote.callback in cupti.CAPTURE_STARTS:
                self._graph_captures += 1
            else:
                self._roots.add(first if remote.callback in cupti.MAPPINGS else remote.word(first))

    def _remember(self, remote: Remote, function: int) -> None:
        """Keep the agent from reporting it again."""
        slot = agent.slot_of(function)
        if function in (self._known.get(slot), self._known.get(slot + 1)):
            return
        slot += slot in self._known
        self._known[slot] = function
        remote.set_word(remote.origin + agent.KNOWN + 8 * slot, function)

    def _before_launch(self, remote: Remote, call: Call) -> None:
        launch = LaunchCall.of(remote, call)
        symbol = remote.text(call.symbol)
        name = split_signature(names.demangle(symbol))[0]
        with self._lock:
            self._tell_wanted(remote, remote.number + 1)
            self._remember(remote, launch.function)
            path = self._chooser.file_for(remote.number, name, (launch.function, symbol), remote.pid)
            roots = sorted(self._roots)
        if not path:
            return
        with self._missing(f"launch {remote.number} of {shortened(name)}"):
            gpu = Driver(remote)
            if gpu.is_capturing(launch.stream):
                raise UnsupportedError(_IN_GRAPHS)
            if self._graph_captures:
                raise UnsupportedError("another stream is recording a graph, which waiting for the GPU would spoil")
            earlier = self._modules.numbers()
            module = gpu.module_of(launch.function)
            self._modules.bind(module, earlier)
            kernels = cubin.kernels(self._modules.cubin(call.context, module, symbol))
            recording = Recording(path)
            with recording.open_file:
                recording.start(gpu, launch, kernels[kernels.symbols.index(symbol)], module, roots)
                remote.set_word(call.mark, remote.number + 1)
                recording.open_file = recording.open_file.pop_all()
            self._running[remote.number + 1] = recording

    def _after_launch(self, remote: Remote, call: Call) -> None:
        recording = self._running.pop(remote.number)
        with self._missing(f"launch {remote.number - 1}"), recording.open_file:
            if status := int.from_bytes(remote.read(call.result, 4), "little"):
                raise Error(f"the driver refused it with {driver.status_name(status)}")
            with contextlib.suppress(Gone):  # A launch that hangs is worth keeping, though it has no result.
                recording.add_result(Driver(remote))
            recording.finish()
            self._plan.saved(recording.path, recording.fault)

    @contextlib.contextmanager
    def _missing(self, what: str) -> Iterator[None]:
        try:
            yield
        except Gone:
            self._plan.missed(f"{what} was not saved: the program ended first")
            raise
        except (Error, OSError) as error:
            self._plan.missed(f"{what} was not saved: {error}")
            raise Gone from None  # The agent may be in the middle of a message.

    def end(self) -> None:
        """Keep the launches that the process did not come back from."""
        for mark, recording in self._running.items():
            with contextlib.suppress(Gone), self._missing(f"launch {mark - 1}"):
                recording.finish()
                self._plan.saved(recording.path, None)
