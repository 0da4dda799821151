"""No false all-clear: a run is never reported as clean, faster or finished unless that is true."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import DATA, ROOT, command, cuda, listing, need_host_compiler, need_module, nvcc

import warplens
from warplens.views.debugger_commands import Commands

WARPLENS = [sys.executable, "-m", "warplens"]
SAXPY = ROOT / "examples/saxpy.cu"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("program"), DATA / "programs/processes.cu"
    nvcc("-arch=sm_90", "-c", "-DFIRST", source, "-o", "first.o", cwd=folder)
    nvcc("-arch=sm_90", "-cudart=shared", source, "first.o", cwd=folder)
    return folder / "a.out"


def execute(*words):
    return subprocess.run([*WARPLENS, "exec", *words], capture_output=True)


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_variables_and_the_heap_have_one_address_in_a_program(program, options):
    done = execute(*options, program, "addresses")
    assert (done.stdout, done.returncode) == (b"1 111 333 444\nfinished 0\n", 0)


def test_a_saved_launch_keeps_those_addresses(program, tmp_path, capsys):
    execute("--capture", tmp_path, "--launch", "follow", "--launch", "release", program, "addresses")
    follow, release = sorted(tmp_path.iterdir())
    assert "111 333 444" in command(capsys, "run", follow)[1]
    assert command(capsys, "check", release, "--schedules", 2)[0] == 0


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_an_instruction_that_is_not_modelled_fails_the_program(program, options):
    done = execute(*options, program, "unmodelled")
    assert (done.stdout, done.returncode) == (b"finished 801\n", 2)
    assert b"not all of the program's GPU code ran" in done.stderr and b"no findings" not in done.stderr


def test_printf_passes_bytes_through(program, tmp_path):
    assert execute(program, "bytes").stdout.startswith(b"\xff\0\xe9\033\n")
    done = subprocess.run([*WARPLENS, "run", program, "-k", "bytes", "--block", "1"], capture_output=True)
    assert done.stdout == b"\xff\0\xe9\033\n"


REQUESTS_TO_END = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@contextlib.contextmanager
def started(words, **options):
    """A process that heeds signals even if the tests ignore them, as a background job does. It ends with the test."""

    def heed_signals():
        for number in REQUESTS_TO_END:
            signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(words, start_new_session=True, preexec_fn=heed_signals, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def interrupted(words):
    with started(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert b"started\n" in iter(process.stdout.readline, b"")
        process.send_signal(signal.SIGINT)
        return process.communicate()[0], process.returncode


def test_ctrl_c_ends_a_program_in_c(program):
    out, status = interrupted([*WARPLENS, "exec", "--check", program, "endless"])
    assert status == 130 and b"finished" not in out and b"no findings" not in out


def test_ctrl_c_reaches_a_program_in_python(program):
    """The program ignores the status that the wait returns, and must still be interrupted."""
    script = f"""
import ctypes, warplens
image = warplens.load({str(program)!r})["endless"].internal.info.image
cuda, (module, function, memory) = ctypes.CDLL("libcuda.so.1"), (ctypes.c_void_p() for _ in range(3))
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(module), 0), cuda.cuCtxSetCurrent(module)
cuda.cuModuleLoadData(ctypes.byref(module), image), cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(8))
cuda.cuModuleGetFunction(ctypes.byref(function), module, b"_Z7endlessPVl")
cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, (ctypes.c_void_p * 1)(ctypes.addressof(memory)), None)
cuda.cuCtxSynchronize()
print("finished")"""
    out, status = interrupted([*WARPLENS, "exec", sys.executable, "-c", script])
    assert status == 130 and b"KeyboardInterrupt" in out and b"finished\n" not in out


@pytest.mark.parametrize("number", REQUESTS_TO_END)
def test_temporary_files_go_on_interruption(tmp_path, number):
    """The compiler waits for a header that is a pipe."""
    need_host_compiler()
    os.mkfifo(tmp_path / "never.h")
    (tmp_path / "k.cu").write_text('#include "never.h"')
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    words = [*WARPLENS, "list", tmp_path / "k.cu"]
    with started(words, env=environment) as process, open(tmp_path / "never.h", "w"):
        assert list(scratch.iterdir())
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("verb", [["explain"], ["list"], ["trace", "--block", "8", "f32[8]", "f32[8]", "1", "8"]])
def test_a_closed_pipe_or_output_ends_quietly(verb):
    words, (reading, writing) = [*WARPLENS, verb[0], SAXPY, *verb[1:]], os.pipe()
    os.close(reading)
    piped = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    closed = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *words], stderr=subprocess.PIPE, text=True)
    assert (piped.returncode, closed.returncode) == (141, 0)
    assert all(line.startswith("note:") for line in (piped.stderr + closed.stderr).splitlines())


def test_a_child_can_compile_after_a_fork_that_met_the_compiler():
    script = """
import os, threading, time, numpy as np, warplens
from warplens.native import jit
def compile_slowly():
    with jit.LOCK:
        held.set()
        time.sleep(0.5)
