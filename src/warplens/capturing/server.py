"""The server that the agents in a captured program's processes connect to."""

import contextlib
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from warplens.capturing.agent import library
from warplens.capturing.cupti import Domain
from warplens.capturing.process import CapturedProcess, CaptureOptions
from warplens.capturing.remote import Disconnected, RemoteThread
from warplens.errors import Error

_POLL_SECONDS = 0.05


class AgentServer(socketserver.ThreadingUnixStreamServer):
    """Listens on a socket in a private folder. The variables in `environment` make CUDA's driver load the agent."""

    request_queue_size = 1024

    def __init__(self, options: CaptureOptions, folder: Path) -> None:
        super().__init__(str(folder / "socket"), _Handler)
        self.options = options
        self.folder = folder
        self.processes: dict[int, CapturedProcess] = {}
        agent = folder / "agent.so"
        agent.write_bytes(library.contents(str(folder / "socket")))
        self.environment = {"CUDA_INJECTION64_PATH": str(agent)}

    def process_of(self, remote: RemoteThread) -> CapturedProcess | None:
        """Find an event's process. Return None if it was forked after CUDA had started, and so can't use CUDA."""
        if remote.domain == Domain.START:
            if remote.pid in self.processes:
                self.processes[remote.pid].end()
            self.processes[remote.pid] = CapturedProcess(self.options, self.folder)
        return self.processes.get(remote.pid)


class _Handler(socketserver.BaseRequestHandler):
    server: AgentServer

    def handle(self) -> None:
        try:
            remote = RemoteThread(self.request)
            if process := self.server.process_of(remote):
                remote.functions = process.functions
                process.handle(remote)
                remote.free_all()
        except Disconnected:
            pass
        except (Error, OSError) as error:
            self.server.options.missed(str(error))


@contextlib.contextmanager
def serving(options: CaptureOptions) -> Iterator[AgentServer]:
    with tempfile.TemporaryDirectory(prefix="warplens-") as folder, AgentServer(options, Path(folder)) as server:
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.server_close()
            for process in server.processes.values():
                process.end()
