"""Run each function of cuSPARSE that has a buffer, while another stream clears that buffer or after it has done so."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "recorded/conformance"))
from library_cusparse import GENERIC, LEGACY, Case, legacy_case
from library_probe import WORKSPACE, call, new_stream

cases = [lambda name=name: legacy_case(name, "S") for name in LEGACY]
cases += [lambda operation=operation: (operation(case := Case()), case) for operation in GENERIC]
other = new_stream()
for make in cases:
    steps, case = make()
    for step in steps:
        call("cudaDeviceSynchronize")
        call("cudaMemsetAsync", case.given.get("externalbuffer2", WORKSPACE), 0, 1, other)
        if sys.argv[1] == "ordered":
            call("cudaStreamSynchronize", other)
        case.run(step)
        call("cudaDeviceSynchronize")
