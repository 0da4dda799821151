"""Start the compiling processes, and send them jobs. Nothing ever waits for them, so they may be slow, or die.

They are processes and not threads, because writing LLVM's input holds Python's lock and compiling holds llvmlite's.
They are no children of the program, which might wait for all of those, and they hold none of its files.
"""

import os
import pickle
import socket
import subprocess
import sys

from warplens.codegen.background.jobs import MESSAGE_BYTES, Job
from warplens.cores import usable_cores

_MOST_PROCESSES = 4
_SERVER = "warplens.codegen.background"
_sockets: list[socket.socket] = []
_is_unavailable = False


def submit(job: Job) -> bool:
    """Offer a job to all the processes, of which the first to be free does it. Return whether any has received it."""
    global _is_unavailable
    message = pickle.dumps(job)
    if len(message) > MESSAGE_BYTES or _is_unavailable:
        return False
    is_received = _send(message)
    if not _sockets:
        try:
            _sockets.extend(_start() for _ in range(min(max(usable_cores() // 2, 1), _MOST_PROCESSES)))
        except (OSError, subprocess.SubprocessError):
            _is_unavailable = True
        is_received = _send(message)
    return is_received


def _send(message: bytes) -> bool:
    """Send a message without waiting, and forget the processes that have ended."""
    is_received = False
    for each in list(_sockets):
        try:
            each.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            is_received = True
        except BlockingIOError:
            continue
        except OSError:
            _sockets.remove(each)
            each.close()
    return is_received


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
    with theirs:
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
    return ours
