"""Live ranges against `nvdisasm -plr`, and occupancy against NVIDIA's `cuda_occupancy.h`."""

import itertools
import re
import shutil
import subprocess

import pytest
from support import GOLDEN, golden_module, listing

from warplens.analysis.occupancy import occupancy
from warplens.isa import lift
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}


def printed_ranges(path):
    """Return, for each kernel and address, the registers that nvdisasm shows as live before the instruction."""
    text = subprocess.run([tools.nvdisasm(Arch(90)), "-c", "-plr", path], capture_output=True, text=True).stdout
    kernels = {}
    for section in text.split("\t.section\t.text.")[1:]:
        rows = [(line, line.partition("// |")[2].split("|")[:-1]) for line in section.split("\n") if "// |" in line]
        columns = {
            (part, number.end() - 1): FILES[title.strip()] + number[0]
            for part, (title, numbers) in enumerate(zip(rows[0][1], rows[1][1], strict=True))
            for number in re.finditer(r"\d+", numbers)
        }
        kernels.setdefault(section.split(",")[0], {}).update(
            {
                int(found[1], 16): {name for (part, at), name in columns.items() if cells[part][at] in ":vx"}
                for line, cells in rows
                if (found := re.match(r"\s*/\*([0-9a-f]{4,})\*/", line))
            }
        )
    return kernels


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_120"])
@pytest.mark.parametrize("source", ["apps_integer", "cub_collectives", "integer_carry"])
def test_live_ranges_agree_with_nvdisasm(source, arch):
    """At a guarded write, nvdisasm marks only the write, where we show that the old value lives on in other lanes.
    Apart from that we never call live what it calls dead. It keeps more, in three ways.

    R1 is the stack pointer, which it keeps everywhere. It keeps a register live up to a write under a guard, even if
    only that guard's lanes read it or nothing has written it yet. And at a call it assumes the whole ABI's registers,
    where we follow the function, so kernels with calls are left out.
    """
    printed, compared = printed_ranges(GOLDEN / "cubin" / arch / f"{source}.cubin"), 0
    for kernel in golden_module(GOLDEN, source, arch).values():
        lines = kernel.internal.analysis().shown
        if any("CALL" in line.text for line in lines):
            continue
        meanings = {line.address: lift(line.instruction, Arch.parse(arch)) for line in lines}
        guarded = {str(r) for line in lines if line.instruction.form.guard for r in meanings[line.address].writes}
        unwritten = {found.register for line in lines for found in line.depends if found.producer is None}
        for line in lines:
            ours, theirs = set(line.live), printed[kernel.symbol][line.address]
            merged = {str(r) for r in meanings[line.address].writes} if line.instruction.form.guard else set()
            assert ours - merged <= theirs, (kernel.name, line.instruction)
            assert theirs - ours <= {"R1", *guarded, *unwritten}, (kernel.name, line.instruction)
            compared += ours == theirs - {"R1"}
    assert compared > 150


def test_guarded_writes():
    def live_at_start(text):
        return listing(f"{text}\nSTS [RZ], R0\nEXIT").explain().instructions[0].live

    assert live_at_start("@P0 MOV R0, R2") == ["R0", "R2", "P0"]
    assert live_at_start("@P0 MOV R0, R2\n@!P0 MOV R0, R3") == ["R2", "R3", "P0"]
    assert "R0" in live_at_start("@P0 MOV R0, R2\nISETP.EQ.AND P0, PT, R2, RZ, PT\n@!P0 MOV R0, R3")


CALCULATOR = """#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result; int threads;
  int carveout;
  gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.regsPerBlock = 65536; gpu.warpSize = 32;
  gpu.numSms = 1; gpu.sharedMemPerBlock = 48 << 10; kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  while (scanf("%d %d %d %d %zu %zu %zu %d %zu %d %d %d", &gpu.computeMajor, &gpu.computeMinor,
               &gpu.maxThreadsPerMultiprocessor, &gpu.regsPerMultiprocessor, &gpu.sharedMemPerMultiprocessor,
               &gpu.sharedMemPerBlockOptin, &gpu.reservedSharedMemPerBlock, &kernel.numRegs,
               &kernel.maxDynamicSharedSizeBytes, &threads, &kernel.numBlockBarriers, &carveout) == 12) {
    state.carveoutConfig = (cudaOccCarveoutConfig)carveout;
    size_t shared = kernel.maxDynamicSharedSizeBytes;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return 1;
    printf("%d %u\\n", result.activeBlocksPerMultiprocessor, result.limitingFactors);
  }
}"""
FACTORS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8, "barriers": 16}


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler for NVIDIA's calculator")
def test_occupancy_agrees_with_nvidias_calculator(tmp_path):
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    include = tools.include_folders(tools.library("nvrtc", Arch(90)))[0]
    subprocess.run(["c++", "-I", include, tmp_path / "main.cpp", "-o", tmp_path / "main"], check=True)
    archs = map(Arch, (35, 37, 50, 52, 60, 61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121))
    sizes = (8, 32, 33, 41, 72, 129, 255), (0, 100, 9000, 49152), (32, 70, 256, 1024)
    rows = list(itertools.product(archs, *sizes, (0, 3, 16), (None, 0, 10, 50)))
    questions = "".join(
        f"{a.number // 10} {a.number % 10} {32 * sm.warps} {sm.registers} {sm.shared} {sm.shared_per_block} "
        f"{a.reserved_shared} {registers} {shared} {threads} {barriers} {-1 if carveout is None else carveout}\n"
        for a, registers, shared, threads, barriers, carveout in rows
        for sm in [a.multiprocessor]
    )
    answers = subprocess.run(tmp_path / "main", input=questions, capture_output=True, text=True, check=True).stdout
    for row, answer in zip(rows, answers.splitlines(), strict=True):
        fit = occupancy(*row)
        blocks, factors = map(int, answer.split())
        # Beside barriers, the calculator also names what the limit would be without them.
        named = FACTORS["barriers"] if fit.limiters == ["barriers"] else -1
        assert (fit.blocks, sum(FACTORS[limiter] for limiter in fit.limiters)) == (blocks, factors & named), row


def test_registers_to_save():
    fit = occupancy(Arch(90), 41, 0, 256)
    assert (fit.blocks, fit.limiters, fit.registers_to_save) == (5, ["registers"], 1)
    assert occupancy(Arch(90), 40, 0, 256).blocks == 6
