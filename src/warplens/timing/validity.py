"""Say which features of a launch the model has not been tested against on hardware, and what error to expect."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

from warplens.ir.effects import Semantics
from warplens.isa import Trait, Unit, traits_of, unit_of
from warplens.timing import spins
from warplens.timing.simulation import Simulation

ERRORS = Path(__file__).with_name("errors.json")
"""The mean error of the validated launches, by limiter and for `all`. tools/validate/timing.py writes this file."""


def _of_instructions(simulation: Simulation) -> Iterator[str]:
    """Yield a description of each untested feature that an executed instruction uses."""
    launch = simulation.launch
    arch = launch.kernel.arch
    loops = spins.find(launch.executable)
    code = zip(launch.executable.instructions, launch.executable.flow.meanings, strict=True)
    for pc, ((instruction, meaning), traffic) in enumerate(zip(code, simulation.recorder.traffic, strict=True)):
        if not traffic["issues"] or not isinstance(meaning, Semantics):
            continue
        unit = unit_of(instruction.form, arch)
        if pc in loops and (loops[pc].kind is spins.SpinKind.RETRY or traffic["polls_several"]):
            yield "loops that spin or retry"
        if unit is Unit.TEXTURE:
            yield "textures and surfaces"
        if unit is Unit.DOUBLE_MATRIX:
            yield "f64 matrix products"
        if Trait.TENSOR_MEMORY in traits_of(instruction.form, arch):
            yield "tensor memory"
        if "MULTICAST" in instruction.form.modifiers:
            yield "multicast copies"


def unmeasured(simulation: Simulation) -> tuple[str, ...]:
    """Return the reasons why a prediction does not count as validated."""
    launch = simulation.launch
    gpu = simulation.gpu
    whole = {
        "this GPU": not gpu.validated,
        "code for another architecture": launch.kernel.arch.number != gpu.arch.number,
        "a debug build": bool(launch.kernel.debug.functions),
    }
    return tuple(dict.fromkeys([*(name for name, holds in whole.items() if holds), *_of_instructions(simulation)]))


@functools.cache
def expected_error(limiter: str) -> float:
    """Return the mean error of the validated launches that have this limiter, as a fraction."""
    errors = json.loads(ERRORS.read_text())
    return float(errors.get(limiter, errors["all"]))
