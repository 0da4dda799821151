"""Pastes with pieces left out, profiles, full listings with their data, and binaries with several images."""

import re
import subprocess

import numpy as np
import pytest
from support import DATA, command, cuda, listing, nvcc

import warplens
from warplens import cache
from warplens.program.arch import Arch
from warplens.program.names import shortened
from warplens.readers.toolchain import tools

PROFILES = DATA / "profiles"
RESULTS = [float.fromhex(line) for line in (PROFILES / "results.txt").read_text().split()]


def narrowed(text, width):
    """Narrow the table's column of code. ncu then cuts each cell wherever it is full."""
    for line in text.splitlines():
        address, code, metrics = line[:19], line[19:71].rstrip(), line[71:]
        pieces = [code[:width]] if code.startswith("-") else re.findall(f".{{1,{width}}}", code) or [""]
        for number, piece in enumerate(pieces, 1):
            before, after = address if number == 1 else "", metrics if number == len(pieces) else ""
            yield f"{before:19}{piece:{width}}{after}".rstrip()


TABLE = (PROFILES / "source.txt").read_text()
PROFILED = {name: (PROFILES / name).read_text() for name in ("source.csv", "with_cuda.csv", "with_cuda.txt")}
PROFILED |= {"source.txt": TABLE, "wrapped": "\n".join(narrowed(TABLE, 24))}
PROFILED["without its header"] = TABLE[TABLE.index("0x7f") :]


@pytest.mark.parametrize("form", PROFILED)
def test_a_profile_gives_the_results_of_the_gpu(form):
    warplens.loads(PROFILED[form]).values()[0](1, 32, (out := np.zeros(32, np.float32), 5))
    assert out.tolist() == RESULTS


def test_a_loop_from_the_middle_of_a_profile():
    rows = [line for line in TABLE.splitlines() if re.match(r"0x\w+(2[d-f]|3[0-2])0 ", line)]
    ends = listing("\n".join(rows))(1, 1, registers={"R3": 7, "R0": 0.0})
    assert ends["R4"] == [7]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("/*0000*/ MOV R1, R0 ;\n/*0090*/ MOV R2, R1 ;", "0x10"),
        ("/*0100*/ BRA 0x120 ;\n/*0110*/ MOV R1, R0 ;\n/*0190*/ MOV R2, R0 ;", "0x120"),
        ("/*0100*/ MOV R1, R0 ;\n/*0110*/ BRA 0x80 ;", "0x80"),
        ("MOV R1, R0 ;\n...\nMOV R2, R1 ;", "0x10"),
    ],
)
def test_a_fragment_never_runs_across_a_gap(text, address):
    with pytest.raises(warplens.InputError, match=f"at {address} .* the listing leaves it out"):
        listing(text)(1, 1, registers={"R0": 1})


def test_a_branch_over_a_gap_runs():
    assert listing("/*0000*/ BRA 0x90 ;\n/*0090*/ MOV R2, R0 ;")(1, 1, registers={"R0": 5})["R2"] == [5]


def test_a_terminal_s_codes_are_not_text():
    text = "\x1b[01;31m\x1b[KMOV\x1b[m\x1b[K R1, \x1b(B\x1b[38:5:1mR0\x1b[0m ;\x1b]8;;\x07"
    assert listing(text)(1, 1, registers={"R0": 5})["R1"] == [5]


def test_a_source_keeps_its_own_codes_and_loses_a_highlighter_s(capsys):
    cuda('__global__ void k() { printf("\x1b[1mbold"); }')(1, 1)
    cuda('\x1b[35m__global__\x1b[0m void k() { printf(\x1b[32m"plain\x1b[0m"); }')(1, 1)
    assert capsys.readouterr().out == "\x1b[1mboldplain"


WITH_DATA = """
__device__ int counts[2] = {5, 6}, calls; __device__ int* second = counts + 1; __constant__ int step[2] = {10, 20};
__global__ void k(int* out) { printf("hi\\n"); *out = *second + step[threadIdx.x + 1] + calls++; }"""


@pytest.mark.parametrize("arch", ["sm_75", "sm_89"])
def test_a_cuasm_file_has_its_variables_and_its_architecture(arch, tmp_path, capsys):
    """CuAssembler's files are nvdisasm's, with the header's flags as a number."""
    (tmp_path / "k.cubin").write_bytes(cuda(WITH_DATA, arch=arch).internal.info.image)
    text = subprocess.check_output([tools.nvdisasm(Arch.parse(arch)), tmp_path / "k.cubin"], text=True)
    number = int(arch[3:])
    text = f".__elf_flags {number << 16 | 0x500 | number:#x}\n" + re.sub(
        r"(?m)^\s*\.(?:target|headerflags).*", "", text
    )
    module = warplens.loads(text.replace(arch, ""))
    module.variable("calls", np.int32)[0] = 100
    module["k"](1, 1, [out := np.zeros(1, np.int32)])
    assert (module["k"].arch, out[0], capsys.readouterr().out) == (arch, 126, "hi\n")