held = threading.Event()
threading.Thread(target=compile_slowly).start()
held.wait()
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
os._exit(int(warplens.loads("MOV R1, R0", "sm_90").values()[0](1, 1, registers={"R0": 7})["R1"][0]))"""
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", script], timeout=100).returncode == 7


@pytest.mark.slow
def test_pytest_counts_teardown_and_lets_a_fault_fail_one_test(tmp_path):
    need_module("numba")
    (tmp_path / "test_it.py").write_text("""
import numpy as np, pytest
from numba import cuda

@cuda.jit
def add(data, at):
    data[at] += cuda.threadIdx.x

@pytest.fixture
def racy_end():
    yield
    add[1, 64](np.zeros(1), 0)

def test_teardown(racy_end): pass
def test_fault(): add[1, 1](np.zeros(1), 99)
def test_after(): add[1, 1](np.zeros(1), 0)
""")
    done = subprocess.run([sys.executable, "-m", "pytest", "--warplens"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 2 passed" in done.stdout and "FAILED test_it.py::test_fault" in done.stdout
    assert "ERROR test_it.py::test_teardown" in done.stdout and "race:" in done.stdout


@pytest.mark.parametrize("gpu", [None, "h100"])
def test_a_report_has_the_findings_of_a_watched_run_and_runs_once(gpu):
    kernel = cuda('__global__ void k(int* x) { x[1] = threadIdx.x; if (!threadIdx.x) x[0]++, printf("once"); }')
    printed, data = [], np.zeros(2, np.int32)
    assert "nothing orders the two" in kernel.report(1, 64, [data], gpu=gpu, output=printed.append)
    assert (data[0], printed) == (1, ["once"]) and "static checks only" in kernel.report()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("LDG.E R0, desc[UR4][R3.64]", "R3 begins a pair"),
        ("LDS.128 R2, [R0]", "R2 begins a group of 4 registers"),
        ("DADD R2, R5, R6", "R5 begins a pair"),
        ("IMAD.WIDE R3, R0, R0, R4", "R3 begins a pair"),
        ("ULDC.64 UR5, c[0x0][0x208]", "UR5 begins a pair"),
        ("FFMA R0, R1, 2.5, 3.5", "2 immediates or constants"),
        ("IADD3 R0, R1, 0x1, c[0x0][0x0]", "2 immediates or constants"),
        ("MOV R8, R0", "R8 is beyond the 8 registers"),
        ("UMOV UR63, 0x1", "only 63 uniform registers"),
    ],
)
def test_edits_that_no_gpu_can_run(line, message):
    [finding] = listing(f'Function : k\n.sectioninfo @"SHI_REGISTERS=8"\n{line} ;').check()
    assert finding.kind == "impossible" and message in finding.message


@pytest.mark.parametrize(
    ("old", "new", "status", "warning"),
    [
        ("EXIT", "EXIT", 0, None),
        (r"\[B.{6}(?=.*FFMA)", "[B------", 1, "B has a hazard"),
        (r"(FFMA R\d+, )", r"\1-", 0, "B gives a different result: arg0 differs in 7 elements, by at most 28;"),
    ],
)
def test_a_comparison_of_times_says_if_the_edit_is_not_equivalent(capsys, tmp_path, old, new, status, warning):
    text = warplens.load(SAXPY)["saxpy"].explain().editable()
    (tmp_path / "a").write_text(text)
    (tmp_path / "b").write_text(re.sub(old, new, text))
    words = ("time", tmp_path / "a", tmp_path / "b", "--block", 8, "f32[8]=1", "f32[8]=arange", 2, 8)
    got, out, _ = command(capsys, *words)
    assert got == status and ("not equivalent" in out) == bool(warning) and (warning or "") in out
    assert len(json.loads(command(capsys, *words, "--json")[1])["warnings"]) == bool(warning)


LOOP = """S2R R0, SR_TID.X
MOV R1, RZ
.again:
IADD3 R1, R1, 0x1, RZ
I2FP.F32.S32 R2, R1
ISETP.LT.AND P0, PT, R1, R0, PT
@P0 BRA `(.again)
EXIT"""


@pytest.mark.parametrize(
    ("condition", "warp", "turn"),
    [("R1 == 5", 0, 5), ("R2 > 6.5", 0, 7), ("!P0 && lane == 9", 0, 9), ("threadIdx.x >= 40 && R1==0x3", 1, 3)],
)
def test_a_breakpoint_keeps_its_condition(condition, warp, turn):
    commands = Commands(debugger := listing(LOOP).debug(1, 64))
    assert condition in commands.run(f"break 0x50 if {condition}")
    step = debugger.resume()
    assert (step.address, step.warp, debugger.registers()["R1"].max()) == (0x50, warp, turn)


@pytest.mark.parametrize("line", ["break 0x50 if R1 =", "break 0x50 if i == 3", "break 0x50 thread 3", "step if P0"])
def test_no_word_of_a_command_is_dropped(line):
    commands = Commands(debugger := listing(LOOP).debug(1, 32))
    with pytest.raises(warplens.InputError):
        commands.run(line)
    assert not debugger.breakpoints
