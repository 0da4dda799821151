"""Check every .cu file under a folder, unchanged. The compiler's code is right, so every finding is false.

    public_sources.py FOLDER -- -I FOLDER/include -D NAME

A file that warplens can't load counts against it only if a plain nvcc builds that file with the same options.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CLEAN, NOT_BUILT, NO_KERNELS = "clean", "nvcc does not build it", "has no kernels"


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


def first_error(log):
    return next((line for line in log.splitlines() if "error" in line or "fatal" in line), log)[-200:].strip()


def plain_build(path, arch, options):
    flags = [word for word in options if word != "-X"]
    command = ["nvcc", f"-arch={arch}", "-std=c++17", *flags, "-ptx", str(path), "-o", os.devnull]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def outcome(path, arch, options):
    command = [sys.executable, "-m", "warplens", "check", str(path), "--compiler=nvcc", f"--arch={arch}", "--json"]
    done = subprocess.run([*command, *options], capture_output=True, text=True, errors="replace")
    if done.stdout:
        result = json.loads(done.stdout)
        if result["findings"]:
            finding = result["findings"][0]
            return Outcome("findings", f"{finding['kind']} at {finding['address']:#x}: {finding['message']}")
        gaps = [text for text in result["coverage"] if "not modelled" in text]
        return Outcome("clean, but in part not modelled", gaps[0][-200:]) if gaps else Outcome(CLEAN)
    if re.search("has no kernel|no CUDA kernel", done.stderr):
        return Outcome(NO_KERNELS)
    plain = plain_build(path, arch, options)
    if plain.returncode:
        return Outcome(NOT_BUILT, first_error(plain.stderr))
    return Outcome("does not load", done.stderr[-300:].strip())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("options", nargs="*", help="-I, -D and -X, as for warplens")
    options = parser.parse_intermixed_args()
    totals = collections.Counter()
    for path in sorted(options.folder.rglob("*.cu")):
        found = outcome(path, options.arch, options.options)
        totals[found.kind] += 1
        if found.kind != CLEAN:
            print(f"{path.relative_to(options.folder)}: {found.kind}: {found.detail}", flush=True)
    for kind, count in totals.most_common():
        print(f"{count:5} {kind}")
    return bool(totals["findings"] or totals["does not load"])


if __name__ == "__main__":
    sys.exit(main())
