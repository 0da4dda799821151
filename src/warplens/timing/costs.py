"""Compute the static cost of each instruction, from its control word, its unit and its effects."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.cfg.flow import has_action
from warplens.analysis.scheduling import latencies
from warplens.ir import effects
from warplens.ir.effects import Action, BarrierMode, Semantics
from warplens.isa import Trait, Unit, matrices, traits_of, unit_of
from warplens.launch.executable import Executable
from warplens.native.records import layout
from warplens.program.arch import Arch
from warplens.program.instruction import UNSCHEDULED, ControlWord, Form, Instruction
from warplens.program.operands import ZERO, Immediate, Operand, RegisterOperand
from warplens.runtime.state import register_offset
from warplens.timing import spins
from warplens.timing.state import CYCLE, MATRIX_SCOREBOARD, NO_SCOREBOARD, CostKind, GpuResource, InstructionCost


class _UnitCost(NamedTuple):
    """A unit's pipe, and the names of the GPU's parameters that give its interval and its latency."""

    pipe: GpuResource
    interval: str | None = None
    latency: str | None = None


_ONLY_ISSUES = _UnitCost(GpuResource.issue, latency="special_latency")
_UNITS = {
    # `UNKNOWN` is for the instructions that warplens adds to a kernel, such as the call of `printf`.
    **dict.fromkeys((Unit.ALU, Unit.PREDICATE_PACKING, Unit.UNKNOWN), _UnitCost(GpuResource.alu, "alu_interval")),
    Unit.FMA: _UnitCost(GpuResource.fma, "fma_interval"),
    Unit.MULTIPLY: _UnitCost(GpuResource.multiply, "multiply_interval"),
    Unit.WIDE_MULTIPLY: _UnitCost(GpuResource.multiply, "wide_interval"),
    Unit.HALF: _UnitCost(GpuResource.half, "half_interval"),
    Unit.HALF_ON_TENSOR_PIPE: _UnitCost(GpuResource.tensor, "half_interval"),
    Unit.DOUBLE: _UnitCost(GpuResource.double, "double_interval", "special_latency"),
    Unit.TRANSCENDENTAL: _UnitCost(GpuResource.transcendental, "transcendental_interval", "transcendental_latency"),
    **dict.fromkeys((Unit.SPECIAL, Unit.CONTROL, Unit.VOTE, Unit.READ_CLOCK, Unit.DIVISION_CHECK), _ONLY_ISSUES),
    **dict.fromkeys((Unit.UNIFORM, Unit.UNIFORM_MOVE, Unit.TO_UNIFORM, Unit.TENSOR_MEMORY), _ONLY_ISSUES),
    **dict.fromkeys((Unit.CONSTANT, Unit.UNIFORM_CONSTANT), _UnitCost(GpuResource.issue, latency="constant_latency")),
    **dict.fromkeys((*latencies.SHARED_QUEUE, Unit.GLOBAL), _UnitCost(GpuResource.load_store, "load_store_interval")),
    Unit.TEXTURE: _UnitCost(GpuResource.load_store, "load_store_interval", "l2_latency"),
    Unit.MATRIX: _UnitCost(GpuResource.tensor, "matrix_interval", "special_latency"),
    Unit.DOUBLE_MATRIX: _UnitCost(GpuResource.tensor, "matrix_interval", "special_latency"),
    Unit.WARPGROUP: _UnitCost(GpuResource.tensor, "warpgroup_interval", "warpgroup_latency"),
}
_KINDS = {
    **dict.fromkeys(latencies.SHARED_QUEUE, CostKind.SHARED),
    Unit.GLOBAL: CostKind.GLOBAL,
    Unit.TEXTURE: CostKind.GLOBAL,
    Unit.CONSTANT: CostKind.CONSTANT,
}
_MULTIPLYING = (Unit.MATRIX, Unit.DOUBLE_MATRIX, Unit.WARPGROUP)
_REFERENCE_WORK = 16 * 8 * 16 * 16  # The parameters give the interval of a 16x8x16 product of 16-bit values.
_WARPGROUP_ROWS = 64
_FACTOR_BYTES = 32
_WAVEFRONT_BYTES = 128


def _from_effects(meaning: Semantics) -> dict[str, int]:
    """Return the fields of an `InstructionCost` that follow from the instruction's effects."""
    found: dict[str, int] = {}
    for effect in meaning.effects:
        if isinstance(effect, effects.Load | effects.Atomic) and (effect.access.volatile or effect.access.synchronizes):
            found["polls"] = True
        if isinstance(effect, effects.Atomic) or isinstance(effect, effects.Store) and effect.access.volatile:
            found["is_strong"] = True
        if isinstance(effect, effects.Accessing) and effect.access.synchronizes:
            found["uses_mbarrier"] = True
        match effect:
            case effects.AfterCopies():
                found["after_copies"] = True
            case effects.Wait(scoreboard, pending):
                found |= {"counted_scoreboard": scoreboard, "pending": pending} if pending else {}
                found["waits"] = found.get("waits", 0) | (not pending) << scoreboard
            case effects.Commit():
                found["kind"] = CostKind.COMMIT
            case effects.CommitMatrices():
                found["write_scoreboard"] = MATRIX_SCOREBOARD
            case effects.Store(asynchronous=True):
                found["kind"] = CostKind.COPY
            case effects.Control(Action.CLUSTER_ARRIVAL):
                found["kind"] = CostKind.CLUSTER_ARRIVAL
            case effects.Control(Action.CLUSTER_WAIT):
                found["kind"] = CostKind.CLUSTER_WAIT
            case effects.Fence(wide=True):
                found["kind"] = CostKind.FENCE
            case effects.Control(Action.MATRIX_WAIT, scalars=scalars):
                found |= {"counted_scoreboard": MATRIX_SCOREBOARD, "pending": scalars[0].detail}
            case effects.Control(Action.BLOCK_BARRIER, scalars=(_, _, mode)):
                found["kind"] = CostKind.ARRIVAL if mode.detail == BarrierMode.ARRIVE else CostKind.BARRIER
    return found


