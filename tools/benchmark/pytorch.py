"""Time a short PyTorch script, start to finish, under `warplens exec` and on PyTorch's CPU device.

Each kernel runs once on little data, as in a unit test, so this measures loading and compiling.
It needs a CUDA build of PyTorch.
"""

import os
import subprocess
import sys
import tempfile
import time

from tools import argument_parser

SCRIPT = """
import sys, torch, torch.nn.functional as F
x = torch.linspace(-2, 3, 64 * 48).reshape(64, 48).to(sys.argv[1])
i = torch.arange(64).remainder(48).to(sys.argv[1])
results = [
    x + 1, x * x, x.exp(), x.tanh(), F.gelu(x), x.clamp(0, 1), x.half(), x.t().contiguous(), x.sum(), x.mean(0),
    x.max(1)[0], x.var(1), x.softmax(1), F.layer_norm(x, (48,)), F.cross_entropy(x, i), F.embedding(i, x), x.cumsum(1),
    x.sort(1)[0], x.topk(3)[0], x[x > 0], torch.cat([x, x]), torch.where(x > 1, x, 0), F.max_pool2d(x[None], 2),
    x.gather(1, i[:, None]),
]
print(*(f"{r.cpu().double().abs().sum():.6e}" for r in results))
"""


def timed(*command):
    """Run a command, and return its seconds and the numbers that it prints."""
    start = time.perf_counter()
    output = subprocess.check_output(command)
    return time.perf_counter() - start, [float(word) for word in output.split()]


def main():
    argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as os.environ["WARPLENS_CACHE"]:
        plain, expected = min(timed(sys.executable, "-c", SCRIPT, "cpu") for _ in range(3))
        runs = [timed("warplens", "exec", "--", sys.executable, "-c", SCRIPT, "cuda") for _ in range(3)]
    for _, sums in runs:
        assert all(abs(got - want) <= 1e-3 * want for got, want in zip(sums, expected, strict=True)), "wrong results"
    cold = runs[0][0] / plain
    warm = min(runs[1:])[0] / plain
    print(f"{cold:.1f} times the CPU script's {plain:.1f} s with an empty cache, and {warm:.1f} times with a full one")
