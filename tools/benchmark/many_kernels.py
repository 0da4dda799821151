"""Measure the peak memory of a process that keeps 5,000 kernels and runs each twice.

The kernels are tiled products, each in a cubin of its own. They differ in a word of padding.
"""

import os
import pathlib
import re
import tempfile

import warplens
from harness import GOLDEN
from harness.workloads import workloads
from tools import argument_parser
from warplens.readers.binary.elf import Elf


def main():
    argument_parser(__doc__).parse_args()
    source = (GOLDEN / "src/apps_float.cu").read_text()
    source = re.search(r'extern "C" __global__ void sgemm_tiled.*?\n}\n', source, re.DOTALL)[0]
    original = warplens.loads(source).values()[0].internal.info
    padding = Elf(original.image).by_name[".text.sgemm_tiled"].offset + original.code.instructions[-1].address
    first = next(each for each in original.code.instructions if re.match(r"(?:U?MOV|IMAD.MOV).* 0x\w+$", each.text))
    [case] = (case for case in workloads(1) if "sgemm" in case.name)
    kernels = []
    with tempfile.TemporaryDirectory() as os.environ["WARPLENS_CACHE"]:
        for number in range(5000):
            word = first.encoding & ~(0xFFFFFFFF << 32) | number << 32
            image = original.image[:padding] + word.to_bytes(16, "little") + original.image[padding + 16 :]
            kernels.append(warplens.load(image).values()[0])
            kernels[-1](1, case.block, case.args)
        for kernel in kernels:
            kernel(1, case.block, case.args)
    del os.environ["WARPLENS_CACHE"]
    peak = int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
    print(f"{len(kernels):,} kernels of {len(original.code.instructions)} instructions: {peak:.0f} MB at peak")
