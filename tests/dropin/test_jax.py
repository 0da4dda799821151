"""JAX and PyTorch are too large to install here, so packages of the same shape stand for them."""

import os
import subprocess
import sys
import tomllib

import pytest
from support import ROOT, need_host_compiler

ENTRY_POINTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
PACKAGES = {
    "jax/__init__.py": """
import types
from jax._src import hardware_utils, xla_bridge
config = types.SimpleNamespace(values={})
""",
    "jax/_src/hardware_utils.py": "def has_visible_nvidia_gpu(): return False",
    "jax/_src/xla_bridge.py": "_backend_factories = {}",
    "jax_plugins/xla_cuda13/__init__.py": "import jax; jax.xla_bridge._backend_factories['cuda'] = None",
    "torch/__init__.py": "from . import version",
    "torch/version.py": "cuda = None",
}
PLUGIN = """
#include <dlfcn.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
extern "C" void await(volatile int* word) { for (*word = 1; *word == 1;) syscall(SYS_futex, word, FUTEX_WAIT, 1, 0); }
extern "C" void wake(volatile int* word) { *word = 2; syscall(SYS_futex, word, FUTEX_WAKE, 1); }
extern "C" int cublasLtGetVersion() { return -1; }
extern "C" int other() { return 7; }
extern "C" int getpid() noexcept { return -2; }
extern "C" int call(const char* path, const char* name) { return ((int (*)())dlsym(dlopen(path, RTLD_NOW), name))(); }
"""
START = "import ctypes, os, jax; ctypes.CDLL('libcuda.so.1').cuInit(0)\n"


@pytest.fixture
def folder(tmp_path):
    for name, text in PACKAGES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_the_plugin_finds_the_stand_ins_and_waits_without_the_interpreters_lock(execute, folder, binding):
    need_host_compiler()
    plugin = "./jax_plugins/xla_cuda13/plugin.so"
    line = ["g++", "-shared", "-fPIC", f"-Wl,-z,relro,-z,{binding}", "-xc++", "-", "-ldl", "-o", plugin]
    subprocess.run(line, input=PLUGIN, text=True, cwd=folder, check=True)
    script = f"""
import jax_plugins.xla_cuda13
plugin = ctypes.CDLL("{plugin}")
def called(): return [plugin.call(b"{plugin}", name) for name in (b"cublasLtGetVersion", b"other", b"getpid")]
version = ctypes.CDLL(None).cublasLtGetVersion()
print(called(), jax.hardware_utils.has_visible_nvidia_gpu(), called() == [version, 7, -2])

import threading
word = ctypes.c_int()
def wake():
    while not word.value: pass
    plugin.wake(ctypes.byref(word))
threading.Thread(target=wake).start()
ctypes.PyDLL("{plugin}")["await"](ctypes.byref(word))
"""
    done = execute(sys.executable, "-c", START + script, cwd=folder)
    assert (done.stdout, done.returncode) == ("[-1, 7, -2] True True\n", 0)


@pytest.mark.parametrize(
    ("options", "allocator", "is_tuned"), [([], "None", False), (["--check", "--all-configs"], "cuda_async", True)]
)
def test_the_programs_own_flags_come_last(execute, folder, options, allocator, is_tuned):
    script = """
os.environ["XLA_FLAGS"] = "--own"
import jax_plugins.xla_cuda13
print(os.environ["XLA_FLAGS"], os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR"))
"""
    *ours, own, chosen = execute(*options, sys.executable, "-c", START + script, cwd=folder).stdout.split()
    assert (own, chosen, "--xla_gpu_autotune_level=0" not in ours) == ("--own", allocator, is_tuned)


