"""Start the compiling processes, and send them jobs. Nothing ever waits for them, so they may be slow, or die.

They are processes and not threads, because writing LLVM's input holds Python's lock and compiling holds llvmlite's.
They are no children of the program, which might wait for all of those, and they hold none of its files.
"""

import atexit
import contextlib
import os
import pickle
import socket
import subprocess
import sys

from warplens.codegen.background.jobs import MESSAGE_BYTES, Job, ModuleJob
from warplens.cores import usable_cores

_MOST_PROCESSES = 4
_SERVER = "warplens.codegen.background"
_sockets: dict[socket.socket, os.stat_result] = {}
"""Each has its identity, because a program may close descriptors that it does not know, and use their numbers again."""
_is_unavailable = False


def submit(job: Job | ModuleJob) -> bool:
    """Offer a job to all the processes, of which the first to be free does it. Return whether any has received it."""
    global _is_unavailable
    message = pickle.dumps(job)
    if len(message) > MESSAGE_BYTES or _is_unavailable:
        return False
    is_received = _send(message)
    if not _sockets:
        try:
            for _ in range(min(max(usable_cores() // 2, 1), _MOST_PROCESSES)):
                connection = _start()
                _sockets[connection] = os.fstat(connection.fileno())
        except Exception:  # A program's tests may also forbid sockets or processes, with errors of their own.
            _is_unavailable = True
        is_received = _send(message)
    return is_received


def _send(message: bytes) -> bool:
    """Send a message without waiting, and forget the processes that have ended."""
    is_received = False
    for connection in list(_sockets):
        if not _is_still_ours(connection):
            _forget(connection)
            continue
        try:
            connection.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            is_received = True
        except BlockingIOError:
            continue
        except OSError:
            _forget(connection)
    return is_received


def _is_still_ours(connection: socket.socket) -> bool:
    try:
        return os.path.samestat(os.fstat(connection.fileno()), _sockets[connection])
    except OSError:
        return False


def _forget(connection: socket.socket) -> None:
    if _is_still_ours(connection):
        connection.close()
    connection.detach()
    del _sockets[connection]


@atexit.register
def _hang_up() -> None:
    """Tell the processes that no more jobs will come."""
    for connection in list(_sockets):
        _forget(connection)


def _start() -> socket.socket:
    """Start a process at the lowest priority, and return the socket that leads to it."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    environment = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "LD_LIBRARY_PATH": os.pathsep.join(folder for folder in libraries if folder.startswith(sys.base_prefix)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-Pm", _SERVER, str(theirs.fileno())]
    quiet = subprocess.DEVNULL
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        subprocess.run(
            command,
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            pass_fds=[theirs.fileno()],
            cwd="/",
            env=environment,
            process_group=0,
            check=True,
        )
        on_failure.pop_all()
    return ours
