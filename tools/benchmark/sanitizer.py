"""Time checked PyTorch scripts, start to finish, under warplens and under compute-sanitizer's four tools.

It needs a GPU, compute-sanitizer and a CUDA build of PyTorch.
"""

import os
import subprocess
import sys
import tempfile

from tools import argument_parser
from tools.benchmark._common import seconds
from tools.benchmark.pytorch import SCRIPT

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
LAYERS = """
import torch, torch.nn.functional as F
def made(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).cuda()
x, rows, images = made(2048, 2048), made(4096, 1024, dtype=torch.bfloat16), made(16, 64, 40, 40)
results = [
    x + x, F.gelu(rows), x.softmax(1), F.layer_norm(rows, (1024,)), F.group_norm(images, 32), x.flatten().cumsum(0),
    x.T.contiguous(), F.max_pool2d(images, 3, 2, 1),
]
print(sum(each.cpu().double().abs().sum() for each in results))
"""
JOBS = {"24 operators on 3,072 elements": SCRIPT, "8 operators on about 4 million elements": LAYERS}


def timed(prefix, script):
    command = [*prefix, sys.executable, "-c", script, "cuda"]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def main():
    argument_parser(__doc__).parse_args()
    for name, script in JOBS.items():
        times = {"on the GPU": min(timed([], script) for _ in range(2))}
        times |= {tool: timed(["compute-sanitizer", "--tool", tool], script) for tool in TOOLS}
        times["the four tools"] = sum(times[tool] for tool in TOOLS)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as os.environ["WARPLENS_CACHE"]:
            for run in ("first", "second", "third"):
                times[f"warplens, {run} run"] = timed(["warplens", "exec", "--check", "--"], script)
        print(f"{name}:", *(f"  {label:22}{taken:6.1f} s" for label, taken in times.items()), sep="\n", flush=True)
