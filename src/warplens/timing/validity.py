"""Say which features of a launch the model has not been tested against on hardware, and what error to expect."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warplens.ir.effects import Semantics
from warplens.isa import Trait, Unit, traits_of, unit_of
from warplens.timing import spins
from warplens.timing.gpu import Gpu
from warplens.timing.simulation import Simulation
from warplens.timing.state import GpuResource

ERRORS = Path(__file__).with_name("errors.json")
"""For each measured GPU: the `mean` error by limiter and for `all`, the `interval` of measured over predicted times,
and the only `limiters` that were measured, unless all were. tools/validate/timing.py writes the H100's."""
UNMEASURED_GPU = "this GPU"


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
        if pc in loops and (loops[pc].kind is spins.SpinKind.RETRY or traffic["lanes_compete"]):
            yield "loops that spin or retry"
        if unit is Unit.TEXTURE:
            yield "textures and surfaces"
        if unit is Unit.DOUBLE_MATRIX:
            yield "f64 matrix products"
        if Trait.TENSOR_MEMORY in traits_of(instruction.form, arch):
            yield "tensor memory"


def unmeasured(simulation: Simulation, limiter: str) -> tuple[str, ...]:
    """Return the reasons why a prediction does not count as validated."""
    launch = simulation.launch
    gpu = simulation.gpu
    limiters = _measured()[gpu.errors].get("limiters") if gpu.errors else None
    multiplies = simulation.recorder.issues @ simulation.costs["multiplies_matrices"]
    whole = {
        UNMEASURED_GPU: not gpu.errors,
        "this limiter on this GPU": limiters and limiter not in limiters,
        "matrix products on this GPU": limiters and multiplies and GpuResource.tensor.name not in limiters,
        "code for another architecture": launch.kernel.arch.number != gpu.arch.number,
        "a debug build": launch.kernel.debug.functions,
    }
    return tuple(dict.fromkeys([*(name for name, holds in whole.items() if holds), *_of_instructions(simulation)]))


@functools.cache
def _measured() -> Any:
    return json.loads(ERRORS.read_text())


def expected_error(gpu: Gpu, limiter: str) -> float:
    """Return the mean error of a GPU's validated launches that have this limiter, as a fraction."""
    means = _measured()[gpu.errors]["mean"]
    return float(means.get(limiter, means["all"]))


def interval(gpu: Gpu, predicted: float) -> tuple[float, float]:
    """Return the range around a prediction in which nine in ten of a GPU's validated launches were measured."""
    low, high = _measured()[gpu.errors]["interval"]
    return predicted * low, predicted * high
