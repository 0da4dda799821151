"""Open a library, while another thread holds the interpreter's lock and waits for the loader's."""

import ctypes
import importlib
import os
import queue
import sys
import threading

path, way = sys.argv[1:]
libc = ctypes.CDLL(None)
reader, writer = os.pipe()
rivals = queue.Queue()
NEEDS = {"importing": lambda: importlib.import_module("_lsprof"), "opening": lambda: ctypes.CDLL("libm.so.6")}


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def rival(_):
    rivals.put(threading.get_native_id())
    os.read(reader, 1)
    NEEDS.get(way, lambda: libc["getpid"])()


if way == "started":
    libc.cudaFree(None)
if way in ("fresh", "started"):
    threading.Thread(target=rival, args=(None,)).start()
else:  # The rival is a stream's thread, and the constructor needs Python.
    libc.cudaLaunchHostFunc(None, rival, None)
    os.environ["LOADING_ASKS"] = "1"
os.environ.update(LOADING_PIPE=str(writer), LOADING_RIVAL=str(rivals.get()))
libc.dlopen(path.encode(), os.RTLD_NOW)  # Like a load by native code, this releases the interpreter's lock.
print(ctypes.CDLL(path).run())