@pytest.mark.usefixtures("execute")
@pytest.mark.parametrize("options", [[], ["--warplens-unwatched"]])
def test_under_pytest_a_fault_fails_its_test_and_jax_never_sees_it(folder, options):
    (folder / "test_it.py").write_text("""
import ctypes, jax, jax_plugins.xla_cuda13
cuda, blas, statuses = ctypes.CDLL(None), ctypes.c_void_p(), []
assert jax.hardware_utils.has_visible_nvidia_gpu() and not cuda.cublasCreate_v2(ctypes.byref(blas))

def test_faulty():
    statuses.append(cuda.cublasSswap_v2(blas, 4, ctypes.c_void_p(512), 1, ctypes.c_void_p(1024), 1))
    statuses.append(cuda.cudaDeviceSynchronize())

def test_later(): assert statuses == [0, 0]
""")
    line = [sys.executable, "-m", "pytest", "--warplens", *options]
    output = subprocess.run(line, cwd=folder, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output and "FAILED test_it.py::test_faulty" in output
    assert "cublasSswap writes 16 bytes" in output


def test_a_thread_that_polls_as_xla_does_can_not_end_a_deadlock(execute, folder):
    script = """
import threading, time, jax_plugins.xla_cuda13
from warplens.dropin.host import program_threads
from warplens.native.processors import this_processor
program_threads.ignore_other_existing_threads()
word, an_hour = ctypes.c_int(), (ctypes.c_long * 2)(3600)
wait = this_processor().system_calls["futex"], ctypes.byref(word), 128, 0, an_hour
threading.Thread(target=ctypes.CDLL(None).syscall, args=wait, daemon=True).start()
print(program_threads.can_any_act(()), jax.hardware_utils.has_visible_nvidia_gpu())
while program_threads.can_any_act(()):
    time.sleep(0.01)
"""
    done = execute(sys.executable, "-c", START + script, cwd=folder)
    assert (done.stdout, done.returncode) == ("True True\n", 0)


@pytest.mark.parametrize(("choice", "status"), [("", 2), ("cpu", 0)])
def test_jax_without_its_plugin_is_reported_unless_the_cpu_was_chosen(execute, folder, choice, status):
    script = f"""
import jax, {ENTRY_POINTS["jax_plugins"]["warplens"]} as plugin
jax.config.values["jax_platform_name"] = "{choice}"
plugin.initialize()
jax.hardware_utils.has_visible_nvidia_gpu()
"""
    done = execute(sys.executable, "-c", script, cwd=folder)
    assert (done.returncode, "JAX runs on its CPU" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--check"], 2)])
def test_pytorch_without_cuda_is_reported(execute, folder, options, status):
    script = f"import pkgutil, torch; pkgutil.resolve_name('{ENTRY_POINTS['torch.backends']['warplens']}')()"
    done = execute(*options, sys.executable, "-c", script, cwd=folder)
    assert done.returncode == status and done.stderr.count("PyTorch was built without CUDA") == 1


def test_outside_a_session_the_entry_points_import_nothing():
    script = """
import sys, warplens.dropin.cpu_fallbacks as plugin
before = set(sys.modules)
plugin.initialize(), plugin.note_pytorch_without_cuda()
print(set(sys.modules) - before, "numpy" in before)
"""
    outside = {name: value for name, value in os.environ.items() if name != "WARPLENS_SESSION"}
    assert subprocess.check_output([sys.executable, "-c", script], env=outside, text=True) == "set() False\n"


def test_jax_is_told_that_its_gpus_are_hidden(execute, folder):
    script = f"import jax, {ENTRY_POINTS['jax_plugins']['warplens']} as plugin; plugin.initialize()\n"
    script += "jax.hardware_utils.has_visible_nvidia_gpu()"
    done = execute(sys.executable, "-c", script, cwd=folder, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2 and "CUDA_VISIBLE_DEVICES hides every GPU" in done.stderr


@pytest.mark.parametrize(("place", "is_advised"), [("site-packages", False), ("build", True)])
def test_only_the_programs_own_threads_are_advised_to_get_lines(execute, tmp_path, place, is_advised):
    """The thread also makes the first call, before anything has imported `threading`."""
    need_host_compiler()
    source = """
#include <thread>
extern "C" int cudaMalloc(void**, size_t), cudaMemset(void*, int, size_t);
namespace tsl { void forward(void (*work)()) { work(); } }
void overrun() { void* p; cudaMalloc(&p, 4); cudaMemset(p, 0, 8); }
extern "C" void start() { std::thread(tsl::forward, overrun).join(); }
"""
    (library := tmp_path / place / "plugin.so").parent.mkdir()
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=source, text=True, check=True)
    told = execute("--check", sys.executable, "-c", f"import ctypes; ctypes.CDLL('{library}').start()").stderr
    assert "overrun\n" in told and "tsl::forward" not in told and ("build with -g" in told) == is_advised
