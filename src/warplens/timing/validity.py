"""What a launch leans on that the model has not been held to, on the hardware."""

from collections.abc import Iterator

from warplens.analysis.cfg.flow import transfers
from warplens.ir import effects
from warplens.ir.effects import Semantics
from warplens.isa import Trait, Unit, traits_of, unit_of
from warplens.launch.executable import Executable
from warplens.program.operands import Register
from warplens.runtime.units import tensor_copies
from warplens.timing.simulation import Simulation

_LONGEST_SPIN = 200


def _loop_steered_by(executable: Executable, pc: int) -> range | None:
    """The innermost loop round an instruction, if that one's result reaches a branch before the next turn."""
    meanings = executable.flow.meanings
    dependent: set[Register] = set()
    steers = False
    for index, meaning in enumerate(meanings[pc : pc + _LONGEST_SPIN], pc):
        if not isinstance(meaning, Semantics):
            continue
        depends = index == pc or not dependent.isdisjoint(meaning.reads)
        dependent = dependent | set(meaning.writes) if depends else dependent - set(meaning.writes)
        for change in transfers(meaning):
            steers |= depends
            if isinstance(change, effects.Branch) and not change.is_call:
                head = executable.flow.code.index_at.get(change.target, index)
                if head <= pc:
                    return range(head, index + 1) if steers else None
    return None


def _spins(executable: Executable, pc: int, meaning: Semantics) -> bool:
    """Waits for mbarriers are replayed as waits. A volatile load of shared memory is known by its fixed address."""
    read = next((each for each in meaning.effects if isinstance(each, effects.Load | effects.Atomic)), None)
    if not read or read.access.synchronizes:
        return False
    is_marked = isinstance(read, effects.Atomic) or read.access.volatile
    loop = (is_marked or read.access.space is effects.Space.SHARED) and _loop_steered_by(executable, pc)
    if not loop:
        return False
    body = (each for each in executable.flow.meanings[loop.start : loop.stop] if isinstance(each, Semantics))
    return is_marked or all(set(each.writes).isdisjoint(meaning.reads) for each in body)


def _of_instructions(simulation: Simulation) -> Iterator[str]:
    launch = simulation.launch
    arch = launch.kernel.arch
    code = zip(launch.executable.instructions, launch.executable.flow.meanings, strict=True)
    for pc, ((instruction, meaning), issues) in enumerate(zip(code, simulation.recorder.issues, strict=True)):
        if not issues or not isinstance(meaning, Semantics):
            continue
        unit = unit_of(instruction.form, arch)
        if _spins(launch.executable, pc, meaning):
            yield "loops that spin or retry"
        if unit is Unit.TEXTURE:
            yield "textures and surfaces"
        if unit is Unit.DOUBLE_MATRIX:
            yield "f64 matrix products"
        if Trait.TENSOR_MEMORY in traits_of(instruction.form, arch):
            yield "tensor memory"
        if any(isinstance(each, effects.Call) and each.routine is tensor_copies.copy_box for each in meaning.effects):
            yield "tensor maps"


def unmeasured(simulation: Simulation) -> tuple[str, ...]:
    launch = simulation.launch
    gpu = simulation.gpu
    whole = {
        "this GPU": not gpu.validated,
        "code for another architecture": launch.kernel.arch.number != gpu.arch.number,
        "warm caches": simulation.is_warm,
        "clusters": launch.cluster != (1, 1, 1),
        "atomics on several lines": bool((simulation.recorder.traffic["atomic_line"] < 0).any()),
        "a debug build": bool(launch.kernel.debug.functions),
    }
    return tuple(dict.fromkeys([*(name for name, holds in whole.items() if holds), *_of_instructions(simulation)]))
