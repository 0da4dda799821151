"""Calls that come at awkward moments, and test runs that meet faults, time-outs and findings in odd places."""

import re
import subprocess
import sys

import pytest
from support import DATA

from warplens.dropin import abi, calls, interfaces
from warplens.dropin.loading.machine_code import ARGUMENT_WORDS, FLOAT_REGISTERS

SCRIPT = DATA / "programs/interrupted.py"
WAYS = [
    "error_indicator",
    "recursion_limit",
    "tracer",
    "raising_handler",
    "calling_handler",
    "finalizer",
    "collector",
    "long_waits",
]
AT_EXIT = ["atexit: right", "destructor at exit: right"]
MODES = pytest.mark.parametrize("options", [[], ["--check"]], ids=["plain", "watched"])


@pytest.fixture(scope="session")
def library(built):
    return built("operations", "shared", "--shared", "-Xcompiler=-fPIC")


@MODES
def test_each_way_of_interrupting_against_each_class_of_call(execute, library, options):
    done = execute(*options, sys.executable, SCRIPT, library, *WAYS, "busy_daemon")
    assert done.stdout.splitlines() == [f"{way.replace('_', ' ')}: right" for way in WAYS] + AT_EXIT, done.stderr
    assert done.returncode == 0 and "Exception ignored" not in done.stderr


def test_collection_is_suspended_before_a_streams_thread_gets_its_job(execute, library):
    """A finalizer that ran on that thread first would wait for the very job that it holds up."""
    script = f"""import ctypes, gc
from warplens.launch import threads
start, thresholds = threads.try_to_start, set()
def noting(job):
    thresholds.update([gc.get_threshold()[0]] if job.__qualname__ == "Queue._serve" else [])
    return start(job)
threads.try_to_start = noting
ctypes.CDLL({str(library)!r}).run_all()
print(thresholds)"""
    assert execute("--check", sys.executable, "-c", script).stdout == "{0}\n"


@MODES
def test_a_kernel_can_first_run_while_python_shuts_down(execute, library, options):
    script = f"""import ctypes, functools, sys
class Late:
    def __del__(self, library=ctypes.CDLL({str(library)!r}), c_int=ctypes.c_int):
        library.run_all()
        print(c_int.in_dll(library, "operations_run").value, c_int.in_dll(library, "failures").value)
late = Late()
sys.modules["alias"] = functools  # The interpreter clears it under this name too.
functools.keeps = sys.modules[__name__]"""
    done = execute(*options, sys.executable, "-c", script)
    assert (done.stdout, done.returncode) == ("7 0\n", 0), done.stderr


@MODES
def test_a_c_handler_can_call_cuda_and_end_a_wait(execute, built, options):
    done = execute(*options, built("operations"))
    assert (done.stdout, done.returncode) == ("0 failures, value 42\n", 0), done.stderr


def run_with(execute, library, statements, *options):
    return execute(
        *options, sys.executable, "-c", f"import ctypes, os\nit = ctypes.CDLL({str(library)!r})\n{statements}"
    )


def test_python_ends_only_after_a_collection_on_a_thread_of_warplens(execute, library):
    """Python would unwind that thread, which aborts the process if it is in a C++ destructor."""
    statements = """import threading, time
collecting = threading.Event()
class Cycle:
    def __del__(self):
        if collecting.is_set():
            return
        collecting.set()
        threading.main_thread().join()
        time.sleep(0.1)
        os.write(1, threading.current_thread().name.encode())
holding = threading.Event()
hold = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: (holding.set(), collecting.wait()) and None)
it.cudaLaunchHostFunc(None, hold, None)
holding.wait()
while not collecting.wait(0.1):
    cycle = Cycle()
    cycle.itself = [cycle, *([] for _ in range(5000))]
    del cycle"""
    done = run_with(execute, library, statements)
    assert (done.stdout, done.returncode) == ("warplens", 0), done.stderr


def test_work_after_the_interpreter_has_gone_is_refused_and_reported(execute, library):
    done = run_with(execute, library, "it.launch_after_python()")
    assert done.stdout == "after Python: driver shutting down\n" and "too late" in done.stderr and done.returncode == 2


def test_a_program_may_keep_all_the_collectors_objects_until_it_ends(execute, library):
    done = run_with(execute, library, "import gc; it.launch_race(); kept = gc.get_objects()", "--check")
    assert "race:" in done.stderr and "Exception ignored" not in done.stderr and done.returncode == 1