def test_ptx_without_its_header():
    text = ".visible .entry put(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.u32 [a], 42; ret; }"
    warplens.loads(text)["put"](1, 1, [out := np.zeros(1, np.int32)])
    assert out == [42]


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
@pytest.mark.parametrize("name", ["größe.cu", "内核.cu", "a b'$(c).cu"])
def test_any_path(compiler, name, tmp_path):
    (folder := tmp_path / "données é").mkdir()
    (folder / "ü.h").write_text("__device__ __noinline__ void put(int* x) {\n  x[threadIdx.x] = 1;\n}")
    (folder / name).write_text('#include "ü.h"\n__global__ void k(int* x) { put(x); }')
    kernel = warplens.load(folder / name, compiler=compiler)["k"]
    assert {str(line.source) for line in kernel.internal.info.code.instructions} >= {f"{name}:2", "ü.h:2"}


@pytest.fixture
def built(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void NAME(int* x) { *x = 1; }")

    def build(name, *codes):
        options = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
        nvcc("-c", f"-DNAME={name}", *options, "k.cu", "-o", name, cwd=tmp_path)
        return (tmp_path / name).read_bytes()

    return build


def archs(data, arch=None):
    return {kernel.name: kernel.arch for kernel in warplens.load(data, arch).values()}


def test_images_are_chosen_as_a_driver_chooses(built):
    both = built("k", "sm_80", "sm_90a", "sm_90", "compute_80")
    chosen = [archs(both, arch)["k"] for arch in (None, "sm_90", "sm_86", "sm_120")]
    assert chosen == ["sm_90a", "sm_90", "sm_80", "sm_120"]
    with pytest.raises(warplens.InputError, match="no code for sm_75 here"):
        warplens.load(both, "sm_75")


def test_each_object_has_its_own_choice(built):
    objects = built("first", "compute_80") + built("second", "sm_90") + built("third", "sm_80")
    assert archs(objects) == {"first": "sm_90", "second": "sm_90"}
    assert "left out 1 of 3 fatbins, which have code only for sm_80" in warplens.load(objects).notes


def test_lto_ir_is_linked(built, tmp_path):
    nvcc("-dc", "-dlto", "-arch=sm_90", "-DNAME=k", "k.cu", cwd=tmp_path)
    only = ["-dc", "-gencode=arch=compute_90,code=lto_90", "-DNAME=k", "k.cu", "-o", "only.o"]
    nvcc(*only, cwd=tmp_path)
    for name in ("k.o", "only.o"):
        warplens.load(tmp_path / name)["k"](1, 1, [out := np.zeros(1, np.int32)])
        assert out == [1]
    with pytest.raises(warplens.InputError, match="this is LTO-IR"):
        warplens.load(b"BC\xc0\xde" + bytes(99))


def test_a_cubin_is_hashed_once_however_many_kernels_it_has(monkeypatch):
    text = "".join(f"__global__ void k{i}(int* x) {{ *x = {i}; }}" for i in range(40))
    image, digest, hashed = warplens.loads(text).values()[0].internal.info.image, cache.digest, []
    module = warplens.load(image)
    monkeypatch.setenv("WARPLENS_DECODER", "nvdisasm")
    monkeypatch.setattr(cache, "digest", lambda *parts: hashed.append(image in parts) or digest(*parts))
    assert module.check() == [] and sum(hashed) == 1


def test_long_names_are_shortened_and_found(capsys, tmp_path):
    (tmp_path / "k.cu").write_text("""
        namespace some::library::detail { template <class...> struct Collective {}; template <int> struct Tile {}; }
        using namespace some::library::detail;
        template <class T> using Four = Collective<T, T, T, T>;
        template <class T> __global__ void gemm(T) {}
        template __global__ void gemm(Collective<Four<Four<Tile<64>>>, Tile<1>>);
        template __global__ void gemm(Collective<Four<Four<Tile<64>>>, Tile<2>>);""")
    module = warplens.load(tmp_path / "k.cu")
    first, second = module.values()
    assert first.short_name.startswith("gemm<Collective<") and len(first.short_name) <= 120 < len(first.name)
    assert first.short_name != second.short_name and module[second.short_name[-7:]] is second
    assert first.short_name in command(capsys, "list", tmp_path / "k.cu")[1]
    assert shortened("sum<float>") == "sum<float>"
