"""Loading a library never deadlocks with a thread that needs the dynamic loader."""

import os
import sys

import pytest
from support import DATA

SECONDS = 200  # Only a deadlock takes this long.


@pytest.fixture(scope="session")
def library(built):
    return lambda runtime: built("constructors", runtime, "--shared", "-Xcompiler=-fPIC")


def output(execute, *words, **variables):
    done = execute("timeout", "-sKILL", str(SECONDS), sys.executable, *words, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("runtime", "state"), [("static", "fresh"), ("shared", "started")])
def test_a_library_loads_while_another_thread_waits_for_the_loader(execute, library, runtime, state):
    assert output(execute, DATA / "programs/constructors.py", library(runtime), state) == "42\n"


@pytest.mark.parametrize("way", ["importing", "opening", "looking up"])
def test_a_constructor_calls_cuda_while_a_stream_waits_for_the_loader(execute, library, way):
    assert output(execute, DATA / "programs/constructors.py", library("shared"), way) == "42\n"


def test_a_constructor_can_wait_for_its_own_launch(execute, library):
    script = f"import ctypes; print(ctypes.CDLL({str(library('shared'))!r}).run())"
    assert output(execute, "-c", script, LOADING_LAUNCHES="1") == "300002\n"


def test_warplens_starts_just_after_the_load_on_any_thread(execute, library):
    script = f"""import ctypes, sys, threading
def is_loading():
    addresses = (ctypes.c_void_p * 1000)()
    names = libc.backtrace_symbols(addresses, count := libc.backtrace(addresses, 1000))
    return any(b"/ld-linux" in name for name in names[:count])
def note(event, arguments):
    if event == "import" and arguments[0] == "warplens.dropin.bootstrap":
        print("under the loader's lock:", is_loading())
def load():
    ctypes.CDLL({str(library("static"))!r})
    print("loaded; profile function:", sys.getprofile())
libc = ctypes.CDLL(None)
libc.backtrace_symbols.restype = ctypes.POINTER(ctypes.c_char_p)
sys.addaudithook(note)
threading.Thread(target=load).start()"""
    assert output(execute, "-c", script) == "under the loader's lock: False\nloaded; profile function: None\n"


def test_a_library_can_be_closed_before_its_registrations_are_read(execute, library):
    script = f"""import ctypes, _ctypes
path = {str(library("shared"))!r}
_ctypes.dlclose(ctypes.CDLL(path)._handle)
print(ctypes.CDLL(path).run())"""
    assert output(execute, "-c", script) == "42\n"
