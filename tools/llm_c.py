"""Run every version of the kernels in llm.c's `dev/cuda` on warplens, in fp32 and at small sizes. Each checks itself.

The nvcc on PATH builds them, as it would by default. Its toolkit must have cuBLAS.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

EDITS = {
    "#define ENABLE_BF16": "",
    r"\b(int|int64_t|size_t) B = \d+;": r"\1 B = 2;",
    r"\b(int|int64_t|size_t) T = 1024;": r"\1 T = 256;",
    r"\b(int|int64_t|size_t) V = 50257;": r"\1 V = 1025;",
    r"\b(int|int64_t|size_t) L = 12;": r"\1 L = 1;",
    r"repeat_times = \d+;": "repeat_times = 1;",
}
OWN_EDITS = {
    "attention_forward": {"#define ENABLE_BF16": r"\g<0>"},  # It does not build without, but has kernels for fp32.
    "attention_backward": {"256, 512, 1024}": "256}"},  # Version 6 reads past the end if a block is longer than T.
    "fused_residual_forward": {r"\bB = 2;": "B = 4;"},  # Version 2 needs whole blocks of rows.
    "global_norm": {"{32, 64, 128, 256, 512,": "{512,"},  # Version 4 asserts on an H100 with smaller blocks.
    # Versions 8 and 9 need a multiple of 128. With one warp, version 10 writes past its shared memory.
    "layernorm_backward": {"C = 1600;": "C = 768;", "{32, 64,": "{64,"},
    "matmul_backward": {r"OC = 768 \* 4;": "OC = 256;"},
    "matmul_backward_bias": {r"sizeof\(float\) \* 32": "sizeof(float) * 128"},  # Version 9 overruns it with 132 SMs.
    "matmul_forward": {r"OC = 768 \* 4;": "OC = 256;"},
}
NEEDS_OTHER_LIBRARIES = ("nccl_all_reduce",)


def versions(text):
    """The numbers that the file's own switch takes, without those for cuDNN or bf16 alone."""
    text = re.sub(r"#\s*if(def | defined\()ENABLE_(CUDNN|BF16)[^#]*#\s*endif", "", text)
    switch = text.rpartition("switch (kernel_num)")[2].partition("default:")[0]
    return re.findall(r"(?m)^\s*case (\d+):", switch) or [""]


def outcomes(source, folder, options):
    text = source.read_text()
    for old, new in (EDITS | OWN_EDITS.get(source.stem, {})).items():
        text = re.sub(old, new, text)
    program = folder / source.stem
    program.with_suffix(".cu").write_text(text)
    flags = ["-O3", "--use_fast_math", "-arch=sm_90", "-std=c++17", f"-I{source.parent}", "-lcublas", "-lcublasLt"]
    built = subprocess.run(["nvcc", f"{program}.cu", *flags, "-o", program], capture_output=True, text=True)
    if built.returncode:
        yield "", f"does not build: {built.stderr.strip()[:300]!r}"
        return
    for version in versions(text):
        line = [sys.executable, "-m", "warplens", "exec", *["--check"] * options.check, "--", program, *version.split()]
        done = subprocess.run(line, capture_output=True, text=True)
        failure = f"status {done.returncode}: {done.stdout.strip()[-150:]!r} {done.stderr.strip()[-400:]!r}"
        yield version, failure if done.returncode else "passes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of github.com/karpathy/llm.c")
    parser.add_argument("names", nargs="*", help="such as gelu_forward; by default, all")
    parser.add_argument("--check", action="store_true", help="watch every launch")
    options = parser.parse_intermixed_args()
    results = []
    for source in sorted((options.checkout / "dev/cuda").glob("*.cu")):
        if source.stem in NEEDS_OTHER_LIBRARIES or options.names and source.stem not in options.names:
            continue
        with tempfile.TemporaryDirectory() as folder:
            for version, result in outcomes(source, Path(folder), options):
                print(f"{source.stem:32}{version:4}{result}", flush=True)
                results.append(result)
    print(f"{results.count('passes')} of {len(results)} pass")
    return set(results) != {"passes"}


if __name__ == "__main__":
    sys.exit(main())
