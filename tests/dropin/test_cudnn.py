"""cuDNN's stand-in gives handles, and one message for all that needs its kernels."""

import sys

HANDLE = """
import ctypes
library = ctypes.CDLL(None)
handle, stream, found = (ctypes.c_void_p() for _ in range(3))
assert library.cudaStreamCreate(ctypes.byref(stream)) == library.cudnnCreate(ctypes.byref(handle)) == 0
"""


def test_a_handle_keeps_its_stream_and_versions_stay_nvidias(execute):
    script = """
print(library.cudnnSetStream(handle, stream), library.cudnnGetStream(handle, ctypes.byref(found)))
print(found.value == stream.value, library.cudnnDestroy(handle), library.cudnnSetStream(handle, stream))
print(hasattr(library, "cudnnGetVersion"))
"""
    done = execute(sys.executable, "-c", HANDLE + script)
    assert (done.stdout.split(), done.returncode) == (["0", "0", "True", "0", "2000", "False"], 0)


def test_what_needs_kernels_gets_one_message(execute):
    script = "print(library.cudnnBackendCreateDescriptor(0, ctypes.byref(found)), library.cudnnSoftmaxForward(handle))"
    done = execute(sys.executable, "-c", HANDLE + script)
    assert (done.stdout, done.returncode) == ("3000 3000\n", 2)
    assert done.stderr.count("warplens: ") == 1 and "needs cuDNN's kernels" in done.stderr
