"""What the model needs to know of each instruction, from its control word and its definition."""

import math
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.scheduling import latencies
from warplens.ir import effects, ops
from warplens.ir.effects import Action, BarrierMode, Semantics
from warplens.ir.nodes import Node
from warplens.launch.executable import Executable
from warplens.native.records import layout
from warplens.program.arch import WARP_SIZE
from warplens.program.instruction import ControlWord, Instruction
from warplens.timing.state import CYCLE, MATRIX_BOARD, NO_BOARD, CostKind, InstructionCost, Resource

# For each unit: its pipe, and the parameters that are its interval and its latency.
_UNITS = {
    "alu": (Resource.alu, "alu_interval", None),
    "predicate packing": (Resource.alu, "alu_interval", None),
    "fma": (Resource.fma, "fma_interval", None),
    "multiply": (Resource.multiply, "multiply_interval", None),
    "wide multiply": (Resource.multiply, "wide_interval", None),
    "half": (Resource.half, "half_interval", None),
    "half on the tensor pipe": (Resource.tensor, "half_interval", None),
    "double": (Resource.double, "double_interval", "special_latency"),
    "transcendental": (Resource.transcendental, "transcendental_interval", "transcendental_latency"),
    "special": (Resource.issue, None, "special_latency"),
    "constant": (Resource.issue, None, "constant_latency"),
    "uniform constant": (Resource.issue, None, "constant_latency"),
    **dict.fromkeys(latencies.SHARED_QUEUE, (Resource.load_store, "load_store_interval", None)),
    "global": (Resource.load_store, "load_store_interval", None),
    "texture": (Resource.load_store, "load_store_interval", "l2_latency"),
}
_KINDS = {
    **dict.fromkeys(latencies.SHARED_QUEUE, CostKind.SHARED),
    "global": CostKind.GLOBAL,
    "texture": CostKind.GLOBAL,
    "constant": CostKind.CONSTANT,
}
_MATRIX_UNITS = {"matrix": "matrix_interval", "double matrix": "matrix_interval", "warpgroup": "warpgroup_interval"}
_REFERENCE_PRODUCTS = 16 * 8 * 16
_UNSCHEDULED = ControlWord(1, False, None, None, 0)  # For the few instructions that warplens adds to a kernel.
_SOURCE = re.compile(r"\bR(\d+)(\.reuse)?")


def _matrix_cost(instruction: Instruction) -> float:
    """In instructions of 16x8x16 on 16-bit values. A warpgroup shares its work among four warps."""
    modifiers, opcode = instruction.form.modifiers, instruction.form.opcode
    sizes = next(filter(None, (re.fullmatch(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)", m) for m in modifiers)), None)
    products = math.prod(int(size) for size in sizes.groups() if size) if sizes else _REFERENCE_PRODUCTS
    bits = 128 if opcode[0] == "D" else 32 if "TF32" in modifiers else {"H": 16, "B": 1}.get(opcode[0], 8)
    return products * bits / (16 * _REFERENCE_PRODUCTS) / (4 if "GMMA" in opcode else 1)


def _bank_conflicts(instruction: Instruction, before: Instruction) -> int:
    """Two banks each give two operands in time. One that the instruction before kept for reuse needs none."""
    kept = [_SOURCE.search(operand) for operand in before.text.split(",")]
    reused = {(place, found[1]) for place, found in enumerate(kept) if found and found[2]}
    sources = [(place, _SOURCE.search(operand)) for place, operand in enumerate(instruction.text.split(","))][1:]
    banks = [number % 2 for number in {int(s[1]) for place, s in sources if s and (place, s[1]) not in reused}]
    return int(max(banks.count(0), banks.count(1)) > 2)


def _known(node: Node) -> int:
    """A value that is only known at run time counts as zero."""
    return int(node.detail) if node.op is ops.CONSTANT else 0


def _from_effects(meaning: Semantics) -> dict[str, int]:
    found: dict[str, int] = {}
    for effect in meaning.effects:
        if isinstance(effect, effects.Load | effects.Atomic) and (effect.access.volatile or effect.access.synchronizes):
            found["polls"] = True
        match effect:
            case effects.Wait(board, pending):
                found |= {"counted_board": board, "pending": pending} if pending else {}
                found["waits"] = found.get("waits", 0) | (not pending) << board
            case effects.Commit():
                found["kind"] = CostKind.COMMIT
            case effects.CommitMatrices():
                found["write_board"] = MATRIX_BOARD
            case effects.Store(asynchronous=True):
                found["kind"] = CostKind.COPY
            case effects.Fence(wide=True):
                found["kind"] = CostKind.FENCE
            case effects.Control(Action.MATRIX_WAIT, scalars=scalars):
                found |= {"counted_board": MATRIX_BOARD, "pending": _known(scalars[0])}
            case effects.Control(Action.BLOCK_BARRIER, scalars=scalars):
                name, threads, mode = map(_known, scalars)
                found["kind"] = CostKind.ARRIVAL if mode == BarrierMode.ARRIVE else CostKind.BARRIER
                found |= {"barrier": name, "expected": -(-threads // WARP_SIZE)}
    return found


def table(executable: Executable, parameters: Mapping[str, float]) -> NDArray[np.int64]:
    """A `InstructionCost` for each instruction."""
    rows, arch, instructions = [], executable.kernel.arch, executable.instructions
    for pc, (instruction, meaning) in enumerate(zip(instructions, executable.flow.meanings, strict=True)):
        control, form, unit = (
            instruction.control or _UNSCHEDULED,
            instruction.form,
            latencies.unit_of(instruction.form, arch),
        )
        pipe, *names = _UNITS.get(unit, (Resource.issue, None, "special_latency"))
        interval, latency = (parameters[name] if name else 0 for name in names)
        if form.opcode in ("SHFL", "MATCH", "MOVM"):
            interval, latency = parameters["shuffle_interval"], parameters["shuffle_latency"]
        elif unit in _MATRIX_UNITS:
            pipe, interval = Resource.tensor, _matrix_cost(instruction) * parameters[_MATRIX_UNITS[unit]]
            latency = interval + parameters["special_latency"]
        is_short = pipe in (Resource.alu, Resource.fma, Resource.multiply)
        row = {
            "kind": _KINDS.get(unit, CostKind.PLAIN),
            "stall": CYCLE * max(control.stall, 1 + control.yields),
            "bank_delay": CYCLE * (is_short and _bank_conflicts(instruction, instructions[pc - 1])),
            "write_board": NO_BOARD if control.write_scoreboard is None else control.write_scoreboard,
            "read_board": NO_BOARD if control.read_scoreboard is None else control.read_scoreboard,
            "counted_board": NO_BOARD,
            "pipe": pipe,
            "interval": round(CYCLE * interval),
            "latency": round(CYCLE * latency),
            "code_line": pc // 8,
            "skips_l1": "BYPASS" in form.modifiers or "STRONG" in form.modifiers and "SM" not in form.modifiers,
            "merges_lanes": "POPC" in form.modifiers or form.opcode == "SYNCS",
        }
        if isinstance(meaning, Semantics):
            row |= _from_effects(meaning)
            # A launch brings its own bank with it.
            row["constant"] = max(((bank << 32 | at) >> 6 for bank, at in meaning.constants if bank), default=0)
        row["waits"] = row.get("waits", 0) | control.wait_mask
        rows.append([row.get(name, 0) for name in layout(InstructionCost)])
    return np.array(rows, np.int64)
