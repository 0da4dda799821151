"""Time the verbs that need no launch on straight, branchy and loopy code, at one size and at eight times that."""

import functools

import warplens
from tools import argument_parser
from tools.benchmark._common import repeated, seconds

KERNEL = """__global__ void k(float* x, int n) {
  float a = x[threadIdx.x], b = a;
  _Pragma("unroll") for (int i = 0; i < COPIES; i++) { BODY b = b * a + i; }
  x[2048 + threadIdx.x] = a + b;
}"""
STEP = "a = a * b + x[(i * 32 + j + threadIdx.x) % 1024];"
BODIES = {
    "straight": f"int j = n; {STEP} x[1024 + i] = a;",
    "branchy": f"if (a > b * (i + 1)) {{ int j = 0; {STEP} x[1024 + threadIdx.x] = a; __nanosleep(0); }}",
    "loopy": f'_Pragma("unroll 1") for (int j = 0; j < n; j++) {{ {STEP} }}',
}
VERBS = {
    "explain": lambda kernel: str(kernel.explain()),
    "pseudocode": lambda kernel: kernel.explain().pseudocode(),
    "editable": lambda kernel: kernel.explain().editable(),
    "check": lambda kernel: kernel.check(),
    "report": lambda kernel: kernel.report(),
}


def microseconds_each(source, verb):
    """Return a verb's time for each instruction of a kernel that has just been read, and their number."""
    # The first try may have to compile the source again, for its types.
    kernels = [warplens.loads(source)["k"] for _ in range(2)]
    taken = min(seconds(functools.partial(verb, kernel)) for kernel in kernels)
    count = len(kernels[0].internal.info.code.instructions)
    return 1e6 * taken / count, count


def main():
    argument_parser(__doc__).parse_args()
    for shape, body in BODIES.items():
        sources = [KERNEL.replace("BODY", body).replace("COPIES", str(copies)) for copies in (60, 480)]
        for name, verb in VERBS.items():
            (small, few), (large, many) = (microseconds_each(source, verb) for source in sources)
            print(f"{name:10} {shape:8} {small:4.0f} us an instruction of {few:,}, and {large:4.0f} us of {many:,}")
    large, count = repeated(80_000)
    print(f"explaining {count:,} instructions of a tiled product: {seconds(lambda: str(large.explain())):.1f} s")
