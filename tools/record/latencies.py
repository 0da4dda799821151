"""Measure fixed latencies, by shortening the stall between two dependent instructions until data goes wrong.

prepare FOLDER    anywhere: writes the kernels and their edits
record FOLDER     on the GPU: writes FOLDER/measured.json
merge FOLDER      anywhere: puts the results in latencies.json

The cycles taken from one stall count are added to the next, so only one instruction moves. It is always one whose
result reaches no address, in a kernel with no branches.
"""

import itertools
import json
import pathlib
import types

import numpy as np

from harness import gpu
from tools import argument_parser
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling import latencies
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.nodes import walk
from warplens.program.arch import Arch
from warplens.readers.binary import cubin, elf
from warplens.readers.cuda import nvrtc
from warplens.readers.cuda.build import Build, Job
from warplens.readers.toolchain import tools

STEPS = {
    "fma": "fma.rn.f32 %0, %0, %1, %1;",
    "multiply": "mad.lo.u32 %0, %0, %1, %1;",
    "alu": "shf.l.wrap.b32 %0, %0, %1, %1;",
    "half": "add.f16x2 %0, %0, %1;",
    "wide": "{.reg .b64 w; mov.b64 w, {%0, %2}; mad.wide.u32 w, %0, %1, w; mov.b64 {%0, %2}, w;}",
    "double": "{.reg .f64 w; mov.b64 w, {%0, %2}; fma.rn.f64 w, w, w, w; mov.b64 {%0, %2}, w;}",
    "select": "{.reg .pred p; setp.lt.u32 p, %0, %1; selp.b32 %0, %2, %0, p;}",
    "carry": "add.cc.u32 %2, %0, %2; addc.u32 %0, %0, %1;",
}
STALL = 105


def source():
    for first, second in itertools.product(STEPS, repeat=2):
        steps = "".join(f'asm volatile("{STEPS[s]}" : "+r"(x), "+r"(y), "+r"(z));' for s in (first, second) * 4)
        yield f"""extern "C" __global__ void {first}_{second}(unsigned* p) {{
            p += threadIdx.x; unsigned x = p[0], y = p[32], z = p[64]; {steps} p[0] = x; p[64] = z; }}"""


def feeds_an_address(facts):
    """Return the instructions that any address depends on."""
    waiting, found = [], set()
    for index, meaning in facts.semantics.items():
        for access in (effect.access for effect in meaning.effects if hasattr(effect, "access")):
            registers = (
                node.detail for node in walk([access.low, access.high, access.when]) if node.op is ops.REGISTER
            )
            waiting += [p for register in registers for p in facts.producers.of[index][register]]
    while waiting:
        if (index := waiting.pop()) not in found:
            found.add(index)
            waiting += [p for producers in facts.producers.of.get(index, {}).values() for p in producers]
    return found


def prepare(folder):
    job = Job("k.cu", "\n".join(source()), Arch(90), Build())
    image = nvrtc.compile_source(tools.library("nvrtc", job.arch), job).cubin
    sections, pairs = elf.Elf(image).by_name, []
    for kernel in cubin.kernels(image):
        facts, code = Facts(kernel.code), kernel.code.instructions
        addressing, distances = feeds_an_address(facts), set(facts.stalls.distances())
        assert not any(i.form.opcode == "BRA" for block in facts.graph.blocks for i in code[block.start : block.end])
        for producer, consumer, _, use, cycles in distances:
            control = code[consumer].control
            others = (d for d in distances if d.consumer == consumer and d.producer != producer)
            alone = all(d.cycles - cycles + 1 >= facts.stalls.needed(d)[0] for d in others)
            is_arithmetic = all(isinstance(effect, Write) for effect in facts.semantics[consumer].effects)
            is_data = is_arithmetic and not {producer, consumer} & addressing
            if consumer == producer + 1 and alone and is_data and not control.wait_mask and control.stall + cycles < 16:
                key = latencies.keys(facts.units[producer], use, facts.units[consumer])[0]
                offset = sections[f".text.{kernel.name}"].offset + code[producer].address
                pairs.append({"key": key, "kernel": kernel.name, "offset": offset, "stall": cycles})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernels.cubin").write_bytes(image)
    (folder / "pairs.json").write_text(json.dumps([pair for pair in pairs if "overwrite" not in pair["key"]]))


def shortened(image, offset, cycles):
    """Move some cycles from one instruction's stall count to that of the next instruction."""
    both = int.from_bytes(image[offset : offset + 32], "little") - (cycles << STALL) + (cycles << STALL + 128)
    both &= ~(1 << STALL + 128 + 4)  # A stall count above 11 works only with the yield flag.
    return image[:offset] + both.to_bytes(32, "little") + image[offset + 32 :]


def record(folder):
    gpu.connect()
    image, measured = (folder / "kernels.cubin").read_bytes(), {}
    data = np.random.default_rng(0).integers(0x3C003C00, 0x3F003F00, 96, np.uint32)
    for pair in json.loads((folder / "pairs.json").read_text()):
        case = types.SimpleNamespace(
            kernel=pair["kernel"], grid=(1,), block=(32,), shared=0, cooperative=False, resources=None, args=[data]
        )
        right = gpu.launch(image, case)[0]
        for taken in range(1, pair["stall"]):
            if (gpu.launch(shortened(image, pair["offset"], taken), case)[0] != right).any():
                measured.setdefault(pair["key"], []).append(pair["stall"] - taken + 1)
                break
    (folder / "measured.json").write_text(json.dumps(measured))


def merge(folder):
    """Store the longest need of each pair: a busy pipe can hide a short stall, but a sufficient one never fails."""
    data = json.loads(latencies.DATA.read_text())
    data["sm_90"]["measured"] = {
        key: max(found) for key, found in json.loads((folder / "measured.json").read_text()).items()
    }
    latencies.DATA.write_text(json.dumps(data, indent=1, sort_keys=True) + "\n")


def main():
    steps = {"prepare": prepare, "record": record, "merge": merge}
    parser = argument_parser(__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=pathlib.Path)
    options = parser.parse_args()
    steps[options.step](options.folder)
