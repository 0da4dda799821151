"""Make every class of CUDA call in every awkward state of the interpreter. The argument is `operations.cu`, built."""

import atexit
import collections
import ctypes
import gc
import os
import signal
import sys
import threading
import time

from warplens.dropin.loading import state


def at_exit():
    library.run_all()
    conclude("atexit")


atexit.register(at_exit)  # This comes before the first call, so it runs after anything that warplens registers.
library = ctypes.CDLL(sys.argv[1])
failures, operations_run = (ctypes.c_int.in_dll(library, name) for name in ("failures", "operations_run"))
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


def conclude(way, holds=True, failures=failures, operations_run=operations_run, write=os.write):
    is_right = holds and operations_run.value and not failures.value
    write(1, f"{way}: {'right' if is_right else 'WRONG'}\n".encode())
    failures.value = operations_run.value = 0


def raised(function):
    try:
        function()
    except BaseException as error:
        return type(error)


class Alarm(Exception):
    pass


def raise_alarm(*_):
    raise Alarm


def error_indicator():
    error = raised(lambda: [new_capsule(1, None, ctypes.cast(library.run_all, ctypes.c_void_p)), 1 // 0])
    conclude("error indicator", error is ZeroDivisionError)


def recursion_limit():
    def recurse():
        try:
            recurse()
        except RecursionError:
            library.run_all()

    limit = sys.getrecursionlimit()
    recurse()
    conclude("recursion limit", sys.getrecursionlimit() == limit)


def tracer():
    files = set()
    sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
    library.run_all()
    sys.settrace(None)
    conclude("tracer", not files)


def raising_handler():
    """The alarm comes at another point of the calls each time."""
    signal.signal(signal.SIGALRM, raise_alarm)

    def interrupted(delay):
        signal.setitimer(signal.ITIMER_REAL, delay)
        for _ in range(1000):
            library.run_all()

    errors = {raised(lambda n=n: interrupted(0.0001 * n)) for n in range(1, 20)}
    conclude("raising handler", errors == {Alarm} and signal.getsignal(signal.SIGALRM) is raise_alarm)


def calling_handler():
    callers = []

    def handler(_, frame):
        callers.append(frame.f_code.co_filename)
        library.run_all()

    signal.signal(signal.SIGALRM, handler)
    for n in range(1, 6):
        signal.setitimer(signal.ITIMER_REAL, 0.0003 * n)
        while len(callers) < n:
            library.run_all()
    conclude("calling handler", set(callers) == {__file__})


def finalizer():
    """The collector would otherwise run these inside a call, or on a stream's thread."""

    finalized = threading.Semaphore(0)

    class Cycle:
        def __del__(self):
            library.run_all()
            finalized.release()

    before = gc.get_threshold()
    for threshold in (5, 50, 200):
        gc.collect(0)
        gc.set_threshold(threshold)
        cycle = Cycle()
        cycle.itself = cycle
        del cycle
        library.run_all()
        # Any thread may have collected the cycle, and may still be in its finalizer.
        while not finalized.acquire(timeout=0.01):
            gc.collect()
    is_kept = gc.get_threshold()[0] == 200
    gc.set_threshold(*before)
    gc.collect()
    conclude("finalizer", is_kept and operations_run.value == 6 * 7)


def collector():
    """A caller such as PyTorch's allocator holds a lock that finalizers need, so no part of a call may collect."""
    was_in_call = []
    caller = threading.get_ident()

    def on_collection(*_):
        if threading.get_ident() == caller:  # Another thread holds none of the caller's locks, and may collect.
            was_in_call.append(any(each.calls_in_progress for each in state.attached))

    before = gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(1)
    library.query_often()
    gc.set_threshold(*before)
    gc.callbacks.pop()
    library.run_all()
    conclude("collector", not any(was_in_call) and gc.isenabled())


def wait_with(number, way, out):
    """Wait for the kernel, and get a signal once the wait has begun."""
    timeline = sys.modules["warplens.dropin.entry"].system().timeline

    def send():
        while os.getpid() not in timeline._waiting:
            time.sleep(0.01)
        os.kill(os.getpid(), number)

    threading.Thread(target=send).start()
    return library.wait_by(way, ctypes.byref(out))


def long_waits():
    """The exception ends the wait. The kernel goes on, and the interrupted copy never writes to the host."""
    signal.signal(signal.SIGALRM, raise_alarm)
    library.start_waiting_kernel()
    early, late = ctypes.c_int(), ctypes.c_int()
    errors = set()
    for way in (b"device", b"stream", b"copy", b"free", b"event"):
        errors.add(raised(lambda way=way: wait_with(signal.SIGALRM, way, early)))
    errors.add(raised(lambda: wait_with(signal.SIGINT, b"device", early)))
    signal.signal(signal.SIGALRM, lambda *_: library.release_kernel())
    status = wait_with(signal.SIGALRM, b"copy", late)
    library.run_all()
    conclude("long waits", errors == {Alarm, KeyboardInterrupt} and (status, early.value, late.value) == (0, 0, 42))


def busy_daemon():
    """It is still making calls when the interpreter stops it. Its frames must not keep this module alive."""
    calls = iter(ctypes.CDLL("libcudart.so.13").cudaPeekAtLastError, None)
    threading.Thread(target=collections.deque, args=(calls, 0), daemon=True).start()


class Late:
    def __del__(self, library=library, conclude=conclude):
        library.run_all()
        conclude("destructor at exit")


signal.signal(signal.SIGINT, signal.default_int_handler)
for way in sys.argv[2:]:
    globals()[way]()
late = Late()