def _register_number(operand: Operand) -> int | None:
    """Return the number of a general register operand, or None for RZ or any other operand."""
    if isinstance(operand, RegisterOperand) and operand.register.file == "R" and operand.register.number != ZERO:
        return operand.register.number
    return None


def _has_bank_conflict(instruction: Instruction, before: Instruction) -> bool:
    """Whether an instruction reads three registers from one of the two banks, each of which supplies two in time.

    An operand that the previous instruction kept for reuse needs no bank.
    """
    kept = {(position, _register_number(before.form.operands[position])) for position in before.reuse}
    sources = list(enumerate(map(_register_number, instruction.form.operands)))[1:]
    read = {number for position, number in sources if number is not None and (position, number) not in kept}
    banks = [number % 2 for number in read]
    return max(banks.count(0), banks.count(1)) > 2


def _factor_wavefronts(form: Form) -> float:
    """Return a warp's share of the wavefronts that a `wgmma` reads from shared memory.

    A row of A and a column of B have 32 bytes each, but a sparse A is multiplied by columns of twice that length.
    """
    columns = matrices.work(form) // (_WARPGROUP_ROWS * 8 * _FACTOR_BYTES)
    rows = 0 if any(isinstance(operand, RegisterOperand) for operand in form.operands[1:2]) else _WARPGROUP_ROWS
    size = _FACTOR_BYTES * (rows + columns * (2 if "SP" in form.modifiers else 1))
    return size / _WAVEFRONT_BYTES / matrices.warps_in_product(form)


