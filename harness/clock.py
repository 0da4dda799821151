"""Read the recordings of the simulated clock, and run the program that made some of them under `exec --time`."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import RECORDED, toolkit
from warplens.dropin.clock.library_calls import ELEMENT_BYTES, FULL_ALIGNMENT, LibraryCall

FOLDER = RECORDED / "clock"
GPUS = sorted(path.parent.name for path in FOLDER.glob("*/streams.json"))


def recorded_calls(name):
    """Return a GPU's library calls. Those whose two times are far apart met a pause of the host, and are dropped."""
    _, *rows = map(json.loads, (FOLDER / name / "libraries.jsonl").read_text().splitlines())  # The first warms up.
    return [row for row in rows if max(row["cold"], row["warm"]) < 2.2 * min(row["cold"], row["warm"])]


def described(row):
    """PyTorch packs its matrices, so their sizes give their alignment."""
    call = LibraryCall(row["call"], row["type"], row["batch"], row["sizes"], row.get("layout", "N"))
    if not call.is_product:
        return call
    m, n, k = call.sizes
    leading = m, k if call.layout[0] == "T" else m, n if call.layout[1] == "T" else k
    return call._replace(
        has_bias=row["bias"], alignment=math.gcd(FULL_ALIGNMENT, *(each * ELEMENT_BYTES[call.type] for each in leading))
    )


def predicted(gpu, prefixes):
    """Return the predicted microseconds of the cases of `streams.cu` whose names have one of the prefixes."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "streams")
        toolkit.build_program(FOLDER / "streams.cu", ["-std=c++17", "-arch=sm_90", "-cudart=shared"], program)
        command = [sys.executable, "-m", "warplens", "exec", "--time", "--gpu", gpu, "--", program, "once", *prefixes]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
