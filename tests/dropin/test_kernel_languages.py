"""`cuda.bindings`, the CuTe DSL and cuTile. The last two are too large to install here, so imitations stand in."""

import os
import subprocess
import sys
import textwrap

import pytest
from support import RECORDED, TOOLKIT, listing, need_host_compiler, need_module

from warplens import isa
from warplens.isa.registry import Refusal

TILES = RECORDED / "tiles"


@pytest.fixture
def with_bindings(execute):
    need_module("cuda.bindings")

    def run(body, *options, **variables):
        script = "from cuda.bindings import runtime\n" + textwrap.dedent(body)
        return execute(*options, "--", sys.executable, "-c", script, env=os.environ | variables)

    return run


def test_the_runtime_of_the_bindings_is_ours(with_bindings):
    body = """
        import numpy as np
        from cuda.bindings import driver
        _, address = runtime.cudaMalloc(8)
        runtime.cudaMemset(address, 7, 8)
        driver.cuMemcpyDtoH(host := np.zeros(8, np.uint8), address, 8)
        print(runtime.cudaGetDeviceCount()[1], host.sum(), runtime.cudaSetDevice(3)[0].name)
    """
    done = with_bindings(body, "--devices", "3")
    assert (done.stdout, done.returncode) == ("3 56 cudaErrorInvalidDevice\n", 0)


@pytest.mark.parametrize(("setting", "status"), [("0", "cudaErrorStreamCaptureUnsupported"), ("1", "cudaSuccess")])
def test_the_bindings_choose_their_default_stream(with_bindings, setting, status):
    """Only the per-thread stream can be captured."""
    body = "print(runtime.cudaStreamBeginCapture(0, runtime.cudaStreamCaptureMode(0))[0].name)"
    assert with_bindings(body, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=setting).stdout == f"{status}\n"


def test_a_function_that_is_newer_than_our_runtime_is_refused_by_name(execute):
    need_module("cuda.bindings")
    script = """
        import ctypes; ctypes.CDLL("libcuda.so.1").cuInit(0)
        from warplens.dropin import abi; abi.exports = lambda _: []
        from cuda.bindings import runtime; print(runtime.cudaMalloc(8)[0].name)
    """
    done = execute("--", sys.executable, "-c", textwrap.dedent(script))
    assert (done.stdout, done.returncode) == ("cudaErrorNotSupported\n", 2)
    assert "cudaMalloc is not supported" in done.stderr and "undocumented" not in done.stderr


def test_active_clusters_may_be_asked_for_another_block_than_the_required_one(with_bindings):
    body = """
        from cuda.bindings import driver
        runtime.cudaFree(0)
        ptx = b".version 8.0\\n.target sm_90\\n.address_size 64\\n.entry k() .reqntid 1 { ret; }\\0"
        _, function = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx)[1], b"k")
        config, cluster = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x = cluster.value.clusterDim.y = cluster.value.clusterDim.z = 1
        config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.blockDimX, config.attrs, config.numAttrs = 1024, [cluster], 1
        print(driver.cuOccupancyMaxActiveClusters(function, config)[1])
    """
    assert with_bindings(body).stdout == f"{2 * 132}\n"


def test_bindings_that_were_imported_before_install_are_bound():
    need_module("cuda.bindings")
    script = (
        "from cuda.bindings import runtime; import warplens; warplens.install(devices=2)\n"
        "print(runtime.cudaGetDeviceCount()[1])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2\n"


def test_the_cute_runtime_is_replaced_by_its_static_twin(execute, tmp_path):
    need_host_compiler()
    source = "int cudaGetDeviceCount(int *); int _cudaGetDeviceCount(int *n) { return cudaGetDeviceCount(n); }"
    (tmp_path / "twin.c").write_text(source)
    archive = "libcuda_dialect_runtime_static.a"
    build = (
        f"gcc -O2 -fPIC -c twin.c && ar rcs {archive} twin.o && gcc -shared -s twin.o -L'{TOOLKIT}/lib' "
        "-lcudart_static -Wl,--exclude-libs,ALL -o libcute_dsl_runtime.so"
    )
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    (tmp_path / "cutlass/cute").mkdir(parents=True)
    finder = "def find_runtime_libraries(enable_tvm_ffi): return ['libcute_dsl_runtime.so']"
    (tmp_path / "cutlass/cute/runtime.py").write_text(finder)
    script = (
        "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0); import cutlass.cute.runtime; count = ctypes.c_int()\n"
        "ctypes.CDLL('./libcute_dsl_runtime.so')._cudaGetDeviceCount(ctypes.byref(count)); print(count.value)"
    )
    done = execute("--devices", "3", "--", sys.executable, "-c", script, cwd=tmp_path)
    assert (done.stdout, done.returncode) == ("3\n", 0)
    (tmp_path / archive).unlink()
    done = execute("--", sys.executable, "-c", script, cwd=tmp_path)
    assert f"must link `{archive}`" in done.stderr and done.returncode == 2


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"CUTE_DSL_LINEINFO": "0"}, "0")])
def test_a_check_asks_the_cute_dsl_for_its_lines(execute, given, seen):
    assert execute("--check", "printenv", "CUTE_DSL_LINEINFO", env=os.environ | given).stdout == f"{seen}\n"


def test_tile_kernels_give_the_gpu_results_or_are_refused_for_their_hidden_parameters(execute):
    *served, hidden = (line.split() for line in (TILES / "probe.gpu.txt").read_text().splitlines())
    done = execute("--check", sys.executable, TILES / "probe.py", *(line[0] for line in (*served, hidden)))
    assert [line.split() for line in done.stdout.splitlines()] == served
    assert done.returncode == 2 and "can't run product_with_tma" in done.stderr and "allow_tma=False" in done.stderr
    assert hidden[1:] == served[-1][1:]  # On the GPU, the hint changes neither the parameters nor the product.


@pytest.mark.parametrize("copy", ["UTMALDG.2D [UR8], [UR4]", "UTMASTG.2D [UR8], [UR4]", "UBLKCP.S.G [UR8], [UR4], UR6"])
def test_a_cache_policy_may_be_the_zero_register(copy):
    kernel = listing(f"{copy}, desc[URZ];\nEXIT;").internal.info
    assert not isinstance(isa.lift(kernel.code.instructions[0], kernel.arch), Refusal)


@pytest.mark.parametrize(("name", "attempts"), [("add", [None]), ("product_with_tma", [None, False])])
def test_cutile_compiles_again_without_tma_only_if_it_must(execute, tmp_path, name, attempts):
    package = tmp_path / "cuda/tile"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "_ir2bytecode.py").write_text(
        "class BytecodeContext:\n    def load_store_hints(self, latency, allow_tma): print(allow_tma)"
    )
    (package / "_execution.py").write_text(
        "from cuda.tile._ir2bytecode import BytecodeContext\n"
        "class kernel:\n"
        "    def _compile(self, name):\n"
        "        BytecodeContext().load_store_hints(None, None)\n"
        f"        return open({str(TILES)!r} + f'/{{name}}.cubin', 'rb').read(), name, None"
    )
    script = (
        "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)\n"
        f"from cuda.tile._execution import *; kernel()._compile({name!r})\n"
        "BytecodeContext().load_store_hints(None, True)"
    )
    done = execute("--", sys.executable, "-c", script, cwd=tmp_path)
    assert done.stdout.split() == [*map(str, attempts), "True"]
    assert ("allow_tma=False" in done.stderr) == (False in attempts)
