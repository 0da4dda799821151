"""Record the forms of `R2UR`, and what the driver says of reserved shared memory.

    uniform_moves.py prepare        with warplens: write the cubins beside this file, and run each under watch
    uniform_moves.py record OUT     on a Hopper GPU: write OUT/uniform_moves.npz

No PTX gives `R2UR` with a predicate result by itself, so it is put in place of markers in a kernel with no branches.
It affects only data.
Run this script in the repository's root, with PYTHONPATH=. so that it finds `harness`.
"""

import pathlib
import sys
import types

import numpy as np

HERE = pathlib.Path(__file__).parent
SOURCE = r"""
extern "C" __global__ void move(volatile unsigned* p) {
  p += 160 * blockIdx.x + threadIdx.x;
  const unsigned value = p[0], guard = p[32], flag = p[64];
  for (int i = 0; i < 6; i++) asm volatile("pmevent 1;");
  p[96] = value;
  p[128] = flag;
  p[32] = guard;
}
#define READ(i, name) asm volatile("mov.u32 %0, %" name ";" : "=r"(value)); out[i] = value;
extern "C" __global__ void reserved(volatile unsigned* out) {
  unsigned value;
  READ(0, "%reserved_smem_offset_begin") READ(1, "%reserved_smem_offset_end") READ(2, "%reserved_smem_offset_cap")
  READ(3, "%reserved_smem_offset_0") READ(4, "%reserved_smem_offset_1") READ(5, "%total_smem_size")
}
"""
BEFORE = {
    "ISETP.NE.AND P1, PT, R7, RZ, PT": 0x03F25270_000000FF0700720C,
    "ISETP.NE.AND P0, PT, R9, RZ, PT": 0x03F05270_000000FF0900720C,
    "UMOV UR6, 0xdead": 0x0000DEAD00067882,
}
FORMS = {
    "plain": {"@P1 R2UR UR6, R5": 0x000E0000_00000000050612CA},
    "predicate": {"@P1 R2UR P0, UR6, R5": 0x00000000050612CA},
    "or": {"@P1 R2UR.OR P0, UR6, R5": 0x00100000_00000000050612CA},
}
AFTER = {"MOV R5, UR6": 0x08000F00_0000000600057C02, "SEL R9, RZ, 0x1, !P0": 0x04000000_00000001FF097807}
PATIENT = (15 | 7 << 5 | 7 << 8 | 0x3F << 11) << 105  # The longest stall, after a wait for every scoreboard.
DYNAMIC_BYTES = (0, 4, 28, 128, 129, 1000, 4096)


def inputs():
    """For each warp: values, guards, and the predicate beforehand. Some have one value, and some no lane or all."""
    random, data = np.random.default_rng(0), np.zeros((64, 5, 32), np.uint32)
    data[:, 0] = 100 + random.integers(0, np.resize([1, 2, 3, 1000], 64)[:, None], (64, 32))
    data[:, 1] = random.random((64, 32)) < np.repeat([0, 0.1, 0.5, 1], 16)[:, None]
    data[:, 2] = random.random((64, 32)) < np.tile(np.repeat([0, 0.5, 0.5, 1], 4), 4)[:, None]
    return data


def prepare():
    import warplens
    from warplens.readers.binary.elf import Elf

    kernel = warplens.loads(SOURCE, "sm_90", compiler="nvrtc")["move"].internal.info
    first = next(i.address for i in kernel.code.instructions if i.form.opcode == "PMTRIG")
    start = Elf(kernel.image).by_name[".text.move"].offset + first
    for name, form in FORMS.items():
        lines = BEFORE | form | AFTER
        code = b"".join((encoding | PATIENT).to_bytes(16, "little") for encoding in lines.values())
        image = kernel.image[:start] + code + kernel.image[start + len(code) :]
        edited = warplens.load(image)["move"]
        assert [i.text for i in edited.internal.info.code.instructions[first // 16 :][: len(lines)]] == list(lines)
        assert not edited.check(64, 32, [inputs()])
        (HERE / f"r2ur_{name}.cubin").write_bytes(image)


def record(out):
    from harness.gpu import connect, launch

    def run(form, kernel, blocks, threads, shared, data):
        shape = {"grid": (blocks,), "block": (threads,), "shared": shared, "cooperative": False}
        case = types.SimpleNamespace(kernel=kernel, args=[data], resources=None, **shape)
        return launch((HERE / f"r2ur_{form}.cubin").read_bytes(), case)[0]

    connect()
    moved = {form: run(form, "move", 64, 32, 0, inputs()) for form in FORMS}
    reserved = [run("plain", "reserved", 1, 1, size, np.zeros(6, np.uint32)) for size in DYNAMIC_BYTES]
    np.savez_compressed(out / "uniform_moves.npz", dynamic=DYNAMIC_BYTES, reserved=reserved, **moved)


if __name__ == "__main__":
    prepare() if sys.argv[1] == "prepare" else record(pathlib.Path(sys.argv[2]))