def _from_unit(form: Form, arch: Arch, parameters: Mapping[str, float]) -> dict[str, int]:
    """Return the fields of an `InstructionCost` that follow from the instruction's unit, traits and modifiers."""
    unit = unit_of(form, arch)
    traits = traits_of(form, arch)
    cost = _UNITS[unit]
    if Trait.CROSSBAR in traits:
        cost = _UnitCost(cost.pipe, "shuffle_interval", "shuffle_latency")
    if cost.pipe is GpuResource.multiply and not parameters["separate_multiplier"]:
        cost = cost._replace(pipe=GpuResource.fma)
    interval = parameters[cost.interval] if cost.interval else 0
    latency = parameters[cost.latency] if cost.latency else 0
    if unit in _MULTIPLYING:
        interval *= matrices.work(form) / _REFERENCE_WORK / matrices.warps_in_product(form)
        latency += interval
    wavefronts = _factor_wavefronts(form) if unit is Unit.WARPGROUP else 0
    is_bulk_copy = unit is Unit.UNIFORM and Trait.ASYNC_COPY in traits
    return {
        "kind": CostKind.BULK_COPY if is_bulk_copy else _KINDS.get(unit, CostKind.PLAIN),
        "is_floating": any(modifier.startswith(("F", "BF")) for modifier in form.modifiers),
        "pipe": cost.pipe,
        "interval": round(CYCLE * interval),
        "latency": round(CYCLE * latency),
        "backlog": round(CYCLE * interval * parameters["warpgroup_queue"]) if unit is Unit.WARPGROUP else 0,
        "factor_reads": round(CYCLE * wavefronts * parameters["wavefront_interval"]),
        "skips_l1": "BYPASS" in form.modifiers or "STRONG" in form.modifiers and "SM" not in form.modifiers,
        "multicasts": is_bulk_copy and "MULTICAST" in form.modifiers,
        "multiplies_matrices": unit in _MULTIPLYING,
        "merges_lanes": "POPC" in form.modifiers or Trait.MERGES_LANES in traits,
    }


def _from_sleep(form: Form) -> dict[str, int]:
    """Return the fields of an `InstructionCost` that say for how long an instruction sleeps."""
    match form.operands[0]:
        case Immediate(bits=int(nanoseconds)):
            return {"kind": CostKind.SLEEP, "nanoseconds": nanoseconds}
        case RegisterOperand(register=register) if register.number != ZERO:
            return {"kind": CostKind.SLEEP, "sleep_register": register_offset(register)}
    return {"kind": CostKind.SLEEP}


def _from_control_word(control: ControlWord) -> dict[str, int]:
    """Return the fields of an `InstructionCost` that follow from the control word."""
    return {
        "stall": CYCLE * max(control.stall, 1 + control.yields),
        "write_scoreboard": NO_SCOREBOARD if control.write_scoreboard is None else control.write_scoreboard,
        "read_scoreboard": NO_SCOREBOARD if control.read_scoreboard is None else control.read_scoreboard,
        "counted_scoreboard": NO_SCOREBOARD,
    }


def cost_table(executable: Executable, parameters: Mapping[str, float]) -> NDArray[Any]:
    """Return a structured array with the `InstructionCost` of each instruction."""
    rows = []
    instructions = executable.instructions
    first_parameter = executable.kernel.parameter_base
    for pc, (instruction, meaning) in enumerate(zip(instructions, executable.flow.meanings, strict=True)):
        control = instruction.control or UNSCHEDULED
        row = _from_unit(instruction.form, executable.kernel.arch, parameters) | _from_control_word(control)
        row["code_line"] = pc // 8
        is_short = row["pipe"] in (GpuResource.alu, GpuResource.fma, GpuResource.multiply)
        if is_short and _has_bank_conflict(instruction, instructions[pc - 1]):
            row["bank_delay"] = CYCLE
        if isinstance(meaning, Semantics):
            row |= _from_effects(meaning)
            lines = ((bank << 32 | at) >> 6 for bank, at in meaning.constants if bank or at >= first_parameter)
            row["constant"] = max(lines, default=0)
            row["claims_work"] = spins.claims_work(executable, pc)
            # A try at an mbarrier, and the sleep between two tries, end as soon as the mbarrier's phase does.
            if has_action(meaning, Action.SLEEP) and not meaning.accesses and "SYNCS" not in instruction.form.modifiers:
                row |= _from_sleep(instruction.form)
        row["waits"] = row.get("waits", 0) | control.wait_mask
        rows.append(tuple(row.get(name, 0) for name in layout(InstructionCost)))
    costs = np.array(rows, [(name, np.int64) for name in layout(InstructionCost)])
    for pc, spin in spins.find(executable).items():
        costs["polls"][pc] = True
        if spin.kind is spins.SpinKind.WAIT:
            costs["is_wait"][pc] = True
            costs["in_wait"][spin.loop.start : spin.loop.stop] = True
            costs["nanoseconds"][pc] = costs["nanoseconds"][spin.loop.start : spin.loop.stop].max()
    return costs
