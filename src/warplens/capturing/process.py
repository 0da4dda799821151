"""Handle the callbacks of one process of the captured program, and save the launches that were chosen."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from warplens.capturing import cupti, driver
from warplens.capturing.agent.source import slot_of
from warplens.capturing.cupti import Domain, DriverCall, LaunchCall, ModuleEvent
from warplens.capturing.driver import RemoteDriver
from warplens.capturing.modules import LoadedCubins
from warplens.capturing.remote import Disconnected, RemoteThread
from warplens.capturing.writing import LaunchWriter
from warplens.dropin import abi
from warplens.dropin.launch_selection import LaunchSelector
from warplens.errors import Error, UnsupportedError
from warplens.program.names import shortened, split_signature
from warplens.readers import names
from warplens.readers.binary import cubin

_NEVER = (1 << 63) - 1
_IN_GRAPHS = "launches inside CUDA graphs are not captured; run the program without graphs"


@dataclass(frozen=True)
class CaptureOptions:
    """What the user asked for, and the functions that report a saved launch, a missed launch and a note."""

    folder: Path
    launches: tuple[str, ...]
    all_memory: bool
    saved: Callable[[Path, str | None], None]
    missed: Callable[[str], None]
    noted: Callable[[str], None]


class CapturedProcess:
    """The state of one process. Its threads' callbacks are handled concurrently, each on a thread of the server."""

    def __init__(self, options: CaptureOptions, scratch: Path) -> None:
        self.functions: dict[str, int] = {}
        self._options = options
        self._selector = LaunchSelector(options.folder, options.launches)
        self._modules = LoadedCubins(scratch)
        self._lock = threading.Lock()
        self._subscriber = 0
        self._known: dict[int, int] = {}
        self._roots: set[int] = set()
        self._graph_captures = 0
        self._loading: dict[int, set[int]] = {}
        self._running: dict[int, LaunchWriter] = {}

    def handle(self, remote: RemoteThread) -> None:
        if remote.domain == Domain.START:
            self._start(remote)
        elif remote.domain == Domain.RESOURCE:
            self._on_module(remote, ModuleEvent.of(remote))
        elif remote.callback not in cupti.LAUNCHES:
            self._on_other_call(remote, DriverCall.of(remote))
        elif (call := DriverCall.of(remote)).is_exit:
            self._after_launch(remote, call)
        else:
            self._before_launch(remote, call)

    def _start(self, remote: RemoteThread) -> None:
        if not remote.load(abi.DRIVER, driver.FUNCTIONS):
            raise UnsupportedError("capturing needs a driver for CUDA 12 or later")
        self._subscriber = cupti.subscribe(remote)
        self._set_next_wanted(remote, 0)
        remote.set_word(remote.agent_field("wants_new_functions"), bool(self._selector.patterns))
        calls = [
            *cupti.LAUNCHES,
            *cupti.GRAPH_LAUNCHES,
            *cupti.MODULE_LOADS,
            *cupti.CAPTURE_STARTS,
            *cupti.CAPTURE_ENDS,
        ]
        calls += [*cupti.ALLOCATIONS, *cupti.MAPPINGS] if self._options.all_memory else []
        cupti.enable(remote, self._subscriber, Domain.DRIVER, calls)
        cupti.enable(remote, self._subscriber, Domain.RESOURCE, (cupti.MODULE_LOADED, cupti.MODULE_UNLOADING))

    def _set_next_wanted(self, remote: RemoteThread, first: int) -> None:
        """Tell the agent the next chosen launch whose number is at least `first`."""
        wanted = min([_NEVER, *(number for number in self._selector.numbers if number >= first)])
        remote.set_word(remote.agent_field("next_wanted"), wanted)

    def _on_module(self, remote: RemoteThread, event: ModuleEvent) -> None:
        if remote.callback == cupti.MODULE_LOADED:
            self._modules.add(event.context, event.number, bytes(remote.read(event.cubin, event.size)))
            return
        self._modules.remove(event.number)
        with self._lock:  # The handles of the unloaded module's functions may be reused.
            while self._known:
                remote.set_word(remote.agent_field("known_functions") + 8 * self._known.popitem()[0], 0)

    def _on_other_call(self, remote: RemoteThread, call: DriverCall) -> None:
        callback = remote.callback
        if callback in cupti.GRAPH_LAUNCHES:
            cupti.enable(remote, self._subscriber, Domain.DRIVER, cupti.GRAPH_LAUNCHES, on=False)
            self._options.noted(_IN_GRAPHS)
        elif callback in cupti.MODULE_LOADS and not call.is_exit:
            self._loading[call.parameters] = self._modules.numbers()
        elif callback in cupti.CAPTURE_ENDS and call.is_exit:  # A call that fails ends the graph's capture too.
            with self._lock:
                self._graph_captures = max(self._graph_captures - 1, 0)
        elif call.has_succeeded(remote):
            self._on_success(remote, call)

    def _on_success(self, remote: RemoteThread, call: DriverCall) -> None:
        """Handle a call that has loaded a module, begun to capture a graph, or allocated or mapped memory."""
        first = remote.word(call.parameters)
        if remote.callback in cupti.MODULE_LOADS:
            self._modules.bind(remote.word(first), self._loading.pop(call.parameters, set()))
            return
        with self._lock:
            if remote.callback in cupti.CAPTURE_STARTS:
                self._graph_captures += 1
            else:
                self._roots.add(first if remote.callback in cupti.MAPPINGS else remote.word(first))

    def _remember(self, remote: RemoteThread, function: int) -> None:
        """Add a function to the agent's hash table, so that the agent stops reporting its launches."""
        slot = slot_of(function)
        if function in (self._known.get(slot), self._known.get(slot + 1)):
            return
        slot += slot in self._known
        self._known[slot] = function
        remote.set_word(remote.agent_field("known_functions") + 8 * slot, function)

    def _before_launch(self, remote: RemoteThread, call: DriverCall) -> None:
        launch = LaunchCall.of(remote, call)
        symbol = remote.text(call.symbol)
        name = split_signature(names.demangle(symbol))[0]
        with self._lock:
            self._set_next_wanted(remote, remote.number + 1)
            self._remember(remote, launch.function)
            path = self._selector.file_for(remote.number, name, (launch.function, symbol), remote.pid)
            roots = sorted(self._roots)
        if not path:
            return
        with self._reporting_failure(f"launch {remote.number} of {shortened(name)}"):
            gpu = RemoteDriver(remote)
            if gpu.is_capturing(launch.stream):
                raise UnsupportedError(_IN_GRAPHS)
            if self._graph_captures:
                raise UnsupportedError("another stream is recording a graph, which waiting for the GPU would spoil")
            earlier = self._modules.numbers()
            module = gpu.module_of(launch.function)
            self._modules.bind(module, earlier)
            kernels = cubin.kernels(self._modules.cubin(call.context, module, symbol))
            writer = LaunchWriter(path)
            with writer.open_file:
                writer.start(gpu, launch, kernels[kernels.symbols.index(symbol)], module, roots)
                remote.set_word(call.correlation_data, remote.number + 1)
                writer.open_file = writer.open_file.pop_all()
            self._running[remote.number + 1] = writer

    def _after_launch(self, remote: RemoteThread, call: DriverCall) -> None:
        writer = self._running.pop(remote.number)
        with self._reporting_failure(f"launch {remote.number - 1}"), writer.open_file:
            if status := int.from_bytes(remote.read(call.result, 4), "little"):
                raise Error(f"the driver refused it with {driver.status_name(status)}")
            with contextlib.suppress(Disconnected):  # A launch that hangs is worth keeping, though it has no result.
                writer.add_result(RemoteDriver(remote))
            writer.finish()
            self._options.saved(writer.path, writer.fault)

    @contextlib.contextmanager
    def _reporting_failure(self, what: str) -> Iterator[None]:
        """Report an error in the block as a missed launch, and drop the connection."""
        try:
            yield
        except Disconnected:
            self._options.missed(f"{what} was not saved: the program ended first")
            raise
        except (Error, OSError) as error:
            self._options.missed(f"{what} was not saved: {error}")
            raise Disconnected from None  # The agent may be in the middle of a message.

    def end(self) -> None:
        """Save, without results, the launches that were still running when the process ended."""
        for key, writer in self._running.items():
            with contextlib.suppress(Disconnected), self._reporting_failure(f"launch {key - 1}"):
                writer.finish()
                self._options.saved(writer.path, None)