@pytest.mark.parametrize("module", ["warplens.dropin.loading", "numpy"], ids=["before it is deferred", "after"])
def test_a_signal_during_the_first_call_reaches_the_program(execute, library, module):
    script = f"""import ctypes, signal, sys, time
signal.signal(signal.SIGALRM, signal.default_int_handler)
awaited = {{{module!r}}}
def signal_once(event, arguments):
    if event == "import" and arguments[0] in awaited:
        awaited.clear()
        signal.raise_signal(signal.SIGALRM)
sys.addaudithook(signal_once)
try:
    ctypes.CDLL({str(library)!r})
    time.sleep(60)
except KeyboardInterrupt:
    print("interrupted", ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize())"""
    assert execute(sys.executable, "-c", script).stdout == "interrupted 0\n"


@pytest.mark.parametrize(
    ("ending", "message", "status"),
    [("os._exit(0)", "race:", 1), ("ctypes.CDLL(None)._exit(0)", "still being checked", 2)],
)
def test_a_process_that_ends_abruptly_gets_no_all_clear(execute, library, ending, message, status):
    work = "it.launch_race()" if status == 1 else "it.start_waiting_kernel()"
    done = run_with(execute, library, f"{work}; {ending}", "--check")
    assert message in done.stderr and done.returncode == status


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.Popen(child)",
        "subprocess.run(child, env={k: v for k, v in os.environ.items() if k.startswith(('LD_', 'PY', 'WARPLENS_C'))})",
    ],
    ids=["outlives its parent", "has few variables"],
)
@pytest.mark.usefixtures("execute")
def test_a_child_is_checked_too(library, start):
    """On a busy machine, the child may take longer to start than `exec` usually waits."""
    patient = "from warplens.dropin import descendants as d; d._STARTING_SECONDS = 3600; import warplens.__main__ as m"
    child = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(library)!r}).launch_race()"]
    parent = [sys.executable, "-c", f"import os, subprocess\nchild = {child!r}\n{start}"]
    line = [sys.executable, "-c", f"{patient}; m.start()", "exec", "--check", *parent]
    done = subprocess.run(line, capture_output=True, text=True)
    assert "race:" in done.stderr and "Traceback" not in done.stderr and done.returncode == 1


AS_PYTORCH = """
import sys; sys.modules["torch"] = os  # Its presence is what makes warplens lenient.
cuda, handle = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p
stream, tensor, graph = handle(), handle(), handle()
cuda.cudaStreamCreateWithFlags(ctypes.byref(stream), 1)
def allocate(): assert not cuda.cudaMallocAsync(ctypes.byref(tensor), ctypes.c_size_t(4), stream)
def free(): return cuda.cudaGetLastError(), cuda.cudaFreeAsync(tensor, stream)
def end(): return cuda.cudaStreamEndCapture(stream, ctypes.byref(graph))

cuda.cudaStreamBeginCapture(stream, 0); allocate(); end()
filled = cuda.cudaMemsetAsync(tensor, 0, ctypes.c_size_t(4), stream)
print("never replayed", filled, *free(), it.wait_by(b"device", None))
cuda.cudaStreamBeginCapture(stream, 0); allocate(); cuda.cudaStreamSynchronize(stream); cuda.cudaGetLastError()
print("invalidated", *free(), end()); cuda.cudaGetLastError()
allocate(); it.launch_fault(); it.wait_by(b"device", None); cuda.cudaGetLastError()
print("after a fault", *free(), it.wait_by(b"device", None))
"""


def test_the_calls_of_pytorchs_destructors_never_fail(execute, library):
    lines = run_with(execute, library, AS_PYTORCH, "--check").stdout.splitlines()
    assert lines == ["never replayed 0 0 0 0", "invalidated 0 0 901", "after a fault 0 0 700"]


USE_AFTER_FREE = """
cuda, tensor = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
cuda.cudaMallocAsync(ctypes.byref(tensor), ctypes.c_size_t(4), None)
def drop(): cuda.cudaFreeAsync(tensor, None)
drop(); cuda.cudaDeviceSynchronize()
cuda.cudaMemsetAsync(tensor, 0, ctypes.c_size_t(4), None)
"""


def test_a_use_after_a_free_in_stream_order_names_the_free(execute, library):
    said = " ".join(run_with(execute, library, USE_AFTER_FREE, "--check").stderr.split())
    assert re.search(r"now freed by drop \(.*\) in the order of one stream.*record_stream", said), said


