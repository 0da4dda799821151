"""Serve the agents of a program's processes."""

import contextlib
import platform
import socketserver
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from warplens.capturing import agent
from warplens.capturing.cupti import Domain
from warplens.capturing.process import Plan, Process
from warplens.capturing.remote import Gone, Remote
from warplens.errors import Error, InputError

_POLL_SECONDS = 0.05


class Server(socketserver.ThreadingUnixStreamServer):
    """`environment` makes CUDA's driver load the agent. The folder is private, and so is the socket."""

    request_queue_size = 1024

    def __init__(self, plan: Plan, folder: Path) -> None:
        super().__init__(str(folder / "socket"), _Handler)
        self.plan = plan
        self.folder = folder
        self.processes: dict[int, Process] = {}
        library = folder / "agent.so"
        library.write_bytes(agent.library(str(folder / "socket")))
        self.environment = {"CUDA_INJECTION64_PATH": str(library)}

    def process_of(self, remote: Remote) -> Process | None:
        """None for one that was forked after CUDA had started, and so can't use it."""
        if remote.domain == Domain.START:
            if remote.pid in self.processes:
                self.processes[remote.pid].end()
            self.processes[remote.pid] = Process(self.plan, self.folder)
        return self.processes.get(remote.pid)


class _Handler(socketserver.BaseRequestHandler):
    server: Server

    def handle(self) -> None:
        try:
            remote = Remote(self.request)
            if process := self.server.process_of(remote):
                remote.functions = process.functions
                process.handle(remote)
                remote.free_all()
        except Gone:
            pass
        except (Error, OSError) as error:
            self.server.plan.missed(str(error))


@contextlib.contextmanager
def serving(plan: Plan) -> Iterator[Server]:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InputError("capturing needs Linux on x86-64")
    with tempfile.TemporaryDirectory(prefix="warplens-") as folder, Server(plan, Path(folder)) as server:
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.server_close()
            for process in server.processes.values():
                process.end()
