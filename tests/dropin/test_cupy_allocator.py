"""CuPy is too large to install here, so a package of the same shape stands for it."""

import sys

import pytest

PACKAGE = {
    "__init__.py": """
from cupy import cuda, linalg
pool = cuda.MemoryPool()
cuda.set_allocator(pool.malloc)
def get_default_memory_pool(): return pool
""",
    "linalg.py": "",
    "cuda.py": """
import contextlib, ctypes as c, os, types
from types import SimpleNamespace as Record
api = c.CDLL(None)
if "EAGER" in os.environ: api.cudaFree(None)
def call(name, *arguments):
    if getattr(api, name)(*map(c.c_uint64, arguments)): raise OSError(name)
def made(name, *arguments):
    call(name, c.addressof(result := c.c_uint64()), *arguments)
    return result.value
runtime = Record(CUDARuntimeError=OSError, getDevice=int, malloc=lambda size: made("cudaMalloc", size))
runtime.freeAsync = lambda *arguments: call("cudaFreeAsync", *arguments)
class MemoryPool:
    def malloc(self, size): return "pooled"
def set_allocator(function): globals()["allocate"] = function
def get_allocator(): return allocate
def get_current_stream(): return Record(ptr=0)
def UnownedMemory(address, size, owner, device): return Record(ptr=address, owner=owner)
def MemoryPointer(memory, offset): return memory
Device = contextlib.nullcontext
""",
}


@pytest.fixture
def with_cupy(execute, tmp_path):
    (tmp_path / "cupy").mkdir()
    for name, text in PACKAGE.items():
        (tmp_path / "cupy" / name).write_text(text)

    def run(body, *options, before=""):
        script = f"import os; {before}\nimport cupy; from cupy import cuda; cuda.call('cudaFree', 0)\n{body}"
        return execute(*options, sys.executable, "-c", script, cwd=tmp_path)

    return run


@pytest.mark.parametrize("before", ["", "os.environ['EAGER'] = '1'"], ids=["after the import", "during the import"])
def test_an_array_has_its_own_bounds_and_lifetime(with_cupy, before):
    body = """
print(cuda.allocate(0), cuda.allocate(1 << 40))
kept, dropped = cuda.allocate(400), cuda.allocate(400).ptr
cuda.call("cudaDeviceSynchronize")
for address, size in (kept.ptr, 400), (kept.ptr, 404), (dropped, 400):
    print(bool(cuda.api.cudaMemset(cuda.c.c_uint64(address), 0, cuda.c.c_uint64(size))))
"""
    done = with_cupy(body, "--check", before=before)
    assert (done.stdout.split(), done.returncode) == (["pooled", "pooled", "False", "True", "True"], 1)
    assert "pool of CuPy's" not in done.stderr


def test_a_graph_keeps_the_arrays_of_its_capture(with_cupy):
    body = """
stream, earlier = cuda.made("cudaStreamCreate"), cuda.allocate(8)
cuda.call("cudaStreamBeginCapture", stream, 0)
during = cuda.allocate(8)
cuda.call("cudaMemsetAsync", earlier.ptr, 0, 8, stream), cuda.call("cudaMemsetAsync", during.ptr, 0, 8, stream)
del earlier
cuda.call("cudaStreamEndCapture", stream, cuda.c.addressof(graph := cuda.c.c_uint64()))
del during
cuda.call("cudaGraphLaunch", cuda.made("cudaGraphInstantiate", graph.value, 0), stream)
cuda.call("cudaDeviceSynchronize")
"""
    assert with_cupy(body, "--check").returncode == 0


@pytest.mark.parametrize(("options", "choice"), [([], ""), (["--check"], "cuda.set_allocator(cupy.pool.malloc)")])
def test_the_pool_stays_without_a_check_or_if_the_program_asks_for_it(with_cupy, options, choice):
    done = with_cupy(f"{choice}\nprint(cuda.allocate(4))", *options)
    assert (done.stdout, "pool of CuPy's" in done.stderr) == ("pooled\n", bool(options))