def test_the_dispatcher_passes_on_every_argument():
    interfaces.define_for("cublasCreate")
    for symbol in calls.DEFINITIONS:
        types = abi.signature(symbol).parameters
        sizes = (abi.STRUCTURES[type][1] if type in abi.STRUCTURES else 8 for type in types)
        assert sum(type in ("f32", "f64") for type in types) <= FLOAT_REGISTERS, symbol
        # A large structure goes on the stack even while the six registers for arguments are free.
        assert 6 + sum(-(-size // 8) for size in sizes) <= ARGUMENT_WORDS, symbol


def run_pytest(folder, library, source, *options):
    prelude = f"import atexit, ctypes, subprocess, sys, pytest\nit = ctypes.CDLL({str(library)!r})\n"
    (folder / "test_it.py").write_text(prelude + source)
    words = [sys.executable, "-m", "pytest", "--warplens", "-rA", *options]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    outcomes = re.findall(r"^(PASSED|FAILED|ERROR|XFAIL|XPASS) test_it.py::test_(\w+)", done.stdout, re.MULTILINE)
    return done, {(name, outcome) for outcome, name in outcomes}


ACCIDENTS = """
def test_fault(): it.launch_fault(); assert it.wait_by(b"device", None) == 0
def test_unseen_fault(): it.launch_fault()
def test_exception(): it.run_all(); raise ValueError

def test_open_capture():
    ctypes.CDLL("libcudart.so.13").cudaStreamBeginCapture(ctypes.c_void_p(2), 0)
    raise ValueError

@pytest.mark.timeout(0.5, func_only=True)
def test_time_out_in_a_wait(): it.start_waiting_kernel(); it.wait_by(b"device", None)

@pytest.mark.timeout(0.5, func_only=True)
def test_time_out_after_the_test(): it.start_waiting_kernel()

@pytest.mark.timeout(0.5, func_only=True)
def test_time_out_on_the_host():
    it.start_waiting_kernel()
    while True: pass

def test_next():
    it.run_all()
    assert ctypes.c_int.in_dll(it, "failures").value == 0
"""


@pytest.mark.usefixtures("execute")
@pytest.mark.parametrize("options", [["--warplens-unwatched"], ["-n", "1"]], ids=["plain", "watched"])
def test_an_accident_fails_one_test(tmp_path, library, options):
    done, outcomes = run_pytest(tmp_path, library, ACCIDENTS, *options)
    names = re.findall(r"def test_(\w+)", ACCIDENTS)
    assert outcomes == {(name, "PASSED" if name == "next" else "FAILED") for name in names}, done.stdout
    assert done.stdout.count("Failed: Timeout") >= 3 and "7 failed, 1 passed" in done.stdout


HIDDEN_FINDINGS = """
@pytest.mark.xfail
def test_xfail_mark(): it.launch_race(); assert False
@pytest.mark.xfail
def test_unexpected_pass(): it.launch_race()
def test_xfail_call(): it.launch_race(); pytest.xfail("later")
def test_skip(): it.launch_race(); pytest.skip("later")

@pytest.fixture
def skipping(): it.launch_race(); pytest.skip("later")
def test_skipping_fixture(skipping): pass

def test_subprocess(): subprocess.run([sys.executable, "-c", f"import ctypes; ctypes.CDLL({it._name!r}).launch_race()"])
@pytest.mark.xfail
def test_innocent(): assert False
"""


@pytest.mark.usefixtures("execute")
def test_no_outcome_hides_a_finding(tmp_path, library):
    done, outcomes = run_pytest(tmp_path, library, HIDDEN_FINDINGS, "-n", "1")
    failed = ("xfail_mark", "unexpected_pass", "xfail_call", "skip", "subprocess")
    assert outcomes == {*((name, "FAILED") for name in failed), ("skipping_fixture", "ERROR"), ("innocent", "XFAIL")}
    assert done.returncode == 1 and "outside any" not in done.stdout


@pytest.mark.usefixtures("execute")
def test_a_test_that_ends_the_process_hides_no_finding(tmp_path, library):
    done, _ = run_pytest(tmp_path, library, "import os\ndef test_it(): it.launch_race(); os._exit(0)")
    assert done.returncode == 1 and "race:" in done.stderr


@pytest.mark.usefixtures("execute")
@pytest.mark.parametrize("workers", ["0", "1"])
@pytest.mark.parametrize("statement", ["it.launch_race()", "atexit.register(it.launch_race)"])
def test_a_finding_outside_any_test_fails_the_run(tmp_path, library, workers, statement):
    done, outcomes = run_pytest(tmp_path, library, f"{statement}\ndef test_fine(): pass", "-n", workers)
    assert outcomes == {("fine", "PASSED")} and done.returncode == 1 and "race:" in done.stdout + done.stderr
