"""Open a library, while another thread holds the interpreter's lock and waits for the loader's."""

import ctypes
import os
import sys
import threading

path, *ways = sys.argv[1:]
libc = ctypes.CDLL(None)
reader, writer = os.pipe()


def rival():
    os.read(reader, 1)
    libc["getpid"]


if "started" in ways:
    libc.cudaFree(None)
thread = threading.Thread(target=rival)
thread.start()
os.environ.update(LOADING_PIPE=str(writer), LOADING_RIVAL=str(thread.native_id))
libc.dlopen(path.encode(), os.RTLD_NOW)  # Like a load by native code, this releases the interpreter's lock.
thread.join()
print(ctypes.CDLL(path).run())
