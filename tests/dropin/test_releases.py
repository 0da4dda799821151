"""Programs that are built for CUDA 12 and for CUDA 13 each get the declarations of their own headers."""

import re
import shutil
import subprocess
import sys

import pytest
from support import DATA, TOOLKIT

from warplens.dropin import abi, calls, interfaces  # noqa: F401

RUNTIME_12 = TOOLKIT.with_name("cuda_runtime")
ROOTS = {12: RUNTIME_12, 13: TOOLKIT}
INCLUDES = {
    12: [f"-I{RUNTIME_12}/include", f"-I{TOOLKIT.with_name('cuda_nvcc')}/include"],
    13: [f"-I{TOOLKIT}/include"],
}
DECLARED = {symbol: abi.declared_name(symbol, 12) for symbol in abi.exports(abi.RUNTIMES[12]) if "_pt" not in symbol}

pytestmark = pytest.mark.skipif(not (RUNTIME_12.exists() and shutil.which("g++")), reason="needs CUDA 12 and g++")


@pytest.mark.parametrize(
    ("release", "flags", "output"),
    [
        (12, "-l:libcudart.so.12", "12 13 cudaErrorInvalidConfiguration"),
        (12, "-lcudart_static -DCUDA_API_PER_THREAD_DEFAULT_STREAM", "12 13 cudaErrorInvalidConfiguration"),
        (13, "-l:libcudart.so.13", "13 13 cudaErrorInvalidValue"),
    ],
)
def test_a_program_gets_the_runtime_that_it_is_built_for(execute, tmp_path, release, flags, output):
    line = ["g++", "-w", *INCLUDES[release], DATA / "programs/releases.cpp", f"-L{ROOTS[release]}/lib", *flags.split()]
    subprocess.run([*line, "-ldl", "-lrt", "-pthread", "-Wl,--gc-sections", "-o", tmp_path / "app"], check=True)
    done = execute(tmp_path / "app")
    assert (done.stdout.strip(), done.returncode) == (output, 0), done.stderr


def test_both_runtimes_share_a_device_and_a_stand_in_follows_the_loaded_library(execute, tmp_path):
    empty = ["g++", "-shared", "-xc", "/dev/null", "-Wl,-soname,libcublasLt.so.12", "-o", tmp_path / "empty.so"]
    subprocess.run(empty, check=True)
    program = f"""
from ctypes import CDLL, byref, c_void_p
old, new, stand_ins, address = CDLL("libcudart.so.12"), CDLL("libcudart.so.13"), CDLL(None), c_void_p()
print(old.cudaMalloc(byref(address), 4), new.cudaFree(address), stand_ins.cublasLtGetVersion() // 10000)
CDLL({str(tmp_path / "empty.so")!r})
print(stand_ins.cublasLtGetVersion() // 10000, stand_ins.cublasGetCudartVersion() // 1000)"""
    assert execute(sys.executable, "-c", program).stdout == "0 0 13\n12 12\n"


@pytest.mark.parametrize("release", ROOTS)
def test_a_runtime_that_is_opened_by_its_path_is_ours(execute, release):
    path = ROOTS[release] / "lib" / abi.RUNTIMES[release]
    program = f"""
from ctypes import CDLL, byref, c_int
cuda, version = CDLL({str(path)!r}), c_int()
print(cuda.cudaFree(None), cuda.cudaRuntimeGetVersion(byref(version)), version.value // 1000)"""
    assert execute(sys.executable, "-c", program).stdout == f"0 0 {release}\n"


@pytest.mark.parametrize(
    ("folder", "flags", "cause"),
    [("build", [], "a CUDA before 12"), ("build", ["-s"], "Keep its symbols"), ("site-packages", ["-s"], "This wheel")],
)
def test_a_runtime_that_cannot_be_replaced_gets_its_cause(execute, tmp_path, folder, flags, cause):
    """Without the function that came with it, CUDA 12's runtime looks like an earlier one."""
    (program := tmp_path / folder / "app").parent.mkdir()
    source = "#include <cuda_runtime_api.h>\nint main() { return cudaFree(0) == cudaSuccess; }"
    line = ["g++", *INCLUDES[12], "-xc++", "-", f"-L{RUNTIME_12}/lib", "-lcudart_static", "-ldl", "-lrt", "-pthread"]
    subprocess.run([*line, *flags, "-o", program], input=source, text=True, check=True)
    subprocess.run(["objcopy", "--strip-symbol=cudaGetDeviceProperties_v2", program], check=True)
    done = execute(program)
    assert done.returncode == 2 and done.stderr.count("warplens: app has") == 1 and cause in done.stderr


def test_whatever_cuda_13_has_is_served_in_12_too():
    def is_served(name):
        return abi.FUNCTIONS.get(name) and calls.definition_of(name)

    lacking = [symbol for symbol, name in DECLARED.items() if is_served(abi.plain_name(symbol)) and not is_served(name)]
    assert len(DECLARED) > 300 and lacking == []


def test_a_compiler_agrees_on_the_declarations_of_cuda_12():
    """This fails if `declarations.json` has been generated again, and the differences from it have not."""
    claims, structures = [], set()

    def add_structures(types):
        for name in {re.sub(r"^(\*|\[\d+\])*", "", type) for type in types} & abi.STRUCTURES.keys() - structures:
            structures.add(name)
            add_structures(abi.ctype(name).declared.values())

    for symbol, name in DECLARED.items():
        if symbol.startswith("cuda") and "Profiler" not in symbol and (signature := abi.signature(name)):
            claims.append(f"count({symbol}) == {len(signature.parameters)}")
            add_structures(signature.parameters)
    for name in structures:
        if (plain := abi.without_release(name)).isidentifier():
            kind, size, *_ = abi.STRUCTURES[name]
            fields = [field for field in abi.ctype(name).declared if kind == "struct" and field[0] != "_"]
            claims.append(f"sizeof({plain}) == {size}")
            claims += [f"offsetof({plain}, {field}) == {getattr(abi.ctype(name), field).offset}" for field in fields]
    assert len(claims) > 600
    source = "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda_runtime_api.h>\n"
    source += "template <class R, class... A> constexpr int count(R (*)(A...)) { return sizeof...(A); }\n"
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    line = ["g++", "-std=c++17", "-fsyntax-only", "-w", *INCLUDES[12], "-xc++", "-"]
    done = subprocess.run(line, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
