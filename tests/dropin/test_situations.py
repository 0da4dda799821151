"""Several devices, faults, the ends of programs, and runtimes that are linked in."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TOOLKIT


@pytest.fixture
def program(built):
    return built("situations", "static", "--default-stream=per-thread")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "output", "message", "status"),
    [
        ("--devices 2 peers", "status 0, value 5", "", 0),
        ("--devices 2 strangers", "status 700", "to which device 1 has no access", 0),
        ("late", "launch 0, status 700", "a null pointer", 0),
        ("threads", "status 0", "", 0),
        ("texture", "status 719", "bad-descriptor", 0),
        ("--check exit", "greeting", "race:", 1),
        ("--check crash", "", "race:", 1),
        ("library", "status 700", "cublasSscal writes 8 bytes of x at offset 0 of allocation", 0),
        ("--check library", "status 700", "out-of-bounds: in a library", 1),
        ("unknown", "15, status 0", "cublasSsbmv is not supported", 2),
    ],
)
def test_a_situation(execute, program, words, output, message, status):
    *options, name = words.split()
    done = execute(*options, program, name)
    assert done.stdout.startswith(output) and message in done.stderr and done.returncode == status


@pytest.mark.slow
def test_a_kernel_that_nothing_releases_does_not_hang_the_program(execute, program):
    """Each takes ten seconds of patience, so they run together."""
    with ThreadPoolExecutor() as pool:
        waited, abandoned = pool.map(lambda name: execute("--check", program, name), ("deadlock", "abandon"))
    assert waited.stdout.startswith("status 702") and "deadlock:" in waited.stderr and waited.returncode == 1
    assert "ended while the GPU still had work" in abandoned.stderr and abandoned.returncode == 2


@pytest.mark.parametrize(
    ("variable", "value", "output"),
    [("CUDA_LAUNCH_BLOCKING", "1", "launch 700"), ("CUDA_VISIBLE_DEVICES", "", "status 100")],
)
def test_the_environment(execute, program, variable, value, output):
    assert execute(program, "late", env=os.environ | {variable: value}).stdout.startswith(output)


def test_a_stripped_program_gets_one_message(execute, program, tmp_path):
    subprocess.run(["strip", shutil.copy(program, tmp_path)], check=True)
    done = execute(tmp_path / program.name, "none")
    assert done.stderr.count("nvcc -cudart shared") == 1 and "situations has" in done.stderr and done.returncode == 2


def test_a_library_with_its_own_runtime_is_bound_as_it_is_opened(execute, built):
    library = built("situations", "static", "--shared", "-Xcompiler=-fPIC")
    script = f"import ctypes; ctypes.CDLL({str(library)!r}).situation(b'exit')"
    assert execute(sys.executable, "-c", script).stdout == "greeting\n"


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_program_without_kernels_is_bound_too(execute, tmp_path):
    source = "#include <cuda_runtime_api.h>\nint main() { int count = 0; cudaGetDeviceCount(&count); return count; }"
    line = ["g++", "-xc++", "-", f"-I{TOOLKIT}/include", f"-L{TOOLKIT}/lib", "-lcudart_static", "-ldl", "-lpthread"]
    subprocess.run(line, input=source, text=True, cwd=tmp_path, check=True)
    assert execute("--devices", "3", tmp_path / "a.out").returncode == 3


def test_pytorch_can_not_turn_cudnn_on(execute, tmp_path):
    """A package of the same shape stands for PyTorch, which is too large to install here."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("from . import _C, backends")
    (tmp_path / "torch/backends.py").write_text("from torch._C import _set_cudnn_enabled as enable")
    (tmp_path / "torch/_C.py").write_text(
        "import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)\ngiven = []\n_set_cudnn_enabled = given.append"
    )
    script = "import torch; torch.backends.enable(True); print(torch._C.given)"
    assert execute(sys.executable, "-c", script, cwd=tmp_path).stdout == "[False, False]\n"
