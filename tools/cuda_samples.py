"""Build NVIDIA's cuda-samples with their own CMake files, and run them on warplens. Each checks its own results.

It takes every sample that needs no graphics, and no library but the runtime, the driver, the compilers, cuBLAS and
cuFFT. They are built for sm_90 alone, with the static runtime, in a copy of the checkout. The toolkit is the one whose
nvcc is on PATH.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

EXEC = [sys.executable, "-m", "warplens", "exec"]
OTHER_NEEDS = re.compile(
    r"OpenGL|Vulkan|D3D|EGL|NVSCI|\bMPI\b|FreeImage|CUDA::(npp|nvjpeg|cusolver|cusparse|curand|cufft_static)"
)
SEVERAL_DEVICES = re.compile(r"P2P|p2p|MultiGPU|MultiDevice|MGPU|topology|OpenMP")
MULTI_DEVICE_LIBRARIES = ("simpleCUBLASXT", "simpleCUFFT_MGPU", "simpleCUFFT_2d_MGPU")
ARGUMENTS = {
    "FDTD3d": "--dimx=96 --dimy=96 --dimz=96",
    "UnifiedMemoryPerf": "-kernel-iterations=1",
    "eigenvalues": "-iters-timing=1",
    "globalToShmemAsyncCopy": "-wA=256 -hA=256 -wB=256 -hB=256",
    "radixSortThrust": "-iterations=1",
    "reductionMultiBlockCG": "-n=1048576",
}
TILES = (r"(#define [MNK]_TILES) \d+", r"\1 16")
CHECKED = ("#define CPU_DEBUG 0", "#define CPU_DEBUG 1")
# What repeats its work only to time it, or would take a CPU hours, is made smaller: a file, then old and new.
SMALLER = {
    **{
        f"{kind}TensorCoreGemm": [("*.cu", *TILES), ("*.cu", *CHECKED)]
        for kind in ("bf16", "cuda", "dmma", "imma", "tf32")
    },
    "BlackScholes": [("*.cu", "NUM_ITERATIONS = 512", "NUM_ITERATIONS = 1")],
    "BlackScholes_nvrtc": [("BlackScholes.cpp", "NUM_ITERATIONS = 512", "NUM_ITERATIONS = 1")],
    "HSOpticalFlow": [("main.cpp", "nSolverIters = 500", "nSolverIters = 20")],
    "NV12toBGRandResize": [("*.cpp", "TEST_LOOP 20", "TEST_LOOP 1"), ("*.cpp", r"batch( +)= 24", "batch = 2")],
    "UnifiedMemoryPerf": [("matrixMultiplyPerf.cu", "maxSampleSizeInMb = 64", "maxSampleSizeInMb = 1")],
    "alignedTypes": [("*.cu", "NUM_ITERATIONS = 32", "NUM_ITERATIONS = 1")],
    "convolutionTexture": [("main.cpp", "iterations = 10", "iterations = 1")],
    "interval": [("interval.h", r"NUM_RUNS \(100\)", "NUM_RUNS (1)")],
    "scan": [("main.cpp", "iCycles = 100", "iCycles = 1")],
    "simpleAttributes": [("*.cu", r"l2CacheSize (\* 4|/ 4)", "l2CacheSize / 4096"), ("*.cu", "0xAFFFF", "0xFF")],
    "simplePitchLinearTexture": [("*.cu", "NUM_REPS 100", "NUM_REPS 1")],
    "simpleStreams": [("*.cu", r"nreps( +)= 10", "nreps = 1")],
}


def samples(checkout):
    folders = (path.parent for path in sorted(checkout.glob("Samples/[0-6]_*/*/CMakeLists.txt")))
    usable = (folder for folder in folders if not OTHER_NEEDS.search((folder / "CMakeLists.txt").read_text()))
    return {folder.name: folder for folder in usable if folder.name not in MULTI_DEVICE_LIBRARIES}


def prepare(original, folder):
    """Write the sample's files as they are to be built, and say whether any has changed."""
    texts = {"CMakeLists.txt": (original / "CMakeLists.txt").read_text()}
    texts["CMakeLists.txt"] = re.sub(r"(set\(CMAKE_CUDA_ARCHITECTURES) [^)]*", r"\1 90", texts["CMakeLists.txt"])
    for pattern, old, new in SMALLER.get(original.name, ()):
        [file] = (path.name for path in original.glob(pattern))
        text = texts.get(file) or (original / file).read_text()
        texts[file], count = re.subn(old, new, text)
        assert count, (file, old)
    changed = [file for file, text in texts.items() if (folder / file).read_text() != text]
    for file in changed:
        (folder / file).write_text(texts[file])
    return bool(changed)


def build(folder):
    """Under `exec`, there is a libcuda to link with. It is in another place each time, so CMake must start afresh."""
    script = "unset NVCC_APPEND_FLAGS; rm -rf build; cmake -B build -DCMAKE_BUILD_TYPE=Release && make -C build"
    return subprocess.run([*EXEC, "--", "sh", "-c", script], cwd=folder, capture_output=True, text=True)


def outcome(original, folder, arguments, options):
    is_stale = prepare(original, folder) or not (folder / "build" / folder.name).exists()
    if is_stale and (built := build(folder)).returncode:
        return f"does not build: {built.stderr.strip()[-300:]!r}"
    settings = ["--devices", "2"] * bool(SEVERAL_DEVICES.search(folder.name)) + ["--check"] * options.check
    line = ["timeout", str(options.seconds), *EXEC, *settings, "--", f"./{folder.name}", *arguments]
    start = time.perf_counter()
    done = subprocess.run(line, cwd=folder / "build", capture_output=True, text=True, errors="replace")
    (folder / "build/output.txt").write_text(done.stdout + done.stderr)
    if done.returncode == 124:
        return f"takes more than {options.seconds} s"
    if done.returncode or re.search(r"FAIL|[Ww]aiv", done.stdout):
        return f"status {done.returncode}: {(done.stdout + done.stderr).strip()[-300:]!r}"
    return f"passes in {time.perf_counter() - start:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of github.com/NVIDIA/cuda-samples, at v13.0")
    parser.add_argument("work", type=Path, help="a folder to build in")
    parser.add_argument("samples", nargs="*")
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--check", action="store_true", help="watch every launch")
    options = parser.parse_intermixed_args()
    if not options.work.exists():
        shutil.copytree(options.checkout, options.work, ignore=shutil.ignore_patterns(".git", "doc"))
    theirs = json.loads((options.checkout / "test_args.json").read_text())
    known = samples(options.checkout)
    names = options.samples or list(known)
    passed = 0
    for name in names:
        folder = options.work / known[name].relative_to(options.checkout)
        arguments = ARGUMENTS.get(name, "").split() or theirs.get(name, {}).get("args", [])
        result = outcome(known[name], folder, arguments, options)
        print(f"{name:32}{result}", flush=True)
        passed += result.startswith("passes")
    print(f"{passed} of {len(names)} pass")
    return passed < len(names)


if __name__ == "__main__":
    sys.exit(main())
