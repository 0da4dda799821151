"""Record the special-function unit's results, for `generate unit-tables` and for the tests.

OUT/sweeps*.npz have every result over the ranges of inputs in SWEEPS, as differences between neighbours.
OUT/samples.npz has results for seeded inputs of every exponent, and for all inputs of 16 bits.
"""

import ctypes
import pathlib

import numpy as np
from cuda.bindings import driver as cu

from harness import gpu
from harness.gpu_resources import ok
from harness.spec import Case
from tools import argument_parser

ONE = 0x3F800000
SWEEPS = {"rcp": (ONE, 1), "rsqrt": (ONE, 2), "sqrt": (ONE, 2), "ex2": (ONE, 1), "lg2": (ONE - (1 << 23), 3)}
SWEEPS |= {"sin": (ONE - (3 << 23), 2), "cos": (ONE - (3 << 23), 1), "tanh": (ONE - (9 << 23), 13)}
SINGLE = {name: f"{name}.approx{'.ftz' * (name != 'tanh')}.f32 y, x;" for name in SWEEPS}
HIGH = {f"{n}64": f"mov.b64 d, {{0, x}}; {n}.approx.ftz.f64 d, d; mov.b64 {{x, y}}, d;" for n in ("rcp", "rsqrt")}
NARROW = {
    name.replace(".ftz", "").replace(".approx", ""): f"cvt.u16.u32 h, x; {name} h, h; cvt.u32.u16 y, h;"
    for name in ("ex2.approx.f16", "tanh.approx.f16", "ex2.approx.ftz.bf16", "tanh.approx.bf16")
}
PTX = """.version 8.0
.target sm_90
.address_size 64
.entry k(.param .u64 data) { .reg .b32 x, y; .reg .b64 p, d; .reg .b16 h;
mov.u32 x, %ctaid.x; mov.u32 y, %tid.x; mad.lo.u32 x, x, 256, y; ld.param.u64 p, [data]; mad.wide.u32 p, x, 4, p;
ld.global.u32 x, [p]; BODY st.global.u32 [p], y; ret; }\0"""
TURNS_A_RADIAN = (0x3E22F983).to_bytes(4, "little")


def run(body, inputs):
    """Apply a PTX statement to each input on the GPU.

    The compiler multiplies an angle by 1/2π first. We edit that factor to 1, to see the unit alone.
    """
    link = ok(cu.cuLinkCreate(0, [], []))
    text = PTX.replace("BODY", body).encode()
    ok(cu.cuLinkAddData(link, cu.CUjitInputType.CU_JIT_INPUT_PTX, text, len(text), b"k", 0, [], []))
    _, address, size = cu.cuLinkComplete(link)
    image = ctypes.string_at(int(address), size).replace(TURNS_A_RADIAN, ONE.to_bytes(4, "little"))
    return gpu.launch(image, Case("", "", "", "k", (len(inputs) // 256,), (256,), [inputs.astype(np.uint32)]))[0]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("out", type=pathlib.Path)
    out = parser.parse_args().out
    gpu.connect()
    sweeps = {n: run(SINGLE[n], np.arange(first, first + (count << 23))) for n, (first, count) in SWEEPS.items()}
    sweeps |= {name: run(body, np.arange(0x3FF00000, 0x40100000)) for name, body in HIGH.items()}
    steps = {name: np.diff(bits.view(np.int32), prepend=np.int32(0)) for name, bits in sweeps.items()}
    planes = {name: np.ascontiguousarray(step.view(np.uint8).reshape(-1, 4).T) for name, step in steps.items()}
    np.savez_compressed(out / "sweeps_tanh.npz", tanh=planes.pop("tanh"))
    np.savez_compressed(out / "sweeps.npz", **planes)
    fractions = np.random.default_rng(7).integers(0, 1 << 23, (512, 32))
    fractions[:, :6] = 0, 1, 1 << 20, 1 << 21, 1 << 22, (1 << 23) - 1
    inputs = (np.arange(512)[:, None] << 23 | fractions).reshape(-1).astype(np.uint32)
    samples = {name: run(body, inputs) for name, body in (SINGLE | HIGH).items()}
    samples |= {name: run(body, np.arange(1 << 16)).astype(np.uint16) for name, body in NARROW.items()}
    np.savez_compressed(out / "samples.npz", inputs=inputs, **samples)
